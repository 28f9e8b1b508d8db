//! The files that a command will write, checked before it does the work.

use std::path::Path;

use pumice::Result;
use pumice_core::ensure;

/// Fails if `output` cannot be made, or would take the place of `model`.
pub fn check(output: &Path, model: &Path) -> Result<()> {
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty());
    let has_folder = folder.is_none_or(Path::is_dir);
    ensure!(has_folder, Io, "cannot write {}: there is no such folder", output.display());
    ensure!(!is_same(output, model), BadOption, "the output would replace the model");
    Ok(())
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}
