//! Fused attention.

use std::sync::Arc;

use pumice_core::{
    device::{Layouts, Step},
    primitive::Attention,
    tensor::{DType, Layout, Order},
};

use super::{GpuKernel, KernelBuilder, has_runs_along};
use crate::device::gpu::launch::{Arguments, Dispatch, Recipe, Series, Variant, Walk};

/// The head sizes that both tiled kernels come in.
const HEAD_SIZES: [usize; 3] = [32, 64, 128];
/// With fewer queries than this, most of a tile is wasted.
const LEAST_TILED_QUERIES: usize = 5;
/// The elements of a `Chunk` in `matrix_attention.hip`.
const CHUNK: usize = 8;
/// `COLUMNS` in `attention_rows.hip`.
const ROW_COLUMNS: usize = 64;

/// A variant, and the size of its blocks.
struct Blocks {
    variant: Arc<Variant>,
    /// The rows and the columns of the output that each makes.
    queries: usize,
    columns: usize,
    /// The rows of the queries, keys and values must be aligned runs of so many elements.
    run: usize,
}

impl Blocks {
    fn of_tiles(
        builder: &mut KernelBuilder,
        recipe: impl Fn(&'static str) -> Recipe,
        head_size: usize,
        is_chunked: bool,
    ) -> Self {
        let hardware = builder.hardware;
        let (recipe, queries, run) = if builder.matrix_unit.is_some() && hardware.attends_on_unit {
            let recipe = recipe("matrix_attention").flag("CHUNKED", is_chunked);
            (recipe.threads(4 * hardware.actual.wave_size), 64, if is_chunked { CHUNK } else { 1 })
        } else {
            (recipe("attention_tiles").threads(128), 32, 1)
        };
        let variant = builder.variant(recipe.number("HEAD_SIZE", head_size));
        Self { variant, queries, columns: head_size, run }
    }

    fn of_rows(builder: &mut KernelBuilder, recipe: impl Fn(&'static str) -> Recipe) -> Self {
        let variant = builder.variant(recipe("attention_rows"));
        Self { variant, queries: 1, columns: ROW_COLUMNS, run: 1 }
    }
}

fn recipe(file: &'static str, step: &Step, attention: Attention) -> Recipe {
    let dtype = |operand: Option<usize>| step.inputs[operand.unwrap_or(0)].dtype;
    Recipe::new(file)
        .element("Element", dtype(None))
        .element("Mask", dtype(attention.mask(step.inputs.len())))
        .element("Sink", dtype(attention.sinks()))
        .flag("BOUNDED", attention.has_bounds)
        .flag("CAPPED", attention.softcap.is_some())
        .flag("HIDING", attention.hiding_mask.is_some())
}

pub fn prepare(
    builder: &mut KernelBuilder,
    step: &Step,
    attention: Attention,
) -> Option<GpuKernel> {
    let recipe = |file| recipe(file, step, attention);
    let (queries, dtype) = (step.inputs[0], step.inputs[0].dtype);
    if !dtype.is_float() || step.inputs[..3].iter().any(|input| input.dtype != dtype) {
        return None;
    }
    let head_sizes = queries.size(-1).or(step.inputs[1].size(-1)).zip(step.inputs[2].size(-1));
    let holds =
        |head_size: &usize| head_sizes.is_some_and(|(keys, values)| keys.max(values) <= *head_size);
    let head_size = HEAD_SIZES.into_iter().find(holds).filter(|_| dtype != DType::F64);
    let is_chunked = head_sizes.is_some_and(|(keys, values)| (keys | values).is_multiple_of(CHUNK));
    // The blocks for many queries, and those for few if they differ and may be needed.
    let (usual, for_few) = match (head_size, step.outputs[0].size(-2)) {
        (Some(size), Some(LEAST_TILED_QUERIES..)) => {
            (Blocks::of_tiles(builder, recipe, size, is_chunked), None)
        }
        (Some(size), None) => (
            Blocks::of_tiles(builder, recipe, size, is_chunked),
            Some(Blocks::of_rows(builder, recipe)),
        ),
        _ => (Blocks::of_rows(builder, recipe), None),
    };
    let run = usual.run;
    let required_order = Arc::new(move |operand, layout: &Layout| {
        let fits =
            operand >= Attention::FIRST_OPTIONAL || has_runs_along(layout, layout.rank() - 1, run);
        (!fits).then(|| Order::row_major(layout.rank()))
    });
    let plan = move |layouts: &Layouts| {
        let (operands, output) = (layouts.operands, &layouts.outputs[0]);
        let (rows, columns) = (output.rank() - 2, output.rank() - 1);
        let (query_count, value_head_size) = (output.shape[rows], output.shape[columns]);
        let blocks =
            for_few.as_ref().filter(|_| query_count < LEAST_TILED_QUERIES).unwrap_or(&usual);
        // The queries fill the place of an operand that is missing, and are not read for it.
        let bounds = attention.bounds().map_or([None; 2], |bounds| bounds.map(Some));
        let optional = [attention.mask(operands.len()), bounds[0], bounds[1], attention.sinks()];
        let [mask, starts, ends, sinks] = optional.map(|operand| &operands[operand.unwrap_or(0)]);
        let matrices =
            [&operands[0], &operands[1], &operands[2], mask, starts, ends, sinks, output];
        let heads = Walk::along(&matrices, 0..rows);
        let query_tiles = query_count.div_ceil(blocks.queries);

        let mut arguments = Arguments::new(layouts);
        arguments.operands(0..Attention::FIRST_OPTIONAL);
        for operand in optional {
            arguments.operand_if(operand.unwrap_or(0), operand.is_some());
        }
        arguments.output(0);
        for matrix in matrices {
            arguments.strides(matrix, [rows, columns]);
        }
        let (key_count, head_size) = (operands[1].shape[rows], operands[1].shape[columns]);
        arguments.ints([query_count, key_count, head_size, value_head_size]);
        let (softcap, hiding_mask) = (attention.softcap, attention.hiding_mask);
        arguments.floats([attention.scale, softcap.unwrap_or(0.0), hiding_mask.unwrap_or(0.0)]);
        arguments.divisor(query_tiles).walk(&heads);
        let grid = [heads.count() * query_tiles, value_head_size.div_ceil(blocks.columns)];
        let work =
            blocks.queries.saturating_mul(key_count).saturating_mul(head_size + blocks.columns);
        Ok(Series::from(
            Dispatch::grid(&blocks.variant, grid, &mut arguments)?.with_block_work(work),
        ))
    };
    Some(GpuKernel { required_order, output_order, ..GpuKernel::new(plan) })
}

/// That of the queries, so that undoing their transposition is free.
fn output_order(operands: &[Layout], rank: usize) -> Order {
    let order = operands[0].order();
    let keeps_rows = order.0.len() == rank && order.0[rank - 1] == rank - 1;
    if keeps_rows { order } else { Order::row_major(rank) }
}
