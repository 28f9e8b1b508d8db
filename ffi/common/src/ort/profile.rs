//! A trace of a session's runs, in the format of Chrome's tracing as ONNX Runtime writes it.

use std::{
    ffi::CStr,
    fs::File,
    io::{self, BufWriter, Write},
    mem,
    path::{Path, PathBuf},
    process,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use pumice::{Observer, Result, StepReport};
use pumice_core::error;
use serde_json::{Value, json};

use super::Provider;

/// A profile that is never ended must not fill the disk.
const MAX_EVENTS: usize = 1_000_000;

pub struct Profile {
    started: Instant,
    /// The same moment, since 1970.
    pub start_time: Duration,
    provider: Provider,
    /// Only this one writes the file.
    process: u32,
    /// `None` once it has ended.
    trace: Mutex<Option<Trace>>,
}

struct Trace {
    path: PathBuf,
    file: BufWriter<File>,
    events: usize,
    outcome: io::Result<()>,
}

impl Profile {
    /// Creates the file for a session on `provider`, whose load `started` earlier and is done.
    pub(super) fn start(prefix: &Path, started: Instant, provider: Provider) -> Result<Self> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (path, file) = create(prefix, now)?;
        let trace = Some(Trace { path, file: BufWriter::new(file), events: 0, outcome: Ok(()) });
        let (start_time, process) = (now.saturating_sub(started.elapsed()), process::id());
        let profile = Self { started, start_time, provider, process, trace: trace.into() };
        profile.add("Session", "session_initialization", started, json!({}));
        Ok(profile)
    }

    /// Completes the file and gives its path, unless that has been done.
    pub fn end(&self) -> Result<Option<PathBuf>> {
        let Some(Trace { path, mut file, outcome, .. }) = self.lock().and_then(|mut it| it.take())
        else {
            return Ok(None);
        };
        let outcome = outcome.and_then(|()| file.write_all(b"\n]\n")).and_then(|()| file.flush());
        outcome.map_err(|why| error!(Io, "cannot write {}: {why}", path.display()))?;
        Ok(Some(path))
    }

    /// Adds an event that has lasted from `start` until now.
    fn add(&self, category: &str, name: &str, start: Instant, details: Value) {
        let micros = |time: Duration| time.as_micros() as u64;
        let [start, end] = [start, Instant::now()].map(|time| micros(time - self.started));
        // SAFETY: it has no conditions.
        let thread = unsafe { libc::gettid() };
        let event = json!({
            "cat": category, "name": name, "ph": "X", "pid": self.process, "tid": thread,
            "ts": start, "dur": end - start, "args": details,
        });
        let mut guard = self.lock();
        let Some(Some(trace)) = guard.as_deref_mut() else { return };
        if trace.outcome.is_ok() && trace.events < MAX_EVENTS {
            let separator = if trace.events == 0 { "[" } else { "," };
            trace.outcome = write!(trace.file, "{separator}\n{event}");
        } else if trace.events == MAX_EVENTS {
            log::warn!("the profile has {MAX_EVENTS} events, and takes no more");
        }
        trace.events += 1;
    }

    fn lock(&self) -> Option<MutexGuard<'_, Option<Trace>>> {
        (process::id() == self.process)
            .then(|| self.trace.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        _ = self.end().inspect_err(|why| log::warn!("{why}"));
        // What is left is the parent's of a fork, and dropping it would write its buffer twice.
        mem::forget(mem::take(&mut self.trace));
    }
}

/// A new file, named by `prefix` and the local time.
fn create(prefix: &Path, now: Duration) -> Result<(PathBuf, File)> {
    let (seconds, mut text) = (now.as_secs().try_into().unwrap_or_default(), [0_u8; 32]);
    // SAFETY: zeros are a valid `tm`, and each buffer has the size that is given for it.
    unsafe {
        let mut local = mem::zeroed();
        libc::localtime_r(&raw const seconds, &raw mut local);
        libc::strftime(
            text.as_mut_ptr().cast(),
            text.len(),
            c"%F_%H-%M-%S".as_ptr(),
            &raw const local,
        );
    }
    let time = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    let mut number = now.subsec_millis();
    loop {
        let mut path = prefix.as_os_str().to_owned();
        path.push(format!("_{time}_{number:03}.json"));
        match File::create_new(&path) {
            Ok(file) => return Ok((path.into(), file)),
            Err(why) if why.kind() == io::ErrorKind::AlreadyExists => number += 1,
            Err(why) => return Err(error!(Io, "cannot create {}: {why}", path.display())),
        }
    }
}

/// Adds one run and its steps to a profile.
pub struct Recorder<'a> {
    profile: &'a Profile,
    run_start: Instant,
    step_start: Instant,
}

impl<'a> Recorder<'a> {
    /// `None` once the profile has ended, so that runs are at full speed again.
    pub fn new(profile: &'a Profile) -> Option<Self> {
        let now = Instant::now();
        profile.lock()?.is_some().then(|| Self { profile, run_start: now, step_start: now })
    }
}

impl Observer for Recorder<'_> {
    fn started(&mut self) {
        self.step_start = Instant::now();
    }

    fn finished(&mut self, step: &StepReport) {
        let (operator, node) = step.origin.split_once(" \"").unwrap_or((step.origin, step.origin));
        let is_on_gpu = step.device.contains(':');
        let provider = if is_on_gpu { self.profile.provider } else { Provider::Cpu };
        let details = json!({
            "op_name": operator, "provider": provider.name().to_string_lossy(),
            "primitive": step.primitive, "kernel": step.variant, "flops": step.flops, "bytes": step.bytes,
        });
        let name = format!("{}_kernel_time", node.trim_end_matches('"'));
        self.profile.add("Node", &name, self.step_start, details);
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        self.profile.add("Session", "model_run", self.run_start, json!({}));
    }
}
