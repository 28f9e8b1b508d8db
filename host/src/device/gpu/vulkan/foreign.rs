//! A dma-buf that shaders read in place. It passes between its owner and the queue for each frame.

use std::time::{Duration, Instant};

use ash::vk;
use pumice_core::{Interrupt, Result, memory::Address};

use super::{commands::Commands, driver::Driver, memory::Allocation};
use crate::{
    device::gpu::queue::wait,
    system::{ForeignFile, ForeignMemory},
};

/// How long the last hand-over is waited for, before the device counts as stalled.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Foreign {
    driver: &'static Driver,
    /// One that acquires the buffer, and one that releases it.
    commands: Commands,
    memory: Allocation,
    last_submission: u64,
}

impl Foreign {
    pub fn import(driver: &'static Driver, file: &ForeignFile) -> Result<Self> {
        let (memory, mut commands) =
            (Allocation::imported(driver, file)?, Commands::new(driver, 1, true)?);
        let (owner, own) = (vk::QUEUE_FAMILY_FOREIGN_EXT, driver.queue_family);
        for families in [[owner, own], [own, owner]] {
            commands.hand_over(memory.region.buffer, families)?;
            commands.end(0)?;
        }
        Ok(Self { driver, commands, memory, last_submission: 0 })
    }

    fn submit(&mut self, index: usize) -> Result<()> {
        // SAFETY: the commands are recorded, and dropping waits for them or abandons them.
        self.last_submission = unsafe { self.driver.submit(self.commands.recorded()[index]) }?;
        Ok(())
    }
}

impl ForeignMemory for Foreign {
    fn address(&self) -> Address {
        self.memory.address
    }

    fn acquire(&mut self) -> Result<()> {
        self.submit(0)
    }

    fn release(&mut self) -> Result<()> {
        self.submit(1)
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        let (start, last) = (Instant::now(), self.last_submission);
        let is_over = || Ok(self.driver.has_reached(last)? || start.elapsed() > PATIENCE);
        // A device that fails here keeps all that is abandoned.
        let _ = wait::until(&Interrupt::default(), is_over);
        self.driver.abandon(last);
    }
}
