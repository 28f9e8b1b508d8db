//! A prepared model, and the ways to run it.
//!
//! A `context` holds one run at a time, and the `pool` lends contexts to a session's concurrent runs.
//! `tensors` are what a run takes and gives, and so is a camera's `frame` in a `dma_buf`.
//! Depends on `runtime`, and on the core's `program`.

mod context;
mod dma_buf;
mod frame;
mod pool;
mod prepared;
mod tensors;

use std::{fmt, sync::Arc};

pub use context::{Context, deadline};
pub use dma_buf::{DmaBuf, Plane};
pub use frame::ImportedFrame;
use pool::ContextPool;
use prepared::PreparedModel;
use pumice_core::{
    ErrorKind, Interrupt, Result,
    composite::{Value, ValueSpec},
    heap,
    memory::Reclaim,
    model::{Description, Signature},
    program::{Footprint, Observer, Occupancy, Placement, Program, RunOptions},
    tensor::Shape,
};
pub use tensors::{Input, Outputs, view};

use super::runtime::Runtime;
use crate::{
    Options, SignatureExt,
    model::IndexedSignature,
    options::check_runs,
    system::{TrimOnDrop, process::Local},
};

/// A model that is ready to run, from any number of threads at once. Clones are the same session.
#[derive(Clone)]
pub struct Session {
    pool: Arc<ContextPool>,
    model: Arc<PreparedModel>,
}

impl Session {
    /// The session of a `program` that was prepared under `options`, with the memory that they reserve.
    pub(super) fn of(
        program: Arc<Program>,
        is_lean: bool,
        description: Description,
        options: &Options,
        runtime: Runtime,
    ) -> Result<Self> {
        heap::ensure_room(3 * program.signature().heap_bytes())?;
        let announcement = options.urgent.then(|| runtime.devices.precedence.announce().into());
        let announcement = announcement.unwrap_or_default();
        let model = Arc::new(PreparedModel {
            specs: IndexedSignature::new(program.signature().clone()).into(),
            program: Local::new(program),
            is_lean,
            is_urgent: *options.urgent,
            announcement,
            description,
            precision: runtime.devices.precision_under(options),
            runtime,
            _trim: TrimOnDrop,
        });
        let session = Self { pool: ContextPool::new(&model), model };
        let (runs, given) = (*options.reserve_runs, &options.reserve_shapes);
        if runs > 0 || !given.is_empty() {
            let shapes = session.signature().input_shapes(given);
            let shapes = shapes.map_err(|why| why.at(format_args!("option {given}")))?;
            session.reserve(&shapes, runs.max(1))?;
        }
        Ok(session)
    }

    /// Runs the model on `inputs`, given by name in any order, and returns all its outputs.
    ///
    /// Each concurrent call has its own activations. One that finds no room for them under the
    /// memory limit waits for the others to finish, and is refused only if it does not fit alone.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Input)>,
    ) -> Result<Outputs> {
        self.run_with(inputs, RunOptions::default())
    }

    /// As [`Self::run`], with a [`deadline`], a way to cancel, or an observer of each step.
    pub fn run_with(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Input)>,
        mut options: RunOptions,
    ) -> Result<Outputs> {
        let inputs = self.order_inputs(inputs)?;
        let inputs = inputs.iter().map(Input::view).collect::<Result<Vec<_>>>()?;
        let RunOptions { interrupt, priority, .. } = options;
        self.with_context(|context| {
            let observer = options.observer.as_mut().map(|it| &mut **it as &mut dyn Observer);
            // Nobody knows what a pooled context last ran on.
            let options = RunOptions { inputs_unchanged: false, observer, interrupt, priority };
            context.run_with(&inputs, options)?;
            context.outputs_until(&Interrupt::new(interrupt))
        })
    }

    /// As [`Self::run`], with strings, sequences, maps and optionals as single values. An optional may
    /// be left out.
    ///
    /// ```
    /// use pumice::{Options, Session, Strings, Value};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cases/text-classifier/model.onnx");
    /// let session = Session::open(path, &Options::new())?;
    /// let reports = Strings::new(&[2, 1], ["the fan is very loud", "door left open"])?;
    /// let outputs = session.run_values([("report", Value::Strings(reports))])?;
    /// let Value::Strings(labels) = &outputs[0] else { panic!("the labels are strings") };
    /// assert!(labels.iter().eq([&b"noise"[..], b"access"]));
    /// # pumice::Result::<()>::Ok(())
    /// ```
    pub fn run_values(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Value)>,
    ) -> Result<Vec<Value>> {
        let Signature { inputs: specs, outputs } = self.signature();
        let given = self.signature().place_inputs(inputs)?;
        let (mut tensors, mut given) = (Vec::new(), &given[..]);
        for spec in ValueSpec::all(specs) {
            let value = given.split_off(..spec.parts().len()).and_then(|all| all[0].as_ref());
            tensors.extend(spec.pack(value.unwrap_or(&Value::Absent))?);
        }
        let results = self.run(specs.iter().map(|spec| &spec.name).zip(tensors))?.into_tensors();
        ValueSpec::unpack_all(outputs, &results)
    }

    /// Lends `work` one of the contexts that [`Self::run`] uses, reserved ones first. So any thread
    /// can run into its own buffers without the heap, and without keeping a context.
    ///
    /// If `work` runs out of memory it is called once more, when the session's other runs have
    /// finished. It must therefore not itself run or reserve through this session.
    pub fn with_context<T>(&self, work: impl FnMut(&mut Context) -> Result<T>) -> Result<T> {
        self.pool.with_context(work)
    }

    /// A context of the caller's own. Its memory is apart from the session's reservation.
    pub fn context(&self) -> Context {
        Context::new(self.model.clone())
    }

    /// Takes now the memory for `runs` concurrent calls of [`Self::run`] on inputs of `shapes`, and
    /// keeps it from other models, so that no such call fails for memory. This replaces any earlier
    /// reservation. After a failure that is taken again, unless another model has just taken its
    /// room. At most 1,024 runs can be reserved.
    pub fn reserve(&self, shapes: &[Shape], runs: usize) -> Result<()> {
        check_runs(runs).map_err(|error| error.with_kind(ErrorKind::BadInput))?;
        self.pool.reserve(shapes, runs)
    }

    /// Gives back to the system all that idle runs keep, except what is reserved.
    pub fn shrink(&self) {
        self.pool.reclaim();
        self.runtime().shrink();
    }

    /// The memory that runs on inputs of `shapes` take, or `None` if sizes depend on their data.
    /// [`SignatureExt::input_shapes`] helps to list the shapes.
    pub fn predict(&self, shapes: &[Shape]) -> Result<Option<Footprint>> {
        self.program()?.predict(shapes)
    }

    /// Where and when each value of such a run lives among the activations.
    pub fn memory_map(&self, shapes: &[Shape]) -> Result<Vec<Occupancy>> {
        self.program()?.memory_map(shapes)
    }

    /// The device of each compute step.
    pub fn placement(&self) -> Result<Vec<Placement>> {
        Ok(self.program()?.placement().to_vec())
    }

    /// Whether the memory limit made the session take, when it was loaded, the smallest kernels over the fastest.
    pub fn is_lean(&self) -> bool {
        self.model.is_lean
    }

    /// Whether its runs go before the others on its device, as [`Options::urgent`] asks.
    pub fn is_urgent(&self) -> bool {
        self.model.is_urgent
    }

    /// As [`Runtime::precision`], with the options that were compiled into the model.
    pub fn precision(&self) -> Option<&str> {
        self.model.precision.as_deref()
    }

    /// What a run takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.model.specs.signature
    }

    /// The position of the input called `name`, found without a search or the heap.
    pub fn input_index(&self, name: &str) -> Result<usize> {
        self.model.specs.input_index(name)
    }

    /// Whether any step reads the input at `index`. If not, anything that fits will do for it.
    pub fn reads_input(&self, index: usize) -> Result<bool> {
        Ok(self.program()?.reads_input(index))
    }

    /// Puts `named` things, one for each input, in the order of the inputs. A frame's crop may be left out.
    pub fn order_inputs<T>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<T>> {
        self.model.specs.order_inputs(named)
    }

    /// As [`Self::input_index`], of an output.
    pub fn output_index(&self, name: &str) -> Result<usize> {
        self.model.specs.output_index(name)
    }

    /// As [`Self::output_index`], but of outputs that share a name, takes the one at `position`.
    pub fn output_index_near(&self, name: &str, position: usize) -> Result<usize> {
        match self.signature().outputs.get(position) {
            Some(spec) if spec.name == name => Ok(position),
            _ => self.output_index(name),
        }
    }

    /// The model's producer, operator sets, metadata and operators.
    pub fn description(&self) -> &Description {
        &self.model.description
    }

    /// The devices, arenas and budget under the session.
    pub fn runtime(&self) -> &Runtime {
        &self.model.runtime
    }

    fn program(&self) -> Result<&Arc<Program>> {
        self.model.program.own()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Session")
            .field("device", &self.runtime().device())
            .field("signature", self.signature())
            .finish_non_exhaustive()
    }
}
