//! What Vulkan lists, and a self-test of each of its GPUs.

use pumice::{
    Arch, Budget, ExtendStrategy,
    gpu::{Adapter, VulkanGpu, VulkanOptions},
};

use super::{
    full, gpus,
    report::{GpuReport, Report},
};

/// A software driver is only named, unless `tests_software`.
pub fn examine(report: &mut Report, is_full: bool, tests_software: bool) {
    let adapters = Adapter::all();
    let found = adapters.as_ref().map_or_else(ToString::to_string, |all| {
        let names: Vec<_> = all.iter().map(|it| format!("{} ({})", it.name, it.driver)).collect();
        if names.is_empty() { "no GPU".into() } else { names.join(", ") }
    });
    report.libraries.add("vulkan", found);
    for adapter in adapters.iter().flatten().filter(|it| tests_software || !it.is_software) {
        let options = VulkanOptions { index: adapter.index, ..VulkanOptions::default() };
        match VulkanGpu::open(options, ExtendStrategy::SameAsRequested, Budget::new(None)) {
            Ok(device) => examine_gpu(report, &device, is_full),
            Err(cause) => report.problem(cause, "for an AMD GPU, install a recent Mesa's RADV"),
        }
    }
}

fn examine_gpu(report: &mut Report, device: &VulkanGpu, is_full: bool) {
    let (adapter, works) = (device.adapter(), &|| device.works());
    let mut gpu = GpuReport { name: format!("vulkan:{}", adapter.index), ..GpuReport::default() };
    gpu.facts.add("name", adapter.name.as_str());
    gpu.facts.add("driver", adapter.driver.as_str());
    gpu.facts.add("wave_size", adapter.wave_size);
    gpu.facts.add("matrix_unit", adapter.matrix_unit.to_string());
    gpu.facts.add("compute_units", adapter.compute_units);
    gpu.facts.add("integrated", adapter.is_integrated);
    gpus::test_products(report, &mut gpu, works, &|test, in_time| device.check(test, in_time));
    if is_full {
        let (name, matrix_unit) = (gpu.name.clone(), Some(adapter.matrix_unit));
        full::examine(
            report,
            &mut gpu,
            &full::Identity { name, arch: Arch::Vulkan, matrix_unit, works },
        );
    }
    report.gpus.push(gpu);
}
