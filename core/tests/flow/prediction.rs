//! The predicted peak of branches and loops is enough for any run, whatever its data.

use std::sync::Arc;

use pumice_core::{
    device::Device,
    memory::{Arena, Budget, ExtendStrategy, HeapSource},
    model::Model,
    onnx::{self, Attribute, Graph, Node},
    portable::Portable,
    program::{Context, PrepareOptions, Program},
    tensor::{DType, Shape, Tensor},
};

use crate::support::*;

const LENGTH: usize = 5000;

fn prepare(mut graph: Graph<'static>, limit: Option<usize>) -> Arc<Program> {
    graph.inputs[0].value_type = Some(open(DType::F32, 1));
    let model = Model::from_onnx(&onnx::Model { graph, ..Default::default() }).unwrap();
    let arena = Arena::new(Box::new(HeapSource), ExtendStrategy::default(), Budget::new(limit));
    let device: Arc<dyn Device> = Arc::new(Portable::new(arena));
    Program::prepare(&model, &[device], &PrepareOptions::default()).unwrap()
}

fn predicted(graph: Graph<'static>) -> Option<usize> {
    let footprint = prepare(graph, None).predict(&[Shape::new(&[LENGTH]).unwrap()]).unwrap();
    footprint.map(|footprint| footprint.peak(1))
}

/// Runs within the predicted peak on vectors full of each value, and gives the results' lengths.
fn lengths_within_prediction(graph: Graph<'static>, values: &[f32]) -> Vec<usize> {
    let peak = predicted(graph.clone()).unwrap();
    let mut context = Context::new(prepare(graph, Some(peak))).unwrap();
    let run = |&value| {
        context.run(&[vector(&[value; LENGTH]).borrow().unwrap()]).unwrap();
        context.output_layout(0).unwrap().count()
    };
    values.iter().map(run).collect()
}

fn joined(call: &'static str) -> Node<'static> {
    with(call, [("axis", Attribute::Int(0))])
}

/// Appends `x` to itself while the result's sum is negative, for at most so many trips.
fn growing(trips: Option<Tensor>) -> Graph<'static> {
    let step = [
        joined("b = Concat a x"),
        with("sum = ReduceSum b", [("keepdims", Attribute::Int(0))]),
        node("more = Less sum zero"),
    ];
    let call = if trips.is_some() { "y = Loop n yes x" } else { "y = Loop _ yes x" };
    let constants = [
        constant("n", trips.unwrap_or(scalar(0_i64))),
        constant("yes", scalar(true)),
        constant("zero", scalar(0.0_f32)),
    ];
    let repeat = with(call, [("body", body("i go a -> more b", step))]);
    graph("x -> y", [&constants[..], &[repeat]].concat())
}

#[test]
fn either_branch_fits() {
    let branches = [
        ("then_branch", body("-> t", [joined("t = Concat x x x")])),
        ("else_branch", body("-> e", [node("e = Neg x")])),
    ];
    let nodes = [
        constant("zero", scalar(0.0_f32)),
        with("sum = ReduceSum x", [("keepdims", Attribute::Int(0))]),
        node("negative = Less sum zero"),
        with("z = If negative", branches),
        node("y = Abs z"),
    ];
    let lengths = lengths_within_prediction(graph("x -> y", nodes), &[1.0, -1.0, 1.0]);
    assert_eq!(lengths, [LENGTH, 3 * LENGTH, LENGTH]);
}

#[test]
fn all_trips_of_a_bounded_loop_fit() {
    let lengths = lengths_within_prediction(growing(Some(scalar(9_i64))), &[1.0, -1.0]);
    assert_eq!(lengths, [2 * LENGTH, 10 * LENGTH]);
}

#[test]
fn a_loop_with_no_bound_has_no_prediction() {
    assert_eq!(predicted(growing(None)), None);
}

#[test]
fn a_branch_that_only_shorter_inputs_take_gives_its_memory_back() {
    let branches = [
        ("then_branch", body("-> t", [node("t = Neg x")])),
        ("else_branch", body("-> e", [node("e = Abs x")])),
    ];
    let nodes = [
        constant("half", scalar(LENGTH as i64 / 2)),
        node("size = Size x"),
        node("is_short = Less size half"),
        with("z = If is_short", branches),
        joined("y = Concat z x"),
    ];
    let graph = graph("x -> y", nodes);
    let peak = predicted(graph.clone()).unwrap();
    let mut context = Context::new(prepare(graph, Some(peak))).unwrap();
    for (length, first) in [(2000, -1.0), (LENGTH, 1.0), (2000, -1.0), (LENGTH, 1.0)] {
        context.run(&[vector(&vec![1.0_f32; length]).borrow().unwrap()]).unwrap();
        assert_eq!(context.output(0).unwrap().to_vec::<f32>()[0], first);
    }
}
