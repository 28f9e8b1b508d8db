//! Whatever the GPU does to a session gives a typed error, and nothing hangs or is reused early.

use std::time::{Duration, Instant};

use pumice::{
    DType, DeviceChoice, ErrorKind, Options, Result, RunOptions, Runtime, Session, Tensor,
    deadline,
    gpu::driver::{Device, Stream},
};
use pumice_core::onnx::{Graph, Node};

use crate::{calls, fixture::*, models::*, rocm};

/// Loads a model, and runs it until its graphs are replayed.
fn load_and_run(options: &Options) -> Result<()> {
    let session = Session::new(detour(), options)?;
    (0..3).try_for_each(|seed| {
        let x = rows(3, seed);
        run(&session, &x).map(|y| assert!(is_detour_of(&x, &y), "{y:?}"))
    })
}

/// Has each call of `work` return `status` in turn, and gives how many failures were reported.
pub fn fail_each_call(status: i32, mut work: impl FnMut() -> Result<()>) -> usize {
    let mut reported = 0;
    for nth in 1.. {
        let before = count("*");
        inject(&format!("*:{nth}:{status}"));
        // What is not reported was recovered from, or was a failure to clean up.
        if let Err(error) = work() {
            let is_explained = error.kind() == ErrorKind::OutOfMemory
                || error.to_string().contains(&format!("{status})"));
            assert!(is_explained && error.kind() != ErrorKind::DeviceLost, "call {nth}: {error}");
            reported += 1;
        }
        assert_eq!(count("violations"), 0, "call {nth}");
        if count("*") - before < nth {
            break;
        }
    }
    inject("");
    work().unwrap();
    reported
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_failure_of_each_call_in_turn_is_reported_or_recovered_from() {
    // A lack of memory is mostly got over, by trying again with less held.
    for (status, least_reported) in [(999, 20), (2, 1)] {
        isolated(&installed("stand-in"), &[("STATUS", &status.to_string())], || {
            let plain = rocm(&[]);
            assert!(fail_each_call(status, || load_and_run(&plain)) >= least_reported);
            let stream =
                Stream::new(Runtime::new(&plain).unwrap().driver_device().unwrap()).unwrap();
            let elaborate = rocm(&[
                ("enable_hip_graph", "1"),
                ("do_copy_in_default_stream", "0"),
                ("user_compute_stream", &stream.raw().to_string()),
            ]);
            assert!(fail_each_call(status, || load_and_run(&elaborate)) >= least_reported);
        });
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_session_outlives_a_refused_launch_and_a_full_gpu() {
    on_stand_in(&[("STAND_IN_MEMORY", "3000000")], |_| {
        let (session, x) = (Session::new(spread(), &rocm(&[]))?, rows(2, 0));
        inject("hipModuleLaunchKernel:2:701");
        let words = ["Mul", "hipModuleLaunchKernel failed", "701"];
        assert_fails(run(&session, &x), ErrorKind::DeviceFailed, &words);
        assert_eq!(run(&session, &x)?, spread_of(&x));
        assert_fails(run(&session, &rows(100_000, 0)), ErrorKind::OutOfMemory, &["no more memory"]);
        assert_eq!(run(&session, &x)?, spread_of(&x));
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_runtime_outlives_a_failed_compile() {
    on_stand_in(&[("STAND_IN_FAULT", "hiprtcCompileProgram:1:6")], |_| {
        let (runtime, x) = (Runtime::new(&rocm(&[]))?, rows(2, 0));
        let words = ["HIPRTC_ERROR_COMPILATION"];
        assert_fails(runtime.prepare(spread()), ErrorKind::DeviceFailed, &words);
        assert_eq!(run(&runtime.prepare(spread())?, &x)?, spread_of(&x));
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn weights_that_do_not_fit_leave_no_memory_held() {
    on_stand_in(&[], |_| {
        let graph = Graph::new([Node::new("MatMul", &["x", "w"], &["y"])])
            .initializer("w", Tensor::new(&[512, 1024], &vec![1_f32; 512 * 1024])?)
            .input("x", DType::F32, &[1, 512]);
        let runtime = Runtime::new(&rocm(&[("mem_limit", "2MiB")]))?;
        assert_fails(runtime.prepare(load(graph.output("y"))), ErrorKind::OutOfMemory, &["limit"]);
        runtime.shrink();
        assert_eq!(runtime.budget().held(), 0);
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_step_that_may_not_fall_back_leaves_no_memory_held() {
    on_stand_in(&[], |_| {
        let runtime = Runtime::new(&rocm(&[]).cpu_fallback(false))?;
        assert_fails(runtime.prepare(detour()), ErrorKind::Unsupported, &[]);
        runtime.shrink();
        assert_eq!(runtime.budget().held(), 0);
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_lost_device_fails_every_later_run_and_never_moves_to_the_cpu() {
    isolated(&installed("stand-in"), &[], || {
        let (session, x) =
            (Runtime::new(&Options::new()).unwrap().prepare(spread()).unwrap(), rows(2, 0));
        run(&session, &x).unwrap();
        inject("hipStreamQuery:1:700");
        for _ in 0..3 {
            assert_fails(run(&session, &x), ErrorKind::DeviceLost, &["illegal memory access"]);
        }
        assert_fails(session.runtime().prepare(detour()), ErrorKind::DeviceLost, &["rocm:0"]);
    });
}

fn run_briefly(session: &Session, x: &[f32]) -> Result<()> {
    let interrupt = deadline(Instant::now() + Duration::from_millis(200));
    let options = RunOptions { interrupt: Some(&interrupt), ..RunOptions::default() };
    session.run_with([("x", pumice::view(&[x.len() / WIDTH, WIDTH], x)?)], options).map(drop)
}

fn recover(device: Device) {
    inject("");
    // The stand-in answers the first query of any work with "not ready".
    assert!((0..20).any(|_| !device.is_stalled()));
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn the_deadline_ends_a_wait_wherever_the_gpu_sticks() {
    on_stand_in(&[], |device| {
        let session = Session::new(detour(), &rocm(&[("enable_hip_graph", "1")]))?;
        let sticking_points = [
            ("hipMemcpyHtoDAsync:1", 100_000),
            ("hipModuleLaunchKernel:1", 2),
            ("hipModuleLaunchKernel:2", 3),
            ("hipMemcpyDtoHAsync:2", 4),
            ("hipGraphLaunch:1", 4),
        ];
        for (call, count) in sticking_points {
            inject(&format!("{call}:stall"));
            for _ in 0..2 {
                assert_fails(run_briefly(&session, &rows(count, 0)), ErrorKind::Deadline, &[]);
            }
            recover(device);
            assert!(is_detour_of(&rows(5, 1), &run(&session, &rows(5, 1))?));
        }
        // Nor does dropping the session wait, even after a stall in reading its outputs.
        inject("hipMemcpyDtoHAsync:2:stall");
        assert_fails(run_briefly(&session, &rows(5, 0)), ErrorKind::Deadline, &[]);
        drop(session);
        recover(device);
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn what_a_stuck_run_may_write_is_kept_until_its_work_ends() {
    on_stand_in(&[], |device| {
        let runtime = Runtime::new(&rocm(&[]))?;
        let (session, shared) = (runtime.prepare(spread())?, runtime.allocate_shared(16)?);
        let in_use = || runtime.arena_statistics().next().unwrap().1.bytes_in_use;
        inject("hipModuleLaunchKernel:1:stall");
        assert_fails(run_briefly(&session, &rows(64, 0)), ErrorKind::Deadline, &["still working"]);
        let held = in_use();
        assert!(held >= 2 * 1024);
        assert_fails(shared.as_slice(), ErrorKind::Deadline, &["rocm:0"]);

        let teardown = || {
            session.shrink();
            drop(session);
            Ok(())
        };
        assert_eq!(calls(["hipFree", "hipHostFree", "hipModuleUnload"], teardown), [0; 3]);
        assert_eq!(in_use(), held);
        recover(device);
        assert_eq!(in_use(), 0);
        shared.as_slice().map(drop)
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn with_the_real_runtime_and_no_gpu_rocm_fails_and_auto_says_why_it_took_the_cpu() {
    isolated(
        &installed("rocm"),
        &[("HIP_VISIBLE_DEVICES", "-1"), ("CUDA_VISIBLE_DEVICES", "")],
        || {
            let cause = "no ROCm-capable device is detected";
            assert_fails(Runtime::new(&rocm(&[])), ErrorKind::DeviceUnavailable, &[cause]);
            let (auto, x) = (Options::new().device(DeviceChoice::Auto), rows(2, 0));
            let session = Session::new(spread(), &auto).unwrap();
            assert_eq!(session.runtime().device(), "cpu");
            assert!(session.runtime().device_reason().contains(cause));
            assert_eq!(run(&session, &x).unwrap(), spread_of(&x));
        },
    );
}
