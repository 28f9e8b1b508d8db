//! A run's inputs, from files, from the command line and from filling.

mod fill;
mod image;

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use clap::Args;
use pumice::{
    Error, Limits, Result, Shape, Strings, Tensor, TensorSpec, Value,
    files::{self, Contents},
    parse_named_shape,
};
use pumice_core::{bail, ensure, error};

use crate::protocol::parts::{Part, Parts};
use fill::Fill;
pub use image::ImageFlags;

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputFlags {
    /// An .npz of inputs by name, or one input from a .npy, a .pb or an image; repeatable
    #[arg(short, long, value_name = "[NAME=]FILE")]
    inputs: Vec<OsString>,
    /// One string of an input of strings; repeat it for more
    #[arg(long = "text", value_name = "[NAME=]TEXT", allow_hyphen_values = true)]
    texts: Vec<OsString>,
    /// The shape of an input that is filled or given by --text, and whose sizes the model leaves open; repeatable
    #[arg(long = "shape", value_name = "NAME=1x3x224x224", value_parser = parse_named_shape)]
    shapes: Vec<(String, Shape)>,
    /// What to fill the inputs with that are not given [default: random, if none is given]
    #[arg(long, value_name = "MODE")]
    fill_mode: Option<Fill>,
    #[command(flatten)]
    image: ImageFlags,
}

impl InputFlags {
    /// As if `-i` named this file, and nothing else but these `image` flags were given.
    pub fn of_file(path: &Path, image: &ImageFlags) -> Self {
        let (texts, shapes, fill_mode) = Default::default();
        Self { inputs: vec![path.into()], texts, shapes, fill_mode, image: image.clone() }
    }

    /// Each file that `-i` could name. Only the model tells which `=` ends an input's name.
    pub fn possible_files(&self) -> impl Iterator<Item = &Path> {
        self.inputs.iter().map(|argument| argument.as_bytes()).flat_map(|text| {
            let starts = (0..text.len()).filter(|&at| at == 0 || text[at - 1] == b'=');
            starts.map(|start| Path::new(OsStr::from_bytes(&text[start..])))
        })
    }

    /// A tensor for each of a signature's input `specs`, in order.
    pub fn gather(&self, specs: &[TensorSpec], limits: &Limits) -> Result<Vec<Tensor>> {
        let parts = Parts::inputs(specs)?;
        parts.pack(self.values(&parts, limits)?)
    }

    /// A value for each of the `parts`, unless it belongs to an optional and is left out.
    pub fn values(&self, parts: &Parts, limits: &Limits) -> Result<Vec<Option<Value>>> {
        let (mut given, mut has_image) = (self.strings(parts)?, false);
        for argument in &self.inputs {
            let (name, path) = split(argument, parts);
            let named = name.map(|name| part(parts, &name)).transpose()?;
            let file = files::read(path, limits)?;
            has_image |= matches!(file, Contents::Picture(_));
            given.extend(self.convert(file, named, parts).map_err(|why| why.at(path.display()))?);
        }
        if !has_image && self.image != ImageFlags::default() {
            log::warn!("the --image flags have no effect, since no input is an image");
        }
        // Beside real inputs, a missing one is more likely forgotten than meant.
        let fill = self.fill_mode.or(given.is_empty().then_some(Fill::Random));
        let (given, shapes) = (parts.place(given)?, place_shapes(parts, &self.shapes)?);
        let complete = |((part, value), shape): ((&Part, _), Option<_>)| {
            let is_meant = self.fill_mode.is_some() || shape.is_some();
            match (value, fill) {
                (Some(value), _) => check_shape(&value, part, shape).map(|()| Some(value)),
                _ if part.is_implied() => Ok(None),
                _ if part.is_optional() && !is_meant => {
                    log::info!("input `{}` is optional, and is left out", part.name());
                    Ok(None)
                }
                (None, Some(fill)) => fill.value(part, shape, limits).map(Some),
                (None, None) => Err(not_given(part)),
            }
        };
        parts.iter().zip(given).zip(shapes).map(complete).collect()
    }

    /// The inputs that `--text` gives.
    fn strings<'a>(&self, parts: &'a Parts) -> Result<Vec<(&'a str, Value)>> {
        let texts = self.texts.iter().map(|argument| split_text(argument.as_bytes(), parts));
        let (texts, mut inputs) = (texts.collect::<Result<Vec<_>>>()?, Vec::new());
        for part in parts.iter() {
            let name = part.name();
            let own: Vec<_> = texts.iter().filter(|it| it.0 == name).map(|it| it.1).collect();
            if own.is_empty() {
                continue;
            }
            let shape = match self.shapes.iter().find(|(named, _)| named == name) {
                Some((_, shape)) => shape.clone(),
                None => part.shape_for(own.len())?,
            };
            let strings = Strings::new(&shape, own);
            let strings = strings.map_err(|why| why.at(format_args!("input `{name}`")))?;
            inputs.push((name, Value::Strings(strings)));
        }
        Ok(inputs)
    }

    /// The inputs that a `file` gives, if its `-i` has `named` one or not.
    fn convert<'a>(
        &self,
        file: Contents,
        named: Option<&'a Part>,
        parts: &'a Parts,
    ) -> Result<Vec<(&'a str, Value)>> {
        // The input that a lone tensor is for, given its own name for itself.
        let target = |own: Option<&str>| match (
            named.or_else(|| parts.named(own?)).or_else(|| parts.only()),
            own,
        ) {
            (Some(part), _) => Ok(part),
            (None, Some(own)) => part(parts, own),
            (None, None) => {
                let names = names(parts.iter());
                bail!(BadInput, "say which input it is, with `-i NAME=FILE`; the model has {names}")
            }
        };
        let values = match file {
            Contents::Tensor(own, value) => vec![(target(own.as_deref())?, value)],
            Contents::Picture(picture) => {
                let part = target(None)?;
                ensure!(
                    !part.is_text(),
                    BadInput,
                    "input `{}` takes text, not an image",
                    part.name()
                );
                let spec = self.with_given_shape(&part.spec);
                vec![(part, Value::Tensor(picture.to_tensor(&spec, &self.image.options())?))]
            }
            Contents::Archive(arrays) => match named {
                Some(part) => vec![(part, pick(arrays, part.name())?)],
                None => distribute(arrays, parts)?,
            },
        };
        values.into_iter().map(|(part, value)| Ok((part.name(), adapt(value, part)?))).collect()
    }

    /// `spec` with the sizes that `--shape` gives it.
    fn with_given_shape(&self, spec: &TensorSpec) -> TensorSpec {
        let shape = self.shapes.iter().find(|(name, _)| *name == spec.name);
        let fixed =
            shape.map(|(_, shape)| shape.iter().copied().map(pumice::Dimension::Fixed).collect());
        TensorSpec { dims: fixed.or_else(|| spec.dims.clone()), ..spec.clone() }
    }
}

/// Puts each of the `shapes` that `--shape` gives in the place of its part, which must admit it.
pub fn place_shapes<'a>(
    parts: &Parts,
    shapes: &'a [(String, Shape)],
) -> Result<Vec<Option<&'a Shape>>> {
    for (name, shape) in shapes {
        let part = part(parts, name)?;
        ensure!(part.spec.admits(shape), BadInput, "input `{name}` must be {part}, not {shape}");
    }
    parts.place(shapes.iter().map(|(name, shape)| (name, shape)))
}

/// `value` in the type of `part`, if NumPy's habits explain the difference.
fn adapt(value: Value, part: &Part) -> Result<Value> {
    let (name, wanted) = (part.name(), part.element);
    match (value, part.is_text()) {
        (Value::Tensor(tensor), false) => files::adapt(tensor, &part.spec).map(Value::Tensor),
        (Value::Tensor(tensor), true) => {
            bail!(BadInput, "input `{name}` must be {wanted}, but is {}", tensor.dtype())
        }
        (_, false) => bail!(BadInput, "input `{name}` must be {wanted}, but the array holds text"),
        (strings, true) => Ok(strings),
    }
}

/// Holds a given `value` against the model, and against any `shape` that `--shape` says.
fn check_shape(value: &Value, part: &Part, shape: Option<&Shape>) -> Result<()> {
    let (name, Some(found)) = (part.name(), value.shape()) else { return Ok(()) };
    let shape = shape.unwrap_or(found);
    ensure!(shape == found, BadInput, "input `{name}` has shape {found}, but --shape says {shape}");
    let fits = part.spec.admits(found);
    ensure!(fits, BadInput, "input `{name}` must be {part}, but has shape {found}");
    Ok(())
}

fn not_given(part: &Part) -> Error {
    let name = part.name();
    let text = if part.is_text() { format!("`--text {name}=TEXT`, ") } else { String::new() };
    let advice = format!("add {text}`-i {name}=FILE`, or --fill-mode");
    error!(BadInput, "input `{name}` ({part}) is not given; {advice}")
}

fn part<'a>(parts: &'a Parts, name: &str) -> Result<&'a Part> {
    Ok(&parts[parts.index(name)?])
}

fn names<'a>(parts: impl Iterator<Item = &'a Part>) -> String {
    let names: Vec<_> = parts.map(|part| format!("`{}`", part.name())).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// Splits `[NAME=]FILE`, where both may hold a `=` of their own.
fn split<'a>(argument: &'a OsStr, parts: &Parts) -> (Option<String>, &'a Path) {
    let bytes = argument.as_bytes();
    let mut splits = (0..bytes.len()).filter(|&at| bytes[at] == b'=');
    let is_input = |&at: &usize| parts.iter().any(|part| part.name().as_bytes() == &bytes[..at]);
    let known = splits.clone().rfind(is_input);
    match known.or_else(|| splits.next().filter(|_| !Path::new(argument).exists())) {
        Some(at) => {
            let name = String::from_utf8_lossy(&bytes[..at]).into_owned();
            (Some(name), Path::new(OsStr::from_bytes(&bytes[at + 1..])))
        }
        None => (None, Path::new(argument)),
    }
}

/// Splits `[NAME=]TEXT`. What comes before a `=` is text too, unless it names an input of strings.
fn split_text<'a, 'b>(argument: &'b [u8], parts: &'a Parts) -> Result<(&'a str, &'b [u8])> {
    let takers: Vec<_> = parts.iter().filter(|part| part.is_text()).collect();
    let named = takers.iter().filter_map(|part| {
        Some((part.name(), argument.strip_prefix(part.name().as_bytes())?.strip_prefix(b"=")?))
    });
    match (named.max_by_key(|(name, _)| name.len()), &takers[..]) {
        (Some(named), _) => Ok(named),
        (None, [only]) => Ok((only.name(), argument)),
        (None, []) => bail!(BadInput, "--text is given, but the model takes no strings"),
        (None, _) => {
            let names = names(takers.into_iter());
            bail!(BadInput, "say which input it is, with `--text NAME=TEXT`; {names} take strings")
        }
    }
}

/// The array called `name`, or the only one.
fn pick(arrays: Vec<(String, Value)>, name: &str) -> Result<Value> {
    let found = arrays.iter().find(|(own, _)| own == name || arrays.len() == 1);
    found.map(|(_, value)| value.clone()).ok_or_else(|| {
        let names: Vec<_> = arrays.iter().map(|(own, _)| format!("`{own}`")).collect();
        error!(BadInput, "there is no array `{name}`, only {}", names.join(", "))
    })
}

/// Arrays go by name, or by position if `numpy.savez` was given no names for them.
fn distribute(arrays: Vec<(String, Value)>, parts: &Parts) -> Result<Vec<(&Part, Value)>> {
    let is_unnamed = |(at, (name, _)): (usize, &(String, _))| {
        *name == format!("arr_{at}") && parts.named(name).is_none()
    };
    let has_flags = arrays.len() == parts.len();
    let in_order = parts.iter().filter(|part| has_flags || !part.is_implied());
    if arrays.len() == in_order.clone().count() && arrays.iter().enumerate().all(is_unnamed) {
        log::info!("the arrays have no names, and are taken in the order of the model's inputs");
        return Ok(in_order.zip(arrays.into_iter().map(|array| array.1)).collect());
    }
    arrays.into_iter().map(|(name, value)| Ok((part(parts, &name)?, value))).collect()
}
