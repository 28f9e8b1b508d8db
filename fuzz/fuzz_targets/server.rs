//! Any request gets a reply that blames no fault on the server, which runs in this process on a
//! free loopback port.
//!
//! An input is `METHOD PATH`, any lines of headers, an empty line and the body.

#![no_main]
#![allow(dead_code, unused_imports, reason = "the rest of the command uses the rest")]

use std::{
    env, fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    process,
    sync::OnceLock,
    thread,
};

use clap::Parser;
use pumice::DType;
use pumice_core::onnx::{Dim, Graph, Model, Node, write::write_model};

/// Where the server said that it listens.
static ADDRESS: OnceLock<SocketAddr> = OnceLock::new();

macro_rules! say {
    ($($text:tt)*) => { crate::note_address(&format!($($text)*)) };
}

#[path = "../../host/src/bin/pumice/protocol/mod.rs"]
mod protocol;
#[path = "../../host/src/bin/pumice/server/mod.rs"]
mod server;

#[path = "../../host/src/bin/pumice/flags"]
mod flags {
    pub mod setup;
}

mod toolchain {
    pub fn in_process() -> pumice::gpu::Toolchain {
        Default::default()
    }
}

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    flags: server::Flags,
}

const FLAGS: &str = "--listen 127.0.0.1:0 --device cpu --threads 1 --allow-upload --max-upload 1MiB \
                     --max-body 1MiB --max-tensor 1MiB --client-timeout 0.2 --option mem_limit=64MiB";
/// Each is served under its name, as a model that gives back a matrix of it. `text` takes strings.
const TYPES: [DType; 6] = [DType::F32, DType::F16, DType::F64, DType::I64, DType::U8, DType::Bool];

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| {
    let reply = ask(input);
    assert!(!reply.starts_with(b"HTTP/1.1 500"), "{}", reply.escape_ascii());
    if input.windows(6).any(|word| word == b"unload") {
        for name in TYPES.iter().map(DType::to_string).chain(["text".into()]) {
            ask(format!("POST /v2/repository/models/{name}/load").as_bytes());
        }
    }
});

fn start() {
    // The server runs its own executable for a remote command.
    if env::var_os("PUMICE_SERVED_COMMAND").is_some() {
        process::exit(0);
    }
    for name in ["NOTIFY_SOCKET", protocol::token::VARIABLE] {
        // SAFETY: there is no other thread yet.
        unsafe { env::remove_var(name) };
    }
    let models = env::current_exe().unwrap().with_file_name("served-models");
    fs::create_dir_all(&models).unwrap();
    for dtype in TYPES {
        let graph = Graph::new([Node::new("Identity", &["x"], &["y"])]);
        let graph = graph.dynamic_input("x", dtype, [Dim::Unknown; 2]).output("y");
        let file = write_model(&Model::new(21, graph));
        pumice::files::write_atomically(&models.join(format!("{dtype}.onnx")), &file).unwrap();
    }
    let classifier = include_bytes!("../../tests/cases/text-classifier/model.onnx");
    pumice::files::write_atomically(&models.join("text.onnx"), classifier).unwrap();
    let words = ["serve", "--models", models.to_str().unwrap()];
    let Command { flags } = Command::parse_from(words.into_iter().chain(FLAGS.split_whitespace()));
    thread::spawn(move || server::main(&flags).unwrap());
    ADDRESS.wait();
    assert!(ask(b"GET /v2/models/f32/ready").starts_with(b"HTTP/1.1 200"));
}

fn note_address(line: &str) {
    if let Some(address) = line.strip_prefix("listening on http://") {
        ADDRESS.set(address.parse().unwrap()).unwrap();
    }
}

fn ask(input: &[u8]) -> Vec<u8> {
    let (head, body) = match input.windows(2).position(|pair| pair == b"\n\n") {
        Some(end) => (&input[..end], &input[end + 2..]),
        None => (input.trim_ascii_end(), &[][..]),
    };
    let mut lines = head.split(|&byte| byte == b'\n');
    let mut request = lines.next().unwrap_or_default().to_vec();
    write!(request, " HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n", body.len())
        .unwrap();
    lines.for_each(|line| request.extend([line, b"\r\n"].concat()));
    request.extend([b"\r\n", body].concat());

    let (mut stream, mut reply) = (TcpStream::connect(ADDRESS.wait()).unwrap(), Vec::new());
    // The server may hang up on what is not HTTP.
    let _ = stream.write_all(&request).and_then(|()| stream.read_to_end(&mut reply));
    reply
}
