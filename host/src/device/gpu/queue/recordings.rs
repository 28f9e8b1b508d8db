//! The segments that a queue has met, and what it has recorded of them.

use pumice_core::{Result, device::Queue};

/// How many segments a queue remembers. A decoder meets a new one with every token.
const MAX_RECORDINGS: usize = 64;

/// Enqueues the launches of a segment.
pub type Enqueue<'a> = &'a mut dyn FnMut(&mut dyn Queue) -> Result<()>;

pub enum Recording<T> {
    /// Recording costs more than a run, so a segment is not recorded until it comes a second time.
    SeenOnce,
    Captured(T),
    Refused,
}

/// By key, from the least recently used.
pub struct Recordings<T>(Vec<(u64, Recording<T>)>);

impl<T> Recordings<T> {
    /// If it `is_wanted`, it never allocates again.
    pub fn new(is_wanted: bool) -> Self {
        Self(Vec::with_capacity(if is_wanted { MAX_RECORDINGS } else { 0 }))
    }

    pub fn take(&mut self, key: u64) -> Option<Recording<T>> {
        let position = self.0.iter().rposition(|(known, _)| *known == key)?;
        Some(self.0.remove(position).1)
    }

    /// Forgets one if that is needed for another. A recording goes only after a `wait` for the queue.
    pub fn make_room(&mut self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.0.len() == MAX_RECORDINGS {
            if let Recording::Captured(_) = self.0[0].1 {
                wait()?;
            }
            self.0.remove(0);
        }
        Ok(())
    }

    pub fn put(&mut self, key: u64, recording: Recording<T>) {
        self.0.push((key, recording));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
