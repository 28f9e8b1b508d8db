//! Runs branches and loops, by moving values between slots around their routines.
//!
//! A run recurses through these for each level of nesting, so all else is kept out of their frames.

use super::{Control, binding::Loans, context::State, executor::Executor, slots::BlockName};
use crate::{
    Result, ensure,
    graph::Value,
    memory::Buffer,
    primitive::Primitive,
    tensor::{DType, Layout, Scalar, Shape, per_axis},
};

impl Executor<'_, '_> {
    pub fn control(&mut self, control: &Control) -> Result<()> {
        let outcome = if control.node.primitive == Primitive::If {
            self.branch(control)
        } else {
            self.repeat(control)
        };
        outcome.map_err(|error| error.at(&control.node.origin))
    }

    fn branch(&mut self, Control { node, routines, .. }: &Control) -> Result<()> {
        let taken = &routines[usize::from(!self.read_scalar(node.inputs[0])?.is_true())];
        self.routine(taken)?;
        self.assign(&node.outputs, &taken.outputs)
    }

    fn repeat(&mut self, Control { node, routines, empty_stacks }: &Control) -> Result<()> {
        let (body, initial) = (&routines[0], &node.inputs[2..]);
        let (carried, stacks) = node.outputs.split_at(initial.len());
        let (results, slices) = body.outputs[1..].split_at(initial.len());
        for (&stack, empty) in stacks.iter().zip(&empty_stacks[initial.len()..]) {
            self.state.memory.define(stack, empty, self.program.host());
        }
        // Carried values rest in the loop's outputs between trips, since a body may permute them.
        self.assign(carried, initial)?;
        let mut condition = node.inputs[1];
        for trip in 0..self.read_scalar(node.inputs[0])?.to_i64() {
            if !self.read_scalar(condition)?.is_true() {
                break;
            }
            self.interrupt.check()?;
            self.trips = self.trips.saturating_add(1);
            self.program.limits.check_trips(self.trips)?;
            self.write_integer(body.inputs[0], trip)?;
            self.assign(&body.inputs[1..], carried)?;
            self.routine(body)?;
            self.assign(carried, results)?;
            stacks.iter().zip(slices).try_for_each(|(&stack, &slice)| self.append(stack, slice))?;
            condition = body.outputs[0];
        }
        Ok(())
    }

    #[inline(never)]
    fn read_scalar(&mut self, value: Value) -> Result<Scalar> {
        let Layout { dtype, ref shape, .. } = self.state.memory.slot(value).layout;
        ensure!(
            shape.count() == 1,
            BadInput,
            "a condition or a count has shape {shape}, not one element"
        );
        self.fetch(value, self.program.host())?;
        let mut bits = [0; 8];
        let element = self.state.memory.elements(value, self.program.host(), self.loans);
        Buffer::from_mut_slice(&mut bits[..dtype.size()]).copy_from(element);
        Ok(dtype.decode(u64::from_le_bytes(bits)))
    }

    #[inline(never)]
    fn write_integer(&mut self, value: Value, integer: i64) -> Result<()> {
        let host = self.program.host();
        self.redefine(value, &Layout::dense(DType::I64, Shape::default()), host)?;
        self.state.memory.elements(value, host, Loans::NONE).write(0, integer.to_le_bytes());
        Ok(())
    }

    /// Copies each source, on the device that has it. Slots keep their addresses that way, which
    /// recorded launches rely on.
    #[inline(never)]
    fn assign(&mut self, targets: &[Value], sources: &[Value]) -> Result<()> {
        for (&target, &source) in targets.iter().zip(sources) {
            let (layout, device) =
                (self.state.memory.slot(source).layout.clone(), self.state.memory.home(source));
            self.redefine(target, &layout, device)?;
            let State { memory, queues, .. } = &mut *self.state;
            let side = |value| (memory.elements(value, device, self.loans), device);
            queues.copy(side(source), side(target), self.interrupt)?;
        }
        Ok(())
    }

    fn redefine(&mut self, value: Value, layout: &Layout, device: usize) -> Result<()> {
        let State { memory, queues, .. } = &mut *self.state;
        memory.provide(
            [(BlockName::slot(value, device), layout.dense_bytes())].into_iter(),
            queues,
        )?;
        memory.define(value, layout, device);
        Ok(())
    }

    #[inline(never)]
    fn append(&mut self, stack: Value, slice: Value) -> Result<()> {
        let State { memory, queues, .. } = &mut *self.state;
        let (so_far, added) = (&memory.slot(stack).layout, &memory.slot(slice).layout);
        let (trips, kept, length) = (so_far.shape[0], so_far.dense_bytes(), added.dense_bytes());
        let fits = trips == 0 || so_far.shape[1..] == *added.shape;
        ensure!(fits, BadInput, "cannot stack shape {} onto {}", added.shape, so_far.shape);
        let sizes = per_axis([trips + 1].into_iter().chain(added.shape.iter().copied()))?;
        let layout = Layout::dense(added.dtype, Shape::new(&sizes)?);
        self.program.limits.check_tensor("a stack of results", layout.dense_bytes())?;
        let (from, to) = (memory.home(slice), memory.home(if trips == 0 { slice } else { stack }));
        memory.extend(
            BlockName::slot(stack, to),
            kept + length,
            kept,
            self.program,
            queues,
            self.interrupt,
        )?;
        memory.define(stack, &layout, to);
        let target = memory.elements(stack, to, Loans::NONE).part(kept, length);
        queues.copy((memory.elements(slice, from, self.loans), from), (target, to), self.interrupt)
    }
}
