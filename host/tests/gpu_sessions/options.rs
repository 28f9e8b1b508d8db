//! Each option of a GPU has its effect.

use std::{
    ffi::c_void,
    ptr,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use pumice::{
    DType, ErrorKind, Options, Purpose, Runtime, Session, Tensor,
    gpu::driver::{Allocation, Device, MemoryKind, Platform, Stream},
};
use pumice_core::onnx::{Dim, Graph, Node};

use crate::{calls, fixture::*, models::*, rocm};

const LAUNCH: &str = "hipModuleLaunchKernel";
const COPIES: [&str; 3] = ["hipMemcpyHtoDAsync", "hipMemcpyDtoDAsync", "hipMemcpyDtoHAsync"];

fn check(session: &Session, count: usize, seed: usize) -> pumice::Result<()> {
    let x = rows(count, seed);
    run(session, &x).map(|y| assert_eq!(y, spread_of(&x)))
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn two_gpus_run_at_once_and_refuse_each_others_buffers() {
    on_stand_in(&[("STAND_IN_TARGET", "gfx1103,gfx90c")], |_| {
        let first = Session::new(spread(), &rocm(&[]))?;
        let second = Session::new(spread(), &rocm(&[("device_id", "1")]))?;
        assert_eq!(second.runtime().device(), "rocm:1");
        assert!(second.runtime().device_reason().contains("gfx90c"));
        thread::scope(|scope| {
            for (seed, session) in [&first, &second, &first, &second].into_iter().enumerate() {
                scope.spawn(move || (1..5).for_each(|count| check(session, count, seed).unwrap()));
            }
        });

        let (mut ours, mut theirs) =
            (first.runtime().allocate(16)?, upload(second.runtime(), &rows(1, 0))?);
        let words = ["is in the memory of rocm:1, but the model runs on rocm:0"];
        let context = &mut first.context();
        assert_fails(run_bound(context, &theirs, &mut ours), ErrorKind::BadInput, &words);
        assert_fails(run_bound(context, &ours, &mut theirs), ErrorKind::BadInput, &words);
        // SAFETY: the result is not used.
        let imported = unsafe { first.runtime().import(theirs.address(), 16) };
        assert_fails(imported, ErrorKind::BadInput, &["memory of GPU 1"]);
        let absent = Runtime::new(&rocm(&[("device_id", "2")]));
        assert_fails(absent, ErrorKind::DeviceUnavailable, &["the last GPU is rocm:1"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn the_limit_covers_device_and_pinned_memory() {
    on_stand_in(&[], |device| {
        let free = device.free_memory()?;
        let session = Session::new(spread(), &rocm(&[("gpu_mem_limit", "2MiB")]))?;
        check(&session, 10_000, 0)?;
        let (budget, taken) = (session.runtime().budget(), free - device.free_memory()?);
        assert!(budget.in_use(Purpose::Workspace) > 1 << 20);
        assert_eq!(budget.held(), taken + budget.in_use(Purpose::Workspace));
        assert_fails(check(&session, 40_000, 0), ErrorKind::OutOfMemory, &["memory limit"]);
        assert!(budget.peak() <= 2 << 20);
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn the_extend_strategy_sets_what_the_driver_is_asked_for() {
    on_stand_in(&[], |device| {
        let taken = |strategy| {
            let free = device.free_memory()?;
            let session = Session::new(spread(), &rocm(&[("arena_extend_strategy", strategy)]))?;
            check(&session, 320, 0)?;
            device.free_memory().map(|left| free - left)
        };
        assert_eq!(taken("kSameAsRequested")?, 5120 + 5120 + 1280);
        assert_eq!(taken("kNextPowerOfTwo")?, 8192 + 8192 + 2048);
        Ok(())
    });
}

static LENT: Mutex<Vec<Allocation>> = Mutex::new(Vec::new());
static EMPTIED: AtomicUsize = AtomicUsize::new(0);

extern "C" fn lend(bytes: usize) -> *mut c_void {
    if bytes > 1 << 16 {
        return ptr::null_mut();
    }
    let region = Device::open(Platform::Rocm, 0).unwrap().allocate(MemoryKind::Device, bytes);
    let mut lent = LENT.lock().unwrap();
    lent.push(region.unwrap());
    ptr::without_provenance_mut(lent.last().unwrap().address().0)
}

extern "C" fn lend_unaligned(bytes: usize) -> *mut c_void {
    lend(bytes + 8).wrapping_byte_add(8)
}

extern "C" fn take_back(start: *mut c_void) {
    let mut lent = LENT.lock().unwrap();
    let position = lent.iter().position(|region| region.address().0 == start.addr() & !8);
    lent.remove(position.unwrap());
}

extern "C" fn empty_cache() {
    EMPTIED.fetch_add(1, SeqCst);
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn the_callers_allocator_gives_all_device_memory_and_gets_it_back() {
    on_stand_in(&[], |_| {
        let address = |function: *const ()| function.expose_provenance().to_string();
        let with = |allocate| {
            let options = rocm(&[
                ("gpu_external_alloc", &address(allocate)),
                ("gpu_external_free", &address(take_back as _)),
                ("gpu_external_empty_cache", &address(empty_cache as _)),
            ]);
            Session::new(spread(), &options)
        };
        let session = with(lend as _)?;
        assert_eq!(calls(["hipMalloc"], || check(&session, 100, 0)), [3]);
        assert_eq!((LENT.lock().unwrap().len(), EMPTIED.load(SeqCst)), (3, 0));
        session.shrink();
        assert_eq!((LENT.lock().unwrap().len(), EMPTIED.load(SeqCst)), (0, 1));
        assert_fails(check(&session, 10_000, 0), ErrorKind::OutOfMemory, &["no more memory"]);
        check(&session, 100, 1)?;

        let words = ["gpu_external_alloc", "multiple of 256"];
        assert_fails(check(&with(lend_unaligned as _)?, 1, 0), ErrorKind::BadOption, &words);
        let half = Runtime::new(&rocm(&[("gpu_external_alloc", &address(lend as _))]));
        assert_fails(half, ErrorKind::BadOption, &["gpu_external_free"]);
        Ok(())
    });
}

#[test]
fn an_address_is_not_taken_from_mere_text() {
    for key in ["user_compute_stream", "gpu_external_alloc", "migraphx_external_free"] {
        assert_fails(Options::new().set(key, "4096"), ErrorKind::BadOption, &[key, "address"]);
        Options::new().set(key, "0").unwrap();
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn an_asynchronous_run_waits_for_nothing_and_lands_on_the_callers_stream() {
    on_stand_in(&[], |device| {
        // SAFETY: zero is the default stream.
        for stream in [Stream::new(device)?, unsafe { Stream::borrowed(device, 0) }] {
            let raw = &stream.raw().to_string();
            let options = rocm(&[("has_user_compute_stream", "1"), ("user_compute_stream", raw)]);
            let streams = calls(["hipStreamCreateWithFlags", "hipStreamDestroy"], || {
                let session = Session::new(spread(), &options)?;
                let (x, mut context) = (rows(4, 0), session.context());
                let input = upload(session.runtime(), &x)?;
                let mut output = session.runtime().allocate_shared(input.len())?;
                // SAFETY: the buffers outlive the wait; the stand-in writes only within a call.
                let enqueued = || unsafe { enqueue(&mut context, &input, &mut output) };
                assert_eq!(calls(["hipStreamQuery", "hipEventQuery"], enqueued), [0, 0]);
                assert_eq!(output.as_slice()?, [0; 64]);
                stream.synchronize(&Default::default())?;
                assert_eq!(bytemuck::cast_slice::<_, f32>(output.as_slice()?), spread_of(&x));
                Ok(())
            });
            assert_eq!(streams, [0, 0]);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn copies_get_a_stream_of_their_own_ordered_by_events() {
    on_stand_in(&[], |_| {
        for (in_default, expected) in [("1", [1, 0]), ("0", [2, 4])] {
            let options = rocm(&[("do_copy_in_default_stream", in_default)]);
            let session = Session::new(spread(), &options)?;
            let names = ["hipStreamCreateWithFlags", "hipStreamWaitEvent"];
            assert_eq!(calls(names, || check(&session, 5, 0)), expected);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn each_segment_is_captured_once_for_the_same_buffers_unless_graphs_are_off() {
    on_stand_in(&[], |_| {
        let by_default = [[2, 0, 0], [2, 2, 2], [0, 0, 2], [0, 0, 2]];
        let off = rocm(&[("enable_hip_graph", "0")]);
        for (options, expected) in [(rocm(&[]), by_default), (off, [[2, 0, 0]; 4])] {
            let session = Session::new(detour(), &options)?;
            let (runtime, mut context) = (session.runtime(), session.context());
            let (mut input, mut output) = (upload(runtime, &rows(6, 0))?, runtime.allocate(24)?);
            for (seed, expected) in expected.into_iter().enumerate() {
                let x = rows(6, seed);
                input.write(bytemuck::cast_slice(&x))?;
                let names = [LAUNCH, "hipStreamBeginCapture", "hipGraphLaunch"];
                assert_eq!(calls(names, || run_bound(&mut context, &input, &mut output)), expected);
                assert!(is_detour_of(&x, &download(&output)?));
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn auto_leaves_small_and_stepwise_models_to_the_cpu() {
    let zeros = |sizes: &[usize]| Tensor::new(sizes, &vec![0_f32; sizes.iter().product()]).unwrap();
    let product = |size| {
        let graph = Graph::new([Node::new("MatMul", &["x", "w"], &["y"])]).output("y");
        load(graph.input("x", DType::F32, &[size; 2]).initializer("w", zeros(&[size; 2])))
    };
    let lstm = |batch, hidden: usize| {
        let node = Node::new("LSTM", &["x", "w", "r"], &["y"]).with("hidden_size", hidden as i64);
        let sizes = [Dim::Named("steps"), Dim::Fixed(batch), Dim::Fixed(8)];
        let graph = Graph::new([node]).dynamic_input("x", DType::F32, sizes).output("y");
        let [w, r] = [8, hidden].map(|size| zeros(&[1, 4 * hidden, size]));
        load(graph.initializer("w", w).initializer("r", r))
    };
    on_stand_in(&[], |_| {
        let auto = Options::new();
        let cases = [
            (product(32), &auto, "cpu"),
            (product(512), &auto, "rocm:0"),
            (lstm(1, 64), &auto, "cpu"),
            (lstm(32, 256), &auto, "rocm:0"),
            (product(32), &auto.clone().cpu_fallback(false), "rocm:0"),
        ];
        for (at, (model, options, device)) in cases.into_iter().enumerate() {
            assert_eq!(Session::new(model, options)?.runtime().device(), device, "case {at}");
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn shared_buffers_are_copied_only_on_a_discrete_gpu() {
    let gpus = [
        (("STAND_IN_RELEASE", "5.7"), "gfx1103", [0, 0, 0]),
        (("HSA_OVERRIDE_GFX_VERSION", "11.0.0"), "gfx1100", [0, 0, 0]),
        (("HSA_OVERRIDE_GFX_VERSION", ""), "gfx1100", [0, 2, 0]),
    ];
    for (setting, target, copies) in gpus {
        on_stand_in(&[setting, ("STAND_IN_TARGET", target)], |_| {
            let (session, x) = (Session::new(spread(), &rocm(&[]))?, rows(4, 0));
            let shared = || session.runtime().allocate_shared(64);
            let (mut input, mut output, mut context) = (shared()?, shared()?, session.context());
            input.as_mut_slice()?.copy_from_slice(bytemuck::cast_slice(&x));
            assert_eq!(calls(COPIES, || run_bound(&mut context, &input, &mut output)), copies);
            assert_eq!(bytemuck::cast_slice::<_, f32>(output.as_slice()?), spread_of(&x));
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn reading_and_writing_buffers_keeps_one_stream_until_its_memory_is_wanted() {
    on_stand_in(&[], |_| {
        let options = rocm(&[("enable_hip_graph", "1"), ("mem_limit", "1536KiB")]);
        let (runtime, x) = (Runtime::new(&options)?, rows(4, 0));
        let round_trip = || download(&upload(&runtime, &x)?).map(|y| assert_eq!(y, x));
        let names = ["hipStreamCreateWithFlags", "hipHostMalloc", "hipHostFree"];
        assert_eq!(calls(names, || (0..3).try_for_each(|_| round_trip())), [1, 1, 0]);
        // The limit has room for only one queue's pinned memory.
        check(&runtime.prepare(spread())?, 4, 0)?;
        round_trip()?;
        runtime.shrink();
        assert_eq!(runtime.budget().held(), 0);
        Ok(())
    });
}
