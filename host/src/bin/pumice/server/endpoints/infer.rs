//! An inference, from its body to its reply.

use std::{
    io::{self, BufWriter, Write},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use pumice::{Bindings, BoundTensor, Context, Error, RunOptions, Tensor, TensorRef, Value, files};
use pumice_core::{ensure, error};
use serde::{Deserialize, Deserializer, Serialize};
use tokio::time::{self, Instant};

use crate::{
    protocol::{
        self, JSON_LENGTH, Payload,
        parameters::Parameters,
        parts::Parts,
        tensors::{self, Received, Sent},
    },
    server::{
        admission::Reservation,
        cancellation::Cancellation,
        flags::ServerLimits,
        reply::{self, Answer, Refusal},
        repository::{ModelName, Served},
        request::{self, MAX_KEYS, Request, RequestBody},
        state::Server,
    },
};

#[derive(Deserialize)]
struct RequestJson<'a> {
    id: Option<String>,
    #[serde(borrow, default)]
    parameters: Parameters<'a>,
    inputs: Tensors<Received<'a>>,
    outputs: Option<Tensors<WantedJson<'a>>>,
}

/// Counting keys does not bound this list, as serde also reads a struct from a list of its values.
struct Tensors<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Tensors<T> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        protocol::at_most(MAX_KEYS, "tensors", json).map(Self)
    }
}

#[derive(Deserialize)]
struct WantedJson<'a> {
    name: String,
    #[serde(borrow, default)]
    parameters: Parameters<'a>,
}

#[derive(Serialize)]
struct ReplyJson<'a> {
    model_name: &'a str,
    model_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    outputs: Vec<Sent<'a>>,
}

/// A request that is known to be well formed.
struct Inference {
    model: Arc<Served>,
    id: Option<String>,
    timeout: Option<Duration>,
    /// In the order of the model's.
    inputs: Vec<Tensor>,
    /// The index of each output that is wanted, and whether in binary.
    wanted: Vec<(usize, bool)>,
    buffers: Reservation,
}

pub async fn answer(server: &Arc<Server>, model: ModelName<'_>, request: &mut Request) -> Answer {
    // What cannot be served is refused before its body is read, but takes its place only afterwards.
    drop(server.admit(server.lane_of(&*server.repository.served(model)?), &request.client)?);
    let message = request.read(server).await?;
    let model = server.repository.served(model)?;
    let lane = server.lane_of(&model);
    let place = server.admit(lane, &request.client)?;
    let (start, longest) = (Instant::now(), server.limits.timeout);

    let (is_light, shared) = (message.is_light(), server.clone());
    let decode = move || Inference::decode(message, model, &shared.limits);
    let inference = if is_light {
        decode()?
    } else {
        within(start, longest, server.parser.run(decode)).await?
    };

    let timeout = inference.timeout.map_or(longest, |asked| asked.min(longest));
    let (shared, (cancellation, _cancel)) = (server.clone(), Cancellation::new(server));
    let reservation = server.buffered.reserve(&request.client);
    let run = lane.workers.run(move || {
        let (_place, waited) = (place, start.elapsed());
        let outputs = inference.run(&cancellation);
        shared.has_run.store(true, Relaxed);
        let outputs = outputs.inspect_err(|error| shared.notice(error))?;
        shared.metrics.count_run(&inference.model.name, waited, start.elapsed() - waited);
        inference.reply(&outputs, reservation)
    });
    within(start, timeout, run).await
}

async fn within<T>(
    start: Instant,
    timeout: Duration,
    work: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    let late = || error!(Deadline, "the request passed its deadline of {timeout:?}");
    match time::timeout_at(start + timeout, work).await {
        // The timer ticks only once a millisecond.
        Ok(Ok(_)) if start.elapsed() > timeout => Err(late().into()),
        outcome => outcome.map_err(|_| late())?,
    }
}

impl Inference {
    fn decode(
        message: RequestBody,
        model: Arc<Served>,
        limits: &ServerLimits,
    ) -> Result<Self, Refusal> {
        if message.is_raw() {
            return Self::decode_raw(message, model, limits);
        }
        let (json, mut tail) = message.open(limits)?;
        request::check_keys(&json)?;
        let quoted;
        let request: RequestJson = match serde_json::from_slice(&json) {
            Ok(request) => request,
            Err(cause) => {
                quoted = files::quote_non_finite(&json).ok_or_else(|| request::malformed(cause))?;
                serde_json::from_slice(&quoted).map_err(request::malformed)?
            }
        };
        request.parameters.refuse("sequence_id")?;
        // As in Triton: microseconds, and 0 for none.
        let timeout = request.parameters.get("timeout")?.filter(|&micros| micros > 0);
        Ok(Self {
            timeout: timeout.map(Duration::from_micros),
            wanted: request.wanted(&model.outputs)?,
            inputs: model
                .inputs
                .pack(model.inputs.place(tail.decode(&request.inputs.0, limits)?)?)?,
            id: request.id,
            buffers: tail.reservation,
            model,
        })
    }

    /// A body that is the model's only input asks for all the outputs, in binary.
    fn decode_raw(
        message: RequestBody,
        model: Arc<Served>,
        limits: &ServerLimits,
    ) -> Result<Self, Refusal> {
        let (_, mut tail) = message.open(limits)?;
        let input = model.inputs.only().ok_or_else(|| {
            error!(BadInput, "a raw binary request needs a model that takes just one tensor")
        })?;
        let input = Received::raw(input, tail.length())?;
        Ok(Self {
            timeout: None,
            wanted: (0..model.outputs.len()).map(|index| (index, true)).collect(),
            inputs: model.inputs.pack(model.inputs.place(tail.decode([&input], limits)?)?)?,
            id: None,
            buffers: tail.reservation,
            model,
        })
    }

    /// Each output that is wanted, unless it is absent.
    fn run(&self, cancellation: &Cancellation) -> Result<Vec<Option<Value>>, Error> {
        let interrupt = || cancellation.check();
        let inputs = self.inputs.iter().map(Tensor::borrow).collect::<Result<Vec<_>, _>>()?;
        let parts = || self.wanted.iter().map(|&(index, _)| &self.model.outputs[index]);
        let mut positions: Vec<_> = parts().flat_map(|part| part.positions()).collect();
        positions.sort_unstable();
        positions.dedup();
        self.model.session.with_context(|context| {
            let options = RunOptions { interrupt: Some(&interrupt), ..RunOptions::default() };
            cancellation.watch(|| {
                compute(context, &inputs, &positions, options)?;
                parts().map(|part| part.output(context)).collect()
            })
        })
    }

    /// The reply, which keeps `reservation` until all of it is sent.
    fn reply(self, outputs: &[Option<Value>], mut reservation: Reservation) -> Answer {
        drop((self.inputs, self.buffers));
        let (model, mut sent, mut tail) = (&self.model, Vec::new(), Vec::new());
        for (&(index, is_binary), output) in self.wanted.iter().zip(outputs) {
            let (name, Some(output)) = (model.outputs[index].name(), output) else { continue };
            if is_binary {
                reservation.buffer(tensors::binary_size(output))?;
            }
            sent.push(Sent::new(name, output, is_binary.then_some(&mut tail))?);
        }
        let (model_version, id) = (model.version.to_string(), self.id.as_deref());
        let json = ReplyJson { model_name: &model.name, model_version, id, outputs: sent };
        let json = encode(&json, &mut reservation)?;

        let (reservation, json_length, is_binary) =
            (Arc::new(reservation), json.len(), !tail.is_empty());
        let tail = tail.into_iter().map(|bytes| protocol::share(bytes, reservation.clone()));
        let body =
            Payload::of([protocol::share(json, reservation.clone())].into_iter().chain(tail));
        let mut reply = reply::of(if is_binary { reply::BINARY } else { reply::JSON }, body);
        reply.headers_mut().extend(is_binary.then(|| (JSON_LENGTH, json_length.into())));
        Ok(reply)
    }
}

/// Computes the outputs at these `positions`. It leaves no work on a GPU even if it is interrupted,
/// so that the watchdog can tell one that hangs.
fn compute(
    context: &mut Context,
    inputs: &[TensorRef],
    positions: &[usize],
    options: RunOptions,
) -> Result<(), Error> {
    if positions.len() == context.signature().outputs.len() {
        return context.run_until_idle(inputs, options);
    }
    let inputs: Vec<_> = inputs.iter().cloned().map(BoundTensor::from).collect();
    let ran = context.run_some(Bindings { inputs: &inputs, outputs: &[] }, positions, options);
    ran.or_else(|stopped| context.wait(None).and(Err(stopped)))
}

impl RequestJson<'_> {
    fn wanted(&self, outputs: &Parts) -> Result<Vec<(usize, bool)>, Error> {
        let all_binary = self.parameters.get("binary_data_output")?.unwrap_or(false);
        let Some(Tensors(named)) = self.outputs.as_ref().filter(|named| !named.0.is_empty()) else {
            return Ok((0..outputs.len()).map(|index| (index, all_binary)).collect());
        };
        let mut wanted = Vec::new();
        for WantedJson { name, parameters } in named {
            parameters.refuse("classification")?;
            parameters.refuse("shared_memory_region")?;
            let index = outputs.index(name)?;
            let is_new = wanted.iter().all(|&(earlier, _)| earlier != index);
            ensure!(is_new, BadInput, "output `{name}` is asked for twice");
            wanted.push((index, parameters.get("binary_data")?.unwrap_or(all_binary)));
        }
        Ok(wanted)
    }
}

/// The text of `json`, counted as it grows: an element can take many times its size.
fn encode(json: &ReplyJson, reservation: &mut Reservation) -> Result<Vec<u8>, Refusal> {
    struct Counted<'a>(Result<Vec<u8>, Refusal>, &'a mut Reservation);

    impl Write for Counted<'_> {
        fn write(&mut self, more: &[u8]) -> io::Result<usize> {
            let Self(Ok(text), reservation) = self else { return Ok(0) };
            if let Err(refusal) = request::append(text, more, reservation) {
                self.0 = Err(refusal);
            }
            Ok(more.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counted = Counted(Ok(Vec::new()), reservation);
    let written = serde_json::to_writer(BufWriter::new(&mut counted), json);
    counted.0.and_then(|text| written.map(|()| text).map_err(Refusal::bad_request))
}
