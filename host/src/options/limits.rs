//! The `max_*` keys, which bound what a file can ask for, and the bounds on options themselves.

use pumice_core::{Interrupt, Limits, LoadOptions, Result, ensure};

use super::{Options, values::number};
use crate::system::current_stack;

/// However tight the memory limit, loading may fold this much.
const LEAST_FOLDED: usize = 1 << 20;
/// Each reserved run is planned and keeps its bookkeeping, which no memory limit counts.
const MOST_RESERVED_RUNS: usize = 1024;

impl Options {
    /// Bounds on what a model or an input file can ask for.
    ///
    /// ```
    /// use pumice::{Limits, Options};
    ///
    /// let options = Options::new().limits(Limits { loop_trips: 1000, ..Limits::default() });
    /// ```
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The [`Self::limits`], with folding also held to the memory limit.
    pub fn limits_in_force(&self) -> Limits {
        let room = self.limit().map_or(usize::MAX, |bytes| bytes.max(LEAST_FOLDED));
        Limits { folded_size: self.limits.folded_size.min(room), ..self.limits }
    }

    /// How the calling thread loads a model under these.
    pub(crate) fn for_load<'a>(&self, interrupt: &'a Interrupt<'a>) -> LoadOptions<'a> {
        let (limits, allow_newer_opsets) = (self.limits_in_force(), self.allow_newer_opsets);
        LoadOptions { limits, allow_newer_opsets, interrupt, stack: current_stack() }
    }
}

/// A whole number, or `none`.
pub(super) fn count(text: &str) -> Result<usize> {
    if text.eq_ignore_ascii_case("none") { Ok(usize::MAX) } else { number(text) }
}

pub(super) fn depth(text: &str) -> Result<usize> {
    let (depth, deepest) = (number(text)?, Limits::DEEPEST);
    ensure!(depth <= deepest, BadOption, "the stack has room for {deepest} levels, not {depth}");
    Ok(depth)
}

/// Gives back `runs`, if memory may be reserved for so many.
pub fn check_runs(runs: usize) -> Result<usize> {
    let most = MOST_RESERVED_RUNS;
    ensure!(runs <= most, BadOption, "at most {most} runs can be reserved, not {runs}");
    Ok(runs)
}
