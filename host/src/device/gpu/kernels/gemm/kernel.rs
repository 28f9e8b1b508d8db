//! Which of the two product kernels a step takes, and how that one wants its operands.

use std::sync::Arc;

use pumice_core::{Result, device::Step, memory::Allocation, tensor::DType};

use crate::device::gpu::{
    kernels::KernelBuilder,
    tiles::{GemmSize, Tile, Tiling, Workers},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GemmKernel {
    /// `product.hip`.
    Plain,
    /// `matrix_product.hip`, with left elements of this many bytes.
    Matrix { element_bytes: usize },
}

/// The side of the fragments that a matrix unit multiplies.
const FRAGMENT: usize = 16;
/// With fewer rows than this, packing a right operand in each run costs more than the unit saves.
const LEAST_ROWS_TO_PACK: usize = 32;
/// A `Chunk` of `tile.h`, and a `SLAB` of `matrix_product.hip`.
const CHUNK_BYTES: usize = 16;
const SLAB_BYTES: usize = 64;

/// The types that a matrix unit would multiply for a product.
pub fn multiplied_types(step: &Step) -> [DType; 2] {
    let [left, right] = [0, 1].map(|operand| step.inputs[operand].dtype);
    let is_widened =
        left.is_float() && (right == DType::F8E4M3 || step.inputs[1].quantized().is_some());
    [left, if is_widened { left } else { right }]
}

impl GemmKernel {
    fn of(tile: Tile) -> Self {
        match tile.workers {
            Workers::Threads { .. } => Self::Plain,
            Workers::Waves { element_bytes, .. } => Self::Matrix { element_bytes },
        }
    }

    /// The matrix unit's, if `step` may use that. Unless its right operand `is_packed` already, each
    /// run packs that into the workspace.
    pub fn on_matrix_unit(builder: &KernelBuilder, step: &Step, is_packed: bool) -> Option<Self> {
        let element_bytes = step.inputs[0].dtype.size();
        let can_pack = !step.lean && step.inputs[1].dtype.size() == element_bytes;
        let is_usable = builder.matrix_unit.is_some() && (is_packed || can_pack);
        is_usable.then_some(Self::Matrix { element_bytes })
    }

    /// For products of these `likely` sizes.
    pub fn new(builder: &KernelBuilder, step: &Step, is_packed: bool, likely: &[GemmSize]) -> Self {
        let pays = |matrix: Self, sizes @ GemmSize { m, n, k, .. }: GemmSize| {
            // A few columns leave most of either kernel's tile empty, and the estimate says which is worse.
            let tiles = [matrix, Self::Plain].into_iter().flat_map(|it| it.tiles(DType::F32));
            let best = || Tiling::best(tiles, true, sizes, builder.hardware.typical);
            let suits_n = n >= FRAGMENT || best().is_some_and(|it| Self::of(it.tile) == matrix);
            k >= FRAGMENT && suits_n && (is_packed || m >= LEAST_ROWS_TO_PACK)
        };
        let is_suited = |&matrix: &Self| match builder.forced_tiling {
            Some(forced) => Self::of(forced.tile) == matrix,
            None => likely.iter().any(|&sizes| pays(matrix, sizes)),
        };
        Self::on_matrix_unit(builder, step, is_packed).filter(is_suited).unwrap_or(Self::Plain)
    }

    pub fn file(self) -> &'static str {
        if self == Self::Plain { "product" } else { "matrix_product" }
    }

    /// The tiles that it has for sums of this type.
    pub fn tiles(self, sum: DType) -> Vec<Tile> {
        match self {
            Self::Plain if sum.size() == 8 => vec![Tile::WIDE],
            Self::Plain => Tile::PLAIN.into(),
            Self::Matrix { element_bytes } => Tile::for_matrix_unit(element_bytes).into(),
        }
    }

    /// How many elements of the left operand it reads at once, where `length` lie together.
    pub fn left_run(self, length: usize) -> usize {
        let longest = match self {
            Self::Plain => 4,
            Self::Matrix { element_bytes } => CHUNK_BYTES / element_bytes,
        };
        [longest, 4].into_iter().find(|&run| length.is_multiple_of(run)).unwrap_or(1)
    }

    /// How much of a column's K lies together in packed weights.
    pub fn slab(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Matrix { element_bytes } => SLAB_BYTES / element_bytes,
        }
    }

    /// The step's weights as `pack` lays them out for its slab, unless another of its kernels has them.
    pub fn packed(
        self,
        builder: &mut KernelBuilder,
        pack: impl FnOnce(&mut KernelBuilder) -> Result<Allocation>,
    ) -> Result<Arc<Allocation>> {
        if let Some((_, packed)) = builder.packed.iter().find(|(slab, _)| *slab == self.slab()) {
            return Ok(packed.clone());
        }
        let packed = Arc::new(pack(builder)?);
        builder.packed.push((self.slab(), packed.clone()));
        Ok(packed)
    }
}
