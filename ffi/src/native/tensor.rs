//! The caller's tensors.

use std::{
    ffi::{c_char, c_void},
    mem::MaybeUninit,
    ptr,
};

use pumice::{Bound, BoundTensor, Context, DType, Layout, Result, Runtime, Shape};
use pumice_common::boundary::{Memory, bound, dtype, required, text};
use pumice_core::{bail, ensure, error, onnx::dtype_code, tensor::MAX_RANK};

use super::status::{answer, pumice_status};

/// The most axes that a tensor can have.
pub const PUMICE_MAX_RANK: usize = 12;
const _: () = assert!(PUMICE_MAX_RANK == MAX_RANK);

/// Element types, under ONNX's numbers. Elements narrower than a byte take a whole one each.
#[repr(C)]
#[expect(dead_code, reason = "C passes these as numbers, which may be any")]
pub enum pumice_dtype {
    PUMICE_F32 = 1,
    PUMICE_U8 = 2,
    PUMICE_I8 = 3,
    PUMICE_U16 = 4,
    PUMICE_I16 = 5,
    PUMICE_I32 = 6,
    PUMICE_I64 = 7,
    PUMICE_BOOL = 9,
    PUMICE_F16 = 10,
    PUMICE_F64 = 11,
    PUMICE_U32 = 12,
    PUMICE_U64 = 13,
    PUMICE_BF16 = 16,
    PUMICE_F8E4M3 = 17,
    PUMICE_F8E4M3_UZ = 18,
    PUMICE_F8E5M2 = 19,
    PUMICE_F8E5M2_UZ = 20,
    PUMICE_U4 = 21,
    PUMICE_I4 = 22,
    PUMICE_F4E2M1 = 23,
    PUMICE_F8E8M0 = 24,
    PUMICE_U2 = 25,
    PUMICE_I2 = 26,
}

/// Where a tensor's elements are.
#[repr(C)]
pub enum pumice_memory {
    PUMICE_HOST = 0,
    /// The runtime's GPU. Kernels use it in place if it starts at a multiple of 256 bytes.
    PUMICE_DEVICE = 1,
}

impl From<Memory> for pumice_memory {
    fn from(memory: Memory) -> Self {
        match memory {
            Memory::Host => Self::PUMICE_HOST,
            Memory::Device => Self::PUMICE_DEVICE,
        }
    }
}

/// For a number that should be a [`pumice_memory`].
pub(super) fn memory(code: i32) -> Result<Memory> {
    let is_it = |&memory: &Memory| pumice_memory::from(memory) as i32 == code;
    let known = [Memory::Host, Memory::Device].into_iter().find(is_it);
    known.ok_or_else(|| error!(BadInput, "{code} is not a pumice_memory"))
}

/// A row-major tensor in the caller's memory. Start from all zeros.
///
/// For an input, set the type, rank, shape, data and size. For an output, set the data and size, and
/// the run fills in the type, rank and shape.
#[repr(C)]
pub struct pumice_tensor {
    /// Which input or output it is. If null, its position in the array says.
    pub name: *const c_char,
    /// A pumice_dtype. For an output, any but 0 is checked against the model's.
    pub dtype: i32,
    /// A pumice_memory.
    pub memory: i32,
    pub rank: usize,
    pub shape: [usize; PUMICE_MAX_RANK],
    /// An input's elements are only read, and are read in place if aligned to their type.
    pub data: *mut c_void,
    /// The bytes at `data`: exactly an input's, or at least an output's. A run leaves it unchanged.
    pub size: usize,
}

impl pumice_tensor {
    /// A tensor with no name, whose `size` is that of its elements.
    pub(super) fn new(dtype: DType, shape: &Shape, memory: Memory, data: *mut c_void) -> Self {
        Self {
            name: ptr::null(),
            dtype: dtype_code(dtype),
            memory: pumice_memory::from(memory) as i32,
            rank: shape.len(),
            shape: std::array::from_fn(|axis| shape.get(axis).copied().unwrap_or(0)),
            data,
            size: shape.count() * dtype.size(),
        }
    }

    pub(super) fn sizes(&self) -> Result<&[usize]> {
        let too_many = || error!(BadInput, "rank {} is more than {MAX_RANK}", self.rank);
        self.shape.get(..self.rank).ok_or_else(too_many)
    }

    /// # Safety
    /// The fields are as the header says, and stay so for `'a`.
    pub(super) unsafe fn name<'a>(&self) -> Result<Option<&'a str>> {
        // SAFETY: a name that is not null is a string.
        (!self.name.is_null()).then(|| unsafe { text(self.name, "a tensor's name") }).transpose()
    }

    /// Its first `size` bytes.
    ///
    /// # Safety
    /// As for [`Self::name`], and `size` is no more than its own.
    pub(super) unsafe fn bound<'a>(&self, runtime: &'a Runtime, size: usize) -> Result<Bound<'a>> {
        // SAFETY: there are that many bytes at `data`.
        unsafe { bound(runtime, memory(self.memory)?, self.data, size) }
    }

    /// # Safety
    /// As for [`Self::name`].
    pub(super) unsafe fn input<'a>(&self, runtime: &'a Runtime) -> Result<BoundTensor<'a>> {
        let (dtype, shape) = (dtype(self.dtype)?, Shape::new(self.sizes()?)?);
        let (needed, size) = (shape.count() * dtype.size(), self.size);
        ensure!(needed == size, BadInput, "{dtype} {shape} takes {needed} bytes, not {size}");
        // SAFETY: the contract is the same.
        BoundTensor::new(dtype, &shape, unsafe { self.bound(runtime, size) }?)
    }

    /// Takes the type and shape of an output, and says how much of its buffer that fills.
    pub(super) fn describe(&mut self, layout: &Layout) -> Result<usize> {
        let found = Self::new(layout.dtype, &layout.shape, memory(self.memory)?, self.data);
        if ![0, found.dtype].contains(&self.dtype) {
            bail!(BadInput, "it is {}, not {}", layout.dtype, dtype(self.dtype)?);
        }
        let (needed, room) = (found.size, self.size);
        *self = Self { name: self.name, size: room, ..found };
        ensure!(needed <= room, BadInput, "it takes {needed} bytes, and its buffer has {room}");
        Ok(needed)
    }

    /// Takes the type and shape of `context`'s output `index`, and then its elements.
    ///
    /// # Safety
    /// As for [`Self::name`].
    pub(super) unsafe fn receive(
        &mut self,
        runtime: &Runtime,
        context: &mut Context,
        index: usize,
    ) -> Result<()> {
        let size = self.describe(context.output_layout(index)?)?;
        // SAFETY: the contract is the same, and the size was checked.
        context.copy_output(index, unsafe { self.bound(runtime, size) }?)
    }
}

/// The bytes that the elements of `tensor` take, going by its type and shape.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_tensor_size(
    tensor: Option<&pumice_tensor>,
    out: Option<&mut MaybeUninit<usize>>,
) -> pumice_status {
    answer(out, || {
        let tensor = required(tensor, "`tensor`")?;
        Ok(Shape::new(tensor.sizes()?)?.count() * dtype(tensor.dtype)?.size())
    })
}
