//! Visits a model's nodes, and hands each to its operator.

use alloc::{format, rc::Rc, sync::Arc, vec::Vec};
use core::cell::Cell;

use super::{
    NEWEST_OPSET, Op, Operator,
    item::Item,
    microsoft::nchwc,
    order::sorted,
    scope::{ORDERING_STACK_BYTES, Scope},
    usage::inlined_node_count,
};
use crate::{
    Error, ErrorKind, Limits, LoadOptions, Result, bail,
    composite::ValueSpec,
    ensure,
    graph::{Builder, Graph},
    onnx::{self, Function, Node, Type, ValueInfo},
    signature::{Dimension, Role, TensorSpec},
};

/// How many bytes of folded constants each byte of a model's files accounts for.
const FOLDED_PER_BYTE: usize = 8;
/// The same for what quantised constants stand for. A byte holds up to four weights, and a transposed
/// tensor counts again.
const DEQUANTIZED_PER_BYTE: usize = 40;
/// A bound on the heap that a name takes in the tables of the scopes and of the order.
const BYTES_PER_FIELD: usize = size_of::<(&str, Item)>();

/// Attributes that change no result, or that an operator reads only when they do.
#[rustfmt::skip]
const MAY_BE_UNREAD: &[&str] = &[
    "accuracy_level", "activation_alpha", "activation_beta", "activation_gamma", "axes", "axis",
    "broadcast", "chunk_size", "consumed_inputs", "else_branch", "hidden_size", "is_test",
    "keep_aspect_ratio_policy", "keepdims", "kv_num_heads", "linear_before_reset",
    "mask_index_type", "momentum", "num_outputs", "output_sequence", "q_num_heads", "ratio",
    "rotary_embedding_dim", "round_mode", "saturate", "scan_input_axes", "scan_input_directions",
    "scan_output_axes", "scan_output_directions", "seed", "sorted", "split", "stash_type",
    "storage_order", "then_branch", "type",
];

/// The graph of a model whose inputs, other than weights, are `inputs`; and for each of the graph's
/// outputs, the declared output that it is a part of, and which part.
pub(crate) fn lower_model<'m>(
    model: &'m onnx::Model<'m>,
    inputs: &[TensorSpec],
    options: &LoadOptions,
) -> Result<(Graph, Vec<(&'m ValueInfo<'m>, Role)>)> {
    let limits = &options.limits;
    let foldable =
        |per_byte| model.file_bytes.saturating_mul(per_byte).saturating_add(limits.folded_size);
    let builder = Builder::within(&Limits { folded_size: foldable(FOLDED_PER_BYTE), ..*limits });
    let builder = builder
        .dequantizing(foldable(DEQUANTIZED_PER_BYTE))
        .widening_halves()
        .until(options.interrupt);
    builder.make_room(model.field_count * BYTES_PER_FIELD)?;
    if model.nesting > 0 {
        options.stack.ensure_room(model.nesting * ORDERING_STACK_BYTES)?;
    }
    limits.check_nodes(inlined_node_count(model, options.stack)?)?;
    let scope = Scope::root(&builder, model, *options);
    scope.define_initializers(&model.graph);
    let mut declared = model.graph.inputs.iter();
    for specs in ValueSpec::all(inputs).map(ValueSpec::parts) {
        let name = &specs[0].name;
        let is_new = !scope.defines(name) || options.weights_as_inputs.contains(name);
        ensure!(is_new, InvalidModel, "there are two inputs named `{name}`");
        builder.make_room(name.len())?;
        let info = declared.find(|info| info.name == name);
        scope.define(name, input(&builder, specs, info.and_then(|info| info.value_type.as_ref()))?);
    }
    let outputs = lower_graph(&scope, &model.graph)?;
    let roles = model.graph.outputs.iter().zip(&outputs).flat_map(|(declared, output)| {
        output.kind().roles().into_iter().map(move |role| (declared, role))
    });
    let roles = roles.collect();
    let parts: Vec<_> = outputs.iter().flat_map(Item::packed).collect();
    Ok((builder.finish(&parts)?, roles))
}

/// The next input of the model, which comes in at these `specs`.
fn input<'g>(
    builder: &'g Builder,
    specs: &[TensorSpec],
    declared: Option<&Type>,
) -> Result<Item<'g>> {
    let part = |TensorSpec { dtype, dims, .. }: &TensorSpec| {
        let sizes: Option<Vec<_>> =
            dims.as_ref().map(|axes| axes.iter().map(Dimension::size).collect());
        builder.input(*dtype, sizes.as_deref())
    };
    let parts = specs.iter().map(part).collect::<Result<Vec<_>>>()?;
    let roles: Vec<_> = specs.iter().map(|spec| spec.role).collect();
    Ok(Item::unpacked(declared, &roles, &parts))
}

/// The outputs of `graph`, whose inputs and constants `scope` already defines.
fn lower_graph<'g>(scope: &Rc<Scope<'g>>, graph: &'g onnx::Graph<'g>) -> Result<Vec<Item<'g>>> {
    lower_nodes(scope, &graph.nodes)?;
    let is_blocked = graph.outputs.iter().any(|output| scope.is_blocked(output.name));
    ensure!(!is_blocked, Unsupported, "an output is in the layout of {}", nchwc::DOMAIN);
    graph.outputs.iter().map(|output| scope.get(output.name)).collect()
}

/// This and [`lower_node`] recurse, so all that they can is kept out of their frames.
fn lower_nodes<'g>(scope: &Rc<Scope<'g>>, nodes: &'g [Node<'g>]) -> Result<()> {
    let builder = scope.shared.builder;
    for node in sorted(nodes, scope.shared.options.interrupt)? {
        scope.count_node(node)?;
        let outer = builder.set_origin(origin(node));
        let outcome = lower_node(scope, node);
        let origin = builder.set_origin(outer);
        outcome.map_err(|error| located(error, scope, &origin))?;
    }
    Ok(())
}

#[inline(never)]
fn origin(node: &Node) -> Arc<str> {
    let names = [&node.name].into_iter().chain(&node.outputs);
    let name = { names }.find(|name| !name.is_empty()).unwrap_or(&"");
    format!("{} {name:?}", node.op_type).into()
}

#[cold]
fn located(error: Error, scope: &Scope, origin: &str) -> Error {
    if let Err(cause) = scope.shared.builder.check_halt() {
        return cause;
    }
    match error.kind() {
        // Nothing has been run: whatever does not fit is the model's own.
        ErrorKind::BadInput => error.with_kind(ErrorKind::InvalidModel).at(origin),
        // Naming every enclosing node would bury the cause.
        ErrorKind::OverLimit if scope.depth > 0 => error,
        _ => error.at(origin),
    }
}

fn lower_node<'g>(scope: &Rc<Scope<'g>>, node: &'g Node<'g>) -> Result<()> {
    let results = match (Operator::find(node), scope.shared.functions.called_by(node)) {
        (Some(operator), _) => {
            let op = operation(scope, node)?;
            let (first, reads) = (op.builder.node_count(), op.reads.clone());
            let results = operator.lower(op)?;
            refuse_unread(scope, node, &reads)?;
            forget_unneeded_sizes(scope, node, first, &results);
            results
        }
        (None, Some(function)) => call(scope, function, node)?,
        (None, None) => bail!(Unsupported, "the operator is not supported"),
    };
    define_outputs(scope, node, &results)?;
    nchwc::track(scope, node)
}

#[inline(never)]
fn operation<'g>(scope: &Rc<Scope<'g>>, node: &'g Node<'g>) -> Result<Op<'g>> {
    let inputs = node.inputs.iter().map(|name| scope.optional(name)).collect::<Result<_>>()?;
    let opset = scope.opset(node.domain).unwrap_or(NEWEST_OPSET);
    let builder = scope.shared.builder;
    let reads = node.attributes.iter().map(|_| Cell::new(false)).collect();
    Ok(Op { builder, opset, node, scope: scope.clone(), inputs, reads, lower_graph })
}

/// An attribute that its operator never looked at is misspelt, or from a newer opset. Either way,
/// ignoring it could compute something else.
#[inline(never)]
fn refuse_unread<'g>(scope: &Scope<'g>, node: &'g Node<'g>, reads: &[Cell<bool>]) -> Result<()> {
    for ((name, value), _) in node.attributes.iter().zip(reads).filter(|(_, read)| !read.get()) {
        // Tools keep their own notes under a leading underscore.
        let is_harmless =
            name.starts_with('_') || MAY_BE_UNREAD.contains(name) || scope.resolve(value).is_none();
        ensure!(is_harmless, Unsupported, "attribute `{name}` is unknown, or is repeated");
    }
    Ok(())
}

#[inline(never)]
fn forget_unneeded_sizes(scope: &Scope, node: &Node, first: usize, results: &[Item]) {
    let named = results.iter().zip(&node.outputs).filter(|(_, name)| !name.is_empty());
    let tensors = named.filter_map(|(result, _)| result.tensor().ok());
    scope.shared.builder.forget_unneeded_sizes(first, &tensors.collect::<Vec<_>>());
}

#[inline(never)]
fn define_outputs<'g>(scope: &Scope<'g>, node: &'g Node<'g>, results: &[Item<'g>]) -> Result<()> {
    scope.shared.builder.check()?;
    for (at, &name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        let Some(result) = results.get(at) else {
            bail!(Unsupported, "output {at} is not supported")
        };
        scope.define(name, result.clone());
    }
    Ok(())
}

fn call<'g>(
    scope: &Scope<'g>,
    function: &'g Function<'g>,
    node: &'g Node<'g>,
) -> Result<Vec<Item<'g>>> {
    let body = scope.call(function, node)?;
    lower_nodes(&body, &function.nodes)?;
    function.outputs.iter().map(|name| body.get(name)).collect()
}
