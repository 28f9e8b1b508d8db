//! The string keys.

use std::time::Duration;

use pumice::{Budget, DeviceChoice, ErrorKind, ExtendStrategy, Options, Result, Runtime, Shape};

use crate::{fixture::assert_fails, on_cpu};

fn with(key: &str, value: &str) -> Result<Options> {
    let mut options = Options::new();
    options.set(key, value).map(|()| options)
}

#[test]
fn each_key_does_what_its_builder_does() {
    let (new, exact) = (Options::new, ExtendStrategy::SameAsRequested);
    let shape = |sizes: &[usize]| Shape::new(sizes).unwrap();
    let cases = [
        ("device", "ROCm:2", new().device(DeviceChoice::Rocm).device_id(2)),
        ("device_id", " 1 ", new().device_id(1)),
        ("threads", "3", new().threads(3)),
        ("cpu_isa", "avx2", new().cpu_isa(pumice::cpu::Isa::Avx2)),
        ("cpu_fallback", "False", new().cpu_fallback(false)),
        ("session.disable_cpu_ep_fallback", "1", new().cpu_fallback(false)),
        ("enable_hip_graph", "FALSE", new().hip_graph(false)),
        ("optimize", "0", new().optimize(false)),
        ("gpu_mem_limit", "2GiB", new().mem_limit(2 << 30)),
        ("migraphx_mem_limit", &usize::MAX.to_string(), new()),
        ("arena_extend_strategy", "kSameAsRequested", new().extend_strategy(exact)),
        ("migraphx_arena_extend_strategy", "1", new().extend_strategy(exact)),
        ("copy_weights", "false", new().copy_weights(false)),
        ("allow_newer_opsets", "1", new().allow_newer_opsets(true)),
        ("weights_as_inputs", "w, b", new().weight_as_input("w").weight_as_input("b")),
        ("external_data_dir", "weights", new().external_data_dir("weights")),
        ("tunable_op_enable", "true", new().use_tuning_results(true)),
        ("tunable_op_tuning_enable", "1", new().tune(true)),
        ("migraphx_exhaustive_tune", "1", new().tune_exhaustively(true)),
        (
            "tunable_op_max_tuning_duration_ms",
            "2",
            new().tuning_time_limit(Duration::from_micros(1500)),
        ),
        ("tunable_op_max_tuning_duration_ms", "-1", new().tuning_time_limit(Duration::ZERO)),
        ("tuning_results_path", "results.json", new().tuning_results_path("results.json")),
        ("tuning_shapes", "a=1x2", new().tuning_shape("a", shape(&[1, 2]))),
        ("reserve_runs", "2", new().reserve_runs(2)),
        (
            "reserve_shapes",
            "a:0=1x2, b=scalar",
            new().reserve_shape("a:0", shape(&[1, 2])).reserve_shape("b", shape(&[])),
        ),
    ];
    for (key, value, built) in cases {
        assert_eq!(format!("{:?}", with(key, value).unwrap()), format!("{built:?}"), "{key}");
    }
}

#[test]
fn sizes_take_units_and_refuse_nonsense() {
    let limit = |text| with("mem_limit", text).map(|options| options.limit());
    assert_eq!(limit("512MiB"), Ok(Some(512 << 20)));
    assert_eq!(limit("1.5 gib"), Ok(Some(3 << 29)));
    assert_eq!(limit("20MB"), Ok(Some(20_000_000)));
    assert_eq!(limit("SIZE_MAX"), Ok(None));
    for text in ["", "-1", "MiB", "1.000", "1,5GiB", "3 parsecs", "99999999999TiB"] {
        assert_eq!(limit(text).unwrap_err().kind(), ErrorKind::BadOption, "{text}");
    }
}

#[test]
fn numbers_beyond_their_range_are_refused_with_the_reason() {
    let most = usize::MAX.to_string();
    let cases = [
        ("reserve_runs", "1025", "at most 1024 runs"),
        ("reserve_shapes", &format!("x={most}x2"), "too large"),
        ("tuning_shapes", &format!("x={most}x2"), "too large"),
        ("max_nesting", &most, "the stack has room for"),
        ("device_id", &format!("{most}0"), "too large"),
        ("cpu_affinity", &format!("0-{most}"), "below 1024"),
    ];
    for (key, value, reason) in cases {
        assert_fails(with(key, value), ErrorKind::BadOption, &[key, reason]);
    }
    for options in [on_cpu().reserve_runs(usize::MAX), on_cpu().threads(usize::MAX)] {
        assert_fails(Runtime::new(&options), ErrorKind::BadOption, &["1024"]);
    }
}

#[test]
fn an_unknown_key_names_the_nearest() {
    let slips = [
        ("memory_limit", "mem_limit"),
        ("GPU_MEM_LIMIT", "gpu_mem_limit"),
        ("fp16", "fp16_enable"),
        ("enable_cuda_graph", "enable_hip_graph"),
        ("optimise", "optimize"),
    ];
    for (slip, meant) in slips {
        let message = with(slip, "1").unwrap_err().to_string();
        assert!(message.ends_with(&format!("the nearest is `{meant}`")), "{message}");
    }
}

#[test]
fn a_limit_beside_a_shared_budget_is_refused() {
    let options = Options::new().mem_limit(1 << 20).budget(Budget::new(None));
    assert_eq!(Runtime::new(&options).unwrap_err().kind(), ErrorKind::BadOption);
}

#[test]
fn the_manual_has_every_key() {
    let manual = include_str!("../../../docs/options.md");
    let missing: Vec<_> =
        Options::keys().filter(|key| !manual.contains(&format!("`{key}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
