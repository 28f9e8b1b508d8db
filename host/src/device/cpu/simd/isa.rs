//! Which instruction set the kernels use.

use std::{fmt, str::FromStr};

use pumice_core::{Error, Result, bail};

use super::vector::Simd;
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512};

/// Evaluates `$body` with `$simd` bound to the token in a [`Unit`].
macro_rules! with_simd {
    ($unit:expr, |$simd:ident| $body:expr) => {
        match $unit {
            #[cfg(target_arch = "x86_64")]
            $crate::device::cpu::simd::Unit::Avx2($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::device::cpu::simd::Unit::Avx512($simd) => $body,
        }
    };
}

/// As [`with_simd!`], in a function of its own that is compiled for the instruction set.
macro_rules! vectorized {
    ($unit:expr, |$simd:ident| $body:expr) => {
        $crate::device::cpu::simd::with_simd!(
            $unit,
            |$simd| $crate::device::cpu::simd::Simd::enter(
                $simd,
                #[inline(always)]
                || $body,
            )
        )
    };
}
pub(in crate::device::cpu) use {vectorized, with_simd};

/// An instruction set that the CPU kernels are tuned for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// AVX2, FMA and F16C, as on Zen 2 and 3. Written `avx2`.
    Avx2,
    /// AVX-512F, as on Zen 4 and 5. Written `avx512`.
    Avx512,
}

impl Isa {
    /// Every instruction set, the fastest first.
    pub const ALL: [Self; 2] = [Self::Avx512, Self::Avx2];

    /// The fastest that this processor has.
    pub fn detect() -> Option<Self> {
        Self::ALL.into_iter().find(|isa| isa.is_available())
    }

    /// Whether this processor has it.
    pub fn is_available(self) -> bool {
        Unit::detect(self).is_some()
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        })
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "avx2" => Ok(Self::Avx2),
            "avx512" | "avx-512" => Ok(Self::Avx512),
            _ => bail!(BadOption, "expected the instruction set avx2 or avx512, found {name:?}"),
        }
    }
}

/// The token of whichever instruction set was chosen. Other architectures have none.
#[derive(Clone, Copy)]
pub enum Unit {
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
}

impl Unit {
    pub fn detect(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        return match isa {
            Isa::Avx2 => Avx2::detect().map(Self::Avx2),
            Isa::Avx512 => Avx512::detect().map(Self::Avx512),
        };
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    pub fn isa(self) -> Isa {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => Isa::Avx2,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => Isa::Avx512,
        }
    }

    /// Calls `work` from a function of its own that may use AVX2, which every unit has. It is for
    /// loops that the compiler vectorises, and that wider vectors would not pay a second copy of.
    #[inline(always)]
    pub fn with_avx2<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        return self.avx2().enter(work);
        #[cfg(not(target_arch = "x86_64"))]
        match self {}
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn avx2(self) -> Avx2 {
        match self {
            Self::Avx2(avx2) => avx2,
            Self::Avx512(avx512) => avx512.avx2(),
        }
    }

    /// The elements of a vector.
    #[inline]
    pub fn lanes(self) -> usize {
        self.widths().0
    }

    /// The columns of a panel of `f32`.
    #[inline]
    pub fn panel_width(self) -> usize {
        self.widths().1
    }

    #[inline]
    fn widths(self) -> (usize, usize) {
        fn of<S: Simd>(_: S) -> (usize, usize) {
            (S::LANES, S::LANES * S::TILE_VECTORS)
        }
        with_simd!(self, |simd| of(simd))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_survive_a_round_trip_and_others_are_refused() {
        for isa in Isa::ALL {
            assert_eq!(isa.to_string().parse(), Ok(isa));
        }
        assert_eq!("neon".parse::<Isa>().unwrap_err().kind(), pumice_core::ErrorKind::BadOption);
    }
}
