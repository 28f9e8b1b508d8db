//! A part of a file that is held against its checksum when it is first read.

use alloc::sync::Arc;
use core::{
    ops::Range,
    sync::atomic::{
        AtomicBool,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use crate::{
    Interrupt, Result,
    tensor::{Bytes, Storage},
};

#[derive(Debug)]
pub(super) struct Section {
    bytes: Bytes,
    checksum: u128,
    is_checked: AtomicBool,
    /// Shared with the directory, which learns of damage after the section has gone.
    is_damaged: Arc<AtomicBool>,
}

impl Section {
    pub fn new(bytes: Bytes, checksum: u128, is_damaged: Arc<AtomicBool>) -> Arc<Self> {
        Arc::new(Self { bytes, checksum, is_checked: false.into(), is_damaged })
    }

    /// Takes the bytes into memory, and leaves checking them to whoever uses them.
    pub fn preload(&self, interrupt: &Interrupt) -> Result<()> {
        self.bytes.load(interrupt)
    }
}

/// Nothing gets at the bytes without their being checked, and what nobody looks at stays on disk.
impl Storage for Arc<Section> {
    fn bytes(&self) -> &[u8] {
        // Only an interrupt fails a load.
        let _ = self.load(&Interrupt::default());
        &self.bytes
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn known_digest(&self) -> Option<u128> {
        Some(self.checksum)
    }

    fn release(&self, range: Range<usize>) {
        self.bytes.slice(range).iter().for_each(Bytes::release);
    }

    /// Threads that race come to the same verdict.
    fn load(&self, interrupt: &Interrupt) -> Result<()> {
        if !self.is_checked.load(Acquire) {
            self.preload(interrupt)?;
            if self.bytes.digest_until(interrupt)? != self.checksum {
                self.is_damaged.store(true, Relaxed);
            }
            self.is_checked.store(true, Release);
        }
        Ok(())
    }
}
