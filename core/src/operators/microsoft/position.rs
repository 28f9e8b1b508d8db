//! What tells attention how far apart its tokens are.

use alloc::{vec, vec::Vec};

use super::packed::Packing;
use crate::{
    Result, bail, ensure,
    graph::{Like, Var},
    operators::{Op, attention::rotated, common::END},
    primitive::{Binary, Indexing, Primitive, Unary},
    tensor::DType,
};

fn refuse_packed_batches(op: &Op) -> Result<()> {
    let is_packed = op.flag("is_packed_batching", false)?;
    ensure!(!is_packed, Unsupported, "packed batches are not supported");
    Ok(())
}

pub fn rotary_embedding(op: Op) -> Result<Var> {
    refuse_packed_batches(&op)?;
    ensure!(op.float("scale", 1.0)? == 1.0, Unsupported, "`scale` is not supported");
    let (x, mut positions) = (op.input(0)?, op.indices(1)?.cast(DType::I64));
    if op.input(1)?.known_rank()? < 2 {
        positions = (x.dim(-2).iota() + positions.reshape([1])).unsqueeze([0]);
    }
    rotated(&op, [op.input(2)?, op.input(3)?], Some(positions))
}

/// M-RoPE: a token has a time, a row and a column, and each pair is turned by one of them.
pub fn multimodal_rotary_embedding(op: Op) -> Result<Var> {
    refuse_packed_batches(&op)?;
    let Some(&[times @ 0..=END, rows @ 0..=END, columns @ 0..=END]) = op.ints("mrope_section")?
    else {
        bail!(InvalidModel, "`mrope_section` must be three sizes");
    };
    let tables = [op.floats(2)?.of_rank(2), op.floats(3)?.of_rank(2)];
    let count = times.saturating_add(rows).saturating_add(columns);
    let pairs = tables[0].dim(1).iota().reshape([count]);
    let coordinate = match op.int("mrope_layout", 0)? {
        0 => {
            (!pairs.less(times)).cast(DType::I64) + (!pairs.less(count - columns)).cast(DType::I64)
        }
        1 => {
            let turn = pairs.binary(Binary::Mod, 3);
            (pairs / 3).less([times, rows, columns].like(pairs).gather(turn, 0)).select(turn, 0)
        }
        layout => bail!(InvalidModel, "`mrope_layout` must be 0 or 1, not {layout}"),
    };
    let positions = op.indices(1)?.of_rank(3).gather(coordinate, 0).transpose(&[1, 2, 0]);
    let (by_token, scale) = (positions.flattened(2), op.float("scale", 1.0)?);
    let angles = tables.map(|table| {
        table
            .apply(Primitive::Gather(Indexing::Elements(0)), &[by_token])
            .reshape(positions.shape())
            .scaled(scale)
    });
    rotated(&op, angles, None)
}

/// Turns queries and keys, each of which is also given with its halves swapped and one negated.
pub fn gemma_rotary_embedding(op: Op) -> Result<Vec<Var>> {
    let (angles, dtype) = (op.floats(0)?.unsqueeze([1]), op.floats(1)?.dtype());
    let [cos, sin] = [Unary::Cos, Unary::Sin].map(|function| angles.unary(function).cast(dtype));
    Ok(vec![op.input(1)? * cos + op.input(2)? * sin, op.input(3)? * cos + op.input(4)? * sin])
}

/// T5's bias. Near keys have a bucket each, and far ones share buckets of growing width.
pub fn relative_bias(op: Op) -> Result<Var> {
    let table = op.floats(0)?.of_rank(2);
    // The shape says `[buckets, heads]`, and the elements lie the other way round.
    let by_head = table.reshape(table.shape().reversed(0));
    let ahead = op.list(2)?.iota() - op.list(1)?.iota().unsqueeze([1]);
    let (buckets, distance, first) = if op.flag("is_bidirectional", false)? {
        let half = table.dim(0) / 2;
        (half, ahead.unary(Unary::Abs), ahead.greater(0).select(half, 0))
    } else {
        (table.dim(0), (-ahead).max(0), 0.like(ahead))
    };
    let (near, farthest) = (buckets / 2, op.positive("max_distance")?.like(buckets));
    let [here, there] = [distance, farthest]
        .map(|x| (x.max(near).cast(DType::F32) / near.cast(DType::F32)).unary(Unary::Log));
    let far = near + (here / there * (buckets - near).cast(DType::F32)).cast(DType::I64);
    let bucket = first + distance.less(near).select(distance, far.min(buckets - 1));
    Ok(by_head.gather(bucket, 1).unsqueeze([0]))
}

/// WavLM's bias, which each query scales by two gates of its own.
pub fn gated_relative_bias(op: Op) -> Result<Var> {
    let queries = op.floats(0)? + op.input(1)?;
    let padded = op.optional(6).map(|offsets| Packing::new(queries, offsets).padded(queries));
    let heads = padded.unwrap_or(queries).split_heads(op.positive("num_heads")?);
    let terms = heads.matmul(op.input(3)?) + op.input(4)?;
    let halves = terms.reshape_axis(3, &[[2].like(terms), terms.dim(3) / 2]);
    let gates = halves.sum([4], false).unary(Unary::Sigmoid);
    let [update, reset] = [0, 1].map(|at| gates.slice(3, [at], [at + 1]));
    Ok((update * (reset * op.input(5)? - 1) + 2) * op.input(2)?)
}
