//! `OrtSession`: loading a model, its inputs and outputs, and its profile.

use std::{
    ffi::{c_char, c_void},
    iter,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
};

use ort_sys::{OrtApi, OrtMemoryInfo, OrtSession, OrtTypeInfo};
use pumice::Result;

use super::{
    allocator::{self, Allocator},
    entry::{Handle, Out, entry, release},
    type_info::{TypeInfo, fill},
};
use crate::{
    boundary::{array, item},
    ort::{Environment, HOST, MemoryInfo, NodeArg, Session, SessionOptions, Source, Status},
};

/// Its bindings and its runs in progress share it.
pub type SharedSession = Arc<Session>;

impl Handle for SharedSession {
    type Opaque = OrtSession;
}

type NewSession = Out<*mut OrtSession>;

pub fn install(api: &mut OrtApi) {
    type This = SharedSession;
    api.CreateSession =
        entry(|environment: &Environment, path: &Path, options: Option<&SessionOptions>, out| {
            open(environment, Source::File(path), options, out)
        });
    api.CreateSessionFromArray = entry(load);
    api.ReleaseSession = entry(release::<This>);
    api.CreateAllocator =
        entry(|it: &This, info: &MemoryInfo, out: Out<_>| allocator::create(it.inner(), info, out));

    api.SessionGetInputCount = entry(|it: &This, out: Out<usize>| out.set(it.inputs().len()));
    api.SessionGetOutputCount = entry(|it: &This, out: Out<usize>| out.set(it.outputs.len()));
    api.SessionGetOverridableInitializerCount =
        entry(|it: &This, out: Out<usize>| out.set(it.overridable().len()));
    api.SessionGetInputName = entry(|it: &This, at: usize, allocator, out| {
        name(item(it.inputs(), at, "inputs")?, allocator, out)
    });
    api.SessionGetOutputName = entry(|it: &This, at: usize, allocator, out| {
        name(item(&it.outputs, at, "outputs")?, allocator, out)
    });
    api.SessionGetOverridableInitializerName = entry(|it: &This, at: usize, allocator, out| {
        name(item(it.overridable(), at, "overridable weights")?, allocator, out)
    });
    api.SessionGetInputTypeInfo =
        entry(|it: &This, at: usize, out| describe(item(it.inputs(), at, "inputs")?, out));
    api.SessionGetOutputTypeInfo =
        entry(|it: &This, at: usize, out| describe(item(&it.outputs, at, "outputs")?, out));
    api.SessionGetOverridableInitializerTypeInfo = entry(|it: &This, at: usize, out| {
        describe(item(it.overridable(), at, "overridable weights")?, out)
    });
    api.SessionGetMemoryInfoForInputs =
        entry(|it: &This, out, room| locate(it.inputs(), out, room));
    api.SessionGetMemoryInfoForOutputs =
        entry(|it: &This, out, room| locate(&it.outputs, out, room));

    api.SessionEndProfiling = entry(end_profile);
    api.SessionGetProfilingStartTimeNs = entry(|it: &This, out: Out<u64>| {
        out.set(it.profile.as_ref().map_or(0, |profile| profile.start_time.as_nanos() as u64))
    });
}

fn open(
    environment: &Environment,
    source: Source,
    options: Option<&SessionOptions>,
    out: NewSession,
) -> Result<(), Status> {
    let (out, defaults) = (out.cleared(), SessionOptions::default());
    Ok(out.give(Session::open(environment, options.unwrap_or(&defaults), source, &|| Ok(()))?)?)
}

fn load(
    environment: &Environment,
    start: *const c_void,
    size: usize,
    options: Option<&SessionOptions>,
    out: NewSession,
) -> Result<(), Status> {
    let out = out.cleared();
    // SAFETY: the caller passes that many bytes.
    let model = unsafe { array(start.cast(), size, "the model's data") }?;
    open(environment, Source::Bytes(model), options, out)
}

fn name(argument: &NodeArg, allocator: Allocator, out: Out<*mut c_char>) -> Result<()> {
    out.set(allocator.copy_text(&argument.name)?)
}

fn describe(argument: &NodeArg, out: Out<*mut OrtTypeInfo>) -> Result<()> {
    out.give(TypeInfo::new(&argument.value_type)?)
}

/// The host's memory serves for every input and output.
fn locate(arguments: &[NodeArg], out: *mut *const OrtMemoryInfo, room: usize) -> Result<()> {
    fill(out, room, iter::repeat_n(HOST.as_raw(), arguments.len()))
}

/// The path is empty if there is no profile.
fn end_profile(session: &SharedSession, allocator: Allocator, out: Out<*mut c_char>) -> Result<()> {
    let path =
        session.profile.as_ref().map_or(Ok(None), |profile| profile.end())?.unwrap_or_default();
    out.set(allocator.copy(&[path.as_os_str().as_bytes(), b"\0"].concat())?.cast())
}
