//! Steps that are alike share their kernel, and no others do.

use std::sync::atomic::Ordering::Relaxed;

use pumice_core::{
    onnx::{Attribute, Graph},
    tensor::Tensor,
};

use crate::support::*;

/// The outputs for `x`, and how many launches were planned.
fn planned(graph: Graph<'static>, x: &[i64]) -> (Vec<Tensor>, usize) {
    let inputs = [vector(x)];
    let mut runner = Runner::like(graph, &inputs);
    (runner.run(&inputs).unwrap(), runner.1.launches.load(Relaxed))
}

#[test]
fn layers_that_are_alike_are_planned_once() {
    let nodes = [
        constant("first", scalar(0_i64)),
        constant("second", scalar(0_i64)),
        node("a = CumSum x first"),
        node("b = CumSum a second"),
        node("y = CumSum b first"),
    ];
    let (outputs, launches) = planned(graph("x -> y", nodes), &[1, 0, 0, 0]);
    assert_holds(&outputs[0], &[4], &[1, 3, 6, 10]);
    assert_eq!(launches, 1);
}

#[test]
fn steps_that_differ_in_an_attribute_are_not_alike() {
    let nodes = [
        constant("axis", scalar(0_i64)),
        node("a = CumSum x axis"),
        with("y = CumSum a axis", [("reverse", Attribute::Int(1))]),
    ];
    let (outputs, launches) = planned(graph("x -> y", nodes), &[1, 0, 0, 0]);
    assert_holds(&outputs[0], &[4], &[4, 3, 2, 1]);
    assert_eq!(launches, 2);
}

#[test]
fn steps_that_differ_in_a_constant_are_not_alike() {
    // Small constants are compared, and large ones are not.
    for (length, last, expected) in [(2, 0, 1), (2, 1, 2), (500, 1, 2)] {
        let table = |last| vector(&[vec![0_i64; length - 1], vec![last]].concat());
        let nodes = [
            constant("first", table(0)),
            constant("second", table(last)),
            node("a = Gather first x"),
            node("b = Gather second x"),
        ];
        let (outputs, launches) = planned(graph("x -> a b", nodes), &[-1]);
        assert_holds(&outputs[0], &[1], &[0]);
        assert_holds(&outputs[1], &[1], &[last]);
        assert_eq!(launches, expected, "{length} elements, the last {last}");
    }
}
