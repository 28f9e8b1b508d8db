//! Plain kernels for every primitive, element type and layout.
//!
//! They are what a bare-metal target runs, what folds constants and evaluates shape arithmetic, and
//! the oracle that the tuned devices are held against, so they favour being evidently right over
//! being fast. Each loop that can be long goes through its `Call`, which ends it once the launch is
//! interrupted. Depends on `device`.

mod call;
#[cfg(feature = "classical")]
mod classical;
mod contraction;
mod elementwise;
mod frame;
mod indexing;
mod numeric;
mod pool;
mod random;
mod reduction;
mod resampling;
mod selection;

use alloc::{boxed::Box, sync::Arc, vec::Vec};

use call::{Call, Loops};
pub use random::{add_entropy, next_nonce};

use crate::{
    Result, bail,
    device::{Access, Buffers, Device, Kernel, Launch, Layouts, Preparation, Queue, Step},
    memory::Arena,
    primitive::{Expr, Primitive},
    store::Store,
    tensor::Layout,
};

/// The device that runs the portable kernels on the calling thread.
pub struct Portable {
    arena: Arc<Arena>,
}

impl Portable {
    /// A device that computes in `arena`, which must be on the host.
    pub fn new(arena: Arc<Arena>) -> Self {
        Self { arena }
    }
}

impl Device for Portable {
    fn name(&self) -> &str {
        "portable"
    }

    fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    fn begin<'a>(&'a self, _: Option<&'a dyn Store>) -> Box<dyn Preparation + 'a> {
        Box::new(|step: &Step| Ok(Some(kernel(step))))
    }
}

/// The portable kernel for `step`, which any device on the host can use. It reads operands and
/// writes outputs in any order, and ignores the queue.
pub fn kernel(step: &Step) -> Arc<dyn Kernel> {
    #[cfg(feature = "classical")]
    if let Primitive::Classical(step) = step.primitive {
        return Arc::new(classical::ClassicalKernel(step.clone()));
    }
    Arc::new(PortableKernel { primitive: step.primitive.clone(), epilogue: step.epilogue.cloned() })
}

struct PortableKernel {
    primitive: Primitive,
    epilogue: Option<Expr>,
}

impl Kernel for PortableKernel {
    fn access(&self, _: usize) -> Access {
        Access::Unaligned
    }

    fn is_portable(&self) -> bool {
        true
    }

    fn can_write(&self, _: &Layout) -> bool {
        use Primitive::{Conv, Map, MatMul, Pool, Resize};
        matches!(self.primitive, Conv(_) | Map(_) | MatMul | Pool(_) | Resize(_))
    }

    fn plan(self: Arc<Self>, layouts: &Layouts) -> Result<Box<dyn Launch>> {
        Ok(Box::new(PortableLaunch {
            loops: loops(&self.primitive, layouts)?,
            operands: layouts.operands.to_vec(),
            outputs: layouts.outputs.to_vec(),
            kernel: self,
        }))
    }
}

fn loops(primitive: &Primitive, layouts: &Layouts) -> Result<Loops> {
    Ok(match *primitive {
        Primitive::Copy => elementwise::copy(layouts),
        Primitive::Map(ref expr) => elementwise::map(expr, layouts),
        Primitive::Iota => elementwise::iota(),
        Primitive::Progression => elementwise::progression(),
        Primitive::MatMul => contraction::matmul(),
        Primitive::GroupedMatMul { groups } => contraction::grouped_matmul(groups),
        Primitive::Conv(ref conv) => contraction::conv(conv, layouts),
        Primitive::Attention(attributes) => contraction::attention(attributes, layouts),
        Primitive::Pool(ref attributes) => pool::pool(attributes, layouts),
        Primitive::Reduce { op, keep_axes } => reduction::reduce(op, keep_axes, layouts)?,
        Primitive::Normalize { axis, epsilon, center } => {
            reduction::normalize(axis, epsilon, center, layouts)?
        }
        Primitive::Softmax { axis, log } => reduction::softmax(axis, log, layouts)?,
        Primitive::Pad(mode) => indexing::pad(mode, layouts)?,
        Primitive::Gather(indexing) => indexing::gather(indexing, layouts)?,
        Primitive::Scatter { indexing, combine } => indexing::scatter(indexing, combine, layouts)?,
        Primitive::Append => indexing::append(),
        Primitive::Resize(ref resize) => resampling::resize(resize, layouts)?,
        Primitive::GridSample(sample) => resampling::grid_sample(sample),
        Primitive::RegionPool(pool) => resampling::region_pool(pool),
        Primitive::PrefixSum { op, exclusive, reverse } => {
            numeric::prefix_sum(op, exclusive, reverse, layouts)?
        }
        Primitive::TopK { axis, largest } => selection::top_k(axis, largest, layouts)?,
        Primitive::NonZero => selection::non_zero(),
        Primitive::Nms => selection::nms(layouts),
        Primitive::Fourier => numeric::fourier(layouts),
        Primitive::Determinant => numeric::determinant(layouts),
        Primitive::Frame(attributes) => frame::frame(attributes),
        Primitive::Nonce => random::nonce(),
        Primitive::Random(distribution) => random::random(distribution),
        Primitive::Recurrent(_) | Primitive::Rotate { .. } | Primitive::Triangles => {
            bail!(Unsupported, "a shortcut must be spelt out")
        }
        #[cfg(feature = "classical")]
        Primitive::Classical(_) => unreachable!("it has a kernel of its own"),
        Primitive::View(_)
        | Primitive::Either
        | Primitive::Shape
        | Primitive::Concat { .. }
        | Primitive::Sequence(_)
        | Primitive::If
        | Primitive::Loop => {
            bail!(Unsupported, "{} is planned, not launched", primitive.name())
        }
    })
}

struct PortableLaunch {
    kernel: Arc<PortableKernel>,
    loops: Loops,
    operands: Vec<Layout>,
    outputs: Vec<Layout>,
}

impl Launch for PortableLaunch {
    fn name(&self) -> &str {
        "portable"
    }

    fn workspace_bytes(&self) -> usize {
        self.loops.workspace_bytes
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        let primitive = &self.kernel.primitive;
        matches!(primitive, Primitive::Map(_)) || primitive.is_update() && operand == 0
    }

    #[allow(unsafe_code, reason = "the trait's; this reaches memory only through checked buffers")]
    unsafe fn enqueue(&self, _: &mut dyn Queue, buffers: &Buffers) -> Result<()> {
        let PortableKernel { primitive, epilogue } = &*self.kernel;
        let epilogue = epilogue.as_ref().zip(primitive.epilogue_start());
        let call = Call { operands: &self.operands, outputs: &self.outputs, buffers, epilogue };
        let outcome = (self.loops.body)(&call);
        buffers.interrupt.outcome().and(outcome)
    }
}
