//! The traits that kernels are written against.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::Pod;
use pumice_core::Interrupt;

use crate::device::cpu::span::{Grid, GridMut, Span, SpanMut, in_pieces};

/// The most lanes of any vector.
pub const MAX_LANES: usize = 16;

/// See [`Simd::read_e4m3`].
pub const E4M3_FACTOR: f32 = 256.0;
/// Clears the second copy of the sign, in an E4M3 number that was extended and shifted.
pub(super) const E4M3_FIELDS: i16 = !(1 << 14);

/// Proof that the processor has an instruction set, and the source of its vectors.
pub trait Simd: Copy {
    type Vector: Vector;
    /// The elements of a vector.
    const LANES: usize = Self::Vector::LANES;
    /// The vectors across a tile of a matrix product: what the registers hold six rows of.
    const TILE_VECTORS: usize;

    /// Calls `work` from a function of its own that may use the instruction set.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;

    /// These `bits` in each pair of lanes.
    fn splat_bits(self, bits: u64) -> Self::Vector;

    /// # Safety
    ///
    /// A whole vector must be readable at `from`.
    unsafe fn read(self, from: *const f32) -> Self::Vector;

    /// The first `count` lanes from memory, and zeros.
    ///
    /// # Safety
    ///
    /// `count` must be below `LANES`, and that many elements readable at `from`.
    unsafe fn read_masked(self, from: *const f32, count: usize) -> Self::Vector;

    /// # Safety
    ///
    /// An integer for each lane must be readable at `from`.
    unsafe fn read_integers(self, from: *const i32) -> Self::Vector;

    /// # Safety
    ///
    /// A byte for each lane must be readable at `from`.
    unsafe fn read_bytes(self, from: *const u8, are_signed: bool) -> Self::Vector;

    /// # Safety
    ///
    /// An `f16` for each lane must be readable at `from`.
    unsafe fn read_f16(self, from: *const u8) -> Self::Vector;

    /// # Safety
    ///
    /// A `bf16` for each lane must be readable at `from`.
    unsafe fn read_bf16(self, from: *const u8) -> Self::Vector;

    /// Moves the fields of E4M3 numbers into those of `f16`, which makes them [`E4M3_FACTOR`] times
    /// too small. NaN does not survive that.
    ///
    /// # Safety
    ///
    /// A byte for each lane must be readable at `from`.
    unsafe fn read_e4m3(self, from: *const u8) -> Self::Vector;

    /// Rounds each lane, which must fit an `i16`, and writes the low byte of that plus `offset`.
    ///
    /// # Safety
    ///
    /// A byte for each lane of the four vectors must be writable at `to`.
    unsafe fn write_bytes(self, vectors: [Self::Vector; 4], offset: u8, to: *mut u8);

    /// Rounds each lane, which must fit an `i32`, adds `offset`, and writes the nearest `u8` to that
    /// with the bits of `flip` inverted.
    ///
    /// # Safety
    ///
    /// As for [`Self::write_bytes`].
    unsafe fn write_saturated(self, vectors: [Self::Vector; 4], offset: u8, to: *mut u8, flip: u8);

    /// Copies the transpose of `from` to `to`. Both are 8 by 8, with dense rows.
    fn transpose_8x8(self, from: Grid, to: GridMut);

    /// The same for squares of elements of one or two bytes, whose rows are 16 bytes long.
    fn transpose_16_bytes<T: Pod>(self, from: Grid<T>, to: GridMut<T>);

    /// Asks for the cache line at `address`, which need not be valid.
    fn prefetch(self, address: *const u8);

    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.splat(0.0)
    }

    /// Up to `count` lanes from memory, and zeros.
    ///
    /// # Safety
    ///
    /// That many elements must be readable at `from`.
    #[inline(always)]
    unsafe fn read_up_to(self, from: *const f32, count: usize) -> Self::Vector {
        // SAFETY: neither reads more than `count` elements.
        unsafe {
            if count >= Self::LANES { self.read(from) } else { self.read_masked(from, count) }
        }
    }

    /// The elements from `at`, with zeros for those past the end of `span`.
    #[inline(always)]
    fn load(self, span: Span<f32, impl Copy>, at: usize) -> Self::Vector {
        // SAFETY: the count stops at the end of the span.
        unsafe { self.read_up_to(span.as_ptr().wrapping_add(at), span.len().saturating_sub(at)) }
    }

    /// The elements from `at`, with `fill` for those past the end of `span`.
    #[inline(always)]
    fn load_or(self, span: Span, at: usize, fill: Self::Vector) -> Self::Vector {
        const INDICES: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        let (count, loaded) = (span.len().saturating_sub(at), self.load(span, at));
        if count >= Self::LANES {
            return loaded;
        }
        let present = self.load(Span::of_slice(&INDICES), 0).less(self.splat(count as f32));
        loaded.or_else(present, fill)
    }

    /// Gives `work` each vector of the rows `from`, padded with `fill`, and stores its results in
    /// `to`, unless that is empty. The rows have one length. `work` must be inlined too.
    #[inline(always)]
    fn sweep<const N: usize>(
        self,
        from: [Span; N],
        fill: f32,
        to: SpanMut,
        mut work: impl FnMut([Self::Vector; N]) -> Self::Vector,
    ) {
        let (length, stores) = (from[0].len(), to.len() > 0);
        assert!(from.iter().all(|row| row.len() == length) && (!stores || to.len() >= length));
        let mut values = [self.zero(); N];
        for vector in 0..length / Self::LANES {
            for (value, row) in values.iter_mut().zip(&from) {
                // SAFETY: the vector is within the length.
                *value = unsafe { self.read(row.as_ptr().add(vector * Self::LANES)) };
            }
            let result = work(values);
            if stores {
                // SAFETY: as above.
                unsafe { result.write(to.as_mut_ptr().add(vector * Self::LANES)) };
            }
        }
        let at = length - length % Self::LANES;
        if at < length {
            for (value, &row) in values.iter_mut().zip(&from) {
                *value = self.load_or(row, at, self.splat(fill));
            }
            work(values).store(to, at);
        }
    }

    /// As [`Self::sweep`], [`in_pieces`].
    #[inline(always)]
    fn sweep_until<const N: usize>(
        self,
        interrupt: &Interrupt,
        from: [Span; N],
        fill: f32,
        to: SpanMut,
        mut work: impl FnMut([Self::Vector; N]) -> Self::Vector,
    ) {
        in_pieces(
            from[0].len(),
            interrupt,
            #[inline(always)]
            |piece| {
                let mut parts = from;
                for part in &mut parts {
                    *part = part.slice(piece.clone());
                }
                #[allow(clippy::redundant_closure, reason = "a call by `&mut` may not be inlined")]
                self.sweep(
                    parts,
                    fill,
                    if to.len() > 0 { to.skip(piece.start) } else { to },
                    #[inline(always)]
                    |values| work(values),
                );
            },
        );
    }
}

/// Lanes of `f32`. A mask has a truth value for each.
pub trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    type Mask: Copy;
    const LANES: usize;

    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// As [`Self::mul_add`], where the vectors hold the bits of other numbers. Integers wrap.
    fn mul_add_f64(self, factor: Self, addend: Self) -> Self;
    fn mul_add_i32(self, factor: Self, addend: Self) -> Self;
    fn mul_add_i64(self, factor: Self, addend: Self) -> Self;
    /// The larger; `self` where either is NaN.
    fn at_least(self, floor: Self) -> Self;
    /// The smaller; `self` where either is NaN.
    fn at_most(self, ceiling: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    /// To nearest, ties to even.
    fn round(self) -> Self;
    fn less(self, other: Self) -> Self::Mask;
    fn less_or_equal(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    /// `self` where `mask` is true, and `other` elsewhere.
    fn or_else(self, mask: Self::Mask, other: Self) -> Self;
    /// Two to the power of whole numbers from -126 to 127. Gives zero for -127, infinity for 128.
    fn power_of_two(self) -> Self;
    /// Times two to a whole `power` within ±250, which may give a subnormal or infinity.
    fn scaled(self, power: Self) -> Self;
    /// The exponents, and the significands in `[1, 2)`, of positive normal numbers.
    fn decompose(self) -> (Self, Self);
    /// The bits of each lane, shifted by the number that the bits of `distance` make.
    fn shifted_right(self, distance: Self) -> Self;
    /// The integers that the bits under `mask` make.
    fn masked_integers(self, mask: Self) -> Self;
    /// The entries of `table` that the lowest four bits of each lane pick.
    fn look_up(self, table: &[f32; 16]) -> Self;
    /// The same for the lowest two bits, which AVX2 is four times as quick at.
    fn look_up_among_four(self, table: [f32; 4]) -> Self;
    /// The bits of these whole numbers plus the `i32` whose bits are in `integers`.
    fn added_to_integers(self, integers: Self) -> Self;
    /// The sum of the lanes.
    fn sum(self) -> f32;
    /// The largest lane, if none is NaN.
    fn largest(self) -> f32;

    /// # Safety
    ///
    /// A whole vector must be writable at `to`.
    unsafe fn write(self, to: *mut f32);

    /// # Safety
    ///
    /// An `f16` for each lane must be writable at `to`.
    unsafe fn write_f16(self, to: *mut u8);

    /// Writes the first `count` lanes.
    ///
    /// # Safety
    ///
    /// `count` must be below `LANES`, and that many elements writable at `to`.
    unsafe fn write_masked(self, to: *mut f32, count: usize);

    /// Writes up to `count` lanes.
    ///
    /// # Safety
    ///
    /// That many elements must be writable at `to`.
    #[inline(always)]
    unsafe fn write_up_to(self, to: *mut f32, count: usize) {
        // SAFETY: neither writes more than `count` elements.
        unsafe { if count >= Self::LANES { self.write(to) } else { self.write_masked(to, count) } }
    }

    /// Writes from `at`, leaving out the lanes past the end of `span`.
    #[inline(always)]
    fn store(self, span: SpanMut, at: usize) {
        // SAFETY: the count stops at the end of the span.
        unsafe {
            self.write_up_to(span.as_mut_ptr().wrapping_add(at), span.len().saturating_sub(at))
        }
    }

    /// The larger; NaN where either is.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.at_least(other).or_else(other.equal(other), other)
    }

    /// The smaller; NaN where either is.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.at_most(other).or_else(other.equal(other), other)
    }
}

/// Defines methods of a vector type that are each an expression over intrinsics on registers.
macro_rules! register_methods {
    ($(fn $name:ident($($parameter:tt)*) -> $result:ty = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name($($parameter)*) -> $result {
            // SAFETY: the receiver proves the instruction set, and no memory is touched.
            unsafe { $body }
        }
    )+};
}

/// Defines methods that are each an expression over intrinsics that reach memory.
macro_rules! memory_methods {
    ($(fn $name:ident($($parameter:tt)*) -> $result:ty = $body:expr;)+) => {$(
        #[inline(always)]
        unsafe fn $name($($parameter)*) -> $result {
            // SAFETY: the receiver proves the instruction set, and the caller vouches for the memory.
            // Lanes outside a mask are not touched.
            unsafe { $body }
        }
    )+};
}

/// Implements arithmetic operators for a vector type, each by one intrinsic.
macro_rules! operators {
    ($vector:ty: $($operator:ident $method:ident $intrinsic:ident),+) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            register_methods! {
                fn $method(self, other: Self) -> Self = Self($intrinsic(self.0, other.0));
            }
        }
    )+};
}
pub(in crate::device::cpu) use {memory_methods, operators, register_methods};
