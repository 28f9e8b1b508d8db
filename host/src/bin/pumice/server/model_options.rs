//! The options of one model: the operator's, in a file beside it, and a caller's, in a load request.

use std::{collections::BTreeMap, path::Path};

use hyper::StatusCode;
use pumice::{OptionOwner, Options, Result, files};
use pumice_core::{ensure, error};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;

use super::{reply::Refusal, versions::VersionPolicy};
use crate::protocol::parameters::Parameters;

/// Keys and their values. Of those for one key, the last holds.
pub type Settings = Vec<(String, String)>;

/// What a load request asks for, over the model's files.
#[derive(Default)]
pub struct Requested {
    pub options: Options,
    pub policy: Option<VersionPolicy>,
}

/// What may be set of a model's configuration in Triton's form.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigJson {
    #[serde(default)]
    parameters: BTreeMap<String, ParameterJson>,
    version_policy: Option<VersionPolicy>,
    /// Triton's clients give these, which can ask for nothing here.
    #[serde(rename = "name")]
    _name: Option<IgnoredAny>,
    #[serde(rename = "backend")]
    _backend: Option<IgnoredAny>,
    #[serde(rename = "platform")]
    _platform: Option<IgnoredAny>,
}

#[derive(Deserialize, Serialize)]
pub struct ParameterJson {
    pub string_value: String,
}

/// The lines `KEY=VALUE` of the file at `path`, if there is one. Its paths start from its folder.
pub fn read(path: &Path) -> Result<Settings> {
    if path.symlink_metadata().is_err() {
        return Ok(Vec::new());
    }
    ensure!(path.is_file(), Io, "{} is no file", path.display());
    let text = files::read_text(path)?;
    let setting = |line: &str| {
        let (key, value) =
            line.split_once('=').ok_or_else(|| error!(BadOption, "expected KEY=VALUE"))?;
        let (key, value) = (key.trim(), value.trim());
        Options::new().set(key, value)?;
        Ok(match path.parent().filter(|_| !value.is_empty()) {
            Some(folder) if Options::key(key)?.is_path() => {
                (key.into(), folder.join(value).display().to_string())
            }
            _ => (key.into(), value.into()),
        })
    };
    let lines = (1..).zip(text.lines().map(str::trim));
    let place = |why: pumice::Error, number: usize| {
        why.at(format_args!("{}, line {number}", path.display()))
    };
    (lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')))
        .map(|(number, line)| setting(line).map_err(|why| place(why, number)))
        .collect()
}

/// What the `parameters` of a load request ask for: by their keys, or in Triton's `config`.
///
/// A caller gets the say that a compiled file has, and so none in paths, addresses or limits.
pub fn requested(parameters: &Parameters) -> Result<Requested, Refusal> {
    let (mut settings, mut policy) = (Settings::new(), None);
    if let Some(config) = parameters.get::<String>("config")? {
        let ConfigJson { parameters, version_policy, .. } = serde_json::from_str(&config)
            .map_err(|why| error!(BadInput, "parameter `config`: {why}"))?;
        settings.extend(parameters.into_iter().map(|(key, value)| (key, value.string_value)));
        policy = version_policy;
    }
    for key in parameters.keys().filter(|&key| key != "config") {
        if key.starts_with("file:") {
            let why = "models come from the server's folder";
            return Err(Refusal::bad_request(format_args!("parameter `{key}` is refused: {why}")));
        }
        settings.push(match parameters.get(key)?.unwrap_or(Value::Null) {
            Value::String(text) => (key.into(), text),
            other => (key.into(), other.to_string()),
        });
    }
    for (key, _) in &settings {
        if Options::key(key)?.owner() != OptionOwner::Graph {
            let why = format_args!("option `{key}` cannot be set by a request");
            return Err(Refusal::new(StatusCode::FORBIDDEN, why));
        }
    }
    Ok(Requested { options: options_of(&settings)?, policy })
}

pub fn options_of(settings: &Settings) -> Result<Options> {
    let mut options = Options::new();
    settings.iter().try_for_each(|(key, value)| options.set(key, value)).map(|()| options)
}
