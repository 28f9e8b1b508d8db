//! What an input's file holds, text included.

use std::{fs::File, io::Read, path::Path};

use pumice::{
    Bytes, DType, Limits, Result, Strings, Tensor, Value,
    files::{self, Contents, Picture},
};
use pumice_core::onnx;

use crate::protocol::parts::Parts;

#[allow(clippy::large_enum_variant, reason = "there is one for each file")]
pub enum InputFile {
    /// With its own name for itself, if it has one.
    Tensor(Option<String>, Value),
    Archive(Vec<(String, Value)>),
    Picture(Picture),
}

impl InputFile {
    pub fn read(path: &Path, inputs: &Parts, limits: &Limits) -> Result<Self> {
        let at_path = |why: pumice::Error| why.at(path.display());
        match files::read(path, limits) {
            Ok(Contents::Tensor(name, tensor)) => Ok(Self::Tensor(name, Value::Tensor(tensor))),
            Ok(Contents::Archive(arrays)) => join_text(arrays, Some(inputs)).map(Self::Archive),
            Ok(Contents::Picture(picture)) => Ok(Self::Picture(picture)),
            // The library reads a lone tensor only if it is of numbers.
            Err(why) => read_text(path, limits).map_or(Err(why), |read| read.map_err(at_path)),
        }
    }
}

/// The tensor of strings at `path`, if that is a `.npy` file or such a `.pb` file.
fn read_text(path: &Path, limits: &Limits) -> Option<Result<InputFile>> {
    const NPY: &[u8] = b"\x93N";
    let (mut file, mut bytes) = (path.is_file().then(|| File::open(path))?.ok()?, Vec::new());
    file.by_ref().take(NPY.len() as u64).read_to_end(&mut bytes).ok()?;
    let is_npy = bytes == NPY;
    (is_npy || path.extension()? == "pb").then(|| file.read_to_end(&mut bytes))?.ok()?;
    if is_npy {
        let arrays = files::decode_npz(&bytes, limits).and_then(|arrays| join_text(arrays, None));
        return Some(arrays.map(|mut arrays| InputFile::Tensor(None, arrays.remove(0).1)));
    }
    let (name, value) = onnx::read_value(&Bytes::new(bytes), None).ok()?;
    Some(Ok(InputFile::Tensor(Some(name).filter(|name| !name.is_empty()), value)))
}

/// Makes strings of each `x` and `x.text`, unless the second is itself one of the `inputs`.
fn join_text(
    arrays: Vec<(String, Tensor)>,
    inputs: Option<&Parts>,
) -> Result<Vec<(String, Value)>> {
    let (mut arrays, mut values) = (arrays.into_iter().peekable(), Vec::new());
    while let Some((name, tensor)) = arrays.next() {
        let is_text = |(next, text): &(String, Tensor)| {
            (tensor.dtype(), text.dtype()) == (DType::I64, DType::U8)
                && next.strip_suffix(".text") == Some(&name)
                && inputs.is_none_or(|inputs| inputs.named(next).is_none())
        };
        let value = match arrays.next_if(is_text) {
            Some((_, text)) => Value::Strings(Strings::from_parts(&tensor, &text)?),
            None => Value::Tensor(tensor),
        };
        values.push((name, value));
    }
    Ok(values)
}
