//! The tuned CPU kernels, on every instruction set, with the kernels that each case must run.
//!
//! Besides the shared cases there are some large enough to be cut into passes, blocks and tasks.

use pumice::cpu::{Cpu, CpuOptions, Isa};
use pumice_core::{
    ErrorKind,
    graph::Var,
    primitive::{
        Alignment, Attention, Binary, Conv, Expr, Filter, PadMode, Padding, Pool, PoolOp,
        Primitive, ReduceOp, Resize, ResizeTarget, Rounding, Term, Transposed, Unary, Window,
    },
    program::PrepareOptions,
    tensor::{DType, Tensor},
};

use crate::{
    cases::{self, convolve, gelu, window},
    expected_kernels,
    gpu::step::{Trial, floats, random},
    harness::{Case, Sketch, case, chosen, cpu, host_arena, on_each_isa},
    low_precision_cases,
    non_finite_cases::{self, sprinkled},
    product_cases, random_graphs, view_cases,
};

on_each_isa!(
    the_shared_cases_match,
    products_in_low_precision_match,
    unusual_products_match,
    random_convolutions_match,
    views_of_edge_sizes_match,
    work_that_is_cut_into_blocks_matches,
    special_values_and_edges_match,
    the_convolutions_of_non_finite_inputs_reach_the_variants_that_they_name,
    padding_never_meets_a_weight_that_is_not_finite,
    sums_of_floats_can_end_as_another_type,
);

fn check<I: IntoIterator<Item = Case>>(isa: Isa, cases: impl Fn() -> I, thread_counts: &[usize]) {
    for &threads in thread_counts {
        let (devices, mut failures, mut found) = ([cpu(isa, threads)], Vec::new(), Vec::new());
        for case in chosen(cases()) {
            match case.kernels(&devices, &PrepareOptions::default()) {
                Ok(kernels) => found.push((case.name, kernels)),
                Err(why) => failures.push(format!("{}: {why}", case.name)),
            }
        }
        failures.extend(expected_kernels::compare(isa, found));
        assert!(failures.is_empty(), "on {threads} thread(s):\n{}", failures.join("\n"));
    }
}

fn the_shared_cases_match(isa: Isa) {
    check(isa, || cases::all().into_iter().chain(random_graphs::cases(400)), &[2]);
}

fn products_in_low_precision_match(isa: Isa) {
    check(isa, low_precision_cases::all, &[1, 3]);
}

fn unusual_products_match(isa: Isa) {
    check(isa, product_cases::all, &[1, 3]);
}

fn random_convolutions_match(isa: Isa) {
    check(
        isa,
        || (0..300).map(|seed| case(format!("random conv {seed}"), random_convolution)),
        &[3],
    );
}

fn views_of_edge_sizes_match(isa: Isa) {
    check(isa, || view_cases::cases(150), &[2]);
}

fn work_that_is_cut_into_blocks_matches(isa: Isa) {
    check(isa, large, &[1, 3]);
}

fn special_values_and_edges_match(isa: Isa) {
    check(isa, edges, &[1]);
}

fn the_convolutions_of_non_finite_inputs_reach_the_variants_that_they_name(isa: Isa) {
    for case in non_finite_cases::convolutions() {
        let named = case.name.split(':').next().unwrap();
        let found = case.kernels(&[cpu(isa, 2)], &PrepareOptions::default()).unwrap();
        assert!(found.iter().any(|variant| variant == named), "{}: {found:?}", case.name);
    }
}

fn padding_never_meets_a_weight_that_is_not_finite(isa: Isa) {
    // Input, weights, their type, stride, groups.
    type Row = (&'static [usize], &'static [usize], DType, usize, usize);
    let rows: [Row; 5] = [
        (&[1, 33, 18, 19], &[70, 33, 3, 3], DType::F32, 1, 1),
        (&[1, 45, 150], &[70, 45, 7], DType::F32, 1, 1),
        (&[2, 6, 7, 8], &[70, 3, 3, 3], DType::F32, 2, 2),
        (&[1, 21, 5, 6], &[21, 1, 3, 3], DType::F32, 1, 21),
        (&[1, 256, 3, 3], &[128, 256, 3, 3], DType::F16, 1, 1),
    ];
    let convolution = |(input, weights, dtype, stride, groups): Row| {
        case(format!("conv {input:?} by non-finite {weights:?}"), move |s| {
            let specials = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].repeat(3);
            let weights = s.builder.constant(sprinkled(s, dtype, weights, &specials));
            vec![convolve(
                s.input(input),
                weights,
                window(input.len() - 2, stride, 1, (1, 2)),
                groups,
            )]
        })
    };
    check(isa, || rows.map(convolution), &[2]);
}

/// No graph that is prepared for the CPU has such a step, but one that a GPU declines may.
fn sums_of_floats_can_end_as_another_type(isa: Isa) {
    let mut expr = Expr::identity(DType::F32);
    expr.push(DType::F16, Term::Cast(0));
    let conv = |groups| {
        Primitive::Conv(Conv { window: window(2, 1, 1, (1, 1)), groups, transposed: None })
    };
    let halves = random(DType::BF16, &[1100, 150]);
    let steps = [
        ("matmul-packed", Primitive::MatMul, [floats(&[9, 1100]), floats(&[1100, 150])]),
        ("matmul-widening", Primitive::MatMul, [floats(&[2, 1100]), halves]),
        ("conv-direct", conv(1), [floats(&[1, 33, 20, 20]), floats(&[70, 33, 3, 3])]),
        ("conv-direct", conv(9), [floats(&[1, 9, 5, 6]), floats(&[9, 1, 3, 3])]),
    ];
    let device = cpu(isa, 2);
    for (name, primitive, operands) in steps {
        let trial =
            Trial::new(name, primitive, &operands).runs(name).weights().epilogue(expr.clone());
        let kernel = trial.prepare(device.begin(None).as_mut()).unwrap();

        trial.check(device.as_ref(), kernel).unwrap();
    }
}

#[test]
fn unusable_options_are_typed_errors() {
    let kind = |threads, isa| {
        Cpu::new(host_arena(), CpuOptions { threads, isa, affinity: None }).err().map(|e| e.kind())
    };
    assert_eq!(kind(0, None), Some(ErrorKind::BadOption));
    assert_eq!(kind(usize::MAX, None), Some(ErrorKind::BadOption));
    for isa in Isa::ALL {
        assert_eq!(
            kind(1, Some(isa)),
            (!isa.is_available()).then_some(ErrorKind::DeviceUnavailable)
        );
    }
}

/// One of the forms that an epilogue is split in, for a result with `per_channel` constants.
fn epilogue<'g>(
    s: &'g Sketch,
    form: usize,
    y: Var<'g>,
    twin: Var<'g>,
    per_channel: &[usize],
) -> Var<'g> {
    let constant = || s.weights(per_channel);
    match form % 8 {
        0 => y,
        1 => ((y - constant()) / (constant() + 3.0) * constant() + constant()).max(0.0).min(0.9),
        2 => (y + constant() + twin).max(0.0),
        3 => gelu(y + constant()) + twin,
        4 => (y * 0.5 + s.input(per_channel)).min(0.3).max(-0.2),
        5 => (constant() - y) * (y * 0.2 + 0.5).max(0.0).min(1.0),
        6 => (y + twin).cast(DType::F16),
        _ => (y + constant()).max(0.5).min(0.1) + y,
    }
}

fn random_convolution(s: &Sketch) -> Vec<Var<'_>> {
    let mut random = s.random.borrow_mut().fork();
    let mut pick = |choices: &[usize]| choices[random.usize(..choices.len())];
    let (rank, is_transposed) = (pick(&[1, 2, 2]), pick(&[0, 0, 1]) == 1);
    let (groups, inputs, outputs) = match pick(&[0, 0, 1, 2]) {
        0 => (1, pick(&[1, 3, 8, 19]), pick(&[1, 7, 16, 35, 70])),
        1 => (pick(&[2, 3]), pick(&[1, 5]), pick(&[2, 9])),
        _ => (pick(&[3, 16, 21, 140]), 1, 1),
    };
    let mut each = |choices: &[usize]| (0..rank).map(|_| pick(choices)).collect::<Vec<_>>();
    let (kernel, strides) = (each(&[1, 2, 3, 3, 3, 5, 7]), each(&[1, 1, 1, 2, 2, 3]));
    let (dilations, before, after) =
        (each(&[1, 1, 1, 1, 2, 9]), each(&[0, 1, 2]), each(&[0, 1, 3]));
    let mut sizes = each(if rank == 1 { &[1, 7, 70, 210] } else { &[1, 2, 6, 11] });
    for axis in 0..rank {
        let (span, padding) = ((kernel[axis] - 1) * dilations[axis], before[axis] + after[axis]);
        sizes[axis] +=
            if is_transposed { padding.saturating_sub(span) } else { span.saturating_sub(padding) };
    }
    let window = Window {
        strides: strides.into_iter().collect(),
        dilations: dilations.into_iter().collect(),
        padding: Padding::Explicit(before.into_iter().zip(after).collect()),
    };
    let output_padding = each(&[0, 1]).into_iter().collect();
    let transposed = is_transposed.then_some(Transposed { output_padding, output_sizes: None });
    let channels =
        if is_transposed { [groups * inputs, outputs] } else { [groups * outputs, inputs] };
    let conv = Primitive::Conv(Conv { window, groups, transposed });

    let (batch, count) = (pick(&[1, 1, 2]), groups * inputs);
    let x = match pick(&[0, 1]) {
        0 => s.input(&[&[batch, count], &sizes[..]].concat()),
        // Some of the channels of a channels-last tensor.
        _ => s
            .input(&[&[batch], &sizes[..], &[count + 2]].concat())
            .transpose(if rank == 1 { &[0, 2, 1] } else { &[0, 3, 1, 2] })
            .slice(1, [1], [-1]),
    };
    let [twin, y] =
        [(); 2].map(|()| x.apply(conv.clone(), &[s.weights(&[&channels, &kernel[..]].concat())]));
    vec![
        twin,
        epilogue(s, pick(&[0, 1, 2, 3, 4, 5, 6, 7]), y, twin, &[groups * outputs, 1, 1][..=rank]),
    ]
}

fn large() -> Vec<Case> {
    let mut cases = Vec::new();
    let convolutions = [
        ([1, 136, 7, 7], [72, 136, 3, 3], 1, 1),
        ([2, 33, 22, 29], [37, 33, 3, 3], 1, 1),
        ([1, 24, 30, 34], [24, 24, 3, 3], 1, 0),
        ([1, 40, 9, 12], [80, 40, 5, 5], 1, 2),
        ([1, 130, 9, 9], [20, 130, 3, 3], 2, 1),
        ([1, 3, 6, 450], [16, 3, 3, 3], 2, 1),
        ([1, 1100, 4, 5], [40, 1100, 1, 1], 1, 0),
    ];
    for (form, (input, weights, stride, padding)) in convolutions.into_iter().enumerate() {
        cases.push(case(format!("large conv {input:?} by {weights:?}"), move |s| {
            let x = s.input(&input);
            let conv = || {
                convolve(x, s.weights(&weights) * 0.1, window(2, stride, 1, (padding, padding)), 1)
            };
            let twin = conv();
            vec![twin, epilogue(s, form + 2, conv(), twin, &[weights[0], 1, 1])]
        }));
    }
    cases.push(case("large conv in groups", |s| {
        let (x, window) = (s.input(&[2, 3 * 40, 18, 21]), window(2, 1, 1, (1, 1)));
        let conv = || convolve(x, s.weights(&[3 * 37, 40, 3, 3]) * 0.1, window.clone(), 3);
        let twin = conv();
        vec![twin, epilogue(s, 3, conv(), twin, &[3 * 37, 1, 1])]
    }));
    for (taps, dilation, length) in
        [(3, 1, 700), (4, 3, 150), (5, 2, 333), (7, 12, 400), (11, 1, 90)]
    {
        cases.push(case(format!("long signal by {taps} taps, dilation {dilation}"), move |s| {
            let (x, window) = (s.input(&[2, 45, length]), window(1, 1, dilation, (taps, 1)));
            let conv = || convolve(x, s.weights(&[70, 45, taps]) * 0.1, window.clone(), 1);
            let twin = conv();
            vec![twin, epilogue(s, taps - 1, conv(), twin, &[70, 1])]
        }));
    }
    for (form, [m, k, n]) in
        [[1, 2100, 300], [210, 40, 290], [53, 1030, 70]].into_iter().enumerate()
    {
        cases.push(case(format!("large matmul {m}x{k}x{n}"), move |s| {
            let x = s.input(&[m, k]) * 0.1;
            let twin = x.matmul(s.input(&[k, n]));
            vec![twin, epilogue(s, form + 1, x.matmul(s.weights(&[k, n])), twin, &[n])]
        }));
    }
    cases.push(case("few rows times computed matrices", |s| {
        let (x, bias) = (s.input(&[3, 2, 203]), s.weights(&[301]));
        let right = [s.input(&[3, 203, 301]), s.input(&[301, 203]).swap(0, 1)];
        right.map(|right| (x.matmul(right) + bias).max(0.0)).into()
    }));
    cases.push(case("large attention", |s| {
        let [q, k, v] = [70, 1100, 1100].map(|length| s.input(&[1, length, 16]));
        vec![q.apply(Primitive::Attention(Attention::scaled(2.0)), &[k, v])]
    }));
    cases.push(case("large rows and windows", |s| {
        let x = s.input(&[1, 2, 600, 500]);
        let rows = x.reshape([2, -1]);
        let pooled = [PoolOp::Max, PoolOp::Sum].map(|op| {
            let pool = Pool {
                op,
                kernel: [599, 499].into(),
                window: window(2, 1, 1, (0, 0)),
                ceil: false,
            };
            x.apply(Primitive::Pool(pool), &[])
        });
        let top = Primitive::TopK { axis: 1, largest: true };
        let best = s.builder.apply_many(top, &[rows, s.builder.integers(&[200_000])]);
        let last = rows.reduce(ReduceOp::ArgMax { last: true }, [1], false);
        [&pooled[..], &best, &[last, (rows * 9.0).softmax(1), rows.swap(0, 1)]].concat()
    }));
    cases.push(case("large copies, maps and reductions", |s| {
        let x = s.input(&[3, 101, 203]);
        let joined = s.builder.concat(&[x.swap(1, 2), x.swap(1, 2) * s.input(&[101])], 2);
        vec![joined, x.mean([0, 1], false), x.mean([1, 2], true), x.softmax(2), x.swap(0, 2)]
    }));
    cases
}

fn edges() -> Vec<Case> {
    fn special(s: &Sketch) -> Var<'_> {
        let values = [0.0, -0.0, 1.0, -2.5, 0.5, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        s.given(Tensor::new(&[values.len(), 1], &values).unwrap())
    }
    let mut cases = vec![
        case("special values through maps", |s| {
            use {Binary::*, Unary::*};
            let x = special(s);
            let unary = [Neg, Abs, Floor, Ceil, Round, Sqrt, Exp, Log, Erf, Sigmoid, Tanh]
                .map(|op| x.unary(op));
            let binary =
                [Min, Max, Div, Pow, Equal, Less, LessOrEqual].map(|op| x.binary(op, x.swap(0, 1)));
            let powers = [2.0, 3.0, 4.0, -1.0, 0.5, 1.5].map(|power| x.binary(Pow, power));
            let (a, b) = (x.cast(DType::Bool), x.swap(0, 1).less(0.7));
            let logic = [And, Or, Xor, Equal].map(|op| a.binary(op, b.unary(Not)));
            [&unary[..], &binary, &powers, &logic, &[x.max(0.0).min(0.7), a.select(x, x * 2.0)]]
                .concat()
        }),
        case("activations that become one instruction", |s| {
            let (x, slopes) = (s.input_of(DType::F32, &[5, 40], -12.0, 12.0), s.weights(&[40]));
            let forms = |x| {
                let x: Var = x;
                [
                    gelu(x),
                    x * 0.5 * (((x + x * x * x * 0.044715) * 0.8).unary(Unary::Tanh) + 1.0),
                    x * (x * 1.702).unary(Unary::Sigmoid) + 1.0,
                    x * (x + 3.0).max(0.0).min(6.0) / 6.0,
                    (x + 1.0) * slopes.unary(Unary::Sigmoid),
                    x.less(0.0).select(x * slopes, x),
                ]
            };
            [forms(x), forms(special(s))].concat()
        }),
        case("special values through reductions and epilogues", |s| {
            let x = special(s) + s.input(&[19]);
            let extremes = [
                ReduceOp::Max,
                ReduceOp::Min,
                ReduceOp::ArgMax { last: true },
                ReduceOp::ArgMin { last: false },
            ]
            .map(|op| [0, 1].map(|axis| x.reduce(op, [axis], false)));
            let others = [x.softmax(1), special(s).matmul(s.weights(&[1, 20])).max(0.0)];
            [extremes.as_flattened(), &others].concat()
        }),
    ];
    for mode in [PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap] {
        cases.push(case(format!("pad several axes with {mode:?}"), move |s| {
            let arguments = [
                s.input(&[]),
                s.builder.integers(&[2, 0, 1, 1, 3, 2]),
                s.builder.integers(&[1, 2, 3]),
            ];
            vec![s.input(&[2, 9, 4, 3]).swap(1, 3).apply(Primitive::Pad(mode), &arguments)]
        }));
    }
    for filter in [Filter::Nearest(Rounding::HalfDown), Filter::Linear, Filter::Cubic(-0.75)] {
        cases.push(case(format!("resize with {filter:?}"), move |s| {
            let resize = |sizes: &[usize], target: &[i64], alignment, is_exact| {
                let (antialias, exclude_outside) = (is_exact, is_exact);
                let resize = Resize {
                    filter,
                    antialias,
                    exclude_outside,
                    alignment,
                    target: ResizeTarget::Sizes,
                    axes: None,
                };
                s.input(sizes).apply(
                    Primitive::Resize(resize),
                    &[s.builder.integers(target), s.weights(&[0])],
                )
            };
            vec![
                resize(&[2, 37, 4, 5], &[2, 37, 8, 13], Alignment::HalfPixel, false),
                resize(&[1, 3, 11, 6], &[1, 3, 4, 6], Alignment::AlignCorners, true),
                resize(&[1, 70, 9], &[1, 70, 14], Alignment::Asymmetric, true),
            ]
        }));
    }
    cases
}
