//! A node on real sizes or real tensors, for constant folding and for planning.

use alloc::{vec, vec::Vec};

use super::{Allowance, Node};
use crate::{
    Interrupt, Result,
    device::{Buffers, ImmediateQueue, Layouts, Step},
    ensure, error,
    facts::{Fact, Show, Symbols, fixed_shape},
    memory::Buffer,
    portable,
    primitive::{Inference, Primitive, View},
    tensor::{Bytes, DType, Layout, Shape, Tensor, resolve_axis, zeroed_bytes},
};

impl Node {
    /// The shape of each output, for inputs whose sizes are all known and whose arguments are
    /// constants. Fails if the inputs do not fit the primitive.
    pub fn output_shapes(&self, inputs: &[&Fact]) -> Result<Vec<Shape>> {
        let own = self.primitive.epilogue_start().unwrap_or(inputs.len());
        let mut facts = Inference { inputs: &inputs[..own], symbols: &mut Symbols::default() };
        let outputs = self.primitive.output_dims(&mut facts)?;
        for dims in inputs[own..].iter().flat_map(|operand| &operand.dims) {
            let fits = facts.broadcast(&outputs[0], dims)? == outputs[0];
            let (operand, output) = (Show(dims), Show(&outputs[0]));
            ensure!(fits, BadInput, "shape {operand} does not broadcast to {output}");
        }
        outputs.iter().map(|dims| fixed_shape(dims)).collect()
    }

    /// The type of each output, given that of the first input.
    pub fn output_types(&self, first: DType) -> Vec<DType> {
        let Some(epilogue) = &self.epilogue else { return self.primitive.output_types(first) };
        vec![epilogue.dtype()]
    }

    /// The dense layout of each output, given the type of the first input.
    pub(crate) fn output_layouts(&self, first: DType, shapes: Vec<Shape>) -> Vec<Layout> {
        let types = self.output_types(first).into_iter();
        types.zip(shapes).map(|(dtype, shape)| Layout::dense(dtype, shape)).collect()
    }

    /// The outputs for these inputs, computed on the heap by the portable kernels. A view shares its
    /// operand's bytes.
    pub fn evaluate(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.evaluate_until(inputs, &mut Allowance::default(), &Interrupt::default())
    }

    /// As [`Self::evaluate`], if `allowance` covers it and unless `interrupt` stops it.
    pub(crate) fn evaluate_until(
        &self,
        inputs: &[Tensor],
        allowance: &mut Allowance,
        interrupt: &Interrupt,
    ) -> Result<Vec<Tensor>> {
        let facts: Vec<Fact> = inputs.iter().cloned().map(Fact::from).collect();
        let shapes = self.output_shapes(&facts.iter().collect::<Vec<_>>())?;
        let (operands, arguments) = inputs.split_at(self.operands().len());
        allowance.pay(cost(self, inputs, &shapes))?;
        let result = match &self.primitive {
            Primitive::Shape => shape_tensor(operands[0].shape())?,
            Primitive::Concat { axis } => concatenate(operands, *axis, &shapes[0], interrupt)?,
            Primitive::View(view) => {
                let viewed = |tensor: &Tensor| {
                    Some(tensor.view(view.apply(tensor.layout(), arguments, &shapes[0])?))
                };
                match viewed(&operands[0]) {
                    Some(result) => result,
                    None => viewed(&operands[0].to_dense_until(interrupt)?)
                        .ok_or_else(|| error!(BadInput, "no such view"))?,
                }
            }
            _ => {
                let outputs = self.output_layouts(inputs[0].dtype(), shapes);
                return self.compute(operands, arguments, &outputs, interrupt);
            }
        };
        Ok(vec![result])
    }

    fn compute(
        &self,
        operands: &[Tensor],
        arguments: &[Tensor],
        outputs: &[Layout],
        interrupt: &Interrupt,
    ) -> Result<Vec<Tensor>> {
        let mut layouts: Vec<Layout> =
            operands.iter().map(|tensor| tensor.layout().clone()).collect();
        for operand in 0..layouts.len() {
            let broadcast = self.primitive.broadcast_shape(&layouts, operand, &outputs[0].shape)?;
            if let Some(shape) = broadcast {
                layouts[operand] = layouts[operand].broadcast(&shape);
            }
        }
        let results = outputs.iter().map(|layout| zeroed_bytes(layout.dense_bytes()));
        let mut results = results.collect::<Result<Vec<_>>>()?;
        if outputs.iter().any(|layout| layout.count() > 0) {
            let sources: Vec<_> =
                operands.iter().map(|tensor| Buffer::from_slice(tensor.bytes())).collect();
            let targets: Vec<_> =
                results.iter_mut().map(|bytes| Buffer::from_mut_slice(bytes)).collect();
            let layouts = Layouts { operands: &layouts, arguments, outputs, lean: false };
            let epilogue = self.epilogue.as_ref();
            let step = Step { epilogue, ..Step::new(&self.primitive, interrupt) };
            launch(&step, &layouts, &sources, &targets)?;
        }
        let tensor = |(layout, bytes): (&Layout, _)| {
            Tensor::from_bytes(layout.dtype, &layout.shape, Bytes::new(bytes))
        };
        outputs.iter().zip(results).map(tensor).collect()
    }
}

/// The result of [`Primitive::Shape`].
pub(crate) fn shape_tensor(shape: &Shape) -> Result<Tensor> {
    Tensor::from_scalars(DType::I64, &[shape.len()], shape.iter().map(|&size| (size as u64).into()))
}

#[allow(unsafe_code)]
fn launch(step: &Step, layouts: &Layouts, operands: &[Buffer], outputs: &[Buffer]) -> Result<()> {
    let launch = portable::kernel(step).plan(layouts)?;
    let mut workspace = zeroed_bytes(launch.workspace_bytes())?;
    let workspace = Buffer::from_mut_slice(&mut workspace);
    let buffers = Buffers { operands, outputs, workspace, interrupt: step.interrupt, step: 0 };
    // SAFETY: a portable launch checks each access against its buffer, and is done on return.
    unsafe { launch.enqueue(&mut ImmediateQueue, &buffers) }
}

/// Copies `tensor` to its `place` in `bytes`.
fn copy(tensor: &Tensor, place: Layout, bytes: &mut [u8], interrupt: &Interrupt) -> Result<()> {
    let (operands, outputs) = ([tensor.layout().clone()], [place]);
    let layouts = Layouts { operands: &operands, arguments: &[], outputs: &outputs, lean: false };
    let (from, to) = (Buffer::from_slice(tensor.bytes()), Buffer::from_mut_slice(bytes));
    launch(&Step::new(&Primitive::Copy, interrupt), &layouts, &[from], &[to])
}

impl Tensor {
    /// As [`Self::to_dense`], unless `interrupt` stops it.
    pub fn to_dense_until(&self, interrupt: &Interrupt) -> Result<Self> {
        if self.layout().is_dense() {
            return self.to_dense();
        }
        let layout = Layout::dense(self.dtype(), self.shape().clone());
        let mut bytes = zeroed_bytes(layout.dense_bytes())?;
        copy(self, layout, &mut bytes, interrupt)?;
        Self::from_bytes(self.dtype(), self.shape(), Bytes::new(bytes))
    }
}

fn concatenate(
    parts: &[Tensor],
    axis: i64,
    shape: &Shape,
    interrupt: &Interrupt,
) -> Result<Tensor> {
    let (whole, axis) =
        (Layout::dense(parts[0].dtype(), shape.clone()), resolve_axis(axis, shape.len())?);
    let mut bytes = zeroed_bytes(whole.dense_bytes())?;
    let mut start = 0;
    for part in parts.iter().filter(|part| part.layout().count() > 0) {
        let place = whole.sliced(axis, start, part.shape()[axis], 1);
        copy(part, place, &mut bytes, interrupt)?;
        start += part.shape()[axis];
    }
    Tensor::from_bytes(whole.dtype, shape, Bytes::new(bytes))
}

/// The larger of the bytes that `node` makes and a bound on its operations.
fn cost(node: &Node, inputs: &[Tensor], outputs: &[Shape]) -> usize {
    let (first, written) = (inputs[0].layout(), outputs[0].count());
    let read = inputs.iter().map(|tensor| tensor.shape().count()).fold(0, usize::saturating_add);
    let for_each_output = match &node.primitive {
        Primitive::View(View::Reshape { .. } | View::CheckedReshape(_))
            if first.reshaped(&outputs[0]).is_none() =>
        {
            1
        }
        Primitive::View(_) | Primitive::Shape => return 0,
        // These read only what they pick.
        Primitive::Gather(_) => return written.saturating_mul(first.dtype.size()),
        Primitive::MatMul | Primitive::GroupedMatMul { .. } => first.shape[first.rank() - 1],
        Primitive::Fourier => first.shape[first.rank() - 2],
        Primitive::Pool(pool) => pool.kernel.iter().copied().fold(1, usize::saturating_mul),
        Primitive::Conv(_)
        | Primitive::Attention(_)
        | Primitive::RegionPool(_)
        | Primitive::Nms => read,
        Primitive::Determinant => read.saturating_mul(first.shape[first.rank() - 1]),
        _ => 1,
    };
    let sizes = node.output_types(first.dtype).into_iter().map(|dtype| dtype.size());
    let bytes = sizes.zip(outputs).map(|(size, shape)| size * shape.count());
    bytes.fold(0, usize::saturating_add).max(read).max(written.saturating_mul(for_each_output))
}
