//! Where the calling thread's stack ends.

#![allow(unsafe_code, reason = "asking the C library about the thread")]

use std::{mem::MaybeUninit, ptr};

use pumice_core::{Stack, graph::Graph};

/// The [`current_stack`], if work on `graph` recurses. Finding the main thread's reads `/proc`.
pub fn stack_for(graph: &Graph) -> Stack {
    let is_nested = graph.root.nodes.iter().any(|node| !node.blocks.is_empty());
    if is_nested { current_stack() } else { Stack::default() }
}

/// The stack that the caller is on, if that is its thread's own and not a coroutine's.
pub fn current_stack() -> Stack {
    let (mut attributes, mut lowest, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only once the first call has made them.
    unsafe {
        // Of the main thread's stack, musl tells only how far it has grown so far.
        let is_told_in_part = cfg!(target_env = "musl") && libc::gettid() == libc::getpid();
        if !is_told_in_part
            && libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0
        {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    let is_on_it = (lowest.addr()..lowest.addr() + size).contains(&attributes.as_ptr().addr());
    if is_on_it { Stack::down_to(lowest.addr()) } else { Stack::default() }
}
