//! The caller's own memory, on the host or the accelerator, as a run's inputs and outputs.

use core::ops::Range;

use super::overlap::OutputSpans;
use crate::{
    Result, bail, ensure, error,
    memory::Buffer,
    model::Role,
    primitive::Frame,
    program::prepare::Prepared,
    tensor::{DType, Layout, Shape, TensorRef},
};

/// Memory that the caller lends to a run.
#[derive(Clone, Copy, Debug)]
pub struct Bound<'a> {
    pub(super) buffer: Buffer<'a>,
    /// The name of the accelerator that it belongs to, unless it is the host's.
    accelerator: Option<&'a str>,
    is_distant: bool,
    is_optional: bool,
}

impl<'a> Bound<'a> {
    /// The host's memory, for an output to go into.
    pub fn host(bytes: &'a mut [u8]) -> Self {
        Self::on("", Buffer::from_mut_slice(bytes))
    }

    /// Memory of the device with this name. A run on any other accelerator refuses it.
    pub fn on(device: &'a str, buffer: Buffer<'a>) -> Self {
        let accelerator = (!buffer.is_on_host()).then_some(device);
        Self { buffer, accelerator, is_distant: false, is_optional: false }
    }

    /// Marks memory that kernels reach only slowly, so that it is copied rather than used in place.
    pub fn distant(self) -> Self {
        Self { is_distant: true, ..self }
    }

    /// Marks memory that takes a copy of an output if it is large enough. The context keeps the output
    /// either way. This spares a second wait for the accelerator, which reading it afterwards would take.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self.distant() }
    }

    /// Whether it is [optional](Self::optional).
    pub fn is_optional(self) -> bool {
        self.is_optional
    }

    pub(super) fn is_usable_in_place(self, alignment: usize) -> bool {
        !self.is_distant && self.buffer.address().0.is_multiple_of(alignment)
    }

    pub(super) fn span(self) -> Range<usize> {
        let start = self.buffer.address().0;
        start..start.saturating_add(self.buffer.len())
    }
}

/// A row-major tensor in [`Bound`] memory.
#[derive(Clone, Debug)]
pub struct BoundTensor<'a> {
    dtype: DType,
    shape: Shape,
    memory: Bound<'a>,
}

impl<'a> BoundTensor<'a> {
    /// The tensor at the start of `memory`, which may be longer.
    pub fn new(dtype: DType, sizes: &[usize], memory: Bound<'a>) -> Result<Self> {
        let shape = Shape::new(sizes)?;
        let (needed, found) = (shape.count() * dtype.size(), memory.buffer.len());
        ensure!(found >= needed, BadInput, "{dtype} {shape} takes {needed} bytes, not {found}");
        let memory = Bound { buffer: memory.buffer.part(0, needed).read_only(), ..memory };
        Ok(Self { dtype, shape, memory })
    }
}

impl<'a> From<TensorRef<'a>> for BoundTensor<'a> {
    fn from(tensor: TensorRef<'a>) -> Self {
        let memory = Bound::on("", Buffer::from_slice(tensor.bytes()));
        Self { dtype: tensor.dtype(), shape: tensor.shape().clone(), memory }
    }
}

/// Where a run finds its inputs and leaves its outputs, in the order of the signature.
///
/// Kernels work in this memory directly if it is on their device and starts at a multiple of
/// [`ALIGNMENT`](crate::memory::ALIGNMENT). Otherwise it is copied from and to.
///
/// An output may be bound to the memory of an input, which then carries state from run to run. If
/// the model only updates that input, as it does a KV cache, the run writes only what changes, and a
/// run that fails may have written some of that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bindings<'a> {
    /// One for each input, except that a frame's crop may be left out.
    pub inputs: &'a [BoundTensor<'a>],
    /// Room for each output, which may be more than it needs. An output that has `None`, or is
    /// past the end of this list, stays in the context.
    pub outputs: &'a [Option<Bound<'a>>],
}

/// All that the caller has lent to one run.
#[derive(Clone, Copy)]
pub enum CallerMemory<'a> {
    Inputs(&'a [TensorRef<'a>]),
    Bindings(Bindings<'a>),
}

/// The part of the [`CallerMemory`] that stands in for a slot's own memory on one device.
#[derive(Clone, Copy)]
pub struct Borrowed {
    pub argument: Argument,
    pub device: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Argument {
    Input(usize),
    Output(usize),
}

impl<'a> CallerMemory<'a> {
    pub const NONE: Self = Self::Inputs(&[]);

    pub fn buffer(self, argument: Argument) -> Buffer<'a> {
        match argument {
            Argument::Input(index) => self.input(index).2.buffer,
            Argument::Output(index) => self.output(index).expect("a lent output is bound").buffer,
        }
    }

    /// An input that was left out is a crop, and has no numbers.
    pub fn input(self, index: usize) -> (DType, &'a Shape, Bound<'a>) {
        static NO_NUMBERS: Shape = Shape::EMPTY_VECTOR;
        let on_host = |bytes| Bound::on("", Buffer::from_slice(bytes));
        let given = match self {
            Self::Inputs(inputs) => {
                inputs.get(index).map(|it| (it.dtype(), it.shape(), on_host(it.bytes())))
            }
            Self::Bindings(Bindings { inputs, .. }) => {
                inputs.get(index).map(|it| (it.dtype, &it.shape, it.memory))
            }
        };
        given.unwrap_or((DType::I32, &NO_NUMBERS, on_host(&[])))
    }

    fn inputs(self) -> impl ExactSizeIterator<Item = (DType, &'a Shape, Bound<'a>)> {
        let count = match self {
            Self::Inputs(inputs) => inputs.len(),
            Self::Bindings(bindings) => bindings.inputs.len(),
        };
        (0..count).map(move |index| self.input(index))
    }

    fn outputs(self) -> &'a [Option<Bound<'a>>] {
        if let Self::Bindings(bindings) = self { bindings.outputs } else { &[] }
    }

    pub fn output(self, index: usize) -> Option<Bound<'a>> {
        *self.outputs().get(index)?
    }
}

impl Prepared {
    pub fn check_caller_memory(
        &self,
        caller: CallerMemory,
        output_spans: &mut OutputSpans,
    ) -> Result<()> {
        self.check_inputs(caller.inputs().map(|(dtype, shape, _)| (dtype, shape)))?;
        self.check_crop(caller)?;
        let (expected, found) = (self.signature.outputs.len(), caller.outputs().len());
        ensure!(found <= expected, BadInput, "the model gives {expected} outputs, not {found}");
        let device = self.devices[0].name();
        let check_owner = |role: &str, name: &str, memory: Bound| {
            let owner = memory.accelerator.unwrap_or(device);
            ensure!(
                owner == device,
                BadInput,
                "{role} {name:?} is in the memory of {owner}, but the model runs on {device}"
            );
            Ok(())
        };
        for (spec, (.., memory)) in self.signature.inputs.iter().zip(caller.inputs()) {
            check_owner("input", &spec.name, memory)?;
        }
        for (spec, memory) in self.signature.outputs.iter().zip(caller.outputs()) {
            let (name, Some(memory)) = (&spec.name, *memory) else { continue };
            check_owner("output", name, memory)?;
            ensure!(memory.buffer.is_writable(), BadInput, "output {name:?} is read-only");
        }
        let inputs = caller.inputs().map(|(.., memory)| memory.span());
        let span =
            |memory: &Option<Bound>| memory.filter(|it| !it.is_optional).map_or(0..0, Bound::span);
        let outputs = caller.outputs().iter().map(span);
        output_spans.survey(inputs, outputs).map_err(|index| {
            let name = &self.signature.outputs[index].name;
            error!(BadInput, "output {name:?} shares its memory with another")
        })
    }

    /// Refuses a frame's crop that is on the host as the CPU's kernel would. An accelerator's kernel can
    /// tell no more than a stray index, and does not look at the format.
    fn check_crop(&self, caller: CallerMemory) -> Result<()> {
        for (index, spec) in self.signature.inputs.iter().enumerate() {
            let Role::Frame(frame) = spec.role else { continue };
            let (dtype, shape, _) = caller.input(index);
            let crop = caller.input(self.signature.inputs.len() - 1).2.buffer;
            let count = if shape.len() == 1 { Frame::DESCRIPTION } else { 4 };
            if crop.is_on_host() && crop.len() == count * size_of::<i32>() {
                let numbers = (0..count).map(|at| i32::from_le_bytes(crop.read(at)).into());
                let numbers: heapless::Vec<i64, { Frame::DESCRIPTION }> = numbers.collect();
                let located = frame.locate(&Layout::dense(dtype, shape.clone()), &numbers);
                located.map_err(|error| error.at(format_args!("input {:?}", spec.name)))?;
            }
        }
        Ok(())
    }

    /// The buffer and device of memory that is to take a copy of an output.
    pub fn locate_target<'a>(&self, memory: Bound<'a>) -> Result<(Buffer<'a>, usize)> {
        let device = self.devices[0].name();
        if let Some(owner) = memory.accelerator.filter(|&owner| owner != device) {
            bail!(BadInput, "the memory is {owner}'s, but the model runs on {device}");
        }
        ensure!(memory.buffer.is_writable(), BadInput, "the memory is read-only");
        Ok((memory.buffer, self.device_of(memory)))
    }

    pub fn device_of(&self, memory: Bound) -> usize {
        if memory.accelerator.is_some() { 0 } else { self.host() }
    }
}
