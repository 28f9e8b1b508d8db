//! Operators on weights of a few bits, which have a scale for each block. Constant ones stay packed.

use alloc::{vec, vec::Vec};

use crate::{
    Result, bail, ensure,
    graph::{Like, Var},
    operators::{
        Op,
        linear::with_vectors,
        quantization::{Quantization, dequantized_blocks},
    },
    primitive::Binary,
    tensor::{Bytes, Codebook, DType, QuantizedTensor, Tensor, resolve_axis, zeroed_bytes},
};

/// bitsandbytes' FP4 and NF4, by `quant_type`.
#[rustfmt::skip]
#[allow(clippy::excessive_precision, reason = "these are the digits that define NF4")]
static CODEBOOKS: [Codebook; 2] = [
    [
        0.0, 0.0625 / 12.0, 8.0 / 12.0, 1.0, 4.0 / 12.0, 0.5, 2.0 / 12.0, 0.25,
        -0.0, -0.0625 / 12.0, -8.0 / 12.0, -1.0, -4.0 / 12.0, -0.5, -2.0 / 12.0, -0.25,
    ],
    [
        -1.0, -0.696_192_801, -0.525_073_051, -0.394_917_488,
        -0.284_441_382, -0.184_773_430, -0.091_050_036, 0.0,
        0.079_580_300, 0.160_930_201, 0.246_112_302, 0.337_915_242,
        0.440_709_829, 0.562_617_004, 0.722_956_836, 1.0,
    ],
];

pub fn bits(op: &Op, attribute: &str, default: usize) -> Result<usize> {
    let bits = op.int(attribute, default as i64)?;
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "weights of {bits} bits are not supported");
    Ok(bits as usize)
}

/// The levels between 0 and 4 allow 16-bit floats, which `f32` does better than.
pub fn allows_int8_inputs(op: &Op) -> Result<bool> {
    Ok(op.int("accuracy_level", 0)? == 4)
}

/// A size that is too large to address fits no tensor.
pub fn size(attribute: i64) -> usize {
    attribute.try_into().unwrap_or(usize::MAX)
}

/// Rewrites the bytes of a constant, with `each` of them giving so many new ones along the last axis.
fn rewritten(x: Var, count: usize, each: &dyn Fn(u8, usize) -> u8) -> Option<Tensor> {
    let tensor = x.constant().filter(|tensor| !tensor.layout().is_broadcast())?.to_dense().ok()?;
    let mut sizes = tensor.shape().to_vec();
    *sizes.last_mut()? *= count;
    // Folding the same formula, on the portable kernel, would take most of a model's load.
    let table: [[u8; 4]; 256] =
        core::array::from_fn(|byte| core::array::from_fn(|at| each(byte as u8, at % count)));
    let mut bytes = zeroed_bytes(tensor.bytes().len().checked_mul(count)?).ok()?;
    for (to, &byte) in bytes.chunks_exact_mut(count).zip(&**tensor.bytes()) {
        to.iter_mut().zip(table[usize::from(byte)]).for_each(|(to, new)| *to = new);
    }
    Tensor::from_bytes(DType::U8, &sizes, Bytes::new(bytes)).ok()
}

/// The integers of so many `bits` that `bytes` hold along their last axis, the lowest first.
pub fn unpacked(bytes: Var, bits: usize) -> Var {
    let (count, mask) = (8 / bits, u8::MAX >> (8 - bits));
    if count == 1 {
        return bytes;
    } else if let Some(fields) = rewritten(bytes, count, &|byte, at| byte >> (at * bits) & mask) {
        return bytes.builder().constant(fields);
    }
    let shifts = ([count as i64].like(bytes).iota() * bits as i64).cast(DType::U8);
    (bytes.unsqueeze([-1]).binary(Binary::ShiftRight, shifts) & mask).merged(-2)
}

pub fn packed_input<'g>(op: &Op<'g>, at: usize) -> Result<Var<'g>> {
    op.typed(at, "u8", |dtype| dtype == DType::U8)
}

fn product<'g>(x: Var<'g>, weights: Var<'g>) -> Var<'g> {
    with_vectors(x, weights.cast(x.dtype()), Var::matmul)
}

pub fn matmul_n_bits<'g>(op: Op<'g>) -> Result<Var<'g>> {
    let (k, n, block) = (op.positive("K")?, op.positive("N")?, op.positive("block_size")?);
    let (mut x, bits, blocks) = (op.floats(0)?, bits(&op, "bits", 4)?, (k - 1) / block + 1);
    op.refuse_flags(&["weight_prepacked"])?;
    let allows_int8 = allows_int8_inputs(&op)?;
    let zero_point = match op.optional(3) {
        Some(real) if real.dtype().is_float() => real.reshape([n, blocks]),
        // ONNX Runtime 1.32 does not read packed zero points beside a `g_idx`.
        Some(_) if op.optional(4).is_none() => {
            unpacked(packed_input(&op, 3)?.reshape([n, -1]), bits).slice(1, [0], [blocks])
        }
        _ => op.builder.scalar(DType::U8, 1 << (bits - 1)),
    };
    let packed = packed_input(&op, 1)?.reshape([n, blocks, (block / (8 / bits as i64)).max(1)]);
    let scale = op.floats(2)?.reshape([n, blocks]);
    let quantization = Quantization { scale, zero_point: Some(zero_point) };
    let groups = op.optional(4).map(|_| op.list(4)).transpose()?;
    let groups = groups.map(|groups| groups.slice(0, [0], [k]));
    let order = groups.map(|groups| order_by_block(&groups.constant()?, size(k), size(block)));

    let constant = quantization.constant(|parameters| {
        let (packed, sizes, block) = (packed.constant()?, [n, k].map(size), [1, size(block)]);
        let packed = match &order {
            Some(order) => reordered(&packed, bits, order.as_ref()?)?,
            None => packed,
        };
        let weights = QuantizedTensor::packed(&packed, bits, &sizes, &block, parameters)?;
        Some(weights.allowing_int8_inputs(allows_int8))
    });
    if let Some(Some(order)) = order.filter(|_| constant.is_some())
        && !order.is_sorted()
    {
        x = x.reshape_axis(-1, &[[k].like(x)]).gather(&order[..], -1);
    }
    let weights = constant.unwrap_or_else(|| {
        let groups = groups.unwrap_or_else(|| [k].like(x).iota() / block);
        let spread = |all: Var<'g>| if all.rank() == Some(0) { all } else { all.gather(groups, 1) };
        quantization.map(spread).dequantize(unpacked(packed.merged(1), bits).slice(1, [0], [k]))
    });
    Ok(product(x, weights.transpose(&[1, 0])).biased(op.optional(5)))
}

/// The `k` inputs in an order that puts each in the block that `groups` names, if there is one.
fn order_by_block(groups: &Tensor, k: usize, block: usize) -> Option<Vec<i64>> {
    let is_plain = **groups.shape() == [k] && !groups.layout().is_broadcast();
    let groups = is_plain.then(|| groups.to_vec::<i64>())?;
    let (mut order, mut taken) = (vec![0; k], vec![0; k.div_ceil(block)]);
    for (input, group) in (0..).zip(groups) {
        let group = usize::try_from(group).ok()?;
        let taken = taken.get_mut(group).filter(|taken| **taken < block)?;
        *order.get_mut(group * block + *taken)? = input;
        *taken += 1;
    }
    Some(order)
}

/// `packed` rows, with the integers of each in this `order`.
fn reordered(packed: &Tensor, bits: usize, order: &[i64]) -> Option<Tensor> {
    let from = Some(packed).filter(|tensor| !tensor.layout().is_broadcast())?.to_dense().ok()?;
    let length = from.bytes().len() / from.shape()[0];
    if order.is_sorted() || order.len() * bits > length * 8 {
        return Some(from);
    }
    let (mut bytes, mask) = (zeroed_bytes(from.bytes().len()).ok()?, u8::MAX >> (8 - bits));
    for (to, from) in bytes.chunks_mut(length).zip(from.bytes().chunks(length)) {
        for (at, &source) in order.iter().enumerate() {
            let (at, source) = (at * bits, source as usize * bits);
            to[at / 8] |= (from[source / 8] >> (source % 8) & mask) << (at % 8);
        }
    }
    Tensor::from_bytes(DType::U8, from.shape(), Bytes::new(bytes)).ok()
}

/// Its blocks run through all the rows of the weights, and a byte's high half comes first.
pub fn matmul_bnb4(op: Op) -> Result<Var> {
    let (k, n, block) = (op.positive("K")?, op.positive("N")?, op.positive("block_size")?);
    let (x, packed, scale) = (op.floats(0)?, packed_input(&op, 1)?.reshape([-1]), op.floats(2)?);
    let kind = op.required("quant_type", Op::maybe_int)?;
    let Some(codebook) = CODEBOOKS.get(size(kind)) else {
        bail!(InvalidModel, "`quant_type` must be 0 or 1, not {kind}");
    };
    let (count, scale) = (k.saturating_mul(n), scale.reshape([-1]));
    let constant = Quantization { scale, zero_point: None }.constant(|parameters| {
        let swapped = rewritten(packed, 1, &|byte, _| byte.rotate_left(4))?;
        let sizes = if k % block == 0 { [n, k] } else { [1, count] }.map(size);
        let fits = swapped.layout().count() == size(count).div_ceil(2);
        QuantizedTensor::packed(&swapped, 4, &sizes, &[1, size(block)], parameters)
            .filter(|_| fits)?
            .with_codebook(codebook)
    });
    let levels = op.builder.constant(Tensor::new(&[codebook.len()], codebook)?);
    let weights = constant.unwrap_or_else(|| {
        let halves = [packed.binary(Binary::ShiftRight, 4), packed & 15];
        let codes = op.builder.concat(&halves.map(|half| half.unsqueeze([1])), 1).reshape([-1]);
        let codes = codes.slice(0, [0], [count]).cast(DType::I64);
        levels.gather(codes, 0) * scale.cast(DType::F32).gather(codes.dim(0).iota() / block, 0)
    });
    // Only training reads the weights untransposed.
    op.flag("training_mode", false)?;
    let order = if op.flag("transB", true)? { [1, 0] } else { [0, 1] };
    Ok(product(x, weights.reshape([n, k]).transpose(&order)))
}

pub fn gather_block_quantized<'g>(op: Op<'g>) -> Result<Var<'g>> {
    let is_small = |dtype| matches!(dtype, DType::U8 | DType::U4 | DType::I4);
    let (data, scale) = (op.typed(0, "u8, u4 or i4", is_small)?, op.floats(2)?);
    let (rank, block, bits) =
        (data.known_rank()?, op.int("block_size", 128)?, bits(&op, "bits", 4)?);
    ensure!(block > 0, InvalidModel, "attribute `block_size` must be positive, not {block}");
    let axis = resolve_axis(op.int("quantize_axis", 1)?, rank)?;
    let table = if data.dtype() == DType::U8 {
        ensure!(axis + 1 == rank, Unsupported, "bytes must be quantised along their last axis");
        let zero_point = match op.optional(3) {
            Some(_) => unpacked(packed_input(&op, 3)?, bits).slice(-1, [0], scale.dim(-1)),
            None => op.builder.scalar(DType::U8, 1 << (bits - 1)),
        };
        let quantization = Quantization { scale, zero_point: Some(zero_point) };
        let constant = quantization.constant(|parameters| {
            let (packed, mut blocks) = (data.constant()?, vec![1; rank]);
            let mut sizes = packed.shape().to_vec();
            (sizes[axis], blocks[axis]) = (sizes[axis].checked_mul(8 / bits)?, size(block));
            QuantizedTensor::packed(&packed, bits, &sizes, &blocks, parameters)
        });
        constant
            .unwrap_or_else(|| dequantized_blocks(unpacked(data, bits), quantization, -1, block))
    } else {
        let quantization = Quantization { scale, zero_point: op.optional(3) };
        dequantized_blocks(data, quantization, axis as i64, block)
    };
    Ok(table.gather(op.indices(1)?, op.int("gather_axis", 0)?).cast(scale.dtype()))
}
