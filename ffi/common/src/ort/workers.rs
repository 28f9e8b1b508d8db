//! The threads that carry out a session's asynchronous runs.

use std::{
    collections::VecDeque,
    num::NonZero,
    process,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
};

use pumice::Result;
use pumice_core::error;

type Job = Box<dyn FnOnce() + Send>;

/// They start when they are needed, at most one for each processor, and end with the session.
pub struct Workers {
    shared: Arc<Shared>,
    /// The one that has the threads.
    process: u32,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
    is_closed: bool,
}

impl Workers {
    pub fn new() -> Self {
        Self { shared: Arc::default(), process: process::id() }
    }

    pub fn submit(&self, job: Job) -> Result<()> {
        let mut state = self.shared.lock();
        if state.jobs.len() >= state.idle
            && state.threads < thread::available_parallelism().map_or(1, NonZero::get)
        {
            let shared = self.shared.clone();
            match thread::Builder::new().name("pumice-run".into()).spawn(move || shared.work()) {
                Ok(_) => state.threads += 1,
                Err(why) if state.threads == 0 => {
                    return Err(error!(OutOfMemory, "no thread could be started: {why}"));
                }
                Err(_) => {}
            }
        }
        state.jobs.push_back(job);
        self.shared.has_changed.notify_one();
        Ok(())
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        loop {
            let mut state = self.lock();
            state.idle += 1;
            let waited =
                self.has_changed.wait_while(state, |it| it.jobs.is_empty() && !it.is_closed);
            let mut state = waited.unwrap_or_else(PoisonError::into_inner);
            state.idle -= 1;
            let Some(job) = state.jobs.pop_front() else { return };
            drop(state);
            job();
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // A fork may have left the lock held, and has left no thread to tell.
        if self.process == process::id() {
            self.shared.lock().is_closed = true;
            self.shared.has_changed.notify_all();
        }
    }
}
