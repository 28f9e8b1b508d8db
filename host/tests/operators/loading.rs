//! What loading accepts and refuses, and what it says.

use pumice::{DType, DeviceChoice, Error, ErrorKind, Model, Options, Result, Runtime, Tensor};
use pumice_core::{
    model::Description,
    onnx::{self, Dim, Function, Graph, NoExternalData, Node, Type, write::write_model},
    tensor::Bytes,
};

/// A graph from `x`, which is `f32 1x2x4x4`, to `y`.
fn graph<'a>(nodes: impl IntoIterator<Item = Node<'a>>) -> Graph<'a> {
    Graph::new(nodes).input("x", DType::F32, &[1, 2, 4, 4]).output("y")
}

fn unary(op_type: &str) -> Node<'_> {
    Node::new(op_type, &["x"], &["y"])
}

fn load(opset: i64, graph: Graph) -> Result<Model> {
    Model::from_bytes(write_model(&onnx::Model::new(opset, graph)))
}

fn run(model: Model, x: &Tensor) -> Result<Tensor> {
    let session = Runtime::new(&Options::new().device(DeviceChoice::Portable))?.prepare(model)?;
    Ok(session.run([("x", x)])?["y"].clone())
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error: Error = outcome.err().expect("a refusal");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// A model whose main graph calls the first of `functions`, each from `x` to `y`.
fn calling<'a>(functions: impl IntoIterator<Item = (&'a str, Vec<Node<'a>>)>) -> Vec<u8> {
    let function = |(name, nodes)| Function {
        name,
        nodes,
        inputs: vec!["x"],
        outputs: vec!["y"],
        ..Function::default()
    };
    let functions: Vec<_> = functions.into_iter().map(function).collect();
    let main = onnx::Model::new(18, graph([unary(functions[0].name)]));
    write_model(&onnx::Model { functions, ..main })
}

#[test]
fn all_unsupported_operators_are_named_at_once() {
    let branch = Graph::new([Node::new("InBranch", &[], &["b"])]).output("b");
    let nodes = vec![
        Node { domain: "vendor", ..Node::new("Relu", &["x"], &["a"]) },
        Node::new("If", &["a"], &["y"]).with("then_branch", branch),
    ];
    let bytes = calling([("Called", nodes), ("NeverCalled", vec![unary("Unreached")])]);
    let description = Description::read(
        &Bytes::new(bytes.clone()),
        &mut NoExternalData,
        &pumice_core::LoadOptions::new(&Default::default(), &Default::default()),
    )
    .unwrap();
    assert_eq!(description.unsupported, ["InBranch", "vendor.Relu"]);
    assert_eq!(description.declared.inputs[0].to_string(), "f32 1x2x4x4");
    assert_refused(Model::from_bytes(bytes), ErrorKind::Unsupported, "InBranch, vendor.Relu");
}

#[test]
fn broken_wiring_names_the_value() {
    let neg = |from, to| Node::new("Neg", &[from], &[to]);
    for (nodes, words) in [
        (vec![neg("a", "y"), neg("y", "a")], "cycle"),
        (vec![neg("ghost", "y")], "Neg \"y\": nothing defines `ghost`"),
        (vec![neg("x", "y"), neg("x", "y")], "`y` is defined twice"),
        (vec![neg("x", "a")], "nothing defines `y`"),
    ] {
        assert_refused(load(18, graph(nodes)), ErrorKind::InvalidModel, words);
    }
}

#[test]
fn a_long_chain_in_reverse_order_needs_no_deep_stack() {
    let mut names: Vec<String> = (0..100_000).map(|at| format!("v{at}")).collect();
    (names[0], names[99_999]) = ("y".into(), "x".into());
    let nodes = names.windows(2).map(|pair| Node::new("Identity", &[&pair[1]], &[&pair[0]]));
    assert_eq!(load(18, graph(nodes)).unwrap().signature().outputs[0].to_string(), "f32 1x2x4x4");
}

#[test]
fn a_function_that_calls_itself_is_refused() {
    let bytes = calling([("Again", vec![unary("Again")])]);
    assert_refused(Model::from_bytes(bytes), ErrorKind::OverLimit, "`max_nesting`");
}

#[test]
fn attributes_that_make_no_sense_are_refused_by_name() {
    use ErrorKind::{InvalidModel, Unsupported};
    let pool = || unary("MaxPool").with("kernel_shape", [2, 2]);
    for (node, kind, words) in [
        (pool().with("auto_pad", "SAME"), Unsupported, "\"SAME\", which is not one of NOTSET"),
        (pool().with("strides", [1, 0]), InvalidModel, "`strides` holds 0"),
        (pool().with("dilations", [1, i64::MAX]), InvalidModel, "`dilations` holds"),
        (pool().with("pads", [1, 1]), InvalidModel, "`pads` must have 4 entries"),
        (pool().with("stride", [2, 2]), Unsupported, "attribute `stride` is unknown"),
        (unary("MaxPool"), InvalidModel, "`kernel_shape` is missing"),
        (unary("Softmax").with("axis", 1.5), InvalidModel, "`axis` must be an integer"),
        (unary("Softmax").with("axis", 4), InvalidModel, "axis 4 does not exist"),
        (unary("Cast").with("to", 14), Unsupported, "complex64"),
        (unary("Einsum").with("equation", "abcd->e"), InvalidModel, "no input has"),
        (Node::new("Gather", &["x", "x"], &["y"]), InvalidModel, "must hold integers, not f32"),
        (Node::new("Relu", &["x"], &["y", "z"]), Unsupported, "output 1"),
    ] {
        assert_refused(load(18, graph([node])), kind, words);
    }
}

#[test]
fn an_operator_has_the_meaning_of_its_opset() {
    let x = Tensor::new(&[1, 2, 4, 4], &[0.0_f32; 32]).unwrap();
    let share = |opset| {
        run(load(opset, graph([unary("Softmax")])).unwrap(), &x).unwrap().to_vec::<f32>()[0]
    };
    assert_eq!([share(12), share(13), share(27)], [1.0 / 32.0, 0.25, 0.25]);
}

#[test]
fn outputs_have_inferred_sizes_and_declared_names() {
    let mut graph = Graph::new([unary("Relu")])
        .dynamic_input("x", DType::F32, [Dim::Unknown, Dim::Fixed(3)])
        .output("y");
    let dims = Some(vec![Dim::Named("batch"), Dim::Fixed(1000)]);
    graph.outputs[0].value_type = Some(Type::Tensor { dtype: Some(DType::F32), dims });
    assert_eq!(load(18, graph).unwrap().signature().outputs[0].to_string(), "f32 <batch>x3");
}

#[test]
fn split_sizes_that_do_not_add_up_fail_the_run() {
    let split = Node::new("Split", &["x"], &["y", "z"]).with("split", [2, 3]);
    let graph = Graph::new([split]).dynamic_input("x", DType::F32, [Dim::Unknown]).output("y");
    let x = Tensor::new(&[4], &[0.0_f32; 4]).unwrap();
    assert_refused(run(load(11, graph).unwrap(), &x), ErrorKind::BadInput, "Split \"y\"");
}

#[test]
fn group_normalization_of_opset_18_scales_whole_groups() {
    let node = Node::new("GroupNormalization", &["x", "scale", "bias"], &["y"]);
    let graph = Graph::new([node.with("num_groups", 2).with("epsilon", 0.0)])
        .input("x", DType::F32, &[1, 4, 1])
        .initializer("scale", Tensor::new(&[2], &[2.0_f32, 3.0]).unwrap())
        .initializer("bias", Tensor::new(&[2], &[0.0_f32, 10.0]).unwrap());
    let x = Tensor::new(&[1, 4, 1], &[1.0_f32, 3.0, 8.0, 0.0]).unwrap();
    let y = run(load(18, graph.output("y")).unwrap(), &x).unwrap();
    assert_eq!(y.to_vec::<f32>(), [-2.0, 2.0, 13.0, 7.0]);
}

#[test]
fn constants_of_two_types_are_not_joined() {
    let graph = graph([Node::new("Concat", &["a", "b"], &["y"]).with("axis", 0)])
        .initializer("a", Tensor::new(&[2], &[1_u8, 2]).unwrap())
        .initializer("b", Tensor::new(&[2], &[1.0_f64, 2.0]).unwrap());
    assert_refused(load(18, graph), ErrorKind::InvalidModel, "u8 and f64");
}
