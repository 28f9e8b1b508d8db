//! Activation functions, and the softmax family.

use core::f64::consts::{FRAC_2_PI, SQRT_2};

use super::Op;
use crate::{
    Result,
    graph::{Like, Var},
    primitive::{Indexing, Primitive, ReduceOp, Unary},
    tensor::{DType, resolve_axis},
};

/// An operator that is one `function` of floats, and has no attributes.
pub fn plain(op: Op, function: fn(Var) -> Var) -> Result<Var> {
    op.floats(0).map(function)
}

pub fn relu(op: Op) -> Result<Var> {
    Ok(op.input(0)?.max(0))
}

pub fn leaky_relu(op: Op) -> Result<Var> {
    Ok(leaky(op.floats(0)?, op.float("alpha", 0.01)?))
}

pub fn prelu(op: Op) -> Result<Var> {
    let (x, slope) = (op.input(0)?, op.input(1)?);
    let is_by_channel = op.opset < 7 && slope.rank() == Some(1) && x.rank() > Some(2);
    Ok(leaky(x, if is_by_channel { slope.along(1, x) } else { slope }))
}

pub fn leaky<'g>(x: Var<'g>, slope: impl Like<'g>) -> Var<'g> {
    x.less(0).select(x * slope, x)
}

pub fn thresholded_relu(op: Op) -> Result<Var> {
    let x = op.floats(0)?;
    Ok(x.greater(op.float("alpha", 1.0)?).select(x, 0))
}

pub fn elu(op: Op) -> Result<Var> {
    let alpha = op.float("alpha", 1.0)?;
    Ok(exponential_linear(op.floats(0)?, alpha))
}

pub fn selu(op: Op) -> Result<Var> {
    let (alpha, gamma) = (op.float("alpha", 1.673_263_2)?, op.float("gamma", 1.050_701)?);
    Ok(exponential_linear(op.floats(0)?, alpha).scaled(gamma))
}

pub fn exponential_linear(x: Var, alpha: f32) -> Var {
    x.less(0).select(x.unary(Unary::Expm1).scaled(alpha), x)
}

pub fn celu(op: Op) -> Result<Var> {
    let (x, alpha) = (op.floats(0)?, op.float("alpha", 1.0)?);
    Ok(x.max(0) + (x / alpha).unary(Unary::Expm1).scaled(alpha).min(0))
}

pub fn hard_sigmoid(op: Op) -> Result<Var> {
    let (alpha, beta) = (op.float("alpha", 0.2)?, op.float("beta", 0.5)?);
    Ok(ramp(op.floats(0)?, alpha, beta))
}

pub fn hard_swish(x: Var) -> Var {
    x * ramp(x, 1.0 / 6.0, 0.5)
}

/// A line, cut off at 0 and at 1.
pub fn ramp(x: Var, slope: f32, offset: f32) -> Var {
    (x * slope + offset).max(0).min(1)
}

pub fn swish(op: Op, default_alpha: f32) -> Result<Var> {
    let alpha = op.float("alpha", default_alpha)?;
    op.floats(0).map(|x| x * x.scaled(alpha).unary(Unary::Sigmoid))
}

pub fn softsign(x: Var) -> Var {
    x / (x.unary(Unary::Abs) + 1)
}

pub fn mish(x: Var) -> Var {
    x * softplus(x).unary(Unary::Tanh)
}

/// `log(1 + exp(x))`, in a form that does not overflow.
pub fn softplus(x: Var) -> Var {
    x.max(0) + (-x.unary(Unary::Abs)).unary(Unary::Exp).unary(Unary::Log1p)
}

pub fn gelu(op: Op) -> Result<Var> {
    let approximate = op.choice("approximate", &[("none", false), ("tanh", true)])?;
    plain(op, if approximate { tanh_gelu } else { exact_gelu })
}

/// Both forms halve the factor and not the product, which could overflow.
pub fn exact_gelu(x: Var) -> Var {
    x * (((x * SQRT_2.recip()).unary(Unary::Erf) + 1) * 0.5)
}

pub fn tanh_gelu(x: Var) -> Var {
    let inner = (x * x * x * 0.044_715 + x) * libm::sqrt(FRAC_2_PI);
    x * ((inner.unary(Unary::Tanh) + 1) * 0.5)
}

pub fn shrink(op: Op) -> Result<Var> {
    let (x, bias, limit) = (op.input(0)?, op.float("bias", 0.0)?, op.float("lambd", 0.5)?);
    let real = if x.dtype().is_float() { x } else { x.cast(DType::F64) };
    let above = real.greater(limit).select(real - bias, 0);
    Ok(real.less(-limit).select(real + bias, above).cast(x.dtype()))
}

pub fn softmax(op: Op, log: bool) -> Result<Var> {
    over_axis(op, |x, axis| x.apply(Primitive::Softmax { axis, log }, &[]))
}

pub fn hardmax(op: Op) -> Result<Var> {
    over_axis(op, |x, axis| {
        let largest = x.reduce(ReduceOp::ArgMax { last: false }, [axis], true);
        let [zeros, ones] =
            [(0, x), (1, largest)].map(|(number, like)| number.like(x).expand(like.shape()));
        zeros.scatter(Indexing::Elements(axis), largest, ones, None)
    })
}

/// Before opset 13, these functions take all axes from `axis` on as one.
fn over_axis<'g>(op: Op<'g>, function: impl Fn(Var<'g>, i64) -> Var<'g>) -> Result<Var<'g>> {
    let (x, axis) = (op.floats(0)?, op.int("axis", if op.opset < 13 { 1 } else { -1 })?);
    if let Some(rank) = x.rank() {
        resolve_axis(axis, rank)?;
    }
    let is_last = axis == -1 || x.rank().is_some_and(|rank| axis == rank as i64 - 1);
    Ok(if is_last {
        function(x, -1)
    } else if op.opset < 13 {
        function(x.flattened(axis), -1).reshape(x.shape())
    } else {
        function(x, axis)
    })
}
