//! Choosing the layers that int8 must leave in floats, for a model's outputs to stay near f32's.

use std::{cell::Cell, sync::Arc};

use pumice_core::{Result, ensure, tensor::Tensor};

use super::{run::Session, runtime::Runtime};
use crate::{
    Model, Options,
    calibration::{Deviation, Table},
};

/// The samples that each layer is tried on alone. Those only order the layers.
const RANKING_SAMPLES: usize = 4;

/// Samples of a model's inputs, and its outputs for them in f32.
pub struct ErrorLimit<'a> {
    model: &'a Model,
    runtime: Runtime,
    options: Options,
    samples: &'a [Vec<Tensor>],
    expected: Vec<Vec<Tensor>>,
    /// The sample that was last over the limit. It goes first, so most trials that fail take one run.
    hardest: Cell<usize>,
    interrupt: &'a dyn Fn() -> Result<()>,
}

impl<'a> ErrorLimit<'a> {
    /// Each of the `samples` has the model's inputs in order. A 16-bit type in `options` applies beside int8.
    /// All work stops with the error of `interrupt`, which is polled before each run.
    pub fn new(
        model: &'a Model,
        options: &Options,
        samples: &'a [Vec<Tensor>],
        interrupt: &'a dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let plain = options.clone().full_precision();
        let runtime = Runtime::new(&plain)?;
        let session = runtime.prepare(model.try_clone()?)?;
        let expected =
            samples.iter().map(|sample| interrupt().and_then(|()| run(&session, sample)));
        let expected = expected.collect::<Result<_>>()?;
        let (options, hardest) = (options.clone(), Cell::new(0));
        Ok(Self { model, runtime, options, samples, expected, hardest, interrupt })
    }

    /// Has `table` keep in floats as few layers as it takes for the [`Deviation`] of every output, on
    /// every sample, to be within `limit`. Gives the largest that is left.
    ///
    /// The layers that cause the most error alone are kept first, and then each is put back that can
    /// be. `progress` is told what is being tried, how many of those are done, and of how many.
    pub fn apply(
        &self,
        table: &mut Table,
        limit: f64,
        progress: &mut dyn FnMut(&str, usize, usize),
    ) -> Result<f64> {
        let error = |floats: &[Arc<str>]| self.error_on_any_device(table, floats, limit);
        let (mut floats, mut reached) = (Vec::new(), error(&[])?);
        if reached > limit {
            let ranked = self.ranked_layers(table, progress)?;
            let (mut too_few, mut enough) = (0, ranked.len());
            reached = error(&ranked)?;
            ensure!(
                reached <= limit,
                BadOption,
                "the outputs' error is {reached:.3e} even with every layer in floats"
            );
            while enough - too_few > 1 {
                let middle = usize::midpoint(too_few, enough);
                match error(&ranked[..middle])? {
                    found if found <= limit => (enough, reached) = (middle, found),
                    _ => too_few = middle,
                }
            }
            floats = ranked[..enough].to_vec();
            // The last was needed by just these.
            for (done, at) in (1..).zip((0..enough - 1).rev()) {
                let fewer = [&floats[..at], &floats[at + 1..]].concat();
                let found = error(&fewer)?;
                if found <= limit {
                    (floats, reached) = (fewer, found);
                }
                progress("layers in floats", done, enough - 1);
            }
        }
        table.0.floats = floats.iter().map(|layer| layer.to_string()).collect();
        Ok(reached)
    }

    /// From the one that causes the most error when it alone is in integers.
    fn ranked_layers(
        &self,
        table: &Table,
        progress: &mut dyn FnMut(&str, usize, usize),
    ) -> Result<Vec<Arc<str>>> {
        let (layers, mut ranked) = (self.model.quantizable_layers(), Vec::new());
        let spacing = self.samples.len().div_ceil(RANKING_SAMPLES);
        for (at, layer) in layers.iter().enumerate() {
            let session =
                self.session(table, &[&layers[..at], &layers[at + 1..]].concat(), true)?;
            let errors =
                (0..self.samples.len()).step_by(spacing).map(|it| self.error(&session, it));
            let energy: f64 = errors.map(|error| Ok(error?.powi(2))).sum::<Result<_>>()?;
            ranked.push((energy, layer.clone()));
            progress("layers", at + 1, layers.len());
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(ranked.into_iter().map(|(_, layer)| layer).collect())
    }

    /// The largest error with these layers in `floats`, or the first that is over `limit`. A GPU
    /// quantises all the others, and a CPU only those that it is quicker at, so both are tried.
    fn error_on_any_device(&self, table: &Table, floats: &[Arc<str>], limit: f64) -> Result<f64> {
        let (mut largest, is_selective) =
            (0_f64, self.runtime.devices.all[0].int8_filter().is_some());
        for quantizes_all in [true].into_iter().chain(is_selective.then_some(false)) {
            let session = self.session(table, floats, quantizes_all)?;
            for sample in (self.hardest.get()..self.samples.len()).chain(0..self.hardest.get()) {
                largest = largest.max(self.error(&session, sample)?);
                if largest > limit {
                    self.hardest.set(sample);
                    return Ok(largest);
                }
            }
        }
        Ok(largest)
    }

    fn session(&self, table: &Table, floats: &[Arc<str>], quantizes_all: bool) -> Result<Session> {
        let (mut table, mut options) = (table.clone(), self.options.clone());
        table.0.floats = floats.iter().map(|layer| layer.to_string()).collect();
        options.int8.set(true);
        options.table_path.set(None);
        options.int8_ranges.set(Some(table.into()));
        options.quantizes_all = quantizes_all;
        self.runtime.share(&options)?.prepare(self.model.try_clone()?)
    }

    /// That of the worst output.
    fn error(&self, session: &Session, sample: usize) -> Result<f64> {
        (self.interrupt)()?;
        let found = run(session, &self.samples[sample])?;
        let each = found.iter().zip(&self.expected[sample]).map(|(found, expected)| {
            let Deviation { relative, overflows, .. } = Deviation::of(found, expected);
            if overflows > 0 { f64::INFINITY } else { relative }
        });
        Ok(each.fold(0.0, f64::max))
    }
}

fn run(session: &Session, sample: &[Tensor]) -> Result<Vec<Tensor>> {
    let names = session.signature().inputs.iter().map(|spec| &spec.name);
    Ok(session.run(names.zip(sample))?.into_tensors())
}
