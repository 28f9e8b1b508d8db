//! `OrtIoBinding`.

use std::{cell::RefCell, ffi::c_char, ptr};

use ort_sys::{OrtApi, OrtIoBinding, OrtValue};
use pumice::Result;

use super::{
    allocator::Allocator,
    entry::{Handle, Out, entry, release},
    run::RunOptions,
    session::SharedSession,
    type_info::fill,
};
use crate::ort::{self, MemoryInfo, Value};

/// The API passes a binding to its run as constant.
type Binding = RefCell<ort::Binding>;

impl Handle for Binding {
    type Opaque = OrtIoBinding;
}

pub fn install(api: &mut OrtApi) {
    api.CreateIoBinding =
        entry(|it: &SharedSession, out: Out<_>| out.give(Binding::new(ort::Binding::new(it))));
    api.ReleaseIoBinding = entry(release::<Binding>);
    api.BindInput =
        entry(|it: &mut Binding, name: &str, value: &Value| it.get_mut().bind_input(name, value));
    api.BindOutput =
        entry(|it: &mut Binding, name: &str, value: &Value| it.get_mut().bind_output(name, value));
    api.BindOutputToDevice = entry(|it: &mut Binding, name: &str, memory: &MemoryInfo| {
        it.get_mut().bind_output_to(name, memory)
    });
    api.ClearBoundInputs = entry(|binding: &mut Binding| binding.get_mut().clear_inputs());
    api.ClearBoundOutputs = entry(|binding: &mut Binding| binding.get_mut().clear_outputs());
    // Binding copies nothing, and a run returns when the device is done.
    api.SynchronizeBoundInputs = entry(|_: &Binding| ());
    api.SynchronizeBoundOutputs = entry(|_: &Binding| ());
    api.RunWithBinding =
        entry(|session: &SharedSession, options: Option<&RunOptions>, it: &Binding| {
            it.borrow_mut().run(session, options.map(|options| &options.inner), None)
        });
    api.GetBoundOutputNames = entry(output_names);
    api.GetBoundOutputValues = entry(output_values);
}

/// The names follow one another with no NUL between.
fn output_names(
    binding: &Binding,
    allocator: Allocator,
    text: Out<*mut c_char>,
    lengths: Out<*mut usize>,
    count: Out<usize>,
) -> Result<()> {
    let binding = binding.borrow();
    let names: Vec<_> = binding.outputs().map(|(name, _)| name.as_bytes()).collect();
    let joined = allocator.copy(&names.concat())?;
    let sizes = allocator.copy(&names.iter().map(|name| name.len()).collect::<Vec<_>>());
    // SAFETY: the names came from this allocator, and the caller will not get them.
    lengths.set(sizes.inspect_err(|_| unsafe { allocator.free(joined.cast()) })?)?;
    text.set(joined.cast())?;
    count.set(names.len())
}

fn output_values(
    binding: &Binding,
    allocator: Allocator,
    out: Out<*mut *mut OrtValue>,
    count: Out<usize>,
) -> Result<()> {
    let binding = binding.borrow();
    let total = binding.outputs().len();
    let list = allocator.copy(&vec![ptr::null_mut(); total])?;
    fill(list, total, binding.outputs().map(|(_, value)| value.clone().into_raw()))?;
    out.set(list)?;
    count.set(total)
}
