//! The tiles that the product kernels come in.

use std::fmt;

use crate::device::gpu::{chip::Chip, launch::Recipe};

/// The part of a GEMM that one block computes. Shown as `64x64x16`, or `64x64x64 matrix`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The block's M and N, and the K of one step.
    pub block: [usize; 3],
    pub(crate) workers: Workers,
}

/// How a block shares its tile out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workers {
    /// Each thread has 4 or 8 rows and columns, and `slices` sets of them share a step's K.
    Threads { each: [usize; 2], slices: usize },
    /// Waves on the matrix unit, which stand in `down` rows.
    Waves { count: usize, down: usize, element_bytes: usize },
}

impl Tile {
    /// The tiles for any type. Each takes under 40 KiB of LDS.
    pub const PLAIN: [Self; 7] = [
        Self::plain([64, 128, 16], [8, 8], 1),
        Self::plain([64, 64, 16], [8, 4], 1),
        Self::plain([128, 32, 16], [8, 4], 1),
        Self::plain([32, 64, 32], [8, 4], 4),
        Self::plain([128, 16, 16], [4, 4], 1),
        Self::plain([16, 32, 64], [4, 4], 8),
        Self::plain([4, 64, 64], [4, 4], 16),
    ];

    /// The one tile for sums of 64 bits, which take twice the room.
    pub(crate) const WIDE: Self = Self::plain([32, 32, 8], [4, 4], 1);

    const fn plain(block: [usize; 3], each: [usize; 2], slices: usize) -> Self {
        Self { block, workers: Workers::Threads { each, slices } }
    }

    /// The tiles of the matrix unit, for elements of one or two bytes. Each takes at most 40 KiB of
    /// LDS. The small ones take longer steps along K, since they mostly wait for memory.
    pub fn for_matrix_unit(element_bytes: usize) -> [Self; 6] {
        let tile = |[m, n, k_bytes]: [usize; 3], count, down| Self {
            block: [m, n, k_bytes / element_bytes],
            workers: Workers::Waves { count, down, element_bytes },
        };
        [
            tile([128, 128, 64], 8, 2),
            tile([128, 64, 64], 4, 2),
            tile([128, 32, 64], 4, 4),
            tile([64, 64, 128], 4, 2),
            tile([32, 32, 256], 4, 2),
            tile([16, 64, 256], 4, 1),
        ]
    }

    pub(crate) fn threads(self, wave_size: usize) -> usize {
        match self.workers {
            Workers::Threads { each, slices } => {
                self.block[0] / each[0] * (self.block[1] / each[1]) * slices
            }
            Workers::Waves { count, .. } => count * wave_size,
        }
    }

    /// About how many blocks of it fit a compute unit's LDS and registers.
    pub(crate) fn resident(self, chip: Chip) -> usize {
        let (element_bytes, registers) = match self.workers {
            Workers::Threads { .. } => (4, 128),
            Workers::Waves { count, element_bytes, .. } => {
                (element_bytes, if count * chip.wave_size > 128 { 128 } else { 168 })
            }
        };
        let [m, n, k] = self.block;
        let by_memory = chip.unit_shared_bytes / (2 * (m + n) * k * element_bytes);
        let by_registers = chip.unit_registers / (registers * self.threads(chip.wave_size));
        by_memory.min(by_registers).max(1)
    }

    /// Adds the numbers by which its kernel knows it.
    pub(crate) fn define(self, recipe: Recipe, wave_size: usize) -> Recipe {
        let recipe = recipe
            .threads(self.threads(wave_size))
            .number("TILE_M", self.block[0])
            .number("TILE_N", self.block[1])
            .number("TILE_K", self.block[2]);
        match self.workers {
            Workers::Threads { each, slices } => recipe
                .number("THREAD_M", each[0])
                .number("THREAD_N", each[1])
                .number("SLICES", slices),
            Workers::Waves { count, down, .. } => {
                recipe.number("WAVES", count).number("WAVES_M", down)
            }
        }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [m, n, k] = self.block;
        let unit = if matches!(self.workers, Workers::Waves { .. }) { " matrix" } else { "" };
        write!(f, "{m}x{n}x{k}{unit}")
    }
}
