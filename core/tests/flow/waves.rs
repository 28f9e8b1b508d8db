//! On a device that overlaps steps, branches run side by side and in memory of their own.

use pumice_core::{
    onnx::Graph,
    program::Occupancy,
    tensor::{DType, Shape},
};

use crate::support::*;

/// Two chains of running sums, one after the other in the file, of which only the ends are kept.
fn branches() -> Graph<'static> {
    let nodes = [
        constant("axis", scalar(0_i64)),
        node("a1 = CumSum x axis"),
        node("a2 = CumSum a1 axis"),
        node("a = CumSum a2 axis"),
        node("b1 = CumSum y axis"),
        node("b2 = CumSum b1 axis"),
        node("b = CumSum b2 axis"),
    ];
    graph("x y -> a b", nodes)
}

fn occupancies(length: usize) -> Vec<Occupancy> {
    let runner = Runner::new(branches(), &[open(DType::I64, 1), open(DType::I64, 1)]).unwrap();
    let shape = Shape::new(&[length]).unwrap();
    runner.0.program().memory_map(&[shape.clone(), shape]).unwrap()
}

#[test]
fn small_branches_take_their_steps_together() {
    let all = occupancies(100);
    let lives: Vec<_> = all.iter().map(|it| it.steps.clone()).collect();
    assert_eq!(lives, [0..=3, 2..=5, 0..=3, 2..=5]);
    assert!(all.iter().all(|one| all.iter().filter(|it| it.offset == one.offset).count() == 1));

    let outputs = run(branches(), &[vector(&[1_i64, 0, 0]), vector(&[0_i64, 2, 0])]);
    assert_holds(&outputs[0], &[3], &[1, 3, 6]);
    assert_holds(&outputs[1], &[3], &[0, 2, 6]);
}

#[test]
fn large_branches_take_turns_in_the_same_memory() {
    let lives: Vec<_> = occupancies(1 << 20).into_iter().map(|it| it.steps).collect();
    assert_eq!(lives, [0..=1, 1..=2, 3..=4, 4..=5]);
}
