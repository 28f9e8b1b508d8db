//! Forks in the middle of another thread's first calls, where things are set up once for a process.
//!
//! The allocator stops that thread at each of its allocations in turn, so no race is left to luck.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    ptr,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use log::LevelFilter;
use pumice::{
    ErrorKind,
    gpu::driver::{Compiler, Driver, MathLibrary, Platform},
};
use pumice_common::{logging, ort_api::OrtGetApiBase};

/// The exit status of a process whose thread made all its calls without being stopped.
const FINISHED: i32 = 7;

thread_local!(static ALLOCATIONS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) });
static IS_STOPPED: AtomicBool = AtomicBool::new(false);

struct Stopping;

#[global_allocator]
static ALLOCATOR: Stopping = Stopping;

// SAFETY: all the memory is the system allocator's.
unsafe impl GlobalAlloc for Stopping {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        while ALLOCATIONS_LEFT.get() == 0 {
            IS_STOPPED.store(true, SeqCst);
            // SAFETY: it only sleeps.
            unsafe { libc::pause() };
        }
        ALLOCATIONS_LEFT.set(ALLOCATIONS_LEFT.get() - 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(start, layout) }
    }
}

/// The exit status of a child that does `work`, or -1 if it panics or hangs.
fn in_child(seconds: u32, work: impl FnOnce() -> i32) -> i32 {
    let mut status = 0;
    // SAFETY: the child never returns from here, and glibc's allocator survives a fork.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(seconds);
                libc::_exit(panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(-1))
            }
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    if libc::WIFEXITED(status) { (libc::WEXITSTATUS(status) as i8).into() } else { -1 }
}

/// Checks that a child gets through `calls`, wherever in them its parent's other thread was.
fn fork_throughout(calls: fn()) {
    for allocations in 0.. {
        let status = in_child(60, || {
            let other = thread::spawn(move || {
                ALLOCATIONS_LEFT.set(allocations);
                calls();
                ALLOCATIONS_LEFT.set(usize::MAX);
            });
            while !IS_STOPPED.load(SeqCst) {
                if other.is_finished() {
                    return other.join().map_or(-1, |()| FINISHED);
                }
                thread::yield_now();
            }
            in_child(20, || {
                calls();
                0
            })
        });
        if status == FINISHED {
            return assert!(allocations > 0, "there was nowhere to stop");
        }
        assert_eq!(status, 0, "the child that was forked at allocation {allocations} failed");
    }
}

#[test]
fn a_child_forked_during_the_first_calls_from_c_can_make_them_too() {
    // SAFETY: the calls keep to the C API.
    fork_throughout(|| unsafe {
        logging::set_sink(Some(Box::new(|_, _| ())), LevelFilter::Warn);
        let api = &*(OrtGetApiBase().GetApi)(ort_sys::ORT_API_VERSION);
        let mut allocator = ptr::null_mut();
        assert!((api.GetAllocatorWithDefaultOptions)(&mut allocator).0.is_null());
        assert!(!allocator.is_null());
    });
}

#[test]
fn a_child_forked_while_a_gpus_library_is_loading_gets_it_or_an_error() {
    fn check<T>(outcome: pumice::Result<T>) {
        let refusals = [ErrorKind::DeviceUnavailable, ErrorKind::DeviceLost];
        assert!(outcome.err().is_none_or(|error| refusals.contains(&error.kind())));
    }
    fork_throughout(|| check(Compiler::load(Platform::Rocm)));
    fork_throughout(|| check(Driver::load(Platform::Rocm)));
    fork_throughout(|| check(MathLibrary::Rocblas.load()));
}

#[test]
fn linking_the_library_runs_nothing_before_main() {
    unsafe extern "C" {
        static __init_array_start: [usize; 0];
        static __init_array_end: [usize; 0];
    }
    let bytes = (&raw const __init_array_end).addr() - (&raw const __init_array_start).addr();
    // This program holds all of the library. Any Rust program has one constructor from the C
    // compiler's start files, and one with which the standard library finds its arguments.
    assert_eq!(bytes / size_of::<usize>(), 2);
}
