//! A grouped GEMM, as a mixture of experts needs. The rows are sorted by their groups, so that the
//! weights of each group are read once, and those of a group that no row chooses not at all.

use std::sync::Arc;

use pumice_core::{
    Interrupt, Result,
    device::{Access, Kernel, Launch, Layouts, Step},
    memory::Arena,
    tensor::{DType, Layout, Order, resolve_axis, stray_index},
};

use super::{
    blocks::{Blocks, LINE_BYTES, matrix_of, pieces},
    elementwise::Affine,
    gemm::{
        AMatrix, BLayout, Gemm, KBlocks, MR, Macrokernel, Origin, Weights, block_rows,
        has_dense_rows,
    },
    job::{Job, Memory, TOO_MANY_BYTES, Tasks},
    machine::Machine,
    span::{Span, SpanMut},
    threads::Task,
};

/// The most columns of a task.
const BLOCK_COLUMNS: usize = 512;

struct Grouped {
    machine: Machine,
    weights: Weights,
    k_blocks: KBlocks,
}

/// `None` unless the weights are a constant that `gemm` packs, for products in `f32`.
pub fn prepare(
    machine: &Machine,
    arena: &Arc<Arena>,
    step: &Step,
    groups: usize,
    gemm: Arc<Gemm>,
) -> Result<Option<Arc<dyn Kernel>>> {
    let Some((tensor, layout)) = &step.inputs[1].stored() else { return Ok(None) };
    let [k, columns] = *layout.shape else { return Ok(None) };
    let is_plain = gemm.types.c == DType::F32 && !layout.is_broadcast() && gemm.takes(k);
    if !is_plain || layout.count() == 0 || !columns.is_multiple_of(groups) {
        return Ok(None);
    }
    let (origin, k_blocks) =
        (Origin { machine, arena, step, tensor, method: "grouped" }, KBlocks::new(&gemm, &[0], k));
    let sizes = [groups, columns / groups];
    let weights =
        Weights::pack(gemm, origin, &BLayout::matrix(layout, 0), sizes, &Affine::default())?;
    Ok(Some(Arc::new(Grouped { machine: machine.clone(), weights, k_blocks })))
}

impl Kernel for Grouped {
    fn access(&self, operand: usize) -> Access {
        if operand == 1 { Access::Packed } else { Access::Unaligned }
    }

    fn required_order(&self, operand: usize, layout: &Layout) -> Option<Order> {
        (operand == 0 && !has_dense_rows(layout)).then(|| Order::row_major(2))
    }

    fn plan(self: Arc<Self>, layouts: &Layouts) -> Result<Box<dyn Launch>> {
        let (a, chosen) = (layouts.operands[0].clone(), layouts.operands[2].clone());
        let (&Weights { ref gemm, groups, k, n, .. }, m) = (&self.weights, a.shape[0]);
        let workers = self.machine.workers_to_multiply(&[m.max(MR * m.min(groups)), k, n]);
        let columns = Blocks::at_most(n, BLOCK_COLUMNS, gemm.nr).balanced(m.min(groups), workers);
        let mc = block_rows(gemm, k).min(m);
        let [packed_a, own] = gemm.packed_a_bytes(mc, k);
        let scratch =
            [mc * k * size_of::<f32>(), packed_a, own, mc * columns.largest() * size_of::<f32>()];
        let scratch = scratch.map(|bytes| bytes.next_multiple_of(LINE_BYTES));
        let scratch_bytes = scratch.iter().sum::<usize>();
        let order_bytes = ((m + 2 * groups + 1) * size_of::<usize>()).next_multiple_of(LINE_BYTES);
        let workspace = scratch_bytes.saturating_mul(workers).saturating_add(order_bytes);
        let tiling = GroupTiling { a, columns, mc, scratch };

        let job = Job::new("matmul-grouped", move |memory, interrupt| {
            let (order, scratch) = memory.scratch.split(order_bytes);
            let busy = Sorted::within(order, m, groups).sort(memory, &chosen, interrupt)?;
            let tasks = Tasks { count: busy * columns.count(), workers, scratch_bytes };
            let memory = Memory { scratch, second_output: order, ..*memory };
            let work = |memory: &Memory, task: Task| self.multiply(&tiling, memory, task);
            // SAFETY: each task has some columns of one group's rows to itself.
            unsafe { memory.run(&self.machine, tasks, interrupt, &work) };
            Ok(())
        });
        Ok(job.with_workspace(workspace.min(TOO_MANY_BYTES)))
    }
}

struct GroupTiling {
    a: Layout,
    columns: Blocks,
    /// The most rows of a block.
    mc: usize,
    /// The bytes of a block's rows as they are and packed, the microkernel's scratch, and its sums.
    scratch: [usize; 4],
}

/// The rows in the order of their groups.
#[derive(Clone, Copy)]
struct Sorted<'a> {
    rows: SpanMut<'a, usize>,
    /// Where each group's rows start among those, and then their number.
    starts: SpanMut<'a, usize>,
    /// The groups that have any.
    busy: SpanMut<'a, usize>,
}

impl<'a> Sorted<'a> {
    fn within(memory: SpanMut<'a, u8>, m: usize, groups: usize) -> Self {
        let [rows, starts, busy] = memory.cast().parts([m, groups + 1, groups]);
        Self { rows, starts, busy }
    }

    /// A counting sort by the group that is `chosen` for each row. Gives the number of busy groups.
    fn sort(self, memory: &Memory, chosen: &Layout, interrupt: &Interrupt) -> Result<usize> {
        let (groups, mut busy) = (self.busy.len(), 0);
        let group_of = |row: usize| {
            let index = memory.operands[2].cast().get(chosen.position(&[row]));
            resolve_axis(index, groups).map_err(|_| stray_index(index, groups))
        };
        self.starts.fill(0);
        for row in interrupt.each(0..self.rows.len(), 16) {
            let group = group_of(row)?;
            self.starts.set(group, self.starts.get(group) + 1);
        }
        interrupt.outcome()?;
        for group in 0..groups {
            self.busy.set(busy, group);
            busy += usize::from(
                self.starts.get(group) > if group == 0 { 0 } else { self.starts.get(group - 1) },
            );
            self.starts.set(group + 1, self.starts.get(group + 1) + self.starts.get(group));
        }
        // Each group's end moves down to its start.
        for row in interrupt.each((0..self.rows.len()).rev(), 16) {
            let group = group_of(row)?;
            self.starts.set(group, self.starts.get(group) - 1);
            self.rows.set(self.starts.get(group), row);
        }
        interrupt.outcome().map(|()| busy)
    }
}

impl Grouped {
    fn multiply(&self, tiling: &GroupTiling, memory: &Memory, Task { index, interrupt, .. }: Task) {
        let Weights { ref gemm, groups, k, n, .. } = self.weights;
        let a = matrix_of(memory.floats(0), &tiling.a, 0);
        let (sorted, output) =
            (Sorted::within(memory.second_output, a.rows(), groups), memory.output.cast());
        let group = sorted.busy.get(index / tiling.columns.count());
        let columns = tiling.columns.get(index % tiling.columns.count());
        let [gathered, packed, scratch, sums] = memory.scratch.parts(tiling.scratch);
        for block in pieces(sorted.starts.get(group)..sorted.starts.get(group + 1), tiling.mc) {
            let rows: Span<usize> = sorted.rows.read_only().slice(block);
            let (gathered, sums) = (
                gathered.cast().matrix(rows.len(), k),
                sums.cast::<f32>().matrix(rows.len(), columns.len()),
            );
            (0..rows.len()).for_each(|at| gathered.row(at).copy_from(a.row(rows.get(at))));
            let mut block = AMatrix::of_grid(gathered);
            if gemm.packs_a() {
                block = gemm.pack_a(block, self.k_blocks.segments(), rows.len(), [packed, scratch]);
            }
            let panels = self.weights.panels(group, columns.start);
            Macrokernel { scratch, ..Macrokernel::plain(block, &self.k_blocks, panels, sums) }
                .run(gemm, interrupt);
            if !interrupt.allows(0) {
                return;
            }
            for at in 0..rows.len() {
                output
                    .part(rows.get(at) * n + columns.start, columns.len())
                    .copy_from(sums.row(at));
            }
        }
    }
}
