//! All that the pool synchronises and waits with. `tests/interleavings` puts loom's in its place.

pub use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize},
    thread::{self, JoinHandle},
};
use std::{
    hint,
    time::{Duration, Instant},
};

/// How long an idle helper spins before it sleeps: enough to bridge a model's small serial steps.
pub const SPIN: Duration = Duration::from_micros(200);
/// How many times [`SPIN`] a caller waits for its helpers before it sleeps: longer than most tasks.
const CALLER_SPINS: usize = 10;

/// Whether `condition` came true within [`SPIN`].
pub fn spin_until(condition: impl Fn() -> bool) -> bool {
    let mut started = None;
    loop {
        for _ in 0..256 {
            if condition() {
                return true;
            }
            hint::spin_loop();
        }
        if started.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
        // With more threads than cores, the one that is waited for may need this core.
        thread::yield_now();
    }
}

/// Whether `condition` came true in a short wait that follows so many `rounds` of them.
pub fn back_off(rounds: usize, condition: impl Fn() -> bool) -> bool {
    if rounds < CALLER_SPINS {
        return spin_until(condition);
    }
    // Yielding does not hand the core of a real-time caller to an ordinary helper.
    thread::sleep(SPIN / 4);
    condition()
}
