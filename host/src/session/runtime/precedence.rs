//! Letting urgent runs go first.

use std::{
    sync::{
        Arc, Condvar, Mutex, Weak,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use pumice_core::{Interrupt, Result};

use crate::system::{
    lock,
    process::{self, Process},
};

/// How often a run that has paused looks at its deadline.
const BETWEEN_POLLS: Duration = Duration::from_millis(1);

/// The urgent work on one device.
#[derive(Default)]
pub struct Precedence {
    running: AtomicUsize,
    /// Each model that is urgent, or has had an urgent run, holds a clone.
    models: Arc<()>,
    waiting: Mutex<()>,
    has_ended: Condvar,
}

/// Keeps the other runs back until it is dropped.
pub struct UrgentRun<'a>(&'a Precedence);

impl Precedence {
    /// That of the `device` with this name. All the runtimes of a process share it, as they share
    /// the hardware.
    pub fn shared(device: &str) -> Result<Arc<Self>> {
        static ALL: Mutex<Vec<(String, Process, Weak<Precedence>)>> = Mutex::new(Vec::new());
        process::open_devices(|| {
            let mut all = lock(&ALL);
            // What a child inherits may count runs that will never end in it.
            all.retain(|(_, process, known)| process.is_current() && known.strong_count() > 0);
            let known = all.iter().filter(|it| it.0 == device).find_map(|it| it.2.upgrade());
            Ok(known.unwrap_or_else(|| {
                let new = Arc::default();
                all.push((device.into(), Process::current(), Arc::downgrade(&new)));
                new
            }))
        })
    }

    /// Has urgent runs count as expected while the result lives.
    pub fn announce(&self) -> Arc<()> {
        self.models.clone()
    }

    pub fn expects_urgent_runs(&self) -> bool {
        Arc::strong_count(&self.models) > 1
    }

    pub fn begin_urgent_run(&self) -> UrgentRun<'_> {
        self.running.fetch_add(1, SeqCst);
        UrgentRun(self)
    }

    /// Returns when no urgent run is under way, unless `interrupt` comes first.
    pub fn give_way(&self, interrupt: &Interrupt) -> Result<()> {
        let is_busy = || self.running.load(SeqCst) > 0;
        while is_busy() {
            interrupt.check()?;
            drop(
                self.has_ended
                    .wait_timeout_while(lock(&self.waiting), BETWEEN_POLLS, |_| is_busy()),
            );
        }
        Ok(())
    }
}

impl Drop for UrgentRun<'_> {
    fn drop(&mut self) {
        if self.0.running.fetch_sub(1, SeqCst) == 1 {
            let _waiting = lock(&self.0.waiting);
            self.0.has_ended.notify_all();
        }
    }
}
