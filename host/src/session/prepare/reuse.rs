//! The compiled files that options load, save and cache for a model.
//!
//! The graph and the weights are always those of the model that was given. A file that an option
//! names only lends its artefacts, so the worst that a wrong one can do is to lend none.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pumice_core::{
    Interrupt, Result,
    compiled::{CompiledFile, FileContents},
    ensure,
};

use super::{
    cache::{CacheFolder, KernelCache, compiler_identity, write_compiled},
    store::ModelStore,
};
use crate::{
    Model, Options,
    device::cpu::Isa,
    model::{ensure_replaceable, open_for_artefacts},
    session::runtime::Runtime,
    system::{Access, Durability},
};

/// What has been built for a model before, and where to leave what is built now.
pub struct Reuse {
    pub store: ModelStore,
    /// The model cache, and this model's entry in it.
    entry: Option<(CacheFolder, PathBuf)>,
    /// What a path already holds is not written again, as long as it serves.
    is_saved: bool,
    is_cached: bool,
    /// Where the graph and the weights come from, if a file has to be written.
    base: Option<Base>,
}

enum Base {
    /// These keep the plain weights in memory, and so are kept only for a file that is surely written.
    Contents(FileContents),
    /// Should it fall short after all, the file that lends the artefacts has the weights too.
    Lender(CompiledFile),
}

impl Reuse {
    /// Opens the files that `options` name. One that is missing or unfit costs only a warning.
    pub fn find(
        model: &Model,
        options: &Options,
        runtime: &Runtime,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        let folder =
            |path: &Path| CacheFolder { path: path.into(), limit: *options.cache_limit as u64 };
        let (load_path, save_path) = (options.load_path(), options.save_path());
        let (models, access) = (options.model_cache.as_deref().map(folder), options.file_access());

        let needs_digest = load_path.or(save_path).is_some() || models.is_some();
        let contents = needs_digest.then(|| model.contents(interrupt)).transpose()?;
        let digest = contents.as_ref().and_then(FileContents::model_digest);
        let entry = models.map(|models| {
            let entry = models.entry(&identity(runtime, options, digest));
            (models, entry)
        });
        let loaded = load_path.and_then(|path| load(path, digest, access));
        let cached = entry.as_ref().and_then(|(_, entry)| CacheFolder::open(entry, access));
        let warn = |why| log::warn!("the cached model is passed over: {why}");
        let cached = cached.and_then(|file| file.map_err(warn).ok());
        let cached = cached.filter(|file| file.model_digest() == digest);

        let has_same_options =
            |file: &CompiledFile| file.options().is_ok_and(|kept| kept == options.to_keep());
        let is_saved = load_path == save_path && loaded.as_ref().is_some_and(has_same_options);
        let is_cached = cached.is_some();
        let base = match save_path.is_some() && !is_saved || entry.is_some() && !is_cached {
            true => contents.map(Base::Contents),
            false => cached.clone().or(loaded.clone()).map(Base::Lender),
        };
        let files = [model.compiled().cloned(), loaded, cached].into_iter().flatten().collect();
        let kernels = options.kernel_cache.as_deref().map(folder).map(KernelCache::new);
        let store = ModelStore::new(files, kernels, *options.recompile);
        if save_path.is_some() || entry.is_some() {
            store.start_recording();
        }
        Ok(Self { store, entry, is_saved, is_cached, base })
    }

    /// Writes the files that are new or did not serve. Only `interrupt` makes that an error.
    pub fn save(self, options: &Options, interrupt: &Interrupt) -> Result<()> {
        let sufficed = self.store.files_sufficed();
        let save_path = options.save_path().filter(|_| !(self.is_saved && sufficed));
        let entry = self.entry.filter(|_| !(self.is_cached && sufficed));
        let contents = match self.base.filter(|_| save_path.is_some() || entry.is_some()) {
            None => return Ok(()),
            Some(Base::Contents(contents)) => Ok(contents),
            Some(Base::Lender(file)) => file.durable_contents(interrupt),
        };
        let contents = contents.map(|contents| self.store.into_file(contents, options));
        let contents = || contents.as_ref().map_err(Clone::clone);
        let warn = |verb, why| {
            interrupt.outcome().map(|()| log::warn!("the compiled model is not {verb}: {why}"))
        };
        if let Some(path) = save_path {
            let write = |()| write_compiled(contents()?, path, Durability::Synced, interrupt);
            ensure_replaceable(path).and_then(write).or_else(|why| warn("saved", why))?;
        }
        if let Some((models, entry)) = entry {
            let saved = contents().and_then(|contents| models.save(&entry, contents, interrupt));
            saved.or_else(|why| warn("cached", why))?;
            if contents().is_err() {
                // An entry that can neither serve nor be mended makes way for a new one.
                let _ = fs::remove_file(&entry);
            }
            models.trim();
        }
        Ok(())
    }
}

/// What decides a model's entry in the cache, besides the release.
fn identity(runtime: &Runtime, options: &Options, model_digest: Option<u128>) -> String {
    let gpu = runtime.devices.gpu.as_ref().map(|gpu| {
        let (name, target) = (&gpu.state().hardware.name, &gpu.state().hardware.target);
        let compiler = target.as_ref().map_or_else(|| gpu.machine().runtime, compiler_identity);
        format!("{name} {compiler} {}", options.uses_tuning_results())
    });
    let (device, isa) = (runtime.device(), options.cpu_isa.or_else(Isa::detect));
    let (kept, inputs) = (options.to_keep(), &*options.weights_as_inputs);
    format!("{model_digest:?} {kept:?} {inputs:?} {device} {gpu:?} {isa:?}")
}

fn load(path: &Path, model_digest: Option<u128>, access: Access) -> Option<CompiledFile> {
    let file = open_for_artefacts(path, access).and_then(|file| {
        let (is_same, path) = (file.model_digest() == model_digest, path.display());
        ensure!(is_same, InvalidModel, "{path} was compiled from another graph or other weights");
        Ok(file)
    });
    file.inspect_err(|why| log::warn!("`migraphx_load_model_path` is set aside: {why}")).ok()
}
