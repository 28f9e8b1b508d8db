//! Stopping work that nobody waits for any more, and noticing a GPU that keeps it from stopping.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use pumice::Result;
use pumice_core::{ensure, error};
use tokio::time::{self, Instant};

use super::{admission::spawn, state::Server};

/// How often the watchdog looks at a run.
const TICK: Duration = Duration::from_millis(100);

/// The work's side of a [`CancelOnDrop`].
#[derive(Default)]
pub struct Cancellation {
    is_cancelled: AtomicBool,
    is_running: AtomicBool,
}

/// Cancels work when its request ends, whether by a deadline or because the client has gone.
pub struct CancelOnDrop {
    server: Arc<Server>,
    work: Weak<Cancellation>,
}

impl Cancellation {
    pub fn new(server: &Arc<Server>) -> (Arc<Self>, CancelOnDrop) {
        let cancellation = Arc::new(Self::default());
        let work = Arc::downgrade(&cancellation);
        (cancellation, CancelOnDrop { server: server.clone(), work })
    }

    /// The interrupt of a run or a load.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_cancelled.load(Relaxed), Cancelled, "nobody waits for the request");
        Ok(())
    }

    /// Does `run` under the watchdog, which must not see time that is spent waiting for other runs
    /// or writing a reply.
    pub fn watch<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        self.is_running.store(true, Relaxed);
        let outcome = run();
        self.is_running.store(false, Relaxed);
        outcome
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let Some(work) = self.work.upgrade() else { return };
        work.is_cancelled.store(true, Relaxed);
        // A CPU that is slow to stop is only busy, and a restart would mend nothing.
        if self.server.repository.runtime.has_gpu() {
            spawn(Box::pin(watchdog(self.server.clone(), self.work.clone())));
        }
    }
}

/// Takes the GPU for lost if a cancelled run goes on for too long.
async fn watchdog(server: Arc<Server>, work: Weak<Cancellation>) {
    let (start, limit) = (Instant::now(), server.limits.stall_timeout);
    loop {
        time::sleep(TICK).await;
        if !work.upgrade().is_some_and(|work| work.is_running.load(Relaxed)) {
            return;
        } else if start.elapsed() > limit {
            return server.notice(&error!(DeviceLost, "a run has not stopped after {limit:?}"));
        }
    }
}
