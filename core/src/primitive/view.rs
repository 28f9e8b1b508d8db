use alloc::vec::Vec;

use super::Inference;
use crate::{
    Result, bail, ensure,
    facts::{Contents, Dim, Dims, Fact, Show, Symbols},
    tensor::{DType, Layout, PerAxis, Shape, Tensor, per_axis, resolve_axis},
};

/// A way to see one operand's elements without moving them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum View {
    /// The argument is the new shape, where -1 stands for what is left.
    Reshape {
        /// Whether 0 means zero rather than the operand's size along that axis.
        literal_zero: bool,
    },
    /// As [`Self::Reshape`] without `literal_zero`, where loading took the listed axes to get the
    /// very sizes in the argument. A 0 there that stands for another size is refused.
    CheckedReshape(PerAxis<usize>),
    /// Drops the axes of size 1 that the argument lists.
    Squeeze,
    /// Adds axes of size 1 at the places in the result that the argument lists.
    Unsqueeze,
    /// Axis `i` of the result is this list's `i`th axis of the operand.
    Transpose(PerAxis<usize>),
    /// Swaps two axes, whatever the rank.
    Swap(i64, i64),
    /// Broadcasts against the shape in the argument.
    Expand,
    /// The arguments are starts, ends, axes and steps, as for ONNX's Slice.
    Slice,
    /// The same bits as another type of the same size.
    Reinterpret(DType),
    /// The operand itself, which must have this rank.
    OfRank(usize),
    /// The operand itself, worked out in a segment that comes before the rest of its block, but for any
    /// last maps. Later plans then depend at most on its elements, and not on the shapes that those came from.
    Prologue,
}

/// The first element, and the number of them, that a slice keeps of an axis of `size`. `start` and
/// `end` are clamped to it, and `step` is not zero.
fn kept(size: usize, start: i64, end: i64, step: i64) -> (usize, usize) {
    let size = size as i64;
    let place = |at: i64, low, high| (if at < 0 { at + size } else { at }).min(high).max(low);
    let (start, reach) = if step > 0 {
        let start = place(start, 0, size);
        (start, place(end, 0, size) - start)
    } else {
        let start = place(start, 0, size - 1);
        (start, (start - place(end, -1, size - 1)).min(size))
    };
    (start as usize, (reach.max(0) as u64).div_ceil(step.unsigned_abs()) as usize)
}

impl View {
    /// The reshape of `operand` to `shape` in which 0 stands for the operand's size.
    ///
    /// A computed size may turn out to be 0, so little would follow from it. But where it is 0 only
    /// for an empty operand, a reshape that takes another size in its place nearly always fails.
    /// Such a size is taken at its word, which transformers need to fuse their residuals, and is
    /// checked when planning.
    pub(crate) fn copying_zeros(operand: &Fact, shape: &Fact, symbols: &mut Symbols) -> Self {
        let mut checked = PerAxis::new();
        if let (Some(source), Contents::Symbolic(requested)) = (&operand.dims, &shape.contents)
            && !requested.contains(&Dim::Fixed(-1))
        {
            let total = symbols.product(source.iter().copied());
            checked.extend((0..source.len().min(requested.len())).filter(|&axis| {
                let size = requested[axis];
                size.fixed().is_none()
                    && symbols.is_size(size)
                    && symbols.zero_implies_zero(size, total)
                    && !symbols.zero_implies_zero(size, source[axis])
            }));
        }
        match checked.is_empty() {
            true => Self::Reshape { literal_zero: false },
            false => Self::CheckedReshape(checked),
        }
    }

    pub(super) fn argument_count(&self) -> usize {
        match self {
            Self::Reshape { .. } | Self::CheckedReshape(_) => 1,
            Self::Squeeze | Self::Unsqueeze | Self::Expand => 1,
            Self::Slice => 4,
            Self::Transpose(_) | Self::Swap(..) | Self::Reinterpret(_) => 0,
            Self::OfRank(_) | Self::Prologue => 0,
        }
    }

    /// The result's layout, given the `shape` that the shape rule found for these `arguments`.
    /// `None` if the operand must first be made dense.
    pub fn apply(&self, operand: &Layout, arguments: &[Tensor], shape: &Shape) -> Option<Layout> {
        match self {
            Self::Reshape { .. } | Self::CheckedReshape(_) | Self::Squeeze | Self::Unsqueeze => {
                operand.reshaped(shape)
            }
            Self::Transpose(axes) => Some(operand.permuted(axes)),
            Self::Swap(a, b) => Some(operand.permuted(&swapped(*a, *b, operand.rank()).ok()?)),
            Self::Expand => Some(operand.broadcast(shape)),
            Self::Reinterpret(dtype) => Some(Layout { dtype: *dtype, ..operand.clone() }),
            Self::OfRank(_) | Self::Prologue => Some(operand.clone()),
            Self::Slice => {
                let [starts, ends, axes, steps] =
                    [0, 1, 2, 3].map(|at| arguments[at].to_vec::<i64>());
                (0..axes.len()).try_fold(operand.clone(), |view, at| {
                    let axis = resolve_axis(axes[at], view.rank()).ok()?;
                    let (start, count) = kept(view.shape[axis], starts[at], ends[at], steps[at]);
                    Some(view.sliced(axis, start, count, steps[at] as isize))
                })
            }
        }
    }

    pub(super) fn dims(&self, facts: &mut Inference) -> Result<Dims> {
        match self {
            Self::Reshape { literal_zero } => reshape(facts, *literal_zero, &[]),
            Self::CheckedReshape(axes) => reshape(facts, false, axes),
            Self::Squeeze => squeeze(facts),
            Self::Unsqueeze => unsqueeze(facts),
            Self::Transpose(axes) => {
                let dims = facts.dims_of_rank(0, axes.len())?;
                let is_permutation = (0..axes.len()).all(|axis| axes.contains(&axis));
                ensure!(is_permutation, InvalidModel, "{axes:?} is not an order of the axes");
                Ok(axes.iter().map(|&axis| dims[axis]).collect())
            }
            Self::Swap(a, b) => {
                let dims = facts.dims(0)?;
                Ok(swapped(*a, *b, dims.len())?.iter().map(|&axis| dims[axis]).collect())
            }
            Self::Expand => {
                let mut target = facts.elements(1)?;
                for dim in &mut target {
                    let negative = dim.fixed().is_some_and(|size| size < 0);
                    ensure!(!negative, BadInput, "cannot expand an axis to size {dim}");
                    if !facts.symbols.is_size(*dim) {
                        *dim = facts.symbols.any_size();
                    }
                }
                facts.broadcast(facts.dims(0)?, &target)
            }
            Self::Slice => slice(facts),
            Self::Reinterpret(_) | Self::Prologue => facts.dims(0).cloned(),
            Self::OfRank(rank) => facts.dims_of_rank(0, *rank),
        }
    }
}

fn swapped(a: i64, b: i64, rank: usize) -> Result<PerAxis<usize>> {
    let mut axes: PerAxis<usize> = (0..rank).collect();
    axes.swap(resolve_axis(a, rank)?, resolve_axis(b, rank)?);
    Ok(axes)
}

/// Resolves a list of axes, none of which may repeat.
pub(super) fn distinct_axes(axes: &[i64], rank: usize) -> Result<PerAxis<usize>> {
    let mut resolved = PerAxis::new();
    for &axis in axes {
        let position = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&position), BadInput, "axis {axis} is listed twice");
        resolved.extend([position]);
    }
    Ok(resolved)
}

fn reshape(facts: &mut Inference, literal_zero: bool, checked: &[usize]) -> Result<Dims> {
    let requested = facts.elements(1)?;
    let source = facts.inputs[0].dims.as_ref();
    let refusal = || {
        let from = Show(source.map_or(&[], |dims| dims));
        crate::error!(BadInput, "cannot reshape {from} to {}", Show(&requested))
    };
    let mut dims = per_axis(requested.iter().copied())?;
    let total = match source {
        Some(source) => facts.symbols.product(source.iter().copied()),
        None => facts.symbols.any_size(),
    };
    let mut remainder = None;
    for (axis, dim) in dims.iter_mut().enumerate() {
        *dim = match (*dim, source) {
            (Dim::Fixed(0), Some(source)) if !literal_zero => {
                *source.get(axis).ok_or_else(refusal)?
            }
            (Dim::Fixed(0), None) if !literal_zero => facts.symbols.any_size(),
            (Dim::Fixed(-1), _) if remainder.replace(axis).is_none() => Dim::Fixed(1),
            // A computed size may turn out to be 0, and then stands for the operand's.
            (size @ Dim::Symbol(_), source) if !literal_zero && facts.symbols.is_size(size) => {
                match source.map(|source| source.get(axis)) {
                    Some(Some(&own)) if !checked.contains(&axis) => {
                        facts.symbols.unless_zero(size, own)
                    }
                    Some(_) => size,
                    None => facts.symbols.any_size(),
                }
            }
            (size, _) if facts.symbols.is_size(size) => size,
            (Dim::Symbol(_), _) => facts.symbols.any_size(),
            (Dim::Fixed(_), _) => return Err(refusal()),
        };
    }
    let mut placed = facts.symbols.product(dims.iter().copied());
    if let Some(axis) = remainder {
        // As in ONNX Runtime, -1 beside a literal zero stands for what the other sizes leave over.
        let is_filled = |dim: &Dim| *dim != Dim::Fixed(0);
        let (whole, part) = match (source, total, placed) {
            (Some(source), Dim::Fixed(0), Dim::Fixed(0)) if literal_zero => (
                facts.symbols.product(source.iter().copied().filter(is_filled)),
                facts.symbols.product(dims.iter().copied().filter(is_filled)),
            ),
            _ => (total, placed),
        };
        let left = facts.symbols.div_exact(whole, part);
        match (left, whole, part) {
            (None, Dim::Fixed(_), Dim::Fixed(_)) => return Err(refusal()),
            _ => dims[axis] = left.unwrap_or_else(|| facts.symbols.any_size()),
        }
        placed = total;
    }
    if total.contradicts(placed) {
        return Err(refusal());
    }
    let is_replaced =
        |axis: &usize| checked.contains(axis) && dims[*axis].contradicts(requested[*axis]);
    match (0..dims.len()).find(is_replaced) {
        Some(axis) => bail!(
            Unsupported,
            "the computed 0 at axis {axis} of shape {} would stand for size {} of an empty tensor",
            Show(&requested),
            dims[axis]
        ),
        None => Ok(dims),
    }
}

fn squeeze(facts: &mut Inference) -> Result<Dims> {
    let dims = facts.dims(0)?;
    let axes = distinct_axes(&facts.integers(1)?, dims.len())?;
    if let Some(axis) = axes.iter().find(|&&axis| dims[axis].contradicts(Dim::Fixed(1))) {
        bail!(BadInput, "cannot drop axis {axis} of shape {}", Show(dims));
    }
    Ok((0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]).collect())
}

fn unsqueeze(facts: &mut Inference) -> Result<Dims> {
    let (dims, axes) = (facts.dims(0)?, facts.integers(1)?);
    let mut result = per_axis((0..dims.len() + axes.len()).map(|_| Dim::Fixed(1)))?;
    let axes = distinct_axes(&axes, result.len())?;
    for (axis, &dim) in (0..result.len()).filter(|axis| !axes.contains(axis)).zip(dims) {
        result[axis] = dim;
    }
    Ok(result)
}

fn slice(facts: &mut Inference) -> Result<Dims> {
    let mut dims = facts.dims(0)?.clone();
    if facts.constant(3).is_err() {
        return facts.any_dims(dims.len());
    }
    let axes = distinct_axes(&facts.integers(3)?, dims.len())?;
    let bounds = [1, 2, 4].map(|input| facts.elements(input));
    let [Ok(starts), Ok(ends), Ok(steps)]: [Result<Vec<Dim>>; 3] = bounds else {
        axes.iter().for_each(|&axis| dims[axis] = facts.symbols.any_size());
        return Ok(dims);
    };
    let same_lengths = [&starts, &ends, &steps].iter().all(|list| list.len() == axes.len());
    ensure!(same_lengths, BadInput, "a slice's starts, ends, axes and steps differ in length");
    for (at, &axis) in axes.iter().enumerate() {
        let size = dims[axis];
        dims[axis] = match (size.size(), starts[at], ends[at], steps[at]) {
            (.., Dim::Fixed(0)) => bail!(BadInput, "a slice's step is zero"),
            (Some(size), Dim::Fixed(start), Dim::Fixed(end), Dim::Fixed(step)) => {
                kept(size, start, end, step).1.into()
            }
            (_, Dim::Fixed(0), Dim::Fixed(i64::MAX), Dim::Fixed(1)) => size,
            (_, Dim::Fixed(0), end, Dim::Fixed(1)) if end == size => size,
            _ => facts.symbols.any_size(),
        };
    }
    Ok(dims)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_clamp_to_the_axis() {
        assert_eq!(kept(5, 1, i64::MAX, 2), (1, 2));
        assert_eq!(kept(5, -1, i64::MIN, -1), (4, 5));
        assert_eq!(kept(5, 9, 2, i64::MIN), (4, 1));
        assert_eq!(kept(5, 3, 1, 1).1, 0);
        assert_eq!(kept(0, -1, i64::MIN, -1).1, 0);
    }
}
