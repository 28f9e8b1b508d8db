//! Decides which nodes the planner evaluates, and cuts the rest into segments.

use alloc::{vec, vec::Vec};

use hashbrown::HashMap;

use super::stages::{Import, Segment, Stage, Task, Work, known_inputs};
use crate::{
    graph::{Block, Node, Value, Values},
    primitive::{Primitive, View},
};

/// The most elements of a tensor that counts as part of shape arithmetic by its size alone.
const SMALL: usize = 64;

/// What a value follows from, the cheapest for the planner first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Dependence {
    /// Shapes and constants, by way of small tensors alone.
    Small,
    /// Shapes and constants.
    Shapes,
    /// What only a run knows.
    Data,
}

/// The nodes that are shape arithmetic, by their outputs.
pub struct ShapeArithmetic(Vec<bool>);

impl ShapeArithmetic {
    /// A node is shape arithmetic if it follows from shapes and constants alone and is small all
    /// the way or decides a size; or if it decides a size from a few integers, so that those are
    /// read back once and not at each node.
    pub fn find(root: &Block, values: &Values) -> Self {
        let mut nodes = Vec::new();
        flatten(root, false, &mut nodes);
        let is_small = |value: &Value| values[*value].count().is_some_and(|count| count <= SMALL);
        let is_few_integers = |value: &Value| is_small(value) && !values[*value].dtype.is_float();
        let initial =
            |value| values[value].constant().map_or(Dependence::Data, |_| Dependence::Small);
        let mut dependences: Vec<Dependence> = values.all().map(initial).collect();
        // To its users, what a prologue gives is data, or each of its values would need a plan.
        let mut in_prologue = vec![false; values.count()];
        for (node, _) in &nodes {
            let inherited = node.inputs.iter().map(|input| match in_prologue[input.index()] {
                true => Dependence::Data,
                false => dependences[input.index()],
            });
            let dependence = match node.primitive {
                Primitive::Shape => Dependence::Small,
                _ if !node.primitive.is_pure() => Dependence::Data,
                _ if node.operands().iter().chain(&node.outputs).all(is_small) => {
                    inherited.fold(Dependence::Small, Dependence::max)
                }
                _ => inherited.fold(Dependence::Shapes, Dependence::max),
            };
            for output in &node.outputs {
                dependences[output.index()] = dependence;
                in_prologue[output.index()] = node.primitive == Primitive::View(View::Prologue);
            }
        }
        let (mut decides_size, mut planned) =
            (vec![false; values.count()], vec![false; values.count()]);
        for &(node, is_in_loop) in nodes.iter().rev() {
            let is_needed = node.outputs.iter().any(|output| decides_size[output.index()]);
            let is_planned = match node.outputs.first().map(|output| dependences[output.index()]) {
                Some(Dependence::Small) => true,
                Some(Dependence::Shapes) => is_needed,
                Some(Dependence::Data) | None => {
                    let mut involved = node.inputs.iter().chain(&node.outputs);
                    is_needed && node.primitive.is_pure() && involved.all(is_few_integers)
                }
            };
            node.outputs.iter().for_each(|output| planned[output.index()] = is_planned);
            // The length of a range is often the same on every trip where its ends are not. If the run
            // works it out, one plan serves them all.
            let is_left_to_run = is_in_loop
                && matches!(node.primitive, Primitive::Iota | Primitive::Progression)
                && dependences[node.inputs[node.inputs.len() - 1].index()] == Dependence::Data;
            let deciding = if is_left_to_run { &[] } else { known_inputs(node, is_planned) };
            deciding.iter().for_each(|input| decides_size[input.index()] = true);
        }
        Self(planned)
    }

    pub fn includes(&self, node: &Node) -> bool {
        node.outputs.iter().any(|output| self.0[output.index()])
    }
}

/// Lists each node, and whether it is in a loop.
fn flatten<'a>(block: &'a Block, is_in_loop: bool, nodes: &mut Vec<(&'a Node, bool)>) {
    for node in &block.nodes {
        let repeats = is_in_loop || node.primitive == Primitive::Loop;
        node.blocks.iter().for_each(|block| flatten(block, repeats, nodes));
        nodes.push((node, is_in_loop));
    }
}

/// Collects one block's tasks into stages.
#[derive(Default)]
pub struct Scheduler {
    /// Those that have been closed.
    pub stages: Vec<Stage>,
    open: Segment,
    /// Whether the open segment has a task that ties it to its device.
    is_placed: bool,
    /// The values that the open segment defines, and whether the planner knows their elements.
    defined: HashMap<Value, bool>,
    import_places: HashMap<Value, usize>,
}

impl Scheduler {
    /// Appends `task`, which runs on `device` unless it is planned.
    pub fn add(&mut self, task: Task, device: usize, values: &Values) {
        let is_planned = matches!(task.work, Work::Planned);
        let needs_result =
            task.known_inputs().iter().any(|input| self.defined.get(input) == Some(&false));
        if needs_result || !is_planned && self.is_placed && self.open.device != device {
            self.close();
        }
        if !is_planned {
            (self.open.device, self.is_placed) = (device, true);
        }
        for &value in &task.node.inputs {
            if !values[value].is_constant() && !self.defined.contains_key(&value) {
                self.import(value);
            }
        }
        for (inputs, is_known) in [(task.device_inputs(), false), (task.known_inputs(), true)] {
            for &place in inputs.iter().filter_map(|input| self.import_places.get(input)) {
                let import = &mut self.open.imports[place];
                *(if is_known { &mut import.in_key } else { &mut import.on_device }) = true;
            }
        }
        self.defined.extend(task.node.outputs.iter().map(|&output| (output, is_planned)));
        self.open.tasks.push(task);
    }

    /// Ends the open segment with the constants among `needed` put into slots, where control flow
    /// and callers look for values.
    pub fn hand_over(&mut self, needed: &[Value], values: &Values) {
        let constants = needed.iter().filter(|&&value| values[value].constant().is_some());
        self.open.exports.extend(constants);
        self.close();
    }

    fn import(&mut self, value: Value) {
        self.import_places.entry(value).or_insert_with(|| {
            let import = Import {
                value,
                on_device: false,
                in_key: false,
                is_last_use: false,
                is_final: false,
            };
            self.open.imports.push(import);
            self.open.imports.len() - 1
        });
    }

    fn close(&mut self) {
        let Self { stages, open, .. } = core::mem::take(self);
        self.stages = stages;
        if !open.tasks.is_empty() || !open.exports.is_empty() {
            self.stages.push(Stage::Segment(open));
        }
    }
}
