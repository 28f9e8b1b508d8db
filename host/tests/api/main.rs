//! The Rust API as a program meets it.

#![allow(unsafe_code, reason = "forks, exit handlers and a counting allocator")]

mod changing_files;
#[allow(dead_code, reason = "the driver's tests use the rest")]
#[path = "../gpu_driver/fixture.rs"]
mod fixture;
mod frames;
mod halves;
mod interrupts;
mod large_graphs;
mod lean;
mod loading;
mod memory;
mod model_options;
mod opsets;
mod options;
mod priority;
mod process;
mod running;
mod scale;
mod soak;
mod swapping;
#[cfg(target_arch = "x86_64")]
mod threads;
mod tuning;

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
};

use pumice::{DType, DeviceChoice, Model, Options, Result, Session, Shape, Tensor};
use pumice_core::onnx::{self, Dim, Graph, Node, write::write_model};

const WIDTH: usize = 64;

fn on_cpu() -> Options {
    Options::new().device(DeviceChoice::Cpu)
}

fn on_rocm() -> Options {
    Options::new().device(DeviceChoice::Rocm).threads(1)
}

/// The host's devices, and the GPU that `PUMICE_DEVICE` names, if any.
fn devices() -> impl Iterator<Item = String> {
    ["cpu".into(), "portable".into()].into_iter().chain(std::env::var("PUMICE_DEVICE"))
}

fn options_for(device: &str) -> Options {
    let mut options = Options::new();
    options.set("device", device).unwrap();
    options
}

/// Does `body` in a process with no other test in it, where it must print no error.
fn alone(body: impl FnOnce()) {
    let root = std::env::var_os("ROCM_PATH").unwrap_or_default();
    assert_eq!(fixture::isolated(Path::new(&root), &[], body).unwrap_or_default(), "");
}

/// As [`alone`], where the stand-in must see no misuse and no leak.
fn on_stand_in(body: impl FnOnce()) {
    fixture::on_stand_in(&[], |_| {
        body();
        Ok(())
    });
}

/// A new folder for the calling test, with some `folders` in it.
fn scratch(folders: &[&str]) -> PathBuf {
    let test = thread::current().name().unwrap().replace("::", "-");
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("api").join(test);
    let _ = fs::remove_dir_all(&root);
    fs::create_dir_all(&root).unwrap();
    folders.iter().for_each(|folder| fs::create_dir_all(root.join(folder)).unwrap());
    root
}

/// The process's memory that is resident and is no file's.
fn resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    resident.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// `y = x × w × w` for any number of rows, where `w` is `factor` times the identity.
fn scaling_file(factor: f32) -> Vec<u8> {
    let entry = |at: usize| if at.is_multiple_of(WIDTH + 1) { factor } else { 0.0 };
    let weights: Vec<_> = (0..WIDTH * WIDTH).map(entry).collect();
    let nodes =
        [Node::new("MatMul", &["x", "w"], &["h"]), Node::new("MatMul", &["h", "w"], &["y"])];
    let graph = Graph::new(nodes)
        .dynamic_input("x", DType::F32, [Dim::Named("rows"), Dim::Fixed(WIDTH)])
        .initializer("w", Tensor::new(&[WIDTH, WIDTH], &weights).unwrap())
        .output("y");
    write_model(&onnx::Model::new(17, graph))
}

/// Multiplies by four.
fn quadrupler() -> Model {
    Model::from_bytes(scaling_file(2.0)).unwrap()
}

fn shapes(rows: usize) -> [Shape; 1] {
    [Shape::new(&[rows, WIDTH]).unwrap()]
}

/// What `session` makes of `rows` rows filled with `value`, if it makes the same of each element.
fn apply(session: &Session, rows: usize, value: f32) -> Result<f32> {
    let input = vec![value; rows * WIDTH];
    let output = session.run([("x", pumice::view(&[rows, WIDTH], &input)?)])?["y"].to_vec::<f32>();
    assert!(output.len() == input.len() && output.iter().all(|&each| each == output[0]));
    Ok(output[0])
}
