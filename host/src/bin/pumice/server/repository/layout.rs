//! Where a model's files are: `NAME.onnx`, or `NAME/1/model.onnx` as Triton has it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pumice::Result;
use pumice_core::{ensure, error};

use super::config::Config;
use crate::server::{
    model_options::{self, Settings},
    versions::{VersionPolicy, parse_version},
};

/// In order of preference.
const EXTENSIONS: [&str; 2] = ["pumice", "onnx"];
const CONFIG: &str = "config.pbtxt";

pub enum Location {
    /// A model with the one version 1.
    File(PathBuf),
    /// A folder with one more for each version.
    Folder(PathBuf),
}

/// One version as it is stored.
pub struct Stored {
    pub version: u64,
    pub path: PathBuf,
    /// The operator's options for it.
    pub settings: Settings,
}

impl Location {
    /// That of the model that a caller calls `name`, which is always directly in the `folder`.
    pub fn find(folder: &Path, name: &str) -> Option<Self> {
        if !is_name(name) {
            return None;
        }
        model_file(folder, name).map(Self::File).or_else(|| {
            // Other folders may hold external data.
            let own = folder.join(name);
            let has_model = |version: &u64| version_file(&own, *version, None).is_ok();
            let is_model = own.join(CONFIG).exists() || versions(&own).iter().any(has_model);
            is_model.then_some(Self::Folder(own))
        })
    }

    /// The policy in force, which is any that is `asked` for, and the versions that it takes in
    /// rising order. There is at least one.
    pub fn read(&self, asked: Option<&VersionPolicy>) -> Result<(VersionPolicy, Vec<Stored>)> {
        let (place, config, found) = match self {
            Self::File(path) => (path, Config::default(), vec![1]),
            Self::Folder(folder) => (folder, Config::read(&folder.join(CONFIG))?, versions(folder)),
        };
        let policy = asked.unwrap_or(&config.policy).clone();
        let chosen = policy.choose(found);
        let place = place.display();
        ensure!(!chosen.is_empty(), InvalidModel, "{place} has no version that its policy takes");
        let stored = chosen.into_iter().map(|version| self.stored(version, &config));
        Ok((policy, stored.collect::<Result<_>>()?))
    }

    fn stored(&self, version: u64, config: &Config) -> Result<Stored> {
        let mut settings = config.settings.clone();
        let path = match self {
            Self::File(path) => path.clone(),
            Self::Folder(folder) => {
                settings.extend(model_options::read(&folder.with_added_extension("options"))?);
                version_file(folder, version, config.file_name.as_deref())?
            }
        };
        settings.extend(model_options::read(&path.with_extension("options"))?);
        Ok(Stored { version, path, settings })
    }
}

/// The names of the models in `folder`, some of them more than once.
pub fn names(folder: &Path) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let name = |entry: fs::DirEntry| {
        let path = entry.path();
        let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
        name?.to_str().map(String::from)
    };
    entries.filter_map(name).filter(|name| Location::find(folder, name).is_some())
}

fn versions(folder: &Path) -> Vec<u64> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.path().is_dir());
    folders.filter_map(|entry| parse_version(entry.file_name().to_str()?)).collect()
}

fn version_file(model: &Path, version: u64, file_name: Option<&str>) -> Result<PathBuf> {
    let folder = model.join(version.to_string());
    let usual = || file_name.is_none().then(|| model_file(&folder, "model")).flatten();
    let file_name = file_name.unwrap_or("model.onnx");
    ensure!(is_name(file_name), InvalidModel, "`{file_name}` is not the plain name of a file");
    // Triton lets a model of several files be a folder in the place of its file.
    let named = [folder.join(file_name), folder.join(file_name).join("model.onnx")];
    let found = usual().or_else(|| named.into_iter().find(|path| path.is_file()));
    found.ok_or_else(|| error!(InvalidModel, "{} has no {file_name}", folder.display()))
}

fn model_file(folder: &Path, stem: &str) -> Option<PathBuf> {
    let candidates = EXTENSIONS.map(|extension| folder.join(format!("{stem}.{extension}")));
    candidates.into_iter().find(|path| path.is_file())
}

fn is_name(text: &str) -> bool {
    let is_odd = |c: char| c == '/' || c.is_control();
    !text.is_empty() && !text.starts_with('.') && !text.contains(is_odd)
}
