//! What operators give for NaN and infinities, on both of the host's devices.

use pumice::{DeviceChoice, Model, Options, Runtime, Tensor};
use pumice_core::onnx::{self, Graph, Node, write::write_model};

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

fn floats(sizes: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(sizes, values).unwrap()
}

fn ones(sizes: &[usize]) -> Tensor {
    floats(sizes, &vec![1.0; sizes.iter().product()])
}

/// Checks the outputs of `nodes`, which are named in `expected`.
#[track_caller]
fn check(nodes: &[Node], inputs: &[(&str, &Tensor)], expected: &[(&str, &[f32])]) {
    let mut graph = Graph::new(nodes.to_vec());
    graph = inputs.iter().fold(graph, |graph, (name, x)| graph.input(name, x.dtype(), x.shape()));
    graph = expected.iter().fold(graph, |graph, (name, _)| graph.output(name));
    let opsets = vec![("", 24), ("com.microsoft", 1), ("ai.onnx.preview", 1)];
    let bytes = write_model(&onnx::Model { opsets, ..onnx::Model::new(24, graph) });
    for device in [DeviceChoice::Portable, DeviceChoice::Cpu] {
        let runtime = Runtime::new(&Options::new().device(device)).unwrap();
        let session = runtime.prepare(Model::from_bytes(bytes.clone()).unwrap()).unwrap();
        let outputs = session.run(inputs.iter().copied()).unwrap();
        for &(name, expected) in expected {
            let found = outputs[name].to_vec::<f32>();
            let agrees =
                |(a, b): (&f32, &f32)| a == b || (a - b).abs() < 1e-5 || a.is_nan() && b.is_nan();
            let is_right = found.len() == expected.len() && found.iter().zip(expected).all(agrees);
            assert!(is_right, "{name} on {device:?} is {found:?}, not {expected:?}");
        }
    }
}

fn microsoft(node: Node) -> Node {
    Node { domain: "com.microsoft", ..node.with("num_heads", 1) }
}

#[test]
fn max_pooling_passes_nan_on_through_relu() {
    let x = floats(&[1, 1, 1, 8], &[NAN, 1.0, 1.0, NAN, NAN, NAN, -INFINITY, -INFINITY]);
    let pairs = |outputs| {
        Node::new("MaxPool", &["x"], outputs)
            .with("kernel_shape", vec![1, 2])
            .with("strides", vec![1, 2])
    };
    let nodes = [
        pairs(&["pooled", "places"]),
        Node::new("Relu", &["pooled"], &["y"]),
        Node::new("GlobalMaxPool", &["x"], &["all"]),
    ];
    let expected: [(_, &[f32]); 3] =
        [("y", &[NAN, NAN, NAN, 0.0]), ("places", &[0.0, 3.0, 4.0, 6.0]), ("all", &[NAN])];
    check(&nodes, &[("x", &x)], &expected);
}

#[test]
fn the_maximum_of_a_region_passes_nan_on() {
    let x = floats(&[1, 1, 2, 2], &[1.0, NAN, 2.0, 3.0]);
    let (region, owner) =
        (floats(&[1, 4], &[0.0, 0.0, 2.0, 2.0]), Tensor::new(&[1], &[0_i64]).unwrap());
    let align = Node::new("RoiAlign", &["x", "region", "owner"], &["y"]).with("mode", "max");
    check(&[align], &[("x", &x), ("region", &region), ("owner", &owner)], &[("y", &[NAN])]);
    let pool = Node::new("MaxRoiPool", &["x", "region"], &["y"]).with("pooled_shape", vec![1, 1]);
    check(
        &[pool],
        &[("x", &x), ("region", &floats(&[1, 5], &[0.0, 0.0, 0.0, 1.0, 1.0]))],
        &[("y", &[NAN])],
    );
}

#[test]
fn a_sample_on_a_pixel_ignores_an_infinite_neighbour() {
    let x = floats(&[1, 1, 1, 3], &[1.0, INFINITY, 2.0]);
    let grid = floats(&[1, 1, 3, 2], &[-1.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
    let cubic = Node::new("GridSample", &["x", "grid"], &["y"])
        .with("mode", "cubic")
        .with("align_corners", 1);
    check(&[cubic], &[("x", &x), ("grid", &grid)], &[("y", &[1.0, INFINITY, 2.0])]);
    let (region, owner) =
        (floats(&[1, 4], &[0.0, 0.0, 3.0, 1.0]), Tensor::new(&[1], &[0_i64]).unwrap());
    let align = Node::new("RoiAlign", &["x", "region", "owner"], &["y"]).with("output_width", 3);
    check(
        &[align],
        &[("x", &x), ("region", &region), ("owner", &owner)],
        &[("y", &[1.0, INFINITY, 2.0])],
    );
}

#[test]
fn a_fully_masked_row_of_attention_is_zero() {
    // What a query that sees nothing holds does not matter.
    let (q, k) = (floats(&[1, 1, 2, 1], &[NAN, 1.0]), ones(&[1, 1, 3, 1]));
    let v = floats(&[1, 1, 3, 1], &[2.0, 4.0, 9.0]);
    let attention = || {
        Node::new("Attention", &["q", "k", "v", "mask"], &["y", "", "", "weights"])
            .with("qk_matmul_output_mode", 3)
    };
    let check = |node, mask: Tensor| {
        let expected: [(_, &[f32]); 2] =
            [("y", &[0.0, 3.0]), ("weights", &[0.0, 0.0, 0.0, 0.5, 0.5, 0.0])];
        let inputs = [("q", &q), ("k", &k), ("v", &v), ("mask", &mask)];
        check(std::slice::from_ref(&node), &inputs, &expected);
        check(&[node], &inputs, &expected[..1]);
    };
    let flags = |columns, flags: &[bool]| Tensor::new(&[2, columns], flags).unwrap();
    check(attention(), flags(3, &[false, false, false, true, true, false]));
    check(attention().with("softcap", 2.0), flags(2, &[false, false, true, true]));
    check(attention(), floats(&[2, 3], &[-INFINITY, -INFINITY, -INFINITY, 5.0, 5.0, -INFINITY]));
    check(attention(), floats(&[2, 3], &[f32::MIN, -INFINITY, f32::MIN, 5.0, 5.0, f32::MIN]));
    check(attention().with("is_causal", 1), flags(3, &[false, true, true, true, true, true]));
}

#[test]
fn a_row_that_flexible_attention_hides_is_zero() {
    let hide = Graph::new([Node::new("Add", &["scores", "mask"], &["hidden"])])
        .input("scores", pumice::DType::F32, &[1, 1, 2, 2])
        .output("hidden");
    let node = Node::new("FlexAttention", &["x", "x", "v"], &["y"])
        .with("score_mod", onnx::Attribute::Graph(hide));
    let (x, v) = (ones(&[1, 1, 2, 1]), floats(&[1, 1, 2, 1], &[2.0, 4.0]));
    let mask = floats(&[2, 1], &[-INFINITY, 0.0]);
    let inputs = [("x", &x), ("v", &v), ("mask", &mask)];
    check(&[Node { domain: "ai.onnx.preview", ..node }], &inputs, &[("y", &[0.0, 3.0])]);
}

#[test]
fn queries_before_the_first_valid_key_attend_to_nothing() {
    let (q, k, v) =
        (ones(&[1, 1, 2, 1]), ones(&[1, 1, 3, 1]), floats(&[1, 1, 3, 1], &[2.0, 4.0, 9.0]));
    let node =
        [Node::new("Attention", &["q", "k", "v", "", "", "", "valid"], &["y"])
            .with("is_causal", 1)];
    for (valid, y) in [(0_i64, [0.0, 0.0]), (1, [0.0, 2.0]), (3, [3.0, 5.0])] {
        let valid = Tensor::new(&[1], &[valid]).unwrap();
        check(&node, &[("q", &q), ("k", &k), ("v", &v), ("valid", &valid)], &[("y", &y)]);
    }
    let node = [Node::new("Attention", &["q", "none", "none"], &["y"])];
    check(&node, &[("q", &q), ("none", &ones(&[1, 1, 0, 1]))], &[("y", &[0.0, 0.0])]);
}

#[test]
fn a_fully_masked_row_of_microsofts_attention_is_zero() {
    let (x, v) = (ones(&[1, 2, 1]), floats(&[1, 2, 1], &[2.0, 4.0]));
    let bias = floats(&[1, 1, 2, 2], &[-INFINITY, -INFINITY, 0.0, 0.0]);
    let (last, total) = (Tensor::new(&[1], &[1]).unwrap(), Tensor::new(&[], &[2]).unwrap());
    let (weights, padding) =
        (floats(&[1, 3], &[0.0, 0.0, 1.0]), Tensor::new(&[1, 2], &[0, 0]).unwrap());
    let grouped = ["x", "x", "v", "", "", "last", "total", "", "", "", "bias"];
    let nodes = [
        Node::new("MultiHeadAttention", &["x", "x", "v", "", "", "bias"], &["multi"]),
        Node::new("MultiHeadAttention", &["x", "x", "v", "", "padding"], &["padded"])
            .with("mask_filter_value", -INFINITY),
        Node::new("Attention", &["v", "weights", "", "", "", "bias"], &["packed"]),
        Node::new("GroupQueryAttention", &grouped, &["grouped"]).with("kv_num_heads", 1),
    ];
    let inputs = [
        ("x", &x),
        ("v", &v),
        ("bias", &bias),
        ("last", &last),
        ("total", &total),
        ("weights", &weights),
        ("padding", &padding),
    ];
    let y: &[f32] = &[0.0, 3.0];
    check(
        &nodes.map(microsoft),
        &inputs,
        &[("multi", y), ("packed", y), ("grouped", y), ("padded", &[0.0, 0.0])],
    );
}

#[test]
fn causal_multi_head_attention_on_fewer_keys_than_queries_starts_at_the_first_key() {
    let (q, k, v) = (ones(&[1, 3, 1]), ones(&[1, 2, 1]), floats(&[1, 2, 1], &[2.0, 4.0]));
    let node = microsoft(
        Node::new("MultiHeadAttention", &["q", "k", "v"], &["y"]).with("unidirectional", 1),
    );
    check(&[node], &[("q", &q), ("k", &k), ("v", &v)], &[("y", &[2.0, 3.0, 3.0])]);
}

#[test]
fn a_written_out_softmax_of_a_fully_masked_row_stays_nan_when_fused() {
    let nodes = [
        Node::new("MatMul", &["x", "x"], &["scores"]),
        Node::new("Add", &["scores", "mask"], &["masked"]),
        Node::new("Softmax", &["masked"], &["weights"]),
        Node::new("MatMul", &["weights", "x"], &["y"]),
    ];
    let mask = floats(&[2, 2], &[-INFINITY, -INFINITY, 0.0, -INFINITY]);
    check(&nodes, &[("x", &ones(&[2, 2])), ("mask", &mask)], &[("y", &[NAN, NAN, 1.0, 1.0])]);
}

#[test]
fn suppression_drops_a_box_for_its_score_only_under_a_threshold() {
    let corners: Vec<f32> =
        (0..6).flat_map(|at| [0, 3 * at, 1, 3 * at + 1]).map(|x| x as f32).collect();
    let (boxes, most) = (floats(&[1, 6, 4], &corners), Tensor::new(&[1], &[9_i64]).unwrap());
    let scores = floats(&[1, 1, 6], &[1.0, -INFINITY, NAN, 1.0, INFINITY, f32::MIN]);
    let lowest = floats(&[1], &[-INFINITY]);
    let nodes = [
        Node::new("NonMaxSuppression", &["boxes", "scores", "most"], &["all"]),
        Node::new("NonMaxSuppression", &["boxes", "scores", "most", "", "lowest"], &["above"]),
    ];
    let rows = |kept: &[f32]| kept.iter().flat_map(|&at| [0.0, 0.0, at]).collect::<Vec<_>>();
    check(
        &nodes,
        &[("boxes", &boxes), ("scores", &scores), ("most", &most), ("lowest", &lowest)],
        &[("all", &rows(&[4.0, 0.0, 3.0, 5.0, 1.0, 2.0])), ("above", &rows(&[4.0, 0.0, 3.0, 5.0]))],
    );
}

#[test]
fn gelu_of_the_largest_numbers_is_finite() {
    let x = floats(&[2], &[f32::MAX, f32::MIN]);
    let gelu =
        |output, form: &'static str| Node::new("Gelu", &["x"], output).with("approximate", form);
    let nodes = [gelu(&["exact"], "none"), gelu(&["near"], "tanh")];
    check(&nodes, &[("x", &x)], &[("exact", &[f32::MAX, 0.0]), ("near", &[f32::MAX, 0.0])]);
}
