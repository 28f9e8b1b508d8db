//! Attention: its primitive, or the steps of that where a model asks to see between them.

use alloc::{vec, vec::Vec};

use super::{Op, common::END, item::Item, padding::padded};
use crate::{
    Result, bail, ensure,
    graph::{Like, Var},
    primitive::{Attention, Binary, Primitive, ReduceOp, Unary},
    tensor::DType,
};

impl<'g> Var<'g> {
    /// `[batch, length, heads · size]` as `[batch, heads, length, size]`.
    pub(super) fn split_heads(self, heads: i64) -> Self {
        let x = self.of_rank(3);
        x.reshape_axis(2, &[[heads].like(x), x.dim(2) / heads]).transpose(&[0, 2, 1, 3])
    }

    /// The inverse of [`Self::split_heads`].
    pub(super) fn join_heads(self) -> Self {
        self.transpose(&[0, 2, 1, 3]).merged(2)
    }
}

/// Queries, keys and values, each `[batch, heads, length, size]`.
#[derive(Clone, Copy)]
pub struct Heads<'g> {
    pub queries: Var<'g>,
    pub keys: Var<'g>,
    pub values: Var<'g>,
}

/// How queries weigh keys, as [`Attention`] has it. Each variable broadcasts to
/// `[batch, heads, queries, _]`.
#[derive(Clone, Copy, Default)]
pub struct Scoring<'g> {
    /// By default one over the root of the heads' size.
    pub scale: Option<f32>,
    pub softcap: Option<f32>,
    /// The first key that each query sees, and the end of those. No mask is made of them.
    pub starts: Option<Var<'g>>,
    pub ends: Option<Var<'g>>,
    pub sinks: Option<Var<'g>>,
    pub mask: Option<Var<'g>>,
    pub hiding_mask: Option<f32>,
}

impl<'g> Heads<'g> {
    /// The values that each query finds, `[batch, heads, queries, size]`.
    pub fn attend(self, scoring: Scoring<'g>) -> Var<'g> {
        let Scoring { softcap, starts, ends, sinks, mask, hiding_mask, .. } = scoring;
        let (queries, scale) = (self.queries, scale_or_default(scoring.scale, self.queries));
        let (queries, scale) = match scale.item() {
            Some(scale) => (queries, scale.to_f64() as f32),
            None => (queries * scale.cast(queries.dtype()), 1.0),
        };
        let attention = Attention {
            scale,
            softcap,
            has_bounds: starts.or(ends).is_some(),
            has_sinks: sinks.is_some(),
            hiding_mask: mask.and(hiding_mask),
        };
        [Some(self.keys), sinks, mask].iter().flatten().for_each(|&x| queries.expect_same_type(x));
        let bounds = [(starts, 0), (ends, END)].map(|(bound, open)| {
            attention.has_bounds.then(|| bound.unwrap_or([open].like(queries)))
        });
        let optional = bounds.into_iter().chain([sinks, mask]).flatten().map(|x| self.grouped(x));
        let cache = [self.keys, self.values.cast(queries.dtype())].map(|x| self.shared(x));
        let operands: Vec<_> = cache.into_iter().chain(optional).collect();
        self.ungrouped(self.grouped(queries).apply(Primitive::Attention(attention), &operands))
    }

    /// With the keys and values of earlier runs in front.
    pub fn after(self, past_keys: Option<Var<'g>>, past_values: Option<Var<'g>>) -> Self {
        let join = |past: Option<_>, new: Var<'g>| {
            past.map_or(new, |past| new.builder().concat(&[past, new], 2))
        };
        Self { keys: join(past_keys, self.keys), values: join(past_values, self.values), ..self }
    }

    /// Whether several query heads may share a key head. They then get an axis of their own, so
    /// that keys broadcast and are not copied.
    fn is_grouped(self) -> bool {
        self.queries.dim(1).equals(self.keys.dim(1)).item().is_none_or(|same| !same.is_true())
    }

    /// Something that broadcasts to `[batch, heads, _, _]`, laid out like the scores.
    fn grouped(self, x: Var<'g>) -> Var<'g> {
        if !self.is_grouped() {
            return x;
        }
        let x = x.expand([1; 4]).of_rank(4);
        let groups = x.dim(1).min(self.keys.dim(1));
        x.reshape_axis(1, &[groups, x.dim(1) / groups])
    }

    /// The inverse of [`Self::grouped`].
    fn ungrouped(self, x: Var<'g>) -> Var<'g> {
        if self.is_grouped() { x.reshape_to(&[self.queries.dims(0, 2), x.dims(3, END)]) } else { x }
    }

    fn shared(self, x: Var<'g>) -> Var<'g> {
        if self.is_grouped() { x.unsqueeze([2]) } else { x }
    }

    /// `scale · q kᵀ`, by default over the root of the heads' size.
    fn scores(self, scale: Option<f32>) -> Var<'g> {
        let product = self.grouped(self.queries).matmul(self.shared(self.keys).swap(-2, -1));
        product * scale_or_default(scale, self.queries).cast(product.dtype())
    }

    /// The values, mixed by `weights` that are laid out like the scores.
    fn mix(self, weights: Var<'g>) -> Var<'g> {
        self.ungrouped(weights.matmul(self.shared(self.values).cast(weights.dtype())))
    }

    /// The ends of the keys that are at most `past` places after each query.
    pub fn causal_ends(self, past: Var<'g>) -> Var<'g> {
        self.queries.dim(2).iota().unsqueeze([1]) + (past + 1)
    }

    /// The mask that adds `penalty` to the scores that are not `allowed`.
    pub fn additive(self, allowed: Var<'g>, penalty: f32) -> Var<'g> {
        allowed.select(0.like(self.queries), penalty)
    }
}

/// One mask that does what all the `masks` do.
pub fn combined<'g>(masks: impl IntoIterator<Item = Option<Var<'g>>>) -> Option<Var<'g>> {
    masks.into_iter().flatten().reduce(|all, mask| all + mask)
}

/// The node's `softcap`, if it has one.
pub fn softcap(op: &Op) -> Result<Option<f32>> {
    Ok(Some(op.float("softcap", 0.0)?).filter(|&cap| cap > 0.0))
}

/// `rows`, which are `[batch, heads, queries, _]`, with zeros for each query whose `mask` is at most
/// `bound` for every key.
///
/// The mask decides this and not the scores, so what a padding query holds does not matter.
fn zero_where_at_most<'g>(rows: Var<'g>, mask: Option<Var<'g>>, bound: f64) -> Var<'g> {
    let Some(mask) = mask else { return rows };
    let is_hidden = mask.reduce(ReduceOp::Max, [-1], true).binary(Binary::LessOrEqual, bound);
    (!is_hidden).select(rows, 0)
}

/// The `scale`, or else one over the root of the last size of `queries`, as a scalar.
pub fn scale_or_default(scale: Option<f32>, queries: Var) -> Var {
    match scale.filter(|&scale| scale != 0.0) {
        Some(scale) => queries.builder().scalar(DType::F32, scale),
        None => {
            1.0 / queries.dim(-1).squeeze([0]).cast(queries.widened().dtype()).unary(Unary::Sqrt)
        }
    }
}

pub fn attention(op: Op) -> Result<Vec<Var>> {
    let is_packed =
        op.floats(0)?.rank().map_or(op.attribute("q_num_heads").is_some(), |rank| rank == 3);
    let unpacked = |at, heads| -> Result<Var> {
        let x = op.floats(at)?;
        Ok(if is_packed { x.split_heads(op.positive(heads)?) } else { x.of_rank(4) })
    };
    let (queries, keys) = (unpacked(0, "q_num_heads")?, unpacked(1, "kv_num_heads")?);
    let heads = Heads { queries, keys, values: unpacked(2, "kv_num_heads")? };
    let heads = heads.after(op.optional(4), op.optional(5));
    let (dtype, length) = (queries.dtype(), heads.keys.dim(2));

    let given = op.optional(3).map(|mask| match mask.dtype() {
        DType::Bool => lengthened(heads.additive(mask, f32::NEG_INFINITY), length),
        _ => lengthened(mask.cast(dtype), length),
    });
    // With a cache that is kept outside the node, the queries are its last valid rows.
    let valid = op.optional(6).map(|valid| valid.reshape([-1, 1, 1, 1]));
    let past = match (op.optional(4), valid) {
        (Some(past), _) => past.dim(2),
        (None, Some(valid)) => valid - queries.dim(2),
        (None, None) => [0].like(keys),
    };
    let causal = op.flag("is_causal", false)?.then(|| heads.causal_ends(past));
    let scoring = Scoring {
        scale: op.maybe_float("scale")?,
        softcap: softcap(&op)?,
        ends: [causal, valid].into_iter().flatten().reduce(Var::min),
        mask: given,
        // Exporters hide a key with the lowest number as often as with -∞. ONNX Runtime takes both so.
        hiding_mask: Some(dtype.range().0.to_f64() as f32),
        ..Scoring::default()
    };
    let precision = op.dtype("softmax_precision")?.unwrap_or(dtype);
    ensure!(precision.is_float(), InvalidModel, "`softmax_precision` is {precision}");
    let mode = op.int("qk_matmul_output_mode", 0)?;
    let is_known = (0..=3).contains(&mode);
    ensure!(is_known, Unsupported, "`qk_matmul_output_mode` is {mode}, which is not from 0 to 3");

    // Products of `f64` have tuned kernels, and its attention has none.
    let (y, shown) = if op.wants(3) || dtype == DType::F64 {
        let (y, stages) = in_stages(heads, scoring, precision);
        (y, Some(stages[mode as usize]))
    } else {
        (heads.attend(scoring), None)
    };
    let y = if is_packed { y.join_heads() } else { y };
    Ok([y, heads.keys, heads.values].into_iter().chain(shown).collect())
}

/// ONNX's attention with all of its scores in memory. Also gives those as they are scaled, capped,
/// masked, and made weights by a softmax in this `precision`.
fn in_stages<'g>(
    heads: Heads<'g>,
    scoring: Scoring<'g>,
    precision: DType,
) -> (Var<'g>, [Var<'g>; 4]) {
    let (dtype, keys) = (heads.queries.dtype(), heads.keys.dim(2).iota());
    let unseen = scoring.ends.map(|ends| heads.additive(keys.less(ends), f32::NEG_INFINITY));
    let mask = combined([scoring.mask, unseen]);
    let zero_hidden = |rows| zero_where_at_most(rows, mask, dtype.range().0.to_f64());

    let scores = heads.scores(scoring.scale);
    let capped = scoring.softcap.map_or(scores, |cap| (scores / cap).unary(Unary::Tanh) * cap);
    let masked = capped.biased(mask.map(|mask| heads.grouped(mask)));
    let weights = masked.cast(precision).softmax(-1).cast(dtype);
    let mut stages = [scores, capped, masked, weights].map(|stage| heads.ungrouped(stage));
    stages[3] = zero_hidden(stages[3]);
    (zero_hidden(heads.mix(weights)), stages)
}

/// Attention whose scores and weights pass through graphs of the model's own.
pub fn flex_attention(op: Op) -> Result<Var> {
    let [queries, keys, values] = [0, 1, 2].map(|at| op.floats(at).map(|x| x.of_rank(4)));
    let heads = Heads { queries: queries?, keys: keys?, values: values? };
    let precision = op.dtype("softmax_precision")?.unwrap_or(heads.queries.widened().dtype());
    ensure!(precision.is_float(), InvalidModel, "`softmax_precision` is {precision}");
    let modified = |name, x| -> Result<Var> {
        if op.attribute(name).is_none() {
            return Ok(x);
        }
        match &op.lower(op.graph(name)?, vec![Item::Tensor(heads.ungrouped(x))], None)?[..] {
            [result] => Ok(heads.grouped(result.tensor()?.cast(precision))),
            _ => bail!(InvalidModel, "`{name}` must have one output"),
        }
    };
    let scores = modified("score_mod", heads.scores(op.maybe_float("scale")?).cast(precision))?;
    let mask = op.attribute("score_mod").and(Some(scores));
    let weights = zero_where_at_most(scores.softmax(-1), mask, f64::NEG_INFINITY);
    Ok(heads.mix(modified("prob_mod", weights)?).cast(heads.values.dtype()))
}

/// A `mask` over `length` keys, which hides those beyond its end.
fn lengthened<'g>(mask: Var<'g>, length: Var<'g>) -> Var<'g> {
    if mask.dim(-1).equals(length).item().is_some_and(|same| same.is_true()) {
        return mask;
    }
    let amounts = mask.builder().concat(&[[0].like(mask), (length - mask.dim(-1)).max(0)], 0);
    padded(mask, amounts, [-1], f32::NEG_INFINITY).reshape_axis(-1, &[length])
}

pub fn rotary_embedding(op: Op) -> Result<Var> {
    let positions = op.optional(3).map(|_| op.indices(3)).transpose()?;
    rotated(&op, [op.input(1)?, op.input(2)?], positions)
}

/// Turns pairs of each head's elements by the angles whose `[cosines, sines]` are at `positions`.
pub fn rotated<'g>(
    op: &Op<'g>,
    tables: [Var<'g>; 2],
    positions: Option<Var<'g>>,
) -> Result<Var<'g>> {
    let x = op.floats(0)?;
    let [cos, sin] = tables.map(|table| positions.map_or(table, |at| table.gather(at, 0)));
    let (cos, sin, half) = (cos.of_rank(3), sin.of_rank(3), cos.dim(-1));
    let (heads, heads_axis) = match (x.known_rank()?, op.int("num_heads", 0)?) {
        (3, heads @ 1..) => (x.reshape_axis(2, &[[heads].like(x), x.dim(2) / heads]), 2),
        (3, _) => (x.reshape_axis(2, &[x.dim(2) / (half * 2), half * 2]), 2),
        _ => (x.of_rank(4), 1),
    };
    let width = match op.int("rotary_embedding_dim", 0)? {
        0 => heads.dim(3),
        width => [width].like(x),
    };
    let angles = [cos, sin].map(|table| table.unsqueeze([heads_axis]));
    let turned = turned_pairs(heads.slice(3, [0], width), angles, op.flag("interleaved", false)?);
    let rest = heads.slice(3, width, [END]);
    let y = if rest.size(3) == Some(0) { turned } else { op.builder.concat(&[turned, rest], 3) };
    Ok(y.reshape(x.shape()))
}

/// Turns the pairs along the last of `x`'s four axes by angles whose `[cosines, sines]` have four too.
/// A pair is two neighbours if `is_interleaved`, and otherwise an element from each half.
pub fn turned_pairs<'g>(x: Var<'g>, angles: [Var<'g>; 2], is_interleaved: bool) -> Var<'g> {
    let (half, two) = (angles[0].dim(3), [2].like(x));
    let (axis, sizes) = if is_interleaved { (4, [half, two]) } else { (3, [two, half]) };
    let angles = angles.map(|table| table.cast(x.dtype()));
    let [cos, sin] = angles.map(|table| table.unsqueeze([axis]));
    let pairs = x.reshape_axis(3, &sizes);
    let signs = [-1, 1].like(x).cast(x.dtype()).unsqueeze(if is_interleaved { [0] } else { [1] });
    let spelt = (pairs * cos + pairs.reversed(axis) * signs * sin).merged(3);
    if x.dtype() == DType::F64 {
        return spelt;
    }
    let shape = x.builder().concat(&[x.dims(0, 3), half], 0);
    let rotate = Primitive::Rotate { interleaved: is_interleaved };
    let angles = angles.map(|table| table.widened().expand(shape));
    spelt.or_shortcut(x.widened().apply(rotate, &angles).cast(x.dtype()))
}
