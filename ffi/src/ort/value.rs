//! `OrtValue`: a row-major tensor on the host or the GPU.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::Arc,
};

use ort_sys::{ONNXTensorElementDataType, ONNXType, OrtApi, OrtValue};
use pumice::{Bound, DType, Result, Runtime, Shape};
use pumice_core::ensure;

use super::{
    allocator::Allocator,
    entry::{Handle, Out, entry, release},
    memory_info::MemoryInfo,
    type_info::{TensorInfo, TypeInfo, dtype},
};
use crate::{
    boundary::{self, Memory, array},
    elements::Elements,
};

/// Clones are the same tensor.
#[derive(Clone)]
pub struct Value(pub Arc<Tensor>);

pub struct Tensor {
    pub dtype: DType,
    pub shape: Shape,
    info: TensorInfo,
    memory_info: MemoryInfo,
    start: *mut c_void,
    owner: Backing,
}

// SAFETY: the C API lets any thread use a value and its allocator, and has the caller order writes.
unsafe impl Send for Tensor {}
// SAFETY: as for `Send`.
unsafe impl Sync for Tensor {}

enum Backing {
    Caller,
    Allocator(Allocator),
    Tensor { _elements: Elements },
}

/// Where a new tensor's elements start, and whose they are.
type Obtained = Result<(*mut c_void, Backing)>;

impl Handle for Value {
    type Opaque = OrtValue;
}

impl Value {
    /// `obtain` gets the size in bytes.
    fn new(
        dtype: DType,
        shape: Shape,
        memory_info: &MemoryInfo,
        obtain: impl FnOnce(usize) -> Obtained,
    ) -> Result<Self> {
        let sizes: Vec<_> = shape.iter().map(|&size| size as i64).collect();
        let (info, memory_info) = (TensorInfo::fixed(dtype, &sizes)?, memory_info.clone());
        let (start, owner) = obtain(shape.count() * dtype.size())?;
        Ok(Self(Arc::new(Tensor { dtype, shape, info, memory_info, start, owner })))
    }

    /// Room for an output of a run on `runtime`.
    pub fn allocate(
        runtime: &Runtime,
        dtype: DType,
        shape: Shape,
        memory_info: &MemoryInfo,
    ) -> Result<Self> {
        Self::new(dtype, shape, memory_info, |size| {
            let elements = Elements::new(runtime, memory_info.memory(), size)?;
            Ok((elements.start(), Backing::Tensor { _elements: elements }))
        })
    }

    /// Its elements, for a run on `runtime`.
    pub fn bound<'a>(&'a self, runtime: &'a Runtime) -> Result<Bound<'a>> {
        // SAFETY: the tensor owns its elements, or the caller keeps them while it lives.
        unsafe { boundary::bound(runtime, self.0.memory_info.memory(), self.0.start, self.size()) }
    }

    /// Where its elements are, if it has any.
    pub fn address(&self) -> Option<usize> {
        (self.size() > 0).then(|| self.0.start.addr())
    }

    pub fn is_on_device(&self) -> bool {
        self.0.memory_info.memory() == Memory::Device
    }

    fn size(&self) -> usize {
        self.0.shape.count() * self.0.dtype.size()
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        if let Backing::Allocator(allocator) = self.owner {
            // SAFETY: the elements came from it, and this was their last user.
            unsafe { allocator.free(self.start) };
        }
    }
}

type NewValue = Out<*mut OrtValue>;

pub fn install(api: &mut OrtApi) {
    api.CreateTensorAsOrtValue = entry(create);
    api.CreateTensorWithDataAsOrtValue =
        entry(|info: &MemoryInfo, start, room, sizes, rank, element, out: NewValue| {
            let obtain = adopt(start, room, Backing::Caller);
            out.give(Value::new(dtype(element)?, shape(sizes, rank)?, info, obtain)?)
        });
    api.CreateTensorWithDataAndDeleterAsOrtValue =
        entry(|deleter: Allocator, start, room, sizes, rank, element, out: NewValue| {
            let obtain = adopt(start, room, Backing::Allocator(deleter));
            out.give(Value::new(dtype(element)?, shape(sizes, rank)?, deleter.info()?, obtain)?)
        });
    api.ReleaseValue = entry(release::<Value>);

    api.IsTensor = entry(|_: &Value, out: Out<c_int>| out.set(1));
    api.HasValue = entry(|_: &Value, out: Out<c_int>| out.set(1));
    api.IsSparseTensor = entry(|_: &Value, out: Out<c_int>| out.set(0));
    api.GetValueType = entry(|_: &Value, out: Out<_>| out.set(ONNXType::ONNX_TYPE_TENSOR));
    api.GetTypeInfo = entry(|value: &Value, out: Out<_>| out.give(TypeInfo(value.0.info.clone())));
    api.GetTensorTypeAndShape = entry(|value: &Value, out: Out<_>| out.give(value.0.info.clone()));
    api.GetTensorElementTypeAndShapeDataReference = entry(lend_type_and_shape);
    api.GetTensorMemoryInfo =
        entry(|value: &Value, out: Out<_>| out.set(value.0.memory_info.as_raw()));
    api.GetTensorSizeInBytes = entry(|value: &Value, out: Out<usize>| out.set(value.size()));
    api.GetTensorMutableData = entry(|value: &Value, out: Out<_>| out.set(value.0.start));
    api.GetTensorData = entry(|value: &Value, out: Out<_>| out.set(value.0.start.cast_const()));
    api.TensorAt = entry(locate);
}

/// Obtains the `room` bytes that the caller has at `start`. A failure leaves them the caller's.
fn adopt(start: *mut c_void, room: usize, owner: Backing) -> impl FnOnce(usize) -> Obtained {
    move |size| {
        ensure!(room >= size, BadInput, "the tensor takes {size} bytes, and its buffer has {room}");
        ensure!(size == 0 || !start.is_null(), BadInput, "the tensor's data is null");
        Ok((start, owner))
    }
}

fn shape(sizes: *const i64, rank: usize) -> Result<Shape> {
    // SAFETY: the caller passes that many.
    boundary::shape(unsafe { array(sizes, rank, "the shape") }?)
}

fn create(
    allocator: Allocator,
    sizes: *const i64,
    rank: usize,
    element: c_int,
    out: NewValue,
) -> Result<()> {
    let obtain = |size| Ok((allocator.allocate::<u8>(size)?.cast(), Backing::Allocator(allocator)));
    out.give(Value::new(dtype(element)?, shape(sizes, rank)?, allocator.info()?, obtain)?)
}

fn lend_type_and_shape(
    value: &Value,
    element: Out<ONNXTensorElementDataType>,
    sizes: Out<*const i64>,
    rank: Out<usize>,
) -> Result<()> {
    let info = &value.0.info;
    element.set_code(info.element)?;
    sizes.set(if info.sizes().is_empty() { ptr::null() } else { info.sizes().as_ptr() })?;
    rank.set(info.sizes().len())
}

fn locate(value: &Value, indices: *const i64, rank: usize, out: Out<*mut c_void>) -> Result<()> {
    let Tensor { dtype, shape, info, start, .. } = &*value.0;
    // SAFETY: the caller passes that many.
    let indices = unsafe { array(indices, rank, "the location") }?;
    let axes = || indices.iter().zip(info.sizes());
    let is_inside = rank == shape.len() && axes().all(|(index, &size)| (0..size).contains(index));
    ensure!(is_inside, BadInput, "{indices:?} is not in a tensor of shape {shape}");
    let position = axes().fold(0, |position, (index, size)| position * size + index);
    out.set(start.wrapping_byte_add(position as usize * dtype.size()))
}
