//! The constants that specialise a kernel.
//!
//! They are only numbers and names that this crate chose, so no text of a model reaches a compiler.

use pumice_core::{
    primitive::{Expr, Term},
    tensor::{DType, Scalar},
};

/// The threads in a block of every kernel that has no tiles, as in `platform.h`.
pub const BLOCK: usize = 256;

type Name = &'static str;

/// A kernel's source file, and the definitions that its first comment asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recipe {
    /// The file's name, without an extension.
    pub file: Name,
    /// The threads of each block, which the definitions must imply.
    pub threads: usize,
    pub definitions: Vec<Definition>,
}

/// See the methods of [`Recipe`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Definition {
    Element(Name, DType),
    Template(Name, Template),
    Number(Name, usize),
    Flag(Name, bool),
    Choice { name: Name, among: Name, value: Name },
    Neutral { dtype: DType, bits: u64 },
    Formula { expr: Expr, results: Vec<DType>, operands: Vec<DType> },
}

/// A type of the headers, and its parameters in their order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template(pub Name, pub Vec<Definition>);

/// The `f32` constants of a formula that quantises or dequantises. They differ from layer to layer,
/// so they are arguments, and layers share their kernels.
#[derive(Clone, Copy, Default)]
pub struct Scales(pub [f32; 8]);

impl Scales {
    /// Those of a map's expression, or of an epilogue.
    pub fn of(expr: Option<&Expr>) -> Self {
        expr.map_or_else(Self::default, |expr| Self::take(expr).1)
    }

    /// `expr` with scale `i` as its input `Expr::MAX_INPUTS + i`. Zeros stay, as do any that do not fit.
    fn take(expr: &Expr) -> (Expr, Self) {
        let mut terms = expr.terms().iter();
        let has_scales =
            terms.any(|(_, term)| matches!(term, Term::Quantize(..) | Term::Dequantize(..)));
        let (mut general, mut scales, mut count) = (Expr::default(), Self::default(), 0);
        for &(dtype, mut term) in expr.terms() {
            if let (DType::F32, Term::Constant(bits @ 1..)) = (dtype, term)
                && let Some(scale) = scales.0.get_mut(count).filter(|_| has_scales)
            {
                (*scale, term) =
                    (f32::from_bits(bits as u32), Term::Input(Expr::MAX_INPUTS + count));
                count += 1;
            }
            general.push(dtype, term);
        }
        (general, scales)
    }
}

impl Recipe {
    pub fn new(file: Name) -> Self {
        Self { file, threads: BLOCK, definitions: Vec::new() }
    }

    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Gives an element type a name.
    pub fn element(self, name: Name, dtype: DType) -> Self {
        self.with(Definition::Element(name, dtype))
    }

    /// Gives a type of the headers a name.
    pub fn template(self, name: Name, template: Template) -> Self {
        self.with(Definition::Template(name, template))
    }

    pub fn number(self, name: Name, value: usize) -> Self {
        self.with(Definition::Number(name, value))
    }

    pub fn flag(self, name: Name, value: bool) -> Self {
        self.with(Definition::Flag(name, value))
    }

    /// Names one `value` of an enumeration of the headers.
    pub fn choice(self, name: Name, among: Name, value: Name) -> Self {
        self.with(Definition::Choice { name, among, value })
    }

    /// Defines `KIND` as a `Reduction`, and `NEUTRAL()` as its result for no elements.
    pub fn reduction(self, kind: Name, dtype: DType, neutral: Scalar) -> Self {
        let bits = dtype.encode(neutral);
        self.choice("KIND", "Reduction", kind).with(Definition::Neutral { dtype, bits })
    }

    /// Defines `Formula` as `expr`, whose inputs are `results` and then `operands` from memory.
    pub fn formula(self, expr: &Expr, results: &[DType], operands: &[DType]) -> Self {
        let (results, operands) = (results.into(), operands.into());
        self.with(Definition::Formula { expr: Scales::take(expr).0, results, operands })
    }

    fn with(mut self, definition: Definition) -> Self {
        self.definitions.push(definition);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layers_that_differ_only_in_their_scales_share_a_kernel() {
        let [first, second] = [0.5, 0.125].map(|scale| {
            let mut expr = Expr::identity(DType::U8);
            let [scale_term, zero_point] = [scale, 3.0].map(|number| expr.number(number));
            expr.push(DType::F32, Term::Dequantize(0, scale_term, zero_point));
            assert_eq!(Scales::of(Some(&expr)).0[..2], [scale, 3.0]);
            Recipe::new("map").formula(&expr, &[], &[DType::U8])
        });
        assert_eq!(first, second);
    }
}
