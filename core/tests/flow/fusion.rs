//! Open sizes do not stand in the way of fusion.

use pumice_core::{
    onnx::{Attribute, Dim, Graph, Type},
    tensor::{DType, Tensor},
};

use crate::support::*;

fn floats(dims: &[Dim<'static>]) -> Type<'static> {
    Type::Tensor { dtype: Some(DType::F32), dims: Some(dims.into()) }
}

fn steps(graph: Graph<'static>, input: Type<'static>) -> Vec<&'static str> {
    let runner = Runner::new(graph, &[input]).unwrap();
    runner.0.program().placement().iter().map(|step| step.primitive).collect()
}

#[test]
fn a_convolution_keeps_its_activation_when_the_result_is_flattened() {
    let nodes = [
        constant("weights", zeros(&[4, 3, 3, 3])),
        constant("bias", vector(&[1.0_f32, 2.0, 3.0, 4.0])),
        node("sums = Conv x weights bias"),
        node("kept = Dropout sums"),
        node("active = Relu kept"),
        node("y = Flatten active"),
    ];
    for side in [Dim::Fixed(8), Dim::Unknown] {
        let input = floats(&[Dim::Unknown, Dim::Fixed(3), side, side]);
        assert_eq!(steps(graph("x -> y", nodes.clone()), input), ["conv"]);
    }
}

#[test]
fn a_residual_joins_a_product_across_reshapes_by_open_sizes() {
    let nodes = [
        constant("weights", Tensor::new(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0]).unwrap()),
        node("sizes = Shape x"),
        with("rows = Flatten x", [("axis", Attribute::Int(2))]),
        node("tokens = Reshape rows sizes"),
        node("projected = MatMul tokens weights"),
        node("y = Add projected x"),
    ];
    let input = floats(&[Dim::Unknown, Dim::Unknown, Dim::Fixed(2)]);
    assert_eq!(steps(graph("x -> y", nodes), input), ["matmul"]);
}

#[test]
fn a_normalisation_may_spell_its_root_as_a_power() {
    let nodes = [
        constant("last", vector(&[-1_i64])),
        constant("half", scalar(0.5_f32)),
        node("squares = Mul x x"),
        node("mean = ReduceMean squares last"),
        node("guarded = Add mean half"),
        node("root = Pow guarded half"),
        node("y = Div x root"),
    ];
    assert_eq!(steps(graph("x -> y", nodes), floats(&[Dim::Unknown; 2])), ["normalize"]);
}
