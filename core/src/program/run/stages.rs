//! Walks a program's stages, and runs branches and loops by moving values between slots.
//!
//! A run recurses through these for each level of nesting, so all else is kept out of their frames.

use super::executor::Executor;
use crate::{
    Result,
    primitive::Primitive,
    program::prepare::{Control, Routine, Stage},
};

/// The rough cycles of a stage that launches nothing.
const STAGE_CYCLES: usize = 1_000;

impl Executor<'_, '_> {
    pub fn run(mut self) -> Result<()> {
        let program = self.program;
        self.state.memory.begin_run(&program.root.inputs);
        for (index, &value) in program.root.inputs.iter().enumerate() {
            self.bind_input(index, value)?;
        }
        for (at, stage) in program.root.stages.iter().enumerate() {
            match self.selection.map(|selection| selection.launched(at)) {
                Some(None) => {}
                launched => self.stage(stage, launched.flatten())?,
            }
        }
        // What fails here is for the run that has those sizes to report.
        let _ = self.plan_ahead();
        self.deliver_outputs()
    }

    fn routine(&mut self, routine: &Routine) -> Result<()> {
        routine.stages.iter().try_for_each(|stage| self.stage(stage, None))
    }

    fn stage(&mut self, stage: &Stage, launched: Option<&[bool]>) -> Result<()> {
        self.interrupt.spend(STAGE_CYCLES)?;
        match stage {
            Stage::Segment(segment) => self.segment(segment, launched),
            Stage::Control(control) => self.control(control),
        }
    }

    fn control(&mut self, control: &Control) -> Result<()> {
        let outcome = match control.node.primitive {
            Primitive::Sequence(op) => self.sequence_step(op, control),
            Primitive::If => self.branch(control),
            _ => self.repeat(control),
        };
        outcome.map_err(|error| error.at(&control.node.origin))
    }

    fn branch(&mut self, Control { node, routines, .. }: &Control) -> Result<()> {
        let taken = &routines[usize::from(!self.read_scalar(node.inputs[0])?.is_true())];
        self.routine(taken)?;
        self.assign_all(&node.outputs, &taken.outputs, &taken.last_uses)
    }

    fn repeat(&mut self, control: &Control) -> Result<()> {
        let Control { node, routines, last_uses, empty_stacks } = control;
        let (invariants, body, initial) = (&routines[0], &routines[1], &node.inputs[2..]);
        let (carried, stacks) = node.outputs.split_at(initial.len());
        let (results, slices) = body.outputs[1..].split_at(initial.len());
        for (&stack, empty) in stacks.iter().zip(&empty_stacks[initial.len()..]) {
            self.state.memory.define(stack, empty, self.program.host());
        }
        // Carried values rest in the loop's outputs between trips, since a body may permute them.
        self.assign_all(carried, initial, &last_uses[2..])?;
        let mut condition = node.inputs[1];
        for trip in 0..self.read_scalar(node.inputs[0])?.to_i64() {
            if !self.read_scalar(condition)?.is_true() {
                break;
            }
            self.interrupt.check()?;
            self.trips = self.trips.saturating_add(1);
            self.program.limits.check_trips(self.trips)?;
            if trip == 0 {
                self.routine(invariants)?;
            }
            self.write_integer(body.inputs[0], trip)?;
            for (&input, &value) in body.inputs[1..].iter().zip(carried) {
                self.state.memory.exchange(input, value);
            }
            self.routine(body)?;
            stacks.iter().zip(slices).try_for_each(|(&stack, &slice)| self.append(stack, slice))?;
            self.assign_all(carried, results, &body.last_uses[1..])?;
            condition = body.outputs[0];
        }
        Ok(())
    }
}
