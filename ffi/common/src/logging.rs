//! Where the `log` facade's records go: nowhere, until the program names a sink.

use std::{
    ffi::CStr,
    fs::File,
    io::Write,
    mem::ManuallyDrop,
    os::fd::FromRawFd,
    ptr,
    sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst},
};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::{boundary::c_string, fork::ProcessLock};

/// Takes each record, on the thread that made it.
pub type Sink = Box<dyn Fn(Level, &CStr) + Send + Sync>;

struct Logger {
    /// Shared while the sink runs, and exclusive while it is replaced.
    turn: ProcessLock,
    /// Null, or a box.
    sink: AtomicPtr<Sink>,
}

static LOGGER: Logger = Logger { turn: ProcessLock::new(), sink: AtomicPtr::new(ptr::null_mut()) };

/// Replaces the sink. When this returns, the earlier one is not running and will not run again.
pub fn set_sink(sink: Option<Sink>, level: LevelFilter) {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    let _turn = LOGGER.turn.exclusive();
    // A second `set_logger` waits for the first, which a fork may have cut short.
    if !IS_INSTALLED.swap(true, SeqCst) {
        let _ = log::set_logger(&LOGGER);
    }
    log::set_max_level(if sink.is_some() { level } else { LevelFilter::Off });
    let sink = sink.map_or(ptr::null_mut(), |sink| Box::into_raw(Box::new(sink)));
    let earlier = LOGGER.sink.swap(sink, SeqCst);
    if !earlier.is_null() {
        // SAFETY: it is a box that an earlier call made, and no thread of this process is within it.
        drop(unsafe { Box::from_raw(earlier) });
    }
}

/// Writes `text` to standard error, without the lock of `io::stderr`, which a fork could leave held.
pub fn print(text: &str) {
    // SAFETY: it is never closed here.
    let mut errors = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = errors.write_all(text.as_bytes());
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let _turn = self.turn.shared();
        // SAFETY: the box is freed only by a thread that has the turn alone.
        if let Some(sink) = unsafe { self.sink.load(SeqCst).as_ref() } {
            sink(record.level(), &c_string(&record.args().to_string()));
        }
    }

    fn flush(&self) {}
}
