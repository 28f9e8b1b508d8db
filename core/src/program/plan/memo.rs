//! What planning a segment has worked out so far, so that nothing is worked out twice.
//!
//! Layers repeat one another, and from one token to the next most tasks see the same layouts. So
//! layouts and small tensors are interned, and a task is looked up by the numbers of its inputs.

use alloc::{sync::Arc, vec::Vec};
use core::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};

use super::{actions::Call, offsets::Temp};
use crate::{
    Result,
    device::MAX_OPERANDS,
    graph::Value,
    primitive::{Expr, Indexing, Primitive, View},
    program::prepare::{Segment, Work},
    tensor::{Layout, Tensor},
};

/// A larger tensor is not compared with others.
const MOST_COMPARED_BYTES: usize = 256;
/// A memo is dropped once it has this many entries for each task.
const ENTRIES_PER_TASK: usize = 8;

/// The number of an interned layout or tensor.
pub type Id = u32;

/// All that the outcome of a task, or of a copy, follows from.
#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    /// Tasks that do the same have the same.
    pub class: u32,
    pub inputs: heapless::Vec<Id, MAX_OPERANDS>,
}

impl Key {
    pub const COPY: u32 = u32::MAX;
}

#[derive(Clone)]
pub struct Outcome {
    /// The tensors that shape arithmetic gives, and for any other task layouts.
    pub outputs: heapless::Vec<Id, 2>,
    pub call: Option<Arc<Call>>,
}

pub struct Memo {
    layouts: Vec<Layout>,
    /// Each with its layout.
    tensors: Vec<(Tensor, Id)>,
    layout_ids: HashTable<Id>,
    tensor_ids: HashTable<Id>,
    hasher: DefaultHashBuilder,
    /// The bytes of the tensors that are too large to compare.
    large_bytes: usize,
    pub classes: Vec<u32>,
    pub outcomes: HashMap<Key, Outcome>,
    /// The layout and any elements of each constant that has been met.
    pub constants: HashMap<Value, (Id, Option<Id>)>,
    /// The temporaries of the last plan, with their offsets from the end of its literals.
    pub temps: Vec<Temp>,
}

/// What makes tasks that have no kernel alike.
#[derive(PartialEq, Eq, Hash)]
enum Class<'a> {
    View(&'a View, bool),
    Concat(i64, bool),
    Map(&'a Expr),
    Gather(Indexing),
    Shape,
    Kernel(usize),
}

impl Memo {
    /// A bound on the heap that an entry of any kind takes.
    pub const ENTRY_BYTES: usize = size_of::<(Tensor, Id)>() + 16;

    pub fn new(segment: &Segment) -> Self {
        let mut numbers = HashMap::new();
        let classes = (0..).zip(&segment.tasks).map(|(own, task)| {
            let is_planned = matches!(task.work, Work::Planned);
            let class = match (&task.work, &task.node.primitive) {
                (Work::Launched(kernel), _) => Class::Kernel(Arc::as_ptr(kernel).addr()),
                (_, Primitive::View(view)) => Class::View(view, is_planned),
                (_, &Primitive::Concat { axis }) => Class::Concat(axis, is_planned),
                (_, Primitive::Map(expr)) => Class::Map(expr),
                (_, &Primitive::Gather(indexing)) => Class::Gather(indexing),
                (_, Primitive::Shape) => Class::Shape,
                _ => return own,
            };
            *numbers.entry(class).or_insert(own)
        });
        let (layouts, tensors, layout_ids, tensor_ids, hasher) = Default::default();
        let (outcomes, constants, temps) = Default::default();
        let classes = classes.collect();
        Self {
            layouts,
            tensors,
            layout_ids,
            tensor_ids,
            hasher,
            large_bytes: 0,
            classes,
            outcomes,
            constants,
            temps,
        }
    }

    pub fn entries(&self) -> usize {
        self.layouts.len() + self.tensors.len() + self.outcomes.len() + self.constants.len()
    }

    /// Whether most of what it holds is for sizes that have gone by.
    pub fn is_stale(&self) -> bool {
        self.entries() + self.large_bytes / Self::ENTRY_BYTES
            > ENTRIES_PER_TASK * self.classes.len()
    }

    pub fn layout(&self, id: Id) -> &Layout {
        &self.layouts[id as usize]
    }

    /// A tensor, and its layout.
    pub fn tensor(&self, id: Id) -> &(Tensor, Id) {
        &self.tensors[id as usize]
    }

    pub fn intern_layout(&mut self, layout: &Layout) -> Id {
        let Self { layouts, layout_ids, hasher, .. } = self;
        let hash_of = |&id: &Id| hasher.hash_one(&layouts[id as usize]);
        let entry = layout_ids.entry(
            hasher.hash_one(layout),
            |&id| layouts[id as usize] == *layout,
            hash_of,
        );
        let id = *entry.or_insert(layouts.len() as Id).get();
        if id as usize == layouts.len() {
            layouts.push(layout.clone());
        }
        id
    }

    pub fn intern_tensor(&mut self, mut tensor: Tensor) -> Result<Id> {
        let (new, bytes) = (self.tensors.len() as Id, tensor.layout().dense_bytes());
        if bytes > MOST_COMPARED_BYTES {
            self.large_bytes = self.large_bytes.saturating_add(bytes);
            let layout = self.intern_layout(tensor.layout());
            self.tensors.push((tensor, layout));
            return Ok(new);
        }
        tensor = tensor.to_dense()?;
        let layout = self.intern_layout(tensor.layout());
        let Self { tensors, tensor_ids, hasher, .. } = self;
        let contents = |&id: &Id| (&**tensors[id as usize].0.bytes(), tensors[id as usize].1);
        let own = (&**tensor.bytes(), layout);
        let entry = tensor_ids.entry(
            hasher.hash_one(own),
            |id| contents(id) == own,
            |id| hasher.hash_one(contents(id)),
        );
        let id = *entry.or_insert(new).get();
        if id == new {
            tensors.push((tensor, layout));
        }
        Ok(id)
    }
}
