use alloc::{sync::Arc, vec::Vec};
use core::{
    fmt,
    ops::{Deref, Range},
};

use crate::{Interrupt, Result, error, heap};

/// Something that owns immutable bytes: a vector, flash memory, a mapped file.
pub trait Storage: Send + Sync + 'static {
    /// The same bytes on every call.
    fn bytes(&self) -> &[u8];

    /// The length of [`Self::bytes`], for a storage in which asking for those has a cost.
    fn size(&self) -> usize {
        self.bytes().len()
    }

    /// The [`digest`] of all the bytes, if that is known without reading them.
    fn known_digest(&self) -> Option<u128> {
        None
    }

    /// Hints that `range` will not be read again soon. It must stay readable.
    fn release(&self, range: Range<usize>) {
        let _ = range;
    }

    /// Reads now, unless `interrupt` stops that, what [`Self::bytes`] would read on demand.
    fn load(&self, interrupt: &Interrupt) -> Result<()> {
        let _ = interrupt;
        Ok(())
    }

    /// The bytes of `range` in a storage that keeps no others in memory, if there can be one.
    fn detach(&self, range: Range<usize>) -> Result<Option<Bytes>> {
        let _ = range;
        Ok(None)
    }
}

impl Storage for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl Storage for &'static [u8] {
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// A shared part of a [`Storage`], so that weights stay where the model's file put them.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<dyn Storage>,
    range: Range<usize>,
}

impl Bytes {
    /// All of `storage`.
    pub fn new(storage: impl Storage) -> Self {
        Self { range: 0..storage.size(), storage: Arc::new(storage) }
    }

    /// A part of these bytes, or `None` if `range` is not within them.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        (range.start <= range.end && range.end <= self.len()).then(|| {
            let start = self.range.start + range.start;
            Self { storage: self.storage.clone(), range: start..start + range.len() }
        })
    }

    /// The number of bytes, which are not read for this.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The [`digest`] of these bytes.
    pub fn digest(&self) -> u128 {
        let known = self.storage.known_digest().filter(|_| self.len() == self.storage.size());
        known.unwrap_or_else(|| digest(self))
    }

    /// As [`Self::digest`], unless `interrupt` stops it.
    pub fn digest_until(&self, interrupt: &Interrupt) -> Result<u128> {
        const PIECE: usize = 16 << 20;
        interrupt.spend(self.len())?;
        if self.len() <= PIECE || self.storage.known_digest().is_some() {
            return Ok(self.digest());
        }
        let mut hasher = twox_hash::XxHash3_128::new();
        for piece in self.chunks(PIECE) {
            interrupt.check()?;
            hasher.write(piece);
        }
        Ok(hasher.finish_128())
    }

    /// The same bytes, which as far as their storage allows keep only themselves in memory.
    pub fn detached(self) -> Result<Self> {
        Ok(self.storage.detach(self.range.clone())?.unwrap_or(self))
    }

    /// Reads them now if they are read on demand, unless `interrupt` stops that.
    pub fn load(&self, interrupt: &Interrupt) -> Result<()> {
        self.storage.load(interrupt)
    }

    /// Lets the pages under these bytes go, if they can be read back on demand.
    pub fn release(&self) {
        self.storage.release(self.range.clone());
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage.bytes()[self.range.clone()]
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes", self.range.len())
    }
}

/// The 128-bit XXH3 of `bytes`. It tells contents apart unless somebody forges them.
pub fn digest(bytes: &[u8]) -> u128 {
    twox_hash::XxHash3_128::oneshot(bytes)
}

/// Zeroed heap memory of a size that a model chose, and that therefore may not be there. Fresh pages
/// are not touched, so that whoever fills them can be interrupted.
pub fn zeroed_bytes(length: usize) -> Result<Vec<u8>> {
    let leaves_room = |_: &_| length < heap::SPARE / 16 || heap::ensure_room(0).is_ok();
    let bytes = bytemuck::try_zeroed_vec(length).ok().filter(leaves_room);
    bytes.ok_or_else(|| error!(OutOfMemory, "the heap has no room for a tensor of {length} bytes"))
}
