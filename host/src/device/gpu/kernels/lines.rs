//! Kernels in which a team of threads shares each line: normalisation, softmax, running totals and
//! reductions.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Layouts, Step},
    primitive::{Binary, ReduceOp, reduced_axes},
    tensor::{DType, Layout, Order, Scalar, resolve_axis},
};

use super::{GpuKernel, KernelBuilder, as_first_operand, epilogue};
use crate::device::gpu::{
    chip::Chip,
    launch::{Arguments, BLOCK, Dispatch, Recipe, Scales, Series, Variant, Walk},
};

/// `Team` in `platform.h`.
#[derive(Clone, Copy)]
pub(super) struct Team {
    size: usize,
    spacing: usize,
}

impl Team {
    /// For `lines` of `items` each, which are `contiguous` or else lie side by side. Teams are as
    /// small as still fills the chip, since joining their members' values costs time.
    pub fn new(chip: Chip, lines: usize, items: usize, contiguous: bool) -> Self {
        /// A cache line of floats.
        const NEIGHBOURS: usize = 16;
        let wanted = chip.threads_to_fill().div_ceil(lines).next_power_of_two();
        let most = items.next_power_of_two().min(BLOCK);
        if contiguous {
            return Self { size: wanted.max(2 * NEIGHBOURS).min(most), spacing: 1 };
        }
        let size = wanted.min(most).min(BLOCK / lines.next_power_of_two().min(NEIGHBOURS));
        Self { size, spacing: BLOCK / size }
    }

    pub fn fields(self) -> [usize; 2] {
        [self.size, self.spacing]
    }

    pub fn blocks(self, lines: usize) -> usize {
        lines.div_ceil(BLOCK / self.size)
    }
}

pub fn normalize(
    builder: &mut KernelBuilder,
    step: &Step,
    axis: i64,
    epsilon: f32,
    center: bool,
) -> Option<GpuKernel> {
    /// `HELD` in `normalize.hip`, for the usual epilogues.
    const HELD_QUADS: usize = 4;

    let dtype = Some(step.inputs[0].dtype).filter(|dtype| dtype.is_float())?;
    let recipe = Recipe::new("normalize").element("Element", dtype);
    let variant = builder.variant(epilogue::with_epilogue(recipe, step));
    let scales = Scales::of(step.epilogue);
    let plan = move |layouts: &Layouts| {
        let rank = layouts.operands[0].rank();
        let (axis, tensors) = (resolve_axis(axis, rank)?, epilogue::tensors(layouts, 1));
        let mut rows = Walk::along(&tensors, 0..axis);
        let mut line = Walk::along(&tensors, axis..rank);
        let (lines, length) = (rows.count(), line.count());
        let columns = line.pop();
        rows.extend(line);
        // The smallest team that holds a line has the most loads under way, and the least to join.
        let size = length.div_ceil(4 * HELD_QUADS).next_power_of_two().clamp(4, BLOCK);
        let team = Team { size, spacing: 1 };
        let mut arguments = Arguments::new(layouts);
        arguments.operand(0).elementwise(&rows, &columns, scales).ints(team.fields());
        arguments.ints([lines, length, length / columns.size]).divisor(columns.size.div_ceil(4));
        arguments.int(center).float(epsilon);
        let dispatch = Dispatch::grid(&variant, [team.blocks(lines), 1], &mut arguments)?;
        Ok(Series { first_overwritable: 1, ..dispatch.into() })
    };
    let required_order = |operand, layout: &Layout| {
        (operand == 0 && !layout.is_dense()).then(|| Order::row_major(layout.rank()))
    };
    Some(GpuKernel { required_order: Arc::new(required_order), ..GpuKernel::new(plan) })
}

pub fn softmax(
    builder: &mut KernelBuilder,
    step: &Step,
    axis: i64,
    log: bool,
) -> Option<GpuKernel> {
    let dtype = Some(step.inputs[0].dtype).filter(|dtype| dtype.is_float())?;
    let variant = builder.variant(Recipe::new("softmax").element("Element", dtype));
    let chip = builder.hardware.actual;
    let kernel = GpuKernel::new(move |layouts| along_axis(&variant, chip, layouts, axis, &[log]));
    Some(GpuKernel { output_order: as_first_operand, ..kernel })
}

/// Launches a kernel that turns each line along `axis` into another, and takes these `flags`.
fn along_axis(
    variant: &Arc<Variant>,
    chip: Chip,
    layouts: &Layouts,
    axis: i64,
    flags: &[bool],
) -> Result<Series> {
    let (input, output) = (&layouts.operands[0], &layouts.outputs[0]);
    let axis = resolve_axis(axis, input.rank())?;
    let others = output.order().0.into_iter().filter(|&other| other != axis);
    let (lines, length) = (Walk::along(&[input, output], others), input.shape[axis]);
    let contiguous = input.strides[axis].unsigned_abs() <= lines.least_stride(0);
    let team = Team::new(chip, lines.count(), length, contiguous);
    let mut arguments = Arguments::new(layouts);
    arguments.operand(0).output(0).ints(team.fields()).ints([lines.count(), length]);
    arguments.stride(input, axis).stride(output, axis).ints(flags.iter().copied()).walk(&lines);
    Dispatch::grid(variant, [team.blocks(lines.count()), 1], &mut arguments).map(Series::from)
}

pub fn prefix_sum(
    builder: &mut KernelBuilder,
    step: &Step,
    op: Binary,
    exclusive: bool,
    reverse: bool,
) -> GpuKernel {
    let (kind, neutral) = if op == Binary::Mul { ("Product", 1) } else { ("Sum", 0) };
    let dtype = step.inputs[0].dtype;
    let recipe = Recipe::new("prefix_sum").element("Element", dtype);
    let variant = builder.variant(recipe.reduction(kind, dtype, neutral.into()));
    let chip = builder.hardware.actual;
    GpuKernel::new(move |layouts| {
        along_axis(&variant, chip, layouts, layouts.arguments[0].to_vec()[0], &[exclusive, reverse])
    })
}

/// The value that no element of `dtype` is below, and the one that none is above.
fn extremes(dtype: DType) -> (Scalar, Scalar) {
    let has_infinity = dtype.round(f64::INFINITY.into()) == Scalar::Float(f64::INFINITY);
    if has_infinity { (f64::NEG_INFINITY.into(), f64::INFINITY.into()) } else { dtype.range() }
}

pub fn reduce(builder: &mut KernelBuilder, step: &Step, op: ReduceOp) -> GpuKernel {
    /// At least the size of `Part` in `reduce.hip`.
    const PART_BYTES: usize = 16;
    /// A second launch pays only if each thread of the first still has this many elements.
    const LEAST_SHARE: usize = 16;

    let dtype = step.inputs[0].dtype;
    let (lowest, highest) = extremes(dtype);
    let (kind, neutral, last) = match op {
        ReduceOp::Sum => ("Sum", 0.into(), false),
        ReduceOp::Mean => ("Mean", 0.into(), false),
        ReduceOp::Product => ("Product", 1.into(), false),
        ReduceOp::Max => ("Max", lowest, false),
        ReduceOp::Min => ("Min", highest, false),
        ReduceOp::ArgMax { last } => ("ArgMax", lowest, last),
        ReduceOp::ArgMin { last } => ("ArgMin", highest, last),
    };
    // A mean of integers is in range even where their sum is not.
    let value = match (dtype.is_float(), dtype.is_signed_integer()) {
        (true, _) if dtype == DType::F64 => dtype,
        (true, _) => DType::F32,
        (_, true) => DType::I64,
        _ => DType::U64,
    };
    let recipe = Recipe::new("reduce")
        .element("Element", dtype)
        .element("Value", value)
        .element("Output", step.outputs[0].dtype)
        .reduction(kind, dtype, neutral)
        .flag("LAST", last);
    let (variant, chip) = (builder.variant(recipe), builder.hardware.actual);

    let plan = move |layouts: &Layouts| {
        let (input, output) = (&layouts.operands[0], &layouts.outputs[0]);
        let reduced = reduced_axes(&layouts.arguments[0], input.rank())?;
        let (mut outputs, mut elements) = (Walk::new(2), Walk::new(1));
        for axis in input.order().0 {
            let (size, stride) = (input.shape[axis], input.strides[axis]);
            let kept = |other: &usize| output.rank() == input.rank() || !reduced[*other];
            if reduced[axis] {
                elements.push(size, [stride]);
            } else {
                outputs.push(size, [stride, output.strides[(0..axis).filter(kept).count()]]);
            }
        }
        let (count, length) = (outputs.count(), elements.count());
        let contiguous = elements.least_stride(0) <= outputs.least_stride(0);
        let team = Team::new(chip, count, length, contiguous);
        let room = chip.threads_to_fill() / (count * team.size);
        let splits = room.min(length / (team.size * LEAST_SHARE));
        let splits = if splits < 4 || layouts.lean { 1 } else { splits };

        let pass = |team: Team, splits: usize, splits_to_join: usize| {
            let mut arguments = Arguments::new(layouts);
            arguments.operand(0).output(0).workspace(0).ints(team.fields());
            arguments.ints([count, length, splits_to_join]).walk(&outputs).walk(&elements);
            Dispatch::grid(&variant, [team.blocks(count), splits], &mut arguments)
        };
        let first = pass(team, splits, 0)?;
        if splits == 1 {
            return Ok(first.into());
        }
        let second = pass(Team::new(chip, count, splits, false), 1, splits)?;
        Ok(Series::new(vec![first, second], splits * count * PART_BYTES))
    };
    let output_order = |operands: &[Layout], rank| {
        if operands[0].rank() == rank { operands[0].order() } else { Order::row_major(rank) }
    };
    GpuKernel { output_order, ..GpuKernel::new(plan) }
}
