//! Options, and the devices that they open.

use std::{
    ffi::{CString, c_char, c_void},
    mem::MaybeUninit,
    ptr,
};

use pumice::{
    Options, Result, Runtime,
    gpu::{CallerAllocator, CallerStream},
};
use pumice_common::boundary::{c_string, dispose, required, text};

use super::status::{create, pumice_status, status};

/// The settings of a runtime and of its models.
pub struct pumice_options(Options);

/// Open devices, with their threads, arenas and memory limit, which all its models share.
pub struct pumice_runtime {
    pub(super) runtime: Runtime,
    /// The name of each arena's device. The first is the device that was taken.
    pub(super) devices: Vec<CString>,
    reason: CString,
}

impl From<Runtime> for pumice_runtime {
    fn from(runtime: Runtime) -> Self {
        let devices = runtime.arena_statistics().map(|(name, _)| c_string(name)).collect();
        Self { devices, reason: c_string(runtime.device_reason()), runtime }
    }
}

/// The defaults: a GPU if one works, all physical cores, and no memory limit.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_options_new(
    out: Option<&mut MaybeUninit<*mut pumice_options>>,
) -> pumice_status {
    create(out, || Ok(pumice_options(Options::new())))
}

/// Sets an option, such as "device" to "rocm" or "mem_limit" to "512MiB". On failure nothing changes.
/// Keys whose values are addresses are taken on trust, so do not pass on those of strangers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_options_set(
    options: Option<&mut pumice_options>,
    key: *const c_char,
    value: *const c_char,
) -> pumice_status {
    // SAFETY: the caller passes strings, and vouches for an address in one.
    status(|| unsafe {
        let (key, value) = (text(key, "`key`")?, text(value, "`value`")?);
        required(options, "`options`")?.0.set_trusted(key, value)
    })
}

/// Has the GPU run on the caller's `stream`, a hipStream_t; null is the default stream. It must
/// outlive the runtime and all that is made from it, and is never destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_options_set_stream(
    options: Option<&mut pumice_options>,
    stream: *mut c_void,
) -> pumice_status {
    // SAFETY: the caller passes a stream that lives long enough.
    let stream = unsafe { CallerStream::new(stream.expose_provenance()) };
    change(options, |options| Ok(options.compute_stream(stream)))
}

/// Has the GPU's arena take its regions from the caller. `allocate` returns device memory aligned to
/// 256 bytes, or null; `empty_cache` may be null. Any thread may call them, for as long as the
/// runtime or anything made from it lives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_options_set_allocator(
    options: Option<&mut pumice_options>,
    allocate: Option<unsafe extern "C" fn(size: usize) -> *mut c_void>,
    release: Option<unsafe extern "C" fn(region: *mut c_void)>,
    empty_cache: Option<unsafe extern "C" fn()>,
) -> pumice_status {
    change(options, |options| {
        let (allocate, release) =
            (required(allocate, "`allocate`")?, required(release, "`release`")?);
        // SAFETY: the caller passes such functions.
        Ok(options.allocator(unsafe { CallerAllocator::new(allocate, release, empty_cache) }))
    })
}

fn change(
    options: Option<&mut pumice_options>,
    build: impl FnOnce(Options) -> Result<Options>,
) -> pumice_status {
    status(|| {
        let options = &mut required(options, "`options`")?.0;
        build(options.clone()).map(|changed| *options = changed)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_options_free(options: Option<Box<pumice_options>>) {
    dispose(options);
}

/// Opens the device that `options` ask for; null means the defaults. The options are copied.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_runtime_new(
    options: Option<&pumice_options>,
    out: Option<&mut MaybeUninit<*mut pumice_runtime>>,
) -> pumice_status {
    create(out, || {
        Runtime::new(options.map_or(&Options::new(), |options| &options.0)).map(Into::into)
    })
}

/// Another handle to the same devices, threads and memory limit, whose models have other `options`,
/// such as a precision or a camera. These lie over those of `runtime`, and are copied. A key that
/// belongs to the runtime, with another value than it has there, is PUMICE_BAD_OPTION.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_runtime_with_options(
    runtime: Option<&pumice_runtime>,
    options: Option<&pumice_options>,
    out: Option<&mut MaybeUninit<*mut pumice_runtime>>,
) -> pumice_status {
    create(out, || {
        let (shared, options) = (required(runtime, "`runtime`")?, required(options, "`options`")?);
        shared.runtime.with_options(&options.0).map(Into::into)
    })
}

/// The device that was taken, such as "cpu" or "rocm:0". Null for a null runtime.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_runtime_device(runtime: Option<&pumice_runtime>) -> *const c_char {
    runtime.and_then(|runtime| runtime.devices.first()).map_or(ptr::null(), |name| name.as_ptr())
}

/// Why that device was taken, and under "auto" why each GPU was not. Null for a null runtime.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_runtime_device_reason(runtime: Option<&pumice_runtime>) -> *const c_char {
    runtime.map_or(ptr::null(), |runtime| runtime.reason.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_runtime_free(runtime: Option<Box<pumice_runtime>>) {
    dispose(runtime);
}
