//! The steps of classical models and of text that arithmetic on tensors cannot express.

use alloc::{string::String, sync::Arc, vec, vec::Vec};

use super::{Inference, Pattern};
use crate::{
    Result, ensure,
    facts::{Dim, Dims, Show},
    tensor::{DType, per_axis},
};

/// A step that runs on the host.
///
/// *Strings* are two operands or two outputs: [spans](crate::tensor::Strings) and their text. A step
/// that makes text has its size as an argument, which must be enough.
#[derive(Clone, Debug, PartialEq)]
pub enum Classical {
    /// Operands: `i64`s, and a sorted vector of them. The position of each there, or else their number.
    FindNumber,
    /// The same, of strings.
    FindString,
    /// Whether two tensors of strings of one shape have equal elements.
    Equal,
    /// Joins the elements of two tensors of strings of one shape.
    Join,
    /// Changes each letter of strings for one other, which takes at most half as many bytes again.
    ChangeCase {
        /// Whether to upper case, or else to lower.
        to_upper: bool,
    },
    /// Writes `f64`s, `i64`s or `u64`s as strings.
    Print(Notation),
    /// Reads strings as `F64`, `I64` or `U64`.
    Parse(DType),
    /// Whether all of each of strings matches.
    Match(Pattern),
    /// Splits strings. Argument: a width. Outputs: so many spans of the same text along a new last
    /// axis, filled up with 0; and how many tokens each string has, whether or not they fit.
    Split(Arc<Splitter>),
    /// The 32-bit MurmurHash3 of strings, or of the bytes of numbers, with this seed.
    Hash(u32),
    /// Counts the n-grams in each row of `i64` tokens `[rows, length]`, into `f32` `[rows, columns]`.
    /// Further operands, both `i64` vectors: the sorted [edges](Ngrams::edge) of a trie, and the
    /// column for the n-gram that each ends, or -1.
    CountNgrams(Ngrams),
    /// Sends each row of `f32` or `f64` `[rows, features]` down every tree. Further operands: the
    /// [`tree`] tables. Outputs, both `[rows, targets]`: the weights of the leaves together, and
    /// whether there were any.
    Forest {
        /// How weights combine.
        aggregate: Aggregate,
        /// How many features the trees read.
        features: usize,
        /// How many scores they give.
        targets: usize,
    },
    /// From `f32` `[rows, pairs]`, the chance that the first of each pair of so many classes beats the
    /// second, to the chance of each class. This is the second method of Wu, Lin and Weng (2004).
    Couple(usize),
}

/// How a float is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// As by C's `%.8g`.
    General,
    /// As by C's `%f`, within the range of `f32`.
    Fixed,
}

impl Notation {
    /// The most bytes that a number takes.
    pub fn most_bytes(self) -> usize {
        if self == Self::General { 20 } else { 48 }
    }
}

/// How a string comes apart.
#[derive(Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants' docs have the fields")]
pub enum Splitter {
    /// At the `delimiter`, or at runs of white space if that is empty, into at `most` so many tokens.
    Delimiter { delimiter: String, most: usize },
    /// Into its characters.
    Characters,
    /// Into the matches that have at `least` so many characters.
    Matches { pattern: Pattern, least: usize },
    /// At the matches of each of the `patterns` in turn, keeping what has at `least` so many.
    Separators { patterns: Vec<Pattern>, least: usize },
}

/// Which n-grams a [`Classical::CountNgrams`] looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ngrams {
    /// The most tokens that may be skipped between two.
    pub most_skipped: usize,
    /// How many counts a row has.
    pub columns: usize,
}

impl Ngrams {
    /// The edge that `token` takes from a node. The root is 0, and edge number `n` leads to `n + 1`.
    pub fn edge(node: usize, token: i64) -> i64 {
        (node as i64) << 32 | token
    }
}

/// How the weights for one target combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Aggregate {
    Sum,
    Min,
    Max,
}

/// The tables of a [`Classical::Forest`], in the order of its operands:
///
/// 1. `u32`: a link to the root of each tree.
/// 2. `u32`: for each node its feature, its test, and a link for when that fails and holds.
/// 3. The threshold of each node, in the type of the features.
/// 4. `u32`: the targets of each leaf, end to end, with [`LAST`](tree::LAST) on its last.
/// 5. The weight for each of those, in the type of the features.
///
/// A link is a node's position, or [`LEAF`](tree::LEAF) plus that of a leaf's first target. No path
/// comes to a node twice.
pub mod tree {
    /// A test holds for the outcomes whose bits it has: the feature is less than the threshold,
    pub const LESS: u32 = 1;
    /// or is equal,
    pub const EQUAL: u32 = 2;
    /// or is greater,
    pub const GREATER: u32 = 4;
    /// or is NaN.
    pub const MISSING: u32 = 8;
    /// Marks a link to a leaf. A leaf that starts past the table has no weights.
    pub const LEAF: u32 = 1 << 31;
    /// Marks a leaf's last target.
    pub const LAST: u32 = 1 << 31;
}

impl Classical {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::FindNumber | Self::FindString => "find",
            Self::Equal => "equal_strings",
            Self::Join => "join",
            Self::ChangeCase { .. } => "change_case",
            Self::Print(_) => "print",
            Self::Parse(_) => "parse",
            Self::Match(_) => "match",
            Self::Split(_) => "split",
            Self::Hash(_) => "hash",
            Self::CountNgrams(_) => "count_ngrams",
            Self::Forest { .. } => "forest",
            Self::Couple(_) => "couple",
        }
    }

    pub(super) fn argument_count(&self) -> usize {
        matches!(self, Self::Join | Self::ChangeCase { .. } | Self::Print(_) | Self::Split(_))
            .into()
    }

    pub(super) fn output_types(&self, first: DType) -> Vec<DType> {
        match self {
            Self::FindNumber | Self::FindString => vec![DType::I64],
            Self::Equal | Self::Match(_) => vec![DType::Bool],
            Self::Join | Self::ChangeCase { .. } | Self::Print(_) => vec![DType::I64, DType::U8],
            Self::Parse(dtype) => vec![*dtype],
            Self::Split(_) => vec![DType::I64; 2],
            Self::Hash(_) => vec![DType::U32],
            Self::CountNgrams(_) | Self::Couple(_) => vec![DType::F32],
            Self::Forest { .. } => vec![first, DType::Bool],
        }
    }

    pub(super) fn output_dims(&self, facts: &mut Inference) -> Result<Vec<Dims>> {
        let argument = |facts: &mut Inference| facts.sizes(facts.inputs.len() - 1);
        let rows_of = |facts: &mut Inference, columns: usize| {
            per_axis([facts.dims_of_rank(0, 2)?[0], Dim::from(columns)])
        };
        Ok(match *self {
            Self::Join | Self::ChangeCase { .. } | Self::Print(_) => {
                vec![facts.dims(0)?.clone(), argument(facts)?]
            }
            Self::Split(_) => {
                let dims = facts.dims(0)?;
                vec![per_axis(dims.iter().copied().chain(argument(facts)?))?, dims.clone()]
            }
            Self::CountNgrams(Ngrams { columns, .. }) | Self::Couple(columns) => {
                vec![rows_of(facts, columns)?]
            }
            Self::Forest { features, targets, .. } => {
                let dims = facts.dims_of_rank(0, 2)?;
                let fits = dims[1].size().is_none_or(|size| size >= features);
                let found = Show(&dims);
                ensure!(fits, BadInput, "the trees read {features} features, found shape {found}");
                vec![rows_of(facts, targets)?; 2]
            }
            _ => vec![facts.dims(0)?.clone()],
        })
    }
}
