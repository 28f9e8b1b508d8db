//! The options of a session and of a run.

use std::{
    path::PathBuf,
    sync::{RwLock, atomic::Ordering::Relaxed},
};

use pumice_common::ort::{self, Provider, Settings};
use pyo3::prelude::*;

use crate::{detached::detached, errors::Result};

#[pyclass(module = "pumice._native")]
#[derive(Clone, Default)]
pub struct SessionOptions(pub ort::SessionOptions);

#[pymethods]
impl SessionOptions {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn completed(
        &self,
        threads: i32,
        log_severity: i32,
        profile_prefix: Option<PathBuf>,
        optimized_model_path: Option<PathBuf>,
    ) -> Self {
        let mut options = self.0.clone();
        (options.threads, options.log_severity) = (threads, log_severity);
        (options.profile_prefix, options.optimized_model_path) =
            (profile_prefix, optimized_model_path);
        Self(options)
    }

    fn append(&mut self, py: Python, provider: &str, settings: Settings) -> Result<()> {
        // SAFETY: as with ONNX Runtime, a program that gives an address vouches for it.
        detached(py, |_| unsafe { self.0.append(Provider::named(provider)?, settings) })
    }

    fn follow_policy(&mut self, py: Python, policy: i32) -> Result<()> {
        detached(py, |_| self.0.follow_policy(policy))
    }

    fn configure(&mut self, key: &str, value: &str) -> Result<()> {
        // SAFETY: as in `append`.
        Ok(unsafe { self.0.configure(key, value) }?)
    }

    fn entry(&self, key: &str) -> Option<&String> {
        self.0.configuration.get(key)
    }

    fn fix_axis(&mut self, name: &str, size: i64) -> Result<()> {
        Ok(self.0.fix_axis(name, size)?)
    }

    fn cancel_load(&self, cancels: bool) {
        self.0.cancels_load.store(cancels, Relaxed);
    }
}

#[pyfunction]
pub fn is_cpu_setting(key: &str) -> bool {
    ort::SessionOptions::is_cpu_setting(key)
}

/// Runs share the lock, and do not hold the GIL.
#[pyclass(module = "pumice._native", frozen, subclass)]
#[derive(Default)]
pub struct RunOptions(RwLock<ort::RunOptions>);

impl RunOptions {
    pub fn get(&self) -> std::sync::RwLockReadGuard<'_, ort::RunOptions> {
        self.0.read().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

#[pymethods]
impl RunOptions {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[getter]
    fn terminate(&self) -> bool {
        self.get().is_terminated.load(Relaxed)
    }

    #[setter]
    fn set_terminate(&self, terminates: bool) {
        self.get().is_terminated.store(terminates, Relaxed);
    }

    fn add_run_config_entry(&self, key: &str, value: &str) -> Result<()> {
        let in_use = |_| pumice_core::error!(BadOption, "a run is using the options");
        Ok(self.0.try_write().map_err(in_use)?.configure(key, value)?)
    }

    fn get_run_config_entry(&self, key: &str) -> PyResult<String> {
        let missing =
            || pyo3::exceptions::PyRuntimeError::new_err(format!("there is no entry `{key}`"));
        Ok(self.get().entry(key).ok_or_else(missing)?.to_string_lossy().into())
    }
}
