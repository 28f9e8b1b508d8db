//! The one driver of matrix products and convolutions, for every microkernel.
//!
//! A task finds or packs its panels of B. Then, for each block of rows, it finds or packs A,
//! multiplies, and finishes the sums while they are in the cache.

use std::{ops::Range, sync::Arc};

use pumice_core::{Interrupt, tensor::Layout};

use super::{
    lookahead::Upcoming,
    macrokernel::{Gemm, KBlocks, Macrokernel, Panels},
    microkernel::{MR, Start},
    operands::{AMatrix, BLayout, BMatrix},
    tiling::{GemmSizes, Tiling, block_rows},
    unfold::WindowColumns,
    weights::Weights,
    windows::WindowRows,
};
use crate::device::cpu::{
    blocks::{Blocks, LINE_BYTES, pieces, position_of, shifted},
    elementwise::{BoundEpilogue, Finishing, STAGED_COLUMNS},
    job::{Job, Memory, Tasks},
    machine::Machine,
    span::{Span, SpanMut},
    threads::Task,
};

/// A task that packs A has many columns. An epilogue finishes so many panels of them at a time.
const REVISITED_PANELS: usize = 4;

/// Where the rows of A come from, in operand 0.
#[allow(clippy::large_enum_variant, reason = "there is one for each launch")]
pub enum ASource {
    Matrices(MatrixRows),
    Windows(WindowRows),
}

/// Where the panels of B come from.
#[allow(clippy::large_enum_variant, reason = "there is one for each launch")]
pub enum BSource {
    Packed(Arc<Weights>),
    /// A matrix of operand 1 for each batch, which tasks pack.
    Computed(Layout),
    /// The windows of operand 1, which tasks unfold.
    Windows(WindowColumns),
}

/// Matrices with dense rows, cut into tasks.
pub struct MatrixRows {
    /// Where the rows of all batches start.
    starts: Layout,
    tiling: Tiling,
    k_blocks: KBlocks,
    m: usize,
    /// The most rows of a block.
    mc: usize,
}

impl MatrixRows {
    pub fn new(machine: &Machine, gemm: &Gemm, starts: Layout, sizes: GemmSizes) -> Self {
        // A task that packs its own panels uses them for many blocks of rows.
        let (mc, blocks) = (block_rows(gemm, sizes.k), if sizes.packs_b { 16 } else { 1 });
        let tiling =
            Tiling::new(machine, gemm, sizes, Blocks::at_most(sizes.m, blocks * mc, MR), 1);
        Self { starts, tiling, k_blocks: KBlocks::new(gemm, &[0], sizes.k), m: sizes.m, mc }
    }
}

pub struct Driver {
    gemm: Arc<Gemm>,
    a: ASource,
    b: BSource,
    epilogue: BoundEpilogue,
    /// If A is packed, a row's one segment.
    packed_a: Option<KBlocks>,
    /// The bytes of a task's patch or panels, its packed A, the microkernel's scratch, and staged sums.
    scratch: [usize; 4],
}

/// Some rows of A and the panels that they meet.
struct GemmBlock<'a> {
    a: AMatrix<'a>,
    k_blocks: &'a KBlocks,
    b: Panels<'a>,
    group: usize,
    /// Among those of all batches.
    rows: Range<usize>,
    /// Among those of the group.
    columns: Range<usize>,
    upcoming: Upcoming,
}

impl Driver {
    /// `epilogue` must have been bound for [`Gemm::stores`].
    pub fn plan(
        name: &'static str,
        machine: &Machine,
        gemm: Arc<Gemm>,
        (a, b): (ASource, BSource),
        epilogue: BoundEpilogue,
    ) -> Box<Job> {
        let (driver, tasks) = Self::new(gemm, (a, b), epilogue);
        let work = move |memory: &Memory, task: Task| driver.run(memory, task);
        // SAFETY: the tiling gives each task a block of the output to itself.
        unsafe { Job::of_tasks(name, machine.clone(), tasks, work) }
    }

    /// As [`Self::plan`], for a kernel that runs the tasks itself. No two store the same result.
    pub fn new(
        gemm: Arc<Gemm>,
        (a, b): (ASource, BSource),
        epilogue: BoundEpilogue,
    ) -> (Self, Tasks) {
        let (tiling, k, m, patch) = match &a {
            ASource::Matrices(a) => (a.tiling, a.k_blocks.k, a.mc.min(a.tiling.rows.largest()), 0),
            ASource::Windows(a) => (a.tiling, a.k_blocks.k, a.most_pixels(), a.patch_bytes()),
        };
        let [packed_bytes, own_bytes] = gemm.packed_a_bytes(m, k);
        let packed_a = gemm.packs_a().then(|| KBlocks::of_row(&gemm, k));
        let scratch = [
            match &b {
                BSource::Packed(_) => patch,
                BSource::Computed(_) => gemm.packed_bytes(k, tiling.columns.largest()),
                BSource::Windows(windows) => gemm
                    .packed_bytes(k, tiling.columns.largest())
                    .saturating_add(windows.staging_bytes(&gemm)),
            },
            packed_bytes,
            own_bytes,
            if epilogue.is_staged { m * STAGED_COLUMNS * gemm.types.c.size() } else { 0 },
        ];
        let scratch = scratch.map(|bytes| bytes.min(usize::MAX / 8).next_multiple_of(LINE_BYTES));
        let scratch_bytes = scratch.iter().sum();
        let tasks = Tasks { count: tiling.tasks(), workers: tiling.workers, scratch_bytes };
        (Self { gemm, a, b, epilogue, packed_a, scratch }, tasks)
    }

    pub fn run(&self, memory: &Memory, Task { index, interrupt, .. }: Task) {
        let (unit, size, input) = (self.gemm.unit, self.gemm.types.a.size(), memory.operands[0]);
        let [own, scratch @ ..] = memory.scratch.parts(self.scratch);
        let finishing = self.epilogue.start(unit, memory);
        let panels = |matrix: usize, columns: Range<usize>| match &self.b {
            BSource::Packed(weights) => weights.panels(matrix, columns.start),
            BSource::Computed(layout) => {
                let (elements, layout) = (memory.operands[1], &BLayout::matrix(layout, matrix));
                let b = BMatrix { unit, elements, layout, columns, scales: &[], interrupt };
                self.gemm.pack(&b, own)
            }
            BSource::Windows(windows) => {
                windows.pack(&self.gemm, (memory.operands[1], matrix), columns, own, interrupt)
            }
        };
        match &self.a {
            ASource::Windows(windows) => {
                let (region, group, columns) = windows.task(index);
                let block = GemmBlock {
                    a: windows.gather(unit, input, &region, own, interrupt),
                    k_blocks: &windows.k_blocks,
                    b: panels(group, columns.clone()),
                    group,
                    rows: windows.pixels_of(&region),
                    columns,
                    upcoming: windows.upcoming(input, &region),
                };
                self.compute(block, &finishing, scratch, interrupt);
            }
            ASource::Matrices(MatrixRows { starts, tiling, k_blocks, m, mc }) => {
                let (batch, rows, columns) = tiling.task(index);
                let is_shared = matches!(self.b, BSource::Packed(_));
                let b = panels(if is_shared { 0 } else { batch }, columns.clone());
                let stride = starts.strides[starts.rank() - 1] as usize;
                for part in Blocks::at_most(rows.len(), *mc, MR).iter() {
                    let rows = shifted(&part, batch * m + rows.start);
                    let first = position_of(starts, starts.rank(), rows.start);
                    let elements = input.skip(if k_blocks.k == 0 { 0 } else { first * size });
                    let bytes = if stride == k_blocks.k { rows.len() * stride * size } else { 0 };
                    let upcoming = Upcoming::within(elements, bytes, bytes);
                    let (a, columns) = (AMatrix::new(elements, stride), columns.clone());
                    let block = GemmBlock { a, k_blocks, b, group: 0, rows, columns, upcoming };
                    self.compute(block, &finishing, scratch, interrupt);
                }
            }
        }
    }

    fn compute(
        &self,
        block: GemmBlock,
        finishing: &Finishing,
        [packed, scratch, staged]: [SpanMut<u8>; 3],
        interrupt: &Interrupt,
    ) {
        let GemmBlock { mut a, mut k_blocks, b, group, rows, columns, mut upcoming } = block;
        let gemm @ &Gemm { types, nr, .. } = &*self.gemm;
        if let Some(whole) = &self.packed_a {
            (a, k_blocks) =
                (gemm.pack_a(a, k_blocks.segments(), rows.len(), [packed, scratch]), whole);
        }
        let weights = if let BSource::Packed(weights) = &self.b { Some(weights) } else { None };
        let is_staged = self.epilogue.is_staged;
        let width = match is_staged {
            true => STAGED_COLUMNS / nr * nr,
            false if gemm.packs_a() && self.epilogue.revisits() => REVISITED_PANELS * nr,
            false => columns.len(),
        };
        for part in pieces(columns.clone(), width) {
            let channels = shifted(&part, weights.map_or(0, |weights| group * weights.n));
            let c = if is_staged {
                let all = staged.matrix(rows.len(), STAGED_COLUMNS * types.c.size());
                all.slice_columns(0..gemm.stored_columns(part.len()) * types.c.size())
            } else {
                finishing.sums(rows.clone(), channels.clone()).cast()
            };
            let offsets = finishing.offsets([rows.clone(), channels.clone()]);
            let start = match &offsets {
                Some(offsets) => Start::Bias(Span::of_slice(offsets).cast()),
                None => weights.map_or(Start::Zero, |weights| weights.start(group, part.clone())),
            };
            let b = b.skip((part.start - columns.start) / nr);
            let fused = finishing.fused(rows.clone(), channels.clone());
            Macrokernel { a, k_blocks, b, start, fused, c, scratch, upcoming }.run(gemm, interrupt);
            upcoming = Upcoming::NONE;
            if !interrupt.allows(0) {
                return;
            } else if is_staged {
                finishing.complete_staged(staged, [rows.clone(), channels], interrupt);
            } else {
                finishing.complete(rows.clone(), channels, interrupt);
            }
        }
    }
}
