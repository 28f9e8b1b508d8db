//! Where a tensor's elements are.

use std::{
    any::Any,
    borrow::Cow,
    ffi::{CStr, c_int, c_void},
};

use ort_sys::{OrtAllocatorType, OrtMemType};
use pumice::{Result, Runtime};
use pumice_core::{bail, ensure};

use crate::boundary::{Memory, c_string};

#[derive(Clone, PartialEq)]
pub struct MemoryInfo {
    pub location: Location,
    pub name: Cow<'static, CStr>,
    pub device_id: c_int,
    /// An `OrtAllocatorType` and an `OrtMemType`, which are only given back.
    pub allocator_type: c_int,
    pub memory_type: c_int,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Location {
    Host,
    /// The host's memory, from the GPU's driver.
    Pinned,
    Device,
    /// That of a provider which Pumice does not have. Programs name such memory in case they need it.
    Foreign,
}

pub static HOST: MemoryInfo = MemoryInfo {
    location: Location::Host,
    name: Cow::Borrowed(c"Cpu"),
    device_id: 0,
    allocator_type: OrtAllocatorType::OrtDeviceAllocator as c_int,
    memory_type: OrtMemType::OrtMemTypeDefault as c_int,
};

/// The memories of ONNX Runtime's other providers.
const FOREIGN: &str = "Cann CannPinned DML OpenVINO_CPU OpenVINO_GPU OpenVINO_RT OpenVINO_RT_NPU \
    QnnHtpShared WebGPU_Buf WebGPU_Buffer WebNN_Tensor";

impl MemoryInfo {
    pub fn named(name: &str, device_id: c_int) -> Result<Self> {
        // Programs for the ROCm provider use CUDA's names as well as HIP's.
        let location = match name {
            "Cpu" | "CpuAligned4K" => Location::Host,
            "HipPinned" | "CudaPinned" => Location::Pinned,
            "Hip" | "Cuda" => Location::Device,
            _ if FOREIGN.split(' ').any(|known| known == name) => Location::Foreign,
            _ => bail!(BadInput, "there is no memory `{name}`; Pumice has Cpu, Hip and HipPinned"),
        };
        Ok(Self { location, name: c_string(name).into(), device_id, ..HOST })
    }

    pub fn memory(&self) -> Result<Memory> {
        match self.location {
            Location::Host | Location::Pinned => Ok(Memory::Host),
            Location::Device => Ok(Memory::Device),
            Location::Foreign => {
                bail!(
                    Unsupported,
                    "Pumice has no memory {:?}, only Cpu, Hip and HipPinned",
                    self.name
                )
            }
        }
    }

    /// Refuses a GPU's memory if `runtime` has none.
    pub fn check_exists(&self, runtime: &Runtime) -> Result<()> {
        self.memory()?;
        let exists = self.location == Location::Host || runtime.has_gpu();
        ensure!(exists, BadInput, "a session on {} has no GPU memory", runtime.device());
        Ok(())
    }

    /// Whether both are the same memory, by whatever name.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.location, self.device_id) == (other.location, other.device_id)
    }
}

/// What keeps a tensor's elements allocated, unless the caller does.
pub type Owner = Option<Box<dyn Any + Send + Sync>>;

/// An allocator of the application's.
pub trait Allocate: Any + Send + Sync {
    fn allocate(&self, size: usize) -> Result<(*mut c_void, Owner)>;
}
