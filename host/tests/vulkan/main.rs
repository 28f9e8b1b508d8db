//! What is particular to the Vulkan device. `.ci/vulkan` runs these on lavapipe.

#[allow(dead_code, reason = "the tests of any GPU use the rest")]
#[path = "../any_gpu/models.rs"]
#[allow(unsafe_code)]
mod models;

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::{Duration, Instant},
};

use models::*;
use pumice::{
    Arch, DType, DeviceChoice, ErrorKind, Model, Options, Result, RunOptions, Runtime, Session,
    Tensor, deadline, gpu::Adapter,
};
use pumice_core::onnx::{Dim, Graph, Node};

fn vulkan() -> Options {
    Options::new().device(DeviceChoice::Vulkan).cpu_fallback(false)
}

fn square(side: usize) -> Tensor {
    let elements: Vec<_> = (0..side * side).map(|at| (at % 7) as f32 - 3.0).collect();
    Tensor::new(&[side; 2], &elements).unwrap()
}

fn product(side: usize) -> Model {
    let graph = Graph::new([Node::new("MatMul", &["x", "w"], &["y"])]).output("y");
    load(graph.input("x", DType::F32, &[side; 2]).initializer("w", square(side)))
}

#[test]
#[ignore = "needs Vulkan"]
fn auto_takes_no_software_driver_and_a_number_past_the_last_is_refused() -> Result<()> {
    let (adapters, auto) = (Adapter::all()?, Runtime::new(&Options::new())?);
    if adapters[0].is_software {
        assert!(auto.device() != "vulkan:0" && auto.device_reason().contains("software driver"));
    }
    let refusal = Runtime::new(&vulkan().device_id(adapters.len())).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::DeviceUnavailable);
    assert!(refusal.to_string().contains("the last GPU is vulkan:"), "{refusal}");
    Ok(())
}

#[test]
#[ignore = "needs Vulkan"]
fn a_compiled_model_has_every_pipeline() -> Result<()> {
    let (x, strict) = (rows(3, 0), vulkan().recompile(false));
    let compiled = spread().compile(&[Arch::Vulkan], &Options::new())?;
    let session = Session::new(Model::from_bytes(compiled.to_bytes())?, &strict)?;
    assert_eq!(run(&session, &x)?, spread_of(&x));
    assert!(Session::new(spread(), &strict).is_err());
    Ok(())
}

#[test]
#[ignore = "needs Vulkan"]
fn f16_is_summed_in_f32_unless_an_option_allows_less() -> Result<()> {
    // In `f16`, the ones that follow 2048 are lost.
    let firsts = |at| if at % 64 < 2 { 2048.0_f32 } else { 1.0 };
    let x = Tensor::new(&[64; 2], &(0..64 * 64).map(firsts).collect::<Vec<_>>())?;
    let sum_with = |options: Options| {
        let graph = Graph::new([Node::new("MatMul", &["x", "w"], &["y"])]).output("y");
        let ones = Tensor::new(&[64; 2], &[1.0_f32; 64 * 64])?;
        let model = load(graph.input("x", DType::F32, &[64; 2]).initializer("w", ones));
        let outputs = Session::new(model, &options.fp16(true))?.run([("x", &x)]);
        outputs.map(|outputs| outputs["y"].to_vec::<f32>()[0])
    };
    assert_eq!(sum_with(vulkan())?, 4096.0 + 62.0);
    let rough = sum_with(vulkan().fp16_accumulate(true))?;
    assert!(rough == 4096.0 + 32.0 || !Adapter::all()?[0].is_software, "{rough}");
    // Ones are stored as 448, so their products would overflow.
    assert_eq!(sum_with(vulkan().fp16_accumulate(true).fp8(true))?, 4096.0 + 62.0);
    Ok(())
}

/// Their arguments pass the room that a queue has, for launches and for recordings.
#[test]
#[ignore = "needs Vulkan"]
fn thousands_of_launches_run_alike_each_time() -> Result<()> {
    let (w, r) =
        (Tensor::new(&[1, 1, WIDTH], &[0.1_f32; WIDTH])?, Tensor::new(&[1, 1, 1], &[0.5_f32])?);
    let nodes = [
        Node::new("Unsqueeze", &["x", "axes"], &["steps"]),
        Node::new("RNN", &["steps", "w", "r"], &["y"]).with("hidden_size", 1),
    ];
    let graph =
        Graph::new(nodes).dynamic_input("x", DType::F32, [Dim::Named("n"), Dim::Fixed(WIDTH)]);
    let graph = graph.initializer("axes", Tensor::new(&[1], &[1_i64])?);
    let model = load(graph.initializer("w", w).initializer("r", r).output("y"));
    let on_cpu = Session::new(model.clone(), &Options::new().device(DeviceChoice::Cpu))?;
    let on_gpu = Session::new(model, &vulkan())?;
    for (seed, steps) in [2000, 2001, 4000].repeat(3).into_iter().enumerate() {
        let x = rows(steps, seed);
        let (expected, found) = (run(&on_cpu, &x)?, run(&on_gpu, &x)?);
        assert!(expected.iter().zip(found).all(|(a, b)| (a - b).abs() < 1e-5), "{steps} steps");
    }
    Ok(())
}

/// lavapipe takes no more blocks in a dispatch than that.
#[test]
#[ignore = "needs Vulkan"]
fn a_grid_may_have_more_than_65535_blocks() -> Result<()> {
    let graph = Graph::new([Node::new("Gather", &["x", "indices"], &["y"])]).output("y");
    let indices: Vec<_> = (0..70_000_i64).map(|at| at % 3).collect();
    let graph = graph.initializer("indices", Tensor::new(&[indices.len()], &indices)?);
    let session = Session::new(load(graph.input("x", DType::U8, &[3, 256])), &vulkan())?;
    let x: Vec<_> = (0..3 * 256).map(|at| (at / 3) as u8).collect();
    let y = session.run([("x", &Tensor::new(&[3, 256], &x)?)])?;
    assert!(y["y"].bytes().chunks(x.len()).all(|rows| *rows == x[..rows.len()]));
    Ok(())
}

#[test]
#[ignore = "needs Vulkan"]
fn a_run_that_misses_its_deadline_leaves_the_session_usable() -> Result<()> {
    let (session, x) = (Session::new(product(512), &vulkan())?, square(512));
    let (expected, is_late) =
        (session.run([("x", &x)])?["y"].to_vec::<f32>(), AtomicBool::new(false));
    let soon = deadline(Instant::now() + Duration::from_millis(20));
    let interrupt = || soon().inspect_err(|_| is_late.store(true, SeqCst));
    // A quick GPU finishes many runs first.
    while !is_late.load(SeqCst) {
        let options = RunOptions { interrupt: Some(&interrupt), ..RunOptions::default() };
        let failure = session.run_with([("x", &x)], options).err().map(|why| why.kind());
        assert_eq!(failure, is_late.load(SeqCst).then_some(ErrorKind::Deadline));
    }
    assert_eq!(session.run([("x", &x)])?["y"].to_vec::<f32>(), expected);
    Ok(())
}

#[test]
#[ignore = "needs Vulkan"]
fn tuning_times_the_candidates() -> Result<()> {
    let (runtime, x) = (Runtime::new(&vulkan())?, square(24));
    let tuned = runtime.tune(product(24), &[x.borrow()?], &mut |_, _| ())?;
    let [only] = &tuned[..] else { panic!("{} steps were tuned", tuned.len()) };
    let (own, default) = (only.entry.own.nanoseconds, only.entry.default.nanoseconds);
    assert!(0 < own && own <= default, "{own} and {default} ns");
    Ok(())
}

#[test]
#[ignore = "needs Vulkan"]
fn a_search_for_convolutions_misses_no_library() -> Result<()> {
    let graph = Graph::new([Node::new("Conv", &["x", "w"], &["y"])]).output("y");
    let graph = graph.input("x", DType::F32, &[1, 2, 4, 4]);
    let weights = Tensor::new(&[3, 2, 1, 1], &[0.5_f32; 6])?;
    let mut options = vulkan();
    options.set("miopen_conv_exhaustive_search", "1")?;
    let session = Session::new(load(graph.initializer("w", weights)), &options)?;
    assert_eq!(session.runtime().notes(), [""; 0]);
    Ok(())
}
