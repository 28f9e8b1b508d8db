//! The microkernels, and the table from which one is chosen. Depends on `microkernel` and `operands`.

pub mod bf16_dot;
pub mod block_format;
pub mod block_int8;
pub mod dequantizing;
pub mod dot;
mod float_tiles;
mod headroom;
mod int8;
pub mod int8_dot;
mod int8_wide;

use pumice_core::tensor::DType;

use super::microkernel::{Family, GemmTypes, Microkernel};
use crate::device::cpu::simd::{Isa, Unit};

/// Declares each row's module, lists its `FAMILY`, and names it to the tests.
macro_rules! table {
    ($($feature:tt => mod $name:ident;)+) => {
        $(pub mod $name;)+

        /// The CPU's GEMM microkernels. The first that serves a product's types is chosen.
        pub const MICROKERNELS: &[MicrokernelRow] = &[$(
            #[cfg(target_arch = "x86_64")]
            MicrokernelRow {
                name: stringify!($name),
                has_feature: || is_x86_feature_detected!($feature),
                family: &$name::FAMILY,
            },
        )+];

        #[doc(hidden)]
        #[macro_export]
        macro_rules! for_each_microkernel {
            ($each:ident) => { $($each!($feature, $name);)+ };
        }
    };
}

// Each row is the processor feature that a file needs, and that file.
table! {
    "fma" => mod sgemm;
    "f16c" => mod widening;
    "avx512vnni" => mod int8_vnni;
    "avx2" => mod int8_avx2;
    "fma" => mod plain;
}

/// A row of [`MICROKERNELS`].
pub struct MicrokernelRow {
    /// The name of its file.
    pub name: &'static str,
    has_feature: fn() -> bool,
    family: &'static Family,
}

impl MicrokernelRow {
    /// The types of the left and the right operand, for each product that it serves.
    pub fn operand_types(&self) -> impl Iterator<Item = [DType; 2]> {
        self.family.types.iter().map(|types| [types.a, types.b])
    }

    /// What the names in profiles start with, of a matrix product and of a convolution.
    pub fn profile_names(&self) -> [&'static str; 2] {
        self.family.profile_names
    }

    /// The one that is chosen for operands of these types, if this processor has `isa`.
    pub fn chosen(isa: Isa, operands: [DType; 2]) -> Option<&'static Self> {
        Some(choose(Unit::detect(isa)?, operands)?.0)
    }
}

/// The first row that serves `operands` on this processor, with its types and its microkernel.
pub fn choose(
    unit: Unit,
    operands: [DType; 2],
) -> Option<(&'static MicrokernelRow, GemmTypes, Box<dyn Microkernel>)> {
    MICROKERNELS.iter().filter(|row| (row.has_feature)()).find_map(|row| {
        let &types = row.family.types.iter().find(|types| [types.a, types.b] == operands)?;
        Some((row, types, (row.family.new)(unit, types)?))
    })
}
