//! Compiling and calibrating, as the command does them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use pumice::{
    Arch, ErrorLimit, LoadSource, Options,
    calibration::{Format, Method},
};
use pumice_common::ort::{Settings, Source};
use pumice_core::{Interrupt, bail, ensure};
use pyo3::prelude::*;

use crate::{
    detached::{Poll, detached},
    errors::Result,
    session::Model,
    value::Value,
};

fn options_of(settings: &Settings) -> pumice::Result<Options> {
    let mut options = Options::new();
    settings.iter().try_for_each(|(key, value)| options.set(key, value))?;
    Ok(options)
}

fn load(source: Source, options: &Options, poll: Poll) -> pumice::Result<pumice::Model> {
    LoadSource::from(source).load(options, &Interrupt::new(Some(poll)))
}

/// That of a model in memory is empty, and no output can replace it.
fn path_of<'a>(source: &Source<'a>) -> &'a Path {
    if let &Source::File(path) = source { path } else { Path::new("") }
}

#[pyfunction]
pub fn compile(
    py: Python,
    model: Model,
    output: PathBuf,
    archs: Vec<String>,
    settings: Settings,
    int8_weights: bool,
) -> Result<()> {
    let source = model.source();
    detached(py, |poll| {
        let options = options_of(&settings)?;
        pumice::check_compiled_destination(&output, path_of(&source), &options.input_files())?;
        let archs = archs.iter().map(|arch| arch.parse()).collect::<pumice::Result<Vec<Arch>>>()?;
        let model = load(source, &options, poll)?;
        let compile = if int8_weights {
            pumice::Model::compile_with_int8_weights
        } else {
            pumice::Model::compile
        };
        compile(&model, &archs, &options)?.save(output)
    })
}

#[pyclass(module = "pumice._native")]
pub struct Calibrator {
    calibrator: pumice::Calibrator,
    model: pumice::Model,
    options: Options,
    output: PathBuf,
}

type Sample = HashMap<String, Py<Value>>;

#[pymethods]
impl Calibrator {
    #[new]
    fn new(
        py: Python,
        model: Model,
        output: PathBuf,
        settings: Settings,
        method: &str,
        percentile: f64,
    ) -> Result<Self> {
        let source = model.source();
        detached(py, |poll| {
            let options = options_of(&settings)?;
            pumice::check_destination(&output, path_of(&source), &[])?;
            ensure!(
                percentile > 0.0 && percentile <= 100.0,
                BadOption,
                "{percentile} is no percentile"
            );
            let method = match method {
                "min-max" | "minmax" => Method::MinMax,
                "percentile" => Method::Percentile(percentile),
                "entropy" => Method::Entropy,
                _ => bail!(BadOption, "expected min-max, percentile or entropy, not `{method}`"),
            };
            let model = load(source, &options, poll)?;
            let calibrator = pumice::Calibrator::new(&model, &options, method)?;
            Ok(Self { calibrator, model, options, output })
        })
    }

    fn start_pass(&mut self) -> bool {
        self.calibrator.start_pass().is_some()
    }

    fn observe(&mut self, py: Python, sample: Sample) -> Result<()> {
        detached(py, |_| self.calibrator.observe(self.tensors(&sample)?))
    }

    fn save(
        &self,
        py: Python,
        max_error: Option<f64>,
        samples: Vec<Sample>,
    ) -> Result<HashMap<String, f32>> {
        detached(py, |poll| -> pumice::Result<_> {
            let mut table = self.calibrator.table()?;
            if let Some(limit) = max_error {
                ensure!(limit >= 0.0, BadOption, "an error cannot be limited to {limit}");
                let ordered =
                    |sample| self.calibrator.session().order_inputs(self.tensors(sample)?);
                let samples = samples.iter().map(ordered).collect::<pumice::Result<Vec<_>>>()?;
                let search = ErrorLimit::new(&self.model, &self.options, &samples, poll)?;
                search.apply(&mut table, limit, &mut |_, _, _| ())?;
            }
            table.save(&self.output, Format::of_path(&self.output))?;
            Ok(table.0.ranges.into_iter().collect())
        })
    }
}

impl Calibrator {
    fn tensors<'a>(&self, sample: &'a Sample) -> pumice::Result<Vec<(&'a String, pumice::Tensor)>> {
        let runtime = self.calibrator.session().runtime();
        let tensor = |(name, value): (_, &Py<Value>)| match value.get().0.snapshot(Some(runtime))? {
            pumice::Value::Tensor(tensor) => Ok((name, tensor)),
            _ => bail!(BadInput, "`{name}` is not a tensor of numbers"),
        };
        sample.iter().map(tensor).collect()
    }
}
