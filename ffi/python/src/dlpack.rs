//! DLPack's tensors in the capsules that Python's libraries exchange.

use std::{
    ffi::CStr,
    ptr::{self, NonNull},
    sync::Arc,
};

use pumice::Runtime;
use pumice_common::{
    boundary::Memory,
    dlpack::{DLManagedTensor, DLManagedTensorVersioned, Described, Managed},
    ort::{HOST, MemoryInfo, Tensor},
};
use pyo3::{ffi, prelude::*, types::PyCapsule};

use crate::errors::Result;

/// A form of tensor, with the name of its capsule before and after that is taken.
pub trait InCapsule: Managed + 'static {
    const FRESH: &CStr;
    const USED: &CStr;
}

impl InCapsule for DLManagedTensorVersioned {
    const FRESH: &CStr = c"dltensor_versioned";
    const USED: &CStr = c"used_dltensor_versioned";
}

impl InCapsule for DLManagedTensor {
    const FRESH: &CStr = c"dltensor";
    const USED: &CStr = c"used_dltensor";
}

/// Deletes a tensor when it is dropped.
struct Taken<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call a deleter, and nothing else is done with the tensor.
unsafe impl<M: Managed> Send for Taken<M> {}
// SAFETY: as for `Send`.
unsafe impl<M: Managed> Sync for Taken<M> {}

impl<M: Managed> Drop for Taken<M> {
    fn drop(&mut self) {
        // SAFETY: it owns the tensor.
        unsafe { self.0.as_ref().deleter().into_iter().for_each(|delete| delete(self.0.as_ptr())) }
    }
}

/// Takes the tensor out of a fresh `capsule`.
pub fn import<M: InCapsule>(capsule: &Bound<PyCapsule>) -> Result<Tensor> {
    let managed = capsule.pointer_checked(Some(M::FRESH))?.cast::<M>();
    // SAFETY: a capsule of that name holds such a tensor.
    let (Described { dtype, shape, memory, device_id, data }, is_writable) =
        unsafe { managed.as_ref().describe() }?;
    let memory =
        if memory == Memory::Host { HOST.clone() } else { MemoryInfo::named("Hip", device_id)? };
    // SAFETY: the capsule is live. With its new name it leaves the tensor to the owner here.
    let mut tensor = unsafe {
        ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED.as_ptr());
        Tensor::new((dtype, shape), &memory, data, Some(Box::new(Taken(managed))))
    };
    tensor.is_writable = is_writable;
    Ok(tensor)
}

/// A capsule that shares `tensor`. A GPU's memory is that of `runtime`.
pub fn export<'py, M: InCapsule>(
    py: Python<'py>,
    tensor: &Arc<Tensor>,
    runtime: Option<&Runtime>,
) -> Result<Bound<'py, PyCapsule>> {
    unsafe extern "C" fn delete_unless_taken<M: InCapsule>(capsule: *mut ffi::PyObject) {
        // SAFETY: Python passes the capsule that `export` made.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, M::FRESH.as_ptr()) != 0 {
                let managed = ffi::PyCapsule_GetPointer(capsule, M::FRESH.as_ptr());
                drop(NonNull::new(managed.cast::<M>()).map(Taken));
            }
        }
    }
    let described = Described {
        dtype: tensor.dtype,
        shape: tensor.shape.clone(),
        memory: tensor.memory.memory()?,
        device_id: tensor.memory.device_id,
        data: tensor.start,
    };
    let managed = M::export(&described, tensor.is_writable, runtime, Box::new(tensor.clone()))?;
    let managed = ptr::NonNull::from(Box::leak(Box::new(managed))).cast();
    // SAFETY: the destructor frees what the pointer leads to, unless a consumer has taken it.
    Ok(unsafe {
        PyCapsule::new_with_pointer_and_destructor(
            py,
            managed,
            M::FRESH,
            Some(delete_unless_taken::<M>),
        )
    }?)
}
