//! What every API's queue needs: `staging` for copies and faults, `recordings` of segments, and a `wait`.
//!
//! Depends on nothing else in `gpu`.

mod recordings;
mod staging;
pub mod wait;

use std::any::Any;

use pumice_core::memory::Address;
pub use recordings::{Enqueue, Recording, Recordings};
pub use staging::{STAGING_BYTES, Staging, Transport};

/// Memory that both the host and a GPU reach, until this is dropped.
pub struct SharedMemory {
    pub on_host: Address,
    pub on_device: Address,
    pub _owner: Box<dyn Any + Send + Sync>,
}
