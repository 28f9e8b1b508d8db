//! Recognises a product of dequantised operands, the "QDQ" form, and multiplies the integers.
//!
//! Loading leaves 8-bit weights unfolded for this. Those that no product takes are folded here.

use alloc::{vec, vec::Vec};

use hashbrown::HashSet;

use super::{
    Editor,
    channels::{by_channel, channel_axis},
};
use crate::{
    Interrupt, Result,
    facts::Fact,
    graph::{Block, Node, Value, Values},
    primitive::{Binary, Conv, Expr, PadMode, Padding, Primitive, Term, View},
    tensor::{DType, Shape, Tensor, for_each_index},
};

/// Integers that stand for `(values - zero_point) * scale`.
#[derive(Clone, Copy)]
pub(super) struct Quantized {
    pub values: Value,
    pub scale: f32,
    pub zero_point: f32,
}

pub(super) fn recognize(editor: &mut Editor) {
    for at in editor.positions() {
        let node = editor.node(at);
        let is_dense = match &node.primitive {
            Primitive::Conv(Conv { groups, window, .. }) => {
                *groups == 1 && matches!(window.padding, Padding::Explicit(_))
            }
            primitive => *primitive == Primitive::MatMul,
        };
        if is_dense
            && node.epilogue.is_none()
            && let Some(left) = activations(editor, node.inputs[0])
            && let Some((weights, scales)) = weights(editor, node)
        {
            // A product that there is no memory to rewrite is still right as it stands.
            _ = multiply_integers(editor, at, left, weights, &scales);
        }
    }
}

/// The 8-bit integers of which `value` is the conversion to `f32`.
fn integers(editor: &Editor, value: Value) -> Option<Value> {
    let node = editor.producer(value).filter(|node| is_widening(node))?;
    Some(node.inputs[0])
}

fn is_widening(node: &Node) -> bool {
    let Primitive::Map(expr) = &node.primitive else { return false };
    matches!(expr.terms(), [(DType::I8 | DType::U8, _), (DType::F32, Term::Cast(0))])
}

fn activations(editor: &Editor, mut value: Value) -> Option<Quantized> {
    if let Some(node) = editor.producer(value)
        && let Primitive::View(View::OfRank(rank)) = node.primitive
        && editor.fact(node.inputs[0]).rank() == Some(rank)
    {
        value = node.inputs[0];
    }
    let [steps, scale] = editor.binary(value, Binary::Mul)?;
    let scale = editor.number(scale, steps)? as f32;
    let (real, zero_point) = match editor.binary(steps, Binary::Sub) {
        Some([real, point]) => (real, editor.number(point, real)?),
        None => (steps, 0.0),
    };
    let values = integers(editor, real)?;
    let is_element = editor.fact(values).dtype.round(zero_point.into()).to_f64() == zero_point;
    is_element.then_some(Quantized { values, scale, zero_point: zero_point as f32 })
}

/// A product's symmetric `i8` weights, and the scale of each output channel.
fn weights(editor: &Editor, product: &Node) -> Option<(Tensor, Vec<f32>)> {
    let (value, order) = match editor.producer(product.inputs[1])? {
        Node { primitive: Primitive::View(View::Transpose(order)), inputs, .. } => {
            (inputs[0], Some(order))
        }
        _ => (product.inputs[1], None),
    };
    let [real, scales] = editor.binary(value, Binary::Mul)?;
    let mut weights = editor.fact(integers(editor, real)?).constant()?.clone();
    let scales = editor.fact(scales).constant()?;
    let fits = |fact: &Fact| fact.dims == editor.fact(real).dims;
    if weights.dtype() != DType::I8 || !fits(editor.fact(value)) {
        return None;
    }
    let mut spread = scales.layout().broadcast(weights.shape());
    if let Some(order) = order {
        editor.fact(product.inputs[1]).rank()?;
        (weights, spread) =
            (weights.view(weights.layout().permuted(order)), spread.permuted(order));
    }
    let axis = channel_axis(&product.primitive, &weights)?;
    let is_even = |other: usize| spread.strides[other] == 0 || spread.shape[other] == 1;
    let by_channel = (0..spread.rank()).all(|other| other == axis || is_even(other));
    by_channel.then(|| (weights, scales.view(spread.permuted(&[axis])).to_vec()))
}

/// Replaces the product at `at` by one of `left` and `weights`, and the scaling of its sums.
pub(super) fn multiply_integers(
    editor: &mut Editor,
    at: usize,
    left: Quantized,
    weights: Tensor,
    scales: &[f32],
) -> Result<()> {
    let node = editor.node(at).clone();
    let (mut primitive, mut values) = (node.primitive.clone(), left.values);
    let factors: Vec<f32> = scales.iter().map(|scale| scale * left.scale).collect();
    let mut operands = vec![editor.constant(by_channel(&factors, &weights)?)];
    let mut expr = Expr::default();
    let mut sum = expr.push(DType::I32, Term::Input(0));
    if left.zero_point != 0.0 {
        if let Primitive::Conv(conv) = &mut primitive {
            values = padded(editor, at, left, &mut conv.window.padding)?;
        }
        operands.push(editor.constant(excess(&node.primitive, &weights, left.zero_point as i32)?));
        let excess = expr.push(DType::I32, Term::Input(2));
        sum = expr.push(DType::I32, Term::Binary(Binary::Sub, sum, excess));
    }
    let [real, factor] = [Term::Cast(sum), Term::Input(1)].map(|term| expr.push(DType::F32, term));
    expr.push(DType::F32, Term::Binary(Binary::Mul, real, factor));

    let fact = Fact::new(DType::I32, editor.fact(node.outputs[0]).dims.clone());
    let inputs = vec![values, editor.constant(weights)];
    operands.insert(0, editor.insert_with(at, primitive, inputs, fact));
    editor.replace(at, node.rewritten(Primitive::Map(expr), operands));
    Ok(())
}

/// `left` with a convolution's `padding` taken over, as that must hold the zero point.
fn padded(editor: &mut Editor, at: usize, left: Quantized, padding: &mut Padding) -> Result<Value> {
    let Padding::Explicit(pads) = padding else { return Ok(left.values) };
    let amounts = pads.iter().map(|pad| pad.0).chain(pads.iter().map(|pad| pad.1));
    let amounts: Vec<i64> = amounts.map(|amount| amount as i64).collect();
    if amounts.iter().all(|&amount| amount == 0) {
        return Ok(left.values);
    }
    let axes: Vec<i64> = (2..).take(pads.len()).collect();
    pads.fill((0, 0));
    let constants = [
        Tensor::scalar(editor.fact(left.values).dtype, left.zero_point),
        Tensor::new(&[amounts.len()], &amounts)?,
        Tensor::new(&[axes.len()], &axes)?,
    ];
    let mut inputs = vec![left.values];
    inputs.extend(constants.map(|tensor| editor.constant(tensor)));
    let pad = Primitive::Pad(PadMode::Constant);
    let fact = editor.infer(&pad, &inputs);
    Ok(editor.insert_with(at, pad, inputs, fact))
}

/// What a zero point adds to the sums of each output channel.
fn excess(product: &Primitive, weights: &Tensor, zero_point: i32) -> Result<Tensor> {
    let axis = usize::from(*product == Primitive::MatMul);
    let (layout, bytes, last) = (weights.layout(), &**weights.bytes(), weights.shape().len() - 1);
    let mut sizes = vec![1; last];
    sizes[0] = layout.shape[axis];
    let mut sums = vec![0i32; sizes[0]];
    // Filters that lie in one piece are summed as such.
    let filters =
        layout.reshaped(&Shape::new(&[layout.shape[0], layout.count() / layout.shape[0]])?);
    let layout = filters.as_ref().unwrap_or(layout);
    let last = layout.rank() - 1;
    for_each_index(&layout.shape[..last], |index| {
        let first = layout.position(index);
        for along in 0..layout.shape[last] {
            let weight = bytes[first.wrapping_add_signed(along as isize * layout.strides[last])];
            let sum = &mut sums[if axis == 0 { index[0] } else { along }];
            *sum = sum.wrapping_add(i32::from(weight as i8) * zero_point);
        }
    });
    Tensor::new(&sizes, &sums)
}

/// Computes the conversions of constants that loading put off, and what follows from them alone.
pub(super) fn fold_remaining(
    block: &mut Block,
    values: &mut Values,
    uses: &mut [usize],
    folded: &mut HashSet<Value>,
    interrupt: &Interrupt,
) {
    block.nodes.retain_mut(|node| {
        node.blocks
            .iter_mut()
            .for_each(|inner| fold_remaining(inner, values, uses, folded, interrupt));
        !fold_if_due(node, values, uses, folded, interrupt)
    });
}

/// Whether `node` has been folded. Kept out of the frame of [`fold_remaining`], which recurses.
#[inline(never)]
fn fold_if_due(
    node: &Node,
    values: &mut Values,
    uses: &mut [usize],
    folded: &mut HashSet<Value>,
    interrupt: &Interrupt,
) -> bool {
    let is_due = is_widening(node) || node.inputs.iter().any(|input| folded.contains(input));
    let result = (is_due && node.primitive.is_pure()).then(|| evaluated(node, values, interrupt));
    let Some(tensors) = result.flatten() else { return false };
    for (&output, tensor) in node.outputs.iter().zip(tensors) {
        values[output] = tensor.into();
        folded.insert(output);
    }
    // Each weight's intermediate forms go at once, not when all weights are done.
    for &input in &node.inputs {
        uses[input.index()] -= 1;
        if uses[input.index()] == 0 {
            values[input].contents = crate::facts::Contents::Unknown;
        }
    }
    true
}

/// The outputs of a node of constants, unless they are larger than those.
fn evaluated(node: &Node, values: &mut Values, interrupt: &Interrupt) -> Option<Vec<Tensor>> {
    let constant = |&input: &Value| values[input].constant().cloned();
    let inputs: Vec<Tensor> = node.inputs.iter().map(constant).collect::<Option<_>>()?;
    let stored = inputs.iter().map(|input| input.layout().span().len()).sum::<usize>();
    let fits = |&output: &Value| values[output].count().is_some_and(|count| count <= stored);
    node.outputs
        .iter()
        .all(fits)
        .then(|| node.evaluate_until(&inputs, &mut values.late_folding, interrupt).ok())?
}
