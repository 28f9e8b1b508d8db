//! Linear models.

use alloc::{vec, vec::Vec};

use super::{
    features::samples,
    scores::{Labels, Transform},
};
use crate::{
    Result,
    graph::Var,
    operators::{Op, item::Item},
    tensor::DType,
};

pub fn regressor(op: Op) -> Result<Var> {
    let targets = op.int("targets", 1)?.try_into().unwrap_or(0);
    let scores = products(&op, targets)?.biased(op.float_vector("intercepts")?);
    Ok(Transform::of(&op)?.apply(scores))
}

pub fn classifier(op: Op) -> Result<Vec<Item>> {
    // How the model was trained changes nothing here.
    op.maybe_int("multi_class")?;
    let (labels, transform) = (Labels::of(&op, "classlabels_ints")?, Transform::of(&op)?);
    let intercepts = op.float_vector("intercepts")?;
    let rows = intercepts.and_then(|list| list.size(0)).unwrap_or(labels.count);
    let scores = products(&op, rows)?.biased(intercepts);
    Ok(match (rows, labels.count) {
        (1, 2) => {
            let both = transform.of_two_classes(scores, true);
            vec![labels.of_flags(scores.greater(0)), Item::Tensor(both)]
        }
        _ => vec![labels.of_best(scores), Item::Tensor(transform.apply(scores))],
    })
}

/// Each sample times each of so many `rows` of coefficients.
pub(super) fn products<'g>(op: &Op<'g>, rows: usize) -> Result<Var<'g>> {
    let coefficients = op.float_matrix("coefficients", rows)?;
    Ok(samples(op.input(0)?).cast(DType::F32).matmul(coefficients.swap(0, 1)))
}
