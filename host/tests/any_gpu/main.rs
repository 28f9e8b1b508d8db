//! Streams, capture, device buffers, indices and the memory limit, on the GPU that `PUMICE_DEVICE`
//! names. It reads no files, so the binary can be carried to a machine that has one:
//!
//! ```sh
//! PUMICE_DEVICE=cuda:0 cargo test -p pumice --test any_gpu -- --ignored
//! ```

#![allow(unsafe_code)]

mod low_bit;
mod models;
mod state;

use std::{env, thread};

use models::*;
use pumice::{
    Bindings, Bound, DType, Error, ErrorKind, Options, Result, RunOptions, Runtime, Session, Shape,
    Tensor,
    gpu::{CallerStream, driver::Stream},
};
use pumice_core::onnx::{Graph, Node};

fn options() -> Options {
    let device = env::var("PUMICE_DEVICE").expect("PUMICE_DEVICE names a GPU, such as rocm:0");
    let mut options = Options::new();
    options.set("device", &device).unwrap();
    options
}

fn new_stream() -> Result<Stream> {
    Stream::new(Runtime::new(&options())?.driver_device().expect("a GPU"))
}

/// Each caller drops its sessions before the stream.
fn on(stream: &Stream) -> Options {
    // SAFETY: the stream is of this GPU, and outlives the sessions.
    options().compute_stream(unsafe { CallerStream::new(stream.raw()) })
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn threads_get_their_own_answers_under_each_way_to_use_streams() -> Result<()> {
    // Vulkan has no streams to lend.
    let stream = Runtime::new(&options())?.driver_device().map(Stream::new).transpose()?;
    let lent =
        stream.iter().flat_map(|it| [on(it), options().compute_stream(CallerStream::DEFAULT)]);
    for base in lent.chain([options()]) {
        for (graphs, separate) in [(false, false), (false, true), (true, false), (true, true)] {
            let options = base.clone().hip_graph(graphs).separate_copies(separate);
            let session = &Session::new(spread(), &options)?;
            thread::scope(|scope| {
                for thread in 0..3 {
                    scope.spawn(move || {
                        for turn in 0..6 {
                            let x = rows(5 + turn / 3, 10 * thread + turn);
                            assert_eq!(run(session, &x).unwrap(), spread_of(&x));
                        }
                    });
                }
            });
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn copies_larger_than_the_staging_memory_arrive_whole() -> Result<()> {
    for separate in [false, true] {
        let runtime = Runtime::new(&options().separate_copies(separate))?;
        let x = rows(200_001, 0);
        assert!(download(&upload(&runtime, &x)?)? == x);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn graphs_work_around_a_step_on_the_cpu() -> Result<()> {
    let session = Session::new(detour(), &options().hip_graph(true))?;
    let on_cpu: Vec<_> = session.placement()?.iter().map(|step| &*step.device == "cpu").collect();
    assert_eq!(on_cpu, [false, true, false]);
    for (seed, count) in [3, 3, 3, 900, 900, 3, 3, 3].into_iter().enumerate() {
        let x = rows(count, seed);
        assert!(is_detour_of(&x, &run(&session, &x)?));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn device_buffers_may_be_new_in_every_run() -> Result<()> {
    for graphs in [false, true] {
        let session = Session::new(spread(), &options().hip_graph(graphs))?;
        let (mut context, mut earlier) = (session.context(), Vec::new());
        for seed in 0..5 {
            let x = rows(7, seed);
            let input = upload(session.runtime(), &x)?;
            let mut output = session.runtime().allocate(input.len())?;
            run_bound(&mut context, &input, &mut output)?;
            earlier.push((spread_of(&x), input, output));
        }
        for (expected, _, output) in earlier {
            assert_eq!(download(&output)?, expected);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn shared_buffers_carry_inputs_and_outputs() -> Result<()> {
    let session = Session::new(spread(), &options())?;
    let shared = || session.runtime().allocate_shared(9 * WIDTH * 4);
    let (mut input, mut output, mut context) = (shared()?, shared()?, session.context());
    for seed in 0..3 {
        let x = rows(9, seed);
        input.as_mut_slice()?.copy_from_slice(bytemuck::cast_slice(&x));
        run_bound(&mut context, &input, &mut output)?;
        assert_eq!(bytemuck::cast_slice::<_, f32>(output.as_slice()?), spread_of(&x));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn imported_memory_may_be_unaligned_or_both_input_and_output() -> Result<()> {
    let session = Session::new(spread(), &options())?;
    let (runtime, x) = (session.runtime(), rows(6, 1));
    let whole = runtime.allocate(4096)?;
    for [from, to] in [[4, 1028], [0, 0], [256, 260]] {
        // SAFETY: `whole` outlives the views, and each run is waited for.
        let view = |offset| unsafe { runtime.import(whole.address() + offset, size_of_val(&*x)) };
        let (mut input, mut output) = (view(from)?, view(to)?);
        input.write(bytemuck::cast_slice(&x))?;
        run_bound(&mut session.context(), &input, &mut output)?;
        assert_eq!(download(&output)?, spread_of(&x));
    }
    // SAFETY: the result is not used.
    let refusal = unsafe { runtime.import(x.as_ptr().addr(), 4) }.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::BadInput, "{refusal}");
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn an_optional_output_is_copied_if_it_fits_and_is_kept_either_way() -> Result<()> {
    let mut context = Session::new(spread(), &options())?.context();
    let x = rows(3, 1);
    let (expected, tensor) = (spread_of(&x), Tensor::new(&[3, WIDTH], &x)?);
    for fits in [true, false] {
        let mut room = vec![-7.0_f32; expected.len() - usize::from(!fits)];
        let outputs = &[Some(Bound::host(bytemuck::cast_slice_mut(&mut room)).optional())];
        let inputs = &[tensor.borrow()?.into()];
        context.run_bound(Bindings { inputs, outputs }, RunOptions::default())?;
        assert_eq!(context.output(0)?.to_vec::<f32>(), expected);
        assert_eq!(room, if fits { expected.clone() } else { vec![-7.0; room.len()] });
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn an_output_goes_to_the_host_or_stays_and_must_fit() -> Result<()> {
    let session = Session::new(detour(), &options())?;
    let (x, mut y, mut context) = (rows(5, 2), [0.0_f32; 5], session.context());
    let input = upload(session.runtime(), &x)?;
    let inputs = &[input.tensor(DType::F32, &[5, WIDTH])?];
    let mut run =
        |outputs: &[_]| context.run_bound(Bindings { inputs, outputs }, Default::default());
    run(&[Some(Bound::host(bytemuck::cast_slice_mut(&mut y)))])?;
    assert!(is_detour_of(&x, &y));
    let mut small = session.runtime().allocate(16)?;
    let outputs = &[Some(small.target())];
    let refusal = context.run_bound(Bindings { inputs, outputs }, Default::default()).unwrap_err();
    assert_eq!(refusal.to_string(), "output \"y\" takes 20 bytes, not 16");
    context.run_bound(Bindings { inputs, outputs: &[] }, RunOptions::default())?;
    assert_eq!(context.output(0)?.to_vec::<f32>(), y);
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn asynchronous_runs_chain_on_the_callers_stream() -> Result<()> {
    let stream = new_stream()?;
    for graphs in [false, true] {
        let session = Session::new(spread(), &on(&stream).hip_graph(graphs))?;
        let (x, mut context) = (rows(8, 3), session.context());
        let input = upload(session.runtime(), &x)?;
        let blank = || session.runtime().allocate_shared(input.len());
        let (mut middle, mut output) = (blank()?, blank()?);
        // SAFETY: the buffers outlive the wait, and only this stream uses them until then.
        unsafe {
            enqueue(&mut context, &input, &mut middle)?;
            enqueue(&mut context, &middle, &mut output)?;
        }
        stream.synchronize(&Default::default())?;
        assert_eq!(bytemuck::cast_slice::<_, f32>(output.as_slice()?), spread_of(&spread_of(&x)));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn a_run_joins_a_capture_of_the_callers_stream() -> Result<()> {
    let stream = new_stream()?;
    for (graphs, warm_ups) in [(false, 0), (false, 1), (true, 0), (true, 3)] {
        let session = Session::new(spread(), &on(&stream).hip_graph(graphs))?;
        let mut input = upload(session.runtime(), &rows(8, 0))?;
        let (mut output, mut context) =
            (session.runtime().allocate(input.len())?, session.context());
        (0..warm_ups).try_for_each(|_| run_bound(&mut context, &input, &mut output))?;
        let graph = stream.capture(|| {
            // What needs the host is refused, and leaves the capture whole.
            assert_eq!(run(&session, &rows(8, 0)).unwrap_err().kind(), ErrorKind::Unsupported);
            run_bound(&mut context, &input, &mut output)
        })?;
        for seed in 1..3 {
            let x = rows(8, seed);
            input.write(bytemuck::cast_slice(&x))?;
            // SAFETY: the context and the buffers outlive the download, which waits.
            unsafe { stream.replay(&graph) }?;
            assert_eq!(download(&output)?, spread_of(&x));
        }
        assert_eq!(run(&session, &rows(2, 4))?, spread_of(&rows(2, 4)));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn an_index_out_of_range_in_an_asynchronous_run_is_reported_by_the_wait() -> Result<()> {
    let graph =
        Graph::new([Node { name: "g", ..Node::new("Gather", &["table", "index"], &["y"]) }])
            .initializer("table", Tensor::new(&[3], &[1.0_f32, 2.0, 3.0])?)
            .input("index", DType::I64, &[1]);
    let mut context = Session::new(load(graph.output("y")), &options())?.context();
    let refusal =
        Error::new(ErrorKind::BadInput, "Gather \"g\": index 3 is outside an axis of size 3");
    for (index, outcome) in [(1_i64, Ok(())), (3, Err(refusal)), (2, Ok(()))] {
        let index = [index];
        let inputs = &[pumice::view(&[1], &index)?.into()];
        // SAFETY: no memory of the GPU's is bound.
        unsafe { context.enqueue(Bindings { inputs, outputs: &[] }, RunOptions::default()) }?;
        assert_eq!(context.wait(None), outcome);
    }
    assert_eq!(context.output(0)?.to_vec::<f32>(), [3.0]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn the_first_node_whose_index_is_out_of_range_is_named() -> Result<()> {
    let gather = |name, inputs| Node { name, ..Node::new("Gather", inputs, &[name]) };
    let graph =
        Graph::new([gather("a", &["x", "i"]), gather("b", &["a", "j"]), gather("c", &["b", "k"])]);
    let graph = ["i", "j", "k"].into_iter().fold(graph, |all, it| all.input(it, DType::I64, &[2]));
    let model = load(graph.input("x", DType::F32, &[2]).output("c"));
    let session = Session::new(model, &options().cpu_fallback(false).hip_graph(true))?;
    let x = Tensor::new(&[2], &[1.0_f32, 2.0])?;
    for (last, node, index) in
        [([1_i64, 1, 7], "c", 7), ([1, 6, 7], "b", 6), ([5, 6, 7], "a", 5), ([1, 6, 1], "b", 6)]
    {
        let [i, j, k] = last.map(|last| Tensor::new(&[2], &[0, last]).unwrap());
        let error = session.run([("x", &x), ("i", &i), ("j", &j), ("k", &k)]).unwrap_err();
        let expected = format!("Gather {node:?}: index {index} is outside an axis of size 2");
        assert_eq!(error.to_string(), expected);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn every_kernel_that_takes_indices_from_data_checks_them() -> Result<()> {
    let scatter = |operator| Node::new(operator, &["x", "index", "update"], &["y"]);
    let cases: [(_, &[usize], &[usize]); 7] = [
        (Node::new("Gather", &["x", "index"], &["y"]), &[3], &[1]),
        (Node::new("GatherElements", &["x", "index"], &["y"]), &[3], &[1]),
        (Node::new("GatherND", &["x", "index"], &["y"]), &[3], &[1, 1]),
        (scatter("ScatterElements"), &[3], &[1]),
        (scatter("ScatterElements").with("reduction", "add"), &[3], &[1]),
        (scatter("ScatterND"), &[3], &[1, 1]),
        (Node::new("RoiAlign", &["x", "region", "index"], &["y"]), &[3, 1, 1, 1], &[1]),
    ];
    for (node, data, indices) in cases {
        let (operator, x) = (node.op_type, Tensor::new(data, &[1.0_f32, 2.0, 3.0])?);
        let graph = Graph::new([node])
            .initializer("update", Tensor::new(&[1], &[9.0_f32])?)
            .initializer("region", Tensor::new(&[1, 4], &[0.0_f32, 0.0, 1.0, 1.0])?)
            .input("x", DType::F32, data)
            .input("index", DType::I64, indices);
        let session = Session::new(load(graph.output("y")), &options().cpu_fallback(false))?;
        // Cut to 32 bits, the third would be in range.
        for index in [3, -4, 1 << 32, i64::MIN, 2] {
            let outcome = session.run([("x", &x), ("index", &Tensor::new(indices, &[index])?)]);
            let expected = (index != 2).then_some(ErrorKind::BadInput);
            assert_eq!(outcome.err().map(|error| error.kind()), expected, "{operator} {index}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn a_crop_must_lie_within_its_frame() -> Result<()> {
    for (format, shape) in [("rgb", &[4, 6, 3][..]), ("nv12_bt601", &[6, 6])] {
        let graph = Graph::new([Node::new("Neg", &["x"], &["y"])]);
        let model = load(graph.input("x", DType::F32, &[1, 3, 2, 2]).output("y"));
        let mut options = options().cpu_fallback(false);
        options.set("frame_format", format)?;
        let session = Session::new(model, &options)?;
        let frame = Tensor::new(shape, &vec![0_u8; shape.iter().product()])?;
        let run = |crop: [i32; 4]| {
            let on_host = Tensor::new(&[4], &crop).unwrap();
            let error = session.run([("x", &frame), ("x.crop", &on_host)]).err();
            assert!(error.iter().all(|it| it.to_string().contains("a crop of")), "{error:?}");
            // In the GPU's memory, only its kernel can check it.
            let mut on_gpu = session.runtime().allocate(size_of_val(&crop)).unwrap();
            on_gpu.write(bytemuck::bytes_of(&crop)).unwrap();
            let inputs =
                &[frame.borrow().unwrap().into(), on_gpu.tensor(DType::I32, &[4]).unwrap()];
            let outcome =
                session.context().run_bound(Bindings { inputs, outputs: &[] }, Default::default());
            [error, outcome.err()].map(|error| error.map(|error| error.kind()))
        };
        let overflowing = [i32::MAX, 0, i32::MAX, 1];
        for crop in
            [[-1, 0, 2, 2], [0, 0, 0, 2], [0, 2, 2, -1], [1, 0, 6, 4], [0, 1, 6, 4], overflowing]
        {
            assert_eq!(run(crop), [Some(ErrorKind::BadInput); 2], "{format} {crop:?}");
        }
        assert_eq!(run([0, 0, 6, 4]), [None; 2], "{format}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn the_predicted_peak_is_the_least_limit_that_is_enough() -> Result<()> {
    let (x, shapes) = (rows(3000, 5), [Shape::new(&[3000, WIDTH])?]);
    let peak = Session::new(spread(), &options())?.predict(&shapes)?.unwrap().peak(1);

    let session = Session::new(spread(), &options().mem_limit(peak))?;
    assert_eq!(run(&session, &x)?, spread_of(&x));
    assert_eq!(session.runtime().budget().peak(), peak);
    // The idle run's memory, pinned memory included, makes way for a buffer.
    let everything = session.runtime().allocate_shared(peak)?;
    assert_eq!(run(&session, &x).unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(everything);
    assert_eq!(run(&session, &x)?, spread_of(&x));

    let session = Session::new(spread(), &options().mem_limit(peak - 1))?;
    assert_eq!(run(&session, &x).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(run(&session, &x[..8])?, spread_of(&x[..8]));
    Ok(())
}
