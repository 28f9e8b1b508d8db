//! The typed way to set options.

use std::{path::PathBuf, sync::Arc, time::Duration};

use pumice_core::{
    Limits,
    memory::{Budget, ExtendStrategy},
    model::Camera,
    tensor::Shape,
};

use super::{DeviceChoice, Options};
use crate::device::{
    cpu::{Isa, Processors},
    gpu::{CallerAllocator, CallerStream, Toolchain, VendorOptions},
};

/// Makes a method of each `fn name(parameters) { field.call(value); .. }`.
macro_rules! builders {
    ($($(#[$doc:meta])* fn $name:ident($($parameter:ident: $type:ty),*) {
        $($field:ident.$call:ident($value:expr));*
    })*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $($parameter: $type),*) -> Self {
            $(self.$field.$call($value);)*
            self
        }
    )*};
}

/// The options of a runtime.
impl Options {
    builders! {
        /// Where to compute.
        fn device(device: DeviceChoice) { device.set(device) }
        /// Which of the platform's GPUs to take, from 0.
        fn device_id(index: usize) { device_id.set(index) }
        /// How many threads compute on the CPU. 0 means the physical cores that the process may use.
        fn threads(threads: usize) { threads.set(threads) }
        /// Forces the CPU's kernels to an instruction set, which the processor must have.
        fn cpu_isa(isa: Isa) { cpu_isa.set(Some(isa)) }
        /// Keeps the pool's threads to some processors. The caller's own thread is left as it is.
        fn cpu_affinity(processors: Processors) { cpu_affinity.set(Some(processors)) }
        /// Whether a GPU captures each static series of launches once and replays it.
        fn hip_graph(on: bool) { hip_graph.set(on) }
        /// Whether copies to and from a GPU have a stream of their own, ordered by events.
        fn separate_copies(on: bool) { separate_copies.set(on) }
        /// Has a GPU run on the application's `stream`, and not on streams of its own.
        fn compute_stream(stream: CallerStream) { stream.set(Some(stream)) }
        /// Has a GPU's arena take its regions from the application's `allocator`.
        fn allocator(allocator: CallerAllocator) {
            allocate.set(Some(allocator.allocate));
            free.set(Some(allocator.free));
            empty_cache.set(allocator.empty_cache)
        }
        /// A hard cap on weights, activations and workspace together, on all devices.
        fn mem_limit(bytes: usize) { mem_limit.set(bytes) }
        /// Draws on a `budget` that other runtimes share, in place of [`Self::mem_limit`].
        fn budget(budget: Arc<Budget>) { budget.replace(budget) }
        /// How the arenas grow.
        fn extend_strategy(strategy: ExtendStrategy) { extend_strategy.set(strategy) }
        /// How GPU kernels are compiled, and who is told of the progress.
        fn toolchain(toolchain: Toolchain) { toolchain.replace(toolchain) }
    }
}

/// The options of a model.
impl Options {
    builders! {
        /// Whether a step that has no GPU kernel may run on the CPU. If not, preparing it is an error.
        fn cpu_fallback(on: bool) { cpu_fallback.set(on) }
        /// Whether its runs go first: the device's other runs pause for them at their next step.
        fn urgent(on: bool) { urgent.set(on) }
        /// Whether to fuse and rewrite the graph. Off, each primitive is a step of its own.
        fn optimize(on: bool) { optimize.set(on) }
        /// Whether a model's files are read into memory, which is the default. If not they are mapped,
        /// and must not be written to or truncated while the model or a session of it lives.
        fn copy_weights(on: bool) { copy_weights.set(on) }
        /// Whether a model of a newer operator set than Pumice knows is read as one of the newest that
        /// it knows. Its answers are then wrong wherever an operator's meaning has changed.
        fn allow_newer_opsets(on: bool) { allow_newer_opsets.set(on) }
        /// Makes an input of a weight that the file also lists as one. Every run must then give it.
        fn weight_as_input(name: impl Into<String>) { weights_as_inputs.push(name.into()) }
        /// Where a model that is loaded from memory has its external data.
        fn external_data_dir(folder: impl Into<PathBuf>) { external_data_dir.set(Some(folder.into())) }
        /// Takes the memory for this many concurrent runs, at most 1,024, while preparing, as
        /// [`Session::reserve`](crate::Session::reserve) does.
        fn reserve_runs(runs: usize) { reserve_runs.set(runs) }
        /// The shape to reserve for, of an input whose sizes the model leaves open. This reserves for
        /// one run, unless [`Self::reserve_runs`] asks for more.
        fn reserve_shape(input: impl Into<String>, shape: Shape) {
            reserve_shapes.push((input.into(), shape))
        }
        /// Bounds on what a model or an input file can ask for.
        ///
        /// ```
        /// use pumice::{Limits, Options};
        ///
        /// let options = Options::new().limits(Limits { loop_trips: 1000, ..Limits::default() });
        /// ```
        fn limits(limits: Limits) {
            max_nesting.set(limits.nesting);
            max_nodes.set(limits.nodes);
            max_tensor_size.set(limits.tensor_size);
            max_folded_size.set(limits.folded_size);
            max_unpacked_size.set(limits.unpacked_size);
            max_loop_trips.set(limits.loop_trips)
        }

        /// Whether values and weights are stored as `f16`. See `docs/precision.md`.
        fn fp16(on: bool) { fp16.set(on) }
        /// Whether Vulkan may sum short runs of `f16` products in `f16`, on a GPU with nothing quicker.
        fn fp16_accumulate(on: bool) { fp16_accumulate.set(on) }
        /// Whether values and weights are stored as `bf16`.
        fn bf16(on: bool) { bf16.set(on) }
        /// Whether the weights of products are stored as E4M3.
        fn fp8(on: bool) { fp8.set(on) }
        /// Computes products in 8-bit integers, with the ranges in the calibration `table`.
        fn int8(table: impl Into<PathBuf>) { int8.set(true); table_path.set(Some(table.into())) }
        /// Leaves a node, or all those of an operator, in `f32`.
        fn keep_f32(name: impl Into<String>) { keep_f32.push(name.into()) }
        /// Undoes every precision option, those of a runtime or a compiled model included.
        fn full_precision() {
            fp16.set(false);
            fp16_accumulate.set(false);
            bf16.set(false);
            fp8.set(false);
            int8.set(false);
            int8_ranges.set(None);
            table_path.set(None);
            keep_f32.set(Vec::new())
        }

        /// Takes packed weights and kernels from the compiled model at `path`, if it is of the same model.
        fn load_compiled(path: impl Into<PathBuf>) { loads.set(true); load_from.set(Some(path.into())) }
        /// Writes the model to `path` once it is prepared, compiled for the device in use.
        fn save_compiled(path: impl Into<PathBuf>) { saves.set(true); save_to.set(Some(path.into())) }
        /// Loads and saves compiled models in `folder`, by a key of all that they depend on.
        fn model_cache(folder: impl Into<PathBuf>) { model_cache.set(Some(folder.into())) }
        /// Keeps compiled GPU kernels in `folder`, for all models.
        fn kernel_cache(folder: impl Into<PathBuf>) { kernel_cache.set(Some(folder.into())) }
        /// The most that each cache folder holds. The least recently used entries go first.
        fn cache_limit(bytes: usize) { cache_limit.set(bytes) }
        /// Whether kernels and packed weights that are not at hand may be built. If not, that is an error.
        fn recompile(on: bool) { recompile.set(on) }

        /// Whether a GPU multiplies 8-bit and 16-bit types with WMMA, dot products or packed arithmetic.
        fn matrix_unit(on: bool) { matrix_unit.set(on) }
        /// How an AMD GPU uses MIOpen and rocBLAS.
        fn vendor(vendor: VendorOptions) {
            vendor_libraries.set(vendor.libraries);
            miopen_search.set(vendor.exhaustive_search);
            miopen_max_workspace.set(vendor.max_workspace)
        }
        /// Whether a GPU's steps follow the results at [`Self::tuning_results_path`].
        fn use_tuning_results(on: bool) { use_tuning_results.set(on) }
        /// Whether preparing a model first tunes what has no result yet. The results are then used.
        fn tune(on: bool) { tune.set(on) }
        /// As [`Self::tune`], with the widest search.
        fn tune_exhaustively(on: bool) { tune_exhaustively.set(on) }
        /// How long one operator and shape may be tuned, in whole milliseconds. Zero is no limit.
        fn tuning_time_limit(limit: Duration) {
            tuning_limit_ms.set(limit.as_nanos().div_ceil(1_000_000).try_into().ok().filter(|&ms| ms > 0))
        }
        /// The file that results are read from, and that new ones are added to.
        fn tuning_results_path(path: impl Into<PathBuf>) { tuning_results_path.set(Some(path.into())) }
        /// The shape to tune for while preparing, of an input whose sizes the model leaves open.
        fn tuning_shape(input: impl Into<String>, shape: Shape) {
            tuning_shapes.push((input.into(), shape))
        }
    }

    /// Feeds the model's image input from camera frames, pre-processed on the device. An input, a size
    /// or a scale of `None` leaves that to the runtime's options or to a compiled model.
    pub fn camera(mut self, camera: Camera) -> Self {
        self.frame_format.set(Some(camera.pixels));
        self.frame_letterbox.set(camera.letterbox);
        self.frame_blue_first.set(camera.blue_first);
        self.frame_mean.set(camera.mean);
        self.frame_std.set(camera.deviation);
        self.frame_input.set_or_clear(camera.input);
        self.frame_size.set_or_clear(camera.size);
        self.frame_scale.set_or_clear(camera.scale);
        self
    }
}
