//! Grouped products whose weights are not quantised.

use pumice_core::device::Step;

use super::{GpuKernel, KernelBuilder};
use crate::device::gpu::launch::{Arguments, BLOCK, Dispatch, Recipe, Series};

/// The threads that share a result.
const TEAM: usize = 8;

pub fn prepare(builder: &mut KernelBuilder, step: &Step, groups: usize) -> Option<GpuKernel> {
    let [left, right] = [0, 1].map(|operand| step.inputs[operand].dtype);
    let recipe = Recipe::new("grouped_rows").element("Left", left).element("Right", right);
    let variant = (left.is_float() && right.is_float()).then(|| builder.variant(recipe))?;
    Some(GpuKernel::new(move |layouts| {
        let (operands, output) = (layouts.operands, &layouts.outputs[0]);
        // Neighbouring threads read neighbouring weights.
        let spacing = if operands[1].strides[0] == 1 { 1 } else { BLOCK / TEAM };
        let mut arguments = Arguments::new(layouts);
        arguments.operands(0..3).output(0).fault();
        arguments
            .strides(&operands[0], [0, 1])
            .strides(&operands[1], [0, 1])
            .stride(&operands[2], 0);
        arguments
            .ints([output.count(), operands[0].shape[1], groups])
            .divisor(output.shape[1])
            .ints([TEAM, spacing]);
        Dispatch::threads(&variant, output.count() * TEAM, &mut arguments).map(Series::from)
    }))
}
