//! The few operations that every ONNX operator lowers to, and that devices implement.
//!
//! A primitive's inputs are *operands*, which kernels read at run time, followed by *arguments*:
//! small tensors such as sizes and axes, which the host reads when it plans. Axes and indices may
//! count from the end. Depends on `facts` and `tensor`.

mod append;
mod attention;
#[cfg(feature = "classical")]
mod classical;
mod expr;
mod frame;
mod inference;
#[cfg(feature = "classical")]
mod pattern;
mod random;
mod recurrent;
mod resize;
mod sampling;
mod scalar_math;
mod sequence;
mod shape_rules;
mod view;
mod window;

use alloc::{vec, vec::Vec};

pub use append::Appended;
pub use attention::Attention;
#[cfg(feature = "classical")]
pub use classical::{Aggregate, Classical, Ngrams, Notation, Splitter, tree};
pub use expr::{Binary, Expr, Term, TermId, Unary};
pub use frame::{Crop, Frame, Pixels, Planes, YCbCr};
pub use inference::Inference;
#[cfg(feature = "classical")]
pub use pattern::{Matcher, Pattern};
pub use random::Distribution;
pub use recurrent::{CellKind, GateActivation, Recurrent};
pub use resize::{Alignment, Filter, Resize, ResizeAxis, ResizeTarget, Rounding};
pub use sampling::{BinSide, Border, GridSample, GridUnits, RegionOp, RegionPool};
pub use sequence::SequenceOp;
pub use shape_rules::{pad_amounts, reduced_axes};
pub use view::View;
pub use window::{AxisWindow, Conv, Padding, Pool, PoolOp, Transposed, Window};

use crate::{
    Result,
    tensor::{DType, Layout, PerAxis, Shape},
};

/// One operation of a graph.
///
/// Floats of fewer than 32 bits are summed in `f32`. [`MatMul`](Self::MatMul), [`Conv`](Self::Conv)
/// and [`Normalize`](Self::Normalize) can carry an *epilogue*: an [`Expr`] applied to each result
/// before it is stored. Its input 0 is the result, and its input `i` is the `i`th operand after the
/// primitive's own. An epilogue that takes a product of 16-bit floats as `f32` gets it unrounded.
#[derive(Clone, Debug, PartialEq)]
pub enum Primitive {
    /// The operand's elements under another layout. Needs no kernel.
    View(View),
    /// The operand's sizes as an `i64` vector. Needs no kernel.
    Shape,
    /// Joins all operands along an axis. Planned as one [`Copy`](Self::Copy) for each.
    Concat {
        /// The axis that grows.
        axis: i64,
    },
    /// Copies the operand's bits to an output of the same shape, which may have any strides. Only
    /// the planner uses it, with the unsigned integer type of the elements' size.
    Copy,
    /// An expression over operands that broadcast together.
    Map(Expr),
    /// The `i64` vector `0, 1, …` whose length is the scalar argument.
    Iota,
    /// `[…, m, k] × [… , k, n]`. Both have at least two axes, and the leading ones broadcast. The
    /// result has their type, or is `i32` for 8-bit integers, whose signedness may differ. The
    /// right one may be a float of lower precision than the left, whose type the result then has.
    MatMul,
    /// A product for each row, with the one of several matrices that the row chooses. Operands:
    /// floats `[m, k]`; the matrices side by side, `[k, groups · n]`, typed as for
    /// [`MatMul`](Self::MatMul); and the `i64` group `[m]` of each row, which must be in range.
    GroupedMatMul {
        /// The number of matrices.
        groups: usize,
    },
    /// Convolution of `[batch, channels, …]` with weights; types as for [`MatMul`](Self::MatMul).
    Conv(Conv),
    /// A sliding reduction over `[batch, channels, …]`.
    Pool(Pool),
    /// Reduces the axes that the vector argument lists.
    Reduce {
        /// How elements combine.
        op: ReduceOp,
        /// Whether reduced axes remain, with size 1.
        keep_axes: bool,
    },
    /// `x / sqrt(mean(x²) + epsilon)` over all axes from `axis` on.
    Normalize {
        /// The first axis that statistics are taken over.
        axis: i64,
        /// Keeps the divisor from zero.
        epsilon: f32,
        /// Whether the mean is first taken from `x`.
        center: bool,
    },
    /// Softmax along one axis.
    Softmax {
        /// The axis that sums to one.
        axis: i64,
        /// Whether the result is the logarithm.
        log: bool,
    },
    /// Scaled dot-product attention.
    Attention(Attention),
    /// All steps of a recurrent layer. It is a [shortcut](Self::Either), and has no portable kernel.
    Recurrent(Recurrent),
    /// Rotary embedding, as a shortcut. Operands, all `f32`: `[a, b, c, 2n]`, and the cosines and the
    /// sines of its pairs, `[a, b, c, n]`. A pair is two neighbours, or else one from each half.
    Rotate {
        /// Whether a pair is two neighbours.
        interleaved: bool,
    },
    /// A bank of triangular filters, as a shortcut. Operand: `n + 2` corners in `f64`, of which each
    /// three make a filter. Argument: the number of bins. The result is `f32`, `[bins, n]`.
    Triangles,
    /// An arithmetic progression, as a shortcut. Operands: the start and the step, which are scalars
    /// of `i32` or `i64`. Argument: the number of terms.
    Progression,
    /// One value, computed in two ways: by a shortcut that only some devices have, and spelt out in
    /// other primitives. The first pass picks one, so no device sees this.
    Either,
    /// Operands: data and a scalar fill value. Arguments: the amounts before each listed axis and
    /// then after each, negative to crop; and the list of axes.
    Pad(PadMode),
    /// Operands: data and integer indices. An index out of range is a bad input.
    Gather(Indexing),
    /// Operands: data, indices and updates. Writes each update where [`Gather`](Self::Gather) would
    /// read it, in a copy of the data. A launch that may overwrite the data must copy nothing when
    /// it is given the same buffer for both.
    Scatter {
        /// How indices address the data.
        indexing: Indexing,
        /// How an update joins the element that is there; `None` replaces it.
        combine: Option<Binary>,
    },
    /// Adds rows to a KV cache. Operands: the cache `[batch, heads, _, size]`, new rows likewise, and
    /// two `i64` vectors `[batch]`: how many rows each sequence holds, and how many it drops. Those
    /// are clamped to the rows that exist. Argument: the number of rows of the result.
    ///
    /// The result has the rows that are held and then the new ones, less those that are dropped from
    /// the front, and then zeros. A launch that is given one buffer for the cache and the result
    /// leaves out the zeros, and writes only the rows that change.
    Append,
    /// Operand: data. Arguments: the scales or sizes, and the region to crop (all starts and then
    /// all ends, as fractions), which may be empty. See [`Resize::axes`]. Blending `i32` gives `f64`.
    Resize(Resize),
    /// Reads `[batch, channels, …]` at the points of a grid `[batch, …, axes]`, whose coordinates run
    /// from the last axis to the first. Only [`Filter::Nearest`] reads types other than floats.
    GridSample(GridSample),
    /// Operands: float images `[batch, channels, height, width]`, regions `[n, 4]` as `x1 y1 x2 y2`,
    /// and the `i64` image `[n]` that each is in, which is a bad input if it is out of range. The
    /// result is `[n, channels, rows, columns]`.
    RegionPool(RegionPool),
    /// Running totals along the axis in the argument.
    PrefixSum {
        /// [`Binary::Add`] or [`Binary::Mul`].
        op: Binary,
        /// Whether each total leaves its own element out.
        exclusive: bool,
        /// Whether totals run from the end.
        reverse: bool,
    },
    /// The best elements along an axis, as many as the argument says and the best first, and their
    /// `i64` positions. Equal elements keep their order, and NaN is the largest.
    TopK {
        /// The axis to choose along.
        axis: i64,
        /// Whether the largest are the best, or the smallest.
        largest: bool,
    },
    /// The `i64` positions of the true elements of a boolean vector, followed by zeros up to its
    /// length; and their number, as an `i64` vector of one element.
    NonZero,
    /// Non-maximum suppression. Operands, all `f32`: boxes `[batch, n, 4]` as two opposite corners,
    /// scores `[batch, classes, n]`, the intersection over union above which the worse box goes, and
    /// the score that a box must exceed, which is empty if any but NaN will do. Argument: the most
    /// boxes to keep of a class. The result, `[batch, classes, min(most, n)]`, holds their `i64`
    /// positions as [`TopK`](Self::TopK) would order them, followed by -1s.
    Nms,
    /// The forward discrete Fourier transform, `[…, n, 2]`, of real and imaginary parts of the same
    /// shape or of real numbers `[…, n, 1]`.
    Fourier,
    /// The determinants of float matrices `[…, n, n]`.
    Determinant,
    /// Its `i64` scalar operand plus a number that differs on every launch. It is the only impure
    /// kernel: one that is recorded and replayed must keep its counter in memory.
    Nonce,
    /// `f32` numbers as [`Distribution::draw`] gives them for each row-major position. Operand: the
    /// key, an `i64` scalar. Argument: the shape.
    Random(Distribution),
    /// Samples a camera frame.
    Frame(Frame),
    /// A step on strings, tables or trees, which runs on the host.
    #[cfg(feature = "classical")]
    Classical(Classical),
    /// Makes, reads or edits a sequence.
    Sequence(SequenceOp),
    /// Runs its first block if the boolean operand is true, and otherwise its second.
    If,
    /// Operands: the most trips (`i64`), whether to start, and the values to carry. The block takes
    /// the trip's number and the carried values, and gives whether to go on, the carried values,
    /// and values to stack along a new first axis. The outputs are the carried and stacked values.
    Loop,
}

/// How a [`Primitive::Reduce`] combines elements. `Max` and `Min` pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum ReduceOp {
    Sum,
    Mean,
    Product,
    Max,
    Min,
    /// The `i64` position of the first, or the `last`, largest element along the one reduced axis.
    ArgMax {
        last: bool,
    },
    ArgMin {
        last: bool,
    },
}

/// What lies beyond the edge of a padded tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PadMode {
    /// The fill value.
    Constant,
    /// The mirror image, without repeating the edge.
    Reflect,
    /// The element at the edge.
    Edge,
    /// The other end.
    Wrap,
}

impl PadMode {
    /// The element of an axis of `size` that appears at place `at`, which may be beyond either end.
    pub fn source(self, at: i64, size: usize) -> Option<usize> {
        let size = size as i64;
        let source = match self {
            Self::Constant => at,
            Self::Edge => at.min(size - 1).max(0),
            Self::Wrap => at.checked_rem_euclid(size)?,
            Self::Reflect => {
                let period = (2 * size - 2).max(1);
                at.rem_euclid(period).min(period - at.rem_euclid(period))
            }
        };
        (0..size).contains(&source).then_some(source as usize)
    }
}

/// How a tensor of indices addresses data, after ONNX's three gather operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Indexing {
    /// Each index picks a whole slice along this axis.
    Slices(i64),
    /// Each index replaces its own coordinate along this axis, and picks one element.
    Elements(i64),
    /// The last axis of the indices holds coordinates, after this many shared batch axes.
    Coordinates(usize),
}

impl Primitive {
    /// A word for reports and messages.
    pub fn name(&self) -> &'static str {
        match self {
            Self::View(_) => "view",
            Self::Shape => "shape",
            Self::Concat { .. } => "concat",
            Self::Copy => "copy",
            Self::Map(_) => "map",
            Self::Iota => "iota",
            Self::MatMul => "matmul",
            Self::GroupedMatMul { .. } => "grouped_matmul",
            Self::Conv(_) => "conv",
            Self::Pool(_) => "pool",
            Self::Reduce { .. } => "reduce",
            Self::Normalize { .. } => "normalize",
            Self::Softmax { .. } => "softmax",
            Self::Attention(_) => "attention",
            Self::Recurrent(_) => "recurrent",
            Self::Rotate { .. } => "rotate",
            Self::Triangles => "triangles",
            Self::Progression => "progression",
            Self::Either => "either",
            Self::Pad(_) => "pad",
            Self::Gather(_) => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Append => "append",
            Self::Resize(_) => "resize",
            Self::GridSample(_) => "grid_sample",
            Self::RegionPool(_) => "region_pool",
            Self::PrefixSum { .. } => "prefix_sum",
            Self::TopK { .. } => "top_k",
            Self::NonZero => "non_zero",
            Self::Nms => "nms",
            Self::Fourier => "fourier",
            Self::Determinant => "determinant",
            Self::Nonce => "nonce",
            Self::Random(_) => "random",
            Self::Frame(_) => "frame",
            #[cfg(feature = "classical")]
            Self::Classical(step) => step.name(),
            Self::Sequence(_) => "sequence",
            Self::If => "if",
            Self::Loop => "loop",
        }
    }

    /// How many of the last inputs are arguments.
    pub fn argument_count(&self) -> usize {
        match self {
            Self::View(view) => view.argument_count(),
            Self::Iota | Self::Reduce { .. } | Self::Triangles | Self::Progression => 1,
            Self::PrefixSum { .. } | Self::TopK { .. } | Self::Nms | Self::Random(_) => 1,
            Self::Append => 1,
            #[cfg(feature = "classical")]
            Self::Classical(step) => step.argument_count(),
            Self::Pad(_) | Self::Resize(_) => 2,
            _ => 0,
        }
    }

    /// Whether it sums products of its operands, as a matrix unit does.
    pub fn is_product(&self) -> bool {
        matches!(self, Self::MatMul | Self::Conv(_) | Self::Attention(_))
    }

    /// Whether each element of its output is a copy of an operand's, of the same type.
    pub fn only_moves(&self) -> bool {
        match self {
            Self::View(view) => !matches!(view, View::Reinterpret(_)),
            Self::Scatter { combine, .. } => combine.is_none(),
            _ => {
                matches!(self, Self::Concat { .. } | Self::Pad(_) | Self::Gather(_) | Self::Append)
            }
        }
    }

    /// Whether its output is its first operand with some elements changed, and so is best made there.
    pub fn is_update(&self) -> bool {
        matches!(self, Self::Scatter { .. } | Self::Append)
    }

    /// Whether its second operand, if that is a constant, is weights that a kernel packs.
    pub fn takes_weights(&self) -> bool {
        matches!(self, Self::MatMul | Self::GroupedMatMul { .. } | Self::Conv(_))
    }

    /// Where an epilogue's operands start, if the primitive can carry one.
    pub fn epilogue_start(&self) -> Option<usize> {
        match self {
            Self::MatMul | Self::Conv(_) => Some(2),
            Self::Normalize { .. } => Some(1),
            _ => None,
        }
    }

    /// The shape that a kernel sees one of its `operands` broadcast to, if it is broadcast at all.
    pub fn broadcast_shape(
        &self,
        operands: &[Layout],
        operand: usize,
        output: &Shape,
    ) -> Result<Option<Shape>> {
        let is_in_epilogue = self.epilogue_start().is_some_and(|start| operand >= start);
        if is_in_epilogue || matches!(self, Self::Map(_)) {
            return Ok(Some(output.clone()));
        }
        let rows = |shape: &Shape| shape[shape.len() - 2];
        let own = &operands[operand].shape;
        let matrix = match (self, operand) {
            (Self::Attention(_), 0) => [rows(output), own[own.len() - 1]],
            (Self::Attention(attention), _) if attention.mask(operands.len()) == Some(operand) => {
                [rows(output), rows(&operands[1].shape)]
            }
            (Self::Attention(_), Attention::FIRST_OPTIONAL..) => [rows(output), 1],
            (Self::MatMul | Self::Attention(_), _) => [rows(own), own[own.len() - 1]],
            _ => return Ok(None),
        };
        let sizes: PerAxis<_> = output[..output.len() - 2].iter().copied().chain(matrix).collect();
        Shape::new(&sizes).map(Some)
    }

    /// Whether a run carries it out between segments, with no plan.
    pub fn is_control(&self) -> bool {
        matches!(self, Self::Sequence(_) | Self::If | Self::Loop)
    }

    /// Whether its outputs follow from its inputs' elements alone, so that it may be folded or shared.
    /// Folding needs a portable kernel that reads any layout, which shortcuts and classical steps lack.
    pub fn is_pure(&self) -> bool {
        match self {
            Self::Recurrent(_) | Self::Rotate { .. } | Self::Triangles | Self::Nonce => false,
            #[cfg(feature = "classical")]
            Self::Classical(_) => false,
            _ => !self.is_control(),
        }
    }

    /// The type of each output, before any epilogue, given that of the first input.
    pub fn output_types(&self, first: DType) -> Vec<DType> {
        vec![match self {
            Self::View(View::Reinterpret(dtype)) => *dtype,
            Self::Map(expr) => expr.dtype(),
            Self::TopK { .. } => return vec![first, DType::I64],
            Self::NonZero => return vec![DType::I64; 2],
            Self::Sequence(op) => return op.output_types(),
            #[cfg(feature = "classical")]
            Self::Classical(step) => return step.output_types(first),
            Self::Random(_) | Self::Frame(_) | Self::Triangles => DType::F32,
            Self::MatMul | Self::Conv(_) if first.is_byte() => DType::I32,
            Self::Resize(resize) if first == DType::I32 && resize.filter.blends() => DType::F64,
            Self::Shape | Self::Iota | Self::Nms => DType::I64,
            Self::Pool(Pool { op: PoolOp::ArgMax, .. }) => DType::I64,
            Self::Reduce { op: ReduceOp::ArgMax { .. } | ReduceOp::ArgMin { .. }, .. } => {
                DType::I64
            }
            _ => first,
        }]
    }
}
