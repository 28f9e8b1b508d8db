//! `Run`, `RunAsync` and `OrtRunOptions`.

use std::{
    collections::HashSet,
    ffi::{CString, c_int, c_void},
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use ort_sys::{OrtApi, OrtRunOptions, OrtStatusPtr, OrtValue, RunAsyncCallbackFn};
use pumice::{Bindings, BoundTensor, Context, Result, Runtime};
use pumice_core::{ensure, error};

use super::{
    entry::{Handle, Out, entry, release, reply},
    memory_info::{HOST, MemoryInfo},
    pairs::{Pairs, Texts, texts},
    session::Session,
    value::Value,
};
use crate::boundary::{array, array_mut, c_string, required};

/// The configuration entry that names arenas to shrink after the run. Any name shrinks them all.
const SHRINK: &str = "memory.enable_memory_arena_shrinkage";

#[derive(Default)]
pub struct RunOptions {
    is_terminated: AtomicBool,
    configuration: Pairs,
    /// These are only given back.
    tag: CString,
    severity: c_int,
    verbosity: c_int,
}

// SAFETY: the pointers in its `Pairs` are to strings that those own.
unsafe impl Sync for RunOptions {}

impl Handle for RunOptions {
    type Opaque = OrtRunOptions;
}

/// Where an output goes.
#[derive(Clone)]
pub enum Destination {
    /// A tensor of the output's type and shape.
    Existing(Value),
    New(MemoryInfo),
}

/// One run, with its names resolved.
pub struct NamedRun {
    session: pumice::Session,
    /// In the order of the signature.
    inputs: Vec<Value>,
    /// Each with its position in the signature.
    outputs: Vec<(usize, Destination)>,
}

impl NamedRun {
    pub fn new(
        session: &Session,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Value)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, Destination)>,
    ) -> Result<Self> {
        let resolve = |(position, (name, target)): (_, (_, Destination))| {
            Ok((session.inner.output_index_near(AsRef::<str>::as_ref(&name), position)?, target))
        };
        let outputs = outputs.into_iter().enumerate().map(resolve).collect::<Result<Vec<_>>>()?;
        ensure!(!outputs.is_empty(), BadInput, "no output is asked for");
        let inputs = session.inner.order_inputs(inputs)?;
        Ok(Self { session: session.inner.clone(), inputs, outputs })
    }

    /// Gives one value for each target.
    pub fn run(&self, options: Option<&RunOptions>) -> Result<Vec<Value>> {
        let runtime = self.session.runtime();
        let inputs = (self.inputs.iter())
            .map(|value| BoundTensor::new(value.0.dtype, &value.0.shape, value.bound(runtime)?))
            .collect::<Result<Vec<_>>>()?;
        // Kernels write straight into the caller's tensors on the GPU, and into those that hold state.
        let given: HashSet<_> = self.inputs.iter().filter_map(Value::address).collect();
        let mut outputs = vec![None; self.session.signature().outputs.len()];
        let mut requests = vec![0_usize; outputs.len()];
        self.outputs.iter().for_each(|(index, _)| requests[*index] += 1);
        for (index, target) in &self.outputs {
            if let Destination::Existing(value) = target
                && requests[*index] == 1
                && (value.is_on_device() || value.address().is_some_and(|it| given.contains(&it)))
            {
                outputs[*index] = Some(value.bound(runtime)?);
            }
        }
        let check = || {
            let is_terminated = options.is_some_and(|it| it.is_terminated.load(Relaxed));
            ensure!(!is_terminated, Cancelled, "the run was terminated");
            Ok(())
        };
        let values = self.session.with_context(|context| {
            let interrupt = options.map(|_| &check as &dyn Fn() -> Result<()>);
            let bindings = Bindings { inputs: &inputs, outputs: &outputs };
            context.run_bound(bindings, pumice::RunOptions { interrupt, ..Default::default() })?;
            let deliver = |(index, target): &(usize, Destination)| {
                let value = fit(context, runtime, *index, target)?;
                if outputs[*index].is_none() {
                    context.copy_output(*index, value.bound(runtime)?)?;
                }
                Ok(value)
            };
            self.outputs.iter().map(deliver).collect()
        });
        if options.is_some_and(|it| it.configuration.get(SHRINK).is_some_and(|it| !it.is_empty())) {
            self.session.shrink();
        }
        values
    }
}

/// The tensor that takes output `index` of the run that `context` has done.
fn fit(context: &Context, runtime: &Runtime, index: usize, target: &Destination) -> Result<Value> {
    let pumice::Layout { dtype, shape, .. } = context.output_layout(index)?;
    match target {
        Destination::New(memory) => Value::allocate(runtime, *dtype, shape.clone(), memory),
        Destination::Existing(value @ Value(given)) => {
            ensure!(
                (given.dtype, &given.shape) == (*dtype, shape),
                BadInput,
                "output `{}` is {dtype} {shape}, but its tensor is {} {}",
                context.signature().outputs[index].name,
                given.dtype,
                given.shape
            );
            Ok(value.clone())
        }
    }
}

pub fn install(api: &mut OrtApi) {
    api.Run = entry(run);
    api.RunAsync = entry(run_later);

    type This = RunOptions;
    api.CreateRunOptions = entry(|out: Out<_>| out.give(This { severity: -1, ..This::default() }));
    api.ReleaseRunOptions = entry(release::<This>);
    api.RunOptionsSetTerminate = entry(|it: &This| it.is_terminated.store(true, Relaxed));
    api.RunOptionsUnsetTerminate = entry(|it: &This| it.is_terminated.store(false, Relaxed));
    api.AddRunConfigEntry = entry(|options: &mut This, key: &str, value: &str| {
        if key != SHRINK {
            log::warn!("the run's configuration entry `{key}` has no effect in Pumice");
        }
        options.configuration.set(key, value);
    });
    api.GetRunConfigEntry = entry(|it: &This, key: &str| it.configuration.lend(key));
    api.RunOptionsSetRunTag = entry(|it: &mut This, tag: &str| it.tag = c_string(tag));
    api.RunOptionsGetRunTag = entry(|it: &This, out: Out<_>| out.set(it.tag.as_ptr()));
    api.RunOptionsSetRunLogSeverityLevel = entry(|it: &mut This, level: c_int| it.severity = level);
    api.RunOptionsGetRunLogSeverityLevel = entry(|it: &This, out: Out<c_int>| out.set(it.severity));
    api.RunOptionsSetRunLogVerbosityLevel =
        entry(|it: &mut This, level: c_int| it.verbosity = level);
    api.RunOptionsGetRunLogVerbosityLevel =
        entry(|it: &This, out: Out<c_int>| out.set(it.verbosity));
}

/// The caller's array of outputs. A null in it asks for a new tensor on the host.
type Slots = [Option<Box<Value>>];

/// What the caller asks for, and where its outputs go.
///
/// # Safety
/// The arrays are as `Run` takes them, and that of the outputs lasts for `'a`.
unsafe fn request<'a>(
    session: &Session,
    (input_names, inputs, input_count): (Texts, *const *const OrtValue, usize),
    (output_names, outputs, output_count): (Texts, *mut *mut OrtValue, usize),
) -> Result<(NamedRun, &'a mut Slots)> {
    // SAFETY: by the contract.
    let (input_names, inputs, output_names, slots) = unsafe {
        (
            texts(input_names, input_count, "an input's name")?,
            array(inputs.cast::<Option<&Value>>(), input_count, "the inputs")?,
            texts(output_names, output_count, "an output's name")?,
            array_mut(outputs.cast(), output_count, "the outputs")?,
        )
    };
    let inputs = inputs.iter().map(|&input| required(input, "an input").cloned());
    let target = |slot: &Option<Box<Value>>| match slot {
        Some(value) => Destination::Existing(Value::clone(value)),
        None => Destination::New(HOST.clone()),
    };
    let request = NamedRun::new(
        session,
        input_names.into_iter().zip(inputs.collect::<Result<Vec<_>>>()?),
        output_names.into_iter().zip(slots.iter().map(target)),
    )?;
    Ok((request, slots))
}

fn hand_over(values: Vec<Value>, slots: &mut Slots) {
    for (slot, value) in slots.iter_mut().zip(values) {
        slot.get_or_insert_with(|| Box::new(value));
    }
}

#[expect(clippy::too_many_arguments, reason = "the C API's")]
fn run(
    session: &Session,
    options: Option<&RunOptions>,
    input_names: Texts,
    inputs: *const *const OrtValue,
    input_count: usize,
    output_names: Texts,
    output_count: usize,
    outputs: *mut *mut OrtValue,
) -> Result<()> {
    // SAFETY: the caller passes arrays of these lengths.
    let (request, slots) = unsafe {
        request(session, (input_names, inputs, input_count), (output_names, outputs, output_count))
    }?;
    request.run(options).map(|values| hand_over(values, slots))
}

/// The C API has the options and the array of outputs live until the callback.
#[expect(clippy::too_many_arguments, reason = "the C API's")]
fn run_later(
    session: &Session,
    options: Option<&'static RunOptions>,
    input_names: Texts,
    inputs: *const *const OrtValue,
    input_count: usize,
    output_names: Texts,
    output_count: usize,
    outputs: *mut *mut OrtValue,
    callback: RunAsyncCallbackFn,
    user: *mut c_void,
) -> Result<()> {
    let (callback, user) = (required(callback, "the callback")?, user.expose_provenance());
    // SAFETY: the caller passes arrays of these lengths.
    let (request, slots) = unsafe {
        request(session, (input_names, inputs, input_count), (output_names, outputs, output_count))
    }?;
    let work = move || {
        // The request goes first, since the callback may free what it borrows.
        let status: OrtStatusPtr =
            reply(|| { request }.run(options).map(|it| hand_over(it, slots)));
        let count = if status.0.is_null() { slots.len() } else { 0 };
        let user = ptr::with_exposed_provenance_mut(user);
        // SAFETY: the caller gave a function that any thread may call with `user`.
        unsafe { callback(user, slots.as_mut_ptr().cast(), count, status) };
    };
    let thread = thread::Builder::new().name("pumice-run".into()).spawn(work);
    thread.map(drop).map_err(|why| error!(OutOfMemory, "no thread could be started: {why}"))
}
