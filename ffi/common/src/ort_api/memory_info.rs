//! `OrtMemoryInfo`.

use std::ffi::c_int;

use ort_sys::{
    OrtAllocatorType, OrtApi, OrtDeviceMemoryType::*, OrtMemType, OrtMemoryInfo,
    OrtMemoryInfoDeviceType::*,
};
use pumice::Result;

use super::entry::{Handle, Out, entry, release};
use crate::{
    boundary::c_string,
    ort::{AMD, HOST, Location, MemoryInfo},
};

impl Handle for MemoryInfo {
    type Opaque = OrtMemoryInfo;
}

pub fn install(api: &mut OrtApi) {
    type This = MemoryInfo;
    api.CreateMemoryInfo = entry(create);
    api.CreateMemoryInfo_V2 = entry(create_for_device);
    api.CreateCpuMemoryInfo = entry(|allocator_type: c_int, memory_type: c_int, out: Out<_>| {
        create("Cpu", allocator_type, 0, memory_type, out)
    });
    api.ReleaseMemoryInfo = entry(release::<This>);
    api.CompareMemoryInfo =
        entry(|a: &This, b: &This, out: Out<c_int>| out.set(if a == b { 0 } else { -1 }));
    api.MemoryInfoGetName = entry(|info: &This, out: Out<_>| out.set(info.name.as_ptr()));
    api.MemoryInfoGetId = entry(|info: &This, out: Out<c_int>| out.set(info.device_id));
    api.MemoryInfoGetType =
        entry(|info: &This, out: Out<OrtAllocatorType>| out.set_code(info.allocator_type));
    api.MemoryInfoGetMemType =
        entry(|info: &This, out: Out<OrtMemType>| out.set_code(info.memory_type));
    api.MemoryInfoGetDeviceType = entry(|info: &This, out: Out<_>| match info.location {
        Location::Host | Location::Pinned => out.set(OrtMemoryInfoDeviceType_CPU),
        Location::Device | Location::Foreign => out.set(OrtMemoryInfoDeviceType_GPU),
    });
    api.MemoryInfoGetDeviceMemType = entry(|info: &This| match info.location {
        Location::Host | Location::Device | Location::Foreign => OrtDeviceMemoryType_DEFAULT,
        Location::Pinned => OrtDeviceMemoryType_HOST_ACCESSIBLE,
    });
    api.MemoryInfoGetVendorId =
        entry(
            |info: &This| {
                if matches!(info.location, Location::Pinned | Location::Device) { AMD } else { 0 }
            },
        );
}

fn create(
    name: &str,
    allocator_type: c_int,
    device_id: c_int,
    memory_type: c_int,
    out: Out<*mut OrtMemoryInfo>,
) -> Result<()> {
    out.give(MemoryInfo { allocator_type, memory_type, ..MemoryInfo::named(name, device_id)? })
}

/// Here the name is only a label.
#[expect(clippy::too_many_arguments, reason = "the C API's")]
fn create_for_device(
    name: &str,
    device_type: c_int,
    vendor: u32,
    device_id: c_int,
    memory_type: c_int,
    _alignment: usize,
    allocator_type: c_int,
    out: Out<*mut OrtMemoryInfo>,
) -> Result<()> {
    const NVIDIA: u32 = 0x10de;
    let location = match () {
        _ if device_type == OrtMemoryInfoDeviceType_CPU as c_int => Location::Host,
        _ if device_type != OrtMemoryInfoDeviceType_GPU as c_int => Location::Foreign,
        _ if ![AMD, NVIDIA].contains(&vendor) => Location::Foreign,
        _ if memory_type == OrtDeviceMemoryType_HOST_ACCESSIBLE as c_int => Location::Pinned,
        _ => Location::Device,
    };
    out.give(MemoryInfo {
        location,
        name: c_string(name).into(),
        device_id,
        allocator_type,
        ..HOST
    })
}
