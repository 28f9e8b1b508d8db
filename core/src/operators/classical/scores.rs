//! From a model's raw scores to its labels and probabilities.

use core::f64::consts::{PI, SQRT_2};

use super::tables::{AnyTensor, length};
use crate::{
    Result,
    graph::Var,
    operators::{Op, item::Item},
    primitive::{ReduceOp, Unary},
    tensor::DType,
};

/// A model's `post_transform`.
#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    /// Softmax of the scores that are not zero.
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// In the order of their numbers.
    pub const NAMES: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn of(op: &Op) -> Result<Self> {
        op.choice("post_transform", &Self::NAMES)
    }

    /// Of each row of `scores`. As in ONNX Runtime, only the probit changes a lone score.
    pub fn apply(self, scores: Var) -> Var {
        match self {
            Self::Probit => probit(scores),
            _ if scores.size(-1) == Some(1) => scores,
            Self::None => scores,
            Self::Softmax => scores.softmax(-1),
            Self::Logistic => scores.unary(Unary::Sigmoid),
            Self::SoftmaxZero => {
                let powers = (scores - scores.reduce(ReduceOp::Max, [-1], true)).unary(Unary::Exp);
                let powers = scores.unary(Unary::Abs).greater(1e-7).select(powers, 0);
                powers / powers.sum([-1], true)
            }
        }
    }

    /// The scores of two classes, from a column with that of the second. It is a chance if
    /// `is_chance`, and otherwise a margin.
    pub fn of_two_classes(self, score: Var, is_chance: bool) -> Var {
        let first = if is_chance && self != Self::Logistic { 1.0 - score } else { -score };
        let both = score.builder().concat(&[first, score], 1);
        if matches!(self, Self::Logistic | Self::Probit) { self.apply(both) } else { both }
    }
}

/// By Winitzki's formula for the inverse of `erf`, which ONNX's reference uses.
fn probit(chance: Var) -> Var {
    const A: f64 = 0.147;
    let x = chance * 2 - 1;
    let log = ((1.0 - x) * (x + 1)).unary(Unary::Log);
    let middle = log * 0.5 + 2.0 / (PI * A);
    let square = (middle * middle - log / A).unary(Unary::Sqrt) - middle;
    x.unary(Unary::Sign) * square.unary(Unary::Sqrt) * SQRT_2
}

/// A classifier's labels.
pub struct Labels<'g> {
    all: AnyTensor<'g>,
    pub count: usize,
}

impl<'g> Labels<'g> {
    /// `integers` is the attribute that has them if they are no strings.
    pub fn of(op: &Op<'g>, integers: &str) -> Result<Self> {
        let table = op.required_table(&["classlabels_strings", integers])?;
        Ok(Self { all: AnyTensor::constant(op.builder, &table)?, count: length(&table) })
    }

    /// The label of each row's largest score, and the first of equals.
    pub fn of_best(&self, scores: Var<'g>) -> Item<'g> {
        self.at(scores.reduce(ReduceOp::ArgMax { last: false }, [1], false))
    }

    /// The second label where a column is true, and the first elsewhere.
    pub fn of_flags(&self, is_second: Var<'g>) -> Item<'g> {
        self.at(is_second.squeeze([1]).cast(DType::I64))
    }

    fn at(&self, classes: Var<'g>) -> Item<'g> {
        self.all.moved(|all| all.gather(classes, 0)).into()
    }
}
