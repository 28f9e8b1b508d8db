//! Stopping a run or a load, at a deadline or from another thread.

use std::{
    mem::MaybeUninit,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use pumice::Result;
use pumice_common::boundary::dispose;
use pumice_core::ensure;

use super::status::{create, pumice_status};

/// A flag by which any thread stops the runs and loads that were given it.
pub struct pumice_canceller(AtomicBool);

/// When a run or a load should give up. The model and its runtime stay usable. Start from zeros.
#[repr(C)]
pub struct pumice_run_options {
    /// If not 0, the call ends with PUMICE_DEADLINE this many microseconds after it began.
    pub timeout_us: u64,
    /// If not null, the call ends with PUMICE_CANCELLED once this is set. It must outlive the call.
    pub canceller: *const pumice_canceller,
}

/// Says whether a run, a wait or a load should go on.
///
/// # Safety
/// The canceller outlives the result.
pub(super) unsafe fn interruption(
    options: Option<&pumice_run_options>,
) -> Option<impl Fn() -> Result<()>> {
    let pumice_run_options { timeout_us, canceller } = *options?;
    let deadline = Instant::now().checked_add(Duration::from_micros(timeout_us));
    let deadline = deadline.filter(|_| timeout_us != 0).map(pumice::deadline);
    // SAFETY: by the contract.
    let canceller = unsafe { canceller.as_ref() };
    Some(move || {
        let is_cancelled = canceller.is_some_and(|flag| flag.0.load(Ordering::Relaxed));
        ensure!(!is_cancelled, Cancelled, "the call was cancelled");
        deadline.as_ref().map_or(Ok(()), |check| check())
    })
}

/// A canceller that is not set.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_canceller_new(
    out: Option<&mut MaybeUninit<*mut pumice_canceller>>,
) -> pumice_status {
    create(out, || Ok(pumice_canceller(AtomicBool::new(false))))
}

/// Stops its runs and loads, present and future, until it is reset. A signal handler may call this.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_canceller_set(canceller: Option<&pumice_canceller>) {
    canceller.inspect(|flag| flag.0.store(true, Ordering::Relaxed));
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_canceller_reset(canceller: Option<&pumice_canceller>) {
    canceller.inspect(|flag| flag.0.store(false, Ordering::Relaxed));
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_canceller_free(canceller: Option<Box<pumice_canceller>>) {
    dispose(canceller);
}
