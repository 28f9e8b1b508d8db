//! Stores in a 16-bit type the values that its products read or that are only rounded to it.
//!
//! Such a value has to fit that type anyway. Any other, such as a residual sum, a square or a masked
//! score, might not, and stays in `f32`. So do sums, up to the end of their epilogue.

use alloc::{sync::Arc, vec, vec::Vec};

use hashbrown::{HashMap, HashSet};

use super::{Kept, half_weights::f32_weights, weights::Floats};
use crate::{
    Interrupt, Result,
    facts::Fact,
    graph::{Block, Graph, Node, Value, Values},
    primitive::{
        Attention, Binary, Expr, Indexing, Pool, PoolOp, Primitive, ReduceOp, Term, Unary, View,
    },
    tensor::DType,
};

/// The fewest elements of a constant that make it a table of weights.
const TABLE: usize = 1 << 12;

/// What stands where a shortcut was on offer, if its operand is `f32` too.
const AS_IT_IS: Primitive = Primitive::View(View::Reinterpret(DType::F32));

/// Converts what the products that are marked with `half` read.
pub(super) fn convert(
    graph: &mut Graph,
    half: DType,
    kept: &Kept,
    interrupt: &Interrupt,
) -> Result<()> {
    let values = &mut graph.values;
    let mut converter = HalfConverter {
        was_f32: values.all().map(|value| values[value].dtype == DType::F32).collect(),
        readers: vec![Readers::default(); values.count()],
        values,
        half,
        kept,
        interrupt,
        feeds_product: HashSet::new(),
        constants: HashMap::new(),
        casts: HashMap::new(),
        nodes: Vec::new(),
    };
    spare_powers(&mut graph.root, &mut HashSet::new());
    converter.survey(&mut graph.root)?;
    converter.block(&mut graph.root)
}

/// Unmarks the products of powers, which overflow for ordinary numbers: 256² is past `f16`.
fn spare_powers(block: &mut Block, powers: &mut HashSet<Value>) {
    for node in &mut block.nodes {
        node.blocks.iter_mut().for_each(|inner| spare_powers(inner, powers));
        let reads_power = node.inputs[..own_operands(node)].iter().any(|x| powers.contains(x));
        node.half = node.half.filter(|_| !reads_power);
        let expr = match &node.primitive {
            Primitive::Map(expr) => Some(expr),
            _ => node.epilogue.as_ref(),
        };
        let is_power = match expr.and_then(|expr| expr.terms().last()) {
            Some((_, Term::Unary(Unary::Exp, _) | Term::Binary(Binary::Pow, ..))) => true,
            Some((_, Term::Binary(Binary::Mul, a, b))) => a == b,
            _ => reads_power && picks(&node.primitive),
        };
        powers.extend(is_power.then_some(node.outputs[0]));
    }
}

/// How a value's elements are read, directly or after they have been moved.
#[derive(Clone, Copy, Default)]
struct Readers {
    /// A 16-bit product reads them all.
    whole: bool,
    /// A 16-bit product reads some, or they are rounded to that type.
    part: bool,
    /// Something else reads some.
    wide: bool,
}

impl Readers {
    fn want_half(self) -> bool {
        self.whole || self.part && !self.wide
    }
}

struct HalfConverter<'a> {
    values: &'a mut Values,
    half: DType,
    kept: &'a Kept<'a>,
    interrupt: &'a Interrupt<'a>,
    was_f32: Vec<bool>,
    readers: Vec<Readers>,
    /// All that a 16-bit product depends on.
    feeds_product: HashSet<Value>,
    /// The 16-bit copy of each constant that has been asked for, if it fits.
    constants: HashMap<Value, Option<Value>>,
    /// Each value that the current block has in both types, and its other form.
    casts: HashMap<Value, Value>,
    /// The current block so far.
    nodes: Vec<Node>,
}

impl HalfConverter<'_> {
    /// Finds each value's [`Readers`], and unmarks the products that cannot run in 16 bits.
    fn survey(&mut self, block: &mut Block) -> Result<()> {
        block.outputs.iter().for_each(|output| self.readers[output.index()].wide = true);
        for node in block.nodes.iter_mut().rev().filter(|node| node.primitive != Primitive::Shape) {
            node.blocks.iter_mut().try_for_each(|inner| self.survey(inner))?;
            node.half = self.is_half_product(node)?.then_some(self.half);
            let (later, own) = (self.readers[node.outputs[0].index()], own_operands(node));
            let is_passed_on = later.want_half() && picks(&node.primitive);
            let keeps_all = matches!(node.primitive, Primitive::Concat { .. } | Primitive::View(_))
                && node.primitive != Primitive::View(View::Slice);
            let rounding = [(DType::F32, Term::Input(0)), (self.half, Term::Cast(0))];
            let is_rounding =
                matches!(&node.primitive, Primitive::Map(it) if it.terms() == rounding);
            for (at, input) in node.inputs.iter().enumerate() {
                let readers = &mut self.readers[input.index()];
                match at < own {
                    true if node.half.is_some() && !is_mask(node, at) => readers.whole = true,
                    true if is_passed_on && keeps_all && later.whole => readers.whole = true,
                    true if is_passed_on || is_rounding => readers.part = true,
                    _ => readers.wide = true,
                }
            }
            if node.half.is_some() || self.feeds_product.contains(&node.outputs[0]) {
                self.feeds_product.extend(node.operands());
            }
        }
        Ok(())
    }

    fn is_half_product(&mut self, node: &Node) -> Result<bool> {
        let is_marked = node.primitive.is_product() && node.half == Some(self.half);
        if !is_marked || !self.was_f32(node.inputs[0]) || self.kept.includes(node) {
            return Ok(false);
        }
        for &operand in &node.inputs[..own_operands(node).min(Attention::FIRST_OPTIONAL)] {
            let is_constant = self.was_f32(operand) && self.values[operand].constant().is_some();
            if is_constant && self.constant(operand)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn block(&mut self, block: &mut Block) -> Result<()> {
        let outer = (core::mem::take(&mut self.nodes), self.casts.clone());
        for mut node in core::mem::take(&mut block.nodes) {
            node.blocks.iter_mut().try_for_each(|inner| self.block(inner))?;
            self.node(&mut node)?;
            self.nodes.push(node);
        }
        for output in &mut block.outputs {
            *output = self.stored_as(*output, DType::F32, &"an output".into())?;
        }
        block.nodes = core::mem::take(&mut self.nodes);
        (self.nodes, self.casts) = outer;
        Ok(())
    }

    /// Kept out of the frame of [`Self::block`], which recurses.
    #[inline(never)]
    fn node(&mut self, node: &mut Node) -> Result<()> {
        self.interrupt.check()?;
        let output = node.outputs[0];
        let is_wanted = self.readers[output.index()].want_half() && !self.kept.includes(node);
        if let Primitive::Map(expr) = &node.primitive {
            let expr = self.expression(&expr.clone(), node, None, is_wanted)?;
            // A half that was widened only to be rounded again needs no kernel.
            let is_cast = |&(dtype, term): &(DType, Term)| {
                matches!(term, Term::Input(_) | Term::Cast(_))
                    && [self.half, DType::F32].contains(&dtype)
            };
            let is_unchanged = expr.terms().iter().all(is_cast)
                && [expr.terms()[0].0, expr.dtype()] == [self.half; 2]
                && node.inputs.len() == 1;
            node.primitive = match is_unchanged {
                true => Primitive::View(View::Reinterpret(self.half)),
                false => Primitive::Map(expr),
            };
            return Ok(());
        }
        if node.primitive == Primitive::Shape {
            return Ok(());
        }
        let (own, takes_half) = (own_operands(node), self.takes_half(node, is_wanted)?);
        let dtype = if takes_half { self.half } else { DType::F32 };
        for at in (0..own).chain(node.operands().len()..node.inputs.len()) {
            let wanted = if at < own && !is_mask(node, at) { dtype } else { DType::F32 };
            node.inputs[at] = self.stored_as(node.inputs[at], wanted, &node.origin)?;
        }
        if node.primitive == AS_IT_IS {
            node.primitive = Primitive::View(View::Reinterpret(dtype));
        }
        let has_sums = node.half.is_some() && node.primitive.epilogue_start().is_some();
        let mut epilogue = node.epilogue.take();
        if has_sums && !is_wanted {
            epilogue.get_or_insert_with(|| Expr::identity(DType::F32));
        }
        if let Some(expr) = epilogue {
            let result = (takes_half && !has_sums).then_some(self.half);
            node.epilogue = Some(self.expression(&expr, node, result, is_wanted)?);
        } else if self.was_f32(output) {
            self.values[output].dtype = dtype;
        }
        Ok(())
    }

    /// Whether a node that is no map takes its own operands as halves. `is_wanted` says whether its
    /// output should be.
    fn takes_half(&mut self, node: &Node, is_wanted: bool) -> Result<bool> {
        use ReduceOp::{Max, Mean, Min};
        let (first, operands) = (node.inputs[0], &node.inputs[..own_operands(node)]);
        if !self.was_f32(first) || self.kept.includes(node) {
            return Ok(false);
        }
        let follows = self.is_half(first);
        let is_table =
            self.values[first].constant().is_some_and(|table| table.layout().count() >= TABLE);
        // None of these can give more than its largest operand, or than the root of their number.
        Ok(match node.primitive {
            Primitive::Gather(Indexing::Slices(_)) if is_table => {
                self.feeds_product.contains(&node.outputs[0]) && self.constant(first)?.is_some()
            }
            Primitive::Concat { .. }
            | Primitive::Pad(_)
            | Primitive::Scatter { combine: None, .. } => {
                is_wanted || operands.iter().all(|&x| self.is_half(x) || !self.was_f32(x))
            }
            Primitive::Pool(Pool { op: PoolOp::Average { .. }, .. })
            | Primitive::Reduce { op: Mean | Max | Min, .. }
            | Primitive::Softmax { log: false, .. } => follows && is_wanted,
            Primitive::Normalize { .. } => follows && !is_crowded(node, node.epilogue.as_ref()),
            _ => node.half.is_some() || follows && picks(&node.primitive),
        })
    }

    /// `expr`, the node's map or epilogue, for its inputs as they are now stored, and with a 16-bit
    /// result if it `gives_half`. `result` is the type in which an epilogue is now given its input 0.
    fn expression(
        &mut self,
        expr: &Expr,
        node: &mut Node,
        result: Option<DType>,
        gives_half: bool,
    ) -> Result<Expr> {
        let first = node.primitive.epilogue_start();
        if is_crowded(node, Some(expr)) {
            for at in first.unwrap_or(0)..node.inputs.len() {
                node.inputs[at] = self.stored_as(node.inputs[at], DType::F32, &node.origin)?;
            }
        }
        let mut expr = expr.reading(|index| match first {
            Some(_) if index == 0 => result,
            _ => Some(self.values[node.inputs[first.map_or(index, |at| at + index - 1)]].dtype),
        });
        if gives_half && expr.terms().len() < Expr::MAX_TERMS && expr.dtype() == DType::F32 {
            expr.push(self.half, Term::Cast(expr.terms().len() - 1));
            self.values[node.outputs[0]].dtype = self.half;
        }
        Ok(expr)
    }

    /// `value` as `dtype`, if it was `f32`.
    fn stored_as(&mut self, value: Value, dtype: DType, origin: &Arc<str>) -> Result<Value> {
        let Fact { dtype: from, dims, .. } = self.values[value].clone();
        // A kernel takes quantised weights to the type that it computes in.
        if !self.was_f32(value) || from == dtype || self.values[value].quantized().is_some() {
            return Ok(value);
        }
        if let Some(known) = self.constant(value)?.or(self.casts.get(&value).copied()) {
            return Ok(known);
        }
        let mut expr = Expr::identity(from);
        expr.push(dtype, Term::Cast(0));
        let cast = self.add(Fact::new(dtype, dims));
        self.nodes.push(Node::new(Primitive::Map(expr), vec![value], vec![cast], origin.clone()));
        self.casts.insert(value, cast);
        Ok(cast)
    }

    /// The 16-bit copy of an `f32` constant that fits.
    fn constant(&mut self, value: Value) -> Result<Option<Value>> {
        if let Some(&known) = self.constants.get(&value) {
            return Ok(known);
        }
        let Some(tensor) = f32_weights(self.values, value) else { return Ok(None) };
        let (floats, half) = (Floats::new(tensor)?, self.half);
        let fits = (0..tensor.shape().len()).all(|axis| floats.fits_along(half, axis));
        let copy = if fits { floats.to_half(half)? } else { None };
        let copy = copy.map(|tensor| self.add(tensor.into()));
        self.constants.insert(value, copy);
        Ok(copy)
    }

    /// A new value, which stands in for an `f32`.
    fn add(&mut self, fact: Fact) -> Value {
        self.was_f32.push(true);
        self.values.add(fact)
    }

    fn was_f32(&self, value: Value) -> bool {
        self.was_f32[value.index()]
    }

    fn is_half(&self, value: Value) -> bool {
        self.was_f32(value) && self.values[value].dtype == self.half
    }
}

/// Whether an operand bears on the scores of attention. It stays in `f32`, as they do.
fn is_mask(node: &Node, operand: usize) -> bool {
    operand >= Attention::FIRST_OPTIONAL && matches!(node.primitive, Primitive::Attention(_))
}

/// How many of a node's inputs are its primitive's operands.
fn own_operands(node: &Node) -> usize {
    node.primitive.epilogue_start().unwrap_or(node.operands().len())
}

/// Whether each result is one of the operands' elements, or lies between a few neighbours.
fn picks(primitive: &Primitive) -> bool {
    primitive.only_moves()
        || *primitive == AS_IT_IS
        || matches!(primitive, Primitive::Resize(_) | Primitive::Pool(Pool { op: PoolOp::Max, .. }))
}

/// Whether `expr` might have no room to convert each of the node's inputs.
fn is_crowded(node: &Node, expr: Option<&Expr>) -> bool {
    expr.is_some_and(|expr| expr.terms().len() + node.inputs.len() >= Expr::MAX_TERMS)
}
