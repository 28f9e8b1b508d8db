//! The GPU's kernels, run on a device or the stand-in, and compiled by AMD's real compiler.
//! `.ci/amd-kernels` runs these.
//!
//! Besides the shared cases there are *trials*: single steps that between them use every kernel and
//! tile. Each buffer of a trial is an allocation of its own, so that a checker sees any overrun.

mod instructions;
mod matrix_unit;
mod metadata;
mod others;
mod picking;
pub mod products;
pub mod step;

use std::{env, fs, path::Path, sync::Arc};

use pumice::gpu::{
    CompileTarget, Gpu, GpuOptions, GpuPreparation, ModelSettings, Tile, Tiling, VulkanGpu,
    VulkanOptions,
    driver::{MatrixUnit, Platform, Target},
};
use pumice_core::{
    device::{Capabilities, Device, Kernel, Preparation, Step},
    memory::{Budget, ExtendStrategy},
    model::{Half, Model, Precision},
    program::{PrepareOptions, Program},
    tensor::{Bytes, DType},
};
use step::Trial;

use crate::{
    cases, concatenation, decoder_cases,
    harness::{Case, check_all, portable},
    random_graphs,
};

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: see .ci/amd-kernels"))
}

/// What the tests need of a GPU, whatever drives it.
trait AnyGpu: Device {
    fn preparation(&self, settings: ModelSettings) -> GpuPreparation<'_>;
    fn all_notes(&self) -> Vec<String>;
    fn matrix_trials(&self) -> Vec<Forced>;
}

impl AnyGpu for Gpu {
    fn preparation(&self, settings: ModelSettings) -> GpuPreparation<'_> {
        self.begin_with(settings, None)
    }

    fn all_notes(&self) -> Vec<String> {
        self.notes()
    }

    fn matrix_trials(&self) -> Vec<Forced> {
        matrix_trials_for(&self.driver_device().properties().target)
    }
}

impl AnyGpu for VulkanGpu {
    fn preparation(&self, settings: ModelSettings) -> GpuPreparation<'_> {
        self.begin_with(settings, None)
    }

    fn all_notes(&self) -> Vec<String> {
        self.notes()
    }

    fn matrix_trials(&self) -> Vec<Forced> {
        let unit = self.adapter().matrix_unit;
        matrix_trials(Some(unit), unit == MatrixUnit::Cooperative)
    }
}

fn open_vulkan(options: VulkanOptions) -> Arc<VulkanGpu> {
    Arc::new(VulkanGpu::open(options, ExtendStrategy::default(), Budget::new(None)).unwrap())
}

fn open_gpu() -> Arc<dyn AnyGpu> {
    let platform = match setting("PUMICE_PLATFORM").as_str() {
        "rocm" => Platform::Rocm,
        "cuda" => Platform::Cuda,
        "vulkan" => return open_vulkan(VulkanOptions::default()),
        "vulkan-plain" => {
            return open_vulkan(VulkanOptions {
                cooperative_matrices: false,
                ..Default::default()
            });
        }
        other => panic!("{other} is none of rocm, cuda, vulkan and vulkan-plain"),
    };
    let options = GpuOptions { platform, capture_graphs: true, ..GpuOptions::default() };
    Arc::new(Gpu::open(options, ExtendStrategy::default(), Budget::new(None)).unwrap())
}

/// Adds the steps of `model` to a `preparation` on `gpu`, so that the kernels of many models compile
/// together.
fn hoard(
    gpu: Arc<dyn Device>,
    preparation: &mut GpuPreparation,
    model: &Model,
    allow_fallback: bool,
) {
    let options = PrepareOptions { allow_fallback, ..PrepareOptions::default() };
    let (devices, never) = ([gpu, portable()], &Default::default());
    let model =
        model.try_clone().unwrap().rewritten(true, None, Capabilities::empty(), never).unwrap();
    let preparations =
        vec![Box::new(|step: &Step| preparation.prepare(step)) as _, devices[1].begin(None)];
    Program::prepare_with(model, &devices, preparations, &options, None, never).unwrap();
}

fn in_halves(model: Model) -> Model {
    let half = Precision { half: Some(Half::F16), computes_in_half: true, ..Precision::default() };
    model
        .rewritten(true, Some(&half), Capabilities::QUANTIZED_WEIGHTS, &Default::default())
        .unwrap()
}

fn is_asked_for(name: &str) -> bool {
    name.contains(&env::var("PUMICE_CASE").unwrap_or_default())
}

fn hoard_cases(gpu: Arc<dyn Device>, preparation: &mut GpuPreparation, cases: &[Case]) {
    for case in cases.iter().filter(|case| is_asked_for(&case.name)) {
        for open in [false, true] {
            hoard(gpu.clone(), preparation, &case.model(open).0, true);
        }
    }
}

/// A GPU that has compiled the kernels of `cases`.
fn gpu_for(cases: &[Case]) -> Arc<dyn Device> {
    let gpu = open_gpu();
    let mut preparation = gpu.preparation(ModelSettings::default());
    hoard_cases(gpu.clone(), &mut preparation, cases);
    preparation.compile().unwrap_or_else(|cause| panic!("{cause}"));
    gpu.clone()
}

fn check_cases(cases: Vec<Case>) {
    let gpu = gpu_for(&cases);
    check_all(cases, &[gpu, portable()], &PrepareOptions::default());
}

/// A trial, and the tiling that it is made to use.
type Forced = (Trial, Option<Tiling>);

fn untuned(groups: &[fn() -> Vec<Trial>]) -> impl Iterator<Item = Forced> {
    groups.iter().flat_map(|group| group()).map(|trial| (trial, None))
}

fn in_each_of(tiles: &[Tile], trial: Trial) -> Vec<Forced> {
    let tilings = tiles.iter().flat_map(|&tile| [1, 2].map(|splits| Tiling { tile, splits }));
    let forced = |tiling| {
        let mut trial = trial.clone().runs(format!("product {tiling}"));
        trial.name = format!("{} in tiles of {tiling}", trial.name);
        (trial, Some(tiling))
    };
    tilings.map(forced).collect()
}

fn plain_trials() -> Vec<Forced> {
    let groups = [
        products::matrix_products,
        products::convolutions,
        products::transposed_convolutions,
        products::depthwise_convolutions,
        products::attentions,
        others::functions,
        others::maps,
        others::reductions,
        others::indexing,
        others::transforms,
        others::determinants,
        others::recurrent_layers,
        picking::resampling,
        picking::stray_coordinates,
        picking::selection,
    ];
    let low = Tile::PLAIN.into_iter().find(|tile| tile.block[0] == 16).unwrap();
    let stacked = products::stacked().runs(format!("product {low}"));
    let stacked = (stacked, Some(Tiling { tile: low, splits: 1 }));
    let tiles = in_each_of(&Tile::PLAIN, products::for_each_tile());
    untuned(&groups).chain(tiles).chain([stacked]).collect()
}

fn matrix_trials_for(target: &Target) -> Vec<Forced> {
    // Mixed arithmetic is no faster for attention than the plain kernel's.
    let unit = MatrixUnit::of(target);
    matrix_trials(unit, unit != Some(MatrixUnit::Mixed))
}

/// Each expects the matrix `unit` where that takes its types, and else the plain kernel.
fn matrix_trials(unit: Option<MatrixUnit>, attends_on_unit: bool) -> Vec<Forced> {
    let is_multiplied = |trial: &Trial| {
        let [left, right] = trial.types();
        let types = [left, if right == DType::F8E4M3 { left } else { right }];
        unit.is_some_and(|unit| unit.multiplies(types))
    };
    let mut attentions = matrix_unit::attentions();
    let plain = attentions.split_off(if attends_on_unit { attentions.len() } else { 0 });
    let expecting =
        |trial: Trial| if is_multiplied(&trial) { trial.on_matrix_unit() } else { trial };
    let trials = matrix_unit::products().into_iter().chain(attentions).map(expecting).chain(plain);
    let tiles = [1, 2].into_iter().flat_map(|bytes| {
        let trial = matrix_unit::for_each_tile(bytes);
        match is_multiplied(&trial) {
            true => in_each_of(&Tile::for_matrix_unit(bytes), trial),
            false => vec![(trial, None)],
        }
    });
    trials.map(|trial| (trial, None)).chain(tiles).collect()
}

fn prepare_trials(
    preparation: &mut GpuPreparation,
    trials: Vec<Forced>,
) -> Vec<(Trial, Arc<dyn Kernel>)> {
    let prepare = |(trial, tiling): Forced| {
        preparation.force_tiling(tiling);
        let kernel =
            trial.prepare(preparation).unwrap_or_else(|cause| panic!("{}: {cause}", trial.name));
        (trial, kernel)
    };
    let prepared = trials.into_iter().map(prepare).collect();
    preparation.force_tiling(None);
    prepared
}

fn check_trials(gpu: &dyn AnyGpu, settings: ModelSettings, mut trials: Vec<Forced>) {
    trials.retain(|(trial, _)| is_asked_for(&trial.name));
    let mut preparation = gpu.preparation(settings);
    let trials = prepare_trials(&mut preparation, trials);
    preparation.compile().unwrap_or_else(|cause| panic!("{cause}"));
    let failure = |(trial, kernel): (Trial, _)| {
        println!("{}", trial.name);
        trial.check(gpu, kernel).err().map(|why| format!("{}: {why}", trial.name))
    };
    let failures: Vec<_> = trials.into_iter().filter_map(failure).chain(gpu.all_notes()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs a GPU or the stand-in"]
fn every_plain_kernel_and_tile_matches() {
    let settings = ModelSettings { matrix_unit: false, ..ModelSettings::default() };
    check_trials(&*open_gpu(), settings, plain_trials());
}

#[test]
#[ignore = "needs a GPU or the stand-in"]
fn every_matrix_kernel_and_tile_matches() {
    let gpu = open_gpu();
    check_trials(&*gpu, ModelSettings::default(), gpu.matrix_trials());
}

fn half_sum_trials() -> (ModelSettings, Vec<Forced>) {
    let trials = in_each_of(&Tile::for_matrix_unit(2), matrix_unit::exact_in_halves());
    (ModelSettings { half_sums: true, ..ModelSettings::default() }, trials)
}

#[test]
#[ignore = "needs a GPU or the stand-in"]
fn the_tiles_match_with_half_sums() {
    let (settings, trials) = half_sum_trials();
    check_trials(&*open_gpu(), settings, trials);
}

#[test]
#[ignore = "needs a GPU or the stand-in"]
fn the_shared_cases_match() {
    check_cases(cases::all());
}

fn decoder_steps() -> Vec<Case> {
    decoder_cases::cases().into_iter().map(|(_, case)| case).collect()
}

#[test]
#[ignore = "needs a GPU or the stand-in"]
fn decoder_steps_match_with_no_step_on_the_cpu() {
    let gpu = gpu_for(&decoder_steps());
    let options = PrepareOptions { allow_fallback: false, ..PrepareOptions::default() };
    check_all(decoder_steps(), &[gpu, portable()], &options);
}

#[test]
#[ignore = "needs a GPU or the stand-in"]
fn random_graphs_match() {
    check_cases(random_graphs::cases(40).chain((0..6).map(concatenation::random_case)).collect());
}

#[test]
#[ignore = "needs a GPU or the stand-in"]
fn the_usual_concatenations_copy_nothing() {
    let cases = concatenation::cases();
    let gpu = gpu_for(&cases);
    for case in cases {
        let (copies, _) = concatenation::cost(&case, &[gpu.clone(), portable()], true);
        assert_eq!(copies, 0, "{}", case.name);
    }
}

/// Compiles for `PUMICE_TARGET` whatever `prepare` asks for. `PUMICE_KEEP_KERNELS` may name a folder
/// for the sources and code objects.
fn check_compiled(
    prepare: impl FnOnce(&Arc<CompileTarget>, &mut GpuPreparation),
) -> Arc<CompileTarget> {
    let target = setting("PUMICE_TARGET").parse().unwrap();
    let gpu = Arc::new(Gpu::for_target(&target, ExtendStrategy::default(), Budget::new(None)));
    let mut preparation = gpu.begin_with(ModelSettings::default(), None);
    prepare(&gpu, &mut preparation);
    preparation.compile().unwrap_or_else(|cause| panic!("{cause}"));
    let (mut failures, mut kernels) = (Vec::new(), 0);
    for object in gpu.code_objects() {
        if let Ok(folder) = env::var("PUMICE_KEEP_KERNELS") {
            let path = Path::new(&folder).join(format!("{target}-{}", object.kernels[0]));
            fs::write(path.with_extension("hip"), &object.source).unwrap();
            fs::write(path.with_extension("hsaco"), &object.code).unwrap();
        }
        for key in [".vgpr_spill_count", ".sgpr_spill_count", ".private_segment_fixed_size"] {
            let numbers = metadata::numbers(&object.code, key);
            assert_eq!(numbers.len(), object.kernels.len(), "{key} is not given for each kernel");
            let offenders = metadata::kernels(&object.code)
                .into_iter()
                .zip(numbers)
                .filter(|(_, number)| *number > 0);
            failures
                .extend(offenders.map(|(kernel, number)| format!("{kernel}: {key} is {number}")));
        }
        kernels += object.kernels.len();
    }
    assert!(kernels > 0 && failures.is_empty(), "for {target}:\n{}", failures.join("\n"));
    println!("{target}: {kernels} kernels with no spills or scratch");
    gpu.clone()
}

/// Those of `PUMICE_MODELS`, in f32 and in f16.
fn hoard_models(gpu: Arc<dyn Device>, preparation: &mut GpuPreparation) {
    for path in env::split_paths(&setting("PUMICE_MODELS")) {
        let bytes = Bytes::new(fs::read(&path).unwrap_or_else(|why| panic!("{path:?}: {why}")));
        let load = || Model::load(&bytes, &mut pumice_core::onnx::NoExternalData).unwrap();
        hoard(gpu.clone(), preparation, &load(), false);
        hoard(gpu.clone(), preparation, &in_halves(load()), false);
    }
}

fn hoard_decoder_steps(gpu: Arc<dyn Device>, preparation: &mut GpuPreparation) {
    for case in decoder_steps() {
        hoard(gpu.clone(), preparation, &case.model(true).0, false);
        hoard(gpu.clone(), preparation, &in_halves(case.model(false).0), false);
    }
}

/// `.ci/vulkan-radv` reads what the driver then says of the pipelines.
#[test]
#[ignore = "needs a Vulkan driver and the real models"]
fn matrix_trials_and_models_compile_on_vulkan() {
    let gpu = open_vulkan(VulkanOptions { only_compiles: true, ..Default::default() });
    let mut preparation = gpu.preparation(ModelSettings::default());
    prepare_trials(&mut preparation, gpu.matrix_trials());
    hoard_models(gpu.clone(), &mut preparation);
    preparation.compile().unwrap_or_else(|cause| panic!("{cause}"));
    let (settings, trials) = half_sum_trials();
    let mut preparation = gpu.preparation(settings);
    prepare_trials(&mut preparation, trials);
    preparation.compile().unwrap_or_else(|cause| panic!("{cause}"));
    assert_eq!(gpu.notes(), [""; 0]);
}

#[test]
#[ignore = "needs AMD's compiler"]
fn matrix_trials_compile_without_spills() {
    let gpu = check_compiled(|gpu, preparation| {
        drop(prepare_trials(preparation, matrix_trials_for(&gpu.name().parse().unwrap())))
    });
    let faults = instructions::faults(gpu.name(), &gpu.code_objects());
    assert!(faults.is_empty(), "for {}:\n{}", gpu.name(), faults.join("\n"));
}

#[test]
#[ignore = "needs AMD's compiler and the real models"]
fn plain_trials_and_models_compile_without_spills() {
    check_compiled(|gpu, preparation| {
        prepare_trials(preparation, plain_trials());
        hoard_models(gpu.clone(), preparation);
    });
}

#[test]
#[ignore = "needs AMD's compiler"]
fn decoder_steps_compile_without_spills() {
    check_compiled(|gpu, preparation| hoard_decoder_steps(gpu.clone(), preparation));
}

#[test]
#[ignore = "needs AMD's compiler"]
fn the_shared_cases_compile_without_spills() {
    check_compiled(|gpu, preparation| hoard_cases(gpu.clone(), preparation, &cases::all()));
}
