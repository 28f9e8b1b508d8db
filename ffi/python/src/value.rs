//! Values from and to Python's objects. What is not a plain array goes by way of `pumice._convert`.

use std::{ptr, sync::Arc};

use numpy::PyUntypedArray;
use pumice::{Runtime, Shape};
use pumice_common::{
    boundary::dtype,
    dlpack::{DLManagedTensor, DLManagedTensorVersioned, device},
    ort::{self, MemoryInfo, StringTensor, Tensor, Type},
};
use pumice_core::error;
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBytes, PyCapsule, PyDict, PyList, PyString},
};

use crate::{
    arrays::{array_in, dtype_in_place, tensor_in},
    detached::detached,
    dlpack::{self, InCapsule},
    environment::environment,
    errors::Result,
};

/// The name of a kind of memory, and the number of its device.
pub type Place = (String, i32);

pub fn memory_at((name, index): &Place) -> pumice::Result<MemoryInfo> {
    MemoryInfo::named(name, *index)
}

#[pyclass(module = "pumice._native", frozen)]
pub struct Value(pub ort::Value);

#[pymethods]
impl Value {
    #[staticmethod]
    fn from_array(array: &Bound<PyUntypedArray>, element: i32) -> Result<Self> {
        Ok(Self(tensor_in(array, dtype(element)?)?.into()))
    }

    #[staticmethod]
    fn from_strings(shape: Vec<usize>, strings: &Bound<PyList>) -> Result<Self> {
        let bytes = |string: Bound<PyAny>| match string.cast::<PyBytes>() {
            Ok(bytes) => Ok(bytes.as_bytes().into()),
            Err(_) => string.str()?.to_str().map(Vec::from),
        };
        let strings = strings.iter().map(bytes).collect::<PyResult<_>>()?;
        Ok(Self(ort::Value::Strings(StringTensor::new(Shape::new(&shape)?, strings)?.into())))
    }

    #[staticmethod]
    fn from_pointer(element: i32, shape: Vec<usize>, place: Place, address: usize) -> Result<Self> {
        let (layout, start) =
            ((dtype(element)?, Shape::new(&shape)?), ptr::with_exposed_provenance_mut(address));
        // SAFETY: as with ONNX Runtime, a program that gives an address vouches for it.
        Ok(Self(unsafe { Tensor::new(layout, &memory_at(&place)?, start, None) }.into()))
    }

    #[staticmethod]
    fn from_capsule(capsule: &Bound<PyCapsule>) -> Result<Self> {
        Ok(Self(match capsule.is_valid_checked(Some(DLManagedTensor::FRESH)) {
            true => dlpack::import::<DLManagedTensor>(capsule)?.into(),
            false => dlpack::import::<DLManagedTensorVersioned>(capsule)?.into(),
        }))
    }

    #[staticmethod]
    fn zeros(py: Python, element: i32, shape: Vec<usize>, place: Place) -> Result<Self> {
        let (layout, memory) = ((dtype(element)?, Shape::new(&shape)?), memory_at(&place)?);
        let runtime = runtime_for(py, &memory)?;
        let zeros = || {
            let tensor = Tensor::allocate(layout, &memory, runtime.as_ref())?;
            tensor.clear(runtime.as_ref()).map(|()| Self(tensor.into()))
        };
        detached(py, |_| zeros())
    }

    #[staticmethod]
    fn sequence(members: Vec<Bound<Self>>) -> Result<Self> {
        let members: Vec<_> = members.iter().map(|member| member.get().0.clone()).collect();
        Ok(Self(ort::Value::sequence(&members)?))
    }

    #[staticmethod]
    fn map(keys: &Self, values: &Self) -> Result<Self> {
        Ok(Self(ort::Value::map(&keys.0, &values.0)?))
    }

    #[staticmethod]
    fn absent() -> Self {
        Self(ort::Value::absent())
    }

    fn value_type(&self) -> Option<String> {
        self.0.value_type().as_ref().map(Type::to_string)
    }

    fn layout(&self) -> Result<(i32, &[i64])> {
        Ok(self.0.layout().map(|(element, sizes)| (Type::code(element), sizes))?)
    }

    fn span(&self) -> Result<(usize, usize)> {
        Ok(self.0.numbers().map(|tensor| (tensor.start.expose_provenance(), tensor.size()))?)
    }

    fn gpu(&self) -> Option<i32> {
        self.0.as_numbers().filter(|tensor| tensor.is_on_device()).map(|it| it.memory.device_id)
    }

    fn to_python<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        to_python(py, self.0.clone())
    }

    fn copy_from(&self, py: Python, source: &Self) -> Result<()> {
        let environment = environment(py);
        detached(py, |_| environment.copy(&source.0, &self.0))
    }

    fn to_capsule<'py>(
        &self,
        py: Python<'py>,
        is_versioned: bool,
    ) -> Result<Bound<'py, PyCapsule>> {
        let tensor = self.0.numbers()?;
        let export = if is_versioned {
            dlpack::export::<DLManagedTensorVersioned>
        } else {
            dlpack::export::<DLManagedTensor>
        };
        export(py, tensor, runtime_for(py, &tensor.memory)?.as_ref())
    }

    fn dlpack_device(&self, py: Python) -> Result<(i32, i32)> {
        let memory = &self.0.numbers()?.memory;
        Ok(device(memory.memory()?, runtime_for(py, memory)?.as_ref())?)
    }
}

fn runtime_for(py: Python, memory: &MemoryInfo) -> Result<Option<Runtime>> {
    let environment = environment(py);
    detached(py, |_| environment.runtime_for(memory))
}

/// `object` as a value for an input of the `declared` type.
pub fn from_python(object: &Bound<PyAny>, declared: &Type) -> Result<ort::Value> {
    if let (Ok(array), Type::Tensor { .. }) = (object.cast::<PyUntypedArray>(), declared)
        && let Some(dtype) = dtype_in_place(array)
    {
        return Ok(tensor_in(array, dtype)?.into());
    }
    let value = convert(object.py(), "to_value")?.call1((object, declared.to_string()))?;
    Ok(value.cast_into::<Value>()?.get().0.clone())
}

/// An array, which shares the memory of numbers on the host; a list; a dictionary; or `None`.
pub fn to_python(py: Python, value: ort::Value) -> Result<Bound<PyAny>> {
    match value {
        ort::Value::Tensor(tensor) if tensor.is_on_device() => {
            let copy = Tensor::allocate((tensor.dtype, tensor.shape.clone()), &ort::HOST, None)?;
            let copy = Value(copy.into());
            copy.copy_from(py, &Value(ort::Value::Tensor(tensor)))?;
            to_python(py, copy.0)
        }
        ort::Value::Tensor(tensor) => array(py, tensor),
        ort::Value::Strings(tensor) => {
            let strings = PyList::new(py, tensor.strings().iter().map(|string| text(py, string)))?;
            Ok(convert(py, "string_array")?.call1((strings, &tensor.shape[..]))?)
        }
        ort::Value::Composite(value) => composite(py, &value),
    }
}

fn array(py: Python, tensor: Arc<Tensor>) -> Result<Bound<PyAny>> {
    let element = Type::code(pumice::ElementType::Number(tensor.dtype));
    Ok(match array_in(py, tensor)? {
        (array, true) => array,
        (bits, false) => convert(py, "typed_array")?.call1((bits, element))?,
    })
}

fn composite<'py>(py: Python<'py>, value: &pumice::Value) -> Result<Bound<'py, PyAny>> {
    Ok(match value {
        pumice::Value::Absent => py.None().into_bound(py),
        pumice::Value::Sequence(members) => {
            let members = members.iter().map(|member| composite(py, member));
            PyList::new(py, members.collect::<Result<Vec<_>>>()?)?.into_any()
        }
        pumice::Value::Map(sides) => {
            let dictionary = PyDict::new(py);
            let mut pairs = elements(py, &sides[0])?.into_iter().zip(elements(py, &sides[1])?);
            pairs.try_for_each(|(key, value)| dictionary.set_item(key, value))?;
            dictionary.into_any()
        }
        tensor => to_python(py, ort::Value::from_host(tensor.clone())?)?,
    })
}

/// Those of a map's keys or values, as Python's own numbers and strings.
fn elements<'py>(py: Python<'py>, vector: &pumice::Value) -> Result<Vec<Bound<'py, PyAny>>> {
    Ok(match vector {
        pumice::Value::Strings(strings) => strings.iter().map(|string| text(py, string)).collect(),
        pumice::Value::Tensor(numbers) if numbers.dtype().is_float() => numbers
            .to_vec::<f64>()
            .iter()
            .map(|it| it.into_bound_py_any(py))
            .collect::<PyResult<_>>()?,
        pumice::Value::Tensor(numbers) => numbers
            .to_vec::<i64>()
            .iter()
            .map(|it| it.into_bound_py_any(py))
            .collect::<PyResult<_>>()?,
        _ => {
            return Err(
                error!(Unsupported, "a map holds other things than numbers or strings").into()
            );
        }
    })
}

/// What is not UTF-8 stays bytes.
fn text<'py>(py: Python<'py>, bytes: &[u8]) -> Bound<'py, PyAny> {
    match str::from_utf8(bytes) {
        Ok(text) => PyString::new(py, text).into_any(),
        Err(_) => PyBytes::new(py, bytes).into_any(),
    }
}

fn convert<'py>(py: Python<'py>, function: &str) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: pyo3::sync::PyOnceLock<Py<PyModule>> = pyo3::sync::PyOnceLock::new();
    MODULE
        .get_or_try_init(py, || py.import("pumice._convert").map(Bound::unbind))?
        .bind(py)
        .getattr(function)
}
