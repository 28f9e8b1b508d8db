//! From options to open devices, and the budget that they draw on.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    path::PathBuf,
    sync::{Arc, Mutex, RwLock},
    time::{Duration, Instant},
};

use pumice_core::{
    Result,
    device::{Capabilities, Device},
    ensure,
    memory::{Arena, Budget},
    portable::Portable,
};

use super::{
    Arch,
    choice::{Chosen, choose_gpu},
    precedence::Precedence,
    transfers::Transfers,
};
use crate::{
    DeviceChoice, Model, Options,
    device::{
        cpu::{Cpu, CpuOptions},
        gpu::{
            Accelerator, Backend, CompileTarget, VulkanGpu, VulkanOptions, driver, features,
            tuner::Entry,
        },
    },
    system::{PageSource, process},
};

/// The devices of a runtime. They hold nothing of any one model.
#[derive(Default)]
pub struct Devices {
    /// In order of preference, and on one budget. The last is on the host.
    pub all: Vec<Arc<dyn Device>>,
    pub cpu: Option<Arc<Cpu>>,
    pub gpu: Option<Arc<dyn Accelerator>>,
    /// That GPU, if HIP or CUDA drives it.
    pub driver_device: Option<driver::Device>,
    /// That GPU, or the architecture that is compiled for.
    pub backend: Option<Arc<dyn Backend>>,
    /// What has been tuned on the GPU, by the file that it was meant for.
    pub tuned: Mutex<HashMap<Option<PathBuf>, Vec<Entry>>>,
    /// Tuning has it alone, and preparing shares it, so that no other model's load disturbs a timing.
    pub tuning_turn: RwLock<()>,
    pub transfers: Arc<Transfers>,
    /// On the first of them.
    pub precedence: Arc<Precedence>,
    pub reason: String,
    pub opening_time: Duration,
}

impl Devices {
    /// Those of this machine that `options` ask for.
    pub fn open(options: &Options, model: Option<&Model>) -> Result<Self> {
        let start = Instant::now();
        pumice_core::portable::add_entropy(RandomState::new().hash_one(()) as usize);
        let budget = options.budget.clone().unwrap_or_else(|| Budget::new(options.limit()));
        budget.check_process()?;
        let chosen = process::open_devices(|| choose_gpu(options, model, &budget))?;
        let Chosen { gpu, driver_device, reason } = chosen;
        let devices = Self::host(options, &budget)?.behind(gpu.clone().map(|gpu| gpu as _));
        let precedence = Precedence::shared(devices.all[0].name())?;
        Ok(Self {
            gpu,
            driver_device,
            precedence,
            reason,
            opening_time: start.elapsed(),
            ..devices
        })
    }

    /// Those that prepare as a machine with `arch` would. A GPU need not be there, and runs nothing.
    pub fn for_arch(arch: &Arch, options: &Options) -> Result<Self> {
        let (options, budget) = (options.clone().device(DeviceChoice::Cpu), Budget::new(None));
        match *arch {
            Arch::Cpu(None) => Self::host(&options, &budget),
            Arch::Cpu(Some(isa)) => Self::host(&options.cpu_isa(isa), &budget),
            Arch::Gpu(ref target) => {
                features::require_hip()?;
                let target = CompileTarget::new(target, *options.extend_strategy, budget.clone());
                let target = target.with_toolchain(options.toolchain.clone().unwrap_or_default());
                Ok(Self::host(&options, &budget)?.behind(Some(Arc::new(target))))
            }
            Arch::Vulkan => {
                let (index, strategy) = (*options.device_id, *options.extend_strategy);
                let vulkan = VulkanOptions { index, only_compiles: true, ..Default::default() };
                let gpu = VulkanGpu::open(vulkan, strategy, budget.clone())?;
                Ok(Self::host(&options, &budget)?.behind(Some(Arc::new(gpu))))
            }
        }
    }

    pub fn given(all: Vec<Arc<dyn Device>>) -> Result<Self> {
        let devices = Self { all, ..Self::default() };
        let is_usable = matches!(devices.all.len(), 1 | 2)
            && devices.all.iter().all(|it| Arc::ptr_eq(it.arena().budget(), devices.budget()));
        ensure!(is_usable, BadOption, "a runtime takes one or two devices, on one budget");
        devices.budget().check_process().map(|()| devices)
    }

    pub fn budget(&self) -> &Arc<Budget> {
        self.all[0].arena().budget()
    }

    pub fn computes_in_half(&self) -> bool {
        self.all[0].capabilities().contains(Capabilities::HALF_VALUES)
    }

    /// Whether the GPU multiplies `f16` more quickly if it may sum in that.
    pub fn packs_halves(&self) -> bool {
        self.backend.as_ref().is_some_and(|gpu| gpu.state().hardware.packs_halves)
    }

    /// What the precision `options` mean here, in words; `None` if none is set.
    pub fn precision_under(&self, options: &Options) -> Option<String> {
        options.describe_precision(self.computes_in_half(), self.packs_halves())
    }

    fn host(options: &Options, budget: &Arc<Budget>) -> Result<Self> {
        let arena = Arena::new(Box::new(PageSource), *options.extend_strategy, budget.clone());
        if *options.device == DeviceChoice::Portable {
            return Ok(Self { all: vec![Arc::new(Portable::new(arena))], ..Self::default() });
        }
        let threads = options.thread_count();
        let options =
            CpuOptions { threads, isa: *options.cpu_isa, affinity: *options.cpu_affinity };
        let cpu = Arc::new(process::open_devices(|| Cpu::new(arena, options))?);
        Ok(Self { all: vec![cpu.clone()], cpu: Some(cpu), ..Self::default() })
    }

    fn behind(mut self, backend: Option<Arc<dyn Backend>>) -> Self {
        backend.iter().for_each(|backend| self.all.insert(0, backend.clone()));
        Self { backend, ..self }
    }
}
