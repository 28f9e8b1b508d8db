//! What the vendors' libraries say, and a self-test of each GPU.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use pumice::{
    Arch, Budget, ExtendStrategy, Result, deadline,
    gpu::{
        Adapter, Gpu, GpuOptions, ProductTest,
        driver::{
            Compiler, Device, Driver, MathLibrary, MathType, MatrixUnit, Platform, Target, Version,
        },
    },
};

use super::{
    full, machine, releases,
    report::{GpuReport, Report, Section},
};

/// How long one product may take, compiling included.
const PATIENCE: Duration = Duration::from_secs(60);

/// Adds a platform's libraries and GPUs. Only ROCm is missed, if Vulkan has no GPU of AMD's either.
pub fn examine(report: &mut Report, platform: Platform, has_temporary_folder: bool, is_full: bool) {
    let is_amd = platform == Platform::Rocm;
    let describe = |path: &Path, version: Result<Version>| match version {
        Ok(version) => format!("{} ({version})", path.display()),
        Err(cause) => format!("{} ({cause})", path.display()),
    };
    let driver = match Driver::load(platform) {
        Ok(driver) => driver,
        Err(cause) => {
            report.libraries.add(format_args!("{platform}_runtime"), "none");
            if is_amd && !Adapter::all().is_ok_and(|all| all.iter().any(|it| it.is_amd)) {
                report.problem(
                    cause,
                    "for an AMD GPU, install Mesa's RADV, or ROCm's HIP runtime, or set ROCM_PATH",
                );
            }
            return;
        }
    };
    let runtime = describe(driver.path(), driver.version());
    report.libraries.add(format_args!("{platform}_runtime"), runtime);
    let compiler = Compiler::load(platform);
    let found = compiler.as_ref().map_or("none".into(), |it| describe(it.path(), it.version()));
    report.libraries.add(format_args!("{platform}_compiler"), found);
    if let Err(cause) = &compiler {
        report.problem(
            cause,
            "install the run-time compiler of the runtime's release, and all it needs",
        );
    }
    // HIP has been reported to crash when it has nowhere to compile.
    let can_run = compiler.is_ok() && (has_temporary_folder || !is_amd);
    let remedy = || if is_amd { machine::access_remedy() } else { "load NVIDIA's kernel driver" };
    if is_amd {
        // A ROCm that is too old for a chip does not list it.
        for target in machine::amdgpu_targets().iter().filter_map(|name| name.parse().ok()) {
            examine_releases(report, driver, &target, false);
        }
    }
    let count = driver.device_count().map_err(|cause| report.problem(cause, remedy()));
    for ordinal in 0..count.unwrap_or(0) {
        match Device::open(platform, ordinal) {
            Ok(device) => {
                let mut gpu = examine_gpu(report, device, can_run);
                if is_full && can_run {
                    let target = &device.properties().target;
                    let identity = full::Identity {
                        name: device.to_string(),
                        arch: Arch::Gpu(target.clone()),
                        matrix_unit: MatrixUnit::of(target),
                        works: &|| device.check_alive().is_ok() && !device.is_stalled(),
                    };
                    full::examine(report, &mut gpu, &identity);
                }
                report.gpus.push(gpu);
            }
            Err(cause) => report.problem(cause, remedy()),
        }
    }
}

fn examine_releases(report: &mut Report, driver: &Driver, target: &Target, is_integrated: bool) {
    let (rocm, linux) = (driver.version().ok(), machine::kernel());
    releases::examine(report, target, is_integrated || target.is_apu(), rocm, linux.as_deref());
}

fn examine_gpu(report: &mut Report, device: Device, can_run: bool) -> GpuReport {
    let (properties, platform) = (device.properties(), device.driver().platform());
    let is_amd = platform == Platform::Rocm;
    let mut facts = Section::default();
    facts.add("name", properties.name.as_str());
    facts.add("target", properties.target.name());
    facts.add("wave_size", properties.wave_size);
    facts.add("matrix_unit", MatrixUnit::of(&properties.target).map(|unit| unit.to_string()));
    facts.add("compute_units", properties.compute_units);
    facts.add("integrated", properties.integrated);
    facts.add("memory_bytes", properties.total_memory);
    facts.add("free_memory_bytes", device.free_memory().ok());
    if is_amd {
        examine_releases(report, device.driver(), &properties.target, properties.integrated);
    }
    for library in MathLibrary::ALL.into_iter().filter(|_| is_amd && can_run) {
        let state = match library.probe(device, MathType::F32) {
            Ok(path) => format!("works: {}", path.display()),
            Err(cause) => format!("optional, and not usable: {cause}"),
        };
        facts.add(library, state);
    }
    let options = GpuOptions { platform, index: device.ordinal(), ..GpuOptions::default() };
    let open = || Gpu::open(options.clone(), ExtendStrategy::SameAsRequested, Budget::new(None));
    let mut gpu = GpuReport { name: device.to_string(), facts, ..GpuReport::default() };
    let works = || can_run && !device.is_stalled();
    test_products(report, &mut gpu, &works, &|test, in_time| open()?.check(test, in_time));
    gpu
}

/// Runs a product, or stops when told to.
type Check<'a> = &'a dyn Fn(&ProductTest, &dyn Fn() -> Result<()>) -> Result<()>;

/// Adds the verdict on each small product, for as long as the GPU `works`.
pub fn test_products(
    report: &mut Report,
    gpu: &mut GpuReport,
    works: &dyn Fn() -> bool,
    check: Check,
) {
    for test in ProductTest::ALL {
        match works().then(|| check(test, &deadline(Instant::now() + PATIENCE))) {
            None => gpu.self_test.add(test, "not run"),
            Some(Ok(())) => gpu.self_test.add(test, "passed"),
            Some(Err(cause)) => {
                gpu.self_test.add(test, "failed");
                gpu.fail(report, format_args!("the product {test}"), cause);
            }
        }
    }
}
