//! The ports through which tensors enter and leave a model. Depends on `facts` and `tensor`.

use alloc::{string::String, vec::Vec};
use core::fmt;

use crate::{
    Result, bail,
    facts::Fact,
    tensor::{DType, Shape},
};

/// The tensors that a run takes and gives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    /// What a run needs, in order. Weights that the file also lists as inputs are not among them.
    pub inputs: Vec<Port>,
    /// What a run gives, in order.
    pub outputs: Vec<Port>,
}

/// An input or output of a model. Shown as `f32 <batch>x3x224x224`.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    /// The name in the model.
    pub name: String,
    /// The element type.
    pub dtype: DType,
    /// The axes, or `None` if even their number is open. A run enforces an input's fixed sizes.
    pub extents: Option<Vec<Extent>>,
    /// Which part of a declared value it carries.
    pub role: Role,
}

/// What a [`Port`] carries. Only sequences and optionals have more than one: see
/// [`composite`](crate::composite).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A tensor, or the elements of a sequence. Each value starts with such a port.
    Elements,
    /// The shapes of the sequence whose elements are in the port before.
    Shapes,
    /// Whether the optional value in the ports before is there.
    Presence,
}

/// One axis of a [`Port`].
#[derive(Clone, Debug, PartialEq)]
pub enum Extent {
    /// The same in every run.
    Fixed(usize),
    /// Open, under the model's name for it. Equal names are a hint, not a constraint.
    Named(String),
    /// Open.
    Open,
}

impl Signature {
    /// A bound on the heap that a copy takes.
    pub fn heap_bytes(&self) -> usize {
        let axis =
            |extent: &Extent| text_bytes(if let Extent::Named(name) = extent { name } else { "" });
        let port = |port: &Port| {
            let axes: usize = port.extents.iter().flatten().map(axis).sum();
            size_of::<Port>() + text_bytes(&port.name) + axes
        };
        self.inputs.iter().chain(&self.outputs).map(port).sum()
    }
}

/// A bound on the heap that a copy of `text` takes, with its place in a list.
pub(crate) fn text_bytes(text: &str) -> usize {
    text.len() + 3 * size_of::<String>()
}

impl Port {
    /// A port for a value of which `fact` is known.
    pub fn new(name: String, fact: &Fact) -> Self {
        let extents = fact.dims.as_ref().map(|dims| {
            dims.iter().map(|dim| dim.size().map_or(Extent::Open, Extent::Fixed)).collect()
        });
        Self { name, dtype: fact.dtype, extents, role: Role::Elements }
    }

    /// This port, which has the name of a declared value, as one part of that value.
    pub(crate) fn part(mut self, role: Role) -> Self {
        self.name += match role {
            Role::Elements => "",
            Role::Shapes => ".shapes",
            Role::Presence => ".present",
        };
        Self { role, ..self }
    }

    /// The shape that is `given` for this input if it fits, or else the one that the model fixes.
    pub fn shape(&self, given: Option<&Shape>) -> Result<Shape> {
        let name = &self.name;
        let fixed = |extents: &Vec<Extent>| extents.iter().map(Extent::size).collect();
        match (given, self.extents.as_ref().and_then::<Vec<_>, _>(fixed)) {
            (Some(shape), _) if self.admits(shape) => Ok(shape.clone()),
            (Some(shape), _) => bail!(BadInput, "input `{name}` must be {self}, not {shape}"),
            (None, Some(sizes)) => Shape::new(&sizes),
            (None, None) => bail!(BadInput, "input `{name}` is {self}, so its shape must be given"),
        }
    }

    /// Whether a tensor of this shape fits.
    pub fn admits(&self, shape: &[usize]) -> bool {
        let fits =
            |(extent, &size): (&Extent, &usize)| extent.size().is_none_or(|fixed| fixed == size);
        self.extents.as_ref().is_none_or(|extents| {
            extents.len() == shape.len() && extents.iter().zip(shape).all(fits)
        })
    }
}

impl Extent {
    /// The size, if it is fixed.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Named(_) | Self::Open => None,
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.extents.as_deref() {
            None => write!(f, "{} of any shape", self.dtype),
            Some([]) => write!(f, "{} scalar", self.dtype),
            Some([first, rest @ ..]) => {
                write!(f, "{} {first}", self.dtype)?;
                rest.iter().try_for_each(|extent| write!(f, "x{extent}"))
            }
        }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => write!(f, "<{name}>"),
            Self::Open => f.write_str("?"),
        }
    }
}
