//! Matrix products and convolutions as GEMMs, which differ only in how the left operand is found.
//!
//! `matmul` and `convolution` put their steps as a [`Gemm`]. It takes the plain `kernel` or the
//! matrix unit's, and `variants` says which tiles of that are compiled and launched. A tuner gets the
//! rest from `candidates`. The `packer` makes weights of a right operand that is computed.

mod candidates;
mod convolution;
mod kernel;
mod matmul;
mod packer;
mod variants;

pub use candidates::{tiling_named, tilings};
pub use convolution::convolution;
use kernel::GemmKernel;
pub use kernel::multiplied_types;
pub use matmul::{matmul, quantized_matmul};
use packer::{Packer, Unpacked};
pub use variants::sum_type;
use variants::{Gemm, GemmBatch, GemmSpec, RightOperand, USUAL_ROWS, USUAL_SIZE, likely_rows};
