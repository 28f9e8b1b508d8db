//! What an ONNX name stands for. Graphs hold only tensors, so anything else is made of several.

use alloc::{boxed::Box, vec, vec::Vec};

use super::sequence::{Ranks, Sequence, SequenceKind};
use crate::{Result, bail, ensure, graph::Var, onnx::Type, signature::Role};
#[cfg(feature = "classical")]
use crate::{graph::Builder, tensor::Strings};

/// One of ONNX's values.
#[derive(Clone)]
pub(super) enum Item<'g> {
    Tensor(Var<'g>),
    Sequence(Sequence<'g>),
    /// A tensor or a sequence of [spans](crate::tensor::Strings), and the bytes that they mark.
    #[cfg(feature = "classical")]
    Strings {
        spans: Box<Self>,
        text: Var<'g>,
    },
    /// Vectors of values and of keys. A batch is a sequence of maps, with a row of values for each.
    #[cfg(feature = "classical")]
    Map {
        values: Box<Self>,
        keys: Box<Self>,
        is_batch: bool,
    },
    /// A content that is not `present` is anything of the right type.
    Optional {
        content: Box<Self>,
        present: Var<'g>,
    },
}

/// What it takes to put an [`Item`] together again from its [`Item::parts`].
#[derive(Clone, PartialEq)]
pub(super) enum ItemKind {
    Tensor,
    Sequence(SequenceKind),
    #[cfg(feature = "classical")]
    Strings(Box<Self>),
    #[cfg(feature = "classical")]
    Map {
        values: Box<Self>,
        keys: Box<Self>,
        is_batch: bool,
    },
    Optional(Box<Self>),
}

impl<'g> Item<'g> {
    /// This as the content of an optional, unless it is one already.
    pub fn optional(self, present: Var<'g>) -> Self {
        match self {
            Self::Optional { .. } => self,
            _ => Self::Optional { content: Box::new(self), present },
        }
    }

    /// What this holds if it is an optional, and otherwise itself.
    pub fn content(self) -> Self {
        if let Self::Optional { content, .. } = self { *content } else { self }
    }

    #[cfg(feature = "classical")]
    pub fn constant_strings(builder: &'g Builder, strings: &Strings) -> Self {
        let [spans, text] = match strings.parts() {
            Ok(parts) => parts.map(|part| builder.constant(part)),
            Err(error) => [builder.misused(error); 2],
        };
        Self::Strings { spans: Self::Tensor(spans).into(), text }
    }

    pub fn tensor(&self) -> Result<Var<'g>> {
        match self {
            Self::Tensor(tensor) => Ok(*tensor),
            _ => bail!(InvalidModel, "expected a tensor, found {}", self.kind().name()),
        }
    }

    pub fn sequence(self) -> Result<Sequence<'g>> {
        match self {
            Self::Sequence(sequence) => Ok(sequence),
            _ => bail!(InvalidModel, "expected a sequence, found {}", self.kind().name()),
        }
    }

    pub fn kind(&self) -> ItemKind {
        match self {
            Self::Tensor(_) => ItemKind::Tensor,
            Self::Sequence(sequence) => ItemKind::Sequence(sequence.kind),
            #[cfg(feature = "classical")]
            Self::Strings { spans, .. } => ItemKind::Strings(spans.kind().into()),
            #[cfg(feature = "classical")]
            &Self::Map { ref values, ref keys, is_batch } => {
                ItemKind::Map { values: values.kind().into(), keys: keys.kind().into(), is_batch }
            }
            Self::Optional { content, .. } => ItemKind::Optional(Box::new(content.kind())),
        }
    }

    /// The values that carry it through control flow.
    pub fn parts(&self) -> Vec<Var<'g>> {
        self.flattened(|sequence| vec![sequence.stored])
    }

    /// The tensors that stand for it at a model's boundary, as in [`composite`](crate::composite).
    pub fn packed(&self) -> Vec<Var<'g>> {
        self.flattened(|sequence| sequence.packed().into())
    }

    fn flattened(&self, of_sequence: fn(&Sequence<'g>) -> Vec<Var<'g>>) -> Vec<Var<'g>> {
        let flat = |item: &Self| item.flattened(of_sequence);
        match self {
            Self::Tensor(tensor) => vec![*tensor],
            Self::Sequence(sequence) => of_sequence(sequence),
            #[cfg(feature = "classical")]
            Self::Strings { spans, text } => [flat(spans), vec![*text]].concat(),
            #[cfg(feature = "classical")]
            Self::Map { values, keys, .. } => [flat(values), flat(keys)].concat(),
            Self::Optional { content, present } => [flat(content), vec![*present]].concat(),
        }
    }

    /// The inverse of [`Self::packed`], for `tensors` in these `roles` of a `declared` type.
    pub fn unpacked(declared: Option<&Type>, roles: &[Role], tensors: &[Var<'g>]) -> Self {
        let content = match declared {
            Some(Type::Optional(content) | Type::Sequence(content)) => Some(&**content),
            _ => None,
        };
        let last = roles.len() - 1;
        let before = |declared, end| Self::unpacked(declared, &roles[..end], &tensors[..end]);
        match roles[last] {
            Role::Presence => before(content, last).optional(tensors[last]),
            Role::Shapes => {
                let ranks = content.and_then(Type::dims).map(|dims| Ranks::All(dims.len()));
                let ranks = ranks.unwrap_or(Ranks::Any);
                Self::Sequence(Sequence::unpacked(tensors[0], tensors[1], ranks))
            }
            #[cfg(feature = "classical")]
            Role::Text => {
                Self::Strings { spans: before(declared, last).into(), text: tensors[last] }
            }
            #[cfg(feature = "classical")]
            role @ (Role::Keys | Role::Columns | Role::KeyText) => {
                let at = last - usize::from(role == Role::KeyText);
                let key_roles = &[Role::Elements, Role::Text][..=last - at];
                let keys = Self::unpacked(None, key_roles, &tensors[at..]).into();
                let is_batch = roles[at] == Role::Columns;
                Self::Map { values: before(None, at).into(), keys, is_batch }
            }
            _ => Self::Tensor(tensors[0]),
        }
    }
}

impl ItemKind {
    /// What each of the [`Item::packed`] tensors is.
    pub fn roles(&self) -> Vec<Role> {
        match self {
            Self::Tensor => vec![Role::Elements],
            Self::Sequence(_) => vec![Role::Elements, Role::Shapes],
            #[cfg(feature = "classical")]
            Self::Strings(spans) => [spans.roles(), vec![Role::Text]].concat(),
            #[cfg(feature = "classical")]
            Self::Map { values, keys, is_batch } => {
                let roles = [if *is_batch { Role::Columns } else { Role::Keys }, Role::KeyText];
                [&values.roles(), &roles[..keys.roles().len()]].concat()
            }
            Self::Optional(content) => [content.roles(), vec![Role::Presence]].concat(),
        }
    }

    /// Takes the parts of one item from the front of `parts`, which must hold them.
    pub fn assemble<'g>(&self, parts: &mut &[Var<'g>]) -> Item<'g> {
        let next = |parts: &mut &[Var<'g>]| *parts.split_off_first().expect("there is a part");
        match *self {
            Self::Tensor => Item::Tensor(next(parts)),
            Self::Sequence(kind) => Item::Sequence(Sequence::from_stored(next(parts), kind)),
            #[cfg(feature = "classical")]
            Self::Strings(ref spans) => {
                Item::Strings { spans: spans.assemble(parts).into(), text: next(parts) }
            }
            #[cfg(feature = "classical")]
            Self::Map { ref values, ref keys, is_batch } => {
                let [values, keys] = [values, keys].map(|side| side.assemble(parts).into());
                Item::Map { values, keys, is_batch }
            }
            Self::Optional(ref content) => content.assemble(parts).optional(next(parts)),
        }
    }

    /// The kind of what has either this kind or the `other`.
    pub fn or(&self, other: &Self) -> Result<Self> {
        Ok(match (self, other) {
            _ if self == other => self.clone(),
            #[cfg(feature = "classical")]
            (Self::Strings(a), Self::Strings(b)) => Self::Strings(Box::new(a.or(b)?)),
            (Self::Sequence(a), Self::Sequence(b)) => {
                let (one, other) = (a.dtype, b.dtype);
                ensure!(
                    one == other,
                    InvalidModel,
                    "a sequence holds {one} on one path and {other} on another"
                );
                Self::Sequence(SequenceKind { ranks: a.ranks.or(b.ranks), ..*a })
            }
            (Self::Optional(a), Self::Optional(b)) => Self::Optional(Box::new(a.or(b)?)),
            _ => {
                let (a, b) = (self.name(), other.name());
                bail!(InvalidModel, "a result is {a} on one path and {b} on another")
            }
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Tensor => "a tensor",
            Self::Sequence(_) => "a sequence",
            #[cfg(feature = "classical")]
            Self::Strings(_) => "strings",
            #[cfg(feature = "classical")]
            Self::Map { .. } => "a map",
            Self::Optional(_) => "an optional",
        }
    }
}
