//! The requests that describe, list, load and unload models.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    protocol::{metadata::Metadata, parameters::Parameters, parts::Part},
    server::{
        cancellation::Cancellation,
        model_options::{self, ParameterJson},
        reply::{self, Answer, Refusal},
        repository::{ModelName, Served},
        request::{self, Request},
        state::{Phase, Server},
    },
};

const PLATFORM: &str = "onnx_onnxv1";

pub fn metadata(server: &Server, model: ModelName) -> Answer {
    let loaded = server.repository.versions(model)?;
    let versions: Vec<_> = loaded.iter().map(|served| served.version.to_string()).collect();
    let Served { inputs, outputs, .. } = &*loaded[loaded.len() - 1];
    let [inputs, outputs] =
        [inputs, outputs].map(|parts| parts.iter().map(Metadata::of).collect::<Vec<_>>());
    reply::ok(&json!({
        "name": model.name, "versions": versions, "platform": PLATFORM,
        "inputs": inputs, "outputs": outputs,
    }))
}

/// The metadata in Triton's form.
pub fn config(server: &Server, model: ModelName) -> Answer {
    let served = server.repository.served(model)?;
    let tensor = |part: &Part| {
        let Metadata { name, datatype, shape, .. } = Metadata::of(part);
        let data_type = format!("TYPE_{}", if part.is_text() { "STRING" } else { &datatype });
        json!({ "name": name, "data_type": data_type, "dims": shape })
    };
    let input = |part: &Part| {
        let mut input = tensor(part);
        if part.is_optional() {
            input["optional"] = true.into();
        }
        input
    };
    let input: Value = served.inputs.iter().map(input).collect();
    let output: Value = served.outputs.iter().map(tensor).collect();
    let options = served.session.runtime().graph_options().into_iter();
    let parameters: BTreeMap<_, _> =
        options.map(|(key, string_value)| (key, ParameterJson { string_value })).collect();
    reply::ok(&json!({
        "name": model.name, "platform": PLATFORM, "backend": "pumice", "max_batch_size": 0,
        "version_policy": served.policy, "input": input, "output": output, "parameters": parameters,
    }))
}

/// The body of a request to the repository, which may be empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RepositoryJson<'a> {
    ready: bool,
    #[serde(borrow)]
    parameters: Parameters<'a>,
}

impl<'a> RepositoryJson<'a> {
    fn parse(json: &'a [u8]) -> Result<Self, Refusal> {
        if json.is_empty() { Ok(Self::default()) } else { request::parse(json) }
    }
}

pub async fn index(server: &Arc<Server>, request: &mut Request) -> Answer {
    let (message, shared) = (request.read(server).await?, server.clone());
    let list = move || {
        let only_ready = RepositoryJson::parse(&message.open_json(&shared.limits)?.0)?.ready;
        let ready = |served: &Arc<Served>| {
            let version = served.version.to_string();
            json!({ "name": served.name, "version": version, "state": "READY" })
        };
        let entries = |name: String| match shared.repository.state(&name) {
            Ok(versions) => versions.iter().map(ready).collect(),
            Err(_) if only_ready => Vec::new(),
            Err(reason) => vec![json!({ "name": name, "state": "UNAVAILABLE", "reason": reason })],
        };
        reply::ok(&shared.repository.names().into_iter().flat_map(entries).collect())
    };
    server.parser.run(list).await
}

/// The load stops if its client leaves, or the server does.
pub async fn load(server: &Arc<Server>, name: &str, request: &mut Request) -> Answer {
    let (cancellation, _cancel) = Cancellation::new(server);
    let work = move |server: &Server, name: &str, json: RepositoryJson| {
        let requested = model_options::requested(&json.parameters)?;
        let location = server.repository.locate(name)?;
        let loaded = server.repository.load(name, &location, &requested, &|| cancellation.check());
        Ok(loaded.inspect_err(|error| server.notice(error))?)
    };
    tokio::select! {
        answer = change(server, name, request, work) => answer,
        () = server.reach(Phase::Closing) => Err(Refusal::busy("the server is stopping")),
    }
}

/// No model depends on another, so Triton's `unload_dependents` changes nothing.
pub async fn unload(server: &Arc<Server>, name: &str, request: &mut Request) -> Answer {
    change(server, name, request, |server, name, _| server.repository.unload(name)).await
}

async fn change(
    server: &Arc<Server>,
    name: &str,
    request: &mut Request,
    work: impl FnOnce(&Server, &str, RepositoryJson) -> Result<(), Refusal> + Send + 'static,
) -> Answer {
    let message = request.read(server).await?;
    let (place, shared, name) =
        (server.admit(&server.usual, &request.client)?, server.clone(), name.to_owned());
    let checked_work = move || {
        let _place = place;
        let (json, _) = message.open_json(&shared.limits)?;
        work(&shared, &name, RepositoryJson::parse(&json)?)
    };
    server.loader.run(checked_work).await?;
    reply::ok(&json!({}))
}
