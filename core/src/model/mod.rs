//! A loaded model: what it takes and gives, and the graph between.
//!
//! `description` sums up its file, and `camera` and `precision` derive other models from it. Depends
//! on `onnx`, `operators`, `passes` and `signature`.

mod camera;
mod description;
mod precision;

use alloc::format;

pub use camera::Camera;
use description::declared_bytes;
pub use description::{Description, Identity};
pub use precision::Layer;

use crate::{
    Interrupt, Limits, LoadOptions, Result, bail, ensure,
    facts::Fact,
    graph::{Graph, Value},
    heap,
    onnx::{self, ExternalData},
    operators,
    tensor::{Bytes, MAX_RANK},
};
pub use crate::{
    passes::precision::{ByteFormat, Calibration, Details, Half, Precision, RoundedWeights},
    signature::{Dimension, Role, Signature, TensorSpec},
};

/// A model lowered to primitives, ready to be prepared for any device.
#[derive(Clone, Debug)]
pub struct Model {
    /// Its inputs and outputs, one for each of the graph's.
    pub signature: Signature,
    /// What it computes.
    pub graph: Graph,
    /// What its file says of it.
    pub description: Description,
}

impl Model {
    /// Reads an ONNX file and lowers it. Weights stay in `bytes`, or in the files of `external`.
    pub fn load(bytes: &Bytes, external: &mut dyn ExternalData) -> Result<Self> {
        let never = &Interrupt::default();
        Self::load_with(bytes, external, &LoadOptions::new(&Limits::default(), never))
    }

    /// As [`Self::load`], under other options than the default ones.
    pub fn load_with(
        bytes: &Bytes,
        external: &mut dyn ExternalData,
        options: &LoadOptions,
    ) -> Result<Self> {
        Self::lower(&onnx::read_model(bytes, external, options)?, options)
    }

    /// Lowers a file that has been read.
    pub fn from_onnx(file: &onnx::Model) -> Result<Self> {
        Self::lower(file, &LoadOptions::new(&Limits::default(), &Interrupt::default()))
    }

    /// A copy that shares the weights, unless the heap has no room for one.
    pub fn try_clone(&self) -> Result<Self> {
        let Self { signature, graph, description } = self;
        heap::ensure_room(signature.heap_bytes() + description.heap_bytes())?;
        let (signature, description) = (signature.clone(), description.clone());
        graph.check_heap(4)?;
        Ok(Self { signature, graph: graph.clone(), description })
    }

    fn lower(file: &onnx::Model, options: &LoadOptions) -> Result<Self> {
        let description = Description::of(file, options)?;
        if !description.unsupported.is_empty() {
            let unsupported = description.unsupported.join(", ");
            bail!(Unsupported, "the model uses what is not supported: {unsupported}");
        }
        ensure!(!file.graph.outputs.is_empty(), InvalidModel, "the model has no outputs");
        heap::ensure_room(description.declared.heap_bytes())?;
        let inputs = description.declared.inputs.clone();
        let (graph, parts) = operators::lower_model(file, &inputs, options)?;
        options.interrupt.check()?;
        let spec_bytes =
            |&(declared, _): &_| declared_bytes(declared) + size_of::<[Dimension; MAX_RANK]>();
        heap::ensure_room(parts.iter().map(spec_bytes).sum())?;
        let spec = |((info, role), &value)| output_spec(info, role, &graph.values[value]);
        let outputs = parts.into_iter().zip(&graph.root.outputs).map(spec).collect();
        Ok(Self { signature: Signature { inputs, outputs }, graph, description })
    }

    /// A model of a graph that was built by hand, with tensors named `input_0`, `output_0` and so on.
    pub fn from_graph(graph: Graph) -> Self {
        let specs = |prefix: &str, values: &[Value]| {
            let spec =
                |(at, &value)| TensorSpec::new(format!("{prefix}_{at}"), &graph.values[value]);
            values.iter().enumerate().map(spec).collect()
        };
        let inputs = specs("input", &graph.root.inputs);
        let signature = Signature { inputs, outputs: specs("output", &graph.root.outputs) };
        Self { signature, graph, description: Description::default() }
    }
}

/// Declared shapes are often stale, so they only lend their names to the axes that stay open.
fn output_spec(declared: &onnx::ValueInfo, role: Role, fact: &Fact) -> TensorSpec {
    let mut spec = TensorSpec::new(declared.name.into(), fact).part(role);
    if let Some(names) = declared.value_type.as_ref().and_then(onnx::Type::dims)
        && role == Role::Elements
        && let Some(dims) = spec.dims.as_mut().filter(|axes| axes.len() == names.len())
    {
        for (dim, declared) in dims.iter_mut().zip(names) {
            if let (Dimension::Open, &onnx::Dim::Named(name)) = (&dim, declared) {
                *dim = Dimension::Named(name.into());
            }
        }
    }
    spec
}
