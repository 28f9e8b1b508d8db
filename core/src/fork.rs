//! What the core needs to hear from a system that has `fork`.
//!
//! A child has its parent's memory without the other threads, so a lock may be held there for ever.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// How many forks lie between this process and the first that used Pumice.
pub fn generation() -> usize {
    FORKS.load(SeqCst)
}

/// To be called in the parent, before each fork.
pub fn prepare() {
    // The first hash table seeds all others under a lock. After this, nobody takes that again.
    let _ = hashbrown::DefaultHashBuilder::default();
}

/// To be called in the child, before anything else.
pub fn enter_child() {
    FORKS.fetch_add(1, SeqCst);
}
