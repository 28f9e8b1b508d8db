//! `pumice calibrate`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum};
use pumice::{
    Calibrator, Model, Result,
    calibration::{Format, Method},
};
use pumice_core::{ensure, error};
use serde_json::json;

use crate::{
    flags::{
        inputs::InputFlags,
        setup::{self, Setup},
    },
    output::{self, OutputFormat},
};

#[derive(Args)]
pub struct Flags {
    /// An .onnx file
    model: PathBuf,
    /// A folder of real samples: an .npz of inputs by name for each, or a .npy for a lone input
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The table to write
    #[arg(short, long, value_name = "TABLE")]
    output: PathBuf,
    /// How each tensor's range is chosen
    #[arg(long, default_value = "percentile")]
    method: MethodName,
    /// The percentage of values that --method percentile keeps in range
    #[arg(long, value_name = "P", default_value = "99.999", value_parser = percentage)]
    percentile: f64,
    /// [default: json or flatbuffers if TABLE ends so, and otherwise native]
    #[arg(long)]
    format: Option<FormatName>,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Clone, Copy, ValueEnum)]
enum MethodName {
    #[value(alias = "minmax")]
    MinMax,
    Percentile,
    Entropy,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    /// TensorRT's text
    Native,
    Flatbuffers,
    Json,
}

pub fn main(flags: &Flags) -> Result<()> {
    let samples = samples(&flags.data)?;
    let options = flags.setup.options()?;
    let method = match flags.method {
        MethodName::MinMax => Method::MinMax,
        MethodName::Percentile => Method::Percentile(flags.percentile),
        MethodName::Entropy => Method::Entropy,
    };

    let model = Model::open_with(&flags.model, &options)?;
    let mut calibrator = Calibrator::new(&model, &options, method)?;
    drop(model);
    let session = calibrator.session().clone();
    let (signature, limits) = (session.signature(), session.runtime().limits());
    while let Some(findings) = calibrator.start_pass() {
        for (done, path) in (1..).zip(&samples) {
            let inputs = InputFlags::of_file(path).gather(&signature.inputs, &limits)?;
            let names = signature.inputs.iter().map(|spec| &spec.name);
            calibrator.observe(names.zip(&inputs)).map_err(|error| error.at(path.display()))?;
            output::show_progress(&format!("samples for {findings}"), done, samples.len());
        }
    }
    let table = calibrator.table()?;
    table.save(&flags.output, flags.format())?;

    let (tensors, samples) = (table.0.len(), samples.len());
    if flags.output_format.json {
        let device = session.runtime().device();
        output::print(&json!({ "device": device, "samples": samples, "ranges": table.0 }));
    } else {
        setup::print_device(session.runtime());
        say!("wrote {}: {tensors} tensors, from {samples} samples", flags.output.display());
    }
    Ok(())
}

impl Flags {
    fn format(&self) -> Format {
        match self.format {
            Some(FormatName::Json) => Format::Json,
            Some(FormatName::Flatbuffers) => Format::FlatBuffers,
            Some(FormatName::Native) => Format::TensorRt,
            None => Format::of_path(&self.output),
        }
    }
}

fn samples(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = entries.map_err(|why| error!(Io, "cannot list {}: {why}", folder.display()))?;
    paths.retain(|path| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
        let extension = path.extension().unwrap_or_default();
        !is_hidden && ["npz", "npy"].iter().any(|known| extension.eq_ignore_ascii_case(known))
    });
    ensure!(!paths.is_empty(), BadInput, "{} holds no .npz or .npy file", folder.display());
    paths.sort();
    Ok(paths)
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|&number| number > 0.0 && number <= 100.0);
    number.ok_or("expected a number above 0 and at most 100")
}
