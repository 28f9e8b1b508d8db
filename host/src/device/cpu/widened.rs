//! Weights in `f16`, `bf16` or E4M3 that are widened to `f32` once, at load.
//!
//! Large weights keep their size instead, and the microkernel `widening` reads them.

use std::sync::Arc;

use pumice_core::{
    Interrupt, Result,
    device::{Access, Kernel, Step},
    facts::Fact,
    primitive::{Conv, Primitive},
    tensor::{Bytes, DType, Layout, Tensor, zeroed_bytes},
};

use super::{
    simd::{MAX_LANES, Simd, Unit, Vector, vectorized},
    span::{Span, SpanMut},
};

/// The fewest weights that are worth keeping compact, and the same for filters that have taps.
const FEWEST_COMPACT: usize = 1 << 16;
const FEWEST_COMPACT_WITH_TAPS: usize = 1 << 18;

fn is_compact(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16 | DType::F8E4M3)
}

/// Whether widening the weights at load is better than saving their memory. Groups would be padded
/// to whole panels, and Winograd widens filters again for each block of tiles.
pub fn is_preferred(step: &Step) -> bool {
    let Some(shape) = step.inputs[1].constant().map(Tensor::shape) else { return false };
    let is_grouped = matches!(step.primitive, Primitive::Conv(Conv { groups: 2.., .. }));
    let has_taps = has_taps(shape) && !step.lean;
    is_grouped || shape.count() < if has_taps { FEWEST_COMPACT_WITH_TAPS } else { FEWEST_COMPACT }
}

/// Whether [`Step::lean`] decides if these `weights` are widened.
pub fn is_widened_unless_lean(weights: &Tensor) -> bool {
    let is_between = (FEWEST_COMPACT..FEWEST_COMPACT_WITH_TAPS).contains(&weights.shape().count());
    is_compact(weights.dtype()) && has_taps(weights.shape()) && is_between
}

fn has_taps(shape: &[usize]) -> bool {
    shape.iter().skip(2).any(|&taps| taps > 1)
}

/// The kernel that `tuned` gives for the step with its weights widened, if they can be and it keeps
/// its own copy of them.
pub fn prepare(
    unit: Unit,
    step: &Step,
    tuned: impl FnOnce(&Step) -> Result<Option<Arc<dyn Kernel>>>,
) -> Result<Option<Arc<dyn Kernel>>> {
    let applies = step.inputs[0].dtype == DType::F32 && is_compact(step.inputs[1].dtype);
    let Some(compact) = step.inputs[1].constant().filter(|_| applies) else { return Ok(None) };
    let (weights, mut inputs) =
        (Fact::from(widened(unit, compact, step.interrupt)?), step.inputs.to_vec());
    inputs[1] = &weights;
    // Which weights are widened depends on the processor, so a compiled model holds none.
    let kernel = tuned(&Step { inputs: &inputs, store: None, ..*step })?;
    Ok(kernel.filter(|kernel| kernel.access(1) == Access::Packed))
}

fn widened(unit: Unit, compact: &Tensor, interrupt: &Interrupt) -> Result<Tensor> {
    let (layout, span) = (compact.layout(), compact.layout().span());
    let (mut bytes, size) = (zeroed_bytes(span.len() * size_of::<f32>())?, layout.dtype.size());
    // The instructions for E4M3 would lose NaN.
    let table: [f32; 256] = std::array::from_fn(|x| DType::F8E4M3.decode(x as u64).to_f64() as f32);
    for piece in interrupt.pieces(0..span.len(), 2) {
        let from = &compact.bytes()[(span.start + piece.start) * size..][..piece.len() * size];
        let to = Span::of_mut_slice(&mut bytes[..]).cast().slice(piece);
        match layout.dtype {
            DType::F8E4M3 => to.convert_from(Span::of_slice(from), |x| table[usize::from(x)]),
            dtype => vectorized!(unit, |simd| widen_halves(simd, dtype, from, to)),
        }
    }
    interrupt.outcome()?;
    let flat = Tensor::from_bytes(DType::F32, &[span.len()], Bytes::new(bytes))?;
    let offset = layout.offset.saturating_sub(span.start);
    Ok(flat.view(Layout { dtype: DType::F32, offset, ..layout.clone() }))
}

#[inline(always)]
fn widen_halves<S: Simd>(simd: S, dtype: DType, from: &[u8], to: SpanMut) {
    let mut padded = [0; 2 * MAX_LANES];
    for (number, mut halves) in from.chunks(2 * S::LANES).enumerate() {
        if halves.len() < 2 * S::LANES {
            padded[..halves.len()].copy_from_slice(halves);
            halves = &padded;
        }
        let from = halves.as_ptr();
        // SAFETY: there is a half for each lane.
        let values =
            unsafe { if dtype == DType::F16 { simd.read_f16(from) } else { simd.read_bf16(from) } };
        values.store(to, number * S::LANES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::cpu::simd::Isa;

    #[test]
    fn every_number_widens_to_its_value() {
        let unit =
            Isa::detect().and_then(Unit::detect).expect("the processor has no tuned kernels");
        let all: Vec<u8> = (1..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        for dtype in [DType::F16, DType::BF16, DType::F8E4M3] {
            let compact =
                Tensor::from_bytes(dtype, &[all.len() / dtype.size()], Bytes::new(all.clone()))
                    .unwrap();
            let found = widened(unit, &compact, &Interrupt::default()).unwrap().to_vec::<f64>();
            for (found, expected) in found.into_iter().zip(compact.to_vec::<f64>()) {
                assert!(
                    found == expected || found.is_nan() && expected.is_nan(),
                    "{dtype} {expected}"
                );
            }
        }
    }
}
