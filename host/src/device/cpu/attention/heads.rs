//! One head's operands, and the softmax between its two products.

use std::ops::Range;

use pumice_core::{Interrupt, primitive::Attention, tensor::Layout};

use crate::device::cpu::{
    blocks::matrix_of,
    job::Memory,
    simd::{Simd, Unit, Vector, math, vectorized},
    softmax::{exponentiate, scale},
    span::{Grid, GridMut, Span, SpanMut},
};

/// Attention for real sizes.
pub struct Heads {
    pub unit: Unit,
    pub attributes: Attention,
    /// With the keys transposed.
    pub operands: Vec<Layout>,
    pub output: Layout,
}

#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub queries: Grid<'a>,
    /// A column for each.
    pub keys: Grid<'a>,
    pub values: Grid<'a>,
    pub bounds: Option<[Grid<'a, i64>; 2]>,
    pub sinks: Option<Grid<'a>>,
    pub mask: Option<Grid<'a>>,
    pub output: GridMut<'a>,
}

impl Head<'_> {
    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        Self {
            queries: self.queries.slice_rows(rows.clone()),
            bounds: self.bounds.map(|bounds| bounds.map(|it| it.slice_rows(rows.clone()))),
            sinks: self.sinks.map(|sinks| sinks.slice_rows(rows.clone())),
            mask: self.mask.map(|mask| mask.slice_rows(rows.clone())),
            output: self.output.slice_rows(rows),
            ..self
        }
    }

    /// The keys that a query sees.
    #[inline(always)]
    pub fn seen(&self, row: usize) -> Range<usize> {
        let Some([starts, ends]) = self.bounds else { return 0..self.keys.columns() };
        Attention::seen([starts.get(row, 0), ends.get(row, 0)], self.keys.columns())
    }

    /// The shortest range that holds all the keys that the queries see.
    pub fn seen_by_any(&self) -> Range<usize> {
        let rows = if self.bounds.is_some() { self.queries.rows() } else { 1 };
        let ranges = (0..rows).map(|row| self.seen(row)).filter(|seen| !seen.is_empty());
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }
}

impl Heads {
    pub fn head<'a>(&self, memory: &Memory<'a>, head: usize) -> Head<'a> {
        let matrix = |operand| matrix_of(memory.floats(operand), &self.operands[operand], head);
        let bound = |it: usize| matrix_of(memory.operands[it].cast(), &self.operands[it], head);
        Head {
            queries: matrix(0),
            keys: matrix(1),
            values: matrix(2),
            bounds: self.attributes.bounds().map(|bounds| bounds.map(bound)),
            sinks: self.attributes.sinks().map(matrix),
            mask: self.attributes.mask(self.operands.len()).map(matrix),
            output: matrix_of(memory.output.cast(), &self.output, head),
        }
    }

    /// Turns `products`, which start at key `first` and may be padded, into weights. Each query that
    /// sees a key gets the factor that makes their sum one.
    pub fn weigh(
        &self,
        head: &Head,
        (products, first): (GridMut, usize),
        factors: &mut [Option<f32>],
        interrupt: &Interrupt,
    ) {
        // Each pass goes over all rows, so that one row's latency hides behind the next.
        vectorized!(self.unit, |simd| {
            for (row, highest) in factors.iter_mut().enumerate() {
                let seen = head.seen(row);
                let mask = head.mask.map(|mask| mask.row(row).slice(seen.clone()));
                if !seen.is_empty() && !self.hides_all(mask) {
                    let products = products.row(row).skip(seen.start - first);
                    *highest = Some(self.score(simd, products, seen.len(), mask, interrupt));
                }
            }
            for (row, value) in factors.iter_mut().enumerate() {
                let (Some(highest), seen) = (*value, head.seen(row)) else { continue };
                let (before, weights) = products.row(row).split(seen.start - first);
                let scores = weights.read_only().part(0, seen.len());
                let total = exponentiate(simd, scores, weights, highest, interrupt);
                let sink = head.sinks.map_or(0.0, |sinks| (sinks.get(row, 0) - highest).exp());
                *value = Some((total + sink).recip());
                if head.bounds.is_some() {
                    before.fill(0.0);
                    weights.skip(seen.len()).fill(0.0);
                }
            }
        });
    }

    pub fn hides_all(&self, mask: Option<Span>) -> bool {
        let Some((mask, bound)) = mask.zip(self.attributes.hiding_mask) else { return false };
        // Few masks hide both ends, so the rest is seldom looked at.
        mask.get(0) <= bound && mask.get(mask.len() - 1) <= bound && mask.all(|it| it <= bound)
    }

    /// Turns the first `count` of one query's `products` into scores, and gives the highest.
    #[inline(always)]
    pub fn score<S: Simd>(
        &self,
        simd: S,
        products: SpanMut,
        count: usize,
        mask: Option<Span>,
        interrupt: &Interrupt,
    ) -> f32 {
        let (real, Attention { scale, softcap, .. }) =
            (products.read_only().part(0, count), self.attributes);
        if let Some(cap) = softcap {
            let factor = simd.splat(scale / cap);
            simd.sweep_until(
                interrupt,
                [real],
                0.0,
                products,
                #[inline(always)]
                |[x]| math::tanh(simd, x * factor),
            );
        }
        let (factor, mut highest) =
            (simd.splat(softcap.unwrap_or(scale)), simd.splat(f32::NEG_INFINITY));
        // Padding with NaN keeps it from being the highest.
        match mask {
            Some(mask) => simd.sweep_until(
                interrupt,
                [real, mask],
                f32::NAN,
                products,
                #[inline(always)]
                |[x, mask]| {
                    let score = x.mul_add(factor, mask);
                    highest = highest.at_least(score);
                    score
                },
            ),
            None => simd.sweep_until(
                interrupt,
                [real],
                f32::NAN,
                products,
                #[inline(always)]
                |[x]| {
                    highest = highest.at_least(x * factor);
                    x * factor
                },
            ),
        }
        highest.largest()
    }

    /// Applies each query's factor to its `output`, which becomes zeros if it has none.
    pub fn finish(&self, output: GridMut, factors: &[Option<f32>], interrupt: &Interrupt) {
        vectorized!(self.unit, |simd| for (row, &factor) in factors.iter().enumerate() {
            match factor {
                Some(factor) => scale(simd, output.row(row), factor, interrupt),
                None => output.row(row).fill_until(0.0, interrupt),
            }
        });
    }
}
