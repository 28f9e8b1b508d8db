//! One step with real operands, and holding a device's answer against the portable kernels'.

#![allow(unsafe_code, reason = "launches outside a program")]

use std::sync::Arc;

use pumice::cpu::Isa;
use pumice_core::{
    Result,
    device::{Access, Buffers, Device, Kernel, Layouts, Preparation, Queue, Step},
    ensure, error,
    facts::{Fact, Symbols},
    graph::{Node, Values},
    memory::{Allocation, Buffer, Purpose},
    primitive::{Expr, Primitive},
    tensor::{Bytes, DType, Layout, Order, Scalar, Shape, Tensor},
};

use crate::harness::cpu;

/// Seeded values: floats between -2 and 2, and integers between -9 and 9.
pub fn random(dtype: DType, sizes: &[usize]) -> Tensor {
    let mut state = sizes.iter().fold(17u64, |seed, &size| seed * 31 + size as u64);
    let value = |_| -> Scalar {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        match dtype {
            DType::Bool => (state >> 63).into(),
            _ if dtype.is_float() => ((state >> 40) as f64 / f64::from(1 << 22) - 2.0).into(),
            _ => ((state >> 40) as i64 % 19 - 9).into(),
        }
    };
    Tensor::from_scalars(dtype, sizes, (0..sizes.iter().product()).map(value)).unwrap()
}

pub fn floats(sizes: &[usize]) -> Tensor {
    random(DType::F32, sizes)
}

pub fn integers(sizes: &[usize], values: &[i64]) -> Tensor {
    Tensor::new(sizes, values).unwrap()
}

/// Views of a tensor.
pub trait Views {
    fn permuted(&self, axes: &[usize]) -> Tensor;
    fn sliced(&self, axis: usize, start: usize, count: usize, step: isize) -> Tensor;
    fn stored_in(&self, order: &Order) -> Tensor;
    fn channels_last(&self) -> Tensor;
}

impl Views for Tensor {
    fn permuted(&self, axes: &[usize]) -> Tensor {
        self.view(self.layout().permuted(axes))
    }

    fn sliced(&self, axis: usize, start: usize, count: usize, step: isize) -> Tensor {
        self.view(self.layout().sliced(axis, start, count, step))
    }

    fn stored_in(&self, order: &Order) -> Tensor {
        let layout = Layout::ordered(self.dtype(), self.shape().clone(), order);
        self.permuted(&order.0).to_dense().unwrap().view(layout)
    }

    fn channels_last(&self) -> Tensor {
        self.stored_in(&Order::channels_last(self.shape().len()))
    }
}

#[derive(Clone)]
pub struct Trial {
    pub name: String,
    node: Node,
    inputs: Vec<Tensor>,
    constant: Option<usize>,
    sizes_are_known: bool,
    /// The name of the launch that must run it. `*` stands for any tile.
    kernel: String,
}

impl Trial {
    /// `inputs` are the operands, then any of the epilogue, then the arguments.
    pub fn new(name: impl Into<String>, primitive: Primitive, inputs: &[Tensor]) -> Self {
        let (mut values, kernel) = (Values::default(), usual_kernel(&primitive).into());
        let node = Node {
            half: None,
            primitive,
            epilogue: None,
            inputs: inputs.iter().map(|input| values.add(input.clone().into())).collect(),
            outputs: Vec::new(),
            blocks: Vec::new(),
            origin: "".into(),
        };
        let inputs = inputs.to_vec();
        Self { name: name.into(), node, inputs, constant: None, sizes_are_known: true, kernel }
    }

    pub fn epilogue(mut self, expr: Expr) -> Self {
        self.node.epilogue = Some(expr);
        self
    }

    pub fn may_round_to(mut self, half: DType) -> Self {
        self.node.half = Some(half);
        self
    }

    /// Makes the second operand a constant.
    pub fn weights(self) -> Self {
        Self { constant: Some(1), ..self }
    }

    /// Names the kernel that must run it, where that is not the usual one for its primitive.
    pub fn runs(self, kernel: impl Into<String>) -> Self {
        Self { kernel: kernel.into(), ..self }
    }

    /// Has it expect the matrix unit's kernel in place of the plain one.
    pub fn on_matrix_unit(self) -> Self {
        let is_attention = matches!(self.node.primitive, Primitive::Attention(_));
        self.runs(if is_attention { "matrix_attention" } else { "product * matrix" })
    }

    /// The types of its first two operands.
    pub fn types(&self) -> [DType; 2] {
        [0, 1].map(|operand| self.inputs[operand].dtype())
    }

    /// Whether `launch` names the kernel that it must run.
    fn expects(&self, launch: &str) -> bool {
        // The estimate chooses the tile and the split of a product whose tiling is not forced.
        let unsplit = launch.split(" split ").next().unwrap();
        match self.kernel.as_str() {
            "product *" => unsplit.starts_with("product ") && !unsplit.ends_with(" matrix"),
            "product * matrix" => unsplit.starts_with("product ") && unsplit.ends_with(" matrix"),
            kernel => launch == kernel,
        }
    }

    /// Prepares it knowing only ranks.
    pub fn any_size(self) -> Self {
        Self { sizes_are_known: false, ..self }
    }

    fn output_facts(&self) -> Result<Vec<Fact>> {
        let facts: Vec<Fact> = self.inputs.iter().cloned().map(Fact::from).collect();
        let shapes = self.node.output_shapes(&facts.iter().collect::<Vec<_>>())?;
        let types = self.node.output_types(self.inputs[0].dtype());
        Ok(types
            .into_iter()
            .zip(shapes)
            .map(|(dtype, shape)| Fact::shaped(dtype, &shape))
            .collect())
    }

    pub fn prepare(&self, preparation: &mut dyn Preparation) -> Result<Arc<dyn Kernel>> {
        let mut symbols = Symbols::default();
        let mut blurred = |mut fact: Fact| {
            let dims = fact.dims.iter_mut().flatten().filter(|_| !self.sizes_are_known);
            dims.for_each(|dim| *dim = symbols.any_size());
            fact
        };
        let outputs: Vec<_> = self.output_facts()?.into_iter().map(&mut blurred).collect();
        let fact = |(index, tensor): (usize, &Tensor)| {
            if self.constant == Some(index) || index >= self.node.operands().len() {
                tensor.clone().into()
            } else {
                blurred(Fact::shaped(tensor.dtype(), tensor.shape()))
            }
        };
        let inputs: Vec<Fact> = self.inputs.iter().enumerate().map(fact).collect();
        let step = Step {
            primitive: &self.node.primitive,
            epilogue: self.node.epilogue.as_ref(),
            inputs: &inputs.iter().collect::<Vec<_>>(),
            outputs: &outputs.iter().collect::<Vec<_>>(),
            half: self.node.half,
            lean: false,
            store: None,
            interrupt: &Default::default(),
        };
        preparation.prepare(&step)?.ok_or_else(|| error!(Unsupported, "the device declined"))
    }

    /// The operands as the planner would hand them to `kernel`.
    fn operands(&self, kernel: &dyn Kernel, output: &Shape) -> Result<Vec<Tensor>> {
        let operands = &self.inputs[..self.node.operands().len()];
        let layouts: Vec<_> = operands.iter().map(|tensor| tensor.layout().clone()).collect();
        let fitted = |(index, tensor): (usize, &Tensor)| {
            if kernel.access(index) == Access::Packed {
                return Ok(tensor.clone());
            }
            let shape = self.node.primitive.broadcast_shape(&layouts, index, output)?;
            let tensor =
                tensor.view(tensor.layout().broadcast(&shape.unwrap_or(tensor.shape().clone())));
            let order = kernel.required_order(index, tensor.layout());
            Ok(order.map_or(tensor.clone(), |order| tensor.stored_in(&order)))
        };
        operands.iter().enumerate().map(fitted).collect()
    }

    pub fn run(&self, device: &dyn Device, kernel: Arc<dyn Kernel>) -> Result<Vec<Tensor>> {
        let facts = self.output_facts()?;
        let shape = |fact: &Fact| pumice_core::facts::fixed_shape(fact.dims.as_ref().unwrap());
        let mut outputs: Vec<_> =
            facts.iter().map(|fact| Layout::dense(fact.dtype, shape(fact).unwrap())).collect();
        let operands = self.operands(kernel.as_ref(), &outputs[0].shape)?;
        let layouts: Vec<_> = operands.iter().map(|tensor| tensor.layout().clone()).collect();
        let order = kernel.output_order(&layouts, outputs[0].rank());
        outputs[0] = Layout::ordered(outputs[0].dtype, outputs[0].shape.clone(), &order);
        let arguments = &self.inputs[operands.len()..];
        let launch = kernel.plan(&Layouts {
            operands: &layouts,
            arguments,
            outputs: &outputs,
            lean: false,
        })?;
        let (name, kernel) = (launch.name(), &self.kernel);
        ensure!(self.expects(name), DeviceFailed, "`{name}` ran, not `{kernel}`");

        let mut queue = device.open_queue()?;
        let mut upload = |bytes: &[u8]| upload(device, queue.as_mut(), bytes);
        let sources =
            operands.iter().map(|tensor| upload(tensor.bytes())).collect::<Result<Vec<_>>>()?;
        let mut poisoned = |bytes| upload(&vec![0xff; bytes]);
        let mut workspace = poisoned(launch.workspace_bytes())?;
        let mut targets = outputs
            .iter()
            .map(|layout| poisoned(layout.dense_bytes()))
            .collect::<Result<Vec<_>>>()?;
        let buffers = Buffers {
            operands: &sources.iter().map(Allocation::buffer).collect::<Vec<_>>(),
            outputs: &targets.iter_mut().map(Allocation::buffer_mut).collect::<Vec<_>>(),
            workspace: workspace.buffer_mut(),
            interrupt: &Default::default(),
            step: 0,
        };
        // SAFETY: the buffers hold the layouts, and outlive the wait.
        unsafe { launch.enqueue(queue.as_mut(), &buffers) }.and(queue.wait(buffers.interrupt))?;
        let download = |(layout, target): (Layout, &Allocation)| {
            let mut bytes = vec![0; target.len()];
            // SAFETY: a copy to the host is done on return.
            unsafe {
                queue.copy(target.buffer(), Buffer::from_mut_slice(&mut bytes), &Default::default())
            }?;
            Ok(Tensor::from_bytes(layout.dtype, &layout.shape, Bytes::new(bytes))?.view(layout))
        };
        outputs.into_iter().zip(&targets).map(download).collect()
    }

    /// The portable kernels' answer. They have no recurrent layer, for which the tuned CPU's stands.
    fn expected(&self) -> Result<Vec<Tensor>> {
        if !matches!(self.node.primitive, Primitive::Recurrent(_)) {
            return self.node.evaluate(&self.inputs);
        }
        let cpu = cpu(Isa::Avx2, 1);
        self.run(cpu.as_ref(), self.prepare(cpu.begin(None).as_mut())?)
    }

    /// Runs it, and says how the answer differs from the expected one, if it does.
    pub fn check(&self, device: &dyn Device, kernel: Arc<dyn Kernel>) -> Result<(), String> {
        let told = |error: &pumice_core::Error| (error.kind(), error.to_string());
        let (expected, found) = match (self.expected(), self.run(device, kernel)) {
            (Ok(expected), Ok(found)) => (expected, found),
            (Err(expected), Err(found)) if told(&expected) == told(&found) => return Ok(()),
            (expected, found) => {
                return Err(format!("{:?}, not {:?}", found.err(), expected.err()));
            }
        };
        expected.iter().zip(&found).try_for_each(|(expected, found)| compare(expected, found))
    }
}

fn usual_kernel(primitive: &Primitive) -> &'static str {
    match primitive {
        Primitive::MatMul | Primitive::Conv(_) => "product *",
        Primitive::Attention(_) => "attention_tiles",
        Primitive::Map(_) | Primitive::Copy => "map",
        Primitive::Scatter { combine: Some(_), .. } => "scatter_combine",
        Primitive::Scatter { .. } => "scatter",
        Primitive::Gather(_) => "gather",
        Primitive::Iota => "iota",
        Primitive::Random(_) => "random",
        Primitive::Frame(_) => "frame",
        Primitive::Pool(_) => "pool",
        Primitive::Reduce { .. } => "reduce",
        Primitive::Normalize { .. } => "normalize",
        Primitive::Softmax { .. } => "softmax",
        Primitive::Pad(_) => "pad",
        Primitive::Resize(_) => "resize",
        Primitive::GridSample(_) => "grid_sample",
        Primitive::RegionPool(_) => "region_pool",
        Primitive::PrefixSum { .. } => "prefix_sum",
        Primitive::TopK { .. } => "top_k",
        Primitive::NonZero => "non_zero",
        Primitive::Nms => "nms",
        Primitive::Fourier => "fourier",
        Primitive::Determinant => "determinant",
        Primitive::Recurrent(_) => "recurrent",
        _ => panic!("no GPU kernel does {}", primitive.name()),
    }
}

/// Each buffer is a region of its own, so that checkers see a kernel leave it.
fn upload(device: &dyn Device, queue: &mut dyn Queue, bytes: &[u8]) -> Result<Allocation> {
    let mut block = device.arena().reserve(bytes.len(), Purpose::Activations)?;
    // SAFETY: the trial keeps the block until it has waited.
    unsafe { queue.copy(Buffer::from_slice(bytes), block.buffer_mut(), &Default::default()) }?;
    Ok(block)
}

fn compare(expected: &Tensor, found: &Tensor) -> Result<(), String> {
    let tolerance = match expected.dtype() {
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        DType::F16 => 2e-3,
        DType::BF16 => 2e-2,
        _ => 0.0,
    };
    let values = |tensor: &Tensor| {
        let dense = tensor.to_dense().unwrap();
        (0..dense.layout().count()).map(|position| dense.at(position)).collect::<Vec<_>>()
    };
    let (expected, found) = (values(expected), values(found));
    // A sum's error follows the size of its terms, for which the typical result stands.
    let mut sizes: Vec<_> = expected.iter().map(|value| value.to_f64().abs()).collect();
    sizes.retain(|size| size.is_normal());
    sizes.sort_by(f64::total_cmp);
    let typical = sizes.get(sizes.len() / 2).copied().unwrap_or(0.0);
    let agrees = |index: usize| match (expected[index], found[index]) {
        (a, b) if a == b => true,
        (Scalar::Float(a), Scalar::Float(b)) if !a.is_finite() => a.is_nan() && b.is_nan(),
        (Scalar::Float(a), Scalar::Float(b)) => (a - b).abs() <= tolerance * (a.abs() + typical),
        _ => false,
    };
    match (0..expected.len()).find(|&index| !agrees(index)) {
        Some(at) => Err(format!("element {at} is {}, not {}", found[at], expected[at])),
        None => Ok(()),
    }
}
