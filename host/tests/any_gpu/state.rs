//! State that stays in the GPU's memory from run to run.

use pumice::{
    Bindings, BoundTensor, DType, DeviceChoice, Model, Options, Result, RunOptions, Session, Tensor,
};
use pumice_core::onnx::{Dim, Graph, Node};

use crate::{models::*, options};

/// Attention over one head of [`WIDTH`], whose keys and values are its queries. It slides if it has
/// a `window`.
fn decoder(window: Option<i64>) -> Model {
    let inputs = &["x", "x", "x", "keys", "values", "last", "total"];
    let mut node = Node::new("GroupQueryAttention", inputs, &["y", "new_keys", "new_values"]);
    node = node.with("num_heads", 1).with("kv_num_heads", 1);
    if let Some(window) = window {
        node = node.with("local_window_size", window).with("sliding_window_cache", 1);
    }
    let cache = [Dim::Fixed(1), Dim::Fixed(1), Dim::Named("rows"), Dim::Fixed(WIDTH)];
    let graph = Graph::new([Node { domain: "com.microsoft", ..node }])
        .dynamic_input("x", DType::F32, [Dim::Fixed(1), Dim::Named("n"), Dim::Fixed(WIDTH)])
        .input("last", DType::I32, &[1])
        .input("total", DType::I32, &[])
        .dynamic_input("keys", DType::F32, cache)
        .dynamic_input("values", DType::F32, cache);
    load(graph.output("y").output("new_keys").output("new_values"))
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn a_cache_stays_on_the_gpu_from_token_to_token() -> Result<()> {
    for (window, room, graphs) in [(None, 400, false), (None, 400, true), (Some(90), 100, true)] {
        let session =
            Session::new(decoder(window), &options().hip_graph(graphs).cpu_fallback(false))?;
        let on_cpu = Session::new(decoder(window), &Options::new().device(DeviceChoice::Cpu))?;
        let (shape, empty) = ([1, 1, room, WIDTH], vec![0.0_f32; room * WIDTH]);
        let mut buffers = [upload(session.runtime(), &empty)?, upload(session.runtime(), &empty)?];
        let [keys, values] = buffers.each_mut().map(|buffer| buffer.target());
        let (mut context, mut past, mut total) =
            (session.context(), Tensor::new(&shape, &empty)?, 0);
        for count in [97, 1, 1, 1, 1, 1, 1, 30, 1, 1] {
            total += count as i32;
            let x: Vec<_> = rows(count, total as usize).iter().map(|x| x / 8.0).collect();
            let x = Tensor::new(&[1, count, WIDTH], &x)?;
            let lengths = [Tensor::new(&[1], &[total - 1])?, Tensor::scalar(DType::I32, total)];
            let [last, all] = &lengths;
            let state = |memory| BoundTensor::new(DType::F32, &shape, memory);
            let given = [x.borrow()?, last.borrow()?, all.borrow()?].map(BoundTensor::from);
            let inputs = &[&given[..], &[state(keys)?, state(values)?]].concat();
            let outputs = &[None, Some(keys), Some(values)];
            context.run_bound(Bindings { inputs, outputs }, RunOptions::default())?;

            let names = ["x", "last", "total", "keys", "values"];
            let expected = on_cpu.run(names.into_iter().zip([&x, last, all, &past, &past]))?;
            let found = context.output(0)?.to_vec::<f32>();
            let errors = found.iter().zip(expected["y"].to_vec::<f32>()).map(|(a, b)| a - b);
            assert!({ errors }.all(|error| error.abs() < 1e-5), "{window:?}, {total} tokens");
            past = expected["new_keys"].clone();
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn a_full_cache_and_a_wrong_length_are_refused_with_their_causes() -> Result<()> {
    let session = Session::new(decoder(None), &options().cpu_fallback(false))?;
    let (shape, empty) = ([1, 1, 4, WIDTH], [0.0_f32; 4 * WIDTH]);
    let mut buffers = [upload(session.runtime(), &empty)?, upload(session.runtime(), &empty)?];
    let [keys, values] = buffers.each_mut().map(|buffer| buffer.target());
    let x = Tensor::new(&[1, 1, WIDTH], &rows(1, 0))?;
    for (last, total, cause) in [(4, 5, "\"new_keys\" is full"), (3, 3, "whose `seqlens_k` must")] {
        let (last, total) = (Tensor::new(&[1], &[last])?, Tensor::scalar(DType::I32, total));
        let state = |memory| BoundTensor::new(DType::F32, &shape, memory);
        let given = [x.borrow()?, last.borrow()?, total.borrow()?].map(BoundTensor::from);
        let inputs = &[&given[..], &[state(keys)?, state(values)?]].concat();
        let bindings = Bindings { inputs, outputs: &[None, Some(keys), Some(values)] };
        let error = session.context().run_bound(bindings, RunOptions::default()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}
