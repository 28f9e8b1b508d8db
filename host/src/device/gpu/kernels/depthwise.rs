//! Convolutions in which each output channel has one input channel.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Layouts, Step},
    facts::fixed_shape,
    memory::Allocation,
    primitive::{AxisWindow, Conv},
    tensor::{Layout, Order, PerAxis, Shape, Tensor, for_each_offset},
};

use super::{
    GpuKernel, KernelBuilder, OutputGaps, channels_last, epilogue, gemm::sum_type, has_runs_along,
    pool::reach, weights::Picked,
};
use crate::device::gpu::launch::{Arguments, Dispatch, Recipe, Scales, Series};

/// The most quads of input that a thread keeps in registers.
const MAX_SPAN: usize = 12;
/// With more outputs than this to each input channel, they fill enough of a product's narrowest tile.
const MAX_MULTIPLIER: usize = 8;

/// The shape of the weights, if `depthwise.hip` suits the step.
fn suited_weights(step: &Step, conv: &Conv) -> Option<Shape> {
    let (shape, rank) =
        (fixed_shape(step.inputs[1].dims.as_ref()?).ok()?, conv.window.strides.len());
    let fits = (1..=3).contains(&rank) && shape.len() == rank + 2 && shape.count() > 0;
    let most = if conv.transposed.is_none() && conv.groups > 1 { MAX_MULTIPLIER } else { 1 };
    let is_depthwise =
        || shape[1] == 1 && shape[0].is_multiple_of(conv.groups) && shape[0] / conv.groups <= most;
    (fits && is_depthwise() && step.inputs[0].dtype.size() <= 4).then_some(shape)
}

/// `None` for a convolution that is better done as a product.
pub fn prepare(builder: &mut KernelBuilder, step: &Step, conv: &Conv) -> Result<Option<GpuKernel>> {
    let Some(shape) = suited_weights(step, conv) else { return Ok(None) };
    let (last, is_transposed) = (shape.len() - 3, conv.transposed.is_some());
    let line = [shape[last + 2], conv.window.strides[last], conv.window.dilations[last]];
    let fits = |pixels: &usize| {
        let span = (line[0] - 1).saturating_mul(line[2]).saturating_add((pixels - 1) * line[1]);
        !is_transposed && span < MAX_SPAN
    };
    // The kernel unrolls the last axis if that fits, and loops over at least one. An axis of one
    // element stands in where either is missing.
    let (unrolled, pixels, [taps, stride, dilation]) = match [4, 2, 1].into_iter().find(fits) {
        Some(pixels) => (Some(last), pixels, line),
        None => (None, 1, [1; 3]),
    };
    let looped: PerAxis<_> = match unrolled.unwrap_or(last + 1) {
        0 => [None].into(),
        count => (0..count).map(Some).collect(),
    };

    let weights = step.inputs[1].constant().map(|source| pack(builder, source)).transpose()?;
    let (packs_weights, multiplier) = (weights.is_some(), shape[0] / conv.groups);
    let has_quads = multiplier == 1 && conv.groups.is_multiple_of(4);
    let recipe = Recipe::new("depthwise")
        .element("Element", step.inputs[0].dtype)
        .element("Weight", step.inputs[1].dtype)
        .element("Sum", sum_type(step))
        .number("PIXELS", pixels)
        .number("TAPS", taps)
        .number("STRIDE", stride)
        .number("DILATION", dilation)
        .number("AXES", looped.len())
        .flag("TRANSPOSED", is_transposed)
        .flag("MULTIPLIED", multiplier > 1)
        .flag("QUADS", has_quads)
        .flag("PACKED", packs_weights);
    let variant = builder.variant(epilogue::with_epilogue(recipe, step));
    let (conv, scales) = (conv.clone(), Scales::of(step.epilogue));

    let plan = move |layouts: &Layouts| {
        let (input, output) = (&layouts.operands[0], &layouts.outputs[0]);
        let axes = conv.axes(&input.shape, &shape, &output.shape);
        let window = |axis: Option<usize>| axis.map_or(AxisWindow::UNIT, |axis| axes[axis]);
        let stride = |arguments: &mut Arguments, axis: Option<usize>| {
            match axis {
                Some(axis) => arguments.stride(input, axis + 2),
                None => arguments.int(0),
            }
            .bound(reach(&window(axis)));
        };
        let along = window(unrolled);
        let counts = [shape[0].div_ceil(4), along.output.div_ceil(pixels)];
        let lines = looped.iter().fold(output.shape[0], |lines, &axis| lines * window(axis).output);
        let (threads, (rows, columns)) =
            (lines * counts[0] * counts[1], epilogue::matrix(layouts, 1));

        let mut arguments = Arguments::new(layouts);
        match &weights {
            Some(packed) => arguments.operand(0).address(packed.address()),
            None => arguments.operands(0..2),
        };
        arguments.elementwise(&rows, &columns, scales).int(threads);
        arguments.divisors(counts).divisor(multiplier).ints([along.input, along.output]);
        stride(arguments.int(along.pad_before).strides(input, [0, 1]), unrolled);
        for &axis in &looped {
            let across = window(axis);
            arguments.divisors([across.output, across.stride, across.dilation]);
            stride(arguments.int(across.input), axis);
            arguments.int(across.kernel).int(across.pad_before);
        }
        let dispatch = Dispatch::threads(&variant, threads, &mut arguments)?;
        Ok(Series { first_overwritable: 2, _weights: weights.clone(), ..dispatch.into() })
    };
    let required_order = move |operand, layout: &Layout| match (operand, layout.rank()) {
        (0, rank) if has_quads && !has_runs_along(layout, 1, 4) => Some(Order::channels_last(rank)),
        (1, rank) if !packs_weights => {
            Some(Order((1..rank).chain([0]).collect())).filter(|order| !layout.is_dense_in(order))
        }
        _ => None,
    };
    Ok(Some(GpuKernel {
        packed_operand: packs_weights.then_some(1),
        required_order: Arc::new(required_order),
        output_order: channels_last,
        output_gaps: OutputGaps::Any,
        ..GpuKernel::new(plan)
    }))
}

/// Gives each tap a row of all the output's channels.
fn pack(builder: &mut KernelBuilder, source: &Tensor) -> Result<Arc<Allocation>> {
    let (layout, mut rows) = (source.layout(), Vec::new());
    let taps = layout.permuted(&[2, 3, 4][..layout.rank() - 2]);
    for_each_offset(&taps, |position| rows.push(Some(position)));
    let (columns, column_stride) = (layout.shape[0], layout.strides[0]);
    Picked { source, rows: &rows, columns, column_stride, slab: 1 }.upload(builder).map(Arc::new)
}
