//! What a back end implements.
//!
//! Work narrows in three stages, and each is immutable once made:
//!
//! 1. A [`Preparation`], begun on a [`Device`] for one model, turns each [`Step`] into a [`Kernel`].
//!    Sizes may be unknown. This is the only stage that may compile code or pack weights.
//! 2. [`Kernel::plan`] picks a variant for real layouts and gives a [`Launch`].
//! 3. [`Launch::enqueue`] runs it on real buffers, without touching the heap.
//!
//! Depends on `primitive`, `memory`, `store` and `interrupt`.

#![allow(unsafe_code, reason = "work on a device outlasts the borrows of its buffers")]

use alloc::{boxed::Box, sync::Arc};
use core::any::Any;

use crate::{
    Interrupt, Result,
    facts::Fact,
    memory::{Arena, Buffer},
    primitive::{Expr, Padding, Primitive},
    store::Store,
    tensor::{DType, Layout, Order, Tensor},
};

/// The most operands, and the most outputs, of a step that needs a kernel.
pub const MAX_OPERANDS: usize = Expr::MAX_INPUTS + 2;

bitflags::bitflags! {
    /// What a device can do.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u8 {
        /// It has kernels of its usual speed for values that are 16-bit floats.
        const HALF_VALUES = 1;
        /// It gains by running a model's own 16-bit products as they are declared.
        const FASTER_IN_HALF = 1 << 1;
        /// [`Queue::replay`] makes recordings, which repeat the addresses of their buffers.
        const RECORDING = 1 << 2;
        /// It is first offered a step with its [quantised](Fact::quantized) constants as they are.
        /// A kernel for that has [packed](Access::Packed) them. Otherwise they are widened to `f32`.
        const QUANTIZED_WEIGHTS = 1 << 3;
        /// It has a kernel for every shortcut of [`Primitive::Either`].
        const SHORTCUTS = 1 << 4;
        /// It has one for the shortcut of a recurrent layer of floats, in any precision.
        const RECURRENT_LAYERS = 1 << 5;
    }
}

/// Whether a product of floats would be quicker in integers, with its first operand as these bytes.
pub type Int8Filter = fn(&Step, DType) -> bool;

/// Something that computes, and the memory that it computes in. Models share it, and it holds
/// nothing of any one of them.
pub trait Device: Send + Sync {
    /// The name in reports, such as `cpu` or `rocm:0`.
    fn name(&self) -> &str;

    /// Where its weights and activations are allocated.
    fn arena(&self) -> &Arc<Arena>;

    /// What it can do.
    fn capabilities(&self) -> Capabilities {
        Capabilities::HALF_VALUES
    }

    /// Begins to prepare a model whose artefacts `store` supplies and takes. Several may be under way.
    fn begin<'a>(&'a self, store: Option<&'a dyn Store>) -> Box<dyn Preparation + 'a>;

    /// Whether [`Step::lean`] could change a kernel of a model that has these `values`. Only then
    /// are the model's plain weights kept while it loads, in case the fastest do not fit.
    fn has_lean_kernels(&self, values: &mut dyn Iterator<Item = &Fact>) -> bool {
        let _ = values;
        false
    }

    /// Which products it gains by quantising; `None` for all.
    fn int8_filter(&self) -> Option<Int8Filter> {
        None
    }

    /// How much of a tensor stays in its cache from one step to the next, if it gains by having chains
    /// of steps run on bands of that size.
    fn band_bytes(&self) -> Option<usize> {
        None
    }

    /// Whether steps that follow one another run at the same time, if they use different memory.
    fn overlaps_steps(&self) -> bool {
        false
    }

    /// A queue for one concurrent run.
    fn open_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(ImmediateQueue))
    }

    /// What an open queue holds of the budget.
    fn queue_bytes(&self) -> usize {
        0
    }
}

/// The preparing of one model on one device. Dropping it abandons the model.
pub trait Preparation {
    /// A kernel that serves `step` for every size and rank that its facts allow, or `None` to leave
    /// the step to the next device. Every device serves [`Primitive::Copy`].
    fn prepare(&mut self, step: &Step) -> Result<Option<Arc<dyn Kernel>>>;

    /// Completes what was put off, such as compiling everything at once. Until then, a launch of
    /// one of the kernels may fail.
    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// For a device that puts nothing off.
impl<F: FnMut(&Step) -> Result<Option<Arc<dyn Kernel>>>> Preparation for F {
    fn prepare(&mut self, step: &Step) -> Result<Option<Arc<dyn Kernel>>> {
        self(step)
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
    /// For a product of `f32`, the 16-bit type to which it may round its operands for speed.
    pub half: Option<DType>,
    /// Memory is short: prefer the smallest packed weights to the fastest.
    pub lean: bool,
    /// Where to look for packed weights and the like before building them.
    pub store: Option<&'a dyn Store>,
    /// Stops the packing of weights.
    pub interrupt: &'a Interrupt<'a>,
}

impl<'a> Step<'a> {
    /// `primitive` alone, with nothing known of its inputs and outputs.
    pub(crate) fn new(primitive: &'a Primitive, interrupt: &'a Interrupt<'a>) -> Self {
        let (epilogue, inputs, outputs, half) = Default::default();
        Self { primitive, epilogue, inputs, outputs, half, lean: false, store: None, interrupt }
    }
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

    /// The same convolution or pool with other `padding`, if that can make a band of an image.
    fn with_padding(&self, padding: Padding) -> Option<Arc<dyn Kernel>> {
        let _ = padding;
        None
    }

    /// Whether it is one of the plain kernels, which are slow.
    fn is_portable(&self) -> bool {
        false
    }

    /// Whether it may also serve later steps of which the device would be told the same.
    fn may_be_shared(&self) -> bool {
        true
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

    /// A bound on the heap that it holds, if that is more than a few hundred bytes.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// Whether the first output may share the memory of an operand that has the same layout.
    fn may_overwrite(&self, operand: usize) -> bool {
        let _ = operand;
        false
    }

    /// Starts the work on a `queue` of the kernel's own device. Allocates nothing, unless it fails.
    ///
    /// # Safety
    ///
    /// The launch must have been planned for [`Layouts`] that are as that type describes, and each
    /// buffer must hold all that its layout reaches. Outputs and the workspace must be writable, and
    /// overlap nothing but what [`Self::may_overwrite`] allows. Until the queue is idle, the launch
    /// and the buffers' memory must live, and only later work on that queue may use that memory in
    /// a way that conflicts.
    unsafe fn enqueue(&self, queue: &mut dyn Queue, buffers: &Buffers) -> Result<()>;
}

/// The memory of one launch, with a buffer for each entry of its [`Layouts`].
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
    /// Which step of its program this is, for [`Error::in_step`](crate::Error::in_step).
    pub step: u32,
}

/// Work for one device, done in order. A launch downcasts it to its device's own type.
///
/// Any wait gives up with [`Deadline`](crate::ErrorKind::Deadline) when its `interrupt` stops it.
pub trait Queue: Any + Send {
    /// Copies between buffers of one size, each on this device or on the host. The host's memory is
    /// finished with on return: a copy to the host waits as [`Self::wait`] does.
    ///
    /// # Safety
    ///
    /// Until the queue is idle, a buffer on the device must stay allocated, and only later work on
    /// this queue may use it in a way that conflicts. Two such buffers must not overlap.
    unsafe fn copy(&mut self, from: Buffer, to: Buffer, interrupt: &Interrupt) -> Result<()>;

    /// Returns once the queue is idle, with any error that its work met. After any error but
    /// [`BadInput`](crate::ErrorKind::BadInput), work may still be under way.
    fn wait(&mut self, interrupt: &Interrupt) -> Result<()>;

    /// Has `enqueue` enqueue a series of launches, or repeats a recording of them.
    ///
    /// # Safety
    ///
    /// Until [`Self::forget_recordings`], the same `key` must mean the same launches on the same
    /// buffers, and the promises made for those launches must hold for each repeat.
    unsafe fn replay(
        &mut self,
        key: u64,
        enqueue: &mut dyn FnMut(&mut dyn Queue) -> Result<()>,
        interrupt: &Interrupt,
    ) -> Result<()>;

    /// Drops all recordings, because buffers have moved.
    fn forget_recordings(&mut self) {}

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
    unsafe fn copy(&mut self, from: Buffer, to: Buffer, _: &Interrupt) -> Result<()> {
        to.copy_from(from);
        Ok(())
    }

    fn wait(&mut self, _: &Interrupt) -> Result<()> {
        Ok(())
    }

    unsafe fn replay(
        &mut self,
        _: u64,
        enqueue: &mut dyn FnMut(&mut dyn Queue) -> Result<()>,
        _: &Interrupt,
    ) -> Result<()> {
        enqueue(self)
    }
}
