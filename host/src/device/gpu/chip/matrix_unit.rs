//! The instructions with which each family of chips multiplies 8-bit and 16-bit types.

use std::fmt;

use pumice_core::tensor::DType;

use super::{Platform, Target};

/// How a chip multiplies 8-bit and 16-bit types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatrixUnit {
    /// Products of `f16` that are summed in `f32`, where there are no dot products.
    Mixed,
    /// Dot products of two `f16` or four bytes.
    Dot,
    /// RDNA 3's products of 16 × 16 fragments.
    WmmaRdna3,
    /// RDNA 4's, which spread a fragment over the lanes otherwise.
    WmmaRdna4,
    /// NVIDIA's, from Ampere on.
    Mma,
    /// Vulkan's cooperative matrices, whatever instructions the driver makes of them.
    Cooperative,
}

impl MatrixUnit {
    /// The unit that Pumice uses on `target`. A chip that it does not know gets none.
    pub fn of(target: &Target) -> Option<Self> {
        if target.platform() == Platform::Cuda {
            return (target.generation() >= 8).then_some(Self::Mma);
        }
        // The first two families have chips with dot products and chips without. Later minor
        // versions, such as gfx1250, lay WMMA's fragments out anew.
        Some(match target.version() {
            [9, 0, 0x0 | 0x2 | 0x4 | 0x9 | 0xc] | [10, 1, 0 | 3] => Self::Mixed,
            [9, 0, 0x6 | 0x8 | 0xa] | [9, 4 | 5, _] | [10, 1, 1 | 2] | [10, 3, _] => Self::Dot,
            [11, 0 | 5, _] => Self::WmmaRdna3,
            [12, 0, _] => Self::WmmaRdna4,
            _ => return None,
        })
    }

    /// Whether it multiplies operands of these types.
    pub fn multiplies(self, operands: [DType; 2]) -> bool {
        use DType::{BF16, F16, I8, U8};
        match operands {
            [F16, F16] => true,
            [BF16, BF16] => !matches!(self, Self::Mixed | Self::Dot | Self::Cooperative),
            [I8 | U8, I8] | [U8, U8] => self != Self::Mixed,
            _ => false,
        }
    }

    /// The most multiply-adds of `dtype` that one compute unit can start in a cycle.
    pub fn rate(self, dtype: DType) -> usize {
        let [halves, bytes] = match self {
            Self::Mixed => [64, 0],
            Self::Dot => [128, 256],
            Self::WmmaRdna3 | Self::Cooperative => [256, 256],
            Self::WmmaRdna4 => [512, 1024],
            Self::Mma => [1280, 2560],
        };
        if dtype.is_float() { halves } else { bytes }
    }
}

impl fmt::Display for MatrixUnit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Mixed => "mixed f16",
            Self::Dot => "dot2 and dot4",
            Self::WmmaRdna3 | Self::WmmaRdna4 => "WMMA",
            Self::Mma => "mma",
            Self::Cooperative => "cooperative matrices",
        })
    }
}
