//! Vulkan's loader and the one instance of this process.

use std::sync::OnceLock;

use ash::{prelude::VkResult, vk};
use libloading::Library;
use pumice_core::{Error, ErrorKind, Result, ensure, error};

use crate::{
    device::gpu::features,
    system::process::{self, Process},
};

const LOADER: &str = "libvulkan.so.1";

pub struct Instance {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    pub process: Process,
    _loader: Library,
}

impl Instance {
    /// Opens the loader the first time. Call it within [`process::open_devices`].
    pub fn get() -> Result<&'static Self> {
        static INSTANCE: OnceLock<Result<Instance>> = OnceLock::new();
        features::require_vulkan()?;
        let _loading = process::enter_vendor_library()?;
        let instance = INSTANCE.get_or_init(Self::open).as_ref().map_err(Clone::clone)?;
        ensure!(
            instance.process.is_current(),
            DeviceUnavailable,
            "Vulkan was opened before this process was forked, and only the parent can use it"
        );
        Ok(instance)
    }

    fn open() -> Result<Self> {
        let missing = |why| error!(DeviceUnavailable, "{LOADER} does not load: {why}");
        // SAFETY: the loader has this function with this type, and is never closed.
        let (entry, _loader) = unsafe {
            let loader = Library::new(LOADER).map_err(missing)?;
            let get_instance_proc_addr = *loader.get(c"vkGetInstanceProcAddr").map_err(missing)?;
            (ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr }), loader)
        };
        let application =
            vk::ApplicationInfo::default().engine_name(c"Pumice").api_version(vk::API_VERSION_1_3);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: the description is whole.
        let raw = unsafe { entry.create_instance(&info, None) };
        let raw =
            raw.map_err(|why| error!(DeviceUnavailable, "no Vulkan driver opens: {why:?}"))?;
        process::leave_driver_at_exit();
        Ok(Self { entry, raw, process: Process::current(), _loader })
    }
}

/// The outcome of Vulkan's function `name`, as one of Pumice's.
pub fn outcome<T>(name: &str, result: VkResult<T>) -> Result<T> {
    result.map_err(|code| {
        let kind = match code {
            vk::Result::ERROR_DEVICE_LOST => ErrorKind::DeviceLost,
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
                ErrorKind::OutOfMemory
            }
            _ => ErrorKind::DeviceFailed,
        };
        Error::new(kind, format!("{name} failed: {code:?}"))
    })
}
