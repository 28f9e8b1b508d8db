//! Compiling and calibrating, as the command does them.

use std::{collections::HashMap, path::PathBuf};

use pumice::{
    Arch, LoadSource, Options,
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

fn load(
    source: Source,
    settings: &Settings,
    poll: Poll,
) -> pumice::Result<(pumice::Model, Options)> {
    let mut options = Options::new();
    settings.iter().try_for_each(|(key, value)| options.set(key, value))?;
    Ok((LoadSource::from(source).load(&options, &Interrupt::new(Some(poll)))?, options))
}

#[pyfunction]
pub fn compile(
    py: Python,
    model: Model,
    output: PathBuf,
    archs: Vec<String>,
    settings: Settings,
) -> Result<()> {
    let source = model.source();
    detached(py, |poll| {
        let archs = archs.iter().map(|arch| arch.parse()).collect::<pumice::Result<Vec<Arch>>>()?;
        let (model, options) = load(source, &settings, poll)?;
        model.compile(&archs, &options)?.save(output)
    })
}

#[pyclass(module = "pumice._native")]
pub struct Calibrator(pumice::Calibrator);

#[pymethods]
impl Calibrator {
    #[new]
    fn new(
        py: Python,
        model: Model,
        settings: Settings,
        method: &str,
        percentile: f64,
    ) -> Result<Self> {
        let source = model.source();
        detached(py, |poll| {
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
            let (model, options) = load(source, &settings, poll)?;
            pumice::Calibrator::new(&model, &options, method).map(Self)
        })
    }

    fn start_pass(&mut self) -> bool {
        self.0.start_pass().is_some()
    }

    fn observe(&mut self, py: Python, sample: HashMap<String, Py<Value>>) -> Result<()> {
        detached(py, |_| {
            let (session, mut tensors) = (self.0.session().clone(), Vec::new());
            for (name, value) in &sample {
                let pumice::Value::Tensor(tensor) =
                    value.get().0.snapshot(Some(session.runtime()))?
                else {
                    bail!(BadInput, "`{name}` is not a tensor of numbers")
                };
                tensors.push((name, tensor));
            }
            self.0.observe(tensors)
        })
    }

    fn save(&self, path: PathBuf) -> Result<HashMap<String, f32>> {
        let table = self.0.table()?;
        table.save(&path, Format::of_path(&path))?;
        Ok(table.0.into_iter().collect())
    }
}
