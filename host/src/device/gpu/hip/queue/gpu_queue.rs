//! A run's streams, and the graphs that have been captured for it.

#![allow(unsafe_code)]

use std::{any::Any, mem, sync::Arc, time::Duration};

use pumice_core::{
    ErrorKind, Interrupt, Result,
    device::{Buffers, Queue},
    error,
    memory::{Budget, Buffer},
};

use super::{
    handles::{Handles, LibraryCall},
    streams::Streams,
};
use crate::device::gpu::{
    backend::TimedQueue,
    hip::{
        GpuOptions,
        driver::{self, Device, Event, Graph, Operands, Stream},
        memory::pinned,
    },
    launch::{Dispatch, Function},
    queue::{Enqueue, Recording, Recordings, Staging},
};

/// The most launches of a graph. The driver takes memory for each, which no limit counts.
const MAX_GRAPH_LAUNCHES: usize = 4096;

pub struct GpuQueue {
    streams: Streams,
    staging: Staging,
    handles: Handles,
    /// Graphs are captured here, because other threads may be using the stream for launches, and
    /// the default stream cannot be captured. It is made for the first, as a stream takes megabytes.
    recorder: Option<Stream>,
    wants_graphs: bool,
    /// The kernels that have been launched since the last segment began.
    launches: usize,
    /// Whether a library has been called since then in a way that no graph can replay.
    resists_capture: bool,
    recordings: Recordings<Graph>,
}

impl GpuQueue {
    pub fn new(device: Device, options: &GpuOptions, budget: &Arc<Budget>) -> Result<Self> {
        let records = options.capture_graphs;
        Ok(Self {
            streams: Streams::new(device, options)?,
            staging: Staging::new(budget, |bytes| pinned(device, bytes))?,
            handles: Handles::default(),
            recorder: None,
            wants_graphs: records,
            launches: 0,
            resists_capture: false,
            recordings: Recordings::new(records),
        })
    }

    /// The queue that a launch is given, as its own type.
    pub fn of(queue: &mut dyn Queue) -> Result<&mut Self> {
        let queue: &mut dyn Any = queue;
        queue.downcast_mut().ok_or_else(|| error!(DeviceUnavailable, "the queue is not a GPU's"))
    }

    /// Why the queue cannot take `call` now, if it cannot.
    pub fn obstacle_to(&self, call: &LibraryCall) -> Result<Option<&'static str>> {
        if !self.streams.compute_is_capturing()? {
            return Ok(None);
        }
        if !self.can_replay(call) {
            return Ok(Some("before HIP 7.1, a graph can replay its calls wrongly"));
        }
        Ok((!self.handles.are_ready_for(call)).then_some("its first call cannot be captured"))
    }

    fn can_replay(&self, call: &LibraryCall) -> bool {
        !matches!(call, LibraryCall::Convolve { .. })
            || self.streams.device().driver().captures_partial_blocks()
    }

    /// Enqueues a library's work.
    ///
    /// # Safety
    ///
    /// `memory` must hold what the call reaches until the queue has been waited for.
    pub unsafe fn call(&mut self, call: &LibraryCall, memory: Operands) -> Result<()> {
        self.resists_capture |= !self.can_replay(call);
        // SAFETY: the caller's promise.
        unsafe { self.handles.enqueue(self.streams.compute(), call, memory) }
    }

    fn record(&mut self, enqueue: Enqueue) -> Result<Recording<Graph>> {
        let mut spare =
            self.recorder.take().map_or_else(|| Stream::new(self.streams.device()), Ok)?;
        // SAFETY: the stream outlives this second handle, which lets `enqueue` borrow the queue.
        let recorder = unsafe { Stream::borrowed(spare.device(), spare.raw()) };
        self.streams.exchange(&mut spare);
        let graph = recorder.capture(|| enqueue(self));
        self.streams.exchange(&mut spare);
        self.recorder = Some(spare);
        match graph {
            Err(cause) if cause.kind() == ErrorKind::DeviceFailed => {
                log::warn!("a segment could not be captured, and runs without a graph: {cause}");
                Ok(Recording::Refused)
            }
            graph => graph.map(Recording::Captured),
        }
    }
}

impl Queue for GpuQueue {
    unsafe fn copy(&mut self, from: Buffer, to: Buffer, interrupt: &Interrupt) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.staging.copy(&mut self.streams, [from, to], interrupt) }
    }

    fn wait(&mut self, interrupt: &Interrupt) -> Result<()> {
        self.staging.wait(&mut self.streams, interrupt)
    }

    unsafe fn replay(&mut self, key: u64, enqueue: Enqueue, interrupt: &Interrupt) -> Result<()> {
        if !self.wants_graphs || self.is_captured()? {
            return enqueue(self);
        }
        let Some(known) = self.recordings.take(key) else {
            self.recordings.make_room(|| self.staging.drain(&mut self.streams, interrupt))?;
            (self.launches, self.resists_capture) = (0, false);
            enqueue(self)?;
            let fits = self.launches <= MAX_GRAPH_LAUNCHES && !self.resists_capture;
            self.recordings.put(key, if fits { Recording::SeenOnce } else { Recording::Refused });
            return Ok(());
        };
        let recording = match known {
            Recording::SeenOnce => self.record(enqueue)?,
            settled => settled,
        };
        let started = match &recording {
            // SAFETY: the same key means the same launches, on buffers that are still allocated.
            Recording::Captured(graph) => unsafe { self.streams.compute().replay(graph) },
            _ => enqueue(self),
        };
        self.recordings.put(key, recording);
        started
    }

    /// The caller has waited, or given up and so left the device stalled: no graph goes too early.
    fn forget_recordings(&mut self) {
        self.recordings.clear();
    }

    fn is_captured(&self) -> Result<bool> {
        self.streams.is_captured()
    }

    fn keep_until_idle(&mut self, owner: Box<dyn Any + Send>) {
        if self.streams.abandon() {
            self.streams.device().drop_when_unstalled(owner);
        } else {
            mem::forget(owner);
        }
    }
}

impl TimedQueue for GpuQueue {
    fn time(&mut self, enqueue: Enqueue) -> Result<Duration> {
        let device = self.streams.device();
        let (start, end) = (Event::timed(device)?, Event::timed(device)?);
        self.streams.compute().record(&start)?;
        let enqueued = enqueue(self).and_then(|()| self.streams.compute().record(&end));
        enqueued.and(self.wait(&Interrupt::default()))?;
        end.elapsed_since(&start)
    }
}

impl Function for driver::Function {
    unsafe fn enqueue(
        &self,
        queue: &mut dyn Queue,
        dispatch: &Dispatch,
        buffers: &Buffers,
    ) -> Result<()> {
        let queue = GpuQueue::of(queue)?;
        let (grid, block) =
            ([dispatch.grid[0], dispatch.grid[1], 1], [dispatch.block_threads(), 1, 1]);
        let launch = driver::LaunchConfig { grid, block, shared_bytes: 0 };
        dispatch.for_each_launch(buffers, queue.staging.fault_address(), |arguments| {
            queue.launches += 1;
            // SAFETY: the plan wrote the kernel's struct, and the caller keeps all that it points to.
            unsafe { queue.streams.compute().launch(self, launch, arguments) }
        })
    }
}

impl Drop for GpuQueue {
    fn drop(&mut self) {
        // Work that is still under way keeps the staging memory, the graphs and the handles.
        self.streams.abandon();
        self.streams.device().drop_when_unstalled(Box::new(mem::take(&mut self.handles)));
    }
}
