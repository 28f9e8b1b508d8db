//! Finds steps of which a device would be told the same, as in layers that are alike, or in the
//! unrolled steps of a recurrent layer. They share one kernel. So their weights are packed once, and
//! where their layouts are the same too, they are planned once.

use alloc::{boxed::Box, sync::Arc, vec::Vec};

use hashbrown::HashMap;

use crate::{
    device::Kernel,
    facts::{Contents, Dim, Fact},
    graph::{Node, Value, Values},
    primitive::{Expr, Primitive},
    tensor::DType,
};

/// A larger constant counts as weights, which are alike only if they are the same value.
const MOST_COMPARED_BYTES: usize = 128;
/// The latest few steps are enough for a layer, and keep the search linear in the graph.
const REMEMBERED: usize = 128;

/// A kernel and the number of its device.
pub type Placed = (Arc<dyn Kernel>, usize);

/// All that a device is told of a step.
#[derive(PartialEq)]
pub struct Likeness {
    facts: Description,
    primitive: Primitive,
    epilogue: Option<Expr>,
    half: Option<DType>,
}

/// The facts of a step's inputs and outputs.
#[derive(Default, PartialEq)]
struct Description {
    bytes: Vec<u8>,
    weights: Vec<Value>,
}

impl Likeness {
    /// A bound on the heap that one takes while it is remembered.
    pub fn bytes(node: &Node) -> usize {
        size_of::<(Self, Placed)>() + (node.inputs.len() + node.outputs.len()) * MOST_COMPARED_BYTES
    }

    /// `None` for a step whose kernel may keep a state of its own.
    pub fn of(node: &Node, values: &Values) -> Option<Self> {
        node.primitive.is_pure().then(|| {
            let (mut facts, mut symbols) = (Description::default(), Vec::new());
            for &value in node.inputs.iter().chain(&node.outputs) {
                facts.add(value, &values[value], &mut symbols);
            }
            let (primitive, epilogue) = (node.primitive.clone(), node.epilogue.clone());
            Self { facts, primitive, epilogue, half: node.half }
        })
    }

    fn first_weights(&self) -> Option<Value> {
        self.facts.weights.first().copied()
    }
}

impl Description {
    fn add(&mut self, value: Value, fact: &Fact, symbols: &mut Vec<Dim>) {
        self.bytes.extend([fact.dtype as u8, fact.rank().map_or(u8::MAX, |rank| rank as u8)]);
        // A device learns of symbols only which are equal, so each stands for its first place.
        for &dim in fact.dims.iter().flatten() {
            let number = dim.fixed().unwrap_or_else(|| {
                symbols.push(dim);
                symbols.iter().take_while(|&&earlier| earlier != dim).count() as i64
            });
            self.bytes.push(dim.fixed().is_some().into());
            self.bytes.extend(number.to_ne_bytes());
        }
        match &fact.contents {
            Contents::Unknown | Contents::Symbolic(_) => self.bytes.push(b'?'),
            Contents::Constant(tensor)
                if tensor.layout().is_dense()
                    && tensor.layout().dense_bytes() <= MOST_COMPARED_BYTES =>
            {
                self.bytes.push(b'=');
                self.bytes.extend_from_slice(&tensor.bytes()[tensor.layout().byte_span()]);
            }
            Contents::Constant(_) | Contents::Quantized(_) => {
                self.bytes.push(b'w');
                self.weights.push(value);
            }
        }
    }
}

/// The steps that a later one may be like, by their first weights. The last used comes last.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "a list that grows then asks little of a small heap")]
pub struct Twins(HashMap<Option<Value>, Vec<Box<(Likeness, Placed)>>>);

impl Twins {
    /// The kernel of an earlier step that has this `likeness`.
    pub fn find(&mut self, likeness: &Likeness) -> Option<Placed> {
        let earlier = self.0.get_mut(&likeness.first_weights())?;
        let at = earlier.iter().rposition(|twin| twin.0 == *likeness)?;
        let twin = earlier.remove(at);
        let placed = twin.1.clone();
        earlier.push(twin);
        Some(placed)
    }

    /// Keeps a step's kernel, unless it has weights that have no more `uses` than this one.
    pub fn note(&mut self, likeness: Likeness, placed: &Placed, uses: &[usize]) {
        let are_reused = likeness.facts.weights.iter().all(|weights| uses[weights.index()] > 1);
        if are_reused && placed.0.may_be_shared() {
            let earlier = self.0.entry(likeness.first_weights()).or_default();
            if earlier.len() == REMEMBERED {
                earlier.remove(0);
            }
            earlier.push(Box::new((likeness, placed.clone())));
        }
    }
}
