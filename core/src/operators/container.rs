//! Operators on sequences and optionals.

use alloc::vec::Vec;

use super::{
    Op,
    common::{checked, declared_sizes},
    item::Item,
    sequence::Sequence,
};
use crate::{
    Result, bail,
    graph::{Builder, Like, Var},
    onnx::{Attribute, Type},
    tensor::DType,
};

/// The longest sequence that is written out at load, when a tensor is split or a graph mapped.
const MAX_LISTED: usize = 1024;

pub fn empty(op: Op) -> Result<Item> {
    let dtype = op.dtype("dtype")?.unwrap_or(DType::F32);
    Ok(Item::Sequence(Sequence::new(op.builder, dtype, Vec::new())))
}

pub fn construct(op: Op) -> Result<Item> {
    Ok(Item::Sequence(Sequence::new(op.builder, op.input(0)?.dtype(), op.variadic()?)))
}

pub fn length(op: Op) -> Result<Item> {
    Ok(Item::Tensor(op.item(0)?.sequence()?.length()))
}

pub fn at(op: Op) -> Result<Item> {
    Ok(Item::Tensor(op.item(0)?.sequence()?.at(op.indices(1)?)))
}

pub fn insert(op: Op) -> Result<Item> {
    let (sequence, tensor) = (op.item(0)?.sequence()?, op.input(1)?);
    let position = op.optional(2).map(|_| op.indices(2)).transpose()?;
    Ok(Item::Sequence(sequence.inserted(position, tensor)))
}

pub fn erase(op: Op) -> Result<Item> {
    let position =
        if op.optional(1).is_some() { op.indices(1)? } else { op.builder.integers(&[-1]) };
    Ok(Item::Sequence(op.item(0)?.sequence()?.erased(position)))
}

pub fn concat(op: Op) -> Result<Item> {
    let (axis, is_new) = (op.required("axis", Op::maybe_int)?, op.flag("new_axis", false)?);
    let sequence = op.item(0)?.sequence()?;
    Ok(Item::Tensor(if is_new { sequence.stacked(axis) } else { sequence.joined(axis) }))
}

pub fn split<'g>(op: Op<'g>) -> Result<Item<'g>> {
    let (x, axis) = (op.input(0)?, op.int("axis", 0)?);
    // PyTorch exports `unbind` with a scalar length of 1, and counts on the axis being dropped.
    let is_one =
        |length: Var| length.rank() == Some(0) && length.item().is_some_and(|n| n.to_i64() == 1);
    let takes_slices = op.optional(1).is_none_or(is_one);
    let drops_axis = takes_slices && !op.flag("keepdims", true)?;
    if takes_slices && x.size(axis).is_none_or(|size| size > MAX_LISTED) {
        return Ok(Item::Sequence(Sequence::unstacked(x, axis, !drops_axis)));
    }
    let size = x.dim(axis);
    let lengths = match op.optional(1) {
        Some(split) => part_lengths(split, size)?,
        None => 1.like(size).expand(size),
    };
    // Refuses lengths that do not add up, which slices would clamp.
    let x = x.reshape_axis(axis, &[lengths.sum([0], true)]);
    let Some(count) = lengths.size(0).filter(|&count| count <= MAX_LISTED) else {
        return Ok(Item::Sequence(Sequence::split(x, axis, lengths)));
    };
    let ends = lengths.running_sum(0);
    let part = |at: i64| {
        let part = x.slice(axis, (ends - lengths).gather([at], 0), ends.gather([at], 0));
        if drops_axis { part.squeeze([axis]) } else { part }
    };
    Ok(Item::Sequence(Sequence::new(op.builder, x.dtype(), (0..count as i64).map(part).collect())))
}

/// The length of each part of an axis of this `size`. `split` lists them, or is a scalar for all but
/// the last.
fn part_lengths<'g>(split: Var<'g>, size: Var<'g>) -> Result<Var<'g>> {
    let (is_list, split) = (split.known_rank()? > 0, split.cast(DType::I64));
    if is_list {
        return Ok(checked(split, !split.less(0), "`split` must not be negative"));
    }
    let length = checked(split, split.greater(0), "`split` must be positive");
    Ok((size - ((size + length - 1) / length).iota() * length).min(length))
}

pub fn map<'g>(op: Op<'g>) -> Result<Vec<Item<'g>>> {
    let body = op.graph("body")?;
    let inputs = op.items_from(0)?;
    let apply = |position: Var<'g>| {
        let pick = |input: &Item<'g>| match input {
            Item::Sequence(sequence) => Item::Tensor(sequence.at(position)),
            _ => input.clone(),
        };
        let results = op.lower(body, inputs.iter().map(pick).collect(), Some(position))?;
        results.iter().map(Item::tensor).collect::<Result<Vec<_>>>()
    };
    let length = op.item(0)?.sequence()?.length();
    let dtypes = op.builder.result_types(|| apply(0.like(length)))?;
    generate(length, &dtypes, apply)
}

/// Sequences of `length` tensors, which `make` gives for each position.
fn generate<'g>(
    length: Var<'g>,
    dtypes: &[DType],
    mut make: impl FnMut(Var<'g>) -> Result<Vec<Var<'g>>>,
) -> Result<Vec<Item<'g>>> {
    let Some(count) = length.item().map(|n| n.to_i64()).filter(|&n| n <= MAX_LISTED as i64) else {
        let sequences = Sequence::collect(length, dtypes, make)?;
        return Ok(sequences.into_iter().map(Item::Sequence).collect());
    };
    let rows = (0..count).map(|at| make(at.like(length))).collect::<Result<Vec<_>>>()?;
    let column = |(at, &dtype): (usize, _)| {
        let tensors = rows.iter().map(|row| row[at]).collect();
        Item::Sequence(Sequence::new(length.builder(), dtype, tensors))
    };
    Ok(dtypes.iter().enumerate().map(column).collect())
}

pub fn optional(op: Op) -> Result<Item> {
    let flag = |present: bool| op.builder.scalar(DType::Bool, present);
    if let Some(content) = op.maybe_item(0) {
        return Ok(content.optional(flag(true)));
    }
    let declared = op.read("type", "a type", |attribute| match attribute {
        Attribute::Type(declared) => Some(declared),
        _ => None,
    })?;
    let Some(declared) = declared else { bail!(InvalidModel, "an empty optional has no type") };
    Ok(placeholder(op.builder, declared)?.optional(flag(false)))
}

/// Something of the `declared` type that takes no memory.
pub fn placeholder<'g>(builder: &'g Builder, declared: &Type) -> Result<Item<'g>> {
    Ok(match declared {
        Type::Tensor { dtype: Some(dtype), dims } => {
            let shape = declared_sizes(dims.as_deref().unwrap_or_default());
            Item::Tensor(builder.scalar(*dtype, 0).expand(&shape[..]))
        }
        #[cfg(feature = "classical")]
        Type::Strings(dims) => {
            let spans = Type::Tensor { dtype: Some(DType::I64), dims: dims.clone() };
            let text = builder.scalar(DType::U8, 0).expand([0]);
            Item::Strings { spans: placeholder(builder, &spans)?.into(), text }
        }
        Type::Sequence(content) => {
            let empty = |dtype| Item::Sequence(Sequence::new(builder, dtype, Vec::new()));
            match placeholder(builder, content)? {
                #[cfg(feature = "classical")]
                Item::Strings { text, .. } => {
                    Item::Strings { spans: empty(DType::I64).into(), text }
                }
                content => empty(content.tensor()?.dtype()),
            }
        }
        Type::Optional(content) => placeholder(builder, content)?,
        Type::Tensor { dtype: None, .. } => bail!(InvalidModel, "a type has no element type"),
        Type::Unsupported(what) => bail!(Unsupported, "{what} is not supported"),
        _ => bail!(Unsupported, "an empty optional of this type is not supported"),
    })
}

pub fn has_element(op: Op) -> Result<Item> {
    Ok(Item::Tensor(match op.maybe_item(0) {
        Some(Item::Optional { present, .. }) => present,
        other => op.builder.scalar(DType::Bool, other.is_some()),
    }))
}
