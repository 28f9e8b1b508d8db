//! One run: its inputs by name, and where its outputs go.

use std::{collections::HashSet, ops::Range, sync::Arc};

use pumice::{
    Bindings, BoundTensor, Container, Context, DType, Error, ErrorKind, Observer, Priority, Result,
    Shape, TensorSpec, ValueSpec,
};
use pumice_core::{bail, ensure, tensor::is_stray_index};

use super::{
    Code, HOST, MemoryInfo, NodeArg, RunOptions, Session, Status, Tensor, Value,
    profile::Recorder,
    session::{Feed, Variant},
};

/// Where an output goes.
#[derive(Clone)]
pub enum Destination {
    /// A tensor of the output's type and shape.
    Existing(Value),
    /// A tensor in this memory: the given one if it fits, and otherwise a new one.
    Reused(MemoryInfo, Arc<Tensor>),
    New(MemoryInfo),
}

impl Destination {
    pub fn on_host() -> Self {
        Self::New(HOST.clone())
    }
}

pub struct Request {
    session: Arc<Session>,
    /// One for each of the session's arguments.
    inputs: Vec<Option<Value>>,
    /// Each with its position among the session's outputs.
    outputs: Vec<(usize, Destination)>,
}

impl Request {
    pub fn new(session: &Arc<Session>) -> Self {
        let inputs = vec![None; session.arguments.len()];
        Self { session: session.clone(), inputs, outputs: Vec::new() }
    }

    /// Gives the [argument](Session::argument) at this position.
    pub fn feed(&mut self, argument: usize, value: Value) -> Result<()> {
        let is_new = self.inputs[argument].replace(value).is_none();
        ensure!(
            is_new,
            BadInput,
            "input `{}` is given twice",
            self.session.arguments[argument].name
        );
        Ok(())
    }

    pub fn fetch(&mut self, name: &str, destination: Destination) -> Result<()> {
        let position = self.session.output(name, self.outputs.len())?;
        self.outputs.push((position, destination));
        Ok(())
    }

    /// The inputs that are not optional, and have not been given.
    pub fn missing(&self) -> impl Iterator<Item = &NodeArg> {
        let inputs = self.session.inputs().iter().zip(&self.inputs);
        let missing = inputs.filter(|(_, value)| value.is_none()).map(|(input, _)| input);
        missing.filter(|input| !input.may_be_left_out)
    }

    /// Gives one value for each fetch, unless `options` or `poll` stop the run.
    pub fn run(
        &self,
        options: Option<&RunOptions>,
        poll: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<Vec<Value>, Status> {
        let both = || options.map_or(Ok(()), RunOptions::poll).and(poll.map_or(Ok(()), |it| it()));
        let poll = (options.is_some() || poll.is_some()).then_some(&both as &dyn Fn() -> _);
        let given = (self.session.inputs().len()..self.inputs.len())
            .filter(|&at| self.inputs[at].is_some());
        let weights: Vec<_> = given.collect();
        let overriding = (!weights.is_empty()).then(|| self.session.variant(&weights, &both));
        let overriding = overriding.transpose().map_err(failure)?;
        let variant = overriding.as_deref().unwrap_or(&self.session.usual);
        let is_urgent = options.is_some_and(RunOptions::is_urgent);
        let priority = if is_urgent { Priority::Urgent } else { Priority::OfModel };
        let values = self.run_on(variant, poll, priority);
        if options.is_some_and(RunOptions::shrinks) {
            variant.session.shrink();
        }
        values
    }

    fn run_on(
        &self,
        variant: &Variant,
        interrupt: Option<&dyn Fn() -> Result<()>>,
        priority: Priority,
    ) -> Result<Vec<Value>, Status> {
        let (session, runtime) = (&variant.session, variant.session.runtime());
        let (specs, mut packed) = (&session.signature().inputs, Vec::new());
        for feed in &variant.feeds {
            packed.extend(self.pack(variant, feed)?);
        }
        let (mut inputs, mut packed) = (Vec::with_capacity(specs.len()), packed.iter());
        for Feed { argument, parts, .. } in &variant.feeds {
            let mut parts = parts.clone();
            if let Some(tensor) = in_place(&self.inputs[*argument], spec_of(specs, &parts)) {
                let shape = admitted(tensor, &specs[parts.next().unwrap_or_default()])?;
                inputs.push(BoundTensor::new(tensor.dtype, shape, tensor.bound(runtime)?)?);
            }
            for (at, tensor) in parts.zip(&mut packed) {
                specs[at].shape(Some(tensor.shape()))?;
                inputs.push(tensor.borrow()?.into());
            }
        }

        let direct = self.direct_outputs(session)?;
        let (mut outputs, mut wanted) = (vec![None; session.signature().outputs.len()], Vec::new());
        for ((output, _), tensor) in self.outputs.iter().zip(&direct) {
            let parts = self.session.outputs[*output].parts.clone();
            if let Some(tensor) = tensor {
                outputs[parts.start] = Some(tensor.bound(runtime)?);
            }
            wanted.extend(parts);
        }
        wanted.sort_unstable();
        wanted.dedup();

        // What fails in the run is the model's fault, and what fails after it the caller's.
        let mut has_run = false;
        let values = session.with_context(|context| {
            let mut recorder = self.session.profile.as_ref().and_then(Recorder::new);
            let observer = recorder.as_mut().map(|recorder| recorder as &mut dyn Observer);
            let options =
                pumice::RunOptions { interrupt, observer, priority, ..Default::default() };
            context.run_some(Bindings { inputs: &inputs, outputs: &outputs }, &wanted, options)?;
            has_run = true;
            let deliver = |((output, destination), direct): (&(usize, _), &Option<Arc<_>>)| {
                self.deliver(context, session, &self.session.outputs[*output], destination, direct)
            };
            self.outputs.iter().zip(&direct).map(deliver).collect()
        });
        values.map_err(|error| if has_run { error.into() } else { failure(error) })
    }

    /// The tensors of `feed` that a run cannot read where the caller has them.
    fn pack(&self, variant: &Variant, feed: &Feed) -> Result<Vec<pumice::Tensor>> {
        let spec = spec_of(&variant.session.signature().inputs, &feed.parts);
        match &self.inputs[feed.argument] {
            given if in_place(given, spec).is_some() => Ok(spec
                .is_optional()
                .then(|| pumice::Tensor::scalar(DType::Bool, true))
                .into_iter()
                .collect()),
            Some(Value::Composite(value)) => spec.pack(value),
            Some(value) => spec.pack(&value.snapshot(Some(variant.session.runtime()))?),
            None if spec.may_be_left_out() || !feed.is_needed => spec.placeholders(),
            None => bail!(BadInput, "no input is given for `{}` ({spec})", spec.name()),
        }
    }

    /// For each fetch, any tensor that kernels write straight into: the caller's, if that is on the GPU
    /// or holds state; or a new one, if the model fixes its shape.
    fn direct_outputs(&self, session: &pumice::Session) -> Result<Vec<Option<Arc<Tensor>>>> {
        ensure!(!self.outputs.is_empty(), BadInput, "no output is asked for");
        let mut requests = vec![0_usize; self.session.outputs.len()];
        self.outputs.iter().for_each(|(output, _)| requests[*output] += 1);
        let addresses = std::cell::LazyCell::new(|| {
            let tensors = self.inputs.iter().flatten().filter_map(Value::as_numbers);
            tensors.filter(|it| it.size() > 0).map(|it| it.start).collect::<HashSet<_>>()
        });
        let direct = |(at, destination): &(usize, Destination)| {
            let NodeArg { name, parts, .. } = &self.session.outputs[*at];
            let spec = &session.signature().outputs[parts.start];
            let is_direct = parts.len() == 1 && requests[*at] == 1;
            Ok(match destination {
                Destination::Existing(Value::Tensor(tensor)) => {
                    ensure!(tensor.is_writable, BadInput, "the tensor for `{name}` is read-only");
                    let is_state = || addresses.contains(&tensor.start);
                    (is_direct && (tensor.is_on_device() || is_state())).then(|| tensor.clone())
                }
                Destination::New(memory) if is_direct && let Some(shape) = fixed_shape(spec) => {
                    Some(self.allocate(session, (spec.dtype, shape), memory)?)
                }
                _ => None,
            })
        };
        self.outputs.iter().map(direct).collect()
    }

    /// The value of `output` from the run that `context` has done.
    fn deliver(
        &self,
        context: &mut Context,
        session: &pumice::Session,
        NodeArg { name, parts, .. }: &NodeArg,
        destination: &Destination,
        direct: &Option<Arc<Tensor>>,
    ) -> Result<Value> {
        if parts.len() > 1 {
            let tensors = parts.clone().map(|at| context.output(at)).collect::<Result<Vec<_>>>()?;
            let value =
                Value::from_host(spec_of(&session.signature().outputs, parts).unpack(&tensors)?)?;
            return match (destination, &value) {
                (
                    Destination::Existing(given @ (Value::Tensor(_) | Value::Strings(_))),
                    Value::Tensor(_) | Value::Strings(_),
                ) => {
                    let copied = given.copy_from(&value, Some(session.runtime()));
                    copied
                        .map(|()| given.clone())
                        .map_err(|why| why.at(format_args!("output `{name}`")))
                }
                _ => Ok(value),
            };
        }
        let pumice::Layout { dtype, shape, .. } = context.output_layout(parts.start)?;
        let fits = |tensor: &Tensor| (tensor.dtype, &tensor.shape) == (*dtype, shape);
        let new = |memory| self.allocate(session, (*dtype, shape.clone()), memory);
        let tensor = match (direct, destination) {
            (Some(tensor), _) | (_, Destination::Existing(Value::Tensor(tensor))) => tensor.clone(),
            (_, Destination::Reused(_, tensor)) if fits(tensor) => tensor.clone(),
            (_, Destination::New(memory) | Destination::Reused(memory, _)) => new(memory)?,
            (_, Destination::Existing(Value::Composite(_))) => new(&HOST)?,
            (_, Destination::Existing(_)) => {
                bail!(BadInput, "output `{name}` is {dtype}, not strings")
            }
        };
        ensure!(
            fits(&tensor),
            BadInput,
            "output `{name}` is {dtype} {shape}, but its tensor is {} {}",
            tensor.dtype,
            tensor.shape
        );
        if direct.is_none() {
            context.copy_output(parts.start, tensor.bound(session.runtime())?)?;
        }
        Ok(Value::Tensor(tensor))
    }

    fn allocate(
        &self,
        session: &pumice::Session,
        (dtype, shape): (DType, Shape),
        memory: &MemoryInfo,
    ) -> Result<Arc<Tensor>> {
        let shared = self.session.arenas.iter().find(|arena| arena.memory.is_same_as(memory));
        let Some(allocator) = shared.and_then(|arena| arena.allocator.as_ref()) else {
            return Tensor::allocate((dtype, shape), memory, Some(session.runtime())).map(Arc::new);
        };
        let (start, owner) = allocator.allocate(shape.count() * dtype.size())?;
        // SAFETY: the owner keeps that many bytes.
        Ok(unsafe { Tensor::new((dtype, shape), memory, start, owner) }.into())
    }
}

fn spec_of<'a>(specs: &'a [TensorSpec], parts: &Range<usize>) -> ValueSpec<'a> {
    ValueSpec::all(&specs[parts.clone()]).next().expect("a value has a tensor")
}

/// The `given` tensor, if it is the first part of its `spec` as it stands.
fn in_place<'a>(given: &'a Option<Value>, spec: ValueSpec) -> Option<&'a Arc<Tensor>> {
    let is_numbers =
        spec.container() == Container::Tensor && spec.element() != pumice::ElementType::String;
    given.as_ref()?.as_numbers().filter(|_| is_numbers)
}

/// The shape that a run sees `tensor` in. ONNX Runtime takes any one element for a scalar.
fn admitted<'a>(tensor: &'a Tensor, spec: &TensorSpec) -> Result<&'a [usize]> {
    let Tensor { dtype, shape, .. } = tensor;
    let is_scalar = shape.count() == 1 && spec.dims.as_ref().is_some_and(Vec::is_empty);
    if is_scalar && *dtype == spec.dtype {
        return Ok(&[]);
    }
    spec.check(*dtype, shape).map(|()| &shape[..])
}

fn fixed_shape(spec: &TensorSpec) -> Option<Shape> {
    let is_fixed = spec.dims.as_ref()?.iter().all(|dim| dim.size().is_some());
    is_fixed.then(|| spec.shape(None).ok())?
}

/// The status of an `error` in a run whose inputs fit.
fn failure(error: Error) -> Status {
    match error.kind() {
        _ if is_stray_index(&error) => error.into(),
        ErrorKind::BadInput | ErrorKind::Unsupported | ErrorKind::Io => {
            Status::new(Code::ORT_FAIL, &error)
        }
        _ => error.into(),
    }
}
