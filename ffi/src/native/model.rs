//! Loading a model, and what it says of itself.

use std::{
    ffi::{CString, c_char, c_void},
    mem::MaybeUninit,
    ptr,
    sync::Arc,
};

use pumice::{Bytes, Dimension, LoadSource, Options, Result, Session, TensorSpec};
use pumice_common::boundary::{self, array, c_string, dispose, item, required, text};
use pumice_core::{heap, onnx::dtype_code};

use super::{
    interrupt::{interruption, pumice_run_options},
    runtime::pumice_runtime,
    status::{answer, create, pumice_status},
    tensor::PUMICE_MAX_RANK,
};

/// How many times its own size it may take to make a C string of a text.
const C_STRING_GROWTH: usize = 4;

/// A model that is ready to run, from any number of threads at once.
#[derive(Clone)]
pub struct pumice_model {
    pub(super) session: Session,
    pub(super) strings: Arc<Strings>,
}

/// The model's text, in the form that C borrows.
pub(super) struct Strings {
    pub inputs: Vec<TensorNames>,
    pub outputs: Vec<TensorNames>,
    metadata: Vec<(CString, CString)>,
    producer: CString,
}

pub(super) struct TensorNames {
    pub name: CString,
    axes: Vec<Option<CString>>,
}

/// An input or output of a model.
#[repr(C)]
pub struct pumice_port {
    pub name: *const c_char,
    /// A pumice_dtype.
    pub dtype: i32,
    /// The number of axes, or -1 if that is open.
    pub rank: i32,
    /// The size of each axis, or -1 where it is open.
    pub shape: [i64; PUMICE_MAX_RANK],
    /// The model's name for each open axis, such as "batch", or null.
    pub axis_names: [*const c_char; PUMICE_MAX_RANK],
}

/// One of the keys and values that a model's author put in it.
#[repr(C)]
pub struct pumice_metadata {
    pub key: *const c_char,
    pub value: *const c_char,
}

impl pumice_model {
    /// # Safety
    /// The canceller of `options` outlives the call.
    unsafe fn new(
        runtime: Option<&pumice_runtime>,
        options: Option<&pumice_run_options>,
        source: LoadSource,
    ) -> Result<Self> {
        // SAFETY: by the contract.
        let interruption = unsafe { interruption(options) };
        let interrupt = || interruption.as_ref().map_or(Ok(()), |poll| poll());
        let session = match runtime {
            Some(shared) => shared.runtime.open_from(source, &interrupt),
            None => Session::open_from(source, &Options::new(), &interrupt),
        }?;
        let (signature, description) = (session.signature(), session.description());
        heap::ensure_room(C_STRING_GROWTH * (signature.heap_bytes() + description.heap_bytes()))?;
        let entry = |(key, value): &(String, String)| (c_string(key), c_string(value));
        let strings = Strings {
            inputs: signature.inputs.iter().map(TensorNames::new).collect(),
            outputs: signature.outputs.iter().map(TensorNames::new).collect(),
            metadata: description.metadata.iter().map(entry).collect(),
            producer: c_string(&description.producer),
        };
        Ok(Self { session, strings: Arc::new(strings) })
    }
}

/// The session of the argument `model`, which must not be null.
pub(super) fn session_of(model: Option<&pumice_model>) -> Result<&Session> {
    Ok(&required(model, "`model`")?.session)
}

impl TensorNames {
    fn new(spec: &TensorSpec) -> Self {
        let name = |dim: &Dimension| match dim {
            Dimension::Named(name) => Some(c_string(name)),
            Dimension::Fixed(_) | Dimension::Open => None,
        };
        Self { name: c_string(&spec.name), axes: spec.dims.iter().flatten().map(name).collect() }
    }

    fn describe(&self, spec: &TensorSpec) -> pumice_port {
        let size =
            |axis| Some(spec.dims.as_ref()?.get(axis).map_or(Some(0), Dimension::size)? as i64);
        let name = |axis: usize| Some(self.axes.get(axis)?.as_ref()?.as_ptr());
        pumice_port {
            name: self.name.as_ptr(),
            dtype: dtype_code(spec.dtype),
            rank: spec.dims.as_ref().map_or(-1, |dims| dims.len() as i32),
            shape: std::array::from_fn(|axis: usize| size(axis).unwrap_or(-1)),
            axis_names: std::array::from_fn(|axis| name(axis).unwrap_or(ptr::null())),
        }
    }
}

/// Loads the model at `path` and prepares it on `runtime`; null means one with the default options.
///
/// Afterwards its files may be deleted or overwritten, unless the option "copy_weights" is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_open(
    runtime: Option<&pumice_runtime>,
    path: *const c_char,
    out: Option<&mut MaybeUninit<*mut pumice_model>>,
) -> pumice_status {
    // SAFETY: the contract is the same.
    unsafe { pumice_model_open_with(runtime, path, None, out) }
}

/// As pumice_model_open, but gives up as `options` say, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_open_with(
    runtime: Option<&pumice_runtime>,
    path: *const c_char,
    options: Option<&pumice_run_options>,
    out: Option<&mut MaybeUninit<*mut pumice_model>>,
) -> pumice_status {
    // SAFETY: the caller passes a string, and a canceller that outlives the call.
    create(out, || unsafe {
        let path = boundary::path(path, "`path`")?;
        pumice_model::new(runtime, options, LoadSource::File(path))
    })
}

/// As pumice_model_open, from a copy of the `size` bytes at `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_from_bytes(
    runtime: Option<&pumice_runtime>,
    data: *const c_void,
    size: usize,
    out: Option<&mut MaybeUninit<*mut pumice_model>>,
) -> pumice_status {
    // SAFETY: the contract is the same.
    unsafe { pumice_model_from_bytes_with(runtime, data, size, None, out) }
}

/// As pumice_model_from_bytes, but gives up as `options` say, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_from_bytes_with(
    runtime: Option<&pumice_runtime>,
    data: *const c_void,
    size: usize,
    options: Option<&pumice_run_options>,
    out: Option<&mut MaybeUninit<*mut pumice_model>>,
) -> pumice_status {
    // SAFETY: the caller passes that many bytes, and a canceller that outlives the call.
    create(out, || unsafe {
        let bytes = array(data.cast(), size, "the model's data")?;
        pumice_model::new(runtime, options, LoadSource::CopyOf(bytes))
    })
}

/// As pumice_model_from_bytes, without the copy: the bytes must stay unchanged until the model and
/// all its contexts are freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_from_borrowed_bytes(
    runtime: Option<&pumice_runtime>,
    data: *const c_void,
    size: usize,
    out: Option<&mut MaybeUninit<*mut pumice_model>>,
) -> pumice_status {
    // SAFETY: the contract is the same.
    unsafe { pumice_model_from_borrowed_bytes_with(runtime, data, size, None, out) }
}

/// As pumice_model_from_borrowed_bytes, but gives up as `options` say, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_from_borrowed_bytes_with(
    runtime: Option<&pumice_runtime>,
    data: *const c_void,
    size: usize,
    options: Option<&pumice_run_options>,
    out: Option<&mut MaybeUninit<*mut pumice_model>>,
) -> pumice_status {
    // SAFETY: the caller keeps the bytes for as long as anything refers to them, and passes a
    // canceller that outlives the call.
    create(out, || unsafe {
        let bytes: &'static [u8] = array(data.cast(), size, "the model's data")?;
        pumice_model::new(runtime, options, LoadSource::Bytes(Bytes::new(bytes)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_model_free(model: Option<Box<pumice_model>>) {
    dispose(model);
}

/// 0 for a null model.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_model_input_count(model: Option<&pumice_model>) -> usize {
    model.map_or(0, |model| model.strings.inputs.len())
}

/// 0 for a null model.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_model_output_count(model: Option<&pumice_model>) -> usize {
    model.map_or(0, |model| model.strings.outputs.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_model_input(
    model: Option<&pumice_model>,
    index: usize,
    out: Option<&mut MaybeUninit<pumice_port>>,
) -> pumice_status {
    answer(out, || {
        let pumice_model { session, strings } = required(model, "`model`")?;
        Ok(item(&strings.inputs, index, "inputs")?.describe(&session.signature().inputs[index]))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_model_output(
    model: Option<&pumice_model>,
    index: usize,
    out: Option<&mut MaybeUninit<pumice_port>>,
) -> pumice_status {
    answer(out, || {
        let pumice_model { session, strings } = required(model, "`model`")?;
        Ok(item(&strings.outputs, index, "outputs")?.describe(&session.signature().outputs[index]))
    })
}

/// The position of the input called `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_input_index(
    model: Option<&pumice_model>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<usize>>,
) -> pumice_status {
    // SAFETY: the caller passes a string.
    answer(out, || session_of(model)?.input_index(unsafe { text(name, "`name`") }?))
}

/// The position of the output called `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_output_index(
    model: Option<&pumice_model>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<usize>>,
) -> pumice_status {
    // SAFETY: the caller passes a string.
    answer(out, || session_of(model)?.output_index(unsafe { text(name, "`name`") }?))
}

/// The program that wrote the model, and its version. Null for a null model.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_model_producer(model: Option<&pumice_model>) -> *const c_char {
    model.map_or(ptr::null(), |model| model.strings.producer.as_ptr())
}

/// 0 for a null model.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_model_metadata_count(model: Option<&pumice_model>) -> usize {
    model.map_or(0, |model| model.strings.metadata.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_model_metadata(
    model: Option<&pumice_model>,
    index: usize,
    out: Option<&mut MaybeUninit<pumice_metadata>>,
) -> pumice_status {
    answer(out, || {
        let entries = &required(model, "`model`")?.strings.metadata;
        let (key, value) = item(entries, index, "metadata entries")?;
        Ok(pumice_metadata { key: key.as_ptr(), value: value.as_ptr() })
    })
}
