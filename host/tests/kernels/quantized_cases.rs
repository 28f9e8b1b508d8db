//! Weights that stay quantised, zero points, and the QDQ form, each with the CPU kernel that it needs.

use pumice::cpu::Isa;
use pumice_core::{
    graph::{Like, Var},
    primitive::{Pool, PoolOp, Primitive, Unary},
    program::{PrepareOptions, Program},
    tensor::{Codebook, DType, QuantizedTensor, Tensor},
};

use crate::{
    cases::{convolve, window},
    harness::{Case, Sketch, case, chosen, cpu, on_each_isa, portable},
    non_finite_cases::sprinkled,
};

on_each_isa!(
    quantised_weights_match,
    gathers_from_quantised_tables_match,
    qdq_products_match_in_integers,
    maps_that_end_in_bytes_take_one_pass,
    qdq_layers_stay_in_bytes,
    the_budget_counts_weights_as_they_are_held,
);

/// Checks that each case is right, and runs the kernel that it is paired with but no portable one.
pub fn check(isa: Isa, cases: Vec<(&str, Case)>) {
    let mut failures = Vec::new();
    for (kernel, case) in cases {
        for case in chosen([case]) {
            for threads in [1, 3] {
                let ran =
                    |found: &[String], name: &str| found.iter().any(|it| it.starts_with(name));
                match case.kernels(&[cpu(isa, threads)], &PrepareOptions::default()) {
                    Ok(found) if ran(&found, kernel) && !ran(&found, "portable") => {}
                    outcome => failures.push(format!("{}, by {kernel}: {outcome:?}", case.name)),
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn integers(s: &Sketch, dtype: DType, sizes: &[usize]) -> Tensor {
    let (low, high) = dtype.range();
    s.tensor(dtype, sizes, low.to_f64(), high.to_f64() + 1.0)
}

#[derive(Clone, Copy, Debug)]
pub enum Storage {
    /// A byte for each integer of this type.
    Bytes(DType),
    /// Unsigned integers of this type, several to a byte.
    Packed(DType),
    Codebook,
}

pub const STORAGES: [Storage; 8] = [
    Storage::Packed(DType::U4),
    Storage::Packed(DType::U2),
    Storage::Bytes(DType::U8),
    Storage::Bytes(DType::I8),
    Storage::Bytes(DType::I4),
    Storage::Bytes(DType::U4),
    Storage::Bytes(DType::I2),
    Storage::Codebook,
];

static UNEVEN: Codebook =
    [-1.0, -0.7, -0.5, -0.4, -0.3, -0.2, -0.1, 0.0, 0.1, 0.15, 0.25, 0.3, 0.45, 0.6, 0.7, 1.0];

pub fn quantized<'g>(
    s: &'g Sketch,
    storage: Storage,
    form: usize,
    sizes: [&[usize]; 2],
) -> Var<'g> {
    s.builder.quantized(quantized_tensor(s, storage, form, sizes)).unwrap()
}

/// Each `form` has other types of scales and zero points.
pub fn quantized_tensor(
    s: &Sketch,
    storage: Storage,
    form: usize,
    [sizes, block]: [&[usize]; 2],
) -> QuantizedTensor {
    let dtype = match storage {
        Storage::Bytes(dtype) | Storage::Packed(dtype) => dtype,
        Storage::Codebook => DType::U4,
    };
    let blocks: Vec<_> = sizes.iter().zip(block).map(|(size, &it)| size.div_ceil(it)).collect();
    let scales = s.tensor([DType::F32, DType::F16][form % 2], &blocks, -0.1, 0.1);
    let zero_points = match form % 3 {
        0 => integers(s, dtype, &[]),
        1 => integers(s, dtype, &blocks),
        _ => s.tensor(DType::F32, &blocks, 0.0, 3.0),
    };
    let (parameters, bits, mut bytes) =
        ([&scales, &zero_points], dtype.bits() as usize, sizes.to_vec());
    bytes[sizes.len() - 1] = (sizes[sizes.len() - 1] * bits).div_ceil(8);
    let packed =
        || QuantizedTensor::packed(&integers(s, DType::U8, &bytes), bits, sizes, block, parameters);
    let tensor = match storage {
        Storage::Bytes(_) => QuantizedTensor::new(&integers(s, dtype, sizes), block, parameters),
        Storage::Packed(_) => packed(),
        Storage::Codebook => packed().and_then(|tensor| tensor.with_codebook(&UNEVEN)),
    };
    tensor.unwrap()
}

fn quantised_weights_match(isa: Isa) {
    // M, K, N and the block: few rows and many, several blocks of K, and every ragged end.
    let sizes = [
        [1, 96, 70, 32],
        [3, 1100, 17, 64],
        [2, 37, 130, 16],
        [7, 1061, 9, 2000],
        [20, 80, 67, 16],
    ];
    let mut cases = Vec::new();
    for (number, storage) in STORAGES.into_iter().enumerate() {
        for (form, sizes @ [m, k, n, block]) in (number..).zip(sizes) {
            let product = case(format!("{storage:?} weights {sizes:?}"), move |s| {
                let weights = match form % 4 {
                    3 => quantized(s, storage, form, [&[k, n], &[block, 1]]),
                    _ => quantized(s, storage, form, [&[n, k], &[1, block]]).transpose(&[1, 0]),
                };
                let y = s.input(&[m, k]).matmul(weights) * s.weights(&[n]) + s.weights(&[n]);
                vec![(y + s.input(&[m, n])).max(-1.0)]
            });
            cases.push(("matmul-quantized", product));
        }
    }
    let infinite = case("an infinite input", |s| {
        let mut inputs = [0.5; 64];
        inputs[40] = f32::INFINITY;
        let weights = quantized(s, STORAGES[0], 0, [&[9, 64], &[1, 32]]).transpose(&[1, 0]);
        vec![s.given(Tensor::new(&[1, 64], &inputs).unwrap()).matmul(weights)]
    });
    let odd = case("blocks that are no whole words", |s| {
        vec![s.input(&[2, 30]).matmul(quantized(s, STORAGES[3], 1, [&[30, 20], &[10, 1]]))]
    });
    cases.extend([("matmul-quantized", infinite), ("matmul", odd)]);
    let filters = [
        ("conv-quantized", [1, 99, 99, 99], 2, 5),
        ("conv-quantized", [1, 16, 1, 1], 2, 5),
        ("conv-winograd", [1, 99, 99, 99], 1, 16),
    ];
    for (form, (kernel, block, stride, size)) in filters.into_iter().enumerate() {
        let conv = case(format!("filters in blocks of {block:?}, stride {stride}"), move |s| {
            let weights = quantized(s, STORAGES[2 + form], form, [&[35, 32, 3, 3], &block]);
            let x = s.input(&[1, 32, size, size]);
            vec![convolve(x, weights, window(2, stride, 1, (1, 1)), 1) + s.weights(&[35, 1, 1])]
        });
        cases.push((kernel, conv));
    }
    check(isa, cases);
}

fn gathers_from_quantised_tables_match(isa: Isa) {
    let gather = |(form, storage): (usize, Storage)| {
        let gather = case(format!("gather from {storage:?}"), move |s| {
            let table = quantized(s, storage, form, [&[5, 7, 1100], &[1, 2, 24]]);
            let indices = s.input_of([DType::I64, DType::I32][form / 2 % 2], &[2, 3], -5.0, 5.0);
            vec![table.gather(indices, form as i64 % 2)]
        });
        ("gather-quantized", gather)
    };
    check(isa, STORAGES.into_iter().enumerate().map(gather).collect());
}

/// Scales are powers of two, so that every rounding is the oracle's.
fn dequantized(x: Var, scale: f64, zero_point: f64) -> Var {
    let [scale, zero_point] = [scale, zero_point].map(|it| x.builder().scalar(DType::F32, it));
    x.dequantized(scale, zero_point)
}

fn stored(x: Var, scale: f64, zero_point: f64) -> Var {
    (x / scale).quantized(zero_point.like(x), DType::U8)
}

fn rounded(x: Var, scale: f64, zero_point: f64) -> Var {
    dequantized(stored(x, scale, zero_point), scale, zero_point)
}

fn activations<'g>(s: &'g Sketch, dtype: DType, sizes: &[usize]) -> Var<'g> {
    dequantized(s.given(integers(s, dtype, sizes)), 0.125, 9.0)
}

/// Bytes with no zero point, with one, or with one for each slice along `axis`.
fn byte_weights<'g>(
    s: &'g Sketch,
    dtype: DType,
    sizes: &[usize],
    axis: usize,
    form: usize,
) -> Var<'g> {
    let mut block = sizes.to_vec();
    block[axis] = 1;
    let zero_points = match form % 3 {
        0 => Tensor::scalar(dtype, 0),
        1 => Tensor::scalar(dtype, 77),
        _ => integers(s, dtype, &[sizes[axis]]),
    };
    let parameters = [&Tensor::scalar(DType::F32, 1.0 / 256.0), &zero_points];
    let tensor = QuantizedTensor::new(&integers(s, dtype, sizes), &block, parameters);
    s.builder.quantized(tensor.unwrap()).unwrap()
}

fn qdq_products_match_in_integers(isa: Isa) {
    let mut cases = Vec::new();
    for form in 0..12 {
        let [a, b] = [form, form / 2].map(|it| [DType::U8, DType::I8][it % 2]);
        let matmul = case(format!("qdq matmul of {a} by {b}, form {form}"), move |s| {
            let y = activations(s, a, &[2, 70, 37]).matmul(byte_weights(s, b, &[37, 75], 1, form));
            vec![stored(y, 1.0, 100.0)]
        });
        let conv = case(format!("qdq conv of {a} by {b}, form {form}"), move |s| {
            let weights = byte_weights(s, b, &[70, 5, 3, 3], 0, form);
            let y = convolve(activations(s, a, &[2, 5, 9, 8]), weights, window(2, 2, 1, (1, 2)), 1);
            vec![y + s.weights(&[70, 1, 1])]
        });
        cases.extend([("matmul-int8", matmul), ("conv-int8", conv)]);
        if form >= 4 {
            continue;
        }
        let computed = case(format!("qdq matmul of {a} by computed {b}"), move |s| {
            let right = activations(s, b, &[3, 70, 21]).swap(1, 2);
            vec![stored(activations(s, a, &[2, 3, 9, 21]).matmul(right), 4.0, 100.0)]
        });
        let (channels, stride, dilation) = [(16, 1, 1), (67, 2, 1), (24, 1, 2), (150, 1, 1)][form];
        let depthwise = case(format!("qdq depthwise conv of {a} by {b}"), move |s| {
            let x = activations(s, a, &[2, channels, 4, if form == 0 { 130 } else { 9 }]);
            let weights = byte_weights(s, b, &[channels, 1, 3, 3], 0, 0);
            let y = convolve(x, weights, window(2, stride, dilation, (2, 1)), channels);
            vec![stored(y.max(-30.0), 0.5, 70.0)]
        });
        cases.extend([("matmul-int8", computed), ("conv-depthwise-int8", depthwise)]);
    }
    for (form, sizes @ [m, k, n]) in
        [[1, 1, 32], [2, 129, 33], [5, 64, 65], [6, 201, 191]].into_iter().enumerate()
    {
        let [a, b] = [form, form / 2].map(|it| [DType::U8, DType::I8][it % 2]);
        let few = case(format!("few rows of {a} by computed {b}, {sizes:?}"), move |s| {
            let (left, right) =
                (s.given(integers(s, a, &[2, m, k])), s.given(integers(s, b, &[2, k, n])));
            let sums = left.matmul(right) + s.given(integers(s, DType::I8, &[n])).cast(DType::I32);
            vec![sums, left.matmul(right.slice(2, [0], [32])).cast(DType::F32)]
        });
        // Bytes over their whole range leave no headroom, and sizes choose the ways without it.
        let full = case(format!("full range of {a} by constant {b}, {sizes:?}"), move |s| {
            let weights = |n| s.builder.constant(integers(s, b, &[k, n]));
            let product = |(m, n)| s.given(integers(s, a, &[m, k])).matmul(weights(n));
            [(m, n), (40 * m, n), (7 * m, 1 + m % 2)].map(product).into()
        });
        cases.extend([("matmul-int8-few", few), ("matmul-int8-dot", full)]);
    }
    for form in [1, 2] {
        let conv =
            case(format!("qdq conv of many channels with zero points, form {form}"), move |s| {
                let weights = byte_weights(s, DType::U8, &[32, 37, 3, 2], 0, form);
                let x = activations(s, DType::I8, &[2, 37, 9, 8]);
                vec![convolve(x, weights, window(2, 1, 2, (1, 2)), 1)]
            });
        cases.push(("conv-stencil", conv));
    }
    let unpadded = case("depthwise conv of bytes that skips its padding", |s| {
        let weights = s.builder.constant(integers(s, DType::I8, &[20, 1, 5]));
        vec![convolve(
            s.given(integers(s, DType::U8, &[1, 20, 30])),
            weights,
            window(1, 1, 2, (5, 3)),
            20,
        )]
    });
    let long = case("depthwise conv of bytes by a long filter", |s| {
        let weights = s.builder.constant(integers(s, DType::I8, &[17, 1, 8]));
        let x = s.given(integers(s, DType::I8, &[1, 17, 40]));
        vec![convolve(x, weights, window(1, 1, 1, (5, 3)), 17)]
    });
    let curve = case("a function of one byte", |s| {
        let x = activations(s, DType::I8, &[3, 1111]);
        vec![stored(x.unary(Unary::Sigmoid) * x, 0.0625, 5.0)]
    });
    cases.extend([
        ("conv-depthwise-int8", unpadded),
        ("conv-depthwise-int8", long),
        ("map-table", curve),
    ]);
    check(isa, cases);
}

fn maps_that_end_in_bytes_take_one_pass(isa: Isa) {
    const SIZES: &[usize] = &[2, 3, 20_011];
    let mut cases = Vec::new();
    for dtype in [DType::U8, DType::I8] {
        for form in [0, 1, 2, 3, 4, 5, 6, 8] {
            let map = case(format!("map of form {form} to {dtype}"), move |s| {
                let bytes = |sizes| s.given(integers(s, dtype, sizes));
                let reals = || s.input_of(DType::F32, SIZES, -99.0, 99.0);
                let real = match form {
                    0 => {
                        s.given(sprinkled(s, DType::F32, SIZES, &[f64::NAN, f64::INFINITY, -3e38]))
                    }
                    1 => s.input_of(DType::F16, SIZES, -99.0, 99.0).cast(DType::F32),
                    2 => activations(s, DType::U8, SIZES) + activations(s, DType::I8, SIZES),
                    3 => activations(s, dtype, &[3, 1]) * activations(s, dtype, SIZES),
                    4 => bytes(SIZES).dequantized(s.input(&[3, 1]), bytes(&[]).cast(DType::F32)),
                    6 => activations(s, dtype, SIZES) + activations(s, dtype, SIZES),
                    8 => activations(s, dtype, SIZES) + activations(s, dtype, &[3, 1]),
                    _ => reals() + activations(s, dtype, &SIZES[2..]),
                };
                let grid: &[usize] = if form % 2 == 0 { &[3, 1] } else { &SIZES[2..] };
                let steps = real / s.input_of(DType::F32, grid, 0.3, 0.7);
                vec![steps.quantized(bytes(grid).cast(DType::F32), dtype)]
            });
            cases.push(("map-quantize", map));
        }
    }
    check(isa, cases);
}

/// A detector's block, as a quantiser leaves it.
fn qdq_layers_stay_in_bytes(isa: Isa) {
    let block = case("qdq block", |s| {
        let conv = |x, [outputs, inputs]: [usize; 2]| {
            let weights = byte_weights(s, DType::I8, &[outputs, inputs, 1, 1], 0, 0);
            let y = rounded(convolve(x, weights, window(2, 1, 1, (0, 0)), 1), 0.25, 120.0);
            rounded(rounded(y.unary(Unary::Sigmoid), 1.0 / 256.0, 0.0) * y, 0.125, 3.0)
        };
        let x = conv(activations(s, DType::U8, &[1, 8, 6, 6]), [70, 8]);
        let [kept, part] =
            [[0, 38], [38, 70]].map(|[from, to]| rounded(x.slice(1, [from], [to]), 0.125, 3.0));
        let joined = rounded(s.builder.concat(&[kept, conv(part, [16, 32])], 1), 0.125, 3.0);
        let (kernel, window) = ([2, 2].into_iter().collect(), window(2, 2, 1, (0, 0)));
        let pool = Primitive::Pool(Pool { op: PoolOp::Max, kernel, window, ceil: false });
        vec![stored(joined.apply(pool, &[]).swap(2, 3), 0.125, 3.0)]
    });
    let mut found = block.kernels(&[cpu(isa, 1)], &PrepareOptions::default()).unwrap();
    found.retain(|kernel| kernel != "copy");
    assert_eq!(found, ["conv-int8", "pool"]);
}

fn the_budget_counts_weights_as_they_are_held(isa: Isa) {
    let layer = case("4-bit table and weights", |s| {
        let [table, weights] =
            [(); 2].map(|()| quantized(s, STORAGES[0], 0, [&[512, 512], &[1, 32]]));
        vec![
            table
                .gather(s.input_of(DType::I64, &[2], 0.0, 9.0), 0)
                .matmul(weights.transpose(&[1, 0])),
        ]
    });
    for (device, bits) in [(cpu(isa, 1), 5), (portable(), 32)] {
        let program =
            Program::prepare(&layer.model(false).0, &[device], &PrepareOptions::default());
        let (found, expected) = (program.unwrap().weight_bytes(), 2 * 512 * 512 * bits / 8);
        assert!((expected..expected + 8192).contains(&found), "{found} bytes, not {expected}");
    }
}
