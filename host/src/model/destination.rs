//! The files that a tool will write, checked before it does the work.

use std::path::Path;

use pumice_core::{Result, ensure};

use super::Model;

/// Fails if `output` cannot be made, or would take the place of `model`.
pub fn check_destination(output: &Path, model: &Path) -> Result<()> {
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty());
    let has_folder = folder.is_none_or(Path::is_dir);
    ensure!(has_folder, Io, "cannot write {}: there is no such folder", output.display());
    ensure!(!is_same(output, model), BadOption, "the output would replace the model");
    Ok(())
}

/// As [`check_destination`], but a compiled model may be compiled afresh in its place.
pub fn check_compiled_destination(output: &Path, model: &Path) -> Result<()> {
    let is_afresh = is_same(output, model) && Model::open(model).is_ok_and(|it| it.is_compiled());
    if is_afresh { Ok(()) } else { check_destination(output, model) }
}

fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}
