//! What Winograd's convolutions over lines and over planes share.

use std::ops::Range;

use crate::device::cpu::{
    blocks::{Blocks, balanced_pair},
    conv::problem::Problem,
    elementwise::FusedOps,
    gemm::{AMatrix, Start, Tiles, Upcoming, sgemm},
    simd::{Unit, Vector},
    span::{GridMut, Span, SpanMut},
};

/// The rough cycles to widen a vector of filters of so many `taps`, where that is needed.
pub fn widening_cycles(problem: &Problem, taps: usize) -> usize {
    if problem.weights.gemm.is_f32() { 0 } else { 2 * taps }
}

/// Blocks of tiles and of columns that keep `workers` busy. Cutting the tiles repeats the filter
/// transforms, and cutting the columns repeats the input transforms.
pub fn balanced(
    problem: &Problem,
    tiles: Blocks,
    workers: usize,
    prefers_tiles: bool,
) -> [Blocks; 2] {
    let columns = Blocks::about(problem.weights.n, 1, problem.weights.gemm.nr);
    balanced_pair([tiles, columns], prefers_tiles, problem.weights.groups, workers)
}

/// The GEMM of one point, over one chunk of K.
pub struct PointGemm<'a> {
    pub inputs: AMatrix<'a>,
    /// The chunk's part of a row of inputs.
    pub k: Range<usize>,
    /// Row-major, and as wide as the sums.
    pub filters: SpanMut<'a>,
    pub sums: GridMut<'a>,
    pub upcoming: [Upcoming; 2],
}

impl PointGemm<'_> {
    /// Adds it to the chunks before it. Summing each from zero keeps rounding errors small, which
    /// matters because the output transform magnifies them.
    #[inline]
    pub fn add_chunk(self, unit: Unit, chunk: usize) {
        let tiles = Tiles {
            a: self.inputs,
            segments: &[self.k],
            panel: self.filters.read_only().cast(),
            first_k: 0,
            start: Start::Zero,
            fused: FusedOps { addend: (chunk > 0).then_some(self.sums.read_only()), clamp: None },
            c: self.sums.cast(),
            scratch: Span::EMPTY,
            upcoming: self.upcoming,
        };
        sgemm::multiply(unit, &tiles);
    }
}

/// The sum of the squares of some of a tile's `results`. Summing them apart from the tile's total
/// keeps the chain of dependent instructions short.
#[inline(always)]
pub fn energy_of<V: Vector, const N: usize>(results: [V; N]) -> V {
    let mut squares = results[0] * results[0];
    for &result in &results[1..] {
        squares = result.mul_add(result, squares);
    }
    squares
}

/// Whether a tile of this `energy` has a result that is NaN, or beyond about 10¹⁹: its rounding error
/// would swamp its neighbours.
#[inline(always)]
pub fn is_wild(energy: impl Vector) -> bool {
    !energy.sum().is_finite()
}
