//! Just enough algebra to prove that two sizes are equal for every input.
//!
//! Fusion needs such proofs: a residual can join a convolution only if it does not broadcast the
//! result. Formulas are brought to a normal form and interned, so equal symbols are equal numbers.
//! Unequal symbols prove nothing.

use alloc::{vec, vec::Vec};
use core::fmt;

use hashbrown::HashMap;

/// An integer that is known, or that stands for the same number wherever it appears in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    /// Known.
    Fixed(i64),
    /// An entry of [`Symbols`].
    Symbol(usize),
}

impl Dim {
    /// The number, if it is known.
    pub fn fixed(self) -> Option<i64> {
        match self {
            Self::Fixed(number) => Some(number),
            Self::Symbol(_) => None,
        }
    }

    /// The number, if it is known and can be a size.
    pub fn size(self) -> Option<usize> {
        self.fixed()?.try_into().ok()
    }

    /// Whether both are known and they differ.
    pub fn contradicts(self, other: Self) -> bool {
        matches!((self, other), (Self::Fixed(a), Self::Fixed(b)) if a != b)
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Fixed(size.try_into().unwrap_or(i64::MAX))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(number) => number.fmt(f),
            Self::Symbol(_) => f.write_str("?"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Formula {
    Free,
    Offset(usize, i64),
    Sum(usize, usize),
    /// A coefficient and sorted factors.
    Product(i64, Vec<usize>),
    /// Rounded down.
    Quotient(usize, i64),
    /// The size that these sorted sizes broadcast to.
    Broadcast(Vec<usize>),
    /// This, or zero if it is negative.
    Clamped(usize),
    /// The first size, or the second where the first is zero.
    Otherwise(usize, Dim),
}

/// A longer formula becomes a free symbol, which keeps inference linear in the graph.
const MAX_OPERANDS: usize = 16;

/// The table behind [`Dim::Symbol`]. Arithmetic on fixed numbers never touches it.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    formulas: Vec<Formula>,
    non_negative: Vec<bool>,
    interned: HashMap<Formula, usize>,
}

impl Symbols {
    /// An integer that equals no other.
    pub fn any_integer(&mut self) -> Dim {
        self.formulas.push(Formula::Free);
        self.non_negative.push(false);
        Dim::Symbol(self.formulas.len() - 1)
    }

    /// A size that equals no other.
    pub fn any_size(&mut self) -> Dim {
        let dim = self.any_integer();
        self.proved_size(dim)
    }

    /// The size of an axis that is `dim` long. That says nothing of `dim` itself, which may be
    /// negative in a run that never makes the axis.
    pub fn as_size(&mut self, dim: Dim) -> Dim {
        match dim {
            Dim::Symbol(symbol) if !self.is_size(dim) => self.size_of(Formula::Clamped(symbol)),
            _ => dim,
        }
    }

    /// `size`, or `fallback` where that is zero.
    pub fn unless_zero(&mut self, size: Dim, fallback: Dim) -> Dim {
        match size {
            Dim::Fixed(0) => fallback,
            Dim::Symbol(symbol) if !self.zero_implies_zero(size, fallback) => {
                self.size_of(Formula::Otherwise(symbol, fallback))
            }
            _ => size,
        }
    }

    /// Whether `b` is evidently zero whenever `a` is.
    pub fn zero_implies_zero(&self, a: Dim, b: Dim) -> bool {
        let ((a_scale, causes), (b_scale, factors)) = (self.product_form(a), self.product_form(b));
        let follows = |cause: usize, factor: usize| match &self.formulas[factor] {
            Formula::Broadcast(members) => {
                self.members(cause).iter().all(|member| members.contains(member))
            }
            _ => factor == cause,
        };
        let is_felt = |&cause: &usize| factors.iter().any(|&factor| follows(cause, factor));
        b_scale == 0 || a_scale != 0 && causes.iter().all(is_felt)
    }

    fn size_of(&mut self, formula: Formula) -> Dim {
        let symbol = self.intern(formula);
        self.proved_size(Dim::Symbol(symbol))
    }

    /// Notes that `dim` is not negative in any run.
    fn proved_size(&mut self, dim: Dim) -> Dim {
        if let Dim::Symbol(symbol) = dim {
            self.non_negative[symbol] = true;
        }
        dim
    }

    /// Whether `dim` is known not to be negative.
    pub fn is_size(&self, dim: Dim) -> bool {
        match dim {
            Dim::Fixed(number) => number >= 0,
            Dim::Symbol(symbol) => self.non_negative[symbol],
        }
    }

    /// `a + b`.
    pub fn add(&mut self, a: Dim, b: Dim) -> Dim {
        let ((a_base, a_offset), (b_base, b_offset)) = (self.offset_form(a), self.offset_form(b));
        let Some(offset) = a_offset.checked_add(b_offset) else { return self.any_integer() };
        let base = match (a_base, b_base) {
            (Some(a), Some(b)) => self.intern(Formula::Sum(a.min(b), a.max(b))),
            (Some(base), None) | (None, Some(base)) => base,
            (None, None) => return Dim::Fixed(offset),
        };
        let sum = if offset == 0 { base } else { self.intern(Formula::Offset(base, offset)) };
        self.result_of(Dim::Symbol(sum), a, b)
    }

    /// `a - b`.
    pub fn sub(&mut self, a: Dim, b: Dim) -> Dim {
        let negated = self.mul(b, Dim::Fixed(-1));
        self.add(a, negated)
    }

    /// `a * b`.
    pub fn mul(&mut self, a: Dim, b: Dim) -> Dim {
        let ((a_scale, mut factors), (b_scale, more)) =
            (self.product_form(a), self.product_form(b));
        let Some(scale) = a_scale.checked_mul(b_scale) else { return self.any_integer() };
        factors.extend(more);
        let product = self.product_of(scale, factors);
        self.result_of(product, a, b)
    }

    /// The product of all `dims`.
    pub fn product(&mut self, dims: impl IntoIterator<Item = Dim>) -> Dim {
        dims.into_iter().fold(Dim::Fixed(1), |product, dim| self.mul(product, dim))
    }

    /// `a / divisor`, rounded down, for a positive `divisor`.
    pub fn div_floor(&mut self, a: Dim, divisor: i64) -> Dim {
        match a {
            Dim::Fixed(number) => Dim::Fixed(number.div_euclid(divisor)),
            Dim::Symbol(symbol) => {
                let quotient = self.div_exact(a, Dim::Fixed(divisor)).unwrap_or_else(|| {
                    Dim::Symbol(self.intern(Formula::Quotient(symbol, divisor)))
                });
                self.result_of(quotient, a, a)
            }
        }
    }

    /// `a / b`, if `b` is evidently a factor of `a`.
    pub fn div_exact(&mut self, a: Dim, b: Dim) -> Option<Dim> {
        let ((a_scale, mut factors), (b_scale, less)) =
            (self.product_form(a), self.product_form(b));
        for factor in less {
            factors.remove(factors.binary_search(&factor).ok()?);
        }
        (a_scale.checked_rem(b_scale)? == 0).then(|| {
            let quotient = self.product_of(a_scale / b_scale, factors);
            self.result_of(quotient, a, b)
        })
    }

    /// The size that `a` and `b` broadcast to, unless they cannot.
    pub fn broadcast(&mut self, a: Dim, b: Dim) -> Option<Dim> {
        match (a, b) {
            _ if a == b => Some(a),
            (Dim::Fixed(1), other) | (other, Dim::Fixed(1)) => Some(other),
            (Dim::Fixed(_), Dim::Fixed(_)) => None,
            (fixed @ Dim::Fixed(_), _) | (_, fixed @ Dim::Fixed(_)) => Some(fixed),
            // These differ only where `size` is zero, and then the result is zero.
            (Dim::Symbol(size), Dim::Symbol(other)) | (Dim::Symbol(other), Dim::Symbol(size))
                if matches!(self.formulas[other], Formula::Otherwise(first, _) if first == size) =>
            {
                Some(Dim::Symbol(size))
            }
            (Dim::Symbol(a), Dim::Symbol(b)) => {
                let mut union = [self.members(a), self.members(b)].concat();
                union.sort_unstable();
                union.dedup();
                if union.len() > MAX_OPERANDS {
                    return Some(self.any_size());
                }
                Some(self.size_of(Formula::Broadcast(union)))
            }
        }
    }

    /// The sizes that broadcast to `symbol`.
    fn members(&self, symbol: usize) -> Vec<usize> {
        match &self.formulas[symbol] {
            Formula::Broadcast(members) => members.clone(),
            _ => vec![symbol],
        }
    }

    fn offset_form(&self, dim: Dim) -> (Option<usize>, i64) {
        match dim {
            Dim::Fixed(number) => (None, number),
            Dim::Symbol(symbol) => match self.formulas[symbol] {
                Formula::Offset(base, offset) => (Some(base), offset),
                _ => (Some(symbol), 0),
            },
        }
    }

    fn product_form(&self, dim: Dim) -> (i64, Vec<usize>) {
        match dim {
            Dim::Fixed(number) => (number, Vec::new()),
            Dim::Symbol(symbol) => match &self.formulas[symbol] {
                Formula::Product(scale, factors) => (*scale, factors.clone()),
                _ => (1, vec![symbol]),
            },
        }
    }

    fn product_of(&mut self, scale: i64, mut factors: Vec<usize>) -> Dim {
        factors.sort_unstable();
        match (scale, factors.as_slice()) {
            (0, _) | (_, []) => Dim::Fixed(scale),
            (1, &[factor]) => Dim::Symbol(factor),
            _ if factors.len() > MAX_OPERANDS => self.any_integer(),
            _ => Dim::Symbol(self.intern(Formula::Product(scale, factors))),
        }
    }

    /// Sums, products and quotients of sizes are sizes.
    fn result_of(&mut self, result: Dim, a: Dim, b: Dim) -> Dim {
        if self.is_size(a) && self.is_size(b) { self.proved_size(result) } else { result }
    }

    fn intern(&mut self, formula: Formula) -> usize {
        *self.interned.entry(formula).or_insert_with_key(|formula| {
            self.formulas.push(formula.clone());
            self.non_negative.push(false);
            self.formulas.len() - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_and_then_cropping_gives_the_same_size() {
        let mut symbols = Symbols::default();
        let height = symbols.any_size();
        let padded = symbols.add(height, Dim::Fixed(2));
        assert_eq!(symbols.sub(padded, Dim::Fixed(2)), height);
    }

    #[test]
    fn a_product_divides_back_into_its_factors() {
        let mut symbols = Symbols::default();
        let (batch, length) = (symbols.any_size(), symbols.any_size());
        let total = symbols.product([batch, length, Dim::Fixed(384)]);
        let known = symbols.product([Dim::Fixed(12), batch, Dim::Fixed(32)]);
        assert_eq!(symbols.div_exact(total, known), Some(length));
        assert_eq!(symbols.div_exact(known, length), None);
    }

    #[test]
    fn broadcasting_twice_against_one_size_changes_nothing() {
        let mut symbols = Symbols::default();
        let (a, b) = (symbols.any_size(), symbols.any_size());
        let both = symbols.broadcast(a, b).unwrap();
        assert_ne!(both, a);
        assert_eq!(symbols.broadcast(b, both), Some(both));
    }
}
