//! What all connections share.

use std::{
    mem,
    sync::{OnceLock, atomic::AtomicBool},
};

use hyper::StatusCode;
use pumice::{Error, ErrorKind, Result};
use tokio::sync::watch;

use super::{
    admission::{Peer, Quota, Reservation, WorkQueue, affordable_connections},
    flags::{Flags, ServerLimits},
    metrics::Metrics,
    reply::Refusal,
    repository::{Repository, Served},
    uploads::Uploads,
};
use crate::protocol::{failed_to, token::Token};

pub struct Server {
    pub limits: ServerLimits,
    pub token: Option<Token>,
    pub repository: Repository,
    /// The operator's `--option`s.
    pub options: Vec<(String, String)>,
    /// `None` unless they are allowed.
    pub uploads: Option<Uploads>,
    pub metrics: Metrics,
    pub usual: Lane,
    /// For the requests of urgent models, which so wait behind no others.
    pub urgent: Lane,
    /// Bytes of requests and replies.
    pub buffered: Quota,
    pub connections: Quota,
    /// Whether a new connection has long been waiting for a place.
    pub is_crowded: AtomicBool,
    /// Whether a run has ended since `memory` last looked.
    pub has_run: AtomicBool,
    /// Parses requests that are too long to keep the event loop for.
    pub parser: WorkQueue,
    /// Loads and unloads.
    pub loader: WorkQueue,
    /// Remote commands take turns, so that none disturbs another's timings.
    pub commands: WorkQueue,
    phase: watch::Sender<Phase>,
    /// Why nothing more can run.
    pub loss: OnceLock<Error>,
}

/// A queue, and the workers that take from it.
pub struct Lane {
    /// Requests that have arrived whole and are not answered yet.
    pub admitted: Quota,
    /// Runs models.
    pub workers: WorkQueue,
}

/// The server's life, which only goes forward.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Ready,
    /// Readiness fails, and each reply ends its connection.
    Draining,
    /// Idle connections are closed too.
    Closing,
}

impl Server {
    pub fn new(flags: &Flags, token: Option<Token>) -> Result<Self> {
        let limits = flags.limits.clone();
        let repository = Repository::new(&flags.models, &flags.setup.options()?)?;
        // An upload has a file open beside its socket.
        let descriptors = 1 + u64::from(flags.allow_upload);
        let connections = affordable_connections(limits.max_connections.get(), descriptors);
        let lane = || Lane {
            admitted: Quota::new(limits.queue.saturating_add(limits.workers.get().into())),
            workers: WorkQueue::new(limits.workers.get()),
        };
        Ok(Self {
            repository,
            options: flags.setup.options.clone(),
            uploads: flags.allow_upload.then(|| Uploads::new(limits.max_upload)),
            metrics: Metrics::new().map_err(failed_to("set up the metrics"))?,
            usual: lane(),
            urgent: lane(),
            buffered: Quota::new(limits.max_buffered()),
            connections: Quota::new(connections),
            is_crowded: AtomicBool::new(false),
            has_run: AtomicBool::new(false),
            parser: WorkQueue::new(1),
            loader: WorkQueue::new(1),
            commands: WorkQueue::new(1),
            phase: watch::Sender::new(Phase::Ready),
            loss: OnceLock::new(),
            limits,
            token,
        })
    }

    pub fn is_ready(&self) -> bool {
        *self.phase.borrow() == Phase::Ready
    }

    pub fn enter(&self, next: Phase) {
        self.phase.send_if_modified(|phase| *phase < next && mem::replace(phase, next) != next);
    }

    pub async fn reach(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }

    pub fn lane_of(&self, model: &Served) -> &Lane {
        if model.session.is_urgent() { &self.urgent } else { &self.usual }
    }

    /// A place in the queue of `lane`.
    pub fn admit(&self, lane: &Lane, client: &Peer) -> Result<Reservation, Refusal> {
        if let Some(loss) = self.loss.get() {
            return Err(loss.clone().into());
        }
        lane.admitted.take(client).ok_or_else(|| Refusal::busy("the queue is full"))
    }

    pub fn uploads(&self) -> Result<&Uploads, Refusal> {
        let message = "uploads are off; the server needs --allow-upload";
        self.uploads.as_ref().ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, message))
    }

    /// Starts the way out if `error` says that the device is lost.
    pub fn notice(&self, error: &Error) {
        if error.kind() == ErrorKind::DeviceLost {
            self.loss.get_or_init(|| error.clone());
            self.enter(Phase::Draining);
        }
    }
}
