//! An open GPU, which stays open for the rest of the process, and its one queue.
//!
//! Each submission raises a timeline semaphore by one, and that number stands for its end. Nothing here
//! waits for the GPU: what late work may still use is set aside until it ends.

use std::{
    any::Any,
    collections::BTreeMap,
    fmt, mem,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use ash::{khr, prelude::VkResult, vk};
use pumice_core::{Error, ErrorKind, Result, error};

use super::{
    Adapter,
    adapter::{DMA_BUF_EXTENSIONS, Features},
    half_dot,
    instance::{Instance, outcome},
};
use crate::system::{lock, process};

/// Calls a method of `ash::Device` that can fail.
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),*)) => {
        $driver.call(stringify!($function), |raw| raw.$function($($argument),*))
    };
}
pub(super) use call;

pub struct Driver {
    pub adapter: Adapter,
    pub raw: ash::Device,
    pub memory_types: Vec<vk::MemoryPropertyFlags>,
    pub queue_family: u32,
    /// Of every shader: its arguments, at a dynamic offset.
    pub set_layout: vk::DescriptorSetLayout,
    pub pipeline_layout: vk::PipelineLayout,
    /// All that has been allocated, by the address at which shaders find it.
    pub regions: Mutex<BTreeMap<usize, Region>>,
    pub instance: &'static Instance,
    timeline: vk::Semaphore,
    /// With the number of its last submission.
    queue: Mutex<(vk::Queue, u64)>,
    /// The last submission that somebody has given up waiting for.
    late: AtomicU64,
    set_aside: Mutex<Vec<Box<dyn Any + Send>>>,
    lost: OnceLock<Error>,
}

/// A buffer that has an allocation to itself.
#[derive(Clone, Copy)]
pub struct Region {
    pub buffer: vk::Buffer,
    pub bytes: usize,
    /// Where the host sees it, if it does.
    pub mapping: Option<usize>,
    /// Whether the host reads it through its caches.
    pub is_cached: bool,
}

impl Driver {
    /// Opens `adapter`, unless it is open. Call it within [`process::open_devices`].
    pub fn open(adapter: &Adapter) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&'static Driver>> = Mutex::new(Vec::new());
        let (instance, mut open) = (Instance::get()?, lock(&OPEN));
        if let Some(&known) = open.iter().find(|known| known.adapter.raw == adapter.raw) {
            return known.call("", |_| Ok(known));
        }
        let _within = process::enter_driver()?;
        // SAFETY: the adapter is the instance's, and has all that is asked of it.
        let created = outcome("vkCreateDevice", unsafe { Self::create(instance, adapter) });
        let driver =
            Box::leak(Box::new(created.map_err(|why| error!(DeviceUnavailable, "{why}"))?));
        // The driver may have started a compiler, which has handlers of its own.
        process::leave_driver_at_exit();
        open.push(driver);
        Ok(driver)
    }

    unsafe fn create(instance: &'static Instance, adapter: &Adapter) -> VkResult<Self> {
        let mut features = Features::default();
        features.needed().into_iter().for_each(|(_, flag)| *flag = vk::TRUE);
        let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
        let for_matrices = (!adapter.fragments.is_empty()).then_some(khr::cooperative_matrix::NAME);
        let for_frames = DMA_BUF_EXTENSIONS.into_iter().filter(|_| adapter.imports_dma_bufs);
        let mut dots = half_dot::Features::new(vk::TRUE);
        let for_dots = adapter.has_half_dot.then_some(half_dot::EXTENSION);
        let extensions = for_frames.chain(for_matrices).chain(for_dots);
        let extensions: Vec<_> = extensions.map(|name| name.as_ptr()).collect();
        let stage = vk::ShaderStageFlags::COMPUTE;
        let binding =
            vk::DescriptorSetLayoutBinding::default().stage_flags(stage).descriptor_count(1);
        let bindings = [binding.descriptor_type(vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC)];
        // SAFETY: the caller's promise, and each description is whole.
        unsafe {
            // A queue that does no graphics runs beside the desktop's, and has a longer watchdog.
            let families = instance.raw.get_physical_device_queue_family_properties(adapter.raw);
            let computing = (0..)
                .zip(families)
                .filter(|(_, it)| it.queue_flags.contains(vk::QueueFlags::COMPUTE));
            let family =
                computing.min_by_key(|(_, it)| it.queue_flags.contains(vk::QueueFlags::GRAPHICS));
            let (queue_family, _) = family.ok_or(vk::Result::ERROR_FEATURE_NOT_PRESENT)?;
            let queues = vk::DeviceQueueCreateInfo::default().queue_family_index(queue_family);
            let queues = [queues.queue_priorities(&[0.5])];
            let mut info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
            info = info.enabled_features(&features.core).push_next(&mut features.of_1_1);
            info = info.push_next(&mut features.of_1_2).push_next(&mut features.of_1_3);
            info = info.enabled_extension_names(&extensions);
            if for_matrices.is_some() {
                matrices.cooperative_matrix = vk::TRUE;
                info = info.push_next(&mut matrices);
            }
            if for_dots.is_some() {
                info = info.push_next(&mut dots);
            }
            let raw = instance.raw.create_device(adapter.raw, &info, None)?;

            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set_layouts = [raw.create_descriptor_set_layout(&info, None)?];
            let layout = vk::PipelineLayoutCreateInfo::default().set_layouts(&set_layouts);
            let mut kind =
                vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
            let memory = instance.raw.get_physical_device_memory_properties(adapter.raw);
            Ok(Self {
                adapter: adapter.clone(),
                memory_types: memory
                    .memory_types_as_slice()
                    .iter()
                    .map(|it| it.property_flags)
                    .collect(),
                queue_family,
                set_layout: set_layouts[0],
                pipeline_layout: raw.create_pipeline_layout(&layout, None)?,
                regions: Mutex::default(),
                instance,
                timeline: raw.create_semaphore(
                    &vk::SemaphoreCreateInfo::default().push_next(&mut kind),
                    None,
                )?,
                queue: Mutex::new((raw.get_device_queue(queue_family, 0), 0)),
                late: AtomicU64::new(0),
                set_aside: Mutex::default(),
                lost: OnceLock::new(),
                raw,
            })
        }
    }

    /// Does `work` in the driver, unless the device is lost, inherited, or being taken apart by `exit`.
    pub fn call<T>(&self, name: &str, work: impl FnOnce(&ash::Device) -> VkResult<T>) -> Result<T> {
        let _within = self.enter()?;
        outcome(name, work(&self.raw)).inspect_err(|cause| self.note_failure(cause))
    }

    /// Fails in a child of the process that opened it, where any lock may be held for ever.
    pub fn check_process(&self) -> Result<()> {
        self.instance.process.check()
    }

    #[inline(never)]
    fn enter(&self) -> Result<process::GateGuard> {
        self.check_process()?;
        self.lost.get().map_or_else(process::enter_driver, |cause| Err(cause.clone()))
    }

    #[cold]
    fn note_failure(&self, cause: &Error) {
        if cause.kind() == ErrorKind::DeviceLost {
            self.lost.get_or_init(|| cause.clone().at(format_args!("{self} was lost")));
        }
    }

    /// Gives the number of the submission.
    ///
    /// # Safety
    ///
    /// `commands` must be recorded, and they and all that they use must live until that is reached.
    pub unsafe fn submit(&self, commands: vk::CommandBuffer) -> Result<u64> {
        self.check_process()?;
        let (queue, last) = &mut *lock(&self.queue);
        let (commands, timeline, next) = ([commands], [self.timeline], [*last + 1]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&next);
        let info =
            vk::SubmitInfo::default().command_buffers(&commands).signal_semaphores(&timeline);
        // SAFETY: the caller's promise, and the queue is locked.
        unsafe {
            call!(self, queue_submit(*queue, &[info.push_next(&mut values)], vk::Fence::null()))
        }?;
        *last += 1;
        Ok(*last)
    }

    pub fn has_reached(&self, submission: u64) -> Result<bool> {
        let (timeline, values) = ([self.timeline], [submission]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&timeline).values(&values);
        // SAFETY: the semaphore lives as long as the process.
        self.call("wait_semaphores", |raw| match unsafe { raw.wait_semaphores(&info, 0) } {
            Err(vk::Result::TIMEOUT) => Ok(false),
            reached => reached.map(|()| true),
        })
    }

    /// Has the device count as stalled until `submission` ends.
    pub fn abandon(&self, submission: u64) {
        self.late.fetch_max(submission, SeqCst);
    }

    /// Whether work that was abandoned is still running. Once it has ended, this drops what was set aside.
    pub fn is_stalled(&self) -> bool {
        if !self.instance.process.is_current() {
            return true;
        }
        let mut set_aside = lock(&self.set_aside);
        let is_stalled = self.has_reached(self.late.load(SeqCst)) != Ok(true);
        let _ended = if is_stalled { Vec::new() } else { mem::take(&mut *set_aside) };
        drop(set_aside);
        is_stalled
    }

    /// Drops `owner` now, or when the device is no longer stalled. A lost or inherited one keeps it.
    pub fn drop_when_unstalled(&self, owner: Box<dyn Any + Send>) {
        if !self.instance.process.is_current() {
            return mem::forget(owner);
        }
        lock(&self.set_aside).push(owner);
        self.is_stalled();
    }

    /// Has `destroy` called on the same terms.
    pub fn destroy(&'static self, destroy: impl FnOnce(&ash::Device) + Send + 'static) {
        type Destroy = Box<dyn FnOnce(&ash::Device) + Send>;
        struct Doomed(&'static Driver, Option<Destroy>);
        impl Drop for Doomed {
            fn drop(&mut self) {
                if let (Ok(_within), Some(destroy)) = (self.0.enter(), self.1.take()) {
                    destroy(&self.0.raw);
                }
            }
        }
        self.drop_when_unstalled(Box::new(Doomed(self, Some(Box::new(destroy)))));
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "vulkan:{}", self.adapter.index)
    }
}
