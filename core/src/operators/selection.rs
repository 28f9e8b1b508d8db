//! Operators that pick elements by their values.

use alloc::{vec, vec::Vec};

use super::{Op, common::END};
use crate::{
    Result,
    graph::{Like, LoopStep, Var},
    primitive::{Binary, Primitive, ReduceOp},
    tensor::DType,
};

pub fn top_k(op: Op) -> Result<Vec<Var>> {
    let count = op.required_list("k", 1)?;
    let primitive =
        Primitive::TopK { axis: op.int("axis", -1)?, largest: op.flag("largest", true)? };
    Ok(op.builder.apply_many(primitive, &[op.input(0)?, count]))
}

pub fn non_zero(op: Op) -> Result<Var> {
    let x = op.input(0)?;
    Ok(unravel(true_positions(x), x.shape()))
}

pub fn compress(op: Op) -> Result<Var> {
    let (x, axis) = flattened_unless_axis(&op)?;
    let condition = op.input(1)?.reshape([-1]).slice(0, [0], x.dim(axis));
    Ok(x.gather(true_positions(condition), axis))
}

pub fn non_max_suppression(op: Op) -> Result<Var> {
    let mut boxes = op.floats(0)?.cast(DType::F32);
    if op.flag("center_point_box", false)? {
        // A box of a negative size overlaps nothing.
        let (centers, reach) = (boxes.slice(2, [0], [2]), boxes.slice(2, [2], [END]).max(0) * 0.5);
        boxes = op.builder.concat(&[centers - reach, centers + reach], 2);
    }
    let setting = |at, dtype, default: f64| {
        op.non_empty(at).map_or_else(|| op.builder.scalar(dtype, default), |x| x.cast(dtype))
    };
    let scores = op.floats(1)?.cast(DType::F32);
    let (scores, threshold) = match op.non_empty(4) {
        Some(threshold) => (scores, threshold.cast(DType::F32)),
        // Every box then takes part. One scored NaN comes last, so that it suppresses no other.
        None => (
            scores.equals(scores).select(scores, f32::NEG_INFINITY),
            op.builder.integers(&[]).cast(DType::F32),
        ),
    };
    let others = [scores, setting(3, DType::F32, 0.0), threshold, setting(2, DType::I64, 0.0)];
    let kept = boxes.apply(Primitive::Nms, &others);
    let slots = true_positions(kept.greater(-1));
    let classes = unravel(slots / kept.dim(2), kept.dims(0, 2)).swap(0, 1);
    Ok(op.builder.concat(&[classes, kept.reshape([-1, 1]).gather(slots, 0)], 1))
}

/// Sorts the slices, and takes each one that differs from the one before.
pub fn unique(op: Op) -> Result<Vec<Var>> {
    let (x, axis) = flattened_unless_axis(&op)?;
    let (count, outer) = (x.dim(axis), x.dims(0, axis).product());
    let inner = x.dims_after(axis).product();
    let rows = x.reshape_to(&[outer, count, inner]).swap(0, 1).reshape_to(&[count, outer * inner]);
    let order = sorting_order(rows)?;

    let previous = order.gather((count.iota() - 1).max(0), 0);
    let differs = !rows.gather(order, 0).equals(rows.gather(previous, 0));
    let is_first = differs.reduce(ReduceOp::Max, [1], false) | count.iota().equals(0);
    let starts = true_positions(is_first);
    let mut firsts = order.gather(starts, 0);
    let mut counts = op.builder.concat(&[starts.slice(0, [1], [END]), count], 0) - starts;
    let groups = is_first.cast(DType::I64).running_sum(0) - 1;
    let mut inverse = groups.gather(argsort(order), 0);
    if !op.flag("sorted", true)? {
        let appearance = argsort(firsts);
        [firsts, counts] = [firsts, counts].map(|list| list.gather(appearance, 0));
        inverse = argsort(appearance).gather(inverse, 0);
    }
    Ok(vec![x.gather(firsts, axis), firsts, inverse, counts])
}

/// The order that sorts the rows of a matrix: a stable sort by each column, from the last on.
fn sorting_order(rows: Var) -> Result<Var> {
    if rows.size(1) == Some(1) {
        return Ok(argsort(rows.squeeze([1])));
    }
    let (builder, columns) = (rows.builder(), rows.dim(1).squeeze([0]));
    let always = builder.scalar(DType::Bool, true);
    let sorted = builder.repeat(columns, always, &[rows.dim(0).iota()], |trip, order| {
        let keys = rows.gather(columns - 1 - trip, 1).gather(order[0], 0);
        let carried = vec![order[0].gather(argsort(keys), 0)];
        Ok(LoopStep { go_on: always, carried, stacked: Vec::new() })
    })?;
    Ok(sorted[0])
}

fn argsort(vector: Var) -> Var {
    let sort = Primitive::TopK { axis: 0, largest: false };
    vector.builder().apply_many(sort, &[vector, vector.dim(0)])[1]
}

fn flattened_unless_axis<'g>(op: &Op<'g>) -> Result<(Var<'g>, i64)> {
    let x = op.input(0)?;
    Ok(op.maybe_int("axis")?.map_or_else(|| (x.reshape([-1]), 0), |axis| (x, axis)))
}

/// The row-major positions of the elements that are not zero.
pub fn true_positions(x: Var) -> Var {
    let found = x.builder().apply_many(Primitive::NonZero, &[x.cast(DType::Bool).reshape([-1])]);
    found[0].slice(0, [0], found[1])
}

/// The coordinates of row-major `positions` in a tensor of `shape`, with a row for each axis.
pub fn unravel<'g>(positions: Var<'g>, shape: Var<'g>) -> Var<'g> {
    let later_sizes = Primitive::PrefixSum { op: Binary::Mul, exclusive: true, reverse: true };
    let strides = shape.apply(later_sizes, &[[0].like(shape)]);
    (positions / strides.unsqueeze([1])).binary(Binary::Rem, shape.unsqueeze([1]))
}
