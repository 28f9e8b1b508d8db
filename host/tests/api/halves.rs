//! Sums that pass the range of f16 on their way to a result that fits, and weights below it.

use pumice::{DType, Model, Session, Tensor};
use pumice_core::onnx::{self, Graph, Node, write::write_model};

use crate::{devices, options_for};

const WIDTH: usize = 32;

/// Seeded numbers of a `WIDTH × WIDTH` matrix, within the `scale` of each row and column.
fn matrix(seed: u64, scale: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    let number = |at| (2.0 * random.f32() - 1.0) * scale(at / WIDTH, at % WIDTH);
    (0..WIDTH * WIDTH).map(number).collect()
}

fn tensor(dtype: DType, sizes: &[usize], numbers: &[f32]) -> Tensor {
    Tensor::from_scalars(dtype, sizes, numbers.iter().map(|&number| number.into())).unwrap()
}

fn square(dtype: DType, numbers: &[f32]) -> Tensor {
    tensor(dtype, &[WIDTH; 2], numbers)
}

fn answer(graph: Graph, x: &Tensor, device: &str, fp16: bool) -> Vec<f64> {
    let graph = graph.input("x", x.dtype(), x.shape()).output("y");
    let model = Model::from_bytes(write_model(&onnx::Model::new(17, graph))).unwrap();
    let options = options_for(device).fp16(fp16);
    Session::new(model, &options).unwrap().run([("x", x)]).unwrap()["y"].to_vec()
}

/// Holds each column to its own largest value.
#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], what: &str) {
    for column in 0..WIDTH {
        let [found, expected] = [found, expected].map(|all| all[column..].iter().step_by(WIDTH));
        let allowed = 5e-3 * expected.clone().fold(0.0, |most, x| x.abs().max(most));
        assert!(found.zip(expected).all(|(a, b)| (a - b).abs() <= allowed), "{what}: {column}");
    }
}

/// Checks `build` as an f16 file, and as an f32 file under `fp16_enable`, against plain f32.
fn check_both_forms(x: &[f32], build: impl Fn(DType) -> Graph<'static>) {
    let expected = answer(build(DType::F32), &square(DType::F32, x), "portable", false);
    for device in devices() {
        for dtype in [DType::F16, DType::F32] {
            let found = answer(build(dtype), &square(dtype, x), &device, dtype == DType::F32);
            assert_close(&found, &expected, &format!("{dtype} on {device}"));
        }
    }
}

#[test]
fn a_residual_and_its_squares_may_pass_the_range_between_two_products() {
    // Along the first axis, so that it is not recognised as a normalisation.
    let nodes = [
        Node::new("MatMul", &["x", "w"], &["large"]),
        Node::new("Add", &["large", "x"], &["sum"]),
        Node::new("Mul", &["sum", "sum"], &["squares"]),
        Node::new("ReduceMean", &["squares"], &["mean"]).with("axes", [0]),
        Node::new("Sqrt", &["mean"], &["spread"]),
        Node::new("Div", &["sum", "spread"], &["normal"]),
        Node::new("MatMul", &["normal", "w"], &["y"]),
    ];
    check_both_forms(&matrix(1, |_, _| 2000.0), |dtype| {
        Graph::new(nodes.clone()).initializer("w", square(dtype, &matrix(2, |_, _| 50.0)))
    });
}

#[test]
fn a_product_may_take_the_mean_of_squares_that_pass_the_range() {
    let nodes = [
        Node::new("Mul", &["x", "x"], &["squares"]),
        Node::new("MatMul", &["squares", "shares"], &["mean"]),
        Node::new("Sqrt", &["mean"], &["spread"]),
        Node::new("Div", &["x", "spread"], &["y"]),
    ];
    let shares = [1.0 / WIDTH as f32; WIDTH * WIDTH];
    check_both_forms(&matrix(1, |_, _| 2000.0), |dtype| {
        Graph::new(nodes.clone()).initializer("shares", square(dtype, &shares))
    });
}

#[test]
fn a_sum_of_squares_may_pass_the_range_after_an_operator_that_a_converter_left_in_f32() {
    check_both_forms(&matrix(1, |_, _| 2000.0), |_| {
        let nodes = [
            Node::new("Cast", &["x"], &["wide"]).with("to", 1),
            Node::new("ReduceSumSquare", &["wide"], &["wide_sum"]),
            Node::new("CastLike", &["wide_sum", "x"], &["sum"]),
            Node::new("Sqrt", &["sum"], &["length"]),
            Node::new("Div", &["x", "length"], &["y"]),
        ];
        Graph::new(nodes)
    });
}

#[test]
fn products_may_pass_the_range_and_cancel() {
    let x = matrix(1, |_, _| 1.0).into_iter().enumerate();
    let x: Vec<f32> = x.map(|(at, x)| if at % WIDTH < 16 { 1024.0 } else { x }).collect();
    let w = matrix(2, |_, _| 4.0).into_iter().enumerate().map(|(at, w)| match at / WIDTH {
        0..8 => 64.0,
        8..16 => -64.0,
        _ => 64.0 * w,
    });
    let w: Vec<f32> = w.collect();
    check_both_forms(&x, |dtype| {
        Graph::new([Node::new("MatMul", &["x", "w"], &["y"])]).initializer("w", square(dtype, &w))
    });
}

#[test]
fn constants_are_folded_by_the_same_rule() {
    let nodes = [
        Node::new("Mul", &["w", "w"], &["squares"]),
        Node::new("Sqrt", &["squares"], &["sizes"]),
        Node::new("Mul", &["x", "sizes"], &["y"]),
    ];
    check_both_forms(&matrix(1, |_, _| 1.0), |dtype| {
        Graph::new(nodes.clone()).initializer("w", square(dtype, &matrix(2, |_, _| 9000.0)))
    });
}

#[test]
fn a_cast_to_f16_rounds_and_overflows_as_it_says() {
    let nodes = [
        Node::new("Cast", &["x"], &["half"]).with("to", 10),
        Node::new("Cast", &["half"], &["y"]).with("to", 1),
    ];
    for device in devices() {
        let x = tensor(DType::F32, &[2], &[2049.0, 1e5]);
        assert_eq!(answer(Graph::new(nodes.clone()), &x, &device, false), [2048.0, f64::INFINITY]);
    }
}

#[test]
fn arithmetic_reads_a_count_that_was_cast_to_f16_whole() {
    let nodes = [
        Node::new("Cast", &["x"], &["count"]).with("to", 10),
        Node::new("Sqrt", &["count"], &["y"]),
    ];
    for device in devices() {
        let x = Tensor::scalar(DType::I64, 90_000);
        assert_eq!(answer(Graph::new(nodes.clone()), &x, &device, false), [300.0]);
    }
}

#[test]
fn a_mask_far_below_the_range_absorbs_the_scores_as_it_does_in_f32() {
    let hidden = |row: usize, column: usize| if row == 0 || column > row { f32::MIN } else { 0.0 };
    let mask: Vec<f32> = (0..WIDTH * WIDTH).map(|at| hidden(at / WIDTH, at % WIDTH)).collect();
    check_both_forms(&matrix(1, |_, _| 1.0), |dtype| {
        let nodes = [
            // Not a constant, which the cast would round at once.
            Node::new("Cast", &["x"], &["wide"]).with("to", 1),
            Node::new("Add", &["wide", "lowest"], &["wide_mask"]),
            Node::new("CastLike", &["wide_mask", "x"], &["mask"]),
            Node::new("MatMul", &["x", "x"], &["scores"]),
            Node::new("Add", &["scores", "mask"], &["masked"]),
            Node::new("Softmax", &["masked"], &["weights"]),
            Node::new("MatMul", &["weights", "values"], &["y"]),
        ];
        Graph::new(nodes)
            .initializer("lowest", square(DType::F32, &mask))
            .initializer("values", square(dtype, &matrix(2, |_, _| 1.0)))
    });
}

#[test]
fn tiny_weights_keep_their_digits() {
    let scales: [fn(usize, usize) -> f32; 2] =
        [|_, _| 1e-9, |_, column| if column % 3 == 0 { 1e-9 } else { 1.0 }];
    let products: [(_, &[_], &[_]); 3] = [
        ("MatMul", &[WIDTH; 2], &[WIDTH; 2]),
        ("MatMul", &[2, WIDTH / 2, WIDTH], &[1, WIDTH, WIDTH]),
        ("ConvTranspose", &[WIDTH, WIDTH, 1], &[WIDTH, WIDTH, 1]),
    ];
    for (scale, (operator, input, weights)) in scales.iter().flat_map(|s| products.map(|p| (s, p)))
    {
        let graph = Graph::new([Node::new(operator, &["x", "w"], &["y"])])
            .initializer("w", tensor(DType::F32, weights, &matrix(2, scale)));
        let x = tensor(DType::F32, input, &matrix(1, |_, _| 1.0));
        let expected = answer(graph.clone(), &x, "portable", false);
        for device in devices() {
            let what = format!("{operator} by {weights:?} on {device}");
            assert_close(&answer(graph.clone(), &x, &device, true), &expected, &what);
        }
    }
}

#[test]
fn what_tiny_weights_meet_and_make_keeps_its_digits() {
    let nodes = [
        Node::new("MatMul", &["x", "tiny"], &["hidden"]),
        Node::new("Relu", &["hidden"], &["active"]),
        Node::new("MatMul", &["active", "w"], &["y"]),
    ];
    let graph = Graph::new(nodes)
        .initializer("tiny", square(DType::F32, &matrix(2, |_, _| 1e-9)))
        .initializer("w", square(DType::F32, &matrix(3, |_, _| 1.0)));
    for scale in [1.0, 1e9] {
        let x = square(DType::F32, &matrix(1, |_, _| scale));
        let expected = answer(graph.clone(), &x, "portable", false);
        for device in devices() {
            assert_close(&answer(graph.clone(), &x, &device, true), &expected, &device);
        }
    }
}
