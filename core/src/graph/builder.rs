use alloc::{sync::Arc, vec, vec::Vec};
use core::cell::{RefCell, RefMut};

use hashbrown::{HashMap, HashSet};

use super::{Allowance, Block, Graph, Node, Value, Values, Var, size::NODE_EXTRA_BYTES, symbolic};
use crate::{
    Error, Interrupt, Limits, Result,
    device::MAX_OPERANDS,
    error,
    facts::{Contents, Dim, Dims, Fact},
    heap::Headroom,
    primitive::{Inference, Primitive, View},
    tensor::{DType, Layout, Scalar, Tensor, per_axis},
};

/// The most elements by which one fold may grow constants. Beyond it they are made at run time.
const MAX_FOLDED_GROWTH: usize = 1 << 21;
/// Constants of up to this many bytes are compared, so that equal nodes are seen to be equal.
const MAX_SHARED_BYTES: usize = 256;
/// The rough cycles of adding a value, apart from folding.
const VALUE_CYCLES: usize = 4_000;
/// Room for the outputs of a node, and after those for a stand-in.
const SPARE_VALUES: usize = 3;

/// Makes a [`Graph`] out of [`Var`]s. As each node is added, its sizes are inferred, it is folded if
/// its inputs are constants, and it is shared if an equal one exists.
///
/// Adding a node never fails, so that formulas read as formulas. The first misuse, such as adding
/// tensors of two types, is kept for [`Self::check`]. So is an interrupt or a full heap, after which
/// the graph grows no more.
///
/// ```
/// use pumice_core::{graph::Builder, tensor::DType};
///
/// let builder = Builder::new();
/// let x = builder.input(DType::F32, Some(&[None, Some(8)]))?;
/// let graph = builder.finish(&[(x * 0.5 + 1.0).sum([-1], false)])?;
/// assert_eq!(graph.values[graph.root.outputs[0]].rank(), Some(1));
/// # Ok::<(), pumice_core::Error>(())
/// ```
pub struct Builder<'a> {
    state: RefCell<State>,
    interrupt: Option<&'a Interrupt<'a>>,
}

pub(super) struct State {
    pub values: Values,
    /// The blocks under construction, the outermost first.
    pub frames: Vec<Frame>,
    pub origin: Arc<str>,
    small_constants: HashMap<(Layout, Vec<u8>), Value>,
    misuse: Option<Error>,
    /// Why nothing more is added, and how many values there were then. Any after those are stand-ins.
    halt: Option<(Error, usize)>,
    headroom: Headroom,
    folds: bool,
    pub widens_halves: bool,
    /// For each half that the model made by a cast, what it came from, as `f32`.
    pub originals: HashMap<Value, Value>,
    limits: Limits,
    folding: Allowance,
}

#[derive(Default)]
pub(super) struct Frame {
    pub block: Block,
    nodes_by_inputs: HashMap<Vec<Value>, Vec<usize>>,
    /// Each layer of a transformer works out the same sizes from its own tensors; once is enough.
    values_by_elements: HashMap<SymbolicKey, Value>,
}

type SymbolicKey = (DType, Option<usize>, Vec<Dim>);

fn symbolic_key(fact: &Fact) -> Option<SymbolicKey> {
    let Contents::Symbolic(elements) = &fact.contents else { return None };
    Some((fact.dtype, fact.rank(), elements.clone()))
}

impl Default for Builder<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Builder<'a> {
    /// An empty graph.
    pub fn new() -> Self {
        Self::within(&Limits::default())
    }

    /// An empty graph that grows no further than `limits` allow.
    pub fn within(limits: &Limits) -> Self {
        Self::start(Values::default(), limits)
    }

    /// An empty graph whose values are numbered after another's, so that the two can be joined.
    pub fn continuing(values: Values) -> Self {
        Self::start(values, &Limits { nodes: usize::MAX, ..Limits::default() })
    }

    /// Has `interrupt` stop the adding of nodes, and their folding.
    pub(crate) fn until(self, interrupt: &'a Interrupt<'a>) -> Self {
        Self { interrupt: Some(interrupt), ..self }
    }

    fn start(values: Values, limits: &Limits) -> Self {
        let state = State {
            values,
            frames: vec![Frame::default()],
            origin: "a node".into(),
            small_constants: HashMap::new(),
            misuse: None,
            halt: None,
            headroom: Headroom::default(),
            folds: true,
            widens_halves: false,
            originals: HashMap::new(),
            limits: *limits,
            folding: Allowance::new(limits.folded_size),
        };
        Self { state: RefCell::new(state), interrupt: None }
    }

    /// The next input of the graph. `None` stands for a size, or a rank, that only a run knows.
    pub fn input(&self, dtype: DType, sizes: Option<&[Option<usize>]>) -> Result<Var<'_>> {
        self.make_room(NODE_EXTRA_BYTES)?;
        let mut state = self.state();
        let dim =
            |size: &Option<usize>| size.map_or_else(|| state.values.symbols.any_size(), Dim::from);
        let dims = sizes.map(|sizes| per_axis(sizes.iter().map(dim))).transpose()?;
        let value = state.values.add(Fact::new(dtype, dims));
        state.frames[0].block.inputs.push(value);
        Ok(self.var(value))
    }

    /// A constant.
    #[inline(never)]
    pub fn constant(&self, tensor: Tensor) -> Var<'_> {
        match self.make_room(0) {
            Ok(()) => self.var(self.state().constant(tensor)),
            Err(_) => self.var(self.state().stand_in(tensor.dtype())),
        }
    }

    /// A constant of rank 0.
    #[inline(never)]
    pub fn scalar(&self, dtype: DType, value: impl Into<Scalar>) -> Var<'_> {
        let value = value.into();
        if self.widens(dtype) && dtype.round(value).to_f64() != value.to_f64() {
            return self.constant(Tensor::scalar(DType::F32, value)).cast(dtype);
        }
        self.constant(Tensor::scalar(dtype, value))
    }

    /// A constant `i64` vector.
    #[inline(never)]
    pub fn integers(&self, elements: &[i64]) -> Var<'_> {
        match Tensor::new(&[elements.len()], elements) {
            Ok(tensor) => self.constant(tensor),
            Err(error) => self.misused(error),
        }
    }

    /// The outputs of `primitive` on `inputs`, of which there is at least one.
    #[inline(never)]
    pub fn apply_many<'g>(&'g self, primitive: Primitive, inputs: &[Var<'g>]) -> Vec<Var<'g>> {
        match inputs.iter().any(|input| self.widens(input.dtype())) {
            true => self.apply_to_halves(primitive, inputs),
            false => self.add(primitive, inputs, None),
        }
    }

    /// The outputs of `primitive` on `inputs` as those are stored, with this [`Node::half`].
    #[inline(never)]
    pub(super) fn add(
        &self,
        primitive: Primitive,
        inputs: &[Var],
        half: Option<DType>,
    ) -> Vec<Var<'_>> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.value()).collect();
        let outputs = match self.make_room(0) {
            Ok(()) => self.state().apply(
                primitive,
                inputs,
                half,
                self.interrupt.unwrap_or(&Interrupt::default()),
            ),
            Err(_) => self.state().stand_ins(&primitive, &inputs),
        };
        outputs.into_iter().map(|value| self.var(value)).collect()
    }

    /// The first output of `primitive` on `inputs`.
    pub fn apply<'g>(&'g self, primitive: Primitive, inputs: &[Var<'g>]) -> Var<'g> {
        self.apply_many(primitive, inputs)[0]
    }

    /// Joins tensors of one type along `axis`.
    #[inline(never)]
    pub fn concat<'g>(&'g self, parts: &[Var<'g>], axis: i64) -> Var<'g> {
        match parts {
            [] => self.misused(error!(InvalidModel, "there is nothing to join")),
            [first, rest @ ..] => {
                rest.iter().for_each(|&part| first.expect_same_type(part));
                self.apply(Primitive::Concat { axis }, parts)
            }
        }
    }

    /// Names the source of the nodes that follow, and returns the name that was in use.
    pub fn set_origin(&self, origin: Arc<str>) -> Arc<str> {
        core::mem::replace(&mut self.state().origin, origin)
    }

    /// Notes what the model calls `var`, if that is something to calibrate or to compare.
    pub(crate) fn name(&self, var: Var, name: &str) {
        let values = &mut self.state().values;
        if values[var.value].dtype == DType::F32 && values[var.value].constant().is_none() {
            values.names.push((name.into(), var.value));
        }
    }

    /// Keeps the nodes that `build` adds, even if their inputs are constants.
    pub(crate) fn without_folding<T>(&self, build: impl FnOnce() -> T) -> T {
        self.state().folds = false;
        let built = build();
        self.state().folds = true;
        built
    }

    /// How many nodes the block under construction has.
    pub(crate) fn node_count(&self) -> usize {
        self.state().innermost().block.nodes.len()
    }

    /// Stops sharing the sizes that the nodes from `first` on worked out and `results` do not need.
    ///
    /// A lowering reads many sizes that it ends up not needing. Shared with a later node, such a
    /// reading would be one more use of its tensor, which could then not be fused away.
    pub(crate) fn forget_unneeded_sizes(&self, first: usize, results: &[Var]) {
        let State { values, frames, .. } = &mut *self.state();
        let Some(Frame { block, values_by_elements, .. }) = frames.last_mut() else { return };
        let mut needed: HashSet<Value> = results.iter().map(|result| result.value).collect();
        for node in block.nodes[first..].iter().rev() {
            if node.outputs.iter().any(|output| needed.contains(output)) {
                node.for_each_use(&mut |value| _ = needed.insert(value));
            } else if let Some(key) =
                node.outputs.first().and_then(|&output| symbolic_key(&values[output]))
            {
                values_by_elements.remove(&key);
            }
        }
    }

    /// Keeps `error` for [`Self::check`], and gives a value to carry on with.
    pub fn misused(&self, error: Error) -> Var<'_> {
        self.state().misuse.get_or_insert(error);
        self.scalar(DType::I64, 0)
    }

    /// Makes sure of the heap for `bytes` of bookkeeping more. Fails once the builder has halted.
    pub(crate) fn make_room(&self, bytes: usize) -> Result<()> {
        let mut state = self.state();
        if let Some(Err(stop)) = self.interrupt.map(|interrupt| interrupt.spend(VALUE_CYCLES)) {
            state.halt_with(stop);
        }
        state.admit(|headroom| headroom.take(bytes));
        drop(state);
        self.check_halt()
    }

    /// As [`Self::make_room`], for a block's `count` inputs or outputs, which are added all at once.
    pub(super) fn make_room_for_values(&self, count: usize) -> Result<()> {
        let mut state = self.state();
        let State { headroom, values, .. } = &mut *state;
        if let Err(cause) = headroom.reserve(&mut values.facts, count + SPARE_VALUES) {
            state.halt_with(cause);
        }
        drop(state);
        self.make_room(NODE_EXTRA_BYTES)?;
        self.make_room_briefly(3 * count * size_of::<Fact>())
    }

    /// As [`Self::make_room`], for `bytes` that are given back before any more are asked for.
    pub(crate) fn make_room_briefly(&self, bytes: usize) -> Result<()> {
        self.state().admit(|headroom| headroom.take_briefly(bytes));
        self.check_halt()
    }

    /// Fails if an interrupt or a full heap has halted the builder. Any later error follows from that.
    pub(crate) fn check_halt(&self) -> Result<()> {
        self.state().halt.as_ref().map_or(Ok(()), |(cause, _)| Err(cause.clone()))
    }

    /// The first misuse since the last check.
    pub fn check(&self) -> Result<()> {
        self.check_halt()?;
        self.state().misuse.take().map_or(Ok(()), Err)
    }

    /// Takes the graph, with these outputs. Its variables must not be used again.
    pub fn finish(&self, outputs: &[Var]) -> Result<Graph> {
        self.set_origin("an output".into());
        let outputs = outputs.iter().map(|output| output.rounded().value()).collect();
        self.check()?;
        let mut state = self.state.replace(Self::new().state.into_inner());
        let mut root = state.frames.swap_remove(0).block;
        root.outputs = outputs;
        Ok(Graph { values: state.values, root })
    }

    pub(super) fn var(&self, value: Value) -> Var<'_> {
        Var { builder: self, value, declared: None }
    }

    pub(super) fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }
}

impl State {
    fn halt_with(&mut self, cause: Error) {
        self.halt.get_or_insert((cause, self.values.count()));
    }

    /// Whether the graph may grow by what `ask` takes from the heap. If not, the builder halts.
    fn admit(&mut self, ask: impl FnOnce(&mut Headroom) -> Result<()>) -> bool {
        let Self { headroom, values, frames, halt: None, .. } = self else { return false };
        // The two lists that take the most can fail to grow, and so need no room kept for that.
        let admitted = (headroom.reserve(&mut values.facts, SPARE_VALUES))
            .and_then(|()| {
                frames.last_mut().map_or(Ok(()), |it| headroom.reserve(&mut it.block.nodes, 1))
            })
            .and_then(|()| ask(headroom));
        if let Err(cause) = admitted {
            self.halt_with(cause);
        }
        self.halt.is_none()
    }

    /// A value of which only the type is known, to finish a formula with after a halt. Where there is
    /// no room for one more it has another type, which is only one more misuse.
    fn stand_in(&mut self, dtype: DType) -> Value {
        let (first, count) = (self.halt.as_ref().map_or(0, |halt| halt.1), self.values.count());
        let mut known = (first..count).map(|index| Value(index as u32));
        match known.find(|&value| self.values[value].dtype == dtype) {
            Some(value) => value,
            None if count > first && count == self.values.facts.capacity() => Value(first as u32),
            None => self.values.add(Fact::new(dtype, None)),
        }
    }

    fn stand_ins(&mut self, primitive: &Primitive, inputs: &[Value]) -> Vec<Value> {
        let types = primitive.output_types(self.values[inputs[0]].dtype);
        types.into_iter().map(|dtype| self.stand_in(dtype)).collect()
    }

    fn constant(&mut self, tensor: Tensor) -> Value {
        if !self.admit(|headroom| headroom.take_apart(NODE_EXTRA_BYTES + 2 * MAX_SHARED_BYTES)) {
            return self.stand_in(tensor.dtype());
        }
        let small = (tensor.layout().dense_bytes() <= MAX_SHARED_BYTES)
            .then(|| tensor.to_dense().ok())
            .flatten();
        let Some(small) = small else { return self.values.add(tensor.into()) };
        let key = (small.layout().clone(), small.bytes().to_vec());
        if let Some(&known) = self.small_constants.get(&key) {
            return known;
        }
        if !self.admit(|headroom| headroom.take(size_of_val(&key) + size_of::<usize>())) {
            return self.stand_in(small.dtype());
        }
        *self.small_constants.entry(key).or_insert(self.values.add(small.into()))
    }

    fn apply(
        &mut self,
        primitive: Primitive,
        inputs: Vec<Value>,
        half: Option<DType>,
        interrupt: &Interrupt,
    ) -> Vec<Value> {
        let arguments = &inputs[inputs.len() - primitive.argument_count()..];
        let scratch = Node::scratch_bytes(
            inputs.len(),
            arguments.iter().filter_map(|&it| self.values[it].constant()),
        );
        let kept = 2 * (NODE_EXTRA_BYTES + size_of_val(&inputs[..]));
        if !self.admit(|headroom| {
            headroom.take_apart(kept).and_then(|()| headroom.take_briefly(scratch))
        }) {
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
        // After a misuse, the inputs may not be what kernels assume.
        if self.folds
            && self.misuse.is_none()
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
        let mut frames = self.frames.iter();
        if let Some(&equal) =
            key.as_ref().and_then(|key| frames.find_map(|frame| frame.values_by_elements.get(key)))
        {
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
            frame
                .nodes_by_inputs
                .entry_ref(&node.inputs[..])
                .or_default()
                .push(frame.block.nodes.len());
        }
        frame.block.nodes.push(node);
        outputs
    }

    pub fn innermost(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the outermost block is never closed")
    }

    fn equal_node(&self, node: &Node) -> Option<&Node> {
        self.frames.iter().find_map(|frame| {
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
            Primitive::View(view) => {
                !matches!(view, View::Slice | View::Swap(..) | View::Reinterpret(_))
            }
            Primitive::Concat { .. } => node.inputs.len() == 1,
            _ => false,
        };
        keeps_sequence && output.dims.as_ref().is_some_and(same_dims)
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
        let inputs: Vec<Tensor> = node
            .inputs
            .iter()
            .map(|&input| self.values[input].constant().cloned())
            .collect::<Option<_>>()?;
        let stored = |tensor: &Tensor| tensor.layout().count().min(tensor.layout().span().len());
        let allowed = inputs.iter().map(stored).fold(MAX_FOLDED_GROWTH, usize::saturating_add);
        let is_free = matches!(
            node.primitive,
            Primitive::View(View::Slice | View::Transpose(_) | View::Swap(..))
        );
        let is_affordable = |count: Option<usize>| count.is_some_and(|count| count <= allowed);
        let counts = inputs
            .iter()
            .map(|input| Some(input.layout().count()))
            .chain(outputs.iter().map(Fact::count));
        let fits = is_free || { counts }.all(is_affordable);
        (fits && node.primitive.is_pure())
            .then(|| node.evaluate_until(&inputs, &mut self.folding, interrupt).ok())?
    }
}
