//! `OrtValue`, and those that are tensors of numbers.

use std::{
    ffi::{c_int, c_void},
    ptr,
};

use ort_sys::{ONNXTensorElementDataType, ONNXType, OrtApi, OrtSyncStream, OrtValue};
use pumice::{ElementType, Result, Shape};
use pumice_core::{bail, ensure};

use super::{
    allocator::Allocator,
    entry::{Handle, Out, entry, release},
    type_info::{TensorInfo, TypeInfo, element_code, element_type},
};
use crate::{
    boundary::{self, array, required},
    ort::{Allocate, Environment, HOST, MemoryInfo, Owner, StringTensor, Tensor, Value},
};

impl Handle for Value {
    type Opaque = OrtValue;
}

type NewValue = Out<*mut OrtValue>;

pub fn install(api: &mut OrtApi) {
    api.CreateTensorAsOrtValue = entry(create);
    api.CreateTensorWithDataAsOrtValue =
        entry(|info: &MemoryInfo, start, room, sizes, rank, element, out: NewValue| {
            out.give(adopt((element, shape(sizes, rank)?), info, (start, room), || None)?)
        });
    api.CreateTensorWithDataAndDeleterAsOrtValue =
        entry(|deleter: Allocator, start, room, sizes, rank, element, out: NewValue| {
            // SAFETY: the caller hands the memory over, with what frees it.
            let owner = || unsafe { deleter.owner_of(start) };
            out.give(adopt((element, shape(sizes, rank)?), deleter.info()?, (start, room), owner)?)
        });
    api.ReleaseValue = entry(release::<Value>);

    api.IsTensor = entry(|value: &Value, out: Out<c_int>| {
        out.set((!matches!(value, Value::Composite(_))).into())
    });
    api.HasValue =
        entry(|value: &Value, out: Out<c_int>| out.set(value.value_type().is_some().into()));
    api.IsSparseTensor = entry(|_: &Value, out: Out<c_int>| out.set(0));
    api.GetValueType = entry(|value: &Value, out: Out<_>| {
        out.set(type_info(value)?.map_or(ONNXType::ONNX_TYPE_UNKNOWN, |info| info.kind()))
    });
    api.GetTypeInfo = entry(|value: &Value, out: Out<_>| {
        out.set(type_info(value)?.map_or(ptr::null_mut(), Handle::into_raw))
    });
    api.GetTensorTypeAndShape =
        entry(|value: &Value, out: Out<_>| out.give(TensorInfo::fixed(value.layout()?)?));
    api.GetTensorElementTypeAndShapeDataReference = entry(lend_type_and_shape);
    api.GetTensorMemoryInfo = entry(|value: &Value, out: Out<_>| {
        out.set(value.as_numbers().map_or(&HOST, |it| &it.memory).as_raw())
    });
    api.GetTensorSizeInBytes =
        entry(|value: &Value, out: Out<usize>| out.set(numbers(value)?.size()));
    api.GetTensorMutableData = entry(|value: &Value, out: Out<_>| out.set(numbers(value)?.start));
    api.GetTensorData =
        entry(|value: &Value, out: Out<_>| out.set(numbers(value)?.start.cast_const()));
    api.TensorAt = entry(locate);
    api.CopyTensors = entry(copy);
}

fn type_info(value: &Value) -> Result<Option<TypeInfo>> {
    value.value_type().as_ref().map(TypeInfo::new).transpose()
}

/// The tensor, if C would read its elements as they lie.
fn numbers(value: &Value) -> Result<&Tensor> {
    let tensor = value.numbers()?;
    element_code(ElementType::Number(tensor.dtype)).map(|_| &**tensor)
}

/// A tensor in the `room` bytes that the caller has at `start`. A failure leaves them the caller's.
fn adopt(
    (element, shape): (c_int, Shape),
    memory: &MemoryInfo,
    (start, room): (*mut c_void, usize),
    owner: impl FnOnce() -> Owner,
) -> Result<Value> {
    let ElementType::Number(dtype) = element_type(element)? else {
        bail!(BadInput, "strings cannot be in the caller's memory; use CreateTensorAsOrtValue")
    };
    let size = shape.count() * dtype.size();
    ensure!(room >= size, BadInput, "the tensor takes {size} bytes, and its buffer has {room}");
    ensure!(size == 0 || !start.is_null(), BadInput, "the tensor's data is null");
    memory.memory()?;
    // SAFETY: the C API has the caller keep the buffer, or hand it over.
    Ok(unsafe { Tensor::new((dtype, shape), memory, start, owner()) }.into())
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
    let (shape, memory) = (shape(sizes, rank)?, allocator.info()?);
    let ElementType::Number(dtype) = element_type(element)? else {
        return out.give(Value::Strings(StringTensor::new(shape, Vec::new())?.into()));
    };
    let (start, owner) = Allocate::allocate(&allocator, shape.count() * dtype.size())?;
    // SAFETY: the owner keeps that many bytes.
    out.give(Value::from(unsafe { Tensor::new((dtype, shape), memory, start, owner) }))
}

fn lend_type_and_shape(
    value: &Value,
    element: Out<ONNXTensorElementDataType>,
    sizes: Out<*const i64>,
    rank: Out<usize>,
) -> Result<()> {
    let (own_element, own_sizes) = value.layout()?;
    element.set_code(element_code(own_element)?)?;
    sizes.set(if own_sizes.is_empty() { ptr::null() } else { own_sizes.as_ptr() })?;
    rank.set(own_sizes.len())
}

fn locate(value: &Value, indices: *const i64, rank: usize, out: Out<*mut c_void>) -> Result<()> {
    let (Tensor { dtype, shape, start, .. }, (_, sizes)) = (numbers(value)?, value.layout()?);
    // SAFETY: the caller passes that many.
    let indices = unsafe { array(indices, rank, "the location") }?;
    let axes = || indices.iter().zip(sizes);
    let is_inside = rank == shape.len() && axes().all(|(index, &size)| (0..size).contains(index));
    ensure!(is_inside, BadInput, "{indices:?} is not in a tensor of shape {shape}");
    let position = axes().fold(0, |position, (index, size)| position * size + index);
    out.set(start.wrapping_byte_add(position as usize * dtype.size()))
}

/// No entry makes a stream, so each copy is done on return.
fn copy(
    environment: &Environment,
    sources: *const *const OrtValue,
    targets: *mut *const OrtValue,
    _stream: *mut OrtSyncStream,
    count: usize,
) -> Result<()> {
    // SAFETY: the caller passes that many of each.
    let [sources, targets] = [sources, targets.cast_const()]
        .map(|values| unsafe { array(values.cast::<Option<&Value>>(), count, "the tensors") });
    sources?.iter().zip(targets?).try_for_each(|(&source, &target)| {
        environment.copy(required(source, "a source")?, required(target, "a target")?)
    })
}
