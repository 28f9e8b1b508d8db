//! The C library's heap, which keeps what is freed unless it is asked for it.
//!
//! Once glibc has freed one large block, it serves others of up to that size, and up to 32 MiB, from
//! its heap instead of mapping them. What a load needed for a moment would then stay resident.

#![allow(unsafe_code, reason = "only the C library can trim its heap")]

/// Gives the heap's free pages back to the system.
pub fn trim_heap() {
    // SAFETY: the call has no preconditions, and touches no block that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Trims the heap when it is dropped: as a struct's last field, after all the others.
pub struct TrimOnDrop;

impl Drop for TrimOnDrop {
    fn drop(&mut self) {
        trim_heap();
    }
}
