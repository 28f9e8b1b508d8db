//! Running a model, and reading its outputs.

use std::{ffi::c_int, mem::MaybeUninit, ptr};

use pumice::{Bindings, Bound, BoundTensor, Context, Priority, Result, Role, RunOptions, Session};
use pumice_common::boundary::{Memory, array, array_mut, bound_again, dispose, item, required};
use pumice_core::{ensure, error};

use super::{
    interrupt::{interruption, pumice_run_options},
    model::{pumice_model, session_of},
    status::{answer, create, pumice_status, status},
    tensor::{memory, pumice_tensor},
};

/// The memory of one run at a time. It keeps the outputs of its last run, and a repeat run on the
/// same shapes allocates nothing.
pub struct pumice_context {
    pub(super) context: Context,
    pub(super) model: pumice_model,
    lists: BindingLists<'static>,
    is_urgent: bool,
}

/// The lists that a run's bindings are made of. A context keeps them only to spare the heap.
#[derive(Default)]
struct BindingLists<'a> {
    /// Where each of the model's inputs is in the caller's array.
    positions: Vec<Option<usize>>,
    /// The address and the position of each input, sorted.
    addresses: Vec<[usize; 2]>,
    inputs: Vec<BoundTensor<'a>>,
    outputs: Vec<Option<Bound<'a>>>,
    /// Whether each of the caller's outputs is among those. One that is asked for again is read afterwards.
    are_bound: Vec<bool>,
}

/// One call's arguments.
struct Run<'a> {
    inputs: &'a [pumice_tensor],
    outputs: &'a mut [pumice_tensor],
    interrupt: Option<&'a dyn Fn() -> Result<()>>,
    priority: Priority<'a>,
    mode: Mode,
}

#[derive(Clone, Copy)]
enum Mode {
    /// Computes only the outputs that are asked for.
    Asked,
    /// Computes them all, since the caller's context keeps them.
    Whole,
    /// As `Whole`, without waiting for the GPU.
    Enqueued,
}

impl<'a> Run<'a> {
    /// # Safety
    /// The arrays and their tensors are as the header says, and stay so until the run is done.
    unsafe fn new(
        (inputs, input_count): (*const pumice_tensor, usize),
        (outputs, output_count): (*mut pumice_tensor, usize),
        interrupt: &'a Option<impl Fn() -> Result<()>>,
        mode: Mode,
    ) -> Result<Self> {
        // SAFETY: by the contract.
        let inputs = unsafe { array(inputs, input_count, "`inputs`") }?;
        // SAFETY: as above.
        let outputs = unsafe { array_mut(outputs, output_count, "`outputs`") }?;
        let interrupt = interrupt.as_ref().map(|it| it as _);
        Ok(Self { inputs, outputs, interrupt, priority: Priority::OfModel, mode })
    }

    fn place_inputs(&self, session: &Session, positions: &mut Vec<Option<usize>>) -> Result<()> {
        let specs = &session.signature().inputs;
        positions.clear();
        positions.resize(specs.len(), None);
        for (position, input) in self.inputs.iter().enumerate() {
            // SAFETY: `new` was promised sound tensors.
            let index = match unsafe { input.name() }? {
                Some(name) => session.input_index(name)?,
                None => item(specs, position, "inputs").map(|_| position)?,
            };
            let earlier = positions[index].replace(position);
            ensure!(earlier.is_none(), BadInput, "input `{}` is given twice", specs[index].name);
        }
        Ok(())
    }

    fn output_index(&self, session: &Session, position: usize) -> Result<usize> {
        // SAFETY: `new` was promised sound tensors.
        match unsafe { self.outputs[position].name() }? {
            Some(name) => session.output_index_near(name, position),
            None => item(&session.signature().outputs, position, "outputs").map(|_| position),
        }
    }

    /// An output on the host stays in the context too, so that one whose buffer is too small still learns
    /// its shape. State is the exception, since a run may update that in place.
    fn bind<'s>(&self, session: &'s Session, lists: &mut BindingLists<'s>) -> Result<()> {
        let (signature, runtime) = (session.signature(), session.runtime());
        self.place_inputs(session, &mut lists.positions)?;
        lists.inputs.clear();
        for (position, spec) in lists.positions.iter().zip(&signature.inputs) {
            if position.is_none() && spec.role == Role::Crop {
                continue;
            }
            let missing = || error!(BadInput, "no input is given for `{}` ({spec})", spec.name);
            // SAFETY: `new` was promised sound tensors.
            let input = unsafe { self.inputs[position.ok_or_else(missing)?].input(runtime) };
            lists.inputs.push(input.map_err(|why| why.at(format_args!("input `{}`", spec.name)))?);
        }
        lists.addresses.clear();
        let filled = self.inputs.iter().enumerate().filter(|(_, it)| it.size > 0);
        lists.addresses.extend(filled.map(|(position, it)| [it.data.addr(), position]));
        lists.addresses.sort_unstable();
        lists.outputs.clear();
        lists.outputs.resize(signature.outputs.len(), None);
        lists.are_bound.clear();
        for (position, output) in self.outputs.iter().enumerate() {
            let index = self.output_index(session, position)?;
            let (name, target) = (&signature.outputs[index].name, &mut lists.outputs[index]);
            let found = lists.addresses.binary_search_by_key(&output.data.addr(), |it| it[0]);
            let state = found.ok().map(|at| &self.inputs[lists.addresses[at][1]]);
            let place = memory(output.memory)?;
            let is_lent = place == Memory::Device || state.is_some();
            let is_allowed = target.is_none_or(|earlier| earlier.is_optional() && !is_lent);
            ensure!(
                is_allowed,
                BadInput,
                "output `{name}` is asked for twice, which state or a buffer on the device may not be"
            );
            lists.are_bound.push(target.is_none());
            if target.is_none() {
                // A decoder has so much state that asking the driver about it twice would show.
                let is_checked =
                    state.is_some_and(|it| (it.memory, it.size) == (output.memory, output.size));
                // SAFETY: as above, and the input has been bound.
                let bound = unsafe {
                    match is_checked {
                        true => Ok(bound_again(runtime, place, output.data, output.size)),
                        false => output.bound(runtime, output.size),
                    }
                };
                let bound = bound.map_err(|why| why.at(format_args!("output `{name}`")))?;
                *target = Some(if is_lent { bound } else { bound.optional() });
            }
        }
        Ok(())
    }

    fn execute(
        &mut self,
        session: &Session,
        context: &mut Context,
        lists: &BindingLists,
    ) -> Result<()> {
        let bindings = Bindings { inputs: &lists.inputs, outputs: &lists.outputs };
        let options = RunOptions {
            interrupt: self.interrupt,
            priority: self.priority,
            ..RunOptions::default()
        };
        match self.mode {
            Mode::Asked if (1..lists.outputs.len()).contains(&self.outputs.len()) => {
                let wanted = (0..self.outputs.len()).map(|at| self.output_index(session, at));
                context.run_some(bindings, &wanted.collect::<Result<Vec<_>>>()?, options)?;
            }
            Mode::Asked | Mode::Whole => context.run_bound(bindings, options)?,
            // SAFETY: `new` was promised the tensors until the run is done.
            Mode::Enqueued => unsafe { context.enqueue(bindings, options) }?,
        }
        let mut outcome = Ok(());
        for position in 0..self.outputs.len() {
            let (index, output) =
                (self.output_index(session, position)?, &mut self.outputs[position]);
            let received = match lists.are_bound[position] {
                true => output.describe(context.output_layout(index)?).map(drop),
                // SAFETY: `new` was promised sound tensors.
                false => unsafe { output.receive(session.runtime(), context, index) },
            };
            let name = &session.signature().outputs[index].name;
            outcome = outcome.and(received.map_err(|why| why.at(format_args!("output `{name}`"))));
        }
        outcome
    }

    fn in_context(mut self, context: Option<&mut pumice_context>) -> Result<()> {
        let pumice_context { context, model, lists, is_urgent } = required(context, "`context`")?;
        if *is_urgent {
            self.priority = Priority::Urgent;
        }
        // SAFETY: `bind` empties each list before anything in it is read.
        let lists = unsafe { &mut *ptr::from_mut(lists).cast::<BindingLists>() };
        self.bind(&model.session, lists)?;
        self.execute(&model.session, context, lists)
    }
}

/// Runs `model` on all its inputs, and copies the outputs that are asked for into their buffers.
/// Steps that those do not need are left out, unless none is asked for.
/// `options` may be null. A buffer that is too small is PUMICE_BAD_INPUT; if it is on the host, all
/// the outputs' shapes are still filled in.
///
/// An output may have the buffer of an input, which then carries state from run to run. If the model
/// only updates that input, as it does a KV cache, the run writes only what changes. Such an output
/// counts as one on the device: it is not kept in the context, and a failed run may have written it.
///
/// Concurrent calls each get their own activations. One that finds no room under the memory limit
/// waits for the others, and is refused only if it does not fit alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_run(
    model: Option<&pumice_model>,
    inputs: *const pumice_tensor,
    input_count: usize,
    outputs: *mut pumice_tensor,
    output_count: usize,
    options: Option<&pumice_run_options>,
) -> pumice_status {
    status(|| {
        let session = session_of(model)?;
        // SAFETY: the caller passes tensors and a canceller that last for the call.
        let interrupt = unsafe { interruption(options) };
        // SAFETY: as above.
        let mut run = unsafe {
            Run::new((inputs, input_count), (outputs, output_count), &interrupt, Mode::Asked)
        }?;
        let mut lists = BindingLists::default();
        run.bind(session, &mut lists)?;
        session.with_context(|context| run.execute(session, context, &lists))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_context_new(
    model: Option<&pumice_model>,
    out: Option<&mut MaybeUninit<*mut pumice_context>>,
) -> pumice_status {
    create(out, || {
        let model = required(model, "`model`")?.clone();
        let context = model.session.context();
        Ok(pumice_context { context, model, lists: BindingLists::default(), is_urgent: false })
    })
}

/// Unless `is_urgent` is 0, the device's other runs pause for this context's at their next step, as they
/// do for all those of a model with the option "urgent".
#[unsafe(no_mangle)]
pub extern "C" fn pumice_context_set_urgent(
    context: Option<&mut pumice_context>,
    is_urgent: c_int,
) -> pumice_status {
    status(|| required(context, "`context`").map(|context| context.is_urgent = is_urgent != 0))
}

/// As pumice_run, in `context`, which computes and keeps every output. Where their sizes are not
/// known, ask for none here, and use pumice_context_output and pumice_context_read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_context_run(
    context: Option<&mut pumice_context>,
    inputs: *const pumice_tensor,
    input_count: usize,
    outputs: *mut pumice_tensor,
    output_count: usize,
    options: Option<&pumice_run_options>,
) -> pumice_status {
    // SAFETY: the caller passes tensors and a canceller that last for the call.
    status(|| unsafe {
        let interrupt = interruption(options);
        Run::new((inputs, input_count), (outputs, output_count), &interrupt, Mode::Whole)?
            .in_context(context)
    })
}

/// As pumice_context_run, but returns once the work is on the GPU's stream. It waits only where the
/// host needs a value: for a step on the CPU, a size that depends on data, or an output on the host.
///
/// The host's memory is finished with on return. Until the work is done, the tensors' memory on the
/// device must stay allocated, and may be used only by later work on the same stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_context_enqueue(
    context: Option<&mut pumice_context>,
    inputs: *const pumice_tensor,
    input_count: usize,
    outputs: *mut pumice_tensor,
    output_count: usize,
    options: Option<&pumice_run_options>,
) -> pumice_status {
    // SAFETY: the caller passes tensors that last until the work is done, and a canceller.
    status(|| unsafe {
        let interrupt = interruption(options);
        Run::new((inputs, input_count), (outputs, output_count), &interrupt, Mode::Enqueued)?
            .in_context(context)
    })
}

/// Waits for all that was enqueued, and reports any error that it met. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_context_wait(
    context: Option<&mut pumice_context>,
    options: Option<&pumice_run_options>,
) -> pumice_status {
    status(|| {
        // SAFETY: the caller passes a canceller that lasts for the call.
        let interrupt = unsafe { interruption(options) };
        required(context, "`context`")?.context.wait(interrupt.as_ref().map(|it| it as _))
    })
}

/// The name, type, shape and size of output `index` of the last run. Its data is null.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_context_output(
    context: Option<&pumice_context>,
    index: usize,
    out: Option<&mut MaybeUninit<pumice_tensor>>,
) -> pumice_status {
    answer(out, || {
        let pumice_context { context, model, .. } = required(context, "`context`")?;
        let layout = context.output_layout(index)?;
        let name = model.strings.outputs[index].name.as_ptr();
        let tensor = pumice_tensor::new(layout.dtype, &layout.shape, Memory::Host, ptr::null_mut());
        Ok(pumice_tensor { name, ..tensor })
    })
}

/// Copies output `index` of the last run into the buffer of `output`, as a run does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_context_read(
    context: Option<&mut pumice_context>,
    index: usize,
    output: Option<&mut pumice_tensor>,
) -> pumice_status {
    status(|| {
        let (context, output) = (required(context, "`context`")?, required(output, "`output`")?);
        // SAFETY: the caller passes a tensor as the header describes it.
        let received =
            unsafe { output.receive(context.model.session.runtime(), &mut context.context, index) };
        received.map_err(|why| why.at(format_args!("output {index}")))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_context_free(context: Option<Box<pumice_context>>) {
    dispose(context);
}
