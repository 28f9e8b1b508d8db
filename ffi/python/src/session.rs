//! A session: what it takes and gives, its runs, and its memory.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use pumice::{Dimension, Shape, SignatureExt};
use pumice_common::{
    boundary::contain,
    ort::{self, Destination, NodeArg, Request, Source, Status, Type},
};
use pyo3::{
    IntoPyObjectExt,
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    types::{PyBytes, PyDict, PyList, PyString},
};

use crate::{
    detached::detached,
    environment::{environment, name},
    errors::Result,
    options::{RunOptions, SessionOptions},
    value::{Value, from_python, to_python},
};

/// A model's bytes, or its path.
#[derive(FromPyObject)]
pub enum Model<'py> {
    Bytes(Bound<'py, PyBytes>),
    Path(PathBuf),
}

impl Model<'_> {
    pub fn source(&self) -> Source<'_> {
        match self {
            Self::Bytes(bytes) => Source::Bytes(bytes.as_bytes()),
            Self::Path(path) => Source::File(path),
        }
    }
}

#[pyclass(module = "pumice._native", frozen)]
pub struct Session(pub Arc<ort::Session>);

type Names<'a, 'py> = Option<&'a Bound<'py, PyAny>>;
type Described<'py> = (String, String, Vec<Bound<'py, PyAny>>);
type Shapes = HashMap<String, Vec<usize>>;

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, model: Model, options: &SessionOptions) -> Result<Self> {
        let (environment, source) = (environment(py), model.source());
        detached(py, |poll| ort::Session::open(environment, &options.0, source, poll).map(Self))
    }

    fn arguments<'py>(&self, py: Python<'py>) -> PyResult<[Vec<Described<'py>>; 3]> {
        let all = |arguments: &[NodeArg]| {
            arguments.iter().map(|it| describe(py, it)).collect::<PyResult<_>>()
        };
        Ok([all(self.0.inputs())?, all(&self.0.outputs)?, all(self.0.overridable())?])
    }

    fn metadata(&self) -> (&str, &str, &str, &str, &str, i64, HashMap<String, String>) {
        let pumice::Description { identity: it, metadata, .. } = self.0.inner().description();
        let custom = metadata.iter().cloned().collect();
        (
            &it.producer_name,
            &it.graph_name,
            &it.domain,
            &it.documentation,
            &it.graph_documentation,
            it.version,
            custom,
        )
    }

    fn providers(&self) -> Vec<String> {
        self.0.providers.iter().copied().map(name).collect()
    }

    fn run<'py>(
        &self,
        names: Names,
        feed: &Bound<'py, PyAny>,
        options: Option<&RunOptions>,
    ) -> Result<Bound<'py, PyList>> {
        list(feed.py(), self.values(names, feed, options)?)
    }

    fn run_for_values(
        &self,
        names: Names,
        feed: &Bound<PyAny>,
        options: Option<&RunOptions>,
    ) -> Result<Vec<Value>> {
        Ok(self.values(names, feed, options)?.into_iter().map(Value).collect())
    }

    fn run_later(
        &self,
        names: Names,
        feed: &Bound<PyAny>,
        options: Option<Py<RunOptions>>,
        finish: Py<PyAny>,
    ) -> Result<()> {
        let request = self.request(names, feed)?;
        Ok(self.0.later(move || {
            let run = |request: Request| {
                request.run(options.as_ref().map(|it| it.get().get()).as_deref(), None)
            };
            let outcome = contain(|| Ok(request.map_err(Status::from).and_then(run)));
            Python::try_attach(|py| {
                let values = outcome.unwrap_or_else(|panic| Err(panic.into()));
                let finished = match values.map_err(Into::into).and_then(|values| list(py, values))
                {
                    Ok(results) => finish.call1(py, (results, "")),
                    Err(why) => finish
                        .call1(py, (PyList::empty(py), PyErr::from(why).value(py).to_string())),
                };
                finished.map(drop).unwrap_or_else(|error| error.write_unraisable(py, None));
            });
        })?)
    }

    fn end_profile(&self, py: Python) -> Result<Option<PathBuf>> {
        detached(py, |_| self.0.profile.as_ref().map_or(Ok(None), |profile| profile.end()))
    }

    fn profile_start(&self) -> u128 {
        self.0.profile.as_ref().map_or(0, |profile| profile.start_time.as_nanos())
    }

    fn device(&self) -> &str {
        self.0.inner().runtime().device()
    }

    fn memory_use(&self) -> (usize, usize, Option<usize>) {
        let budget = self.0.inner().runtime().budget();
        (budget.held(), budget.peak(), budget.limit())
    }

    fn predict(&self, py: Python, shapes: Shapes, runs: usize) -> Result<Option<usize>> {
        let footprint = detached(py, |_| self.0.inner().predict(&self.input_shapes(shapes)?))?;
        Ok(footprint.map(|footprint| footprint.peak(runs)))
    }

    fn reserve(&self, py: Python, shapes: Shapes, runs: usize) -> Result<()> {
        detached(py, |_| self.0.inner().reserve(&self.input_shapes(shapes)?, runs))
    }

    fn frame_inputs(&self) -> Result<[&str; 2]> {
        let session = self.0.inner();
        Ok(session.frame_inputs()?.map(|at| session.signature().inputs[at].name.as_str()))
    }

    fn map_to_frame(&self, crop: [i32; 4], mut points: Vec<[f32; 2]>) -> Result<Vec<[f32; 2]>> {
        self.0.inner().map_to_frame(crop, &mut points)?;
        Ok(points)
    }

    fn shrink(&self, py: Python) {
        py.detach(|| self.0.inner().shrink());
    }
}

impl Session {
    fn values(
        &self,
        names: Names,
        feed: &Bound<PyAny>,
        options: Option<&RunOptions>,
    ) -> Result<Vec<ort::Value>> {
        let request = self.request(names, feed)??;
        detached(feed.py(), |poll| request.run(options.map(RunOptions::get).as_deref(), Some(poll)))
    }

    /// The inner error is that of a wrong name, which an asynchronous run reports later.
    fn request(&self, names: Names, feed: &Bound<PyAny>) -> Result<pumice::Result<Request>> {
        let feed = match feed.cast::<PyDict>() {
            Ok(feed) => feed.clone(),
            Err(_) => feed.py().get_type::<PyDict>().call1((feed,))?.cast_into()?,
        };
        let (mut request, mut outcome) = (Request::new(&self.0), Ok(()));
        for (name, object) in &feed {
            outcome = outcome.and(match self.0.argument(name.cast::<PyString>()?.to_str()?) {
                Ok((at, argument)) => request.feed(at, from_python(&object, &argument.value_type)?),
                Err(_) if object.is_none() => Ok(()),
                Err(unknown) => Err(unknown),
            });
        }
        let missing: Vec<_> = request.missing().map(|input| &input.name).collect();
        if !missing.is_empty() {
            let message = format!(
                "Required inputs ({missing:?}) are missing from input feed ({}).",
                feed.keys()
            );
            return Err(PyValueError::new_err(message).into());
        }
        let mut fetch =
            |name: &str| outcome = outcome.clone().and(request.fetch(name, Destination::on_host()));
        match names {
            Some(name) if name.is_instance_of::<PyString>() => {
                return Err(PyTypeError::new_err("the outputs' names must be a list").into());
            }
            Some(names) if names.len()? > 0 => {
                for name in names.try_iter()? {
                    fetch(name?.cast::<PyString>()?.to_str()?);
                }
            }
            _ => self.0.outputs.iter().for_each(|output| fetch(&output.name)),
        }
        Ok(outcome.map(|()| request))
    }

    fn input_shapes(&self, shapes: Shapes) -> pumice::Result<Vec<Shape>> {
        let shapes = shapes.into_iter().map(|(name, sizes)| Ok((name, Shape::new(&sizes)?)));
        self.0.inner().signature().input_shapes(&shapes.collect::<pumice::Result<Vec<_>>>()?)
    }
}

fn list(py: Python, values: Vec<ort::Value>) -> Result<Bound<PyList>> {
    let list = PyList::empty(py);
    values.into_iter().try_for_each(|value| {
        Ok::<_, crate::errors::Exception>(list.append(to_python(py, value)?)?)
    })?;
    Ok(list)
}

fn describe<'py>(
    py: Python<'py>,
    NodeArg { name, value_type, .. }: &NodeArg,
) -> PyResult<Described<'py>> {
    let content = if let Type::Optional(content) = value_type { content } else { value_type };
    let dims = if let Type::Tensor { dims: Some(dims), .. } = content { &dims[..] } else { &[] };
    let size = |dim: &Dimension| match dim {
        Dimension::Named(name) => name.into_bound_py_any(py),
        _ => dim.size().into_bound_py_any(py),
    };
    Ok((name.clone(), value_type.to_string(), dims.iter().map(size).collect::<PyResult<_>>()?))
}
