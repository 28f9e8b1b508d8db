//! One run at a time, without the heap.

use std::{fmt, sync::Arc, time::Instant};

use bytemuck::Pod;
use pumice_core::{
    Error, Interrupt, Result, ensure, error, heap,
    model::Signature,
    program::{self, Bindings, Bound, RunOptions},
    tensor::{Element, Layout, Shape, Tensor, TensorRef},
};

use super::{Outputs, PreparedModel};
use crate::system::process::Local;

/// What one run at a time needs: its activations, and its queue on each device.
///
/// A repeat run on the same shapes, and reading its outputs into the caller's buffers, allocate
/// nothing. A context keeps its memory until it is released or dropped, and can move between threads.
///
/// ```
/// # use pumice::{Options, Session};
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/demo/model.onnx");
/// let session = Session::open(path, &Options::new())?;
/// let mut context = session.context();
/// let (frame, mut probabilities) = (vec![0.5_f32; 3 * 64 * 64], [0.0_f32; 6]);
/// for _ in 0..3 {
///     context.run(&[pumice::view(&[1, 3, 64, 64], &frame)?])?;
///     context.read_output(0, &mut probabilities)?;
/// }
/// assert!((probabilities.iter().sum::<f32>() - 1.0).abs() < 1e-5);
/// # pumice::Result::<()>::Ok(())
/// ```
pub struct Context {
    /// `None` until it is needed, and once it has been released.
    executor: Local<Option<program::Context>>,
    model: Arc<PreparedModel>,
}

impl Context {
    pub(super) fn new(model: Arc<PreparedModel>) -> Self {
        Self { executor: Local::new(None), model }
    }

    /// Runs the model on `inputs`, in the order of its signature. Returns when the device is done.
    pub fn run(&mut self, inputs: &[TensorRef]) -> Result<()> {
        self.run_with(inputs, RunOptions::default())
    }

    /// As [`Self::run`], with a [`deadline`], a way to cancel, or an observer of each step.
    pub fn run_with(&mut self, inputs: &[TensorRef], options: RunOptions) -> Result<()> {
        self.in_turn(options, |executor, options| executor.run_with(inputs, options))
    }

    /// As [`Self::run_with`], but an interrupt ends no wait for a GPU. So this leaves no work on
    /// one, and never returns if one hangs, which a watchdog can tell from a run that is only late.
    pub fn run_until_idle(&mut self, inputs: &[TensorRef], options: RunOptions) -> Result<()> {
        self.in_turn(options, |executor, options| executor.run_until_idle(inputs, options))
    }

    /// As [`Self::run_with`], with inputs and outputs in the caller's memory: the host's, or a
    /// [`DeviceBuffer`](crate::DeviceBuffer). [`Self::output_layout`] then gives each output's shape.
    ///
    /// While the application captures the stream that it lent, this only adds to that capture.
    pub fn run_bound(&mut self, bindings: Bindings, options: RunOptions) -> Result<()> {
        self.in_turn(options, |executor, options| executor.run_bound(bindings, options))
    }

    /// As [`Self::run_bound`], but gives only the outputs at the `wanted` positions, and leaves out
    /// the steps that those do not need.
    pub fn run_some(
        &mut self,
        bindings: Bindings,
        wanted: &[usize],
        options: RunOptions,
    ) -> Result<()> {
        self.in_turn(options, |executor, options| executor.run_some(bindings, wanted, options))
    }

    /// As [`Self::run_bound`], but returns once the work is on the GPU's stream. It waits only where
    /// the host needs a value: for a step on the CPU, a size that depends on data, or an output
    /// bound to the host. The host's memory is finished with on return. Priorities do not apply.
    ///
    /// # Safety
    ///
    /// Until the work is done, each [`DeviceBuffer`](crate::DeviceBuffer) in `bindings` must live,
    /// and may be used only by work that is ordered after it, such as later work on that stream.
    #[allow(unsafe_code, reason = "the device outlasts the borrows of its bindings")]
    pub unsafe fn enqueue(&mut self, bindings: Bindings, options: RunOptions) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.executor()?.0.enqueue(bindings, options) }
    }

    /// Waits for all that was enqueued, or that went on past a deadline, and reports any error that
    /// it met. Gives up if `interrupt`, such as a [`deadline`], fails.
    pub fn wait(&mut self, interrupt: Option<&dyn Fn() -> Result<()>>) -> Result<()> {
        let executor = self.executor.own_mut()?;
        executor.as_mut().map_or(Ok(()), |executor| executor.wait(&Interrupt::new(interrupt)))
    }

    /// Takes now the memory that a run on inputs of `shapes` needs.
    pub fn reserve(&mut self, shapes: &[Shape]) -> Result<()> {
        self.executor()?.0.reserve(shapes)
    }

    /// Gives the context's memory back to the arenas, and with it the last run's outputs.
    pub fn release(&mut self) {
        self.executor = Local::new(None);
    }

    /// What a run takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.model.specs.signature
    }

    /// The type and shape of the last run's output `index`.
    pub fn output_layout(&self, index: usize) -> Result<&Layout> {
        self.executor.own()?.as_ref().ok_or_else(no_run)?.output_layout(index)
    }

    /// Copies that output, row-major, into `elements` of its own type and number.
    pub fn read_output<T: Element + Pod>(
        &mut self,
        index: usize,
        elements: &mut [T],
    ) -> Result<()> {
        let dtype = self.output_layout(index)?.dtype;
        ensure!(dtype == T::DTYPE, BadInput, "output {index} is {dtype}, not {}", T::DTYPE);
        self.read_output_bytes(index, bytemuck::cast_slice_mut(elements))
    }

    /// Copies that output, row-major and little-endian, into `bytes` of its own size.
    pub fn read_output_bytes(&mut self, index: usize, bytes: &mut [u8]) -> Result<()> {
        self.last_run()?.read_output(index, bytes)
    }

    /// Copies that output into `target` of its own size, on the host or the device.
    pub fn copy_output(&mut self, index: usize, target: Bound) -> Result<()> {
        self.last_run()?.copy_output(index, target)
    }

    /// Copies that output to the heap.
    pub fn output(&mut self, index: usize) -> Result<Tensor> {
        self.last_run()?.output(index)
    }

    /// Copies all the last run's outputs to the heap.
    pub fn outputs(&mut self) -> Result<Outputs> {
        self.outputs_until(&Interrupt::default())
    }

    pub(super) fn outputs_until(&mut self, interrupt: &Interrupt) -> Result<Outputs> {
        let specs = self.model.specs.clone();
        let (count, mut tensors) = (specs.signature.outputs.len(), Vec::new());
        heap::reserve(&mut tensors, count)?;
        for index in 0..count {
            heap::ensure_room(0)?;
            tensors.push(self.last_run()?.output_until(index, interrupt)?);
        }
        Ok(Outputs { tensors, specs })
    }

    fn last_run(&mut self) -> Result<&mut program::Context> {
        self.executor.own_mut()?.as_mut().ok_or_else(no_run)
    }

    fn in_turn(
        &mut self,
        options: RunOptions,
        run: impl FnOnce(&mut program::Context, RunOptions) -> Result<()>,
    ) -> Result<()> {
        let (executor, model) = self.executor()?;
        model.in_turn(options, |options| run(executor, options))
    }

    fn executor(&mut self) -> Result<(&mut program::Context, &PreparedModel)> {
        let executor = match self.executor.own_mut()? {
            Some(executor) => executor,
            empty => empty.insert(program::Context::new(self.model.program.own()?.clone())?),
        };
        Ok((executor, &self.model))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}

/// An interrupt that stops a run or a load at `instant`. See [`RunOptions::interrupt`] and
/// [`Runtime::open_from`](crate::Runtime::open_from).
pub fn deadline(instant: Instant) -> impl Fn() -> Result<()> {
    move || {
        ensure!(Instant::now() < instant, Deadline, "the deadline has passed");
        Ok(())
    }
}

fn no_run() -> Error {
    error!(BadInput, "there are no outputs before a run has succeeded")
}
