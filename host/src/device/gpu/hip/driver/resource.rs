//! What the runtime makes for a device and must destroy.

use std::any::Any;

use pumice_core::memory::Address;

use super::api::{
    EventHandle, ExecutableHandle, ExternalHandle, GraphHandle, ModuleHandle, StreamHandle,
};

/// Where a region lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryKind {
    /// The GPU's own memory, which the host must not touch.
    Device,
    /// Host memory that copies reach without waiting, and that kernels reach through
    /// [`Device::mapped_address`](super::Device::mapped_address).
    Pinned,
}

/// Something that the runtime made and must destroy.
#[derive(Debug)]
pub(super) enum Resource {
    Memory(MemoryKind, Address),
    /// An imported dma-buf, and where it is mapped, if it is.
    External(ExternalHandle, Option<Address>),
    Stream(StreamHandle),
    Event(EventHandle),
    /// A module, and the image that the runtime may read until it is unloaded.
    Module(ModuleHandle, Box<[u64]>),
    Graph(GraphHandle),
    Executable(ExecutableHandle),
    /// Anything that gives memory back when dropped.
    Owner(Box<dyn Any + Send>),
}

/// Work that missed its deadline, and the resources that wait for it.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Each completes when some late work ends. `None` is late work that could not be marked.
    pub late: Vec<Option<EventHandle>>,
    pub waiting: Vec<Resource>,
}
