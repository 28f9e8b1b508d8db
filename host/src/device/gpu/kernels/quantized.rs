//! Steps whose block-quantised weights stay packed: products, grouped products and gathers.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Layouts, Step},
    primitive::{Indexing, Primitive},
    tensor::{DType, Layout, Order},
};

use super::{
    GpuKernel, KernelBuilder,
    block_weights::{BlockWeights, PANEL},
    epilogue, gemm, has_runs_along,
};
use crate::device::gpu::launch::{
    Arguments, BLOCK, Dispatch, Recipe, Scales, Series, Variant, Walk,
};

/// The most rows that go through the weights one by one. More take a tiled GEMM.
const FEW_ROWS: usize = 4;
/// `RUN` in `quantized_rows.hip`, at its longest.
const RUN: usize = 32;
/// Teams are as large as keeps each compute unit within this many threads, which it runs all at once.
/// The least fills a wave with one panel.
const UNIT_THREADS: usize = 768;
const LEAST_TEAM: usize = 8;

/// `None` has the weights widened, and the step offered again.
pub fn prepare(builder: &mut KernelBuilder, step: &Step) -> Result<Option<GpuKernel>> {
    let is_float = matches!(step.inputs[0].dtype, DType::F32 | DType::F16 | DType::BF16);
    let (tensor, groups) = match (
        step.primitive,
        [0, 1].map(|at| step.inputs.get(at).and_then(|it| it.quantized())),
    ) {
        (Primitive::Gather(Indexing::Slices(0 | -2)), [Some(_), None]) => {
            return gather(builder, step);
        }
        (Primitive::MatMul, [None, Some(tensor)]) if tensor.is_block_matrix() && is_float => {
            (tensor, None)
        }
        (&Primitive::GroupedMatMul { groups }, [None, Some(tensor)]) if is_float => {
            (tensor, Some(groups))
        }
        _ => return Ok(None),
    };
    // A thread's four columns must be in one group.
    if groups.is_some_and(|groups| {
        tensor.shape().last().is_none_or(|all| !all.is_multiple_of(4 * groups))
    }) {
        return Ok(None);
    }
    let Some(weights) = builder.block_weights(tensor, step.interrupt)? else {
        return Ok(None);
    };
    let sizes = step.outputs[0].dims.as_deref().and_then(|dims| Some(dims.split_last()?.1));
    let known: Vec<_> =
        sizes.map_or(vec![None], |sizes| sizes.iter().map(|dim| dim.size()).collect());
    let fewest = known.iter().flatten().copied().fold(1, usize::saturating_mul);

    let few = (groups.is_some() || fewest <= FEW_ROWS)
        .then(|| Rows::new(builder, step, weights.clone(), groups));
    let has_many = groups.is_none() && (fewest > FEW_ROWS || known.contains(&None));
    let many = has_many.then(|| gemm::quantized_matmul(builder, step, weights));
    let Some(few) = few else { return Ok(many) };
    let (has_quads, tiled_order) =
        (few.has_quads, many.as_ref().map(|many| many.required_order.clone()));
    let required_order = Arc::new(move |operand, layout: &Layout| {
        let misfits = operand == 0 && has_quads && !has_runs_along(layout, layout.rank() - 1, 4);
        misfits
            .then(|| Order::row_major(layout.rank()))
            .or_else(|| tiled_order.as_ref()?(operand, layout))
    });
    let (m, rows) = (
        |output: &Layout| output.count() / output.shape[output.rank() - 1],
        GpuKernel::new(move |layouts| few.plan(layouts)),
    );
    let kernel = GpuKernel { packed_operand: Some(1), required_order, ..rows.clone() };
    Ok(Some(kernel.with_plan(move |layouts| {
        many.as_ref()
            .filter(|_| m(&layouts.outputs[0]) > FEW_ROWS)
            .unwrap_or(&rows)
            .launch_for(layouts)
    })))
}

/// A step's `quantized_rows.hip`.
struct Rows {
    variant: Arc<Variant>,
    weights: BlockWeights,
    groups: Option<usize>,
    has_quads: bool,
    resident_threads: usize,
    scales: Scales,
}

impl Rows {
    fn new(
        builder: &mut KernelBuilder,
        step: &Step,
        weights: BlockWeights,
        groups: Option<usize>,
    ) -> Self {
        let has_quads =
            step.inputs[1].size(0).is_some_and(|k| k.is_multiple_of(weights.format.depth.min(RUN)));
        let recipe = epilogue::with_epilogue(Recipe::new("quantized_rows"), step)
            .element("Left", step.inputs[0].dtype)
            .template("Weights", weights.format.template())
            .flag("LEFT_QUADS", has_quads);
        Self {
            variant: builder.variant(recipe),
            weights,
            groups,
            has_quads,
            resident_threads: builder.hardware.actual.compute_units * UNIT_THREADS,
            scales: Scales::of(step.epilogue),
        }
    }

    fn plan(&self, layouts: &Layouts) -> Result<Series> {
        let (left, output) = (&layouts.operands[0], &layouts.outputs[0]);
        let (last, is_grouped) = (output.rank() - 1, self.groups.is_some());
        let (n, k) = (output.shape[last], left.shape[last]);
        let starts =
            Walk::along(&[left, &layouts.operands[if is_grouped { 2 } else { 0 }]], 0..last);
        let runs = k.div_ceil(self.weights.format.depth.min(RUN));
        let filling = (self.resident_threads / output.count().div_ceil(4)).max(LEAST_TEAM);
        let team = runs.next_power_of_two().min(1 << filling.ilog2()).min(4 * BLOCK / PANEL);
        let tensors = epilogue::tensors(layouts, if is_grouped { 3 } else { 2 });
        let (rows, columns) = (Walk::along(&tensors, 0..last), Walk::along(&tensors, [last]).pop());

        let mut arguments = Arguments::new(layouts);
        self.weights.write(arguments.operand(0)).operand_if(2, is_grouped);
        arguments.ints([n, k]).stride(left, last).ints([self.groups.unwrap_or(1), team]);
        arguments.divisor(rows.count()).walk(&starts).fault();
        arguments.elementwise(&rows, &columns, self.scales);
        let threads = n.div_ceil(PANEL) * team * PANEL / 4;
        let blocks = rows.count() * threads.div_ceil(BLOCK);
        let dispatch = Dispatch::grid(&self.variant, [blocks, 1], arguments.bound(threads))?;
        let _weights = Some(self.weights.memory.clone());
        Ok(Series {
            first_overwritable: if is_grouped { 3 } else { 2 },
            _weights,
            ..dispatch.into()
        })
    }
}

fn gather(builder: &mut KernelBuilder, step: &Step) -> Result<Option<GpuKernel>> {
    let table = step.inputs[0].quantized().filter(|table| table.is_block_matrix());
    let Some(table) = table.map(|table| table.permuted(&[1, 0])) else { return Ok(None) };
    let Some(weights) = builder.block_weights(&table, step.interrupt)? else {
        return Ok(None);
    };
    let (width, rows) = (table.shape()[0], table.shape()[1]);
    builder.tables.push((table, weights.clone()));
    let recipe = Recipe::new("quantized_gather").element("Index", step.inputs[1].dtype);
    let variant = builder.variant(recipe.template("Weights", weights.format.template()));
    let kernel = GpuKernel::new(move |layouts| {
        let indices = &layouts.operands[1];
        let quads = indices.count() * width.div_ceil(4);
        let mut arguments = Arguments::new(layouts);
        weights.write(&mut arguments).operand(1).output(0).fault().ints([quads, rows, width]);
        arguments.divisor(width.div_ceil(4)).walk(&Walk::along(&[indices], 0..indices.rank()));
        let dispatch = Dispatch::threads(&variant, quads, &mut arguments)?;
        Ok(Series { _weights: Some(weights.memory.clone()), ..dispatch.into() })
    });
    Ok(Some(GpuKernel { packed_operand: Some(0), ..kernel }))
}
