//! Getting weights onto a device.

#![allow(unsafe_code, reason = "an upload outlasts the borrow of its target")]

use pumice_core::{
    Interrupt, Result,
    device::{Device, Queue},
    memory::{Allocation, Buffer, Purpose},
};

/// Copies from the host into new allocations on a device.
pub struct Uploader<'a> {
    device: &'a dyn Device,
    /// Opened when it is first needed, since it takes memory.
    queue: Option<Box<dyn Queue>>,
    /// Ends its waits.
    interrupt: Option<&'a Interrupt<'a>>,
}

/// Sends some bytes to an offset in the allocation that is being filled.
type Sender<'a> = &'a mut dyn FnMut(usize, &[u8]) -> Result<()>;

impl<'a> Uploader<'a> {
    pub fn new(device: &'a dyn Device, interrupt: Option<&'a Interrupt<'a>>) -> Self {
        Self { device, queue: None, interrupt }
    }

    /// A copy of `bytes` that any queue may read.
    pub fn upload(&mut self, bytes: &[u8], purpose: Purpose) -> Result<Allocation> {
        self.fill(bytes.len(), purpose, &mut |send| send(0, bytes))
    }

    /// An allocation of `length` bytes that `fill` sends piece by piece.
    pub fn fill(
        &mut self,
        length: usize,
        purpose: Purpose,
        fill: &mut dyn FnMut(Sender) -> Result<()>,
    ) -> Result<Allocation> {
        let queue = match &mut self.queue {
            Some(queue) => queue,
            closed => closed.insert(self.device.open_queue()?),
        };
        let (mut block, never) =
            (self.device.arena().reserve(length, purpose)?, Interrupt::default());
        let interrupt = self.interrupt.unwrap_or(&never);
        let sent = fill(&mut |offset, bytes| {
            let to = block.buffer_mut().part(offset, bytes.len());
            // SAFETY: the block is neither used nor freed until the queue is idle.
            unsafe { queue.copy(Buffer::from_slice(bytes), to, interrupt) }
        });
        match queue.wait(interrupt) {
            Ok(()) => sent.map(|()| block),
            Err(cause) => {
                queue.keep_until_idle(Box::new(block));
                sent.and(Err(cause))
            }
        }
    }

    /// Gives the queue's memory back until the next upload.
    pub fn close(&mut self) {
        self.queue = None;
    }
}
