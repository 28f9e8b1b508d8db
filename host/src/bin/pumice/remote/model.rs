//! A remote command's model: a local file to upload, or a name on the server.

use std::{collections::HashSet, path::Path, time::Instant};

use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pumice::{Limits, Model, Options, Result, files};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use crate::{
    output::{self, milliseconds_since},
    protocol::{
        self, Payload,
        commands::{self, ModelSource, Upload},
        metadata::Metadata,
        parts::Parts,
    },
};

const UPLOADS: &str = "/v2/pumice/uploads";

/// What the command's `MODEL` stands for.
pub enum ModelArgument<'a> {
    Local(&'a Path),
    Served(&'a str),
}

impl<'a> ModelArgument<'a> {
    /// A name that looks like a file's is one even if it is missing, for the sake of the error.
    pub fn new(model: &'a Path) -> Self {
        let is_like_file =
            |name: &str| name.contains('/') || name.ends_with(".onnx") || name.ends_with(".pumice");
        match model.to_str() {
            Some(name) if !is_like_file(name) && !model.is_file() => Self::Served(name),
            _ => Self::Local(model),
        }
    }

    pub async fn inputs(&self, client: &Client, options: &Options) -> Result<Parts> {
        #[derive(Deserialize)]
        struct Described {
            inputs: Vec<Metadata>,
        }

        let inputs = match self {
            Self::Local(path) => Model::open_with(path, options)?.inputs_under(options)?,
            Self::Served(name) => {
                let path = format!("/v2/models/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
                let Described { inputs } = client.ask(Method::GET, &path, Payload::of([])).await?;
                inputs.into_iter().map(Metadata::into_specs).collect::<Result<Vec<_>>>()?.concat()
            }
        };
        Parts::inputs(&inputs)
    }

    /// Sends the files that the server lacks. Gives its name for the model, and the bytes sent.
    pub async fn deliver(&self, client: &Client) -> Result<(ModelSource, usize)> {
        let parts = match *self {
            Self::Local(path) => files::model_parts(path, &Limits::default())?,
            Self::Served(name) => return Ok((ModelSource::Served(name.into()), 0)),
        };
        let listed = parts.iter().map(|(path, contents)| {
            let sha256 = commands::hex(digest(&SHA256, contents));
            Upload { path: path.clone(), sha256, bytes: contents.len() }
        });
        let listed: Vec<_> = listed.collect();
        let list = Payload::of([json!(listed).to_string().into()]);
        let mut missing: HashSet<String> = client.ask(Method::POST, UPLOADS, list).await?;

        let (start, mut sent) = (Instant::now(), 0);
        for (Upload { sha256, bytes, .. }, (_, contents)) in listed.iter().zip(parts) {
            if missing.remove(sha256) {
                let body = Payload::of([protocol::share(contents, ())]);
                client.ask::<Value>(Method::PUT, &format!("{UPLOADS}/{sha256}"), body).await?;
                sent += bytes;
            }
        }
        if sent > 0 {
            log::info!("uploaded {} in {:.0} ms", output::size(sent), milliseconds_since(start));
        }
        Ok((ModelSource::Uploaded(listed), sent))
    }
}
