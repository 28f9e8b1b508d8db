//! What one concurrent run owns, and the caller's side of a run.

use alloc::{sync::Arc, vec::Vec};
use core::mem;

use super::{
    binding::{Bindings, Bound, CallerMemory},
    executor::{Executor, Priority, RunOptions, RunState},
    lookahead::Trend,
    overlap::OutputSpans,
    selection::Selection,
    slots::{Memory, Queues},
};
use crate::{
    Interrupt, Result, bail, ensure, error,
    graph::Value,
    heap,
    memory::SetAside,
    program::plan::{BlockName, Program},
    tensor::{Bytes, Layout, Shape, Tensor, TensorRef, zeroed_bytes},
};

/// The activations and queues for one run of a [`Program`] at a time.
///
/// Memory is kept from run to run, so repeating sizes that were seen before touches neither the heap
/// nor the arenas. A failed run leaves the context usable, unless its device was lost.
pub struct Context {
    program: Arc<Program>,
    state: RunState,
    reservation: Option<SetAside>,
    has_outputs: bool,
    /// That of the last run that had one, and whether that was the last run.
    selection: Selection,
    was_selective: bool,
    /// Whether the last run had [`Bindings`], of which no device keeps a copy.
    was_bound: bool,
}

/// How a run waits for the accelerator.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waiting {
    /// Only where the host needs one of its values.
    WhereNeeded,
    UntilInterrupted,
    UntilIdle,
}

impl Context {
    /// A context that holds no memory yet.
    pub fn new(program: Arc<Program>) -> Result<Self> {
        heap::ensure_room(Memory::heap_bytes(&program.prepared))?;
        let state = RunState {
            memory: Memory::new(&program.prepared),
            queues: Queues::open(&program.prepared)?,
            output_spans: OutputSpans::default(),
            trend: Trend::default(),
            key: Vec::new(),
            room: program.room(),
        };
        let (reservation, has_outputs, selection, was_selective, was_bound) = Default::default();
        Ok(Self { program, state, reservation, has_outputs, selection, was_selective, was_bound })
    }

    /// What it runs.
    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    /// Runs the program on `inputs`, in the signature's order, and returns when it is done. An input
    /// that is aligned to its element type is read where it is.
    pub fn run(&mut self, inputs: &[TensorRef]) -> Result<()> {
        self.run_with(inputs, RunOptions::default())
    }

    /// As [`Self::run`], with options.
    pub fn run_with(&mut self, inputs: &[TensorRef], options: RunOptions) -> Result<()> {
        self.execute(CallerMemory::Inputs(inputs), None, options, Waiting::UntilInterrupted)
    }

    /// As [`Self::run_with`], but an interrupt ends no wait for the accelerator.
    pub fn run_until_idle(&mut self, inputs: &[TensorRef], options: RunOptions) -> Result<()> {
        self.execute(CallerMemory::Inputs(inputs), None, options, Waiting::UntilIdle)
    }

    /// As [`Self::run_with`], with inputs and outputs in the caller's memory on any of the devices.
    /// While the application captures the accelerator's queue, this only adds to that capture.
    pub fn run_bound(&mut self, bindings: Bindings, options: RunOptions) -> Result<()> {
        self.execute(CallerMemory::Bindings(bindings), None, options, Waiting::UntilInterrupted)
    }

    /// As [`Self::run_bound`], but gives only the outputs at the `wanted` positions, and leaves out
    /// the steps that those do not need.
    pub fn run_some(
        &mut self,
        bindings: Bindings,
        wanted: &[usize],
        options: RunOptions,
    ) -> Result<()> {
        let is_whole = wanted.iter().copied().eq(0..self.program.signature().outputs.len());
        let (caller, wanted) = (CallerMemory::Bindings(bindings), (!is_whole).then_some(wanted));
        self.execute(caller, wanted, options, Waiting::UntilInterrupted)
    }

    /// As [`Self::run_bound`], but returns without waiting for the accelerator, except where the
    /// host needs one of its values. The host's memory is finished with on return.
    ///
    /// # Safety
    ///
    /// Until the work is done, the accelerator's memory in `bindings` must stay allocated, and may
    /// be used only by work that is ordered after it.
    #[allow(unsafe_code)]
    pub unsafe fn enqueue(&mut self, bindings: Bindings, options: RunOptions) -> Result<()> {
        self.execute(CallerMemory::Bindings(bindings), None, options, Waiting::WhereNeeded)
    }

    /// Returns once all that was enqueued is done, with any error that it met, unless
    /// `interrupt` comes first.
    pub fn wait(&mut self, interrupt: &Interrupt) -> Result<()> {
        let outcome = self.state.queues.wait(interrupt).inspect_err(|_| self.has_outputs = false);
        outcome.map_err(|error| self.program.prepared.locate(error))
    }

    fn execute(
        &mut self,
        caller: CallerMemory,
        wanted: Option<&[usize]>,
        mut options: RunOptions,
        waiting: Waiting,
    ) -> Result<()> {
        let is_bound = matches!(caller, CallerMemory::Bindings(_));
        let was_bound = mem::replace(&mut self.was_bound, is_bound);
        options.inputs_unchanged &= mem::take(&mut self.has_outputs) && !is_bound && !was_bound;
        let (interrupt, waits) =
            (Interrupt::new(options.interrupt), waiting != Waiting::WhereNeeded);
        let interrupt =
            &if waiting == Waiting::UntilIdle { interrupt.sparing_waits() } else { interrupt };
        self.check_usable(interrupt)?;
        self.program.prepared.check_caller_memory(caller, &mut self.state.output_spans)?;
        let is_captured = self.state.queues.of(0).is_captured()?;
        // Giving way takes waits for the accelerator.
        if is_captured || !waits {
            options.priority = Priority::OfModel;
        }
        self.was_selective = wanted.is_some();
        wanted.map_or(Ok(()), |wanted| self.selection.choose(&self.program.prepared, wanted))?;
        let selection = self.was_selective.then_some(&self.selection);
        let (plans, program, state) = (&*self.program, &self.program.prepared, &mut self.state);
        let mut outcome =
            Executor { program, plans, state, caller, options, selection, interrupt, trips: 0 }
                .run();
        if !is_captured && (waits || outcome.is_err()) {
            outcome = outcome.and(self.state.queues.wait(interrupt));
        }
        // Work that was only enqueued goes on, so the caller must not take it to have ended.
        if waits {
            outcome = outcome.and_then(|()| interrupt.check());
        }
        outcome.inspect(|()| self.has_outputs = true).map_err(|error| program.locate(error))
    }

    /// Takes now the memory that a run on inputs of these shapes needs, so that it cannot fail for
    /// lack of any. Where sizes depend on data, that is unknown and this is an error.
    pub fn reserve(&mut self, shapes: &[Shape]) -> Result<()> {
        self.has_outputs = false;
        let never = &Interrupt::default();
        self.check_usable(never)?;
        self.reservation = None;
        self.state.room = self.program.room();
        let Some(forecast) = self.program.forecast(shapes, self.state.room, &mut |_, _| ())? else {
            bail!(
                Unsupported,
                "the model's steps or sizes depend on its data, so its peak cannot be reserved"
            )
        };
        self.state.memory.begin_run(&self.program.prepared.root.inputs);
        let demands = forecast.demands.iter().map(|(&name, &bytes)| (name, bytes));
        // Slack here could take the room of the next context that reserves.
        self.state.memory.provide(demands, usize::MAX, &mut self.state.queues, never)?;
        let bytes = forecast.bytes() + self.program.queue_bytes();
        self.reservation = Some(self.program.budget().set_aside(bytes));
        Ok(())
    }

    /// Gives its memory back to the arenas, and with it the last run's outputs.
    pub fn release(&mut self) {
        (self.has_outputs, self.reservation) = (false, None);
        self.state.room = self.program.room();
        self.state.memory.release(&self.program, &mut self.state.queues);
    }

    /// The type and shape of an output of the last run.
    pub fn output_layout(&self, index: usize) -> Result<&Layout> {
        Ok(&self.state.memory.slot(self.output_value(index)?).layout)
    }

    /// Copies an output of the last run, row-major, into memory of exactly its size.
    pub fn read_output(&mut self, index: usize, target: &mut [u8]) -> Result<()> {
        self.copy_output(index, Bound::host(target))
    }

    /// As [`Self::read_output`], into memory on any of the devices.
    pub fn copy_output(&mut self, index: usize, target: Bound) -> Result<()> {
        self.copy_output_until(index, target, &Interrupt::default())
    }

    fn copy_output_until(
        &mut self,
        index: usize,
        target: Bound,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let value = self.output_value(index)?;
        let (target, target_device) = self.program.prepared.locate_target(target)?;
        let RunState { memory, queues, .. } = &mut self.state;
        let (device, name) =
            (memory.home(value), &self.program.prepared.signature.outputs[index].name);
        let is_kept = memory.slot(value).borrowed.is_none();
        ensure!(is_kept, BadInput, "output {name:?} is only in the memory that was bound to it");
        let (expected, found) = (memory.slot(value).layout.dense_bytes(), target.len());
        ensure!(found == expected, BadInput, "output {name:?} takes {expected} bytes, not {found}");
        let source = memory.block(BlockName::slot(value, device)).part(0, expected);
        queues
            .copy((source, device), (target, target_device), interrupt)
            .and_then(|()| if target.is_on_host() { Ok(()) } else { queues.wait(interrupt) })
            .map_err(|error| self.program.prepared.locate(error))
    }

    /// A copy of an output of the last run.
    pub fn output(&mut self, index: usize) -> Result<Tensor> {
        self.output_until(index, &Interrupt::default())
    }

    /// As [`Self::output`], unless `interrupt` stops the copy.
    pub fn output_until(&mut self, index: usize, interrupt: &Interrupt) -> Result<Tensor> {
        let layout = self.output_layout(index)?.clone();
        let mut bytes = zeroed_bytes(layout.dense_bytes())?;
        self.copy_output_until(index, Bound::host(&mut bytes), interrupt)?;
        Tensor::from_bytes(layout.dtype, &layout.shape, Bytes::new(bytes))
    }

    fn output_value(&self, index: usize) -> Result<Value> {
        if !self.has_outputs {
            bail!(BadInput, "there are no outputs, because the last run failed or there was none");
        }
        let outputs = &self.program.prepared.root.outputs;
        let value = outputs.get(index).copied().ok_or_else(|| {
            error!(BadInput, "the model has {} outputs, so none is number {index}", outputs.len())
        })?;
        let is_there = !self.was_selective || self.selection.wants(index);
        ensure!(is_there, BadInput, "the last run was not asked for output {index}");
        Ok(value)
    }

    /// A device that was stuck may have finished since.
    fn check_usable(&mut self, interrupt: &Interrupt) -> Result<()> {
        if self.state.queues.stuck.is_some() { self.wait(interrupt) } else { Ok(()) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.state.memory.release(&self.program, &mut self.state.queues);
    }
}
