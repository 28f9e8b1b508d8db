//! Inputs and outputs that are named once for many runs.

use pumice_common::ort;
use pyo3::prelude::*;

use crate::{
    detached::detached,
    errors::Result,
    options::RunOptions,
    session::Session,
    value::{Place, Value, memory_at},
};

#[pyclass(module = "pumice._native")]
pub struct Binding(ort::Binding);

#[pymethods]
impl Binding {
    #[new]
    fn new(session: &Session) -> Self {
        Self(ort::Binding::new(&session.0))
    }

    fn bind_input(&mut self, name: &str, value: &Value) -> Result<()> {
        Ok(self.0.bind_input(name, &value.0)?)
    }

    fn bind_output(&mut self, name: &str, value: &Value) {
        self.0.bind_output(name, &value.0);
    }

    fn bind_output_to(&mut self, name: &str, place: Place) -> Result<()> {
        Ok(self.0.bind_output_to(name, &memory_at(&place)?)?)
    }

    fn clear_inputs(&mut self) {
        self.0.clear_inputs();
    }

    fn clear_outputs(&mut self) {
        self.0.clear_outputs();
    }

    fn outputs(&self) -> Vec<Value> {
        self.0.outputs().map(|(_, value)| Value(value.clone())).collect()
    }

    fn run(&mut self, py: Python, session: &Session, options: Option<&RunOptions>) -> Result<()> {
        detached(py, |poll| {
            self.0.run(&session.0, options.map(RunOptions::get).as_deref(), Some(poll))
        })
    }
}
