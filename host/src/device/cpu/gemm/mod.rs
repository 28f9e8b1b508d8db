//! The GEMM, `C = A · B`, that matrix products, convolution and attention all end in.
//!
//! A is M by K and B is K by N. B is packed into *panels* of NR columns. A row of A may be made of
//! several *segments*, which is how a convolution's window becomes a row without being copied.
//!
//! Each file uses only those before it:
//!
//! 1. `operands`, `lookahead`, `finite`, `halves`, `number`, `gemv` and `packed`: matrices and their memory.
//! 2. `microkernel` is the trait of an innermost loop, and `microkernels` has the table of them. They
//!    alone know the types of the elements.
//! 3. `macrokernel` takes a microkernel over one block, and `weights` packs a constant B for it.
//! 4. `tiling`, `patch` and `windows` cut a product or a convolution into tasks, and `unfold` makes
//!    windows the columns of B instead.
//! 5. `driver` runs those tasks, from packing to the epilogue. `thin` and `int8_gemv` serve what is
//!    too small for it.
//!
//! Depends on `elementwise`, `copy` and the ground that kernels stand on.

mod driver;
mod finite;
mod gemv;
mod halves;
pub mod int8_gemv;
mod lookahead;
mod macrokernel;
mod microkernel;
mod microkernels;
mod number;
mod operands;
mod packed;
mod patch;
mod thin;
mod tiling;
mod unfold;
mod weights;
mod windows;

pub use driver::{ASource, BSource, Driver, MatrixRows};
pub use finite::are_finite;
pub use gemv::{FEW_ROWS, gemv};
pub use halves::exact_half;
pub use lookahead::{Lookahead, Upcoming};
pub use macrokernel::{Gemm, KBlocks, Macrokernel, Panels};
pub use microkernel::{GemmTypes, MR, Start, Tiles, tile_cycles};
pub use microkernels::{MICROKERNELS, MicrokernelRow, sgemm};
pub(super) use number::with_number;
pub use operands::{AMatrix, BLayout, BMatrix, has_dense_rows, suits_a, suits_gemv};
pub use packed::{Origin, Packed};
pub use patch::Region;
pub use thin::Thin;
pub use tiling::{GemmSizes, block_rows};
pub use unfold::{Unfolding, WindowColumns};
pub use weights::{FloatPanel, Weights};
pub use windows::WindowRows;
