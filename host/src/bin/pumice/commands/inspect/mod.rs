//! `pumice inspect`, and its drawing of a plan.

mod chart;

use std::{num::NonZeroU16, path::PathBuf};

use clap::Args;
use pumice::{
    Budget, Container, Description, Dimension, Error, ErrorKind, Footprint, Model, Options,
    Placement, Result, Runtime, Session, Shape, Signature, SignatureExt, ValueSpec, files,
    parse_named_shape,
};
use pumice_core::bail;
use serde_json::{Value, json};

use crate::{
    flags::{
        inputs::place_shapes,
        setup::{self, Setup},
    },
    output::{self, OutputFormat},
    protocol::parts::Parts,
};

/// The most of a metadata value that a table shows.
const MAX_VALUE: usize = 100;

#[derive(Args)]
pub struct Flags {
    /// An .onnx or .pumice file
    model: PathBuf,
    /// The shape of an input whose sizes the model leaves open, to predict memory for; repeatable
    #[arg(long = "shape", value_name = "NAME=1x3x224x224", value_parser = parse_named_shape)]
    shapes: Vec<(String, Shape)>,
    /// Predict the peak of this many runs at once
    #[arg(long, value_name = "N", default_value = "1")]
    concurrent_runs: NonZeroU16,
    /// Draw when and where each activation lives
    #[arg(long, value_name = "FILE.svg")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    setup: Setup,
}

/// All that there is to say about a model.
struct Report {
    runtime: Runtime,
    description: Description,
    signature: Signature,
    precision: Option<String>,
    placement: Option<Vec<Placement>>,
    /// The prediction, or why there is none.
    footprint: Result<Footprint, String>,
    runs: usize,
}

pub fn main(flags: &Flags) -> Result<()> {
    let options = flags.setup.options()?;
    // The question is what limit is enough, so the limit must not stand in the way of the answer.
    let limit = options.limit();
    let report = examine(flags, &options.mem_limit(usize::MAX).budget(Budget::new(None)))?;
    if flags.output_format.json {
        output::print(&report.to_json())
    } else {
        report.print()
    }
    if let Some((peak, limit)) = report.peak().zip(limit).filter(|(peak, limit)| peak > limit) {
        log::warn!("the fastest plan needs {peak} bytes, which is over the limit of {limit}");
    }
    if !report.description.unsupported.is_empty() {
        log::warn!("the model cannot run: {}", report.description.unsupported.join(", "));
    }
    match &report.footprint {
        Err(why) if flags.svg.is_some() => bail!(BadInput, "no plan can be drawn, because {why}"),
        _ => Ok(()),
    }
}

/// The report on a model that cannot run, for this `cause` if it lists no other.
fn unsupported(flags: &Flags, runtime: Runtime, runs: usize, cause: &Error) -> Result<Report> {
    let mut description = Model::describe(&flags.model, &flags.setup.options()?)?;
    if description.unsupported.is_empty() {
        description.unsupported.push(cause.to_string());
    }
    let (signature, precision, placement) = (description.declared.clone(), None, None);
    let footprint = Err("the model cannot run".into());
    Ok(Report { runtime, description, signature, precision, placement, footprint, runs })
}

fn examine(flags: &Flags, options: &Options) -> Result<Report> {
    let runs = flags.concurrent_runs.get().into();
    let session = match Session::open(&flags.model, options) {
        Err(why) if why.kind() == ErrorKind::Unsupported => {
            return unsupported(flags, Runtime::new(options)?, runs, &why);
        }
        session => session?,
    };
    let (runtime, signature) = (session.runtime().clone(), session.signature().clone());
    let inputs = Parts::inputs(&signature.inputs)?;
    place_shapes(&inputs, &flags.shapes)?;
    let footprint = match signature.input_shapes(&flags.shapes) {
        _ if inputs.iter().any(|part| part.is_text()) => {
            Err("sizes depend on the length of the inputs' strings".into())
        }
        Err(why) if flags.shapes.is_empty() => Err(format!("{why}, with --shape")),
        shapes => {
            let shapes = shapes?;
            let footprint = session.predict(&shapes)?;
            if let Some(path) = flags.svg.as_ref().filter(|_| footprint.is_some()) {
                let title = flags.model.display().to_string();
                let svg = chart::draw(&title, &session.memory_map(&shapes)?);
                files::write_atomically(path, svg.as_bytes())?;
            }
            footprint.ok_or_else(|| "steps or sizes depend on the inputs' data".into())
        }
    };
    let (description, placement) = (session.description().clone(), Some(session.placement()?));
    let precision = session.precision().map(String::from);
    Ok(Report { runtime, description, signature, precision, placement, footprint, runs })
}

impl Report {
    fn peak(&self) -> Option<usize> {
        self.footprint.as_ref().ok().map(|footprint| footprint.peak(self.runs))
    }

    /// The steps that the chosen device leaves to another.
    fn fallbacks(&self) -> impl Iterator<Item = &Placement> {
        self.placement.iter().flatten().filter(|step| &*step.device != self.runtime.device())
    }

    fn portable_steps(&self) -> impl Iterator<Item = &Placement> {
        self.placement.iter().flatten().filter(|step| step.is_portable)
    }

    fn opsets(&self) -> impl Iterator<Item = (&str, i64)> {
        let opsets = self.description.opsets.iter();
        opsets
            .map(|(domain, version)| (if domain.is_empty() { "ai.onnx" } else { domain }, *version))
    }

    fn print(&self) {
        let Description { producer, metadata, operators, unsupported, .. } = &self.description;
        say!("producer: {}", if producer.is_empty() { "unknown" } else { producer });
        let opsets: Vec<_> =
            self.opsets().map(|(domain, number)| format!("{domain} {number}")).collect();
        say!("opsets: {}", opsets.join(", "));
        let spec = |spec: ValueSpec| [spec.name().into(), spec.to_string()];
        output::table("inputs", b"<<", ValueSpec::all(&self.signature.inputs).map(spec));
        output::table("outputs", b"<<", ValueSpec::all(&self.signature.outputs).map(spec));
        let entry = |(key, value): &(String, String)| match value.char_indices().nth(MAX_VALUE) {
            Some((cut, _)) => [key.clone(), format!("{}…", &value[..cut])],
            None => [key.clone(), value.clone()],
        };
        output::table("metadata", b"<<", metadata.iter().map(entry));
        let counts = operators.iter().map(|(name, count)| [count.to_string(), name.clone()]);
        output::table("operators", b"><", counts);
        output::table("unsupported", b"<", unsupported.iter().map(|what| [what.clone()]));

        let Some(placement) = &self.placement else { return };
        setup::print_device_and_precision(&self.runtime, self.precision.as_deref());
        setup::print_placement(placement);
        let fallback =
            |step: &Placement| [&*step.device, step.primitive, &step.origin].map(String::from);
        output::table("steps on another device", b"<<<", self.fallbacks().map(fallback));
        output::table("steps on portable kernels", b"<<<", self.portable_steps().map(fallback));
        match &self.footprint {
            Ok(footprint) => self.print_memory(footprint),
            Err(why) => say!("memory: unknown, because {why}"),
        }
    }

    fn print_memory(&self, footprint: &Footprint) {
        let rows = [
            ("weights", footprint.weights),
            ("activations", footprint.activations.saturating_mul(self.runs)),
            ("workspace", footprint.workspace.saturating_mul(self.runs)),
            ("peak", footprint.peak(self.runs)),
        ];
        let heading = match self.runs {
            1 => "memory".into(),
            runs => format!("memory for {runs} concurrent runs"),
        };
        let row = |(purpose, bytes): (&str, _)| {
            [purpose.into(), format!("{bytes} bytes"), output::size(bytes)]
        };
        output::table(&heading, b"<>>", rows.map(row));
    }

    fn to_json(&self) -> Value {
        let dim = |dim: &Dimension| match dim {
            Dimension::Fixed(size) => json!(size),
            Dimension::Named(name) => json!(name),
            Dimension::Open => Value::Null,
        };
        let spec = |spec: ValueSpec| {
            let (kind, dims) = match spec.container() {
                Container::Tensor => {
                    let optional = if spec.is_optional() { "optional " } else { "" };
                    (format!("{optional}{}", spec.element()), spec.parts()[0].dims.as_ref())
                }
                _ => (spec.to_string(), None),
            };
            let shape = dims.map(|all| all.iter().map(dim).collect::<Value>());
            json!({ "name": spec.name(), "type": kind, "shape": shape })
        };
        let fallback = |step: &Placement| {
            let (node, device) = (&*step.origin, &*step.device);
            json!({ "node": node, "primitive": step.primitive, "device": device })
        };
        let (description, footprint) = (&self.description, self.footprint.as_ref().ok());
        json!({
            "producer": description.producer,
            "opsets": Value::from_iter(self.opsets()),
            "inputs": ValueSpec::all(&self.signature.inputs).map(spec).collect::<Value>(),
            "outputs": ValueSpec::all(&self.signature.outputs).map(spec).collect::<Value>(),
            "metadata": Value::from_iter(description.metadata.iter().cloned()),
            "operators": Value::from_iter(description.operators.iter().cloned()),
            "unsupported": description.unsupported,
            "device": self.runtime.device(),
            "device_reason": self.runtime.device_reason(),
            "precision": self.precision,
            "notes": self.runtime.notes(),
            "placement": self.placement.as_deref().map(setup::steps_by_device),
            "fallbacks": self.fallbacks().map(fallback).collect::<Value>(),
            "portable_steps": self.portable_steps().map(fallback).collect::<Value>(),
            "concurrent_runs": self.runs,
            "weights_bytes": footprint.map(|all| all.weights),
            "activations_bytes": footprint.map(|all| all.activations.saturating_mul(self.runs)),
            "workspace_bytes": footprint.map(|all| all.workspace.saturating_mul(self.runs)),
            "peak_bytes": self.peak(),
            "peak_unknown_because": self.footprint.as_ref().err(),
        })
    }
}
