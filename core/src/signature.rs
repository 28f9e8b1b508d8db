//! The inputs and outputs of a model. Depends on `facts`, `primitive` and `tensor`.

use alloc::{string::String, vec::Vec};
use core::fmt;

use crate::{
    Result, bail, ensure,
    facts::Fact,
    primitive::Frame,
    tensor::{DType, Shape},
};

/// The tensors that a run takes and gives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    /// What a run needs, in order. Weights that the file also lists as inputs are not among them.
    pub inputs: Vec<TensorSpec>,
    /// What a run gives, in order.
    pub outputs: Vec<TensorSpec>,
}

/// An input or output of a model. Shown as `f32 <batch>x3x224x224`.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorSpec {
    /// The name in the model.
    pub name: String,
    /// The element type.
    pub dtype: DType,
    /// The axes, or `None` if even their number is open. A run enforces an input's fixed sizes.
    pub dims: Option<Vec<Dimension>>,
    /// Which part of a declared value it carries.
    pub role: Role,
}

/// What a [`TensorSpec`] carries. A value that is not a tensor of numbers has more than one: see
/// [`composite`](crate::composite).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A tensor, the elements of a sequence or the values of a map. Each value starts with one.
    Elements,
    /// The shapes of the sequence whose elements are in the tensor before.
    Shapes,
    /// Whether the optional value in the tensors before is there.
    Presence,
    /// The text that the elements are spans of.
    Text,
    /// The keys of a map.
    Keys,
    /// The keys of each of a sequence of maps.
    Columns,
    /// The text that the keys are spans of.
    KeyText,
    /// A camera's frame, and how it is sampled. It is a value of its own, and may also be the bare
    /// bytes that its crop describes.
    Frame(Frame),
    /// That frame's crop, which is a value of its own. It is the last input, and may be left out.
    Crop,
}

impl Role {
    /// Whether it is the first tensor of a value.
    pub fn starts_value(self) -> bool {
        matches!(self, Self::Elements | Self::Frame(_) | Self::Crop)
    }
}

/// One axis of a [`TensorSpec`].
#[derive(Clone, Debug, PartialEq)]
pub enum Dimension {
    /// The same in every run.
    Fixed(usize),
    /// Open, under the model's name for it. Equal names are a hint, not a constraint.
    Named(String),
    /// Open.
    Open,
}

impl Signature {
    /// How many of the inputs, from the first, a run cannot do without.
    pub fn required_inputs(&self) -> usize {
        self.inputs.len() - usize::from(self.inputs.last().is_some_and(|it| it.role == Role::Crop))
    }

    /// A bound on the heap that a copy takes.
    pub fn heap_bytes(&self) -> usize {
        specs_bytes(&self.inputs) + specs_bytes(&self.outputs)
    }
}

/// A bound on the heap that a copy of `specs` takes.
pub(crate) fn specs_bytes(specs: &[TensorSpec]) -> usize {
    let axis =
        |dim: &Dimension| text_bytes(if let Dimension::Named(name) = dim { name } else { "" });
    let spec = |spec: &TensorSpec| {
        let axes: usize = spec.dims.iter().flatten().map(axis).sum();
        size_of::<TensorSpec>() + text_bytes(&spec.name) + axes
    };
    specs.iter().map(spec).sum()
}

/// A bound on the heap that a copy of `text` takes, with its place in a list.
pub(crate) fn text_bytes(text: &str) -> usize {
    text.len() + 3 * size_of::<String>()
}

impl TensorSpec {
    /// For a value of which `fact` is known.
    pub fn new(name: String, fact: &Fact) -> Self {
        let dims = fact.dims.as_ref().map(|dims| {
            dims.iter().map(|dim| dim.size().map_or(Dimension::Open, Dimension::Fixed)).collect()
        });
        Self { name, dtype: fact.dtype, dims, role: Role::Elements }
    }

    /// This, which has the name of a declared value, as one part of that value.
    pub(crate) fn part(mut self, role: Role) -> Self {
        self.name += match role {
            Role::Elements | Role::Frame(_) => "",
            Role::Crop => ".crop",
            Role::Shapes => ".shapes",
            Role::Presence => ".present",
            Role::Text => ".text",
            Role::Keys | Role::Columns => ".keys",
            Role::KeyText => ".keys.text",
        };
        Self { role, ..self }
    }

    /// The shape that is `given` for this input if it fits, or else the one that the model fixes.
    pub fn shape(&self, given: Option<&Shape>) -> Result<Shape> {
        let name = &self.name;
        let fixed = |dims: &Vec<Dimension>| dims.iter().map(Dimension::size).collect();
        match (given, self.dims.as_ref().and_then::<Vec<_>, _>(fixed)) {
            (Some(shape), _) if self.admits(shape) => Ok(shape.clone()),
            (Some(shape), _) => bail!(BadInput, "input `{name}` must be {self}, not {shape}"),
            (None, Some(sizes)) => Shape::new(&sizes),
            (None, None) => bail!(BadInput, "input `{name}` is {self}, so its shape must be given"),
        }
    }

    /// Refuses a tensor of this type and shape for this input, unless it fits.
    pub fn check(&self, dtype: DType, shape: &Shape) -> Result<()> {
        let (name, fault) = (&self.name, if dtype == self.dtype { "shape" } else { "type" });
        let [what, format] = match self.role {
            Role::Frame(frame) => [" for a frame in ", frame.pixels.name()],
            _ => [""; 2],
        };
        ensure!(
            dtype == self.dtype && self.admits(shape),
            BadInput,
            "input {name:?} has the wrong {fault}{what}{format}: expected {self}, found {dtype} {shape}"
        );
        Ok(())
    }

    /// Whether a tensor of this shape fits.
    pub fn admits(&self, shape: &[usize]) -> bool {
        if let (Role::Frame(_), [_]) | (Role::Crop, [0 | Frame::DESCRIPTION]) = (self.role, shape) {
            return true;
        }
        let Some(dims) = &self.dims else { return true };
        let fits = |(dim, &size): (&Dimension, _)| dim.size().is_none_or(|fixed| fixed == size);
        dims.len() == shape.len() && dims.iter().zip(shape).all(fits)
    }

    /// Shows it as a tensor of this `element` type.
    pub fn show_as(&self, element: &dyn fmt::Display, f: &mut fmt::Formatter) -> fmt::Result {
        match self.dims.as_deref() {
            None => write!(f, "{element} of any shape"),
            Some([]) => write!(f, "{element} scalar"),
            Some([first, rest @ ..]) => {
                write!(f, "{element} {first}")?;
                rest.iter().try_for_each(|dim| write!(f, "x{dim}"))
            }
        }
    }
}

impl Dimension {
    /// The size, if it is fixed.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Named(_) | Self::Open => None,
        }
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.show_as(&self.dtype, f)
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => write!(f, "<{name}>"),
            Self::Open => f.write_str("?"),
        }
    }
}
