//! `--remote`: has a `pumice serve` run the command, with this machine's files.
//!
//! Knows the subcommands only by their entries in [`allowed::SUBCOMMANDS`]. Inputs are read, scaled
//! and filled here, and all else happens there. Depends on `protocol`, `flags` and `output`.

mod client;
mod flags;
mod model;
mod sorting;

use std::{
    io::{self, Write},
    path::Path,
    time::Instant,
};

use clap::{ArgMatches, Args, Command, FromArgMatches};
use hyper::{Method, body::Incoming};
use pumice::{DType, Result, Tensor, files};
use pumice_core::{bail, ensure, tensor::Bytes};
use serde_json::{Map, Value, json};

use crate::{
    output::{self, milliseconds_since},
    protocol::{
        self, Payload,
        allowed::{self, Subcommand},
        commands::{CommandRequest, Completion, Event, ModelSource},
        tensors::Sent,
    },
};
use client::Client;
use flags::Flags;
use model::ModelArgument;
use sorting::SortedArguments;

/// Adds `--remote` and its flags to the subcommands that take them.
pub fn add_flags(command: Command) -> Command {
    let extend = |subcommand: Command| match allowed::subcommand(subcommand.get_name()) {
        Some(_) => Flags::augment_args(subcommand),
        None => subcommand,
    };
    command.mut_subcommands(extend)
}

/// Runs the command remotely, if that is what it asks for. `grammar` is without [`add_flags`].
pub fn main(grammar: fn() -> Command, matches: &ArgMatches) -> Option<Result<()>> {
    let (name, matches) = matches.subcommand()?;
    let subcommand = allowed::subcommand(name)?;
    let flags = Flags::from_arg_matches(matches).unwrap_or_else(|usage| usage.exit());
    let client = Client::new(flags.remote.as_ref()?, &flags);
    Some(client.and_then(|client| {
        let arguments = SortedArguments::new(&grammar(), subcommand, matches)?;
        let events = protocol::event_loop()?;
        let outcome = events.block_on(run(&client, subcommand, arguments));
        // A resolver that hangs must not keep us.
        events.shutdown_background();
        outcome
    }))
}

async fn run(
    client: &Client,
    subcommand: &Subcommand,
    arguments: SortedArguments<'_>,
) -> Result<()> {
    let SortedArguments { model, plain, options, reads, writes } = arguments;
    let mut request = CommandRequest {
        model: model.as_ref().map(|_| ModelSource::Uploaded(Vec::new())),
        writes: writes.iter().map(|(flag, path)| (flag.clone(), extension(path))).collect(),
        flags: plain,
        options,
        inputs: Vec::new(),
        reads: Vec::new(),
    };
    // The server decides, but a refusal should not cost an upload.
    let options = subcommand.check(&request)?;

    let (mut tail, mut uploaded_bytes) = (Vec::new(), 0);
    let parts;
    if let Some((path, inputs)) = model {
        let model = ModelArgument::new(path);
        parts = model.inputs(client, &options).await?;
        for (part, value) in parts.iter().zip(inputs.values(&parts, &options.limits_in_force())?) {
            let sent = value.map(|value| Sent::new(part.name(), &value, Some(&mut tail)));
            request.inputs.extend(sent.transpose()?);
        }
        let (source, sent) = model.deliver(client).await?;
        (request.model, uploaded_bytes) = (Some(source), sent);
    }
    for (flag, path) in &reads {
        let bytes = protocol::read_small_file(path)?;
        let contents = Tensor::from_bytes(DType::U8, &[bytes.len()], Bytes::new(bytes))?;
        request.reads.push(Sent::new(flag, &pumice::Value::Tensor(contents), Some(&mut tail))?);
    }

    let json = json!(request).to_string();
    let (path, json_length) = (format!("/v2/pumice/commands/{}", subcommand.name), json.len());
    let tail = tail.into_iter().map(|bytes| protocol::share(bytes, ()));
    let (body, start) = (Payload::of([json.into()].into_iter().chain(tail)), Instant::now());
    let reply = client.send(Method::POST, &path, body, Some(json_length)).await?;
    let (completion, results) = follow(client, reply).await?;
    let network_ms = (milliseconds_since(start) - completion.server_ms).max(0.0);

    let (printed, mut results) = results.split_at(completion.printed_bytes);
    for (flag, length) in &completion.files {
        let wanted = writes.iter().find(|(wanted, _)| wanted == flag);
        let (_, path) = wanted.ok_or_else(|| client.strange("it sent a file unasked"))?;
        files::write_atomically(path, results.split_off(..*length).unwrap_or_default())?;
    }
    // The cost of the round trip is added to what the command itself reports.
    let (address, server_ms) = (&client.address, completion.server_ms);
    let is_json = request.flags.iter().any(|(flag, _)| flag == "json");
    if !printed.is_empty() && is_json {
        let mut report: Map<String, Value> =
            serde_json::from_slice(printed).map_err(|why| client.strange(why))?;
        report.insert("remote".into(), address.to_string().into());
        report.insert("server_ms".into(), server_ms.into());
        report.insert("network_ms".into(), network_ms.into());
        report.insert("uploaded_bytes".into(), uploaded_bytes.into());
        output::print(&Value::from(report));
    } else if !printed.is_empty() {
        String::from_utf8_lossy(printed).lines().for_each(|line| say!("{line}"));
        say!("remote: {address}; on the server: {server_ms:.1} ms, network: {network_ms:.1} ms");
    }
    ensure!(completion.succeeded, Io, "`{}` failed on {address}", subcommand.name);
    Ok(())
}

fn extension(path: &Path) -> String {
    let extension = path.extension().and_then(|extension| extension.to_str());
    extension.filter(|text| allowed::is_extension(text)).unwrap_or_default().into()
}

/// Passes on the command's notes as they come. Gives how it ended, and the bytes listed there.
async fn follow(client: &Client, mut reply: Incoming) -> Result<(Completion, Vec<u8>)> {
    const MAX_LINE: usize = 16 << 20;
    let (mut unread, cut_short) = (Vec::new(), || client.strange("its reply is cut short"));
    let completion = loop {
        let Some(end) = unread.iter().position(|&byte| byte == b'\n') else {
            match unread.len() < MAX_LINE && client.read_more(&mut reply, &mut unread).await? {
                true => continue,
                false => return Err(cut_short()),
            }
        };
        let event = serde_json::from_slice(unread.drain(..=end).as_slice());
        match event.map_err(|why| client.strange(why))? {
            Event::Alive => {}
            Event::Note(note) => _ = writeln!(io::stderr(), "{}", output::escape_controls(&note)),
            Event::Failed(why) => bail!(Io, "{}: {why}", client.address),
            Event::Ended(completion) => break completion,
        }
    };
    let length =
        completion.files.iter().fold(completion.printed_bytes, |sum, f| sum.saturating_add(f.1));
    while unread.len() < length {
        if !client.read_more(&mut reply, &mut unread).await? {
            return Err(cut_short());
        }
    }
    Ok((completion, unread))
}
