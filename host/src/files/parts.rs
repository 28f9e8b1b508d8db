//! All the files that make up a model, for taking it elsewhere.

use std::{collections::BTreeMap, path::Path};

use pumice_core::{Interrupt, Limits, LoadOptions, Result, model::Description, tensor::Bytes};

use crate::{
    model::{ModelFile, Original},
    system::{Access, Home, OpenFile, current_stack},
};

/// The model file at `path` and then any external data, each under its path from the model's folder.
pub fn model_parts(path: &Path, limits: &Limits) -> Result<Vec<(String, Bytes)>> {
    let (open_file, interrupt) = (OpenFile::at(path)?, &Interrupt::default());
    let file = open_file.bytes(Access::Copy, interrupt)?;
    let options = LoadOptions { stack: current_stack(), ..LoadOptions::new(limits, interrupt) };
    let opened = ModelFile::of(file.clone()).map_err(|error| error.at(path.display()))?;
    let (_, source) =
        opened.decode_at(Home::File(&open_file), Access::Copy, &options, Description::read)?;
    let mut data = BTreeMap::new();
    if let Original::Onnx { external, .. } = source {
        data.extend(external.into_iter().map(|(location, bytes)| (plain(&location), bytes)));
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    data.remove(&name);
    Ok([(name, file)].into_iter().chain(data).collect())
}

/// One spelling for each location.
fn plain(location: &str) -> String {
    let names = location.split(['/', '\\']).filter(|name| !matches!(*name, "" | "."));
    names.collect::<Vec<_>>().join("/")
}
