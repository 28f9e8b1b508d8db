//! Predicting, reserving, counting and giving back memory.

use std::{ffi::c_char, mem::MaybeUninit};

use pumice::{Result, Session, Shape, SignatureExt};
use pumice_common::boundary::{array, item, required};
use pumice_core::error;

use super::{
    model::{pumice_model, session_of},
    runtime::pumice_runtime,
    status::{answer, pumice_status, status},
    tensor::pumice_tensor,
};

/// The bytes that a model needs for inputs of certain shapes, over all its devices.
#[repr(C)]
pub struct pumice_footprint {
    /// The least memory limit for one run with the fastest kernels: the sum of the rest.
    pub peak: usize,
    /// What all runs share.
    pub weights: usize,
    /// Each concurrent run's intermediate values and outputs.
    pub activations: usize,
    /// Each concurrent run's scratch memory.
    pub workspace: usize,
}

/// What counts against a runtime's memory limit, in bytes: all its arenas and mapped weights.
#[repr(C)]
pub struct pumice_memory_use {
    pub held: usize,
    /// The highest that `held` has been.
    pub peak: usize,
    /// SIZE_MAX if there is none.
    pub limit: usize,
}

/// The counters of one device's arena, under ONNX Runtime's names.
#[repr(C)]
pub struct pumice_arena_statistics {
    pub device: *const c_char,
    pub num_allocs: u64,
    pub num_reserves: u64,
    pub num_arena_extensions: u64,
    pub num_arena_shrinkages: u64,
    pub bytes_in_use: usize,
    pub total_allocated_bytes: usize,
    pub max_bytes_in_use: usize,
    pub max_alloc_size: usize,
    /// SIZE_MAX if there is none.
    pub bytes_limit: usize,
}

/// The shape of each input: that of the tensor given for it, or else the one that the model fixes.
///
/// # Safety
/// There are `count` tensors at `inputs`, whose names are null or strings.
unsafe fn shapes(
    session: &Session,
    inputs: *const pumice_tensor,
    count: usize,
) -> Result<Vec<Shape>> {
    let signature = session.signature();
    let named_shape = |(position, input): (usize, &pumice_tensor)| {
        // SAFETY: by the contract.
        let name = match unsafe { input.name() }? {
            Some(name) => name,
            None => &item(&signature.inputs, position, "inputs")?.name,
        };
        Ok((name.to_owned(), Shape::new(input.sizes()?)?))
    };
    // SAFETY: by the contract.
    let inputs = unsafe { array(inputs, count, "`inputs`") }?;
    signature.input_shapes(&inputs.iter().enumerate().map(named_shape).collect::<Result<Vec<_>>>()?)
}

/// The memory that a run would need, without running. Only the names and shapes of `inputs` are
/// read, and those that the model fixes may be left out. Where sizes depend on the inputs' elements,
/// this is PUMICE_UNSUPPORTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_predict(
    model: Option<&pumice_model>,
    inputs: *const pumice_tensor,
    input_count: usize,
    out: Option<&mut MaybeUninit<pumice_footprint>>,
) -> pumice_status {
    answer(out, || {
        let session = session_of(model)?;
        // SAFETY: the caller passes that many tensors.
        let footprint = session.predict(&unsafe { shapes(session, inputs, input_count) }?)?;
        let unknown = || error!(Unsupported, "the model's steps or sizes depend on its data");
        let footprint = footprint.ok_or_else(unknown)?;
        let pumice::Footprint { weights, activations, workspace, .. } = footprint;
        Ok(pumice_footprint { peak: footprint.peak(1), weights, activations, workspace })
    })
}

/// Takes now the memory for `runs` concurrent calls of pumice_run, so that none fails for lack of it.
/// `inputs` are as for pumice_model_predict. This replaces any earlier reservation. After a failure
/// that is taken again, unless another model has just taken its room. More than 1,024 runs are
/// PUMICE_BAD_INPUT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_reserve(
    model: Option<&pumice_model>,
    inputs: *const pumice_tensor,
    input_count: usize,
    runs: usize,
) -> pumice_status {
    status(|| {
        let session = session_of(model)?;
        // SAFETY: the caller passes that many tensors.
        session.reserve(&unsafe { shapes(session, inputs, input_count) }?, runs)
    })
}

/// Gives back to the system what finished calls of pumice_run keep, except what is reserved, and
/// every wholly free region of the runtime's arenas.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_model_shrink(model: Option<&pumice_model>) -> pumice_status {
    status(|| {
        let session = session_of(model)?;
        session.runtime().check_process().map(|()| session.shrink())
    })
}

/// Gives the wholly free regions of the arenas back to the system.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_runtime_shrink(runtime: Option<&pumice_runtime>) -> pumice_status {
    status(|| {
        let runtime = &required(runtime, "`runtime`")?.runtime;
        runtime.check_process().map(|()| runtime.shrink())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_runtime_memory_use(
    runtime: Option<&pumice_runtime>,
    out: Option<&mut MaybeUninit<pumice_memory_use>>,
) -> pumice_status {
    answer(out, || {
        let budget = required(runtime, "`runtime`")?.runtime.budget();
        let limit = budget.limit().unwrap_or(usize::MAX);
        Ok(pumice_memory_use { held: budget.held(), peak: budget.peak(), limit })
    })
}

/// One for each device; the first is that of pumice_runtime_device. 0 for a null runtime.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_runtime_arena_count(runtime: Option<&pumice_runtime>) -> usize {
    runtime.map_or(0, |runtime| runtime.devices.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_runtime_arena_statistics(
    runtime: Option<&pumice_runtime>,
    index: usize,
    out: Option<&mut MaybeUninit<pumice_arena_statistics>>,
) -> pumice_status {
    answer(out, || {
        let pumice_runtime { runtime, devices, .. } = required(runtime, "`runtime`")?;
        let device = item(devices, index, "arenas")?.as_ptr();
        runtime.check_process()?;
        let (_, counters) = runtime.arena_statistics().nth(index).unwrap_or_default();
        Ok(pumice_arena_statistics {
            device,
            num_allocs: counters.num_allocs,
            num_reserves: counters.num_reserves,
            num_arena_extensions: counters.num_arena_extensions,
            num_arena_shrinkages: counters.num_arena_shrinkages,
            bytes_in_use: counters.bytes_in_use,
            total_allocated_bytes: counters.total_allocated_bytes,
            max_bytes_in_use: counters.max_bytes_in_use,
            max_alloc_size: counters.max_alloc_size,
            bytes_limit: counters.bytes_limit.unwrap_or(usize::MAX),
        })
    })
}
