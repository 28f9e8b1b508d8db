//! Small products whose answers are known, to show that a GPU's kernels compute rightly.

#![allow(unsafe_code, reason = "a launch outside a program")]

use std::{fmt, sync::Arc};

use pumice_core::{
    Error, Interrupt, Result,
    compiled::Store,
    device::{Access, Buffers, Device, Kernel, Layouts, Preparation, Step},
    error,
    facts::Fact,
    memory::{Allocation, Buffer, Purpose},
    primitive::Primitive,
    tensor::{Bytes, DType, Layout, Scalar, Shape, Tensor},
};

use super::{Backend, GpuPreparation, kernels::Uploader};

/// How far a sum may be from its whole number. RDNA's matrix instructions are off by a few millionths
/// where signs are mixed, while an element that is lost or misplaced costs at least 1.
const TOLERANCE: f64 = 1.0 / 1024.0;

/// A product of two matrices of small whole numbers. Shown as `f16 67x48x35 with weights`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProductTest {
    /// The types of the left and the right matrix.
    pub types: [DType; 2],
    /// M, K and N.
    pub sizes: [usize; 3],
    /// Whether the right matrix is a constant, which takes 8-bit and 16-bit types to the matrix unit.
    pub has_weights: bool,
}

impl ProductTest {
    /// Each has several tiles of 16 along every axis, and rows and columns that end within one.
    pub const ALL: &[Self] = &[
        Self::of([DType::F32; 2], true),
        Self::of([DType::F32; 2], false),
        Self::of([DType::F16; 2], true),
        Self::of([DType::BF16; 2], true),
        Self::of([DType::I8; 2], true),
        Self::of([DType::U8, DType::I8], true),
        Self::of([DType::U8; 2], true),
    ];

    pub(super) const fn of(types: [DType; 2], has_weights: bool) -> Self {
        Self { types, sizes: [67, 48, 35], has_weights }
    }

    /// Runs the product on `gpu`, with its matrix unit taken on trust, and gives the first element
    /// that differs from the CPU's.
    pub(super) fn find_mismatch(
        &self,
        gpu: &dyn Backend,
        store: Option<&dyn Store>,
        interrupt: &Interrupt,
    ) -> Result<Option<Error>> {
        let (kernel, [left, right, expected]) = self.prepare(gpu, store, interrupt)?;
        let found = multiply(gpu, kernel, [&left, &right], expected.dtype(), interrupt)?;
        let pairs = found.to_vec::<f64>().into_iter().zip(expected.to_vec::<f64>());
        let is_right = |(found, expected): (f64, f64)| (found - expected).abs() <= TOLERANCE;
        let mismatch = pairs.enumerate().find(|&(_, pair)| !is_right(pair));
        Ok(mismatch.map(|(index, (found, expected))| {
            let (row, column) = (index / self.sizes[2], index % self.sizes[2]);
            error!(DeviceFailed, "[{row}, {column}] is {found}, not {expected}")
        }))
    }

    /// The compiled kernel, with its operands and the right answer.
    pub(super) fn prepare(
        &self,
        gpu: &dyn Backend,
        store: Option<&dyn Store>,
        interrupt: &Interrupt,
    ) -> Result<(Arc<dyn Kernel>, [Tensor; 3])> {
        let [m, k, n] = self.sizes;
        // Floats' sums stay below 256, which every type holds exactly. Unsigned bytes cross 128.
        let middle = self.types.map(|dtype| if dtype == DType::U8 { 128 } else { 0 });
        let left =
            |row: usize, i: usize| ((row * 7 + i * i + row * i / 3) % 5) as i64 - 2 + middle[0];
        let right = |i: usize, column: usize| {
            ((column * column + i * 3 + i / 7) % 3) as i64 - 1 + middle[1]
        };
        let sum = |row, column| (0..k).map(|i| left(row, i) * right(i, column)).sum();
        let tensors = [
            matrix(self.types[0], [m, k], left)?,
            matrix(self.types[1], [k, n], right)?,
            matrix(Primitive::MatMul.output_types(self.types[0])[0], [m, n], sum)?,
        ];
        let [left, right, output] =
            tensors.each_ref().map(|it| Fact::shaped(it.dtype(), it.shape()));
        let right = if self.has_weights { tensors[1].clone().into() } else { right };
        let mut preparation = GpuPreparation::unguarded(gpu, store, Some(interrupt));
        let kernel = preparation.prepare(&Step {
            primitive: &Primitive::MatMul,
            epilogue: None,
            inputs: &[&left, &right],
            outputs: &[&output],
            half: None,
            lean: false,
            store,
            interrupt,
        })?;
        preparation.compile()?;
        let missing = || error!(Unsupported, "{} has no kernel for it", gpu.name());
        Ok((kernel.ok_or_else(missing)?, tensors))
    }
}

impl fmt::Display for ProductTest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [m, k, n] = self.sizes;
        let weights = if self.has_weights { " with weights" } else { "" };
        match self.types {
            [left, right] if left == right => write!(f, "{left}")?,
            [left, right] => write!(f, "{left} by {right}")?,
        }
        write!(f, " {m}x{k}x{n}{weights}")
    }
}

fn matrix(dtype: DType, sizes: [usize; 2], at: impl Fn(usize, usize) -> i64) -> Result<Tensor> {
    let element = |index| Scalar::from(at(index / sizes[1], index % sizes[1]));
    Tensor::from_scalars(dtype, &sizes, (0..sizes[0] * sizes[1]).map(element))
}

/// Does for one kernel what the planner and the executor do.
fn multiply(
    device: &dyn Device,
    kernel: Arc<dyn Kernel>,
    operands: [&Tensor; 2],
    result: DType,
    interrupt: &Interrupt,
) -> Result<Tensor> {
    let mut uploader = Uploader::new(device, Some(interrupt));
    let mut upload = |index: usize| -> Result<(Layout, Allocation)> {
        let (tensor, layout) = (operands[index], operands[index].layout());
        if kernel.access(index) == Access::Packed {
            return Ok((layout.clone(), device.arena().empty(Purpose::Activations)));
        }
        let order = kernel.required_order(index, layout).unwrap_or(layout.order());
        let stored = tensor.view(layout.permuted(&order.0)).to_dense()?;
        let block = uploader.upload(stored.bytes(), Purpose::Activations)?;
        Ok((Layout::ordered(layout.dtype, layout.shape.clone(), &order), block))
    };
    let ((left, left_block), (right, right_block)) = (upload(0)?, upload(1)?);
    uploader.close();
    let shape = Shape::new(&[left.shape[0], right.shape[1]])?;
    let operands = &[left, right];
    let output = Layout::ordered(result, shape, &kernel.output_order(operands, 2));
    let outputs = std::slice::from_ref(&output);
    let launch = kernel.plan(&Layouts { operands, arguments: &[], outputs, lean: false })?;

    let mut output_block = device.arena().reserve(output.dense_bytes(), Purpose::Activations)?;
    let mut workspace = device.arena().reserve(launch.workspace_bytes(), Purpose::Workspace)?;
    let buffers = Buffers {
        operands: &[left_block.buffer(), right_block.buffer()],
        outputs: &[output_block.buffer_mut()],
        workspace: workspace.buffer_mut(),
        interrupt,
        step: 0,
    };
    let (mut queue, mut bytes) = (device.open_queue()?, vec![0; output.dense_bytes()]);
    // SAFETY: the buffers hold the layouts that were planned for, and the queue keeps them.
    let outcome = unsafe {
        let found = Buffer::from_mut_slice(&mut bytes);
        let launched = launch.enqueue(&mut *queue, &buffers);
        launched.and_then(|()| queue.copy(buffers.outputs[0], found, interrupt))
    };
    queue.keep_until_idle(Box::new((launch, left_block, right_block, output_block, workspace)));
    outcome?;
    Ok(Tensor::from_bytes(result, &output.shape, Bytes::new(bytes))?.view(output))
}
