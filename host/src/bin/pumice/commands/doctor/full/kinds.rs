//! A small model for each kind of kernel, and the types that it is tried in.
//!
//! Sizes are odd, so that tiles and vectors end part way. A test fails if some kernel's source is
//! reached by none of these.

use pumice::{
    DType::{self, *},
    Result, Tensor,
};
use pumice_core::onnx::dtype_code;

use super::builder::{ModelBuilder, Name};

/// Adds one type's part of a model, and gives its outputs.
type Build = fn(&mut ModelBuilder) -> Result<Vec<Name>>;

pub struct Kind {
    pub name: &'static str,
    pub types: &'static [DType],
    pub build: Build,
    pub uses_matrix_unit: bool,
    /// The `frame_format` of its input, if that comes from a camera.
    pub frame_format: Option<&'static str>,
}

const fn kind(name: &'static str, types: &'static [DType], build: Build) -> Kind {
    Kind { name, types, build, uses_matrix_unit: true, frame_format: None }
}

const fn plain(name: &'static str, types: &'static [DType], build: Build) -> Kind {
    Kind { uses_matrix_unit: false, ..kind(name, types, build) }
}

macro_rules! attributes {
    ($($name:ident = $value:expr),*) => { vec![$((stringify!($name), $value.into())),*] };
}

const FLOATS: &[DType] = &[F32, F16, BF16, F64];
const NUMBERS: &[DType] = &[F32, F16, BF16, F64, I32, I64];
const BYTES: &[DType] = &[I8, U8];
/// Kernels that only move elements come in one variant for each width.
const WIDTHS: &[DType] = &[U8, I16, F32, I64];
const EVERY_TYPE: &[DType] = &[
    F64, F32, F16, BF16, F8E4M3, F8E4M3Uz, F8E5M2, F8E5M2Uz, F4E2M1, I64, I32, I16, I8, I4, I2,
    U64, U32, U16, U8, U4, U2, Bool,
];

pub const ALL: &[Kind] = &[
    kind("conversions", EVERY_TYPE, conversions),
    kind("arithmetic", &[F32, F16, F64, I8, U8, I32, I64, U64], arithmetic),
    kind("functions", &[F32, F64], functions),
    kind("products with weights", NUMBERS, layers),
    kind("products of computed operands", NUMBERS, products),
    kind("products of bytes", BYTES, byte_products),
    kind("convolutions", FLOATS, convolutions),
    kind("convolutions of bytes", BYTES, byte_convolutions),
    kind("other convolutions", &[F32, F16], other_convolutions),
    kind("attention", FLOATS, attention),
    plain("plain products", &[F16, BF16], layers),
    plain("plain products of bytes", BYTES, byte_products),
    plain("plain attention", &[F16], attention),
    kind("4-bit weights", &[F32, F16], block_weights),
    kind("KV caches", &[F32, F16], cached_attention),
    kind("experts", &[F32], experts),
    kind("softmax and normalisation", &[F32, F16, F64], normalisations),
    kind("reductions and prefix sums", &[F32, F64, I32, I64], reductions),
    kind("pools", &[F32, F64], pools),
    kind("transposition and padding", WIDTHS, rearrangements),
    kind("gathers and scatters", WIDTHS, indexing),
    kind("resampling", &[F32], resampling),
    kind("Fourier transforms", &[F32, F64], transforms),
    kind("determinants", &[F32, F64], determinants),
    kind("recurrent layers", &[F32], recurrence),
    kind("selection", &[F32, I64], selection),
    kind("non-maximum suppression", &[F32], suppression),
    kind("ranges and random numbers", &[F32], generated),
    Kind { frame_format: Some("nv12_bt709"), ..kind("camera frames", &[F32], frame) },
];

fn conversions(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (dtype, own) = (b.dtype, b.input(&[3, 37]));
    b.dtype = F32;
    let float = b.input(&[3, 37]);
    // A negative number has no unsigned counterpart, and two signed bits hold no more than 1.
    let size = b.node("Abs", &[float], vec![]);
    let fitting = if dtype == I2 { b.node("Neg", &[size], vec![]) } else { size };
    let mut cast = |x, to| b.node("Cast", &[x], attributes!(to = i64::from(dtype_code(to))));
    Ok(vec![cast(own, F64), cast(fitting, dtype)])
}

fn arithmetic(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, row, column) = (b.input(&[5, 37]), b.input(&[37]), b.input(&[5, 1]));
    let (sum, product) = (b.node("Add", &[x, row], vec![]), b.node("Mul", &[x, column], vec![]));
    let is_less = b.node("Less", &[x, row], vec![]);
    let chosen = b.node("Where", &[is_less, sum, product], vec![]);
    Ok(vec![b.node("Max", &[chosen, column], vec![])])
}

fn functions(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let x = b.input(&[5, 37]);
    let positive = b.node("Exp", &[x], vec![]);
    let mut terms =
        vec![b.node("Pow", &[positive, x], vec![]), b.node("Div", &[x, positive], vec![])];
    terms.extend(["Log", "Sqrt"].map(|function| b.node(function, &[positive], vec![])));
    let others = ["Erf", "Tanh", "Sigmoid", "Sin", "Cos", "Atan", "Round", "Floor"];
    terms.extend(others.map(|function| b.node(function, &[x], vec![])));
    Ok(vec![b.node("Sum", &terms, vec![])])
}

/// A layer with an epilogue, and one row whose K is long enough to be split.
fn layers(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let operands = [b.input(&[2, 35, 80]), b.weights(&[80, 70])?];
    let (sums, bias) = (b.node("MatMul", &operands, vec![]), b.weights(&[70])?);
    let row = [b.input(&[1, 2000]), b.weights(&[2000, 24])?];
    Ok(vec![b.node("Add", &[sums, bias], vec![]), b.node("MatMul", &row, vec![])])
}

fn products(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let operands = [b.input(&[2, 33, 48]), b.input(&[2, 48, 35])];
    Ok(vec![b.node("MatMul", &operands, vec![])])
}

/// By weights of the same type, by signed ones, and by a computed operand.
fn byte_products(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, same) = (b.input(&[37, 80]), b.weights(&[80, 35])?);
    b.dtype = I8;
    let rights = [same, b.weights(&[80, 35])?, b.input(&[80, 35])];
    Ok(rights.map(|right| b.node("MatMulInteger", &[x, right], vec![])).into())
}

fn convolutions(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let x = b.input(&[1, 16, 9, 11]);
    let [dense, bias, each] = [&[24, 16, 3, 3][..], &[24], &[16, 1, 3, 3]].map(|it| b.weights(it));
    let sums = b.node("Conv", &[x, dense?, bias?], attributes!(pads = [1; 4], strides = [2, 1]));
    let depthwise = b.node("Conv", &[x, each?], attributes!(pads = [1; 4], group = 16));
    Ok(vec![b.node("Relu", &[sums], vec![]), depthwise])
}

fn byte_convolutions(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let x = b.input(&[1, 16, 9, 11]);
    b.dtype = I8;
    let (dense, each) = (b.weights(&[24, 16, 3, 3])?, b.weights(&[16, 1, 3, 3])?);
    Ok(vec![
        b.node("ConvInteger", &[x, dense], attributes!(pads = [1; 4])),
        b.node("ConvInteger", &[x, each], attributes!(group = 16)),
    ])
}

/// A stem of three channels, transposed ones, and one of three axes with computed weights.
fn other_convolutions(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let stem = [b.input(&[1, 3, 13, 15]), b.weights(&[18, 3, 5, 5])?];
    let x = b.input(&[1, 16, 5, 6]);
    let (dense, each) = (b.weights(&[16, 17, 3, 3])?, b.weights(&[16, 1, 3, 3])?);
    let volume = [b.input(&[1, 4, 4, 5, 3]), b.input(&[17, 4, 2, 3, 3])];
    Ok(vec![
        b.node("Conv", &stem, attributes!(pads = [2; 4], strides = [2, 2])),
        b.node("ConvTranspose", &[x, dense], attributes!(strides = [2, 2], dilations = [1, 2])),
        b.node("ConvTranspose", &[x, each], attributes!(strides = [2, 2], group = 16)),
        b.node("Conv", &volume, vec![]),
    ])
}

/// Many queries under a mask, causal ones, and one alone.
fn attention(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let [many, one, keys, values] = [37, 1, 70, 70].map(|length| b.input(&[1, 2, length, 32]));
    let mask = b.input(&[37, 70]);
    Ok(vec![
        b.node("Attention", &[many, keys, values, mask], vec![]),
        b.node("Attention", &[many, keys, values], attributes!(is_causal = 1)),
        b.node("Attention", &[one, keys, values], vec![]),
    ])
}

/// One row and many by the same weights, and rows of those as a table.
fn block_weights(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (rows, scales) = ([b.input(&[1, 96]), b.input(&[37, 96])], b.weights(&[70, 3])?);
    let indices = b.fixed_input(Tensor::new(&[3], &[69_i64, 0, 17])?);
    b.dtype = U8;
    let (matrix, table) = (b.weights(&[70, 3, 16])?, b.weights(&[70, 48])?);
    let sizes = || attributes!(K = 96, N = 70, bits = 4, block_size = 32);
    let [[one], [many]] = rows.map(|x| b.contributed("MatMulNBits", &[x, matrix, scales], sizes()));
    let [picked] = b.contributed(
        "GatherBlockQuantized",
        &[table, indices, scales],
        attributes!(block_size = 32),
    );
    Ok(vec![one, many, picked])
}

/// A token after 150, in a cache with room to spare.
fn cached_attention(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, [keys, values]) =
        (b.input(&[1, 1, 5 * 32]), [(); 2].map(|()| b.input(&[1, 1, 170, 32])));
    let last = b.fixed_input(Tensor::new(&[1], &[150_i32])?);
    let total = b.fixed_input(Tensor::new(&[], &[151_i32])?);
    let (inputs, heads) =
        ([x, "", "", keys, values, last, total], attributes!(num_heads = 3, kv_num_heads = 1));
    Ok(b.contributed::<3>("GroupQueryAttention", &inputs, heads).into())
}

fn experts(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, scores) = (b.input(&[3, 40]), b.input(&[3, 5]));
    let inputs = [x, scores, b.weights(&[5, 21, 40])?, "", b.weights(&[5, 40, 21])?];
    Ok(b.contributed::<1>("MoE", &inputs, attributes!(k = 2)).into())
}

fn normalisations(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, scale, bias) = (b.input(&[3, 5, 300]), b.weights(&[300])?, b.weights(&[300])?);
    Ok(vec![
        b.node("Softmax", &[x], vec![]),
        b.node("LogSoftmax", &[x], attributes!(axis = 1)),
        b.node("LayerNormalization", &[x, scale, bias], vec![]),
    ])
}

fn reductions(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, middle, last) = (b.input(&[3, 5, 300]), b.integers(&[1])?, b.integers(&[2])?);
    Ok(vec![
        b.node("ReduceSum", &[x, last], vec![]),
        b.node("ReduceMax", &[x, middle], vec![]),
        b.node("ArgMin", &[x], attributes!(axis = 2)),
        b.node("CumSum", &[x, last], vec![]),
    ])
}

fn pools(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let x = b.input(&[1, 6, 9, 11]);
    let window = || attributes!(kernel_shape = [3, 3], strides = [2, 2], pads = [1; 4]);
    Ok(["MaxPool", "AveragePool"].map(|pool| b.node(pool, &[x], window())).into())
}

fn rearrangements(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, pads) = (b.input(&[2, 67, 45]), b.integers(&[0, 2, 1, 0, 1, 3])?);
    Ok(vec![
        b.node("Transpose", &[x], attributes!(perm = [0, 2, 1])),
        b.node("Pad", &[x, pads], attributes!(mode = "reflect")),
    ])
}

fn indexing(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, updates) = (b.input(&[9, 37]), b.input(&[3, 37]));
    let distinct = b.fixed_input(Tensor::new(&[3, 1], &[7_i64, 0, -5])?);
    let repeated = b.fixed_input(Tensor::new(&[3, 1], &[2_i64, 5, 2])?);
    Ok(vec![
        b.node("Gather", &[x, distinct], vec![]),
        b.node("ScatterND", &[x, distinct, updates], vec![]),
        b.node("ScatterND", &[x, repeated, updates], attributes!(reduction = "max")),
    ])
}

fn resampling(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, grid) = (b.input(&[1, 5, 9, 11]), b.input(&[1, 6, 7, 2]));
    let sizes = b.integers(&[1, 5, 20, 17])?;
    let regions = b.fixed_input(Tensor::new(&[2, 4], &[0.5_f32, 1., 8., 7., 2., 3., 10., 6.5])?);
    let images = b.fixed_input(Tensor::new(&[2], &[0_i64; 2])?);
    Ok(vec![
        b.node("Resize", &[x, "", "", sizes], attributes!(mode = "linear")),
        b.node("GridSample", &[x, grid], vec![]),
        b.node("RoiAlign", &[x, regions, images], attributes!(output_height = 3, output_width = 2)),
    ])
}

/// A length of small factors, and a prime one.
fn transforms(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let signals = [b.input(&[3, 400, 1]), b.input(&[2, 67, 2])];
    Ok(signals.map(|signal| b.node("DFT", &[signal], vec![])).into())
}

fn determinants(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let matrices = b.input(&[3, 13, 13]);
    Ok(vec![b.node("Det", &[matrices], vec![])])
}

/// Long enough to run as a loop. Small weights keep rounding errors from growing with each step.
fn recurrence(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, eighth) = (b.input(&[35, 2, 8]), b.constant(Tensor::new(&[], &[0.125_f32])?));
    let weights = [b.weights(&[1, 32, 8])?, b.weights(&[1, 32, 8])?];
    let [of_input, of_state] = weights.map(|it| b.node("Mul", &[it, eighth], vec![]));
    Ok(vec![b.node("LSTM", &[x, of_input, of_state], attributes!(hidden_size = 8))])
}

fn selection(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (x, count) = (b.input(&[3, 700]), b.integers(&[11])?);
    let [values, indices] = b.node_giving("TopK", &[x, count], vec![]);
    Ok(vec![values, indices, b.node("NonZero", &[x], vec![])])
}

fn suppression(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let (boxes, scores, most) = (b.input(&[1, 90, 4]), b.input(&[1, 2, 90]), b.integers(&[20])?);
    let overlap = b.constant(Tensor::new(&[1], &[0.317_f32])?);
    Ok(vec![b.node("NonMaxSuppression", &[boxes, scores, most, overlap], vec![])])
}

fn generated(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let [start, step] = [0_i64, 1].map(|number| Tensor::new(&[], &[number]));
    let range =
        [b.constant(start?), b.fixed_input(Tensor::new(&[], &[700_i64])?), b.constant(step?)];
    let range = b.node("Range", &range, vec![]);
    // Seeded numbers of a size that is known at load would be drawn then.
    let like = b.node("Cast", &[range], attributes!(to = i64::from(dtype_code(F32))));
    let random = ["RandomUniformLike", "RandomNormalLike"];
    let mut outputs = random.map(|it| b.node(it, &[like], attributes!(seed = 7.0))).to_vec();
    outputs.push(range);
    Ok(outputs)
}

fn frame(b: &mut ModelBuilder) -> Result<Vec<Name>> {
    let image = b.camera_input([13, 17], [30, 40])?;
    Ok(vec![b.node("Neg", &[image], vec![])])
}
