//! `f32` by weights of 2, 4 or 8 bits that have a scale for each block of K, and stay that small.
//!
//! Many rows share a part of a panel that is dequantised into the scratch, for `sgemm`. A few rows
//! are bound by memory, and decode the weights in registers.

#![allow(clippy::needless_range_loop, reason = "indices keep the sums in registers")]

use pumice_core::tensor::{Codebook, DType};

use super::{
    block_format::{BlockFormat, MOST_IN_WORD, Panel},
    sgemm,
};
use crate::device::cpu::{
    blocks::{LINE, periods, pieces},
    gemm::microkernel::{Features, GemmTypes, KC_BYTES, Microkernel, Start, Tiles},
    simd::{Simd, Vector, vectorized},
    span::{GridMut, ReadOnly, Span},
};

pub const TYPES: GemmTypes = GemmTypes { a: DType::F32, b: DType::U8, c: DType::F32 };
pub const PROFILE_NAMES: [&str; 2] = ["matmul-quantized", "conv-quantized"];

/// The most rows that decode the weights for themselves.
const FEW_ROWS: usize = 3;
/// The most vectors across a panel.
const VECTORS: usize = 4;
/// How many words ahead a few rows ask for.
const FETCH_DISTANCE: usize = 1024;

pub struct Dequantizing {
    format: BlockFormat,
    /// What the low four bits of a word stand for, where that is needed or is the quicker way.
    levels: Option<Codebook>,
}

impl Dequantizing {
    pub fn new(format: BlockFormat, codebook: Option<&Codebook>) -> Self {
        let BlockFormat { unit, bits, .. } = format;
        let evenly = || std::array::from_fn(|low| (low % (1 << bits)) as f32);
        let looks_up = bits <= 4 && unit.lanes() == size_of::<Codebook>() / size_of::<f32>();
        Self { format, levels: codebook.copied().or_else(|| looks_up.then(evenly)) }
    }

    /// Fills `to`, of whole vectors, with the rows of a panel from `first` on, where a word starts.
    fn dequantize(&self, panel: Span<u8>, first: usize, to: GridMut) {
        let panel = self.format.split(panel);
        match &self.levels {
            Some(levels) => {
                vectorized!(self.format.unit, |simd| self.fill(simd, levels, panel, first, to))
            }
            None => {
                vectorized!(self.format.unit, |simd| self.fill(simd, self.mask(), panel, first, to))
            }
        }
    }

    fn mask(&self) -> Mask {
        Mask(f32::from_bits((1 << self.format.bits) - 1))
    }

    #[inline(always)]
    fn fill<S: Simd>(
        &self,
        simd: S,
        decoder: impl Decoder,
        panel: Panel<ReadOnly>,
        first: usize,
        to: GridMut,
    ) {
        let (in_word, bits) =
            (self.format.in_word(), simd.splat(f32::from_bits(self.format.bits as u32)));
        for (block, _, rows) in periods(first..first + to.rows(), self.format.block) {
            for column in (0..to.columns() / S::LANES).map(|vector| vector * S::LANES) {
                let [scale, point] =
                    self.format.parameters(simd, panel.parameters.row(block), column);
                let to = to.part(rows.clone(), column..column + S::LANES);
                let (mut word, mut next) = ((first + rows.start) / in_word, to.as_mut_ptr());
                for part in pieces(0..to.rows(), in_word) {
                    let mut words = simd.load(panel.words.row(word), column);
                    for _ in part {
                        // SAFETY: each row of `to` is one vector.
                        unsafe { ((decoder.lowest(simd, words) - point) * scale).write(next) };
                        (words, next) =
                            (words.shifted_right(bits), next.wrapping_offset(to.row_stride()));
                    }
                    word += 1;
                }
            }
        }
    }

    /// Computes `tiles` of a few rows, which start at a word. If an input is not finite it stores
    /// nothing and fails, as the zero points would make NaN of an infinity.
    #[inline(always)]
    fn multiply_few<S: Simd>(&self, simd: S, decoder: impl Decoder, tiles: &Tiles) -> Option<()> {
        let (a, c, panel) = (tiles.a, tiles.c::<f32>(), self.format.split(tiles.panel));
        let mut sums = [[simd.zero(); VECTORS]; FEW_ROWS];
        for row in 0..c.rows() {
            let start =
                row / a.rows_per_line * a.line_stride + row % a.rows_per_line * a.row_stride;
            let inputs = a.elements.cast().skip(start).slice(tiles.segments[0].clone());
            sums[row] = self.dot(simd, decoder, inputs, panel, tiles.first_k)?;
        }
        for (vector, column) in (0..c.columns()).step_by(S::LANES).enumerate() {
            let mut results = [simd.zero(); FEW_ROWS];
            for row in 0..FEW_ROWS {
                results[row] = match tiles.start {
                    Start::Bias(bias) => simd.load(bias.cast(), column),
                    Start::Output if row < c.rows() => simd.load(c.row(row), column),
                    _ => simd.zero(),
                } + sums[row][vector];
            }
            tiles.fused.store(simd, results, c, 0, column);
        }
        Some(())
    }

    /// The products of `inputs` with each column, from row `first` on.
    #[inline(always)]
    fn dot<S: Simd>(
        &self,
        simd: S,
        decoder: impl Decoder,
        inputs: Span,
        panel: Panel<ReadOnly>,
        first: usize,
    ) -> Option<[S::Vector; VECTORS]> {
        let (in_word, bits) =
            (self.format.in_word(), simd.splat(f32::from_bits(self.format.bits as u32)));
        let rows =
            panel.words.slice_rows(first / in_word..(first + inputs.len()).div_ceil(in_word));
        let (mut next, mut totals) = (rows.as_ptr(), [simd.zero(); VECTORS]);
        let mut padded = [0.0; MOST_IN_WORD];
        for (block, _, part) in periods(first..first + inputs.len(), self.format.block) {
            let inputs = inputs.slice(part);
            // Even and odd weights have sums of their own, to hide the latency of each.
            let mut sums = [[simd.zero(); VECTORS]; 2];
            let mut at = 0;
            while at < inputs.len() {
                let mut factors = inputs.as_ptr().wrapping_add(at);
                if at + in_word > inputs.len() {
                    pad(inputs.skip(at), &mut padded);
                    factors = padded.as_ptr();
                }
                let mut words = [simd.zero(); VECTORS];
                for vector in 0..S::TILE_VECTORS {
                    if (vector * S::LANES).is_multiple_of(LINE) {
                        simd.prefetch(next.wrapping_add(FETCH_DISTANCE).cast());
                    }
                    // SAFETY: blocks are whole words, so this reads each of `rows` once.
                    (words[vector], next) = unsafe { (simd.read(next), next.add(S::LANES)) };
                }
                for pair in 0..in_word / 2 {
                    for (parity, sums) in sums.iter_mut().enumerate() {
                        // SAFETY: there is an input, or padding, for each weight of a word.
                        let x =
                            simd.splat(unsafe { factors.add(2 * pair + parity).read_unaligned() });
                        for vector in 0..S::TILE_VECTORS {
                            sums[vector] =
                                x.mul_add(decoder.lowest(simd, words[vector]), sums[vector]);
                            words[vector] = words[vector].shifted_right(bits);
                        }
                    }
                }
                at += in_word;
            }
            let mut lanes = simd.zero();
            for at in (0..inputs.len()).step_by(S::LANES) {
                lanes = lanes - simd.load(inputs, at);
            }
            let minus_total = simd.splat(Some(lanes.sum()).filter(|total| total.is_finite())?);
            for vector in 0..S::TILE_VECTORS {
                let [scale, point] =
                    self.format.parameters(simd, panel.parameters.row(block), vector * S::LANES);
                let sum = point.mul_add(minus_total, sums[0][vector] + sums[1][vector]);
                totals[vector] = sum.mul_add(scale, totals[vector]);
            }
        }
        Some(totals)
    }
}

#[inline(always)]
fn pad(inputs: Span, to: &mut [f32; MOST_IN_WORD]) {
    for at in 0..MOST_IN_WORD {
        to[at] = if at < inputs.len() { inputs.get(at) } else { 0.0 };
    }
}

/// A way to tell what the lowest weight of each of some words stands for.
trait Decoder: Copy {
    fn lowest<S: Simd>(self, simd: S, words: S::Vector) -> S::Vector;
}

/// Has the bits of a weight set.
#[derive(Clone, Copy)]
struct Mask(f32);

impl Decoder for Mask {
    #[inline(always)]
    fn lowest<S: Simd>(self, simd: S, words: S::Vector) -> S::Vector {
        words.masked_integers(simd.splat(self.0))
    }
}

impl Decoder for &Codebook {
    #[inline(always)]
    fn lowest<S: Simd>(self, _: S, words: S::Vector) -> S::Vector {
        words.look_up(self)
    }
}

impl Microkernel for Dequantizing {
    fn nr(&self) -> usize {
        self.format.nr()
    }

    fn features(&self) -> Features {
        Features::A_IN_PLACE | Features::WIDENS | self.format.features()
    }

    fn panel_bytes(&self, _: usize, _: usize) -> usize {
        self.format.panel_bytes()
    }

    fn scratch_bytes(&self, _: usize, k: usize) -> usize {
        (k.min(KC_BYTES / size_of::<f32>()) + MOST_IN_WORD) * self.nr() * size_of::<f32>()
    }

    fn multiply(&self, tiles: &Tiles) {
        let lead = tiles.first_k % self.format.in_word();
        if tiles.c.rows() <= FEW_ROWS && tiles.segments.len() == 1 && lead == 0 {
            let done = match &self.levels {
                Some(levels) => {
                    vectorized!(self.format.unit, |simd| self.multiply_few(simd, levels, tiles))
                }
                None => vectorized!(self.format.unit, |simd| self.multiply_few(
                    simd,
                    self.mask(),
                    tiles
                )),
            };
            if done.is_some() {
                return;
            }
        }
        let width = tiles.c::<f32>().columns().next_multiple_of(self.format.unit.lanes());
        let floats = tiles.scratch.cast().matrix(lead + tiles.k(), width);
        self.dequantize(tiles.panel, tiles.first_k - lead, floats);
        sgemm::multiply(
            self.format.unit,
            &Tiles { panel: tiles.scratch.read_only(), first_k: lead, ..*tiles },
        );
    }

    fn widen(&self, panel: Span<u8>, to: GridMut) {
        self.dequantize(panel, 0, to);
    }
}
