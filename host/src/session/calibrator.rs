//! Finding what int8 needs to know of a model, from samples.

use pumice_core::{Result, ensure, tensor::Tensor};

use super::run::{Input, Session};
use crate::{
    Model, Options,
    calibration::{Channels, Details, Method, Observed, Table},
};

/// Runs a model in full precision on samples, and makes a calibration [`Table`] of what it sees.
///
/// Give it every sample, and all of them again for as long as [`Self::start_pass`] says.
pub struct Calibrator {
    session: Session,
    method: Method,
    /// One for each of the session's outputs.
    watchers: Vec<Watcher>,
    passes: usize,
    has_samples: bool,
}

/// What has been seen of one tensor.
#[derive(Default)]
struct Watcher {
    /// How many axes follow that of its channels, if it has any.
    inner_axes: Option<usize>,
    channels: Channels,
    observed: Observed,
    /// From the second pass on, if it has outliers: their divisors, and the tensor after those.
    equalized: Option<(Vec<f32>, Observed)>,
}

impl Calibrator {
    /// One for `model` on the device that `options` ask for.
    pub fn new(model: &Model, options: &Options, method: Method) -> Result<Self> {
        let (model, axes) = model.giving_calibrated_tensors();
        ensure!(
            !axes.is_empty(),
            BadInput,
            "the model has no product with f32 weights to quantise"
        );
        let session = Session::new(model, &options.clone().full_precision())?;
        let watcher = |inner_axes| Watcher { inner_axes, ..Watcher::default() };
        let watchers = axes.into_iter().map(watcher).collect();
        Ok(Self { session, method, watchers, passes: 0, has_samples: false })
    }

    /// What takes the samples.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Begins the next pass over the samples and says what it finds, unless no more are needed.
    pub fn start_pass(&mut self) -> Option<&'static str> {
        self.passes += 1;
        if self.passes == 2 {
            self.watchers.iter_mut().for_each(Watcher::equalize);
        }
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
        self.has_samples = true;
        for ((name, tensor), watcher) in self.session.run(sample)?.iter().zip(&mut self.watchers) {
            let elements = tensor.borrow()?.bytes().as_chunks().0;
            if self.passes > 1 {
                watcher.count(tensor, elements);
            } else {
                let is_finite = watcher.widen(tensor, elements);
                ensure!(is_finite, BadInput, "tensor {name:?} has values that are not finite");
            }
        }
        Ok(())
    }

    /// The range of each tensor, and its details.
    pub fn table(&self) -> Result<Table> {
        ensure!(self.has_samples, BadInput, "there are no samples to calibrate on");
        let mut table = Table::default();
        for (spec, watcher) in self.session.signature().outputs.iter().zip(&self.watchers) {
            let (name, range) = (&spec.name, watcher.observed.range(self.method));
            ensure!(
                range > 0.0,
                BadInput,
                "tensor {name:?} is zero in every sample; give real inputs"
            );
            table.0.ranges.insert(name.clone(), range);
            table.0.details.insert(name.clone(), watcher.details(self.method, range));
        }
        Ok(table)
    }
}

impl Watcher {
    /// The first pass. Says whether all values so far were finite.
    fn widen(&mut self, tensor: &Tensor, elements: &[[u8; 4]]) -> bool {
        let [samples, channels, run] = self.sizes(tensor);
        if !elements.is_empty() {
            let each = elements.chunks_exact(elements.len() / samples);
            each.for_each(|sample| self.channels.add(sample, channels, run));
        }
        self.observed.widen(floats(elements))
    }

    fn equalize(&mut self) {
        let (divisors, mut observed) = (self.channels.divisors(), Observed::default());
        observed.widen(self.channels.ends(&divisors).into_iter());
        self.equalized = (!divisors.is_empty()).then_some((divisors, observed));
    }

    /// The second pass.
    fn count(&mut self, tensor: &Tensor, elements: &[[u8; 4]]) {
        let [.., run] = self.sizes(tensor);
        self.observed.count(floats(elements));
        if let Some((divisors, observed)) = &mut self.equalized {
            let runs = elements.chunks(run.max(1)).zip(divisors.iter().cycle());
            observed.count(runs.flat_map(|(run, divisor)| floats(run).map(move |x| x / divisor)));
        }
    }

    /// Those of a tensor of this `range`.
    fn details(&self, method: Method, range: f32) -> Details {
        let (divisors, reach) = match &self.equalized {
            Some((divisors, observed)) => (divisors.clone(), observed.range(method)),
            None => (Vec::new(), range),
        };
        let headroom = if method == Method::MinMax { 1.0 } else { self.channels.headroom() };
        let ends =
            self.channels.ends(&divisors).map(|end| end.clamp(-reach, reach) / range * headroom);
        let means = self.inner_axes.map(|_| self.channels.means()).unwrap_or_default();
        Details { ends: ends.into(), divisors, means }
    }

    /// How many samples the batch in `tensor` has, its channels, and how many elements in a row are of one.
    fn sizes(&self, tensor: &Tensor) -> [usize; 3] {
        let shape = tensor.shape();
        match self.inner_axes.and_then(|inner| shape.len().checked_sub(inner + 1)) {
            Some(axis) => [
                if axis > 0 { shape[0] } else { 1 },
                shape[axis],
                shape[axis + 1..].iter().product(),
            ],
            None => [1, 1, shape.count()],
        }
    }
}

fn floats(elements: &[[u8; 4]]) -> impl Iterator<Item = f32> {
    elements.iter().copied().map(f32::from_le_bytes)
}
