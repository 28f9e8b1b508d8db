//! Finding the ranges that int8 needs, from samples.

use pumice_core::{Result, ensure};

use super::run::{Input, Session};
use crate::{
    Model, Options,
    calibration::{Method, Observed, Table},
};

/// Runs a model in full precision on samples, and makes a calibration [`Table`] of what it sees.
///
/// Give it every sample, and all of them again for as long as [`Self::start_pass`] says.
pub struct Calibrator {
    session: Session,
    method: Method,
    /// One for each of the session's outputs.
    observed: Vec<Observed>,
    passes: usize,
}

impl Calibrator {
    /// One for `model` on the device that `options` ask for.
    pub fn new(model: &Model, options: &Options, method: Method) -> Result<Self> {
        let model = model.giving_calibrated_tensors();
        let count = model.signature().outputs.len();
        ensure!(count > 0, BadInput, "the model has no product with f32 weights to quantise");
        let session = Session::new(model, &options.clone().full_precision())?;
        Ok(Self { session, method, observed: vec![Observed::default(); count], passes: 0 })
    }

    /// What takes the samples.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Begins the next pass over the samples and says what it finds, unless no more are needed.
    pub fn start_pass(&mut self) -> Option<&'static str> {
        self.passes += 1;
        match self.passes {
            1 => Some("ranges"),
            2 if self.method != Method::MinMax => Some("histograms"),
            _ => None,
        }
    }

    /// Takes in one sample, which is the model's inputs by name.
    pub fn observe(
        &mut self,
        sample: impl IntoIterator<Item = (impl AsRef<str>, impl Input)>,
    ) -> Result<()> {
        for ((name, tensor), observed) in self.session.run(sample)?.iter().zip(&mut self.observed) {
            let elements = tensor.borrow()?.bytes().as_chunks().0;
            let floats = elements.iter().copied().map(f32::from_le_bytes);
            if self.passes > 1 {
                observed.count(floats);
            } else {
                let is_finite = observed.widen(floats);
                ensure!(is_finite, BadInput, "tensor {name:?} has values that are not finite");
            }
        }
        Ok(())
    }

    /// The range of each tensor.
    pub fn table(&self) -> Result<Table> {
        let names = self.session.signature().outputs.iter().map(|spec| spec.name.clone());
        let table =
            Table(names.zip(self.observed.iter().map(|it| it.range(self.method))).collect());
        for (name, &range) in &table.0 {
            ensure!(
                range > 0.0,
                BadInput,
                "tensor {name:?} is zero in every sample; give real inputs"
            );
        }
        Ok(table)
    }
}
