//! What a model does when its fastest kernels or plans do not fit the limit.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use pumice::{Budget, ErrorKind, Options, PageSource, Purpose, Result, Runtime, Session};
use pumice_core::{
    compiled::Store,
    device::{Access, Buffers, Device, Kernel, Launch, Layouts, Preparation, Queue, Step},
    facts::Fact,
    memory::{Arena, Charge},
    portable::{self, Portable},
};

use crate::{apply, quadrupler, shapes};

const MIB: usize = 1 << 20;
/// Each of the model's two values then takes a quarter of a MiB.
const ROWS: usize = 1024;

/// A device on which each of the model's two products takes more memory unless it is lean.
struct Hungry {
    portable: Portable,
    weights: usize,
    workspace: usize,
    preparations: AtomicUsize,
}

struct Padded {
    kernel: Arc<dyn Kernel>,
    workspace: usize,
    _weights: Charge,
}

struct PaddedLaunch {
    launch: Box<dyn Launch>,
    workspace: usize,
}

impl Device for Hungry {
    fn name(&self) -> &str {
        "hungry"
    }

    fn arena(&self) -> &Arc<Arena> {
        self.portable.arena()
    }

    fn begin<'a>(&'a self, _: Option<&'a dyn Store>) -> Box<dyn Preparation + 'a> {
        self.preparations.fetch_add(1, Relaxed);
        Box::new(|step: &Step| {
            let is_padded = usize::from(!step.lean && step.inputs.len() == 2);
            let _weights =
                self.arena().budget().charge(is_padded * self.weights, Purpose::Weights)?;
            let (kernel, workspace) = (portable::kernel(step), is_padded * self.workspace);
            Ok(Some(Arc::new(Padded { kernel, workspace, _weights }) as _))
        })
    }

    fn has_lean_kernels(&self, _: &mut dyn Iterator<Item = &Fact>) -> bool {
        self.weights > 0
    }
}

impl Kernel for Padded {
    fn access(&self, operand: usize) -> Access {
        self.kernel.access(operand)
    }

    /// The products are alike, and each is to have weights of its own.
    fn may_be_shared(&self) -> bool {
        false
    }

    fn plan(self: Arc<Self>, layouts: &Layouts) -> Result<Box<dyn Launch>> {
        let workspace = if layouts.lean { 0 } else { self.workspace };
        Ok(Box::new(PaddedLaunch { launch: self.kernel.clone().plan(layouts)?, workspace }))
    }
}

impl Launch for PaddedLaunch {
    fn name(&self) -> &str {
        self.launch.name()
    }

    fn workspace_bytes(&self) -> usize {
        self.launch.workspace_bytes().max(self.workspace)
    }

    unsafe fn enqueue(&self, queue: &mut dyn Queue, buffers: &Buffers) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.launch.enqueue(queue, buffers) }
    }
}

fn hungry(limit: usize, weights: usize, workspace: usize) -> (Arc<Hungry>, Runtime) {
    let arena = Arena::new(Box::new(PageSource), Default::default(), Budget::new(Some(limit)));
    let portable = Portable::new(arena);
    let device = Arc::new(Hungry { portable, weights, workspace, preparations: 0.into() });
    (device.clone(), Runtime::with_devices(vec![device], &Options::new()).unwrap())
}

/// Options that give the shape of a run, and reserve nothing.
fn shaped() -> Options {
    let [shape] = shapes(ROWS);
    Options::new().tuning_shape("x", shape)
}

fn prepare(runtime: &Runtime, options: &Options) -> Result<Session> {
    runtime.with_options(options)?.prepare(quadrupler())
}

/// Whether a run of `session` took the MiB of workspace that the fastest plan has.
fn runs_fastest(session: &Session) -> bool {
    let budget = session.runtime().budget();
    let mut context = session.context();
    let before = budget.in_use(Purpose::Activations);
    context.run(&[pumice::view(&[ROWS, 64], &vec![1.0_f32; ROWS * 64]).unwrap()]).unwrap();
    budget.in_use(Purpose::Activations) - before > MIB
}

#[test]
fn lean_kernels_are_taken_at_load_where_the_peak_of_the_fastest_does_not_fit() {
    let cases = [
        (3 * MIB, shaped(), false),
        (3 * MIB, shaped().reserve_shape("x", shapes(ROWS)[0].clone()).reserve_runs(2), true),
        (2 * MIB + MIB / 4, shaped(), true),
        (MIB, shaped(), true),
    ];
    for (limit, options, is_lean) in cases {
        let session = prepare(&hungry(limit + 4096, MIB, 0).1, &options).unwrap();
        assert_eq!((session.is_lean(), apply(&session, ROWS, 1.0)), (is_lean, Ok(4.0)), "{limit}");
    }
    let refusal = prepare(&hungry(1024, MIB, 0).1, &shaped()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);
}

#[test]
fn with_no_shapes_a_tight_limit_takes_the_safe_side() {
    for (limit, is_lean) in [(9 * MIB, false), (7 * MIB, true), (2 * MIB + MIB / 4, true)] {
        let session = prepare(&hungry(limit, MIB, 0).1, &Options::new()).unwrap();
        assert_eq!((session.is_lean(), apply(&session, ROWS, 1.0)), (is_lean, Ok(4.0)), "{limit}");
    }
}

#[test]
fn the_choice_counts_the_weights_and_reservations_of_other_models() {
    let (_, runtime) = hungry(5 * MIB, MIB, 0);
    let first = prepare(&runtime, &shaped()).unwrap();
    apply(&first, ROWS, 1.0).unwrap();
    assert!(!first.is_lean() && !prepare(&runtime, &shaped()).unwrap().is_lean());
    first.reserve(&shapes(ROWS), 1).unwrap();
    let second = prepare(&runtime, &shaped()).unwrap();
    assert_eq!((second.is_lean(), apply(&second, ROWS, 1.0)), (true, Ok(4.0)));
}

#[test]
fn a_plan_gives_up_its_workspace_only_where_there_is_no_room_for_it() {
    let (_, runtime) = hungry(2 * MIB, 0, MIB);
    let session = runtime.prepare(quadrupler()).unwrap();
    assert!(runs_fastest(&session));
    // The fastest plan for three times the rows does not fit.
    assert_eq!(apply(&session, 3 * ROWS, 1.0), Ok(4.0));
    let buffer = runtime.allocate(MIB).unwrap();
    assert!(!runs_fastest(&session));
    drop(buffer);
    let later_weights = runtime.budget().charge(MIB, Purpose::Weights).unwrap();
    assert!(!runs_fastest(&session));
    drop(later_weights);
    assert!(runs_fastest(&session));
}

#[test]
fn a_run_never_prepares() {
    for limit in [5 * MIB, 3 * MIB, MIB] {
        let (device, runtime) = hungry(limit, MIB, MIB);
        let session = prepare(&runtime, &shaped()).unwrap();
        let at_load = (device.preparations.load(Relaxed), session.is_lean());
        assert_eq!(apply(&session, 64 * ROWS, 1.0).unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(session.reserve(&shapes(ROWS), 64).unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(apply(&session, ROWS, 1.0), Ok(4.0));
        assert_eq!((device.preparations.load(Relaxed), session.is_lean()), at_load, "{limit}");
    }
}
