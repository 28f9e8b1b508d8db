//! Tensors from and to DLPack. The structs and numbers are those of `dlpack.h` 1.1.

use std::{any::Any, ffi::c_void, ptr};

use pumice::{DType, Result, Runtime, Shape};
use pumice_core::{bail, ensure, error, tensor::MAX_RANK};

use crate::boundary::{Memory, array, dispose, shape};

#[repr(C)]
pub struct DLManagedTensorVersioned {
    version: DLPackVersion,
    manager_ctx: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut DLManagedTensorVersioned)>,
    flags: u64,
    dl_tensor: DLTensor,
}

/// The struct before version 1.0, which Python's older libraries still ask for.
#[repr(C)]
pub struct DLManagedTensor {
    dl_tensor: DLTensor,
    manager_ctx: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut DLManagedTensor)>,
}

#[repr(C)]
struct DLPackVersion {
    major: u32,
    minor: u32,
}

#[repr(C)]
struct DLTensor {
    data: *mut c_void,
    device: DLDevice,
    ndim: i32,
    dtype: DLDataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct DLDevice {
    device_type: i32,
    device_id: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
struct DLDataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

const READ_ONLY: u64 = 1;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const VULKAN: i32 = 7;
const ROCM: i32 = 10;
const ROCM_HOST: i32 = 11;

/// DLPack's code for each type of a byte or more. It packs narrower ones, which Pumice does not.
const TYPE_CODES: &[(u8, &[DType])] = {
    use DType::*;
    &[
        (0, &[I8, I16, I32, I64]),
        (1, &[U8, U16, U32, U64]),
        (2, &[F16, F32, F64]),
        (4, &[BF16]),
        (6, &[Bool]),
        (10, &[F8E4M3]),
        (11, &[F8E4M3Uz]),
        (12, &[F8E5M2]),
        (13, &[F8E5M2Uz]),
        (14, &[F8E8M0]),
    ]
};

fn types() -> impl Iterator<Item = (DType, DLDataType)> {
    TYPE_CODES.iter().flat_map(|&(code, dtypes)| {
        let pair =
            move |&dtype: &DType| (dtype, DLDataType { code, bits: dtype.bits() as u8, lanes: 1 });
        dtypes.iter().map(pair)
    })
}

/// The strides of a row-major tensor, in elements.
fn dense_strides(shape: &Shape) -> [i64; MAX_RANK] {
    std::array::from_fn(|axis| shape.iter().skip(axis + 1).product::<usize>() as i64)
}

/// A row-major tensor in somebody's memory.
pub struct Described {
    pub dtype: DType,
    pub shape: Shape,
    pub memory: Memory,
    pub device_id: i32,
    pub data: *mut c_void,
}

/// Either form of DLPack's tensor with a deleter.
pub trait Managed: Sized {
    /// One that describes `tensor`, and keeps its `owner` until it is deleted. A GPU's memory is that
    /// of `runtime`.
    fn export(
        tensor: &Described,
        is_writable: bool,
        runtime: Option<&Runtime>,
        owner: Box<dyn Any>,
    ) -> Result<Self>;

    /// The tensor, and whether it may be written to.
    ///
    /// # Safety
    /// It is as DLPack describes it.
    unsafe fn describe(&self) -> Result<(Described, bool)>;

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;

    fn context(&self) -> *mut c_void;
}

impl Managed for DLManagedTensorVersioned {
    fn export(
        tensor: &Described,
        is_writable: bool,
        runtime: Option<&Runtime>,
        owner: Box<dyn Any>,
    ) -> Result<Self> {
        let (dl_tensor, manager_ctx) = export(tensor, runtime, owner)?;
        let (version, flags) =
            (DLPackVersion { major: 1, minor: 1 }, u64::from(!is_writable) * READ_ONLY);
        Ok(Self { version, manager_ctx, deleter: Some(delete), flags, dl_tensor })
    }

    unsafe fn describe(&self) -> Result<(Described, bool)> {
        let version = self.version.major;
        ensure!(version == 1, Unsupported, "DLPack {version} is not version 1");
        // SAFETY: by the contract.
        Ok((unsafe { import(&self.dl_tensor) }?, self.flags & READ_ONLY == 0))
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn context(&self) -> *mut c_void {
        self.manager_ctx
    }
}

impl Managed for DLManagedTensor {
    fn export(
        tensor: &Described,
        is_writable: bool,
        runtime: Option<&Runtime>,
        owner: Box<dyn Any>,
    ) -> Result<Self> {
        ensure!(is_writable, Unsupported, "DLPack before 1.0 has no read-only tensors");
        let (dl_tensor, manager_ctx) = export(tensor, runtime, owner)?;
        Ok(Self { dl_tensor, manager_ctx, deleter: Some(delete) })
    }

    unsafe fn describe(&self) -> Result<(Described, bool)> {
        // SAFETY: by the contract.
        Ok((unsafe { import(&self.dl_tensor) }?, true))
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn context(&self) -> *mut c_void {
        self.manager_ctx
    }
}

/// What the shape, strides and data of an exported tensor point to.
struct Exported {
    shape: [i64; MAX_RANK],
    strides: [i64; MAX_RANK],
    _owner: Box<dyn Any>,
}

unsafe extern "C" fn delete<M: Managed>(tensor: *mut M) {
    if !tensor.is_null() {
        // SAFETY: only an exported tensor has this deleter, and it is two boxes, deleted once.
        dispose(unsafe { Box::from_raw(Box::from_raw(tensor).context().cast::<Exported>()) });
    }
}

/// # Safety
/// The shape, and the strides unless they are null, have `ndim` items.
unsafe fn import(source: &DLTensor) -> Result<Described> {
    let memory = match source.device.device_type {
        CPU | CUDA_HOST | ROCM_HOST => Memory::Host,
        CUDA | ROCM | VULKAN => Memory::Device,
        other => bail!(Unsupported, "DLPack's device type {other} is not supported"),
    };
    let known = types().find(|&(_, code)| code == source.dtype);
    let (dtype, _) =
        known.ok_or_else(|| error!(Unsupported, "{:?} is not supported", source.dtype))?;
    let rank = usize::try_from(source.ndim).ok().filter(|&rank| rank <= MAX_RANK);
    let rank = rank.ok_or_else(|| error!(BadInput, "a tensor cannot have {} axes", source.ndim))?;
    // SAFETY: by the contract.
    let shape = shape(unsafe { array(source.shape, rank, "the shape") }?)?;
    if !source.strides.is_null() && shape.count() != 0 {
        // SAFETY: by the contract.
        let strides = unsafe { array(source.strides, rank, "the strides") }?;
        let dense = dense_strides(&shape);
        let is_dense = (0..rank).all(|axis| shape[axis] == 1 || strides[axis] == dense[axis]);
        ensure!(is_dense, Unsupported, "strides {strides:?} are not row-major for shape {shape}");
    }
    ensure!(!source.data.is_null() || shape.count() == 0, BadInput, "the data is null");
    let data = source.data.wrapping_byte_add(source.byte_offset as usize);
    Ok(Described { dtype, shape, memory, device_id: source.device.device_id, data })
}

/// DLPack's type and number of the device that has `memory`.
pub fn device(memory: Memory, runtime: Option<&Runtime>) -> Result<(i32, i32)> {
    let name = runtime.map_or("the host", Runtime::device);
    let (kind, index) = name.split_once(':').unwrap_or_default();
    let device_type = match (memory, kind) {
        (Memory::Host, _) => return Ok((CPU, 0)),
        (_, "rocm") => ROCM,
        (_, "cuda") => CUDA,
        (_, "vulkan") => VULKAN,
        _ => bail!(BadInput, "{name} has no GPU memory"),
    };
    Ok((device_type, index.parse().unwrap_or_default()))
}

fn export(
    tensor: &Described,
    runtime: Option<&Runtime>,
    owner: Box<dyn Any>,
) -> Result<(DLTensor, *mut c_void)> {
    let (device_type, device_id) = device(tensor.memory, runtime)?;
    let known = types().find(|&(dtype, _)| dtype == tensor.dtype);
    let (_, dtype) = known.ok_or_else(|| error!(Unsupported, "DLPack packs {}", tensor.dtype))?;
    let shape = std::array::from_fn(|axis| tensor.shape.get(axis).map_or(0, |&size| size as i64));
    let strides = dense_strides(&tensor.shape);
    let exported = Box::leak(Box::new(Exported { shape, strides, _owner: owner }));
    let dl_tensor = DLTensor {
        data: if tensor.shape.count() == 0 { ptr::null_mut() } else { tensor.data },
        device: DLDevice { device_type, device_id },
        ndim: tensor.shape.len() as i32,
        dtype,
        shape: exported.shape.as_ptr(),
        strides: exported.strides.as_ptr(),
        byte_offset: 0,
    };
    Ok((dl_tensor, ptr::from_mut(exported).cast()))
}
