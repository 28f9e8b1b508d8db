//! The cases: each primitive at sizes that straddle tile edges, and with operands in odd layouts.

use pumice_core::{
    graph::{LoopStep, Var},
    primitive::{
        Attention, Binary, Conv, Frame, Indexing, PadMode, Padding, Pixels, Pool, PoolOp,
        Primitive, ReduceOp, Transposed, Unary, Window, YCbCr,
    },
    tensor::{DType, PerAxis, Tensor},
};

use crate::{
    concatenation,
    harness::{Case, Sketch, case},
    non_finite_cases, picking_cases,
};

pub fn all() -> Vec<Case> {
    [products, convolutions, pools, maps, reductions, attentions, moves, frames, control_flow]
        .into_iter()
        .flat_map(|cases| cases())
        .chain(picking_cases::all())
        .chain(non_finite_cases::all())
        .chain(concatenation::cases())
        .collect()
}

pub fn gelu(x: Var) -> Var {
    x * ((x / std::f64::consts::SQRT_2).unary(Unary::Erf) + 1.0) * 0.5
}

pub fn window(rank: usize, stride: usize, dilation: usize, pads: (usize, usize)) -> Window {
    let each = |size| (0..rank).map(|_| size).collect();
    Window {
        strides: each(stride),
        dilations: each(dilation),
        padding: Padding::Explicit((0..rank).map(|_| pads).collect()),
    }
}

pub fn convolve<'g>(x: Var<'g>, weights: Var<'g>, window: Window, groups: usize) -> Var<'g> {
    x.apply(Primitive::Conv(Conv { window, groups, transposed: None }), &[weights])
}

fn products() -> Vec<Case> {
    let mut cases = Vec::new();
    for [m, k, n] in [
        [1, 1, 1],
        [1, 300, 70],
        [7, 5, 3],
        [33, 65, 47],
        [64, 128, 64],
        [130, 600, 18],
        [5, 0, 4],
        [0, 3, 4],
    ] {
        cases.extend([
            case(format!("matmul {m}x{k}x{n} by weights, with gelu"), move |s| {
                vec![gelu(s.input(&[2, m, k]).matmul(s.weights(&[k, n])) + s.weights(&[n]))]
            }),
            case(format!("matmul {m}x{k}x{n} by transposed weights, with a residual"), move |s| {
                vec![s.input(&[m, k]).matmul(s.weights(&[n, k]).swap(0, 1)) + s.input(&[m, n])]
            }),
            case(format!("matmul {m}x{k}x{n} of transposed, broadcast inputs"), move |s| {
                vec![
                    s.input(&[2, 1, k, m]).swap(2, 3).matmul(s.input(&[3, n, k]).swap(1, 2))
                        * s.weights(&[m, 1]),
                ]
            }),
        ]);
    }
    cases.push(case("matmul with weights on the left", |s| {
        vec![s.weights(&[9, 20]).matmul(s.input(&[3, 20, 11]))]
    }));
    cases.push(case("matmul of 8-bit integers", |s| {
        vec![s.input_of(DType::U8, &[5, 70], 0.0, 256.0).matmul(s.input_of(
            DType::I8,
            &[70, 9],
            -128.0,
            128.0,
        ))]
    }));
    cases
}

fn convolutions() -> Vec<Case> {
    // Input, weights, stride, dilation, padding, groups.
    type Row = (&'static [usize], &'static [usize], usize, usize, (usize, usize), usize);
    let rows: [Row; 14] = [
        (&[1, 3, 23, 21], &[16, 3, 7, 7], 2, 1, (3, 3), 1),
        (&[2, 32, 13, 14], &[40, 32, 3, 3], 1, 1, (1, 1), 1),
        (&[1, 64, 18, 17], &[64, 64, 3, 3], 1, 1, (1, 1), 1),
        (&[1, 17, 9, 9], &[5, 17, 3, 3], 2, 1, (0, 1), 1),
        (&[2, 48, 7, 5], &[70, 48, 1, 1], 1, 1, (0, 0), 1),
        (&[1, 32, 8, 8], &[32, 32, 1, 1], 2, 1, (0, 0), 1),
        (&[1, 8, 12, 12], &[8, 8, 3, 2], 1, 3, (4, 2), 1),
        (&[2, 24, 6, 7], &[18, 8, 3, 3], 1, 1, (1, 1), 3),
        (&[1, 37, 11, 12], &[37, 1, 3, 3], 1, 1, (1, 1), 37),
        (&[2, 32, 9, 10], &[32, 1, 5, 5], 2, 1, (2, 2), 32),
        (&[1, 6, 5, 5], &[12, 1, 3, 3], 1, 1, (1, 1), 6),
        (&[2, 20, 50], &[24, 20, 5], 1, 2, (4, 4), 1),
        (&[1, 1, 90], &[10, 1, 32], 16, 1, (0, 0), 1),
        (&[1, 4, 4, 5, 6], &[6, 4, 3, 3, 3], 1, 1, (1, 1), 1),
    ];
    let mut cases = Vec::new();
    for (input, weights, stride, dilation, pads, groups) in rows {
        let name = format!("conv {input:?} by {weights:?}, stride {stride}, dilation {dilation}");
        let (rank, channels) = (input.len() - 2, weights[0]);
        let window = move || window(rank, stride, dilation, pads);
        cases.push(case(format!("{name}, with a residual and relu"), move |s| {
            let (x, per_channel) = (s.input(input), &[channels, 1, 1, 1][..=rank]);
            let [a, b] = [(); 2].map(|()| {
                convolve(x, s.weights(weights), window(), groups) * s.weights(per_channel)
                    + s.weights(per_channel)
            });
            vec![(a + b).max(0.0)]
        }));
        cases.push(case(format!("{name}, with weights as an input and silu"), move |s| {
            let y = convolve(s.input(input), s.input(weights), window(), groups);
            vec![y * y.unary(Unary::Sigmoid)]
        }));
    }
    let transposed: [Row; 4] = [
        (&[1, 24, 5, 6], &[24, 10, 2, 2], 2, 1, (0, 0), 1),
        (&[2, 6, 4, 5], &[6, 4, 3, 3], 2, 2, (1, 2), 2),
        (&[1, 32, 11], &[32, 16, 16], 8, 1, (4, 4), 1),
        (&[1, 5, 3, 3], &[5, 1, 1, 1], 3, 1, (0, 0), 5),
    ];
    for (input, weights, stride, dilation, pads, groups) in transposed {
        cases.push(case(format!("transposed conv {input:?} by {weights:?}"), move |s| {
            let rank = input.len() - 2;
            let transposed =
                Some(Transposed { output_padding: (0..rank).collect(), output_sizes: None });
            let conv = Conv { window: window(rank, stride, dilation, pads), groups, transposed };
            vec![
                s.input(input).apply(Primitive::Conv(conv), &[s.weights(weights)])
                    + s.weights(&[weights[1] * groups, 1, 1][..=rank]),
            ]
        }));
    }
    cases
}

fn pools() -> Vec<Case> {
    let ops = [
        PoolOp::Max,
        PoolOp::ArgMax,
        PoolOp::Sum,
        PoolOp::Average { count_padding: true },
        PoolOp::Average { count_padding: false },
    ];
    let pool = |(op, input): (PoolOp, &'static [usize])| {
        case(format!("pool {op:?} of {input:?}"), move |s| {
            let (x, rank) = (s.input(input), input.len() - 2);
            let pooled = |size, window, ceil| {
                x.apply(
                    Primitive::Pool(Pool {
                        op,
                        kernel: PerAxis::from_iter(vec![size; rank]),
                        window,
                        ceil,
                    }),
                    &[],
                )
            };
            vec![
                pooled(3, window(rank, 2, 1, (1, 1)), false),
                pooled(2, window(rank, 3, 2, (0, 1)), true),
            ]
        })
    };
    ops.into_iter()
        .flat_map(|op| [(op, &[2, 19, 9, 10][..]), (op, &[1, 32, 17])])
        .map(pool)
        .collect()
}

fn maps() -> Vec<Case> {
    use {Binary::*, Unary::*};
    let mut cases = Vec::new();
    let unary = [
        Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Erf, Sigmoid, Sin, Cos,
        Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh,
    ];
    cases.push(case("map of each unary function", move |s| {
        let x = s.input_of(DType::F32, &[3, 67], -4.0, 4.0);
        unary
            .iter()
            .map(|&op| x.unary(op))
            .chain([Tan, Atanh].map(|op| (x * 0.2).unary(op)))
            .collect()
    }));
    for dtype in [DType::F32, DType::F64, DType::F16, DType::I64, DType::I32, DType::U8] {
        cases.push(case(format!("map of each binary function on {dtype}"), move |s| {
            let (a, b) =
                (s.input_of(dtype, &[5, 1, 21], -9.0, 9.0), s.input_of(dtype, &[4, 1], 1.0, 4.0));
            let bitwise =
                [And, Or, Xor, ShiftLeft, ShiftRight].into_iter().filter(|_| dtype.is_integer());
            let ops = [Add, Sub, Mul, Div, Rem, Mod, Pow, Min, Max, Equal, Less, LessOrEqual]
                .into_iter()
                .chain(bitwise);
            ops.map(|op| a.binary(op, b))
                .chain([a.less(b).select(a, b), a.cast(DType::I32), a.cast(DType::F32)])
                .collect()
        }));
    }
    cases.push(case("map over transposed and sliced operands", |s| {
        let x = s.input(&[6, 35, 20]);
        vec![
            x.swap(1, 2) * s.input(&[20, 35]) + x.slice(1, [3], [4]).swap(1, 2),
            s.input(&[70_001]).max(0.0),
            x.dim(1).iota() * 3,
        ]
    }));
    cases
}

fn reductions() -> Vec<Case> {
    use ReduceOp::*;
    let mut cases = Vec::new();
    for op in [Sum, Mean, Product, Max, Min] {
        cases.push(case(format!("reduce {op:?}"), move |s| {
            let x = s.input_of(DType::F32, &[3, 37, 5, 6], 0.9, 1.1);
            let axes: [&[i64]; 5] = [&[2, 3], &[1], &[-1], &[0, 2], &[0, 1, 2, 3]];
            let reduced = [x, x.transpose(&[0, 3, 1, 2])]
                .map(|x| axes.map(|axes| x.reduce(op, axes, axes.len() == 2)));
            [reduced.as_flattened(), &[s.input(&[2, 0, 3]).reduce(op, [1], false)]].concat()
        }));
    }
    cases.push(case("reduce to a position", |s| {
        let x = s.input_of(DType::I32, &[7, 90], 0.0, 20.0).cast(DType::F32);
        [true, false]
            .into_iter()
            .flat_map(|last| {
                [x.reduce(ArgMax { last }, [1], false), x.reduce(ArgMin { last }, [0], true)]
            })
            .collect()
    }));
    for width in [1, 7, 384, 1301, 2052, 4100] {
        cases.push(case(format!("normalize rows of {width}"), move |s| {
            let x = s.input(&[2, 5, width]) + 3.0;
            let deviations = x - x.mean([-1], true);
            let spelt_out =
                deviations / ((deviations * deviations).mean([-1], true) + 1e-2).unary(Unary::Sqrt);
            let root_mean_square = x
                .swap(0, 1)
                .apply(Primitive::Normalize { axis: 1, epsilon: 1e-5, center: false }, &[]);
            // With no variance, a rounding error in the mean would be all of the result.
            let level = Primitive::Normalize { axis: 2, epsilon: 1e-12, center: true };
            vec![
                x.max(1000.1).apply(level, &[]) + 1.0,
                spelt_out * s.weights(&[width]) + s.weights(&[width]),
                root_mean_square * s.weights(&[2, 1]),
            ]
        }));
        cases.push(case(format!("softmax over {width}"), move |s| {
            let x = s.input(&[3, width, 4]) * 30.0;
            vec![
                x.softmax(1),
                x.swap(1, 2).softmax(-1),
                x.reshape([12, -1]).apply(Primitive::Softmax { axis: 1, log: true }, &[]),
            ]
        }));
    }
    cases
}

fn attentions() -> Vec<Case> {
    let attention = |[queries, keys, depth]: [usize; 3]| {
        case(format!("attention of {queries} on {keys}, depth {depth}"), move |s: &Sketch| {
            let q = s.input(&[2, queries, 3, depth]).swap(1, 2);
            let kv = s.input(&[2, keys, 3, 2 * depth]).swap(1, 2);
            let (k, v) =
                (kv.slice(3, [0], [depth as i64]), kv.slice(3, [depth as i64], [i64::MAX]));
            let hidden = s.input(&[2, 1, 1, keys]).less(-0.5).cast(DType::F32) * -1e4;
            let masked = (q.matmul(k.swap(2, 3)) / 4.0 + hidden).softmax(-1).matmul(v);
            let biased = q.apply(
                Primitive::Attention(Attention::scaled(0.3)),
                &[k, v.slice(3, [1], [i64::MAX]), s.input(&[queries, keys])],
            );
            vec![
                masked.swap(1, 2),
                (q * 0.5).matmul(k.swap(2, 3) * 0.5).softmax(3).matmul(v),
                biased,
            ]
        })
    };
    let sizes = [[1, 1, 4], [1, 65, 64], [37, 37, 32], [70, 150, 15], [9, 20, 160]];
    let guarded = case("attention that gives zeros for a row that is all hidden", |s| {
        let [q, k, v] = [(); 3].map(|()| s.input(&[2, 3, 9, 8]));
        let is_hidden = (s.input(&[2, 1, 9, 1]) + s.input(&[9]) * 0.3).less(0.0);
        let [hiding, zero] = [f64::NEG_INFINITY, 0.0].map(|it| s.builder.scalar(DType::F32, it));
        let weights = (q.matmul(k.swap(2, 3)) + is_hidden.select(hiding, zero)).softmax(-1);
        let is_nan = weights.binary(Binary::Equal, weights).unary(Unary::Not);
        vec![is_nan.select(zero, weights).matmul(v)]
    });
    let windows = case("attention with a bias for each head and a mask for each window", |s| {
        let [q, k, v] = [(); 3].map(|()| s.input(&[8, 3, 9, 8]));
        let scores = q.matmul(k.swap(2, 3)) + s.weights(&[1, 3, 9, 9]);
        let masked = scores.reshape([-1, 4, 3, 9, 9]) + s.weights(&[1, 4, 1, 9, 9]) * 9.0;
        vec![masked.reshape([-1, 3, 9, 9]).softmax(-1).matmul(v)]
    });
    sizes.map(attention).into_iter().chain([guarded, windows]).collect()
}

fn moves() -> Vec<Case> {
    let mut cases = Vec::new();
    for dtype in [DType::F32, DType::I64, DType::F16, DType::U8] {
        cases.push(case(format!("copy and concat of {dtype}"), move |s| {
            let [x, y] =
                [[2, 35, 9, 18], [2, 4, 9, 18]].map(|sizes| s.input_of(dtype, &sizes, 0.0, 200.0));
            let joined = s.builder.concat(&[x, y, x.slice(1, [0], [0])], 1);
            vec![
                x.transpose(&[0, 2, 3, 1]),
                x.swap(0, 3).reshape([-1]),
                joined,
                y.slice(1, [1], [2]).expand([3, 1, 5, 1, 1]),
                x,
            ]
        }));
    }
    for mode in [PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap] {
        cases.push(case(format!("pad with {mode:?}"), move |s| {
            let arguments =
                [s.input(&[]), s.builder.integers(&[2, -1, 1, 4]), s.builder.integers(&[-1, 1])];
            vec![s.input(&[2, 5, 3, 11]).apply(Primitive::Pad(mode), &arguments)]
        }));
    }
    cases.push(case("gather", |s| {
        let (x, indices) = (s.input(&[5, 6, 33]), s.input_of(DType::I64, &[4, 3, 2], -5.0, 5.0));
        let ways = [
            Indexing::Slices(0),
            Indexing::Slices(-1),
            Indexing::Elements(1),
            Indexing::Coordinates(0),
        ];
        let gathered = ways.map(|indexing| x.apply(Primitive::Gather(indexing), &[indices]));
        [&gathered[..], &[s.weights(&[9, 40]).gather(indices.cast(DType::I32), 0)]].concat()
    }));
    cases.push(case("scatter", |s| {
        let (x, indices) = (s.input(&[5, 6]), s.input_of(DType::I64, &[4, 2], -5.0, 5.0));
        let scatter = |indexing, combine, indices, updates| {
            x.apply(Primitive::Scatter { indexing, combine }, &[indices, updates])
        };
        vec![
            scatter(Indexing::Elements(0), Some(Binary::Add), indices, s.input(&[4, 2])),
            scatter(
                Indexing::Coordinates(0),
                None,
                s.builder.integers(&[3, 0]).unsqueeze([1]),
                s.input(&[2, 6]),
            ),
        ]
    }));
    cases
}

fn frames() -> Vec<Case> {
    let encoding = |bt709, full_range| YCbCr { bt709, full_range };
    let frame = |pixels| {
        case(format!("frame of {pixels:?}"), move |s: &Sketch| {
            // The sizes as a tensor; and as plain bytes, where the pixels are.
            let (sizes, planes): (&[usize], _) = match pixels {
                Pixels::Nv12(_) => (&[45, 48], [7, 50, 1, 1601, 44]),
                Pixels::Yuyv(_) => (&[30, 42, 2], [4, 90, 2, 3, 90]),
                Pixels::Rgb | Pixels::Bgr => (&[30, 41, 3], [5, 170, 4, 0, 0]),
            };
            let [tensor, bytes] = [sizes, &[5200]].map(|it| s.input_of(DType::U8, it, 0.0, 256.0));
            let numbers =
                |numbers: &[i32]| s.given(Tensor::new(&[numbers.len()], numbers).unwrap());
            let mut operands = vec![(tensor, numbers(&[]))];
            for crop in [[0, 0, 41, 30], [7, 3, 9, 26], [40, 29, 1, 1]] {
                operands.push((tensor, numbers(&crop)));
                operands.push((
                    bytes,
                    numbers(&[&crop[..], &planes, &[pixels.code().into()]].concat()),
                ));
            }
            let sample = |letterbox| {
                let frame = Frame { pixels, size: [21, 17], letterbox };
                operands.iter().map(move |&(it, crop)| it.apply(Primitive::Frame(frame), &[crop]))
            };
            sample(None).chain(sample(Some(114))).collect()
        })
    };
    let [nv12_601, nv12_709] = [false, true].map(|it| Pixels::Nv12(encoding(it, it)));
    [Pixels::Rgb, Pixels::Bgr, nv12_601, nv12_709, Pixels::Yuyv(encoding(false, true))]
        .map(frame)
        .into()
}

fn control_flow() -> Vec<Case> {
    vec![
        case("branches on data", |s| {
            let x = s.input(&[4, 6]);
            let choose = |threshold: f64| {
                let branch = |taken| {
                    Ok(vec![if taken { x.matmul(s.weights(&[6, 2])) } else { x.sum([0], false) }])
                };
                s.builder.branch(x.sum([0, 1], false).less(threshold), branch).unwrap()[0] + 1.0
            };
            vec![choose(100.0), choose(-100.0)]
        }),
        case("a loop that carries, swaps and stacks", |s| {
            let (x, weights) = (s.input(&[5, 3]), s.weights(&[3, 3]));
            let initial = [s.input(&[1, 3]), s.weights(&[1, 3])];
            let start = s.builder.scalar(DType::Bool, true);
            let looped = s.builder.repeat(x.dim(0), start, &initial, |trip, carried| {
                let next = (carried[0].matmul(weights) + x.gather(trip, 0)).unary(Unary::Tanh);
                Ok(LoopStep {
                    go_on: trip.less(3),
                    carried: vec![
                        s.builder.concat(&[carried[1], next], 0).mean([0], true),
                        carried[0],
                    ],
                    stacked: vec![next],
                })
            });
            looped.unwrap()
        }),
        case("a size that depends on data", |s| {
            let x = s.input(&[40]);
            let count = x.less(0.0).cast(DType::I64).sum([0], true);
            vec![x.slice(0, [0], count).softmax(0) * count.cast(DType::F32)]
        }),
    ]
}
