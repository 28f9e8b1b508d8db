//! Block-quantised weights by inputs that are rounded to `i8`, with a scale for each of the same blocks.
//!
//! A *run* is 16 or 32 elements of K, whose products are summed as integers and then scaled. A *step*
//! is four of them: one field from each byte of a word. Those are no neighbours in K, so the inputs
//! are packed in the order of the fields. A packed run of a row is its bytes, their scale, and minus
//! the sum of what they stand for, which the zero points multiply.

#![cfg(target_arch = "x86_64")]
#![allow(clippy::needless_range_loop, reason = "indices keep a tile in registers")]

use std::{
    arch::{asm, x86_64::*},
    hint::black_box,
    ops::Range,
};

use super::block_format::{BlockFormat, LONGEST_RUN, Panel};
use crate::device::cpu::{
    blocks::{LINE_BYTES, pieces},
    gemm::{
        microkernel::{Features, Microkernel, Start, Tiles},
        operands::Im2col,
    },
    simd::{Avx2, Avx512, Simd, Unit, Vector, memory_methods, register_methods},
    span::{Span, SpanMut},
};

pub const PROFILE_NAMES: [&str; 2] = ["matmul-quantized-int8", "conv-quantized-int8"];

/// The rows of a tile, where there are enough.
const TILE_ROWS: usize = 4;
/// The inputs that are rounded at a time, and the shortest run.
const CHUNK: usize = 16;
/// The bytes of a packed run after its inputs.
const RUN_TAIL: usize = 2 * size_of::<f32>();
/// How far beyond the words that it reads a single row asks for memory.
const FETCH_BYTES: usize = 3 << 10;
/// The least magnitude that a block's scale is taken from, so that its inverse is finite.
const LEAST_PEAK: f32 = 1e-30;

/// Computes some rows of some [`Tiles`]: one at a time, or [`TILE_ROWS`].
type Tile = unsafe fn(&BlockInt8, &Tiles, Range<usize>);

pub struct BlockInt8 {
    format: BlockFormat,
    run: usize,
    /// The bytes of a panel for each run.
    run_bytes: usize,
    /// For one row, and for several.
    tiles: [Tile; 2],
}

impl BlockInt8 {
    pub fn new(format: BlockFormat) -> Self {
        fn of_run<const BITS: usize, const RUN: usize>(unit: Unit) -> [Tile; 2] {
            match unit {
                Unit::Avx512(_) if is_x86_feature_detected!("avx512vnni") => {
                    [vnni_tile::<BITS, RUN, 1>, vnni_tile::<BITS, RUN, TILE_ROWS>]
                }
                _ => [avx2_tile::<BITS, RUN, 1>, avx2_tile::<BITS, RUN, TILE_ROWS>],
            }
        }
        let is_long = format.block.is_multiple_of(LONGEST_RUN);
        let tiles = match (format.bits, is_long) {
            (2, false) => of_run::<2, CHUNK>,
            (2, true) => of_run::<2, LONGEST_RUN>,
            (4, false) => of_run::<4, CHUNK>,
            (4, true) => of_run::<4, LONGEST_RUN>,
            (_, false) => of_run::<8, CHUNK>,
            (_, true) => of_run::<8, LONGEST_RUN>,
        };
        let run = if is_long { LONGEST_RUN } else { CHUNK };
        let run_bytes = format.panel_bytes().div_ceil(format.k.div_ceil(run));
        Self { format, run, run_bytes, tiles: tiles(format.unit) }
    }

    #[target_feature(enable = "avx2,fma")]
    fn round_row(&self, simd: Avx2, inputs: Span, to: SpanMut<u8>) {
        let fields = 8 / self.format.bits;
        let source = |at: usize| at / (4 * fields) * 4 * fields + at % 4 * fields + at / 4 % fields;
        let order: __m128i =
            bytemuck::cast::<[u8; CHUNK], _>(std::array::from_fn(|at| source(at) as u8));
        let mut to = to;
        for block in pieces(0..inputs.len(), self.format.block).map(|block| inputs.slice(block)) {
            // `poison` stays zero unless an input is not finite, and then spoils the whole row.
            let (mut peak, mut poison) = (simd.splat(LEAST_PEAK), simd.zero());
            for at in (0..block.len()).step_by(Avx2::LANES) {
                let x = simd.load(block, at);
                (peak, poison) = (peak.at_least(x.abs()), x.mul_add(simd.zero(), poison));
            }
            let peak = peak.largest();
            let (scale, inverse) = (peak / 127.0 + poison.sum(), simd.splat(127.0 / peak));
            for start in (0..block.len()).step_by(self.run) {
                let (run, mut total);
                ((run, to), total) = (to.split(self.run + RUN_TAIL), simd.zero());
                for chunk in 0..self.run / CHUNK {
                    let mut rounded = [0.0; CHUNK];
                    for at in [0, Avx2::LANES] {
                        let steps =
                            (simd.load(block, start + chunk * CHUNK + at) * inverse).round();
                        steps.store(Span::of_mut_slice(&mut rounded), at);
                        total = total + steps;
                    }
                    let [low, high] = bytemuck::cast::<_, [__m256; 2]>(rounded);
                    let pairs =
                        _mm256_packs_epi32(_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high));
                    let pairs = _mm256_permute4x64_epi64::<0b11_01_10_00>(pairs);
                    let bytes = _mm_packs_epi16(
                        _mm256_castsi256_si128(pairs),
                        _mm256_extracti128_si256::<1>(pairs),
                    );
                    run.cast().set(chunk, _mm_shuffle_epi8(bytes, order));
                }
                run.skip(self.run).cast().set(0, [scale, -scale * total.sum()]);
            }
        }
    }
}

impl Microkernel for BlockInt8 {
    fn nr(&self) -> usize {
        self.format.nr()
    }

    fn features(&self) -> Features {
        self.format.features()
    }

    fn panel_bytes(&self, _: usize, _: usize) -> usize {
        self.format.panel_bytes()
    }

    fn pack_a(&self, a: &Im2col, _: SpanMut<u8>) {
        for row in 0..a.to.rows() {
            // SAFETY: every unit has AVX2.
            unsafe { self.round_row(self.format.unit.avx2(), a.from.row(row, a.k), a.to.row(row)) };
        }
    }

    fn multiply(&self, tiles: &Tiles) {
        let rows = tiles.c.rows();
        let tiled = if rows % TILE_ROWS > 2 { rows } else { rows - rows % TILE_ROWS };
        for (tile, rows) in
            self.tiles.iter().zip([tiled..rows, 0..tiled]).filter(|it| !it.1.is_empty())
        {
            // SAFETY: `new` has found the instructions.
            unsafe { tile(self, tiles, rows) };
        }
    }
}

/// Sums of products of unsigned and signed bytes, four to a column.
trait DotProduct: Simd {
    type Integers: Copy;
    /// Whether a weight may have all eight bits. Otherwise the sums of a run of nibbles just fit.
    const TAKES_BYTES: bool;

    unsafe fn read_words(self, from: *const u8) -> Self::Integers;
    fn splat_word(self, word: i32) -> Self::Integers;
    /// The fields that start so many bits up in each byte, under this `mask`.
    fn fields(self, words: Self::Integers, shift: usize, mask: Self::Integers) -> Self::Integers;
    /// Adds a step to `sums`, unless it is the first.
    fn step(
        self,
        sums: Option<Self::Integers>,
        weights: Self::Integers,
        inputs: Self::Integers,
    ) -> Self::Integers;
    /// The sum of each column, times a small `factor`.
    fn total(self, sums: Self::Integers, factor: i16) -> Self::Vector;
}

impl DotProduct for Avx2 {
    type Integers = __m256i;
    const TAKES_BYTES: bool = false;

    memory_methods! {
        fn read_words(self, from: *const u8) -> __m256i = _mm256_loadu_si256(from.cast());
    }

    register_methods! {
        fn splat_word(self, word: i32) -> __m256i = _mm256_set1_epi32(word);
        fn fields(self, words: __m256i, shift: usize, mask: __m256i) -> __m256i =
            _mm256_and_si256(_mm256_srl_epi32(words, _mm_cvtsi32_si128(shift as i32)), mask);
        fn step(self, sums: Option<__m256i>, weights: __m256i, inputs: __m256i) -> __m256i = {
            let products = _mm256_maddubs_epi16(weights, inputs);
            match sums {
                Some(sums) => in_order(_mm256_add_epi16(sums, products)),
                None => products,
            }
        };
        fn total(self, sums: __m256i, factor: i16) -> Self::Vector = {
            let sums = _mm256_madd_epi16(sums, _mm256_set1_epi16(factor));
            self.read_integers((&raw const sums).cast())
        };
    }
}

/// Keeps the compiler from regrouping a chain of additions, for which it lacks the registers.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(mut sums: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

/// Only [`vnni_tile`] uses it, which has the instructions.
impl DotProduct for Avx512 {
    type Integers = __m512i;
    const TAKES_BYTES: bool = true;

    memory_methods! {
        fn read_words(self, from: *const u8) -> __m512i = _mm512_loadu_si512(from.cast());
    }

    register_methods! {
        fn splat_word(self, word: i32) -> __m512i = _mm512_set1_epi32(word);
        fn fields(self, words: __m512i, shift: usize, mask: __m512i) -> __m512i =
            _mm512_and_si512(_mm512_srl_epi32(words, _mm_cvtsi32_si128(shift as i32)), mask);
        fn step(self, sums: Option<__m512i>, weights: __m512i, inputs: __m512i) -> __m512i =
            _mm512_dpbusd_epi32(sums.unwrap_or(_mm512_setzero_si512()), weights, inputs);
        fn total(self, sums: __m512i, _factor: i16) -> Self::Vector =
            self.read_integers((&raw const sums).cast());
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn avx2_tile<const BITS: usize, const RUN: usize, const ROWS: usize>(
    kernel: &BlockInt8,
    tiles: &Tiles,
    rows: Range<usize>,
) {
    for column in (0..tiles.c::<f32>().columns()).step_by(2 * Avx2::LANES) {
        multiply::<_, BITS, RUN, ROWS, 2>(
            kernel.format.unit.avx2(),
            kernel,
            tiles,
            rows.clone(),
            column,
        );
    }
}

#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512vnni")]
fn vnni_tile<const BITS: usize, const RUN: usize, const ROWS: usize>(
    kernel: &BlockInt8,
    tiles: &Tiles,
    rows: Range<usize>,
) {
    if let Unit::Avx512(simd) = kernel.format.unit {
        multiply::<_, BITS, RUN, ROWS, 4>(simd, kernel, tiles, rows, 0);
    }
}

/// Repeats `$body` with each number below `$count`, which is at most 8, as the constant `$each`.
macro_rules! unrolled {
    ($each:ident in 0..$count:expr, $body:block) => {
        unrolled!($each, $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($each:ident, $count:expr, $body:block, $($number:literal)+) => {$({
        const $each: usize = $number;
        if $each < $count $body
    })+};
}

/// Computes these `rows`, in tiles of so many `ROWS` and `VECTORS` from `column` on.
#[inline(always)]
fn multiply<
    S: DotProduct,
    const BITS: usize,
    const RUN: usize,
    const ROWS: usize,
    const VECTORS: usize,
>(
    simd: S,
    BlockInt8 { format, run_bytes, .. }: &BlockInt8,
    tiles: &Tiles,
    rows: Range<usize>,
    column: usize,
) {
    let Panel { words, parameters } = format.split(tiles.panel);
    let (nr, runs, runs_in_block) = (words.columns(), format.k.div_ceil(RUN), format.block / RUN);
    assert!(column + VECTORS * S::LANES <= nr && runs * RUN * BITS / 32 <= words.rows());
    assert!(runs <= parameters.rows() * runs_in_block);
    let a = tiles.a.elements.grid(
        0,
        [rows.end, runs * (RUN + RUN_TAIL)],
        [4 * tiles.a.row_stride as isize, 1],
    );
    let (first_words, row_bytes) = (words.row(0).skip(column).as_ptr().cast::<u8>(), 4 * nr);
    // One row asks for what it will soon read, and many rows together for the next panel.
    let mut ahead =
        if ROWS == 1 { first_words.wrapping_add(FETCH_BYTES) } else { tiles.upcoming[0].start };
    let (lines, advance) = match ROWS {
        1 => ((RUN * BITS / 8 + 4) * VECTORS * S::LANES / LINE_BYTES, *run_bytes),
        _ => (1, (run_bytes * ROWS).div_ceil(rows.len()).min(LINE_BYTES)),
    };

    for rows in pieces(rows, ROWS) {
        // Rows past the end repeat the last, and are not stored.
        let mut inputs = [a.as_ptr(); ROWS];
        for row in 0..ROWS {
            inputs[row] = a
                .as_ptr()
                .wrapping_offset((rows.start + row).min(rows.end - 1) as isize * a.row_stride());
        }
        let (mut next, mut block, mut runs_left) =
            (first_words, parameters.as_ptr(), runs_in_block);
        let mut totals = [[simd.zero(); ROWS]; VECTORS];
        // The registers are needed for the integers.
        let results = if ROWS == 1 { &mut totals } else { black_box(&mut totals) };
        for _ in 0..runs {
            for line in 0..lines {
                simd.prefetch(ahead.wrapping_add(line * LINE_BYTES));
            }
            ahead = ahead.wrapping_add(advance);
            let mut scaling = [[simd.zero(); 2]; VECTORS];
            // SAFETY: the panel has the words and the parameters of each run, and each row its inputs.
            unsafe {
                for vector in 0..VECTORS {
                    scaling[vector] =
                        format.read_parameters(simd, block, nr, column + vector * S::LANES);
                }
                add_run::<S, BITS, RUN, ROWS, VECTORS>(
                    simd,
                    (next, row_bytes),
                    inputs,
                    scaling,
                    results,
                );
            }
            inputs.iter_mut().for_each(|row| *row = row.wrapping_add(RUN + RUN_TAIL));
            (next, runs_left) = (next.wrapping_add(RUN * BITS / 32 * row_bytes), runs_left - 1);
            if runs_left == 0 {
                (block, runs_left) =
                    (block.wrapping_offset(parameters.row_stride()), runs_in_block);
            }
        }
        for vector in 0..VECTORS {
            let (column, mut sums) = (column + vector * S::LANES, results[vector]);
            if let Start::Bias(bias) = tiles.start {
                for row in 0..ROWS {
                    sums[row] = sums[row] + simd.load(bias.cast(), column);
                }
            }
            tiles.fused.store(simd, sums, tiles.c(), rows.start, column);
        }
    }
}

/// Adds one run of each row of `inputs`, by the `words` whose rows are so many bytes apart, to `results`.
///
/// # Safety
///
/// All of that must be readable.
#[inline(always)]
unsafe fn add_run<
    S: DotProduct,
    const BITS: usize,
    const RUN: usize,
    const ROWS: usize,
    const VECTORS: usize,
>(
    simd: S,
    (words, row_bytes): (*const u8, usize),
    inputs: [*const u8; ROWS],
    scaling: [[S::Vector; 2]; VECTORS],
    results: &mut [[S::Vector; ROWS]; VECTORS],
) {
    // Bytes that are too wide are taken as two nibbles, which meet the same inputs.
    let (fields, halves) = (8 / BITS, if BITS == 8 && !S::TAKES_BYTES { 2 } else { 1 });
    let mask = simd.splat_word(((1_u32 << (BITS / halves)) - 1).wrapping_mul(0x0101_0101) as i32);
    for half in 0..halves {
        // SAFETY: the caller's promise.
        unsafe {
            let (mut sums, mut weights) = ([[mask; ROWS]; VECTORS], [mask; VECTORS]);
            unrolled!(STEP in 0..RUN / 4, {
                for vector in 0..VECTORS {
                    let from = words.add(STEP / fields * row_bytes + vector * S::LANES * 4);
                    weights[vector] = simd.fields(simd.read_words(from), STEP % fields * BITS + 4 * half, mask);
                }
                for row in 0..ROWS {
                    let word = simd.splat_word(inputs[row].cast::<i32>().add(STEP).read_unaligned());
                    for vector in 0..VECTORS {
                        let earlier = (STEP != 0).then_some(sums[vector][row]);
                        sums[vector][row] = simd.step(earlier, weights[vector], word);
                    }
                }
            });
            for row in 0..ROWS {
                let tail = inputs[row].add(RUN).cast::<f32>();
                let own = simd.splat(tail.read_unaligned());
                let minus_total =
                    simd.splat(if half == 0 { tail.add(1).read_unaligned() } else { 0.0 });
                for vector in 0..VECTORS {
                    let ([scale, point], total) =
                        (scaling[vector], simd.total(sums[vector][row], 1 << (4 * half)));
                    let sum = point.mul_add(minus_total, total * own);
                    results[vector][row] = sum.mul_add(scale, results[vector][row]);
                }
            }
        }
    }
}
