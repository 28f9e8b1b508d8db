//! Which tile and split suit a product on a chip.

use std::fmt;

use super::{Tile, Workers};
use crate::device::gpu::chip::Chip;

/// A way to run a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// What each block computes.
    pub tile: Tile,
    /// The split-K factor: how many blocks share K, at most. More than one takes a second launch.
    pub splits: usize,
}

/// The sizes of a batch of GEMMs, each of an M × K by a K × N matrix.
#[derive(Clone, Copy, Debug)]
pub struct GemmSize {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.tile)?;
        if self.splits > 1 { write!(f, " split {}", self.splits) } else { Ok(()) }
    }
}

/// What one tile costs a compute unit, in cycles.
struct Costs {
    /// Of its work: in starting and storing it, and at each step.
    work: [f64; 2],
    /// Of waiting for memory, at the same times. Tiles that run together wait together.
    latency: [f64; 2],
    /// Of joining splits: for the launch, and for each partial sum on one unit.
    joining: [f64; 2],
}

/// What a compute unit moves to or from LDS in a cycle, on each of AMD's and NVIDIA's families.
const LDS_BYTES_PER_CYCLE: f64 = 128.0;

impl Costs {
    /// The constants are fitted to what `examples/gpu_tiles.rs` measures.
    fn of(tile: Tile, chip: Chip) -> Self {
        let [m, n, k] = tile.block.map(|size| size as f64);
        let (area, lanes) = (m * n, chip.unit_lanes as f64);
        match tile.workers {
            Workers::Threads { each, .. } => {
                // The smaller a tile, the more it loads for each multiplication.
                let efficiency = match tile.block[0] * tile.block[1] {
                    4096.. if tile.block[1] >= 64 => 0.66,
                    _ if each[0] == 8 => 0.64,
                    512.. => 0.52,
                    _ => 0.28,
                };
                let work = [19.0, k].map(|k| area * k / (lanes * efficiency));
                Self { work, latency: [1800.0, 190.0], joining: [3000.0, 0.065] }
            }
            Workers::Waves { count, down, element_bytes } => {
                let multiplying = area * k / chip.matrix_rates[element_bytes - 1] as f64;
                // A line passes three times on its way in, and once to each wave that multiplies it.
                let lines = 3.0 * (m + n) + m * (count / down) as f64 + n * down as f64;
                let moving = lines * k * element_bytes as f64 / LDS_BYTES_PER_CYCLE;
                let work = [13.0 * area / lanes, multiplying.hypot(0.83 * moving)];
                Self { work, latency: [2270.0, 186.0], joining: [2680.0, 0.3] }
            }
        }
    }
}

impl Tiling {
    /// The numbers of splits that are chosen among.
    pub const SPLITS: [usize; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];

    /// The one of `tiles` that should be fastest, split only if `may_split`.
    pub(crate) fn best(
        tiles: impl IntoIterator<Item = Tile>,
        may_split: bool,
        sizes: GemmSize,
        chip: Chip,
    ) -> Option<Self> {
        let splits = if may_split { &Self::SPLITS[..] } else { &[1] };
        let candidates = tiles
            .into_iter()
            .flat_map(|tile| splits.iter().map(move |&splits| Self { tile, splits }.fitted(sizes)));
        let timed = candidates.map(|tiling| (tiling.cycles(sizes, chip), tiling));
        timed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, tiling)| tiling)
    }

    /// With no split left empty.
    pub(crate) fn fitted(self, sizes: GemmSize) -> Self {
        Self { splits: sizes.k.div_ceil(self.k_per_split(sizes)).max(1), ..self }
    }

    /// The part of K that each block covers: whole steps.
    pub(crate) fn k_per_split(self, sizes: GemmSize) -> usize {
        sizes.k.div_ceil(self.splits.max(1)).max(1).next_multiple_of(self.tile.block[2])
    }

    /// The tiles across and down one product.
    pub(crate) fn tiles(self, sizes: GemmSize) -> [usize; 2] {
        [sizes.n.div_ceil(self.tile.block[1]), sizes.m.div_ceil(self.tile.block[0])]
    }

    /// An estimate of the time.
    pub(crate) fn cycles(self, sizes: GemmSize, chip: Chip) -> f64 {
        let ([across, down], costs) = (self.tiles(sizes), Costs::of(self.tile, chip));
        let units = chip.compute_units as f64;
        let steps = (self.k_per_split(sizes) / self.tile.block[2]) as f64;
        let copies = sizes.batch as f64 * self.splits as f64;
        let turns = (across as f64 * down as f64 * copies / units).ceil();
        let busy = turns * (costs.work[0] + steps * costs.work[1]);
        let waiting = (turns / self.tile.resident(chip) as f64).ceil()
            * (costs.latency[0] + steps * costs.latency[1]);
        let partial_sums = copies * sizes.m as f64 * sizes.n as f64;
        let joining = costs.joining[0]
            + chip.barrier_cycles
            + partial_sums * (costs.joining[1] / units + chip.spill_cycles);
        busy + waiting + if self.splits > 1 { joining } else { 0.0 }
    }
}
