//! Products of one input become one on a device that is faster in 16 bits.

use pumice_core::{
    device::Capabilities,
    graph::Var,
    model::{Half, Precision},
    primitive::Unary,
    program::{Context, PrepareOptions, Program},
    tensor::Tensor,
};

use crate::harness::{Case, Sketch, case, portable};

/// The number of products, and the outputs.
fn outcome(case: &Case, open_sizes: bool, device: Capabilities) -> (usize, Vec<Vec<f32>>) {
    let (model, inputs) = case.model(open_sizes);
    let half = Precision { half: Some(Half::F16), computes_in_half: true, ..Precision::default() };
    let model = model.rewritten(true, Some(&half), device, &Default::default()).unwrap();
    let program = Program::prepare(&model, &[portable()], &PrepareOptions::default()).unwrap();
    let products = program.placement().iter().filter(|step| step.primitive == "matmul").count();
    let mut context = Context::new(program).unwrap();
    context.run(&inputs.iter().map(|it| Tensor::borrow(it).unwrap()).collect::<Vec<_>>()).unwrap();
    let output = |at| context.output(at).unwrap().to_vec();
    (products, (0..model.signature.outputs.len()).map(output).collect())
}

fn heads<'g>(
    s: &'g Sketch,
    x: Var<'g>,
    columns: usize,
    finish: impl Fn(Var<'g>) -> Var<'g>,
) -> Var<'g> {
    finish(x.matmul(s.weights(&[12, columns]))).reshape([2, 5, -1, 4]).swap(1, 2)
}

#[test]
fn siblings_keep_their_own_widths_biases_and_scales() {
    let layer = case("queries, keys, values and a gate", |s| {
        let x = s.input(&[2, 5, 12]);
        vec![
            heads(s, x, 16, |y| (y + s.weights(&[16])) * 0.25),
            heads(s, x, 8, |y| y),
            heads(s, x, 8, |y| s.weights(&[8]) + y),
            heads(s, x, 8, |y| y.unary(Unary::Sigmoid)),
        ]
    });
    for open_sizes in [false, true] {
        let [apart, merged] = [Capabilities::empty(), Capabilities::FASTER_IN_HALF]
            .map(|device| outcome(&layer, open_sizes, device));
        assert_eq!((apart.0, merged.0), (4, 2));
        assert_eq!(apart.1, merged.1);
    }
}
