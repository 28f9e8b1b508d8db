//! One run in progress, and how it moves values among slots, devices and the caller.

use alloc::vec::Vec;
use core::ops::Range;

use super::{
    binding::{Argument, Borrowed, Bound, CallerMemory},
    directory::Entry,
    lookahead::Trend,
    overlap::OutputSpans,
    report::Observer,
    selection::Selection,
    slots::{Memory, Queues, Slot},
};
use crate::{
    Interrupt, Result, ensure,
    graph::Value,
    memory::{ALIGNMENT, Buffer},
    program::{
        plan::{BlockName, Export, Program},
        prepare::Prepared,
    },
    tensor::{DType, Layout, Scalar, Shape, per_axis},
};

/// What a context keeps from run to run.
pub struct RunState {
    pub memory: Memory,
    pub queues: Queues,
    pub output_spans: OutputSpans,
    pub trend: Trend,
    /// Reused for the key of each plan.
    pub key: Vec<u8>,
    /// What the limit left for its blocks when it was made, released or reserved. This chooses among plans.
    pub room: usize,
}

/// How one run differs from the usual.
#[derive(Default)]
pub struct RunOptions<'a> {
    /// The inputs hold what they held in the last run, so a device that has them keeps its copy.
    pub inputs_unchanged: bool,
    /// Is told of each step, which then runs alone.
    pub observer: Option<&'a mut dyn Observer>,
    /// Is polled on the calling thread: between steps, many times a millisecond during those on the
    /// host, and at the end. An error from it ends the run.
    pub interrupt: Option<&'a dyn Fn() -> Result<()>>,
    /// Whether it goes before other runs on its device.
    pub priority: Priority<'a>,
}

/// A run's place among those that share a device. Whoever knows of the others enforces it.
#[derive(Clone, Copy, Default)]
pub enum Priority<'a> {
    /// That of its model.
    #[default]
    OfModel,
    /// Runs that are not urgent pause for it at their next step.
    Urgent,
    /// It calls this before each step, which may block. An accelerator is given only a little work at
    /// a time, so that it is soon free for another run.
    Behind(&'a dyn Fn(&Interrupt) -> Result<()>),
}

/// One run in progress.
pub struct Executor<'a, 'o> {
    pub program: &'a Prepared,
    pub plans: &'a Program,
    pub state: &'a mut RunState,
    pub caller: CallerMemory<'a>,
    pub options: RunOptions<'o>,
    /// `None` if every output is wanted.
    pub selection: Option<&'a Selection>,
    /// Polls that of the options.
    pub interrupt: &'a Interrupt<'a>,
    /// Those of all loops so far.
    pub trips: usize,
}

impl<'a> Executor<'a, '_> {
    pub fn bind_input(&mut self, index: usize, value: Value) -> Result<()> {
        let (dtype, shape, input) = self.caller.input(index);
        let (layout, device) = (Layout::dense(dtype, shape.clone()), self.program.device_of(input));
        let alignment = if input.buffer.is_on_host() { dtype.size() } else { ALIGNMENT };
        // Outputs are read after the caller's inputs have gone.
        let is_lent =
            input.is_usable_in_place(alignment) && !self.program.returned.contains_key(&value);

        let memory = &mut self.state.memory;
        if !(self.options.inputs_unchanged && memory.slot(value).layout == layout) {
            memory.define(value, &layout, device);
        }
        memory.slot_mut(value).borrowed =
            is_lent.then_some(Borrowed { argument: Argument::Input(index), device });
        if is_lent {
            return Ok(());
        }
        self.provide(value, device, layout.dense_bytes())?;
        let RunState { memory, queues, .. } = &mut *self.state;
        let target = memory.elements(value, device, CallerMemory::NONE);
        queues.copy((input.buffer, device), (target, device), self.interrupt)
    }

    /// The caller's memory that `export` can be written straight to, if there is any.
    pub fn destination(&self, export: &Export) -> Option<Borrowed> {
        let index = (*self.program.returned.get(&export.value)?)?;
        let (target, device) = (self.wanted_output(index)?, export.home);
        let is_input = |input: Value| {
            let borrowed = self.state.memory.slot(input).borrowed;
            let address = |it: Borrowed| self.caller.buffer(it.argument).address();
            borrowed.is_some_and(|it| it.device == device && address(it) == target.buffer.address())
        };
        let is_usable = match self.state.output_spans.inputs_in(target.span()) {
            0 => target.is_usable_in_place(ALIGNMENT),
            1 => export.updates.is_some_and(is_input),
            _ => false,
        };
        let fits = self.program.device_of(target) == device
            && export.layout.dense_bytes() <= target.buffer.len();
        (is_usable && fits).then_some(Borrowed { argument: Argument::Output(index), device })
    }

    /// Copies to the caller the outputs that were not written there.
    pub fn deliver_outputs(&mut self) -> Result<()> {
        let (program, caller) = (self.program, self.caller);
        for (index, &value) in program.root.outputs.iter().enumerate() {
            let Some(target) = self.wanted_output(index) else { continue };
            let RunState { memory, queues, output_spans, .. } = &mut *self.state;
            let Slot { layout, borrowed: None, .. } = memory.slot(value) else { continue };
            let name = &program.signature.outputs[index].name;
            let (needed, found) = (layout.dense_bytes(), target.buffer.len());
            if target.is_optional() && needed > found {
                continue;
            }
            ensure!(
                needed <= found || output_spans.inputs_in(target.span()) == 0,
                BadInput,
                "the state in output {name:?} is full: shape {} takes {needed} bytes, not {found}",
                layout.shape
            );
            ensure!(needed <= found, BadInput, "output {name:?} takes {needed} bytes, not {found}");
            let home = memory.home(value);
            let from = (memory.elements(value, home, caller), home);
            let to = (target.buffer.part(0, needed), program.device_of(target));
            queues.copy(from, to, self.interrupt)?;
        }
        Ok(())
    }

    /// The caller's memory for output `index`, if it gave any and wants that output.
    fn wanted_output(&self, index: usize) -> Option<Bound<'a>> {
        let is_wanted = self.selection.is_none_or(|selection| selection.wants(index));
        self.caller.output(index).filter(|_| is_wanted)
    }

    /// Makes the elements of `value` current on `device`.
    pub fn fetch(&mut self, value: Value, device: usize) -> Result<()> {
        let slot = self.state.memory.slot(value);
        if !slot.is_current[device] {
            self.provide(value, device, slot.layout.dense_bytes())?;
            let RunState { memory, queues, .. } = &mut *self.state;
            let side = |device| (memory.elements(value, device, self.caller), device);
            queues.copy(side(memory.home(value)), side(device), self.interrupt)?;
            memory.slot_mut(value).is_current[device] = true;
        }
        Ok(())
    }

    #[inline(never)]
    pub fn read_scalar(&mut self, value: Value) -> Result<Scalar> {
        let Layout { dtype, ref shape, .. } = self.state.memory.slot(value).layout;
        let is_single = shape.count() == 1;
        ensure!(
            is_single,
            BadInput,
            "a condition, count or position has shape {shape}, not one element"
        );
        self.fetch(value, self.program.host())?;
        let mut bits = [0; 8];
        let element = self.state.memory.elements(value, self.program.host(), self.caller);
        Buffer::from_mut_slice(&mut bits[..dtype.size()]).copy_from(element);
        Ok(dtype.decode(u64::from_le_bytes(bits)))
    }

    #[inline(never)]
    pub fn write_integer(&mut self, value: Value, integer: i64) -> Result<()> {
        let host = self.program.host();
        self.redefine(value, &Layout::dense(DType::I64, Shape::default()), host)?;
        self.state.memory.elements(value, host, CallerMemory::NONE).write(0, integer.to_le_bytes());
        Ok(())
    }

    /// Gives each target the value of its source, from the last to the first.
    #[inline(never)]
    pub fn assign_all(
        &mut self,
        targets: &[Value],
        sources: &[Value],
        last_uses: &[bool],
    ) -> Result<()> {
        let mut positions = (0..targets.len()).rev();
        positions.try_for_each(|at| self.assign(targets[at], sources[at], last_uses[at]))
    }

    /// Gives `target` the value of `source`: its memory if this `is_last_use`, and otherwise a copy
    /// on the device that has it.
    pub fn assign(&mut self, target: Value, source: Value, is_last_use: bool) -> Result<()> {
        let memory = &mut self.state.memory;
        if is_last_use {
            memory.exchange(target, source);
            return Ok(());
        }
        if memory.directory(source).bytes() > 0 {
            return self.copy_sequence(target, source);
        }
        let (layout, device) = (memory.slot(source).layout.clone(), memory.home(source));
        self.redefine(target, &layout, device)?;
        self.copy_bytes(source, 0..layout.dense_bytes(), target, 0)
    }

    /// Gives `target` the tensors of `source`, in order and with no gaps.
    pub fn copy_sequence(&mut self, target: Value, source: Value) -> Result<()> {
        self.gather_tensors(target, source, DType::U8)?;
        let memory = &mut self.state.memory;
        for position in 0..memory.directory(source).len() {
            self.interrupt.spend(Entry::CYCLES)?;
            let Entry { shape, bytes } = memory.directory(source).get(position).clone();
            memory.directory_mut(target).insert(
                position,
                shape,
                bytes.len(),
                self.plans.budget(),
            )?;
        }
        Ok(())
    }

    /// Makes `target` a vector of `dtype` that holds the tensors of `sequence`, end to end.
    pub fn gather_tensors(&mut self, target: Value, sequence: Value, dtype: DType) -> Result<()> {
        let directory = self.state.memory.directory(sequence);
        let length = directory.len();
        let total: usize = (0..length).map(|position| directory.get(position).bytes.len()).sum();
        let layout = Layout::dense(dtype, Shape::new(&[total / dtype.size()])?);
        self.redefine(target, &layout, self.state.memory.home(sequence))?;
        // Tensors that adjoin go in one copy.
        let (mut pending, mut filled) = (0..0, 0);
        for position in 0..length {
            self.interrupt.spend(Entry::CYCLES)?;
            let next = self.state.memory.directory(sequence).get(position).bytes.clone();
            if next.start != pending.end {
                self.copy_bytes(sequence, pending.clone(), target, filled)?;
                (filled, pending.start) = (filled + pending.len(), next.start);
            }
            pending.end = next.end;
        }
        self.copy_bytes(sequence, pending, target, filled)
    }

    /// Copies some `bytes` of `source` to `offset` in `target`, each on the device that has it.
    pub fn copy_bytes(
        &mut self,
        source: Value,
        bytes: Range<usize>,
        target: Value,
        offset: usize,
    ) -> Result<()> {
        let RunState { memory, queues, .. } = &mut *self.state;
        let side = |value, start| {
            let device = memory.home(value);
            (memory.elements(value, device, self.caller).part(start, bytes.len()), device)
        };
        queues.copy(side(source, bytes.start), side(target, offset), self.interrupt)
    }

    /// Gives a slot its memory, with no slack under a limit: the rest of the run may need that.
    fn provide(&mut self, value: Value, device: usize, bytes: usize) -> Result<()> {
        let RunState { memory, queues, .. } = &mut *self.state;
        let demand = core::iter::once((BlockName::slot(value, device), bytes));
        memory.provide(demand, usize::MAX, queues, self.interrupt)
    }

    pub fn redefine(&mut self, value: Value, layout: &Layout, device: usize) -> Result<()> {
        self.provide(value, device, layout.dense_bytes())?;
        self.state.memory.define(value, layout, device);
        Ok(())
    }

    #[inline(never)]
    pub fn append(&mut self, stack: Value, slice: Value) -> Result<()> {
        let RunState { memory, queues, .. } = &mut *self.state;
        let (so_far, added) = (&memory.slot(stack).layout, &memory.slot(slice).layout);
        let (trips, kept, length) = (so_far.shape[0], so_far.dense_bytes(), added.dense_bytes());
        let fits = trips == 0 || so_far.shape[1..] == *added.shape;
        ensure!(fits, BadInput, "cannot stack shape {} onto {}", added.shape, so_far.shape);
        let sizes = per_axis([trips + 1].into_iter().chain(added.shape.iter().copied()))?;
        let layout = Layout::dense(added.dtype, Shape::new(&sizes)?);
        self.program.limits.check_tensor("a stack of results", layout.dense_bytes())?;
        let device = memory.home(if trips == 0 { slice } else { stack });
        let block = BlockName::slot(stack, device);
        memory.extend(block, kept + length, kept, self.program, queues, self.interrupt)?;
        memory.define(stack, &layout, device);
        self.copy_bytes(slice, 0..length, stack, kept)
    }
}
