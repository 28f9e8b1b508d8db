//! Allocations on a GPU, which shaders reach by their addresses.

use std::{collections::HashMap, sync::Mutex};

use ash::vk::{self, MemoryPropertyFlags as Flags};
use pumice_core::{
    ErrorKind, Result, ensure, error,
    memory::{ALIGNMENT, Address, Buffer, RegionSource},
};

use super::driver::{Driver, Region, call};
use crate::{device::gpu::queue::SharedMemory, system::lock};

const MAPPABLE: Flags =
    Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());

/// Who uses an allocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    /// The GPU. On an APU the host may reach it too.
    Device,
    /// The host writes it, and the GPU reads it.
    Arguments,
    /// Both read and write it.
    Shared,
}

pub struct Allocation {
    driver: &'static Driver,
    memory: vk::DeviceMemory,
    pub address: Address,
    pub region: Region,
}

impl Allocation {
    /// Takes the best type of memory that has room.
    pub fn new(driver: &'static Driver, bytes: usize, usage: Usage) -> Result<Self> {
        use vk::BufferUsageFlags as Use;
        let uses = match usage {
            Usage::Arguments => Use::UNIFORM_BUFFER,
            _ => Use::STORAGE_BUFFER | Use::TRANSFER_SRC | Use::TRANSFER_DST,
        };
        let info = vk::BufferCreateInfo::default().size(bytes.max(ALIGNMENT) as u64);
        let info = info.usage(uses | Use::SHADER_DEVICE_ADDRESS);
        // SAFETY: the description is whole.
        let buffer = unsafe { call!(driver, create_buffer(&info, None)) }?;
        let region = Region { buffer, bytes, mapping: None, is_cached: false };
        let mut new =
            Self { driver, memory: vk::DeviceMemory::null(), address: Address(0), region };
        let flags = new.allocate(usage)?;
        let (memory, info) = (new.memory, vk::BufferDeviceAddressInfo::default().buffer(buffer));
        let is_mapped =
            flags.contains(MAPPABLE) && (usage != Usage::Device || driver.adapter.is_integrated);
        // SAFETY: the memory suits the buffer, and is mapped only if it can be.
        unsafe {
            call!(driver, bind_buffer_memory(buffer, memory, 0))?;
            if is_mapped {
                let start =
                    call!(driver, map_memory(memory, 0, vk::WHOLE_SIZE, Default::default()))?;
                new.region.mapping = Some(start.expose_provenance());
            }
            new.address.0 = driver
                .call("vkGetBufferDeviceAddress", |raw| Ok(raw.get_buffer_device_address(&info)))?
                as usize;
        }
        new.region.is_cached = flags.contains(Flags::HOST_CACHED);
        ensure!(
            new.address.0.is_multiple_of(ALIGNMENT),
            DeviceFailed,
            "{driver} gave memory that is not aligned"
        );
        lock(&driver.regions).insert(new.address.0, new.region);
        Ok(new)
    }

    fn allocate(&mut self, usage: Usage) -> Result<Flags> {
        let driver = self.driver;
        let needs = driver.call("vkGetBufferMemoryRequirements", |raw| {
            // SAFETY: the buffer is this one's.
            Ok(unsafe { raw.get_buffer_memory_requirements(self.region.buffer) })
        })?;
        let choices: &[Flags] = match usage {
            Usage::Device if driver.adapter.is_integrated => {
                &[Flags::DEVICE_LOCAL | MAPPABLE, Flags::DEVICE_LOCAL, MAPPABLE]
            }
            Usage::Device => &[Flags::DEVICE_LOCAL],
            Usage::Arguments => &[Flags::DEVICE_LOCAL | MAPPABLE, MAPPABLE],
            Usage::Shared => &[Flags::HOST_CACHED | MAPPABLE, MAPPABLE],
        };
        let mut failure = error!(OutOfMemory, "{driver} has no memory of the type that is needed");
        for &wanted in choices {
            // Drivers list the types with fewer properties first, and those are the faster.
            let suits = |(index, flags): &(u32, &Flags)| {
                needs.memory_type_bits >> index & 1 == 1 && flags.contains(wanted)
            };
            let Some((index, &flags)) = (0..).zip(&driver.memory_types).find(suits) else {
                continue;
            };
            let mut addressed = vk::MemoryAllocateFlagsInfo::default()
                .flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size);
            let info = info.memory_type_index(index).push_next(&mut addressed);
            // SAFETY: the description is whole.
            match unsafe { call!(driver, allocate_memory(&info, None)) } {
                Ok(memory) => {
                    self.memory = memory;
                    return Ok(flags);
                }
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory => failure = cause,
                Err(cause) => return Err(cause),
            }
        }
        Err(failure)
    }

    /// Where the host sees one that is not for the [`Usage::Device`] alone.
    pub fn on_host(&self) -> Address {
        Address(self.region.mapping.expect("it is mapped"))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (buffer, memory) = (self.region.buffer, self.memory);
        if self.driver.check_process().is_ok() {
            lock(&self.driver.regions).remove(&self.address.0);
        }
        // SAFETY: both are this one's alone, and no work that uses them is left.
        self.driver.destroy(move |raw| unsafe {
            raw.destroy_buffer(buffer, None);
            raw.free_memory(memory, None);
        });
    }
}

pub fn shared(driver: &'static Driver, bytes: usize) -> Result<SharedMemory> {
    let memory = Allocation::new(driver, bytes, Usage::Shared)?;
    Ok(SharedMemory {
        on_host: memory.on_host(),
        on_device: memory.address,
        _owner: Box::new(memory),
    })
}

/// The region that holds so many `bytes` at `place`, and their offset in it.
pub fn find(driver: &Driver, place: Address, bytes: usize) -> Result<(Region, usize)> {
    driver.check_process()?;
    let regions = lock(&driver.regions);
    let found = regions.range(..=place.0).next_back().map(|(start, &it)| (it, place.0 - start));
    let found = found.filter(|(region, offset)| offset.saturating_add(bytes) <= region.bytes);
    found.ok_or_else(|| error!(BadInput, "{:#x} is not memory of {driver}", place.0))
}

/// A `buffer` of the GPU's as the host sees it, if it does. If it `is_read`, only through the caches.
///
/// # Safety
///
/// The GPU must leave the buffer alone while the result is used.
pub unsafe fn mapped<'a>(driver: &Driver, buffer: Buffer<'a>, is_read: bool) -> Option<Buffer<'a>> {
    let (region, offset) = find(driver, buffer.address(), buffer.len()).ok()?;
    let start = region.mapping.filter(|_| region.is_cached || !is_read)?;
    // SAFETY: these are the same bytes.
    Some(unsafe { Buffer::from_raw(Address(start + offset), buffer.len(), true) })
}

/// Gives an arena its regions.
pub struct DeviceMemory {
    driver: &'static Driver,
    held: Mutex<HashMap<Address, Allocation>>,
}

impl DeviceMemory {
    pub fn new(driver: &'static Driver) -> Self {
        Self { driver, held: Mutex::default() }
    }
}

// SAFETY: each region is an allocation of its own until it is released, and its alignment is checked.
unsafe impl RegionSource for DeviceMemory {
    fn acquire(&self, bytes: usize) -> Result<Option<Address>> {
        let allocation = match Allocation::new(self.driver, bytes, Usage::Device) {
            Err(cause) if cause.kind() == ErrorKind::OutOfMemory => return Ok(None),
            outcome => outcome?,
        };
        let address = allocation.address;
        lock(&self.held).insert(address, allocation);
        Ok(Some(address))
    }

    unsafe fn release(&self, address: Address, _: usize) {
        let _released = lock(&self.held).remove(&address);
    }

    fn is_on_host(&self) -> bool {
        false
    }

    fn trim(&self) {
        // Asking frees what late work held, if that has ended.
        self.driver.is_stalled();
    }
}
