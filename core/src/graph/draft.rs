//! What a builder holds, and how each node that it is given is inferred, folded or shared.

use alloc::{sync::Arc, vec, vec::Vec};

use hashbrown::HashMap;

use super::{Allowance, Block, Node, Value, Values, size::NODE_EXTRA_BYTES, symbolic};
use crate::{
    Error, Interrupt, Limits, Result,
    device::MAX_OPERANDS,
    facts::{Contents, Dim, Dims, Fact},
    heap::Headroom,
    primitive::{Inference, Primitive, View},
    tensor::{DType, Layout, QuantizedTensor, Scalar, Tensor},
};

/// The most elements by which one fold may grow constants. Beyond it they are made at run time.
const MAX_FOLDED_GROWTH: usize = 1 << 21;
/// Constants of up to this many bytes are compared, so that equal nodes are seen to be equal.
const MAX_SHARED_BYTES: usize = 256;
/// Room for the outputs of a node, and after those for a stand-in.
pub(super) const SPARE_VALUES: usize = 3;

pub(super) struct Draft {
    pub values: Values,
    /// The blocks under construction, the outermost first.
    pub open: Vec<OpenBlock>,
    pub origin: Arc<str>,
    small_constants: HashMap<(Layout, Vec<u8>), Value>,
    pub misuse: Option<Error>,
    /// The last value whose rank was needed and unknown.
    pub unranked: Option<Value>,
    /// Why nothing more is added, and how many values there were then. Any after those are stand-ins.
    pub halt: Option<(Error, usize)>,
    pub headroom: Headroom,
    pub widens_halves: bool,
    /// For each half that the model made by a cast, what it came from, as `f32`.
    pub originals: HashMap<Value, Value>,
    limits: Limits,
    folding: Allowance,
    /// For the elements of quantised constants, which preparing may have to work out.
    pub dequantizing: Allowance,
    /// The elements of those that folding has read.
    dequantized: HashMap<Value, Tensor>,
}

#[derive(Default)]
pub(super) struct OpenBlock {
    pub block: Block,
    nodes_by_inputs: HashMap<Vec<Value>, Vec<usize>>,
    /// Each layer of a transformer works out the same sizes from its own tensors; once is enough.
    pub values_by_elements: HashMap<SymbolicKey, Value>,
}

type SymbolicKey = (DType, Option<usize>, Vec<Dim>);

pub(super) fn symbolic_key(fact: &Fact) -> Option<SymbolicKey> {
    let Contents::Symbolic(elements) = &fact.contents else { return None };
    Some((fact.dtype, fact.rank(), elements.clone()))
}

impl Draft {
    pub fn new(values: Values, limits: &Limits) -> Self {
        Self {
            values,
            open: vec![OpenBlock::default()],
            origin: "a node".into(),
            small_constants: HashMap::new(),
            misuse: None,
            unranked: None,
            halt: None,
            headroom: Headroom::default(),
            widens_halves: false,
            originals: HashMap::new(),
            limits: *limits,
            folding: Allowance::new(limits.folded_size),
            dequantizing: Allowance::default(),
            dequantized: HashMap::new(),
        }
    }

    pub fn halt_with(&mut self, cause: Error) {
        self.halt.get_or_insert((cause, self.values.count()));
    }

    /// Whether the graph may grow by what `ask` takes from the heap. If not, the builder halts.
    pub fn admit(&mut self, ask: impl FnOnce(&mut Headroom) -> Result<()>) -> bool {
        let Self { headroom, values, open, halt: None, .. } = self else { return false };
        // The two lists that take the most can fail to grow, and so need no room kept for that.
        let nodes = &mut open.last_mut().expect("the outermost block is never closed").block.nodes;
        let admitted = (headroom.reserve(&mut values.facts, SPARE_VALUES))
            .and_then(|()| headroom.reserve(nodes, 1))
            .and_then(|()| ask(headroom));
        if let Err(cause) = admitted {
            self.halt_with(cause);
        }
        self.halt.is_none()
    }

    /// A value of which only the type is known, to finish a formula with after a halt. Where there is
    /// no room for one more it has another type, which is only one more misuse.
    pub fn stand_in(&mut self, dtype: DType) -> Value {
        let (first, count) = (self.halt.as_ref().map_or(0, |halt| halt.1), self.values.count());
        let mut known = (first..count).map(|index| Value(index as u32));
        match known.find(|&value| self.values[value].dtype == dtype) {
            Some(value) => value,
            None if count > first && count == self.values.facts.capacity() => Value(first as u32),
            None => self.values.add(Fact::new(dtype, None)),
        }
    }

    pub fn stand_ins(&mut self, primitive: &Primitive, inputs: &[Value]) -> Vec<Value> {
        let types = primitive.output_types(self.values[inputs[0]].dtype);
        types.into_iter().map(|dtype| self.stand_in(dtype)).collect()
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        if !self.admit(|headroom| headroom.take_apart(NODE_EXTRA_BYTES + 2 * MAX_SHARED_BYTES)) {
            return self.stand_in(tensor.dtype());
        }
        let is_small = tensor.layout().dense_bytes() <= MAX_SHARED_BYTES;
        let Some(Ok(small)) = is_small.then(|| tensor.to_dense()) else {
            return self.values.add(tensor.into());
        };
        let key = (small.layout().clone(), small.bytes().to_vec());
        if let Some(&known) = self.small_constants.get(&key) {
            return known;
        }
        if !self.admit(|headroom| headroom.take(size_of_val(&key) + size_of::<usize>())) {
            return self.stand_in(small.dtype());
        }
        *self.small_constants.entry(key).or_insert(self.values.add(small.into()))
    }

    pub fn quantized(&mut self, tensor: QuantizedTensor) -> Option<Value> {
        self.dequantizing.pay(tensor.shape().count().saturating_mul(size_of::<f32>())).ok()?;
        let kept = NODE_EXTRA_BYTES + size_of_val(&tensor);
        self.admit(|headroom| headroom.take_apart(kept)).then(|| self.values.add(tensor.into()))
    }

    pub fn apply(
        &mut self,
        primitive: Primitive,
        inputs: Vec<Value>,
        half: Option<DType>,
        interrupt: &Interrupt,
    ) -> Vec<Value> {
        let arguments = &inputs[inputs.len() - primitive.argument_count()..];
        let constants = arguments.iter().filter_map(|&argument| self.values[argument].constant());
        let scratch = Node::scratch_bytes(inputs.len(), constants);
        let kept = 2 * (NODE_EXTRA_BYTES + size_of_val(&inputs[..]));
        if !self.admit(|room| room.take_apart(kept).and_then(|()| room.take_briefly(scratch))) {
            return self.stand_ins(&primitive, &inputs);
        }
        if self.misuse.is_none() {
            self.misuse = self.limits.check_nodes(self.values.count()).err();
        }
        debug_assert!(
            inputs.len() <= MAX_OPERANDS || matches!(primitive, Primitive::Concat { .. })
        );
        let mut node =
            Node { half, ..Node::new(primitive, inputs, Vec::new(), self.origin.clone()) };
        if let Some(equal) = self.equal_node(&node) {
            return equal.outputs.clone();
        }
        let facts = self.infer(&node);
        if self.is_identity(&node, &facts[0]) {
            return vec![node.inputs[0]];
        }
        if let Primitive::View(View::Transpose(axes)) = &node.primitive
            && let Some(tensor) = self.values[node.inputs[0]].quantized()
            && facts[0].dims.is_some()
            && let Some(transposed) = self.quantized(tensor.permuted(axes))
        {
            return vec![transposed];
        }
        // After a misuse, the inputs may not be what kernels assume.
        if self.misuse.is_none()
            && let Some(constants) = self.fold(&node, &facts, interrupt)
        {
            let folded = constants.iter().map(|tensor| tensor.bytes().len()).sum();
            self.admit(|headroom| headroom.note_taken(folded));
            return constants.into_iter().map(|tensor| self.constant(tensor)).collect();
        }
        // The node's entries in the tables of its block and of the symbols.
        if !self.admit(|headroom| headroom.take(NODE_EXTRA_BYTES / 2)) {
            return self.stand_ins(&node.primitive, &node.inputs);
        }
        let key = symbolic_key(&facts[0]);
        let find = |key| self.open.iter().find_map(|frame| frame.values_by_elements.get(key));
        if let Some(&equal) = key.as_ref().and_then(find) {
            return vec![equal];
        }
        node.outputs = facts.into_iter().map(|fact| self.values.add(fact)).collect();
        if let Some(key) = key {
            self.innermost().values_by_elements.insert(key, node.outputs[0]);
        }
        self.push(node)
    }

    /// Appends `node` to the innermost block, and returns its outputs.
    pub fn push(&mut self, node: Node) -> Vec<Value> {
        let (outputs, frame) = (node.outputs.clone(), self.innermost());
        if node.primitive.is_pure() {
            let users = frame.nodes_by_inputs.entry_ref(&node.inputs[..]).or_default();
            users.push(frame.block.nodes.len());
        }
        frame.block.nodes.push(node);
        outputs
    }

    pub fn innermost(&mut self) -> &mut OpenBlock {
        self.open.last_mut().expect("the outermost block is never closed")
    }

    fn equal_node(&self, node: &Node) -> Option<&Node> {
        self.open.iter().find_map(|frame| {
            // The latest few are enough, and keep a value with thousands of users linear.
            let candidates = frame.nodes_by_inputs.get(&node.inputs)?.iter().rev().take(32);
            candidates
                .map(|&at| &frame.block.nodes[at])
                .find(|other| other.primitive == node.primitive && other.half == node.half)
        })
    }

    fn infer(&mut self, node: &Node) -> Vec<Fact> {
        let Values { facts, symbols, .. } = &mut self.values;
        let inputs: Vec<&Fact> = node.inputs.iter().map(|input| &facts[input.index()]).collect();
        let mut inference = Inference { inputs: &inputs, symbols };
        // Inputs that do not fit may be in a branch that never runs, so only planning refuses them.
        let mut dims = node.primitive.output_dims(&mut inference).unwrap_or_default().into_iter();
        let types = node.output_types(inputs[0].dtype);
        let mut outputs: Vec<Fact> =
            types.into_iter().map(|dtype| Fact::new(dtype, dims.next())).collect();
        if let Some(elements) = symbolic::elements(node, &mut inference, &outputs[0]) {
            outputs[0].contents = Contents::Symbolic(elements);
        }
        outputs
    }

    fn is_identity(&self, node: &Node, output: &Fact) -> bool {
        let same_dims = |dims: &Dims| self.values[node.inputs[0]].dims.as_ref() == Some(dims);
        let keeps_sequence = match &node.primitive {
            Primitive::View(View::Transpose(axes)) => axes.is_sorted(),
            Primitive::View(view) => !matches!(
                view,
                View::Slice | View::Swap(..) | View::Reinterpret(_) | View::Prologue
            ),
            Primitive::Concat { .. } => node.inputs.len() == 1,
            _ => false,
        };
        keeps_sequence && output.dims.as_ref().is_some_and(same_dims)
    }

    /// The elements of a constant, quantised or not.
    fn elements(&mut self, value: Value, interrupt: &Interrupt) -> Option<Tensor> {
        let Some(quantized) = self.values[value].quantized() else {
            return self.values[value].constant().cloned();
        };
        if !self.dequantized.contains_key(&value) {
            let tensor = quantized.dequantize(interrupt).ok()?;
            self.admit(|headroom| headroom.note_taken(tensor.bytes().len()));
            self.dequantized.insert(value, tensor);
        }
        self.dequantized.get(&value).cloned()
    }

    fn fold(
        &mut self,
        node: &Node,
        outputs: &[Fact],
        interrupt: &Interrupt,
    ) -> Option<Vec<Tensor>> {
        if let Contents::Symbolic(elements) = &outputs[0].contents {
            let numbers: Vec<Scalar> =
                elements.iter().map(|dim| dim.fixed().map(Scalar::from)).collect::<Option<_>>()?;
            let sizes = &[numbers.len()][..outputs[0].rank()?];
            return Some(vec![Tensor::from_scalars(outputs[0].dtype, sizes, numbers).ok()?]);
        }
        if !node.inputs.iter().all(|&input| self.values[input].is_constant()) {
            return None;
        }
        let inputs = node.inputs.iter().map(|&input| self.elements(input, interrupt));
        let inputs: Vec<Tensor> = inputs.collect::<Option<_>>()?;
        let stored = |tensor: &Tensor| tensor.layout().count().min(tensor.layout().span().len());
        let allowed = inputs.iter().map(stored).fold(MAX_FOLDED_GROWTH, usize::saturating_add);
        let is_free = matches!(
            node.primitive,
            Primitive::View(View::Slice | View::Transpose(_) | View::Swap(..))
        );
        let input_counts = inputs.iter().map(|input| Some(input.layout().count()));
        let mut counts = input_counts.chain(outputs.iter().map(Fact::count));
        let fits = is_free || counts.all(|count| count.is_some_and(|count| count <= allowed));
        (fits && node.primitive.is_pure())
            .then(|| node.evaluate_until(&inputs, &mut self.folding, interrupt).ok())?
    }
}
