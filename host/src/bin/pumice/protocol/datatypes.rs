//! The protocol's names for the types of elements.

use pumice::{DType, ElementType, Result};
use pumice_core::error;

const STRING: &str = "BYTES";
/// The protocol's names, then Triton's for bf16, then our own for what neither has.
const NUMBERS: &[(&str, DType)] = &[
    ("BOOL", DType::Bool),
    ("UINT8", DType::U8),
    ("UINT16", DType::U16),
    ("UINT32", DType::U32),
    ("UINT64", DType::U64),
    ("INT8", DType::I8),
    ("INT16", DType::I16),
    ("INT32", DType::I32),
    ("INT64", DType::I64),
    ("FP16", DType::F16),
    ("FP32", DType::F32),
    ("FP64", DType::F64),
    ("BF16", DType::BF16),
    ("FP8E4M3FN", DType::F8E4M3),
    ("FP8E4M3FNUZ", DType::F8E4M3Uz),
    ("FP8E5M2", DType::F8E5M2),
    ("FP8E5M2FNUZ", DType::F8E5M2Uz),
    ("FP8E8M0", DType::F8E8M0),
    ("FP4E2M1", DType::F4E2M1),
    ("INT4", DType::I4),
    ("INT2", DType::I2),
    ("UINT4", DType::U4),
    ("UINT2", DType::U2),
];

pub fn name_of(element: ElementType) -> &'static str {
    let ElementType::Number(dtype) = element else { return STRING };
    NUMBERS.iter().find(|(_, known)| *known == dtype).map_or("INVALID", |(name, _)| name)
}

pub fn parse(datatype: &str) -> Result<ElementType> {
    if datatype == STRING {
        return Ok(ElementType::String);
    }
    let known = NUMBERS.iter().find(|(name, _)| *name == datatype);
    let known = known.map(|&(_, dtype)| ElementType::Number(dtype));
    known.ok_or_else(|| error!(BadInput, "no model takes `{datatype:.40}`"))
}

/// Whether `json` could name the type of strings, which an escape may hide.
pub fn may_name_strings(json: &[u8]) -> bool {
    json.contains(&b'\\') || json.windows(STRING.len()).any(|word| word == STRING.as_bytes())
}
