//! The one environment of the process, its log, and its providers.

use log::{Level, LevelFilter};
use pumice_common::{
    logging::Sink,
    ort::{Environment, MemoryInfo, Provider, ProviderDevice, SharedArena},
};
use pyo3::{prelude::*, sync::PyOnceLock};

use crate::{detached::detached, errors::Result};

/// The levels of Python's `logging`.
const LEVELS: [(Level, u32); 4] =
    [(Level::Debug, 10), (Level::Info, 20), (Level::Warn, 30), (Level::Error, 40)];

pub fn environment(py: Python) -> &'static Environment {
    static ENVIRONMENT: PyOnceLock<Environment> = PyOnceLock::new();
    ENVIRONMENT.get_or_init(py, || Environment::new(sink(), LevelFilter::Warn, 0))
}

fn sink() -> Sink {
    Box::new(|level, line| {
        let number = LEVELS.iter().find(|(known, _)| *known == level).map_or(0, |it| it.1);
        Python::try_attach(|py| {
            // An exception may be on its way up while something is dropped.
            let pending = PyErr::take(py);
            let logger =
                py.import("logging").and_then(|it| it.call_method1("getLogger", ("pumice",)));
            let logged = logger
                .and_then(|it| it.call_method1("log", (number, "%s", line.to_string_lossy())));
            logged.map(drop).unwrap_or_else(|error| error.write_unraisable(py, None));
            pending.into_iter().for_each(|error| error.restore(py));
        });
    })
}

#[pyfunction]
pub fn set_log_level(py: Python, level: u32) {
    environment(py);
    let least = LEVELS.iter().find(|(_, number)| *number >= level);
    log::set_max_level(least.map_or(LevelFilter::Off, |(least, _)| least.to_level_filter()));
}

#[pyfunction]
pub fn available_providers(py: Python) -> Vec<String> {
    py.detach(|| Provider::available().map(name).collect())
}

#[pyfunction]
pub fn devices(py: Python) -> Vec<(String, usize, String, String, u32)> {
    let describe = |it: &ProviderDevice| {
        (
            name(it.provider),
            it.index,
            it.description.clone(),
            it.vendor.to_string_lossy().into(),
            it.vendor_id,
        )
    };
    py.detach(|| ProviderDevice::all().iter().map(describe).collect())
}

#[pyfunction]
pub fn register_arena(
    py: Python,
    place: (String, i32),
    settings: Vec<(String, isize)>,
) -> Result<()> {
    let (environment, memory) = (environment(py), MemoryInfo::named(&place.0, place.1)?);
    let settings = SharedArena::settings(settings);
    detached(py, |_| {
        environment.register(SharedArena { memory, settings, allocator: None, handle: None })
    })
}

pub fn name(provider: Provider) -> String {
    provider.name().to_string_lossy().into()
}
