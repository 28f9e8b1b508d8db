//! The files that a tool will write, checked before it does the work.

use std::path::{Path, PathBuf};

use pumice_core::{Interrupt, Limits, LoadOptions, Result, bail, ensure, model::Description};

use super::{Model, ModelFile};
use crate::system::{Access, Folder, Home, OpenFile, current_stack};

/// Fails if `output` cannot be made, or would take the place of `model`, of its external data, or of
/// another of the tool's `inputs`.
pub fn check_destination(output: &Path, model: &Path, inputs: &[&Path]) -> Result<()> {
    let (folder, shown) =
        (output.parent().filter(|it| !it.as_os_str().is_empty()), output.display());
    ensure!(folder.is_none_or(Path::is_dir), Io, "cannot write {shown}: there is no such folder");
    ensure!(!output.is_dir(), Io, "cannot write {shown}: it is a folder");
    if !output.is_file() {
        return Ok(());
    }
    ensure!(!is_same(output, model), BadOption, "the output would replace the model");
    if let Some(input) = inputs.iter().find(|input| is_same(output, input)) {
        bail!(BadOption, "the output would replace the input {}", input.display());
    }
    // A model that cannot be read stops the tool later, with the reason.
    let is_weights = data_files(model).unwrap_or_default().iter().any(|it| is_same(output, it));
    ensure!(!is_weights, BadOption, "the output would replace the model's weights in {shown}");
    Ok(())
}

/// As [`check_destination`], but a compiled model may be compiled afresh in its place.
pub fn check_compiled_destination(output: &Path, model: &Path, inputs: &[&Path]) -> Result<()> {
    let is_afresh = is_same(output, model) && Model::open(model).is_ok_and(|it| it.is_compiled());
    if is_afresh { Ok(()) } else { check_destination(output, model, inputs) }
}

/// The files that hold the external data of `model`. One that comes through a pipe is left unread.
fn data_files(model: &Path) -> Result<Vec<PathBuf>> {
    if !model.is_file() {
        return Ok(Vec::new());
    }
    let (file, never) = (OpenFile::at(model)?, &Interrupt::default());
    let opened = ModelFile::of_file(&file, Access::Map, never)?;
    let mut folder = Folder::of(Home::File(&file), Access::Map, never);
    let options =
        LoadOptions { stack: current_stack(), ..LoadOptions::new(&Limits::WIDEST, never) };
    opened.decode(&mut folder, &options, Description::read)?;
    Ok(folder.into_files())
}

fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}
