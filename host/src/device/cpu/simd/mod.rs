//! Vectors of `f32`, so that each kernel is written once for every instruction set.
//!
//! A [`Simd`] value is a token that exists only after its instructions were detected, and vectors
//! come only from tokens, so their operations are safe. Code that uses them must be inlined into a
//! [`vectorized!`] block, or every operation becomes a call: mark it `#[inline(always)]`, and prefer
//! loops to closures.
//!
//! Depends on `span`.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod doubles;
mod isa;
pub mod math;
mod vector;

pub use isa::{Isa, Unit};
pub(super) use isa::{vectorized, with_simd};
pub use vector::{E4M3_FACTOR, MAX_LANES, Simd, Vector};
#[cfg(target_arch = "x86_64")]
pub(in crate::device::cpu) use {
    avx2::Avx2,
    avx512::{Avx512, F32x16},
    vector::{memory_methods, register_methods},
};
