//! The vocabulary in which operators are lowered.
//!
//! Some short methods are never inlined, because operators call them in hundreds of places.

use alloc::vec::Vec;
use core::ops;

use super::{Builder, Values, Var};
use crate::{
    error,
    primitive::{Binary, Expr, Indexing, PadMode, Primitive, ReduceOp, Term, Unary, View},
    tensor::{DType, Scalar, per_axis},
};

/// Something that can stand next to a [`Var`]: another, a number, which takes the variable's type,
/// or a list, which becomes an `i64` vector.
pub trait Like<'g> {
    /// This as a variable in the same graph as `other`.
    fn like(self, other: Var<'g>) -> Var<'g>;
}

impl<'g> Like<'g> for Var<'g> {
    fn like(self, _: Self) -> Self {
        self
    }
}

impl<'g, T: Into<Scalar> + Copy> Like<'g> for T {
    fn like(self, other: Var<'g>) -> Var<'g> {
        other.builder.scalar(other.dtype(), self)
    }
}

impl<'g> Like<'g> for &[i64] {
    fn like(self, other: Var<'g>) -> Var<'g> {
        other.builder.integers(self)
    }
}

impl<'g, const N: usize> Like<'g> for [i64; N] {
    fn like(self, other: Var<'g>) -> Var<'g> {
        other.builder.integers(&self)
    }
}

impl Builder<'_> {
    /// The first output of `primitive` on `inputs`.
    pub fn apply<'g>(&'g self, primitive: Primitive, inputs: &[Var<'g>]) -> Var<'g> {
        self.apply_many(primitive, inputs)[0]
    }

    /// Joins tensors of one type along `axis`.
    #[inline(never)]
    pub fn concat<'g>(&'g self, parts: &[Var<'g>], axis: i64) -> Var<'g> {
        match parts {
            [] => self.misused(error!(InvalidModel, "there is nothing to join")),
            [first, rest @ ..] => {
                rest.iter().for_each(|&part| first.expect_same_type(part));
                self.apply(Primitive::Concat { axis }, parts)
            }
        }
    }
}

/// Elementwise functions.
impl<'g> Var<'g> {
    #[inline(never)]
    fn map(inputs: &[Self], dtype: DType, term: Term) -> Self {
        let mut expr = Expr::default();
        for (index, input) in inputs.iter().enumerate() {
            expr.push(input.dtype(), Term::Input(index));
        }
        expr.push(dtype, term);
        inputs[0].builder.apply(Primitive::Map(expr), inputs)
    }

    /// A function of each element.
    #[inline(never)]
    pub fn unary(self, op: Unary) -> Self {
        Self::map(&[self], self.dtype(), Term::Unary(op, 0))
    }

    /// A function of each pair of elements.
    #[inline(never)]
    pub fn binary(self, op: Binary, other: impl Like<'g>) -> Self {
        let other = other.like(self);
        self.expect_same_type(other);
        Self::map(&[self, other], op.result_type(self.dtype()), Term::Binary(op, 0, 1))
    }

    /// `then` where this is true, and `otherwise` elsewhere.
    #[inline(never)]
    pub fn select(self, then: Self, otherwise: impl Like<'g>) -> Self {
        let otherwise = otherwise.like(then);
        then.expect_same_type(otherwise);
        Self::map(&[self.cast(DType::Bool), then, otherwise], then.dtype(), Term::Select(0, 1, 2))
    }

    /// These `f32` steps, rounded and moved by a whole `zero_point`, as the nearest `U8` or `I8`.
    pub fn quantized(self, zero_point: Self, dtype: DType) -> Self {
        Self::map(&[self, zero_point], dtype, Term::Quantize(0, 1))
    }

    /// The real numbers that these `U8` or `I8` stand for. All else is `f32`.
    pub fn dequantized(self, scale: Self, zero_point: Self) -> Self {
        Self::map(&[self, scale, zero_point], DType::F32, Term::Dequantize(0, 1, 2))
    }

    /// The smaller of each pair.
    pub fn min(self, other: impl Like<'g>) -> Self {
        self.binary(Binary::Min, other)
    }

    /// The larger of each pair.
    pub fn max(self, other: impl Like<'g>) -> Self {
        self.binary(Binary::Max, other)
    }

    /// Where the elements are equal.
    pub fn equals(self, other: impl Like<'g>) -> Self {
        self.binary(Binary::Equal, other)
    }

    /// Where this is the smaller.
    pub fn less(self, other: impl Like<'g>) -> Self {
        self.binary(Binary::Less, other)
    }

    /// Where this is the larger.
    pub fn greater(self, other: impl Like<'g>) -> Self {
        other.like(self).less(self)
    }
}

macro_rules! binary_operators {
    ($($name:ident $method:ident => $op:ident),+) => {$(
        impl<'g, T: Like<'g>> ops::$name<T> for Var<'g> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
        impl<'g> ops::$name<Var<'g>> for f64 {
            type Output = Var<'g>;
            fn $method(self, other: Var<'g>) -> Var<'g> {
                self.like(other).binary(Binary::$op, other)
            }
        }
    )+};
}

binary_operators!(Add add => Add, Sub sub => Sub, Mul mul => Mul, Div div => Div, BitAnd bitand => And, BitOr bitor => Or);

impl ops::Neg for Var<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Var<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

/// Shapes and views.
impl<'g> Var<'g> {
    /// `primitive` with this as its first input.
    #[inline(never)]
    pub fn apply(self, primitive: Primitive, others: &[Self]) -> Self {
        self.builder.apply(primitive, &[&[self], others].concat())
    }

    #[inline(never)]
    fn view(self, view: View, arguments: &[Self]) -> Self {
        self.apply(Primitive::View(view), arguments)
    }

    /// The sizes, as an `i64` vector.
    #[inline(never)]
    pub fn shape(self) -> Self {
        self.apply(Primitive::Shape, &[])
    }

    /// The size of `axis`, as an `i64` vector of one element.
    #[inline(never)]
    pub fn dim(self, axis: i64) -> Self {
        self.shape().gather([axis], 0)
    }

    /// `0, 1, …` up to this number, which has one element, as an `i64` vector.
    #[inline(never)]
    pub fn iota(self) -> Self {
        self.cast(DType::I64).apply(Primitive::Iota, &[])
    }

    /// The same elements under `shape`, in which one size may be -1 and 0 means zero.
    #[inline(never)]
    pub fn reshape(self, shape: impl Like<'g>) -> Self {
        self.view(View::Reshape { literal_zero: true }, &[shape.like(self)])
    }

    /// As [`Self::reshape`], where 0 stands for this tensor's size along the same axis.
    pub fn reshape_copying_zeros(self, shape: Self) -> Self {
        let view = {
            let Values { facts, symbols, .. } = &mut self.builder.draft().values;
            View::copying_zeros(&facts[self.value.index()], &facts[shape.value.index()], symbols)
        };
        self.view(view, &[shape])
    }

    /// Without the listed axes, which have size 1.
    #[inline(never)]
    pub fn squeeze(self, axes: impl Like<'g>) -> Self {
        self.view(View::Squeeze, &[axes.like(self)])
    }

    /// With axes of size 1 at the listed places of the result.
    #[inline(never)]
    pub fn unsqueeze(self, axes: impl Like<'g>) -> Self {
        self.view(View::Unsqueeze, &[axes.like(self)])
    }

    /// Broadcast against `shape`.
    #[inline(never)]
    pub fn expand(self, shape: impl Like<'g>) -> Self {
        self.view(View::Expand, &[shape.like(self)])
    }

    /// With axis `axes[i]` as axis `i`.
    pub fn transpose(self, axes: &[usize]) -> Self {
        match per_axis(axes.iter().copied()) {
            Ok(axes) => self.view(View::Transpose(axes), &[]),
            Err(error) => self.builder.misused(error),
        }
    }

    /// With two axes swapped.
    #[inline(never)]
    pub fn swap(self, a: i64, b: i64) -> Self {
        self.view(View::Swap(a, b), &[])
    }

    /// The part of `axis` from `start` up to `end`, which are vectors of one element and are clamped.
    #[inline(never)]
    pub fn slice(self, axis: i64, start: impl Like<'g>, end: impl Like<'g>) -> Self {
        let bounds = [start.like(self), end.like(self), [axis].like(self), [1].like(self)];
        self.view(View::Slice, &bounds)
    }

    /// This value, which a device that has the `shortcut`'s kernels may take from that.
    pub fn or_shortcut(self, shortcut: Self) -> Self {
        if self.constant().is_some() { self } else { shortcut.apply(Primitive::Either, &[self]) }
    }

    /// With `axis` running the other way.
    pub fn reversed(self, axis: i64) -> Self {
        self.view(View::Slice, &[-1, i64::MIN, axis, -1].map(|bound| [bound].like(self)))
    }

    /// With the end of `axis` cut, or filled with zeros, to a `size` that is a vector of one element.
    pub fn padded_to(self, axis: i64, size: Self) -> Self {
        let added = size - self.dim(axis);
        if added.item().is_some_and(|added| !added.is_true()) {
            return self;
        }
        let amounts = self.builder.concat(&[[0].like(self), added], 0);
        self.apply(Primitive::Pad(PadMode::Constant), &[0.like(self), amounts, [axis].like(self)])
    }

    /// The same tensor, known from here on to have this rank; a run fails if it does not.
    #[inline(never)]
    pub fn of_rank(self, rank: usize) -> Self {
        self.view(View::OfRank(rank), &[])
    }

    /// The same tensor, from the block's [prologue](View::Prologue).
    pub fn in_prologue(self) -> Self {
        self.view(View::Prologue, &[])
    }

    /// The slices along `axis` that `indices` pick.
    #[inline(never)]
    pub fn gather(self, indices: impl Like<'g>, axis: i64) -> Self {
        self.apply(Primitive::Gather(Indexing::Slices(axis)), &[indices.like(self)])
    }

    /// All axes, as an `i64` vector.
    pub fn axes(self) -> Self {
        match self.rank() {
            Some(rank) => self.builder.integers(&(0..rank as i64).collect::<Vec<_>>()),
            None => self.shape().shape().iota(),
        }
    }
}

/// Reductions and products.
impl<'g> Var<'g> {
    /// Reduces the listed axes, which stay with size 1 if `keep_axes`.
    #[inline(never)]
    pub fn reduce(self, op: ReduceOp, axes: impl Like<'g>, keep_axes: bool) -> Self {
        self.apply(Primitive::Reduce { op, keep_axes }, &[axes.like(self)])
    }

    /// The sum over the listed axes.
    pub fn sum(self, axes: impl Like<'g>, keep_axes: bool) -> Self {
        self.reduce(ReduceOp::Sum, axes, keep_axes)
    }

    /// The mean over the listed axes.
    pub fn mean(self, axes: impl Like<'g>, keep_axes: bool) -> Self {
        self.reduce(ReduceOp::Mean, axes, keep_axes)
    }

    /// Running totals along `axis`, each including its own element.
    pub fn running_sum(self, axis: i64) -> Self {
        let sum = Primitive::PrefixSum { op: Binary::Add, exclusive: false, reverse: false };
        self.apply(sum, &[[axis].like(self)])
    }

    /// Softmax along `axis`.
    pub fn softmax(self, axis: i64) -> Self {
        self.apply(Primitive::Softmax { axis, log: false }, &[])
    }

    /// The matrix product; both have at least two axes.
    #[inline(never)]
    pub fn matmul(self, other: Self) -> Self {
        if ![self, other].iter().all(|x| x.dtype().is_byte()) {
            self.expect_same_type(other);
        }
        self.apply(Primitive::MatMul, &[other])
    }
}
