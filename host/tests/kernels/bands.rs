//! Chains that run a band at a time: the memory that they spare, and that the answers stay.

use pumice::cpu::Isa;
use pumice_core::{
    graph::Var,
    primitive::{Pool, PoolOp, Primitive},
    program::{Context, PrepareOptions, Program, RunOptions},
};

use crate::{
    cases::{convolve, window},
    concatenation::cost,
    harness::{Case, Sketch, Variants, case, check_all, cpu, on_each_isa},
};

on_each_isa!(the_usual_chains_never_hold_their_largest_tensor, random_chains_keep_their_answers);

const FEW: usize = 2;
const MANY: usize = 64;

fn images(s: &Sketch, [batch, height, width]: [usize; 3]) -> Var<'_> {
    s.input(&[batch, height, width, FEW]).transpose(&[0, 3, 1, 2])
}

fn pointwise<'g>(s: &'g Sketch, x: Var<'g>, [inputs, outputs]: [usize; 2]) -> Var<'g> {
    let sums = convolve(x, s.weights(&[outputs, inputs, 1, 1]), window(2, 1, 1, (0, 0)), 1);
    (sums + s.weights(&[outputs, 1, 1])).max(-0.5)
}

/// The taps, stride and dilation of a window, and its padding before and after.
type Geometry = [usize; 5];

fn depthwise<'g>(s: &'g Sketch, x: Var<'g>, geometry: Geometry) -> Var<'g> {
    let [taps, stride, dilation, before, after] = geometry;
    let window = window(2, stride, dilation, (before, after));
    convolve(x, s.weights(&[MANY, 1, taps, taps]), window, MANY)
}

fn pooled(x: Var, op: PoolOp, geometry: Geometry, ceil: bool) -> Var {
    let [taps, stride, dilation, before, after] = geometry;
    let window = window(2, stride, dilation, (before, after));
    x.apply(Primitive::Pool(Pool { op, kernel: [taps; 2].into(), window, ceil }), &[])
}

fn the_usual_chains_never_hold_their_largest_tensor(isa: Isa) {
    const SIZES: [usize; 3] = [1, 601, 23];
    const ROWS: usize = SIZES[1] * SIZES[2];
    let chains = [
        case("expansion, depthwise convolution and projection", |s| {
            let wide = depthwise(s, pointwise(s, images(s, SIZES), [FEW, MANY]), [3, 1, 1, 1, 1]);
            vec![pointwise(s, wide, [MANY, 8]).transpose(&[0, 2, 3, 1])]
        }),
        case("convolution and pool", |s| {
            let wide = pointwise(s, images(s, SIZES), [FEW, MANY]);
            vec![pooled(wide, PoolOp::Max, [3, 2, 1, 1, 1], false).transpose(&[0, 2, 3, 1])]
        }),
        case("perceptron with a residual", |s| {
            let x = s.input(&[1, ROWS, 8]);
            vec![x.matmul(s.weights(&[8, MANY])).max(0.0).matmul(s.weights(&[MANY, 8])) + x]
        }),
    ];
    let devices = [cpu(isa, 2)];
    for chain in &chains {
        let (bytes, largest) = (cost(chain, &devices, true).1, ROWS * MANY * size_of::<f32>());
        assert!(bytes < largest, "{}: {bytes} bytes", chain.name);
    }
    check_all(chains, &devices, &PrepareOptions::default());
}

/// Windows of every geometry meet the edges of bands, in one tall image or among several.
fn random_chain(seed: usize) -> Case {
    case(format!("random chain {seed}"), |s| {
        let mut random = s.random.borrow_mut().fork();
        let sizes =
            [[1, random.usize(600..700), 13], [2, random.usize(330..360), 13], [41, 15, 13]];
        let mut x = pointwise(s, images(s, sizes[random.usize(..3)]), [FEW, MANY]);
        for _ in 0..random.usize(1..3) {
            let taps = random.usize(2..4);
            let [stride, dilation] = [(); 2].map(|()| random.usize(1..3));
            let geometry = [taps, stride, dilation, random.usize(..taps), random.usize(..taps)];
            let average = PoolOp::Average { count_padding: random.bool() };
            x = match random.u8(..3) {
                0 => depthwise(s, x, geometry),
                1 => pooled(x, PoolOp::Max, geometry, random.bool()),
                _ => pooled(x, average, geometry, random.bool()),
            };
        }
        vec![pointwise(s, x, [MANY, 8])]
    })
}

fn random_chains_keep_their_answers(isa: Isa) {
    let (devices, chains) = ([cpu(isa, 2)], || (0..16).map(random_chain));
    check_all(chains(), &devices, &PrepareOptions::default());
    let is_cut = |chain: &Case| {
        let (model, inputs) = chain.model(false);
        let program = Program::prepare(&model, &devices, &PrepareOptions::default()).unwrap();
        let (steps, launches) = (program.placement().len(), Variants::default());
        let inputs: Vec<_> = inputs.iter().map(|input| input.borrow().unwrap()).collect();
        let watched = RunOptions { observer: Some(&mut &launches), ..RunOptions::default() };
        Context::new(program).unwrap().run_with(&inputs, watched).unwrap();
        launches.names().iter().filter(|name| *name != "copy").count() > steps
    };
    assert!(chains().filter(is_cut).count() >= 8, "too few chains were cut");
}
