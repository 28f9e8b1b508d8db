//! Which GPU to open, if any.

use std::{fmt::Display, sync::Arc};

use pumice_core::{Result, compiled::Kind, ensure, error, memory::Budget};

use super::estimate::is_quicker_on_cpu;
use crate::{
    DeviceChoice, Model, Options,
    device::gpu::{
        Accelerator, Adapter, Gpu, GpuOptions, VulkanGpu, VulkanOptions,
        driver::{self, Compiler, Platform, Properties},
    },
    model::open_for_artefacts,
    system::Access,
};

#[derive(Default)]
pub struct Chosen {
    pub gpu: Option<Arc<dyn Accelerator>>,
    pub driver_device: Option<driver::Device>,
    /// What chip it is, or why there is none.
    pub reason: String,
}

pub fn choose_gpu(
    options: &Options,
    model: Option<&Model>,
    budget: &Arc<Budget>,
) -> Result<Chosen> {
    use DeviceChoice::{Auto, Cpu, Cuda, Portable, Rocm, Vulkan};
    let candidates: &[_] = match *options.device {
        Cpu | Portable => return Ok(Chosen::default()),
        Auto => &[Rocm, Cuda, Vulkan],
        ref named => &[*named],
    };
    let (is_auto, request) = (*options.device == Auto, Request { options, model, budget });
    let mut obstacles = Vec::new();
    for &candidate in candidates {
        let opened = match candidate {
            Rocm => request.open_with_compiler(Platform::Rocm),
            Cuda => request.open_with_compiler(Platform::Cuda),
            _ => request.open_with_vulkan(),
        };
        match opened {
            Ok(chosen) if is_auto && chosen.gpu.is_some() => {
                return Ok(Chosen {
                    reason: chosen.reason + ", the first GPU that works",
                    ..chosen
                });
            }
            Ok(chosen) => return Ok(chosen),
            Err(why) => {
                obstacles.push(format!("{candidate}:{} cannot be used: {why}", *options.device_id));
            }
        }
    }
    let reason = obstacles.join("\n");
    ensure!(is_auto, DeviceUnavailable, "{reason}");
    ensure!(*options.cpu_fallback, DeviceUnavailable, "`cpu_fallback` is off, and {reason}");
    Ok(Chosen { reason, ..Chosen::default() })
}

struct Request<'a> {
    options: &'a Options,
    model: Option<&'a Model>,
    budget: &'a Arc<Budget>,
}

impl Request<'_> {
    fn open_with_compiler(&self, platform: Platform) -> Result<Chosen> {
        let (options, index) = (self.options, *self.options.device_id);
        let device = driver::Device::open(platform, index)?;
        let Properties { name, target, .. } = device.properties();
        if self.may_pass_over(target.name()) {
            if let Some(none) = self.too_small_for(device) {
                return Ok(none);
            }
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
        let gpu = Gpu::open(gpu_options, *options.extend_strategy, self.budget.clone())?;
        let reason = format!("{name}, {target}");
        Ok(Chosen { gpu: Some(Arc::new(gpu)), driver_device: Some(device), reason })
    }

    fn open_with_vulkan(&self) -> Result<Chosen> {
        let (options, index) = (self.options, *self.options.device_id);
        let adapter @ Adapter { name, driver, .. } = &Adapter::usable(index)?;
        ensure!(
            *options.device != DeviceChoice::Auto || !adapter.is_software,
            DeviceUnavailable,
            "{name} is a software driver; name the device to take it anyway"
        );
        ensure!(
            options.caller_stream().is_none() && options.caller_allocator()?.is_none(),
            DeviceUnavailable,
            "Vulkan cannot use the application's stream or allocator"
        );
        if self.may_pass_over(&adapter.chip_name())
            && let Some(none) = self.too_small_for(format_args!("vulkan:{index}"))
        {
            return Ok(none);
        }
        let vulkan = VulkanOptions { index, records: *options.hip_graph, ..Default::default() };
        let gpu = VulkanGpu::open(vulkan, *options.extend_strategy, self.budget.clone())?;
        let reason = format!("{name}, {driver}");
        Ok(Chosen { gpu: Some(Arc::new(gpu)), driver_device: None, reason })
    }

    /// The choice of no GPU, if the model would gain nothing by this one.
    fn too_small_for(&self, gpu: impl Display) -> Option<Chosen> {
        let model = self.model.filter(|_| !self.options.count_on_gpu())?;
        let reason = format!(
            "{gpu} is passed over: the CPU is quicker at so small a model; name the device to take it"
        );
        is_quicker_on_cpu(&model.lowered.graph).then(|| Chosen { reason, ..Chosen::default() })
    }

    /// Whether `auto` is free to, as neither the model nor the file that is loaded for it has kernels
    /// for this `target`.
    fn may_pass_over(&self, target: &str) -> bool {
        let options = self.options;
        let has_code = || {
            let wanted = [env!("CARGO_PKG_VERSION"), &Kind::Code.to_string(), target];
            let own = self.model.and_then(Model::compiled).cloned();
            let loaded =
                options.load_path().and_then(|it| open_for_artefacts(it, Access::Copy).ok());
            own.iter()
                .chain(&loaded)
                .any(|file| file.artefacts().any(|artefact| artefact == wanted))
        };
        *options.device == DeviceChoice::Auto && *options.recompile && !has_code()
    }
}
