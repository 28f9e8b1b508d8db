//! Models of one runtime that have different options.

use std::{fs, sync::Arc};

use pumice::{Budget, ErrorKind, Model, Options, Runtime, Session};

use crate::{apply, fixture::assert_fails, on_cpu, scaling_file, scratch};

const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/demo/model.onnx");

fn options(settings: &str) -> Options {
    let mut options = Options::new();
    for (key, value) in settings.split_whitespace().map(|it| it.split_once('=').unwrap()) {
        options.set(key, value).unwrap();
    }
    options
}

/// Its weights are whole only in `f32`.
fn scaler() -> Model {
    Model::from_bytes(scaling_file(1.2345)).unwrap()
}

fn outcome(session: pumice::Result<Session>) -> (f32, Option<String>) {
    let session = session.unwrap();
    (apply(&session, 1, 1.0).unwrap(), session.precision().map(String::from))
}

#[test]
fn a_models_options_lie_over_the_runtimes_and_those_over_a_compiled_files() {
    // What is compiled in, the runtime's, the model's, and what they come to.
    let cases = [
        ("", "", "bf16_enable=1", "bf16_enable=1"),
        ("", "bf16_enable=1", "", "bf16_enable=1"),
        ("", "bf16_enable=1 keep_f32=Absent", "bf16_enable=0", ""),
        ("", "fp16_enable=1", "bf16_enable=1", "bf16_enable=1"),
        ("", "bf16_enable=1", "keep_f32=MatMul", "bf16_enable=1 keep_f32=MatMul"),
        ("bf16_enable=1", "", "optimize=0", "bf16_enable=1"),
        ("bf16_enable=1", "fp16_enable=1", "optimize=0", "fp16_enable=1"),
        ("bf16_enable=1", "keep_f32=MatMul", "optimize=0", "bf16_enable=1 keep_f32=MatMul"),
        ("bf16_enable=1", "bf16_enable=0", "bf16_enable=1", "bf16_enable=1"),
    ];
    let alone =
        |settings| outcome(Session::new(scaler(), &options(&format!("device=cpu {settings}"))));
    assert_ne!(alone("").0, alone("bf16_enable=1").0);
    for (kept, shared, own, meant) in cases {
        let file =
            scaler().compile(&[], &options(&format!("device=cpu {kept}"))).unwrap().to_bytes();
        let runtime = Runtime::new(&options(&format!("device=cpu {shared}"))).unwrap();
        let session =
            runtime.with_options(&options(own)).unwrap().prepare(Model::from_bytes(file).unwrap());
        assert_eq!(outcome(session), alone(meant), "{own} over {shared} over {kept}");
    }
}

#[test]
fn models_that_differ_share_one_budget_and_leave_the_runtime_as_it_was() {
    let runtime = Runtime::new(&on_cpu().mem_limit(8 << 20)).unwrap();
    let half = runtime.with_options(&Options::new().bf16(true)).unwrap().prepare(scaler()).unwrap();
    assert!(Arc::ptr_eq(half.runtime().budget(), runtime.budget()));
    assert!(half.precision().is_some() && runtime.prepare(scaler()).unwrap().precision().is_none());
    // A handle that only shares the devices takes none of its options.
    let plain = half.runtime().share(&on_cpu().mem_limit(8 << 20)).unwrap();
    assert!(Arc::ptr_eq(plain.budget(), runtime.budget()) && plain.precision().is_none());
    assert_fails(runtime.share(&on_cpu()), ErrorKind::BadOption, &["`mem_limit`"]);
}

#[test]
fn each_model_has_its_own_camera_or_none() {
    let runtime = Runtime::new(&options("device=cpu frame_format=bgr")).unwrap();
    let inputs = |own| {
        let session = runtime.with_options(&options(own)).unwrap().open(DEMO).unwrap();
        session.signature().inputs.iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    let plain = Model::open(DEMO).unwrap().signature().inputs[0].to_string();
    assert_eq!(inputs("frame_format=off"), [plain]);
    assert_eq!((inputs("").len(), inputs("frame_mean=0.5")), (2, inputs("")));
    assert_ne!(inputs("frame_format=nv12_bt709"), inputs(""));
}

#[test]
fn a_runtimes_key_with_another_value_is_refused_by_name() {
    let runtime = Runtime::new(&on_cpu().threads(2).mem_limit(8 << 20)).unwrap();
    for (own, key) in [
        ("intra_op_num_threads=1", "`threads`"),
        ("mem_limit=none", "`mem_limit`"),
        ("device=portable", "`device`"),
    ] {
        assert_fails(runtime.with_options(&options(own)), ErrorKind::BadOption, &[key, "runtime"]);
    }
    let own_budget = Options::new().budget(Budget::new(None));
    assert_fails(runtime.with_options(&own_budget), ErrorKind::BadOption, &["`budget`"]);
    let toolchain = pumice::gpu::Toolchain { helper: Some("pumice".into()), progress: None };
    let own_toolchain = Options::new().toolchain(toolchain);
    assert_fails(runtime.with_options(&own_toolchain), ErrorKind::BadOption, &["`toolchain`"]);
    runtime.with_options(&options("threads=2 gpu_mem_limit=8MiB enable_hip_graph=1")).unwrap();
}

#[test]
fn a_calibration_table_that_cannot_be_read_fails_the_load_and_the_compiling() {
    let table = scratch(&[]).join("table.json");
    fs::write(&table, "{\"x\": ").unwrap();
    let options = on_cpu().int8(table);
    for error in [
        Session::new(scaler(), &options).unwrap_err(),
        scaler().compile(&[], &options).unwrap_err(),
    ] {
        assert!(error.to_string().contains("table.json"), "{error}");
    }
}

#[test]
fn a_model_without_cpu_fallback_fares_on_a_shared_runtime_as_on_its_own() {
    let strict = Options::new().cpu_fallback(false);
    let shared = Runtime::new(&Options::new()).unwrap().with_options(&strict);
    let [shared, own] = [shared, Runtime::new(&strict)].map(|it| it.err().map(|why| why.kind()));
    assert_eq!(shared, own);
}
