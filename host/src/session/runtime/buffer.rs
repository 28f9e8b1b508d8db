//! Long-lived memory on a runtime's device, for inputs and outputs that runs use in place.

#![allow(unsafe_code, reason = "memory that a device and the application share")]

use std::{fmt, slice};

use pumice_core::{
    Result, bail, ensure, error,
    memory::{Address, Allocation, Buffer, Charge, Purpose, SetAside, rounded},
    program::{Bound, BoundTensor},
    tensor::DType,
};

use crate::{Runtime, device::gpu::SharedMemory, system::process::Local};

/// Memory on the device of a [`Runtime`], to bind to a run with
/// [`Context::run_bound`](crate::Context::run_bound). With no GPU it is the host's.
///
/// ```
/// # use pumice::{Bindings, DType, Options, Session};
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/demo/model.onnx");
/// let session = Session::open(path, &Options::new())?;
/// let mut frame = session.runtime().allocate_shared(3 * 64 * 64 * 4)?;
/// let mut scores = session.runtime().allocate_shared(6 * 4)?;
/// let mut context = session.context();
///
/// frame.as_mut_slice()?.fill(0);
/// let inputs = &[frame.tensor(DType::F32, &[1, 3, 64, 64])?];
/// context.run_bound(Bindings { inputs, outputs: &[Some(scores.target())] }, Default::default())?;
/// let scores: &[f32] = bytemuck::cast_slice(scores.as_slice()?);
/// assert!((scores.iter().sum::<f32>() - 1.0).abs() < 1e-5);
/// # pumice::Result::<()>::Ok(())
/// ```
pub struct DeviceBuffer {
    runtime: Runtime,
    /// As the device sees it.
    address: Address,
    length: usize,
    backing: Local<Backing>,
    _set_aside: SetAside,
}

enum Backing {
    Arena(Allocation),
    Shared { memory: SharedMemory, _charge: Charge },
    Imported,
}

impl Runtime {
    /// `bytes` of the device's own memory, holding anything. They count against the budget.
    pub fn allocate(&self, bytes: usize) -> Result<DeviceBuffer> {
        self.check_process()?;
        let block = self.devices.all[0].arena().reserve(bytes, Purpose::Activations)?;
        let address = block.address();
        Ok(self.buffer(address, bytes, Backing::Arena(block)))
    }

    /// `bytes` of zeros that both the host and the device see. They count against the budget.
    ///
    /// An integrated GPU computes in them directly, so that no copy is made. A discrete one copies
    /// them, but with no staging.
    pub fn allocate_shared(&self, bytes: usize) -> Result<DeviceBuffer> {
        self.check_process()?;
        let buffer = match &self.devices.gpu {
            None => self.allocate(bytes)?,
            Some(gpu) => {
                let charge = self.budget().charge(rounded(bytes), Purpose::Activations)?;
                let memory = gpu.allocate_shared(rounded(bytes))?;
                self.buffer(memory.on_device, bytes, Backing::Shared { memory, _charge: charge })
            }
        };
        // SAFETY: the memory is new, and the host can reach it.
        unsafe { buffer.host_start().expect("it is shared").write_bytes(0, bytes) };
        Ok(buffer)
    }

    /// Borrows the application's `bytes` of GPU memory at `address`. Memory of another GPU, or that
    /// the driver does not know, is refused. This does not touch the heap.
    ///
    /// # Safety
    ///
    /// The range must stay allocated while the result lives and until the runs that it was bound to
    /// are done. Other work that uses it must be ordered before or after those runs.
    pub unsafe fn import(&self, address: usize, bytes: usize) -> Result<DeviceBuffer> {
        let Some(gpu) = &self.devices.gpu else {
            bail!(BadInput, "GPU memory cannot be used, because the device is {}", self.device())
        };
        let end = address.checked_add(bytes);
        let end =
            end.ok_or_else(|| error!(BadInput, "{bytes} bytes do not fit at {address:#x}"))?;
        for place in [address, end.wrapping_sub(1)].into_iter().filter(|_| bytes > 0) {
            gpu.check_owns(Address(place))?;
        }
        Ok(self.buffer(Address(address), bytes, Backing::Imported))
    }

    fn buffer(&self, address: Address, length: usize, backing: Backing) -> DeviceBuffer {
        let held = if matches!(backing, Backing::Imported) { 0 } else { rounded(length) };
        let (backing, _set_aside) = (Local::new(backing), self.budget().set_aside(held));
        DeviceBuffer { runtime: self.clone(), address, length, backing, _set_aside }
    }
}

impl DeviceBuffer {
    /// Where the device sees it, for the application's own kernels and copies.
    pub fn address(&self) -> usize {
        self.address.0
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The start of the buffer as an input.
    pub fn tensor(&self, dtype: DType, shape: &[usize]) -> Result<BoundTensor<'_>> {
        BoundTensor::new(dtype, shape, self.bound())
    }

    /// The buffer as room for an output.
    pub fn target(&mut self) -> Bound<'_> {
        self.bound()
    }

    /// The bytes of a buffer that the host can reach. Refused while a run that missed its deadline
    /// may still be writing them.
    pub fn as_slice(&self) -> Result<&[u8]> {
        // SAFETY: the bytes were initialised, and whoever writes them borrows `self` exclusively.
        Ok(unsafe { slice::from_raw_parts(self.settled_host_start()?, self.length) })
    }

    /// As [`Self::as_slice`], for writing.
    pub fn as_mut_slice(&mut self) -> Result<&mut [u8]> {
        // SAFETY: the bytes were initialised, and `self` is borrowed exclusively.
        Ok(unsafe { slice::from_raw_parts_mut(self.settled_host_start()?, self.length) })
    }

    /// Copies `bytes` to the start of the buffer, and waits until they are there.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.transfer(Buffer::from_slice(bytes), self.start(bytes.len())?)
    }

    /// Fills `bytes` from the start of the buffer.
    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        self.transfer(self.start(bytes.len())?, Buffer::from_mut_slice(bytes))
    }

    fn transfer(&self, from: Buffer, to: Buffer) -> Result<()> {
        self.runtime.check_process()?;
        let devices = &self.runtime.devices;
        devices.transfers.copy(&*devices.all[0], from, to)
    }

    fn start(&self, bytes: usize) -> Result<Buffer<'_>> {
        let length = self.length;
        ensure!(bytes <= length, BadInput, "the buffer holds {length} bytes, not {bytes}");
        Ok(self.whole().part(0, bytes))
    }

    fn whole(&self) -> Buffer<'_> {
        let on_host = !self.runtime.has_gpu();
        // SAFETY: the range lives as long as `self`, and is written only through `&mut self`.
        unsafe { Buffer::from_raw(self.address, self.length, on_host) }
    }

    fn bound(&self) -> Bound<'_> {
        let bound = Bound::on(self.runtime.device(), self.whole());
        let is_across_a_bus = matches!(*self.backing, Backing::Shared { .. })
            && self.runtime.devices.gpu.as_ref().is_some_and(|gpu| !gpu.is_integrated());
        if is_across_a_bus { bound.distant() } else { bound }
    }

    fn host_start(&self) -> Option<*mut u8> {
        let address = match &*self.backing {
            Backing::Shared { memory, .. } => memory.on_host,
            Backing::Arena(block) if block.buffer().is_on_host() => block.address(),
            _ => return None,
        };
        Some(std::ptr::with_exposed_provenance_mut(address.0))
    }

    fn settled_host_start(&self) -> Result<*mut u8> {
        self.runtime.check_process()?;
        let name = self.runtime.device();
        let is_stalled = self.runtime.devices.gpu.as_ref().is_some_and(|gpu| gpu.is_stalled());
        ensure!(!is_stalled, Deadline, "{name} is still doing work that missed its deadline");
        self.host_start().ok_or_else(|| error!(BadInput, "only {name} can reach the buffer"))
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes at {:#x} on {}", self.length, self.address.0, self.runtime.device())
    }
}
