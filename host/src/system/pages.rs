//! Memory straight from the kernel: arena regions, and room for what is read from files.

#![allow(unsafe_code, reason = "mapping pages")]

use std::{ops::Range, ptr, slice};

use pumice_core::{
    Result, error,
    memory::{Address, HeapSource, RegionSource, rounded},
    tensor::Storage,
};

/// Below this, a mapping of its own would waste too much of its last page.
const SMALLEST_MAPPING: usize = 128 << 10;
/// A multiple of every base page size too.
const HUGE_PAGE: usize = 2 << 20;

/// Regions on anonymous mappings: a page costs nothing until it is written, and goes back to the
/// system with its region.
///
/// Large regions ask for transparent huge pages, which spare a first run most of its page faults
/// and every run most of its TLB misses. A region is never extended to a whole huge page, so what
/// is resident stays within what the budget counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct PageSource;

// SAFETY: each region is the heap source's, or a zero-filled private mapping of its own.
unsafe impl RegionSource for PageSource {
    fn acquire(&self, bytes: usize) -> Result<Option<Address>> {
        match bytes {
            ..SMALLEST_MAPPING => HeapSource.acquire(bytes),
            _ => Ok(map_aligned(bytes).map(Address)),
        }
    }

    unsafe fn release(&self, address: Address, bytes: usize) {
        // SAFETY: the size says which way `acquire` went, and the caller has done with the region.
        unsafe {
            match bytes {
                ..SMALLEST_MAPPING => HeapSource.release(address, bytes),
                _ => unmap(address.0, bytes),
            }
        }
    }

    fn is_on_host(&self) -> bool {
        true
    }
}

/// Zeroed memory from [`PageSource`] that belongs to no arena. It is aligned as an arena's is.
pub struct Pages {
    start: Address,
    length: usize,
}

impl Pages {
    pub fn new(length: usize) -> Result<Self> {
        let start = PageSource.acquire(rounded(length.max(1)))?;
        let no_room = || error!(OutOfMemory, "there is no room for {length} bytes");
        Ok(Self { start: start.ok_or_else(no_room)?, length })
    }

    /// Whether they are a mapping of their own, of which parts can be discarded.
    pub fn is_mapping(&self) -> bool {
        self.length >= SMALLEST_MAPPING
    }

    /// Has `write` fill them piece by piece. It is given each piece's offset.
    pub fn fill(&mut self, mut write: impl FnMut(usize, &mut [u8]) -> Result<()>) -> Result<()> {
        for offset in (0..self.length).step_by(HUGE_PAGE) {
            let length = HUGE_PAGE.min(self.length - offset);
            // SAFETY: the piece lies in the region, which is borrowed exclusively. The advice only
            // takes all its page faults at once, and an old kernel may refuse it.
            let piece = unsafe {
                self.advise(offset..offset + length, libc::MADV_POPULATE_WRITE);
                slice::from_raw_parts_mut(self.at(offset), length)
            };
            write(offset, piece)?;
        }
        Ok(())
    }

    /// Keeps the kernel from making huge pages again of those that have parts discarded.
    pub fn stop_huge_pages(&self) {
        // SAFETY: this advice changes no contents.
        unsafe { self.advise(0..self.length, libc::MADV_NOHUGEPAGE) }
    }

    /// The bytes of `range`, without a borrow of any others.
    pub fn part(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range lies in the region, which is initialised.
        unsafe { slice::from_raw_parts(self.at(range.start), range.len()) }
    }

    /// Gives the pages with these `numbers` back to the system.
    ///
    /// # Safety
    ///
    /// They must be among these, and none of their bytes is borrowed now or later.
    pub unsafe fn discard(&self, numbers: Range<usize>) {
        let size = page_size();
        // SAFETY: the caller's promise.
        unsafe { self.advise(numbers.start * size..numbers.end * size, libc::MADV_DONTNEED) }
    }

    /// # Safety
    ///
    /// `range` starts at one of these pages, and `advice` changes no bytes that are borrowed.
    unsafe fn advise(&self, range: Range<usize>, advice: libc::c_int) {
        if self.is_mapping() {
            // SAFETY: the caller's promise.
            unsafe { libc::madvise(self.at(range.start).cast(), range.len(), advice) };
        }
    }

    fn at(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start.0 + offset)
    }
}

impl Storage for Pages {
    fn bytes(&self) -> &[u8] {
        self.part(0..self.length)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `new` acquired the region with this size.
        unsafe { PageSource.release(self.start, rounded(self.length.max(1))) }
    }
}

fn map(bytes: usize) -> Option<usize> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel chooses the address, so no other mapping is touched.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, protection, flags, -1, 0) };
    (start != libc::MAP_FAILED).then(|| start.expose_provenance())
}

/// Maps too much and cuts off both ends, to start at a huge page. Under a limit on the address
/// space, what is cut off also leaves the heap room to grow.
fn map_aligned(bytes: usize) -> Option<usize> {
    let length = bytes.checked_next_multiple_of(page_size())?;
    let padded = map(length.checked_add(HUGE_PAGE)?)?;
    // Regions that are too small for a huge page stay side by side, which the kernel counts as one.
    let is_huge = bytes >= HUGE_PAGE;
    let start = if is_huge { padded.next_multiple_of(HUGE_PAGE) } else { padded + HUGE_PAGE };
    // SAFETY: all three ranges lie in the new mapping. The advice changes no contents, and a kernel
    // without huge pages may refuse it.
    unsafe {
        unmap(padded, start - padded);
        unmap(start + length, HUGE_PAGE - (start - padded));
        if is_huge {
            libc::madvise(ptr::with_exposed_provenance_mut(start), length, libc::MADV_HUGEPAGE);
        }
    }
    Some(start)
}

pub fn page_size() -> usize {
    // SAFETY: `sysconf` only reads, and every system knows this number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// # Safety
///
/// The pages must come from [`map`], and are not used again.
unsafe fn unmap(start: usize, bytes: usize) {
    if bytes > 0 {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(start), bytes) };
    }
}

#[cfg(test)]
mod tests {
    use pumice_core::{
        ErrorKind,
        memory::{Arena, Budget, ExtendStrategy, Purpose},
    };

    use super::*;

    #[test]
    fn regions_of_every_class_are_zeroed_and_writable_to_their_last_byte() {
        let arena = Arena::new(Box::new(PageSource), ExtendStrategy::default(), Budget::new(None));
        for bytes in [256, SMALLEST_MAPPING, HUGE_PAGE - 256, HUGE_PAGE, 2 * HUGE_PAGE + 256] {
            let mut block = arena.reserve(bytes, Purpose::Weights).unwrap();
            assert!(bytes < HUGE_PAGE || block.address().0.is_multiple_of(HUGE_PAGE));
            assert!(block.as_slice().iter().all(|&byte| byte == 0));
            block.as_mut_slice().fill(1);
        }
        let refusal = arena.reserve(usize::MAX / 4, Purpose::Weights).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);
    }
}
