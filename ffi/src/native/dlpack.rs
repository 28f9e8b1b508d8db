//! Tensors from and to DLPack.

use std::mem::MaybeUninit;

use pumice_common::{
    boundary::required,
    dlpack::{self, DLManagedTensorVersioned, Described, Managed},
    elements::Elements,
};

use super::{
    run::pumice_context,
    status::{answer, create, pumice_status},
    tensor::{self, pumice_tensor},
};

/// Describes a row-major DLPack tensor, for use as an input or, unless it is read-only, as an
/// output's buffer. Nothing is copied, and `source` stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_tensor_from_dlpack(
    source: Option<&DLManagedTensorVersioned>,
    out: Option<&mut MaybeUninit<pumice_tensor>>,
) -> pumice_status {
    answer(out, || {
        // SAFETY: the caller passes a tensor as DLPack describes it.
        let (tensor, _) = unsafe { required(source, "`source`")?.describe() }?;
        Ok(pumice_tensor::new(tensor.dtype, &tensor.shape, tensor.memory, tensor.data))
    })
}

/// A copy of output `index` of the last run, as a DLPack tensor in the pumice_memory `memory`. It is
/// the caller's, depends on no handle, and is freed by its own deleter.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_context_output_dlpack(
    context: Option<&mut pumice_context>,
    index: usize,
    memory: i32,
    out: Option<&mut MaybeUninit<*mut DLManagedTensorVersioned>>,
) -> pumice_status {
    create(out, || {
        let pumice_context { context, model, .. } = required(context, "`context`")?;
        let (runtime, memory) = (model.session.runtime(), tensor::memory(memory)?);
        let (_, device_id) = dlpack::device(memory, Some(runtime))?;
        let layout = context.output_layout(index)?.clone();
        let mut elements = Elements::new(runtime, memory, layout.dense_bytes())?;
        context.copy_output(index, elements.target())?;
        let (dtype, shape, data) = (layout.dtype, layout.shape, elements.start());
        let tensor = Described { dtype, shape, memory, device_id, data };
        Managed::export(&tensor, true, Some(runtime), Box::new(elements))
    })
}
