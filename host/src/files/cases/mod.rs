//! Runs folders in ONNX's test layout: `model.onnx` beside `test_data_set_N/{input,output}_K.pb`.
//!
//! Depends on the session API and on `system`.

mod compare;
mod data;

use std::{
    collections::HashSet,
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
};

use pumice_core::{composite::ValueSpec, ensure, error};

use crate::{
    Error, Placement, Result, Runtime, Session, Tensor,
    system::{self, io_error},
};
pub use compare::{Mismatch, Tolerance, compare, compare_values};
pub use data::read_inputs;
use data::{entries, numbered, read_values};

const MODEL: &str = "model.onnx";

/// How a case ended.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// Every output of every data set is as expected.
    Passed,
    /// An answer was given and is not as expected, or the run panicked.
    Wrong(String),
    /// No answer was given.
    Refused(Error),
}

/// What running a case showed.
#[derive(Clone, Debug)]
pub struct Report {
    /// How it ended.
    pub verdict: Verdict,
    /// Over the outputs that passed, the largest difference as a share of the largest magnitude.
    pub difference: f64,
    /// The device of each compute step, if the model could be prepared.
    pub placement: Vec<Placement>,
}

/// `folder` if it is a case, or else the cases at any depth within it, in order. None is an error.
pub fn find(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut cases, mut pending, mut seen) = (Vec::new(), vec![folder.to_owned()], HashSet::new());
    while let Some(folder) = pending.pop() {
        // Data without its model is a case that fails, not a folder to pass over.
        if folder.join(MODEL).exists() || folder.join("test_data_set_0").exists() {
            cases.push(folder);
            continue;
        }
        // Links may form a cycle.
        let real = folder.canonicalize().map_err(|why| io_error("read", &folder, &why))?;
        if seen.insert(real) {
            pending.extend(entries(&folder)?.into_iter().filter(|entry| entry.is_dir()));
        }
    }
    ensure!(!cases.is_empty(), BadInput, "{} holds no folder with a {MODEL}", folder.display());
    cases.sort();
    Ok(cases)
}

/// Runs every data set of the case in `folder`, on one session.
///
/// Without a `tolerance`, that of the folder's `data.json` holds, or else [`Tolerance::NODE_TESTS`].
pub fn run(runtime: &Runtime, folder: &Path, tolerance: Option<Tolerance>) -> Report {
    let mut report = Report { verdict: Verdict::Passed, difference: 0.0, placement: Vec::new() };
    // One case that meets a bug must not hide the verdicts of the others.
    let judge = AssertUnwindSafe(|| judge(runtime, folder, tolerance, &mut report));
    report.verdict = match panic::catch_unwind(judge) {
        Ok(verdict) => verdict.unwrap_or_else(Verdict::Refused),
        Err(_) => Verdict::Wrong("the run panicked".into()),
    };
    report
}

fn judge(
    runtime: &Runtime,
    folder: &Path,
    tolerance: Option<Tolerance>,
    report: &mut Report,
) -> Result<Verdict> {
    let tolerance = tolerance.map_or_else(|| tolerance_of(folder), Ok)?;
    let session = runtime.open(folder.join(MODEL))?;
    report.placement = session.placement()?;
    let data_sets = numbered(folder, "test_data_set_", "")?;
    ensure!(!data_sets.is_empty(), BadInput, "{} holds no test_data_set_N", folder.display());
    for data_set in &data_sets {
        let place = data_set.file_name().unwrap_or_default().display();
        let specs = &session.signature().outputs;
        let expected = read_values(data_set, "output", specs)?;
        let found = answer(&session, data_set).map_err(|error| error.at(&place))?;
        let pairs = ValueSpec::unpack_all(specs, &found)?.into_iter().zip(expected);
        for (spec, (found, expected)) in ValueSpec::all(specs).zip(pairs) {
            match compare_values(&found, &expected, tolerance) {
                Ok(difference) => report.difference = report.difference.max(difference),
                Err(why) => return Ok(Verdict::Wrong(format!("{place}: `{}` {why}", spec.name()))),
            }
        }
    }
    Ok(Verdict::Passed)
}

fn answer(session: &Session, data_set: &Path) -> Result<Vec<Tensor>> {
    let specs = &session.signature().inputs;
    let inputs = read_inputs(data_set, specs)?;
    Ok(session.run(specs.iter().map(|spec| &spec.name).zip(inputs))?.into_tensors())
}

fn tolerance_of(folder: &Path) -> Result<Tolerance> {
    let path = folder.join("data.json");
    if !path.exists() {
        return Ok(Tolerance::NODE_TESTS);
    }
    let text = system::read_text(&path)?;
    let settings: serde_json::Value =
        serde_json::from_str(&text).map_err(|why| error!(BadInput, "{}: {why}", path.display()))?;
    let bound = |key: &str, default: f64| match settings.get(key) {
        Some(value) => value.as_f64().filter(|bound| *bound >= 0.0).ok_or_else(|| {
            error!(BadInput, "{}: `{key}` is {value}, not a tolerance", path.display())
        }),
        None => Ok(default),
    };
    let (relative, absolute) =
        (bound("rtol", compare::RELATIVE)?, bound("atol", compare::ABSOLUTE)?);
    Ok(Tolerance::EachElement { relative, absolute })
}
