//! The innermost loop of the microkernels whose A and C are `f32`: tiles of sums in registers.

#![allow(clippy::needless_range_loop, reason = "indices make the shape of the tile plain")]

use std::ops::Range;

use crate::device::cpu::{
    blocks::{LINE, LINE_BYTES},
    elementwise::FusedOps,
    gemm::{
        lookahead::Upcoming,
        microkernel::{MR, Start, Tiles, tile_heights, with_height},
    },
    simd::{Simd, Vector},
    span::Grid,
};

/// How a row-major panel holds its weights.
pub trait Format: Send + Sync + 'static {
    /// The bytes of a weight.
    const SIZE: usize;
    /// Whether the panel starts with an `f32` scale for each column, and may be wider than C by
    /// whole vectors.
    const IS_SCALED: bool;
    /// What [`Self::read`] leaves out, for the scales to make up.
    const FACTOR: f32 = 1.0;

    /// # Safety
    ///
    /// A weight for each lane must be readable at `from`.
    unsafe fn read<S: Simd>(simd: S, from: *const u8) -> S::Vector;
}

/// The instruction that adds products to sums. It sees A and a panel as words of four bytes.
pub trait Multiplier: Copy {
    type Simd: Simd;

    fn simd(self) -> Self::Simd;

    /// As [`Simd::enter`], with the instruction too.
    fn in_own_function(self, work: impl FnOnce());

    fn add_product(
        self,
        a: VectorOf<Self>,
        b: VectorOf<Self>,
        sum: VectorOf<Self>,
    ) -> VectorOf<Self>;
}

type VectorOf<M> = <<M as Multiplier>::Simd as Simd>::Vector;

impl<S: Simd> Multiplier for S {
    type Simd = S;

    #[inline(always)]
    fn simd(self) -> S {
        self
    }

    #[inline(always)]
    fn in_own_function(self, work: impl FnOnce()) {
        self.enter(work);
    }

    #[inline(always)]
    fn add_product(self, a: S::Vector, b: S::Vector, sum: S::Vector) -> S::Vector {
        a.mul_add(b, sum)
    }
}

/// How far the tiles have come.
struct Progress {
    /// The first of the panel's rows that count.
    weights: *const u8,
    row: usize,
    /// Where the current line of A's rows starts, and the next row's number in it.
    line: usize,
    in_line: usize,
    /// For each of the two things to fetch, where it has come to and the bytes to move on by.
    fetches: [(*const u8, usize); 2],
    /// Whether tiles take turns between the two, rather than all fetching the first.
    alternates: bool,
}

/// Computes `tiles` from a panel that is so many `VECTORS` wide.
#[inline(always)]
pub fn multiply<S: Simd, F: Format, const VECTORS: usize>(
    multiplier: impl Multiplier<Simd = S>,
    tiles: &Tiles,
) {
    let (rows, width) = (tiles.c.rows(), VECTORS * S::LANES);
    if rows == 0 {
        return;
    }
    let scales = if F::IS_SCALED { width * size_of::<f32>() } else { 0 };
    let progress = &mut begin(tiles, width, scales, F::SIZE);
    assert!(F::IS_SCALED || tiles.c::<f32>().columns() > width - S::LANES);
    for (height, count) in tile_heights(rows) {
        if count > 0 {
            with_height!(height, |ROWS| multiplier.in_own_function(
                #[inline(always)]
                // SAFETY: `begin` has checked the sizes, and the heights add up to the rows of C.
                || unsafe { next_tiles::<S, F, ROWS, VECTORS>(multiplier, tiles, count, progress) },
            ));
        }
    }
}

/// Checks all that [`next_tiles`] relies on, for a panel of this `width` whose weights, each of
/// this `size`, come after so many bytes of `scales`.
#[inline(always)]
fn begin(tiles: &Tiles, width: usize, scales: usize, size: usize) -> Progress {
    let (a, c, k) = (tiles.a, tiles.c::<f32>().read_only(), tiles.k());
    let [rows, columns] = c.sizes();
    let reach = tiles.segments.iter().map(|segment| segment.end).max().unwrap_or(0);
    let last_line = if rows <= a.rows_per_line { 0 } else { (rows - 1) / a.rows_per_line };
    let last_row = last_line * a.line_stride + (rows.min(a.rows_per_line) - 1) * a.row_stride;
    assert!(k == 0 || last_row + reach <= a.elements.cast::<f32>().len());
    let matches_c = |grid: Grid| grid.sizes() == [rows, columns] && grid.has_dense_rows();
    assert!(columns <= width && tiles.fused.addend.is_none_or(matches_c));
    assert!(!matches!(tiles.start, Start::Bias(bias) if bias.cast::<f32>().len() < columns));
    let weights = tiles.panel.part(scales + tiles.first_k * width * size, k * width * size);

    let (alternates, count) = (tiles.upcoming[1].bytes > 0, rows.div_ceil(MR));
    let steps = (if alternates { count / 2 } else { count } * k).max(1);
    let fetch = |next: Upcoming| (next.start, next.bytes.div_ceil(steps).min(LINE_BYTES));
    let (weights, fetches) = (weights.as_ptr(), tiles.upcoming.map(fetch));
    Progress { weights, row: 0, line: 0, in_line: 0, fetches, alternates }
}

/// Computes the next `count` tiles.
///
/// # Safety
///
/// The checks of [`multiply`] must have passed, and C must have that many more rows.
#[inline(always)]
unsafe fn next_tiles<S: Simd, F: Format, const ROWS: usize, const VECTORS: usize>(
    multiplier: impl Multiplier<Simd = S>,
    tiles: &Tiles,
    count: usize,
    progress: &mut Progress,
) {
    let (simd, a, columns) = (multiplier.simd(), &tiles.a, tiles.c.columns() / size_of::<f32>());
    let in_last = columns.wrapping_sub((VECTORS - 1) * S::LANES);
    let lanes = |vector: usize| if vector + 1 < VECTORS { S::LANES } else { in_last };
    for _ in 0..count {
        let first_row = progress.row;
        let in_c = |c: (*mut u8, isize), row: usize, vector: usize| {
            let row = c.0.wrapping_offset((first_row + row) as isize * c.1);
            row.cast::<f32>().wrapping_add(vector * S::LANES)
        };
        let in_addend = |addend: Grid, row: usize, vector: usize| {
            let row =
                addend.as_ptr().wrapping_offset((first_row + row) as isize * addend.row_stride());
            row.wrapping_add(vector * S::LANES)
        };
        let c = || (tiles.c.as_mut_ptr(), tiles.c.row_stride());
        let mut rows = [a.elements.as_ptr().cast::<f32>(); ROWS];
        for start in &mut rows {
            *start = start.wrapping_add(progress.line + progress.in_line * a.row_stride);
            progress.in_line += 1;
            if progress.in_line == a.rows_per_line {
                (progress.line, progress.in_line) = (progress.line + a.line_stride, 0);
            }
        }
        progress.row += ROWS;
        // The next tile's rows are too far apart for the processor to foresee.
        for row in ROWS..2 * ROWS {
            for vector in (0..VECTORS).step_by(LINE / S::LANES) {
                simd.prefetch(in_c(c(), row, vector).cast());
                if let Some(addend) = tiles.fused.addend {
                    simd.prefetch(in_addend(addend, row, vector).cast());
                }
            }
        }

        // SAFETY: every row of A, the panel, and each grid's `lanes` were found to be in bounds.
        unsafe {
            let mut sums = [[simd.zero(); VECTORS]; ROWS];
            match tiles.start {
                Start::Bias(bias) if !F::IS_SCALED => {
                    for vector in 0..VECTORS {
                        let bias = bias.as_ptr().cast::<f32>().add(vector * S::LANES);
                        let bias = simd.read_up_to(bias, lanes(vector));
                        for row in 0..ROWS {
                            sums[row][vector] = bias;
                        }
                    }
                }
                Start::Output if !F::IS_SCALED => {
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            sums[row][vector] =
                                simd.read_up_to(in_c(c(), row, vector), lanes(vector));
                        }
                    }
                }
                _ => {}
            }

            // Unrolling this loop gains nothing, and can make the compiler spill the sums.
            let (mut weights, (mut upcoming, rate)) = (progress.weights, progress.fetches[0]);
            for segment in tiles.segments {
                for at in segment.start..segment.end {
                    let mut factors = [simd.zero(); VECTORS];
                    for vector in 0..VECTORS {
                        factors[vector] = F::read(simd, weights.add(vector * S::LANES * F::SIZE));
                    }
                    for row in 0..ROWS {
                        let element = simd.splat(rows[row].add(at).read_unaligned());
                        for vector in 0..VECTORS {
                            sums[row][vector] =
                                multiplier.add_product(element, factors[vector], sums[row][vector]);
                        }
                    }
                    simd.prefetch(upcoming);
                    weights = weights.add(VECTORS * S::LANES * F::SIZE);
                    upcoming = upcoming.wrapping_add(rate);
                }
            }
            let (used, other) = ((upcoming, rate), progress.fetches[1]);
            progress.fetches = if progress.alternates { [other, used] } else { [used, other] };

            if F::IS_SCALED {
                let mut by_vector = [[simd.zero(); MR]; VECTORS];
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        by_vector[vector][row] = sums[row][vector];
                    }
                }
                store_scaled(simd, tiles, first_row..first_row + ROWS, &by_vector);
                continue;
            }
            if let Some(addend) = tiles.fused.addend {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        let addend = simd.read_up_to(in_addend(addend, row, vector), lanes(vector));
                        sums[row][vector] = sums[row][vector] + addend;
                    }
                }
            }
            if let Some([floor, ceiling]) = tiles.fused.clamp {
                let (floor, ceiling) = (simd.splat(floor), simd.splat(ceiling));
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] = sums[row][vector].at_least(floor).at_most(ceiling);
                    }
                }
            }
            let c = c();
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector].write_up_to(in_c(c, row, vector), lanes(vector));
                }
            }
        }
    }
}

/// Scales a tile's sums, adds their start and stores them. One copy serves all formats and heights,
/// which keeps the library small.
#[inline(always)]
fn store_scaled<S: Simd>(simd: S, tiles: &Tiles, rows: Range<usize>, sums: &[[S::Vector; MR]]) {
    simd.enter(
        #[inline(always)]
        || {
            let addend = tiles.fused.addend.map(|addend| addend.slice_rows(rows.clone()));
            let (fused, c) =
                (FusedOps { addend, ..tiles.fused }, tiles.c::<f32>().slice_rows(rows));
            for (vector, &(mut sums)) in sums.iter().enumerate() {
                let column = vector * S::LANES;
                let scale = simd.load(tiles.panel.cast(), column);
                let mut start = match tiles.start {
                    Start::Bias(bias) => simd.load(bias.cast(), column),
                    _ => simd.zero(),
                };
                for row in 0..MR {
                    if matches!(tiles.start, Start::Output) && row < c.rows() {
                        start = simd.load(c.row(row), column);
                    }
                    sums[row] = sums[row].mul_add(scale, start);
                }
                fused.store(simd, sums, c, 0, column);
            }
        },
    );
}
