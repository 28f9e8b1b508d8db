//! What bounds one load of a model.

use alloc::string::String;

use crate::{Interrupt, Limits, Result, Stack};

/// How a model is read and lowered.
#[derive(Clone, Copy)]
pub struct LoadOptions<'a> {
    /// What the file may ask for.
    pub limits: Limits,
    /// Whether an operator set that is newer than any known is read as the newest, and not refused.
    pub allow_newer_opsets: bool,
    /// The channels in a block of `com.microsoft.nchwc`, for a file that does not show it.
    pub nchwc_block: Option<usize>,
    /// Weights that the file also lists as inputs, and that runs are to give.
    pub weights_as_inputs: &'a [String],
    /// Stops the load.
    pub interrupt: &'a Interrupt<'a>,
    /// That of the loading thread.
    pub stack: Stack,
}

impl<'a> LoadOptions<'a> {
    /// The defaults, but for `limits` and `interrupt`.
    pub fn new(limits: &Limits, interrupt: &'a Interrupt<'a>) -> Self {
        Self {
            limits: *limits,
            allow_newer_opsets: false,
            nchwc_block: None,
            weights_as_inputs: &[],
            interrupt,
            stack: Stack::default(),
        }
    }

    /// Fails unless the caller may recurse into a subgraph, function or type at this `depth`.
    pub(crate) fn check_nesting(&self, depth: usize) -> Result<()> {
        self.limits.check_nesting(depth)?;
        self.stack.ensure_room(0)
    }
}
