//! `pumice calibrate`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum};
use log::LevelFilter;
use pumice::{
    Calibrator, ErrorLimit, Model, Result,
    calibration::{Calibration, Format, Method},
};
use pumice_core::{ensure, error};
use serde_json::json;

use crate::{
    flags::{
        inputs::{ImageFlags, InputFlags},
        setup::{self, Setup},
    },
    output::{self, OutputFormat},
};

const EXTENSIONS: [&str; 11] =
    ["npz", "npy", "jpg", "jpeg", "png", "webp", "bmp", "ppm", "pgm", "pbm", "pnm"];

#[derive(Args)]
pub struct Flags {
    /// An .onnx file
    model: PathBuf,
    /// A folder of real samples: photos, or for each an .npz of inputs by name or a .npy of a lone input
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The table to write
    #[arg(short, long, value_name = "TABLE")]
    output: PathBuf,
    /// Keep in floats the fewest layers that hold each output's relative error within this
    #[arg(long, value_name = "FRACTION", value_parser = fraction)]
    max_error: Option<f64>,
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
    #[command(flatten)]
    image: ImageFlags,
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
    let read: Vec<_> = samples.iter().map(PathBuf::as_path).collect();
    pumice::check_destination(&flags.output, &flags.model, &read)?;
    let options = flags.setup.options()?;
    let method = match flags.method {
        MethodName::MinMax => Method::MinMax,
        MethodName::Percentile => Method::Percentile(flags.percentile),
        MethodName::Entropy => Method::Entropy,
    };

    let model = Model::open_with(&flags.model, &options)?;
    let mut calibrator = Calibrator::new(&model, &options, method)?;
    // Only the search needs the plain weights again.
    let search = flags.max_error.map(|limit| (model, limit));
    let (signature, runtime) =
        (calibrator.session().signature().clone(), calibrator.session().runtime().clone());
    let (limits, mut kept) = (runtime.limits(), Vec::new());
    while let Some(findings) = calibrator.start_pass() {
        for (at, path) in samples.iter().enumerate() {
            let read =
                || InputFlags::of_file(path, &flags.image).gather(&signature.inputs, &limits);
            let inputs = kept.get(at).cloned().map_or_else(read, Ok)?;
            // The first sample's notes tell how all are read.
            log::set_max_level(log::max_level().min(LevelFilter::Warn));
            let names = signature.inputs.iter().map(|spec| &spec.name);
            calibrator.observe(names.zip(&inputs)).map_err(|error| error.at(path.display()))?;
            kept.extend((search.is_some() && at == kept.len()).then_some(inputs));
            output::show_progress(&format!("samples for {findings}"), at + 1, samples.len());
        }
    }
    let mut table = { calibrator }.table()?;
    let error = search.map(|(model, limit)| {
        ErrorLimit::new(&model, &options, &kept, &|| Ok(()))?.apply(
            &mut table,
            limit,
            &mut output::show_progress,
        )
    });
    let error = error.transpose()?;
    table.save(&flags.output, flags.format())?;

    let (Calibration { ranges, floats, .. }, samples) = (&table.0, samples.len());
    if flags.output_format.json {
        output::print(&json!({
            "device": runtime.device(),
            "samples": samples,
            "ranges": ranges,
            "floats": floats,
            "relative_error": error,
        }));
        return Ok(());
    }
    setup::print_device(&runtime);
    say!("wrote {}: {} tensors, from {samples} samples", flags.output.display(), ranges.len());
    if let Some(error) = error {
        say!(
            "the outputs' error is at most {:.3}%; layers in floats: {}",
            100.0 * error,
            floats.len()
        );
        floats.iter().for_each(|layer| say!("  {layer}"));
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
    paths.retain(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes()[0] != b'.'));
    paths.sort();
    let (samples, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| {
        let extension = path.extension().unwrap_or_default();
        !path.is_dir() && EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
    });
    if let Some(first) = others.first() {
        log::warn!(
            "{} of the folder's entries are left out, such as {}; subfolders are not read, and a \
             sample ends in one of .{}",
            others.len(),
            first.display(),
            EXTENSIONS.join(" .")
        );
    }
    ensure!(
        !samples.is_empty(),
        BadInput,
        "{} holds no photo, .npz or .npy file",
        folder.display()
    );
    Ok(samples)
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|&number| number > 0.0 && number <= 100.0);
    number.ok_or("expected a number above 0 and at most 100")
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..1.0).contains(number));
    number.ok_or("expected a number below 1, such as 0.01 for 1%")
}
