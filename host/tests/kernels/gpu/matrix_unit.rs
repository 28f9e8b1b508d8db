//! Products and attention in the types that go to a matrix unit.

use pumice_core::{
    primitive::{Attention, Binary, Expr, Primitive, Term, Unary},
    tensor::{
        DType::{self, BF16, F8E4M3, F16, F32, I8, I32, U8},
        Tensor,
    },
};

use super::{
    products::{bounded_attention, conv, transposed},
    step::{Trial, Views, floats, random},
};

/// Seeded values, which for integers cover the whole range.
fn values(dtype: DType, sizes: &[usize]) -> Tensor {
    if dtype.is_float() {
        return random(dtype, sizes);
    }
    let lowest = if dtype == I8 { -128 } else { 0 };
    let spread = |x: f64| (lowest + ((x + 2.0) * 64.0) as i64).into();
    let spread = floats(sizes).to_vec::<f64>().into_iter().map(spread);
    Tensor::from_scalars(dtype, sizes, spread).unwrap()
}

fn product(name: &str, primitive: Primitive, types: [DType; 2], shapes: [&[usize]; 2]) -> Trial {
    let name = format!("{name} of {} by {}", types[0], types[1]);
    Trial::new(name, primitive, &[0, 1].map(|at| values(types[at], shapes[at]))).weights()
}

/// What ends a quantised layer: a scale, a residual, and quantising.
fn requantized() -> Expr {
    let mut expr = Expr::identity(I32);
    let (scale, skip) = (expr.push(F32, Term::Input(1)), expr.push(U8, Term::Input(2)));
    let [skip_scale, skip_point, point] = [0.5, 3.0, 7.0].map(|number| expr.number(number));
    let [sum, skip] = [Term::Cast(0), Term::Dequantize(skip, skip_scale, skip_point)]
        .map(|term| expr.push(F32, term));
    let terms = [(Binary::Mul, scale), (Binary::Add, skip)];
    let real = terms.into_iter().fold(sum, |x, (op, y)| expr.push(F32, Term::Binary(op, x, y)));
    expr.push(U8, Term::Quantize(real, point));
    expr
}

/// GELU or SiLU, which take rough forms on their way to 16 bits.
fn activation(curve: Unary) -> Expr {
    let mut expr = Expr::identity(F32);
    let [root, one] = [std::f32::consts::SQRT_2, 1.0].map(|number| expr.number(number));
    let scaled = expr.push(F32, Term::Binary(Binary::Div, 0, root));
    let mut gate = expr.push(F32, Term::Unary(curve, scaled));
    if curve == Unary::Erf {
        gate = expr.push(F32, Term::Binary(Binary::Add, gate, one));
    }
    let active = expr.push(F32, Term::Binary(Binary::Mul, 0, gate));
    expr.push(F16, Term::Cast(active));
    expr
}

/// What every tile is tried on: ragged on all sides, and several tiles and steps in size.
pub fn for_each_tile(element_bytes: usize) -> Trial {
    let conv = conv(1, &[[2, 1, 1, 1], [1, 1, 1, 1]]);
    if element_bytes == 2 {
        return product("convolution", conv, [F16; 2], [&[2, 24, 9, 15], &[134, 24, 3, 3]]);
    }
    let scales: Vec<_> = (0..134).map(|column| 1e-5 * column as f32).collect();
    let inputs = [
        values(U8, &[2, 48, 9, 15]).channels_last(),
        values(I8, &[134, 48, 3, 3]),
        Tensor::new(&[134, 1, 1], &scales).unwrap(),
        values(U8, &[2, 134, 5, 15]),
    ];
    Trial::new("quantised convolution", conv, &inputs).weights().epilogue(requantized())
}

/// As [`for_each_tile`], of small whole numbers, whose short sums `f16` holds exactly.
pub fn exact_in_halves() -> Trial {
    let whole = |sizes: &[usize]| {
        let numbers = random(I8, sizes).to_vec::<f64>().into_iter().map(|x| (x % 5.0).into());
        Tensor::from_scalars(F16, sizes, numbers).unwrap()
    };
    let (conv, inputs) =
        (conv(1, &[[2, 1, 1, 1], [1, 1, 1, 1]]), [[2, 24, 9, 15], [134, 24, 3, 3]]);
    Trial::new("convolution of whole f16", conv, &inputs.map(|sizes| whole(&sizes))).weights()
}

pub fn products() -> Vec<Trial> {
    use Primitive::MatMul;
    let pairs = [[F16; 2], [BF16; 2], [F16, F8E4M3], [I8; 2], [U8, I8], [U8; 2]];
    let mut trials: Vec<_> =
        pairs.map(|types| product("layer", MatMul, types, [&[2, 19, 144], &[144, 37]])).into();
    trials.extend([Unary::Erf, Unary::Sigmoid].map(|curve| {
        let layer = product(&format!("{curve:?}"), MatMul, [F16; 2], [&[19, 16], &[16, 37]]);
        layer.epilogue(activation(curve))
    }));
    let same = [1, 1, 1, 1];
    for types in [[F16; 2], [I8; 2]] {
        trials.extend([
            product("stem", conv(1, &[[2, 1, 3, 3]; 2]), types, [&[1, 3, 19, 22], &[18, 3, 7, 7]]),
            product("groups", conv(2, &[same; 2]), types, [&[2, 24, 5, 6], &[34, 12, 3, 2]]),
        ]);
    }
    // The same with a right operand that each run packs.
    let computed = |name: &str, primitive, types: [DType; 2], shapes: [&[usize]; 2]| {
        let name = format!("{name} of {} by computed {}", types[0], types[1]);
        Trial::new(name, primitive, &[0, 1].map(|at| values(types[at], shapes[at])))
    };
    let turned =
        [values(F16, &[2, 3, 33, 40]), values(F16, &[3, 2, 21, 40]).permuted(&[1, 0, 3, 2])];
    let dilated = transposed(2, &[[2, 2, 1, 0], [2, 3, 0, 2]], 1);
    trials.extend([
        computed("batch", MatMul, [BF16; 2], [&[2, 3, 2, 35, 45], &[2, 1, 2, 45, 19]]),
        computed("long K", MatMul, [U8, I8], [&[32, 1500], &[1500, 17]]),
        Trial::new("computed and transposed", MatMul, &turned),
        computed("groups", conv(2, &[same; 2]), [F16; 2], [&[2, 16, 5, 6], &[34, 8, 3, 2]]),
        computed("dilated phases", dilated, [F16; 2], [&[2, 16, 4, 5], &[16, 17, 3, 2]]),
    ]);
    let phases = transposed(2, &[[2, 1, 1, 1], [3, 1, 4, 0]], 1);
    let sliced = [values(F16, &[9, 70]).sliced(1, 3, 64, 1), values(F16, &[64, 16])];
    trials.extend([
        product("odd K", MatMul, [F16; 2], [&[5, 45], &[45, 20]]),
        product("phases", phases, [F16; 2], [&[2, 16, 5, 6], &[16, 17, 3, 5]]),
        Trial::new("misaligned rows", MatMul, &sliced).weights(),
    ]);
    trials
}

pub fn attentions() -> Vec<Trial> {
    let case = |name: &str, dtype, [queries, keys, size, value_size]: [usize; 4], is_masked| {
        let heads = |(length, size)| random(dtype, &[2, length, 2, size]).permuted(&[0, 2, 1, 3]);
        let mut inputs = [(queries, size), (keys, size), (keys, value_size)].map(heads).to_vec();
        // The whole first tile of keys is hidden from some queries.
        let bias = |at: usize| if at % keys < at / keys { f64::NEG_INFINITY } else { 0.5 }.into();
        if is_masked {
            let biases = (0..queries * keys).map(bias);
            inputs.push(Tensor::from_scalars(dtype, &[queries, keys], biases).unwrap());
        }
        Trial::new(
            format!("{name} in {dtype}"),
            Primitive::Attention(Attention::scaled(0.125)),
            &inputs,
        )
    };
    vec![
        case("masked attention", F16, [70, 90, 32, 32], true),
        case("attention", F16, [70, 140, 64, 64], false),
        case("masked attention of large heads", F16, [70, 70, 128, 80], true),
        case("attention of odd head sizes", BF16, [33, 70, 50, 61], false),
        bounded_attention(F16, [130, 200, 64], 0),
        bounded_attention(F16, [70, 150, 128], 1),
        bounded_attention(F16, [70, 90, 32], 2),
    ]
}
