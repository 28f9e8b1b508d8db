//! Queues of work for a GPU.

use std::ptr;

use pumice_core::{Interrupt, Result, memory::Address};

use super::{
    Device, Event,
    api::{self, Handle, StreamHandle},
    resource::Resource,
};
use crate::device::gpu::queue::wait;

/// A queue whose work runs in order, after the calls that enqueue it have returned.
///
/// Enqueuing is `unsafe` for that reason: memory must stay allocated, and free of conflicting use
/// by the host or other streams, until the work is done.
#[derive(Debug)]
pub struct Stream {
    pub(super) device: Device,
    pub(super) handle: StreamHandle,
    owned: bool,
}

impl Stream {
    /// A new stream, which does not synchronise with the application's default stream.
    pub fn new(device: Device) -> Result<Self> {
        let mut handle = Handle::default();
        // SAFETY: the pointer is to a local.
        unsafe { call!(device, stream_create(&mut handle, api::STREAM_NON_BLOCKING)) }?;
        Ok(Self { device, handle, owned: true })
    }

    /// The application's `hipStream_t` or `CUstream`, which is never destroyed here.
    ///
    /// # Safety
    ///
    /// `raw` must be a stream of `device` that outlives the result, or zero for the default one.
    pub unsafe fn borrowed(device: Device, raw: usize) -> Self {
        Self { device, handle: Handle(raw), owned: false }
    }

    /// The GPU that it feeds.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The `hipStream_t` or `CUstream`, for other libraries.
    pub fn raw(&self) -> usize {
        self.handle.0
    }

    /// Enqueues a copy from the host to the device.
    ///
    /// # Safety
    ///
    /// Both ranges must be valid until the copy is done.
    pub unsafe fn upload(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let from = ptr::with_exposed_provenance(from.0);
        // SAFETY: the caller's promise.
        unsafe { call!(self.device, upload(to.0, from, bytes, self.handle)) }
    }

    /// Enqueues a copy from the device to the host.
    ///
    /// Unless `to` is pinned, the runtime may block until the stream is idle, with no deadline.
    ///
    /// # Safety
    ///
    /// Both ranges must be valid until the copy is done.
    pub unsafe fn download(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let to = ptr::with_exposed_provenance_mut(to.0);
        // SAFETY: the caller's promise.
        unsafe { call!(self.device, download(to, from.0, bytes, self.handle)) }
    }

    /// Enqueues a copy within the device.
    ///
    /// # Safety
    ///
    /// The ranges must not overlap, and must be valid until the copy is done.
    pub unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { call!(self.device, copy(to.0, from.0, bytes, self.handle)) }
    }

    /// Makes `event` stand for all the work enqueued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        event.check_device(self.device)?;
        // SAFETY: both handles are alive.
        unsafe { call!(self.device, event_record(event.handle, self.handle)) }
    }

    /// Holds back later work until that for which `event` stands is done. The host does not wait.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        event.check_device(self.device)?;
        // SAFETY: both handles are alive.
        unsafe { call!(self.device, stream_wait_event(self.handle, event.handle, 0)) }
    }

    /// Whether all the work enqueued is done. Not for a stream that is being captured.
    pub fn is_idle(&self) -> Result<bool> {
        let entry = self.device.functions().stream_query;
        self.device.beside_captures(|| {
            // SAFETY: the handle is alive.
            self.device.ask(entry.name, api::NOT_READY, || unsafe { (entry.function)(self.handle) })
        })
    }

    /// Waits until all the work enqueued is done: eagerly for 2 ms, and then mostly asleep.
    ///
    /// If `interrupt` stops it, the work goes on, and the
    /// device [is stalled](Device::is_stalled) until that ends.
    pub fn synchronize(&self, interrupt: &Interrupt) -> Result<()> {
        wait::until(interrupt, || self.is_idle()).inspect_err(|_| self.abandon())
    }

    /// As [`Self::synchronize`], but not for work that others enqueue meanwhile. Records `event`.
    pub fn catch_up(&self, event: &Event, interrupt: &Interrupt) -> Result<()> {
        let waited =
            self.record(event).and_then(|()| wait::until(interrupt, || event.is_reached()));
        waited.inspect_err(|_| self.abandon())
    }

    /// Has the device count as stalled until the work enqueued so far ends.
    pub fn abandon(&self) {
        if self.device.check_alive().is_err() {
            return;
        }
        if self.owned || self.handle == Handle::default() {
            return self.device.note_late_work(self.mark().ok());
        }
        if self.is_idle() == Ok(true) {
            return;
        }
        // To query an event, HIP reads the stream that recorded it, which the application may have
        // destroyed by then. So the event is recorded on a stream of ours that follows this one.
        let follower = self.follower();
        self.device.note_late_work(follower.as_ref().ok().and_then(|(it, _)| it.mark().ok()));
    }

    /// A new stream that waits for the work enqueued so far, and the event that ties it to this one.
    fn follower(&self) -> Result<(Self, Event)> {
        let (follower, event) = (Self::new(self.device)?, Event::new(self.device)?);
        self.record(&event)?;
        follower.wait_for(&event).map(|()| (follower, event))
    }

    fn mark(&self) -> Result<api::EventHandle> {
        let event = std::mem::ManuallyDrop::new(Event::new(self.device)?);
        self.record(&event).map(|()| event.handle)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this value made the stream.
            unsafe { self.device.discard(Resource::Stream(self.handle)) }
        }
    }
}
