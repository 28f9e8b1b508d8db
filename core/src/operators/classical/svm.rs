//! Support vector machines, as LIBSVM lays them out. Their sums cancel, and so are in `f64`.

use alloc::{vec, vec::Vec};

use super::{
    features::samples,
    linear::products,
    scores::{Labels, Transform},
    tables::vector,
};
use crate::{
    Result, ensure,
    graph::{Like, Var},
    operators::{Op, item::Item},
    primitive::{Binary, Classical, Primitive, Unary},
    tensor::DType,
};

/// How near to 0 and 1 the chance of winning a pair may come.
const LEAST_CHANCE: f32 = 1e-7;

pub fn distances(op: Op) -> Result<Var> {
    let (a, b) = (op.floats(0)?, op.floats(1)?);
    let squares = squared_distances(a.cast(DType::F64), b.cast(DType::F64));
    let metrics = [("sqeuclidean", squares), ("euclidean", squares.unary(Unary::Sqrt))];
    Ok(op.choice("metric", &metrics)?.cast(a.dtype()))
}

/// From each row of `a` to each of `b`.
fn squared_distances<'g>(a: Var<'g>, b: Var<'g>) -> Var<'g> {
    (a.matmul(b.swap(0, 1)) * -2 + (a * a).sum([1], true) + (b * b).sum([1], false)).max(0)
}

/// The kernel of each sample and each of so many support vectors. `None` if there are none.
fn kernels<'g>(op: &Op<'g>, count: usize) -> Result<Option<Var<'g>>> {
    let kind =
        op.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"].map(|it| (it, it)))?;
    let parameters = op.numbers::<f64>(&["kernel_params"])?;
    let [gamma, offset, degree] = [0, 1, 2].map(|at| parameters.get(at).copied().unwrap_or(0.0));
    if count == 0 {
        return op.float_vector("support_vectors").map(|_| None);
    }
    let x = samples(op.input(0)?).cast(DType::F32).cast(DType::F64);
    let vectors = op.float_matrix("support_vectors", count)?.cast(DType::F64);
    let dots = || x.matmul(vectors.swap(0, 1));
    Ok(Some(match kind {
        "POLY" => (dots() * gamma + offset).binary(Binary::Pow, degree),
        "RBF" => (squared_distances(x, vectors) * -gamma).unary(Unary::Exp),
        "SIGMOID" => (dots() * gamma + offset).unary(Unary::Tanh),
        _ => dots(),
    }))
}

pub fn regressor(op: Op) -> Result<Var> {
    // ONNX Runtime applies none.
    Transform::of(&op)?;
    let rho = op.required("rho", Op::float_vector)?.gather([0], 0);
    let score = match kernels(&op, op.int("n_supports", 0)?.try_into().unwrap_or(0))? {
        Some(kernels) => {
            let coefficients = op.float_matrix("coefficients", 1)?.cast(DType::F64);
            (kernels.matmul(coefficients.swap(0, 1)) + rho.cast(DType::F64)).cast(DType::F32)
        }
        None => products(&op, 1)? + rho,
    };
    let is_one_class = op.flag("one_class", false)?;
    Ok(if is_one_class { score.greater(0).select(1.like(score), -1) } else { score })
}

pub fn classifier(op: Op) -> Result<Vec<Item>> {
    let (labels, transform) = (Labels::of(&op, "classlabels_ints")?, Transform::of(&op)?);
    let (classes, rho) = (labels.count, op.required("rho", Op::float_vector)?);
    let sizes = op.ints("vectors_per_class")?.unwrap_or_default();
    let platt = op.float_vector("prob_a")?.zip(op.float_vector("prob_b")?);
    let count = sizes.iter().fold(0, |count, &size| (size as usize).saturating_add(count));
    let Some(kernels) = kernels(&op, count)? else {
        let scores = products(&op, classes)? + rho.gather([0], 0);
        return Ok(vec![labels.of_best(scores), Item::Tensor(transform.apply(scores))]);
    };
    let fits = classes > 1 && sizes.len() == classes;
    ensure!(fits, InvalidModel, "each of two or more classes must have its number of vectors");
    let pairs = classes.saturating_mul(classes - 1) / 2;
    ensure!(rho.size(0) == Some(pairs), InvalidModel, "`rho` must have {pairs} numbers");

    // Each class's vectors have a row of coefficients against each other class.
    let coefficients = op.float_matrix("coefficients", classes - 1)?.cast(DType::F64);
    let mut end = 0;
    let against_others = sizes.iter().map(|size| {
        let start = end;
        end += size;
        let [kernels, own] = [kernels, coefficients].map(|all| all.slice(1, [start], [end]));
        kernels.matmul(own.swap(0, 1))
    });
    let halves = op.builder.concat(&against_others.collect::<Vec<_>>(), 1);
    let Pairing { first, second, pair_of, is_first } = Pairing::new(classes);
    let [first, second, pair_of, is_first] =
        [first, second, pair_of, is_first].map(|list| vector(op.builder, &list));
    let margins = halves.gather(first?, 1) + halves.gather(second?, 1) + rho.cast(DType::F64);
    let wins = margins.greater(0).cast(DType::I64).gather(pair_of?, 1).equals(is_first?);
    let by_class = [wins.dim(0), [classes as i64, classes as i64 - 1].like(wins)];
    let votes = wins.cast(DType::I32).reshape_to(&by_class).sum([2], false);

    let margins = margins.cast(DType::F32);
    let scores = match platt {
        Some((slopes, offsets)) => {
            let chances = (-(margins * slopes + offsets)).unary(Unary::Sigmoid);
            let chances = chances.max(LEAST_CHANCE).min(1.0 - LEAST_CHANCE);
            transform.apply(chances.apply(Primitive::Classical(Classical::Couple(classes)), &[]))
        }
        None if classes == 2 => transform.of_two_classes(margins, transform != Transform::None),
        None => transform.apply(margins),
    };
    Ok(vec![labels.of_best(votes), Item::Tensor(scores)])
}

/// How the pairs of classes relate to the *halves*, which are each class against each other one.
#[derive(Default)]
struct Pairing {
    /// For each pair, the half of its first class and that of its second.
    first: Vec<i64>,
    second: Vec<i64>,
    /// For each half, its pair, and 1 if its class is the first there.
    pair_of: Vec<i64>,
    is_first: Vec<i64>,
}

impl Pairing {
    fn new(classes: usize) -> Self {
        let halves = vec![0; classes * (classes - 1)];
        let mut all = Self { pair_of: halves.clone(), is_first: halves, ..Self::default() };
        let pairs = (0..classes).flat_map(|i| (i + 1..classes).map(move |j| (i, j)));
        for ((i, j), pair) in pairs.zip(0..) {
            let (first, second) = (i * (classes - 1) + j - 1, j * (classes - 1) + i);
            all.first.push(first as i64);
            all.second.push(second as i64);
            (all.pair_of[first], all.pair_of[second], all.is_first[first]) = (pair, pair, 1);
        }
        all
    }
}
