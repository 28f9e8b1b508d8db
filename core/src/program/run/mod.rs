//! Running plans on real memory. Sizes that were seen before take no heap and no look-up by name.
//!
//! A [`Context`] starts an `executor`, which walks the `stages`: it launches each `segment`, and edits
//! each `sequence` by its `directory`. Values that cross stages are in `slots`, or in the caller's
//! memory through a `binding`. A `selection` of the outputs needs only part of that. The
//! `lookahead` tells what to plan while an accelerator works. Depends on `prepare` and `plan`.

mod binding;
mod context;
mod directory;
mod executor;
mod lookahead;
mod overlap;
mod report;
mod segment;
mod selection;
mod sequence;
mod slots;
mod stages;

pub use binding::{Bindings, Bound, BoundTensor};
pub use context::Context;
pub use executor::{Priority, RunOptions};
pub use report::{Observer, StepReport};
