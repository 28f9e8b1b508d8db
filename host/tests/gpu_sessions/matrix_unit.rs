//! A matrix unit serves 8-bit and 16-bit products only if it is wanted, and passes its test.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use pumice::{Arch, DType, ErrorKind, Model, Options, Runtime, Session, Tensor};
use pumice_core::onnx::{self, Graph, Node, write::write_model};
use serde_json::Value;

use crate::{fixture::*, models::load, rocm};

const SIDE: usize = 32;

fn scratch(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// A product of `rows` with weights of one, and then the operator `last`.
fn product(rows: usize, last: &'static str) -> Graph<'static> {
    Graph::new([Node::new("MatMul", &["x", "w"], &["sums"]), Node::new(last, &["sums"], &["y"])])
        .initializer("w", Tensor::new(&[SIDE, SIDE], &[1f32; SIDE * SIDE]).unwrap())
        .input("x", DType::F32, &[rows, SIDE])
        .output("y")
}

/// A file whose largest output is `SIDE`, for an input of ones.
fn model(name: &str) -> PathBuf {
    let path = scratch(name);
    fs::write(&path, write_model(&onnx::Model::new(17, product(1, "Identity")))).unwrap();
    path
}

fn pumice(target: &str, is_faulty: bool) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pumice"));
    command.env("ROCM_PATH", installed("stand-in/bare"));
    command.envs([("STAND_IN_TARGET", target), ("STAND_IN_OPTIMIZE", "0")]);
    command.envs(is_faulty.then_some(("STAND_IN_WRONG_PRODUCTS", "1")));
    command
}

/// Runs in f16 and checks the answer. Gives whether the unit was used, and the warnings.
fn run(mut command: Command, model: &Path, options: &[&str]) -> (bool, String) {
    command.arg("run").arg(model).args(["--device", "rocm", "--fill-mode", "ones", "--json"]);
    command.args(["--profile", "--print-top", "1", "--option", "fp16_enable=1"]);
    command.args(options.iter().flat_map(|option| ["--option", option]));
    let output = command.output().unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{warnings}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["top"][0]["value"], SIDE as f64, "{report}");
    (report["profile"].to_string().contains(" matrix"), warnings)
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn plain_kernels_serve_with_a_warning_where_a_unit_computes_wrongly() {
    let model = model("guarded.onnx");
    for (target, unit) in [("gfx1103", "WMMA"), ("gfx1035", "dot2"), ("gfx90c", "mixed f16")] {
        let (is_used, warnings) = run(pumice(target, false), &model, &[]);
        assert!(is_used && !warnings.contains("plain kernels"), "{warnings}");
        let (is_used, warnings) = run(pumice(target, true), &model, &[]);
        assert!(!is_used && warnings.contains(&format!("in place of {unit}")), "{warnings}");
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn the_test_notices_sums_in_the_wrong_lanes() {
    let model = model("shuffled.onnx");
    for target in ["gfx1103", "gfx1201"] {
        let mut command = pumice(target, false);
        command.env("STAND_IN_WRONG_LANES", "1");
        let (is_used, warnings) = run(command, &model, &[]);
        assert!(!is_used && warnings.contains("in place of WMMA"), "{warnings}");
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn the_targets_that_apus_are_overridden_to_have_their_units() {
    let model = model("overridden.onnx");
    for target in ["gfx900", "gfx1030", "gfx1100"] {
        let (is_used, warnings) = run(pumice(target, false), &model, &[]);
        assert!(is_used && !warnings.contains("plain kernels"), "{target}: {warnings}");
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn an_option_leaves_the_unit_unused_silently_and_an_unknown_chip_with_a_warning() {
    let model = model("unused.onnx");
    let (is_used, warnings) = run(pumice("gfx1103", true), &model, &["matrix_unit=0"]);
    assert!(!is_used && !warnings.contains("plain kernels"), "{warnings}");
    let (is_used, warnings) = run(pumice("gfx1250", true), &model, &[]);
    assert!(!is_used && warnings.contains("knows no matrix unit of gfx1250"), "{warnings}");
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_product_that_is_only_rounded_writes_halves_itself() {
    let ones = Tensor::from_scalars(DType::F16, &[SIDE, SIDE], [1.into(); SIDE * SIDE]).unwrap();
    let graph = Graph::new([Node::new("MatMul", &["x", "w"], &["y"])]).initializer("w", ones);
    let (graph, path) =
        (graph.input("x", DType::F16, &[1, SIDE]).output("y"), scratch("half.onnx"));
    fs::write(&path, write_model(&onnx::Model::new(17, graph))).unwrap();
    let mut command = pumice("gfx1103", false);
    command.arg("run").arg(path).args(["--device", "rocm", "--fill-mode", "ones", "--profile"]);
    let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(printed.contains("matmul (") && !printed.contains("(map)"), "{printed}");
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_file_of_halves_is_compiled_for_a_target_as_its_gpu_would_prepare_it() {
    on_stand_in(&[("STAND_IN_OPTIMIZE", "0")], |device| {
        let ones = Tensor::from_scalars(DType::F16, &[SIDE, SIDE], [1.into(); SIDE * SIDE])?;
        let graph = Graph::new([Node::new("MatMul", &["x", "w"], &["y"])])
            .initializer("w", ones.clone())
            .input("x", DType::F16, &[SIDE, SIDE])
            .output("y");
        let arch = Arch::Gpu(device.properties().target.clone());
        let file = load(graph).compile(&[arch], &Options::new())?.to_bytes();
        let session = Session::new(Model::from_bytes(file)?, &rocm(&[]).recompile(false))?;
        assert_eq!(session.run([("x", &ones)])?["y"].to_vec::<f32>(), [SIDE as f32; SIDE * SIDE]);
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_compiled_model_carries_the_test() {
    let (model, compiled) = (model("carried.onnx"), scratch("carried.pumice"));
    for (option, is_expected) in [("matrix_unit=1", true), ("matrix_unit=0", false)] {
        let mut compile = pumice("none", false);
        compile.arg("compile").arg(&model).arg("-o").arg(&compiled).args(["--arch", "gfx1103"]);
        let output = compile.args(["--option", "fp16_enable=1", "--option", option]).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        let options = ["recompile=0", option];
        assert_eq!(run(pumice("gfx1103", false), &compiled, &options).0, is_expected);
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_saved_model_carries_the_test_although_an_earlier_model_ran_it_and_failed() {
    for wrong in ["", "1"] {
        on_stand_in(&[("STAND_IN_WRONG_PRODUCTS", wrong), ("STAND_IN_OPTIMIZE", "0")], |_| {
            let (saved, options) = (scratch("after-failure.pumice"), rocm(&[]).fp16(true));
            let _ = fs::remove_file(&saved);
            let runtime = Runtime::new(&options.clone().cpu_fallback(false).save_compiled(&saved))?;
            // Its seed can only come from the CPU.
            let refused = runtime.prepare(load(product(SIDE, "Multinomial")));
            assert_fails(refused, ErrorKind::Unsupported, &["Multinomial"]);
            runtime.prepare(load(product(1, "Identity")))?;

            let session = Session::open(&saved, &options.recompile(false))?;
            let outputs = session.run([("x", pumice::view(&[1, SIDE], &[1f32; SIDE])?)])?;
            assert_eq!(outputs["y"].to_vec::<f32>(), [SIDE as f32; SIDE]);
            assert_eq!(session.runtime().notes().is_empty(), wrong.is_empty());
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn the_test_does_not_take_from_the_predicted_peak() {
    let model = model("limited.onnx");
    let mut inspect = pumice("gfx1103", false);
    inspect.arg("inspect").arg(&model).args(["--device=rocm", "--json", "--option=fp16_enable=1"]);
    let report: Value = serde_json::from_slice(&inspect.output().unwrap().stdout).unwrap();
    let limit = format!("mem_limit={}", report["peak_bytes"]);
    assert!(run(pumice("gfx1103", false), &model, &[&limit]).0);
}
