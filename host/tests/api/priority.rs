//! Urgent runs. Precedence holds for a whole process, so each test has one to itself.

use std::{
    cell::Cell,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use pumice::{
    Error, ErrorKind, Observer, Priority, Result, RunOptions, Session, StepReport, Tensor, deadline,
};

use crate::{WIDTH, alone, apply, devices, options_for, quadrupler};

fn session(device: &str, is_urgent: bool) -> Session {
    Session::new(quadrupler(), &options_for(device).urgent(is_urgent)).unwrap()
}

fn run(session: &Session, options: RunOptions) -> Result<()> {
    let x = Tensor::new(&[1, WIDTH], &[1.0_f32; WIDTH])?;
    session.run_with([("x", &x)], options).map(drop)
}

/// Whether a run ends within a time that is ample for one that does not pause.
fn gets_through(session: &Session, options: RunOptions) -> bool {
    let soon = deadline(Instant::now() + Duration::from_millis(500));
    let RunOptions { observer, priority, .. } = options;
    let observer = observer.map(|observer| observer as _);
    let options = RunOptions { interrupt: Some(&soon), observer, priority, ..Default::default() };
    run(session, options).inspect_err(|it| assert_eq!(it.kind(), ErrorKind::Deadline)).is_ok()
}

/// Starts a run on another thread. It is under way from the return until the result is dropped.
fn hold(session: &Session, is_urgent: bool) -> mpsc::Sender<()> {
    let ((has_begun, begun), (release, released)) = (mpsc::channel(), mpsc::channel());
    let session = session.clone();
    thread::spawn(move || {
        let mut stall = AfterFirstStep(Some(|| {
            has_begun.send(()).unwrap();
            released.recv().unwrap_err();
        }));
        let priority = if is_urgent { Priority::Urgent } else { Priority::OfModel };
        run(&session, RunOptions { observer: Some(&mut stall), priority, ..Default::default() })
    });
    begun.recv().unwrap();
    release
}

struct AfterFirstStep<F>(Option<F>);

impl<F: FnOnce()> Observer for AfterFirstStep<F> {
    fn started(&mut self) {}

    fn finished(&mut self, _: &StepReport) {
        self.0.take().into_iter().for_each(|act| act());
    }
}

fn urgently() -> RunOptions<'static> {
    RunOptions { priority: Priority::Urgent, ..Default::default() }
}

#[test]
fn only_urgent_runs_go_on_beside_an_urgent_one() {
    alone(|| {
        for device in devices() {
            let [background, urgent] = [false, true].map(|it| session(&device, it));
            for (holder, is_run_urgent) in [(&urgent, false), (&background, true)] {
                let held = hold(holder, is_run_urgent);
                assert!(!gets_through(&background, RunOptions::default()), "{device}");
                run(&background, urgently()).unwrap();
                assert_eq!(apply(&urgent, 2, 1.0), Ok(4.0));
                drop(held);
                assert_eq!(apply(&background, 2, 1.0), Ok(4.0));
            }
        }
    });
}

#[test]
fn a_run_pauses_at_its_next_step_for_one_that_comes_later() {
    alone(|| {
        for device in devices() {
            let [background, urgent] = [false, true].map(|it| session(&device, it));
            let held = Cell::new(None);
            let mut overtake = AfterFirstStep(Some(|| held.set(Some(hold(&urgent, false)))));
            let options = RunOptions { observer: Some(&mut overtake), ..Default::default() };
            assert!(!gets_through(&background, options), "{device}");
        }
    });
}

#[test]
fn nothing_waits_for_a_background_run_or_one_that_has_failed() {
    alone(|| {
        for device in devices() {
            let [background, urgent] = [false, true].map(|it| session(&device, it));
            let _held = hold(&background, false);
            let refuse = || Err(Error::new(ErrorKind::Cancelled, "enough"));
            run(&urgent, RunOptions { interrupt: Some(&refuse), ..Default::default() })
                .unwrap_err();
            assert_eq!(apply(&background, 1, 1.0), Ok(4.0));
        }
    });
}
