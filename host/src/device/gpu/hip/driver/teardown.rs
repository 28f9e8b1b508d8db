//! Gives resources back to the runtime without ever waiting for a stuck kernel.
//!
//! Freeing memory, or destroying a stream or a module, waits for the work on the GPU. So after a
//! missed deadline resources are set aside until the late work ends. A lost device keeps them,
//! and so does a forked process.

use std::{any::Any, mem, ptr};

use pumice_core::Result;

use super::{
    Device,
    api::EventHandle,
    resource::{MemoryKind, Resource},
};

impl Device {
    /// Whether work that missed its deadline is still running, so that memory which it was given
    /// must not be reused. Once it has ended, this frees what was set aside meanwhile.
    pub fn is_stalled(self) -> bool {
        let mut backlog = self.backlog();
        while let Some(&marker) = backlog.late.last() {
            match marker {
                Some(event) if self.is_reached(event) == Ok(true) => {
                    backlog.late.pop();
                    backlog.waiting.push(Resource::Event(event));
                }
                _ => return true,
            }
        }
        let waiting = mem::take(&mut backlog.waiting);
        drop(backlog);
        for resource in waiting {
            // Nobody is left to tell, and a lost device is reported by the next call.
            let _ = self.beside_captures(|| self.destroy(resource));
        }
        false
    }

    /// Drops `owner` now, or when the device is no longer stalled.
    pub fn drop_when_unstalled(self, owner: Box<dyn Any + Send>) {
        // SAFETY: dropping what is owned needs no promise.
        unsafe { self.discard(Resource::Owner(owner)) }
    }

    /// Notes that work missed its deadline, and takes over an event that follows it.
    pub(super) fn note_late_work(self, marker: Option<EventHandle>) {
        self.backlog().late.push(marker);
    }

    /// Destroys `resource` now, or when the device is no longer stalled.
    ///
    /// # Safety
    ///
    /// The resource must be this device's, and is not to be used again.
    pub(super) unsafe fn discard(self, resource: Resource) {
        if !self.driver().process.is_current() {
            return mem::forget(resource);
        }
        self.backlog().waiting.push(resource);
        self.is_stalled();
    }

    fn destroy(self, resource: Resource) -> Result<()> {
        // SAFETY: the promise made to `discard`.
        unsafe {
            match resource {
                Resource::Memory(MemoryKind::Device, address) => call!(self, free(address.0)),
                Resource::Memory(MemoryKind::Pinned, address) => {
                    call!(self, free_pinned(ptr::with_exposed_provenance_mut(address.0)))
                }
                Resource::External(memory, mapped) => {
                    // The mapping holds a reference of its own, and freeing it waits for the GPU.
                    let freed = mapped.map_or(Ok(()), |address| call!(self, free(address.0)));
                    let table = self.driver().import.as_ref().map_err(Clone::clone)?;
                    freed.and(call!(self, table.destroy(memory)))
                }
                Resource::Stream(stream) => call!(self, stream_destroy(stream)),
                Resource::Event(event) => call!(self, event_destroy(event)),
                Resource::Module(module, _image) => call!(self, module_unload(module)),
                Resource::Graph(graph) => call!(self, graph_destroy(graph)),
                Resource::Executable(executable) => call!(self, executable_destroy(executable)),
                Resource::Owner(_owner) => Ok(()),
            }
        }
    }
}
