//! What the passes share: which products may change, and how their results are scaled back.

use alloc::{format, string::String, vec, vec::Vec};

use crate::{
    Result, ensure,
    graph::{Block, Graph, Node, Value, Values},
    passes::{
        Editor,
        channels::{by_channel, channel_axis},
    },
    primitive::{Binary, Conv, Expr, Primitive, Term},
    tensor::{DType, QuantizedTensor, Tensor},
};

/// Gives the product at `at` other `weights`, whose output channels must be multiplied by `scales`.
pub(super) fn scale_product(
    editor: &mut Editor,
    at: usize,
    weights: Value,
    scales: &[f32],
) -> Result<()> {
    let node = editor.node(at).clone();
    let tensor = editor.fact(weights).constant().expect("weights are constant");
    let scales = editor.constant(by_channel(scales, tensor)?);
    let fact = editor.fact(node.outputs[0]).clone();
    let sums = editor.insert(at, node.primitive, vec![node.inputs[0], weights], fact);
    let mut expr = Expr::default();
    let [sum, scale] = [0, 1].map(|input| expr.push(DType::F32, Term::Input(input)));
    expr.push(DType::F32, Term::Binary(Binary::Mul, sum, scale));
    editor.rewrite(at, Primitive::Map(expr), vec![sums, scales]);
    Ok(())
}

/// Converting may add several values and nodes for each that there is.
pub(super) fn make_room(graph: &Graph) -> Result<()> {
    graph.check_heap(24)
}

/// The nodes that stay in `f32`.
pub(super) struct Kept<'a> {
    pub names: &'a [String],
    /// By value. Fusion keeps the origin of one node and the output of another, so both are needed.
    pub outputs: Vec<bool>,
}

impl<'a> Kept<'a> {
    pub fn find(graph: &Graph, names: &'a [String]) -> Result<Self> {
        fn mark(block: &Block, name: &str, outputs: &mut [bool]) -> bool {
            let mut found = false;
            for node in &block.nodes {
                if is_called(node, name) {
                    node.outputs.iter().for_each(|output| outputs[output.index()] = true);
                    found = true;
                }
                node.blocks.iter().for_each(|inner| found |= mark(inner, name, outputs));
            }
            found
        }
        let mut outputs = vec![false; graph.values.count()];
        for name in names {
            let found = mark(&graph.root, name, &mut outputs);
            ensure!(found, BadOption, "there is no node or operator {name:?} to keep in f32");
        }
        Ok(Self { names, outputs })
    }

    pub fn includes(&self, node: &Node) -> bool {
        node.outputs.iter().any(|output| self.outputs.get(output.index()) == Some(&true))
            || self.names.iter().any(|name| is_called(node, name))
    }
}

/// An origin is an operator and a quoted name.
fn is_called(node: &Node, name: &str) -> bool {
    let parts = node.origin.split_once(' ');
    parts.is_some_and(|(operator, quoted)| operator == name || quoted == format!("{name:?}"))
}

/// Whether a precision treats these weights as the floats that they stand for. It leaves those that
/// an integer product could take, and those that it could only make larger.
pub(super) fn is_converted(weights: &QuantizedTensor) -> bool {
    !weights.is_symmetric() && !weights.is_block_matrix()
}

/// The [`channel_axis`] of a product that is not grouped, and whose weights a precision converts.
/// The filters of a grouped convolution are too small to be worth their loss.
pub(super) fn dense_axis(node: &Node, values: &Values) -> Option<usize> {
    let weights = &values[*node.inputs.get(1)?];
    let layout = match weights.quantized() {
        Some(tensor) => is_converted(tensor).then(|| tensor.layout())?,
        None => weights.constant()?.layout(),
    };
    let is_grouped = matches!(node.primitive, Primitive::Conv(Conv { groups: 2.., .. }));
    let is_plain = weights.dtype == DType::F32 && !is_grouped && node.epilogue.is_none();
    channel_axis(&node.primitive, layout).filter(|_| is_plain)
}

/// The `f32` weights of a product that has a [`dense_axis`], and that axis.
pub(super) fn dense_weights<'a>(node: &Node, values: &'a Values) -> Option<(&'a Tensor, usize)> {
    dense_axis(node, values).and_then(|axis| Some((values[node.inputs[1]].constant()?, axis)))
}
