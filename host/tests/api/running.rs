//! Sessions and contexts.

use std::{
    thread,
    time::{Duration, Instant},
};

use pumice::{
    Bindings, BoundTensor, DType, ErrorKind, Model, RunOptions, Session, Tensor, deadline, view,
};
use pumice_core::onnx::{self, Graph, Node, write::write_model};

use crate::{WIDTH, apply, on_cpu, quadrupler};

#[test]
fn threads_share_a_session_and_each_gets_its_own_answer() {
    let session = &Session::new(quadrupler(), &on_cpu()).unwrap();
    thread::scope(|scope| {
        for id in 0..8_u8 {
            scope.spawn(move || {
                for rows in 1..30 {
                    assert_eq!(apply(session, rows, id.into()), Ok(4.0 * f32::from(id)));
                }
            });
        }
    });
}

#[test]
fn wrong_names_list_the_right_ones_and_leave_the_session_usable() {
    let session = Session::new(quadrupler(), &on_cpu()).unwrap();
    let input = Tensor::new(&[1, WIDTH], &[1.0_f32; WIDTH]).unwrap();
    let why = |names: &[&str]| {
        let error = session.run(names.iter().map(|name| (name, &input))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadInput);
        error.to_string()
    };
    assert_eq!(why(&["X"]), "the model has no input `X`; it has `x` (f32 <rows>x64)");
    assert_eq!(why(&[]), "no input is given for `x` (f32 <rows>x64)");
    assert_eq!(why(&["x", "x"]), "input `x` is given twice");
    let outputs = session.run([("x", &input)]).unwrap();
    assert!(outputs.get("z").unwrap_err().to_string().contains("it has `y`"));
}

#[test]
fn a_step_runs_only_for_an_output_that_is_wanted() {
    let nodes = [Node::new("Neg", &["x"], &["safe"]), Node::new("Gather", &["x", "x"], &["wild"])];
    let graph = Graph::new(nodes).input("x", DType::I64, &[1]).output("safe").output("wild");
    let file = write_model(&onnx::Model::new(17, graph));
    let mut context = Session::new(Model::from_bytes(file).unwrap(), &on_cpu()).unwrap().context();
    let inputs = [BoundTensor::from(view(&[1], &[7_i64]).unwrap())];
    for wanted in [&[0][..], &[1], &[0], &[0, 1]] {
        let bindings = Bindings { inputs: &inputs, outputs: &[None, None] };
        match context.run_some(bindings, wanted, RunOptions::default()) {
            Ok(()) => {
                assert_eq!((wanted, context.output(0).unwrap().to_vec()), (&[0][..], vec![-7_i64]));
            }
            Err(why) => assert!(wanted.contains(&1) && why.kind() == ErrorKind::BadInput, "{why}"),
        }
    }
}

#[test]
fn specs_are_found_by_name_and_outputs_that_share_one_by_position() {
    let nodes = [Node::new("Sub", &["a", "b"], &["y"]), Node::new("Neg", &["a"], &["z"])];
    let graph = Graph::new(nodes).input("a", DType::F32, &[1]).input("b", DType::F32, &[1]);
    let file = write_model(&onnx::Model::new(17, graph.output("y").output("z").output("y")));
    let session = Session::new(Model::from_bytes(file).unwrap(), &on_cpu()).unwrap();
    assert_eq!(["b", "a"].map(|name| session.input_index(name)), [Ok(1), Ok(0)]);
    assert_eq!(["z", "y"].map(|name| session.output_index(name)), [Ok(1), Ok(0)]);
    assert_eq!([1, 2, 9].map(|at| session.output_index_near("y", at)), [Ok(0), Ok(2), Ok(0)]);
    assert_eq!(session.input_index("y").unwrap_err().kind(), ErrorKind::BadInput);
}

#[test]
fn a_context_writes_only_into_buffers_of_the_right_type_and_size() {
    let mut context = Session::new(quadrupler(), &on_cpu()).unwrap().context();
    let mut output = [0.0_f32; WIDTH];
    assert!(context.read_output(0, &mut output).is_err());
    context.run(&[view(&[1, WIDTH], &[0.5_f32; WIDTH]).unwrap()]).unwrap();
    assert!(context.read_output(0, &mut [0_i32; WIDTH]).is_err());
    assert!(context.read_output(0, &mut output[1..]).is_err());
    assert!(context.read_output(1, &mut output).is_err());
    context.read_output(0, &mut output).unwrap();
    assert_eq!(output, [2.0; WIDTH]);
}

#[test]
fn a_run_stops_at_its_deadline() {
    let session = Session::new(quadrupler(), &on_cpu()).unwrap();
    let run_within = |seconds| {
        let deadline = deadline(Instant::now() + Duration::from_secs(seconds));
        let options = RunOptions { interrupt: Some(&deadline), ..Default::default() };
        session.run_with([("x", view(&[1, WIDTH], &[1.0_f32; WIDTH]).unwrap())], options)
    };
    assert_eq!(run_within(0).unwrap_err().kind(), ErrorKind::Deadline);
    assert_eq!(run_within(3600).unwrap()["y"].to_vec::<f32>(), [4.0; WIDTH]);
}
