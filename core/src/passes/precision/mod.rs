//! Rewrites that trade exactness for narrower types. Inputs and outputs keep theirs.
//!
//! `fp8`, `int8` and `half_weights` change single products, before fusion; `half_values` changes how
//! values are stored, after it. `weights` converts constants for all of them.

mod fp8;
mod half_values;
mod half_weights;
mod int8;
mod weights;

use alloc::{collections::BTreeMap, format, string::String, vec, vec::Vec};

use half_weights::Chooser;
pub(crate) use int8::calibrated_tensors;

use super::{
    Editor, apply,
    channels::{by_channel, channel_axis},
};
use crate::{
    Interrupt, Result, ensure,
    graph::{Block, Graph, Node, Value, Values},
    primitive::{Binary, Conv, Expr, Primitive, Term},
    tensor::{DType, Tensor},
};

/// The narrower types that a model should use in place of `f32`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Precision {
    /// The type of values and weights, where `bytes` does not say otherwise.
    pub half: Option<Half>,
    /// What becomes of the products that have weights.
    pub bytes: Option<ByteFormat>,
    /// The names of nodes, or of operators, to leave in `f32`.
    pub kept: Vec<String>,
}

/// A 16-bit floating-point type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    /// IEEE 754's, which is the finer.
    F16,
    /// The upper half of an `f32`, which has its range.
    BF16,
}

/// A way to hold weights in one byte each, with a scale for each output channel.
#[derive(Clone, Debug, PartialEq)]
pub enum ByteFormat {
    /// E4M3 weights, and activations as they were.
    Fp8,
    /// Integer weights and activations. For each tensor by name, the magnitude that 127 stands for.
    Int8(BTreeMap<String, f32>),
}

/// What [`Precision`] is applied for.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// Whether the device has kernels for 16-bit activations. If not, only weights are narrowed.
    pub computes_in_half: bool,
    /// Whether nodes are fused.
    pub optimize: bool,
}

/// Applies `precision`. On a target that computes in halves, the products that the model itself has
/// in a 16-bit type run in that type too.
pub(crate) fn narrow(
    graph: &mut Graph,
    precision: &Precision,
    target: Target,
    interrupt: &Interrupt,
) -> Result<()> {
    make_room(graph)?;
    let kept = &Kept::find(graph, &precision.kept)?;
    super::remove_dead_nodes(graph);
    let narrows_values = target.computes_in_half;
    if let Some(half) = precision.half {
        let half = if half == Half::F16 { DType::F16 } else { DType::BF16 };
        let (values, out_of_range) = (&graph.values, Default::default());
        Chooser { values, half, kept, narrows_values, out_of_range, interrupt }
            .block(&mut graph.root)?;
    }
    match &precision.bytes {
        Some(ByteFormat::Fp8) => try_apply(graph, interrupt, |editor| fp8::narrow(editor, kept))?,
        Some(ByteFormat::Int8(ranges)) => int8::quantize(graph, ranges, kept, interrupt)?,
        None => {}
    }
    let Some(half) = first_half(&graph.root) else { return Ok(()) };
    // A product of dequantised operands is better off in integers.
    super::recognize_quantized(graph, target.optimize, interrupt)?;
    try_apply(graph, interrupt, |editor| half_weights::convert(editor, narrows_values))?;
    if narrows_values {
        super::run(graph, target.optimize, interrupt)?;
        make_room(graph)?;
        half_values::narrow(graph, half, kept, interrupt)?;
    }
    Ok(())
}

/// Narrowing may add several values and nodes for each that there is.
fn make_room(graph: &Graph) -> Result<()> {
    graph.check_heap(24)
}

/// The 16-bit type of the first product that is marked with one.
fn first_half(block: &Block) -> Option<DType> {
    block
        .nodes
        .iter()
        .find_map(|node| node.half.or_else(|| node.blocks.iter().find_map(first_half)))
}

/// Gives the product at `at` other `weights`, whose output channels must be multiplied by `scales`.
fn scale_product(editor: &mut Editor, at: usize, weights: Value, scales: &[f32]) -> Result<()> {
    let node = editor.node(at).clone();
    let narrow = editor.fact(weights).constant().expect("weights are constant");
    let scales = editor.constant(by_channel(scales, narrow)?);
    let fact = editor.fact(node.outputs[0]).clone();
    let sums = editor.insert_with(at, node.primitive.clone(), vec![node.inputs[0], weights], fact);
    let mut expr = Expr::default();
    let [sum, scale] = [0, 1].map(|input| expr.push(DType::F32, Term::Input(input)));
    expr.push(DType::F32, Term::Binary(Binary::Mul, sum, scale));
    editor.replace(at, node.rewritten(Primitive::Map(expr), vec![sums, scales]));
    Ok(())
}

fn try_apply(
    graph: &mut Graph,
    interrupt: &Interrupt,
    mut pass: impl FnMut(&mut Editor) -> Result<()>,
) -> Result<()> {
    let mut outcome = Ok(());
    apply(graph, interrupt, &mut |editor| {
        if outcome.is_ok() {
            outcome = pass(editor);
        }
    })?;
    outcome
}

/// The nodes that stay in `f32`.
struct Kept<'a> {
    names: &'a [String],
    /// By value. Fusion keeps the origin of one node and the output of another, so both are needed.
    outputs: Vec<bool>,
}

impl<'a> Kept<'a> {
    fn find(graph: &Graph, names: &'a [String]) -> Result<Self> {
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

    fn includes(&self, node: &Node) -> bool {
        node.outputs.iter().any(|output| self.outputs.get(output.index()) == Some(&true))
            || self.names.iter().any(|name| is_called(node, name))
    }
}

/// An origin is an operator and a quoted name.
fn is_called(node: &Node, name: &str) -> bool {
    let parts = node.origin.split_once(' ');
    parts.is_some_and(|(operator, quoted)| operator == name || quoted == format!("{name:?}"))
}

/// The `f32` weights of a product that is not grouped, and their [`channel_axis`]. The filters of a
/// grouped convolution are too small to be worth their loss.
fn dense_weights<'a>(node: &Node, values: &'a Values) -> Option<(&'a Tensor, usize)> {
    let weights = values[*node.inputs.get(1)?].constant().filter(|w| w.dtype() == DType::F32)?;
    let is_grouped = matches!(node.primitive, Primitive::Conv(Conv { groups: 2.., .. }));
    let axis = channel_axis(&node.primitive, weights).filter(|_| !is_grouped)?;
    node.epilogue.is_none().then_some((weights, axis))
}
