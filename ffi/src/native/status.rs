//! Statuses, messages and the log.

use std::{
    cell::RefCell,
    ffi::{CStr, CString, c_char, c_void},
    mem::MaybeUninit,
    ptr,
};

use log::{Level, LevelFilter};
use pumice::{ErrorKind, Result};
use pumice_common::{
    boundary::{Failure, c_string, contain, required},
    logging,
};

/// How a call ended. Later versions may add causes.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum pumice_status {
    PUMICE_OK = 0,
    /// The bytes are not a well-formed model.
    PUMICE_INVALID_MODEL = 1,
    /// The model or an option asks for something that Pumice does not implement.
    PUMICE_UNSUPPORTED = 2,
    /// An argument is null, or a tensor has the wrong name, type, shape, size or contents.
    PUMICE_BAD_INPUT = 3,
    /// An option has an unknown key or an unusable value.
    PUMICE_BAD_OPTION = 4,
    /// The memory limit, or the memory itself, ran out. The model stays usable.
    PUMICE_OUT_OF_MEMORY = 5,
    /// A file could not be read or written.
    PUMICE_IO = 6,
    /// The device that was asked for, or a library that it needs, is not there.
    PUMICE_DEVICE_UNAVAILABLE = 7,
    /// The device refused a compile, a launch or a copy, and still works.
    PUMICE_DEVICE_FAILED = 8,
    /// The device stopped working, and nothing more can run on it.
    PUMICE_DEVICE_LOST = 9,
    /// The run or the load passed its deadline.
    PUMICE_DEADLINE = 10,
    /// The run or the load was cancelled.
    PUMICE_CANCELLED = 11,
    /// A bug in Pumice. Free the handles that the call was given.
    PUMICE_INTERNAL = 12,
    /// A model or an input asks for more than a "max_" option allows. The model stays usable.
    PUMICE_OVER_LIMIT = 13,
}

impl From<ErrorKind> for pumice_status {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::InvalidModel => Self::PUMICE_INVALID_MODEL,
            ErrorKind::Unsupported => Self::PUMICE_UNSUPPORTED,
            ErrorKind::BadInput => Self::PUMICE_BAD_INPUT,
            ErrorKind::BadOption => Self::PUMICE_BAD_OPTION,
            ErrorKind::OutOfMemory => Self::PUMICE_OUT_OF_MEMORY,
            ErrorKind::Io => Self::PUMICE_IO,
            ErrorKind::DeviceUnavailable => Self::PUMICE_DEVICE_UNAVAILABLE,
            ErrorKind::DeviceFailed => Self::PUMICE_DEVICE_FAILED,
            ErrorKind::DeviceLost => Self::PUMICE_DEVICE_LOST,
            ErrorKind::Deadline => Self::PUMICE_DEADLINE,
            ErrorKind::Cancelled => Self::PUMICE_CANCELLED,
            ErrorKind::OverLimit => Self::PUMICE_OVER_LIMIT,
            _ => Self::PUMICE_INTERNAL,
        }
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The body of every function that returns a status.
pub(super) fn status(work: impl FnOnce() -> Result<()>) -> pumice_status {
    contain(work).map_or_else(report, |()| pumice_status::PUMICE_OK)
}

#[cold]
fn report(Failure { kind, message }: Failure) -> pumice_status {
    // A thread that is ending has nowhere left to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    kind.map_or(pumice_status::PUMICE_INTERNAL, pumice_status::from)
}

/// The body of a function that writes one result, which on failure is left as it was.
pub(super) fn answer<T>(
    out: Option<&mut MaybeUninit<T>>,
    work: impl FnOnce() -> Result<T>,
) -> pumice_status {
    status(|| {
        required(out, "`out`")?.write(work()?);
        Ok(())
    })
}

/// The body of a function that makes a handle, which on failure is null.
pub(super) fn create<T>(
    mut out: Option<&mut MaybeUninit<*mut T>>,
    make: impl FnOnce() -> Result<T>,
) -> pumice_status {
    if let Some(out) = &mut out {
        out.write(ptr::null_mut());
    }
    answer(out, || Ok(Box::into_raw(Box::new(make()?))))
}

/// The library's version, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn pumice_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Why this thread's last failed call failed, or "". Valid until the thread's next failed call.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// How much a line of the log matters.
#[repr(C)]
pub enum pumice_log_level {
    PUMICE_LOG_ERROR = 1,
    PUMICE_LOG_WARNING = 2,
    PUMICE_LOG_INFO = 3,
    PUMICE_LOG_DEBUG = 4,
}

/// Takes one line of the log, which lasts for the call. It may be called on any thread, on several
/// at once, and must not call Pumice.
pub type pumice_log_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, level: pumice_log_level, line: *const c_char)>;

/// Sends the process's log, up to the pumice_log_level `max_level`, to `callback`; null ends that.
/// When this returns, the earlier callback is not running and will not be called again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_set_log_callback(
    callback: pumice_log_callback,
    user: *mut c_void,
    max_level: i32,
) {
    let user = user.expose_provenance();
    let sink = callback.map(|callback| -> logging::Sink {
        Box::new(move |level, line: &CStr| {
            let level = match level {
                Level::Error => pumice_log_level::PUMICE_LOG_ERROR,
                Level::Warn => pumice_log_level::PUMICE_LOG_WARNING,
                Level::Info => pumice_log_level::PUMICE_LOG_INFO,
                Level::Debug | Level::Trace => pumice_log_level::PUMICE_LOG_DEBUG,
            };
            // SAFETY: the caller gave a function that any thread may call with `user`.
            unsafe { callback(ptr::with_exposed_provenance_mut(user), level, line.as_ptr()) }
        })
    });
    let filter = LevelFilter::iter().nth(max_level.clamp(0, 4) as usize);
    logging::set_sink(sink, filter.unwrap_or(LevelFilter::Debug));
}
