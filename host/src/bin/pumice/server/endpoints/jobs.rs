//! Remote commands. Each is a process of this executable, with a temporary folder for its files.
//!
//! So it does and prints just what it would at a terminal on this machine, its start-up time and
//! peak memory are its own, and the served models outlive whatever becomes of it.

use std::{
    ffi::OsString,
    fmt::Display,
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use hyper::{body::Bytes, header::HeaderValue};
use pumice::{Error, OptionOwner, Options, Purpose, Runtime, Value, files};
use pumice_core::{error, memory::Charge, onnx::write::write_strings};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Command,
    sync::mpsc,
    time::{self, Instant},
};

use crate::{
    protocol::{
        self, Payload,
        allowed::Subcommand,
        commands::{CommandRequest, Completion, Event, HEARTBEAT, ModelSource},
        failed_to,
        tensors::Received,
        token,
    },
    server::{
        admission::{Reservation, blocking, spawn},
        model_options::{self, Settings},
        reply::{self, Answer, Refusal},
        repository::{ModelName, Stored, hide},
        request::{self, Request, RequestBody},
        state::Server,
        supervisor,
        uploads::{self, StoredFile},
    },
};

/// The most of a command's standard error that is passed on.
const MAX_NOTES: u64 = 1 << 20;
/// The file for its standard output.
const PRINTED: &str = "printed";

/// A command that is checked, with its files in place.
struct Job {
    arguments: Vec<OsString>,
    folder: TempDir,
    /// Where its model is, which callers need not learn.
    model_folder: PathBuf,
    /// Each flag that writes, and where to.
    writes: Vec<(String, PathBuf)>,
    /// `None` if it runs no model, and otherwise any limit of the caller's own.
    memory: Option<Option<usize>>,
    uploads: Vec<Arc<StoredFile>>,
}

/// Refuses with a status, or else streams [`Event`]s until the command has ended.
pub async fn answer(
    server: &Arc<Server>,
    subcommand: &'static Subcommand,
    request: &mut Request,
) -> Answer {
    let message = request.read(server).await?;
    let (start, place, shared) =
        (Instant::now(), server.admit(&server.usual, &request.client)?, server.clone());
    let job = server.parser.run(move || Job::prepare(&shared, subcommand, message)).await?;

    let (server, (caller, body)) = (server.clone(), mpsc::channel(8));
    let (busy, reservation) = (request.client.busy(), server.buffered.reserve(&request.client));
    spawn(Box::pin(async move {
        let timeout = server.limits.command_timeout;
        let late = || error!(Deadline, "the command passed its deadline of {timeout:?}").into();
        // Dropping the command's future kills its process.
        let outcome = tokio::select! {
            outcome = job.run(&server, &caller, start, reservation) => outcome,
            () = time::sleep_until(start + timeout) => Err(late()),
            () = keep_alive(&caller) => return,
        };
        drop((place, busy));
        let failure = |refusal: Refusal| vec![line(&Event::Failed(refusal.message))];
        for part in outcome.unwrap_or_else(failure) {
            let _ = caller.send(part).await;
        }
    }));
    let mut reply = reply::of(reply::BINARY, Payload::Streamed(body));
    // Or else nginx would sit on the signs of life.
    reply.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(reply)
}

/// Returns when the caller has gone.
async fn keep_alive(caller: &mpsc::Sender<Bytes>) {
    while caller.send(line(&Event::Alive)).await.is_ok() {
        time::sleep(HEARTBEAT).await;
    }
}

/// The server's options, and then the `own` ones of the model called `name`. Those that shape
/// the graph are as they come out under what a caller has `asked` for.
fn served_options(
    server: &Server,
    name: &str,
    own: Settings,
    asked: &Settings,
) -> Result<Settings, Refusal> {
    let repository = &server.repository;
    let shapes_graph = |(key, _): &(String, _)| {
        Options::key(key).is_ok_and(|key| key.owner() == OptionOwner::Graph)
    };
    let over = |runtime: &Runtime, settings: &Settings| {
        let graph = settings.iter().filter(|it| shapes_graph(it)).cloned().collect();
        runtime.with_options(&model_options::options_of(&graph)?)
    };
    // A loaded model knows what its layers came to, those of the request that loaded it included.
    let served = match repository.served(ModelName { name, version: None }) {
        Ok(served) => served.session.runtime().clone(),
        Err(_) => over(&repository.runtime, &own)?,
    };
    let graph = over(&served, asked)?.graph_options().into_iter();
    let others = server.options.iter().cloned().chain(own).filter(|it| !shapes_graph(it));
    Ok(others.chain(graph.map(|(key, value)| (key.into(), value))).collect())
}

fn line(event: &Event) -> Bytes {
    format!("{}\n", serde_json::json!(event)).into()
}

impl Job {
    fn prepare(
        server: &Server,
        subcommand: &Subcommand,
        message: RequestBody,
    ) -> Result<Self, Refusal> {
        let (json, mut tail) = message.open(&server.limits)?;
        let command: CommandRequest<Received> = request::parse(&json)?;
        let forbidden = |error| Refusal::new(hyper::StatusCode::FORBIDDEN, error);
        let options = subcommand.check(&command).map_err(forbidden)?;
        let mut inputs =
            tail.decode(command.inputs.iter().chain(&command.reads), &server.limits)?;
        let reads = inputs.split_off(command.inputs.len());

        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("pumice-job-").permissions(private).tempdir();
        let mut job = Self {
            arguments: vec![subcommand.name.into()],
            folder: folder.map_err(failed_to("make a temporary folder"))?,
            model_folder: server.repository.folder.clone(),
            writes: Vec::new(),
            memory: subcommand.runs_model.then(|| options.limit()),
            uploads: Vec::new(),
        };
        if let Some(source) = &command.model {
            let model = job.place_model(server, source, &command.options)?;
            job.arguments.push(model.into());
            if command.flags.iter().all(|(flag, _)| flag != "device") {
                job.pass("device", Some(server.repository.runtime.device()));
            }
        }
        command.flags.iter().for_each(|(flag, value)| job.pass(flag, value.as_ref()));
        command.options.iter().for_each(|(key, value)| job.pass_option(key, value));
        job.pass_inputs(&inputs)?;
        for (flag, contents) in &reads {
            subcommand.allow(flag, subcommand.reads).map_err(forbidden)?;
            let Value::Tensor(contents) = contents else {
                return Err(Refusal::bad_request(format_args!("the {flag} must be UINT8")));
            };
            job.pass_file(flag, flag, contents.bytes())?;
        }
        for (flag, extension) in command.writes {
            let mut path = job.folder.path().join(&flag);
            if reads.iter().all(|(read, _)| **read != *flag) {
                path.set_extension(extension);
                job.pass(&flag, Some(&path));
            }
            job.writes.push((flag, path));
        }
        Ok(job)
    }

    fn place_model(
        &mut self,
        server: &Server,
        source: &ModelSource,
        asked: &Settings,
    ) -> Result<PathBuf, Refusal> {
        match source {
            ModelSource::Served(name) => {
                // It runs as it is served, but for what only concerns the server's own process.
                let servers_own = ["device", "threads", "reserve", "save"];
                let Stored { path, settings, .. } = server.repository.stored(name)?;
                for (key, value) in served_options(server, name, settings, asked)? {
                    if key.trim() == "tuning_results_path" {
                        self.copy_tuning_results(Path::new(&value))?;
                    } else if !servers_own.iter().any(|word| key.contains(word)) {
                        self.pass_option(&key, value);
                    }
                }
                Ok(path)
            }
            ModelSource::Uploaded(files) => {
                // It stays within the server's limits.
                let is_limit = |key: &str| key.starts_with("max_") || key == "cpu_affinity";
                let limits = server.options.iter().filter(|(key, _)| is_limit(key.trim()));
                limits.for_each(|(key, value)| self.pass_option(key, value));
                self.model_folder = self.folder.path().join("model");
                self.uploads = server.uploads()?.lay_out(files, &self.model_folder)?;
                let model = files.first().map_or("", |file| &file.path);
                Ok(self.model_folder.join(uploads::relative(model)?))
            }
        }
    }

    /// Gives a run a copy of the server's tuning results, as its caller may have it add to them.
    fn copy_tuning_results(&mut self, original: &Path) -> Result<(), Error> {
        if self.arguments[0] == "tune" {
            return Ok(());
        }
        let copy = self.folder.path().join("server-tuning.json");
        if original.exists() {
            fs::copy(original, &copy).map_err(failed_to("copy the server's tuning results"))?;
        }
        self.pass_option("tuning_results_path", copy.display());
        Ok(())
    }

    /// A flag and its value are one argument, so that no value can pass for a flag.
    fn pass(&mut self, flag: &str, value: Option<impl Into<OsString>>) {
        let mut argument = OsString::from(format!("--{flag}"));
        argument.extend(value.into_iter().flat_map(|value| ["=".into(), value.into()]));
        self.arguments.push(argument);
    }

    fn pass_option(&mut self, key: &str, value: impl Display) {
        self.pass("option", Some(format!("{key}={value}")));
    }

    /// Strings go as ONNX's tensors, because NumPy would pad each to the length of the longest.
    fn pass_inputs(&mut self, inputs: &[(String, Value)]) -> Result<(), Error> {
        let mut arrays = Vec::new();
        for (at, (name, value)) in inputs.iter().enumerate() {
            match value {
                Value::Strings(strings) => {
                    let file = write_strings(name, strings);
                    self.pass_file("inputs", &format!("strings-{at}.pb"), &file)?;
                }
                numbers => arrays.push((&**name, numbers)),
            }
        }
        if arrays.is_empty() {
            return Ok(());
        }
        self.pass_file("inputs", "inputs", &files::encode_npz(arrays)?)
    }

    fn pass_file(&mut self, flag: &str, name: &str, contents: &[u8]) -> Result<(), Error> {
        let path = self.folder.path().join(name);
        fs::write(&path, contents).map_err(failed_to(format_args!("store the {flag}")))?;
        self.pass(flag, Some(path));
        Ok(())
    }

    /// Takes from the models' budget what the caller asked for, or else all that is free, and holds
    /// the command to it.
    fn reserve_memory(&mut self, server: &Server) -> Result<Option<Charge>, Error> {
        let budget = server.repository.runtime.budget();
        let (Some(asked), Some(limit)) = (self.memory, budget.limit()) else { return Ok(None) };
        let bytes = asked.unwrap_or(limit.saturating_sub(budget.held()));
        self.pass_option("mem_limit", bytes);
        budget.charge(bytes, Purpose::Workspace).map(Some)
    }

    /// Runs the command in its turn, and gives the rest of the reply, which keeps `reservation`.
    async fn run(
        mut self,
        server: &Arc<Server>,
        caller: &mpsc::Sender<Bytes>,
        start: Instant,
        reservation: Reservation,
    ) -> Result<Vec<Bytes>, Refusal> {
        let _turn = server.commands.turn().await;
        let _memory = self.reserve_memory(server)?;
        let printed = File::create(self.folder.path().join(PRINTED));
        // Unlike its path, this link still leads to the running version after an upgrade.
        let mut child = Command::new("/proc/self/exe")
            .arg0("pumice")
            .args(&self.arguments)
            .env(supervisor::SERVED, "1")
            .env_remove(supervisor::NOTIFY_SOCKET)
            .env_remove(token::VARIABLE)
            .stdin(Stdio::piped())
            .stdout(printed.map_err(failed_to("store the output"))?)
            .stderr(Stdio::piped())
            // A terminal's Ctrl-C is for the server, which drains.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .map_err(failed_to("start the command"))?;
        let _lifeline = child.stdin.take();

        if let Some(notes) = child.stderr.take() {
            let mut notes = BufReader::new(notes.take(MAX_NOTES)).split(b'\n');
            while let Ok(Some(note)) = notes.next_segment().await {
                let note = hide(&String::from_utf8_lossy(&note), &self.model_folder);
                let _ = caller.send(line(&Event::Note(hide(&note, self.folder.path())))).await;
            }
        }
        let status = child.wait().await.map_err(failed_to("wait for the command"))?;
        if status.code().is_none() {
            return Err(error!(Io, "the command was ended by {status}").into());
        }
        blocking(move || self.collect(reservation, status.success(), start)).await
    }

    fn collect(
        self,
        mut reservation: Reservation,
        succeeded: bool,
        start: Instant,
    ) -> Result<Vec<Bytes>, Refusal> {
        let mut contents = Vec::new();
        let mut read = |path: &PathBuf| {
            let length = fs::metadata(path).map_or(0, |file| file.len());
            reservation.buffer(length.try_into().unwrap_or(usize::MAX))?;
            let bytes = fs::read(path).map_err(failed_to("read the command's results"))?;
            Ok::<_, Refusal>(contents.push_mut(bytes).len())
        };
        let printed_bytes = read(&self.folder.path().join(PRINTED))?;
        let written = self.writes.iter().filter(|(_, path)| path.exists());
        let files = written.map(|(flag, path)| read(path).map(|length| (flag.clone(), length)));
        let files = files.collect::<Result<_, _>>()?;
        drop(self);

        let server_ms = start.elapsed().as_secs_f64() * 1e3;
        let completion =
            line(&Event::Ended(Completion { succeeded, server_ms, printed_bytes, files }));
        let reservation = Arc::new(reservation);
        let contents =
            contents.into_iter().map(|bytes| protocol::share(bytes, reservation.clone()));
        Ok([completion].into_iter().chain(contents).collect())
    }
}
