//! `pumice run`, with what it can add to a run: times, a profile, and the largest entries.

mod outputs;
mod peak;
mod profile;
mod timing;
mod top;

use std::{num::NonZeroUsize, path::PathBuf, time::Instant};

use clap::Args;
use pumice::{Context, Input, Limits, Result, Session, TensorRef, files};
use serde_json::{Value, json};

use crate::{
    flags::{Workload, setup},
    output::{self, OutputFormat, milliseconds_since},
    protocol::parts::Parts,
};
use outputs::Output;
use peak::Peak;
use profile::Profile;
use timing::{STATISTICS, Times, TimingFlags};
use top::Labels;

#[derive(Args)]
pub struct Flags {
    /// Save the outputs under the model's names. A .npy file takes a model's only output
    #[arg(short, long, value_name = "FILE.npz")]
    outputs: Option<PathBuf>,
    /// Save them as output_0, output_1 and so on
    #[arg(long, requires = "outputs")]
    numbered_outputs: bool,
    /// Print the indices and values of the N largest entries of the first output of numbers
    #[arg(long, value_name = "N")]
    print_top: Option<NonZeroUsize>,
    /// Class names, one on each line or as JSON [default: the model's `labels` metadata]
    #[arg(long, value_name = "FILE", requires = "print_top")]
    labels: Option<PathBuf>,
    /// Print the time of each step and its share of the device's peak, averaged over repeat × number further runs
    #[arg(long)]
    profile: bool,
    /// Write the steps of one run as a trace for Perfetto
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    timing: TimingFlags,
}

impl Flags {
    pub fn check_destinations(&self) -> Result<()> {
        let Workload { model, inputs, setup } = &self.workload;
        let options = setup.options()?;
        let mut read = options.input_files();
        read.extend(inputs.possible_files().chain(self.labels.as_deref()));
        let mut written = self.outputs.iter().chain(&self.trace);
        written.try_for_each(|path| pumice::check_destination(path, model, &read))
    }
}

/// What running showed.
struct Report<'a> {
    load_ms: f64,
    first_run_ms: f64,
    outputs: Vec<Output<'a>>,
    /// With the name of their output.
    top: Option<(&'a str, Vec<top::Entry>)>,
    times: Option<Times>,
    profile: Option<Profile>,
}

pub fn main(flags: &Flags) -> Result<()> {
    let Workload { model, inputs, setup } = &flags.workload;
    let (options, start) = (setup.options()?, Instant::now());
    let session = Session::open(model, &options)?;
    let load_ms = milliseconds_since(start);
    let labels = match flags.print_top {
        Some(_) => top::labels(flags.labels.as_deref(), session.description())?,
        None => Labels::new(),
    };
    let (signature, limits) = (session.signature(), session.runtime().limits());
    let inputs = inputs.gather(&signature.inputs, &limits)?;
    let inputs = inputs.iter().map(Input::view).collect::<Result<Vec<_>>>()?;

    let parts = Parts::outputs(&signature.outputs)?;
    let report = session
        .with_context(|context| run(flags, context, &inputs, &parts, &labels, &limits, load_ms))?;
    let peaks = if flags.profile { Peak::of_each_device(session.runtime()) } else { Vec::new() };
    match flags.output_format.json {
        true => report.to_json(&session, &peaks).map(|json| output::print(&json)),
        false => report.print(&session, &peaks),
    }
}

fn run<'a>(
    flags: &Flags,
    context: &mut Context,
    inputs: &[TensorRef],
    parts: &'a Parts,
    labels: &Labels,
    limits: &Limits,
    load_ms: f64,
) -> Result<Report<'a>> {
    let start = Instant::now();
    context.run(inputs)?;
    let first_run_ms = milliseconds_since(start);
    let outputs = outputs::list(parts, context)?;
    if let Some(path) = &flags.outputs {
        outputs::save(path, parts, context, flags.numbered_outputs, limits)?;
    }
    let largest = |count: NonZeroUsize| top::of_first_output(parts, context, count.get(), labels);
    let top = flags.print_top.map(largest).transpose()?;

    let is_timed = flags.timing.are_given() || flags.output_format.json;
    let times = is_timed.then(|| flags.timing.measure(context, inputs)).transpose()?;
    let mut profile = None;
    if flags.profile || flags.trace.is_some() {
        let taken = Profile::take(context, inputs, flags.timing.runs())?;
        if let Some(path) = &flags.trace {
            files::write_atomically(path, taken.to_trace().to_string().as_bytes())?;
        }
        profile = flags.profile.then_some(taken);
    }
    Ok(Report { load_ms, first_run_ms, outputs, top, times, profile })
}

impl Report<'_> {
    fn print(&self, session: &Session, peaks: &[Peak]) -> Result<()> {
        setup::print_device_and_precision(session.runtime(), session.precision());
        setup::print_placement(&session.placement()?);
        outputs::print(&self.outputs);
        if let Some((output, entries)) = &self.top {
            top::print(output, entries);
        }
        if let Some(profile) = &self.profile {
            profile.print(peaks);
        }
        if let Some(times) = &self.times {
            let peak = output::size(session.runtime().budget().peak());
            let Self { load_ms, first_run_ms, .. } = self;
            say!("load: {load_ms:.1} ms, first run: {first_run_ms:.1} ms, peak memory: {peak}");
            times.print();
        }
        Ok(())
    }

    fn to_json(&self, session: &Session, peaks: &[Peak]) -> Result<Value> {
        let runtime = session.runtime();
        let arena = |(device, counters): (&str, pumice::Statistics)| {
            let counters = json!({
                "num_allocs": counters.num_allocs,
                "num_reserves": counters.num_reserves,
                "num_arena_extensions": counters.num_arena_extensions,
                "num_arena_shrinkages": counters.num_arena_shrinkages,
                "bytes_in_use": counters.bytes_in_use,
                "total_allocated_bytes": counters.total_allocated_bytes,
                "max_bytes_in_use": counters.max_bytes_in_use,
                "max_alloc_size": counters.max_alloc_size,
                "bytes_limit": counters.bytes_limit,
            });
            (device.to_owned(), counters)
        };
        let mut report = json!({
            "device": runtime.device(),
            "device_reason": runtime.device_reason(),
            "notes": runtime.notes(),
            "precision": session.precision(),
            "placement": setup::steps_by_device(&session.placement()?),
            "outputs": outputs::to_json(&self.outputs, &runtime.limits())?,
            "top": self.top.as_ref().map(|(_, entries)| top::to_json(entries)),
            "open_device_ms": runtime.opening_time().as_secs_f64() * 1000.0,
            "load_ms": self.load_ms,
            "first_run_ms": self.first_run_ms,
            "peak_bytes": runtime.budget().peak(),
            "lean": session.is_lean(),
            "arenas": runtime.arena_statistics().map(arena).collect::<Value>(),
            "profile": self.profile.as_ref().map(|profile| profile.to_json(peaks)),
            "peaks": peaks.iter().map(|peak| (&peak.device, peak.to_json())).collect::<Value>(),
        });
        for (name, time) in self.times.iter().flat_map(|times| STATISTICS.iter().zip(times.0)) {
            report[format!("{name}_ms")] = time.into();
        }
        Ok(report)
    }
}
