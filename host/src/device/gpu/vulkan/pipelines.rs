//! The pipelines that have been built for one device, whichever models asked for them.
//!
//! Each has a pipeline cache of its own, which is its artefact: it spares the same driver the compiling.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    thread,
};

use ash::vk;
use pumice_core::{
    Result,
    compiled::{Key, Kind, Store},
    tensor::Bytes,
};

use super::{
    Adapter,
    driver::Driver,
    spirv::{self, Archive},
};
use crate::{
    device::{cpu::default_threads, gpu::launch::Recipe},
    system::{lock, process},
};

/// The most threads that compile at once, as each takes tens of megabytes.
const MOST_THREADS: usize = 8;

pub struct Pipeline {
    driver: &'static Driver,
    pub raw: vk::Pipeline,
    /// Of its module and the driver.
    key: Key,
    cache: Bytes,
}

pub struct Pipelines {
    driver: &'static Driver,
    adapter: Adapter,
    /// Locked while compiling, so that models which are prepared at once build nothing twice.
    built: Mutex<HashMap<Recipe, Arc<Pipeline>>>,
}

impl Pipelines {
    /// `adapter` is the driver's, less whatever is not to be used.
    pub fn new(driver: &'static Driver, adapter: Adapter) -> Self {
        Self { driver, adapter, built: Mutex::default() }
    }

    /// As [`Backend::build`](crate::device::gpu::Backend::build).
    pub fn build(
        &self,
        recipes: &[Recipe],
        store: Option<&dyn Store>,
    ) -> Result<Vec<Arc<Pipeline>>> {
        let built = &mut *lock(&self.built);
        let missing: Vec<_> = recipes.iter().filter(|it| !built.contains_key(it)).collect();
        if !missing.is_empty() {
            let archive = Archive::open();
            let jobs = missing.into_iter().map(|recipe| self.job(&archive, recipe, store));
            built.extend(self.compile_all(jobs.collect::<Result<_>>()?)?);
        }
        let pipeline = |recipe| {
            let pipeline: &Arc<Pipeline> = &built[recipe];
            if let Some(store) = store {
                let (key, digest) = (&pipeline.key, pipeline.cache.digest());
                store.keep(&Key { kind: Kind::Code, digest, ..key.clone() }, &pipeline.cache);
                store.keep(key, &Bytes::new(digest.to_le_bytes().to_vec()));
            }
            pipeline.clone()
        };
        Ok(recipes.iter().map(pipeline).collect())
    }

    fn job<'a>(
        &self,
        archive: &Archive,
        recipe: &'a Recipe,
        store: Option<&dyn Store>,
    ) -> Result<Job<'a>> {
        let words = spirv::specialise(archive, recipe, &self.adapter)?;
        let key = Key::new(Kind::Kernel, self.adapter.chip_name());
        let key = key
            .bytes(&self.adapter.properties.pipeline_cache_uuid)
            .bytes(bytemuck::cast_slice(&words));
        let cache = store.and_then(|store| {
            let digest = u128::from_le_bytes(store.find(&key)?[..].try_into().ok()?);
            store.find(&Key { kind: Kind::Code, digest, ..key.clone() })
        });
        store.filter(|_| cache.is_none()).map_or(Ok(()), |store| store.permit_building(&key))?;
        Ok(Job { recipe, words, key, cache })
    }

    fn compile_all(&self, jobs: Vec<Job>) -> Result<Vec<(Recipe, Arc<Pipeline>)>> {
        let helpers = default_threads().min(MOST_THREADS).min(jobs.len()) - 1;
        let (jobs, done) = (Mutex::new(jobs), Mutex::new(Vec::new()));
        let work = || {
            while let Some(job) = { lock(&jobs).pop() } {
                let (recipe, outcome) = (job.recipe.clone(), self.compile(job));
                lock(&done).push(outcome.map(|pipeline| (recipe, Arc::new(pipeline))));
            }
        };
        thread::scope(|scope| {
            // A thread that cannot be had leaves its share to the others.
            (0..helpers).for_each(|_| {
                drop(thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work))
            });
            work();
        });
        lock(&done).drain(..).collect()
    }

    fn compile(&self, Job { recipe, words, key, cache }: Job) -> Result<Pipeline> {
        let (driver, _compiling) = (self.driver, process::enter_vendor_library()?);
        let size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        let mut size = size.required_subgroup_size(self.adapter.wave_size as u32);
        let mut stage = vk::PipelineShaderStageCreateInfo::default().name(c"main");
        stage = stage.stage(vk::ShaderStageFlags::COMPUTE);
        stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
        if self.adapter.has_other_wave_sizes {
            stage = stage.push_next(&mut size);
        }
        let earlier = vk::PipelineCacheCreateInfo::default()
            .initial_data(cache.as_deref().unwrap_or_default());
        // SAFETY: the module is valid. An earlier cache has passed its checksum, and is this driver's.
        let made = driver.call("create_compute_pipelines", |raw| unsafe {
            let code = vk::ShaderModuleCreateInfo::default().code(&words);
            let (module, cache) =
                (raw.create_shader_module(&code, None), raw.create_pipeline_cache(&earlier, None));
            let made = module.and_then(|module| {
                let info = vk::ComputePipelineCreateInfo::default().stage(stage.module(module));
                let made = raw.create_compute_pipelines(
                    cache?,
                    &[info.layout(driver.pipeline_layout)],
                    None,
                );
                Ok((
                    made.map_err(|(_, why)| why)?[0],
                    raw.get_pipeline_cache_data(cache?).unwrap_or_default(),
                ))
            });
            raw.destroy_shader_module(module.unwrap_or_default(), None);
            raw.destroy_pipeline_cache(cache.unwrap_or_default(), None);
            made
        });
        let (raw, cache) = made.map_err(|why| why.at(recipe.file))?;
        Ok(Pipeline { driver, raw, key, cache: Bytes::new(cache) })
    }
}

/// A pipeline that is to be made.
struct Job<'a> {
    recipe: &'a Recipe,
    words: Vec<u32>,
    key: Key,
    cache: Option<Bytes>,
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let pipeline = self.raw;
        // SAFETY: launches keep their pipelines until their queues are idle or abandoned.
        self.driver.destroy(move |raw| unsafe { raw.destroy_pipeline(pipeline, None) });
    }
}
