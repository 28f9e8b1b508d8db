//! A model after the passes, and the views into it that calibrating and comparing need.

use alloc::{string::String, sync::Arc, vec::Vec};

use hashbrown::HashMap;

use super::{Model, TensorSpec};
use crate::{
    Interrupt, Result,
    device::{Capabilities, Int8Filter},
    graph::Value,
    passes::{
        self,
        precision::{self, Calibration, Precision, RoundedWeights},
    },
    primitive::Primitive,
    tensor::DType,
};

/// One step of a model that gives `f32` numbers.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// The operator, and the quoted name of the node.
    pub origin: Arc<str>,
    /// The name of the tensor that it gives.
    pub tensor: Arc<str>,
}

impl Model {
    /// The model as it is to be prepared for a `device`: in `precision` if one is given, and fused if
    /// asked to `optimize`. Its signature stays as it is.
    pub fn rewritten(
        mut self,
        optimize: bool,
        precision: Option<&Precision>,
        device: Capabilities,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        passes::run(&mut self.graph, optimize, precision, device, interrupt).map(|()| self)
    }

    /// The model with, as its outputs, the tensors that int8 needs to know of. Also, for each that has
    /// channels, how many axes follow theirs.
    pub fn giving_calibrated_tensors(&self) -> (Self, Vec<Option<usize>>) {
        let (mut model, tensors) = (self.clone(), precision::calibrated_tensors(&self.graph));
        (model.signature.outputs, model.graph.root.outputs) = Default::default();
        model.expose(tensors.iter().map(|(name, watched)| (name.clone(), watched.value)));
        (model, tensors.values().map(|watched| watched.inner_axes).collect())
    }

    /// The products that int8 can change, in order, each as its operator and its quoted name.
    pub fn quantizable_layers(&self) -> Vec<Arc<str>> {
        precision::quantizable_layers(&self.graph)
    }

    /// The weights that a compiled model can hold in bytes, if it is to run in int8 but for the `kept` nodes,
    /// on devices with these `filters`.
    pub fn rounded_weights(
        &self,
        calibration: &Calibration,
        kept: &[String],
        filters: &[Int8Filter],
    ) -> Result<Vec<RoundedWeights>> {
        precision::rounded_weights(&self.graph, calibration, kept, filters)
    }

    /// The model with one more output for each of its layers, after its own, and those layers in
    /// the order in which they run. They are fused as they would have been.
    pub fn giving_layers(&self) -> (Self, Vec<Layer>) {
        let mut fused = self.graph.clone();
        // A heap that is too full to fuse in only leaves more layers.
        let _ = passes::run(&mut fused, true, None, Capabilities::empty(), &Interrupt::default());
        let names: HashMap<_, _> =
            fused.values.names.iter().rev().map(|(name, value)| (*value, name)).collect();
        let (layers, values): (Vec<_>, Vec<_>) = (fused.root.nodes.iter())
            .filter(|node| !matches!(node.primitive, Primitive::View(_)))
            .filter(|node| fused.values[node.outputs[0]].dtype == DType::F32)
            .filter_map(|node| {
                let tensor = Arc::clone(names.get(&node.outputs[0])?);
                Some((Layer { origin: node.origin.clone(), tensor }, node.outputs[0]))
            })
            .unzip();
        let mut model = self.clone();
        model.expose(layers.iter().map(|layer| layer.tensor.clone()).zip(values));
        (model, layers)
    }

    fn expose(&mut self, tensors: impl IntoIterator<Item = (Arc<str>, Value)>) {
        for (name, value) in tensors {
            let spec = TensorSpec::new(String::from(&*name), &self.graph.values[value]);
            self.signature.outputs.push(spec);
            self.graph.root.outputs.push(value);
        }
    }
}
