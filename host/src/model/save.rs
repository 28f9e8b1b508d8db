//! Writing an ONNX model out again.

use std::{collections::HashMap, fs, path::Path};

use pumice_core::{
    Interrupt, Limits, LoadOptions, Result, ensure, error, onnx::move_tensors_out, tensor::Bytes,
};

use crate::system::{Durability, current_stack, replace_file, write_atomically};

/// Weights start at multiples of this in their file, so that a reader can use them in place.
const ALIGNMENT: usize = 64;

/// Writes the model in `file`, whose data is `external`, as [`Model::save_onnx`](super::Model::save_onnx) says.
pub fn write_onnx(
    file: &Bytes,
    external: &HashMap<String, Bytes>,
    path: &Path,
    data_name: Option<&str>,
) -> Result<()> {
    if data_name.is_none() && external.is_empty() {
        return write_atomically(path, file);
    }
    let usual = format!("{}.data", path.file_name().unwrap_or_default().display());
    let name = data_name.unwrap_or(&usual);
    let is_beside = Path::new(name).file_name().is_some_and(|own| own == name);
    ensure!(is_beside, BadOption, "`{name}` is not the name of a file beside the model");
    let data_path = path.with_file_name(name);
    let is_original = |data: &Bytes| fs::read(&data_path).is_ok_and(|there| there == **data);
    let is_in_use = external.get(name).is_some_and(is_original);
    ensure!(!is_in_use, BadOption, "{} holds the original's weights", data_path.display());

    let (mut tensors, mut end) = (Vec::new(), 0_usize);
    let mut open = |location: &str| {
        let unused = || error!(InvalidModel, "a stray tensor is in `{location}`");
        external.get(location).cloned().ok_or_else(unused)
    };
    let never = &Interrupt::default();
    let options =
        LoadOptions { stack: current_stack(), ..LoadOptions::new(&Limits::WIDEST, never) };
    let graph = move_tensors_out(file, &mut open, &options, &mut |tensor| {
        let start = end.next_multiple_of(ALIGNMENT);
        tensors.push((start - end, tensor.clone()));
        end = start + tensor.len();
        Ok((name.into(), Some(start)))
    })?;
    write(&data_path, tensors.iter().flat_map(|(gap, tensor)| [&[0; ALIGNMENT][..*gap], tensor]))?;
    write_atomically(path, &graph)
}

fn write<'a>(path: &Path, mut pieces: impl Iterator<Item = &'a [u8]>) -> Result<()> {
    replace_file(path, Durability::Synced, |file| pieces.try_for_each(|it| file.write_all(it)))
}
