//! `pumice serve`: the Open Inference Protocol over HTTP, and remote commands.
//!
//! A request goes from `listener` through `routes` to one of the `endpoints`. One thread moves bytes,
//! and hands all that blocks to a queue of `admission`, which also counts whatever a caller can make
//! the server hold. Depends on `protocol`, `flags` and `output`.

mod admission;
mod cancellation;
mod endpoints;
mod flags;
mod listener;
mod memory;
mod metrics;
mod model_options;
mod reply;
mod repository;
mod request;
mod routes;
mod state;
mod supervisor;
mod uploads;
mod versions;

use std::{mem, sync::Arc};

use pumice::Result;

use crate::protocol::{self, tls, token::Token};
pub use flags::Flags;
use state::Server;
pub use supervisor::end_with_server;

pub fn main(flags: &Flags) -> Result<()> {
    memory::use_one_heap();
    let token = Token::find(flags.token_file.as_deref())?;
    flags.check_exposure(token.is_some())?;
    let tls = flags.tls_cert.as_ref().zip(flags.tls_key.as_ref());
    let tls = tls.map(|(chain, key)| tls::acceptor(chain, key)).transpose()?;
    let server = Arc::new(Server::new(flags, token)?);
    // The port opens only afterwards, so that a balancer moves on at once instead of waiting.
    server.repository.load_at_start(&flags.load, flags.strict)?;
    memory::start_trimming(&server)?;

    let events = protocol::event_loop()?;
    let outcome = events.block_on(listener::serve(&server, flags.listen, tls));
    events.shutdown_background();
    if let Some(uploads) = &server.uploads {
        uploads.clear();
    }
    if outcome.is_err() {
        // Giving memory back to a device that hangs would hang.
        mem::forget(server);
    }
    outcome
}
