//! Memory for an output that is handed over to the caller.

use std::{
    alloc::{self, Layout},
    ffi::c_void,
    ptr::{self, NonNull},
};

use pumice::{Bound, DeviceBuffer, Result, Runtime};
use pumice_core::{
    error,
    memory::{Address, Buffer},
};

use crate::boundary::Memory;

/// On the host they are the caller's, and outside the runtime's limit. On the GPU they are within it.
pub enum Elements {
    Host(HostBuffer),
    Device(DeviceBuffer),
}

impl Elements {
    pub fn new(runtime: &Runtime, memory: Memory, size: usize) -> Result<Self> {
        match memory {
            Memory::Host => Self::on_host(size),
            Memory::Device => runtime.allocate(size).map(Self::Device),
        }
    }

    pub fn on_host(size: usize) -> Result<Self> {
        HostBuffer::new(size).map(Self::Host)
    }

    pub fn start(&self) -> *mut c_void {
        match self {
            Self::Host(buffer) => buffer.start.as_ptr().cast(),
            Self::Device(buffer) => ptr::with_exposed_provenance_mut(buffer.address()),
        }
    }

    pub fn target(&mut self) -> Bound<'_> {
        match self {
            Self::Host(buffer) => Bound::on("", buffer.whole()),
            Self::Device(buffer) => buffer.target(),
        }
    }
}

/// Heap memory, aligned as DLPack asks, that is written before it is read.
pub struct HostBuffer {
    start: NonNull<u8>,
    size: usize,
    layout: Layout,
}

impl HostBuffer {
    fn new(size: usize) -> Result<Self> {
        let no_room = || error!(OutOfMemory, "the heap has no room for a tensor of {size} bytes");
        let layout = Layout::from_size_align(size.max(1), 256).map_err(|_| no_room())?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(no_room)?;
        Ok(Self { start, size, layout })
    }

    fn whole(&mut self) -> Buffer<'_> {
        // SAFETY: it owns that many bytes, and an output's are only written.
        unsafe {
            Buffer::from_raw(Address(self.start.as_ptr().expose_provenance()), self.size, true)
        }
    }
}

// SAFETY: it owns its memory, and gives no access through a shared borrow.
unsafe impl Send for HostBuffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostBuffer {}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
