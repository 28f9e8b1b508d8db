//! Long-lived memory on a runtime's device.

use std::{ffi::c_void, mem::MaybeUninit, ptr};

use pumice::{DeviceBuffer, Result, Runtime};
use pumice_common::boundary::{Memory, array, array_mut, dispose, required};

use super::{
    runtime::pumice_runtime,
    status::{answer, create, pumice_status, status},
    tensor::{pumice_memory, pumice_tensor},
};

/// Memory on a runtime's device, within its limit, that runs use in place. With no GPU it is the
/// host's, so the same program works everywhere.
pub struct pumice_buffer {
    buffer: DeviceBuffer,
    memory: Memory,
}

impl pumice_buffer {
    fn new(
        runtime: Option<&pumice_runtime>,
        allocate: impl FnOnce(&Runtime) -> Result<DeviceBuffer>,
    ) -> Result<Self> {
        let runtime = &required(runtime, "`runtime`")?.runtime;
        let memory = if runtime.has_gpu() { Memory::Device } else { Memory::Host };
        Ok(Self { buffer: allocate(runtime)?, memory })
    }
}

/// `size` bytes of the device's own memory, holding anything.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_buffer_new(
    runtime: Option<&pumice_runtime>,
    size: usize,
    out: Option<&mut MaybeUninit<*mut pumice_buffer>>,
) -> pumice_status {
    create(out, || pumice_buffer::new(runtime, |runtime| runtime.allocate(size)))
}

/// `size` bytes of zeros that both the host and the device see. On an APU that saves all copies.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_buffer_new_shared(
    runtime: Option<&pumice_runtime>,
    size: usize,
    out: Option<&mut MaybeUninit<*mut pumice_buffer>>,
) -> pumice_status {
    create(out, || pumice_buffer::new(runtime, |runtime| runtime.allocate_shared(size)))
}

/// Sets the memory, data and size of `tensor` to the whole of `buffer`, which must outlive its runs.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_buffer_attach(
    buffer: Option<&pumice_buffer>,
    tensor: Option<&mut pumice_tensor>,
) -> pumice_status {
    status(|| {
        let (pumice_buffer { buffer, memory }, tensor) =
            (required(buffer, "`buffer`")?, required(tensor, "`tensor`")?);
        tensor.memory = pumice_memory::from(*memory) as i32;
        tensor.data = ptr::with_exposed_provenance_mut(buffer.address());
        tensor.size = buffer.len();
        Ok(())
    })
}

/// Where the host sees a shared buffer. It may use that memory whenever no run does.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_buffer_host_data(
    buffer: Option<&mut pumice_buffer>,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> pumice_status {
    answer(out, || Ok(required(buffer, "`buffer`")?.buffer.as_mut_slice()?.as_mut_ptr().cast()))
}

/// Copies `size` bytes from the host to the start of `buffer`, and waits until they are there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_buffer_write(
    buffer: Option<&mut pumice_buffer>,
    data: *const c_void,
    size: usize,
) -> pumice_status {
    status(|| {
        // SAFETY: the caller passes that many bytes.
        let bytes = unsafe { array(data.cast(), size, "`data`") }?;
        required(buffer, "`buffer`")?.buffer.write(bytes)
    })
}

/// Copies `size` bytes from the start of `buffer` to the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_buffer_read(
    buffer: Option<&pumice_buffer>,
    data: *mut c_void,
    size: usize,
) -> pumice_status {
    status(|| {
        // SAFETY: the caller passes room for that many bytes.
        let bytes = unsafe { array_mut(data.cast(), size, "`data`") }?;
        required(buffer, "`buffer`")?.buffer.read(bytes)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_buffer_free(buffer: Option<Box<pumice_buffer>>) {
    dispose(buffer);
}
