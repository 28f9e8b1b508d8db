//! All that it takes to prepare a model, once or again.
//!
//! A blueprint's `store` draws on compiled files and on the kernel `cache`. Depends on `model`,
//! `options`, `system` and the GPU's compiler.

mod cache;
mod store;

use std::sync::Arc;

use pumice_core::{
    Result,
    compiled::{CompiledFile, Store},
    device::Device,
    model::Target,
    program::{PrepareOptions, Program},
};

use crate::{Model, Options};
pub use cache::{Folder, KernelCache, compiler_identity};
pub use store::ModelStore;

pub struct Blueprint {
    /// With the options that shape the graph applied.
    pub model: pumice_core::model::Model,
    /// What the precision options among those come to, in words.
    pub precision: Option<String>,
    options: PrepareOptions,
    /// The file whose tensors `model` has, and which are checked as they are read.
    file: Option<CompiledFile>,
    store: Option<Arc<ModelStore>>,
}

impl Blueprint {
    /// `options` must include those that were compiled into the model. `device` is the preferred one.
    pub(crate) fn new(
        model: Model,
        options: &Options,
        device: &dyn Device,
        store: Option<Arc<ModelStore>>,
    ) -> Result<Self> {
        let file = model.compiled().cloned();
        let mut model = match &options.camera {
            Some(camera) => model.lowered.behind_camera(camera)?,
            None => model.lowered,
        };
        let (optimize, allow_fallback) = (options.optimize, options.cpu_fallback);
        if let Some(precision) = options.narrowing.precision()? {
            let target = Target { computes_in_half: device.computes_in_half(), optimize };
            model = model.narrowed(&precision, target)?;
        }
        Ok(Self {
            model,
            precision: options.narrowing.describe(device.computes_in_half()),
            options: PrepareOptions {
                optimize,
                allow_fallback,
                lean: false,
                limits: options.limits_in_force(),
            },
            file,
            store,
        })
    }

    /// Keeps what has been prepared so far out of any file that is saved.
    pub fn forget_recorded(&self) {
        self.store.iter().for_each(|store| store.forget_recorded());
    }

    pub fn prepare(&self, devices: &[Arc<dyn Device>], lean: bool) -> Result<Arc<Program>> {
        let (options, store) = (PrepareOptions { lean, ..self.options }, self.store.as_deref());
        let program = Program::prepare_with(
            &self.model,
            devices,
            &options,
            store.map(|store| store as &dyn Store),
        );
        // Damage comes first, because it may be the cause of any other failure.
        let program = self.file.iter().try_for_each(CompiledFile::check).and(program);
        if let Some(store) = store {
            store.cache.iter().for_each(KernelCache::flush);
            if program.is_err() {
                store.forget_recorded();
            }
        }
        program
    }
}
