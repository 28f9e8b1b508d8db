//! A model's inputs or outputs as the named tensors that requests and files hold.
//!
//! Those are the tensors of its signature, except that strings are one tensor and not spans and text.

use std::{collections::HashMap, fmt, ops::Deref};

use pumice::{
    Container, Context, DType, Dimension, ElementType, Error, Result, Role, Scalar, Shape, Strings,
    Tensor, TensorSpec, Value, ValueSpec,
};
use pumice_core::{bail, ensure, error, heap};

/// One named tensor: a whole input or output, or a part of a sequence, a map or an optional.
pub struct Part {
    pub spec: TensorSpec,
    pub element: ElementType,
    /// That of the value that it belongs to.
    pub container: Container,
    /// Positions in the signature: its own, its text's, and that of the flag that says if it is there.
    position: usize,
    text: Option<usize>,
    presence: Option<usize>,
}

/// All the parts of a model's inputs, or of its outputs, in order.
pub struct Parts {
    noun: &'static str,
    specs: Vec<TensorSpec>,
    list: Vec<Part>,
    indices: HashMap<String, usize>,
}

impl Part {
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn is_text(&self) -> bool {
        self.text.is_some()
    }

    /// Whether it belongs to an optional.
    pub fn is_optional(&self) -> bool {
        self.presence.is_some() || self.spec.role == Role::Presence
    }

    /// Whether it need never be given: an optional's flag, or a frame's crop.
    pub fn is_implied(&self) -> bool {
        matches!(self.spec.role, Role::Presence | Role::Crop)
    }

    /// The positions in the signature of the tensors that it is made from.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        [Some(self.position), self.text, self.presence].into_iter().flatten()
    }

    /// It, from the `tensor` at each position of the signature, unless it is absent.
    pub fn unpack(&self, mut tensor: impl FnMut(usize) -> Result<Tensor>) -> Result<Option<Value>> {
        if !self.is_present(&mut tensor)? {
            return Ok(None);
        }
        let elements = tensor(self.position)?;
        Ok(Some(match self.text {
            Some(text) => Value::Strings(Strings::from_parts(&elements, &tensor(text)?)?),
            None => Value::Tensor(elements),
        }))
    }

    /// A copy of this output of the last run, unless it is absent.
    pub fn output(&self, context: &mut Context) -> Result<Option<Value>> {
        self.unpack(|position| context.output(position))
    }

    /// The shape of the same, without the copy.
    pub fn output_shape(&self, context: &mut Context) -> Result<Option<Shape>> {
        let shape = context.output_layout(self.position)?.shape.clone();
        Ok(self.is_present(|position| context.output(position))?.then_some(shape))
    }

    /// The shape in which this input holds `count` elements. Of two open sizes, the first is taken
    /// for a batch of one.
    pub fn shape_for(&self, count: usize) -> Result<Shape> {
        let Some(dims) = &self.spec.dims else { return Shape::new(&[count]) };
        let mut sizes: Vec<_> = dims.iter().map(|dim| dim.size().unwrap_or(1)).collect();
        let (fixed, name) = (Shape::new(&sizes)?.count(), self.name());
        let open: Vec<_> = (0..dims.len()).filter(|&axis| dims[axis].size().is_none()).collect();
        match open[..] {
            [] => {}
            [axis] | [0, axis] => sizes[axis] = count.checked_div(fixed).unwrap_or(0),
            _ if count == fixed => {}
            _ => bail!(BadInput, "input `{name}` is {self}, so its shape must be given"),
        }
        let shape = Shape::new(&sizes)?;
        let fits = shape.count() == count;
        ensure!(fits, BadInput, "input `{name}` is {self}, which cannot have {count} elements");
        Ok(shape)
    }

    /// Refuses a `value` that this input does not take.
    pub fn check(&self, value: &Value) -> Result<()> {
        let name = self.name();
        let Some((element, shape)) = value.element().zip(value.shape()) else {
            bail!(BadInput, "input `{name}` must be a tensor")
        };
        let fault = if element == self.element { "shape" } else { "type" };
        ensure!(
            element == self.element && self.spec.admits(shape),
            BadInput,
            "input `{name}` has the wrong {fault}: expected {self}, found {element} {shape}"
        );
        Ok(())
    }

    fn is_present(&self, tensor: impl FnOnce(usize) -> Result<Tensor>) -> Result<bool> {
        Ok(self.presence.map(tensor).transpose()?.as_ref().is_none_or(is_true))
    }
}

/// Shown as `string <batch>x1`.
impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.spec.show_as(&self.element, f)
    }
}

impl Parts {
    pub fn inputs(specs: &[TensorSpec]) -> Result<Self> {
        Self::new("input", specs)
    }

    pub fn outputs(specs: &[TensorSpec]) -> Result<Self> {
        Self::new("output", specs)
    }

    fn new(noun: &'static str, specs: &[TensorSpec]) -> Result<Self> {
        let bytes = |spec: &TensorSpec| {
            let dims = spec.dims.as_deref().map_or(0, size_of_val::<[Dimension]>);
            4 * (size_of::<Part>() + spec.name.len() + dims)
        };
        heap::ensure_room(specs.iter().map(bytes).sum())?;
        let (mut list, mut start) = (Vec::with_capacity(specs.len()), 0);
        for value in ValueSpec::all(specs) {
            let find = |role| Some(start + value.parts().iter().position(|it| it.role == role)?);
            for (position, spec) in (start..).zip(value.parts()) {
                let text = match spec.role {
                    Role::Text | Role::KeyText => continue,
                    Role::Elements => find(Role::Text),
                    Role::Keys | Role::Columns => find(Role::KeyText),
                    Role::Shapes | Role::Presence | Role::Frame(_) | Role::Crop => None,
                };
                let element = text.map_or(ElementType::Number(spec.dtype), |_| ElementType::String);
                let presence = find(Role::Presence).filter(|&flag| flag != position);
                let (spec, container) = (spec.clone(), value.container());
                list.push(Part { spec, element, container, position, text, presence });
            }
            start += value.parts().len();
        }
        // Of outputs that share a name, the first is found.
        let indices =
            list.iter().enumerate().rev().map(|(at, it)| (it.name().into(), at)).collect();
        Ok(Self { noun, specs: specs.into(), list, indices })
    }

    /// Where the part called `name` is among them. The error for a wrong name lists the right ones.
    pub fn index(&self, name: &str) -> Result<usize> {
        self.indices.get(name).copied().ok_or_else(|| self.unknown(name))
    }

    pub fn named(&self, name: &str) -> Option<&Part> {
        self.indices.get(name).map(|&index| &self[index])
    }

    /// The only one, not counting an optional's flag or a frame's crop.
    pub fn only(&self) -> Option<&Part> {
        let mut contents = self.iter().filter(|part| !part.is_implied());
        contents.next().filter(|_| contents.next().is_none())
    }

    /// The parts of each of the model's values.
    pub fn by_value(&self) -> impl Iterator<Item = &[Part]> {
        self.chunk_by(|_, next| !next.spec.role.starts_value())
    }

    /// Puts `named` things, at most one for each part, in the places of their parts.
    pub fn place<T>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<Option<T>>> {
        let mut places: Vec<_> = self.iter().map(|_| None).collect();
        for (name, thing) in named {
            let (name, noun) = (name.as_ref(), self.noun);
            let earlier = places[self.index(name)?].replace(thing);
            ensure!(earlier.is_none(), BadInput, "{noun} `{name}` is given twice");
        }
        Ok(places)
    }

    /// The tensors that a run takes, from what is `given` in the place of each part.
    pub fn pack(&self, given: Vec<Option<Value>>) -> Result<Vec<Tensor>> {
        let mut tensors = vec![None; self.specs.len()];
        for (part, value) in self.iter().zip(given) {
            value.iter().try_for_each(|value| part.check(value))?;
            match (value, part.text) {
                (Some(Value::Strings(strings)), Some(text)) => {
                    [tensors[part.position], tensors[text]] = strings.parts()?.map(Some);
                }
                (Some(Value::Tensor(tensor)), _) => tensors[part.position] = Some(tensor),
                _ => {}
            }
        }
        let mut rest = &mut tensors[..];
        for value in ValueSpec::all(&self.specs) {
            let own = rest.split_off_mut(..value.parts().len()).unwrap_or_default();
            complete_optional(value, own)?;
            if let ([crop @ None], Role::Crop) = (&mut *own, value.parts()[0].role) {
                *crop = value.placeholders()?.pop();
            }
            check_keys(value, own)?;
        }
        let missing = describe(self.iter().filter(|part| tensors[part.position].is_none()));
        ensure!(missing.is_empty(), BadInput, "no input is given for {missing}");
        Ok(tensors.into_iter().flatten().collect())
    }

    fn unknown(&self, name: &str) -> Error {
        let noun = self.noun;
        match describe(self.iter()).as_str() {
            "" => error!(BadInput, "the model has no {noun} `{name}`, nor any other"),
            all => error!(BadInput, "the model has no {noun} `{name}`; it has {all}"),
        }
    }
}

impl Deref for Parts {
    type Target = [Part];

    fn deref(&self) -> &[Part] {
        &self.list
    }
}

/// Unless its flag is given, an optional is there if its content is. An absent one needs no content.
fn complete_optional(value: ValueSpec, tensors: &mut [Option<Tensor>]) -> Result<()> {
    let Some((flag, content)) = tensors.split_last_mut().filter(|_| value.is_optional()) else {
        return Ok(());
    };
    let has_content = content.iter().any(Option::is_some);
    let is_present = is_true(flag.get_or_insert_with(|| Tensor::scalar(DType::Bool, has_content)));
    if !is_present && content.iter().any(Option::is_none) {
        content.iter_mut().zip(value.placeholders()?).for_each(|(it, zeros)| *it = Some(zeros));
    }
    Ok(())
}

fn check_keys(value: ValueSpec, tensors: &[Option<Tensor>]) -> Result<()> {
    let keys = value.parts().iter().position(|it| matches!(it.role, Role::Keys | Role::Columns));
    if let (Some(values), Some(Some(keys))) = (&tensors[0], keys.map(|at| &tensors[at])) {
        let (name, keys) = (value.name(), keys.shape().count());
        let values = values.shape().last().copied().unwrap_or(1);
        ensure!(values == keys, BadInput, "map `{name}` has {keys} keys for {values} values");
    }
    Ok(())
}

fn is_true(flag: &Tensor) -> bool {
    flag.item().is_some_and(Scalar::is_true)
}

fn describe<'a>(parts: impl Iterator<Item = &'a Part>) -> String {
    parts.map(|part| format!("`{}` ({part})", part.name())).collect::<Vec<_>>().join(", ")
}
