//! The GPU's memory as an arena's source, and the memory that it shares with the host.

#![allow(unsafe_code)]

use std::ptr;

use pumice_core::{
    ErrorKind, Result, ensure,
    memory::{ALIGNMENT, Address, RegionSource},
};

use super::{
    CallerAllocator,
    driver::{Device, MemoryKind},
};
use crate::device::gpu::queue::SharedMemory;

/// The host's memory, which `device` can reach too.
pub fn pinned(device: Device, bytes: usize) -> Result<SharedMemory> {
    let memory = device.allocate(MemoryKind::Pinned, bytes)?;
    let (on_host, on_device) = (memory.address(), device.mapped_address(memory.address())?);
    Ok(SharedMemory { on_host, on_device, _owner: Box::new(memory) })
}

/// Regions from the caller's `allocator` if there is one, or else from the driver.
pub struct GpuMemory {
    pub device: Device,
    pub allocator: Option<CallerAllocator>,
}

/// A region that goes back to the caller's allocator when dropped.
struct CallerRegion {
    allocator: CallerAllocator,
    address: Address,
}

impl Drop for CallerRegion {
    fn drop(&mut self) {
        // SAFETY: the allocator gave the region, and this is its only owner.
        unsafe { (self.allocator.free)(ptr::with_exposed_provenance_mut(self.address.0)) }
    }
}

impl GpuMemory {
    fn check(&self, address: Address) -> Result<()> {
        let device = self.device;
        ensure!(
            address.0.is_multiple_of(ALIGNMENT)
                && device.owner_of(address)? == Some(device.ordinal()),
            BadOption,
            "`gpu_external_alloc` gave {:#x}, which is not memory of {device} at a multiple of \
             {ALIGNMENT} bytes",
            address.0
        );
        Ok(())
    }
}

// SAFETY: the driver's regions are aligned as an arena's, and are ours until released. The
// allocator's maker promises regions of their own, and their alignment is checked.
unsafe impl RegionSource for GpuMemory {
    fn acquire(&self, bytes: usize) -> Result<Option<Address>> {
        let Some(allocator) = self.allocator else {
            return match self.device.acquire(MemoryKind::Device, bytes) {
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory => Ok(None),
                outcome => outcome.map(Some),
            };
        };
        // SAFETY: the promise made to `CallerAllocator::new`.
        let start = self.device.while_current(|| Ok(unsafe { (allocator.allocate)(bytes) }))?;
        if start.is_null() {
            return Ok(None);
        }
        let address = Address(start.expose_provenance());
        // SAFETY: a region that is refused was never used.
        self.check(address).inspect_err(|_| unsafe { self.release(address, bytes) })?;
        Ok(Some(address))
    }

    unsafe fn release(&self, address: Address, _: usize) {
        match self.allocator {
            Some(allocator) => {
                self.device.drop_when_unstalled(Box::new(CallerRegion { allocator, address }))
            }
            // SAFETY: the caller promises that `acquire` gave the region, and is finished with it.
            None => unsafe { self.device.release(MemoryKind::Device, address) },
        }
    }

    fn is_on_host(&self) -> bool {
        false
    }

    fn trim(&self) {
        // Asking frees what late work held, if that has ended.
        self.device.is_stalled();
        if let Some(empty_cache) = self.allocator.and_then(|allocator| allocator.empty_cache) {
            // SAFETY: the promise made to `CallerAllocator::new`.
            unsafe { empty_cache() }
        }
    }
}
