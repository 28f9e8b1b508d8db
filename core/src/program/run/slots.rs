//! The memory and the queues of one context.

use alloc::{boxed::Box, collections::BTreeMap, sync::Arc, vec, vec::Vec};

use hashbrown::HashMap;

use super::{
    binding::{Borrowed, CallerMemory},
    directory::Directory,
};
use crate::{
    ErrorKind, Interrupt, Result,
    device::Queue,
    graph::Value,
    heap,
    memory::{Allocation, Buffer, Purpose, Scratch},
    program::{
        plan::{BlockName, Program},
        prepare::{MAX_DEVICES, Prepared},
    },
    tensor::{DType, Layout, Shape},
};

/// How many arrangements of the segments' slots are told apart before all recordings are dropped.
const MAX_ARRANGEMENTS: usize = 1 << 12;

/// A dense value that outlives the stage that made it. Its memory is kept for the next run.
pub struct Slot {
    pub layout: Layout,
    /// Whether each device has the current elements.
    pub is_current: [bool; MAX_DEVICES],
    /// The caller's memory that stands in for one device's copy.
    pub borrowed: Option<Borrowed>,
    /// The number of its directory, and of its blocks on the devices.
    storage: usize,
    /// The number of the last run that has used it.
    run: usize,
}

impl Slot {
    fn define(&mut self, layout: &Layout, device: usize, run: usize) {
        self.layout.clone_from(layout);
        self.run = run;
        self.is_current = core::array::from_fn(|other| other == device);
        self.borrowed = None;
    }
}

/// Every allocation of a context. They only grow, so a repeated run asks the arenas for nothing.
pub struct Memory {
    slots: Vec<Option<Box<Slot>>>,
    /// Each device's activation block, and then each slot's memory on each device.
    blocks: Vec<Scratch>,
    /// Empty but for the slots that hold sequences.
    directories: Vec<Directory>,
    /// Whether some slots have one another's storage.
    has_exchanged: bool,
    /// The number of the current run.
    run: usize,
    /// For each block, a number that no other has had, and that changes when it moves.
    versions: Vec<usize>,
    next_version: usize,
    /// A number for each list of versions and lent addresses that a recorded segment has run on.
    arrangements: HashMap<Vec<usize>, usize>,
    /// Reused for looking one up.
    arrangement: Vec<usize>,
    host: usize,
    /// The plan whose literals each device's activation block holds.
    pub literals_of: [Option<usize>; MAX_DEVICES],
}

impl Memory {
    /// A bound on the heap that [`Self::new`] takes, and that it takes to provide all the blocks.
    pub fn heap_bytes(program: &Prepared) -> usize {
        let blocks = program.devices.len() * 4 * size_of::<(Scratch, usize)>();
        program.value_count * (size_of::<(Slot, Directory, usize, usize)>() + blocks)
    }

    pub fn new(program: &Prepared) -> Self {
        let (mut crossing, mut storages) = (vec![false; program.value_count], 0);
        program.root.mark_crossing(&mut crossing);
        let mut new_slot = || {
            storages += 1;
            let (layout, is_current) = (Layout::dense(DType::U8, Shape::default()), [false; _]);
            Box::new(Slot { layout, is_current, borrowed: None, storage: storages, run: 0 })
        };
        let slots = crossing.into_iter().map(|crosses| crosses.then(&mut new_slot)).collect();
        let devices = program.devices.iter().cycle().take((storages + 1) * program.devices.len());
        let empty = devices.map(|device| Scratch::new(device.arena().empty(Purpose::Activations)));
        let blocks: Vec<_> = empty.collect();
        Self {
            slots,
            versions: (0..blocks.len()).collect(),
            next_version: blocks.len(),
            blocks,
            directories: (0..=storages).map(|_| Directory::default()).collect(),
            has_exchanged: false,
            run: 0,
            arrangements: HashMap::new(),
            arrangement: Vec::new(),
            host: program.host(),
            literals_of: Default::default(),
        }
    }

    pub fn slot(&self, value: Value) -> &Slot {
        self.slots[value.index()].as_deref().expect("a value that crosses stages has a slot")
    }

    pub fn slot_mut(&mut self, value: Value) -> &mut Slot {
        self.slots[value.index()].as_deref_mut().expect("a value that crosses stages has a slot")
    }

    /// Notes that `value` is about to be written on `device`, and is stale everywhere else.
    pub fn define(&mut self, value: Value, layout: &Layout, device: usize) {
        self.directory_mut(value).clear();
        let run = self.run;
        self.slot_mut(value).define(layout, device, run);
    }

    /// As [`Self::define`], for the bytes that the directory of `sequence` lists.
    pub fn define_sequence(&mut self, sequence: Value, device: usize) -> Result<()> {
        let layout = Layout::dense(DType::U8, Shape::new(&[self.directory(sequence).end()])?);
        let run = self.run;
        self.slot_mut(sequence).define(&layout, device, run);
        Ok(())
    }

    pub fn directory(&self, value: Value) -> &Directory {
        &self.directories[self.slot(value).storage]
    }

    pub fn directory_mut(&mut self, value: Value) -> &mut Directory {
        let storage = self.slot(value).storage;
        &mut self.directories[storage]
    }

    /// Has two slots trade their values, and the memory that those are in.
    pub fn exchange(&mut self, a: Value, b: Value) {
        self.slots.swap(a.index(), b.index());
        self.has_exchanged = true;
    }

    /// Gives each slot its own memory back, so that a repeated run finds every block large enough.
    /// Only the slots of the `inputs` may hold anything for the new run.
    pub fn begin_run(&mut self, inputs: &[Value]) {
        let run = self.run.wrapping_add(1);
        self.run = run;
        inputs.iter().for_each(|&input| self.slot_mut(input).run = run);
        if core::mem::take(&mut self.has_exchanged) {
            self.slots.iter_mut().flatten().zip(1..).for_each(|(slot, own)| slot.storage = own);
        }
    }

    /// A key that stands for plan number `plan`, as far as any `wanted` outputs need it, on the memory
    /// that the slots of `values` have now on `device`. A recording thus outlasts the moving of slots
    /// that it does not use.
    pub fn recording_key(
        &mut self,
        (plan, wanted): (usize, Option<&[usize]>),
        (values, device): (impl Iterator<Item = Value>, usize),
        caller: CallerMemory,
        queues: &mut Queues,
        interrupt: &Interrupt,
    ) -> Result<u64> {
        let mut places = core::mem::take(&mut self.arrangement);
        places.clear();
        for value in values {
            places.extend(match self.slot(value).borrowed.filter(|it| it.device == device) {
                Some(lent) => [usize::MAX, caller.buffer(lent.argument).address().0],
                None => [self.versions[self.position(BlockName::slot(value, device))], 0],
            });
        }
        places.extend(wanted.into_iter().flat_map(|wanted| wanted.iter().chain([&usize::MAX])));
        self.arrangement = places;
        let key = |number: usize| plan as u64 * MAX_ARRANGEMENTS as u64 + number as u64;
        if let Some(&number) = self.arrangements.get(&self.arrangement) {
            return Ok(key(number));
        }
        if self.arrangements.len() == MAX_ARRANGEMENTS {
            queues.wait(interrupt)?;
            queues.forget_recordings();
            self.arrangements.clear();
        }
        heap::ensure_room(size_of_val(&self.arrangement[..]))?;
        let number = self.arrangements.len();
        self.arrangements.insert(self.arrangement.clone(), number);
        Ok(key(number))
    }

    /// A device that has the current elements of `value`.
    pub fn home(&self, value: Value) -> usize {
        self.slot(value).is_current.iter().position(|&is_current| is_current).unwrap_or(self.host)
    }

    pub fn block(&self, name: BlockName) -> Buffer<'_> {
        self.blocks[self.position(name)].buffer()
    }

    /// The elements of `value` on `device`.
    pub fn elements<'a>(
        &'a self,
        value: Value,
        device: usize,
        caller: CallerMemory<'a>,
    ) -> Buffer<'a> {
        let slot = self.slot(value);
        let memory = match slot.borrowed {
            Some(borrowed) if borrowed.device == device => caller.buffer(borrowed.argument),
            _ => self.block(BlockName::slot(value, device)),
        };
        memory.part(0, slot.layout.dense_bytes())
    }

    /// Makes each block at least as long as is asked. If any must grow, all lose their contents. They
    /// take no slack unless `still_to_come` bytes more fit the limit.
    pub fn provide(
        &mut self,
        demands: impl Iterator<Item = (BlockName, usize)> + Clone,
        still_to_come: usize,
        queues: &mut Queues,
        interrupt: &Interrupt,
    ) -> Result<()> {
        match self.grow(demands.clone(), still_to_come, queues, interrupt) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.free_unused(queues, interrupt)?;
                self.grow(demands, still_to_come, queues, interrupt)
            }
            outcome => outcome,
        }
    }

    /// Frees the slots that this run has not used. They may be those of a branch that only other
    /// shapes take, for which the predicted peak has no room.
    fn free_unused(&mut self, queues: &mut Queues, interrupt: &Interrupt) -> Result<()> {
        queues.wait(interrupt)?;
        for at in 0..self.slots.len() {
            let Some(slot) = self.slots[at].as_ref().filter(|slot| slot.run != self.run) else {
                continue;
            };
            let first = slot.storage * (self.host + 1);
            for position in first..=first + self.host {
                self.blocks[position].get_mut().clear();
                self.note_move(position, queues);
            }
        }
        Ok(())
    }

    fn grow(
        &mut self,
        demands: impl Iterator<Item = (BlockName, usize)> + Clone,
        still_to_come: usize,
        queues: &mut Queues,
        interrupt: &Interrupt,
    ) -> Result<()> {
        if demands.clone().all(|(name, bytes)| self.block(name).len() >= bytes) {
            return Ok(());
        }
        // No work refers to a block that is still empty.
        if demands.clone().any(|(name, _)| !self.block(name).is_empty()) {
            self.literals_of = Default::default();
            queues.wait(interrupt)?;
        }
        // Only the blocks that are asked for are visited, since each of many segments comes here.
        heap::ensure_room(demands.clone().count() * 24 * size_of::<usize>())?;
        let mut wanted = BTreeMap::new();
        wanted.extend(demands.map(|(name, bytes)| (self.position(name), bytes)));
        let extent = |block: &Scratch| (block.buffer().address(), block.buffer().len());
        let before: Vec<_> = wanted.keys().map(|&at| (at, extent(&self.blocks[at]))).collect();
        let (mut rest, mut passed) = (self.blocks.iter_mut(), 0);
        let blocks = wanted.into_iter().filter_map(|(position, bytes)| {
            let skipped = position - core::mem::replace(&mut passed, position + 1);
            Some((rest.nth(skipped)?.get_mut(), bytes))
        });
        let outcome = Allocation::regrow_together(&mut blocks.collect::<Vec<_>>(), still_to_come);
        for (position, earlier) in before {
            if earlier.1 > 0 && extent(&self.blocks[position]) != earlier {
                self.note_move(position, queues);
            }
        }
        outcome
    }

    /// Makes a block at least `bytes` long, keeping its first `kept` bytes.
    pub fn extend(
        &mut self,
        name: BlockName,
        bytes: usize,
        kept: usize,
        program: &Prepared,
        queues: &mut Queues,
        interrupt: &Interrupt,
    ) -> Result<()> {
        if self.block(name).len() < bytes {
            let arena = program.devices[name.device].arena();
            let grow = |bytes| arena.allocate_within(bytes, Purpose::Activations, usize::MAX);
            let larger = Scratch::new(grow(bytes.max(2 * kept)).or_else(|_| grow(bytes))?);
            let [from, to] =
                [self.block(name), larger.buffer()].map(|block| (block.part(0, kept), name.device));
            let copied = queues.copy(from, to, interrupt);
            let position = self.position(name);
            let smaller = core::mem::replace(&mut self.blocks[position], larger);
            let waited = queues.wait(interrupt);
            self.note_move(position, queues);
            if queues.stuck.is_some() {
                queues.of(0).keep_until_idle(Box::new(smaller));
            }
            waited.and(copied)?;
        }
        Ok(())
    }

    /// Gives all memory back: at once, or if the device is stuck and may still use it and the
    /// program's kernels and weights, when its work ends.
    pub fn release(&mut self, program: &Arc<Program>, queues: &mut Queues) {
        if queues.stuck.is_none() {
            // Nobody is left to hear of an error.
            let _ = queues.wait(&Interrupt::default());
        }
        if queues.stuck.is_some() {
            let held = core::mem::replace(self, Self::new(&program.prepared));
            queues.of(0).keep_until_idle(Box::new((held.blocks, program.clone())));
        }
        queues.forget_recordings();
        self.arrangements.clear();
        self.literals_of = Default::default();
        self.blocks.iter_mut().for_each(|block| block.get_mut().clear());
        self.directories.fill_with(Directory::default);
        self.slots.iter_mut().flatten().for_each(|slot| slot.is_current = Default::default());
    }

    /// Keeps the recordings that use the block at `position` from being repeated. All use the
    /// activations.
    fn note_move(&mut self, position: usize, queues: &mut Queues) {
        self.versions[position] = self.next_version;
        self.next_version += 1;
        if position <= self.host {
            queues.forget_recordings();
        }
    }

    fn position(&self, name: BlockName) -> usize {
        name.value.map_or(0, |value| self.slot(value).storage) * (self.host + 1) + name.device
    }
}

/// A context's queue on each device.
pub struct Queues {
    all: Vec<Box<dyn Queue>>,
    /// Why the last wait gave up with work outstanding, if it did.
    pub stuck: Option<crate::Error>,
}

impl Queues {
    pub fn open(program: &Prepared) -> Result<Self> {
        let queues = program.devices.iter().map(|device| device.open_queue());
        Ok(Self { all: queues.collect::<Result<_>>()?, stuck: None })
    }

    pub fn of(&mut self, device: usize) -> &mut dyn Queue {
        &mut *self.all[device]
    }

    /// Copies from one device to another or the same. The accelerator, which comes first, drives a
    /// copy between it and the host.
    #[allow(unsafe_code)]
    pub fn copy(
        &mut self,
        (from, from_device): (Buffer, usize),
        (to, to_device): (Buffer, usize),
        interrupt: &Interrupt,
    ) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        let device = from_device.min(to_device);
        let (is_host, queue) = (device + 1 == self.all.len(), self.of(device));
        // SAFETY: a context's blocks move or go only when its queues are idle, and the caller's
        // memory is waited for before its borrow ends, unless the caller has promised to keep it.
        let mut copy = |from, to| unsafe { queue.copy(from, to, interrupt) };
        // The host's copies are done on this thread.
        if is_host {
            for piece in interrupt.pieces(0..from.len(), 1) {
                let [from, to] = [from, to].map(|side| side.part(piece.start, piece.len()));
                copy(from, to)?;
            }
            return interrupt.outcome();
        }
        let outcome = copy(from, to);
        // A copy waits too, and may have given up.
        if let Some(error) = outcome.as_ref().err().filter(|it| it.kind() == ErrorKind::Deadline) {
            self.stuck = Some(error.clone());
        }
        outcome
    }

    fn forget_recordings(&mut self) {
        self.all.iter_mut().for_each(|queue| queue.forget_recordings());
    }

    pub fn wait(&mut self, interrupt: &Interrupt) -> Result<()> {
        let outcome = self.all.iter_mut().try_for_each(|queue| queue.wait(interrupt));
        self.stuck = outcome.clone().err().filter(|error| error.kind() != ErrorKind::BadInput);
        outcome
    }
}
