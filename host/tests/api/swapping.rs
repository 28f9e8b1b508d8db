//! Replacing a model while threads are running it.

use std::{
    fs,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use pumice::{DType, ErrorKind, Model, Result, Runtime, Tensor};
use pumice_core::onnx::{self, Graph, Node, write::write_model};

use crate::{alone, apply, on_cpu, resident_bytes, scaling_file, scratch, shapes};

const LIMIT: usize = 2 << 20;
const THREADS: usize = 3;
const ROWS: usize = 8;

fn too_large_file() -> Vec<u8> {
    let graph = Graph::new([Node::new("MatMul", &["x", "w"], &["y"])])
        .input("x", DType::F32, &[1, 1024])
        .initializer("w", Tensor::new(&[1024, LIMIT / 1024], &vec![1.0_f32; LIMIT]).unwrap())
        .output("y");
    write_model(&onnx::Model::new(17, graph))
}

#[test]
fn a_model_is_swapped_under_load_and_a_failed_load_leaves_the_old_one_serving() {
    let runtime = Runtime::new(&on_cpu().mem_limit(LIMIT)).unwrap();
    let load = |file: Vec<u8>| -> Result<_> {
        let session = runtime.prepare(Model::from_bytes(file)?)?;
        session.reserve(&shapes(ROWS), THREADS).map(|()| session)
    };
    let serving = Mutex::new(Some((load(scaling_file(1.0)).unwrap(), 1.0)));
    let answers = AtomicUsize::new(0);
    let client = || {
        let current = || serving.lock().unwrap().clone();
        while let Some((session, expected)) = current() {
            assert_eq!(apply(&session, ROWS, 1.0), Ok(expected));
            answers.fetch_add(1, Relaxed);
        }
    };
    let failures = [
        (scaling_file(1.0)[..1000].to_vec(), ErrorKind::InvalidModel),
        (too_large_file(), ErrorKind::OutOfMemory),
    ];
    thread::scope(|scope| {
        let clients = [(); THREADS].map(|()| scope.spawn(client));
        let await_answers = || {
            let goal = answers.load(Relaxed) + 2 * THREADS;
            while answers.load(Relaxed) < goal && !clients.iter().any(|it| it.is_finished()) {
                thread::yield_now();
            }
        };
        let swaps = || {
            // Together they would be over the limit, so each must go with its last run.
            for (factor, (file, kind)) in (2..200_u8).map(f32::from).zip(failures.iter().cycle()) {
                let new = (load(scaling_file(factor)).unwrap(), factor * factor);
                let _old = serving.lock().unwrap().replace(new);
                if factor < 10.0 {
                    assert_eq!(load(file.clone()).unwrap_err().kind(), *kind);
                    await_answers();
                }
            }
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(swaps));
        *serving.lock().unwrap() = None;
        outcome.unwrap();
    });
    runtime.shrink();
    assert_eq!(runtime.budget().held(), 0);
}

/// A chain of products, with a mebibyte of weights for each of its `layers`.
fn deep_file(layers: usize) -> Vec<u8> {
    let names: Vec<_> = (0..=layers).map(|at| [format!("x{at}"), format!("w{at}")]).collect();
    let product =
        |at: usize| Node::new("MatMul", &[&names[at][0], &names[at][1]], &[&names[at + 1][0]]);
    let mut graph = Graph::new((0..layers).map(product)).input("x0", DType::F32, &[1, 512]);
    for (at, [_, weights]) in names[..layers].iter().enumerate() {
        graph = graph
            .initializer(weights, Tensor::new(&[512, 512], &vec![at as f32; 1 << 18]).unwrap());
    }
    write_model(&onnx::Model::new(17, graph.output(&names[layers][0])))
}

#[test]
fn a_swap_leaves_little_resident_beyond_the_budget() {
    alone(|| {
        let path = scratch(&[]).join("deep.onnx");
        // On a thread with a heap of its own, which the loads do not reuse.
        thread::scope(|scope| _ = scope.spawn(|| fs::write(&path, deep_file(24)).unwrap()));
        let runtime = Runtime::new(&on_cpu().copy_weights(true)).unwrap();
        let at_start = resident_bytes();
        let excess = || resident_bytes().saturating_sub(at_start + runtime.budget().held()) >> 20;
        let mut serving = None;
        for _ in 0..4 {
            drop(serving.replace(runtime.open(&path).unwrap()));
            assert!(excess() < 8, "{} MiB", excess());
        }
        drop(serving);
        assert!(excess() < 8, "{} MiB", excess());
    });
}
