//! Adding rows to a KV cache.

use pumice_core::device::Step;

use super::{GpuKernel, KernelBuilder, bits_of};
use crate::device::gpu::launch::{Arguments, Dispatch, Recipe, Series, Walk};

/// `COLUMNS` in `append.hip`, and the rows that a block takes at a time.
const COLUMNS: usize = 16;
const BLOCK_ROWS: usize = 64;
/// In place, most blocks find nothing to do, so a head has few.
const MOST_ROW_BLOCKS: usize = 8;

pub fn prepare(builder: &mut KernelBuilder, step: &Step) -> GpuKernel {
    let variant =
        builder.variant(Recipe::new("append").element("Element", bits_of(step.inputs[0].dtype)));
    GpuKernel::new(move |layouts| {
        let ([cache, added, held, dropped], output) =
            (std::array::from_fn(|at| &layouts.operands[at]), &layouts.outputs[0]);
        let mut heads = Walk::along(&[cache, added, held, dropped, output], [0]);
        heads.push(output.shape[1], [cache.strides[1], added.strides[1], 0, 0, output.strides[1]]);
        let (rows, width) = (output.shape[2], output.shape[3]);
        let mut arguments = Arguments::new(layouts);
        arguments.operands(0..4).output(0).strides(cache, [2, 3]).strides(added, [2, 3]);
        arguments.ints([cache.shape[2], added.shape[2], rows, width]);
        arguments
            .bound(rows + cache.shape[2] + added.shape[2])
            .divisor(width.div_ceil(COLUMNS))
            .walk(&heads);
        let grid = [
            heads.count() * width.div_ceil(COLUMNS),
            rows.div_ceil(BLOCK_ROWS).min(MOST_ROW_BLOCKS),
        ];
        let dispatch = Dispatch::grid(&variant, grid, &mut arguments)?;
        Ok(Series { updates_first: true, ..dispatch.into() })
    })
}
