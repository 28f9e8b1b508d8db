//! Mixtures of experts. Each token passes through only the experts that its router chooses.

use super::low_bit::{allows_int8_inputs, bits, packed_input, size, unpacked};
use crate::{
    Result, bail, ensure, error,
    graph::{Like, Var},
    operators::{
        Op,
        activation::tanh_gelu,
        common::END,
        quantization::{Quantization, dequantized_blocks},
    },
    primitive::{Indexing, Primitive, Unary},
    tensor::{DType, QuantizedTensor},
};

/// One linear layer of all the experts.
struct Layer<'g> {
    experts: usize,
    /// `[experts · outputs, inputs]`.
    weights: Var<'g>,
    /// `[experts, outputs]`.
    bias: Option<Var<'g>>,
}

impl<'g> Layer<'g> {
    /// Takes each of the `rows` through the expert that is `chosen` for it.
    fn apply(&self, rows: Var<'g>, chosen: Var<'g>) -> Var<'g> {
        let weights = self.weights.cast(rows.dtype()).transpose(&[1, 0]);
        let y = rows.apply(Primitive::GroupedMatMul { groups: self.experts }, &[weights, chosen]);
        y.biased(self.bias.map(|bias| bias.of_rank(2).gather(chosen, 0)))
    }
}

/// The size of an `axis` of the experts' `weights`.
fn fixed_size(weights: Var, axis: i64) -> Result<i64> {
    let size = weights.of_rank(3).size(axis).filter(|&size| size > 0).map(|size| size as i64);
    size.ok_or_else(|| error!(Unsupported, "the experts' weights must have three fixed sizes"))
}

pub fn mixture<'g>(op: Op<'g>) -> Result<Var<'g>> {
    mix(&op, None, op.flag("normalize_routing_weights", false)?, &|number| {
        let at = 2 + 2 * number;
        let Some(weights) = op.optional(at) else { return Ok(None) };
        let experts = size(fixed_size(op.floats(at)?, 0)?);
        Ok(Some(Layer { experts, weights: weights.flattened(2), bias: op.optional(at + 1) }))
    })
}

pub fn quantized_mixture<'g>(op: Op<'g>) -> Result<Var<'g>> {
    op.choice("quant_type", &[("int", ())])?;
    let is_raw = op.int("weights_prepacked", -1)? <= 0;
    ensure!(is_raw, Unsupported, "weights that are prepacked for one provider are not supported");
    let usual_bits = bits(&op, "expert_weight_bits", 4)?;
    let own_bits = ["fc1_expert_weight_bits", "fc2_expert_weight_bits", "fc3_expert_weight_bits"];
    // On a CPU, ONNX Runtime 1.32 normalises the router's own shares whatever the attribute says.
    let given = op.optional(14);
    let normalizes = op.flag("normalize_routing_weights", false)? || given.is_none();
    mix(&op, given, normalizes, &|number| {
        let bits = bits(&op, own_bits[number], usual_bits)?;
        op.optional(2 + 3 * number).map(|_| quantized_layer(&op, number, bits)).transpose()
    })
}

fn quantized_layer<'g>(op: &Op<'g>, number: usize, bits: usize) -> Result<Layer<'g>> {
    let (at, allows_int8) = (2 + 3 * number, allows_int8_inputs(op)?);
    let (packed, scale) = (packed_input(op, at)?, op.floats(at + 1)?);
    let (experts, outputs) = (fixed_size(packed, 0)?, fixed_size(packed, 1)?);
    let (n, k) = (experts.saturating_mul(outputs), fixed_size(packed, 2)? * (8 / bits as i64));
    let block_size = Some(op.int("block_size", 0)?).filter(|&block| block > 0);
    let block = block_size.unwrap_or(k);
    let blocks = (k - 1) / block + 1;
    let zero_point = match op.optional(11 + number) {
        // They are packed along their last axis, which is that of the rows if there are no blocks.
        Some(points) => {
            let is_by_row = points.rank().map_or(block_size.is_none(), |rank| rank == 2);
            unpacked(packed_input(op, 11 + number)?, bits)
                .slice(-1, [0], [if is_by_row { outputs } else { blocks }])
                .reshape([n, blocks])
        }
        None => op.builder.scalar(DType::U8, 1 << (bits - 1)),
    };
    let quantization =
        Quantization { scale: scale.reshape([n, blocks]), zero_point: Some(zero_point) };
    let packed = packed.flattened(2);
    let constant = quantization.constant(|parameters| {
        let (packed, sizes, block) = (packed.constant()?, [n, k].map(size), [1, size(block)]);
        let weights = QuantizedTensor::packed(&packed, bits, &sizes, &block, parameters)?;
        Some(weights.allowing_int8_inputs(allows_int8))
    });
    let weights = constant
        .unwrap_or_else(|| dequantized_blocks(unpacked(packed, bits), quantization, 1, block));
    Ok(Layer { experts: size(experts), weights, bias: op.optional(at + 2) })
}

/// `layer` gives fc1, fc2 and fc3 by their numbers from 0. The experts' shares come from the router,
/// unless they are `given`.
fn mix<'g>(
    op: &Op<'g>,
    given: Option<Var<'g>>,
    normalizes: bool,
    layer: &dyn Fn(usize) -> Result<Option<Layer<'g>>>,
) -> Result<Var<'g>> {
    let (Some(up), Some(down), linear) = (layer(0)?, layer(1)?, layer(2)?) else {
        bail!(InvalidModel, "the experts must have two layers");
    };
    let (x, count) = (op.floats(0)?, op.int("k", 1)?);
    let is_possible = count > 0 && size(count) <= up.experts;
    ensure!(is_possible, InvalidModel, "cannot choose {count} of {} experts", up.experts);
    let tokens = x.flattened(-1);
    let scores_shape = [tokens.dim(0), [up.experts as i64].like(x)];
    let scores = op.floats(1)?.widened().reshape_to(&scores_shape);
    let given = given.map(|shares| shares.widened().reshape_to(&scores_shape));
    let (chosen, shares) = route(op, scores, given, normalizes, count)?;

    let pairs = op.builder.concat(&[chosen.shape(), tokens.dim(1)], 0);
    let (rows, chosen) = (tokens.unsqueeze([1]).expand(pairs).flattened(2), chosen.merged(0));
    let linear = linear.map(|layer| layer.apply(rows, chosen));
    let y = down.apply(activated(op, up.apply(rows, chosen), linear)?, chosen).reshape(pairs);
    Ok((y * shares.cast(x.dtype()).unsqueeze([2])).sum([1], false).reshape(x.shape()))
}

/// The `count` experts of each token, and their shares in its result.
fn route<'g>(
    op: &Op<'g>,
    scores: Var<'g>,
    given: Option<Var<'g>>,
    normalizes: bool,
    count: i64,
) -> Result<(Var<'g>, Var<'g>)> {
    let top = Primitive::TopK { axis: 1, largest: true };
    let top = op.builder.apply_many(top, &[scores, [count].like(scores)]);
    let (best, chosen) = (top[0], top[1]);
    let of_chosen = |all: Var<'g>| all.apply(Primitive::Gather(Indexing::Elements(1)), &[chosen]);
    let shares = match given.map(of_chosen) {
        _ if op.flag("use_sparse_mixer", false)? => sparse_shares(scores, best, chosen, count)?,
        Some(shares) if normalizes => shares / shares.sum([1], true),
        Some(shares) => shares,
        None if normalizes => best.softmax(1),
        None => of_chosen(scores.softmax(1)),
    };
    Ok((chosen, shares))
}

/// PhiMoE's router: each of two experts shares only with later ones that score nearly as well.
fn sparse_shares<'g>(
    scores: Var<'g>,
    best: Var<'g>,
    chosen: Var<'g>,
    count: i64,
) -> Result<Var<'g>> {
    const NEARLY: f32 = 0.02;
    ensure!(count == 2, InvalidModel, "the sparse mixer chooses 2 experts, not {count}");
    let (rivals, own) = (scores.unsqueeze([1]), best.unsqueeze([2]));
    let is_far = ((own - rivals) / rivals.unary(Unary::Abs).max(own)).greater(NEARLY);
    let is_first = rivals.positions(2).equals(chosen.slice(1, [0], [1]).unsqueeze([2]));
    let is_taken = is_first & own.positions(1).equals(1);
    let terms = (!(is_far | is_taken)).select((rivals - own).unary(Unary::Exp), 0);
    Ok(1.0 / terms.sum([2], false))
}

/// What goes to the second layer, given the results of the first and of any `linear` one beside it.
fn activated<'g>(op: &Op<'g>, x: Var<'g>, linear: Option<Var<'g>>) -> Result<Var<'g>> {
    op.refuse_flags(&["swiglu_limit_after_activation"])?;
    let names = ["relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"];
    let name = op.choice("activation_type", &names.map(|name| (name, name)))?;
    let (alpha, beta) = (op.float("activation_alpha", 1.0)?, op.float("activation_beta", 0.0)?);
    let (limit, fusion) = (op.maybe_float("swiglu_limit")?, op.int("swiglu_fusion", 0)?);
    let (gate, linear) = match (name, fusion, linear) {
        ("swiglu" | "geglu", 2, None) => {
            let half = x.dim(1) / 2;
            (x.slice(1, [0], half), Some(x.slice(1, half, [END])))
        }
        // Files from before the attribute existed have their pairs interleaved too.
        ("swiglu" | "geglu", _, None) => {
            let pairs = x.reshape_axis(1, &[x.dim(1) / 2, [2].like(x)]);
            let [gate, linear] = [0, 1].map(|at| pairs.slice(2, [at], [at + 1]).squeeze([2]));
            (gate, Some(linear))
        }
        _ => (x, linear),
    };
    let (gate, linear) = match (name, limit) {
        ("swiglu", Some(limit)) => (gate.min(limit), linear.map(|it| it.max(-limit).min(limit))),
        _ => (gate, linear),
    };
    let (y, linear) = match name {
        "relu" => (gate.max(0), linear),
        "relu2" => (gate.max(0) * gate.max(0), linear),
        "gelu" | "geglu" => (tanh_gelu(gate), linear),
        "silu" => (gate * gate.unary(Unary::Sigmoid), linear),
        "swiglu" => (gate * gate.scaled(alpha).unary(Unary::Sigmoid), linear.map(|it| it + beta)),
        _ => (gate, linear),
    };
    Ok(linear.map_or(y, |linear| y * linear))
}
