//! The streams of one queue, and the order between them.

#![allow(unsafe_code)]

use std::mem;

use pumice_core::{Interrupt, Result, ensure, memory::Buffer};

use crate::device::gpu::{
    hip::{
        GpuOptions,
        driver::{Device, Event, Stream},
    },
    queue::Transport,
};

pub struct Streams {
    compute: Stream,
    /// Only if `compute` is the caller's: marks where our work ends among that of others.
    end: Option<Event>,
    /// For copies to and from the host, and the event that ties them to `compute`.
    copies: Option<(Stream, Event)>,
    /// Whether anything was enqueued since the last wait.
    is_busy: bool,
}

impl Streams {
    pub fn new(device: Device, options: &GpuOptions) -> Result<Self> {
        let copies = || -> Result<_> { Ok((Stream::new(device)?, Event::new(device)?)) };
        Ok(Self {
            compute: options.stream.map_or_else(|| Stream::new(device), |it| Ok(it.on(device)))?,
            end: options.stream.map(|_| Event::new(device)).transpose()?,
            copies: options.separate_copies.then(copies).transpose()?,
            is_busy: false,
        })
    }

    pub fn device(&self) -> Device {
        self.compute.device()
    }

    /// The stream for launches.
    pub fn compute(&mut self) -> &Stream {
        self.is_busy = true;
        &self.compute
    }

    /// Puts `other` in the place of the stream for launches, and that in its place.
    pub fn exchange(&mut self, other: &mut Stream) {
        mem::swap(&mut self.compute, other);
    }

    /// Whether launches go into a graph, be it ours or the caller's.
    pub fn compute_is_capturing(&self) -> Result<bool> {
        self.compute.is_capturing()
    }

    /// Whether the caller is capturing the stream that it lent.
    pub fn is_captured(&self) -> Result<bool> {
        Ok(self.end.is_some() && self.compute.is_capturing()?)
    }

    /// Has `enqueue` start a copy to or from the host, in order with the launches.
    fn with_host(
        &mut self,
        interrupt: &Interrupt,
        enqueue: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        self.check_not_captured()?;
        self.is_busy = true;
        let Some((copies, event)) = &self.copies else { return enqueue(&self.compute) };
        self.compute.record(event)?;
        copies.wait_for(event)?;
        enqueue(copies)?;
        let joined = copies.record(event).and_then(|()| self.compute.wait_for(event));
        // Waiting for the launches will not cover this copy, so it must end now.
        joined.inspect_err(|_| _ = copies.synchronize(interrupt))
    }

    /// Has the device count as stalled until the work so far ends. False if there is no telling
    /// when that is, because it went into the caller's graph.
    pub fn abandon(&mut self) -> bool {
        if self.is_busy && self.is_captured() == Ok(true) {
            return false;
        }
        if self.is_busy {
            self.compute.abandon();
        }
        true
    }

    /// Asking the runtime for either would fail too, and ruin the caller's capture.
    fn check_not_captured(&self) -> Result<()> {
        ensure!(
            !self.is_captured()?,
            Unsupported,
            "the stream is being captured, so the host can neither exchange data with it nor wait \
             for it: bind all inputs and outputs on {}, and run once on these shapes beforehand",
            self.device()
        );
        Ok(())
    }
}

impl Transport for Streams {
    unsafe fn transfer(&mut self, from: Buffer, to: Buffer, interrupt: &Interrupt) -> Result<()> {
        let (source, target, bytes) = (from.address(), to.address(), from.len());
        // SAFETY: the caller's promise, and the stage is pinned.
        unsafe {
            match (from.is_on_host(), to.is_on_host()) {
                (true, _) => self.with_host(interrupt, |it| it.upload(target, source, bytes)),
                (_, true) => self.with_host(interrupt, |it| it.download(target, source, bytes)),
                _ => self.compute().copy(target, source, bytes),
            }
        }
    }

    fn wait(&mut self, interrupt: &Interrupt) -> Result<()> {
        if self.is_busy {
            self.check_not_captured()?;
            match &self.end {
                Some(end) => self.compute.catch_up(end, interrupt)?,
                None => self.compute.synchronize(interrupt)?,
            }
            self.is_busy = false;
        }
        Ok(())
    }
}
