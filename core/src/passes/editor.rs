//! One block opened for rewriting, and the questions that patterns ask of it.

use alloc::{vec, vec::Vec};
use core::mem::take;

use hashbrown::HashMap;

use crate::{
    Interrupt, Result,
    facts::Fact,
    graph::{Block, Builder, Node, Value, Values, Var},
    primitive::{Binary, Inference, Primitive, Term, Unary},
    tensor::Tensor,
};

/// The rough cycles that a pass spends on a node.
const NODE_CYCLES: usize = 2_000;

/// Nodes are rewritten where they stand. One that is left without users stays until dead nodes are
/// removed.
pub(super) struct Editor<'a> {
    nodes: Vec<Node>,
    /// New nodes, with the position of the node that each goes before.
    inserted: Vec<(usize, Node)>,
    producers: HashMap<Value, usize>,
    /// How often each value of the whole graph is used.
    uses: Vec<usize>,
    values: &'a mut Values,
    interrupt: &'a Interrupt<'a>,
}

impl<'a> Editor<'a> {
    pub fn new(values: &'a mut Values, uses: Vec<usize>, interrupt: &'a Interrupt<'a>) -> Self {
        let (nodes, inserted, producers) = Default::default();
        Self { nodes, inserted, producers, uses, values, interrupt }
    }

    /// Opens each block within `block` for `pass`, and then `block` itself.
    pub fn edit(&mut self, block: &mut Block, pass: &mut dyn FnMut(&mut Editor)) {
        for inner in block.nodes.iter_mut().flat_map(|node| &mut node.blocks) {
            self.edit(inner, pass);
        }
        self.edit_nodes(&mut block.nodes, pass);
    }

    /// Kept out of the frame of [`Self::edit`], which recurses.
    #[inline(never)]
    fn edit_nodes(&mut self, nodes: &mut Vec<Node>, pass: &mut dyn FnMut(&mut Editor)) {
        let outputs = nodes.iter().map(|node| &node.outputs).zip(0..);
        self.producers = outputs.flat_map(|(all, at)| all.iter().map(move |&y| (y, at))).collect();
        self.nodes = take(nodes);
        pass(self);
        self.producers = HashMap::new();
        if self.inserted.is_empty() {
            *nodes = take(&mut self.nodes);
            return;
        }
        self.inserted.sort_by_key(|(before, _)| *before);
        let mut inserted = take(&mut self.inserted).into_iter().peekable();
        nodes.reserve_exact(self.nodes.len() + inserted.len());
        for (at, node) in take(&mut self.nodes).into_iter().enumerate() {
            while let Some((_, new)) = inserted.next_if(|(before, _)| *before == at) {
                nodes.push(new);
            }
            nodes.push(node);
        }
    }

    /// Those of all nodes, but none once the interrupt has stopped the pass.
    pub fn positions(&self) -> impl DoubleEndedIterator<Item = usize> + use<'a> {
        let interrupt = self.interrupt;
        (0..self.nodes.len()).filter(move |_| interrupt.allows(NODE_CYCLES))
    }

    pub fn node(&self, at: usize) -> &Node {
        &self.nodes[at]
    }

    pub fn fact(&self, value: Value) -> &Fact {
        &self.values[value]
    }

    pub fn uses(&self, value: Value) -> usize {
        self.uses[value.index()]
    }

    /// Where `value` is made, if that is in this block.
    pub fn position(&self, value: Value) -> Option<usize> {
        self.producers.get(&value).copied()
    }

    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.position(value).map(|at| &self.nodes[at])
    }

    /// Puts `node` in the place of the one at `at`, whose outputs it takes over.
    pub fn replace(&mut self, at: usize, node: Node) {
        node.inputs.iter().for_each(|input| self.uses[input.index()] += 1);
        let outputs = self.nodes[at].outputs.clone();
        let old = core::mem::replace(&mut self.nodes[at], Node { outputs, ..node });
        old.inputs.iter().for_each(|input| self.uses[input.index()] -= 1);
    }

    /// Has the node at `at` compute `primitive` of `inputs` instead.
    pub fn rewrite(&mut self, at: usize, primitive: Primitive, inputs: Vec<Value>) {
        self.replace(at, self.nodes[at].rewritten(primitive, inputs));
    }

    /// Stops counting the uses by the node at `at`, which has lost its last user.
    pub fn retire(&mut self, at: usize) {
        take(&mut self.nodes[at].inputs).iter().for_each(|input| self.uses[input.index()] -= 1);
    }

    /// Adds a node of one output before the one at `at`, and after any added there earlier.
    pub fn insert(
        &mut self,
        at: usize,
        primitive: Primitive,
        inputs: Vec<Value>,
        output: Fact,
    ) -> Value {
        let output = self.values.add(output);
        self.uses.push(0);
        inputs.iter().for_each(|input| self.uses[input.index()] += 1);
        let node = Node { outputs: vec![output], ..self.nodes[at].rewritten(primitive, inputs) };
        self.inserted.push((at, node));
        output
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        // Making it took this long, and a stop ends the pass at its next node.
        self.interrupt.allows(tensor.bytes().len());
        self.uses.push(0);
        self.values.add(tensor.into())
    }

    /// As [`Self::insert`], with what can be inferred of the output.
    pub fn insert_inferred(
        &mut self,
        at: usize,
        primitive: Primitive,
        inputs: Vec<Value>,
    ) -> Value {
        let facts: Vec<Fact> = inputs.iter().map(|&input| self.values[input].clone()).collect();
        let borrowed: Vec<&Fact> = facts.iter().collect();
        let mut inference = Inference { inputs: &borrowed, symbols: &mut self.values.symbols };
        let dims = primitive.output_dims(&mut inference).unwrap_or_default().into_iter().next();
        let output = Fact::new(primitive.output_types(facts[0].dtype)[0], dims);
        self.insert(at, primitive, inputs, output)
    }

    /// Replaces the node at `at` by a `formula`, whose last step must make its result. If that fails,
    /// the node stays.
    pub fn rebuild(
        &mut self,
        at: usize,
        formula: &dyn for<'g> Fn(&'g Builder<'g>) -> Var<'g>,
    ) -> Result<()> {
        let (result, mut nodes) = self.build(at, formula)?;
        let Some(last) = nodes.pop_if(|last| last.outputs == [result]) else { return Ok(()) };
        // Other nodes know these sizes by the old symbols, and fusion compares those.
        let [new, old] = [result, self.nodes[at].outputs[0]].map(|y| self.values[y].dims.clone());
        for node in nodes {
            node.inputs.iter().for_each(|input| self.uses[input.index()] += 1);
            let dims = &mut self.values[node.outputs[0]].dims;
            if new.is_some() && *dims == new {
                dims.clone_from(&old);
            }
            self.inserted.push((at, node));
        }
        self.replace(at, last);
        Ok(())
    }

    /// Adds the nodes of a `formula` before the one at `at`, and gives its result.
    pub fn insert_built(
        &mut self,
        at: usize,
        formula: &dyn for<'g> Fn(&'g Builder<'g>) -> Var<'g>,
    ) -> Result<Value> {
        let (result, nodes) = self.build(at, formula)?;
        for node in nodes {
            node.inputs.iter().for_each(|input| self.uses[input.index()] += 1);
            self.inserted.push((at, node));
        }
        Ok(result)
    }

    fn build(
        &mut self,
        at: usize,
        formula: &dyn for<'g> Fn(&'g Builder<'g>) -> Var<'g>,
    ) -> Result<(Value, Vec<Node>)> {
        let builder = Builder::continuing(take(self.values)).until(self.interrupt);
        builder.set_origin(self.nodes[at].origin.clone());
        let (result, outcome) = (formula(&builder).value(), builder.check());
        let nodes;
        (*self.values, nodes) = builder.into_parts();
        self.uses.resize(self.values.count(), 0);
        outcome.map(|()| (result, nodes))
    }

    pub fn values(&self) -> &Values {
        self.values
    }

    /// The operand, if `value` is `op` of something.
    pub fn unary(&self, value: Value, op: Unary) -> Option<Value> {
        self.single_operation(value, Term::Unary(op, 0)).map(|inputs| inputs[0])
    }

    /// The operands, if `value` is `op` of two things.
    pub fn binary(&self, value: Value, op: Binary) -> Option<[Value; 2]> {
        self.single_operation(value, Term::Binary(op, 0, 1))?.try_into().ok()
    }

    /// The operands of a commutative `op`, in both orders.
    pub fn either_way(&self, value: Value, op: Binary) -> impl Iterator<Item = [Value; 2]> {
        self.binary(value, op).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The number, if `value` is a constant with one element that adds no axes to `other`.
    pub fn number(&self, value: Value, other: Value) -> Option<f64> {
        let tensor = self.values[value].constant()?;
        let adds_no_axes = tensor.shape().len() <= self.values[other].rank().unwrap_or(0);
        tensor.item().filter(|_| adds_no_axes).map(|item| item.to_f64())
    }

    /// The operands, if `value` is this one `operation` of them.
    pub fn single_operation(&self, value: Value, operation: Term) -> Option<&[Value]> {
        let node = self.producer(value)?;
        let Primitive::Map(expr) = &node.primitive else { return None };
        matches!(expr.terms()[node.inputs.len()..], [(_, term)] if term == operation)
            .then_some(&node.inputs)
    }
}

impl Node {
    /// Another computation with this node's origin, for [`Editor::replace`].
    pub(super) fn rewritten(&self, primitive: Primitive, inputs: Vec<Value>) -> Self {
        let half = self.half.filter(|_| primitive.is_product());
        Self { half, ..Self::new(primitive, inputs, Vec::new(), self.origin.clone()) }
    }
}
