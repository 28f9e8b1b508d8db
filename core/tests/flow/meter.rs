//! The portable device, counting the work that it is given.

#![allow(unsafe_code, reason = "it passes launches and copies on")]

use std::{
    any::Any,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use pumice_core::{
    Interrupt, Result,
    compiled::Store,
    device::{Buffers, Capabilities, Device, Kernel, Launch, Layouts, Preparation, Queue, Step},
    memory::{Address, Arena, Buffer},
    portable,
    primitive::Primitive,
};

#[derive(Default)]
pub struct Counts {
    /// What copies and launches have written.
    pub bytes: AtomicUsize,
    /// The launches that have been planned.
    pub launches: AtomicUsize,
    /// How often a recording has been asked for again.
    pub replays: AtomicUsize,
}

/// It claims to overlap steps and to record, and panics if a recording would have been replayed on other memory.
pub struct Meter(pub Arc<Arena>, pub Arc<Counts>);

impl Device for Meter {
    fn name(&self) -> &str {
        "meter"
    }

    fn arena(&self) -> &Arc<Arena> {
        &self.0
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::HALF_VALUES | Capabilities::RECORDING
    }

    fn overlaps_steps(&self) -> bool {
        true
    }

    fn begin<'a>(&'a self, _: Option<&'a dyn Store>) -> Box<dyn Preparation + 'a> {
        Box::new(|step: &Step| {
            let updates = if *step.primitive == Primitive::Append { 1 } else { 2 };
            let updates = step.primitive.is_update().then_some(updates);
            let kernel = MeteredKernel(portable::kernel(step), self.1.clone(), updates);
            Ok(Some(Arc::new(kernel) as Arc<dyn Kernel>))
        })
    }

    fn open_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(MeteredQueue { counts: self.1.clone(), ..MeteredQueue::default() }))
    }
}

/// The last field is the operand that it writes, if it can work in place.
struct MeteredKernel(Arc<dyn Kernel>, Arc<Counts>, Option<usize>);

impl Kernel for MeteredKernel {
    fn plan(self: Arc<Self>, layouts: &Layouts) -> Result<Box<dyn Launch>> {
        self.1.launches.fetch_add(1, Relaxed);
        Ok(Box::new(MeteredLaunch {
            launch: self.0.clone().plan(layouts)?,
            bytes: layouts.outputs[0].dense_bytes(),
            bytes_in_place: self.2.map(|updates| layouts.operands[updates].dense_bytes()),
        }))
    }
}

struct MeteredLaunch {
    launch: Box<dyn Launch>,
    bytes: usize,
    bytes_in_place: Option<usize>,
}

impl Launch for MeteredLaunch {
    fn name(&self) -> &str {
        self.launch.name()
    }

    fn workspace_bytes(&self) -> usize {
        self.launch.workspace_bytes()
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        self.launch.may_overwrite(operand)
    }

    unsafe fn enqueue(&self, queue: &mut dyn Queue, buffers: &Buffers) -> Result<()> {
        let metered: &mut MeteredQueue = (queue as &mut dyn Any).downcast_mut().unwrap();
        let is_in_place = |_: &usize| buffers.operands[0].address() == buffers.outputs[0].address();
        let bytes = self.bytes_in_place.filter(is_in_place).unwrap_or(self.bytes);
        metered.counts.bytes.fetch_add(bytes, Relaxed);
        let used = buffers.operands.iter().chain(buffers.outputs).filter(|it| !it.is_empty());
        metered.addresses.extend(used.map(|buffer| buffer.address()));
        // SAFETY: the caller's promise.
        unsafe { self.launch.enqueue(queue, buffers) }
    }
}

#[derive(Default)]
struct MeteredQueue {
    counts: Arc<Counts>,
    addresses: Vec<Address>,
    recordings: HashMap<u64, Vec<Address>>,
}

impl Queue for MeteredQueue {
    unsafe fn copy(&mut self, from: Buffer, to: Buffer, _: &Interrupt) -> Result<()> {
        self.counts.bytes.fetch_add(from.len(), Relaxed);
        to.copy_from(from);
        Ok(())
    }

    fn wait(&mut self, _: &Interrupt) -> Result<()> {
        Ok(())
    }

    unsafe fn replay(
        &mut self,
        key: u64,
        enqueue: &mut dyn FnMut(&mut dyn Queue) -> Result<()>,
        _: &Interrupt,
    ) -> Result<()> {
        self.addresses.clear();
        enqueue(self)?;
        self.counts.replays.fetch_add(self.recordings.contains_key(&key).into(), Relaxed);
        let recorded = self.recordings.entry(key).or_insert_with(|| self.addresses.clone());
        assert_eq!(*recorded, self.addresses, "one key stands for launches on two sets of buffers");
        Ok(())
    }

    fn forget_recordings(&mut self) {
        self.recordings.clear();
    }
}
