//! Where the rows of a KV cache come from.

use core::ops::Range;

/// One sequence's result of an [`Append`](super::Primitive::Append), before its zeros.
pub struct Appended {
    /// The rows of the cache that come first.
    pub kept: Range<usize>,
    /// The new rows that follow them.
    pub added: Range<usize>,
}

impl Appended {
    /// Given the two counts of the sequence, and the rows of the cache, of the new part and of the result.
    pub fn new([held, dropped]: [i64; 2], [cache, new, result]: [usize; 3]) -> Self {
        let held = held.clamp(0, cache as i64) as usize;
        let start = dropped.clamp(0, (held + new) as i64) as usize;
        let end = (held + new).min(start + result);
        let added = start.saturating_sub(held)..end.saturating_sub(held);
        Self { kept: start.min(held)..end.min(held), added }
    }
}
