//! What a run may leave out when only some of its outputs are wanted.
//!
//! It keeps the plans and the memory of a whole run, and skips launches and stages. What it skips
//! holds anything, which only copies read.

use alloc::{vec, vec::Vec};

use crate::{
    Result, ensure, heap,
    primitive::{Primitive, View},
    program::prepare::{Prepared, Stage},
};

/// The stages and tasks that some outputs need.
#[derive(Default)]
pub struct Selection {
    /// The positions of those outputs.
    wanted: Vec<usize>,
    is_wanted: Vec<bool>,
    /// For each of the outermost stages, unless it is skipped: whether each of its tasks is launched.
    stages: Vec<Option<Vec<bool>>>,
}

impl Selection {
    /// Becomes that of the `wanted` outputs, which takes no heap if it is so already.
    pub fn choose(&mut self, program: &Prepared, wanted: &[usize]) -> Result<()> {
        if self.wanted != wanted || self.is_wanted.is_empty() {
            *self = Self::new(program, wanted)?;
        }
        Ok(())
    }

    fn new(program: &Prepared, wanted: &[usize]) -> Result<Self> {
        let (root, count) = (&program.root, program.root.outputs.len());
        heap::ensure_room(4 * program.value_count + size_of_val(wanted) + 32 * root.stages.len())?;
        // Whether each value's elements are needed, and whether at least its shape is.
        let mut is_read = vec![false; program.value_count];
        let (mut is_planned, mut is_wanted) = (is_read.clone(), vec![false; count]);
        for &at in wanted {
            ensure!(at < count, BadInput, "the model has {count} outputs, so none is number {at}");
            (is_wanted[at], is_read[root.outputs[at].index()]) = (true, true);
        }
        let mut stages = Vec::with_capacity(root.stages.len());
        for stage in root.stages.iter().rev() {
            let outputs = match stage {
                Stage::Segment(segment) => &segment.exports,
                Stage::Control(control) => &control.node.outputs,
            };
            let is_needed = outputs.iter().any(|it| is_read[it.index()] || is_planned[it.index()]);
            stages.push((is_needed || vouches_for_sizes(stage)).then(|| match stage {
                Stage::Segment(segment) => {
                    for import in &segment.imports {
                        is_planned[import.value.index()] = true;
                        is_read[import.value.index()] |= import.in_key;
                    }
                    let mut launched = vec![false; segment.tasks.len()];
                    for (task, launched) in segment.tasks.iter().zip(&mut launched).rev() {
                        *launched = task.node.outputs.iter().any(|it| is_read[it.index()]);
                        task.device_inputs().iter().for_each(|it| is_read[it.index()] |= *launched);
                    }
                    launched
                }
                Stage::Control(control) => {
                    control.node.inputs.iter().for_each(|input| is_read[input.index()] = true);
                    control.routines.iter().for_each(|routine| routine.mark_crossing(&mut is_read));
                    Vec::new()
                }
            }));
        }
        stages.reverse();
        Ok(Self { wanted: wanted.into(), is_wanted, stages })
    }

    /// What tells it from other selections.
    pub fn wanted(&self) -> &[usize] {
        &self.wanted
    }

    pub fn wants(&self, output: usize) -> bool {
        self.is_wanted[output]
    }

    /// `None` if that stage is skipped, and otherwise whether each of its tasks is launched.
    pub fn launched(&self, stage: usize) -> Option<&[bool]> {
        self.stages[stage].as_deref()
    }
}

/// Whether planning `stage` checks sizes that others may count on without using its values.
fn vouches_for_sizes(stage: &Stage) -> bool {
    match stage {
        Stage::Segment(segment) => (segment.tasks.iter())
            .any(|task| matches!(task.node.primitive, Primitive::View(View::CheckedReshape(_)))),
        Stage::Control(control) => {
            control.routines.iter().flat_map(|routine| &routine.stages).any(vouches_for_sizes)
        }
    }
}
