//! What the settings come to, in the terms of those who act on them.

use std::path::Path;

use pumice_core::{
    Interrupt, Limits, LoadOptions, Result, bail, ensure,
    model::{ByteFormat, Camera, Half, Precision},
    primitive::Pixels,
};

use super::Options;
use crate::{
    device::{
        cpu::default_threads,
        gpu::{
            CallerAllocator, CallerStream, ModelSettings, VendorLibraries, VendorOptions,
            tuner::{Effort, Entry, Search},
        },
    },
    system::{Access, current_stack},
};

/// However tight the memory limit, loading may fold this much.
const LEAST_FOLDED: usize = 1 << 20;

impl Options {
    /// The limit that holds, whether of [`Self::mem_limit`] or of [`Self::budget`].
    pub fn limit(&self) -> Option<usize> {
        let own = Some(*self.mem_limit).filter(|&bytes| bytes != usize::MAX);
        own.or_else(|| self.budget.as_ref()?.limit())
    }

    /// The calibration table, the tuning results and the compiled model that they name.
    pub fn input_files(&self) -> Vec<&Path> {
        [&self.table_path, &self.tuning_results_path, &self.load_from]
            .into_iter()
            .filter_map(|it| it.as_deref())
            .collect()
    }

    /// The [`Self::limits`], with folding also held to the memory limit.
    pub fn limits_in_force(&self) -> Limits {
        let room = self.limit().map_or(usize::MAX, |bytes| bytes.max(LEAST_FOLDED));
        Limits {
            nesting: *self.max_nesting,
            nodes: *self.max_nodes,
            tensor_size: *self.max_tensor_size,
            folded_size: room.min(*self.max_folded_size),
            unpacked_size: *self.max_unpacked_size,
            loop_trips: *self.max_loop_trips,
        }
    }

    /// How the calling thread loads a model under these.
    pub(crate) fn for_load<'a>(&'a self, interrupt: &'a Interrupt<'a>) -> LoadOptions<'a> {
        let (limits, allow_newer_opsets) = (self.limits_in_force(), *self.allow_newer_opsets);
        let (nchwc_block, stack) = (*self.nchwc_block, current_stack());
        let weights_as_inputs = &self.weights_as_inputs;
        LoadOptions { limits, allow_newer_opsets, nchwc_block, weights_as_inputs, interrupt, stack }
    }

    /// How files with weights in them are opened.
    pub(crate) fn file_access(&self) -> Access {
        if *self.copy_weights { Access::Copy } else { Access::Map }
    }

    pub(crate) fn thread_count(&self) -> usize {
        if *self.threads == 0 { default_threads() } else { *self.threads }
    }

    pub(crate) fn caller_stream(&self) -> Option<CallerStream> {
        self.stream.or(self.has_stream.then_some(CallerStream::DEFAULT))
    }

    pub(crate) fn caller_allocator(&self) -> Result<Option<CallerAllocator>> {
        match (*self.allocate, *self.free, *self.empty_cache) {
            (None, None, None) => Ok(None),
            (Some(allocate), Some(free), empty_cache) => {
                Ok(Some(CallerAllocator { allocate, free, empty_cache }))
            }
            _ => bail!(BadOption, "an allocator needs {} and {}", self.allocate, self.free),
        }
    }

    pub(crate) fn load_path(&self) -> Option<&Path> {
        self.load_from.as_deref().filter(|_| *self.loads)
    }

    pub(crate) fn save_path(&self) -> Option<&Path> {
        self.save_to.as_deref().filter(|_| *self.saves)
    }

    /// Giving any of its keys turns the camera on, unless the format is `off`.
    pub(crate) fn camera_in_force(&self) -> Option<Camera> {
        let is_on = || self.settings().iter().any(|it| it.is_given && it.key.is_of_camera());
        Some(Camera {
            pixels: match self.frame_format.is_given {
                true => (*self.frame_format)?,
                false => is_on().then_some(Pixels::Rgb)?,
            },
            input: self.frame_input.value.clone(),
            size: *self.frame_size,
            letterbox: *self.frame_letterbox,
            blue_first: *self.frame_blue_first,
            scale: *self.frame_scale,
            mean: *self.frame_mean,
            deviation: *self.frame_std,
        })
    }

    pub(crate) fn lowers_precision(&self) -> bool {
        *self.fp16 || *self.bf16 || *self.fp8 || *self.int8
    }

    /// The precision on a device that `computes_in_half` or not. A model that is quantised already
    /// needs no ranges, so lacking them is not yet an error.
    pub(crate) fn precision_on(&self, computes_in_half: bool) -> Result<Precision> {
        for (one, other) in [(&self.fp16, &self.bf16), (&self.int8, &self.fp8)] {
            ensure!(!(**one && **other), BadOption, "{one} excludes {other}");
        }
        let ranges = || self.int8_ranges.as_ref().map(|table| table.0.clone()).unwrap_or_default();
        let int8 = self.int8.then(|| ByteFormat::Int8(ranges()));
        Ok(Precision {
            half: self.fp16.then_some(Half::F16).or(self.bf16.then_some(Half::BF16)),
            bytes: int8.or(self.fp8.then_some(ByteFormat::Fp8)),
            kept: self.keep_f32.to_vec(),
            computes_in_half,
            int8_filter: None,
        })
    }

    /// Whether `fp16_accumulate` has an effect, on a device that `packs_halves` or not.
    pub(crate) fn sums_in_half(&self, packs_halves: bool) -> bool {
        *self.fp16_accumulate && *self.matrix_unit && packs_halves
    }

    /// The precision in words; `None` if no precision is asked for.
    pub(crate) fn describe_precision(
        &self,
        computes_in_half: bool,
        packs_halves: bool,
    ) -> Option<String> {
        let sums = self.sums_in_half(packs_halves).then_some("f16 summed in f16 by runs of 32");
        let half = self.fp16.then_some("f16").or(self.bf16.then_some("bf16"));
        let half = half.map(|name| match computes_in_half {
            true if sums.is_some() => format!("{name} values and weights"),
            true => format!("{name} values and weights, summed in f32"),
            false => format!("{name} as a storage format for weights, with arithmetic in f32"),
        });
        let bytes = (self.int8.then_some("int8 products"))
            .or(self.fp8.then_some("fp8 as a storage format for weights"));
        let parts: Vec<_> = [bytes, half.as_deref(), sums].into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// How hard a convolution, or else a product, is tuned. `None` if it is not.
    pub(crate) fn tuning_effort(&self, is_convolution: bool) -> Option<Effort> {
        let search = if *self.tune_exhaustively {
            Search::Exhaustive
        } else if is_convolution && self.searches_miopen() {
            Search::FullMiopen
        } else {
            self.tune.then_some(Search::Quick)?
        };
        Some(Effort { search, limit_ms: *self.tuning_limit_ms })
    }

    /// Whether anything is tuned.
    pub(crate) fn tunes(&self) -> bool {
        self.tuning_effort(true).is_some()
    }

    pub(crate) fn uses_tuning_results(&self) -> bool {
        *self.use_tuning_results || self.tunes()
    }

    /// Whether even what the runtime has tuned is left aside.
    pub(crate) fn refuses_tuning_results(&self) -> bool {
        self.use_tuning_results.is_given && !self.uses_tuning_results()
    }

    /// What a model that follows these tuning `results` asks of a GPU.
    pub(crate) fn gpu_settings(&self, results: Vec<Entry>) -> ModelSettings {
        let vendor = VendorOptions {
            libraries: *self.vendor_libraries,
            exhaustive_search: *self.miopen_search || *self.tune_exhaustively,
            max_workspace: *self.miopen_max_workspace,
        };
        ModelSettings {
            matrix_unit: *self.matrix_unit,
            half_sums: *self.fp16_accumulate,
            vendor,
            results,
        }
    }

    pub(super) fn searches_miopen(&self) -> bool {
        *self.miopen_search && *self.vendor_libraries != VendorLibraries::Off
    }
}
