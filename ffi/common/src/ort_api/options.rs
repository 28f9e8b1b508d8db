//! `OrtSessionOptions`.

use std::{
    ffi::{c_char, c_int},
    path::Path,
    ptr,
    sync::atomic::Ordering,
};

use ort_sys::{OrtApi, OrtSessionOptions};
use pumice::Result;
use pumice_core::{ensure, error};

use super::{
    entry::{Handle, Out, entry, release},
    pairs::Pairs,
};
use crate::{
    boundary::c_string,
    ort::{SessionOptions, hint},
};

impl Handle for SessionOptions {
    type Opaque = OrtSessionOptions;
}

pub fn install(api: &mut OrtApi) {
    type This = SessionOptions;
    api.CreateSessionOptions = entry(|out: Out<_>| out.give(This::default()));
    api.CloneSessionOptions = entry(|options: &This, out: Out<_>| out.give(options.clone()));
    api.ReleaseSessionOptions = entry(release::<This>);

    api.SetIntraOpNumThreads = entry(|options: &mut This, count: c_int| options.threads = count);
    api.DisablePerSessionThreads = entry(|options: &mut This| options.uses_global_threads = true);
    api.SessionOptionsSetLoadCancellationFlag = entry(|options: &This, cancels: bool| {
        options.cancels_load.store(cancels, Ordering::Relaxed);
    });
    api.EnableProfiling =
        entry(|it: &mut This, prefix: &Path| it.profile_prefix = Some(prefix.into()));
    api.DisableProfiling = entry(|options: &mut This| options.profile_prefix = None);
    api.SetOptimizedModelFilePath = entry(|options: &mut This, path: &Path| {
        options.optimized_model_path = (!path.as_os_str().is_empty()).then(|| path.into());
    });
    api.AddFreeDimensionOverrideByName = entry(This::fix_axis);
    api.AddSessionConfigEntry = entry(|options: &mut This, key: &str, value: &str| {
        // SAFETY: the C API has the caller vouch for the addresses of its stream and allocator.
        unsafe { options.configure(key, value) }
    });
    api.GetSessionConfigEntry = entry(read_configuration);
    api.HasSessionConfigEntry = entry(|options: &This, key: &str, out: Out<c_int>| {
        out.set(options.configuration.contains_key(key).into())
    });
    api.GetSessionOptionsConfigEntries = entry(|options: &This, out: Out<_>| {
        out.give(options.configuration.iter().collect::<Pairs>())
    });

    api.SetSessionGraphOptimizationLevel =
        entry(|_: &This, level: c_int| choose("optimisation level", level, &[0, 1, 2, 3, 99]));
    api.SetSessionExecutionMode =
        entry(|_: &This, mode: c_int| choose("execution mode", mode, &[0, 1]));
    api.SetInterOpNumThreads = entry(|_: &This, _: c_int| hint("inter-op threads"));
    api.SetDeterministicCompute = entry(|_: &This, _: bool| hint("deterministic compute"));
    api.EnableMemPattern = entry(|_: &This| hint("memory patterns"));
    api.DisableMemPattern = entry(|_: &This| hint("memory patterns"));
    api.EnableCpuMemArena = entry(|_: &This| hint("the CPU arena"));
    api.DisableCpuMemArena = entry(|_: &This| hint("the CPU arena"));
    api.SetSessionLogId = entry(|_: &This, _: &str| hint("a session's log"));
    api.SetSessionLogSeverityLevel = entry(|it: &mut This, level: c_int| it.log_severity = level);
    api.SetSessionLogVerbosityLevel = entry(|_: &This, _: c_int| hint("a session's log"));
}

/// Accepts a hint whose `value` is one of those `known`.
fn choose(setting: &str, value: c_int, known: &[c_int]) -> Result<()> {
    ensure!(known.contains(&value), BadOption, "there is no {setting} {value}");
    hint(setting);
    Ok(())
}

/// With no buffer, this gives only the size.
fn read_configuration(
    options: &SessionOptions,
    key: &str,
    buffer: *mut c_char,
    size: *mut usize,
) -> Result<()> {
    let missing = || error!(BadInput, "there is no configuration entry `{key}`");
    let value = c_string(options.configuration.get(key).ok_or_else(missing)?).into_bytes_with_nul();
    ensure!(!size.is_null(), BadInput, "the size is null");
    // SAFETY: the caller passes the size of its buffer, and gets back that of the value.
    let room = unsafe { size.replace(value.len()) };
    if !buffer.is_null() {
        ensure!(room >= value.len(), BadInput, "`{key}` takes {} bytes, not {room}", value.len());
        // SAFETY: the buffer has the room.
        unsafe { ptr::copy_nonoverlapping(value.as_ptr().cast(), buffer, value.len()) };
    }
    Ok(())
}
