//! The requests that ask which files the server lacks, and that send those.

use std::{io::Write, sync::Arc};

use hyper::StatusCode;
use ring::digest::{Context, SHA256};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{
    protocol::{commands, failed_to},
    server::{
        admission::blocking,
        reply::{self, Answer, Refusal},
        request::{self, Request},
        state::Server,
        uploads::BLOCK,
    },
};

/// Answers a list of a model's files with the hashes of those that have to be sent.
pub async fn missing(server: &Arc<Server>, request: &mut Request) -> Answer {
    server.uploads()?;
    let (message, shared) = (request.read(server).await?, server.clone());
    let sift = move || {
        let (json, _held) = message.open_json(&shared.limits)?;
        reply::ok(&shared.uploads()?.missing(request::parse(&json)?)?.into())
    };
    server.parser.run(sift).await
}

/// Streams the body to a file, and keeps that if it has the hash `digest`. Only bytes that have
/// come take space.
pub async fn receive(server: &Arc<Server>, digest: &str, request: &mut Request) -> Answer {
    let (uploads, shared) = (server.uploads()?, server.clone());
    let no_length = || Refusal::new(StatusCode::LENGTH_REQUIRED, "an upload needs its length");
    let length = request.declared_length().ok_or_else(no_length)?;
    uploads.check_size("the file", length.max(BLOCK))?;
    let mut space = uploads.space.reserve(&request.client);
    let (mut space, mut file) = blocking(move || {
        shared.uploads()?.make_room(&mut space, BLOCK.saturating_sub(length))?;
        let file = NamedTempFile::with_prefix("pumice-upload-");
        Ok((space, file.map_err(failed_to("store an upload"))?))
    })
    .await?;

    let mut hash = Context::new(&SHA256);
    while let Some(chunk) = request.chunk(&server.limits).await? {
        let shared = server.clone();
        (space, file, hash) = blocking(move || {
            shared.uploads()?.make_room(&mut space, chunk.len())?;
            hash.update(&chunk);
            file.as_file_mut().write_all(&chunk).map_err(failed_to("store an upload"))?;
            Ok((space, file, hash))
        })
        .await?;
    }
    let found = commands::hex(hash.finish());
    if found != digest {
        return Err(Refusal::bad_request(format_args!("the upload's SHA-256 is {found} instead")));
    }
    uploads.insert(found, file.into_temp_path(), space);
    reply::ok(&json!({}))
}
