//! Turns products with weights into integer products, given the range of each one's input.
//!
//! Fusion then makes quantising an input the end of the epilogue before it.

use alloc::{collections::BTreeMap, string::String, sync::Arc, vec, vec::Vec};

use hashbrown::HashMap;

use super::{
    calibration::{Calibration, Details, Grid},
    int8_weights::{Int8Weights, RoundedWeights},
    products::{Kept, dense_axis, dense_weights, make_room},
};
use crate::{
    Interrupt, Result, bail,
    device::{Int8Filter, Step},
    ensure,
    facts::Fact,
    graph::{Block, Graph, Node, Value, Values},
    passes::{
        Editor,
        channels::by_channel,
        qdq::Activations,
        quantized::{Weights, multiply_integers},
        sweep::try_apply,
    },
    primitive::{Binary, Expr, Pool, PoolOp, Primitive, ReduceOp, Term},
    tensor::{DType, Tensor},
};

/// A tensor that calibration must watch.
pub(crate) struct Watched {
    pub value: Value,
    /// How many axes follow that of its channels, if all its products agree on what those are.
    pub inner_axes: Option<usize>,
}

/// What a table says of one input.
struct Findings<'a> {
    range: f32,
    details: &'a Details,
    calibration: &'a Calibration,
}

type Names = Vec<(Arc<str>, Value)>;

/// Each product with weights, and the names that a table may list its input under, each with the
/// value that has that name. Products within control flow are left out.
fn products(graph: &Graph) -> Vec<(&Node, Names)> {
    let mut names = HashMap::<Value, Vec<_>>::new();
    for (name, value) in &graph.values.names {
        names.entry(*value).or_default().push((name.clone(), *value));
    }
    let views = graph.root.nodes.iter().filter(|node| matches!(node.primitive, Primitive::View(_)));
    let viewed: HashMap<_, _> = views.map(|node| (node.outputs[0], node.inputs[0])).collect();
    let names_of = |input: Value| {
        let mut sources = core::iter::successors(Some(input), |value| viewed.get(value).copied());
        sources.find_map(|value| names.get(&value)).cloned()
    };
    (graph.root.nodes.iter())
        .filter(|node| dense_axis(node, &graph.values).is_some())
        .filter_map(|node| Some((node, names_of(node.inputs[0])?)))
        .collect()
}

/// The tensors that [`quantize`] needs to know of, by name.
pub(crate) fn calibrated_tensors(graph: &Graph) -> BTreeMap<Arc<str>, Watched> {
    let mut tensors = BTreeMap::<_, Watched>::new();
    for (node, names) in products(graph) {
        let (input, inner_axes) = (node.inputs[0], Some(inner_axes(node)));
        for (name, named) in names {
            // The range is that of the named tensor, of which the input may be only a part.
            let is_whole = graph.values[input].count() == graph.values[named].count();
            let watched = tensors.entry(name).or_insert(Watched { value: input, inner_axes });
            if !is_whole || (watched.value, watched.inner_axes) != (input, inner_axes) {
                *watched = Watched { value: named, inner_axes: None };
            }
        }
    }
    tensors
}

/// The origins of the products that [`quantize`] can change, in order.
pub(crate) fn quantizable_layers(graph: &Graph) -> Vec<Arc<str>> {
    let mut seen = hashbrown::HashSet::new();
    let origins = products(graph).into_iter().map(|(node, _)| node.origin.clone());
    origins.filter(|origin| seen.insert(origin.clone())).collect()
}

/// What the table says of the input of each product that is not `kept`.
fn findings<'a>(
    graph: &Graph,
    calibration: &'a Calibration,
    kept: &Kept,
) -> Result<HashMap<Value, Findings<'a>>> {
    static NO_DETAILS: Details = Details { ends: vec![], divisors: vec![], means: vec![] };
    let mut findings = HashMap::new();
    for (node, names) in products(graph) {
        if stays_in_floats(node, calibration, kept) {
            continue;
        }
        let listed = names.iter().find_map(|(name, _)| calibration.ranges.get_key_value(&**name));
        let Some((name, &range)) = listed else {
            let name = &names[0].0;
            let cause = match calibration.ranges.len() {
                0 => "there is no calibration table; `pumice calibrate` makes one",
                _ => "the calibration table does not list it; is that for another model?",
            };
            bail!(BadOption, "int8 needs the range of tensor {name:?}, and {cause}");
        };
        let details = calibration.details.get(name).unwrap_or(&NO_DETAILS);
        let (found, input_axis) = (
            Findings { range, details, calibration },
            usize::from(node.primitive != Primitive::MatMul),
        );
        found.check(name, graph.values[node.inputs[1]].size(input_axis as i64))?;
        findings.insert(node.inputs[0], found);
    }
    Ok(findings)
}

fn stays_in_floats(node: &Node, calibration: &Calibration, kept: &Kept) -> bool {
    kept.includes(node) || calibration.floats.contains(&*node.origin)
}

/// The weights that [`quantize`] would round under each of the `filters`, where they are a whole tensor
/// that nothing else reads.
pub(crate) fn rounded_weights(
    graph: &Graph,
    calibration: &Calibration,
    kept: &[String],
    filters: &[Int8Filter],
) -> Result<Vec<RoundedWeights>> {
    fn count_readers(block: &Block, values: &Values, readers: &mut HashMap<u128, usize>) {
        let inputs = block.nodes.iter().flat_map(|node| &node.inputs).chain(&block.outputs);
        for tensor in inputs.filter_map(|&input| values[input].constant()) {
            *readers.entry(tensor.bytes().digest()).or_default() += 1;
        }
        let inner = block.nodes.iter().flat_map(|node| &node.blocks);
        inner.for_each(|block| count_readers(block, values, readers));
    }
    let (kept, mut readers, mut all) = (Kept::find(graph, kept)?, HashMap::new(), Vec::new());
    let findings = findings(graph, calibration, &kept)?;
    count_readers(&graph.root, &graph.values, &mut readers);
    // A product that a device leaves in floats counts as one more reader, since it needs them exact.
    for &filter in filters {
        make_room(graph)?;
        let mut quantized = graph.clone();
        quantize(&mut quantized, calibration, Some(filter), &kept, &Interrupt::default())?;
        count_readers(&quantized.root, &quantized.values, &mut readers);
    }
    for node in graph.root.nodes.iter().filter(|node| !stays_in_floats(node, calibration, &kept)) {
        if let Some((weights, axis)) = dense_weights(node, &graph.values)
            && let Some(found) = findings.get(&node.inputs[0])
            && readers[&weights.bytes().digest()] == 1
        {
            let rounded = found.round(weights, axis)?;
            all.extend(rounded.and_then(|it| it.in_place_of(weights, axis, found.details)));
        }
    }
    Ok(all)
}

pub(super) fn quantize(
    graph: &mut Graph,
    calibration: &Calibration,
    filter: Option<Int8Filter>,
    kept: &Kept,
    interrupt: &Interrupt,
) -> Result<()> {
    let findings = findings(graph, calibration, kept)?;
    let is_chosen = |editor: &Editor, node: &Node, input: DType| {
        let [inputs, outputs] = [&node.inputs, &node.outputs].map(|all| editor.values().facts(all));
        let step =
            Step { inputs: &inputs, outputs: &outputs, ..Step::new(&node.primitive, interrupt) };
        !stays_in_floats(node, calibration, kept) && filter.is_none_or(|gains| gains(&step, input))
    };
    try_apply(graph, interrupt, |editor| quantize_block(editor, &findings, &is_chosen, kept))
}

impl Findings<'_> {
    fn round(&self, weights: &Tensor, axis: usize) -> Result<Option<Int8Weights>> {
        let stored = self.calibration.corrections_for(weights.bytes());
        let fits = stored.is_none_or(|all| all.len() == weights.shape()[axis]);
        ensure!(fits, BadOption, "the calibration table's corrections are damaged");
        let rounded = Int8Weights::new(weights, axis, self.details)?;
        Ok(rounded.map(|it| Int8Weights { corrections: stored.cloned().or(it.corrections), ..it }))
    }

    /// Fails unless they can serve the tensor called `name`, which has so many `channels`.
    fn check(&self, name: &str, channels: Option<usize>) -> Result<()> {
        let (range, Details { ends, divisors, means }) = (self.range, self.details);
        ensure!(
            range > 0.0 && (range / 255.0).is_normal(),
            BadOption,
            "the calibration table gives tensor {name:?} the range {range}, which is not a \
             positive finite number; calibrate again on real inputs"
        );
        let fits = |all: &Vec<f32>| all.is_empty() || Some(all.len()) == channels;
        ensure!(
            fits(divisors) && fits(means),
            BadOption,
            "the calibration table gives tensor {name:?} other channels than it has; is that for \
             another model?"
        );
        let is_sound = matches!(ends.len(), 0 | 2)
            && ends.iter().chain(means).all(|number| number.is_finite())
            && divisors.iter().all(|divisor| (1.0..=f32::MAX).contains(divisor))
            && Grid::new(range, self.details, false).scale().is_normal();
        ensure!(
            is_sound,
            BadOption,
            "the calibration table's details of tensor {name:?} are damaged"
        );
        Ok(())
    }
}

fn quantize_block(
    editor: &mut Editor,
    findings: &HashMap<Value, Findings>,
    is_chosen: &dyn Fn(&Editor, &Node, DType) -> bool,
    kept: &Kept,
) -> Result<()> {
    let (mut quantized, mut convolved) = (HashMap::new(), HashMap::new());
    for at in editor.positions() {
        let node = editor.node(at).clone();
        let Some((weights, axis)) = dense_weights(&node, editor.values()) else { continue };
        let (input, weights) = (node.inputs[0], weights.clone());
        let Some(found @ &Findings { range, details, .. }) = findings.get(&input) else { continue };
        let grid = Grid::new(range, details, is_never_negative(editor, input));
        if !grid.scale().is_normal() || !is_chosen(editor, &node, grid.dtype) {
            continue;
        }
        let Some(Int8Weights { values, scales, corrections }) = found.round(&weights, axis)? else {
            continue;
        };
        let left = match quantized.get(&input) {
            Some(&left) => left,
            None => round_input(editor, at, grid, &details.divisors, &weights)?,
        };
        quantized.insert(input, left);
        let scales = Tensor::new(&[scales.len()], &scales)?;
        let right = Weights { values: editor.constant(values), scales, zero_points: None };
        let corrections = corrections.map(|all| by_channel(&all, &weights)).transpose()?;
        multiply_integers(editor, at, left, &right, corrections)?;
        if node.primitive != Primitive::MatMul && details.divisors.is_empty() {
            convolved.entry(input).or_insert((at, left));
        }
    }
    // What is added back around a convolution is read as integers too, so no float is stored. A
    // transformer's residual stream has outliers that this would cut off.
    for at in editor.positions() {
        let mut node = editor.node(at).clone();
        if editor.binary(node.outputs[0], Binary::Add).is_none() || kept.includes(&node) {
            continue;
        }
        for input in &mut node.inputs {
            if let Some(&(_, left)) = convolved.get(input).filter(|(first, _)| *first < at) {
                let mut expr = Expr::default();
                let stored = expr.push(editor.fact(left.values).dtype, Term::Input(0));
                let [scale, zero_point] = [left.scale, left.zero_point].map(|it| expr.number(it));
                expr.push(DType::F32, Term::Dequantize(stored, scale, zero_point));
                let fact = editor.fact(*input).clone();
                *input = editor.insert(at, Primitive::Map(expr), vec![left.values], fact);
            }
        }
        editor.replace(at, node);
    }
    Ok(())
}

/// Quantises the input of the product at `at`, which has these `weights`.
fn round_input(
    editor: &mut Editor,
    at: usize,
    grid: Grid,
    divisors: &[f32],
    weights: &Tensor,
) -> Result<Activations> {
    let (input, factor) = (editor.node(at).inputs[0], grid.steps / grid.length);
    let (mut expr, mut inputs) = (Expr::identity(DType::F32), vec![input]);
    let factors = if divisors.is_empty() {
        expr.number(factor)
    } else {
        let factors: Vec<_> = divisors.iter().map(|divisor| factor / divisor).collect();
        inputs.push(editor.constant(by_channel(&factors, weights)?));
        expr.push(DType::F32, Term::Input(1))
    };
    let zero_point = expr.number(grid.zero_point);
    let steps = expr.push(DType::F32, Term::Binary(Binary::Mul, 0, factors));
    expr.push(grid.dtype, Term::Quantize(steps, zero_point));
    let fact = Fact::new(grid.dtype, editor.fact(input).dims.clone());
    let values = editor.insert(at, Primitive::Map(expr), inputs, fact);
    Ok(Activations { values, scale: grid.scale(), zero_point: grid.zero_point })
}

/// How many axes of a product's input follow its channels.
fn inner_axes(product: &Node) -> usize {
    if let Primitive::Conv(conv) = &product.primitive { conv.window.strides.len() } else { 0 }
}

/// Whether `value` is a rectifier's result, perhaps capped, pooled or rearranged since.
fn is_never_negative(editor: &Editor, mut value: Value) -> bool {
    use ReduceOp::{Max, Mean};
    let bounded = |value, op| {
        let is_bound = |bound, x| editor.number(bound, x).is_some_and(|bound| bound >= 0.0);
        editor.either_way(value, op).find_map(|[x, bound]| is_bound(bound, x).then_some(x))
    };
    while bounded(value, Binary::Max).is_none() {
        let Some(node) = editor.producer(value) else { return false };
        value = match (&node.primitive, bounded(value, Binary::Min)) {
            (_, Some(uncapped)) => uncapped,
            (Primitive::Pool(Pool { op: PoolOp::ArgMax, .. }), _) => return false,
            (Primitive::View(_) | Primitive::Pool(_), _) => node.inputs[0],
            (Primitive::Reduce { op: Max | Mean, .. }, _) => node.inputs[0],
            _ => return false,
        };
    }
    true
}
