//! Runs one segment: finds its plan, provides its memory, and enqueues its launches.

#![allow(unsafe_code, reason = "launches outlast the borrows of their buffers")]

use alloc::vec::Vec;

use super::{
    binding::CallerMemory,
    executor::{Executor, Priority, RunState},
    report::{self, StepReport},
    selection::Selection,
    slots::Memory,
};
use crate::{
    Interrupt, Result,
    device::{Buffers, Capabilities, MAX_OPERANDS, Queue},
    graph::Value,
    heap,
    memory::Buffer,
    primitive::Primitive,
    program::{
        plan::{Action, BlockName, Place, Plan},
        prepare::{Prepared, Segment, Stage, Task},
    },
};

/// What a run that gives way has an accelerator do at a time, in operations: half a millisecond of an APU.
const SLICE_WORK: u64 = 1 << 30;
/// What moving a byte is taken to cost.
const BYTE_WORK: u64 = 32;

impl Executor<'_, '_> {
    /// Launches every task, or else those that are to be `launched` and all copies, which tasks share.
    #[inline(never)]
    pub fn segment(&mut self, segment: &Segment, launched: Option<&[bool]>) -> Result<()> {
        let (program, caller, device) = (self.program, self.caller, segment.device);
        for import in segment.imports.iter().filter(|import| import.in_key) {
            self.fetch(import.value, program.host())?;
        }
        let RunState { memory, key, room, .. } = &mut *self.state;
        let imports = segment.imports.iter().map(|import| {
            let elements =
                import.in_key.then(|| memory.elements(import.value, program.host(), caller));
            (&memory.slot(import.value).layout, elements)
        });
        let plan = self.plans.plan(segment, imports, *room, key, self.interrupt)?;
        self.provide_for(segment, &plan)?;
        for import in segment.imports.iter().filter(|import| import.on_device) {
            self.fetch(import.value, device)?;
        }

        for export in &plan.exports {
            if let Some(import) = export.takes_over {
                let RunState { memory, queues, .. } = &mut *self.state;
                let (block, bytes) = (BlockName::slot(import, device), export.layout.dense_bytes());
                let kept = memory.slot(import).layout.dense_bytes();
                memory.extend(block, bytes, kept, program, queues, self.interrupt)?;
                memory.exchange(export.value, import);
            }
            self.state.memory.define(export.value, &export.layout, export.home);
            self.state.memory.slot_mut(export.value).borrowed = self.destination(export);
            if let Some(known) = &export.known {
                let target = self.state.memory.elements(export.value, export.home, caller);
                target.copy_from(Buffer::from_slice(known.bytes()));
            }
        }
        let RunState { memory, queues, .. } = &mut *self.state;
        if plan.actions.is_empty() {
            return Ok(());
        }
        let key = if program.devices[device].capabilities().contains(Capabilities::RECORDING) {
            let imports = segment.imports.iter().filter(|it| it.on_device).map(|it| it.value);
            let exports = plan.exports.iter().filter(|it| it.home == device).map(|it| it.value);
            let values = imports.chain(exports);
            let wanted = launched.and(self.selection).map(Selection::wanted);
            memory.recording_key(
                (plan.id, wanted),
                (values, device),
                caller,
                queues,
                self.interrupt,
            )?
        } else {
            0
        };
        // A plan that takes none of the block leaves another's literals there.
        if plan.block_bytes > 0 && memory.literals_of[device] != Some(plan.id) {
            memory.literals_of[device] = None;
            let target = memory.block(BlockName::activations(device)).part(0, plan.literals.len());
            let source = Buffer::from_slice(&plan.literals);
            queues.copy((source, program.host()), (target, device), self.interrupt)?;
            memory.literals_of[device] = Some(plan.id);
        }

        let launcher =
            Launcher { program, segment, plan: &plan, memory, caller, interrupt: self.interrupt };
        let queue = queues.of(device);
        let is_launched = |it: &&Action| launched.is_none_or(|tasks| it.is_copy || tasks[it.task]);
        let actions = || plan.actions.iter().filter(is_launched);
        match (&mut self.options.observer, self.options.priority) {
            (None, Priority::Behind(give_way)) => {
                let mut queued = 0;
                actions().try_for_each(|action| {
                    if queued >= SLICE_WORK {
                        queued = 0;
                        queue.wait(self.interrupt)?;
                    }
                    if queued == 0 {
                        give_way(self.interrupt)?;
                    }
                    if device != program.host() {
                        let StepReport { flops, bytes, .. } = launcher.report(action);
                        queued +=
                            flops.saturating_add(bytes.saturating_mul(BYTE_WORK)).min(SLICE_WORK);
                    }
                    launcher.launch(action, queue)
                })
            }
            (None, _) => {
                let mut launch_all = |queue: &mut dyn Queue| {
                    actions().try_for_each(|action| launcher.launch(action, queue))
                };
                // SAFETY: the key tells apart plans, selections, and the memory that their slots have or borrow.
                // Recordings are forgotten when the activations move.
                unsafe { queue.replay(key, &mut launch_all, self.interrupt) }
            }
            (Some(observer), priority) => actions().try_for_each(|action| {
                queue.wait(self.interrupt)?;
                if let Priority::Behind(give_way) = priority {
                    give_way(self.interrupt)?;
                }
                observer.started();
                launcher.launch(action, queue).and_then(|()| queue.wait(self.interrupt))?;
                observer.finished(&launcher.report(action));
                Ok(())
            }),
        }
    }

    /// If the first segment's sizes are growing, leaves its next plan in the program's cache.
    #[inline(never)]
    pub fn plan_ahead(&mut self) -> Result<()> {
        let Some(Stage::Segment(first)) = self.program.root.stages.first() else { return Ok(()) };
        if self.program.devices.len() == 1 || first.imports.iter().any(|import| import.in_key) {
            return Ok(());
        }
        let RunState { memory, trend, key, room, .. } = &mut *self.state;
        let layouts = first.imports.iter().map(|import| &memory.slot(import.value).layout);
        let Some(next) = trend.follow(layouts)? else { return Ok(()) };
        let imports = next.iter().map(|layout| (layout, None));
        self.plans.plan(first, imports, *room, key, self.interrupt).map(drop)
    }

    fn provide_for(&mut self, segment: &Segment, plan: &Plan) -> Result<()> {
        let missing = |value: Value| {
            let slot = self.state.memory.slot(value);
            (!slot.is_current[segment.device]).then(|| slot.layout.dense_bytes())
        };
        let demands = || plan.demands(segment, missing, |it| self.destination(it).is_some());
        if demands().all(|(name, bytes)| self.state.memory.block(name).len() >= bytes) {
            return Ok(());
        }
        heap::ensure_room(demands().count() * 3 * size_of::<(BlockName, usize)>())?;
        let demands: Vec<_> = demands().collect();
        // Only a program's one stage knows that nothing more will be asked for.
        let is_alone = matches!(self.program.root.stages[..], [Stage::Segment(_)]);
        let still_to_come = if is_alone { 0 } else { usize::MAX };
        let RunState { memory, queues, .. } = &mut *self.state;
        memory.provide(demands.into_iter(), still_to_come, queues, self.interrupt)
    }
}

/// Joins a plan's places to a context's memory.
struct Launcher<'a> {
    program: &'a Prepared,
    segment: &'a Segment,
    plan: &'a Plan,
    memory: &'a Memory,
    caller: CallerMemory<'a>,
    interrupt: &'a Interrupt<'a>,
}

impl<'a> Launcher<'a> {
    fn launch(&self, action: &Action, queue: &mut dyn Queue) -> Result<()> {
        self.interrupt.check()?;
        let buffers: heapless::Vec<Buffer, { 2 * MAX_OPERANDS }> =
            action.places.iter().map(|&place| self.buffer(place)).collect();
        let (operands, outputs) = buffers.split_at(action.operand_count);
        let (workspace, interrupt) = (self.buffer(action.workspace), self.interrupt);
        let task = &self.segment.tasks[action.task];
        let buffers = Buffers { operands, outputs, workspace, interrupt, step: task.step };
        // SAFETY: the plan laid these places out for this launch. The context keeps its blocks and
        // the program, with its kernels and weights, until its queues are idle.
        let launched = unsafe { action.launch.enqueue(queue, &buffers) };
        launched.map_err(|error| error.at(&task.node.origin))
    }

    fn buffer(&self, place: Place) -> Buffer<'a> {
        let block = self.memory.block(BlockName::activations(self.segment.device));
        let temps = &self.plan.temps;
        match place {
            Place::Nowhere => block.part(0, 0),
            Place::Weight(resident) => self.program.weights.buffer(resident),
            Place::Slot(value) => self.memory.elements(value, self.segment.device, self.caller),
            Place::Literal { offset, length } => block.part(offset, length),
            Place::Temp(temp) => block.part(temps[temp].offset, temps[temp].bytes),
        }
    }

    fn report(&self, action: &'a Action) -> StepReport<'a> {
        let task @ Task { node, .. } = &self.segment.tasks[action.task];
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
            bytes: report::bytes(primitive, operands, outputs, task.quantized_bytes),
        }
    }
}
