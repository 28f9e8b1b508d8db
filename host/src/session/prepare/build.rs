//! One model on its way to a program.

use std::{borrow::Cow, sync::Arc};

use pumice_core::{
    Interrupt, Result,
    compiled::{CompiledFile, Store},
    device::{Capabilities, Preparation},
    model::Model as Lowered,
    program::{PrepareOptions, Program},
};

use super::store::{Lookup, ModelStore};
use crate::{
    Model, Options,
    device::gpu::{
        GpuPreparation, ModelSettings,
        tuner::{Entry, Survey},
    },
    model::as_fed,
    session::runtime::{Devices, Runtime},
    system::stack_for,
};

/// All that was chosen for one model, and so all that it takes to prepare its graph.
pub struct Build<'a> {
    /// These are [settled](Options::settled).
    pub options: &'a Options,
    pub runtime: &'a Runtime,
    pub store: &'a ModelStore,
    pub interrupt: &'a Interrupt<'a>,
    /// The tuning results to follow. Of those that fit a step, the last holds.
    pub results: Vec<Entry>,
    /// The file whose tensors the graph has, and which are checked as they are read.
    file: Option<CompiledFile>,
}

/// Which kernels are prepared.
#[derive(Clone, Copy)]
pub enum Kernels<'a> {
    Fastest,
    /// Those with the smallest packed weights.
    Lean,
    /// The fastest, which tell a survey of their plans.
    Watched(&'a Survey),
}

impl<'a> Build<'a> {
    /// Also gives the graph as the devices will run it: behind its camera, in its precision, and fused.
    pub fn new(
        model: Model,
        options: &'a Options,
        runtime: &'a Runtime,
        store: &'a ModelStore,
        interrupt: &'a Interrupt<'a>,
    ) -> Result<(Self, Lowered)> {
        let file = model.compiled().cloned();
        let build = Self { options, runtime, store, interrupt, results: Vec::new(), file };
        let lowered = build.unless_damaged(build.rewrite(model.into_lowered()))?;
        Ok((build, lowered))
    }

    pub fn devices(&self) -> &'a Devices {
        &self.runtime.devices
    }

    pub fn gpu_settings(&self) -> ModelSettings {
        self.options.gpu_settings(self.results.clone())
    }

    /// Whether [`Kernels::Lean`] could take less memory for `lowered`.
    pub fn has_lean_kernels(&self, lowered: &Lowered) -> bool {
        let (values, devices) = (&lowered.graph.values, self.devices());
        let facts = || values.all().map(|value| &values[value]);
        let on_gpu = || self.store.has_choices() || self.gpu_settings().has_lean_kernels();
        devices.backend.is_some() && on_gpu()
            || devices.all.iter().any(|device| device.has_lean_kernels(&mut facts()))
    }

    /// Packs and compiles. Each plain weight goes as it is packed, unless a copy of `lowered` has it.
    pub fn prepare(&self, lowered: Lowered, kernels: Kernels) -> Result<Arc<Program>> {
        let options = PrepareOptions {
            optimize: *self.options.optimize,
            allow_fallback: *self.options.cpu_fallback,
            lean: matches!(kernels, Kernels::Lean),
            limits: self.options.limits_in_force(),
            stack: stack_for(&lowered.graph),
        };
        let (devices, interrupt) = (self.devices(), self.interrupt);
        // A survey is part of tuning, which has the turn already.
        let _turn = (!matches!(kernels, Kernels::Watched(_))).then(|| devices.tuning_turn.read());
        let lookup = Lookup { store: self.store, interrupt };
        let store = Some(&lookup as &dyn Store);
        let on_gpu = devices.backend.as_deref().map(|gpu| -> Box<dyn Preparation> {
            let preparation = GpuPreparation::new(gpu, self.gpu_settings(), store);
            match kernels {
                Kernels::Watched(survey) => survey.watch(preparation),
                Kernels::Fastest | Kernels::Lean => Box::new(preparation),
            }
        });
        let others = devices.all[on_gpu.iter().len()..].iter().map(|device| device.begin(store));
        let preparations = on_gpu.into_iter().chain(others).collect();
        let program =
            Program::prepare_with(lowered, &devices.all, preparations, &options, store, interrupt);
        self.store.flush_cache();
        self.unless_damaged(program)
    }

    fn rewrite(&self, lowered: Lowered) -> Result<Lowered> {
        let Self { options, interrupt, .. } = *self;
        lowered.graph.check_stack(stack_for(&lowered.graph))?;
        let lowered = as_fed(Cow::Owned(lowered), options)?.into_owned();
        let mut precision = options.precision_on(self.devices().computes_in_half())?;
        precision.int8_filter =
            self.devices().all[0].int8_filter().filter(|_| !options.quantizes_all);
        let device = self.devices().all[0].capabilities();
        let applies = options.lowers_precision() || device.contains(Capabilities::FASTER_IN_HALF);
        if !applies && !precision.kept.is_empty() {
            log::warn!("option {} has no effect without a lower precision", options.keep_f32);
        }
        if *options.fp16_accumulate && !options.sums_in_half(self.devices().packs_halves()) {
            let (key, device) = (&options.fp16_accumulate, self.devices().all[0].name());
            let place = if *options.matrix_unit { device } else { "the plain kernels" };
            log::warn!("option {key} has no effect on {place}");
        }
        lowered.rewritten(*options.optimize, applies.then_some(&precision), device, interrupt)
    }

    /// Damage comes first, because it may be the cause of any other failure.
    fn unless_damaged<T>(&self, outcome: Result<T>) -> Result<T> {
        self.file.iter().try_for_each(CompiledFile::check).and(outcome)
    }
}
