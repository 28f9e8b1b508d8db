//! The entries for sequences and maps. They copy what goes in and what comes out.

use std::ffi::c_int;

use ort_sys::{ONNXType, OrtAllocator, OrtApi, OrtValue};
use pumice::Result;
use pumice_core::bail;

use super::entry::{Out, entry};
use crate::{
    boundary::{array, item, required},
    ort::Value,
};

pub fn install(api: &mut OrtApi) {
    api.CreateValue = entry(create);
    api.GetValueCount = entry(|value: &Value, out: Out<usize>| out.set(members(value)?.len()));
    api.GetValue = entry(|value: &Value, index: c_int, _: *mut OrtAllocator, out: Out<_>| {
        let member = item(members(value)?, index.try_into().unwrap_or(usize::MAX), "members")?;
        out.give(Value::from_host(member.clone())?)
    });
}

/// Those of a map are its keys and its values.
fn members(value: &Value) -> Result<&[pumice::Value]> {
    match value {
        Value::Composite(it) if let pumice::Value::Sequence(members) = &**it => Ok(members),
        Value::Composite(it) if let pumice::Value::Map(sides) = &**it => Ok(&**sides),
        _ => bail!(BadInput, "the value is not a sequence or a map"),
    }
}

fn create(
    members: *const *const OrtValue,
    count: usize,
    kind: c_int,
    out: Out<*mut OrtValue>,
) -> Result<()> {
    const SEQUENCE: c_int = ONNXType::ONNX_TYPE_SEQUENCE as c_int;
    const MAP: c_int = ONNXType::ONNX_TYPE_MAP as c_int;
    // SAFETY: the caller passes that many.
    let members = unsafe { array(members.cast::<Option<&Value>>(), count, "the values") }?;
    let members = members.iter().map(|&member| required(member, "a value").cloned());
    out.give(match (kind, &members.collect::<Result<Vec<_>>>()?[..]) {
        (SEQUENCE, members @ [_, ..]) => Value::sequence(members)?,
        (MAP, [keys, values]) => Value::map(keys, values)?,
        _ => bail!(BadInput, "a sequence is made of one value or more, and a map of two"),
    })
}
