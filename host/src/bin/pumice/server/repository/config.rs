//! What is used of Triton's `config.pbtxt`. The model itself says what it takes and gives.

use std::{path::Path, str::FromStr};

use pumice::{OptionOwner, Options, Result, files};
use pumice_core::{bail, ensure, error};

use super::text_format::Message;
use crate::server::{model_options::Settings, versions::VersionPolicy};

/// Ignoring these would change the answers.
const UNSUPPORTED: [&str; 2] = ["ensemble_scheduling", "sequence_batching"];

#[derive(Default)]
pub struct Config {
    pub policy: VersionPolicy,
    /// What the model is called in each version's folder, if not the usual.
    pub file_name: Option<String>,
    /// Those of its `parameters` that are options of the graph. The others are for Triton's back ends.
    pub settings: Settings,
}

impl Config {
    /// The default, if there is nothing at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        if path.symlink_metadata().is_err() {
            return Ok(Self::default());
        }
        ensure!(path.is_file(), Io, "{} is no file", path.display());
        let at_path = |why: pumice::Error| why.at(path.display());
        let message = Message::parse(&files::read_text(path)?).map_err(at_path)?;
        let mut tensors = message.messages("input").chain(message.messages("output"));
        if tensors.any(|tensor| tensor.message("reshape").is_some()) {
            log::warn!("{}: `reshape` is ignored; tensors have the model's shapes", path.display());
        }
        Self::of(&message).map_err(at_path)
    }

    fn of(message: &Message) -> Result<Self> {
        if let Some(field) = UNSUPPORTED.into_iter().find(|it| message.message(it).is_some()) {
            bail!(Unsupported, "`{field}` is unsupported");
        }
        let file_name = message.scalar("default_model_filename").filter(|name| !name.is_empty());
        let setting = |parameter: &Message| {
            let key = parameter.scalar("key")?;
            let value = parameter.message("value")?.scalar("string_value")?;
            let shapes_graph = Options::key(key).ok()?.owner() == OptionOwner::Graph;
            shapes_graph.then(|| (key.into(), value.into()))
        };
        Ok(Self {
            policy: message.message("version_policy").map(policy).transpose()?.unwrap_or_default(),
            file_name: file_name.map(String::from),
            settings: message.messages("parameters").filter_map(setting).collect(),
        })
    }
}

fn policy(message: &Message) -> Result<VersionPolicy> {
    match ["latest", "all", "specific"].map(|choice| message.message(choice)) {
        [Some(latest), None, None] => {
            let num_versions = number(latest.scalar("num_versions").unwrap_or("1"))?;
            Ok(VersionPolicy::Latest { num_versions })
        }
        [None, Some(_), None] => Ok(VersionPolicy::All {}),
        [None, None, Some(specific)] => {
            let versions = specific.scalars("versions").map(number).collect::<Result<_>>()?;
            Ok(VersionPolicy::Specific { versions })
        }
        _ => bail!(InvalidModel, "`version_policy` needs one of `latest`, `all` and `specific`"),
    }
}

fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| error!(InvalidModel, "`version_policy` has `{text}` for a number"))
}
