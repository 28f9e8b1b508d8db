//! The entries for tensors of strings.

use std::{
    ffi::{c_char, c_void},
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::MutexGuard,
};

use ort_sys::OrtApi;
use pumice::Result;
use pumice_core::{bail, ensure, heap};

use super::{
    entry::{Out, entry},
    pairs::Texts,
    type_info::fill,
};
use crate::{
    boundary::{array, item, path},
    ort::Value,
};

pub fn install(api: &mut OrtApi) {
    api.FillStringTensor = entry(fill_all);
    api.FillStringTensorElement = entry(|value: &Value, string: &Path, index: usize| {
        edit(value, index, |own| {
            *own = string.as_os_str().as_bytes().into();
            Ok(())
        })
    });
    api.GetResizedStringTensorElementBuffer =
        entry(|value: &Value, index: usize, length: usize, out: Out<*mut c_char>| {
            edit(value, index, |own| {
                // C's strings end in a NUL, which callers write too.
                heap::reserve(own, length.saturating_add(1))?;
                own.resize(length, 0);
                out.set(own.as_mut_ptr().cast())
            })
        });
    api.GetStringTensorDataLength =
        entry(|value: &Value, out: Out<usize>| out.set(strings(value)?.iter().map(Vec::len).sum()));
    api.GetStringTensorElementLength = entry(|value: &Value, index: usize, out: Out<usize>| {
        out.set(item(&strings(value)?, index, "strings")?.len())
    });
    api.GetStringTensorElement =
        entry(|value: &Value, room: usize, index: usize, out: *mut c_void| {
            copy(item(&strings(value)?, index, "strings")?, out, room)
        });
    api.GetStringTensorContent = entry(read_all);
}

fn strings(value: &Value) -> Result<MutexGuard<'_, Vec<Vec<u8>>>> {
    let Value::Strings(tensor) = value else {
        bail!(BadInput, "the value is not a tensor of strings")
    };
    Ok(tensor.strings())
}

fn edit(
    value: &Value,
    index: usize,
    change: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut strings = strings(value)?;
    item(&strings, index, "strings")?;
    change(&mut strings[index])
}

fn fill_all(value: &Value, given: Texts, count: usize) -> Result<()> {
    let mut strings = strings(value)?;
    ensure!(
        count == strings.len(),
        BadInput,
        "the tensor has {} strings, not {count}",
        strings.len()
    );
    // SAFETY: the caller passes that many strings.
    *strings = unsafe {
        let bytes = |&start: &_| Ok(path(start, "a string")?.as_os_str().as_bytes().into());
        array(given, count, "the strings")?.iter().map(bytes).collect::<Result<_>>()?
    };
    Ok(())
}

/// The strings follow one another with no NUL between.
fn read_all(
    value: &Value,
    text: *mut c_void,
    room: usize,
    starts: *mut usize,
    count: usize,
) -> Result<()> {
    let strings = strings(value)?;
    ensure!(
        count == strings.len(),
        BadInput,
        "the tensor has {} strings, not {count}",
        strings.len()
    );
    copy(&strings.concat(), text, room)?;
    let start =
        |end: &mut usize, string: &Vec<u8>| Some(std::mem::replace(end, *end + string.len()));
    fill(starts, count, strings.iter().scan(0, start))
}

fn copy(bytes: &[u8], out: *mut c_void, room: usize) -> Result<()> {
    ensure!(bytes.len() <= room, BadInput, "the text takes {} bytes, not {room}", bytes.len());
    fill(out.cast(), room, bytes.iter().copied())
}
