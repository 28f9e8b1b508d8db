//! The gates around linear attention and beside a mixture's shared expert.

use alloc::{vec, vec::Vec};

use crate::{
    Result, ensure,
    graph::Var,
    operators::{Op, activation::softplus, normalization::normalized},
    primitive::Unary,
};

pub fn add(op: Op) -> Result<Var> {
    ensure!(op.optional(3).is_none(), Unsupported, "`gate_weight` is not supported");
    Ok(op.floats(0)? + op.input(1)? * op.input(2)?)
}

/// Normalises each run of as many elements as the scale has.
pub fn rms_norm(op: Op) -> Result<Var> {
    let (x, scale) = (op.floats(0)?, op.floats(1)?.of_rank(1).widened());
    let sizes = [x.dim(-1) / scale.dim(0), scale.dim(0)];
    let [heads, gate] = [x, op.floats(2)?].map(|it| it.widened().reshape_axis(-1, &sizes));
    let is_swish =
        op.choice("activation", &[("silu", true), ("swish", true), ("sigmoid", false)])?;
    let opening = gate.unary(Unary::Sigmoid);
    let opening = if is_swish { gate * opening } else { opening };
    let y = normalized(heads, -1, op.float("epsilon", 1e-5)?, false) * scale * opening;
    Ok(y.reshape(x.shape()).cast(x.dtype()))
}

/// The decay and the update rate that LinearAttention takes.
pub fn linear_attention_gate(op: Op) -> Result<Vec<Var>> {
    let (x, bias, scale) = (op.floats(0)?, op.floats(1)?, op.floats(2)?);
    let mut gates = vec![(softplus(x.widened() + bias) * scale).cast(x.dtype())];
    if op.wants(1) {
        gates.push(op.floats(3)?.unary(Unary::Sigmoid));
    }
    Ok(gates)
}
