//! What a microkernel is given, and what it must do. `docs/internals/cpu.md` shows how to write one.

use std::ops::Range;

use bitflags::bitflags;
use bytemuck::Pod;
use pumice_core::tensor::DType;

use super::{
    lookahead::Upcoming,
    operands::{AMatrix, BMatrix, Im2col},
};
use crate::device::cpu::{
    blocks::LINE,
    elementwise::FusedOps,
    simd::Unit,
    span::{Grid, GridMut, Span, SpanMut},
};

/// The most rows of a tile of sums that stays in registers. Blocks have whole tiles where they can.
pub const MR: usize = 6;

/// The most bytes of a row of A, if that is read in place, that are summed before the tile is stored.
/// A panel's part and a block of rows then fit the second-level cache together.
pub const KC_BYTES: usize = 4096;

/// The element types of a GEMM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GemmTypes {
    /// The left operand.
    pub a: DType,
    /// The right operand, before it is packed.
    pub b: DType,
    /// The sums, before the epilogue.
    pub c: DType,
}

impl GemmTypes {
    /// With one type throughout.
    pub const fn all(dtype: DType) -> Self {
        Self { a: dtype, b: dtype, c: dtype }
    }
}

/// What each file in the table of microkernels defines, as its `FAMILY`.
pub struct Family {
    /// All that it serves.
    pub types: &'static [GemmTypes],
    /// The names in profiles of a matrix product and of a convolution.
    pub profile_names: [&'static str; 2],
    /// The microkernel for some of its `types`, unless it has none for this instruction set.
    pub new: fn(Unit, GemmTypes) -> Option<Box<dyn Microkernel>>,
}

bitflags! {
    /// What a microkernel takes on itself, and so spares the driver.
    #[derive(Clone, Copy)]
    pub struct Features: u8 {
        /// It reads A where that is, through [`Tiles::segments`], a block of K at a time. Otherwise
        /// A is packed for it, and one call covers all of K.
        const A_IN_PLACE = 1;
        /// It has [`Microkernel::widen`], so Winograd's convolutions can use its panels.
        const WIDENS = 1 << 3;
        /// Its sums are `f32`, and go straight to the output. It applies [`BMatrix::scales`] and
        /// [`Tiles::fused`], and C has only the columns that exist. Otherwise C has NR columns, and
        /// its rows are [`STAGED_COLUMNS`](crate::device::cpu::elementwise::STAGED_COLUMNS) apart.
        const FUSED_STORE = 1 << 1;
        /// A panel is a row-major matrix and nothing else, so windows can be unfolded straight into it.
        const ROW_MAJOR_PANELS = 1 << 2;
        /// Its panels cannot take [`BMatrix::scales`] after all, which must then be empty.
        const UNSCALED = 1 << 4;
        /// It packs an A of `f32` as `bf16`, and reads that a block of K at a time.
        const ROUNDS_A = 1 << 5;
    }
}

/// The innermost loop of a GEMM for some [`GemmTypes`], with the packed forms that it reads.
///
/// The driver never looks inside a panel or the scratch. So a panel may hold whatever goes with its
/// weights, such as their totals, or nibbles with a scale for each block of K.
pub trait Microkernel: Send + Sync {
    /// The columns of a panel: at most 64.
    fn nr(&self) -> usize;

    /// The size of a panel of `k` rows, and of `n` columns up to NR.
    fn panel_bytes(&self, k: usize, n: usize) -> usize;

    /// Computes all of `tiles`.
    fn multiply(&self, tiles: &Tiles);

    fn features(&self) -> Features {
        Features::empty()
    }

    /// Fills a `panel` from up to NR columns. By default that is row-major, K by NR.
    fn pack_b(&self, b: &BMatrix, panel: SpanMut<u8>) {
        b.copy_to(panel, self.nr());
    }

    /// The room that it wants beside a packed block of A, as [`Tiles::scratch`].
    fn scratch_bytes(&self, _m: usize, _k: usize) -> usize {
        0
    }

    /// Packs a block of A, once for all panels. By default that is as [`Tiles::a`] reads it.
    fn pack_a(&self, a: &Im2col, _scratch: SpanMut<u8>) {
        a.gather(0);
    }

    /// Fills a grid of whole vectors with the `f32` that the first columns of a panel stand for.
    fn widen(&self, _panel: Span<u8>, _to: GridMut) {}
}

/// What sums start from.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Zero,
    /// A value of C's type for each column.
    Bias(Span<'a, u8>),
    /// What C holds, from the blocks of K before. Only where there are several.
    Output,
}

/// One call of a microkernel: `C = start + A · B`, for one panel and any number of rows.
pub struct Tiles<'a> {
    pub a: AMatrix<'a>,
    /// The elements of a row of A that count, relative to its start.
    pub segments: &'a [Range<usize>],
    pub panel: Span<'a, u8>,
    /// The panel's row that meets the first of those elements.
    pub first_k: usize,
    pub start: Start<'a>,
    pub fused: FusedOps<'a>,
    /// Has dense rows, and gives the number of them.
    pub c: GridMut<'a, u8>,
    /// As [`Microkernel::pack_a`] left it.
    pub scratch: SpanMut<'a, u8>,
    /// What may be fetched into the cache meanwhile.
    pub upcoming: [Upcoming; 2],
}

impl<'a> Tiles<'a> {
    /// The elements of a row of A that count.
    #[inline(always)]
    pub fn k(&self) -> usize {
        self.segments.iter().map(Range::len).sum()
    }

    /// A as it was packed: M by K, with dense rows.
    #[inline(always)]
    pub fn a<T: Pod>(&self) -> Grid<'a, T> {
        let strides = [self.a.row_stride as isize, 1];
        self.a.elements.cast().grid(0, [self.c.rows(), self.k()], strides)
    }

    /// The sums.
    #[inline(always)]
    pub fn c<T: Pod>(&self) -> GridMut<'a, T> {
        self.c.cast()
    }

    /// What a sum starts from.
    #[inline(always)]
    pub fn start<T: Pod>(&self, row: usize, column: usize) -> T {
        match self.start {
            Start::Zero => T::zeroed(),
            Start::Bias(bias) => bias.cast().get(column),
            Start::Output => self.c().get(row, column),
        }
    }
}

/// So many `rows` as tiles of at most [`MR`], of two heights with the number of tiles of each. They
/// are shared out evenly, as a tile of few rows cannot keep the multipliers busy.
#[inline(always)]
pub fn tile_heights(rows: usize) -> [(usize, usize); 2] {
    let tiles = rows.div_ceil(MR).max(1);
    let (height, taller) = (rows / tiles, rows % tiles);
    [(height + 1, taller), (height, tiles - taller)]
}

/// The rows of each of the tiles of [`tile_heights`].
#[inline(always)]
pub fn row_tiles(rows: usize) -> impl Iterator<Item = Range<usize>> {
    let [(_, taller), (height, others)] = tile_heights(rows);
    let start = move |tile: usize| tile * height + tile.min(taller);
    (0..taller + others).map(move |tile| start(tile)..start(tile + 1))
}

/// The rough cycles of one call of a microkernel.
#[inline]
pub fn tile_cycles(rows: usize, k: usize) -> usize {
    2 * (rows + MR) * (k + LINE)
}

/// Evaluates `$body` with a `$height` from 1 to [`MR`] as the constant `$rows`.
macro_rules! with_height {
    ($height:expr, |$rows:ident| $body:expr) => {
        $crate::device::cpu::blocks::with_constant!($height, [1, 2, 3, 4, 5, 6], |$rows| $body)
    };
}
pub(super) use with_height;
