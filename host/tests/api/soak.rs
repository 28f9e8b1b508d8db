//! Nothing builds up in a process that goes on running and loading models. `.ci/soak` runs these.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use pumice::{Options, Runtime, Session};

use crate::{
    alone, apply, on_cpu, on_rocm, on_stand_in, quadrupler, scaling_file, scratch, shapes,
};

const THREADS: usize = 4;
/// The work is done in this many rounds, of which the first warms up.
const ROUNDS: usize = 10;
/// Enough rows for the kernels to use their pool.
const MOST_ROWS: usize = 256;

/// Counts live bytes. The C library's own count includes its caches, which would hide a slow leak.
struct Counting(AtomicUsize);

#[global_allocator]
static HEAP: Counting = Counting(AtomicUsize::new(0));

// SAFETY: the system's allocator does the work. Zeroing and growing come through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

/// What the process holds.
#[derive(Debug)]
struct Holdings {
    heap: usize,
    resident: usize,
    descriptors: usize,
    threads: usize,
}

impl Holdings {
    fn now() -> Self {
        let heap = HEAP.0.load(Relaxed);
        let entries = |folder| fs::read_dir(folder).unwrap().count();
        Self {
            heap,
            resident: crate::resident_bytes(),
            descriptors: entries("/proc/self/fd"),
            threads: entries("/proc/self/task"),
        }
    }

    fn is_within(&self, earlier: &Self, heap_slack: usize) -> bool {
        self.heap <= earlier.heap + heap_slack
            && self.resident <= earlier.resident + (2 << 20)
            && self.descriptors <= earlier.descriptors
            && self.threads <= earlier.threads
    }
}

/// Does each `round`, and checks that all but the first leave nothing behind.
fn assert_flat(heap_slack: usize, mut round: impl FnMut(usize)) {
    round(0);
    let warm = Holdings::now();
    (1..ROUNDS).for_each(round);
    // A thread that has been joined takes a moment to go.
    let deadline = Instant::now() + Duration::from_secs(5);
    while !Holdings::now().is_within(&warm, heap_slack) {
        assert!(Instant::now() < deadline, "{warm:?} grew to {:?}", Holdings::now());
        thread::sleep(Duration::from_millis(10));
    }
}

/// One run in sixteen draws on more shapes than there are cached plans.
fn keep_running(options: &Options, runs: usize) {
    let session = &Session::new(quadrupler(), options).unwrap();
    let work = |seed: usize| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for run in 0..runs / ROUNDS / THREADS {
            let rows = match run {
                _ if run.is_multiple_of(1024) => MOST_ROWS,
                _ if run.is_multiple_of(16) => random.usize(1..=64),
                _ => random.usize(1..=4),
            };
            let value = f32::from(random.u8(..));
            assert_eq!(apply(session, rows, value), Ok(4.0 * value));
        }
    };
    (1..=64).for_each(|rows| assert_eq!(apply(session, rows, 1.0), Ok(4.0)));
    // Which plans are cached, and how many contexts are kept, depends on how the threads meet.
    assert_flat(8 << 10, |round| {
        thread::scope(|scope| {
            (0..THREADS).for_each(|id| drop(scope.spawn(move || work(round * THREADS + id))));
        });
        session.shrink();
    });
    let needed = session.predict(&shapes(MOST_ROWS)).unwrap().unwrap().peak(THREADS);
    assert!(session.runtime().budget().peak() <= 2 * needed);
}

/// Each cycle has a runtime of its own, one that lasts, and a load that fails.
fn keep_loading(options: &Options, cycles: usize) {
    let [whole, cut] = ["whole.onnx", "cut.onnx"].map(|name| scratch(&[]).join(name));
    fs::write(&whole, scaling_file(2.0)).unwrap();
    fs::write(&cut, &scaling_file(2.0)[..1000]).unwrap();
    let lasting = Runtime::new(&options.clone().threads(3)).unwrap();
    // The slack is for the test harness's own thread.
    assert_flat(1 << 10, |_| {
        for cycle in 0..cycles / ROUNDS {
            for session in [Session::open(&whole, options), lasting.open(&whole)] {
                assert_eq!(apply(&session.unwrap(), 1 + cycle % 8, 1.0), Ok(4.0));
            }
            assert!(lasting.open(&cut).is_err());
        }
        lasting.shrink();
        assert_eq!(lasting.budget().held(), 0);
    });
}

#[test]
#[ignore = "is long"]
fn a_million_runs_leave_nothing_behind() {
    alone(|| keep_running(&on_cpu().threads(2), 1_000_000));
}

#[test]
#[ignore = "is long"]
fn a_thousand_loads_leave_nothing_behind() {
    alone(|| keep_loading(&on_cpu().threads(2), 1000));
}

#[test]
#[ignore = "needs the stand-in"]
fn runs_leave_nothing_behind_on_a_gpu() {
    on_stand_in(|| keep_running(&on_rocm(), 2000));
}

#[test]
#[ignore = "needs the stand-in"]
fn loads_leave_nothing_behind_on_a_gpu() {
    on_stand_in(|| keep_loading(&on_rocm(), 30));
}
