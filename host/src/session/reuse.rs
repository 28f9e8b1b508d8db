//! Preparing a session under the options that load, save and cache compiled models.
//!
//! The graph and the weights are always those of the model that was given. A file that an option
//! names only lends its artefacts, so the worst that a wrong one can do is to lend none.

use std::{path::Path, sync::Arc};

use pumice_core::{
    Result,
    compiled::{CompiledFile, Contents},
    ensure,
    tensor::Storage,
};

use super::Session;
use crate::{
    Model, Options, Runtime,
    blueprint::{Blueprint, Folder, KernelCache, ModelStore, compiler_identity},
    compiled::{durable_contents, save},
    cpu::Isa,
    model::{ensure_replaceable, open_for_artefacts},
    system::{Access, TrimOnDrop},
    tuning,
};

impl Runtime {
    /// Loads the file at `path` as [`Model::open`] does, and prepares it.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Session> {
        self.open_interruptible(path, &|| Ok(()))
    }

    /// As [`Self::open`], but polls `interrupt` on the calling thread, and gives up with its error.
    /// That may be a [`deadline`](crate::deadline), or look at a flag that another thread sets.
    pub fn open_interruptible(
        &self,
        path: impl AsRef<Path>,
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<Session> {
        interrupt()?;
        self.prepare_interruptible(Model::open_with(path, self.options())?, interrupt)
    }

    /// Loads `bytes` as [`Model::from_bytes`] does, and prepares them.
    pub fn load(&self, bytes: impl Storage) -> Result<Session> {
        self.prepare(Model::from_bytes_with(bytes, self.options())?)
    }

    /// Fuses `model`'s operators, places them, packs or uploads its weights and compiles its
    /// kernels, as far as a compiled model or a cache does not have them. Afterwards no run
    /// compiles anything.
    pub fn prepare(&self, model: Model) -> Result<Session> {
        self.prepare_interruptible(model, &|| Ok(()))
    }

    /// As [`Self::prepare`], with an `interrupt` as for [`Self::open_interruptible`].
    pub fn prepare_interruptible(
        &self,
        model: Model,
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<Session> {
        self.check_process()?;
        interrupt()?;
        let _trim = TrimOnDrop;
        prepare(self, model)
    }
}

/// Prepares `model` on `runtime`, with whatever has been built for it before.
fn prepare(runtime: &Runtime, mut model: Model) -> Result<Session> {
    let options = model.options_over(runtime.options())?;
    let reuse = &options.reuse;
    let folder = |path: &Path| Folder { path: path.into(), limit: reuse.cache_limit as u64 };
    let (load_path, save_path) = (reuse.load_path(), reuse.save_path());
    let models = reuse.model_cache.as_deref().map(folder);

    let needs_contents = load_path.or(save_path).is_some() || models.is_some();
    let contents = needs_contents.then(|| durable_contents(&model, &options)).transpose()?;
    let digest = contents.as_ref().and_then(Contents::model_digest);
    let entry = models.as_ref().map(|models| models.entry(&identity(runtime, &options, digest)));
    let loaded = load_path.and_then(|path| load(path, digest, options.access()));
    let cached = entry.as_ref().and_then(|entry| {
        let file = Folder::open(entry, options.access());
        file.inspect_err(|why| log::warn!("the cached model is passed over: {why}")).ok()?
    });
    // What a path already holds is not written again, as long as it serves.
    let is_saved =
        load_path == save_path && loaded.as_ref().is_some_and(|file| options.are_those_of(file));
    let is_cached = cached.is_some();

    if options.copy_weights {
        model.copy_weights()?;
    }
    let mut store = ModelStore::default();
    let own = model.compiled().cloned();
    store.files = [own, loaded, cached].into_iter().flatten().collect();
    store.cache = reuse.kernel_cache.as_deref().map(folder).map(KernelCache::new);
    store.forbids_building = !reuse.recompile;
    if save_path.is_some() || models.is_some() {
        store.start_recording();
    }
    let store = Arc::new(store);
    let blueprint = Blueprint::new(model, &options, &*runtime.devices()[0], Some(store.clone()))?;
    tuning::before_preparing(runtime, &blueprint, &options)?;
    let session = Session::prepare(runtime, blueprint)?;

    let Some(mut contents) = contents else { return Ok(session) };
    contents.append(store.finish_recording());
    if let Some(path) = save_path.filter(|_| !(is_saved && store.files_sufficed()))
        && let Err(why) = ensure_replaceable(path).and_then(|()| save(&contents, path))
    {
        log::warn!("the compiled model is not saved: {why}");
    }
    if let Some((models, entry)) =
        models.zip(entry).filter(|_| !(is_cached && store.files_sufficed()))
    {
        if let Err(why) = models.save(&entry, &contents) {
            log::warn!("the compiled model is not cached: {why}");
        }
        models.trim();
    }
    Ok(session)
}

/// What decides a model's entry in the cache, besides the release.
fn identity(runtime: &Runtime, options: &Options, model_digest: Option<u128>) -> String {
    let gpu = runtime.driver_device().map(|device| {
        let target = &device.properties().target;
        format!("{target} {} {}", compiler_identity(target), options.uses_tuning_results())
    });
    let (device, isa) = (runtime.device(), options.cpu_isa.or_else(Isa::detect));
    format!("{model_digest:?} {:?} {device} {gpu:?} {isa:?}", options.graph_settings())
}

fn load(path: &Path, model_digest: Option<u128>, access: Access) -> Option<CompiledFile> {
    let file = open_for_artefacts(path, access).and_then(|file| {
        let is_same = file.model_digest() == model_digest;
        ensure!(
            is_same,
            InvalidModel,
            "{} was compiled from another graph or other weights",
            path.display()
        );
        Ok(file)
    });
    file.inspect_err(|why| log::warn!("`migraphx_load_model_path` is set aside: {why}")).ok()
}
