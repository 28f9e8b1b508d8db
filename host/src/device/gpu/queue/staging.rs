//! Pinned memory through which a queue talks to the host.
//!
//! Left to itself, HIP pins the caller's pages for a large copy, and pages that are then unmapped
//! have reset APUs. So every copy passes through here.

#![allow(unsafe_code)]

use std::sync::Arc;

use pumice_core::{
    Interrupt, Result,
    memory::{Address, Budget, Buffer, Charge, Purpose, rounded},
    tensor::stray_index,
};

use super::SharedMemory;

/// The room for copies that are under way.
const COPY_BYTES: usize = 1 << 20;
/// The size of `Fault::Record` in `indexing.h`, which follows that room.
const FAULT_BYTES: usize = 16;
/// The pinned memory of one queue.
pub const STAGING_BYTES: usize = rounded(COPY_BYTES + FAULT_BYTES);

/// An API's side of a queue, as far as staging needs it.
pub trait Transport {
    /// Enqueues a copy, in order with the launches. A buffer that is on the host lies in the stage.
    ///
    /// # Safety
    ///
    /// Both buffers must stay allocated, and be used by nothing else, until a wait.
    unsafe fn transfer(&mut self, from: Buffer, to: Buffer, interrupt: &Interrupt) -> Result<()>;

    /// Returns when all that was enqueued is done.
    fn wait(&mut self, interrupt: &Interrupt) -> Result<()>;
}

pub struct Staging {
    memory: SharedMemory,
    /// The bytes that uploads since the last wait have taken.
    used: usize,
    _charge: Charge,
}

impl Staging {
    pub fn new(
        budget: &Arc<Budget>,
        allocate: impl FnOnce(usize) -> Result<SharedMemory>,
    ) -> Result<Self> {
        let _charge = budget.charge(STAGING_BYTES, Purpose::Workspace)?;
        let staging = Self { memory: allocate(STAGING_BYTES)?, used: 0, _charge };
        staging.part(COPY_BYTES, FAULT_BYTES).write(0, [0; FAULT_BYTES]);
        Ok(staging)
    }

    pub fn memory(&self) -> &SharedMemory {
        &self.memory
    }

    /// Where kernels report an index that is out of range.
    pub fn fault_address(&self) -> Address {
        Address(self.memory.on_device.0 + COPY_BYTES)
    }

    /// # Safety
    ///
    /// As for [`Queue::copy`](pumice_core::device::Queue::copy), which this does.
    pub unsafe fn copy(
        &mut self,
        transport: &mut dyn Transport,
        [from, to]: [Buffer; 2],
        interrupt: &Interrupt,
    ) -> Result<()> {
        assert!(from.len() == to.len() && to.is_writable());
        match (from.is_on_host(), to.is_on_host()) {
            // SAFETY: the caller's promise.
            (false, false) => unsafe { transport.transfer(from, to, interrupt) },
            (true, true) => self.wait(transport, interrupt).map(|()| to.copy_from(from)),
            (true, false) => pieces(from.len()).try_for_each(|(offset, bytes)| {
                if self.used + bytes > COPY_BYTES {
                    self.drain(transport, interrupt)?;
                }
                self.used += bytes;
                let stage = self.part(self.used - bytes, bytes);
                stage.copy_from(from.part(offset, bytes));
                // SAFETY: the stage is not reused before a wait, and the caller keeps `to` until one.
                unsafe { transport.transfer(stage, to.part(offset, bytes), interrupt) }
            }),
            (false, true) if from.is_empty() => self.wait(transport, interrupt),
            (false, true) => pieces(from.len()).try_for_each(|(offset, bytes)| {
                // Should the wait fail, no upload may be staged where this copy could yet land.
                self.used = COPY_BYTES;
                let (from, to) = (from.part(offset, bytes), to.part(offset, bytes));
                // SAFETY: uploads from the stage come earlier, and the caller keeps `from`.
                unsafe { transport.transfer(from, self.part(0, bytes), interrupt) }?;
                self.wait(transport, interrupt).map(|()| to.copy_from(self.part(0, bytes)))
            }),
        }
    }

    /// As [`Queue::wait`](pumice_core::device::Queue::wait).
    pub fn wait(&mut self, transport: &mut dyn Transport, interrupt: &Interrupt) -> Result<()> {
        self.drain(transport, interrupt)?;
        self.take_fault()
    }

    /// Waits until the queue is idle, and leaves any fault for later.
    pub fn drain(&mut self, transport: &mut dyn Transport, interrupt: &Interrupt) -> Result<()> {
        transport.wait(interrupt)?;
        self.used = 0;
        Ok(())
    }

    /// Reports, once, a fault that a kernel raised. The queue must be idle.
    fn take_fault(&mut self) -> Result<()> {
        let fault = self.part(COPY_BYTES, FAULT_BYTES);
        let Some(step) = u32::from_le_bytes(fault.read(3)).checked_sub(1) else { return Ok(()) };
        let (index, size) = (i64::from_le_bytes(fault.read(0)), i32::from_le_bytes(fault.read(2)));
        fault.write(0, [0; FAULT_BYTES]);
        Err(stray_index(index, size).in_step(step))
    }

    fn part(&self, offset: usize, bytes: usize) -> Buffer<'_> {
        // SAFETY: the region is ours, and each part is written, by one side at a time, before it
        // is read.
        unsafe { Buffer::from_raw(self.memory.on_host, STAGING_BYTES, true) }.part(offset, bytes)
    }
}

/// The offset and size of each piece of a copy. They are small enough that the host fills one
/// while the last is on its way.
fn pieces(length: usize) -> impl Iterator<Item = (usize, usize)> {
    let most = if length > COPY_BYTES { COPY_BYTES / 4 } else { COPY_BYTES };
    (0..length).step_by(most).map(move |offset| (offset, most.min(length - offset)))
}
