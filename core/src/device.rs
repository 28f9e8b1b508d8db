//! What a back end implements.
//!
//! Work narrows in three stages, and each is immutable once made:
//!
//! 1. [`Device::prepare`] turns a [`Step`] into a [`Kernel`]. Sizes may be unknown. This is the only
//!    stage that may compile code or pack weights.
//! 2. [`Kernel::plan`] picks a variant for real layouts and gives a [`Launch`].
//! 3. [`Launch::enqueue`] runs it on real buffers, without touching the heap.
//!
//! Depends on `primitive`, `memory`, `store` and `interrupt`.

use alloc::{boxed::Box, sync::Arc};
use core::any::Any;

use crate::{
    Interrupt, Result,
    facts::Fact,
    memory::{Arena, Buffer},
    primitive::{Expr, Primitive},
    store::Store,
    tensor::{Layout, Order, Tensor},
};

/// The most operands, and the most outputs, of a step that needs a kernel.
pub const MAX_OPERANDS: usize = Expr::MAX_INPUTS + 2;

/// Something that computes, and the memory that it computes in.
pub trait Device: Send + Sync {
    /// The name in reports, such as `cpu` or `rocm:0`.
    fn name(&self) -> &str;

    /// Where its weights and activations are allocated.
    fn arena(&self) -> &Arc<Arena>;

    /// A kernel that serves `step` for every size and rank that its facts allow, or `None` to leave
    /// the step to the next device. Every device serves [`Primitive::Copy`].
    fn prepare(&self, step: &Step) -> Result<Option<Arc<dyn Kernel>>>;

    /// Completes what [`Self::prepare`] put off, such as compiling everything at once. Called before
    /// any of the kernels is planned.
    fn finish_preparing(&self, store: Option<&dyn Store>) -> Result<()> {
        let _ = store;
        Ok(())
    }

    /// Lets go of what [`Self::prepare`] holds for a model that has failed, and will not be finished.
    fn abandon_preparing(&self) {}

    /// Whether it has kernels of its usual speed for 16-bit floats.
    fn computes_in_half(&self) -> bool {
        true
    }

    /// Whether [`Step::lean`] could change a kernel of a model that has these `values`. Only then
    /// are the model's plain weights kept, to prepare it again if memory runs out.
    fn has_lean_kernels(&self, values: &mut dyn Iterator<Item = &Fact>) -> bool {
        let _ = values;
        true
    }

    /// A queue for one concurrent run.
    fn open_queue(&self) -> Result<Box<dyn Queue>>;

    /// What an open queue holds of the budget.
    fn queue_bytes(&self) -> usize {
        0
    }
}

/// A primitive, with what is known about it before any input is seen.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// What to compute.
    pub primitive: &'a Primitive,
    /// What to apply to each result before storing it.
    pub epilogue: Option<&'a Expr>,
    /// The primitive's operands, then the epilogue's, then the arguments. Weights are constants.
    pub inputs: &'a [&'a Fact],
    /// The outputs, after the epilogue.
    pub outputs: &'a [&'a Fact],
    /// Memory is short: prefer the smallest packed weights to the fastest.
    pub lean: bool,
    /// Where to look for packed weights and the like before building them.
    pub store: Option<&'a dyn Store>,
    /// Stops the packing of weights.
    pub interrupt: &'a Interrupt<'a>,
}

/// How a kernel reaches one of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Through a buffer that is aligned to the element type. A buffer that is not on the host is
    /// aligned as the arena aligns.
    Aligned,
    /// Through a buffer at any address, so that weights can stay where the model's file has them.
    Unaligned,
    /// The kernel took its own copy of this constant, and is given an empty buffer.
    Packed,
}

/// A step prepared for one device.
pub trait Kernel: Send + Sync {
    /// How the kernel reaches an operand.
    fn access(&self, operand: usize) -> Access {
        let _ = operand;
        Access::Aligned
    }

    /// `None` if the kernel can read an operand as `layout` has it. Otherwise the order that the
    /// planner must first copy it into, with no gaps and no broadcasting.
    fn required_order(&self, operand: usize, layout: &Layout) -> Option<Order> {
        let _ = (operand, layout);
        None
    }

    /// The order in which the kernel writes its first output, of this `rank`. Any other output is
    /// row-major.
    fn output_order(&self, operands: &[Layout], rank: usize) -> Order {
        let _ = operands;
        Order::row_major(rank)
    }

    /// Whether its first output may have `layout`: in [`Self::output_order`], but as part of a
    /// larger tensor, with gaps between its rows. That spares a concatenation its copy.
    fn can_write(&self, layout: &Layout) -> bool {
        let _ = layout;
        false
    }

    /// Picks a variant. Compiles and packs nothing.
    fn plan(self: Arc<Self>, layouts: &Layouts) -> Result<Box<dyn Launch>>;
}

/// A step's real sizes, already checked by its shape rule. At least one output has elements, but
/// operands may have none.
///
/// Broadcasting is already done, with strides of zero: the operands of a map or an epilogue have the
/// output's shape, those of a matrix product or attention have its leading axes, and a mask has the
/// shape of the scores. Packed operands are the exception, and keep their own shape.
#[derive(Clone, Copy)]
pub struct Layouts<'a> {
    /// Where each operand is within its buffer.
    pub operands: &'a [Layout],
    /// The values of the primitive's arguments.
    pub arguments: &'a [Tensor],
    /// Where each output goes: dense from offset zero, except for [`Primitive::Copy`] and what
    /// [`Kernel::can_write`] accepts.
    pub outputs: &'a [Layout],
    /// Memory is short: prefer the least workspace to the fastest variant.
    pub lean: bool,
}

/// A kernel variant bound to real sizes.
pub trait Launch: Send + Sync {
    /// The variant's name in profiles.
    fn name(&self) -> &str;

    /// The scratch memory that it needs, which arrives holding anything.
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// Whether the first output may share the memory of an operand that has the same layout.
    fn may_overwrite(&self, operand: usize) -> bool {
        let _ = operand;
        false
    }

    /// Starts the work on a `queue` of the kernel's own device. Allocates nothing, unless it fails.
    fn enqueue(&self, queue: &mut dyn Queue, buffers: &Buffers) -> Result<()>;
}

/// The memory of one launch: each buffer holds all that the matching entry of [`Layouts`] reaches,
/// and stays allocated until the queue has been waited for.
#[derive(Clone, Copy)]
pub struct Buffers<'a> {
    /// What to read.
    pub operands: &'a [Buffer<'a>],
    /// What to write.
    pub outputs: &'a [Buffer<'a>],
    /// At least [`Launch::workspace_bytes`], aligned as the arena aligns.
    pub workspace: Buffer<'a>,
    /// Stops a launch on the host, which then fails with its error and leaves anything in the
    /// outputs. Every loop that can be long must ask it.
    pub interrupt: &'a Interrupt<'a>,
}

/// Work for one device, done in order. A launch downcasts it to its device's own type.
pub trait Queue: Any + Send {
    /// Copies between buffers of one size, each on this device or on the host. The host's memory is
    /// finished with on return: a copy to the host waits as [`Self::wait`] does.
    fn copy(&mut self, from: Buffer, to: Buffer) -> Result<()>;

    /// Returns once all work is done, with any error that it met. After any error but
    /// [`BadInput`](crate::ErrorKind::BadInput), work may still be under way.
    fn wait(&mut self) -> Result<()>;

    /// Has `enqueue` enqueue a series of launches, or repeats a recording of them. Until
    /// [`Self::forget_recordings`], the same `key` means the same launches on the same buffers.
    fn replay(
        &mut self,
        key: u64,
        enqueue: &mut dyn FnMut(&mut dyn Queue) -> Result<()>,
    ) -> Result<()>;

    /// Drops all recordings, because buffers have moved.
    fn forget_recordings(&mut self) {}

    /// Whether [`Self::replay`] makes recordings.
    fn records(&self) -> bool {
        false
    }

    /// Whether the application is capturing what is enqueued, so that it cannot be waited for.
    fn is_captured(&self) -> Result<bool> {
        Ok(false)
    }

    /// Drops `owner` once the work enqueued so far has ended, if it ever does. Does not wait.
    fn keep_until_idle(&mut self, owner: Box<dyn Any + Send>) {
        drop(owner);
    }
}

/// The queue of a device whose launches finish before they return.
pub struct ImmediateQueue;

impl Queue for ImmediateQueue {
    fn copy(&mut self, from: Buffer, to: Buffer) -> Result<()> {
        to.copy_from(from);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    fn replay(
        &mut self,
        _: u64,
        enqueue: &mut dyn FnMut(&mut dyn Queue) -> Result<()>,
    ) -> Result<()> {
        enqueue(self)
    }
}
