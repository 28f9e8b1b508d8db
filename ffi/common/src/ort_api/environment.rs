//! `OrtEnv` and `OrtThreadingOptions`.

use std::{
    ffi::{c_int, c_void},
    ptr,
};

use log::{Level, LevelFilter};
use ort_sys::{OrtApi, OrtEnv, OrtLoggingFunction, OrtLoggingLevel::*, OrtThreadingOptions};
use pumice::Result;

use super::{
    entry::{Handle, Out, entry, release},
    layouts,
};
use crate::{
    boundary::{c_string, required},
    logging::{self, Sink},
    ort::{Environment, hint},
};

#[derive(Default)]
struct Threading {
    threads: c_int,
}

impl Handle for Environment {
    type Opaque = OrtEnv;
}

impl Handle for Threading {
    type Opaque = OrtThreadingOptions;
}

type NewEnvironment = Out<*mut OrtEnv>;

pub fn install(api: &mut OrtApi) {
    api.CreateEnv = entry(|level: c_int, id: &str, out: NewEnvironment| {
        create(level, id, &Threading::default(), out)
    });
    api.CreateEnvWithGlobalThreadPools = entry(create);
    api.CreateEnvWithCustomLogger =
        entry(|log: Option<OrtLoggingFunction>, user: *mut c_void, level: c_int, id: &str, out| {
            create_with_logger(log, user, level, id, &Threading::default(), out)
        });
    api.CreateEnvWithCustomLoggerAndGlobalThreadPools = entry(create_with_logger);
    api.ReleaseEnv = entry(release::<Environment>);
    api.UpdateEnvWithCustomLogLevel =
        entry(|_: &Environment, level: c_int| log::set_max_level(filter(level)));
    // Pumice has no telemetry.
    api.EnableTelemetryEvents = entry(|_: &Environment| layouts::note_telemetry_choice());
    api.DisableTelemetryEvents = api.EnableTelemetryEvents;
    api.SetLanguageProjection = entry(|_: &Environment, _: c_int| ());

    api.CreateThreadingOptions = entry(|out: Out<_>| out.give(Threading::default()));
    api.ReleaseThreadingOptions = entry(release::<Threading>);
    api.SetGlobalIntraOpNumThreads =
        entry(|threading: &mut Threading, count: c_int| threading.threads = count);
    api.SetGlobalInterOpNumThreads = entry(|_: &Threading, _: c_int| hint("inter-op threads"));
    api.SetGlobalSpinControl = entry(|_: &Threading, _: c_int| hint("spin control"));
    api.SetGlobalDenormalAsZero = entry(|_: &Threading| hint("denormals as zero"));
}

/// Asking for a level of log with no logger is, in this API, asking for it on standard error.
fn create(level: c_int, id: &str, threading: &Threading, out: NewEnvironment) -> Result<()> {
    let id = id.to_owned();
    let sink: Sink = Box::new(move |level, line| {
        logging::print(&format!("[{level} pumice {id}] {}\n", line.to_string_lossy()));
    });
    out.give(Environment::new(sink, filter(level), threading.threads))
}

fn create_with_logger(
    log: Option<OrtLoggingFunction>,
    user: *mut c_void,
    level: c_int,
    id: &str,
    threading: &Threading,
    out: NewEnvironment,
) -> Result<()> {
    let log = required(log, "the logging function")?;
    let (user, id) = (user.expose_provenance(), c_string(id));
    let sink: Sink = Box::new(move |level, line| {
        let severity = match level {
            Level::Error => ORT_LOGGING_LEVEL_ERROR,
            Level::Warn => ORT_LOGGING_LEVEL_WARNING,
            Level::Info => ORT_LOGGING_LEVEL_INFO,
            Level::Debug | Level::Trace => ORT_LOGGING_LEVEL_VERBOSE,
        };
        let (user, source) = (ptr::with_exposed_provenance_mut(user), c"pumice".as_ptr());
        // SAFETY: the caller gave a function that any thread may call while an environment lives.
        unsafe { log(user, severity, source, id.as_ptr(), source, line.as_ptr()) }
    });
    out.give(Environment::new(sink, filter(level), threading.threads))
}

/// For an `OrtLoggingLevel`.
fn filter(level: c_int) -> LevelFilter {
    match level {
        ..=0 => LevelFilter::Debug,
        1 => LevelFilter::Info,
        2 => LevelFilter::Warn,
        3 => LevelFilter::Error,
        _ => LevelFilter::Off,
    }
}
