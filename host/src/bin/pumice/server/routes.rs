//! From a method and a path to a reply, past the check of the caller.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use hyper::{
    HeaderMap, Method, StatusCode,
    body::Incoming,
    header::{ALLOW, AUTHORIZATION, CONNECTION, HeaderValue, ORIGIN},
};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::{
    admission::Peer,
    endpoints::{infer, jobs, models, status, uploads},
    metrics,
    reply::{self, Answer, Refusal, Reply},
    repository::ModelName,
    request::Request,
    state::Server,
};
use crate::protocol::allowed::{self, Subcommand};

#[derive(Clone, Copy)]
enum Route<'a> {
    Live,
    Ready,
    About,
    Metrics,
    Index,
    Load(&'a str),
    Unload(&'a str),
    Metadata(ModelName<'a>),
    Config(ModelName<'a>),
    ModelReady(ModelName<'a>),
    Infer(ModelName<'a>),
    MissingUploads,
    Upload(&'a str),
    Command(&'static Subcommand),
}

impl<'a> Route<'a> {
    /// The route of a path's decoded `parts`, with its method and its name in the metrics.
    fn find(parts: &[&'a str]) -> Option<(Self, &'static str, &'static str)> {
        Some(match *parts {
            ["v2", "health", "live"] => (Self::Live, "GET", "health"),
            ["v2", "health", "ready"] => (Self::Ready, "GET", "health"),
            ["v2"] => (Self::About, "GET", "metadata"),
            ["metrics"] => (Self::Metrics, "GET", "metrics"),
            ["v2", "repository", "index"] => (Self::Index, "POST", "index"),
            ["v2", "repository", "models", name, "load"] => (Self::Load(name), "POST", "load"),
            ["v2", "repository", "models", name, "unload"] => {
                (Self::Unload(name), "POST", "unload")
            }
            ["v2", "models", name, ref rest @ ..] => {
                let (model, rest) = match rest {
                    ["versions", version, rest @ ..] => {
                        (ModelName { name, version: Some(version) }, rest)
                    }
                    _ => (ModelName { name, version: None }, rest),
                };
                match rest {
                    [] => (Self::Metadata(model), "GET", "metadata"),
                    ["config"] => (Self::Config(model), "GET", "metadata"),
                    ["ready"] => (Self::ModelReady(model), "GET", "health"),
                    ["infer"] => (Self::Infer(model), "POST", "infer"),
                    _ => return None,
                }
            }
            ["v2", "pumice", "uploads"] => (Self::MissingUploads, "POST", "upload"),
            ["v2", "pumice", "uploads", digest] => (Self::Upload(digest), "PUT", "upload"),
            ["v2", "pumice", "commands", name] => {
                (Self::Command(allowed::subcommand(name)?), "POST", "command")
            }
            _ => return None,
        })
    }
}

pub async fn answer(
    server: Arc<Server>,
    client: Peer,
    request: hyper::Request<Incoming>,
) -> Result<Reply, Infallible> {
    let (head, body) = request.into_parts();
    let mut request = Request::new(client, head.headers, body);
    let parts = head.uri.path().trim_matches('/').split('/');
    let parts: Vec<_> = parts.map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
    let found = Route::find(&parts.iter().map(|part| &**part).collect::<Vec<_>>());

    // Only names from the folder become labels, so callers cannot make the metrics grow.
    let model = match found {
        Some((Route::Infer(model), ..)) if server.repository.state(model.name).is_ok() => {
            model.name
        }
        _ => "",
    };
    let route = found.map_or("other", |(.., label)| label);
    let mut record =
        RequestRecord { server: &server, route, model, status: None, start: Instant::now() };

    // Supervisors and balancers ask after the server's health without a token.
    let is_open = matches!(found, Some((Route::Live | Route::Ready, ..)));
    let access = if is_open { Ok(()) } else { authorize(&server, &request.headers) };
    let method = if head.method == Method::HEAD { "GET" } else { head.method.as_str() };
    let answer = match (access, found) {
        (Err(refusal), _) => Err(refusal),
        (_, None) => Err(Refusal::not_found(format_args!("there is no {}", head.uri.path()))),
        (_, Some((_, allowed, _))) if allowed != method => Ok(wrong_method(allowed)),
        (_, Some((route, ..))) => dispatch(&server, route, &mut request).await,
    };
    request.finish();

    let mut reply = answer.unwrap_or_else(|refusal| {
        if refusal.status == StatusCode::INTERNAL_SERVER_ERROR {
            log::warn!("{}: {}", head.uri.path(), refusal.message);
        }
        refusal.into_reply()
    });
    // Clients that keep their connections busy take turns with those that wait for one.
    let must_leave = !server.is_ready() || server.is_crowded.load(Relaxed);
    if must_leave || reply.status() == StatusCode::REQUEST_TIMEOUT {
        reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    record.status = Some(reply.status().as_u16());
    Ok(reply)
}

/// Counts a request when it ends, even if that is because its client has gone.
struct RequestRecord<'a> {
    server: &'a Server,
    route: &'static str,
    model: &'a str,
    status: Option<u16>,
    start: Instant,
}

impl Drop for RequestRecord<'_> {
    fn drop(&mut self) {
        let status = self.status.unwrap_or(metrics::CLIENT_LEFT);
        self.server.metrics.count_request(self.route, self.model, status, self.start.elapsed());
    }
}

fn authorize(server: &Server, headers: &HeaderMap) -> Result<(), Refusal> {
    match (&server.token, headers.get(AUTHORIZATION)) {
        (Some(token), Some(header)) if token.is_in(header) => Ok(()),
        (Some(_), Some(_)) => Err(Refusal::new(StatusCode::UNAUTHORIZED, "the token is wrong")),
        (Some(_), None) => Err(Refusal::new(StatusCode::UNAUTHORIZED, "a bearer token is needed")),
        // Loopback is no shelter from a web page in a browser on the same machine.
        (None, _) if headers.contains_key(ORIGIN) => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "a server without a token takes no requests from web pages",
        )),
        (None, _) => Ok(()),
    }
}

fn wrong_method(allowed: &'static str) -> Reply {
    let refusal = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format_args!("use {allowed}"));
    let mut reply = refusal.into_reply();
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    reply
}

async fn dispatch(server: &Arc<Server>, route: Route<'_>, request: &mut Request) -> Answer {
    match route {
        Route::Live => reply::ok(&json!({ "live": true })),
        Route::Ready => Ok(status::readiness(server, json!({}))),
        Route::About => status::about(),
        Route::Metrics => status::metrics(server),
        Route::Index => models::index(server, request).await,
        Route::Load(name) => models::load(server, name, request).await,
        Route::Unload(name) => models::unload(server, name, request).await,
        Route::Metadata(model) => models::metadata(server, model),
        Route::Config(model) => models::config(server, model),
        Route::ModelReady(model) => server
            .repository
            .served(model)
            .map(|_| status::readiness(server, json!({ "name": model.name }))),
        Route::Infer(model) => infer::answer(server, model, request).await,
        Route::MissingUploads => uploads::missing(server, request).await,
        Route::Upload(digest) => uploads::receive(server, digest, request).await,
        Route::Command(subcommand) => jobs::answer(server, subcommand, request).await,
    }
}
