//! The execution providers that Pumice stands for, and the devices that they can use here.

use std::{ffi::CStr, fs};

use once_cell::race::OnceBox;
use pumice::{
    DeviceChoice, Error, Result, Runtime,
    gpu::{Adapter, driver::Platform},
};
use pumice_core::bail;

/// A provider's options, as keys and values.
pub type Settings = Vec<(String, String)>;

/// AMD's number as a maker of PCI devices.
pub const AMD: u32 = 0x1002;

/// Both of the first two mean the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    MiGraphX,
    Rocm,
    Cpu,
}

/// A provider on one piece of hardware.
pub struct ProviderDevice {
    pub provider: Provider,
    /// Which GPU it is.
    pub index: usize,
    pub description: String,
    pub vendor: &'static CStr,
    pub vendor_id: u32,
}

impl Provider {
    /// In order of preference.
    pub const ALL: [Self; 3] = [Self::MiGraphX, Self::Rocm, Self::Cpu];

    /// By its name, with or without `ExecutionProvider`.
    pub fn named(name: &str) -> Result<Self> {
        match name.trim_end_matches("ExecutionProvider").to_ascii_lowercase().as_str() {
            "migraphx" => Ok(Self::MiGraphX),
            "rocm" => Ok(Self::Rocm),
            "cpu" => Ok(Self::Cpu),
            _ => bail!(Unsupported, "Pumice has no provider `{name}`, only ROCM, MIGraphX and CPU"),
        }
    }

    pub fn name(self) -> &'static CStr {
        match self {
            Self::MiGraphX => c"MIGraphXExecutionProvider",
            Self::Rocm => c"ROCMExecutionProvider",
            Self::Cpu => c"CPUExecutionProvider",
        }
    }

    /// Those that work here. Programs choose by this list, so it has a GPU's only if there is one.
    pub fn available() -> impl Iterator<Item = Self> {
        let works = |&it: &Self| ProviderDevice::all().iter().any(|device| device.provider == it);
        Self::ALL.into_iter().filter(works)
    }
}

impl ProviderDevice {
    /// The first call opens the GPUs' driver.
    pub fn all() -> &'static [Self] {
        // This cell has no lock for a fork to leave held.
        static ALL: OnceBox<Vec<ProviderDevice>> = OnceBox::new();
        ALL.get_or_init(|| {
            let gpus: Vec<_> = (0..).map_while(gpu_name).collect();
            let on_gpus = [Provider::MiGraphX, Provider::Rocm].into_iter().flat_map(|provider| {
                gpus.iter().cloned().enumerate().map(move |(index, description)| Self {
                    provider,
                    index,
                    description,
                    vendor: c"AMD",
                    vendor_id: AMD,
                })
            });
            Box::new(on_gpus.chain([Self::processor()]).collect())
        })
    }

    fn processor() -> Self {
        let facts = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let fact = |key| {
            let line = facts.lines().find(|line| line.starts_with(key));
            line.and_then(|line| line.split_once(": ")).map_or("", |(_, value)| value)
        };
        let (vendor, vendor_id) = match fact("vendor_id") {
            "AuthenticAMD" => (c"AMD", 0x1022),
            "GenuineIntel" => (c"Intel", 0x8086),
            _ => (c"", 0),
        };
        let description = fact("model name").into();
        Self { provider: Provider::Cpu, index: 0, description, vendor, vendor_id }
    }
}

fn gpu_name(index: usize) -> Option<String> {
    let name =
        Runtime::working_gpu(Platform::Rocm, index).or_else(|why| through_vulkan(index, why));
    name.inspect_err(|why| log::info!("rocm:{index} is not listed: {why}")).ok()
}

/// The device that serves AMD's providers: HIP's, or else Vulkan's.
pub(super) fn amd_device(index: usize) -> Result<DeviceChoice> {
    let Err(why) = Runtime::check_gpu(Platform::Rocm, index) else { return Ok(DeviceChoice::Rocm) };
    let name = through_vulkan(index, why.clone())?;
    log::warn!("Vulkan drives {name} for the ROCm and MIGraphX providers, because {why}");
    Ok(DeviceChoice::Vulkan)
}

/// The name of one of AMD's GPUs that Vulkan drives, or else why it fails as HIP has `failed`.
fn through_vulkan(index: usize, failed: Error) -> Result<String> {
    let why = match Adapter::usable(index) {
        Ok(Adapter { name, is_amd: true, .. }) => return Ok(name),
        Ok(Adapter { name, .. }) => format!("{name} is not a GPU of AMD's"),
        Err(why) => why.to_string(),
    };
    Err(Error::new(failed.kind(), format!("{failed}; nor does Vulkan serve: {why}")))
}
