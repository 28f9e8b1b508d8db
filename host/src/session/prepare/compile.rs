//! Compiling a model ahead of time, for devices that need not be there. See `docs/compiled.md`.

use std::{path::Path, sync::Arc};

use pumice_core::{Interrupt, Result, compiled::FileContents, error, memory::Budget};

use super::{
    build::{Build, Kernels},
    cache::write_compiled,
    store::ModelStore,
    tuning::{self, Results},
};
use crate::{
    Model, Options,
    device::gpu::{CodeObject, driver::Target},
    model::copy_of,
    session::runtime::{Arch, Devices, Runtime},
    system::Durability,
};

/// A compiled model, yet to be written.
#[derive(Debug)]
pub struct Compiled {
    contents: FileContents,
    archs: Vec<Arch>,
    code_objects: Vec<(Target, Arc<CodeObject>)>,
}

impl Model {
    /// Packs the weights and compiles the kernels for each of `archs`, or with none for the device
    /// that `options` would take here. The options that shape the graph go into the result, and
    /// so do the choices at [`Options::tuning_results_path`].
    ///
    /// ```
    /// use pumice::{Arch, Model, Options, Session};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/demo/model.onnx");
    /// let file = Model::open(path)?.compile(&[Arch::Cpu(None)], &Options::new())?.to_bytes();
    /// let session = Session::new(Model::from_bytes(file)?, &Options::new())?;
    /// # pumice::Result::<()>::Ok(())
    /// ```
    pub fn compile(&self, archs: &[Arch], options: &Options) -> Result<Compiled> {
        // The limit is the appliance's concern, and what is recorded here stays in memory.
        let options = options.settled(self.compiled())?;
        let mut options = options.mem_limit(usize::MAX).budget(Budget::new(None));
        if let Some(path) = &*options.tuning_results_path {
            // A session would go on without a file that is damaged, but a build must not.
            Results::open(path)?;
            options.use_tuning_results.set(true);
        }
        let (options, interrupt, store) = (&options, &Interrupt::default(), ModelStore::default());
        if !archs.is_empty() {
            let has_gpu = archs.iter().any(|arch| matches!(arch, Arch::Gpu(_)));
            options.idle_tuning_warnings(has_gpu).iter().for_each(|it| log::warn!("{it}"));
        }
        let contents = self.contents(interrupt)?;
        store.start_recording();

        let (mut served, mut code_objects) = (Vec::new(), Vec::new());
        for runtime in runtimes(archs, options) {
            let runtime = runtime?;
            let (mut build, lowered) =
                Build::new(self.try_clone()?, options, &runtime, &store, interrupt)?;
            build.results = tuning::earlier_results(&build)?;
            tuning::at_load(&mut build, &lowered)?;
            build.prepare(copy_of(&lowered)?, Kernels::Fastest)?;
            let Some(gpu) = &runtime.devices.backend else {
                served.push(Arch::Cpu(runtime.cpu().and_then(|cpu| cpu.isa())));
                continue;
            };
            // An appliance that is short of memory turns to the lean kernels, and has no compiler.
            build.prepare(lowered, Kernels::Lean)?;
            let Some(target) = &gpu.state().hardware.target else {
                served.push(Arch::Vulkan);
                continue;
            };
            code_objects.extend(gpu.code_objects().into_iter().map(|code| (target.clone(), code)));
            served.push(Arch::Gpu(target.clone()));
        }
        Ok(Compiled { contents: store.into_file(contents, options), archs: served, code_objects })
    }

    /// As [`Self::compile`], but the weights that int8 rounds on all of `archs` are stored in bytes, and
    /// their floats are lost. The answers there stay the same. `options` must ask for int8.
    pub fn compile_with_int8_weights(&self, archs: &[Arch], options: &Options) -> Result<Compiled> {
        let mut options = options.settled(self.compiled())?;
        let table = options.int8_ranges.as_deref().filter(|_| *options.int8).cloned();
        let missing =
            || error!(BadOption, "int8 weights need {} and a calibration table", options.int8);
        let mut table = table.ok_or_else(missing)?;
        let mut filters = Vec::new();
        for runtime in runtimes(archs, &options) {
            filters.extend(runtime?.devices.all[0].int8_filter());
        }
        let contents = self.rounded_contents(&mut table.0, &options, &filters)?;
        options.int8_ranges.set(Some(table.into()));
        Self::from_bytes_with(file_of(&contents), &options)?.compile(archs, &options)
    }
}

impl Compiled {
    /// Replaces the file at `path`. After any failure, or a power cut, that is whole: old or new.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_compiled(&self.contents, path.as_ref(), Durability::Synced, &Interrupt::default())
    }

    /// The whole file.
    pub fn to_bytes(&self) -> Vec<u8> {
        file_of(&self.contents)
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.contents.file_size()
    }

    /// What it was compiled for.
    pub fn archs(&self) -> &[Arch] {
        &self.archs
    }

    /// Its code objects, with their sources.
    pub fn code_objects(&self) -> &[(Target, Arc<CodeObject>)] {
        &self.code_objects
    }
}

/// One for each of `archs`, or with none that of this machine.
fn runtimes(archs: &[Arch], options: &Options) -> impl Iterator<Item = Result<Runtime>> {
    let absent =
        archs.iter().map(|arch| Ok(Runtime::of(Devices::for_arch(arch, options)?, options)));
    absent.chain(archs.is_empty().then(|| Runtime::new(options)))
}

fn file_of(contents: &FileContents) -> Vec<u8> {
    let mut file = Vec::new();
    let Ok(()) = contents.write::<std::convert::Infallible>(|piece| {
        file.extend_from_slice(piece);
        Ok(())
    });
    file
}
