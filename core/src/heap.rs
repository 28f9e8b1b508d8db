//! Finding out that the heap is full before an allocation does.
//!
//! Rust's collections abort when they cannot grow. So work whose size a model decides first has
//! the allocator grant a bound on what it will take, and gives that back untouched.

use alloc::vec::Vec;
use core::hint::black_box;

use crate::{Result, ensure};

/// What stays free besides, for the small allocations that nobody counts and for an error's message.
pub const SPARE: usize = 2048 * size_of::<usize>();

/// Fails with `OutOfMemory` unless the heap could give so many `bytes` now, with some to spare.
pub fn ensure_room(bytes: usize) -> Result<()> {
    probe(bytes.saturating_add(SPARE)).map(drop)
}

/// As [`ensure_room`], for a `block` and for other `bytes`. A small heap may have room for both and
/// yet not for their sum.
pub(crate) fn ensure_room_beside(block: usize, bytes: usize) -> Result<()> {
    let _block = probe(block)?;
    ensure_room(bytes)
}

fn probe(bytes: usize) -> Result<Vec<u8>> {
    let mut block = Vec::new();
    let has_room = block.try_reserve_exact(bytes).is_ok();
    ensure!(has_room, OutOfMemory, "the heap has no room for {bytes} more bytes");
    // An allocation that is never used may be optimised away.
    Ok(black_box(block))
}

/// Makes room in `list` for `more` items, or fails with `OutOfMemory`.
pub fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    if list.capacity() - list.len() >= more {
        return Ok(());
    }
    let bytes = list.len().saturating_add(more).saturating_mul(size_of::<T>());
    ensure!(list.try_reserve(more).is_ok(), OutOfMemory, "the heap has no room for {bytes} bytes");
    ensure_room(0)
}

/// Keeps room ahead of collections that grow by an amount that is not known at the start. It asks
/// the allocator only each time that they have grown by an eighth.
#[derive(Default)]
pub(crate) struct Headroom {
    taken: usize,
    /// How much more may be taken without asking.
    left: usize,
}

impl Headroom {
    /// Makes sure at once of the `bytes` that will most likely be enough, which saves asking often.
    pub fn expecting(bytes: usize) -> Result<Self> {
        ensure_room(bytes.saturating_mul(2)).map(|()| Self { taken: 0, left: bytes })
    }

    /// Says that the collections are about to grow by at most `bytes`.
    pub fn take(&mut self, bytes: usize) -> Result<()> {
        self.taken = self.taken.saturating_add(bytes);
        self.take_apart(bytes)
    }

    /// Says that at most `bytes` are about to be taken for something that will not grow.
    pub fn take_apart(&mut self, bytes: usize) -> Result<()> {
        match self.left.checked_sub(bytes) {
            Some(left) => self.left = left,
            None => self.renew(bytes)?,
        }
        Ok(())
    }

    /// Says that at most `bytes` are about to be taken, and given back before the next call.
    pub fn take_briefly(&mut self, bytes: usize) -> Result<()> {
        if bytes <= self.left { Ok(()) } else { self.renew(bytes) }
    }

    /// As [`reserve`], and keeps the room ahead.
    pub fn reserve<T>(&mut self, list: &mut Vec<T>, more: usize) -> Result<()> {
        if list.capacity() - list.len() >= more {
            return Ok(());
        }
        let added = 2 * more + list.len();
        let bytes = (list.len() + added).saturating_mul(size_of::<T>());
        let has_grown = list.try_reserve_exact(added).is_ok();
        ensure!(has_grown, OutOfMemory, "the heap has no room for {bytes} bytes");
        self.note_taken(bytes)
    }

    /// Says that at most `bytes` have just gone to allocations that can fail, such as tensors.
    pub fn note_taken(&mut self, bytes: usize) -> Result<()> {
        if bytes <= self.left { self.take_apart(bytes) } else { self.renew(0) }
    }

    fn renew(&mut self, bytes: usize) -> Result<()> {
        let ahead = (self.taken / 8).max(SPARE);
        // A collection that is full moves to a block of twice its size.
        let moving = self.taken.saturating_add(ahead).saturating_mul(2);
        self.left = 0;
        ensure_room(moving.saturating_add(ahead).saturating_add(bytes))?;
        self.left = ahead;
        Ok(())
    }
}
