//! Has products and gathers take quantised tensors as the integers that they are.

use alloc::{vec, vec::Vec};

use super::{Editor, channels::channel_axis, qdq::Activations, sweep::count_uses};
use crate::{
    Interrupt, Result,
    facts::Contents,
    graph::{Block, Graph, Node, Value},
    operators::Shifted,
    primitive::{Conv, Expr, Indexing, Primitive, Term},
    tensor::{DType, QuantizedTensor, Tensor},
};

/// The fewest output channels of a group that fill enough of a panel of integers.
const FEWEST_IN_GROUP: usize = 16;

/// The right operand of an integer product. Both parameters are vectors, with one element or with
/// one for each output channel.
pub(super) struct Weights {
    pub values: Value,
    pub scales: Tensor,
    pub zero_points: Option<Tensor>,
}

pub(super) fn take_integers(editor: &mut Editor) {
    for at in editor.positions() {
        let node = editor.node(at);
        if matches!(
            node.primitive,
            Primitive::MatMul | Primitive::Conv(Conv { transposed: None, .. })
        ) && let Some(left) = Activations::behind(editor, node.inputs[0])
            && let Some(right) = computed(editor, node).or_else(|| constant(editor, at))
        {
            // A product that there is no memory to rewrite is still right as it stands.
            _ = multiply_integers(editor, at, left, &right, None);
        } else if editor.node(at).primitive == Primitive::Gather(Indexing::Slices(0)) {
            gather_integers(editor, at);
        }
    }
}

/// Works out the elements of the quantised constants that are `chosen`, or drops them if unused.
pub(super) fn dequantize(
    graph: &mut Graph,
    chosen: &dyn Fn(Value, &QuantizedTensor) -> bool,
    interrupt: &Interrupt,
) -> Result<()> {
    let uses = count_uses(graph);
    for value in graph.values.all() {
        let fact = &mut graph.values[value];
        let Some(tensor) = fact.quantized() else { continue };
        if uses[value.index()] == 0 {
            fact.contents = Contents::Unknown;
        } else if chosen(value, tensor) {
            fact.contents = Contents::Constant(tensor.dequantize(interrupt)?);
        }
    }
    Ok(())
}

/// Leaves only the quantised constants that nothing reads but products and gathers, as their weights.
pub(super) fn dequantize_all_but_weights(graph: &mut Graph, interrupt: &Interrupt) -> Result<()> {
    fn count_off_weights(block: &Block, uses: &mut [usize]) {
        for node in &block.nodes {
            match node.primitive {
                _ if node.primitive.takes_weights() => uses[node.inputs[1].index()] -= 1,
                Primitive::Gather(Indexing::Slices(_)) => uses[node.inputs[0].index()] -= 1,
                _ => node.blocks.iter().for_each(|inner| count_off_weights(inner, uses)),
            }
        }
    }
    let mut other_uses = count_uses(graph);
    count_off_weights(&graph.root, &mut other_uses);
    dequantize(graph, &|value, _| other_uses[value.index()] > 0, interrupt)
}

/// The right operand of a matrix product, if it is dequantised from computed bytes.
fn computed(editor: &Editor, product: &Node) -> Option<Weights> {
    let right = Activations::behind(editor, product.inputs[1]);
    let right = right.filter(|_| product.primitive == Primitive::MatMul)?;
    let [scales, zero_points] =
        [right.scale, right.zero_point].map(|x| Tensor::new(&[1], &[x]).ok());
    Some(Weights { values: right.values, scales: scales?, zero_points })
}

/// The weights of the product at `at`, if they are bytes that are quantised by output channel.
fn constant(editor: &mut Editor, at: usize) -> Option<Weights> {
    let product = editor.node(at);
    let tensor = editor.fact(product.inputs[1]).quantized()?;
    let (integers, parameters) = (tensor.integers()?, tensor.broadcast_parameters()?);
    let (axis, shape) = (channel_axis(&product.primitive, integers.layout())?, integers.shape());
    let is_symmetric = parameters[1].is_zero();
    if let Primitive::Conv(Conv { groups: groups @ 2.., .. }) = product.primitive {
        // The depthwise kernel has its vectors across the groups.
        let width = if shape[..2] == [groups, 1] { groups } else { shape[0] / groups };
        (is_symmetric && width >= FEWEST_IN_GROUP).then_some(())?;
    }
    let [scales, zero_points] = parameters.map(|tensor| {
        let is_by_channel = tensor.layout().count() == tensor.shape()[axis];
        is_by_channel.then(|| tensor.view(tensor.layout().permuted(&[axis])))
    });
    let (scales, zero_points) = (scales?, zero_points.filter(|it| it.dtype().is_integer())?);
    Some(Weights { values: editor.constant(integers), scales, zero_points: Some(zero_points) })
}

/// Has the gather at `at` dequantise the rows that it picks, so that their table stays small on
/// any device.
fn gather_integers(editor: &mut Editor, at: usize) -> Option<()> {
    let node = editor.node(at).clone();
    let table = editor.fact(node.inputs[0]).quantized()?;
    let (integers, parameters) = (table.integers()?, table.broadcast_parameters()?);
    let (dtype, rest) = (integers.dtype(), (1..table.shape().len()).collect::<Vec<_>>());
    let [scales, zero_points] =
        parameters.map(|it| Tensor::new(it.shape(), &it.to_vec::<f32>()).ok());
    let tensors = [(integers, true), (scales?, false), (zero_points?, false)];
    let operands = tensors.map(|(tensor, is_table)| {
        if !is_table && tensor.shape()[0] == 1 {
            return editor.constant(tensor.view(tensor.layout().permuted(&rest)));
        }
        let inputs = vec![editor.constant(tensor), node.inputs[1]];
        editor.insert_inferred(at, node.primitive.clone(), inputs)
    });
    let mut expr = Expr::identity(dtype);
    let [scale, zero_point] = [1, 2].map(|input| expr.push(DType::F32, Term::Input(input)));
    expr.push(DType::F32, Term::Dequantize(0, scale, zero_point));
    editor.rewrite(at, Primitive::Map(expr), operands.into());
    Some(())
}

/// Replaces the product at `at` by one of `left` and `right`, the scaling of its sums, and the adding of
/// any `corrections`.
pub(super) fn multiply_integers(
    editor: &mut Editor,
    at: usize,
    left: Activations,
    right: &Weights,
    corrections: Option<Tensor>,
) -> Result<()> {
    let primitive = editor.node(at).primitive.clone();
    let factors: Vec<f32> = right.scales.to_vec().iter().map(|x: &f32| x * left.scale).collect();
    let mut sizes = vec![factors.len()];
    if let Primitive::Conv(conv) = &primitive {
        sizes.resize(conv.window.strides.len() + 1, 1);
    }
    let factors = Tensor::new(&sizes, &factors)?;
    editor.rebuild(at, &|builder| {
        let (x, weights) = (builder.var(left.values), builder.var(right.values));
        let x = Shifted::new(x, Some(builder.scalar(x.dtype(), left.zero_point)));
        let zero_points = right.zero_points.clone().map(|tensor| builder.constant(tensor));
        let weights = Shifted::new(weights, zero_points);
        let sums = match &primitive {
            Primitive::Conv(conv) => x.convolve(weights, conv.clone()),
            _ => x.matmul(weights),
        };
        let scaled = sums.cast(DType::F32) * builder.constant(factors.clone());
        corrections.iter().fold(scaled, |scaled, added| scaled + builder.constant(added.clone()))
    })
}
