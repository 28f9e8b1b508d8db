//! What the kernels of one model are built with.

use std::sync::{Arc, OnceLock};

use pumice_core::{
    Interrupt, Result, compiled::Store, memory::Allocation, tensor::QuantizedTensor,
};

use super::{block_weights::BlockWeights, upload::Uploader};
use crate::device::gpu::{
    chip::{Hardware, MatrixUnit},
    launch::{Recipe, Variant},
    tiles::Tiling,
};

/// What preparing a step may use.
pub struct KernelBuilder<'a> {
    pub hardware: &'a Hardware,
    pub store: Option<&'a dyn Store>,
    pub uploader: Uploader<'a>,
    /// The variants that are yet to be compiled, in the order of their first use.
    pub pending: Vec<(Recipe, Arc<Variant>)>,
    /// The unit that the step may use for its [`multiplied_types`](super::multiplied_types).
    pub matrix_unit: Option<MatrixUnit>,
    /// Whether that unit sums runs of the step's products in `f16`.
    pub half_sums: bool,
    pub forced_tiling: Option<Tiling>,
    /// The step's weights as they have been packed so far, by slab. Its kernels share them.
    pub packed: Vec<(usize, Arc<Allocation>)>,
    /// The tables that gathers have packed. A model's last product often has the same weights.
    pub tables: Vec<(QuantizedTensor, BlockWeights)>,
}

impl KernelBuilder<'_> {
    /// The variant of `recipe`, which can be launched once the preparation is finished.
    pub fn variant(&mut self, recipe: Recipe) -> Arc<Variant> {
        if let Some((_, variant)) = self.pending.iter().find(|(known, _)| *known == recipe) {
            return variant.clone();
        }
        let variant = Arc::new(Variant {
            file: recipe.file,
            threads: recipe.threads,
            function: OnceLock::new(),
        });
        self.pending.push((recipe, variant.clone()));
        variant
    }

    /// As [`BlockWeights::upload`], unless one of the tables has the same weights.
    pub fn block_weights(
        &mut self,
        tensor: &QuantizedTensor,
        interrupt: &Interrupt,
    ) -> Result<Option<BlockWeights>> {
        match self.tables.iter().find(|(table, _)| table.is_same(tensor)) {
            Some((_, packed)) => Ok(Some(packed.clone())),
            None => BlockWeights::upload(&mut self.uploader, tensor, interrupt),
        }
    }
}
