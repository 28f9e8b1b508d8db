//! Merges chains of elementwise nodes, and hands them to the product or normalisation before them.

use alloc::vec::Vec;

use super::Editor;
use crate::{
    facts::{Dim, Fact},
    graph::{Node, Value},
    primitive::{Conv, Expr, Primitive, Term},
    tensor::DType,
};

/// Grows each map backwards over the maps that only it uses, or that cost next to nothing.
pub(super) fn merge_maps(editor: &mut Editor) {
    for at in editor.positions().rev() {
        if editor.uses(editor.node(at).outputs[0]) == 0 {
            continue;
        }
        let Some(tidied) = recomposed(editor, editor.node(at), None, None) else { continue };
        editor.replace(at, tidied);
        while let Some((producer, merged)) = next_merge(editor, editor.node(at)) {
            editor.replace(at, merged);
            if editor.uses(editor.node(producer).outputs[0]) == 0 {
                editor.retire(producer);
            }
        }
    }
}

/// The latest producer that `map` should absorb, and the map with it absorbed.
fn next_merge(editor: &Editor, map: &Node) -> Option<(usize, Node)> {
    let result = editor.fact(map.outputs[0]);
    let may_be_epilogue = map.inputs.iter().any(|&input| anchor(editor, input).is_some());
    let is_worth_it = |&&input: &&Value| {
        let is_free = is_bookkeeping(editor.fact(input)) && is_bookkeeping(result)
            || !may_be_epilogue && is_widened_half(editor, input);
        is_free
            || editor.uses(input) == 1
                && !is_stretched(editor.fact(input), result)
                && !belongs_to_earlier_product(editor, map, input)
    };
    let mut producers: Vec<usize> =
        map.inputs.iter().filter(is_worth_it).filter_map(|&input| editor.position(input)).collect();
    producers.sort_unstable();
    producers.into_iter().rev().find_map(|at| {
        let merged = recomposed(editor, map, Some(editor.node(at)), None)?;
        // Only one product can take the map as its epilogue; another keeps its bias for itself.
        let anchors = |node: &Node| {
            let could_take = |&&input: &&Value| {
                anchor(editor, input).is_some()
                    && !is_stretched(editor.fact(input), editor.fact(map.outputs[0]))
            };
            node.inputs.iter().filter(could_take).count()
        };
        (anchors(&merged) <= anchors(map).max(1)).then_some((at, merged))
    })
}

/// Whether `input` comes from the sums of compressed weights, and has not been stored as bytes since,
/// while a later product will take `map`. The earlier one then scales and finishes its own sums, and
/// may write bytes, not floats.
fn belongs_to_earlier_product(editor: &Editor, map: &Node, input: Value) -> bool {
    let sources = |value: Value| {
        let source = |&value: &Value| {
            let map = editor.producer(value).filter(|_| editor.uses(value) == 1)?;
            let computed = map.inputs.iter().copied().find(|&x| editor.position(x).is_some());
            computed.filter(|_| matches!(map.primitive, Primitive::Map(_)))
        };
        core::iter::successors(Some(value), source).take(Expr::MAX_TERMS)
    };
    let product = |value| {
        let is_whole =
            |&sums: &Value| !is_stretched(editor.fact(sums), editor.fact(map.outputs[0]));
        let sums = sources(value).last().filter(is_whole)?;
        let weights = *anchor(editor, sums)?.inputs.get(1)?;
        editor.position(sums).filter(|_| editor.fact(weights).dtype != editor.fact(sums).dtype)
    };
    let is_byte = |value| editor.fact(value).dtype.is_byte();
    product(input).is_some_and(|own| map.inputs.iter().any(|&other| product(other) > Some(own)))
        && !sources(input).skip(1).any(is_byte)
}

/// Whether it is an integer or a flag for each member of a batch, or for each token, such as a position.
/// Each of its users may as well work it out, since launching a step costs more than that.
fn is_bookkeeping(fact: &Fact) -> bool {
    let dims = fact.dims.as_deref().unwrap_or_default();
    !fact.dtype.is_float() && matches!(dims, [_, Dim::Fixed(1), .., Dim::Fixed(1)])
}

/// Whether `value` is only a 16-bit float in `f32`, which its users may as well read as it is stored.
fn is_widened_half(editor: &Editor, value: Value) -> bool {
    let Some(Primitive::Map(expr)) = editor.producer(value).map(|node| &node.primitive) else {
        return false;
    };
    matches!(expr.terms(), [(half, Term::Input(0)), (DType::F32, Term::Cast(0))] if half.is_half())
}

/// Whether `result` evidently repeats the elements of `input`, which would then be recomputed.
fn is_stretched(input: &Fact, result: &Fact) -> bool {
    let (Some(input), Some(result)) = (&input.dims, &result.dims) else { return false };
    let input = input.iter().rev().chain(core::iter::repeat(&Dim::Fixed(1)));
    result.iter().rev().zip(input).any(|(&to, &from)| from == Dim::Fixed(1) && to != from)
}

/// The node that makes `value`, if it can still take an epilogue.
fn anchor<'a>(editor: &'a Editor, value: Value) -> Option<&'a Node> {
    editor
        .producer(value)
        .filter(|node| node.primitive.epilogue_start().is_some() && node.epilogue.is_none())
}

/// Moves each product or normalisation that only one map uses into that map's place.
pub(super) fn attach_epilogues(editor: &mut Editor) {
    for at in editor.positions() {
        let map = editor.node(at);
        let output = editor.fact(map.outputs[0]);
        let is_candidate = |&input: &Value| {
            let keeps_shape = map.inputs.len() == 1
                || output.dims.is_some() && output.dims == editor.fact(input).dims;
            editor.uses(input) == 1 && anchor(editor, input).is_some() && keeps_shape
        };
        let candidates = map.inputs.iter().copied().filter(is_candidate);
        if let Some(result) = candidates.max_by_key(|&input| editor.position(input))
            && let Some(anchor) = anchor(editor, result)
            && let Some(Node { primitive: Primitive::Map(expr), inputs, .. }) =
                recomposed(editor, map, None, Some(result))
            && (suits_epilogue(&expr, editor.fact(result).dtype) || is_shallow(editor, anchor))
        {
            let inputs = [&anchor.inputs, &inputs[1..]].concat();
            let moved = anchor.rewritten(anchor.primitive.clone(), inputs);
            editor.replace(at, Node { epilogue: Some(expr), ..moved });
        }
    }
}

/// A product of floats is not worth risking its tuned kernel for the sake of other types.
fn suits_epilogue(expr: &Expr, result: DType) -> bool {
    let is_test = |dtype, term| dtype == DType::Bool && !matches!(term, Term::Input(_));
    !result.is_float()
        || expr.dtype() == result
            && expr.terms().iter().all(|&(dtype, term)| dtype == result || is_test(dtype, term))
}

/// Whether it filters one signal with so few taps that writing the result is much of its work.
fn is_shallow(editor: &Editor, node: &Node) -> bool {
    let Primitive::Conv(Conv { groups: 1, transposed: None, .. }) = node.primitive else {
        return false;
    };
    editor
        .fact(node.inputs[1])
        .constant()
        .is_some_and(|filters| matches!(**filters.shape(), [_, 1, ..16]))
}

/// `map` with `absorbed` computed within it, lone numbers written into it, each other input listed
/// once, and `first` as its first input. `None` if either is no map or the result is too large.
fn recomposed(
    editor: &Editor,
    map: &Node,
    absorbed: Option<&Node>,
    first: Option<Value>,
) -> Option<Node> {
    let (mut expr, mut inputs) = (Expr::default(), Vec::from_iter(first));
    if let Some(first) = first {
        expr.push(editor.fact(first).dtype, Term::Input(0));
    }
    // The output of the node that was spliced in before, and its term.
    let mut computed = None;
    for node in absorbed.into_iter().chain([map]) {
        let Primitive::Map(own) = &node.primitive else { return None };
        let facts = node.inputs.iter().map(|&input| editor.fact(input));
        let varying = facts.filter(|fact| fact.constant().is_none());
        let rank = varying.filter_map(Fact::rank).max().unwrap_or(0);
        let result = expr.splice(own, |expr, index, dtype| {
            let input = node.inputs[index];
            let lone = editor.fact(input).constant().filter(|tensor| tensor.shape().len() <= rank);
            match (computed, lone.and_then(|tensor| tensor.item())) {
                (Some((value, term)), _) if value == input => term,
                (_, Some(number)) => expr.push(dtype, Term::Constant(dtype.encode(number))),
                _ => expr.push(dtype, Term::Input(listed(&mut inputs, input))),
            }
        });
        computed = Some((node.outputs[0], result));
    }
    let fits =
        expr.terms().len() <= Expr::MAX_TERMS && (1..=Expr::MAX_INPUTS).contains(&inputs.len());
    fits.then(|| map.rewritten(Primitive::Map(expr), inputs))
}

/// The position of `input` among `inputs`, to which it is added if it is new.
fn listed(inputs: &mut Vec<Value>, input: Value) -> usize {
    inputs.iter().position(|&known| known == input).unwrap_or_else(|| {
        inputs.push(input);
        inputs.len() - 1
    })
}
