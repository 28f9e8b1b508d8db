//! The kernels that have been built for one device, whichever models asked for them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use pumice_core::{
    ErrorKind, Result,
    compiled::{Key, Kind, Store},
    tensor::Bytes,
};

use super::{
    Toolchain,
    source::{Specialised, translation_unit},
    toolchain::options_for,
};
use crate::device::gpu::{
    CodeObject,
    chip::Target,
    launch::{Function, Recipe},
};
use crate::system::lock;

/// Starting the compiler costs as much as several simple kernels, so kernels share translation
/// units up to this effort. It is fixed so that the code does not depend on the machine's cores.
const UNIT_EFFORT: usize = 18;

/// Makes the named kernels of a code object ready to launch. The code is as a compiler gave it, or
/// has passed the checksum that it got then.
pub type Loader<'a> = &'a dyn Fn(&Bytes, &[&str]) -> Result<Vec<Arc<dyn Function>>>;

pub struct CodeCache {
    target: Target,
    pub toolchain: Toolchain,
    /// Locked while compiling, so that models which are prepared at once build nothing twice.
    built: Mutex<Built>,
}

#[derive(Default)]
struct Built {
    /// By the digest of each one's [`Wanted::key`].
    kernels: HashMap<u128, BuiltKernel>,
    code_objects: Vec<Arc<CodeObject>>,
}

struct BuiltKernel {
    function: Arc<dyn Function>,
    /// The code object that holds it, and that object's digest.
    code: (Bytes, u128),
}

/// A kernel that a model asks for.
struct Wanted {
    name: String,
    source: Specialised,
    /// Of its source and the compiler's options.
    key: Key,
}

impl CodeCache {
    pub fn new(target: &Target, toolchain: Toolchain) -> Self {
        Self { target: target.clone(), toolchain, built: Mutex::default() }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn code_objects(&self) -> Vec<Arc<CodeObject>> {
        lock(&self.built).code_objects.clone()
    }

    /// As [`Backend::build`](crate::device::gpu::Backend::build).
    pub fn build(
        &self,
        recipes: &[Recipe],
        store: Option<&dyn Store>,
        load: Loader,
    ) -> Result<Vec<Arc<dyn Function>>> {
        let wanted =
            recipes.iter().map(|recipe| self.wanted(recipe)).collect::<Result<Vec<_>>>()?;
        let built = &mut *lock(&self.built);
        if let Some(store) = store {
            self.load_stored(built, &wanted, store, load)?;
            built.missing(&wanted).iter().try_for_each(|it| store.permit_building(&it.key))?;
        }
        self.compile(built, &wanted, load)?;
        let function = |Wanted { key, .. }: &Wanted| {
            let BuiltKernel { function, code: (code, digest) } = &built.kernels[&key.digest];
            if let Some(store) = store {
                store.keep(&self.code_key(*digest), code);
                store.keep(key, &Bytes::new(digest.to_le_bytes().to_vec()));
            }
            function.clone()
        };
        Ok(wanted.iter().map(function).collect())
    }

    fn wanted(&self, recipe: &Recipe) -> Result<Wanted> {
        let source = Specialised::new(recipe)?;
        let key = Key::new(Kind::Kernel, &self.target)
            .text(options_for(&self.target).join(" "))
            .bytes(translation_unit(&self.target, &[("kernel", &source)]).as_bytes());
        Ok(Wanted { name: format!("{}_{:016x}", recipe.file, key.digest as u64), source, key })
    }

    fn load_stored(
        &self,
        built: &mut Built,
        wanted: &[Wanted],
        store: &dyn Store,
        load: Loader,
    ) -> Result<()> {
        let mut units: HashMap<u128, Vec<_>> = HashMap::new();
        for kernel in built.missing(wanted) {
            let digest = store.find(&kernel.key).and_then(|found| found[..].try_into().ok());
            if let Some(digest) = digest {
                units.entry(u128::from_le_bytes(digest)).or_default().push(kernel);
            }
        }
        for (digest, unit) in units {
            let Some(found) = store.find(&self.code_key(digest)) else { continue };
            // A copy, because the kernels outlive the model's file.
            match built.add(&unit, (Bytes::new(found.to_vec()), digest), load) {
                Err(cause) if cause.kind() == ErrorKind::DeviceLost => return Err(cause),
                // Most likely the runtime is too old for its code-object version.
                Err(cause) => {
                    log::warn!("a stored code object for {} does not load: {cause}", self.target)
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn compile(&self, built: &mut Built, wanted: &[Wanted], load: Loader) -> Result<()> {
        let (missing, mut effort) = (built.missing(wanted), 0);
        if missing.is_empty() {
            return Ok(());
        }
        let fills_unit = |kernel: &&Wanted| {
            effort += kernel.source.effort;
            let is_full = effort >= UNIT_EFFORT;
            effort *= usize::from(!is_full);
            is_full
        };
        let units: Vec<_> = missing.split_inclusive(fills_unit).collect();
        let source = |unit: &&[&Wanted]| {
            let kernels: Vec<_> = unit.iter().map(|it| (&*it.name, &it.source)).collect();
            translation_unit(&self.target, &kernels)
        };
        let sources: Vec<_> = units.iter().map(source).collect();
        let compiled = self.toolchain.compile(&self.target, &sources)?;
        for ((unit, source), code) in units.into_iter().zip(sources).zip(compiled) {
            let bytes = Bytes::new(code.clone());
            built.add(unit, (bytes.clone(), bytes.digest()), load)?;
            let kernels = unit.iter().map(|kernel| kernel.name.clone()).collect();
            built.code_objects.push(Arc::new(CodeObject { kernels, source, code }));
        }
        Ok(())
    }

    fn code_key(&self, digest: u128) -> Key {
        Key { digest, ..Key::new(Kind::Code, &self.target) }
    }
}

impl Built {
    fn missing<'a>(&self, wanted: &'a [Wanted]) -> Vec<&'a Wanted> {
        wanted.iter().filter(|kernel| !self.kernels.contains_key(&kernel.key.digest)).collect()
    }

    fn add(&mut self, unit: &[&Wanted], code: (Bytes, u128), load: Loader) -> Result<()> {
        let names: Vec<_> = unit.iter().map(|kernel| &*kernel.name).collect();
        for (kernel, function) in unit.iter().zip(load(&code.0, &names)?) {
            self.kernels.insert(kernel.key.digest, BuiltKernel { function, code: code.clone() });
        }
        Ok(())
    }
}
