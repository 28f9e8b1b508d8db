//! The product of a step whose weights are bytes. The states are quantised first, over their own range.

use pumice_core::Interrupt;

use crate::device::cpu::{
    blocks::{LINE_BYTES, pieces},
    elementwise::STAGED_COLUMNS,
    gemm::{AMatrix, Gemm, KBlocks, Macrokernel, Panels},
    simd::{Simd, Vector, vectorized},
    span::{Grid, GridMut, Span, SpanMut},
};

/// `gates = states · weights + addend`.
pub struct QuantizedProduct<'a> {
    pub gemm: &'a Gemm,
    pub k_blocks: &'a KBlocks,
    pub panels: Panels<'a>,
    /// Rows of the columns' scales, zero points, and sums less those.
    pub columns: Grid<'a>,
    pub scratch: SpanMut<'a, u8>,
}

/// The bytes of so many `rows` of states, of each row's sum, of a block of sums, of the packed states,
/// and of the microkernel's scratch.
pub fn scratch_bytes(gemm: &Gemm, rows: usize, k: usize) -> [usize; 5] {
    let [packed, own] = gemm.packed_a_bytes(rows, k);
    [rows * k, rows * size_of::<f32>(), rows * STAGED_COLUMNS * size_of::<i32>(), packed, own]
        .map(|bytes| bytes.next_multiple_of(LINE_BYTES))
}

impl QuantizedProduct<'_> {
    pub fn run(&self, states: Span, addend: Grid, gates: GridMut, interrupt: &Interrupt) {
        let (gemm, rows, k) = (self.gemm, gates.rows(), self.k_blocks.k);
        let [bytes, totals, sums, packed, scratch] =
            self.scratch.parts(scratch_bytes(gemm, rows, k));
        let (bytes, totals) = (bytes.matrix(rows, k), totals.cast::<f32>());
        let [scale, zero_point] = vectorized!(gemm.unit, |simd| covering(simd, states));
        gemm.unit.with_avx2(
            #[inline(always)]
            || {
                for row in interrupt.each(0..rows, 2 * k) {
                    bytes.row(row).convert_from(states.part(row * k, k), |x| {
                        quantized(x / scale, zero_point)
                    });
                    totals.set(
                        row,
                        (0..k).map(|at| u32::from(bytes.row(row).get(at))).sum::<u32>() as f32,
                    );
                }
            },
        );
        let a = gemm.pack_a(
            AMatrix::new(bytes.extent(), k),
            self.k_blocks.segments(),
            rows,
            [packed, scratch],
        );
        let sums = sums.cast::<i32>().matrix(rows, STAGED_COLUMNS);
        for part in interrupt.each(pieces(0..gates.columns(), STAGED_COLUMNS), 16 * rows) {
            let (b, c) = (
                self.panels.skip(part.start / gemm.nr),
                sums.slice_columns(0..gemm.stored_columns(part.len())),
            );
            Macrokernel { scratch, ..Macrokernel::plain(a, self.k_blocks, b, c) }
                .run(gemm, interrupt);
            let [columns, addend] =
                [self.columns, addend].map(|all| all.slice_columns(part.clone()));
            let gates = gates.slice_columns(part);
            let [scales, points, lacks] = [0, 1, 2].map(|row| columns.row(row));
            vectorized!(gemm.unit, |simd| for row in 0..rows {
                let (mut sums, total) = (sums.row(row).as_ptr(), simd.splat(-totals.get(row)));
                simd.sweep(
                    [scales, points, lacks, addend.row(row)],
                    0.0,
                    gates.row(row),
                    #[inline(always)]
                    |[scales, points, lacks, addend]| {
                        // SAFETY: a row of sums is whole vectors.
                        let sum = unsafe { simd.read_integers(sums) };
                        sums = sums.wrapping_add(gemm.unit.lanes());
                        let sum = points.mul_add(total, sum) - lacks * simd.splat(zero_point);
                        sum * (scales * simd.splat(scale)) + addend
                    },
                );
            });
        }
    }
}

/// The scale and the zero point that spread the range of `reals`, and zero, over `u8`.
#[inline(always)]
fn covering<S: Simd>(simd: S, reals: Span) -> [f32; 2] {
    let [mut above, mut below, mut spoilt] = [simd.zero(); 3];
    for at in (0..reals.len()).step_by(S::LANES) {
        let x = simd.load(reals, at);
        (above, below) = (above.at_least(x), below.at_least(simd.zero() - x));
        spoilt = spoilt.or_else(x.equal(x), x);
    }
    // The sum is zero, unless there is a NaN to pass on.
    let (range, below) = (above.largest() + below.largest() + spoilt.sum(), below.largest());
    let scale = if range == 0.0 { 1.0 } else { range / 255.0 };
    [scale, quantized(below / scale, 0.0).into()]
}

#[inline(always)]
#[allow(clippy::manual_clamp, reason = "NaN must become zero")]
fn quantized(steps: f32, zero_point: f32) -> u8 {
    // SAFETY: the number is in range. The compiler would not vectorise a conversion that checks.
    unsafe {
        (steps.round_ties_even() + zero_point).max(0.0).min(255.0).to_int_unchecked::<i32>() as u8
    }
}
