//! Finding out that the stack is full before a nested model overruns it.

use core::{hint::black_box, ptr};

use crate::{Result, ensure};

/// What the deepest work that does not recurse may take, such as a lowering and its folding.
const LEAF_BYTES: usize = 32 << 10;

/// The calling thread's stack, which grows downwards. The default is one of unknown size, which is
/// taken to be enough.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stack {
    lowest: usize,
}

impl Stack {
    /// One whose last usable byte is at the address `lowest`.
    pub fn down_to(lowest: usize) -> Self {
        Self { lowest }
    }

    /// Fails with `OverLimit` unless there is room for `bytes` of recursion below the caller.
    pub fn ensure_room(self, bytes: usize) -> Result<()> {
        let marker = 0_u8;
        let left = ptr::from_ref(black_box(&marker)).addr().saturating_sub(self.lowest);
        ensure!(
            self.lowest == 0 || left >= LEAF_BYTES + bytes,
            OverLimit,
            "subgraphs, functions or types are nested too deep for this thread's stack"
        );
        Ok(())
    }
}
