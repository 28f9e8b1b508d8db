//! Attention. A task packs one head's keys and values, and takes its queries through both products
//! a block at a time, so the scores never leave the cache. Neither goes beyond the keys that are seen.
//! So few queries as a decoder's step has do not repay the packing, and go to `decode`.

mod decode;
mod heads;

use std::sync::Arc;

use pumice_core::{
    Interrupt,
    device::Layouts,
    primitive::Attention,
    tensor::{Layout, Order, PerAxis},
};

use self::heads::{Head, Heads};
use super::{
    blocks::{Blocks, LINE, odd_lines},
    gemm::{
        AMatrix, BLayout, BMatrix, FEW_ROWS, Gemm, KBlocks, MR, Macrokernel, has_dense_rows,
        suits_a, suits_gemv,
    },
    job::{Job, Memory, Tasks},
    kernel::CpuKernel,
    machine::Machine,
    softmax::with_innermost,
    span::{Grid, Span, SpanMut},
    threads::Task,
};

/// The scores of a block of queries.
const BLOCK_SCORES: usize = 36 << 10;
/// The most queries of a block. With bounds, each also pays for the keys that the others see.
const BLOCK_QUERIES: usize = 16 * MR;
const BOUNDED_BLOCK_QUERIES: usize = 8 * MR;

/// `gemm` takes `f32`, which it may round.
pub fn attention(machine: Machine, gemm: Arc<Gemm>, attributes: Attention) -> CpuKernel {
    CpuKernel::new(move |layouts| Ok(plan(&machine, gemm.clone(), attributes, layouts)))
        .unaligned()
        .reading(|operand, layout| {
            let fits = match operand {
                0 => suits_a(layout),
                Attention::FIRST_OPTIONAL.. => has_dense_rows(layout),
                _ => true,
            };
            (!fits).then(|| Order::row_major(layout.rank()))
        })
        // The order of the queries, so that undoing their transpose is free.
        .writing(|operands, rank| match operands[0].rank() == rank {
            true => with_innermost(&operands[0], rank - 1),
            false => Order::row_major(rank),
        })
}

fn plan(machine: &Machine, gemm: Arc<Gemm>, attributes: Attention, layouts: &Layouts) -> Box<Job> {
    let output = layouts.outputs[0].clone();
    let (rows, columns) = (output.rank() - 2, output.rank() - 1);
    let (keys, heads) = (&layouts.operands[1], output.shape[..rows].iter().product::<usize>());
    let (count, length, head_size, width) =
        (output.shape[rows], keys.shape[rows], keys.shape[columns], output.shape[columns]);
    let mut operands = layouts.operands.to_vec();
    operands[1] = keys.permuted(&(0..rows).chain([columns, rows]).collect::<PerAxis<_>>());
    let heads_of = Heads { unit: machine.unit, attributes, operands, output };
    if count <= FEW_ROWS && suits_gemv(keys) && has_dense_rows(&layouts.operands[2]) {
        return decode::plan(machine, heads_of);
    }

    let sizes = [heads, count.max(MR), length, head_size + width + 32];
    let workers = machine.workers_to_multiply(&sizes);
    // Bounds make some queries cost more than others, which only many tasks even out.
    let fewest_tasks = if attributes.has_bounds && workers > 1 { 4 * workers } else { 1 };
    let queries = Blocks::about(count, fewest_tasks.div_ceil(heads), MR).balanced(heads, workers);
    let most = if attributes.has_bounds { BOUNDED_BLOCK_QUERIES } else { BLOCK_QUERIES };
    let most = most.min(count.next_multiple_of(MR));
    // Bounds may leave fewer keys, and then a block has more queries.
    let scores = (most * odd_lines(length)).min(BLOCK_SCORES.max(2 * MR * odd_lines(length)));
    let [keys, values] =
        [(head_size, length), (length, width)].map(|(k, n)| gemm.packed_bytes(k, n));
    // Rounded scores take half their room, but for the padding of each row.
    let rounded = if gemm.packs_a() {
        scores * gemm.a_size() + gemm.packed_a_bytes(most, head_size + 3 * LINE)[0]
    } else {
        0
    };
    let sizes = [keys, values, scores * size_of::<f32>(), rounded];
    let scratch_bytes = sizes.into_iter().fold(0, usize::saturating_add);
    let tasks = Tasks { count: heads * queries.count(), workers, scratch_bytes };

    let k_blocks = [head_size, length].map(|k| KBlocks::of_row(&gemm, k));
    let name = if gemm.rounds_a() { "attention-bf16" } else { "attention" };
    let all = Blocked { heads: heads_of, gemm, k_blocks, most, sizes };
    let work = move |memory: &Memory, Task { index, interrupt, .. }: Task| {
        let (number, part) = (index / queries.count(), queries.get(index % queries.count()));
        all.attend(memory, number, all.heads.head(memory, number).slice_rows(part), interrupt);
    };
    // SAFETY: each task has some queries of one head to itself.
    unsafe { Job::of_tasks(name, machine.clone(), tasks, work) }
}

/// Attention, a block of queries at a time.
struct Blocked {
    heads: Heads,
    gemm: Arc<Gemm>,
    /// Of the product that gives scores, and of the one that gives outputs.
    k_blocks: [KBlocks; 2],
    /// The most queries of a block.
    most: usize,
    /// The bytes of packed keys, packed values, scores, and rounded queries or scores.
    sizes: [usize; 4],
}

impl Blocked {
    fn left_operand<'a>(&self, rows: Grid<'a>, rounded: SpanMut<'a, u8>) -> AMatrix<'a> {
        let (a, row) = (AMatrix::of_grid(rows), 0..rows.columns());
        match self.gemm.packs_a() {
            true => self.gemm.pack_a(a, &[row], rows.rows(), [rounded, Span::EMPTY]),
            false => a,
        }
    }

    fn attend(&self, memory: &Memory, number: usize, head: Head, interrupt: &Interrupt) {
        let (gemm, unit, packed) = (&*self.gemm, self.gemm.unit, head.seen_by_any());
        let [keys, values, scores, rounded] = memory.scratch.parts(self.sizes);
        let as_a = |rows| self.left_operand(rows, rounded);
        let pack = |operand: usize, layout: &Layout, columns, to| {
            let (elements, layout) = (memory.operands[operand], &BLayout::matrix(layout, number));
            gemm.pack(&BMatrix { unit, elements, layout, columns, scales: &[], interrupt }, to)
        };
        let keys = pack(1, &self.heads.operands[1], packed.clone(), keys);
        let seen_values = self.heads.operands[2].sliced(
            self.heads.output.rank() - 2,
            packed.start,
            packed.len(),
            1,
        );
        let values = pack(2, &seen_values, 0..head.values.columns(), values);
        let stride = odd_lines(packed.len());
        let block = (scores.cast::<f32>().len() / stride).min(self.most);
        let blocks = Blocks::at_most(head.queries.rows(), block, MR);
        for rows in interrupt.each(blocks.iter(), 64 * block) {
            let (head, mut factors) = (head.slice_rows(rows.clone()), [None; BLOCK_QUERIES]);
            let (factors, seen) = (&mut factors[..rows.len()], head.seen_by_any());
            if !seen.is_empty() {
                // From here on, keys are numbered as they were packed, and taken in pairs.
                let seen = (seen.start - packed.start) / 2 * 2..seen.end - packed.start;
                // The rest of a panel gives scores too, which saves storing part of a vector.
                let end = seen.end.next_multiple_of(gemm.nr);
                let padded = end.min(packed.len().next_multiple_of(unit.lanes()));
                let scores = scores.cast().grid(0, [rows.len(), padded], [stride as isize, 1]);
                let (queries, skipped) = (as_a(head.queries), seen.start / gemm.nr);
                let products = scores.slice_columns(skipped * gemm.nr..padded);
                Macrokernel::plain(queries, &self.k_blocks[0], keys.skip(skipped), products)
                    .run(gemm, interrupt);
                let weights = scores.slice_columns(seen.start..padded);
                self.heads.weigh(&head, (weights, packed.start + seen.start), factors, interrupt);
                let weights = as_a(scores.read_only().slice_columns(0..seen.end));
                Macrokernel::plain(weights, &self.k_blocks[1], values, head.output).run_within(
                    gemm,
                    Some(seen),
                    interrupt,
                );
            }
            self.heads.finish(head.output, factors, interrupt);
        }
    }
}
