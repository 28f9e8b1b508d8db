//! What the core needs of an operating system: pages for its arenas, the size of the stack, other
//! devices' buffers, and reading and replacing files.
//!
//! Depends on the core's `memory`, `tensor` and `onnx`.

mod atomic;
mod file;
mod folder;
mod foreign;
mod heap;
mod lock;
mod on_demand;
mod pages;
pub mod process;
mod snapshot;
mod stack;
mod text;
mod version;

pub use atomic::{Durability, replace_file, write_atomically};
pub use file::{Access, OpenFile, io_error, read};
pub use folder::{Folder, Home};
pub use foreign::{ForeignFile, ForeignMemory};
pub use heap::{TrimOnDrop, trim_heap};
pub use lock::lock;
pub use on_demand::read_on_demand;
pub use pages::PageSource;
pub use snapshot::snapshot_of;
pub use stack::{current_stack, stack_for};
#[cfg(feature = "files")]
pub use text::read_text;
pub use text::{decode_text, quote_non_finite};
