//! The sizes of each primitive's outputs. A rule also checks all that its kernels assume of shapes.

use alloc::{vec, vec::Vec};

use super::{
    Attention, GridSample, Indexing, Inference, PadMode, Primitive, ReduceOp, view::distinct_axes,
};
use crate::{
    Result, bail, ensure, error,
    facts::{Dim, Dims, Fact, Show},
    tensor::{PerAxis, Tensor, per_axis, resolve_axis},
};

impl Primitive {
    /// The sizes of each output. Those of control flow come from its blocks instead.
    pub fn output_dims(&self, facts: &mut Inference) -> Result<Vec<Dims>> {
        Ok(vec![match self {
            Self::View(view) => view.dims(facts)?,
            Self::Shape => match facts.inputs[0].rank() {
                Some(rank) => per_axis([rank.into()])?,
                None => facts.any_dims(1)?,
            },
            Self::Concat { axis } => concat(facts, *axis)?,
            Self::Copy => facts.dims(0)?.clone(),
            Self::Map(_) => (0..facts.inputs.len())
                .try_fold(Dims::new(), |dims, input| facts.broadcast(&dims, facts.dims(input)?))?,
            Self::Iota => iota(facts, 0)?,
            Self::Progression => iota(facts, 2)?,
            Self::MatMul => matmul(facts, facts.dims(0)?, facts.dims(1)?)?,
            Self::GroupedMatMul { groups } => grouped_matmul(facts, *groups)?,
            Self::Conv(conv) => conv.dims(facts)?,
            Self::Pool(pool) => pool.dims(facts)?,
            Self::Reduce { op, keep_axes } => reduce(facts, *op, *keep_axes)?,
            Self::Normalize { axis, .. } | Self::Softmax { axis, .. } => along(facts, *axis)?,
            Self::Attention(attributes) => attention(facts, attributes)?,
            Self::Recurrent(recurrent) => recurrent.dims(facts)?,
            Self::Rotate { .. } => facts.dims_of_rank(0, 4)?,
            Self::Triangles => triangles(facts)?,
            Self::Either => facts.dims(1).or(facts.dims(0))?.clone(),
            Self::Pad(mode) => pad(facts, *mode)?,
            Self::Gather(indexing) => gather(facts, *indexing)?,
            Self::Scatter { indexing, .. } => scatter(facts, *indexing)?,
            Self::Append => append(facts)?,
            Self::Resize(resize) => resize.dims(facts)?,
            Self::GridSample(_) => GridSample::dims(facts)?,
            Self::RegionPool(pool) => pool.dims(facts)?,
            Self::PrefixSum { .. } => prefix_sum(facts)?,
            Self::TopK { axis, .. } => return top_k(facts, *axis),
            Self::NonZero => return Ok(vec![facts.dims_of_rank(0, 1)?, [Dim::Fixed(1)].into()]),
            Self::Nms => nms(facts)?,
            Self::Fourier => fourier(facts.dims(0)?)?,
            Self::Determinant => determinant(facts.dims(0)?)?,
            Self::Nonce => facts.dims_of_rank(0, 0)?,
            Self::Random(_) => facts.dims_of_rank(0, 0).and_then(|_| facts.sizes(1))?,
            Self::Frame(frame) => frame.dims(facts)?,
            #[cfg(feature = "classical")]
            Self::Classical(step) => return step.output_dims(facts),
            Self::Sequence(op) => return op.output_dims(facts),
            Self::If | Self::Loop => bail!(Unsupported, "control flow has no shape rule"),
        }])
    }
}

/// The sizes of an operand that must have `axis`.
fn along(facts: &Inference, axis: i64) -> Result<Dims> {
    let dims = facts.dims(0)?;
    resolve_axis(axis, dims.len())?;
    Ok(dims.clone())
}

fn prefix_sum(facts: &mut Inference) -> Result<Dims> {
    match facts.constant(1).is_ok().then(|| facts.element(1)).transpose()? {
        Some(Dim::Fixed(axis)) => along(facts, axis),
        _ => facts.dims(0).cloned(),
    }
}

fn fourier(dims: &Dims) -> Result<Dims> {
    let is_signal =
        matches!(dims[..], [.., _, parts] if matches!(parts.size(), None | Some(1 | 2)));
    ensure!(is_signal, BadInput, "shape {} is not that of a real or complex signal", Show(dims));
    per_axis(dims[..dims.len() - 1].iter().copied().chain([Dim::Fixed(2)]))
}

fn determinant(dims: &[Dim]) -> Result<Dims> {
    let is_square = matches!(*dims, [.., rows, columns] if !rows.contradicts(columns));
    ensure!(is_square, BadInput, "shape {} is not that of square matrices", Show(dims));
    per_axis(dims[..dims.len() - 2].iter().copied())
}

fn agree(a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| !a.contradicts(*b))
}

/// As in ONNX Runtime and PyTorch, a part that adds nothing along the axis need not be like the
/// others, and an empty vector need not even have their rank.
fn concat(facts: &mut Inference, axis: i64) -> Result<Dims> {
    let may_be_empty = |input: &Fact| input.size(0).is_none_or(|size| size == 0);
    let is_stray = |input: &Fact| input.rank() == Some(1) && may_be_empty(input);
    let rank = match facts.inputs.iter().filter(|it| !is_stray(it)).find_map(|it| it.rank()) {
        Some(rank) => rank,
        None => (0..facts.inputs.len()).try_fold(1, |one, at| facts.dims(at).map(|_| one))?,
    };
    let axis = resolve_axis(axis, rank)?;
    let mut parts = Vec::with_capacity(facts.inputs.len());
    for input in (0..facts.inputs.len()).filter(|&at| rank == 1 || !is_stray(facts.inputs[at])) {
        parts.push(facts.dims_of_rank(input, rank)?);
    }
    let length = parts.iter().fold(Dim::Fixed(0), |sum, part| facts.symbols.add(sum, part[axis]));
    let is_filled = |part: &Dims| matches!(part[axis], Dim::Fixed(1..));
    let has_filled = parts.iter().any(is_filled);
    if has_filled {
        parts.retain(is_filled);
    }
    let mut joined = parts[0].clone();
    for (part, at) in parts.iter().flat_map(|part| (0..rank).map(move |at| (part, at))) {
        match part[at] {
            size if at == axis || size == joined[at] => {}
            size if has_filled && size.contradicts(joined[at]) => {
                bail!(
                    BadInput,
                    "cannot join {} and {} along axis {axis}",
                    Show(&joined),
                    Show(part)
                )
            }
            size @ Dim::Fixed(_) if has_filled => joined[at] = size,
            // Only a run knows which of the parts is the first to add something.
            _ if !has_filled && length != Dim::Fixed(0) => joined[at] = facts.symbols.any_size(),
            _ => {}
        }
    }
    joined[axis] = length;
    Ok(joined)
}

fn iota(facts: &mut Inference, length: usize) -> Result<Dims> {
    per_axis([match facts.element(length) {
        Ok(Dim::Fixed(length)) => Dim::Fixed(length.max(0)),
        Ok(length) if facts.symbols.is_size(length) => length,
        Err(error) if facts.constant(length).is_ok() => return Err(error),
        _ => facts.symbols.any_size(),
    }])
}

fn matmul(facts: &mut Inference, a: &[Dim], b: &[Dim]) -> Result<Dims> {
    match (a, b) {
        ([a_batch @ .., m, k], [b_batch @ .., b_k, n]) if !k.contradicts(*b_k) => {
            per_axis(facts.broadcast(a_batch, b_batch)?.into_iter().chain([*m, *n]))
        }
        _ => bail!(BadInput, "cannot multiply matrices of shapes {} and {}", Show(a), Show(b)),
    }
}

fn grouped_matmul(facts: &mut Inference, groups: usize) -> Result<Dims> {
    let (rows, matrices) = (facts.dims_of_rank(0, 2)?, facts.dims_of_rank(1, 2)?);
    let (mut dims, chosen) = (matmul(facts, &rows, &matrices)?, facts.dims_of_rank(2, 1)?);
    let divides = groups > 0 && dims[1].size().is_none_or(|all| all.is_multiple_of(groups));
    ensure!(divides, BadInput, "shape {} is not that of {groups} matrices", Show(&matrices));
    ensure!(agree(&chosen, &rows[..1]), BadInput, "each row must choose one matrix");
    dims[1] = facts.symbols.div_floor(dims[1], groups as i64);
    Ok(dims)
}

fn attention(facts: &mut Inference, attention: &Attention) -> Result<Dims> {
    let mut keys = facts.dims(1)?.clone();
    if let [.., length, head_size] = &mut *keys {
        core::mem::swap(length, head_size);
    }
    let mut scores = matmul(facts, facts.dims(0)?, &keys)?;
    for operand in Attention::FIRST_OPTIONAL..facts.inputs.len() {
        let mask = facts.dims(operand)?;
        let is_by_query = mask.last().is_none_or(|size| !size.contradicts(Dim::Fixed(1)));
        let is_mask = attention.mask(facts.inputs.len()) == Some(operand);
        ensure!(is_mask || is_by_query, BadInput, "shape {} is not one number a query", Show(mask));
        let masked = facts.broadcast(&scores, mask)?;
        let fits = !masked[masked.len() - 1].contradicts(scores[scores.len() - 1]);
        ensure!(fits, BadInput, "mask {} is larger than scores {}", Show(mask), Show(&scores));
        scores = masked;
    }
    matmul(facts, &scores, facts.dims(2)?)
}

/// Which axes a [`Primitive::Reduce`] reduces, given its argument.
pub fn reduced_axes(axes: &Tensor, rank: usize) -> Result<PerAxis<bool>> {
    let mut reduced: PerAxis<bool> = (0..rank).map(|_| false).collect();
    for axis in axes.to_vec() {
        reduced[resolve_axis(axis, rank)?] = true;
    }
    Ok(reduced)
}

fn reduce(facts: &mut Inference, op: ReduceOp, keep_axes: bool) -> Result<Dims> {
    let dims = facts.dims(0)?;
    if keep_axes && facts.constant(1).is_err() {
        return facts.any_dims(dims.len());
    }
    facts.integers(1)?;
    let axes = dims.iter().zip(reduced_axes(facts.constant(1)?, dims.len())?);
    if matches!(op, ReduceOp::ArgMax { .. } | ReduceOp::ArgMin { .. }) {
        let is_empty = axes.clone().any(|(&dim, reduced)| reduced && dim == Dim::Fixed(0));
        ensure!(!is_empty, BadInput, "an empty axis has no largest or smallest element");
    }
    let kept = axes.filter(|&(_, reduced)| keep_axes || !reduced);
    Ok(kept.map(|(&dim, reduced)| if reduced { Dim::Fixed(1) } else { dim }).collect())
}

/// The amounts that a [`Primitive::Pad`] adds before and after every axis, given its arguments.
pub fn pad_amounts(arguments: &[Tensor], rank: usize) -> Result<PerAxis<(i64, i64)>> {
    let (amounts, axes) =
        (arguments[0].to_vec::<i64>(), distinct_axes(&arguments[1].to_vec(), rank)?);
    let mut pads: PerAxis<_> = (0..rank).map(|_| (0, 0)).collect();
    for (at, &axis) in axes.iter().enumerate() {
        pads[axis] = (amounts[at], amounts[at + axes.len()]);
    }
    Ok(pads)
}

fn pad(facts: &mut Inference, mode: PadMode) -> Result<Dims> {
    let mut dims = facts.dims(0)?.clone();
    if facts.constant(3).is_err() || facts.inputs[2].count().is_none() {
        return facts.any_dims(dims.len());
    }
    let (amounts, axes) = (facts.elements(2)?, distinct_axes(&facts.integers(3)?, dims.len())?);
    let (expected, found) = (2 * axes.len(), amounts.len());
    ensure!(found == expected, BadInput, "expected {expected} padding amounts, found {found}");
    let fills = facts.inputs[1].count().unwrap_or(1);
    ensure!(fills == 1, BadInput, "the fill value is not one number");
    for (at, &axis) in axes.iter().enumerate() {
        let added = facts.symbols.add(amounts[at], amounts[at + axes.len()]);
        let has_source =
            mode == PadMode::Constant || dims[axis] != Dim::Fixed(0) || added == Dim::Fixed(0);
        ensure!(has_source, BadInput, "an empty axis can only be padded with a constant");
        let size = facts.symbols.add(dims[axis], added);
        dims[axis] = facts.symbols.as_size(size);
    }
    Ok(dims)
}

fn gather(facts: &mut Inference, indexing: Indexing) -> Result<Dims> {
    let (data, indices) = (facts.dims(0)?, facts.dims(1)?);
    let misfit = || {
        let (indices, data) = (Show(indices), Show(data));
        error!(BadInput, "indices of shape {indices} do not fit data of shape {data}")
    };
    match indexing {
        Indexing::Slices(axis) => {
            let axis = resolve_axis(axis, data.len())?;
            per_axis(data[..axis].iter().chain(indices).chain(&data[axis + 1..]).copied())
        }
        Indexing::Elements(axis) => {
            let axis = resolve_axis(axis, data.len())?;
            let overhangs = |at: usize| matches!((indices[at], data[at]), (Dim::Fixed(a), Dim::Fixed(b)) if a > b);
            let fits = indices.len() == data.len()
                && !(0..data.len()).any(|at| at != axis && overhangs(at));
            fits.then(|| indices.clone()).ok_or_else(misfit)
        }
        Indexing::Coordinates(batch_axes) => {
            let (coordinates, outer) = indices.split_last().ok_or_else(misfit)?;
            let addressed = coordinates.size().and_then(|count| count.checked_add(batch_axes));
            let inner = addressed.and_then(|addressed| data.get(addressed..)).ok_or_else(misfit)?;
            let fits =
                outer.get(..batch_axes).is_some_and(|batch| agree(batch, &data[..batch_axes]));
            if fits { per_axis(outer.iter().chain(inner).copied()) } else { Err(misfit()) }
        }
    }
}

fn scatter(facts: &mut Inference, indexing: Indexing) -> Result<Dims> {
    let dims = facts.dims(0)?.clone();
    if facts.inputs.iter().all(|input| input.count().is_some()) {
        let (expected, found) = (gather(facts, indexing)?, facts.dims(2)?);
        let (fits, expected) = (agree(&expected, found), Show(&expected));
        ensure!(fits, BadInput, "expected updates of shape {expected}, found {}", Show(found));
    }
    Ok(dims)
}

fn append(facts: &mut Inference) -> Result<Dims> {
    let (cache, mut dims) = (facts.dims_of_rank(0, 4)?, facts.dims_of_rank(1, 4)?);
    let fits = agree(&cache[..2], &dims[..2]) && agree(&cache[3..], &dims[3..]);
    ensure!(fits, BadInput, "rows {} do not fit a cache of shape {}", Show(&dims), Show(&cache));
    for operand in [2, 3] {
        let counts = facts.dims_of_rank(operand, 1)?;
        ensure!(agree(&counts, &dims[..1]), BadInput, "each sequence must have one length");
    }
    dims[2] = iota(facts, 4)?[0];
    Ok(dims)
}

fn top_k(facts: &mut Inference, axis: i64) -> Result<Vec<Dims>> {
    let mut dims = facts.dims(0)?.clone();
    let axis = resolve_axis(axis, dims.len())?;
    let count = count(facts, 1)?;
    let fits = count.fixed().is_none_or(|count| {
        count >= 0 && dims[axis].fixed().is_none_or(|available| count <= available)
    });
    ensure!(fits, BadInput, "cannot take {count} elements from an axis of size {}", dims[axis]);
    dims[axis] = facts.symbols.as_size(count);
    Ok(vec![dims.clone(), dims])
}

fn nms(facts: &mut Inference) -> Result<Dims> {
    let (boxes, mut scores) = (facts.dims_of_rank(0, 3)?, facts.dims_of_rank(1, 3)?);
    let expected = [scores[0], scores[2], Dim::Fixed(4)];
    let fits = boxes.iter().zip(expected).all(|(found, expected)| !found.contradicts(expected));
    ensure!(fits, BadInput, "boxes {} do not fit scores {}", Show(&boxes), Show(&scores));
    let [overlaps, thresholds] = [2, 3].map(|input| facts.inputs[input].count().unwrap_or(1));
    ensure!(overlaps == 1 && thresholds <= 1, BadInput, "a threshold is not one number");
    scores[2] = match (count(facts, 4)?, scores[2]) {
        (Dim::Fixed(limit), Dim::Fixed(boxes)) => Dim::Fixed(limit.min(boxes).max(0)),
        _ => facts.symbols.any_size(),
    };
    Ok(scores)
}

/// The only element of an argument, of which even the shape may be unknown.
fn count(facts: &mut Inference, input: usize) -> Result<Dim> {
    match facts.inputs[input].count() {
        Some(_) => facts.element(input),
        None => Ok(facts.symbols.any_size()),
    }
}

fn triangles(facts: &mut Inference) -> Result<Dims> {
    let filters = match facts.dims_of_rank(0, 1)?[0].fixed() {
        Some(corners) => Dim::Fixed((corners - 2).max(0)),
        None => facts.any_dims(1)?[0],
    };
    per_axis([facts.sizes(1)?[0], filters])
}
