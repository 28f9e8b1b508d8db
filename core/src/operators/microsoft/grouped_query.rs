//! GroupQueryAttention: a decoder's attention, with its cache and its rotary embedding.

use alloc::vec::Vec;

use crate::{
    Result, ensure,
    graph::{Like, Var},
    operators::{
        Op,
        attention::{Heads, Scoring, softcap, turned_pairs},
        common::{END, checked, under_rule},
        normalization::normalized,
    },
    primitive::Primitive,
    tensor::DType,
};

/// Attention in which each sequence of the batch has a length of its own, and the cache holds it
/// from row 0 on.
///
/// The lengths come from the prologue. So where the cache has room to spare, one plan serves every
/// token, although the mask that the lengths are read from grows.
pub fn group_query_attention(op: Op) -> Result<Vec<Var>> {
    refuse_group_features(&op)?;
    let (new, tokens) = new_heads(&op)?;
    let past = past_heads(&op, new.keys)?;
    let cache = match op.flag("sliding_window_cache", false)? {
        true => tokens.slide(&op, past, new)?,
        false => tokens.extend(&op, past, new)?,
    };
    let [keys, values] = cache.seen;
    let y = tokens.attend(&op, Heads { keys, values, ..new }, cache.first_seen)?;
    Ok([y].into_iter().chain(cache.present).collect())
}

fn refuse_group_features(op: &Op) -> Result<()> {
    for (at, name) in [(12, "k_scale"), (13, "v_scale"), (16, "query_seqlens")] {
        ensure!(op.optional(at).is_none(), Unsupported, "`{name}` is not supported");
    }
    ensure!(op.inputs.len() <= 17, Unsupported, "inputs after `query_seqlens` are not supported");
    ensure!(!op.wants(3), Unsupported, "`output_qk` is not supported");
    op.refuse_flags(&["qk_output", "kv_cache_bit_width"])?;
    for feature in ["k_quant_type", "v_quant_type"] {
        op.choice(feature, &[("NONE", ())])?;
    }
    Ok(())
}

/// The queries, keys and values of this run's tokens, from three inputs or packed in the first. The
/// queries and keys are normalised and turned, if the node does that.
fn new_heads<'g>(op: &Op<'g>) -> Result<(Heads<'g>, TokenPositions<'g>)> {
    let (count, shared) = (op.positive("num_heads")?, op.positive("kv_num_heads")?);
    ensure!(
        count % shared == 0,
        InvalidModel,
        "`num_heads` is {count}, which is no multiple of `kv_num_heads`, {shared}"
    );
    let x = op.floats(0)?.of_rank(3);
    let tokens = TokenPositions::read(op, x)?;
    let is_interleaved = op.int("rotary_interleaved", 0)? == 1;
    let angles = (op.int("do_rotary", 0)? == 1).then(|| tokens.angles(op)).transpose()?;
    let turn = |x| angles.map_or(x, |angles| turned(x, angles, is_interleaved));
    let epsilon = op.float("qk_norm_epsilon", 1e-6)?;
    let epsilons = [op.float("q_norm_epsilon", epsilon)?, op.float("k_norm_epsilon", epsilon)?];
    let gains = [op.optional(14), op.optional(15)];
    let finish = |x, at: usize| {
        turn(gains[at].map_or(x, |gain| normalized(x, -1, epsilons[at], false) * gain))
    };

    if op.optional(1).or(op.optional(2)).is_none() {
        let after_keys = count.saturating_add(shared);
        // The cache rounds the values anyway, and this way the product that makes them does.
        let all = x.rounded().split_heads(after_keys.saturating_add(shared));
        let apart = |both: Var<'g>| [both.slice(1, [0], [count]), both.slice(1, [count], [END])];
        let (both, values) = (all.slice(1, [0], [after_keys]), all.slice(1, [after_keys], [END]));
        let [queries, keys] = match gains {
            [None, None] => apart(turn(both)),
            _ => [0, 1].map(|at| finish(apart(both)[at], at)),
        };
        return Ok((Heads { queries, keys, values }, tokens));
    }
    let sizes = [x.dim(0), x.dim(1), x.dim(2) / (count / shared)];
    let rule = "`key` and `value` must have a row of `kv_num_heads` heads for each query";
    let [keys, values] = [op.floats(1)?, op.floats(2)?].map(|given| {
        given.expect_same_type(x);
        sized(given, &sizes, rule).split_heads(shared)
    });
    Ok((Heads { queries: finish(x.split_heads(count), 0), keys: finish(keys, 1), values }, tokens))
}

/// The keys and values of earlier runs, which have no rows if the node has no such inputs.
fn past_heads<'g>(op: &Op<'g>, new_keys: Var<'g>) -> Result<[Var<'g>; 2]> {
    if op.optional(3).or(op.optional(4)).is_none() {
        return Ok([new_keys.slice(2, [0], [0]); 2]);
    }
    Ok([op.floats(3)?.of_rank(4), op.floats(4)?.of_rank(4)])
}

/// The keys and the values, once a run's own are among them.
struct Cache<'g> {
    present: [Var<'g>; 2],
    /// Those that the run's queries attend to, and the position of their first row in each
    /// sequence, unless that is 0.
    seen: [Var<'g>; 2],
    first_seen: Option<Var<'g>>,
}

/// Where a run's tokens lie in their sequences. All numbers are `i64`. All but the length have the four
/// axes of the heads, so that no view stands between two maps and keeps them from being fused.
struct TokenPositions<'g> {
    /// How many new tokens each sequence has, padding included, as a vector of one element.
    length: Var<'g>,
    /// Whether the sequences start with this run. The shorter ones are then padded at their ends.
    is_prompt: Var<'g>,
    /// Whether each sequence's lengths make sense. A GPU goes on after a check has failed, and must
    /// not then write to the caller's cache.
    is_sound: Var<'g>,
    /// The position of each sequence's first new token, as `[batch, 1, 1, 1]`.
    first: Var<'g>,
    /// That of its last token that is not padding, likewise.
    last: Var<'g>,
    /// That of each new token, as `[batch, 1, length, 1]`.
    places: Var<'g>,
}

const TOTAL_RULE: &str =
    "`total_sequence_length` must count the new tokens and no more than the past's rows";

/// The length of the longest sequence, new tokens included, as a vector of one element.
fn total_length<'g>(op: &Op<'g>) -> Result<Var<'g>> {
    Ok(op.indices(6)?.cast(DType::I64).reshape([1]))
}

impl<'g> TokenPositions<'g> {
    /// For new tokens `x`, which are `[batch, length, _]`.
    fn read(op: &Op<'g>, x: Var<'g>) -> Result<Self> {
        let (length, total) = (x.dim(1), total_length(op)?.in_prologue().unsqueeze([1, 2, 3]));
        let last = op.indices(5)?.in_prologue().reshape([-1]);
        let last = sized(last, &[x.dim(0)], "`seqlens_k` must have one number a sequence");
        let last = last.unsqueeze([1, 2, 3]).cast(DType::I64);
        let (is_prompt, counts_new) = (total.equals(length), !total.less(length));
        let last = checked(last, counts_new, TOTAL_RULE);
        let is_within = last.less(total) & !last.less(0) & (is_prompt | !last.less(length - 1));
        let rule = "`seqlens_k` must be the position of the last new token";
        let last = checked(last, is_within, rule);
        let first = (!is_prompt).select(last - (length - 1), 0);
        let places = first + length.iota().unsqueeze([1]);
        Ok(Self { length, is_prompt, is_sound: counts_new & is_within, first, last, places })
    }

    /// The cosines and sines that turn the new tokens, as `[batch, 1, length, pairs]`.
    fn angles(&self, op: &Op<'g>) -> Result<[Var<'g>; 2]> {
        let mut positions = self.places.squeeze([3]);
        if op.optional(9).is_some() {
            let given = op.indices(9)?.cast(DType::I64);
            let sizes = [positions.dim(0), positions.dim(2)];
            let given = sized(given, &sizes, "`position_ids` must be [batch, length]");
            // A prompt counts on from the very first of them, in every sequence.
            let counted = positions + given.slice(0, [0], [1]).slice(1, [0], [1]);
            let chosen = self.is_prompt.squeeze([3]).select(counted, given.unsqueeze([1]));
            positions = checked(chosen, !chosen.less(0), "`position_ids` must not be negative");
        }
        let tables = [op.floats(7)?.of_rank(2), op.floats(8)?];
        let rule = "`cos_cache` and `sin_cache` must be of one shape, with a row for each position";
        let sizes = [tables[0].dim(0), tables[0].dim(1)];
        Ok(tables.map(|table| {
            let table = sized(table, &sizes, rule);
            under_rule(table, rule, |table| table.gather(positions, 0))
        }))
    }

    /// So many `rows` of keys and of values: those that are `held` of the `past`, and the `new` ones,
    /// less any that are `dropped`.
    fn append(
        &self,
        past: [Var<'g>; 2],
        new: Heads<'g>,
        (held, dropped): (Var<'g>, Option<Var<'g>>),
        rows: Var<'g>,
    ) -> [Var<'g>; 2] {
        let held = self.is_sound.select(held, END);
        let dropped = dropped.map_or_else(
            || 0.like(held).expand(held.shape()),
            |count| self.is_sound.select(count, 0),
        );
        let counts = [held, dropped].map(|count| count.squeeze([1, 2, 3]));
        [(past[0], new.keys), (past[1], new.values)].map(|(past, new)| {
            past.expect_same_type(new);
            past.apply(Primitive::Append, &[new, counts[0], counts[1], rows])
        })
    }

    /// A cache that holds whole sequences. One with room to spare keeps its size.
    fn extend(&self, op: &Op<'g>, past: [Var<'g>; 2], new: Heads<'g>) -> Result<Cache<'g>> {
        let room = past[0].dim(2);
        let rows = total_length(op)?.max(room).in_prologue();
        // A wild total must not size anything.
        let rows = checked(rows, !rows.greater(room + self.length), TOTAL_RULE);
        let present = self.append(past, new, (self.first, None), rows);
        Ok(Cache { present, seen: present, first_seen: None })
    }

    /// A cache that keeps its size, and when it is full drops all but the rows in the window.
    fn slide(&self, op: &Op<'g>, past: [Var<'g>; 2], new: Heads<'g>) -> Result<Cache<'g>> {
        let (window, room) = (op.positive("local_window_size")?, past[0].dim(2));
        ensure!(
            op.optional(10).is_none(),
            Unsupported,
            "a sliding cache takes no `attention_bias`"
        );
        let room = checked(room, !room.less(window), "sliding cache must have room for its window");
        let step = room - (window - 1);
        let dropped = |tokens: Var<'g>| ((tokens - room).max(0) + (step - 1)) / step * step;
        let (before, after) = (dropped(self.first), dropped(self.last + 1));
        // The last of several tokens may drop rows that the first sees, so those attend to a copy.
        let (is_single, held) = (self.length.equals(1), self.first - before);
        let staged_rows = (!is_single).select(room + self.length, 0);
        let staged = self.append(past, new, (held, None), staged_rows);
        let present = self.append(past, new, (held, Some(after - before)), room);
        let seen = [0, 1].map(|at| {
            let own = present[at].slice(2, [0], is_single.select(room, 0));
            op.builder.concat(&[own, staged[at]], 2)
        });
        Ok(Cache { present, seen, first_seen: Some(is_single.select(after, before)) })
    }

    fn attend(
        &self,
        op: &Op<'g>,
        heads: Heads<'g>,
        first_seen: Option<Var<'g>>,
    ) -> Result<Var<'g>> {
        let (is_causal, window) = (op.flag("causal", true)?, op.int("local_window_size", -1)?);
        ensure!(window != 0, Unsupported, "a `local_window_size` of 0 is not supported");
        ensure!(is_causal || window < 0, InvalidModel, "`local_window_size` needs `causal`");
        let newest = if is_causal { self.places.min(self.last) } else { self.last };
        let row = |place| first_seen.map_or(place, |first| place - first);
        let scoring = Scoring {
            scale: op.maybe_float("scale")?,
            softcap: softcap(op)?,
            starts: (window > 0).then(|| row(self.places - (window - 1))),
            ends: Some(row(newest + 1)),
            sinks: sinks(op, heads.queries)?,
            mask: bias(op, heads)?,
            hiding_mask: Some(f32::NEG_INFINITY),
        };
        Ok(heads.attend(scoring).join_heads())
    }
}

/// `attention_bias`, with a column for each row of the cache.
fn bias<'g>(op: &Op<'g>, heads: Heads<'g>) -> Result<Option<Var<'g>>> {
    let Some(bias) = op.optional(10).map(|bias| bias.of_rank(4)) else { return Ok(None) };
    let [batch, count] = [0, 1].map(|axis| bias.dim(axis).min(heads.queries.dim(axis)));
    let sizes = [batch, count, heads.queries.dim(2), total_length(op)?];
    let rule = "`attention_bias` must be [batch or 1, heads or 1, length, total length]";
    Ok(Some(sized(bias, &sizes, rule).padded_to(3, heads.keys.dim(2))))
}

/// `x` with as many leading pairs of each head turned as there are `angles`.
fn turned<'g>(x: Var<'g>, angles: [Var<'g>; 2], is_interleaved: bool) -> Var<'g> {
    let (width, rule) =
        (angles[0].dim(3) * 2, "`cos_cache` must be at most half as wide as a head");
    let front = under_rule(x, rule, |x| x.slice(3, [0], width).reshape_axis(3, &[width]));
    let front = turned_pairs(front, angles, is_interleaved);
    let rest = x.slice(3, width, [END]);
    if rest.size(3) == Some(0) { front } else { x.builder().concat(&[front, rest], 3) }
}

/// For each head, one more score, whose weight goes to no value.
fn sinks<'g>(op: &Op<'g>, queries: Var<'g>) -> Result<Option<Var<'g>>> {
    // ONNX Runtime writes -1 for "off".
    let is_smooth = op.int("smooth_softmax", 0)? == 1;
    let rule = "`head_sink` must have one number a head";
    let given = op.optional(11).map(|it| sized(it, &[queries.dim(1)], rule).unsqueeze([0, 2, 3]));
    Ok(given.or_else(|| is_smooth.then(|| 0.like(queries))))
}

/// `x`, in a run that fails unless its axes have these `sizes`.
fn sized<'g>(x: Var<'g>, sizes: &[Var<'g>], rule: &str) -> Var<'g> {
    let resize = |x: Var<'g>, (axis, &size)| x.reshape_axis(axis, &[size]);
    under_rule(x, rule, |x| (0..).zip(sizes).fold(x.of_rank(sizes.len()), resize))
}
