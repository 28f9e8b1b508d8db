//! A lock that `fork` cannot leave held.

use std::{
    process, ptr,
    sync::{
        PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
        atomic::{AtomicPtr, Ordering::SeqCst},
    },
};

/// A lock that each process has anew, because the threads that held its parent's are not there to
/// let go. One of them may have been halfway through a change, so what this guards must either
/// change in one step, or show that it was interrupted.
pub struct ProcessLock(AtomicPtr<Owned>);

struct Owned {
    process: u32,
    lock: RwLock<()>,
}

impl ProcessLock {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn shared(&self) -> RwLockReadGuard<'_, ()> {
        self.own().read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn exclusive(&self) -> RwLockWriteGuard<'_, ()> {
        self.own().write().unwrap_or_else(PoisonError::into_inner)
    }

    fn own(&self) -> &RwLock<()> {
        let process = process::id();
        loop {
            let known = self.0.load(SeqCst);
            // SAFETY: it is null, or a box that is never freed.
            if let Some(owned) = unsafe { known.as_ref() }.filter(|it| it.process == process) {
                return &owned.lock;
            }
            let new = Box::into_raw(Box::new(Owned { process, lock: RwLock::new(()) }));
            if self.0.compare_exchange(known, new, SeqCst, SeqCst).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}
