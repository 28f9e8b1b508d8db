//! Quicker forms of an epilogue's terms, within 1e-6, for where a rounding to 16 bits hides that.

use pumice_core::{
    primitive::{Binary, Expr, Term, TermId, Unary},
    tensor::DType,
};

/// What stands for a term of `f32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rough {
    /// The kernels' rough form of `Erf` or `Sigmoid`.
    Curve(Unary, TermId),
    /// A product with this factor, for a quotient.
    Times(TermId, f32),
}

impl Rough {
    /// One for each term that has one, if `expr` is an activation such as GELU or SiLU, which ends in a
    /// rounding to 16 bits and has nothing that would magnify a small error.
    pub fn forms(expr: &Expr, is_epilogue: bool) -> impl Iterator<Item = Option<Self>> {
        let is_curve = |term: Term| matches!(term, Term::Unary(Unary::Erf | Unary::Sigmoid, _));
        let is_mild = |&(dtype, term): &(DType, Term)| match term {
            Term::Input(_) | Term::Constant(_) | Term::Cast(_) => dtype.is_float(),
            Term::Binary(Binary::Div, _, divisor) => reciprocal(expr, divisor).is_some(),
            _ => is_curve(term) || matches!(term, Term::Binary(Binary::Add | Binary::Mul, ..)),
        };
        let terms = expr.terms();
        let is_activation = terms.iter().all(is_mild) && terms.iter().any(|it| is_curve(it.1));
        let may_be_rough = is_epilogue && expr.dtype().is_half() && is_activation;
        terms.iter().map(move |&(dtype, term)| match term {
            _ if !may_be_rough || dtype != DType::F32 => None,
            Term::Unary(curve, x) => Some(Self::Curve(curve, x)),
            Term::Binary(Binary::Div, x, by) => reciprocal(expr, by).map(|it| Self::Times(x, it)),
            _ => None,
        })
    }
}

/// That of a term, if both are normal constants of `f32`.
fn reciprocal(expr: &Expr, term: TermId) -> Option<f32> {
    let (DType::F32, Term::Constant(bits)) = expr.terms()[term] else { return None };
    Some(f32::from_bits(bits as u32).recip()).filter(|it| it.is_normal())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epilogue_is_rough_only_where_rounding_to_16_bits_hides_it() {
        let gate_of = |last: Binary, dtype| {
            let mut expr = Expr::identity(DType::F32);
            let gate = expr.push(DType::F32, Term::Unary(Unary::Sigmoid, 0));
            let active = expr.push(DType::F32, Term::Binary(last, 0, gate));
            expr.push(dtype, Term::Cast(active));
            Rough::forms(&expr, true).nth(gate).unwrap()
        };
        assert_eq!(gate_of(Binary::Mul, DType::F16), Some(Rough::Curve(Unary::Sigmoid, 0)));
        assert_eq!([gate_of(Binary::Mul, DType::F64), gate_of(Binary::Div, DType::F16)], [None; 2]);
    }
}
