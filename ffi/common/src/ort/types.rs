//! The types of inputs, outputs and values, and ONNX's names for them.

use std::{fmt, ops::Range};

use pumice::{Container, Dimension, ElementType, TensorSpec, ValueSpec};
use pumice_core::onnx::{STRING, dtype_code};

/// Shown as `seq(map(int64,tensor(float)))`.
#[derive(Clone, Debug)]
pub enum Type {
    /// With no `dims`, even the rank is open.
    Tensor {
        element: ElementType,
        dims: Option<Vec<Dimension>>,
    },
    Sequence(Box<Type>),
    Map {
        key: ElementType,
        value: Box<Type>,
    },
    Optional(Box<Type>),
}

/// An input or an output of a session.
pub struct NodeArg {
    pub name: String,
    pub value_type: Type,
    /// The tensors of a signature that carry it.
    pub(super) parts: Range<usize>,
    pub(super) may_be_left_out: bool,
}

impl NodeArg {
    pub(super) fn all(specs: &[TensorSpec]) -> Vec<Self> {
        let mut end = 0;
        let argument = |spec: ValueSpec| {
            let start = end;
            end += spec.parts().len();
            let (name, may_be_left_out) = (spec.name().into(), spec.may_be_left_out());
            Self { name, value_type: Type::of(spec), parts: start..end, may_be_left_out }
        };
        ValueSpec::all(specs).map(argument).collect()
    }
}

impl Type {
    fn of(spec: ValueSpec) -> Self {
        let tensor = |dims| Self::Tensor { element: spec.element(), dims };
        let map = |key| Self::Map { key, value: tensor(Some(Vec::new())).into() };
        let content = match spec.container() {
            Container::Tensor => tensor(spec.parts()[0].dims.clone()),
            Container::Sequence => Self::Sequence(tensor(None).into()),
            Container::Map(key) => map(key),
            Container::Maps(key) => Self::Sequence(map(key).into()),
        };
        if spec.is_optional() { Self::Optional(content.into()) } else { content }
    }

    /// The number that ONNX gives to an `element` type.
    pub fn code(element: ElementType) -> i32 {
        match element {
            ElementType::Number(dtype) => dtype_code(dtype),
            ElementType::String => STRING as i32,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor { element, .. } => write!(f, "tensor({})", name(*element)),
            Self::Sequence(content) => write!(f, "seq({content})"),
            Self::Map { key, value } => write!(f, "map({},{value})", name(*key)),
            Self::Optional(content) => write!(f, "optional({content})"),
        }
    }
}

fn name(element: ElementType) -> &'static str {
    const BY_CODE: &str = "float uint8 int8 uint16 int16 int32 int64 string bool float16 double \
        uint32 uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 \
        float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2";
    BY_CODE.split(' ').nth(Type::code(element) as usize - 1).unwrap_or_default()
}
