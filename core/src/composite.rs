//! Values other than tensors of numbers at a model's boundary, where each is several [`TensorSpec`]s.
//!
//! | Value `x` | Is the tensors |
//! | --- | --- |
//! | Strings | `x`, their [spans](Strings), and `x.text` |
//! | A sequence | `x`, all its elements in one vector; `x.shapes`, a row of [`MAX_RANK`] sizes for each tensor, filled up with -1; and `x.text` for strings |
//! | A map | Those of a vector of values, and then those of the keys, `x.keys` |
//! | A sequence of maps | The same, with a row of values for each map. All have the same keys |
//! | An optional | Those of its content, and the boolean `x.present` |
//!
//! Depends on `signature` and `tensor`.

use alloc::{boxed::Box, collections::BTreeMap, vec, vec::Vec};
use core::fmt;

use crate::{
    Result, bail, ensure, error, heap,
    signature::{Dimension, Role, TensorSpec},
    tensor::{Bytes, DType, MAX_RANK, Shape, Strings, Tensor, zeroed_bytes},
};

/// Any of ONNX's values.
#[derive(Clone, Debug)]
pub enum Value {
    /// A tensor of numbers or booleans.
    Tensor(Tensor),
    /// A tensor of strings.
    Strings(Strings),
    /// Any number of tensors, or of maps.
    Sequence(Vec<Value>),
    /// A vector of keys, and one of as many values.
    Map(Box<[Value; 2]>),
    /// An optional that is empty.
    Absent,
}

/// What a tensor holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    /// Numbers or booleans.
    Number(DType),
    /// Strings.
    String,
}

/// What a value's elements are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// One tensor.
    Tensor,
    /// A sequence of tensors.
    Sequence,
    /// A map with keys of this type.
    Map(ElementType),
    /// A sequence of such maps.
    Maps(ElementType),
}

/// One input or output as the model declares it: the specs of the tensors that carry it.
#[derive(Clone, Copy, Debug)]
pub struct ValueSpec<'a>(&'a [TensorSpec]);

impl<'a> ValueSpec<'a> {
    /// The values that a signature's inputs or outputs carry, in order.
    pub fn all(specs: &'a [TensorSpec]) -> impl Iterator<Item = Self> + Clone {
        specs.chunk_by(|_, next| !next.role.starts_value()).map(Self)
    }

    /// The specs of its tensors. The first has its name, and the shape of a tensor of any type.
    pub fn parts(self) -> &'a [TensorSpec] {
        self.0
    }

    /// The name in the model.
    pub fn name(self) -> &'a str {
        &self.0[0].name
    }

    /// The type of a tensor's elements, or of a map's values.
    pub fn element(self) -> ElementType {
        self.element_of(&self.0[0], Role::Text)
    }

    /// What the elements are in.
    pub fn container(self) -> Container {
        let container = |spec: &TensorSpec| match spec.role {
            Role::Shapes => Some(Container::Sequence),
            Role::Keys => Some(Container::Map(self.element_of(spec, Role::KeyText))),
            Role::Columns => Some(Container::Maps(self.element_of(spec, Role::KeyText))),
            _ => None,
        };
        self.0.iter().find_map(container).unwrap_or(Container::Tensor)
    }

    /// Whether it may be [absent](Value::Absent).
    pub fn is_optional(self) -> bool {
        self.has(Role::Presence)
    }

    /// Whether a run can do without it: an optional, or a frame's crop.
    pub fn may_be_left_out(self) -> bool {
        self.is_optional() || self.has(Role::Crop)
    }

    /// Whether it is just one tensor of numbers.
    pub fn is_plain(self) -> bool {
        self.0.len() == 1
    }

    /// The tensors that stand for `value`.
    pub fn pack(self, value: &Value) -> Result<Vec<Tensor>> {
        if self.may_be_left_out() && matches!(value, Value::Absent) {
            return self.placeholders();
        }
        let tensors = self.pack_content(value);
        let mut tensors = tensors.map_err(|why| why.at(format_args!("`{}`", self.name())))?;
        tensors.extend(self.is_optional().then(|| Tensor::scalar(DType::Bool, true)));
        Ok(tensors)
    }

    /// Zeros that its specs admit, which stand for a value that is left out or is never read.
    pub fn placeholders(self) -> Result<Vec<Tensor>> {
        let zeros = |spec: &TensorSpec| {
            let size =
                |dim: &Dimension| dim.size().filter(|_| spec.role != Role::Crop).unwrap_or(0);
            let shape = Shape::new(&spec.dims.iter().flatten().map(size).collect::<Vec<_>>())?;
            let bytes = zeroed_bytes(shape.count() * spec.dtype.size())?;
            Tensor::from_bytes(spec.dtype, &shape, Bytes::new(bytes))
        };
        self.0.iter().map(zeros).collect()
    }

    /// The value that `tensors`, one for each of its parts, stand for.
    pub fn unpack(self, tensors: &[Tensor]) -> Result<Value> {
        let find = |role| self.0.iter().zip(tensors).find(|it| it.0.role == role).map(|it| it.1);
        if find(Role::Presence).and_then(Tensor::item).is_some_and(|present| !present.is_true()) {
            return Ok(Value::Absent);
        }
        let typed = |tensor: &Tensor, text| match find(text) {
            Some(text) => Strings::from_parts(tensor, text).map(Value::Strings),
            None => Ok(Value::Tensor(tensor.clone())),
        };
        let elements = tensors.first().ok_or_else(|| error!(BadInput, "a value has no tensor"))?;
        let keys = find(Role::Keys).or(find(Role::Columns));
        let keys = keys.map(|keys| typed(keys, Role::KeyText)).transpose()?;
        let member = |tensor: &Tensor| {
            let values = typed(tensor, Role::Text)?;
            Ok(keys.iter().fold(values, |values, keys| Value::Map([keys.clone(), values].into())))
        };
        let members = match (find(Role::Shapes), find(Role::Columns)) {
            (Some(shapes), _) => {
                let shapes = shapes.to_vec::<i64>();
                let sizes = |row: &[i64]| {
                    row.iter().map_while(|&size| size.try_into().ok()).collect::<Vec<_>>()
                };
                split(elements, shapes.chunks(MAX_RANK).map(sizes))?
            }
            (_, Some(keys)) => {
                let rows = elements.shape().first().copied().unwrap_or(0);
                split(elements, (0..rows).map(|_| [keys.shape().count()]))?
            }
            _ => return member(elements),
        };
        heap::ensure_room(members.len() * 3 * size_of::<Value>())?;
        members.iter().map(member).collect::<Result<_>>().map(Value::Sequence)
    }

    /// The values that `tensors`, one for each of the `specs`, stand for.
    pub fn unpack_all(specs: &'a [TensorSpec], mut tensors: &[Tensor]) -> Result<Vec<Value>> {
        let next = |spec: Self| spec.unpack(tensors.split_off(..spec.0.len()).unwrap_or_default());
        Self::all(specs).map(next).collect()
    }

    fn pack_content(self, value: &Value) -> Result<Vec<Tensor>> {
        let element = self.element();
        Ok(match (self.container(), value) {
            (Container::Tensor, _) => value.tensors(element)?,
            (Container::Sequence, Value::Sequence(members)) => {
                let mut tensors = joined(element, members.iter(), None)?;
                let rows = members.iter().flat_map(Value::shape).flat_map(|shape| {
                    (0..MAX_RANK).map(|axis| shape.get(axis).map_or(-1, |&n| n as i64).into())
                });
                let shapes = Tensor::from_scalars(DType::I64, &[members.len(), MAX_RANK], rows)?;
                tensors.insert(1, shapes);
                tensors
            }
            (Container::Map(key), Value::Map(map)) => {
                let [keys, values] = map.each_ref().map(|side| side.shape().map(Shape::count));
                ensure!(keys == values, BadInput, "a map must have as many values as keys");
                let [keys, values] = map.each_ref().map(|side| [side].into_iter());
                [joined(element, values, None)?, joined(key, keys, None)?].concat()
            }
            (Container::Maps(key), Value::Sequence(maps)) => {
                let sides = maps.iter().map(|map| match map {
                    Value::Map(map) => Ok(&**map),
                    _ => bail!(BadInput, "expected a map, found {}", map.noun()),
                });
                let sides = sides.collect::<Result<Vec<_>>>()?;
                let keys_of = |map: Option<&&[Value; 2]>| {
                    joined(key, map.into_iter().map(|[keys, _]| keys), None)
                };
                let keys = keys_of(sides.first())?;
                for map in &sides {
                    let is_same = |(a, b): (&Tensor, &Tensor)| **a.bytes() == **b.bytes();
                    let are_same = keys.iter().zip(&keys_of(Some(map))?).all(is_same);
                    ensure!(are_same, Unsupported, "a sequence's maps must have the same keys");
                }
                let shape = [sides.len(), keys[0].shape().count()];
                let values = sides.iter().map(|[_, values]| values);
                [joined(element, values, Some(&shape))?, keys].concat()
            }
            _ => bail!(BadInput, "expected {self}, found {}", value.noun()),
        })
    }

    fn has(self, role: Role) -> bool {
        self.0.iter().any(|spec| spec.role == role)
    }

    fn element_of(self, spec: &TensorSpec, text: Role) -> ElementType {
        if self.has(text) { ElementType::String } else { ElementType::Number(spec.dtype) }
    }
}

impl Value {
    /// One vector of the elements of all these `tensors`, which have one type. With none it is `f32`.
    pub fn vector_of(tensors: &[Self]) -> Result<Self> {
        let element = tensors.first().and_then(Self::element);
        let element = element.unwrap_or(ElementType::Number(DType::F32));
        match &joined(element, tensors.iter(), None)?[..] {
            [spans, text] => Strings::from_parts(spans, text).map(Self::Strings),
            numbers => Ok(Self::Tensor(numbers[0].clone())),
        }
    }

    /// The last position of each distinct string or integer in a tensor, from the least.
    pub fn sorting_order(&self) -> Vec<usize> {
        match self {
            Self::Strings(all) => {
                all.iter().zip(0..).collect::<BTreeMap<_, _>>().into_values().collect()
            }
            Self::Tensor(all) => all
                .to_vec::<i64>()
                .into_iter()
                .zip(0..)
                .collect::<BTreeMap<_, _>>()
                .into_values()
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The vector of a tensor's elements at these row-major `positions`, which it must have.
    pub fn picked(&self, positions: &[usize]) -> Result<Self> {
        let pick = |tensor: &Tensor| {
            let all = tensor.to_dense()?;
            Tensor::from_scalars(
                all.dtype(),
                &[positions.len()],
                positions.iter().map(|&at| all.at(at)),
            )
        };
        match self {
            Self::Tensor(numbers) => pick(numbers).map(Self::Tensor),
            Self::Strings(strings) => {
                let [spans, text] = strings.parts()?;
                Strings::from_parts(&pick(&spans)?, &text).map(Self::Strings)
            }
            _ => bail!(BadInput, "expected a tensor, found {}", self.noun()),
        }
    }

    /// The shape of a tensor of any type.
    pub fn shape(&self) -> Option<&Shape> {
        match self {
            Self::Tensor(tensor) => Some(tensor.shape()),
            Self::Strings(strings) => Some(strings.shape()),
            _ => None,
        }
    }

    /// The type of a tensor's elements.
    pub fn element(&self) -> Option<ElementType> {
        match self {
            Self::Tensor(tensor) => Some(ElementType::Number(tensor.dtype())),
            Self::Strings(_) => Some(ElementType::String),
            _ => None,
        }
    }

    /// Those that stand for it, if it is a tensor of this `element` type.
    fn tensors(&self, element: ElementType) -> Result<Vec<Tensor>> {
        match (self, self.element()) {
            (_, Some(found)) if found != element => {
                bail!(BadInput, "expected {element}, found {found}")
            }
            (Self::Tensor(tensor), _) => Ok(vec![tensor.clone()]),
            (Self::Strings(strings), _) => Ok(strings.parts()?.into()),
            _ => bail!(BadInput, "expected a tensor, found {}", self.noun()),
        }
    }

    fn noun(&self) -> &'static str {
        match self {
            Self::Tensor(_) | Self::Strings(_) => "a tensor",
            Self::Sequence(_) => "a sequence",
            Self::Map(_) => "a map",
            Self::Absent => "no value",
        }
    }
}

/// The tensors that stand for all the elements of `members`, as a vector unless a `shape` is given.
fn joined<'a>(
    element: ElementType,
    members: impl Iterator<Item = &'a Value> + Clone,
    shape: Option<&[usize]>,
) -> Result<Vec<Tensor>> {
    members.clone().try_for_each(|member| member.tensors(element).map(drop))?;
    let counts = members.clone().flat_map(Value::shape).map(Shape::count);
    let count = [counts.fold(0, usize::saturating_add)];
    let shape = shape.unwrap_or(&count);
    let ElementType::Number(dtype) = element else {
        let strings = |it: &'a Value| if let Value::Strings(all) = it { Some(all) } else { None };
        let all = members.filter_map(strings).flat_map(Strings::iter);
        return Ok(Strings::new(shape, all)?.parts()?.into());
    };
    let (mut bytes, mut filled) = (zeroed_bytes(count[0].saturating_mul(dtype.size()))?, 0);
    for member in members {
        let dense = member.tensors(element)?[0].to_dense()?;
        bytes[filled..][..dense.bytes().len()].copy_from_slice(dense.bytes());
        filled += dense.bytes().len();
    }
    Ok(vec![Tensor::from_bytes(dtype, shape, Bytes::new(bytes))?])
}

/// Tensors of these `shapes`, which lie end to end in `elements`.
fn split(
    elements: &Tensor,
    shapes: impl ExactSizeIterator<Item = impl AsRef<[usize]>>,
) -> Result<Vec<Tensor>> {
    heap::ensure_room(shapes.len().saturating_mul(size_of::<Tensor>()))?;
    let (dtype, elements) = (elements.dtype(), elements.to_dense()?);
    let mut end = 0;
    let next = |shape: Result<Shape>| {
        let (shape, start) = (shape?, end);
        end += shape.count() * dtype.size();
        let bytes = elements.bytes().slice(start..end);
        let bytes = bytes.ok_or_else(|| error!(BadInput, "a sequence has too few elements"))?;
        Tensor::from_bytes(dtype, &shape, bytes)
    };
    shapes.map(|sizes| Shape::new(sizes.as_ref())).map(next).collect()
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(dtype) => dtype.fmt(f),
            Self::String => f.write_str("string"),
        }
    }
}

/// Shown as `string <batch>x1`, or as `optional sequence of f32`.
impl fmt::Display for ValueSpec<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.is_optional() { "optional " } else { "" })?;
        let element = self.element();
        match self.container() {
            Container::Tensor => self.0[0].show_as(&element, f),
            Container::Sequence => write!(f, "sequence of {element}"),
            Container::Map(key) => write!(f, "map from {key} to {element}"),
            Container::Maps(key) => write!(f, "sequence of maps from {key} to {element}"),
        }
    }
}
