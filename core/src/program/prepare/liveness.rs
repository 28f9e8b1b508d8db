//! Finds the last use of each value that crosses stages. The user may take over its memory there,
//! which is how a loop carries a value, or updates it, without a copy.

use alloc::{vec, vec::Vec};

use super::stages::{Control, Routine, Stage};
use crate::{graph::Value, primitive::Primitive};

/// Sets the `last_uses` of every routine and control, and how each import is used.
pub fn mark_last_uses(root: &mut Routine, value_count: usize) {
    let (is_live, loops_around) = (vec![false; value_count], vec![None; value_count]);
    Liveness { is_live, newly_live: Vec::new(), loops_around }.routine(root, 0);
    // A forecast, which looks only at these segments, counts on each slot keeping its memory.
    for stage in &mut root.stages {
        if let Stage::Segment(segment) = stage {
            segment.imports.iter_mut().for_each(|import| import.is_last_use = false);
        }
    }
}

/// Walks the stages backwards.
struct Liveness {
    /// Whether each value is used after the stage at hand.
    is_live: Vec<bool>,
    /// Those that are, in the order of being found.
    newly_live: Vec<Value>,
    /// How many loops enclose the making of each value. One that is used within more of them is
    /// needed again on the next trip. Constants and the model's inputs have `None`, and are kept.
    loops_around: Vec<Option<u16>>,
}

impl Liveness {
    fn routine(&mut self, routine: &mut Routine, loops: u16) {
        for stage in &routine.stages {
            match stage {
                Stage::Segment(segment) => {
                    segment.tasks.iter().for_each(|task| self.define(&task.node.outputs, loops));
                }
                Stage::Control(control) => self.define(&control.node.outputs, loops),
            }
        }
        routine.last_uses = self.uses(&routine.outputs, loops);
        for stage in routine.stages.iter_mut().rev() {
            match stage {
                Stage::Segment(segment) => {
                    for import in &mut segment.imports {
                        let index = import.value.index();
                        import.is_final = loops == 0
                            && self.loops_around[index].is_none()
                            && !self.is_live[index];
                        import.is_last_use = self.is_last_use(import.value, loops);
                    }
                }
                Stage::Control(control) => self.control(control, loops),
            }
        }
    }

    fn control(&mut self, Control { node, routines, last_uses, .. }: &mut Control, loops: u16) {
        if let (Primitive::Loop, [invariants, body]) = (&node.primitive, &mut routines[..]) {
            self.define(&body.inputs, loops + 1);
            self.routine(body, loops + 1);
            self.routine(invariants, loops);
        } else {
            let mut used_within = Vec::new();
            for branch in routines {
                let start = self.newly_live.len();
                self.routine(branch, loops);
                // One branch does not keep a value alive for the other.
                for value in self.newly_live.drain(start..) {
                    self.is_live[value.index()] = false;
                    used_within.push(value);
                }
            }
            self.uses(&used_within, loops);
        }
        *last_uses = self.uses(&node.inputs, loops);
    }

    fn define(&mut self, values: &[Value], loops: u16) {
        values.iter().for_each(|value| self.loops_around[value.index()] = Some(loops));
    }

    /// A list is used from its end to its start.
    #[inline(never)]
    fn uses(&mut self, values: &[Value], loops: u16) -> Vec<bool> {
        values.iter().map(|&value| self.is_last_use(value, loops)).collect()
    }

    fn is_last_use(&mut self, value: Value, loops: u16) -> bool {
        let was_live = core::mem::replace(&mut self.is_live[value.index()], true);
        self.newly_live.extend((!was_live).then_some(value));
        !was_live && self.loops_around[value.index()] == Some(loops)
    }
}
