//! A segment bound to real sizes.

use alloc::{sync::Arc, vec::Vec};
use core::ops::Deref;

use super::offsets::Temp;
use crate::{
    device::{Kernel, Launch},
    graph::Value,
    program::prepare::{Segment, Task},
    tensor::{Layout, Tensor},
};

/// Launches and offsets. It holds no tensor memory, so any number of contexts can share it.
pub struct Plan {
    /// Unique within its program.
    pub id: usize,
    pub actions: Vec<Action>,
    /// What [`Place::Temp`] refers to.
    pub temps: Vec<Temp>,
    pub block_bytes: usize,
    /// Results of shape arithmetic that kernels read. They fill the start of the block.
    pub literals: Vec<u8>,
    pub exports: Vec<Export>,
}

impl Plan {
    /// The blocks that the plan writes, and their sizes. `missing` gives the size of an import that
    /// is not yet on the segment's device. An export that `is_lent` goes to the caller's memory.
    pub fn demands(
        &self,
        segment: &Segment,
        missing: impl Fn(Value) -> Option<usize>,
        is_lent: impl Fn(&Export) -> bool,
    ) -> impl Iterator<Item = (BlockName, usize)> {
        let imports = segment.imports.iter().filter(|import| import.on_device);
        let imports = imports.filter_map(move |import| {
            Some((BlockName::slot(import.value, segment.device), missing(import.value)?))
        });
        let exports = self.exports.iter().filter(move |it| it.takes_over.is_none() && !is_lent(it));
        let exports = exports.map(|export| {
            (BlockName::slot(export.value, export.home), export.layout.dense_bytes())
        });
        imports.chain(exports).chain([(BlockName::activations(segment.device), self.block_bytes)])
    }
}

/// A launch and what it was planned from. Plans that have the same layouts there share it.
#[derive(Clone)]
pub struct Call {
    pub launch: Arc<dyn Launch>,
    pub kernel: Arc<dyn Kernel>,
    pub arguments: Vec<Tensor>,
    pub is_copy: bool,
    /// The operands and then the outputs.
    pub layouts: Vec<Layout>,
    pub operand_count: usize,
}

/// A [`Call`] on certain memory.
pub struct Action {
    pub call: Arc<Call>,
    /// The task that it is, or that it is a copy for.
    pub task: usize,
    /// One for each of the layouts.
    pub places: Vec<Place>,
    pub workspace: Place,
}

impl Action {
    /// Whether it launches an [update](Task::is_update), and is not a copy for one.
    pub fn is_update(&self, tasks: &[Task]) -> bool {
        !self.is_copy && tasks[self.task].is_update()
    }

    /// The temporaries that it uses.
    pub fn temps(&self) -> impl Iterator<Item = usize> {
        let places = self.places.iter().chain([&self.workspace]);
        places.filter_map(|place| if let &Place::Temp(temp) = place { Some(temp) } else { None })
    }
}

impl Deref for Action {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.call
    }
}

/// The buffer of an operand or an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Nowhere,
    Weight(usize),
    Slot(Value),
    Literal { offset: usize, length: usize },
    Temp(usize),
}

/// A value that a segment leaves in its slot.
#[derive(Clone)]
pub struct Export {
    pub value: Value,
    pub layout: Layout,
    /// The dense elements, if they were known when planning.
    pub known: Option<Tensor>,
    /// The device that it is left on, which for known elements is the host.
    pub home: usize,
    /// The import whose memory it is made in, which keeps its elements as it grows to this size.
    pub takes_over: Option<Value>,
    /// The model's input that it may be made in, if the caller binds both to one buffer.
    pub updates: Option<Value>,
}

impl Export {
    pub fn new(value: Value, layout: Layout, home: usize) -> Self {
        Self { value, layout, known: None, home, takes_over: None, updates: None }
    }
}

/// One allocation of a context: a value's slot on a device, or that device's activation block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockName {
    pub value: Option<Value>,
    pub device: usize,
}

impl BlockName {
    pub fn slot(value: Value, device: usize) -> Self {
        Self { value: Some(value), device }
    }

    pub fn activations(device: usize) -> Self {
        Self { value: None, device }
    }
}
