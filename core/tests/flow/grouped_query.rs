use std::sync::atomic::Ordering::Relaxed;

use pumice_core::{
    ErrorKind, Result,
    memory::ALIGNMENT,
    onnx::{Attribute, Graph, Node},
    program::{Bindings, Bound, BoundTensor, RunOptions},
    tensor::{DType, Tensor},
};

use crate::support::*;

/// One token on a cache of two rows.
fn step(last: i32, total: i32) -> Result<Vec<Tensor>> {
    let heads = [("num_heads", Attribute::Int(1)), ("kv_num_heads", Attribute::Int(1))];
    let node = with("y k v = GroupQueryAttention x x x past past last total", heads);
    let graph = graph("x past last total -> y k", [Node { domain: "com.microsoft", ..node }]);
    let inputs = [zeros(&[1, 1, 8]), zeros(&[1, 1, 2, 8]), vector(&[last]), scalar(total)];
    Runner::like(graph, &inputs).run(&inputs)
}

#[test]
fn lengths_that_leave_the_cache_are_refused_by_name() {
    assert_holds(&step(2, 3).unwrap()[1], &[1, 1, 3, 8], &[0; 24]);
    let lasts = [i32::MIN, -1, 3, i32::MAX].map(|last| (step(last, 3), "`seqlens_k`"));
    let totals = [i32::MIN, 0, 4, i32::MAX].map(|all| (step(1, all), "`total_sequence_length`"));
    for (outcome, name) in lasts.into_iter().chain(totals) {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::BadInput && error.to_string().contains(name), "{error}");
    }
}

const HEAD: usize = 16;

/// A layer that reads its lengths from a mask, as onnxruntime-genai's builder writes it.
fn layer() -> Graph<'static> {
    let heads = [("num_heads", Attribute::Int(1)), ("kv_num_heads", Attribute::Int(1))];
    let attention = with("y k v = GroupQueryAttention x x x keys values last total", heads);
    let to_i32 = |call| with(call, [("to", Attribute::Int(6))]);
    let nodes = [
        constant("one", scalar(1_i64)),
        constant("axes", vector(&[1_i64])),
        node("count = ReduceSum mask axes"),
        node("before = Sub count one"),
        to_i32("last = Cast before"),
        node("shape = Shape mask"),
        node("length = Gather shape one"),
        to_i32("total = Cast length"),
        Node { domain: "com.microsoft", ..attention },
    ];
    graph("x mask keys values -> y k v", nodes)
}

/// The token at this position, and the mask of the sequence that ends with it.
fn token(position: usize) -> [Tensor; 2] {
    let x: Vec<_> = (0..HEAD).map(|at| ((at + 3 * position) % 7) as f32 / 4.0).collect();
    let mask = Tensor::new(&[1, position + 1], &vec![1_i64; position + 1]);
    [Tensor::new(&[1, 1, HEAD], &x).unwrap(), mask.unwrap()]
}

fn decoder() -> Runner {
    decoder_on(1)
}

fn decoder_on(devices: usize) -> Runner {
    let types = [(DType::F32, 3), (DType::I64, 2), (DType::F32, 4), (DType::F32, 4)];
    Runner::on(devices, layer(), &types.map(|(dtype, rank)| open(dtype, rank)), None).unwrap()
}

/// Steps through some `tokens` with a cache of so many `rows` bound in place, and holds each result
/// against that of a cache that grows.
fn decode_in_place(rows: usize, tokens: usize) -> Runner {
    let (mut runner, mut copying) = (decoder(), decoder());
    let (bytes, mut past) = (rows * HEAD * 4, vec![zeros(&[1, 1, 0, HEAD]); 2]);
    let mut memory = vec![0_u8; 2 * bytes + ALIGNMENT];
    let start = memory.as_ptr().align_offset(ALIGNMENT);
    let (keys, values) = memory[start..].split_at_mut(bytes);
    let [keys, values] = [keys, values].map(Bound::host);
    let cache = |memory| BoundTensor::new(DType::F32, &[1, 1, rows, HEAD], memory).unwrap();
    // A recording holds for one address of each input that its device reads in place.
    let mut x_bytes = vec![0; HEAD * 4];
    for given in (0..tokens).map(token) {
        x_bytes.copy_from_slice(given[0].bytes());
        let x = BoundTensor::new(DType::F32, &[1, 1, HEAD], Bound::host(&mut x_bytes)).unwrap();
        let mask = given[1].borrow().unwrap().into();
        let (inputs, outputs) =
            (&[x, mask, cache(keys), cache(values)], &[None, Some(keys), Some(values)]);
        runner.0.run_bound(Bindings { inputs, outputs }, RunOptions::default()).unwrap();
        let mut expected = copying.run(&[&given[..], &past].concat()).unwrap();
        past = expected.split_off(1);
        assert_eq!(runner.0.output(0).unwrap().to_vec::<f32>(), expected[0].to_vec::<f32>());
    }
    runner
}

#[test]
fn a_token_writes_no_more_in_a_larger_cache() {
    let [small, large] = [20, 4000].map(|rows| decode_in_place(rows, 20).1.bytes.load(Relaxed));
    assert_eq!(small, large);
}

/// The prologue, which sums the mask, is new each time. The layer's plan and recording are not.
#[test]
fn each_later_token_replays_the_layer() {
    let [few, many] = [4, 40].map(|tokens| decode_in_place(64, tokens).1.replays.load(Relaxed));
    assert_eq!(many - few, 36);
}

#[test]
fn an_accelerator_has_the_next_token_planned_before_it_comes() {
    for (devices, expected) in [(1, 1), (2, 0)] {
        let (mut runner, past) = (decoder_on(devices), vec![zeros(&[1, 1, 64, HEAD]); 2]);
        let inputs = |position| [&token(position)[..], &past].concat();
        (0..5).for_each(|position| drop(runner.run(&inputs(position)).unwrap()));
        // A prediction plans whatever is not planned yet, and nothing further.
        let before = runner.1.launches.load(Relaxed);
        let shapes: Vec<_> = inputs(5).iter().map(|it| it.shape().clone()).collect();
        runner.0.program().predict(&shapes).unwrap();
        assert_eq!(runner.1.launches.load(Relaxed) - before, expected, "on {devices} devices");
    }
}

/// Each step is a launch for every token, and on a GPU a tiny one costs as much as a layer's norm.
#[test]
fn the_positions_of_tokens_take_few_steps() {
    let runner = decoder();
    let steps = runner.0.program().placement().iter().map(|it| it.primitive);
    let steps: Vec<_> = steps.filter(|name| !["append", "attention"].contains(name)).collect();
    assert!(steps.len() <= 10, "{steps:?}");
}
