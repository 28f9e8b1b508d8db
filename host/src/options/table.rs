//! The table of options, whose keys include those of ONNX Runtime's ROCm and MIGraphX providers.
//!
//! A new option is one row here, a line in `docs/options.md` and, if it needs one, a builder.

use std::{any::TypeId, fmt::Debug, ops::Not, path::PathBuf, sync::Arc};

use pumice_core::{
    Error, ErrorKind, Limits, Result, error,
    memory::{Budget, ExtendStrategy},
    primitive::Pixels,
    tensor::Shape,
};

use super::{
    addresses::{self, Allocate, EmptyCache, Free, Trust},
    calibration::Table,
    setting::{OptionKey, OptionOwner, Setting},
    values::*,
};
use crate::device::{
    cpu::{Isa, Processors},
    gpu::{CallerStream, Toolchain, VendorLibraries},
};

/// Makes [`Options`] of rows, grouped by their [`OptionOwner`]. A row is
///
/// ```text
/// field: Type = default, "key" | "other spelling" => how to read `text`;
/// ```
///
/// with more keys if they set the same field. Where a compiled file keeps the option, the row ends in
/// `=>` and the function that writes it. That text and the first spelling are part of the format.
macro_rules! options {
    (|$options:ident, $text:ident, $trust:ident| $($owner:ident {$(
        $field:ident: $type:ty = $default:expr, $($($key:literal)|+ => $read:expr),+
        $(=> $write:expr)?;
    )*})*) => {
        /// How to load, place and run models. Every setting also has a string key: see [`Self::set`].
        ///
        /// Each belongs to a runtime or to a model. A runtime's options are the defaults of its
        /// models, and [`Runtime::with_options`](crate::Runtime::with_options) lays others over them.
        ///
        /// ```
        /// use pumice::{DeviceChoice, Options};
        ///
        /// let mut options = Options::new().device(DeviceChoice::Cpu).threads(2);
        /// options.set("mem_limit", "512MiB")?;
        /// # pumice::Result::<()>::Ok(())
        /// ```
        #[derive(Clone)]
        #[must_use]
        pub struct Options {
            $($(pub(crate) $field: Setting<$type>,)*)*
            /// These have no text form.
            pub(crate) budget: Option<Arc<Budget>>,
            pub(crate) toolchain: Option<Toolchain>,
            /// Whether int8 also takes the products that the device is quicker at in floats.
            pub(crate) quantizes_all: bool,
        }

        #[allow(non_upper_case_globals, reason = "each is named as its field")]
        mod key {
            use super::*;

            $($(pub static $field: OptionKey = OptionKey {
                spellings: &[$($($key),+),+],
                owner: OptionOwner::$owner,
                value_type: TypeId::of::<$type>(),
            };)*)*
        }

        static KEYS: &[&OptionKey] = &[$($(&key::$field),*),*];

        impl Default for Options {
            fn default() -> Self {
                Self {
                    $($($field: Setting { key: &key::$field, is_given: false, value: $default },)*)*
                    budget: None,
                    toolchain: None,
                    quantizes_all: false,
                }
            }
        }

        impl Options {
            /// Every setting, in the order of the table.
            pub(super) fn settings(&self) -> Vec<&Setting<dyn Debug>> {
                vec![$($(&self.$field),*),*]
            }

            /// Takes from `base` each setting that was not given here.
            pub(super) fn inherit(&mut self, base: Self) {
                $($(if !self.$field.is_given {
                    self.$field = base.$field;
                })*)*
                self.budget = self.budget.take().or(base.budget);
                self.toolchain = self.toolchain.take().or(base.toolchain);
            }

            /// Each setting that a compiled file keeps, with its text.
            pub(super) fn graph_texts(&self) -> Vec<(&Setting<dyn Debug>, String)> {
                vec![$($($((&self.$field, $write(&self.$field)),)?)*)*]
            }

            /// `None` for an unknown `key`.
            fn read(&mut self, key: &str, $text: &str, $trust: Option<Trust>) -> Option<Result<()>> {
                let $options = self;
                Some(match key {
                    $($($($($key)|+ => $read.map(|value| $options.$field.set(value)),)+)*)*
                    _ => return None,
                })
            }
        }
    };
}

options! {
    |options, text, trust|

    Runtime {
        device: DeviceChoice = DeviceChoice::Auto,
            "device" => device(text, |index| options.device_id.set(index));
        device_id: usize = 0, "device_id" => number(text);
        threads: usize = 0, "threads" | "intra_op_num_threads" => number(text);
        cpu_isa: Option<Isa> = None, "cpu_isa" => unless("auto", text, str::parse);
        cpu_affinity: Option<Processors> = None, "cpu_affinity" => text.parse().map(Some);

        hip_graph: bool = true, "enable_hip_graph" => boolean(text);
        separate_copies: bool = false, "do_copy_in_default_stream" => boolean(text).map(Not::not);
        has_stream: bool = false, "has_user_compute_stream" => boolean(text);
        stream: Option<CallerStream> = None, "user_compute_stream" => addresses::stream(text, trust);
        allocate: Option<Allocate> = None,
            "gpu_external_alloc" | "migraphx_external_alloc" => addresses::function(text, trust);
        free: Option<Free> = None,
            "gpu_external_free" | "migraphx_external_free" => addresses::function(text, trust);
        empty_cache: Option<EmptyCache> = None,
            "gpu_external_empty_cache" | "migraphx_external_empty_cache"
                => addresses::function(text, trust);

        mem_limit: usize = usize::MAX,
            "mem_limit" | "gpu_mem_limit" | "migraphx_mem_limit" => size(text);
        extend_strategy: ExtendStrategy = ExtendStrategy::default(),
            "arena_extend_strategy" | "migraphx_arena_extend_strategy" => strategy(text);
    }

    Model {
        cpu_fallback: bool = true,
            "cpu_fallback" => boolean(text),
            "disable_cpu_ep_fallback" | "session.disable_cpu_ep_fallback"
                => boolean(text).map(Not::not);
        urgent: bool = false, "urgent" => boolean(text);
        copy_weights: bool = true, "copy_weights" => boolean(text);
        reserve_runs: usize = 0, "reserve_runs" => number(text).and_then(check_runs);
        reserve_shapes: Vec<(String, Shape)> = Vec::new(), "reserve_shapes" => shapes(text);

        allow_newer_opsets: bool = false, "allow_newer_opsets" => boolean(text);
        nchwc_block: Option<usize> = None,
            "nchwc_block" => one_of(text, &[("auto", None), ("8", Some(8)), ("16", Some(16))]);
        weights_as_inputs: Vec<String> = Vec::new(), "weights_as_inputs" => names(text);
        external_data_dir: Option<PathBuf> = None, "external_data_dir" => path(text);
        max_nesting: usize = Limits::default().nesting, "max_nesting" => nesting(text);
        max_nodes: usize = Limits::default().nodes, "max_nodes" => count(text);
        max_tensor_size: usize = Limits::default().tensor_size, "max_tensor_size" => size(text);
        max_folded_size: usize = Limits::default().folded_size, "max_folded_size" => size(text);
        max_unpacked_size: usize = Limits::default().unpacked_size,
            "max_unpacked_size" => size(text);
        max_loop_trips: usize = Limits::default().loop_trips, "max_loop_trips" => count(text);

        table_path: Option<PathBuf> = None, "migraphx_int8_calibration_table_name" => path(text);
        is_native_table: Option<bool> = None,
            "migraphx_int8_use_native_calibration_table" => boolean(text).map(Some);

        saves: bool = false, "migraphx_save_compiled_model" => boolean(text);
        save_to: Option<PathBuf> = None, "migraphx_save_model_path" => path(text);
        loads: bool = false, "migraphx_load_compiled_model" => boolean(text);
        load_from: Option<PathBuf> = None, "migraphx_load_model_path" => path(text);
        model_cache: Option<PathBuf> = None, "migraphx_model_cache_dir" => path(text);
        kernel_cache: Option<PathBuf> = None, "kernel_cache_dir" => path(text);
        cache_limit: usize = 2 << 30, "cache_limit" => size(text);
        recompile: bool = true, "recompile" => boolean(text);

        matrix_unit: bool = true, "matrix_unit" => boolean(text);
        vendor_libraries: VendorLibraries = VendorLibraries::Auto,
            "vendor_libraries" => vendor_libraries(text);
        miopen_search: bool = false, "miopen_conv_exhaustive_search" => boolean(text);
        miopen_max_workspace: bool = true, "miopen_conv_use_max_workspace" => boolean(text);

        use_tuning_results: bool = false, "tunable_op_enable" => boolean(text);
        tune: bool = false, "tunable_op_tuning_enable" => boolean(text);
        tune_exhaustively: bool = false, "migraphx_exhaustive_tune" => boolean(text);
        tuning_limit_ms: Option<u64> = None,
            "tunable_op_max_tuning_duration_ms" => time_limit(text);
        tuning_results_path: Option<PathBuf> = None, "tuning_results_path" => path(text);
        tuning_shapes: Vec<(String, Shape)> = Vec::new(), "tuning_shapes" => shapes(text);
    }

    Graph {
        optimize: bool = true, "optimize" => boolean(text) => digit;

        fp16: bool = false, "fp16_enable" | "migraphx_fp16_enable" => boolean(text) => digit;
        fp16_accumulate: bool = false, "fp16_accumulate" => boolean(text) => digit;
        bf16: bool = false, "bf16_enable" | "migraphx_bf16_enable" => boolean(text) => digit;
        fp8: bool = false, "fp8_enable" | "migraphx_fp8_enable" => boolean(text) => digit;
        int8: bool = false, "int8_enable" | "migraphx_int8_enable" => boolean(text) => digit;
        int8_ranges: Option<Arc<Table>> = None, "int8_ranges" => ranges(text) => ranges_text;
        keep_f32: Vec<String> = Vec::new(), "keep_f32" => names(text) => names_text;

        frame_format: Option<Pixels> = None,
            "frame_format" => one_of(text, &FRAME_FORMATS) => frame_format_text;
        frame_input: Option<String> = None,
            "frame_input" => Result::Ok(Some(text.into())) => text_or_off;
        frame_size: Option<[usize; 2]> = None,
            "frame_size" => sides(text).map(Some) => sides_text;
        frame_letterbox: Option<u8> = None,
            "frame_letterbox" => unless("off", text, grey) => text_or_off;
        frame_blue_first: bool = false,
            "frame_model_order" => one_of(text, &CHANNEL_ORDERS) => channel_order_text;
        frame_scale: Option<f32> = None, "frame_scale" => ratio(text).map(Some) => text_or_off;
        frame_mean: [f32; 3] = [0.0; 3], "frame_mean" => per_channel(text) => per_channel_text;
        frame_std: [f32; 3] = [1.0; 3], "frame_std" => per_channel(text) => per_channel_text;
    }
}

impl Options {
    /// The defaults: a GPU if one works, all physical cores, and no memory limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the option named `key` from text. On an error, nothing changes.
    ///
    /// An unknown key or an unusable value is a [`BadOption`](crate::ErrorKind::BadOption).
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        self.set_from(key, value, None)
    }

    /// As [`Self::set`], but also takes the keys whose values are addresses: `user_compute_stream`,
    /// `gpu_external_alloc`, `gpu_external_free` and `gpu_external_empty_cache`.
    ///
    /// # Safety
    ///
    /// Such an address must be zero, or fit for [`CallerStream::new`] or
    /// [`CallerAllocator::new`](crate::gpu::CallerAllocator::new).
    #[allow(unsafe_code, reason = "addresses that the application vouches for")]
    pub unsafe fn set_trusted(&mut self, key: &str, value: &str) -> Result<()> {
        // SAFETY: the caller's promise.
        self.set_from(key, value, Some(unsafe { Trust::new() }))
    }

    /// Every spelling of every key that [`Self::set`] knows.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        KEYS.iter().flat_map(|key| key.spellings).copied()
    }

    /// What the table says of the key with this `spelling`. An unknown one fails as in [`Self::set`].
    pub fn key(spelling: &str) -> Result<&'static OptionKey> {
        let spelling = spelling.trim();
        let known = KEYS.iter().find(|key| key.spellings.contains(&spelling));
        known.copied().ok_or_else(|| unknown(spelling))
    }

    fn set_from(&mut self, key: &str, value: &str, trust: Option<Trust>) -> Result<()> {
        let key = key.trim();
        let outcome = self.read(key, value.trim(), trust).ok_or_else(|| unknown(key))?;
        outcome
            .map_err(|why| why.at(format_args!("option `{key}`")).with_kind(ErrorKind::BadOption))
    }
}

impl Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let settings = self.settings().into_iter().map(|setting| (setting.key.name(), setting));
        f.debug_map().entries(settings).finish()
    }
}

fn unknown(key: &str) -> Error {
    let lower = key.to_ascii_lowercase();
    let likeness = |known: &str| strsim::sorensen_dice(&lower, known);
    let nearest = Options::keys().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    error!(BadOption, "unknown option `{key}`; the nearest is `{}`", nearest.unwrap_or_default())
}
