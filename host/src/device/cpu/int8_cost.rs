//! Whether a product is quicker in 8-bit integers than in `f32`, which `int8_enable` asks.
//!
//! Times are relative to a direct product in `f32`. They were fitted to the layers of ResNet-50 and
//! of a YOLO detector on a Zen 5, with each instruction set.

use pumice_core::{
    device::{Int8Filter, Step},
    primitive::{Conv, Primitive},
    tensor::DType,
};

use super::{
    gemm::MicrokernelRow,
    simd::{Isa, Unit},
};

/// Converting a sum costs as much as so many steps of K, and packing an input as so many columns.
const CONVERSION: f32 = 14.0;
const PACKING: f32 = 3.0;
/// Winograd's gain for a 3×3 filter and for any other, and the pixels from which it has all of that.
const WINOGRAD: [f32; 2] = [2.5, 1.8];
const WINOGRAD_PIXELS: f32 = 400.0;
/// A smaller gain would go on storing inputs in both types.
const WORTHWHILE: f32 = 0.95;

pub fn filter(unit: Unit) -> Int8Filter {
    let row = MicrokernelRow::chosen(unit.isa(), [DType::U8, DType::I8]);
    // On AVX2, inputs of both signs seldom leave the headroom for sums in 16 bits.
    match (row.is_some_and(|row| row.name == "int8_vnni"), unit.isa()) {
        (true, _) => |step, input| is_quicker(step, input, [0.24, 0.24]),
        (false, Isa::Avx2) => |step, input| is_quicker(step, input, [0.46, 0.78]),
        (false, Isa::Avx512) => |step, input| is_quicker(step, input, [0.8, 1.4]),
    }
}

/// Given the time of the multiplications alone, for an `input` of `U8` and for one of `I8`.
fn is_quicker(step: &Step, input: DType, times: [f32; 2]) -> bool {
    let Some(weights) = step.inputs[1].constant().map(|tensor| tensor.shape()) else { return true };
    let (n, gain) = match step.primitive {
        Primitive::Conv(conv) => (weights[0], winograd_gain(step, conv, weights)),
        _ => (weights[1], 1.0),
    };
    let (k, n) = ((weights.count() / n) as f32, n as f32);
    (times[usize::from(input == DType::I8)] + CONVERSION / k + PACKING / n) * gain < WORTHWHILE
}

/// How many times quicker than direct convolution the kernel for floats is.
pub fn winograd_gain(step: &Step, conv: &Conv, weights: &[usize]) -> f32 {
    let (taps, is_dense) = (&weights[2..], conv.window.strides.iter().all(|&stride| stride == 1));
    if !is_dense || taps.len() > 2 || taps[taps.len() - 1] < 3 || weights[1] < 8 {
        return 1.0;
    }
    let sizes = (2..weights.len()).map(|axis| step.outputs[0].size(axis as i64));
    let pixels: f32 = sizes.map(|size| size.map_or(WINOGRAD_PIXELS, |size| size as f32)).product();
    1.0 + (WINOGRAD[usize::from(taps != [3, 3])] - 1.0) * (pixels / WINOGRAD_PIXELS).min(1.0)
}
