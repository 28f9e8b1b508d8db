//! Attention for a decoder's step, which is bound by reading the KV cache.
//!
//! The heads that share their keys go through them together. A long cache is cut into parts, so that
//! a few heads still keep all threads busy, and the parts' results are joined afterwards.

#![allow(clippy::needless_range_loop, reason = "indices keep the sums in registers")]

use std::ops::Range;

use pumice_core::Interrupt;

use super::heads::{Head, Heads};
use crate::device::cpu::{
    blocks::{Blocks, LINE, pieces, with_constant},
    gemm::gemv,
    job::{Job, Memory, TOO_MANY_BYTES, Tasks},
    machine::Machine,
    simd::{Simd, Vector, vectorized},
    softmax::{exponentiate, scale},
    span::{Grid, GridMut, Span},
    threads::Task,
};

/// The most queries that go through the keys together.
const MOST_QUERIES: usize = 4;
/// The keys whose scores are held at a time, and the fewest of a part.
const BLOCK_KEYS: usize = 128;
/// The keys are cut into parts until there are about this many tasks. The number of threads has no
/// say, so that it does not change the results.
const ENOUGH_TASKS: usize = 24;
/// How many rows ahead keys and values are asked for.
const FETCH_ROWS: isize = 16;

struct Decode {
    heads: Heads,
    /// The queries of a head, and the columns of its output.
    rows: usize,
    width: usize,
    /// How many neighbouring heads see the same keys and values, and the *teams* that they form.
    sharers: usize,
    teams: Blocks,
    most_parts: usize,
}

pub(super) fn plan(machine: &Machine, heads: Heads) -> Box<Job> {
    let (shape, axis) = (&heads.output.shape, heads.output.rank() - 2);
    let (count, rows, width) =
        (shape[..axis].iter().product::<usize>(), shape[axis], shape[axis + 1]);
    let shared = [1, 2].into_iter().chain(heads.attributes.bounds().into_iter().flatten());
    let is_shared = axis > 0 && { shared }.all(|at| heads.operands[at].strides[axis - 1] == 0);
    let sharers = if is_shared { shape[axis - 1] } else { 1 };
    let teams = Blocks::at_most(sharers, MOST_QUERIES, 1);
    let all_teams = count / sharers * teams.count() * rows;
    let [head_size, keys] = [axis, axis + 1].map(|axis| heads.operands[1].shape[axis]);
    let most_parts = ENOUGH_TASKS.div_ceil(all_teams).min(keys / BLOCK_KEYS).max(1);
    let partial_bytes = (count * rows * most_parts).saturating_mul((width + 2) * size_of::<f32>());

    let (machine, all) =
        (machine.clone(), Decode { heads, rows, width, sharers, teams, most_parts });
    let job = Job::new("attention-few", move |memory, interrupt| {
        let memory = &Memory { second_output: memory.scratch, ..*memory };
        // The first head's keys stand for those of all: the cache may have far more room.
        let seen = all.heads.head(memory, 0).seen(rows - 1).len();
        let parts = (seen / BLOCK_KEYS).clamp(1, most_parts);
        let workers = machine.workers_to_multiply(&[count * rows, seen, 4 * (head_size + width)]);
        let tasks = Tasks { count: all_teams * parts, workers, scratch_bytes: 0 };
        let work = |memory: &Memory, task: Task| all.sum_part(memory, task, parts);
        // SAFETY: each task has the partial results of some queries and one part to itself.
        unsafe { memory.run(&machine, tasks, interrupt, &work) };
        for query in interrupt.each(0..count * rows, 100 + parts * width) {
            all.join_parts(memory, query, parts, interrupt);
        }
        Ok(())
    });
    job.with_workspace(partial_bytes.min(TOO_MANY_BYTES))
}

impl Decode {
    fn query<'a>(&self, memory: &Memory<'a>, query: usize) -> Head<'a> {
        let row = query % self.rows;
        self.heads.head(memory, query / self.rows).slice_rows(row..row + 1)
    }

    /// A row for each part of each query: its weighted values, the highest score, to which the
    /// weights are relative, and their total.
    fn partials<'a>(&self, memory: &Memory<'a>) -> GridMut<'a> {
        let all = memory.second_output.cast();
        all.matrix(all.len() / (self.width + 2), self.width + 2)
    }

    fn sum_part(&self, memory: &Memory, Task { index, interrupt, .. }: Task, parts: usize) {
        let (part, row, team) =
            (index % parts, index / parts % self.rows, index / parts / self.rows);
        let members = self.teams.get(team % self.teams.count());
        let first = (team / self.teams.count() * self.sharers + members.start) * self.rows + row;
        let mut team = [self.query(memory, first); MOST_QUERIES];
        let team = &mut team[..members.len()];
        for at in 1..team.len() {
            team[at] = self.query(memory, first + at * self.rows);
        }
        let partials = self
            .partials(memory)
            .every(first * self.most_parts + part, self.rows * self.most_parts);
        let (sums, [peak, total]) =
            (partials.part(0..team.len(), 0..self.width), [self.width, self.width + 1]);
        for at in 0..team.len() {
            partials.row(at).fill_until(0.0, interrupt);
            partials.set(at, peak, f32::NEG_INFINITY);
        }

        let (seen, unit) = (team[0].seen(0), self.heads.unit);
        let [start, end] = [part, part + 1].map(|part| seen.start + seen.len() * part / parts);
        let mut scores = [0.0; MOST_QUERIES * BLOCK_KEYS];
        let scores = Span::of_mut_slice(&mut scores).matrix(MOST_QUERIES, BLOCK_KEYS);
        let cycles = BLOCK_KEYS * (team[0].keys.rows() + self.width);
        for keys in interrupt.each(pieces(start..end, BLOCK_KEYS), cycles) {
            let scores = scores.part(0..team.len(), 0..keys.len());
            self.multiply_keys(team, keys.clone(), scores, interrupt);
            vectorized!(unit, |simd| for (at, head) in team.iter().enumerate() {
                let (scores, earlier) = (scores.row(at), partials.get(at, peak));
                let mask = head.mask.map(|mask| mask.row(0).slice(keys.clone()));
                let highest =
                    self.heads.score(simd, scores, keys.len(), mask, interrupt).max(earlier);
                let added =
                    exponentiate(simd, scores.read_only(), scores, base(highest), interrupt);
                let decay = (earlier - base(highest)).exp();
                scale(simd, sums.row(at), decay, interrupt);
                partials.set(at, peak, highest);
                partials.set(at, total, partials.get(at, total) * decay + added);
            });
            let (weights, values) = (scores.read_only(), team[0].values.slice_rows(keys));
            with_constant!(team.len(), [1, 2, 3, 4], |QUERIES| {
                vectorized!(unit, |simd| add_values::<_, QUERIES>(simd, weights, values, sums));
            });
        }
    }

    fn multiply_keys(
        &self,
        team: &[Head],
        keys: Range<usize>,
        products: GridMut,
        interrupt: &Interrupt,
    ) {
        let (keys, unit) = (team[0].keys.slice_columns(keys), self.heads.unit);
        if !keys.transposed().has_dense_rows() {
            for (at, head) in team.iter().enumerate() {
                gemv(unit, head.queries.row(0), keys, products.row(at), interrupt);
            }
            return;
        }
        with_constant!(team.len(), [1, 2, 3, 4], |QUERIES| {
            let queries: [_; QUERIES] = std::array::from_fn(|at| team[at].queries.row(0));
            vectorized!(unit, |simd| dot_keys(simd, queries, keys.transposed(), products));
        });
    }

    fn join_parts(&self, memory: &Memory, query: usize, parts: usize, interrupt: &Interrupt) {
        let (head, first) = (self.query(memory, query), query * self.most_parts);
        let (seen, output) = (head.seen(0), head.output.row(0));
        output.fill_until(0.0, interrupt);
        if seen.is_empty() || self.heads.hides_all(head.mask.map(|mask| mask.row(0).slice(seen))) {
            return;
        }
        let partials = self.partials(memory).read_only().slice_rows(first..first + parts);
        let peaks = || (0..parts).map(|part| partials.get(part, self.width));
        let highest = peaks().fold(f32::NEG_INFINITY, f32::max);
        let factors = || peaks().map(|peak| (peak - highest).exp()).enumerate();
        let total: f32 =
            factors().map(|(part, factor)| factor * partials.get(part, self.width + 1)).sum();
        let total = total + head.sinks.map_or(0.0, |sinks| (sinks.get(0, 0) - highest).exp());
        vectorized!(self.heads.unit, |simd| for (part, factor) in factors() {
            let (sums, factor) =
                (partials.row(part).part(0, self.width), simd.splat(factor / total));
            simd.sweep_until(
                interrupt,
                [output.read_only(), sums],
                0.0,
                output,
                #[inline(always)]
                |[so_far, sum]| sum.mul_add(factor, so_far),
            );
        });
    }
}

/// What weights are relative to, given the `highest` score so far.
#[inline(always)]
fn base(highest: f32) -> f32 {
    if highest == f32::NEG_INFINITY { 0.0 } else { highest }
}

/// Gives each query a row of `products` with the rows of `keys`.
#[inline(always)]
fn dot_keys<S: Simd, const QUERIES: usize>(
    simd: S,
    queries: [Span; QUERIES],
    keys: Grid,
    products: GridMut,
) {
    let (size, ahead) = (keys.columns(), FETCH_ROWS * keys.row_stride());
    assert!(queries.iter().all(|query| query.len() == size));
    assert!(products.sizes() == [QUERIES, keys.rows()] && products.has_dense_rows());
    let paired = size - size % (2 * S::LANES);
    for row in 0..keys.rows() {
        let (key, mut sums) = (keys.row(row), [[simd.zero(); 2]; QUERIES]);
        for at in (0..paired).step_by(2 * S::LANES) {
            for half in 0..2 {
                let at = at + half * S::LANES;
                if (half * S::LANES).is_multiple_of(LINE) {
                    simd.prefetch(key.as_ptr().wrapping_add(at).wrapping_offset(ahead).cast());
                }
                // SAFETY: the key and the queries have `size` elements.
                unsafe {
                    let part = simd.read(key.as_ptr().add(at));
                    for query in 0..QUERIES {
                        let own = simd.read(queries[query].as_ptr().add(at));
                        sums[query][half] = own.mul_add(part, sums[query][half]);
                    }
                }
            }
        }
        for at in (paired..size).step_by(S::LANES) {
            for query in 0..QUERIES {
                sums[query][0] =
                    simd.load(queries[query], at).mul_add(simd.load(key, at), sums[query][0]);
            }
        }
        for query in 0..QUERIES {
            products.set(query, row, (sums[query][0] + sums[query][1]).sum());
        }
    }
}

/// Adds the rows of `values` to each query's `sums`, by its row of `weights`.
#[inline(always)]
fn add_values<S: Simd, const QUERIES: usize>(simd: S, weights: Grid, values: Grid, sums: GridMut) {
    assert!(weights.sizes() == [QUERIES, values.rows()] && weights.has_dense_rows());
    let (stride, width) = (values.row_stride(), values.columns());
    // A few rows at a time, so that memory is read nearly in its order.
    for rows in pieces(0..values.rows(), FETCH_ROWS as usize) {
        let (weights, values) = (weights.slice_columns(rows.clone()), values.slice_rows(rows));
        for column in (0..width).step_by(2 * S::LANES) {
            let mut tile = [[simd.zero(); 2]; QUERIES];
            let (mut next, left) = (values.row(0).skip(column).as_ptr(), width - column);
            for row in 0..values.rows() {
                let mut parts = [simd.zero(); 2];
                for half in 0..2 {
                    let (from, count) =
                        (next.wrapping_add(half * S::LANES), left.saturating_sub(half * S::LANES));
                    if (half * S::LANES).is_multiple_of(LINE) {
                        simd.prefetch(from.wrapping_offset(FETCH_ROWS * stride).cast());
                    }
                    // SAFETY: the row has so many more elements.
                    parts[half] = unsafe { simd.read_up_to(from, count) };
                }
                for query in 0..QUERIES {
                    let from =
                        weights.as_ptr().wrapping_offset(query as isize * weights.row_stride());
                    // SAFETY: each query has a weight for each row.
                    let weight = simd.splat(unsafe { from.add(row).read_unaligned() });
                    for half in 0..2 {
                        tile[query][half] = weight.mul_add(parts[half], tile[query][half]);
                    }
                }
                next = next.wrapping_offset(stride);
            }
            for query in 0..QUERIES {
                for half in 0..2 {
                    let (sums, at) = (sums.row(query), column + half * S::LANES);
                    (simd.load(sums, at) + tile[query][half]).store(sums, at);
                }
            }
        }
    }
}
