//! Element type codes and declared types.

use alloc::{boxed::Box, vec::Vec};

use super::{
    Dim, Type, ValueInfo,
    wire::{Message, Nesting, push},
};
use crate::{CLASSICAL, Result, ensure, error, heap, tensor::DType};

/// The number that ONNX's `TensorProto.DataType` gives to strings.
pub const STRING: i64 = 8;

/// The number that it gives to `dtype`.
pub const fn dtype_code(dtype: DType) -> i32 {
    match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I8 => 3,
        DType::U16 => 4,
        DType::I16 => 5,
        DType::I32 => 6,
        DType::I64 => 7,
        DType::Bool => 9,
        DType::F16 => 10,
        DType::F64 => 11,
        DType::U32 => 12,
        DType::U64 => 13,
        DType::BF16 => 16,
        DType::F8E4M3 => 17,
        DType::F8E4M3Uz => 18,
        DType::F8E5M2 => 19,
        DType::F8E5M2Uz => 20,
        DType::U4 => 21,
        DType::I4 => 22,
        DType::F4E2M1 => 23,
        DType::F8E8M0 => 24,
        DType::U2 => 25,
        DType::I2 => 26,
    }
}

pub(super) const DTYPES: [DType; 23] = {
    use DType::*;
    [
        F32, I64, F16, I32, I8, U8, Bool, F64, BF16, I16, U16, U32, U64, F8E4M3, F8E4M3Uz, F8E5M2,
        F8E5M2Uz, F8E8M0, F4E2M1, I4, U4, I2, U2,
    ]
};

/// The element type that ONNX's `TensorProto.DataType` numbers `code`.
pub fn dtype_from_code(code: i64) -> Result<DType> {
    ensure!(code > 0, InvalidModel, "{code} is not an element type");
    classify(code).map_err(|what| error!(Unsupported, "{what} (type {code}) is not supported"))
}

/// The element type numbered `code`, or else what a tensor of that type is.
pub(super) fn classify(code: i64) -> Result<DType, &'static str> {
    DTYPES.into_iter().find(|&dtype| i64::from(dtype_code(dtype)) == code).ok_or(match code {
        STRING => "a string tensor",
        14 => "a complex64 tensor",
        15 => "a complex128 tensor",
        _ => "a tensor of an unknown element type",
    })
}

#[inline(never)]
pub(super) fn value_info<'a>(mut message: Message<'a>, depth: Nesting) -> Result<ValueInfo<'a>> {
    let mut info = ValueInfo::default();
    while let Some((field, value)) = message.next_field()? {
        match field {
            1 => info.name = value.name()?,
            2 => info.value_type = value_type(value.message()?, depth)?,
            _ => {}
        }
    }
    Ok(info)
}

pub(super) fn value_type<'a>(mut message: Message<'a>, depth: Nesting) -> Result<Option<Type<'a>>> {
    let mut declared = None;
    while let Some((field, value)) = message.next_field()? {
        declared = Some(match field {
            1 => tensor_type(value.message()?)?,
            4 => Type::Sequence(contained_type(value.message()?, 1, depth.deeper()?)?),
            5 if CLASSICAL => map_type(value.message()?, depth.deeper()?)?,
            5 => Type::Unsupported("a map"),
            7 => Type::Unsupported("an opaque value"),
            8 => Type::Unsupported("a sparse tensor"),
            9 => Type::Optional(contained_type(value.message()?, 1, depth.deeper()?)?),
            _ => continue,
        });
    }
    Ok(declared)
}

fn map_type<'a>(map: Message<'a>, depth: Nesting) -> Result<Type<'a>> {
    let (mut fields, mut has_text_keys) = (map, false);
    while let Some((field, value)) = fields.next_field()? {
        has_text_keys |= field == 1 && value.int()? == STRING;
    }
    Ok(Type::Map { has_text_keys, values: contained_type(map, 2, depth)? })
}

/// The type in the field of `container` that has this `number`.
fn contained_type<'a>(
    mut container: Message<'a>,
    number: u32,
    depth: Nesting,
) -> Result<Box<Type<'a>>> {
    let mut declared = None;
    while let Some((field, value)) = container.next_field()? {
        if field == number {
            declared = value_type(value.message()?, depth)?;
        }
    }
    heap::ensure_room(0)?;
    Ok(Box::new(declared.unwrap_or(Type::Tensor { dtype: None, dims: None })))
}

fn tensor_type(mut message: Message<'_>) -> Result<Type<'_>> {
    let (mut code, mut dims) = (0, None);
    while let Some((field, value)) = message.next_field()? {
        match field {
            1 => code = value.int()?,
            2 => dims = Some(shape(value.message()?)?),
            _ => {}
        }
    }
    Ok(match classify(code) {
        Err(_) if CLASSICAL && code == STRING => Type::Strings(dims),
        Err(what) if code != 0 => Type::Unsupported(what),
        dtype => Type::Tensor { dtype: dtype.ok(), dims },
    })
}

fn shape(mut message: Message<'_>) -> Result<Vec<Dim<'_>>> {
    let mut dims = Vec::new();
    while let Some((field, value)) = message.next_field()? {
        if field == 1 {
            push(&mut dims, dim(value.message()?)?)?;
        }
    }
    Ok(dims)
}

fn dim(mut message: Message<'_>) -> Result<Dim<'_>> {
    let mut dim = Dim::Unknown;
    while let Some((field, value)) = message.next_field()? {
        dim = match field {
            1 => usize::try_from(value.int()?).map_or(Dim::Unknown, Dim::Fixed),
            2 => value.name().ok().filter(|name| !name.is_empty()).map_or(Dim::Unknown, Dim::Named),
            _ => continue,
        };
    }
    Ok(dim)
}
