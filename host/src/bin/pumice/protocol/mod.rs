//! What the server and the remote client agree on: messages, bodies, tokens and TLS.
//!
//! Inference follows the Open Inference Protocol with Triton's binary tensor extension. Remote
//! commands are an extension under `/v2/pumice`, framed in the same way. Depends on the library alone.

pub mod allowed;
mod bounded;
pub mod commands;
pub mod datatypes;
pub mod metadata;
mod numbers;
pub mod parameters;
pub mod parts;
mod payload;
mod socket;
pub mod strings;
pub mod tensors;
pub mod tls;
pub mod token;

use std::{fs::File, io::Read, path::Path, time::Duration};

use hyper::header::HeaderName;
use pumice::{Error, Result};
use pumice_core::{ensure, error};
use tokio::runtime::{Builder, Runtime};

pub use bounded::at_most;
pub use payload::{Payload, next_chunk, share};
pub use socket::{Monitor, Socket};

/// The length of the JSON at the start of a body that goes on in binary.
pub const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

/// One thread moves all the bytes. Threads for blocking work get the stack that `main` has.
pub fn event_loop() -> Result<Runtime> {
    let built = Builder::new_current_thread().enable_all().thread_stack_size(8 << 20).build();
    built.map_err(failed_to("start the event loop"))
}

/// For `map_err`: says what an error from outside the library kept us from doing.
pub fn failed_to<E: std::fmt::Display>(action: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| error!(Io, "cannot {action}: {cause}")
}

/// Reads a token, a certificate or the like. It may be a pipe, but must end soon.
pub fn read_small_file(path: &Path) -> Result<Vec<u8>> {
    const MEBIBYTES: usize = 16;
    const LIMIT: usize = MEBIBYTES << 20;
    let (mut bytes, name) = (Vec::new(), path.display());
    let read = File::open(path).and_then(|file| file.take(LIMIT as u64).read_to_end(&mut bytes));
    let length = read.map_err(failed_to(format_args!("read {name}")))?;
    ensure!(length < LIMIT, Io, "cannot read {name}: it does not end within {MEBIBYTES} MiB");
    Ok(bytes)
}

/// Parses a flag's time, which is short enough to add to any instant.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=1e7).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected up to 1e7 seconds, such as 30 or 0.5")
}

/// As [`seconds`], for a time that something is allowed to take.
pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    let time = Some(seconds(text)?).filter(|time| !time.is_zero());
    time.ok_or("nothing is done in no time; to wait for long, give a large number")
}
