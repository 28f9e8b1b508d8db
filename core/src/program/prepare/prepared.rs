//! What preparing a model gives.

use alloc::{sync::Arc, vec::Vec};

use hashbrown::HashMap;

use super::{stages::Routine, weights::Weights};
use crate::{
    Error, Limits, Result,
    device::{Device, Kernel},
    ensure,
    graph::Value,
    model::Signature,
    tensor::{DType, Shape},
};

/// The types as which elements of each size are copied.
pub const COPY_TYPES: [DType; 4] = [DType::U8, DType::U16, DType::U32, DType::U64];

/// A model fused, placed, packed and compiled. Nothing in it changes, or depends on open sizes.
pub struct Prepared {
    pub signature: Signature,
    /// In order of preference; the last is on the host.
    pub devices: Vec<Arc<dyn Device>>,
    pub root: Routine,
    /// The values that are outputs, each with its position among them unless it has several.
    pub returned: HashMap<Value, Option<usize>>,
    /// Whether any step reads each input.
    pub reads_input: Vec<bool>,
    pub weights: Weights,
    pub weight_bytes: usize,
    /// For each device, the kernel that copies each of [`COPY_TYPES`], where it needs one.
    pub copiers: Vec<[Option<Arc<dyn Kernel>>; 4]>,
    pub placement: Vec<Placement>,
    /// Whether concatenations may be done in place.
    pub optimize: bool,
    pub value_count: usize,
    pub segment_count: usize,
    pub limits: Limits,
}

/// Where one compute step runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The node of the model that it came from.
    pub origin: Arc<str>,
    /// The primitive's name.
    pub primitive: &'static str,
    /// The device's name.
    pub device: Arc<str>,
    /// Whether it takes a portable kernel, which is many times slower than a tuned one.
    pub is_portable: bool,
}

impl Prepared {
    pub fn host(&self) -> usize {
        self.devices.len() - 1
    }

    /// Names the node in an `error` that a device gave for an earlier launch.
    pub fn locate(&self, mut error: Error) -> Error {
        match error.take_step().and_then(|step| self.placement.get(step)) {
            Some(Placement { origin, .. }) => error.at(origin),
            None => error,
        }
    }

    pub fn check_inputs<'a>(
        &self,
        inputs: impl ExactSizeIterator<Item = (DType, &'a Shape)>,
    ) -> Result<()> {
        let (expected, found) = (self.signature.inputs.len(), inputs.len());
        let are_enough = (self.signature.required_inputs()..=expected).contains(&found);
        ensure!(are_enough, BadInput, "the model takes {expected} inputs, not {found}");
        let mut given = self.signature.inputs.iter().zip(inputs);
        given.try_for_each(|(spec, (dtype, shape))| spec.check(dtype, shape))
    }
}
