use pumice_core::{
    ErrorKind, Result,
    composite::{Value, ValueSpec},
    onnx::{Attribute, Type},
    tensor::{DType, Tensor},
};

use crate::support::*;

/// Runs a model whose first input, and only output, are sequences of integers.
fn edit(call: &'static str, position: i64) -> Result<Vec<Vec<i32>>> {
    let graph = graph("s at -> t", [constant("new", vector(&[9, 9])), node(call)]);
    let sequence = Type::Sequence(Box::new(Type::Tensor { dtype: Some(DType::I32), dims: None }));
    let mut runner = Runner::new(graph, &[sequence, open(DType::I64, 0)])?;
    let signature = runner.0.program().signature().clone();
    let given = [scalar(1), Tensor::new(&[2, 1], &[2, 3])?].map(Value::Tensor);
    let spec = ValueSpec::all(&signature.inputs).next().unwrap();
    let inputs = [spec.pack(&Value::Sequence(given.into()))?, vec![scalar(position)]].concat();
    let elements = |member: &Value| match member {
        Value::Tensor(tensor) => tensor.to_vec(),
        other => panic!("{other:?} is no tensor"),
    };
    match &ValueSpec::unpack_all(&signature.outputs, &runner.run(&inputs)?)?[..] {
        [Value::Sequence(tensors)] => Ok(tensors.iter().map(elements).collect()),
        other => panic!("{other:?} is no sequence"),
    }
}

#[test]
fn positions_that_come_at_run_time_count_from_either_end() {
    let insert = |position| edit("t = SequenceInsert s new at", position);
    assert_eq!(insert(-2).unwrap(), [vec![9, 9], vec![1], vec![2, 3]]);
    assert_eq!(insert(-1).unwrap(), [vec![1], vec![9, 9], vec![2, 3]]);
    assert_eq!(insert(2).unwrap(), [vec![1], vec![2, 3], vec![9, 9]]);
    assert_eq!(edit("t = SequenceErase s at", 0).unwrap(), [[2, 3]]);
    assert_eq!(edit("t = SequenceErase s at", -1).unwrap(), [[1]]);
}

#[test]
fn a_position_outside_the_sequence_is_a_bad_input() {
    let calls = [("t = SequenceInsert s new at", [3, -3]), ("t = SequenceErase s at", [2, -3])];
    for (call, positions) in calls {
        for position in positions {
            assert_eq!(edit(call, position).unwrap_err().kind(), ErrorKind::BadInput);
        }
    }
}

#[test]
fn a_sequence_of_known_length_adds_no_step() {
    let nodes = [
        constant("at", scalar(-1i64)),
        node("s = SequenceConstruct a b"),
        node("y = SequenceAt s at"),
    ];
    let inputs = [vector(&[1]), vector(&[2, 3])];
    let mut runner = Runner::like(graph("a b -> y", nodes), &inputs);
    assert_holds(&runner.run(&inputs).unwrap()[0], &[2], &[2, 3]);
    assert!(runner.0.program().placement().is_empty());
}

#[test]
fn a_loop_appends_to_a_sequence_that_is_then_stacked() {
    let step = body("i go s -> go t", [node("row = Mul x i"), node("t = SequenceInsert s row")]);
    let nodes = [
        with("none = SequenceEmpty", [("dtype", Attribute::Int(7))]),
        with("all = Loop n _ none", [("body", step)]),
        with(
            "y = ConcatFromSequence all",
            [("axis", Attribute::Int(1)), ("new_axis", Attribute::Int(1))],
        ),
    ];
    let outputs = run(graph("n x -> y", nodes), &[scalar(3i64), vector(&[1i64, 10])]);
    assert_holds(&outputs[0], &[2, 3], &[0, 1, 2, 0, 10, 20]);
}

#[test]
fn a_loop_that_checks_sizes_sees_its_sequence_grow() {
    let step = [
        node("sizes = Shape x"),
        with("rows = Flatten x", [("axis", Attribute::Int(2))]),
        node("again = Reshape rows sizes"),
        node("t = SequenceInsert s again"),
        node("length = SequenceLength t"),
        node("more = Less length n"),
    ];
    let nodes = [
        node("none = SequenceEmpty"),
        with("all = Loop _ _ none", [("body", body("i go s -> more t", step))]),
        node("count = SequenceLength all"),
    ];
    let outputs = run(graph("x n -> count", nodes), &[zeros(&[2, 3, 2]), scalar(3i64)]);
    assert_holds(&outputs[0], &[], &[3]);
}

#[test]
fn a_tensor_of_open_size_splits_into_a_sequence() {
    let nodes = [
        node("s = SplitToSequence x size"),
        node("y = SequenceAt s at"),
        node("n = SequenceLength s"),
    ];
    let inputs = [vector(&[1, 2, 3, 4, 5]), scalar(3i64), scalar(-1i64)];
    let outputs = run(graph("x size at -> y n", nodes), &inputs);
    assert_holds(&outputs[0], &[2], &[4, 5]);
    assert_holds(&outputs[1], &[], &[2]);
}

#[test]
fn an_optional_input_chooses_a_branch() {
    let branches = [
        ("then_branch", body("-> e", [node("e = OptionalGetElement x")])),
        ("else_branch", body("-> d", [constant("d", vector(&[7]))])),
    ];
    let graph = graph("x -> y", [node("has = OptionalHasElement x"), with("y = If has", branches)]);
    let mut runner = Runner::new(graph, &[Type::Optional(Box::new(open(DType::I32, 1)))]).unwrap();
    let specs = runner.0.program().signature().inputs.clone();
    let mut run = |value| runner.run(&ValueSpec::all(&specs).next().unwrap().pack(&value)?);
    assert_holds(&run(Value::Absent).unwrap()[0], &[1], &[7]);
    assert_holds(&run(Value::Tensor(vector(&[1, 2]))).unwrap()[0], &[2], &[1, 2]);
}

#[test]
fn slices_along_one_axis_stack_along_another() {
    let nodes = [
        constant("one", scalar(1i64)),
        with(
            "s = SplitToSequence x one",
            [("axis", Attribute::Int(-1)), ("keepdims", Attribute::Int(0))],
        ),
        with(
            "y = ConcatFromSequence s",
            [("axis", Attribute::Int(-2)), ("new_axis", Attribute::Int(1))],
        ),
    ];
    let x = Tensor::new(&[1, 2, 3], &[1, 2, 3, 4, 5, 6]).unwrap();
    assert_holds(&run(graph("x -> y", nodes), &[x])[0], &[1, 3, 2], &[1, 4, 2, 5, 3, 6]);
}

#[test]
fn tensors_of_different_shapes_do_not_stack() {
    let step = body("i go s -> go t", [node("t = SequenceInsert s b")]);
    let nodes = [
        node("first = SequenceConstruct a"),
        with("all = Loop n _ first", [("body", step)]),
        with(
            "y = ConcatFromSequence all",
            [("axis", Attribute::Int(0)), ("new_axis", Attribute::Int(1))],
        ),
    ];
    let [a, b] = [[1, 2], [2, 1]].map(|shape| Tensor::new(&shape, &[1, 2]).unwrap());
    let inputs = [scalar(1i64), a, b];
    let error = Runner::like(graph("n a b -> y", nodes), &inputs).run(&inputs).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadInput);
}

#[test]
fn the_lengths_of_a_split_must_add_up() {
    let nodes = [
        node("s = SplitToSequence x lengths"),
        with("y = ConcatFromSequence s", [("axis", Attribute::Int(0))]),
    ];
    let inputs = |lengths: [i64; 2]| [vector(&[1, 2, 3]), vector(&lengths)];
    let mut runner = Runner::like(graph("x lengths -> y", nodes), &inputs([1, 2]));
    for lengths in [[1, 1], [1, 3], [-1, 4]] {
        assert_eq!(runner.run(&inputs(lengths)).unwrap_err().kind(), ErrorKind::BadInput);
    }
    assert_holds(&runner.run(&inputs([1, 2])).unwrap()[0], &[3], &[1, 2, 3]);
}

#[test]
fn the_one_length_of_a_split_must_be_positive() {
    let nodes = [node("s = SplitToSequence x length"), node("n = SequenceLength s")];
    let inputs = |length: i64| [vector(&[1, 2, 3]), scalar(length)];
    let mut runner = Runner::like(graph("x length -> n", nodes), &inputs(2));
    for length in [0, -1] {
        let error = runner.run(&inputs(length)).unwrap_err();
        assert!(error.to_string().contains("must be positive"), "{error}");
    }
    assert_holds(&runner.run(&inputs(2)).unwrap()[0], &[], &[2]);
}
