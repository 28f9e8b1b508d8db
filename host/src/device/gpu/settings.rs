//! What one model asks of a GPU. Models that share a GPU may differ in all of it.

use super::results::Entry;

/// How one model's kernels are chosen.
#[derive(Clone, Debug)]
pub struct ModelSettings {
    /// Whether 8-bit and 16-bit types are multiplied by WMMA, dot products or packed arithmetic.
    pub matrix_unit: bool,
    /// Whether runs of 32 products of `f16` may be summed in `f16`, where that is quicker.
    pub half_sums: bool,
    /// How MIOpen and rocBLAS are used.
    pub vendor: VendorOptions,
    /// The tuning results to follow. Of those that fit a step, the last holds.
    pub results: Vec<Entry>,
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            matrix_unit: true,
            half_sums: false,
            vendor: VendorOptions::default(),
            results: Vec::new(),
        }
    }
}

impl ModelSettings {
    /// Whether lean kernels could take less memory. They do without libraries and tuning, each of
    /// which may keep a copy of the weights.
    pub fn has_lean_kernels(&self) -> bool {
        self.vendor.libraries == VendorLibraries::Prefer || !self.results.is_empty()
    }
}

/// When MIOpen and rocBLAS are used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VendorLibraries {
    /// Where tuning finds them faster.
    #[default]
    Auto,
    /// Wherever they apply.
    Prefer,
    /// Never; they are not even loaded.
    Off,
}

/// How MIOpen and rocBLAS are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VendorOptions {
    /// When.
    pub libraries: VendorLibraries,
    /// Has convolutions tuned, with MIOpen among the candidates after its full search.
    pub exhaustive_search: bool,
    /// Whether MIOpen gets all the workspace that it asks for, and not 32 MiB at most.
    pub max_workspace: bool,
}

impl Default for VendorOptions {
    fn default() -> Self {
        Self { libraries: VendorLibraries::Auto, exhaustive_search: false, max_workspace: true }
    }
}
