//! Long work, during which other threads may run Python and Ctrl-C is heard.

use std::{
    cell::{Cell, OnceCell},
    time::{Duration, Instant},
};

use pumice_common::{boundary::contain, ort::Status};
use pumice_core::error;
use pyo3::prelude::*;

use crate::errors::Result;

/// Each look for signals takes the GIL, for which a busy thread makes it wait 5 ms.
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

/// What long work calls often, and stops at if it fails.
pub type Poll<'a> = &'a dyn Fn() -> pumice::Result<()>;

/// Does `work` without the GIL. If a signal's handler raises meanwhile, so does this.
pub fn detached<T: Send, E: Into<Status>>(
    py: Python,
    work: impl FnOnce(Poll) -> std::result::Result<T, E> + Send,
) -> Result<T> {
    py.detach(|| {
        let (raised, last_look) = (OnceCell::new(), Cell::new(Instant::now()));
        let poll = || {
            if last_look.get().elapsed() < BETWEEN_LOOKS {
                return Ok(());
            }
            let outcome = is_main_thread().then(|| Python::try_attach(|py| py.check_signals()));
            last_look.set(Instant::now());
            outcome.flatten().unwrap_or(Ok(())).map_err(|exception| {
                raised.get_or_init(|| exception);
                error!(Cancelled, "a signal's handler raised an exception")
            })
        };
        let outcome = contain(|| Ok(work(&poll).map_err(E::into)));
        match raised.into_inner() {
            Some(exception) => Err(exception.into()),
            None => Ok(outcome.map_err(Status::from)??),
        }
    })
}

/// Python handles signals on no other.
fn is_main_thread() -> bool {
    // SAFETY: neither has any conditions.
    unsafe { libc::gettid() == libc::getpid() }
}
