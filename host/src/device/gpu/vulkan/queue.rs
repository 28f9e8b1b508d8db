//! The queue of one run: what it submits at once, what it has recorded to replay, and their arguments.

use std::{any::Any, ops::Range, sync::Arc, time::Duration};

use ash::vk;
use pumice_core::{
    Interrupt, Result,
    device::{Buffers, Queue},
    error,
    memory::{Address, Budget, Buffer, Charge, Purpose},
};

use super::{
    commands::Commands,
    driver::{Driver, call},
    memory::{self, Allocation, Usage},
    pipelines::Pipeline,
};
use crate::device::gpu::{
    backend::TimedQueue,
    launch::{Dispatch, Function, MAX_ARGUMENT_WORDS},
    queue::{Enqueue, Recording, Recordings, STAGING_BYTES, Staging, Transport, wait},
};

/// The room for arguments. Its first part serves launches that are submitted at once, and is reused
/// after each wait. The rest is for recordings.
const ARGUMENT_BYTES: usize = 1 << 20;
const PASSING_BYTES: usize = ARGUMENT_BYTES / 4;
/// What a shader is shown from its offset on.
const WINDOW_BYTES: usize = size_of::<Part>() + 4 * MAX_ARGUMENT_WORDS;
/// The command buffers that may be submitted with no wait.
const MOST_SUBMISSIONS: usize = 256;
/// What one queue holds of the budget.
pub const QUEUE_BYTES: usize = STAGING_BYTES + ARGUMENT_BYTES;

/// That of `prelude.glsl`, which comes before a kernel's own arguments.
type Part = [u32; 2];

pub struct VulkanQueue {
    link: Link,
    staging: Staging,
    arguments: Arguments,
    compute_units: usize,
    wants_recordings: bool,
    recordings: Recordings<Commands>,
    /// What launches go into, while a segment is being recorded.
    recorder: Option<Commands>,
    /// The room that recordings have left for arguments.
    lasting: Range<usize>,
    /// What the arguments of the last segment took.
    segment_bytes: usize,
}

/// The commands that are submitted at once.
struct Link {
    driver: &'static Driver,
    commands: Commands,
    /// How many of them have been submitted, and the number of the last submission since a wait.
    submitted: usize,
    last: Option<u64>,
    /// The room that is left for their arguments.
    passing: Range<usize>,
    /// How far the GPU's addresses of the stage are from the host's.
    stage_shift: usize,
}

/// The uniform buffer that shaders find their arguments in, and the pool of queries that times them.
struct Arguments {
    driver: &'static Driver,
    memory: Allocation,
    pool: vk::DescriptorPool,
    set: vk::DescriptorSet,
    clock: vk::QueryPool,
    _charge: Charge,
}

impl Arguments {
    fn new(driver: &'static Driver, budget: &Arc<Budget>) -> Result<Self> {
        let _charge = budget.charge(ARGUMENT_BYTES, Purpose::Workspace)?;
        let memory = Allocation::new(driver, ARGUMENT_BYTES, Usage::Arguments)?;
        let (ty, buffer) = (vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC, memory.region.buffer);
        let (pool, set, clock) = Default::default();
        let mut new = Self { driver, memory, pool, set, clock, _charge };
        let (sizes, layouts) =
            ([vk::DescriptorPoolSize { ty, descriptor_count: 1 }], [driver.set_layout]);
        let window = [vk::DescriptorBufferInfo { buffer, offset: 0, range: WINDOW_BYTES as u64 }];
        // SAFETY: each description is whole, and names what was made before it.
        driver.call("making a descriptor set", |raw| unsafe {
            let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP);
            new.clock = raw.create_query_pool(&info.query_count(2), None)?;
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            new.pool = raw.create_descriptor_pool(&info, None)?;
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(new.pool);
            new.set = raw.allocate_descriptor_sets(&info.set_layouts(&layouts))?[0];
            let write = vk::WriteDescriptorSet::default().dst_set(new.set).descriptor_type(ty);
            raw.update_descriptor_sets(&[write.buffer_info(&window)], &[]);
            Ok(())
        })?;
        Ok(new)
    }

    fn size_of(&self, words: &[u32]) -> usize {
        let alignment = self.driver.adapter.properties.limits.min_uniform_buffer_offset_alignment;
        (size_of::<Part>() + size_of_val(words)).next_multiple_of(alignment.max(16) as usize)
    }

    /// Writes arguments at the start of `room` and takes that off it, if they fit. Gives their offset.
    fn place(&self, part: Part, words: &[u32], room: &mut Range<usize>) -> Option<u32> {
        let (offset, bytes) = (room.start, self.size_of(words));
        room.start += Some(bytes).filter(|&bytes| bytes <= room.len())?;
        // SAFETY: the memory is this one's, and no work under way reads what is still room.
        let all = unsafe { Buffer::from_raw(self.memory.on_host(), ARGUMENT_BYTES, true) };
        for (at, words) in [(offset, &part[..]), (offset + size_of::<Part>(), words)] {
            all.part(at, size_of_val(words))
                .copy_from(Buffer::from_slice(bytemuck::cast_slice(words)));
        }
        Some(offset as u32)
    }
}

impl Drop for Arguments {
    fn drop(&mut self) {
        let (pool, clock) = (self.pool, self.clock);
        // SAFETY: both are this one's alone, and the queue has abandoned any work that is left.
        self.driver.destroy(move |raw| unsafe {
            raw.destroy_descriptor_pool(pool, None);
            raw.destroy_query_pool(clock, None);
        });
    }
}

impl Link {
    fn is_idle(&self) -> bool {
        self.last.is_none() && self.commands.is_empty()
    }

    /// Submits all that has been enqueued, and then a `recording`.
    fn submit(&mut self, recording: &[vk::CommandBuffer]) -> Result<()> {
        let own = self.commands.end(self.submitted)?;
        self.submitted = own.end;
        for &commands in self.commands.recorded()[own].iter().chain(recording) {
            // SAFETY: whoever enqueued them keeps their memory until a wait, and so does the queue.
            self.last = Some(unsafe { self.driver.submit(commands) }?);
        }
        Ok(())
    }

    /// Has the device count as stalled until the work so far ends.
    fn abandon(&mut self) {
        // What fails to be submitted uses nothing.
        let _ = self.submit(&[]);
        self.last.iter().for_each(|&last| self.driver.abandon(last));
    }
}

impl Transport for Link {
    unsafe fn transfer(&mut self, from: Buffer, to: Buffer, _: &Interrupt) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        let place = |buffer: Buffer| {
            let shift = if buffer.is_on_host() { self.stage_shift } else { 0 };
            let address = Address(buffer.address().0.wrapping_add(shift));
            memory::find(self.driver, address, buffer.len()).map(|(it, offset)| (it.buffer, offset))
        };
        let places = [place(from)?, place(to)?];
        self.commands.copy([from, to], places)
    }

    fn wait(&mut self, interrupt: &Interrupt) -> Result<()> {
        if self.is_idle() {
            return Ok(());
        }
        self.submit(&[])?;
        if let Some(last) = self.last {
            let waited = wait::until(interrupt, || self.driver.has_reached(last));
            waited.inspect_err(|_| self.driver.abandon(last))?;
        }
        (self.submitted, self.last, self.passing) = (0, None, 0..PASSING_BYTES);
        // SAFETY: the last of them has ended.
        unsafe { self.commands.clear() }
    }
}

impl VulkanQueue {
    const LASTING: Range<usize> = PASSING_BYTES..ARGUMENT_BYTES - WINDOW_BYTES;

    pub fn new(
        driver: &'static Driver,
        compute_units: usize,
        wants_recordings: bool,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let staging = Staging::new(budget, |bytes| memory::shared(driver, bytes))?;
        let stage_shift = staging.memory().on_device.0.wrapping_sub(staging.memory().on_host.0);
        let (commands, passing) = (Commands::new(driver, compute_units, false)?, 0..PASSING_BYTES);
        Ok(Self {
            link: Link { driver, commands, submitted: 0, last: None, passing, stage_shift },
            staging,
            arguments: Arguments::new(driver, budget)?,
            compute_units,
            wants_recordings,
            recordings: Recordings::new(wants_recordings),
            recorder: None,
            lasting: Self::LASTING,
            segment_bytes: 0,
        })
    }

    fn drain(&mut self, interrupt: &Interrupt) -> Result<()> {
        self.staging.drain(&mut self.link, interrupt)
    }

    /// Where a launch's arguments now are. `None` if a recording has no room for them.
    fn place(&mut self, part: Part, words: &[u32], interrupt: &Interrupt) -> Result<Option<u32>> {
        self.segment_bytes += self.arguments.size_of(words);
        if self.recorder.is_some() {
            return Ok(self.arguments.place(part, words, &mut self.lasting));
        }
        if self.link.passing.len() < WINDOW_BYTES || self.link.commands.ended >= MOST_SUBMISSIONS {
            self.drain(interrupt)?;
        }
        Ok(self.arguments.place(part, words, &mut self.link.passing))
    }

    /// Enqueues a segment, and submits it.
    fn run(&mut self, enqueue: Enqueue) -> Result<()> {
        self.segment_bytes = 0;
        enqueue(self).and_then(|()| self.link.submit(&[]))
    }

    /// If the arguments do not fit, all earlier recordings make way.
    fn record(&mut self, enqueue: Enqueue, interrupt: &Interrupt) -> Result<Commands> {
        loop {
            let room = self.lasting.clone();
            self.recorder = Some(Commands::new(self.link.driver, self.compute_units, true)?);
            self.segment_bytes = 0;
            let (enqueued, recorder) = (enqueue(self), self.recorder.take());
            let mut commands = enqueued.map(|()| recorder.expect("it was set"))?;
            if self.segment_bytes <= room.len() {
                return commands.end(0).map(|_| commands);
            }
            assert!(room != Self::LASTING, "a segment is recorded only if it fits");
            self.drain(interrupt)?;
            self.forget_recordings();
        }
    }
}

impl Queue for VulkanQueue {
    unsafe fn copy(&mut self, from: Buffer, to: Buffer, interrupt: &Interrupt) -> Result<()> {
        let driver = self.link.driver;
        // On an APU the host reaches the GPU's memory itself.
        // SAFETY: the caller's promise; and the queue is idle when a mapping is used.
        unsafe {
            let direct = match (from.is_on_host(), to.is_on_host()) {
                (true, false) if self.link.is_idle() => {
                    memory::mapped(driver, to, false).map(|to| [from, to])
                }
                (false, true) => memory::mapped(driver, from, true).map(|from| [from, to]),
                _ => None,
            };
            self.staging.copy(&mut self.link, direct.unwrap_or([from, to]), interrupt)
        }
    }

    fn wait(&mut self, interrupt: &Interrupt) -> Result<()> {
        self.staging.wait(&mut self.link, interrupt)
    }

    unsafe fn replay(&mut self, key: u64, enqueue: Enqueue, interrupt: &Interrupt) -> Result<()> {
        if !self.wants_recordings {
            return self.run(enqueue);
        }
        let recording = match self.recordings.take(key) {
            Some(Recording::SeenOnce) => Recording::Captured(self.record(enqueue, interrupt)?),
            Some(settled) => settled,
            None => {
                self.recordings.make_room(|| self.staging.drain(&mut self.link, interrupt))?;
                self.run(enqueue)?;
                let fits = self.segment_bytes <= Self::LASTING.len();
                self.recordings
                    .put(key, if fits { Recording::SeenOnce } else { Recording::Refused });
                return Ok(());
            }
        };
        let started = match &recording {
            Recording::Captured(commands) => self.link.submit(commands.recorded()),
            _ => self.run(enqueue),
        };
        self.recordings.put(key, recording);
        started
    }

    /// The caller has waited, or given up and so left the device stalled.
    fn forget_recordings(&mut self) {
        self.recordings.clear();
        // Late work may still be reading its arguments.
        if self.link.is_idle() {
            self.lasting = Self::LASTING;
        }
    }

    fn keep_until_idle(&mut self, owner: Box<dyn Any + Send>) {
        self.link.abandon();
        self.link.driver.drop_when_unstalled(owner);
    }
}

impl TimedQueue for VulkanQueue {
    fn time(&mut self, enqueue: Enqueue) -> Result<Duration> {
        let (driver, clock, mut ticks) = (self.link.driver, self.arguments.clock, [0_u64; 2]);
        // SAFETY: the pool has two timestamps, and both are written before they are read.
        unsafe {
            self.link.commands.timestamp(clock, 0)?;
            let enqueued = enqueue(self).and_then(|()| self.link.commands.timestamp(clock, 1));
            enqueued.and(self.wait(&Interrupt::default()))?;
            call!(
                driver,
                get_query_pool_results(clock, 0, &mut ticks, vk::QueryResultFlags::TYPE_64)
            )?;
        }
        let period = f64::from(driver.adapter.properties.limits.timestamp_period);
        Ok(Duration::from_nanos((ticks[1].saturating_sub(ticks[0]) as f64 * period) as u64))
    }
}

impl Drop for VulkanQueue {
    fn drop(&mut self) {
        // Work that is still under way keeps all that the fields release.
        self.link.abandon();
    }
}

impl Function for Pipeline {
    unsafe fn enqueue(
        &self,
        queue: &mut dyn Queue,
        dispatch: &Dispatch,
        buffers: &Buffers,
    ) -> Result<()> {
        let queue: &mut dyn Any = queue;
        let queue = queue.downcast_mut::<VulkanQueue>();
        let queue = queue.ok_or_else(|| error!(DeviceUnavailable, "the queue is not Vulkan's"))?;
        let ([columns, rows], longest) =
            (dispatch.grid, queue.link.commands.longest_part(dispatch));
        dispatch.for_each_launch(buffers, queue.staging.fault_address(), |words| {
            for first in (0..columns).step_by(longest as usize) {
                let Some(offset) = queue.place([first, rows], words, buffers.interrupt)? else {
                    continue;
                };
                let commands = queue.recorder.as_mut().unwrap_or(&mut queue.link.commands);
                let part = (self.raw, dispatch, longest.min(columns - first));
                // SAFETY: the caller's promise.
                unsafe { commands.dispatch(part, (queue.arguments.set, offset), buffers) }?;
            }
            Ok(())
        })
    }
}
