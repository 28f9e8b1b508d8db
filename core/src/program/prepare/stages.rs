//! The stages that a graph is cut into.

use alloc::{sync::Arc, vec, vec::Vec};

use crate::{
    device::Kernel,
    graph::{Node, Value},
    primitive::Primitive,
    tensor::Layout,
};

/// An accelerator and the host.
pub const MAX_DEVICES: usize = 2;

/// A block of the graph, cut into stages.
pub struct Routine {
    pub inputs: Vec<Value>,
    pub stages: Vec<Stage>,
    pub outputs: Vec<Value>,
    /// Whether nothing else needs each output, if they are taken from the last to the first.
    pub last_uses: Vec<bool>,
}

#[allow(clippy::large_enum_variant, reason = "a program has few stages")]
pub enum Stage {
    Segment(Segment),
    Control(Control),
}

/// An `If`, a `Loop` or a step on a sequence.
pub struct Control {
    pub node: Node,
    /// The branches; or what a loop does before its first trip, and then its body.
    pub routines: Vec<Routine>,
    /// Whether nothing else needs each input, if they are taken from the last to the first.
    pub last_uses: Vec<bool>,
    /// What each output looks like if it is a stack of no trips.
    pub empty_stacks: Vec<Layout>,
}

#[derive(Default)]
pub struct Segment {
    /// Its position among all the segments of its program.
    pub number: usize,
    pub device: usize,
    pub tasks: Vec<Task>,
    pub imports: Vec<Import>,
    pub exports: Vec<Value>,
}

/// A value from an earlier stage. Its shape is always part of a plan's key.
#[derive(Clone, Copy)]
pub struct Import {
    pub value: Value,
    /// Kernels read it, so it must be on the segment's device.
    pub on_device: bool,
    /// Sizes depend on its elements, so they are part of the key too.
    pub in_key: bool,
    /// No later stage needs it, so the segment may write over it.
    pub is_last_use: bool,
    /// It is the model's input, and no later stage needs it. So the caller may have it written over.
    pub is_final: bool,
}

pub struct Task {
    pub node: Node,
    pub work: Work,
    /// Its entry in the program's placement, if it is launched.
    pub step: u32,
    /// The size of its weights as they came, if they are quantised and its kernel keeps them so.
    pub quantized_bytes: Option<usize>,
}

pub enum Work {
    /// Shape arithmetic, which the planner evaluates.
    Planned,
    /// A view or a concatenation, for which the planner emits what copies it must.
    Arranged,
    Launched(Arc<dyn Kernel>),
}

/// The inputs whose elements the planner needs.
pub fn known_inputs(node: &Node, is_planned: bool) -> &[Value] {
    match node.primitive {
        Primitive::Shape => &[],
        _ if is_planned => &node.inputs,
        _ => node.arguments(),
    }
}

impl Task {
    /// The inputs whose elements the planner needs.
    pub fn known_inputs(&self) -> &[Value] {
        known_inputs(&self.node, matches!(self.work, Work::Planned))
    }

    /// Whether it launches an [update](Primitive::is_update).
    pub fn is_update(&self) -> bool {
        matches!(self.work, Work::Launched(_)) && self.node.primitive.is_update()
    }

    /// The inputs that must be in the device's memory.
    pub fn device_inputs(&self) -> &[Value] {
        if matches!(self.work, Work::Planned) { &[] } else { self.node.operands() }
    }
}

impl Routine {
    /// Marks each value that some stage takes from, or leaves in, a slot.
    pub fn mark_crossing(&self, crossing: &mut [bool]) {
        self.inputs.iter().chain(&self.outputs).for_each(|value| crossing[value.index()] = true);
        for stage in &self.stages {
            let mut mark = |value: &Value| crossing[value.index()] = true;
            match stage {
                Stage::Segment(segment) => segment.imports.iter().for_each(|it| mark(&it.value)),
                Stage::Control(Control { node, routines, .. }) => {
                    node.inputs.iter().chain(&node.outputs).for_each(mark);
                    routines.iter().for_each(|routine| routine.mark_crossing(crossing));
                }
            }
        }
    }

    fn for_each_segment(&mut self, visit: &mut impl FnMut(&mut Segment)) {
        for stage in &mut self.stages {
            match stage {
                Stage::Segment(segment) => visit(segment),
                Stage::Control(control) => {
                    control.routines.iter_mut().for_each(|routine| routine.for_each_segment(visit))
                }
            }
        }
    }

    /// Numbers the segments, and has each export what other stages need of it. Returns how
    /// many there are.
    pub fn connect(&mut self, value_count: usize) -> usize {
        let (mut crossing, mut numbers) = (vec![false; value_count], 0..);
        self.mark_crossing(&mut crossing);
        self.for_each_segment(&mut |segment| {
            let defined = segment.tasks.iter().flat_map(|task| &task.node.outputs);
            segment.exports.extend(defined.filter(|value| crossing[value.index()]));
            segment.exports.sort_unstable();
            segment.exports.dedup();
            segment.number = numbers.next().unwrap_or_default();
        });
        numbers.start
    }
}
