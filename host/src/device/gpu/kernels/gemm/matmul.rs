//! Matrix products.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Layouts, Step},
    memory::Allocation,
    tensor::{Layout, Order, PerAxis, Tensor},
};

use super::{
    Gemm, GemmBatch, GemmKernel, GemmSpec, Packer, RightOperand, USUAL_ROWS, USUAL_SIZE, Unpacked,
    likely_rows,
};
use crate::device::gpu::{
    kernels::{
        GpuKernel, KernelBuilder,
        block_weights::BlockWeights,
        has_runs_along,
        weights::{Picked, pitch},
    },
    launch::Template,
    launch::Walk,
    tiles::GemmSize,
};

/// The right operand, if it is a constant that is packed: one matrix for the whole batch.
pub(super) fn weights<'a>(step: &Step<'a>) -> Option<&'a Tensor> {
    step.inputs[1].constant().filter(|tensor| match &**tensor.shape() {
        [batch @ .., _, _] => batch.iter().all(|&size| size == 1),
        _ => false,
    })
}

pub fn matmul(builder: &mut KernelBuilder, step: &Step) -> Result<GpuKernel> {
    let weights = weights(step);
    let (kernel, likely) = choose_kernel(builder, step, weights.is_some());
    let right = match weights {
        Some(weights) => RightOperand::Weights(
            kernel.packed(builder, |builder| pack(builder, weights, kernel.slab()))?,
        ),
        None if kernel == GemmKernel::Plain => RightOperand::InPlace,
        None => RightOperand::Computed(Packer::new(builder, step, kernel, 0)),
    };
    Ok(with_right_operand(builder, step, (kernel, likely), right))
}

/// A product that dequantises its `weights` on their way to LDS.
pub fn quantized_matmul(
    builder: &mut KernelBuilder,
    step: &Step,
    weights: BlockWeights,
) -> GpuKernel {
    let chosen = choose_kernel(builder, step, true);
    with_right_operand(builder, step, chosen, RightOperand::Quantized(weights))
}

/// The kernel for the step's likely sizes, and those.
fn choose_kernel(
    builder: &KernelBuilder,
    step: &Step,
    packs_weights: bool,
) -> (GemmKernel, Vec<GemmSize>) {
    let (left, right) = (step.inputs[0], step.inputs[1]);
    let known_k = right.size(-2).or(left.size(-1));
    let [k, columns] = [known_k, right.size(-1)].map(|size| size.unwrap_or(USUAL_SIZE));
    let (batch, rows) = match step.outputs[0].dims.as_deref() {
        Some([all @ .., _]) if packs_weights || right.rank() == Some(2) => {
            (1, likely_rows(all.iter().copied()))
        }
        Some([batch @ .., rows, _]) => {
            (likely_rows(batch.iter().copied())[0], likely_rows([*rows].into_iter()))
        }
        _ => (1, USUAL_ROWS.into()),
    };
    let likely: Vec<_> = rows.into_iter().map(|m| GemmSize { batch, m, n: columns, k }).collect();
    (GemmKernel::new(builder, step, packs_weights, &likely), likely)
}

fn with_right_operand(
    builder: &mut KernelBuilder,
    step: &Step,
    (kernel, likely): (GemmKernel, Vec<GemmSize>),
    right: RightOperand,
) -> GpuKernel {
    let known_k = step.inputs[1].size(-2).or(step.inputs[0].size(-1));
    let packs_weights = matches!(right, RightOperand::Weights(_) | RightOperand::Quantized(_));
    let packs_each_run = matches!(right, RightOperand::Computed(_));
    let left_run = known_k.map_or(1, |k| kernel.left_run(k));
    let spec =
        GemmSpec { left_shape: Template("Matrix", Vec::new()), kernel, left_run, right, likely };
    let gemm = Gemm::new(builder, step, spec);
    let plan = move |layouts: &Layouts| {
        let (mut gemms, rows) = arrange(layouts, packs_weights);
        if packs_each_run {
            go_through_workspace(&mut gemms, &layouts.operands[1], kernel.slab());
        }
        gemm.plan(layouts, &gemms, |arguments| {
            arguments.stride(&layouts.operands[0], gemms.column_axis).walk(&rows);
        })
    };
    let required_order = Arc::new(move |operand, layout: &Layout| {
        let fits = operand != 0 || has_runs_along(layout, layout.rank() - 1, left_run);
        (!fits).then(|| Order::row_major(layout.rank()))
    });
    GpuKernel { packed_operand: packs_weights.then_some(1), required_order, ..GpuKernel::new(plan) }
}

fn pack(builder: &mut KernelBuilder, source: &Tensor, slab: usize) -> Result<Allocation> {
    let (layout, rank) = (source.layout(), source.shape().len());
    let matrix = layout.permuted(&[rank - 2, rank - 1]);
    let k = if matrix.count() == 0 { 0 } else { matrix.shape[0] };
    let start = |row| (row < k).then(|| matrix.position(&[row]));
    let rows: Vec<_> = (0..k.next_multiple_of(slab)).map(start).collect();
    let (columns, column_stride) = (matrix.shape[1], matrix.strides[1]);
    Picked { source, rows: &rows, columns, column_stride, slab }.upload(builder)
}

/// Has `gemms` read a packed copy of each different matrix of `right`.
fn go_through_workspace(gemms: &mut GemmBatch, right: &Layout, slab: usize) {
    let (GemmSize { k, n, .. }, column_axis) = (gemms.sizes, gemms.column_axis);
    let matrices = gemms.batch.compact(1, k.next_multiple_of(slab) * pitch(n));
    let rows = Walk::along(&[right], [column_axis - 1]);
    gemms.unpacked =
        Some(Unpacked { matrices, rows, columns: n, column_axis, kernel: PerAxis::new() });
    gemms.right_strides = [pitch(n) as isize, 1];
}

/// The products that `step` comes to on these `layouts`.
pub(super) fn sizes(step: &Step, layouts: &Layouts) -> GemmSize {
    arrange(layouts, weights(step).is_some()).0.sizes
}

/// The products of a step with real sizes, and the rows of each one's left operand.
fn arrange(layouts: &Layouts, is_packed: bool) -> (GemmBatch, Walk) {
    let (left, right, output) = (&layouts.operands[0], &layouts.operands[1], &layouts.outputs[0]);
    let (row_axis, column_axis) = (output.rank() - 2, output.rank() - 1);
    let (columns, k) = (output.shape[column_axis], left.shape[column_axis]);
    let right_strides = if is_packed {
        [pitch(columns) as isize, 1]
    } else {
        [row_axis, column_axis].map(|axis| right.strides[axis])
    };
    // The inner axes along which the right operand stays the same only add rows.
    let varies = |&axis: &usize| !is_packed && right.shape[axis] > 1 && right.strides[axis] != 0;
    let batch_axes = (0..row_axis).rfind(varies).map_or(0, |axis| axis + 1);
    let mut batch = Walk::new(4);
    for axis in 0..batch_axes {
        let first_row = output.strides[axis] / columns as isize;
        batch.push(output.shape[axis], [left.strides[axis], right.strides[axis], first_row, 0]);
    }
    let rows = Walk::along(&[left], batch_axes..column_axis);
    let sizes = GemmSize { batch: batch.count(), m: rows.count(), n: columns, k };
    (GemmBatch { sizes, column_axis, right_strides, batch, unpacked: None }, rows)
}
