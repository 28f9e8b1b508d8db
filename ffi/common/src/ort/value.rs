//! What a run takes and gives.

use std::{
    ffi::c_void,
    ptr, slice,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use pumice::{Bound, Bytes, DType, Dimension, ElementType, Result, Runtime, Shape, Strings};
use pumice_core::{bail, ensure, error, heap, tensor::zeroed_bytes};

use super::{HOST, Location, MemoryInfo, Owner, Type};
use crate::{boundary, elements::Elements};

/// Clones are the same value.
#[derive(Clone)]
pub enum Value {
    Tensor(Arc<Tensor>),
    Strings(Arc<StringTensor>),
    /// A sequence, a map or an empty optional. It is on the host, and never changes.
    Composite(Arc<pumice::Value>),
}

/// Row-major numbers on the host or the GPU.
pub struct Tensor {
    pub dtype: DType,
    pub shape: Shape,
    pub memory: MemoryInfo,
    pub start: *mut c_void,
    pub is_writable: bool,
    /// The shape as C borrows it.
    sizes: OnceLock<Vec<i64>>,
    _owner: Owner,
}

// SAFETY: ONNX Runtime lets any thread use a value, and has the caller order writes.
unsafe impl Send for Tensor {}
// SAFETY: as for `Send`.
unsafe impl Sync for Tensor {}

/// Row-major strings, which C fills in one by one.
pub struct StringTensor {
    pub shape: Shape,
    strings: Mutex<Vec<Vec<u8>>>,
    sizes: OnceLock<Vec<i64>>,
}

impl Tensor {
    /// # Safety
    /// The elements are at `start` for as long as `owner` lives, or with none, the tensor.
    pub unsafe fn new(
        (dtype, shape): (DType, Shape),
        memory: &MemoryInfo,
        start: *mut c_void,
        owner: Owner,
    ) -> Self {
        let (memory, sizes) = (memory.clone(), OnceLock::new());
        Self { dtype, shape, memory, start, is_writable: true, sizes, _owner: owner }
    }

    /// One that holds anything. Only a GPU's `memory` needs a `runtime`.
    pub fn allocate(
        (dtype, shape): (DType, Shape),
        memory: &MemoryInfo,
        runtime: Option<&Runtime>,
    ) -> Result<Self> {
        let size = shape.count() * dtype.size();
        let elements = match runtime {
            Some(runtime) => Elements::new(runtime, memory.memory()?, size)?,
            None => Elements::on_host(size)?,
        };
        // SAFETY: they stay where they are when their owner moves.
        Ok(unsafe { Self::new((dtype, shape), memory, elements.start(), Some(Box::new(elements))) })
    }

    pub fn size(&self) -> usize {
        self.shape.count() * self.dtype.size()
    }

    pub fn is_on_device(&self) -> bool {
        self.memory.location == Location::Device
    }

    /// Its elements, for a run on `runtime`.
    pub(super) fn bound<'a>(&'a self, runtime: &'a Runtime) -> Result<Bound<'a>> {
        // SAFETY: by the contract of `new`.
        unsafe { boundary::bound(runtime, self.memory.memory()?, self.start, self.size()) }
    }

    /// Takes the elements of `source`. Only a GPU's memory needs a `runtime`.
    pub fn copy_from(&self, source: &Self, runtime: Option<&Runtime>) -> Result<()> {
        let Self { dtype, shape, .. } = source;
        let (own_dtype, own_shape) = (self.dtype, &self.shape);
        let fits = (own_dtype, own_shape) == (*dtype, shape);
        ensure!(fits, BadInput, "{dtype} {shape} does not fit a tensor of {own_dtype} {own_shape}");
        self.write(source.to_host(runtime)?.bytes(), runtime)
    }

    /// Fills it with zeros. Only a GPU's memory needs a `runtime`.
    pub fn clear(&self, runtime: Option<&Runtime>) -> Result<()> {
        self.write(&zeroed_bytes(self.size())?, runtime)
    }

    fn to_host(&self, runtime: Option<&Runtime>) -> Result<pumice::Tensor> {
        let mut bytes = zeroed_bytes(self.size())?;
        match self.on_gpu(runtime)? {
            Some(buffer) => buffer.read(&mut bytes)?,
            None if bytes.is_empty() => {}
            // SAFETY: by the contract of `new`.
            None => bytes
                .copy_from_slice(unsafe { slice::from_raw_parts(self.start.cast(), self.size()) }),
        }
        pumice::Tensor::from_bytes(self.dtype, &self.shape, Bytes::new(bytes))
    }

    /// `bytes` are as many as it has.
    fn write(&self, bytes: &[u8], runtime: Option<&Runtime>) -> Result<()> {
        ensure!(self.is_writable, BadInput, "the tensor is read-only");
        match self.on_gpu(runtime)? {
            Some(mut buffer) => return buffer.write(bytes),
            None if bytes.is_empty() => {}
            // SAFETY: by the contract of `new`; and `bytes` are a copy of their own.
            None => unsafe {
                ptr::copy_nonoverlapping(bytes.as_ptr(), self.start.cast(), self.size())
            },
        }
        Ok(())
    }

    fn on_gpu(&self, runtime: Option<&Runtime>) -> Result<Option<pumice::DeviceBuffer>> {
        if self.memory.memory()? == boundary::Memory::Host {
            return Ok(None);
        }
        let runtime = runtime.ok_or_else(|| error!(BadInput, "the tensor must be on the host"))?;
        // SAFETY: by the contract of `new`.
        unsafe { runtime.import(self.start.expose_provenance(), self.size()) }.map(Some)
    }
}

impl StringTensor {
    /// One of `strings`, and then of empty ones.
    pub fn new(shape: Shape, mut strings: Vec<Vec<u8>>) -> Result<Self> {
        heap::reserve(&mut strings, shape.count())?;
        strings.resize(shape.count(), Vec::new());
        Ok(Self { shape, strings: strings.into(), sizes: OnceLock::new() })
    }

    pub fn strings(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.strings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor.into())
    }
}

impl Value {
    pub fn absent() -> Self {
        Self::Composite(pumice::Value::Absent.into())
    }

    /// `value`, or of a tensor a copy, which its holder may write to.
    pub fn from_host(value: pumice::Value) -> Result<Self> {
        Ok(match value {
            pumice::Value::Tensor(source) => {
                let tensor =
                    Tensor::allocate((source.dtype(), source.shape().clone()), &HOST, None)?;
                tensor.write(source.to_dense()?.bytes(), None)?;
                tensor.into()
            }
            pumice::Value::Strings(source) => {
                heap::ensure_room(
                    source.iter().map(|it| it.len() + 64).fold(0, usize::saturating_add),
                )?;
                let strings = source.iter().map(Vec::from).collect();
                Self::Strings(StringTensor::new(source.shape().clone(), strings)?.into())
            }
            _ => Self::Composite(value.into()),
        })
    }

    /// A sequence of copies of `members`, which are tensors of one type or are maps.
    pub fn sequence(members: &[Self]) -> Result<Self> {
        let members = members.iter().map(|it| it.snapshot(None)).collect::<Result<Vec<_>>>()?;
        let is_member =
            |it: &pumice::Value| it.shape().is_some() || matches!(it, pumice::Value::Map(_));
        let are_alike = members.windows(2).all(|pair| pair[0].element() == pair[1].element());
        let is_sequence = are_alike && members.iter().all(is_member);
        ensure!(is_sequence, BadInput, "a sequence holds tensors of one type, or maps");
        Ok(Self::Composite(pumice::Value::Sequence(members).into()))
    }

    /// A map of copies of the tensors `keys` and `values`.
    pub fn map(keys: &Self, values: &Self) -> Result<Self> {
        let [keys, values] =
            [keys, values].map(|it| pumice::Value::vector_of(&[it.snapshot(None)?]));
        let (keys, values) = (keys?, values?);
        let is_key =
            matches!(keys.element(), Some(ElementType::String | ElementType::Number(DType::I64)));
        ensure!(is_key, BadInput, "a map's keys are i64 or strings");
        ensure!(keys.shape() == values.shape(), BadInput, "a map has as many values as keys");
        // ONNX Runtime's maps are sorted.
        let order = keys.sorting_order();
        Ok(Self::Composite(
            pumice::Value::Map([keys.picked(&order)?, values.picked(&order)?].into()).into(),
        ))
    }

    /// What it holds now. Only a GPU's memory needs a `runtime`.
    pub fn snapshot(&self, runtime: Option<&Runtime>) -> Result<pumice::Value> {
        Ok(match self {
            Self::Tensor(tensor) => pumice::Value::Tensor(tensor.to_host(runtime)?),
            Self::Strings(all) => {
                pumice::Value::Strings(Strings::new(&all.shape, &*all.strings())?)
            }
            Self::Composite(value) => pumice::Value::clone(value),
        })
    }

    /// Takes the elements of `source`, a tensor of the same type and shape.
    pub fn copy_from(&self, source: &Self, runtime: Option<&Runtime>) -> Result<()> {
        match (self, source) {
            (Self::Tensor(own), Self::Tensor(source)) => own.copy_from(source, runtime),
            (Self::Strings(own), Self::Strings(source)) if own.shape == source.shape => {
                let strings = source.strings().clone();
                *own.strings() = strings;
                Ok(())
            }
            _ => bail!(BadInput, "the value is not a tensor of the same type and shape"),
        }
    }

    /// The element type and the shape of a tensor.
    pub fn layout(&self) -> Result<(ElementType, &[i64])> {
        let (element, shape, sizes) = match self {
            Self::Tensor(it) => (ElementType::Number(it.dtype), &it.shape, &it.sizes),
            Self::Strings(it) => (ElementType::String, &it.shape, &it.sizes),
            Self::Composite(_) => bail!(BadInput, "the value is not a tensor"),
        };
        Ok((element, sizes.get_or_init(|| shape.iter().map(|&size| size as i64).collect())))
    }

    pub fn as_numbers(&self) -> Option<&Arc<Tensor>> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub fn numbers(&self) -> Result<&Arc<Tensor>> {
        self.as_numbers().ok_or_else(|| error!(BadInput, "the value is not a tensor of numbers"))
    }

    /// `None` for an empty optional.
    pub fn value_type(&self) -> Option<Type> {
        let fixed = |element, shape: &Shape| Type::Tensor {
            element,
            dims: Some(shape.iter().copied().map(Dimension::Fixed).collect()),
        };
        match self {
            Self::Tensor(it) => Some(fixed(ElementType::Number(it.dtype), &it.shape)),
            Self::Strings(it) => Some(fixed(ElementType::String, &it.shape)),
            Self::Composite(value) => type_of(value),
        }
    }
}

/// An empty sequence does not show its type, and is taken to be of floats.
fn type_of(value: &pumice::Value) -> Option<Type> {
    let open = |element| Type::Tensor { element, dims: None };
    Some(match value {
        pumice::Value::Sequence(members) => {
            let member = members.first().and_then(type_of);
            Type::Sequence(member.unwrap_or(open(ElementType::Number(DType::F32))).into())
        }
        pumice::Value::Map(map) => {
            Type::Map { key: map[0].element()?, value: type_of(&map[1])?.into() }
        }
        _ => open(value.element()?),
    })
}
