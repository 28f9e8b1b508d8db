//! Allocations on a GPU, which shaders reach by their addresses.

use std::{
    collections::HashMap,
    os::fd::{AsRawFd, IntoRawFd},
    sync::Mutex,
};

use ash::{
    khr,
    vk::{self, MemoryPropertyFlags as Flags},
};
use pumice_core::{
    ErrorKind, Result, ensure, error,
    memory::{ALIGNMENT, Address, Buffer, RegionSource},
};

use super::{
    adapter::DMA_BUF_USAGE,
    driver::{Driver, Region, call},
};
use crate::{
    device::gpu::queue::SharedMemory,
    system::{ForeignFile, lock},
};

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
        let (mut new, needs) = Self::unbacked(driver, &info, bytes)?;
        let flags = new.allocate(needs, usage)?;
        if flags.contains(MAPPABLE) && (usage != Usage::Device || driver.adapter.is_integrated) {
            // SAFETY: the memory can be mapped.
            let start = unsafe {
                call!(driver, map_memory(new.memory, 0, vk::WHOLE_SIZE, Default::default()))
            }?;
            new.region.mapping = Some(start.expose_provenance());
        }
        new.region.is_cached = flags.contains(Flags::HOST_CACHED);
        new.bind()
    }

    /// One that is the memory of a dma-buf.
    pub fn imported(driver: &'static Driver, file: &ForeignFile) -> Result<Self> {
        ensure!(driver.adapter.imports_dma_bufs, Unsupported, "its driver imports no dma-buf");
        ensure!(file.is_dma_buf, Unsupported, "Vulkan imports a dma-buf, but not a memfd");
        let (kind, size) = (vk::ExternalMemoryHandleTypeFlags::DMA_BUF_EXT, file.bytes as u64);
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(kind);
        let info = vk::BufferCreateInfo::default().size(size).usage(DMA_BUF_USAGE);
        let (mut new, needs) = Self::unbacked(driver, &info.push_next(&mut external), file.bytes)?;
        let (own, mut offer) = (file.duplicate()?, vk::MemoryFdPropertiesKHR::default());
        // SAFETY: the extension is on, and the descriptor is a dma-buf.
        driver.call("get_memory_fd_properties", |raw| unsafe {
            let functions = khr::external_memory_fd::Device::new(&driver.instance.raw, raw);
            functions.get_memory_fd_properties(kind, own.as_raw_fd(), &mut offer)
        })?;
        let types = needs.memory_type_bits & offer.memory_type_bits;
        ensure!(
            types != 0 && needs.size <= size,
            Unsupported,
            "no buffer can be made of the dma-buf"
        );
        let mut source = vk::ImportMemoryFdInfoKHR::default().handle_type(kind).fd(own.as_raw_fd());
        let mut addressed =
            vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let info = vk::MemoryAllocateInfo::default().allocation_size(size).push_next(&mut source);
        let info = info.memory_type_index(types.trailing_zeros()).push_next(&mut addressed);
        // SAFETY: the description is whole.
        new.memory = unsafe { call!(driver, allocate_memory(&info, None)) }?;
        let _now_the_drivers = own.into_raw_fd();
        new.bind()
    }

    /// A buffer with no memory yet, and what it needs of that.
    fn unbacked(
        driver: &'static Driver,
        info: &vk::BufferCreateInfo,
        bytes: usize,
    ) -> Result<(Self, vk::MemoryRequirements)> {
        // SAFETY: the description is whole.
        let buffer = unsafe { call!(driver, create_buffer(info, None)) }?;
        let region = Region { buffer, bytes, mapping: None, is_cached: false };
        let new = Self { driver, memory: vk::DeviceMemory::null(), address: Address(0), region };
        let needs = driver.call("vkGetBufferMemoryRequirements", |raw| {
            // SAFETY: the buffer is this one's.
            Ok(unsafe { raw.get_buffer_memory_requirements(buffer) })
        })?;
        Ok((new, needs))
    }

    /// Gives the buffer its memory, and lists it under its address.
    fn bind(mut self) -> Result<Self> {
        let (driver, buffer) = (self.driver, self.region.buffer);
        let info = vk::BufferDeviceAddressInfo::default().buffer(buffer);
        // SAFETY: the memory suits the buffer.
        self.address.0 = driver.call("bind_buffer_memory", |raw| unsafe {
            raw.bind_buffer_memory(buffer, self.memory, 0)?;
            Ok(raw.get_buffer_device_address(&info) as usize)
        })?;
        let is_aligned = self.address.0.is_multiple_of(ALIGNMENT);
        ensure!(is_aligned, DeviceFailed, "{driver} gave memory that is not aligned");
        lock(&driver.regions).insert(self.address.0, self.region);
        Ok(self)
    }

    fn allocate(&mut self, needs: vk::MemoryRequirements, usage: Usage) -> Result<Flags> {
        let driver = self.driver;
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
