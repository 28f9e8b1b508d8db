//! What is known of a GPU: its architecture, its matrix unit, and a model of its speed.
//!
//! Depends on nothing else in `gpu`.

mod matrix_unit;
mod model;
mod target;

pub use matrix_unit::MatrixUnit;
pub use model::{Chip, Hardware, MID_SIZED_APU};
pub use target::{Platform, Target};
