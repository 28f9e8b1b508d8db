//! `OrtTypeInfo`, and what it can be cast to.

use std::{
    ffi::{CString, c_char, c_int},
    ptr,
};

use ort_sys::{
    ONNXTensorElementDataType, ONNXType, OrtApi, OrtMapTypeInfo, OrtOptionalTypeInfo,
    OrtSequenceTypeInfo, OrtTensorTypeAndShapeInfo, OrtTypeInfo,
};
use pumice::{DType, Dimension, ElementType, Result};
use pumice_core::{
    ensure, error,
    onnx::{STRING, dtype_code},
};

use super::{
    entry::{Handle, Out, entry, release},
    pairs::texts,
};
use crate::{
    boundary::{self, array, c_string},
    ort::Type,
};

/// The last type on whose number and size ONNX Runtime agrees with Pumice: it packs narrower ones.
const LAST_SHARED_TYPE: c_int = dtype_code(DType::F8E5M2Uz);

#[derive(Clone)]
pub enum TypeInfo {
    Tensor(TensorInfo),
    Sequence(SequenceInfo),
    Map(MapInfo),
    Optional(OptionalInfo),
}

#[derive(Clone)]
pub struct SequenceInfo(Box<TypeInfo>);

/// The keys' `ONNXTensorElementDataType`, and the values' type.
#[derive(Clone)]
pub struct MapInfo(c_int, Box<TypeInfo>);

#[derive(Clone)]
pub struct OptionalInfo(Box<TypeInfo>);

#[derive(Clone, Default)]
pub struct TensorInfo {
    /// An `ONNXTensorElementDataType`.
    pub element: c_int,
    /// -1 where a size is open; `None` if even the rank is.
    sizes: Option<Vec<i64>>,
    /// Of each axis that has one. The rest are empty or left out.
    names: Vec<CString>,
}

impl Handle for TypeInfo {
    type Opaque = OrtTypeInfo;
}

impl Handle for TensorInfo {
    type Opaque = OrtTensorTypeAndShapeInfo;
}

impl Handle for SequenceInfo {
    type Opaque = OrtSequenceTypeInfo;
}

impl Handle for MapInfo {
    type Opaque = OrtMapTypeInfo;
}

impl Handle for OptionalInfo {
    type Opaque = OrtOptionalTypeInfo;
}

impl TypeInfo {
    pub fn new(value_type: &Type) -> Result<Self> {
        let inner = |content| Self::new(content).map(Box::new);
        Ok(match value_type {
            Type::Tensor { element, dims } => {
                Self::Tensor(TensorInfo::new(*element, dims.as_deref())?)
            }
            Type::Sequence(content) => Self::Sequence(SequenceInfo(inner(content)?)),
            Type::Map { key, value } => Self::Map(MapInfo(Type::code(*key), inner(value)?)),
            Type::Optional(content) => Self::Optional(OptionalInfo(inner(content)?)),
        })
    }

    pub fn kind(&self) -> ONNXType {
        match self {
            Self::Tensor(_) => ONNXType::ONNX_TYPE_TENSOR,
            Self::Sequence(_) => ONNXType::ONNX_TYPE_SEQUENCE,
            Self::Map(_) => ONNXType::ONNX_TYPE_MAP,
            Self::Optional(_) => ONNXType::ONNX_TYPE_OPTIONAL,
        }
    }
}

impl TensorInfo {
    fn new(element: ElementType, dims: Option<&[Dimension]>) -> Result<Self> {
        let size = |dim: &Dimension| dim.size().map_or(-1, |size| size as i64);
        let name = |dim: &Dimension| match dim {
            Dimension::Named(name) => c_string(name),
            Dimension::Fixed(_) | Dimension::Open => CString::default(),
        };
        Ok(Self {
            element: element_code(element)?,
            sizes: dims.map(|dims| dims.iter().map(size).collect()),
            names: dims.into_iter().flatten().map(name).collect(),
        })
    }

    pub fn fixed((element, sizes): (ElementType, &[i64])) -> Result<Self> {
        Ok(Self { element: element_code(element)?, sizes: Some(sizes.into()), names: Vec::new() })
    }

    pub fn sizes(&self) -> &[i64] {
        self.sizes.as_deref().unwrap_or_default()
    }
}

/// The `ONNXTensorElementDataType` of `element`.
pub fn element_code(element: ElementType) -> Result<c_int> {
    let code = Type::code(element);
    ensure!(code <= LAST_SHARED_TYPE, Unsupported, "{element} cannot cross this API");
    Ok(code)
}

/// For an `ONNXTensorElementDataType`.
pub fn element_type(code: c_int) -> Result<ElementType> {
    ensure!(code <= LAST_SHARED_TYPE, Unsupported, "element type {code} is not supported");
    if i64::from(code) == STRING {
        Ok(ElementType::String)
    } else {
        boundary::dtype(code).map(ElementType::Number)
    }
}

/// The entry that lends what a [`TypeInfo`] holds, or null if it is of another kind.
macro_rules! cast {
    ($kind:ident) => {
        entry(|info: &TypeInfo, out: Out<_>| match info {
            TypeInfo::$kind(content) => out.set(content.as_raw()),
            _ => out.set(ptr::null()),
        })
    };
}

pub fn install(api: &mut OrtApi) {
    api.ReleaseTypeInfo = entry(release::<TypeInfo>);
    api.GetOnnxTypeFromTypeInfo = entry(|info: &TypeInfo, out: Out<_>| out.set(info.kind()));
    api.CastTypeInfoToTensorInfo = cast!(Tensor);
    api.CastTypeInfoToSequenceTypeInfo = cast!(Sequence);
    api.CastTypeInfoToMapTypeInfo = cast!(Map);
    api.CastTypeInfoToOptionalTypeInfo = cast!(Optional);
    api.GetSequenceElementType = entry(|it: &SequenceInfo, out: Out<_>| out.give(*it.0.clone()));
    api.GetOptionalContainedTypeInfo =
        entry(|it: &OptionalInfo, out: Out<_>| out.give(*it.0.clone()));
    api.GetMapKeyType =
        entry(|it: &MapInfo, out: Out<ONNXTensorElementDataType>| out.set_code(it.0));
    api.GetMapValueType = entry(|it: &MapInfo, out: Out<_>| out.give(*it.1.clone()));
    // Casts lend these, and no entry makes one for the caller to own.
    api.ReleaseSequenceTypeInfo = entry(|_: *mut OrtSequenceTypeInfo| ());
    api.ReleaseMapTypeInfo = entry(|_: *mut OrtMapTypeInfo| ());

    type This = TensorInfo;
    api.CreateTensorTypeAndShapeInfo = entry(|out: Out<_>| out.give(This::default()));
    api.ReleaseTensorTypeAndShapeInfo = entry(release::<This>);
    api.SetTensorElementType = entry(|info: &mut This, element: c_int| {
        element_type(element).map(|_| info.element = element)
    });
    api.SetDimensions = entry(|info: &mut This, sizes: *const i64, rank: usize| {
        // SAFETY: the caller passes that many.
        unsafe { array(sizes, rank, "the shape") }.map(|sizes| info.sizes = Some(sizes.into()))
    });
    api.SetSymbolicDimensions = entry(|info: &mut This, names: *mut *const c_char, rank: usize| {
        // SAFETY: the caller passes that many.
        info.names = unsafe { texts(names, rank, "a name") }?.into_iter().map(c_string).collect();
        Result::<()>::Ok(())
    });
    api.GetTensorElementType =
        entry(|info: &This, out: Out<ONNXTensorElementDataType>| out.set_code(info.element));
    api.TensorTypeAndShape_HasShape = entry(|info: &This| info.sizes.is_some());
    api.GetDimensionsCount = entry(|info: &This, out: Out<usize>| out.set(info.sizes().len()));
    api.GetDimensions = entry(|info: &This, out: *mut i64, room: usize| {
        fill(out, room, info.sizes().iter().copied())
    });
    api.GetSymbolicDimensions = entry(|info: &This, out: *mut *const c_char, room: usize| {
        let name = |axis: usize| info.names.get(axis).map_or(c"", |name| name).as_ptr();
        fill(out, room, (0..info.sizes().len()).map(name))
    });
    api.GetTensorShapeElementCount = entry(count_elements);
}

/// Writes as many of `items` as the caller's array has `room` for.
pub fn fill<T>(out: *mut T, room: usize, items: impl Iterator<Item = T>) -> Result<()> {
    for (position, item) in items.take(room).enumerate() {
        ensure!(!out.is_null(), BadInput, "the array to fill is null");
        // SAFETY: the caller passes an array with that much room.
        unsafe { out.add(position).write(item) };
    }
    Ok(())
}

/// -1 if a size is open.
fn count_elements(info: &TensorInfo, out: Out<usize>) -> Result<()> {
    if info.sizes().iter().any(|&size| size < 0) {
        return out.set(usize::MAX);
    }
    let count = info.sizes().iter().try_fold(1_usize, |n, &size| n.checked_mul(size as usize));
    out.set(count.ok_or_else(|| error!(BadInput, "{:?} is too large to count", info.sizes()))?)
}
