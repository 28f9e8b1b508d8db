//! `Run`, `RunAsync` and `OrtRunOptions`.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    ptr,
    sync::atomic::Ordering::Relaxed,
};

use ort_sys::{OrtApi, OrtRunOptions, OrtStatusPtr, OrtValue, RunAsyncCallbackFn};
use pumice::Result;

use super::{
    entry::{Handle, Out, entry, release, reply},
    pairs::{Texts, texts},
    session::SharedSession,
};
use crate::{
    boundary::{array, array_mut, c_string, required},
    ort::{self, Destination, Request, Status, Value},
};

#[derive(Default)]
pub struct RunOptions {
    pub inner: ort::RunOptions,
    /// These are only given back.
    tag: CString,
    severity: c_int,
    verbosity: c_int,
}

impl Handle for RunOptions {
    type Opaque = OrtRunOptions;
}

pub fn install(api: &mut OrtApi) {
    api.Run = entry(run);
    api.RunAsync = entry(run_later);

    type This = RunOptions;
    api.CreateRunOptions = entry(|out: Out<_>| out.give(This { severity: -1, ..This::default() }));
    api.ReleaseRunOptions = entry(release::<This>);
    api.RunOptionsSetTerminate = entry(|it: &This| it.inner.is_terminated.store(true, Relaxed));
    api.RunOptionsUnsetTerminate = entry(|it: &This| it.inner.is_terminated.store(false, Relaxed));
    api.AddRunConfigEntry =
        entry(|it: &mut This, key: &str, value: &str| it.inner.configure(key, value));
    api.GetRunConfigEntry =
        entry(|it: &This, key: &str| it.inner.entry(key).map_or(ptr::null(), CStr::as_ptr));
    api.RunOptionsSetRunTag = entry(|it: &mut This, tag: &str| it.tag = c_string(tag));
    api.RunOptionsGetRunTag = entry(|it: &This, out: Out<_>| out.set(it.tag.as_ptr()));
    api.RunOptionsSetRunLogSeverityLevel = entry(|it: &mut This, level: c_int| it.severity = level);
    api.RunOptionsGetRunLogSeverityLevel = entry(|it: &This, out: Out<c_int>| out.set(it.severity));
    api.RunOptionsSetRunLogVerbosityLevel =
        entry(|it: &mut This, level: c_int| it.verbosity = level);
    api.RunOptionsGetRunLogVerbosityLevel =
        entry(|it: &This, out: Out<c_int>| out.set(it.verbosity));
}

/// The caller's array of outputs. A null in it asks for a new value on the host.
type Slots = [Option<Box<Value>>];

/// What the caller asks for.
///
/// # Safety
/// The arrays are as `Run` takes them, with a name for each of the `slots`.
unsafe fn request(
    session: &SharedSession,
    (input_names, inputs, input_count): (Texts, *const *const OrtValue, usize),
    (output_names, slots): (Texts, &Slots),
) -> Result<Request> {
    // SAFETY: by the contract.
    let (input_names, inputs, output_names) = unsafe {
        (
            texts(input_names, input_count, "an input's name")?,
            array(inputs.cast::<Option<&Value>>(), input_count, "the inputs")?,
            texts(output_names, slots.len(), "an output's name")?,
        )
    };
    let mut request = Request::new(session);
    for (name, &input) in input_names.into_iter().zip(inputs) {
        request.feed(session.argument(name)?.0, required(input, "an input")?.clone())?;
    }
    for (name, slot) in output_names.into_iter().zip(slots) {
        let given = slot.as_deref().cloned();
        request.fetch(name, given.map_or_else(Destination::on_host, Destination::Existing))?;
    }
    Ok(request)
}

fn carry_out(
    request: Request,
    options: Option<&RunOptions>,
    slots: &mut Slots,
) -> Result<(), Status> {
    let values = request.run(options.map(|options| &options.inner), None)?;
    for (slot, value) in slots.iter_mut().zip(values) {
        match slot {
            Some(given) => **given = value,
            None => *slot = Some(value.into()),
        }
    }
    Ok(())
}

#[expect(clippy::too_many_arguments, reason = "the C API's")]
fn run(
    session: &SharedSession,
    options: Option<&RunOptions>,
    input_names: Texts,
    inputs: *const *const OrtValue,
    input_count: usize,
    output_names: Texts,
    output_count: usize,
    outputs: *mut *mut OrtValue,
) -> Result<(), Status> {
    // SAFETY: the caller passes arrays of these lengths.
    unsafe {
        let slots = array_mut(outputs.cast(), output_count, "the outputs")?;
        let request = request(session, (input_names, inputs, input_count), (output_names, slots))?;
        carry_out(request, options, slots)
    }
}

/// The C API has the options and the array of outputs live until the callback, which hears of
/// whatever is wrong with the run's inputs and outputs.
#[expect(clippy::too_many_arguments, reason = "the C API's")]
fn run_later(
    session: &SharedSession,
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
        let slots: &mut Slots = array_mut(outputs.cast(), output_count, "the outputs")?;
        (request(session, (input_names, inputs, input_count), (output_names, slots)), slots)
    };
    session.later(move || {
        // The request goes first, since the callback may free what it borrows.
        let status: OrtStatusPtr = reply(|| carry_out(request?, options, slots));
        let count = if status.0.is_null() { slots.len() } else { 0 };
        let user = ptr::with_exposed_provenance_mut(user);
        // SAFETY: the caller gave a function that any thread may call with `user`.
        unsafe { callback(user, slots.as_mut_ptr().cast(), count, status) };
    })
}
