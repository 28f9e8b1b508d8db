//! Kernels that pick elements by their values.

use pumice_core::{device::Step, memory::rounded, tensor::resolve_axis};

use super::{GpuKernel, KernelBuilder};
use crate::device::gpu::launch::{Arguments, BLOCK, Dispatch, Recipe, Series, Walk};

pub fn top_k(builder: &mut KernelBuilder, step: &Step, axis: i64, largest: bool) -> GpuKernel {
    /// The length of the runs after the first pass, and how many runs each later pass merges.
    const FIRST_RUN: usize = 64;
    const FAN_IN: usize = 8;

    let variant = builder.variant(Recipe::new("top_k").element("Element", step.inputs[0].dtype));
    GpuKernel::new(move |layouts| {
        let tensors @ [input, values, _] =
            [&layouts.operands[0], &layouts.outputs[0], &layouts.outputs[1]];
        let axis = resolve_axis(axis, input.rank())?;
        let lines = Walk::along(&tensors, (0..input.rank()).filter(|&other| other != axis));
        let (length, threads) = (input.shape[axis], input.count());
        // Passes go back and forth between two lists of the kernel's `Entry`.
        let list_bytes = rounded(threads * 2 * input.dtype.size().max(4));
        let (mut dispatches, mut run) = (Vec::new(), 1);
        while run < length || dispatches.is_empty() {
            let merged = length.min(if run == 1 { FIRST_RUN } else { run * FAN_IN });
            let to = dispatches.len() % 2;
            let mut arguments = Arguments::new(layouts);
            arguments.operand(0).output(0).output(1);
            arguments.workspace((1 - to) * list_bytes).workspace(to * list_bytes);
            arguments.ints([threads, values.shape[axis], largest.into()]);
            arguments.divisors([length, run, merged]);
            tensors.iter().fold(&mut arguments, |fields, layout| fields.stride(layout, axis));
            dispatches.push(Dispatch::threads(&variant, threads, arguments.walk(&lines))?);
            run = merged;
        }
        let lists = (dispatches.len() - 1).min(2);
        Ok(Series::new(dispatches, lists * list_bytes))
    })
}

pub fn non_zero(builder: &mut KernelBuilder) -> GpuKernel {
    let variant = builder.variant(Recipe::new("non_zero"));
    GpuKernel::new(move |layouts| {
        let flags = &layouts.operands[0];
        let share = flags.count().div_ceil(BLOCK * BLOCK).max(1);
        let blocks = flags.count().div_ceil(BLOCK * share).max(1);
        let pass = |is_counting: bool| {
            let mut arguments = Arguments::new(layouts);
            arguments.operand(0).output(0).output(1).workspace(0).bound(blocks * BLOCK * share);
            arguments.int(flags.count()).stride(flags, 0).int(share).int(is_counting);
            Dispatch::grid(&variant, [blocks, 1], &mut arguments)
        };
        Ok(Series::new(vec![pass(true)?, pass(false)?], blocks * size_of::<i32>()))
    })
}

pub fn nms(builder: &mut KernelBuilder) -> GpuKernel {
    let variant = builder.variant(Recipe::new("nms"));
    GpuKernel::new(move |layouts| {
        let (boxes, scores) = (&layouts.operands[0], &layouts.operands[1]);
        let mut classes = Walk::new(2);
        classes.push(scores.shape[0], [boxes.strides[0], scores.strides[0]]);
        classes.push(scores.shape[1], [0, scores.strides[1]]);
        let has_threshold = layouts.operands[3].count() > 0;
        let mut arguments = Arguments::new(layouts);
        arguments.operands(0..3).operand_if(3, has_threshold).output(0).workspace(0);
        arguments.ints([scores.shape[2], layouts.outputs[0].shape[2]]).bound(scores.count());
        arguments.strides(boxes, [1, 2]).stride(scores, 2).walk(&classes);
        let dispatch = Dispatch::grid(&variant, [classes.count(), 1], &mut arguments)?;
        Ok(Series::new(vec![dispatch], scores.count() * size_of::<i32>()))
    })
}
