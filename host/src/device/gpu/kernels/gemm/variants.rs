//! The variants of one GEMM step, and the choice among them for real sizes.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Layouts, Step},
    error,
    facts::Dim,
    memory::{Allocation, rounded},
    tensor::DType,
};

use super::{GemmKernel, Packer, Unpacked};
use crate::device::gpu::{
    chip::Chip,
    kernels::{KernelBuilder, block_weights::BlockWeights, epilogue},
    launch::{Arguments, Dispatch, Recipe, Scales, Series, Template, Variant, Walk},
    tiles::{GemmSize, Tile, Tiling},
};

/// What is assumed of a K or an N that is not known.
pub const USUAL_SIZE: usize = 256;
/// The numbers of rows to prepare for where not even the rank is known.
pub const USUAL_ROWS: [usize; 3] = [1, USUAL_SIZE, USUAL_SIZE * USUAL_SIZE];

/// Where a step's kernel finds its right operand.
pub enum RightOperand {
    /// Where it is. Only the plain kernel can read it so.
    InPlace,
    /// A constant, as `weights` has packed it.
    Weights(Arc<Allocation>),
    /// A constant that stays block-quantised.
    Quantized(BlockWeights),
    /// In the workspace, where each run packs it.
    Computed(Packer),
}

/// What a step fixes about its products before any size is known.
pub struct GemmSpec {
    /// The type of `left_operand.h`.
    pub left_shape: Template,
    pub kernel: GemmKernel,
    /// See [`GemmKernel::left_run`].
    pub left_run: usize,
    pub right: RightOperand,
    /// Sizes that are typical of the step. Tiles are prepared to suit them.
    pub likely: Vec<GemmSize>,
}

/// A batch of products with real sizes.
pub struct GemmBatch {
    pub sizes: GemmSize,
    /// The output's axis along the columns.
    pub column_axis: usize,
    /// Along K and N.
    pub right_strides: [isize; 2],
    /// The `batch` of the kernel's arguments.
    pub batch: Walk,
    /// What to pack, for a [`RightOperand::Computed`]. The fields above tell of the packed matrices.
    pub unpacked: Option<Unpacked>,
}

/// The variants of one step.
pub struct Gemm {
    tiles: Vec<(Tile, Arc<Variant>)>,
    partial_sums: Option<Arc<Variant>>,
    right: RightOperand,
    sum: DType,
    scales: Scales,
    chip: Chip,
    forced: Option<Tiling>,
}

/// The numbers of rows to prepare for, given the sizes that they are the product of.
pub fn likely_rows(factors: impl Iterator<Item = Dim> + Clone) -> Vec<usize> {
    let known = factors.clone().filter_map(Dim::size).fold(1, usize::saturating_mul);
    let guesses: &[usize] = match factors.filter(|dim| dim.size().is_none()).count() {
        0 => &[1],
        _ if known > 16 => &[1, 8, 64],
        _ => &[1, 128, 1024, 8192, 65_536],
    };
    guesses.iter().map(|&guess| known.saturating_mul(guess).min(1 << 31)).collect()
}

/// The type in which the products of `step` are summed.
pub fn sum_type(step: &Step) -> DType {
    match step.primitive.output_types(step.inputs[0].dtype)[0] {
        result if result.size() == 8 => result,
        result if result.is_float() => DType::F32,
        _ => DType::I32,
    }
}

impl Gemm {
    pub fn new(builder: &mut KernelBuilder, step: &Step, spec: GemmSpec) -> Self {
        let [left, right] = [0, 1].map(|operand| step.inputs[operand].dtype);
        let (right, weights) = match &spec.right {
            RightOperand::Quantized(weights) => (left, weights.format.template()),
            _ => (right, Template("Unquantized", Vec::new())),
        };
        let sum = sum_type(step);
        let candidates = spec.kernel.tiles(sum);
        let forced = builder.forced_tiling.filter(|forced| candidates.contains(&forced.tile));
        let suited = |&sizes: &GemmSize| {
            forced.or_else(|| {
                Tiling::best(candidates.iter().copied(), true, sizes, builder.hardware.typical)
            })
        };
        let tilings: Vec<_> = spec.likely.iter().filter_map(suited).collect();

        let recipe = |file| epilogue::with_epilogue(Recipe::new(file).element("Sum", sum), step);
        let mut common = recipe(spec.kernel.file())
            .element("Left", left)
            .element("Right", right)
            .template("Weights", weights)
            .template("LeftShape", spec.left_shape)
            .number("LEFT_RUN", spec.left_run)
            .flag("RIGHT_QUADS", !matches!(spec.right, RightOperand::InPlace));
        if builder.half_sums && spec.kernel != GemmKernel::Plain {
            common = common.flag("HALF_SUMS", true);
        }
        let mut tiles = Vec::new();
        for &Tiling { tile, .. } in &tilings {
            if tiles.iter().all(|(known, _)| *known != tile) {
                let recipe = tile.define(common.clone(), builder.hardware.actual.wave_size);
                tiles.push((tile, builder.variant(recipe)));
            }
        }
        let splits = tilings.iter().any(|tiling| tiling.splits > 1);
        let partial_sums = splits.then(|| builder.variant(recipe("partial_sums")));
        let (scales, chip) = (Scales::of(step.epilogue), builder.hardware.actual);
        Self { tiles, partial_sums, right: spec.right, sum, scales, chip, forced }
    }

    /// `left_shape` appends the last field of the kernel's arguments.
    pub fn plan(
        &self,
        layouts: &Layouts,
        gemms: &GemmBatch,
        left_shape: impl FnOnce(&mut Arguments),
    ) -> Result<Series> {
        let (sizes, outputs) = (gemms.sizes, layouts.outputs[0].count());
        let (tiling, variant) = self.choose(sizes, layouts.lean)?;
        let (tiles, splits) = (tiling.tiles(sizes), tiling.splits);
        let (rows, columns) = epilogue::matrix(layouts, gemms.column_axis);

        // The workspace starts with the partial sums.
        let mut workspace_bytes = if splits > 1 { splits * outputs * self.sum.size() } else { 0 };
        let (mut dispatches, mut arguments) = (Vec::new(), Arguments::new(layouts));
        arguments.operand(0);
        let (mut _weights, mut right_strides) = (None, gemms.right_strides);
        match (&self.right, &gemms.unpacked) {
            (RightOperand::Weights(packed), _) => {
                _weights = Some(packed.clone());
                let elements = packed.len() / layouts.operands[1].dtype.size();
                arguments.address(packed.address()).bound(elements)
            }
            (RightOperand::Quantized(weights), _) => {
                _weights = Some(weights.memory.clone());
                right_strides = [0, weights.format.panel_tiles as isize];
                arguments.address(weights.memory.address())
            }
            (RightOperand::Computed(packer), Some(unpacked)) => {
                let start = rounded(workspace_bytes);
                let (packing, bytes) = packer.plan(layouts, unpacked, start)?;
                dispatches.push(packing);
                workspace_bytes = start + bytes;
                arguments.workspace(start)
            }
            _ => arguments.operand(1),
        };
        arguments.workspace(0).elementwise(&rows, &columns, self.scales);
        arguments.ints([sizes.m, sizes.n, sizes.k, tiling.k_per_split(sizes), outputs]);
        tile_order(arguments.bound(splits * outputs), tiles, sizes);
        left_shape(arguments.ints(right_strides).walk(&gemms.batch));
        let grid = [tiles.iter().product::<usize>() * sizes.batch, splits];
        let work = tiling.tile.block[0] * tiling.tile.block[1] * tiling.k_per_split(sizes);
        dispatches.push(Dispatch::grid(variant, grid, &mut arguments)?.with_block_work(work));

        if let Some(partial_sums) = self.partial_sums.as_ref().filter(|_| splits > 1) {
            let row_quads = columns.size.div_ceil(4);
            let quads = rows.count() * row_quads;
            let mut arguments = Arguments::new(layouts);
            arguments.workspace(0).elementwise(&rows, &columns, self.scales);
            arguments.int(quads).divisor(row_quads).ints([splits, outputs]);
            dispatches.push(Dispatch::threads(partial_sums, quads, &mut arguments)?);
        }
        let series = Series::new(dispatches, workspace_bytes);
        Ok(Series { name: format!("product {tiling}"), first_overwritable: 2, _weights, ..series })
    }

    fn choose(&self, sizes: GemmSize, lean: bool) -> Result<(Tiling, &Arc<Variant>)> {
        let tiles = self.tiles.iter().map(|(tile, _)| *tile);
        let tiling = match self.forced {
            Some(forced) if lean => Some(Tiling { splits: 1, ..forced }),
            Some(forced) => Some(forced.fitted(sizes)),
            None => Tiling::best(tiles, self.partial_sums.is_some() && !lean, sizes, self.chip),
        };
        let variant = |tiling: Tiling| {
            let (_, variant) = self.tiles.iter().find(|(tile, _)| *tile == tiling.tile)?;
            Some((tiling, variant))
        };
        tiling.and_then(variant).ok_or_else(|| error!(Unsupported, "no tile was prepared"))
    }
}

/// Appends the kernel's `TileOrder`.
fn tile_order(arguments: &mut Arguments, [across, down]: [usize; 2], sizes: GemmSize) {
    /// A right operand of this many elements stays in an APU's cache anyway.
    const CACHED: usize = 1 << 17;
    let height = if sizes.k * sizes.n > CACHED { 8 } else { 1 };
    let last_layer = (down - 1) / height;
    arguments.divisors([across * down, across * height, height, down - last_layer * height]);
    arguments.int(last_layer);
}
