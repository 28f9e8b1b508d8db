//! Waiting for the GPU by polling, since no API's own wait can be interrupted.

use std::{
    thread,
    time::{Duration, Instant},
};

use pumice_core::{Interrupt, Result, error};

/// How long to poll without sleeping. A sleep overshoots by 50 µs or more, which a short run feels.
const EAGER: Duration = Duration::from_millis(2);
/// Each sleep is this fraction of the time waited so far, which bounds the latency added to 3%.
const SLEEP_DIVISOR: u32 = 32;
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

/// Returns when `is_done` says yes or fails. Fails with `Deadline` if `interrupt` comes first.
pub fn until(interrupt: &Interrupt, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        let late = |cause| error!(Deadline, "{cause} while the GPU was still working");
        interrupt.check_while_waiting().map_err(late)?;
        match start.elapsed() {
            waited if waited < EAGER => thread::yield_now(),
            waited => thread::sleep((waited / SLEEP_DIVISOR).min(LONGEST_SLEEP)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use pumice_core::ErrorKind;

    use super::*;
    use crate::deadline;

    #[test]
    fn finished_work_beats_a_deadline_that_has_passed() {
        let passed = deadline(Instant::now());
        assert_eq!(until(&Interrupt::new(Some(&passed)), || Ok(true)), Ok(()));
    }

    #[test]
    fn a_long_wait_sleeps_between_polls_and_ends_at_its_deadline() {
        let (mut first_poll, mut late_polls) = (None, 0);
        let soon = deadline(Instant::now() + 25 * EAGER);
        let outcome = until(&Interrupt::new(Some(&soon)), || {
            late_polls += u32::from(first_poll.get_or_insert_with(Instant::now).elapsed() > EAGER);
            Ok(false)
        });
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Deadline);
        assert!(late_polls <= 25 * SLEEP_DIVISOR, "{late_polls} polls");
    }
}
