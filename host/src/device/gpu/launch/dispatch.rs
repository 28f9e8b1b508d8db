//! Kernels bound to their sizes.

#![allow(unsafe_code, reason = "launches outlast the borrows of their buffers")]

use std::sync::{Arc, OnceLock};

use pumice_core::{
    Result,
    device::{Buffers, Launch, Queue},
    ensure, error,
    memory::{Address, Allocation},
};

use super::{
    Arguments, BLOCK,
    arguments::{Base, LIMIT, Pointer},
};

/// Every API takes 4 KiB of arguments.
pub const MAX_ARGUMENT_WORDS: usize = 1024;
const MAX_GRID_ROWS: usize = 65_535;
/// What a thread that waits for memory is taken to cost, in multiplications.
const THREAD_WORK: usize = 1024;

/// A compiled kernel, as a GPU API launches it.
pub trait Function: Send + Sync {
    /// Puts `dispatch` on `queue`, and allocates nothing.
    ///
    /// # Safety
    ///
    /// As for [`Launch::enqueue`], and `dispatch` must have been planned for this kernel.
    unsafe fn enqueue(
        &self,
        queue: &mut dyn Queue,
        dispatch: &Dispatch,
        buffers: &Buffers,
    ) -> Result<()>;
}

/// A kernel specialised by a [`Recipe`](super::Recipe). A model's steps share it.
pub struct Variant {
    /// Those of the recipe.
    pub file: &'static str,
    pub threads: usize,
    /// Is set when the model's preparation is finished.
    pub function: OnceLock<Arc<dyn Function>>,
}

/// One launch of one kernel, or several that differ only in their number.
pub struct Dispatch {
    variant: Arc<Variant>,
    /// The columns and rows of blocks.
    pub grid: [u32; 2],
    /// About how many multiplications' time a block takes.
    pub block_work: usize,
    words: Vec<u32>,
    pointers: Vec<Pointer>,
    repeats: Option<(usize, usize)>,
}

impl Dispatch {
    /// A grid of `columns` × `rows` blocks.
    pub fn grid(
        variant: &Arc<Variant>,
        [columns, rows]: [usize; 2],
        arguments: &mut Arguments,
    ) -> Result<Self> {
        let fits =
            columns.saturating_mul(variant.threads) <= u32::MAX as usize && rows <= MAX_GRID_ROWS;
        ensure!(
            fits && !arguments.overflowed,
            Unsupported,
            "the GPU's kernels take at most {LIMIT} elements in a tensor"
        );
        Ok(Self {
            variant: variant.clone(),
            grid: [columns as u32, rows as u32],
            block_work: variant.threads * THREAD_WORK,
            words: arguments.align().words.clone(),
            pointers: arguments.pointers.clone(),
            repeats: arguments.repeats,
        })
    }

    /// Enough blocks of [`BLOCK`] threads to have this many.
    pub fn threads(
        variant: &Arc<Variant>,
        count: usize,
        arguments: &mut Arguments,
    ) -> Result<Self> {
        Self::grid(variant, [count.div_ceil(BLOCK), 1], arguments)
    }

    /// For a kernel whose blocks can take far longer than the usual.
    pub fn with_block_work(self, block_work: usize) -> Self {
        Self { block_work, ..self }
    }

    /// The threads of each block.
    pub fn block_threads(&self) -> u32 {
        self.variant.threads as u32
    }

    /// Gives `launch` the kernel's argument struct for each launch. `fault` is the queue's record.
    pub fn for_each_launch(
        &self,
        buffers: &Buffers,
        fault: Address,
        mut launch: impl FnMut(&[u32]) -> Result<()>,
    ) -> Result<()> {
        let mut storage = [0; MAX_ARGUMENT_WORDS];
        let words = &mut storage[..self.words.len()];
        words.copy_from_slice(&self.words);
        for &Pointer { word, base, offset } in &self.pointers {
            let start = match base {
                Base::Operand(index) => buffers.operands[index].address(),
                Base::Output(index) => buffers.outputs[index].address(),
                Base::Workspace => buffers.workspace.address(),
                Base::FaultRecord => fault,
                Base::Step => Address(buffers.step as usize),
            };
            let address = (start.0 + offset) as u64;
            words[word..][..2].copy_from_slice(&[address as u32, (address >> 32) as u32]);
        }
        let Some((word, times)) = self.repeats else { return launch(words) };
        (0..times).try_for_each(|number| {
            words[word] = number as u32;
            buffers.interrupt.check().and_then(|()| launch(words))
        })
    }
}

/// All the launches of a step.
pub struct Series {
    pub name: String,
    pub dispatches: Vec<Dispatch>,
    pub workspace_bytes: usize,
    /// Each element of the operands from this one on is used only by the thread that then writes the
    /// output's. Others may fetch it and drop it.
    pub first_overwritable: usize,
    /// The first dispatch copies the first operand to the output, and is left out if they are one.
    pub starts_with_copy: bool,
    /// The kernel sees for itself whether the first operand is the output.
    pub updates_first: bool,
    /// Keeps the packed weights that the arguments point to.
    pub _weights: Option<Arc<Allocation>>,
}

impl Series {
    /// Named after the last of the `dispatches`.
    pub fn new(dispatches: Vec<Dispatch>, workspace_bytes: usize) -> Self {
        let name = dispatches.last().map_or("", |last| last.variant.file).into();
        Self {
            name,
            dispatches,
            workspace_bytes,
            first_overwritable: usize::MAX,
            starts_with_copy: false,
            updates_first: false,
            _weights: None,
        }
    }
}

impl From<Dispatch> for Series {
    fn from(dispatch: Dispatch) -> Self {
        Self::new(vec![dispatch], 0)
    }
}

impl Launch for Series {
    fn name(&self) -> &str {
        &self.name
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        operand >= self.first_overwritable
            || operand == 0 && (self.starts_with_copy || self.updates_first)
    }

    unsafe fn enqueue(&self, queue: &mut dyn Queue, buffers: &Buffers) -> Result<()> {
        let is_in_place =
            self.starts_with_copy && buffers.operands[0].address() == buffers.outputs[0].address();
        self.dispatches[is_in_place.into()..].iter().try_for_each(|dispatch| {
            let Variant { file, function, .. } = &*dispatch.variant;
            let missing = || error!(DeviceFailed, "kernel {file} is not compiled");
            // SAFETY: the caller's promise, and the dispatch was planned for its variant.
            unsafe { function.get().ok_or_else(missing)?.enqueue(queue, dispatch, buffers) }
        })
    }
}
