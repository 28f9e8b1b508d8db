//! The `.pb` files of a data set.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pumice_core::{
    ErrorKind, Result,
    composite::{Value, ValueSpec},
    ensure,
    model::TensorSpec,
    onnx,
    tensor::Tensor,
};

use crate::system::{self, io_error};

/// The tensors that a `test_data_set_N` folder gives for the input `specs`, in their order.
pub fn read_inputs(data_set: &Path, specs: &[TensorSpec]) -> Result<Vec<Tensor>> {
    let values = ValueSpec::all(specs).zip(read_values(data_set, "input", specs)?);
    let tensors = values.map(|(spec, value)| spec.pack(&value));
    Ok(tensors.collect::<Result<Vec<_>>>()?.concat())
}

/// The values of one `kind`, `input` or `output`, in the order of `specs`. Files go by the names
/// inside them if those are the model's, and otherwise by their numbers.
pub(super) fn read_values(data_set: &Path, kind: &str, specs: &[TensorSpec]) -> Result<Vec<Value>> {
    let paths = numbered(data_set, &format!("{kind}_"), ".pb")?;
    let groups: Vec<_> = ValueSpec::all(specs).collect();
    // Nothing in a file says what kind of value it is, so each is read as its position suggests.
    let read = |(at, path): (usize, &PathBuf)| read_value(path, groups.get(at).copied());
    let named = paths.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
    let by_name = |spec: &ValueSpec| {
        named.iter().find(|(name, _)| name == spec.name()).map(|(_, value)| value.clone())
    };
    let (found, wanted, folder) = (named.len(), groups.len(), data_set.display());
    // Old cases also give the weights that their models list as inputs.
    if (found == wanted || kind == "input")
        && let Some(values) = groups.iter().map(by_name).collect()
    {
        return Ok(values);
    }
    ensure!(found == wanted, BadInput, "{folder} has {found} {kind} files, not {wanted}");
    Ok(named.into_iter().map(|(_, value)| value).collect())
}

fn read_value(path: &Path, spec: Option<ValueSpec>) -> Result<(String, Value)> {
    let value = onnx::read_value(&system::read(path)?, spec);
    value.map_err(|error| error.at(path.display()).with_kind(ErrorKind::BadInput))
}

/// The entries of `folder` that are named with a number between `prefix` and `suffix`, by number.
pub(super) fn numbered(folder: &Path, prefix: &str, suffix: &str) -> Result<Vec<PathBuf>> {
    let number = |path: &Path| -> Option<u64> {
        path.file_name()?.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
    };
    let mut paths = entries(folder)?;
    paths.retain(|path| number(path).is_some());
    paths.sort_by_key(|path| number(path));
    Ok(paths)
}

pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    paths.map_err(|why| io_error("read", folder, &why))
}
