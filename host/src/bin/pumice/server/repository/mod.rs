//! The model folder, and the models that are loaded from it onto one runtime.
//!
//! `layout` finds a model's files, with the help of Triton's `config`, which is in `text_format`.
//! Depends on `model_options`, `versions` and `protocol`.

mod config;
mod layout;
mod text_format;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use pumice::{Error, ErrorKind, LoadSource, Options, Result, Runtime, Session};
use pumice_core::error;

use super::{
    model_options::{self, Requested},
    reply::Refusal,
    versions::{VersionPolicy, parse_version},
};
use crate::protocol::{failed_to, parts::Parts};
use layout::Location;
pub use layout::Stored;

pub struct Repository {
    pub folder: PathBuf,
    pub runtime: Runtime,
    /// Each model that is loaded, or why it failed to.
    models: Mutex<BTreeMap<String, Result<Versions, String>>>,
}

/// The loaded versions of one model, in rising order. There is at least one.
pub type Versions = Arc<[Arc<Served>]>;

/// One version of a model, ready to run.
pub struct Served {
    pub name: String,
    pub version: u64,
    /// That which chose it.
    pub policy: VersionPolicy,
    pub session: Session,
    pub inputs: Parts,
    pub outputs: Parts,
}

/// A model as a request's path names it. No version means the highest that is loaded.
#[derive(Clone, Copy)]
pub struct ModelName<'a> {
    pub name: &'a str,
    pub version: Option<&'a str>,
}

impl Repository {
    /// Opens a runtime only if the `folder` is there.
    pub fn new(folder: &Path, options: &Options) -> Result<Self> {
        let found = fs::read_dir(folder).and_then(|_| folder.canonicalize());
        let folder = found.map_err(failed_to(format_args!("read {}", folder.display())))?;
        Ok(Self { folder, runtime: Runtime::new(options)?, models: Mutex::default() })
    }

    /// Loads the `chosen` models, or else all. Unless `is_strict`, one that fails is only listed.
    pub fn load_at_start(&self, chosen: &[String], is_strict: bool) -> Result<()> {
        let names = if chosen.is_empty() { self.names() } else { chosen.iter().cloned().collect() };
        if names.is_empty() {
            log::info!(
                "{} holds no NAME.onnx, NAME.pumice or NAME/1/model.onnx yet",
                self.folder.display()
            );
        }
        for name in names {
            let location =
                self.locate(&name).map_err(|refusal| error!(Io, "{}", refusal.message))?;
            match self.load(&name, &location, &Requested::default(), &|| Ok(())) {
                Err(error) if is_strict || error.kind() == ErrorKind::DeviceLost => {
                    return Err(error);
                }
                Err(error) => log::warn!("`{name}` is not served: {error}"),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    pub fn locate(&self, name: &str) -> Result<Location, Refusal> {
        let found = Location::find(&self.folder, name);
        found.ok_or_else(|| Refusal::not_found(format_args!("there is no model `{name}`")))
    }

    /// Loads or reloads. The earlier versions serve until all the new ones are ready, and stay if one
    /// fails or the `interrupt` does.
    pub fn load(
        &self,
        name: &str,
        location: &Location,
        requested: &Requested,
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        let open = |Stored { version, path, settings }, policy: &VersionPolicy| {
            let own = self.runtime.with_options(&model_options::options_of(&settings)?)?;
            let runtime = own.with_options(&requested.options)?;
            let session = runtime.open_from(LoadSource::File(&path), interrupt)?;
            let inputs = Parts::inputs(&session.signature().inputs)?;
            let outputs = Parts::outputs(&session.signature().outputs)?;
            let (name, policy) = (name.into(), policy.clone());
            Ok(Arc::new(Served { name, version, policy, session, inputs, outputs }))
        };
        let loaded = location.read(requested.policy.as_ref()).and_then(|(policy, stored)| {
            stored.into_iter().map(|stored| open(stored, &policy)).collect::<Result<Versions>>()
        });
        let loaded = loaded.map_err(|error| self.without_folder(&error));
        let mut models = self.models.lock();
        let earlier = match (&loaded, models.get(name)) {
            (Ok(versions), _) => models.insert(name.into(), Ok(versions.clone())),
            (Err(_), Some(Ok(_))) => None,
            (Err(error), _) => models.insert(name.into(), Err(error.to_string())),
        };
        drop((models, earlier));
        self.runtime.shrink();
        loaded.map(|_| log::info!("loaded `{name}` in {:.0?}", start.elapsed()))
    }

    /// Requests under way finish, and the model's memory goes with the last of them.
    pub fn unload(&self, name: &str) -> Result<(), Refusal> {
        let Some(earlier) = self.models.lock().remove(name) else {
            return self.locate(name).map(drop);
        };
        drop(earlier);
        self.runtime.shrink();
        log::info!("unloaded `{name}`");
        Ok(())
    }

    /// The loaded versions of a `model`, or the one that it names.
    pub fn versions(&self, model: ModelName) -> Result<Versions, Refusal> {
        let ModelName { name, version } = model;
        let loaded = self.state(name).or_else(|reason| {
            self.locate(name)?;
            Err(Refusal::not_found(format_args!("model `{name}` is unavailable: {reason}")))
        })?;
        let Some(version) = version else { return Ok(loaded) };
        let number = parse_version(version);
        let found = loaded.iter().find(|served| Some(served.version) == number);
        found.map(|served| [served.clone()].into()).ok_or_else(|| {
            let all: Vec<_> = loaded.iter().map(|served| served.version).collect();
            Refusal::not_found(format_args!(
                "version `{version}` of model `{name}` is not loaded, only {all:?}"
            ))
        })
    }

    pub fn served(&self, model: ModelName) -> Result<Arc<Served>, Refusal> {
        self.versions(model).map(|versions| versions[versions.len() - 1].clone())
    }

    /// The files of the version of `name` that is served by default, or that would be if it were loaded.
    pub fn stored(&self, name: &str) -> Result<Stored, Refusal> {
        let served = self.served(ModelName { name, version: None }).ok();
        let policy = served.map(|it| VersionPolicy::Specific { versions: vec![it.version] });
        let read = self.locate(name)?.read(policy.as_ref());
        let (_, mut stored) = read.map_err(|error| self.without_folder(&error))?;
        Ok(stored.remove(stored.len() - 1))
    }

    /// Those of all the loaded versions.
    pub fn sessions(&self) -> Vec<Session> {
        let models = self.models.lock();
        let versions = models.values().flatten().flat_map(|versions| versions.iter());
        versions.map(|served| served.session.clone()).collect()
    }

    /// The loaded versions, or why there are none.
    pub fn state(&self, name: &str) -> Result<Versions, String> {
        self.models.lock().get(name).cloned().unwrap_or_else(|| Err("unloaded".into()))
    }

    /// The models that are in the folder now, and those that were when they were loaded.
    pub fn names(&self) -> BTreeSet<String> {
        let mut names: BTreeSet<_> = layout::names(&self.folder).collect();
        let models = self.models.lock();
        names.extend(models.iter().filter(|(_, state)| state.is_ok()).map(|m| m.0.clone()));
        names
    }

    /// Callers need not learn where the folder is.
    pub fn without_folder(&self, error: &Error) -> Error {
        Error::new(error.kind(), hide(&error.to_string(), &self.folder))
    }
}

/// `text` with its paths into `folder` made relative.
pub fn hide(text: &str, folder: &Path) -> String {
    text.replace(&format!("{}/", folder.display()), "")
}
