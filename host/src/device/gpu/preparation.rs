//! The preparing of one model on a GPU: each step as tuning chose, or else as the estimate does.

use std::{mem, sync::Arc};

use pumice_core::{
    Interrupt, Result,
    compiled::{Key, Kind, Store},
    device::{Kernel, Preparation, Step},
    primitive::Primitive,
    tensor::{Bytes, DType},
};

use super::{
    Backend, ModelSettings, VendorLibraries,
    backend::Vendor,
    chip::MatrixUnit,
    choices::{self, Choice},
    kernels::{self, GpuKernel, KernelBuilder, Uploader},
    results::Entry,
    tiles::Tiling,
};

/// One model's kernels, while they are being prepared. Finishing compiles them all together.
pub struct GpuPreparation<'a> {
    backend: &'a dyn Backend,
    pub(super) settings: ModelSettings,
    builder: KernelBuilder<'a>,
    forced_tiling: Option<Tiling>,
    /// Whether the matrix unit passed its test, for each pair of types so far. `None` trusts it.
    verdicts: Option<Vec<([DType; 2], bool)>>,
}

impl<'a> GpuPreparation<'a> {
    /// Begins a model that has these `settings`, and whose artefacts `store` supplies and takes.
    pub(crate) fn new(
        backend: &'a dyn Backend,
        settings: ModelSettings,
        store: Option<&'a dyn Store>,
    ) -> Self {
        Self { settings, verdicts: Some(Vec::new()), ..Self::unguarded(backend, store, None) }
    }

    /// For the test of the matrix unit itself. `interrupt` ends a wait for the GPU.
    pub(super) fn unguarded(
        backend: &'a dyn Backend,
        store: Option<&'a dyn Store>,
        interrupt: Option<&'a Interrupt<'a>>,
    ) -> Self {
        let builder = KernelBuilder {
            hardware: &backend.state().hardware,
            store,
            uploader: Uploader::new(backend, interrupt),
            pending: Vec::new(),
            matrix_unit: None,
            half_sums: false,
            forced_tiling: None,
            packed: Vec::new(),
            tables: Vec::new(),
        };
        let settings = ModelSettings::default();
        Self { backend, settings, builder, forced_tiling: None, verdicts: None }
    }

    /// Has the products and convolutions that follow use `tiling`, or with `None` choose for
    /// themselves again. For timing and testing each candidate.
    pub fn force_tiling(&mut self, tiling: Option<Tiling>) {
        self.forced_tiling = tiling;
    }

    /// Compiles and loads the kernels that have been prepared so far.
    pub fn compile(&mut self) -> Result<()> {
        self.builder.uploader.close();
        let (recipes, variants): (Vec<_>, Vec<_>) =
            mem::take(&mut self.builder.pending).into_iter().unzip();
        let functions = self.backend.build(&recipes, self.builder.store)?;
        for (variant, function) in variants.iter().zip(functions) {
            variant.function.get_or_init(|| function);
        }
        Ok(())
    }

    /// Makes the builder ready for `step`.
    pub(super) fn start(&mut self, step: &Step) -> Result<&KernelBuilder<'a>> {
        self.builder.matrix_unit = self.matrix_unit_for(step)?;
        // The sums of `fp8` weights, which fill their range, would overflow.
        self.builder.half_sums = self.settings.half_sums
            && self.builder.hardware.packs_halves
            && self.builder.matrix_unit.is_some()
            && step.inputs[0].dtype == DType::F16
            && step.inputs[1].dtype != DType::F8E4M3;
        Ok(&self.builder)
    }

    /// The kernel of `step`, as tuning chose or else as the settings do.
    pub(super) fn prepare_tuned(&mut self, step: &Step) -> Result<Option<GpuKernel>> {
        self.start(step)?;
        let default = Choice { tiling: self.forced_tiling, library: self.prefers_libraries() };
        let kernel = self.follow_results(step, default);
        self.builder.packed.clear();
        kernel
    }

    /// The kernel of `step` that does it as `choice` says.
    pub(super) fn prepare_as(&mut self, step: &Step, choice: Choice) -> Result<Option<GpuKernel>> {
        self.start(step)?;
        let kernel = self.add_kernel(step, choice);
        self.builder.packed.clear();
        kernel
    }

    /// What `entry` chooses for the `step` that was started, or why it is stale.
    pub(super) fn choice_of(
        &self,
        step: &Step,
        entry: &Entry,
        default: Choice,
    ) -> Result<Choice, String> {
        let name = &entry.own.name;
        let tiling = kernels::tiling_named(&self.builder, step, name);
        if tiling.is_none() && *name != entry.default.name {
            return Err(format!("this build has no candidate `{name}`"));
        }
        let Some(tried) = &entry.library else { return Ok(Choice { tiling, ..default }) };
        let is_right = tried.nanoseconds.is_some();
        if !(is_right && default.library || entry.fastest().0 == tried.name) {
            return Ok(Choice { tiling, library: false });
        }
        if self.backend.vendor().is_none() {
            self.note(format!(
                "tuning chose MIOpen or rocBLAS for some steps, but what is compiled for {} takes \
                 the fastest of Pumice's own kernels",
                self.backend.name()
            ));
        }
        match self.library_version(step, true) {
            Some(version) if version != tried.version => {
                Err(format!("it was timed against {}, not {version}", tried.version))
            }
            version => Ok(Choice { tiling, library: version.is_some() }),
        }
    }

    /// As [`Vendor::version`].
    pub(super) fn library_version(&self, step: &Step, is_expected: bool) -> Option<String> {
        self.vendor()?.version(step, is_expected || self.prefers_libraries())
    }

    pub(super) fn note(&self, note: String) {
        self.backend.state().notes.add(note);
    }

    fn vendor(&self) -> Option<&'a dyn Vendor> {
        self.backend.vendor().filter(|_| self.settings.vendor.libraries != VendorLibraries::Off)
    }

    fn prefers_libraries(&self) -> bool {
        self.settings.vendor.libraries == VendorLibraries::Prefer && self.vendor().is_some()
    }

    /// The matrix unit, if it has a use in `step` and passes its test.
    fn matrix_unit_for(&mut self, step: &Step) -> Result<Option<MatrixUnit>> {
        let Some(types) = kernels::multiplied_types(step) else { return Ok(None) };
        let (target, unit) = (&self.builder.hardware.name, self.builder.hardware.matrix_unit);
        // RDNA 3's unit takes every pair of types that any does.
        if unit.is_none() && self.settings.matrix_unit && MatrixUnit::WmmaRdna3.multiplies(types) {
            self.note(format!("Pumice knows no matrix unit of {target}, so plain kernels serve"));
        }
        let unit = unit.filter(|unit| self.settings.matrix_unit && unit.multiplies(types));
        let (Some(unit), Some(verdicts)) = (unit, &mut self.verdicts) else { return Ok(unit) };
        if let Some((_, passed)) = verdicts.iter().find(|(known, _)| *known == types) {
            return Ok(passed.then_some(unit));
        }
        // The test opens a queue outside the budget, so this one makes way for it.
        self.builder.uploader.close();
        let test = |store: &dyn Store| self.backend.test_matrix_unit(types, store);
        let fault = self.backend.state().guard.find_mismatch(types, self.builder.store, &test)?;
        verdicts.push((types, fault.is_none()));
        let Some(cause) = fault else { return Ok(Some(unit)) };
        let [left, right] = types;
        self.note(format!(
            "plain kernels serve in place of {unit} for {left} by {right}, which failed its test: \
             {cause}; compile models for this GPU with `matrix_unit=0`"
        ));
        Ok(None)
    }

    /// One more kernel for the `step` that was started.
    fn add_kernel(&mut self, step: &Step, choice: Choice) -> Result<Option<GpuKernel>> {
        self.builder.forced_tiling = choice.tiling;
        let Some(own) = kernels::prepare(&mut self.builder, step)? else { return Ok(None) };
        let Some(vendor) = self.vendor().filter(|_| choice.library) else { return Ok(Some(own)) };
        Ok(vendor.prepare(&mut self.builder, step, &own, self.settings.vendor)?.or(Some(own)))
    }

    /// The kernel of the `step` that was started: as the results say for the shapes that they
    /// cover, and else as `default`.
    fn follow_results(&mut self, step: &Step, default: Choice) -> Result<Option<GpuKernel>> {
        let chosen = self.chosen_for(step, default);
        let is_fixed = || [step.inputs[0], step.outputs[0]].iter().all(|it| it.count().is_some());
        match chosen[..] {
            [] => return self.add_kernel(step, default),
            [(_, only)] if is_fixed() => return self.add_kernel(step, only),
            _ => {}
        }
        let Some(untuned) = self.add_kernel(step, default)? else { return Ok(None) };
        let mut tuned = Vec::<(_, Choice, GpuKernel)>::new();
        for (Entry { subject, .. }, choice) in chosen {
            let prepared = match tuned.iter().find(|(_, known, _)| *known == choice) {
                Some((_, _, earlier)) => Some(earlier.clone()),
                None if choice == default => None,
                None => self.add_kernel(step, choice)?,
            };
            tuned.extend(prepared.map(|prepared| (subject, choice, prepared)));
        }
        Ok(Some(choices::by_shape(untuned, tuned)))
    }

    /// For each shape that `step` could have, the last result that can be followed, and how. Those
    /// of a compiled model come before those of the settings.
    fn chosen_for(&self, step: &Step, default: Choice) -> Vec<(Entry, Choice)> {
        let operator = choices::operator_of(&self.builder, step);
        let Some(operator) = operator.filter(|_| !step.lean) else { return Vec::new() };
        let (input, output) = (step.inputs[0], step.outputs[0]);
        let store = self.builder.store.filter(|store| store.serves(Kind::Choices));
        let key = Key::new(Kind::Choices, &self.builder.hardware.name).text(&operator);
        let key = key.text(choices::sizes(input)).text(choices::sizes(output));
        let mut entries = Vec::new();
        match store.and_then(|store| store.find(&key)).map(|found| Entry::from_artefact(&found)) {
            Some(Ok(compiled)) => entries = compiled,
            Some(Err(why)) => self.note(format!("a compiled model's tuning is set aside: {why}")),
            None => {}
        }
        let given = self.settings.results.iter().filter(|entry| entry.subject.operator == operator);

        let mut chosen = Vec::<(Entry, Choice)>::new();
        for entry in entries.iter().chain(given).rev() {
            let (subject, may_broadcast) = (&entry.subject, *step.primitive == Primitive::MatMul);
            let is_possible = choices::admits(input, &subject.input, may_broadcast)
                && choices::admits(output, &subject.output, false);
            if !is_possible || chosen.iter().any(|(later, _)| later.subject == *subject) {
                continue;
            }
            match self.choice_of(step, entry, default) {
                Ok(choice) => {
                    // What is compiled with this entry then has all the kernels that it asks for.
                    // That a library was wrong is kept, to stop it from being preferred.
                    let mut entry = entry.clone();
                    entry.library.take_if(|tried| !choice.library && tried.nanoseconds.is_some());
                    chosen.push((entry, choice));
                }
                Err(why) => self.note(format!("a tuning result is set aside: {why}")),
            }
        }
        if let Some(store) = store.filter(|_| !chosen.is_empty()) {
            let used: Vec<_> = chosen.iter().map(|(entry, _)| entry.clone()).collect();
            store.keep(&key, &Bytes::new(Entry::to_artefact(&used)));
        }
        chosen
    }
}

impl Preparation for GpuPreparation<'_> {
    fn prepare(&mut self, step: &Step) -> Result<Option<Arc<dyn Kernel>>> {
        Ok(self.prepare_tuned(step)?.map(|kernel| Arc::new(kernel) as _))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.compile()
    }
}
