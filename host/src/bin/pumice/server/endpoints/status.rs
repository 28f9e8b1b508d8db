//! The requests that ask what the server is, and how it is doing.

use std::fs;

use hyper::StatusCode;
use serde_json::{Value, json};

use crate::{
    protocol::{Payload, failed_to},
    server::{
        reply::{self, Answer, Reply},
        state::Server,
    },
};

const EXTENSIONS: [&str; 5] =
    ["binary_tensor_data", "model_configuration", "model_repository", "parameters", "pumice"];

pub fn about() -> Answer {
    let version = env!("CARGO_PKG_VERSION");
    reply::ok(&json!({ "name": "pumice", "version": version, "extensions": EXTENSIONS }))
}

pub fn readiness(server: &Server, mut body: Value) -> Reply {
    let is_ready = server.is_ready();
    body["ready"] = is_ready.into();
    reply::json(if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, &body)
}

pub fn metrics(server: &Server) -> Answer {
    let repository = &server.repository;
    let with_state = |name: String| (name.clone(), repository.state(&name).is_ok());
    let models: Vec<_> = repository.names().into_iter().map(with_state).collect();
    let budget = repository.runtime.budget();
    let uploads = server.uploads.as_ref().map(|uploads| uploads.space.used());
    let admitted = server.usual.admitted.used() + server.urgent.admitted.used();
    let gauges = [
        ("pumice_ready", "Whether the server is ready.", Some(server.is_ready().into())),
        ("pumice_requests_admitted", "Requests that wait or run.", Some(admitted)),
        ("pumice_connections", "Open connections.", Some(server.connections.used())),
        ("pumice_buffered_bytes", "Held for requests and replies.", Some(server.buffered.used())),
        ("pumice_upload_bytes", "Taken by uploads.", uploads),
        ("pumice_memory_bytes", "Held for all models.", Some(budget.held())),
        ("pumice_memory_peak_bytes", "The most ever held for all models.", Some(budget.peak())),
        ("pumice_memory_limit_bytes", "The limit on what is held for all models.", budget.limit()),
        ("process_resident_memory_bytes", "Resident memory size in bytes.", resident_bytes()),
    ];
    let page = server.metrics.encode(&gauges, &models).map_err(failed_to("write the metrics"))?;
    Ok(reply::of("text/plain; version=0.0.4; charset=utf-8", Payload::of([page.into()])))
}

fn resident_bytes() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse::<usize>().ok()?.checked_mul(1024)
}
