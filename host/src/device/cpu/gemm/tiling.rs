//! How a GEMM is cut into tasks that fit the caches and keep the threads busy.

use std::ops::Range;

use super::{
    macrokernel::{Gemm, KBlocks},
    microkernel::MR,
};
use crate::device::cpu::{
    blocks::{Blocks, balanced_pair},
    elementwise::STAGED_COLUMNS,
    machine::Machine,
};

/// The bytes of a block of A, which is read again for each panel, and its most rows: well within the
/// second-level cache of any Zen.
const A_BLOCK: (usize, usize) = (192 << 10, 32 * MR);
/// The same where A is packed. Few rows keep the sums that are staged in the first-level cache.
const PACKED_A_BLOCK: (usize, usize) = (256 << 10, 19 * MR);
/// The same where it is rounded, for all of K. Many rows repay reading each panel.
const ROUNDED_A_BLOCK: (usize, usize) = (768 << 10, 34 * MR);
/// The bytes of a block's panels, which are read again for each block of rows: a small share of the
/// last-level cache.
const B_BYTES: usize = 2 << 20;
/// The bytes of a block that is read again by an epilogue, or of panels that are packed for it.
const REVISITED_BYTES: usize = 192 << 10;

/// MC: the most rows that a block should have.
pub fn block_rows(gemm: &Gemm, k: usize) -> usize {
    let (bytes, rows) = match (gemm.rounds_a(), gemm.packs_a()) {
        (true, _) => ROUNDED_A_BLOCK,
        (_, true) => PACKED_A_BLOCK,
        _ => A_BLOCK,
    };
    (bytes / gemm.a_size() / KBlocks::new(gemm, &[0], k).kc().max(1)).clamp(MR, rows)
}

/// The sizes of a series of GEMMs.
#[derive(Clone, Copy)]
pub struct GemmSizes {
    pub batches: usize,
    pub m: usize,
    pub k: usize,
    pub n: usize,
    /// Whether an epilogue reads each block again.
    pub revisits: bool,
    /// Whether each task packs its own panels.
    pub packs_b: bool,
}

/// The tasks of a series of GEMMs.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub rows: Blocks,
    pub columns: Blocks,
    pub workers: usize,
    batches: usize,
    /// Whether consecutive tasks, and so one thread's, share their panels rather than their rows.
    shares_panels: bool,
}

impl Tiling {
    /// Cuts the columns, and cuts `rows` further if the threads need it. Those may count in larger
    /// units than the rows of A, and cover all of them `repeats` times over.
    pub fn new(
        machine: &Machine,
        gemm: &Gemm,
        sizes: GemmSizes,
        rows: Blocks,
        repeats: usize,
    ) -> Self {
        let GemmSizes { batches, m, k, n, revisits, packs_b } = sizes;
        // A GEMM of few rows is bound by reading its panels.
        let words = k.saturating_mul(gemm.a_size()).div_ceil(size_of::<f32>());
        let padded = n.next_multiple_of(machine.unit.lanes());
        let workers = machine.workers_to_multiply(&[batches, m.max(MR), words, padded]);

        let columns_in = |bytes: usize| bytes / gemm.types.b.size() / k.max(1);
        let height = m.div_ceil(rows.count() * repeats).min(A_BLOCK.1);
        let cached = columns_in(if packs_b { REVISITED_BYTES } else { B_BYTES });
        let most = match (gemm.packs_a(), packs_b) {
            // Each block of columns packs A again.
            (true, false) => n.next_multiple_of(gemm.nr),
            (true, true) => cached.max(STAGED_COLUMNS),
            (false, _) if revisits => cached.min(REVISITED_BYTES / gemm.types.c.size() / height),
            (false, _) => cached,
        };
        let columns = Blocks::at_most(n, most, gemm.nr);
        // Threads should split whichever matrix is larger, and share the other.
        let (shares_panels, batches) = (n > m, batches * repeats);
        let [rows, columns] = balanced_pair([rows, columns], !shares_panels, batches, workers);
        Self { rows, columns, workers, batches, shares_panels }
    }

    pub fn tasks(&self) -> usize {
        self.batches * self.rows.count() * self.columns.count()
    }

    /// A task's batch (counting repeats), rows and columns.
    pub fn task(&self, index: usize) -> (usize, Range<usize>, Range<usize>) {
        let (down, across) = (self.batches * self.rows.count(), self.columns.count());
        let (row, column) = match self.shares_panels {
            true => (index % down, index / down),
            false => (index / across, index % across),
        };
        (row / self.rows.count(), self.rows.get(row % self.rows.count()), self.columns.get(column))
    }
}
