//! From a recipe to SPIR-V, with no compiler.
//!
//! The `archive` has a `module` for each shader, as glslang made it. Specialising sets its `constants` and
//! writes its `formula`. Its arguments then get the `layout` that follows, and `pruning` drops the code
//! for other types. The driver does the rest.

mod archive;
mod constants;
mod formula;
mod layout;
mod module;
mod op;
mod pruning;

pub use archive::Archive;
use ash::vk;
use module::Module;
use pumice_core::{Result, tensor::DType};

use super::Adapter;
use crate::device::gpu::{
    chip::MatrixUnit,
    launch::{Definition, Recipe, Template},
};

/// The words of the module that does `recipe` on `adapter`.
pub fn specialise(archive: &Archive, recipe: &Recipe, adapter: &Adapter) -> Result<Vec<u32>> {
    let type_of = |wanted: &str| {
        recipe.definitions.iter().find_map(|definition| match *definition {
            Definition::Element(name, dtype) if name == wanted => Some(dtype),
            _ => None,
        })
    };
    let left = type_of("Left").or(type_of("Element"));
    // A float is multiplied by weights that are widened to its own type.
    let right = type_of("Right").filter(|right| !right.is_float()).or(left);
    let fragment = adapter.fragments.iter().find(|it| it.types.map(Some) == [left, right]);
    let variant = match (left, fragment) {
        (Some(DType::F64), _) => Some(format!("{}.f64", recipe.file)),
        (_, Some(it)) => Some(format!("{}.{}.{}", recipe.file, it.types[0], it.types[1])),
        (Some(DType::F16), _) if adapter.has_half_dot => Some(format!("{}.dot", recipe.file)),
        _ => None,
    };
    let mut module = variant
        .and_then(|name| archive.module(&name).ok())
        .map_or_else(|| archive.module(recipe.file), Ok)?;

    let shared_bytes = adapter.properties.limits.max_compute_shared_memory_size;
    module.set("WAVE_SIZE", adapter.wave_size as u64);
    module.set("THREADS", recipe.threads as u64);
    module.set("SHARED_BYTES", shared_bytes.into());
    if let Some(fragment) = fragment {
        module.set("FRAGMENT_K", fragment.k.into());
    }
    recipe.definitions.iter().for_each(|definition| define(&mut module, definition));
    let constants = constants::of(&module);
    layout::lay_out(&mut module, &constants);
    pruning::prune(&mut module, &constants);
    module.set_execution_modes(recipe.threads as u32, &float_modes(adapter));
    Ok(module.words())
}

/// A choice or a template sets the flag that has both their names, such as `KIND_Sum`.
fn define(module: &mut Module, definition: &Definition) {
    match definition {
        Definition::Element(name, dtype) => module.set(name, *dtype as u64),
        Definition::Number(name, value) => module.set(name, *value as u64),
        Definition::Flag(name, value) => module.set(name, (*value).into()),
        Definition::Choice { name, value, .. } => module.set(&format!("{name}_{value}"), 1),
        Definition::Template(name, Template(template, parameters)) => {
            module.set(&format!("{name}_{template}"), 1);
            parameters.iter().for_each(|parameter| define(module, parameter));
        }
        Definition::Neutral { bits, .. } => module.set("NEUTRAL", *bits),
        Definition::Formula { expr, results, operands } => {
            module.set("RESULTS", results.len() as u64);
            module.set("OPERANDS", operands.len() as u64);
            module.set("TENSORS", operands.len() as u64 + 1);
            let types = operands.iter().rfold(0, |all, &it| all << 8 | it as u64);
            module.set("LOW_TYPES", types & u64::from(u32::MAX));
            module.set("HIGH_TYPES", types >> 32);
            module.set("Output", expr.dtype() as u64);
            formula::write(module, expr, !results.is_empty());
        }
    }
}

/// What asks for IEEE 754's behaviour, as far as `adapter` has it: a capability, its execution mode,
/// and a width. Left alone, a driver may assume that nothing is NaN, and round towards zero.
fn float_modes(adapter: &Adapter) -> Vec<[u32; 3]> {
    const DENORM_PRESERVE: [u32; 2] = [4464, 4459];
    const SIGNED_ZERO_INF_NAN_PRESERVE: [u32; 2] = [4466, 4461];
    const ROUNDING_MODE_RTE: [u32; 2] = [4467, 4462];
    use vk::ShaderFloatControlsIndependence as Independence;

    let has = &adapter.float_controls;
    let specials = [
        has.shader_signed_zero_inf_nan_preserve_float16,
        has.shader_signed_zero_inf_nan_preserve_float32,
        has.shader_signed_zero_inf_nan_preserve_float64,
    ];
    let rounding = [
        has.shader_rounding_mode_rte_float16,
        has.shader_rounding_mode_rte_float32,
        has.shader_rounding_mode_rte_float64,
    ];
    // Vega's mixed multiply-add flushes, so it would not be used.
    let keeps_singles = if adapter.matrix_unit == MatrixUnit::Mixed {
        vk::FALSE
    } else {
        has.shader_denorm_preserve_float32
    };
    let denormals =
        [has.shader_denorm_preserve_float16, keeps_singles, has.shader_denorm_preserve_float64];
    let all = [
        (SIGNED_ZERO_INF_NAN_PRESERVE, specials, Independence::ALL),
        (ROUNDING_MODE_RTE, rounding, has.rounding_mode_independence),
        (DENORM_PRESERVE, denormals, has.denorm_behavior_independence),
    ];
    let mut modes = Vec::new();
    for ([capability, mode], given, independence) in all {
        let [half, single, double] = given.map(|flag| flag == vk::TRUE);
        let allowed = match independence {
            Independence::ALL => [half, single, double],
            Independence::TYPE_32_ONLY => [half && double, single, half && double],
            _ => [half && single && double; 3],
        };
        let widths = [16, 32, 64].into_iter().zip(allowed).filter(|&(_, is_allowed)| is_allowed);
        modes.extend(widths.map(|(width, _)| [capability, mode, width]));
    }
    modes
}
