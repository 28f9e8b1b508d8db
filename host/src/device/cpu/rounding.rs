//! Which products round their operands to `bf16`, where they may and the processor multiplies that.

use pumice_core::{
    device::Step,
    primitive::{Conv, Primitive},
    tensor::DType,
};

use super::{gemm::Gemm, int8_cost::winograd_gain, simd::Unit};

/// With a smaller K or N, rounding A costs what the quicker multiplications save.
const LEAST_SIZE: usize = 24;
/// How many times quicker than `f32` those are, all told.
const GAIN: f32 = 1.8;

/// The microkernel that rounds, if `step` may use it and gains by it.
pub fn gemm(unit: Unit, step: &Step) -> Option<Gemm> {
    let (left, right) = (step.inputs[0], step.inputs[1]);
    (step.half == Some(DType::BF16) && left.dtype == DType::F32).then_some(())?;
    let gains = |k: usize, n: usize| k.min(n) >= LEAST_SIZE;
    let weights = right.constant().filter(|it| it.dtype() == DType::BF16).map(|it| &it.shape()[..]);
    let is_quicker = match (step.primitive, weights) {
        (Primitive::Attention(_), _) => right.size(-1).is_some_and(|size| gains(size, size)),
        (Primitive::MatMul, Some(&[.., k, n])) => gains(k, n),
        (Primitive::Conv(conv @ Conv { transposed: None, .. }), Some(shape @ [n, filter @ ..])) => {
            gains(filter.iter().product(), n / conv.groups)
                && winograd_gain(step, conv, shape) < GAIN
        }
        _ => false,
    };
    Gemm::rounding(unit, right.dtype).filter(|_| is_quicker)
}
