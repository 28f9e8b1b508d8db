//! What calibration has found of a model, and the bytes that a tensor is rounded to by that.

use alloc::{
    collections::{BTreeMap, BTreeSet},
    format,
    string::String,
    vec::Vec,
};

use crate::tensor::{Bytes, DType};

/// Ends that span no more than this share of a symmetric range are worth a zero point.
const LOPSIDED: f32 = 0.7;

/// All that int8 knows of a model beyond its graph.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calibration {
    /// For each tensor by name, the magnitude that 127 stands for. Other runtimes' tables have no more.
    pub ranges: BTreeMap<String, f32>,
    /// By the same names.
    pub details: BTreeMap<String, Details>,
    /// The products that stay in floats, each as its operator and its quoted name.
    pub floats: BTreeSet<String>,
    /// For weights that a compiled model has rounded, by their checksum: what to add to each output channel.
    pub corrections: BTreeMap<String, Vec<f32>>,
}

impl Calibration {
    pub(crate) fn correct(&mut self, weights: &Bytes, corrections: Vec<f32>) {
        self.corrections.insert(format!("{:032x}", weights.digest()), corrections);
    }

    pub(super) fn corrections_for(&self, weights: &Bytes) -> Option<&Vec<f32>> {
        let name = (!self.corrections.is_empty()).then(|| format!("{:032x}", weights.digest()))?;
        self.corrections.get(&name)
    }
}

/// What is known of a product's input besides its range. Any part may be empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    /// The lowest and the highest value to cover after the `divisors`, as shares of the range.
    pub ends: Vec<f32>,
    /// What each channel is divided by, and its weights multiplied by, so that a few large channels
    /// do not make the steps of all the others coarse.
    pub divisors: Vec<f32>,
    /// Each channel's mean, from which follows the bias that rounding the weights adds.
    pub means: Vec<f32>,
}

/// A byte stands for `(byte - zero_point) · length / steps`.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub dtype: DType,
    pub steps: f32,
    pub length: f32,
    pub zero_point: f32,
}

impl Grid {
    /// The finest that covers a tensor of this `range`.
    pub fn new(range: f32, details: &Details, is_never_negative: bool) -> Self {
        let [below, above] = match details.ends[..] {
            [lowest, highest] => [-lowest, highest].map(|share| share.max(0.0) * range),
            _ => [range; 2],
        };
        let below = if is_never_negative { 0.0 } else { below };
        let (length, longer) = (below + above, below.max(above));
        if length > LOPSIDED * 2.0 * longer {
            return Self { dtype: DType::I8, steps: 127.0, length: longer, zero_point: 0.0 };
        }
        let zero_point = libm::roundf(255.0 * (below / length));
        Self { dtype: DType::U8, steps: 255.0, length, zero_point }
    }

    pub fn scale(self) -> f32 {
        self.length / self.steps
    }
}
