//! Tensors that share their memory with NumPy's arrays.

use std::{ptr, sync::Arc};

use numpy::{
    PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods,
    npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, NpyTypes, get_type_object, npy_intp},
};
use pumice::{DType, Shape};
use pumice_common::ort::{HOST, Tensor};
use pumice_core::{ensure, tensor::MAX_RANK};
use pyo3::{prelude::*, sync::PyOnceLock};

use crate::errors::Result;

/// The types that NumPy has, each with its letter for the kind.
const TYPES: [(DType, u8); 12] = {
    use DType::*;
    [
        (F32, b'f'),
        (I64, b'i'),
        (F16, b'f'),
        (F64, b'f'),
        (I32, b'i'),
        (I16, b'i'),
        (I8, b'i'),
        (U8, b'u'),
        (U16, b'u'),
        (U32, b'u'),
        (U64, b'u'),
        (Bool, b'b'),
    ]
};

/// Keeps an array's memory.
#[pyclass(module = "pumice._native", frozen)]
struct Memory {
    _tensor: Arc<Tensor>,
}

/// The type of `array`, if a run can read it where it is.
pub fn dtype_in_place(array: &Bound<PyUntypedArray>) -> Option<DType> {
    let own = array.dtype();
    let is_usable = array.is_c_contiguous() && own.is_native_byteorder() != Some(false);
    let (kind, size) = (own.kind(), own.itemsize());
    let known = TYPES.iter().find(|&&(dtype, letter)| (letter, dtype.size()) == (kind, size));
    known.map(|&(dtype, _)| dtype).filter(|_| is_usable)
}

/// A tensor of `dtype` in the memory of `array`, which it keeps.
pub fn tensor_in(array: &Bound<PyUntypedArray>, dtype: DType) -> Result<Tensor> {
    let fits = || {
        let fits = dtype_in_place(array).is_some_and(|own| own.size() == dtype.size());
        ensure!(fits, BadInput, "the array does not hold {dtype} in row-major order");
        Shape::new(array.shape())
    };
    let (shape, owner) = (fits()?, Box::new(array.clone().unbind()));
    // SAFETY: it is a live array.
    let fields = unsafe { &*_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
    // SAFETY: it has that many elements, and NumPy does not resize an array that is referred to.
    let mut tensor = unsafe { Tensor::new((dtype, shape), &HOST, fields.data.cast(), Some(owner)) };
    tensor.is_writable = fields.flags & NPY_ARRAY_WRITEABLE != 0;
    Ok(tensor)
}

/// An array in the memory of `tensor`, which is the host's, and whether that has the tensor's type. If
/// NumPy lacks the type, it holds the bits.
pub fn array_in<'py>(py: Python<'py>, tensor: Arc<Tensor>) -> PyResult<(Bound<'py, PyAny>, bool)> {
    static DESCRIPTIONS: PyOnceLock<Vec<Py<PyArrayDescr>>> = PyOnceLock::new();
    let describe = |&(dtype, kind): &(DType, u8)| {
        PyArrayDescr::new(py, format!("{}{}", char::from(kind), dtype.size())).map(Bound::unbind)
    };
    let descriptions = DESCRIPTIONS.get_or_try_init(py, || TYPES.iter().map(describe).collect())?;
    let own = TYPES.iter().position(|&(dtype, _)| dtype == tensor.dtype);
    let bits = || {
        TYPES.iter().position(|&(dtype, kind)| (kind, dtype.size()) == (b'u', tensor.dtype.size()))
    };
    let description = descriptions[own.or_else(bits).unwrap_or_default()].bind(py).clone();

    let mut sizes = [0; MAX_RANK];
    sizes.iter_mut().zip(tensor.shape.iter()).for_each(|(size, &own)| *size = own as npy_intp);
    let flags = if tensor.is_writable { NPY_ARRAY_WRITEABLE } else { 0 };
    let (rank, start) = (tensor.shape.len() as i32, tensor.start);
    let memory = Bound::new(py, Memory { _tensor: tensor })?;
    // SAFETY: the elements are row-major at `start` while the array's base lives. Each call takes over
    // the reference that it is given.
    unsafe {
        let (kind, description) =
            (get_type_object(py, NpyTypes::PyArray_Type), description.into_dtype_ptr());
        let (sizes, strides, prototype) = (sizes.as_mut_ptr(), ptr::null_mut(), ptr::null_mut());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            kind,
            description,
            rank,
            sizes,
            strides,
            start,
            flags,
            prototype,
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr());
        Ok((array, own.is_some()))
    }
}
