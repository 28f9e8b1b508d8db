//! Runs the stages of a program.

use alloc::{sync::Arc, vec::Vec};

use super::{
    Program, Routine, RunOptions, Segment, Stage, StepReport,
    binding::Loans,
    context::State,
    plan::{Action, Place, Plan, describe},
    report,
    slots::{BlockName, Memory},
    whereabouts::Given,
};
use crate::{
    Interrupt, Result,
    device::{Buffers, MAX_OPERANDS, Queue},
    graph::Value,
    heap,
    memory::Buffer,
    primitive::Primitive,
    tensor::{Bytes, Layout, Tensor, zeroed_bytes},
};

/// The rough cycles of a stage that launches nothing.
const STAGE_CYCLES: usize = 1_000;

/// One run in progress.
pub(super) struct Executor<'a, 'o> {
    pub program: &'a Program,
    pub state: &'a mut State,
    pub loans: Loans<'a>,
    pub options: RunOptions<'o>,
    /// Polls that of the options.
    pub interrupt: &'a Interrupt<'a>,
    /// Those of all loops so far.
    pub trips: usize,
}

impl Executor<'_, '_> {
    pub fn run(mut self) -> Result<()> {
        let program = self.program;
        for (index, &value) in program.root.inputs.iter().enumerate() {
            self.bind_input(index, value)?;
        }
        self.routine(&program.root)?;
        self.deliver_outputs()
    }

    pub fn routine(&mut self, routine: &Routine) -> Result<()> {
        routine.stages.iter().try_for_each(|stage| {
            self.interrupt.spend(STAGE_CYCLES)?;
            match stage {
                Stage::Segment(segment) => self.segment(segment),
                Stage::Control(control) => self.control(control),
            }
        })
    }

    /// Makes the elements of `value` current on `device`.
    pub fn fetch(&mut self, value: Value, device: usize) -> Result<()> {
        let State { memory, queues, .. } = &mut *self.state;
        if !memory.slot(value).is_current[device] {
            let (home, bytes) = (memory.home(value), memory.slot(value).layout.dense_bytes());
            memory.provide([(BlockName::slot(value, device), bytes)].into_iter(), queues)?;
            let side = |device| (memory.elements(value, device, self.loans), device);
            queues.copy(side(home), side(device), self.interrupt)?;
            memory.slot_mut(value).is_current[device] = true;
        }
        Ok(())
    }

    #[inline(never)]
    fn segment(&mut self, segment: &Segment) -> Result<()> {
        let (program, loans, device) = (self.program, self.loans, segment.device);
        for import in segment.imports.iter().filter(|import| import.in_key) {
            self.fetch(import.value, program.host())?;
        }
        let plan = self.state.leaner_if_short(|state| {
            let plan = state.plan(program, segment, loans, self.interrupt)?;
            state.provide_for(program, segment, &plan)?;
            Ok(plan)
        })?;
        for import in segment.imports.iter().filter(|import| import.on_device) {
            self.fetch(import.value, device)?;
        }

        for export in &plan.exports {
            let home = export.home(segment, program);
            self.state.memory.define(export.value, &export.layout, home);
            self.bind_output(export.value, home);
            if let Some(known) = &export.known {
                let target = self.state.memory.elements(export.value, home, loans);
                target.copy_from(Buffer::from_slice(known.bytes()));
            }
        }
        let State { memory, queues, .. } = &mut *self.state;
        if plan.actions.is_empty() {
            return Ok(());
        }
        if memory.literals_of[device].take() != Some(plan.id) {
            let target = memory.block(BlockName::activations(device)).part(0, plan.literals.len());
            let source = Buffer::from_slice(&plan.literals);
            queues.copy((source, program.host()), (target, device), self.interrupt)?;
        }
        memory.literals_of[device] = Some(plan.id);

        let launcher =
            Launcher { program, segment, plan: &plan, memory, loans, interrupt: self.interrupt };
        let queue = queues.of(device);
        match &mut self.options.observer {
            None => queue.replay(plan.id as u64, &mut |queue| {
                plan.actions.iter().try_for_each(|action| launcher.launch(action, queue))
            }),
            Some(observer) => plan.actions.iter().try_for_each(|action| {
                queue.wait()?;
                observer.started();
                launcher.launch(action, queue).and_then(|()| queue.wait())?;
                observer.finished(&launcher.report(action));
                Ok(())
            }),
        }
    }
}

impl State {
    /// The plan for what is now in the segment's slots.
    fn plan(
        &mut self,
        program: &Program,
        segment: &Segment,
        loans: Loans,
        interrupt: &Interrupt,
    ) -> Result<Arc<Plan>> {
        let imports = segment.imports.iter().map(|import| {
            let elements =
                import.in_key.then(|| self.memory.elements(import.value, program.host(), loans));
            (&self.memory.slot(import.value).layout, elements)
        });
        describe(&mut self.key, self.lean, imports.clone());
        segment.plans.get_or_make(&self.key, || {
            heap::ensure_room(segment.imports.len() * 3 * size_of::<Given>() + self.key.len())?;
            let given = imports.map(|(layout, elements)| {
                Ok((layout.clone(), elements.map(|from| copied(layout, from)).transpose()?))
            });
            program.plan(segment, given.collect::<Result<Vec<Given>>>()?, self.lean, interrupt)
        })
    }

    fn provide_for(&mut self, program: &Program, segment: &Segment, plan: &Plan) -> Result<()> {
        let demands = || {
            let missing = |value: Value| {
                let slot = self.memory.slot(value);
                (!slot.is_current[segment.device]).then(|| slot.layout.dense_bytes())
            };
            plan.demands(segment, program, missing)
        };
        if demands().all(|(name, bytes)| self.memory.block(name).len() >= bytes) {
            return Ok(());
        }
        heap::ensure_room(demands().count() * 3 * size_of::<(BlockName, usize)>())?;
        let demands: Vec<_> = demands().collect();
        // Only a program's one stage knows that nothing more will be asked for.
        let is_alone = matches!(program.root.stages[..], [Stage::Segment(_)]);
        let still_to_come = if is_alone { 0 } else { usize::MAX };
        self.memory.provide_within(demands.into_iter(), still_to_come, &mut self.queues)
    }
}

fn copied(layout: &Layout, elements: Buffer) -> Result<Tensor> {
    let mut bytes = zeroed_bytes(elements.len())?;
    Buffer::from_mut_slice(&mut bytes).copy_from(elements);
    Tensor::from_bytes(layout.dtype, &layout.shape, Bytes::new(bytes))
}

/// Joins a plan's places to a context's memory.
struct Launcher<'a> {
    program: &'a Program,
    segment: &'a Segment,
    plan: &'a Plan,
    memory: &'a Memory,
    loans: Loans<'a>,
    interrupt: &'a Interrupt<'a>,
}

impl<'a> Launcher<'a> {
    fn launch(&self, action: &Action, queue: &mut dyn Queue) -> Result<()> {
        self.interrupt.check()?;
        let buffers: heapless::Vec<Buffer, { 2 * MAX_OPERANDS }> =
            action.places.iter().map(|&place| self.buffer(place)).collect();
        let (operands, outputs) = buffers.split_at(action.operand_count);
        let (workspace, interrupt) = (self.buffer(action.workspace), self.interrupt);
        let launched =
            action.launch.enqueue(queue, &Buffers { operands, outputs, workspace, interrupt });
        launched.map_err(|error| error.at(&self.segment.tasks[action.task].node.origin))
    }

    fn buffer(&self, place: Place) -> Buffer<'a> {
        let block = self.memory.block(BlockName::activations(self.segment.device));
        match place {
            Place::Nowhere => block.part(0, 0),
            Place::Weight(resident) => self.program.weights.buffer(resident),
            Place::Slot(value) => self.memory.elements(value, self.segment.device, self.loans),
            Place::Literal { offset, length } => block.part(offset, length),
            Place::Lease(lease) => {
                block.part(self.plan.leases[lease].offset, self.plan.leases[lease].bytes)
            }
        }
    }

    fn report(&self, action: &'a Action) -> StepReport<'a> {
        let node = &self.segment.tasks[action.task].node;
        let primitive = if action.is_copy { &Primitive::Copy } else { &node.primitive };
        let (operands, outputs) = action.layouts.split_at(action.operand_count);
        StepReport {
            origin: &node.origin,
            primitive: primitive.name(),
            variant: action.launch.name(),
            device: self.program.devices[self.segment.device].name(),
            operands,
            outputs,
            flops: report::flops(primitive, operands, outputs),
            bytes: report::bytes(operands, outputs),
        }
    }
}
