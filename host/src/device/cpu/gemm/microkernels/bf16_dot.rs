//! Operands rounded to `bf16` and summed in `f32`, by AVX-512's dot product of pairs. That does two
//! steps of K in the time that `f32` takes for one.
//!
//! A word holds two neighbours along K, in a row of A and in a row of a panel. The tiles are then
//! those of `f32`, over half the K. Panels are as wide as their columns need in whole vectors.

#![cfg(target_arch = "x86_64")]

use std::{arch::x86_64::*, mem::transmute};

use super::{float_tiles::Multiplier, sgemm};
use crate::device::cpu::{
    gemm::{
        microkernel::{Features, Microkernel, Tiles},
        operands::{AMatrix, BMatrix, Im2col},
    },
    simd::{Avx512, F32x16, Simd, Unit},
    span::{Span, SpanMut},
};

pub const PROFILE_NAMES: [&str; 2] = ["matmul-bf16", "conv-bf16"];

const LANES: usize = Avx512::LANES;
const NR: usize = LANES * Avx512::TILE_VECTORS;

/// Exists only if the processor has the instructions.
#[derive(Clone, Copy)]
pub struct Bf16Dot {
    simd: Avx512,
    /// The bytes of an element of B before it is packed: `bf16`, or `f32` to be rounded.
    b_size: usize,
}

impl Bf16Dot {
    pub fn detect(unit: Unit, b_size: usize) -> Option<Self> {
        let Unit::Avx512(simd) = unit else { return None };
        let has_it = is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw");
        has_it.then_some(Self { simd, b_size })
    }
}

impl Microkernel for Bf16Dot {
    fn nr(&self) -> usize {
        NR
    }

    fn features(&self) -> Features {
        Features::ROUNDS_A | Features::FUSED_STORE
    }

    /// It has room for B as that comes, which is paired in place.
    fn panel_bytes(&self, k: usize, n: usize) -> usize {
        k.saturating_add(k % 2).saturating_mul(n.next_multiple_of(LANES) * self.b_size)
    }

    fn pack_b(&self, b: &BMatrix, panel: SpanMut<u8>) {
        let (k, width) = (b.layout.k(), b.columns.len().next_multiple_of(LANES));
        b.copy_to(panel, width);
        panel.slice(k * width * self.b_size..self.panel_bytes(k, width)).fill(0);
        // SAFETY: `self` proves the instructions.
        unsafe { pair_rows(*self, panel, [k.div_ceil(2), width], b.scales) };
    }

    fn pack_a(&self, a: &Im2col, _: SpanMut<u8>) {
        // SAFETY: as above.
        unsafe { round_rows(a) };
    }

    fn multiply(&self, tiles: &Tiles) {
        let [segment] = tiles.segments else { unreachable!("a packed row is one segment") };
        assert!(segment.start.is_multiple_of(2) && tiles.first_k.is_multiple_of(2));
        let (a, words) = (
            AMatrix { row_stride: tiles.a.row_stride / 2, ..tiles.a },
            segment.start / 2..segment.end.div_ceil(2),
        );
        let (segments, first_k) = (std::slice::from_ref(&words), tiles.first_k / 2);
        sgemm::multiply_with(*self, &Tiles { a, segments, first_k, ..*tiles });
    }
}

impl Multiplier for Bf16Dot {
    type Simd = Avx512;

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.simd
    }

    #[inline(never)]
    fn in_own_function(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx2,fma,avx512f,avx512bf16")]
        fn enabled(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` proves the instructions.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn add_product(self, a: F32x16, b: F32x16, sum: F32x16) -> F32x16 {
        // SAFETY: `self` proves the instruction, and any bits are pairs.
        unsafe {
            let (a, b) = (transmute::<__m512, __m512bh>(a.0), transmute::<__m512, __m512bh>(b.0));
            F32x16(_mm512_dpbf16_ps(sum.0, a, b))
        }
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn round_rows(a: &Im2col) {
    let reach = a.segments.iter().map(|segment| segment.end).max().unwrap_or(0);
    for row in 0..a.to.rows() {
        let (from, mut to) = (a.from.row::<f32>(row, reach), a.to.row(row).cast::<u16>());
        for segment in a.segments {
            round(from.slice(segment.clone()), to);
            to = to.skip(segment.len());
        }
        if a.k % 2 == 1 {
            to.set(0, 0);
        }
    }
}

/// Rounds `from` into the start of `to`.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn round(from: Span, to: SpanMut<u16>) {
    let (count, to) = (from.len(), to.part(0, from.len()).as_mut_ptr());
    let (from, whole) = (from.as_ptr(), count - count % (2 * LANES));
    // SAFETY: both have `count` elements, and the masks leave out what is past those.
    unsafe {
        let rounded = |low, high| transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high, low));
        for at in (0..whole).step_by(2 * LANES) {
            let (low, high) =
                (_mm512_loadu_ps(from.add(at)), _mm512_loadu_ps(from.add(at + LANES)));
            _mm512_storeu_si512(to.add(at).cast(), rounded(low, high));
        }
        if whole < count {
            let (mask, from) = (!(u32::MAX << (count - whole)), from.add(whole));
            let low = _mm512_maskz_loadu_ps(mask as u16, from);
            let high = _mm512_maskz_loadu_ps((mask >> LANES) as u16, from.wrapping_add(LANES));
            _mm512_mask_storeu_epi16(to.add(whole).cast(), mask, rounded(low, high));
        }
    }
}

/// Turns so many `pairs` of the rows of a `panel` into rows of words, with any `scales` folded in.
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn pair_rows(kernel: Bf16Dot, panel: SpanMut<u8>, [pairs, width]: [usize; 2], scales: &[f32]) {
    let Bf16Dot { simd, b_size } = kernel;
    let (rows, words) = (panel.matrix(2 * pairs, width * b_size), panel.cast::<[u16; 2 * LANES]>());
    let order: [u16; 2 * LANES] = std::array::from_fn(|at| (at / 2 + at % 2 * LANES) as u16);
    let (vectors, mut factors) = (width / LANES, [1.0; NR]);
    factors[..scales.len()].copy_from_slice(scales);
    for pair in 0..pairs {
        // The words take the place of the rows, so all are read first.
        let mut paired = [[0; 2 * LANES]; NR / LANES];
        for (vector, paired) in paired.iter_mut().enumerate().take(vectors) {
            let scale = simd.load(Span::of_slice(&factors), vector * LANES);
            let read = |row: usize| {
                let from = rows.row(row).part(vector * LANES * b_size, LANES * b_size).as_ptr();
                // SAFETY: the part has an element for each lane.
                let values = unsafe {
                    if b_size == 2 { simd.read_bf16(from) } else { simd.read(from.cast()) }
                };
                (values * scale).0
            };
            let halves = _mm512_cvtne2ps_pbh(read(2 * pair + 1), read(2 * pair));
            // SAFETY: all are 512 bits, and any bits will do.
            *paired = unsafe {
                let order = transmute::<[u16; 2 * LANES], __m512i>(order);
                let words = _mm512_permutexvar_epi16(order, transmute::<__m512bh, __m512i>(halves));
                transmute::<__m512i, [u16; 2 * LANES]>(words)
            };
        }
        for (vector, &paired) in paired.iter().enumerate().take(vectors) {
            words.set(pair * vectors + vector, paired);
        }
    }
}
