//! `OrtAllocator`: the caller's own, the heap, and a session's device.

use std::{
    collections::HashMap,
    ffi::{c_char, c_void},
    ptr::{self, NonNull},
    sync::{Mutex, MutexGuard, PoisonError},
};

use once_cell::race::OnceBox;
use ort_sys::{ORT_API_VERSION, OrtAllocator, OrtApi, OrtKeyValuePairs};
use pumice::{DeviceBuffer, Result, Runtime, Session};
use pumice_core::ensure;

use super::{
    entry::{Argument, Handle, Out, entry, release},
    pairs::Pairs,
};
use crate::{
    boundary::required,
    ort::{Allocate, HOST, Location, MemoryInfo, Owner},
};

/// Any allocator. The caller's may be of an older and shorter struct, so no reference is made to it.
#[derive(Clone, Copy)]
pub struct Allocator(NonNull<OrtAllocator>);

// SAFETY: the C API lets any thread use an allocator.
unsafe impl Send for Allocator {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocator {}

/// Memory that goes back to its allocator.
struct Block(Allocator, usize);

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: by the contract of `owner_of`.
        unsafe { self.0.free(ptr::with_exposed_provenance_mut(self.1)) };
    }
}

impl Allocate for Allocator {
    fn allocate(&self, size: usize) -> Result<(*mut c_void, Owner)> {
        let start = Self::allocate::<u8>(*self, size)?.cast();
        // SAFETY: it has just come from this allocator.
        Ok((start, unsafe { self.owner_of(start) }))
    }
}

impl Argument<*mut OrtAllocator> for Allocator {
    type Passed = *mut OrtAllocator;

    unsafe fn receive(passed: *mut OrtAllocator) -> Result<Self> {
        Self::new(passed)
    }
}

impl Allocator {
    fn new(this: *const OrtAllocator) -> Result<Self> {
        required(NonNull::new(this.cast_mut()), "the allocator").map(Self)
    }

    /// Room for `count` items, which is null if there are none.
    pub fn allocate<T>(self, count: usize) -> Result<*mut T> {
        let (this, size) = (self.0.as_ptr(), count.saturating_mul(size_of::<T>()));
        if size == 0 {
            return Ok(ptr::null_mut());
        }
        // SAFETY: the C API has an allocator outlive its uses, and every version has this field.
        let start = unsafe { required((*this).Alloc, "the allocator's Alloc")?(this, size) };
        ensure!(!start.is_null(), OutOfMemory, "the allocator has no room for {size} bytes");
        Ok(start.cast())
    }

    /// # Safety
    /// `start` is null, or came from this allocator and is not used again.
    pub unsafe fn free(self, start: *mut c_void) {
        let this = self.0.as_ptr();
        // SAFETY: as in `allocate`, and by the contract.
        unsafe { (*this).Free.filter(|_| !start.is_null()).map(|free| free(this, start)) };
    }

    /// What frees `start` when it is dropped.
    ///
    /// # Safety
    /// As for [`Self::free`], from then on.
    pub unsafe fn owner_of(self, start: *mut c_void) -> Owner {
        Some(Box::new(Block(self, start.expose_provenance())))
    }

    pub fn as_raw(self) -> *mut OrtAllocator {
        self.0.as_ptr()
    }

    pub fn info(&self) -> Result<&MemoryInfo> {
        let this = self.0.as_ptr();
        // SAFETY: as in `allocate`; and only this library makes a memory info.
        let info = unsafe {
            required((*this).Info, "the allocator's Info")?(this).cast::<MemoryInfo>().as_ref()
        };
        required(info, "the allocator's memory info")
    }

    /// A copy of `items` for the caller to free.
    pub fn copy<T: Copy>(self, items: &[T]) -> Result<*mut T> {
        let is_on_device = self.info().is_ok_and(|info| info.location == Location::Device);
        ensure!(!is_on_device, BadInput, "the allocator must give the host's memory");
        let start = self.allocate::<T>(items.len())?;
        // SAFETY: the room is new, and is aligned for anything as `malloc`'s is.
        items.iter().enumerate().for_each(|(at, &item)| unsafe { start.add(at).write(item) });
        Ok(start)
    }

    pub fn copy_text(self, text: &str) -> Result<*mut c_char> {
        Ok(self.copy(&[text.as_bytes(), b"\0"].concat())?.cast())
    }
}

/// An allocator that this library made.
#[repr(C)]
pub struct OwnAllocator {
    functions: OrtAllocator,
    info: MemoryInfo,
    /// `None` for one of the host that no session has.
    runtime: Option<Runtime>,
    session: Option<Session>,
    /// What it holds of the GPU, by the address that the caller has.
    buffers: Mutex<HashMap<usize, DeviceBuffer>>,
}

impl Handle for OwnAllocator {
    type Opaque = OrtAllocator;
}

pub fn default_allocator() -> &'static OwnAllocator {
    // This cell has no lock for a fork to leave held.
    static DEFAULT: OnceBox<OwnAllocator> = OnceBox::new();
    DEFAULT.get_or_init(|| Box::new(OwnAllocator::new(HOST.clone(), None, None)))
}

impl OwnAllocator {
    pub fn new(info: MemoryInfo, runtime: Option<Runtime>, session: Option<Session>) -> Self {
        let functions = OrtAllocator {
            version: ORT_API_VERSION,
            Alloc: Some(entry(Self::allocate)),
            Free: Some(entry(Self::free)),
            Info: Some(entry(|own: &Self| own.info.as_raw())),
            Reserve: Some(entry(Self::allocate)),
            GetStats: Some(entry(Self::statistics)),
            AllocOnStream: None,
            Shrink: Some(entry(|own: &Self| own.session.iter().for_each(Session::shrink))),
        };
        Self { functions, info, runtime, session, buffers: Mutex::default() }
    }

    fn allocate(&self, size: usize) -> Result<*mut c_void> {
        let (start, buffer) = match (&self.runtime, self.info.location) {
            (Some(runtime), Location::Device) => {
                let buffer = runtime.allocate(size)?;
                (ptr::with_exposed_provenance_mut(buffer.address()), buffer)
            }
            (Some(runtime), Location::Pinned) => {
                let mut buffer = runtime.allocate_shared(size)?;
                (buffer.as_mut_slice()?.as_mut_ptr().cast::<c_void>(), buffer)
            }
            _ => {
                let mut start = ptr::null_mut();
                // SAFETY: the alignment is a power of two. On failure `start` stays null.
                unsafe { libc::posix_memalign(&raw mut start, 64, size) };
                return Ok(start);
            }
        };
        self.buffers()?.insert(start.addr(), buffer);
        Ok(start)
    }

    fn free(&self, start: *mut c_void) {
        match self.info.location {
            // SAFETY: the caller gives back what `allocate` got from the C library.
            Location::Host => unsafe { libc::free(start) },
            _ => _ = self.buffers().map(|mut all| all.remove(&start.addr())),
        }
    }

    /// Those of the runtime's arena for this kind of memory.
    fn statistics(&self, out: Out<*mut OrtKeyValuePairs>) -> Result<()> {
        let mut arenas = self.runtime.iter().flat_map(Runtime::arena_statistics);
        let arena =
            if self.info.location == Location::Device { arenas.next() } else { arenas.last() };
        let pairs = arena.into_iter().flat_map(|(_, counters)| {
            [
                ("Limit", counters.bytes_limit.map_or("-1".into(), |bytes| bytes.to_string())),
                ("InUse", counters.bytes_in_use.to_string()),
                ("TotalAllocated", counters.total_allocated_bytes.to_string()),
                ("MaxInUse", counters.max_bytes_in_use.to_string()),
                ("NumAllocs", counters.num_allocs.to_string()),
                ("NumReserves", counters.num_reserves.to_string()),
                ("NumArenaExtensions", counters.num_arena_extensions.to_string()),
                ("NumArenaShrinkages", counters.num_arena_shrinkages.to_string()),
                ("MaxAllocSize", counters.max_alloc_size.to_string()),
            ]
        });
        out.give(pairs.collect::<Pairs>())
    }

    /// Fails after a fork, which may have left the lock held. The child has nothing to give back.
    fn buffers(&self) -> Result<MutexGuard<'_, HashMap<usize, DeviceBuffer>>> {
        self.runtime.iter().try_for_each(Runtime::check_process)?;
        Ok(self.buffers.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub fn install(api: &mut OrtApi) {
    api.GetAllocatorWithDefaultOptions =
        entry(|out: Out<_>| out.set(default_allocator().as_raw().cast_mut()));
    api.ReleaseAllocator = entry(|own: *mut OrtAllocator| {
        let is_owned = !own.is_null() && !ptr::eq(own, default_allocator().as_raw());
        // SAFETY: it is the box that `CreateAllocator` made.
        release(is_owned.then(|| unsafe { Box::from_raw(own.cast::<OwnAllocator>()) }))
    });
    api.AllocatorAlloc = entry(|allocator: Allocator, size: usize, out: Out<*mut c_void>| {
        out.set(allocator.allocate::<u8>(size)?.cast())
    });
    // SAFETY: the caller gives back what it got.
    api.AllocatorFree = entry(|it: Allocator, start: *mut c_void| unsafe { it.free(start) });
    api.AllocatorGetInfo =
        entry(|it: *const OrtAllocator, out: Out<_>| out.set(Allocator::new(it)?.info()?.as_raw()));
    api.AllocatorGetStats = entry(statistics);
}

/// The body of `CreateAllocator`.
pub fn create(session: &Session, info: &MemoryInfo, out: Out<*mut OrtAllocator>) -> Result<()> {
    info.check_exists(session.runtime())?;
    out.give(OwnAllocator::new(
        info.clone(),
        Some(session.runtime().clone()),
        Some(session.clone()),
    ))
}

fn statistics(this: *const OrtAllocator, out: Out<*mut OrtKeyValuePairs>) -> Result<()> {
    let this = Allocator::new(this)?.0.as_ptr();
    // SAFETY: every version starts with this field.
    let is_own = unsafe { (*this).Info }.map(|info| info as usize)
        == default_allocator().functions.Info.map(|info| info as usize);
    ensure!(is_own, Unsupported, "only Pumice's own allocators have statistics here");
    // SAFETY: no other allocator has that function.
    unsafe { &*this.cast::<OwnAllocator>() }.statistics(out)
}
