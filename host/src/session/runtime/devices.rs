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
    compiled::Kind,
    device::{Capabilities, Device},
    ensure, error,
    memory::{Arena, Budget},
    portable::Portable,
};

use super::{Arch, estimate::is_quicker_on_cpu, transfers::Transfers};
use crate::{
    DeviceChoice, Model, Options,
    device::{
        cpu::{Cpu, CpuOptions},
        gpu::{
            Backend, CompileTarget, Gpu, GpuOptions,
            driver::{self, Compiler, Platform, Properties},
            tuner::Entry,
        },
    },
    model::open_for_artefacts,
    system::{Access, PageSource, process},
};

/// The devices of a runtime. They hold nothing of any one model.
#[derive(Default)]
pub struct Devices {
    /// In order of preference, and on one budget. The last is on the host.
    pub all: Vec<Arc<dyn Device>>,
    pub cpu: Option<Arc<Cpu>>,
    pub gpu: Option<Arc<Gpu>>,
    /// That GPU, or the architecture that is compiled for.
    pub backend: Option<Arc<dyn Backend>>,
    /// What has been tuned on the GPU, by the file that it was meant for.
    pub tuned: Mutex<HashMap<Option<PathBuf>, Vec<Entry>>>,
    /// Tuning has it alone, and preparing shares it, so that no other model's load disturbs a timing.
    pub tuning_turn: RwLock<()>,
    pub transfers: Arc<Transfers>,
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
        let (gpu, reason) = process::open_devices(|| choose_gpu(options, model, &budget))?;
        let devices = Self::host(options, &budget)?.behind(gpu.clone().map(|gpu| gpu as _));
        Ok(Self { gpu, reason, opening_time: start.elapsed(), ..devices })
    }

    /// Those that prepare as a machine with `arch` would. A GPU need not be there, and runs nothing.
    pub fn for_arch(arch: &Arch, options: &Options) -> Result<Self> {
        let (options, budget) = (options.clone().device(DeviceChoice::Cpu), Budget::new(None));
        match *arch {
            Arch::Cpu(None) => Self::host(&options, &budget),
            Arch::Cpu(Some(isa)) => Self::host(&options.cpu_isa(isa), &budget),
            Arch::Gpu(ref target) => {
                let target = CompileTarget::new(target, *options.extend_strategy, budget.clone());
                let target = target.with_toolchain(options.toolchain.clone().unwrap_or_default());
                Ok(Self::host(&options, &budget)?.behind(Some(Arc::new(target))))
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

/// The GPU to use, if any, and why.
fn choose_gpu(
    options: &Options,
    model: Option<&Model>,
    budget: &Arc<Budget>,
) -> Result<(Option<Arc<Gpu>>, String)> {
    let platforms: &[_] = match *options.device {
        DeviceChoice::Cpu | DeviceChoice::Portable => return Ok((None, String::new())),
        DeviceChoice::Rocm => &[Platform::Rocm],
        DeviceChoice::Cuda => &[Platform::Cuda],
        DeviceChoice::Auto => &[Platform::Rocm, Platform::Cuda],
    };
    let is_auto = *options.device == DeviceChoice::Auto;
    let (index, mut obstacles) = (*options.device_id, Vec::new());
    for &platform in platforms {
        match open_gpu(platform, options, model, budget) {
            Ok((gpu, chip)) => {
                let why = if is_auto { ", the first GPU that works" } else { "" };
                return Ok((Some(Arc::new(gpu)), format!("{chip}{why}")));
            }
            Err(why) => obstacles.push(format!("{platform}:{index} cannot be used: {why}")),
        }
    }
    let obstacles = obstacles.join("\n");
    ensure!(is_auto, DeviceUnavailable, "{obstacles}");
    ensure!(*options.cpu_fallback, DeviceUnavailable, "`cpu_fallback` is off, and {obstacles}");
    Ok((None, obstacles))
}

/// The GPU, and what chip it is.
fn open_gpu(
    platform: Platform,
    options: &Options,
    model: Option<&Model>,
    budget: &Arc<Budget>,
) -> Result<(Gpu, String)> {
    let index = *options.device_id;
    let Properties { name, target, .. } = driver::Device::open(platform, index)?.properties();
    let is_optional = *options.device == DeviceChoice::Auto && *options.recompile;
    if is_optional && !has_code_for(target, model, options) {
        let is_small = |model: &Model| is_quicker_on_cpu(&model.lowered.graph);
        ensure!(
            options.count_on_gpu() || !model.is_some_and(is_small),
            DeviceUnavailable,
            "the CPU is quicker at so small a model; name the device to take it anyway"
        );
        // A machine with the driver alone has a GPU, but no way to make kernels for it.
        let hint = "compiled models need no compiler if the device is named";
        Compiler::load(platform).map_err(|why| error!(DeviceUnavailable, "{why}; {hint}"))?;
    }
    let gpu_options = GpuOptions {
        platform,
        index,
        capture_graphs: *options.hip_graph,
        stream: options.caller_stream(),
        separate_copies: *options.separate_copies,
        allocator: options.caller_allocator()?,
        toolchain: options.toolchain.clone().unwrap_or_default(),
    };
    let gpu = Gpu::open(gpu_options, *options.extend_strategy, budget.clone())?;
    Ok((gpu, format!("{name}, {target}")))
}

/// Whether `model`, or the file that `options` load for it, has kernels for `target`.
fn has_code_for(target: &driver::Target, model: Option<&Model>, options: &Options) -> bool {
    let wanted = [env!("CARGO_PKG_VERSION"), &Kind::Code.to_string(), target.name()];
    let own = model.and_then(Model::compiled).cloned();
    let loaded = options.load_path().and_then(|path| open_for_artefacts(path, Access::Copy).ok());
    own.iter().chain(&loaded).any(|file| file.artefacts().any(|artefact| artefact == wanted))
}
