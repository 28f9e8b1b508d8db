//! Launches and copies, recorded in command buffers with the barriers between them.

use std::ops::Range;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use pumice_core::{Result, device::Buffers, memory::Buffer};

use super::{
    driver::{Driver, call},
    hazards::Hazards,
};
use crate::device::gpu::launch::Dispatch;

/// The multiplications of one submission for each compute unit: an eighth of a second at an APU's
/// peak. The shortest watchdog, amdgpu's, resets a GPU after two seconds.
const UNIT_WORK: usize = 1 << 34;
/// What copying a byte is taken to cost, in multiplications.
const BYTE_WORK: usize = 32;

/// Command buffers that are each submitted alone, in order. Each ends with a barrier for all that follows.
pub struct Commands {
    driver: &'static Driver,
    pool: vk::CommandPool,
    usage: vk::CommandBufferUsageFlags,
    buffers: Vec<vk::CommandBuffer>,
    /// How many of those are recorded. The next may be open.
    pub ended: usize,
    /// Of the last command, if one is open.
    stage: Option<Stage>,
    hazards: Hazards,
    /// What the open one may yet take, and what a new one may.
    work_left: usize,
    most_work: usize,
}

impl Commands {
    pub fn new(driver: &'static Driver, compute_units: usize, is_replayed: bool) -> Result<Self> {
        use vk::CommandBufferUsageFlags as Usage;
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(driver.queue_family);
        Ok(Self {
            driver,
            // SAFETY: the description is whole.
            pool: unsafe { call!(driver, create_command_pool(&info, None)) }?,
            usage: if is_replayed { Usage::SIMULTANEOUS_USE } else { Usage::ONE_TIME_SUBMIT },
            buffers: Vec::new(),
            ended: 0,
            stage: None,
            hazards: Hazards::new(),
            work_left: 0,
            most_work: UNIT_WORK * compute_units,
        })
    }

    pub fn recorded(&self) -> &[vk::CommandBuffer] {
        &self.buffers[..self.ended]
    }

    pub fn is_empty(&self) -> bool {
        self.ended == 0 && self.stage.is_none()
    }

    /// The columns of blocks that one command may launch, so that a long launch can span several
    /// command buffers.
    pub fn longest_part(&self, dispatch: &Dispatch) -> u32 {
        let longest = self.driver.adapter.properties.limits.max_compute_work_group_count[0];
        (self.most_work / column_work(dispatch)).clamp(1, longest as usize) as u32
    }

    /// Records so many `columns` of a launch, whose arguments are at an `offset` in the buffer of a
    /// descriptor `set`.
    ///
    /// # Safety
    ///
    /// `pipeline` must be that of `dispatch`, and the columns must be within its grid.
    pub unsafe fn dispatch(
        &mut self,
        (pipeline, dispatch, columns): (vk::Pipeline, &Dispatch, u32),
        (set, offset): (vk::DescriptorSet, u32),
        buffers: &Buffers,
    ) -> Result<()> {
        let (point, layout) = (vk::PipelineBindPoint::COMPUTE, self.driver.pipeline_layout);
        let work = column_work(dispatch).saturating_mul(columns as usize);
        let written = [buffers.outputs, &[buffers.workspace]];
        // SAFETY: the caller's promise, and the command buffer is open.
        self.record(Stage::COMPUTE_SHADER, work, buffers.operands, &written, &|raw, into| unsafe {
            raw.cmd_bind_pipeline(into, point, pipeline);
            raw.cmd_bind_descriptor_sets(into, point, layout, 0, &[set], &[offset]);
            raw.cmd_dispatch(into, columns, dispatch.grid[1], 1);
        })
    }

    /// Records a copy between two `buffers`, which lie at these `places`.
    pub fn copy(
        &mut self,
        [from, to]: [Buffer; 2],
        places: [(vk::Buffer, usize); 2],
    ) -> Result<()> {
        let [(source, src_offset), (target, dst_offset)] =
            places.map(|(buffer, offset)| (buffer, offset as u64));
        let range = vk::BufferCopy { src_offset, dst_offset, size: from.len() as u64 };
        self.record(Stage::TRANSFER, from.len() * BYTE_WORK, &[from], &[&[to]], &|raw, into| {
            // SAFETY: the command buffer is open, and both ranges lie in their buffers.
            unsafe { raw.cmd_copy_buffer(into, source, target, &[range]) }
        })
    }

    /// Records that a `buffer` passes from one queue family to another.
    pub fn hand_over(&mut self, buffer: vk::Buffer, [from, to]: [u32; 2]) -> Result<()> {
        let transfer = vk::BufferMemoryBarrier::default().buffer(buffer).size(vk::WHOLE_SIZE);
        let transfer = transfer.src_queue_family_index(from).dst_queue_family_index(to);
        let (all, transfer) =
            (Stage::ALL_COMMANDS, [transfer.dst_access_mask(Access::MEMORY_READ)]);
        // SAFETY: the command buffer is open.
        self.record(Stage::COMPUTE_SHADER, 0, &[], &[], &|raw, into| unsafe {
            raw.cmd_pipeline_barrier(into, all, all, Default::default(), &[], &transfer, &[]);
        })
    }

    /// Records a reading of the clock, once all that came before is done.
    ///
    /// # Safety
    ///
    /// `clock` must have such a `query` for timestamps.
    pub unsafe fn timestamp(&mut self, clock: vk::QueryPool, query: u32) -> Result<()> {
        // SAFETY: the caller's promise, and the command buffer is open.
        self.record(Stage::COMPUTE_SHADER, 0, &[], &[], &|raw, into| unsafe {
            raw.cmd_reset_query_pool(into, clock, query, 1);
            raw.cmd_write_timestamp(into, Stage::BOTTOM_OF_PIPE, clock, query);
        })
    }

    /// Ends any open command buffer, and gives those that are recorded from number `first` on.
    pub fn end(&mut self, first: usize) -> Result<Range<usize>> {
        if let Some(stage) = self.stage.take() {
            let (open, all) = (self.buffers[self.ended], Stage::COMPUTE_SHADER | Stage::TRANSFER);
            // SAFETY: the command buffer is open.
            self.driver.call("end_command_buffer", |raw| unsafe {
                barrier(raw, open, [stage, all | Stage::HOST]);
                raw.end_command_buffer(open)
            })?;
            self.ended += 1;
        }
        Ok(first..self.ended)
    }

    /// Forgets all commands.
    ///
    /// # Safety
    ///
    /// The GPU must be done with them.
    pub unsafe fn clear(&mut self) -> Result<()> {
        (self.ended, self.stage) = (0, None);
        // SAFETY: the caller's promise.
        unsafe { call!(self.driver, reset_command_pool(self.pool, Default::default())) }
    }

    fn record(
        &mut self,
        stage: Stage,
        work: usize,
        read: &[Buffer],
        written: &[&[Buffer]],
        command: &dyn Fn(&ash::Device, vk::CommandBuffer),
    ) -> Result<()> {
        if work > self.work_left {
            self.end(0)?;
        }
        let last = match self.stage.replace(stage) {
            Some(last) => last,
            None => self.begin().map(|()| stage).inspect_err(|_| self.stage = None)?,
        };
        // A barrier within one stage covers only that, so a change of stage has one for both.
        if last != stage {
            self.hazards.clear();
        }
        let must_wait = self.hazards.add(read, written) || last != stage;
        self.work_left = self.work_left.saturating_sub(work);
        let open = self.buffers[self.ended];
        self.driver.call("recording a command", |raw| {
            if must_wait {
                // SAFETY: the command buffer is open.
                unsafe { barrier(raw, open, [last, last | stage]) };
            }
            command(raw, open);
            Ok(())
        })
    }

    fn begin(&mut self) -> Result<()> {
        if self.ended == self.buffers.len() {
            let info = vk::CommandBufferAllocateInfo::default().command_pool(self.pool);
            // SAFETY: the pool is this one's.
            let new = unsafe {
                call!(self.driver, allocate_command_buffers(&info.command_buffer_count(1)))
            };
            self.buffers.extend(new?);
        }
        self.hazards.clear();
        self.work_left = self.most_work;
        let info = vk::CommandBufferBeginInfo::default().flags(self.usage);
        // SAFETY: the command buffer is new, or has been reset with its pool.
        unsafe { call!(self.driver, begin_command_buffer(self.buffers[self.ended], &info)) }
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        let pool = self.pool;
        // SAFETY: the pool is this one's alone, and whoever submitted its commands has waited or abandoned them.
        self.driver.destroy(move |raw| unsafe { raw.destroy_command_pool(pool, None) });
    }
}

fn column_work(dispatch: &Dispatch) -> usize {
    dispatch.block_work.saturating_mul(dispatch.grid[1] as usize).max(1)
}

/// Has the stages that come `after` wait for those `before`, and see what they wrote.
///
/// # Safety
///
/// `open` must be an open command buffer of `raw`.
unsafe fn barrier(raw: &ash::Device, open: vk::CommandBuffer, [before, after]: [Stage; 2]) {
    let accesses = |stages: Stage| {
        let all = [
            (Stage::COMPUTE_SHADER, Access::SHADER_READ | Access::SHADER_WRITE),
            (Stage::TRANSFER, Access::TRANSFER_READ | Access::TRANSFER_WRITE),
            (Stage::HOST, Access::HOST_READ),
        ];
        let used = all.into_iter().filter(|(stage, _)| stages.contains(*stage));
        used.fold(Access::empty(), |all, (_, access)| all | access)
    };
    let written = accesses(before) & (Access::SHADER_WRITE | Access::TRANSFER_WRITE);
    let memory =
        vk::MemoryBarrier::default().src_access_mask(written).dst_access_mask(accesses(after));
    // SAFETY: the caller's promise.
    unsafe {
        raw.cmd_pipeline_barrier(open, before, after, Default::default(), &[memory], &[], &[])
    };
}
