//! What a user sets, of a runtime and of its models.
//!
//! `table` has every key, once, with its owner, its default and its text form, and makes [`Options`]
//! of them. `values` and `addresses` read the text, and `builder` is the typed way to the same
//! settings. `effect` says what they come to, `layers` lays a model's over a runtime's and those over
//! a compiled file's, and `review` judges them together. `calibration` holds the ranges of int8.
//!
//! Depends on the core, on `system`, and on the settings' types in `device`.

mod addresses;
mod builder;
pub mod calibration;
mod effect;
mod layers;
mod review;
mod setting;
mod table;
mod values;

pub use setting::{OptionKey, OptionOwner};
pub use table::Options;
pub(crate) use values::check_runs;
pub use values::{DeviceChoice, FRAME_FORMATS, parse_named_shape, size as parse_size};
