//! The two ways to bound work: a quota refuses at once, and a lane makes it wait its turn.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use hyper::StatusCode;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task,
};

use super::reply::Refusal;

/// A count with a limit. Clones are the same quota.
#[derive(Clone)]
pub struct Quota {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// A part of a [`Quota`], until it is dropped.
pub struct Share {
    quota: Quota,
    amount: usize,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// A share of nothing, to grow.
    pub fn share(&self) -> Share {
        Share { quota: self.clone(), amount: 0 }
    }

    pub fn take(&self, amount: usize) -> Option<Share> {
        let mut share = self.share();
        share.grow(amount).then_some(share)
    }
}

impl Share {
    /// Whether there was room for `amount` more.
    #[must_use]
    pub fn grow(&mut self, amount: usize) -> bool {
        let Quota { used, limit } = &self.quota;
        let add = |used: usize| used.checked_add(amount).filter(|used| used <= limit);
        let fits = used.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.amount += if fits { amount } else { 0 };
        fits
    }

    /// As [`Self::grow`], for the bytes of a request or its reply.
    pub fn buffer(&mut self, bytes: usize) -> Result<(), Refusal> {
        let limit = self.quota.limit;
        if self.amount.saturating_add(bytes) > limit {
            let message = format!("this needs more than the {limit} bytes of --max-buffered");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        self.grow(bytes).then_some(()).ok_or_else(|| Refusal::busy("the server's buffers are full"))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(self.amount, Relaxed);
    }
}

/// Lets a fixed number of things happen at once, first come first served.
pub struct Lane(Arc<Semaphore>);

impl Lane {
    pub fn new(width: u16) -> Self {
        Self(Arc::new(Semaphore::new(width.into())))
    }

    pub async fn turn(&self) -> OwnedSemaphorePermit {
        self.0.clone().acquire_owned().await.expect("a lane is never closed")
    }

    /// Does `work` in its turn. Once it has started, it keeps the turn even if nobody waits for it.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.turn().await;
        aside(move || {
            let _turn = turn;
            work()
        })
        .await
    }
}

/// Does `work` that blocks on another thread than the event loop's.
pub async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let crashed = |why| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, why);
    task::spawn_blocking(work).await.map_err(crashed)?
}
