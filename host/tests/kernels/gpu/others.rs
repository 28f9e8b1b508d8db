//! Elementwise work, reductions and indexing.

use pumice_core::{
    primitive::{
        Binary, CellKind, Expr, GateActivation, Indexing, PadMode, Pool, PoolOp, Primitive,
        Recurrent, ReduceOp, Term, Unary,
    },
    tensor::{DType, Scalar, Tensor},
};

use super::{
    products::{residual, window},
    step::{Trial, Views, floats, integers, random},
};

const AWKWARD: [f64; 24] = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.0,
    -1.0,
    1.5,
    2.0,
    2.5,
    -3.0,
    7.0,
    0.001,
    31.0,
    64.0,
    200.0,
    449.0,
    465.0,
    65520.0,
    3e9,
    -1e19,
    1e-7,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// One kernel for many functions: row `i` of the output is function `i` of the inputs.
fn table(
    name: String,
    inputs: &[Tensor],
    output: DType,
    rows: &[&dyn Fn(&mut Expr) -> usize],
) -> Trial {
    let mut expr = Expr::default();
    for (index, input) in inputs.iter().enumerate() {
        expr.push(input.dtype(), Term::Input(index));
    }
    let mut chosen = None;
    for (bit, row) in rows.iter().enumerate() {
        let mut value = row(&mut expr);
        if expr.terms()[value].0 != output {
            value = expr.push(output, Term::Cast(value));
        }
        let test = expr.push(DType::Bool, Term::Input(inputs.len() + bit));
        chosen =
            Some(chosen.map_or(value, |other| expr.push(output, Term::Select(test, value, other))));
    }
    let selector = |row| {
        Tensor::new(&[rows.len(), 1, 1], &(0..rows.len()).map(|at| at == row).collect::<Vec<_>>())
    };
    let inputs: Vec<_> =
        inputs.iter().cloned().chain((0..rows.len()).map(|row| selector(row).unwrap())).collect();
    Trial::new(name, Primitive::Map(expr), &inputs)
}

pub fn awkward(dtype: DType, sizes: &[usize]) -> Tensor {
    Tensor::from_scalars(dtype, sizes, AWKWARD.map(Scalar::Float)).unwrap()
}

/// The cases for `items`, as many to a kernel as an expression has inputs for.
fn tables<T: Copy + std::fmt::Debug>(
    inputs: &[Tensor],
    output: DType,
    items: &[T],
    term: impl Fn(T) -> (DType, Term),
) -> Vec<Trial> {
    let case = |items: &[T]| {
        let rows: Vec<_> = (items.iter().map(|&item| term(item)))
            .map(|(dtype, term)| move |expr: &mut Expr| expr.push(dtype, term))
            .collect();
        let rows: Vec<_> = rows.iter().map(|row| row as &dyn Fn(&mut Expr) -> usize).collect();
        table(format!("{items:?} of {}", inputs[0].dtype()), inputs, output, &rows)
    };
    items.chunks(Expr::MAX_INPUTS - inputs.len()).map(case).collect()
}

pub fn functions() -> Vec<Trial> {
    use {Binary::*, DType::*, Unary::*};
    let unary = |dtype, ops: &[Unary]| {
        tables(&[awkward(dtype, &[24])], dtype, ops, |op| (dtype, Term::Unary(op, 0)))
    };
    let binary = |dtype, ops: &[Binary]| {
        let inputs = [awkward(dtype, &[24, 1]), awkward(dtype, &[24])];
        tables(&inputs, dtype, ops, |op| (op.result_type(dtype), Term::Binary(op, 0, 1)))
    };
    // Compared in f64, where a wrong rounding is far outside the tolerance.
    let casts =
        |from, to: &[DType]| tables(&[awkward(from, &[24])], F64, to, |to| (to, Term::Cast(0)));
    let exact = [Neg, Abs, Sign, Floor, Ceil, Round, Sqrt];
    let smooth =
        [Exp, Expm1, Log, Log1p, Erf, Sigmoid, Tanh, Sin, Cos, Tan, Asin, Acos, Atan, Sinh];
    let on_integers = [Add, Mul, Div, Rem, Mod, Pow, Min, Xor, ShiftLeft, ShiftRight, Less, Equal];
    [
        unary(F32, &exact),
        unary(F32, &smooth),
        unary(F32, &[Cosh, Asinh, Acosh, Atanh]),
        unary(I8, &[Neg, Abs, Sign, Not]),
        unary(Bool, &[Not]),
        binary(F32, &[Sub, Div, Rem, Mod, Pow, Max]),
        binary(F16, &[Add, Mul, Min, LessOrEqual]),
        binary(I64, &on_integers),
        binary(U8, &[Sub, Div, And, Or, ShiftLeft, ShiftRight]),
        casts(F32, &[F16, BF16, F8E4M3, F8E4M3Uz, F8E5M2, F8E5M2Uz, F4E2M1]),
        casts(F64, &[F16, I64, U64, I32, U8, I4, Bool]),
    ]
    .concat()
}

pub fn maps() -> Vec<Trial> {
    let mixed = [
        floats(&[2, 6, 5, 3]).channels_last(),
        floats(&[6, 1, 1]),
        floats(&[2, 6, 5, 7]).sliced(3, 6, 3, -2),
    ];
    vec![
        Trial::new("mixed layouts", Primitive::Map(residual()), &mixed),
        Trial::new("scalars", Primitive::Map(residual()), &[floats(&[]), floats(&[]), floats(&[])]),
        Trial::new(
            "transposing copy",
            Primitive::Copy,
            &[random(DType::U32, &[2, 37, 5, 9]).channels_last()],
        )
        .runs("transpose"),
        Trial::new(
            "copy of bytes",
            Primitive::Copy,
            &[random(DType::U8, &[7, 30]).sliced(1, 1, 27, 1)],
        ),
        Trial::new("iota", Primitive::Iota, &[integers(&[], &[300])]),
    ]
}

pub fn reductions() -> Vec<Trial> {
    let reduce = |op, keep_axes, input: Tensor, axes: &[i64]| {
        let name = format!("{op:?} of {} over {axes:?}", input.shape());
        Trial::new(
            name,
            Primitive::Reduce { op, keep_axes },
            &[input, integers(&[axes.len()], axes)],
        )
    };
    let normalize = |axis, center| Primitive::Normalize { axis, epsilon: 1e-5, center };
    let softmax = |axis, log, sizes: &[usize]| {
        Trial::new(
            format!("softmax of {sizes:?}"),
            Primitive::Softmax { axis, log },
            &[floats(sizes)],
        )
    };
    let pool = |op, ceil, axes: &[[usize; 4]], input: Tensor| {
        let pool =
            Pool { op, kernel: axes.iter().map(|_| 3).collect(), window: window(axes), ceil };
        Trial::new(format!("{op:?} pool"), Primitive::Pool(pool), &[input])
    };
    let layer = [floats(&[11, 384]), floats(&[384]), floats(&[11, 384])];
    let group = [floats(&[2, 3, 5, 7]), floats(&[3, 5, 1]), floats(&[7])];
    vec![
        reduce(ReduceOp::Mean, true, floats(&[2, 40, 7, 7]).channels_last(), &[2, 3]),
        reduce(ReduceOp::Mean, false, floats(&[5, 3, 70]), &[0, 2]),
        reduce(ReduceOp::Max, false, floats(&[40_000]), &[0]),
        reduce(ReduceOp::Max, false, floats(&[3, 0]), &[1]),
        reduce(ReduceOp::Sum, true, random(DType::I64, &[9000, 5]), &[0]),
        reduce(ReduceOp::Product, false, random(DType::F64, &[4, 9]), &[1]),
        reduce(ReduceOp::ArgMax { last: true }, false, random(DType::I8, &[3, 20_000]), &[1]),
        reduce(ReduceOp::ArgMin { last: false }, true, awkward(DType::F32, &[12, 2]), &[0]),
        Trial::new("layer norm", normalize(-1, true), &layer).epilogue(residual()),
        Trial::new("group norm", normalize(2, false), &group).epilogue(residual()),
        softmax(1, false, &[3, 1000]),
        softmax(1, true, &[2, 70, 45]),
        softmax(-1, false, &[130, 3]),
        pool(PoolOp::Max, false, &[[2, 1, 1, 1]; 2], floats(&[2, 8, 9, 10]).channels_last()),
        pool(PoolOp::ArgMax, true, &[[2, 2, 0, 1]; 2], random(DType::U8, &[1, 3, 9, 8])),
        pool(PoolOp::Average { count_padding: true }, true, &[[2, 1, 1, 1]], floats(&[2, 5, 10])),
        pool(PoolOp::Average { count_padding: false }, false, &[[1, 1, 2, 0]], floats(&[2, 5, 10])),
    ]
}

pub fn indexing() -> Vec<Trial> {
    let pad = |mode| {
        let inputs = [
            floats(&[2, 3, 4]).channels_last(),
            floats(&[]),
            integers(&[4], &[5, -1, 2, 9]),
            integers(&[2], &[1, 2]),
        ];
        Trial::new(format!("{mode:?} padding"), Primitive::Pad(mode), &inputs)
    };
    let data = floats(&[10, 11, 10]).permuted(&[2, 0, 1]);
    let picks = [
        (Indexing::Slices(1), random(DType::I64, &[4, 6]), &[10, 4, 6, 11][..]),
        (Indexing::Elements(-1), random(DType::I64, &[3, 10, 30]), &[3, 10, 30]),
        (Indexing::Coordinates(0), random(DType::I64, &[2, 90]).permuted(&[1, 0]), &[90, 11]),
        (Indexing::Coordinates(1), random(DType::I64, &[10, 7, 1]), &[10, 7, 11]),
        (Indexing::Slices(0), integers(&[2], &[3, 10]), &[2, 10, 11]),
    ];
    let mut cases =
        [PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap].map(pad).to_vec();
    for (indexing, indices, picked) in picks {
        let inputs = [data.clone(), indices, floats(picked)];
        cases.push(Trial::new(
            format!("gather of {indexing:?}"),
            Primitive::Gather(indexing),
            &inputs[..2],
        ));
        for combine in [None, Some(Binary::Add)] {
            let name = format!("scatter of {indexing:?} with {combine:?}");
            cases.push(Trial::new(name, Primitive::Scatter { indexing, combine }, &inputs));
        }
    }
    cases
}

/// Lengths of one pass and of several, of the largest radix, and with a factor past that.
pub fn transforms() -> Vec<Trial> {
    let transform = |dtype, length| {
        let signal = random(dtype, &[length, 3, 2]).permuted(&[1, 0, 2]);
        Trial::new(format!("transform of {length} in {dtype}"), Primitive::Fourier, &[signal])
    };
    let lengths = [1, 6, 31, 67, 400, 1024, 2 * 257];
    let floats = lengths.map(|length| transform(DType::F32, length));
    floats.into_iter().chain([90, 67].map(|length| transform(DType::F64, length))).collect()
}

/// With one thread to a matrix, a few, and a whole block. The last is singular.
pub fn determinants() -> Vec<Trial> {
    let matrices = [
        floats(&[300, 2, 2]),
        floats(&[5, 3, 5, 2]).permuted(&[3, 1, 2, 0]),
        random(DType::F64, &[2, 37, 37]),
        floats(&[2, 0, 0]),
        Tensor::new(&[3, 3], &[0_f32, 1., 2., 0., 3., 4., 0., 5., 7.]).unwrap(),
    ];
    let trial = |it: Tensor| {
        Trial::new(format!("determinants of {}", it.shape()), Primitive::Determinant, &[it])
    };
    matrices.map(trial).into()
}

/// Each kind of cell and each attribute, with one sequence and with several of unequal lengths.
pub fn recurrent_layers() -> Vec<Trial> {
    use {CellKind::*, GateActivation::*};
    let tanh = Tanh { outer: 1.0, inner: 1.0 };
    let ramp = Ramp { slope: 0.2, offset: 0.5, bounds: [0.0, 1.0] };
    let usual = |kind| Recurrent {
        kind,
        activations: [Sigmoid, tanh, tanh],
        clip: None,
        couples_gates: false,
        resets_product: false,
        reverse: false,
    };
    let odd = [ramp, Tanh { outer: 1.5, inner: 0.5 }, Sigmoid];
    let layers: [(_, _, &[i64], _); 7] = [
        (usual(Lstm), DType::F32, &[5], 70),
        (usual(Lstm), DType::F16, &[4, 0, 2, 4, 1, 3], 9),
        (Recurrent { activations: odd, clip: Some(0.8), ..usual(Lstm) }, DType::F32, &[3, 2], 5),
        (Recurrent { couples_gates: true, reverse: true, ..usual(Lstm) }, DType::F32, &[0], 5),
        (Recurrent { reverse: true, ..usual(Gru) }, DType::F32, &[2, 4, 4, 1, 3], 33),
        (Recurrent { resets_product: true, ..usual(Gru) }, DType::F32, &[4, 3], 20),
        (usual(Rnn), DType::F32, &[3], 300),
    ];
    let trial = |(layer, dtype, lengths, hidden): (Recurrent, DType, &[i64], usize)| {
        let (batch, width) = (lengths.len(), layer.kind as usize * hidden);
        let steps = *lengths.iter().max().unwrap() as usize;
        // Small enough that errors do not grow from step to step.
        let weights = floats(&[width, hidden]).to_vec::<f64>();
        let weights = weights.into_iter().map(|weight| (weight / hidden as f64).into());
        let mut inputs = vec![
            floats(&[batch, steps, width]).permuted(&[1, 0, 2]),
            Tensor::from_scalars(dtype, &[width, hidden], weights).unwrap().permuted(&[1, 0]),
            floats(&[layer.kind.states(), batch, hidden]),
            integers(&[batch], lengths),
        ];
        let has_vector = layer.resets_product || layer.kind == Lstm && batch > 1;
        inputs.extend(has_vector.then(|| floats(&[3 * hidden])));
        let name = format!("{:?} of {hidden} over {lengths:?}", layer.kind);
        Trial::new(name, Primitive::Recurrent(layer), &inputs).weights()
    };
    layers.map(trial).into()
}
