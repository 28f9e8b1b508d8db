//! From a model to its runs. Each part uses only those before it:
//!
//! 1. `runtime` opens the devices and the budget that models share.
//! 2. `prepare` makes a program of a model, with whatever has been built or tuned for it before.
//! 3. `run` is the [`Session`] and its contexts. Nothing in it packs or compiles.
//! 4. `open` is the one way through all of them.
//! 5. A `calibrator` runs a session on samples, for int8, and an `error_limit` picks what stays in floats.
//!
//! Depends on `model`, `options`, `device` and `system`.

mod calibrator;
mod error_limit;
mod open;
mod prepare;
mod run;
mod runtime;

pub use calibrator::Calibrator;
pub use error_limit::ErrorLimit;
pub use prepare::{Compiled, tuning};
pub use run::{Context, DmaBuf, ImportedFrame, Input, Outputs, Plane, Session, deadline, view};
pub use runtime::{Arch, DeviceBuffer, Runtime};
