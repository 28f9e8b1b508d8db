//! Weights in `f32` that a 16-bit type holds exactly, as those of a checkpoint in that type are. Kept
//! so, they are the same numbers, and half the memory that a product of one row has to read.

use pumice_core::tensor::{DType, Tensor};

use crate::device::cpu::{
    blocks::pieces,
    simd::{MAX_LANES, Simd, Unit, Vector, vectorized},
    span::{Span, SpanMut},
};

/// The elements that are looked at before a misfit ends the search.
const PIECE: usize = 1024;

/// The 16-bit type that holds all of `tensor`, if that is `f32` and there is one.
pub fn exact_half(unit: Unit, tensor: &Tensor) -> Option<DType> {
    let stored = Span::of_slice(&tensor.bytes()[tensor.layout().byte_span()]);
    let elements = (tensor.dtype() == DType::F32).then(|| stored.cast::<u32>())?;
    let fits = |dtype: &DType| {
        pieces(0..elements.len(), PIECE).map(|piece| elements.slice(piece)).all(|piece| {
            let mut misfits = 0;
            unit.with_avx2(
                #[inline(always)]
                || match dtype {
                    DType::BF16 => (0..piece.len()).for_each(|at| misfits |= piece.get(at) << 16),
                    _ => (0..piece.len()).for_each(|at| misfits |= lost_in_f16(piece.get(at))),
                },
            );
            misfits == 0
        })
    };
    [DType::F16, DType::BF16].into_iter().find(fits)
}

/// Zero if `f16` has the number with these `bits`: a multiple of 2⁻²⁴ with 11 bits, and below 2¹⁶.
#[inline(always)]
fn lost_in_f16(bits: u32) -> u32 {
    let steps = f32::from_bits(bits).abs() * (1 << 24) as f32;
    bits << 19 | u32::from(steps.floor() != steps) | u32::from(steps >= (1_u64 << 40) as f32)
}

/// Stores `from` as the `dtype` that [`exact_half`] found for it.
pub fn narrow(unit: Unit, from: Span, dtype: DType, to: SpanMut<u16>) {
    if dtype == DType::BF16 {
        return unit.with_avx2(
            #[inline(always)]
            || to.convert_from(from, |x| (x.to_bits() >> 16) as u16),
        );
    }
    vectorized!(unit, |simd| for piece in pieces(0..from.len(), unit.lanes()) {
        let mut halves = [0_u16; MAX_LANES];
        // SAFETY: there is room for any vector.
        unsafe { simd.load(from, piece.start).write_f16(halves.as_mut_ptr().cast()) };
        match piece.len() {
            8 => to
                .skip(piece.start)
                .cast::<[u16; 8]>()
                .set(0, bytemuck::cast::<_, [[u16; 8]; 2]>(halves)[0]),
            count => to.slice(piece).copy_from(Span::of_slice(&halves[..count])),
        }
    });
}
