//! AVX-512F: thirty-two registers of sixteen lanes.

use std::arch::x86_64::*;

use bytemuck::Pod;

use super::{
    avx2::Avx2,
    vector::{E4M3_FIELDS, Simd, Vector, memory_methods, operators, register_methods},
};
use crate::device::cpu::span::{Grid, GridMut};

#[derive(Clone, Copy)]
pub struct Avx512(Avx2);

#[derive(Clone, Copy)]
pub struct F32x16(pub __m512);

impl Avx512 {
    pub fn detect() -> Option<Self> {
        Avx2::detect().filter(|_| is_x86_feature_detected!("avx512f")).map(Self)
    }

    #[inline(always)]
    pub fn avx2(self) -> Avx2 {
        self.0
    }
}

/// The mask of the first `count` lanes, which are fewer than sixteen.
#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    (1 << count) - 1
}

impl Simd for Avx512 {
    type Vector = F32x16;
    const TILE_VECTORS: usize = 4;

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,avx512f")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the token proves the instruction set.
        unsafe { enabled(work) }
    }

    register_methods! {
        fn splat(self, value: f32) -> F32x16 = F32x16(_mm512_set1_ps(value));
        fn splat_bits(self, bits: u64) -> F32x16 =
            F32x16(_mm512_castpd_ps(_mm512_set1_pd(f64::from_bits(bits))));
    }

    memory_methods! {
        fn read(self, from: *const f32) -> F32x16 = F32x16(_mm512_loadu_ps(from));
        fn read_masked(self, from: *const f32, count: usize) -> F32x16 =
            F32x16(_mm512_maskz_loadu_ps(first_lanes(count), from));
        fn read_integers(self, from: *const i32) -> F32x16 =
            F32x16(_mm512_cvtepi32_ps(_mm512_loadu_si512(from.cast())));
        fn read_bytes(self, from: *const u8, are_signed: bool) -> F32x16 = {
            let x = _mm_loadu_si128(from.cast());
            let x = if are_signed { _mm512_cvtepi8_epi32(x) } else { _mm512_cvtepu8_epi32(x) };
            F32x16(_mm512_cvtepi32_ps(x))
        };
        fn read_f16(self, from: *const u8) -> F32x16 =
            F32x16(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        fn read_bf16(self, from: *const u8) -> F32x16 = {
            let extended = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
            F32x16(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(extended)))
        };
        fn read_e4m3(self, from: *const u8) -> F32x16 = {
            let shifted = _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())));
            F32x16(_mm512_cvtph_ps(_mm256_and_si256(shifted, _mm256_set1_epi16(E4M3_FIELDS))))
        };
        fn write_saturated(self, vectors: [F32x16; 4], offset: u8, to: *mut u8, flip: u8) -> () = {
            for (at, vector) in vectors.into_iter().enumerate() {
                let sums = _mm512_add_epi32(_mm512_cvtps_epi32(vector.0), _mm512_set1_epi32(offset.into()));
                let bytes = _mm512_cvtusepi32_epi8(_mm512_max_epi32(sums, _mm512_setzero_si512()));
                let bytes = _mm_xor_si128(bytes, _mm_set1_epi8(flip as i8));
                _mm_storeu_si128(to.add(at * Self::LANES).cast(), bytes);
            }
        };
        fn write_bytes(self, vectors: [F32x16; 4], offset: u8, to: *mut u8) -> () = {
            for (at, vector) in vectors.into_iter().enumerate() {
                let bytes = _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(vector.0));
                let bytes = _mm_add_epi8(bytes, _mm_set1_epi8(offset as i8));
                _mm_storeu_si128(to.add(at * Self::LANES).cast(), bytes);
            }
        };
    }

    #[inline(always)]
    fn transpose_8x8(self, from: Grid, to: GridMut) {
        self.0.transpose_8x8(from, to);
    }

    #[inline(always)]
    fn transpose_16_bytes<T: Pod>(self, from: Grid<T>, to: GridMut<T>) {
        self.0.transpose_16_bytes(from, to);
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        self.0.prefetch(address);
    }
}

operators!(F32x16:
    Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps
);

impl Vector for F32x16 {
    type Mask = __mmask16;
    const LANES: usize = 16;

    register_methods! {
        fn mul_add(self, factor: Self, addend: Self) -> Self =
            Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn mul_add_f64(self, factor: Self, addend: Self) -> Self = {
            let (a, b) = (_mm512_castps_pd(self.0), _mm512_castps_pd(factor.0));
            Self(_mm512_castpd_ps(_mm512_fmadd_pd(a, b, _mm512_castps_pd(addend.0))))
        };
        fn mul_add_i32(self, factor: Self, addend: Self) -> Self = {
            let low = _mm512_mullo_epi32(_mm512_castps_si512(self.0), _mm512_castps_si512(factor.0));
            Self(_mm512_castsi512_ps(_mm512_add_epi32(low, _mm512_castps_si512(addend.0))))
        };
        fn mul_add_i64(self, factor: Self, addend: Self) -> Self = {
            let low = _mm512_mullox_epi64(_mm512_castps_si512(self.0), _mm512_castps_si512(factor.0));
            Self(_mm512_castsi512_ps(_mm512_add_epi64(low, _mm512_castps_si512(addend.0))))
        };
        // These two instructions give their second operand where either is NaN.
        fn at_least(self, floor: Self) -> Self = Self(_mm512_max_ps(floor.0, self.0));
        fn at_most(self, ceiling: Self) -> Self = Self(_mm512_min_ps(ceiling.0, self.0));
        fn abs(self) -> Self = Self(_mm512_abs_ps(self.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn floor(self) -> Self =
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0));
        fn ceil(self) -> Self =
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0));
        fn round(self) -> Self =
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0));
        fn less(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn less_or_equal(self, other: Self) -> __mmask16 =
            _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __mmask16 =
            _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn or_else(self, mask: __mmask16, other: Self) -> Self =
            Self(_mm512_mask_blend_ps(mask, other.0, self.0));
        fn scaled(self, power: Self) -> Self = Self(_mm512_scalef_ps(self.0, power.0));
        fn power_of_two(self) -> Self = {
            let biased = _mm512_add_epi32(_mm512_cvtps_epi32(self.0), _mm512_set1_epi32(127));
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(biased)))
        };
        fn decompose(self) -> (Self, Self) = (
            Self(_mm512_getexp_ps(self.0)),
            Self(_mm512_getmant_ps::<_MM_MANT_NORM_1_2, _MM_MANT_SIGN_ZERO>(self.0)),
        );
        fn shifted_right(self, distance: Self) -> Self = {
            let (bits, distance) = (_mm512_castps_si512(self.0), _mm512_castps_si512(distance.0));
            Self(_mm512_castsi512_ps(_mm512_srlv_epi32(bits, distance)))
        };
        fn masked_integers(self, mask: Self) -> Self = {
            let (bits, mask) = (_mm512_castps_si512(self.0), _mm512_castps_si512(mask.0));
            Self(_mm512_cvtepi32_ps(_mm512_and_si512(bits, mask)))
        };
        fn look_up(self, table: &[f32; 16]) -> Self =
            Self(_mm512_permutexvar_ps(_mm512_castps_si512(self.0), _mm512_loadu_ps(table.as_ptr())));
        fn look_up_among_four(self, table: [f32; 4]) -> Self =
            Self(_mm512_permutevar_ps(_mm512_broadcast_f32x4(bytemuck::cast(table)), _mm512_castps_si512(self.0)));
        fn added_to_integers(self, integers: Self) -> Self = {
            let sums = _mm512_add_epi32(_mm512_cvtps_epi32(self.0), _mm512_castps_si512(integers.0));
            Self(_mm512_castsi512_ps(sums))
        };
        fn sum(self) -> f32 = _mm512_reduce_add_ps(self.0);
        fn largest(self) -> f32 = _mm512_reduce_max_ps(self.0);
    }

    memory_methods! {
        fn write(self, to: *mut f32) -> () = _mm512_storeu_ps(to, self.0);
        fn write_f16(self, to: *mut u8) -> () =
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        fn write_masked(self, to: *mut f32, count: usize) -> () =
            _mm512_mask_storeu_ps(to, first_lanes(count), self.0);
    }
}
