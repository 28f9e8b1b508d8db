//! Reading a request within the limits on its size and its pace.

use std::{
    error::Error,
    io::{self, Read},
    time::Duration,
};

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use hyper::{
    HeaderMap, StatusCode,
    body::{Body, Incoming},
    header::CONTENT_ENCODING,
};
use pumice::Value;
use pumice_core::tensor::Bytes;
use serde::Deserialize;
use tokio::time::{self, Instant};

use super::{
    admission::{Busy, Peer, Reservation, SLOWEST_PACE, spawn},
    flags::ServerLimits,
    reply::{Refusal, check_size},
    state::Server,
};
use crate::protocol::{self, JSON_LENGTH, datatypes, tensors::Received};

/// How much is set aside on the word of a header alone.
const MOST_TRUSTED: usize = 4 << 20;
const ALIGNMENT: usize = 64;
/// JSON up to this length parses faster than another thread wakes.
const SHORT_JSON: usize = 16 << 10;
/// Parsed JSON takes many times the room of its text, and `--max-buffered` counts only the text. So
/// there is a limit on the length of any but an inference's, whose bulk is elements, and on the keys
/// of that.
const MAX_PLAIN_JSON: usize = 1 << 20;
pub const MAX_KEYS: usize = 1 << 14;
/// How long a client that has been refused may go on sending.
const LINGER: Duration = Duration::from_secs(5);

/// A request whose body is still to be read.
pub struct Request {
    pub client: Peer,
    /// `None` while the body is awaited.
    busy: Option<Busy>,
    pub headers: HeaderMap,
    body: Incoming,
    start: Instant,
    received: usize,
}

impl Request {
    pub fn new(client: Peer, headers: HeaderMap, body: Incoming) -> Self {
        client.begin_transfer();
        let busy = Some(client.busy());
        Self { client, busy, headers, body, start: Instant::now(), received: 0 }
    }

    pub fn declared_length(&self) -> Option<usize> {
        self.body.size_hint().exact().map(|length| length.try_into().unwrap_or(usize::MAX))
    }

    /// The next piece of the body, unless it stalls for the client time-out, falls that far behind
    /// the slowest pace, or is evicted.
    pub async fn chunk(
        &mut self,
        limits: &ServerLimits,
    ) -> Result<Option<hyper::body::Bytes>, Refusal> {
        let due = self.start + Duration::from_secs_f64(self.received as f64 / SLOWEST_PACE);
        let deadline = due.min(Instant::now()) + limits.client_timeout;
        self.busy = None;
        let outcome = time::timeout_at(deadline, protocol::next_chunk(&mut self.body)).await;
        self.busy = Some(self.client.busy());

        let received = self.received;
        let too_slow = |more: &str| {
            let message = format!("the body is too slow: {received} bytes of it came{more}");
            Refusal::new(StatusCode::REQUEST_TIMEOUT, message)
        };
        let chunk = outcome.map_err(|_| too_slow(""))?.map_err(|error| {
            let cause = error.source().unwrap_or(&error);
            match cause.downcast_ref().map(io::Error::kind) {
                Some(io::ErrorKind::TimedOut) => too_slow(&format!(", and {cause}")),
                _ => Refusal::bad_request(format_args!(
                    "the body broke off after {received} bytes: {cause}"
                )),
            }
        })?;
        match &chunk {
            Some(chunk) => self.received += chunk.len(),
            None => self.client.begin_transfer(),
        }
        Ok(chunk)
    }

    /// The whole body. Only bytes that have come are counted.
    pub async fn read(&mut self, server: &Server) -> Result<RequestBody, Refusal> {
        let check = |bytes| check_size("the body", bytes, server.limits.max_body, "--max-body");
        let (encoding, json_length) = (self.encoding()?, self.json_length()?);
        let declared = self.declared_length().unwrap_or(0);
        check(declared)?;
        let mut bytes = Vec::<u8>::with_capacity(declared.min(MOST_TRUSTED) + ALIGNMENT);
        // A run reads an input in place if it is aligned, and otherwise has to copy it.
        let data = bytes.as_ptr().addr().wrapping_add(json_length.unwrap_or(0));
        let padding = data.wrapping_neg() % ALIGNMENT;
        bytes.resize(padding, 0);
        let mut reservation = server.buffered.reserve(&self.client);
        while let Some(chunk) = self.chunk(&server.limits).await? {
            check(self.received)?;
            reservation.buffer_async(chunk.len()).await?;
            extend(&mut bytes, &chunk)?;
        }
        let bytes = Bytes::new(bytes).slice(padding..padding + self.received);
        let bytes = bytes.expect("all that was received follows the padding");
        Ok(RequestBody { bytes, encoding, json_length, reservation })
    }

    /// Throws away what is left of the body. Closing on unread bytes would reset the connection, and
    /// a client that writes all before it reads would never see its refusal.
    pub fn finish(mut self) {
        self.client.begin_transfer();
        self.busy = None;
        if !self.body.is_end_stream() {
            let discard = async move {
                while let Ok(Some(_)) = protocol::next_chunk(&mut self.body).await {}
            };
            spawn(Box::pin(async { _ = time::timeout(LINGER, discard).await }));
        }
    }

    fn encoding(&self) -> Result<Option<Encoding>, Refusal> {
        let name = self.headers.get(CONTENT_ENCODING).map(|name| name.as_bytes());
        match name.map(<[u8]>::to_ascii_lowercase).as_deref() {
            None | Some(b"identity") => Ok(None),
            Some(b"gzip") => Ok(Some(Encoding::Gzip)),
            Some(b"deflate") => Ok(Some(Encoding::Deflate)),
            Some(_) => Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the content encoding must be gzip, deflate or none",
            )),
        }
    }

    fn json_length(&self) -> Result<Option<usize>, Refusal> {
        let Some(header) = self.headers.get(JSON_LENGTH) else { return Ok(None) };
        let length = header.to_str().ok().and_then(|text| text.parse().ok());
        length.map(Some).ok_or_else(|| Refusal::bad_request(format!("{JSON_LENGTH} is no length")))
    }
}

#[derive(Clone, Copy)]
enum Encoding {
    Gzip,
    Deflate,
}

impl Encoding {
    fn inflate(self, body: &[u8], limit: usize, held: &mut Reservation) -> Result<Bytes, Refusal> {
        let mut decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(body)),
            Self::Deflate => Box::new(ZlibDecoder::new(body)),
        };
        let damaged = |why| Refusal::bad_request(format!("the body does not decompress: {why}"));
        let (mut bytes, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
        while let length @ 1.. = decoder.read(&mut chunk).map_err(damaged)? {
            check_size("the decompressed body", bytes.len() + length, limit, "--max-body")?;
            append(&mut bytes, &chunk[..length], held)?;
        }
        Ok(Bytes::new(bytes))
    }
}

/// A body as it came.
pub struct RequestBody {
    bytes: Bytes,
    encoding: Option<Encoding>,
    json_length: Option<usize>,
    reservation: Reservation,
}

/// What follows a message's JSON, and the account of all that the message holds.
pub struct BinaryData {
    bytes: Bytes,
    /// Whether the JSON is too short for its elements to be worth counting.
    is_light: bool,
    pub reservation: Reservation,
}

impl RequestBody {
    /// Whether opening and parsing it takes no time or memory to speak of, and never waits.
    pub fn is_light(&self) -> bool {
        // Numbers in binary stay where they are, but strings are copied. A raw body may be either.
        let json = self.json_length.filter(|length| (1..=SHORT_JSON).contains(length));
        let json = json.and_then(|length| self.bytes.get(..length));
        let has_only_numbers = || json.is_some_and(|json| !datatypes::may_name_strings(json));
        self.encoding.is_none() && (self.bytes.len() <= SHORT_JSON || has_only_numbers())
    }

    /// Whether it is Triton's raw binary request, which has no JSON.
    pub fn is_raw(&self) -> bool {
        self.json_length == Some(0)
    }

    /// As [`Self::open`], for a request that has no binary data whatever its headers say.
    pub fn open_json(self, limits: &ServerLimits) -> Result<(Bytes, Reservation), Refusal> {
        let (json, tail) = Self { json_length: None, ..self }.open(limits)?;
        Ok((json, tail.reservation))
    }

    /// Decompresses it, and parts its JSON from what follows.
    pub fn open(self, limits: &ServerLimits) -> Result<(Bytes, BinaryData), Refusal> {
        let is_light = self.is_light();
        let Self { bytes, encoding, json_length, mut reservation } = self;
        let bytes = match encoding {
            None => bytes,
            Some(encoding) => encoding.inflate(&bytes, limits.max_body, &mut reservation)?,
        };
        let (end, middle) = (bytes.len(), json_length.unwrap_or(bytes.len()));
        match bytes.slice(0..middle).zip(bytes.slice(middle..end)) {
            Some((json, bytes)) => Ok((json, BinaryData { bytes, is_light, reservation })),
            None => Err(Refusal::bad_request(format_args!(
                "{JSON_LENGTH} is {middle}, but the body has only {end} bytes"
            ))),
        }
    }
}

impl BinaryData {
    pub fn length(&self) -> usize {
        self.bytes.len()
    }

    /// The `tensors` by name, which must use up the binary data.
    pub fn decode<'a>(
        &mut self,
        tensors: impl IntoIterator<Item = &'a Received<'a>>,
        limits: &ServerLimits,
    ) -> Result<Vec<(String, Value)>, Refusal> {
        let mut decoded = Vec::new();
        for tensor in tensors {
            let place = format!("input `{:.200}`", tensor.name);
            let bytes = tensor.claimed_bytes().map_err(|error| error.at(&place))?;
            check_size(&place, bytes, limits.max_tensor, "--max-tensor")?;
            if !self.is_light {
                let copied = tensor.copied_bytes(&self.bytes).map_err(|error| error.at(&place))?;
                self.reservation.buffer(copied)?;
            }
            let value = tensor.decode(&mut self.bytes);
            let value = value.map_err(|error| Refusal::bad_request(error.at(&place)))?;
            if let Value::Strings(strings) = &value {
                let bytes = strings.iter().map(<[u8]>::len).fold(bytes, usize::saturating_add);
                check_size(&place, bytes, limits.max_tensor, "--max-tensor")?;
            }
            decoded.push((tensor.name.clone(), value));
        }
        match self.bytes.len() {
            0 => Ok(decoded),
            left => Err(Refusal::bad_request(format!("{left} bytes of data belong to no input"))),
        }
    }
}

/// Parses the JSON of any request but an inference.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Refusal> {
    check_size("the JSON", json.len(), MAX_PLAIN_JSON, "a request other than an inference")?;
    serde_json::from_slice(json).map_err(malformed)
}

/// Refuses an inference's JSON if it has more tensors and parameters than any model could want.
pub fn check_keys(json: &[u8]) -> Result<(), Refusal> {
    // Counting every colon is much faster, and mostly enough.
    if json.iter().filter(|&&byte| byte == b':').count() > MAX_KEYS && count_keys(json) > MAX_KEYS {
        let message = format!("the request's JSON has more than {MAX_KEYS} keys");
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(())
}

/// The colons that are outside strings.
fn count_keys(json: &[u8]) -> usize {
    let (mut bytes, mut in_string, mut keys) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => _ = bytes.next(),
            b':' if !in_string => keys += 1,
            _ => {}
        }
    }
    keys
}

pub fn malformed(cause: serde_json::Error) -> Refusal {
    Refusal::bad_request(format_args!("the request's JSON is malformed: {cause}"))
}

/// Extends `bytes`, if what is `held` and the heap allow it.
pub fn append(bytes: &mut Vec<u8>, more: &[u8], held: &mut Reservation) -> Result<(), Refusal> {
    held.buffer(more.len())?;
    extend(bytes, more)
}

fn extend(bytes: &mut Vec<u8>, more: &[u8]) -> Result<(), Refusal> {
    bytes.try_reserve(more.len()).map_err(Refusal::busy)?;
    bytes.extend_from_slice(more);
    Ok(())
}
