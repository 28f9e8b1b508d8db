//! From a segment and real sizes to launches and offsets.
//!
//! A [`Program`] looks in its `cache`, or else has the `planner` turn tasks into `actions`, as far
//! as its `memo` does not have them. `concatenation` drops copies, `bands` runs chains depth first,
//! `waves` runs branches side by side, and `lifetimes` and `offsets` pack the temporaries into one block.
//! A `forecast` goes through the plans of a run without running it, for its `footprint`. Depends on
//! `prepare`.

mod actions;
mod bands;
mod cache;
mod concatenation;
mod footprint;
mod forecast;
mod lifetimes;
mod memo;
mod offsets;
mod planner;
mod program;
mod values;
mod waves;

pub use actions::{Action, BlockName, Export, Place, Plan};
pub use footprint::{Footprint, Occupancy};
pub use program::Program;
