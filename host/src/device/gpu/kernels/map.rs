//! Elementwise expressions and strided copies.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Layouts, Step},
    primitive::Expr,
    tensor::{DType, Layout, Order},
};

use super::{GpuKernel, KernelBuilder, OutputGaps, bits_of, epilogue};
use crate::device::gpu::launch::{Arguments, Dispatch, Recipe, Scales, Series, Variant, Walk};

pub fn map(builder: &mut KernelBuilder, step: &Step, expr: &Expr) -> GpuKernel {
    let operands: Vec<_> = step.inputs.iter().map(|fact| fact.dtype).collect();
    let variant = builder.variant(Recipe::new("map").formula(expr, &[], &operands));
    let scales = Scales::of(Some(expr));
    let kernel = GpuKernel::new(move |layouts| {
        Ok(Series { first_overwritable: 0, ..map_dispatch(&variant, layouts, scales)?.into() })
    });
    GpuKernel { output_order: as_largest_operand, output_gaps: OutputGaps::Any, ..kernel }
}

/// This makes a memory format last through the graph.
fn as_largest_operand(operands: &[Layout], rank: usize) -> Order {
    let distinct = |layout: &&Layout| -> usize {
        let axes = layout.shape.iter().zip(&layout.strides);
        axes.filter(|(_, stride)| **stride != 0).map(|(size, _)| size).product()
    };
    let candidates = operands.iter().rev().filter(|layout| layout.rank() == rank);
    candidates.max_by_key(distinct).map_or_else(|| Order::row_major(rank), Layout::order)
}

/// All operands and the output, in the output's order.
fn in_output_order(layouts: &Layouts) -> Walk {
    Walk::along(&epilogue::tensors(layouts, 0), layouts.outputs[0].order().0)
}

fn map_dispatch(variant: &Arc<Variant>, layouts: &Layouts, scales: Scales) -> Result<Dispatch> {
    let mut rows = in_output_order(layouts);
    let columns = rows.pop();
    let row_quads = columns.size.div_ceil(4);
    let quads = rows.count() * row_quads;
    let mut arguments = Arguments::new(layouts);
    arguments.elementwise(&rows, &columns, scales).int(quads).divisor(row_quads);
    Dispatch::threads(variant, quads, &mut arguments)
}

/// Copies the first operand to the first output.
pub struct Copier {
    straight: Arc<Variant>,
    transposing: Arc<Variant>,
}

pub fn copy(builder: &mut KernelBuilder, dtype: DType) -> GpuKernel {
    let copier = Copier::new(builder, dtype);
    GpuKernel::new(move |layouts| copier.dispatch(layouts).map(Series::from))
}

impl Copier {
    /// The side of the tiles of `transpose.hip`.
    const SIDE: usize = 32;

    pub fn new(builder: &mut KernelBuilder, dtype: DType) -> Self {
        let bits = bits_of(dtype);
        let straight = Recipe::new("map").formula(&Expr::identity(bits), &[], &[bits]);
        let transposing = Recipe::new("transpose").element("Element", bits);
        Self { straight: builder.variant(straight), transposing: builder.variant(transposing) }
    }

    pub fn dispatch(&self, layouts: &Layouts) -> Result<Dispatch> {
        let layouts = &Layouts { operands: &layouts.operands[..1], ..*layouts };
        let mut planes = in_output_order(layouts);
        let columns = planes.pop();
        let turns = columns.strides[0].abs() > 1 && columns.strides[1] == 1;
        let rows = planes.take_contiguous(0);
        let Some(rows) = rows.filter(|rows| turns && rows.size.min(columns.size) >= Self::SIDE / 2)
        else {
            return map_dispatch(&self.straight, layouts, Scales::default());
        };
        let tiles = [columns.size, rows.size].map(|size| size.div_ceil(Self::SIDE));
        let mut arguments = Arguments::new(layouts);
        arguments.operand(0).output(0).ints([rows.size, columns.size]);
        arguments.ints([columns.strides[0], rows.strides[1]]).divisors(tiles).walk(&planes);
        let blocks = tiles[0] * tiles[1] * planes.count();
        Dispatch::grid(&self.transposing, [blocks, 1], &mut arguments)
    }
}
