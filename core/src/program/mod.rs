//! Preparing a model for devices, planning it for sizes, and running it.
//!
//! A [`Program`] is a list of stages. Nearly always there is one: a *segment*, which is a run of
//! nodes on one device whose sizes all follow from what enters it. A segment ends where a size
//! depends on data, where the device changes, and at control flow. Each segment is planned when its
//! inputs' sizes are known, and its plans are cached. Values that cross from one stage to another
//! are dense, and live in a [`Context`]'s slots; all others share one block at planned offsets.
//!
//! Each folder uses only those before it: `prepare`, `plan`, `run`. They depend on everything else in
//! the crate but `onnx` and `operators`.

mod plan;
mod prepare;
mod run;

pub use plan::{Footprint, Occupancy, Program};
pub use prepare::{Placement, PrepareOptions};
pub use run::{Bindings, Bound, BoundTensor, Context, Observer, Priority, RunOptions, StepReport};
