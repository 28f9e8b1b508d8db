//! The queue of one run: its streams, its graphs and its library handles.
//!
//! Depends on `driver` and `options`.

mod gpu_queue;
mod handles;
mod streams;

pub use gpu_queue::GpuQueue;
pub use handles::LibraryCall;
