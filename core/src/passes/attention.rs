//! Recognises scaled dot-product attention, so that its scores never reach memory.

use alloc::vec;

use super::Editor;
use crate::{
    Result,
    facts::{Dim, Fact},
    graph::Value,
    primitive::{Attention, Binary, Primitive, Term, Unary, View},
};

/// Attention as a model has spelt it out.
struct Spelt {
    queries: Value,
    transposed_keys: Value,
    values: Value,
    mask: Option<Value>,
    /// Another mask, for scores whose first axis is split in groups of this size.
    grouped: Option<(Value, usize)>,
    scale: f64,
    /// Whether weights that are NaN become zeros. PyTorch's exporter writes that for hidden rows.
    is_guarded: bool,
}

pub(super) fn recognize(editor: &mut Editor) -> Result<()> {
    for at in editor.positions() {
        let Some(found) = attention(editor, editor.node(at).outputs[0]) else { continue };
        let is_masked = found.mask.is_some() || found.grouped.is_some();
        let hiding_mask = (is_masked && found.is_guarded).then_some(f32::NEG_INFINITY);
        let primitive = Primitive::Attention(Attention {
            hiding_mask,
            ..Attention::scaled(found.scale as f32)
        });
        if let Some(grouped) = found.grouped {
            rewrite_in_groups(editor, at, primitive, &found, grouped)?;
            continue;
        }
        let Fact { dtype, mut dims, .. } = editor.fact(found.transposed_keys).clone();
        if let Some([.., head_size, length]) = dims.as_deref_mut() {
            core::mem::swap(head_size, length);
        }
        let swap = Primitive::View(View::Swap(-2, -1));
        let keys = editor.insert(at, swap, vec![found.transposed_keys], Fact::new(dtype, dims));
        let mut inputs = vec![found.queries, keys, found.values];
        inputs.extend(found.mask);
        editor.rewrite(at, primitive, inputs);
    }
    Ok(())
}

/// Splits the first axis of the operands as the mask wants it, and joins that of the result again.
fn rewrite_in_groups(
    editor: &mut Editor,
    at: usize,
    primitive: Primitive,
    found: &Spelt,
    (mask, size): (Value, usize),
) -> Result<()> {
    let mut operands = [found.queries, found.transposed_keys, found.values, mask];
    for (number, operand) in operands.iter_mut().enumerate() {
        let given = *operand;
        *operand = editor.insert_built(at, &|builder| {
            let x = builder.var(given);
            let split = || {
                let (size, rest) =
                    (builder.integers(&[size as i64]), x.shape().slice(0, [1], [i64::MAX]));
                x.reshape(builder.concat(&[x.dim(0) / size, size, rest], 0))
            };
            match number {
                0 | 2 => split(),
                1 => split().swap(-2, -1),
                _ => found.mask.map_or(x, |bias| x + builder.var(bias)),
            }
        })?;
    }
    let split = editor.insert_inferred(at, primitive, operands.into());
    let shape = editor.insert_built(at, &|builder| {
        let (x, whole) = (builder.var(split), builder.var(found.queries));
        builder.concat(&[whole.dim(0), x.shape().slice(0, [2], [i64::MAX])], 0)
    })?;
    editor.rewrite(at, Primitive::View(View::Reshape { literal_zero: true }), vec![split, shape]);
    Ok(())
}

/// Matches `softmax(q kᵀ + mask) v`, with constant factors on `q`, `kᵀ` or their product.
fn attention(editor: &Editor, result: Value) -> Option<Spelt> {
    let [weights, values] = product(editor, result)?;
    let weights = Some(weights).filter(|&it| editor.uses(it) == 1)?;
    let unguarded = unless_nan(editor, weights);
    let (weights, is_guarded) = (unguarded.unwrap_or(weights), unguarded.is_some());
    let softmax = editor.producer(weights)?;
    let Primitive::Softmax { axis, log: false } = softmax.primitive else { return None };
    let is_last_axis =
        axis == -1 || editor.fact(weights).rank().is_some_and(|rank| axis == rank as i64 - 1);
    let logits =
        Some(softmax.inputs[0]).filter(|&logits| is_last_axis && editor.uses(logits) == 1)?;

    let (logits, grouped) = match masked_in_groups(editor, logits) {
        Some((whole, mask, size)) => {
            (Some(whole).filter(|&it| editor.uses(it) == 1)?, Some((mask, size)))
        }
        None => (logits, None),
    };
    let masked = editor.either_way(logits, Binary::Add).map(|[scores, mask]| (scores, Some(mask)));
    masked.chain([(logits, None)]).find_map(|(scores, mask)| {
        let mut scale = 1.0;
        let scores = without_factors(editor, scores, &mut scale);
        let operands = product(editor, scores).filter(|_| editor.uses(scores) == 1)?;
        let [queries, transposed_keys] =
            operands.map(|operand| without_factors(editor, operand, &mut scale));
        // A mask may not be what stretches a single key over many values.
        let keys = dim(editor, transposed_keys, 1)?;
        let is_plain = mask.is_none()
            || keys.size().is_some_and(|keys| keys > 1)
            || [dim(editor, values, 2), dim(editor, logits, 1)].contains(&Some(keys));
        // Each operand must have the axis that is split, and the first mask must not.
        let rank = editor.fact(logits).rank();
        let first = |x: Value| dim(editor, x, rank?).filter(|_| editor.fact(x).rank() == rank);
        let can_split = || {
            [queries, transposed_keys, values].iter().all(|&x| first(x) == first(logits))
                && mask.is_none_or(|x| first(x) == Some(Dim::Fixed(1)))
                && dim(editor, logits, 1) == Some(keys)
        };
        let is_plain = is_plain && (grouped.is_none() || can_split());
        (is_plain && (scale as f32).is_normal() && editor.fact(result).dtype.size() <= 4)
            .then_some(Spelt { queries, transposed_keys, values, mask, grouped, scale, is_guarded })
    })
}

/// Matches a mask that is added with the first axis split in two, as that of images and their windows
/// or heads. Gives what is split, the mask, and the size of the inner of those axes.
fn masked_in_groups(editor: &Editor, logits: Value) -> Option<(Value, Value, usize)> {
    let source = |value| {
        let node = editor.producer(value).filter(|_| editor.uses(value) == 1)?;
        let is_reshape = matches!(
            node.primitive,
            Primitive::View(View::Reshape { .. } | View::CheckedReshape(_))
        );
        is_reshape.then_some(node.inputs[0])
    };
    let dims = |value| editor.fact(value).dims.as_deref();
    let sum = source(logits).filter(|&sum| editor.uses(sum) == 1)?;
    editor.either_way(sum, Binary::Add).find_map(|[split, mask]| {
        let (whole, [_, inner, rest @ ..]) = (source(split)?, dims(split)?) else { return None };
        let [_, whole_rest @ ..] = dims(whole)? else { return None };
        let only_splits = rest.len() >= 2 && rest == whole_rest && dims(sum) == dims(split);
        let is_undone = dims(logits)?.get(1..) == Some(rest);
        (only_splits && is_undone).then_some((whole, mask, inner.size().filter(|&size| size > 0)?))
    })
}

/// The `x` of which `value` is a copy with zeros in the place of NaN, if nothing else needs that.
fn unless_nan(editor: &Editor, value: Value) -> Option<Value> {
    let [test, zero, x] = editor.single_operation(value, Term::Select(0, 1, 2))?.try_into().ok()?;
    let is_tested = editor.binary(editor.unary(test, Unary::Not)?, Binary::Equal)? == [x; 2];
    (is_tested && editor.number(zero, x)? == 0.0 && editor.uses(x) == 3).then_some(x)
}

fn product(editor: &Editor, value: Value) -> Option<[Value; 2]> {
    let node = editor.producer(value).filter(|node| node.primitive == Primitive::MatMul)?;
    let operands: [Value; 2] = node.inputs[..].try_into().ok()?;
    let is_plain = editor.fact(operands[0]).dtype == editor.fact(operands[1]).dtype;
    (is_plain && node.epilogue.is_none()).then_some(operands)
}

/// Strips constant factors that nothing else needs from `value`, and gathers them in `scale`.
fn without_factors(editor: &Editor, mut value: Value, scale: &mut f64) -> Value {
    while editor.uses(value) == 1 {
        let multiplied = editor
            .either_way(value, Binary::Mul)
            .find_map(|[x, factor]| Some((x, editor.number(factor, x)?)));
        let divided = || {
            let [x, divisor] = editor.binary(value, Binary::Div)?;
            Some((x, 1.0 / editor.number(divisor, x)?))
        };
        let Some((inner, factor)) = multiplied.or_else(divided) else { break };
        (value, *scale) = (inner, *scale * factor);
    }
    value
}

fn dim(editor: &Editor, value: Value, from_end: usize) -> Option<Dim> {
    editor.fact(value).dims.as_ref()?.iter().rev().nth(from_end - 1).copied()
}
