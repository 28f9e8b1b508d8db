//! Values for the inputs that are not given.

use clap::ValueEnum;
use pumice::{Container, DType, Dimension, Limits, Result, Scalar, Shape, Strings, Tensor, Value};
use pumice_core::error;

use crate::protocol::parts::Part;

const WORDS: [&str; 8] = ["the", "door", "is", "open", "red", "light", "on", "today"];

#[derive(Clone, Copy, ValueEnum)]
pub enum Fill {
    Zeros,
    Ones,
    /// Seeded: floats from -1 to 1, bytes over their range, other integers 0 or 1, strings a word
    Random,
}

impl Fill {
    /// A value for `part`, in any `shape` that `--shape` says.
    pub fn value(self, part: &Part, shape: Option<&Shape>, limits: &Limits) -> Result<Value> {
        let (name, dtype) = (part.name(), part.spec.dtype);
        let shape = shape.cloned().map_or_else(|| default_shape(part), Ok)?;
        let count = shape.count();
        limits.check_tensor(format_args!("input `{name}`"), count * dtype.size())?;
        let mut random = fastrand::Rng::with_seed(name.bytes().map(u64::from).sum());
        let value = if part.is_text() {
            let next = |_| match self {
                Self::Zeros => "0",
                Self::Ones => "1",
                Self::Random => WORDS[random.usize(..WORDS.len())],
            };
            Value::Strings(Strings::new(&shape, (0..count).map(next))?)
        } else {
            let next = |_| match self {
                Self::Zeros => Scalar::from(0),
                Self::Ones => 1.into(),
                Self::Random if dtype.is_float() => (random.f64() * 2.0 - 1.0).into(),
                Self::Random if matches!(dtype, DType::U8 | DType::I8) => random.u8(..).into(),
                // Wider integers are mostly indices and masks, for which little else is valid.
                Self::Random => random.bool().into(),
            };
            Value::Tensor(Tensor::from_scalars(dtype, &shape, (0..count).map(next))?)
        };
        let filling = ["zeros", "ones", "random values"][self as usize];
        let what = if count == 0 { "empty".into() } else { format!("filled with {filling}") };
        log::info!("input `{name}` is not given, and is {what}: {} {shape}", part.element);
        Ok(value)
    }
}

/// A sequence or a map is empty, since random shapes and keys would not fit its elements.
fn default_shape(part: &Part) -> Result<Shape> {
    let (name, spec) = (part.name(), &part.spec);
    let with_open_sizes = |open: usize| {
        let dims = spec.dims.as_deref().unwrap_or(&[Dimension::Open]);
        Shape::new(&dims.iter().map(|dim| dim.size().unwrap_or(open)).collect::<Vec<_>>())
    };
    match part.container {
        Container::Tensor if part.is_text() => with_open_sizes(1),
        Container::Tensor => spec
            .shape(None)
            .map_err(|why| error!(BadInput, "{why}: add `--shape {name}=…`, or `-i {name}=FILE`")),
        _ => with_open_sizes(0),
    }
}
