//! Arithmetic on rows of features.

use alloc::vec::Vec;

use super::tables::vector;
use crate::{
    Result, ensure,
    graph::{Like, Var},
    operators::Op,
    primitive::{ReduceOp, Unary},
    tensor::DType,
};

/// `x` as a matrix with a row for each sample. A vector is one sample.
pub(super) fn samples(x: Var) -> Var {
    if x.rank() == Some(2) { x } else { x.flattened(-1) }
}

/// As `f32`, unless it is `f64`.
pub(super) fn real(x: Var) -> Var {
    if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) }
}

pub fn array_feature_extractor(op: Op) -> Result<Var> {
    let x = op.input(0)?;
    let x = if x.known_rank()? == 1 { x.unsqueeze([0]) } else { x };
    Ok(x.gather(op.list(1)?, -1))
}

pub fn binarizer(op: Op) -> Result<Var> {
    let x = op.input(0)?;
    Ok(real(x).greater(op.float("threshold", 0.0)?).cast(x.dtype()))
}

pub fn feature_vectorizer(op: Op) -> Result<Var> {
    let (inputs, widths) = (op.variadic()?, op.required("inputdimensions", Op::ints)?);
    ensure!(inputs.len() == widths.len(), InvalidModel, "each input must have its dimension");
    let mut parts = Vec::new();
    for (x, &width) in inputs.into_iter().zip(widths) {
        let rows = if x.known_rank()? < 2 { x.reshape([1, -1]) } else { x.flattened(1) };
        parts.push(rows.cast(DType::F32).padded_to(1, [width].like(x)));
    }
    Ok(op.builder.concat(&parts, 1))
}

pub fn imputer(op: Op) -> Result<Var> {
    let x = op.input(0)?;
    let (float, integer) =
        (op.float("replaced_value_float", 0.0)?, op.int("replaced_value_int64", 0)?);
    let integers = vector(op.builder, &op.numbers::<i64>(&["imputed_value_int64s"])?)?;
    let (is_missing, values) = match op.float_vector("imputed_value_floats")? {
        Some(floats) if float.is_nan() => (!x.equals(x), floats),
        Some(floats) => (x.equals(float), floats),
        None => (x.equals(integer), integers),
    };
    Ok(is_missing.select(values.cast(x.dtype()), x))
}

pub fn normalizer(op: Op) -> Result<Var> {
    let x = op.input(0)?.cast(DType::F32);
    let norms = [
        ("MAX", x.reduce(ReduceOp::Max, [-1], true)),
        ("L1", x.unary(Unary::Abs).sum([-1], true)),
        ("L2", (x * x).sum([-1], true).unary(Unary::Sqrt)),
    ];
    let norm = op.choice("norm", &norms)?;
    Ok(norm.equals(0).select(x, x / norm))
}

pub fn scaler(op: Op) -> Result<Var> {
    let x = real(op.input(0)?);
    let each = |name, default: f32| {
        op.float_vector(name).map(|list| list.map_or(default.like(x), |it| it.cast(x.dtype())))
    };
    Ok(((x - each("offset", 0.0)?) * each("scale", 1.0)?).cast(DType::F32))
}
