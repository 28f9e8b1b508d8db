//! The providers that work here, `OrtEpDevice` and `OrtHardwareDevice`.

use std::{
    ffi::{CStr, c_char, c_int},
    ptr,
};

use once_cell::race::OnceBox;
use ort_sys::{
    OrtApi, OrtDeviceMemoryType, OrtEpDevice, OrtHardwareDevice, OrtHardwareDeviceType::*,
};
use pumice::Result;
use pumice_core::{bail, ensure};

use super::{
    entry::{Handle, Out, entry},
    pairs::{self, Pairs, Texts},
};
use crate::{
    boundary::{array, required},
    ort::{Environment, HOST, MemoryInfo, Provider, ProviderDevice, SessionOptions},
};

pub struct Device {
    hardware: Hardware,
    /// The provider's, and its default options, of which there are none.
    metadata: Pairs,
    options: Pairs,
    /// Its own, and the host's that it can reach, unless that is the same.
    memories: [Option<MemoryInfo>; 2],
}

struct Hardware {
    device: &'static ProviderDevice,
    metadata: Pairs,
}

impl Handle for Device {
    type Opaque = OrtEpDevice;
}

impl Handle for Hardware {
    type Opaque = OrtHardwareDevice;
}

impl Device {
    /// They last as long as the process, and C borrows the list as one of pointers.
    fn all() -> &'static [&'static Self] {
        // This cell has no lock for a fork to leave held.
        static ALL: OnceBox<Vec<&'static Device>> = OnceBox::new();
        let leak = |device| &*Box::leak(Box::new(Self::new(device)));
        ALL.get_or_init(|| Box::new(ProviderDevice::all().iter().map(leak).collect()))
    }

    fn new(device: &'static ProviderDevice) -> Self {
        let on_gpu = |name| MemoryInfo::named(name, device.index as c_int).ok();
        Self {
            hardware: Hardware {
                device,
                metadata: [("Description", &device.description)].into_iter().collect(),
            },
            metadata: [("version", env!("CARGO_PKG_VERSION"))].into_iter().collect(),
            options: Pairs::default(),
            memories: match device.provider {
                Provider::Cpu => [Some(HOST.clone()), None],
                _ => ["Hip", "HipPinned"].map(on_gpu),
            },
        }
    }

    /// For an `OrtDeviceMemoryType`.
    pub fn memory(&self, kind: c_int) -> Option<&MemoryInfo> {
        let is_pinned = kind == OrtDeviceMemoryType::OrtDeviceMemoryType_HOST_ACCESSIBLE as c_int;
        self.memories[usize::from(is_pinned)].as_ref()
    }
}

pub fn install(api: &mut OrtApi) {
    type Names = [*const c_char; Provider::ALL.len()];
    api.GetAvailableProviders = entry(|out: Out<*mut *mut c_char>, count: Out<c_int>| {
        let mut names = Provider::available().map(|provider| provider.name().as_ptr());
        let names: Names = std::array::from_fn(|_| names.next().unwrap_or_default());
        count.set(Provider::available().count() as c_int)?;
        out.set(Box::into_raw(Box::new(names)).cast())
    });
    api.ReleaseAvailableProviders = entry(|names: *mut *mut c_char, _: c_int| {
        // SAFETY: it is the box that `GetAvailableProviders` made.
        drop((!names.is_null()).then(|| unsafe { Box::from_raw(names.cast::<Names>()) }));
    });

    api.GetEpDevices =
        entry(|_: &Environment, out: Out<*const *const OrtEpDevice>, count: Out<usize>| {
            out.set(Device::all().as_ptr().cast())?;
            count.set(Device::all().len())
        });
    api.SessionOptionsAppendExecutionProvider_V2 = entry(append);
    api.SessionOptionsSetEpSelectionPolicy = entry(SessionOptions::follow_policy);
    api.EpDevice_EpName = entry(|it: &Device| it.hardware.device.provider.name().as_ptr());
    api.EpDevice_EpVendor = entry(|_: &Device| CStr::as_ptr(c"Pumice"));
    api.EpDevice_EpMetadata = entry(|it: &Device| it.metadata.as_raw());
    api.EpDevice_EpOptions = entry(|it: &Device| it.options.as_raw());
    api.EpDevice_Device = entry(|it: &Device| it.hardware.as_raw());
    api.EpDevice_MemoryInfo =
        entry(|it: &Device, kind: c_int| it.memory(kind).map_or(ptr::null(), Handle::as_raw));
    api.HardwareDevice_Type = entry(|it: &Hardware| match it.device.provider {
        Provider::Cpu => OrtHardwareDeviceType_CPU,
        _ => OrtHardwareDeviceType_GPU,
    });
    api.HardwareDevice_Vendor = entry(|it: &Hardware| it.device.vendor.as_ptr());
    api.HardwareDevice_VendorId = entry(|it: &Hardware| it.device.vendor_id);
    api.HardwareDevice_DeviceId = entry(|it: &Hardware| it.device.index as u32);
    api.HardwareDevice_Metadata = entry(|it: &Hardware| it.metadata.as_raw());
}

/// A session runs on one device, and so on the first of those given.
fn append(
    options: &mut SessionOptions,
    _: &Environment,
    devices: *const *const OrtEpDevice,
    device_count: usize,
    keys: Texts,
    values: Texts,
    count: usize,
) -> Result<()> {
    // SAFETY: the caller passes arrays of these lengths, and vouches for any address among them.
    unsafe {
        let devices = array(devices.cast::<Option<&Device>>(), device_count, "the devices")?;
        let Some(&first) = devices.first() else { bail!(BadInput, "no device is given") };
        let first = required(first, "a device")?.hardware.device;
        let is_alike = |it: &Option<&Device>| {
            it.is_some_and(|it| it.hardware.device.provider == first.provider)
        };
        ensure!(devices.iter().all(is_alike), BadInput, "the devices must be of one provider");
        options.append_device(first, pairs::settings(keys, values, count)?)
    }
}
