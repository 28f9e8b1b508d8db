//! `f32` by `f32`. A panel is row-major, with the scales folded in, and only as wide as its columns
//! need in whole vectors.

use pumice_core::tensor::DType::F32;

use super::float_tiles::{self, Format, Multiplier};
use crate::device::cpu::{
    gemm::{
        microkernel::{Family, Features, GemmTypes, Microkernel, Tiles},
        operands::BMatrix,
    },
    simd::{Simd, Unit, vectorized, with_simd},
    span::{GridMut, Span, SpanMut},
};

pub const FAMILY: Family = Family {
    types: &[GemmTypes::all(F32)],
    profile_names: ["matmul", "conv"],
    new: |unit, _| Some(Box::new(Sgemm(unit))),
};

struct Sgemm(Unit);

impl Microkernel for Sgemm {
    fn nr(&self) -> usize {
        self.0.panel_width()
    }

    fn features(&self) -> Features {
        Features::A_IN_PLACE | Features::FUSED_STORE | Features::ROW_MAJOR_PANELS
    }

    fn panel_bytes(&self, k: usize, n: usize) -> usize {
        k.saturating_mul(n.next_multiple_of(self.0.lanes()) * size_of::<f32>())
    }

    fn pack_b(&self, b: &BMatrix, panel: SpanMut<u8>) {
        let width = b.columns.len().next_multiple_of(self.0.lanes());
        b.copy_to(panel, width);
        fold_scales(b, panel.cast().matrix(b.layout.k(), width));
    }

    fn multiply(&self, tiles: &Tiles) {
        multiply(self.0, tiles);
    }
}

/// Multiplies the columns of a `panel` by the scales of `b`.
pub fn fold_scales(b: &BMatrix, panel: GridMut) {
    if b.scales.iter().all(|&scale| scale == 1.0) {
        return;
    }
    vectorized!(b.unit, |simd| for row in 0..panel.rows() {
        let row = panel.row(row).part(0, b.scales.len());
        simd.sweep(
            [row.read_only(), Span::of_slice(b.scales)],
            0.0,
            row,
            #[inline(always)]
            |[x, scale]| x * scale,
        );
    });
}

struct Plain;

impl Format for Plain {
    const SIZE: usize = size_of::<f32>();
    const IS_SCALED: bool = false;

    #[inline(always)]
    unsafe fn read<S: Simd>(simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller vouches for the memory.
        unsafe { simd.read(from.cast()) }
    }
}

/// For a kernel that makes its own panels.
pub fn multiply(unit: Unit, tiles: &Tiles) {
    with_simd!(unit, |simd| multiply_with(simd, tiles));
}

/// For any words that a `multiplier` takes.
#[inline(always)]
pub fn multiply_with<S: Simd>(multiplier: impl Multiplier<Simd = S>, tiles: &Tiles) {
    match tiles.c::<f32>().columns().div_ceil(S::LANES) {
        0 => {}
        1 => float_tiles::multiply::<S, Plain, 1>(multiplier, tiles),
        2 => float_tiles::multiply::<S, Plain, 2>(multiplier, tiles),
        3 if const { S::TILE_VECTORS >= 3 } => {
            float_tiles::multiply::<S, Plain, 3>(multiplier, tiles)
        }
        4 if const { S::TILE_VECTORS >= 4 } => {
            float_tiles::multiply::<S, Plain, 4>(multiplier, tiles)
        }
        _ => unreachable!("a panel is no wider than a tile"),
    }
}
