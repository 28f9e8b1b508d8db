//! Every operator, and the function that lowers it.

use alloc::{vec, vec::Vec};

use super::{
    item::Item,
    microsoft::{
        experts, fused, gated, grouped_query, image, low_bit, nchwc, packed, position, quantized,
        transformer,
    },
    *,
};
use crate::{
    Result,
    graph::Var,
    onnx::Node,
    primitive::{Binary, CellKind, Distribution, Indexing, ReduceOp, Unary},
};

/// The newest version of the default domain that is known.
pub const NEWEST_OPSET: i64 = 27;

/// The newest version that is known of a `domain` in which Pumice has operators. Most have had only
/// their first.
pub(super) fn newest_opset(domain: &str) -> i64 {
    match domain {
        "" | NHWC => NEWEST_OPSET,
        ML => 5,
        _ => 1,
    }
}

/// An operator that can be lowered.
#[derive(Debug)]
pub struct Operator {
    /// The default domain is `""`.
    pub domain: &'static str,
    /// The name within the domain.
    pub name: &'static str,
    lowering: Lowering,
}

#[derive(Debug)]
enum Lowering {
    One(fn(Op) -> Result<Var>),
    /// May leave off the last outputs, if they are not wanted.
    Many(fn(Op) -> Result<Vec<Var>>),
    /// Takes and gives sequences and optionals as well as tensors.
    Item(fn(Op) -> Result<Item>),
    Items(fn(Op) -> Result<Vec<Item>>),
}

const fn one(name: &'static str, lower: fn(Op) -> Result<Var>) -> Operator {
    Operator { domain: "", name, lowering: Lowering::One(lower) }
}

const fn many(name: &'static str, lower: fn(Op) -> Result<Vec<Var>>) -> Operator {
    Operator { domain: "", name, lowering: Lowering::Many(lower) }
}

const fn item(name: &'static str, lower: fn(Op) -> Result<Item>) -> Operator {
    Operator { domain: "", name, lowering: Lowering::Item(lower) }
}

const fn items(name: &'static str, lower: fn(Op) -> Result<Vec<Item>>) -> Operator {
    Operator { domain: "", name, lowering: Lowering::Items(lower) }
}

const ML: &str = "ai.onnx.ml";
const MICROSOFT: &str = "com.microsoft";
const NHWC: &str = "com.ms.internal.nhwc";

impl Operator {
    const fn in_domain(self, domain: &'static str) -> Self {
        Self { domain, ..self }
    }

    /// Every operator that is built in.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        OPERATORS.iter().chain(CLASSICAL_OPERATORS)
    }

    pub(super) fn find(node: &Node) -> Option<&'static Self> {
        Self::all().find(|known| known.name == node.op_type && known.domain == node.domain)
    }

    pub(super) fn lower<'g>(&self, op: Op<'g>) -> Result<Vec<Item<'g>>> {
        self.lower_as_it_is(op.clone()).or_else(|error| match ranks::unranked_input(&op) {
            Some(x) => ranks::for_any_rank(&op, x, &|op| self.lower(op))?.ok_or(error),
            None => Err(error),
        })
    }

    fn lower_as_it_is<'g>(&self, op: Op<'g>) -> Result<Vec<Item<'g>>> {
        #[cfg(feature = "classical")]
        if let Some(results) = classical::with_strings(&op, &|op| self.lower_as_it_is(op))? {
            return Ok(results);
        }
        if let Lowering::One(_) | Lowering::Many(_) = self.lowering {
            op.inputs.iter().flatten().try_for_each(|input| input.tensor().map(drop))?;
        }
        match self.lowering {
            Lowering::One(lower) => Ok(vec![Item::Tensor(lower(op)?)]),
            Lowering::Many(lower) => Ok(lower(op)?.into_iter().map(Item::Tensor).collect()),
            Lowering::Item(lower) => Ok(vec![lower(op)?]),
            Lowering::Items(lower) => lower(op),
        }
    }
}

/// All operators, by family.
static OPERATORS: &[Operator] = &[
    // Arithmetic and logic
    one("Abs", |op| math::unary(op, Unary::Abs)),
    one("Acos", |op| math::unary(op, Unary::Acos)),
    one("Acosh", |op| math::unary(op, Unary::Acosh)),
    one("Asin", |op| math::unary(op, Unary::Asin)),
    one("Asinh", |op| math::unary(op, Unary::Asinh)),
    one("Atan", |op| math::unary(op, Unary::Atan)),
    one("Atanh", |op| math::unary(op, Unary::Atanh)),
    one("Ceil", |op| math::unary(op, Unary::Ceil)),
    one("Cos", |op| math::unary(op, Unary::Cos)),
    one("Cosh", |op| math::unary(op, Unary::Cosh)),
    one("Erf", |op| math::unary(op, Unary::Erf)),
    one("Exp", |op| math::unary(op, Unary::Exp)),
    one("Floor", |op| math::unary(op, Unary::Floor)),
    one("Log", |op| math::unary(op, Unary::Log)),
    one("Neg", |op| math::unary(op, Unary::Neg)),
    one("Not", |op| math::unary(op, Unary::Not)),
    one("Round", |op| math::unary(op, Unary::Round)),
    one("Sigmoid", |op| math::unary(op, Unary::Sigmoid)),
    one("Sign", |op| math::unary(op, Unary::Sign)),
    one("Sin", |op| math::unary(op, Unary::Sin)),
    one("Sinh", |op| math::unary(op, Unary::Sinh)),
    one("Sqrt", |op| math::unary(op, Unary::Sqrt)),
    one("Tan", |op| math::unary(op, Unary::Tan)),
    one("Tanh", |op| math::unary(op, Unary::Tanh)),
    one("Add", |op| math::binary(op, Binary::Add)),
    one("Sub", |op| math::binary(op, Binary::Sub)),
    one("Mul", |op| math::binary(op, Binary::Mul)),
    one("Div", |op| math::binary(op, Binary::Div)),
    one("Equal", |op| math::binary(op, Binary::Equal)),
    one("Less", |op| math::binary(op, Binary::Less)),
    one("LessOrEqual", |op| math::binary(op, Binary::LessOrEqual)),
    one("Greater", |op| math::mirrored(op, Binary::Less)),
    one("GreaterOrEqual", |op| math::mirrored(op, Binary::LessOrEqual)),
    one("And", |op| math::bitwise(op, Binary::And)),
    one("Or", |op| math::bitwise(op, Binary::Or)),
    one("Xor", |op| math::bitwise(op, Binary::Xor)),
    one("BitwiseAnd", |op| math::bitwise(op, Binary::And)),
    one("BitwiseOr", |op| math::bitwise(op, Binary::Or)),
    one("BitwiseXor", |op| math::bitwise(op, Binary::Xor)),
    one("BitwiseNot", |op| math::unary(op, Unary::Not)),
    one("Max", |op| math::fold(op, Binary::Max)),
    one("Min", |op| math::fold(op, Binary::Min)),
    one("Sum", |op| math::fold(op, Binary::Add)),
    one("BitShift", math::bit_shift),
    one("Clip", math::clip),
    one("IsInf", math::is_inf),
    one("IsNaN", math::is_nan),
    one("Mean", math::mean),
    one("Mod", math::modulo),
    one("Pow", math::pow),
    one("Reciprocal", |op| Ok(1.0 / op.floats(0)?)),
    one("Where", math::select),
    // Activations
    one("Celu", activation::celu),
    one("Elu", activation::elu),
    one("Gelu", activation::gelu),
    one("HardSigmoid", activation::hard_sigmoid),
    one("HardSwish", |op| activation::plain(op, activation::hard_swish)),
    one("Hardmax", activation::hardmax),
    one("LeakyRelu", activation::leaky_relu),
    one("Mish", |op| activation::plain(op, activation::mish)),
    one("PRelu", activation::prelu),
    one("Relu", activation::relu),
    one("Selu", activation::selu),
    one("Shrink", activation::shrink),
    one("Softplus", |op| activation::plain(op, activation::softplus)),
    one("Softsign", |op| activation::plain(op, activation::softsign)),
    one("ThresholdedRelu", activation::thresholded_relu),
    one("LogSoftmax", |op| activation::softmax(op, true)),
    one("Softmax", |op| activation::softmax(op, false)),
    one("Swish", |op| activation::swish(op, 1.0)),
    // Types and new tensors
    one("BitCast", cast::bit_cast),
    one("Cast", cast::cast),
    one("CastLike", cast::cast_like),
    one("Constant", generate::constant),
    one("ConstantOfShape", generate::constant_of_shape),
    one("Range", generate::range),
    one("EyeLike", generate::eye_like),
    // Shapes
    one("Concat", shape::concat),
    one("Expand", shape::expand),
    one("Flatten", shape::flatten),
    item("Identity", |op| op.item(0)),
    one("Reshape", shape::reshape),
    one("Shape", shape::shape),
    one("Size", shape::size),
    one("Transpose", shape::transpose),
    one("Unsqueeze", shape::unsqueeze),
    many("Split", shape::split),
    one("Squeeze", shape::squeeze),
    one("Tile", shape::tile),
    one("Col2Im", blocks::col2im),
    one("DepthToSpace", blocks::depth_to_space),
    one("SpaceToDepth", blocks::space_to_depth),
    one("CenterCropPad", padding::center_crop_pad),
    one("Pad", padding::pad),
    // Indexing
    one("Gather", indexing::gather),
    one("GatherElements", indexing::gather_elements),
    one("GatherND", indexing::gather_nd),
    one("Slice", indexing::slice),
    one("OneHot", indexing::one_hot),
    one("ReverseSequence", indexing::reverse_sequence),
    one("Scatter", indexing::scatter_elements),
    one("ScatterElements", indexing::scatter_elements),
    one("ScatterND", |op| indexing::scatter(op, Indexing::Coordinates(0))),
    one("TensorScatter", indexing::tensor_scatter),
    one("Trilu", indexing::trilu),
    // Reductions
    one("ArgMax", |op| reduction::arg_extreme(op, |last| ReduceOp::ArgMax { last })),
    one("ArgMin", |op| reduction::arg_extreme(op, |last| ReduceOp::ArgMin { last })),
    one("ReduceMax", |op| reduction::reduce(op, ReduceOp::Max)),
    one("ReduceMean", |op| reduction::reduce(op, ReduceOp::Mean)),
    one("ReduceMin", |op| reduction::reduce(op, ReduceOp::Min)),
    one("ReduceProd", |op| reduction::reduce(op, ReduceOp::Product)),
    one("ReduceSum", |op| reduction::reduce(op, ReduceOp::Sum)),
    one("ReduceL1", |op| reduction::sum_between(op, |x| x.unary(Unary::Abs), None)),
    one("ReduceL2", |op| reduction::sum_between(op, |x| x * x, Some(Unary::Sqrt))),
    one("ReduceLogSum", |op| reduction::sum_between(op, |x| x, Some(Unary::Log))),
    one("ReduceLogSumExp", reduction::log_sum_exp),
    one("ReduceSumSquare", |op| reduction::sum_between(op, |x| x * x, None)),
    // Products
    one("Conv", convolution::conv),
    one("ConvTranspose", convolution::conv_transpose),
    one("Gemm", linear::gemm),
    one("MatMul", linear::matmul),
    // Quantisation
    one("DequantizeLinear", quantization::dequantize_linear),
    many("DynamicQuantizeLinear", quantization::dynamic_quantize_linear),
    one("QuantizeLinear", quantization::quantize_linear),
    one("ConvInteger", integer_products::conv_integer),
    one("MatMulInteger", integer_products::matmul_integer),
    one("QLinearConv", integer_products::qlinear_conv),
    one("QLinearMatMul", integer_products::qlinear_matmul),
    // Losses
    many("Dropout", loss::dropout),
    one("NegativeLogLikelihoodLoss", loss::negative_log_likelihood),
    many("SoftmaxCrossEntropyLoss", loss::softmax_cross_entropy),
    // Pooling
    one("AveragePool", pooling::average_pool),
    many("MaxPool", pooling::max_pool),
    one("GlobalAveragePool", pooling::global_average_pool),
    one("GlobalMaxPool", pooling::global_max_pool),
    one("GlobalLpPool", pooling::global_lp_pool),
    one("LpPool", pooling::lp_pool),
    one("MaxUnpool", pooling::max_unpool),
    // Attention
    many("Attention", attention::attention),
    one("FlexAttention", attention::flex_attention).in_domain("ai.onnx.preview"),
    one("RotaryEmbedding", attention::rotary_embedding),
    many("CausalConvWithState", state_space::causal_conv_with_state),
    many("LinearAttention", state_space::linear_attention),
    // Normalisation
    many("BatchNormalization", normalization::batch),
    many("LayerNormalization", normalization::layer),
    one("GroupNormalization", normalization::group),
    one("InstanceNormalization", normalization::instance),
    one("LpNormalization", normalization::lp),
    one("LRN", normalization::local_response),
    one("MeanVarianceNormalization", normalization::mean_variance),
    many("RMSNormalization", normalization::root_mean_square),
    many("SimplifiedLayerNormalization", normalization::root_mean_square),
    // Running totals and determinants
    one("CumProd", |op| reduction::prefix_sum(op, Binary::Mul)),
    one("CumSum", |op| reduction::prefix_sum(op, Binary::Add)),
    one("Det", linear::determinant),
    // Resampling
    one("AffineGrid", resampling::affine_grid),
    one("DeformConv", resampling::deform_conv),
    one("GridSample", resampling::grid_sample),
    one("MaxRoiPool", resampling::max_roi_pool),
    one("Resize", resampling::resize),
    one("RoiAlign", resampling::roi_align),
    one("Upsample", resampling::upsample),
    // Selection by value
    one("Compress", selection::compress),
    one("NonMaxSuppression", selection::non_max_suppression),
    one("NonZero", selection::non_zero),
    many("TopK", selection::top_k),
    many("Unique", selection::unique),
    // Signals
    one("BlackmanWindow", |op| signal::window(op, &[0.42, -0.5, 0.08])),
    one("DFT", signal::dft),
    one("HammingWindow", |op| signal::window(op, &[25.0 / 46.0, -21.0 / 46.0])),
    one("HannWindow", |op| signal::window(op, &[0.5, -0.5])),
    one("MelWeightMatrix", signal::mel_weight_matrix),
    one("STFT", signal::stft),
    // Random numbers
    one("Bernoulli", random::bernoulli),
    one("Multinomial", random::multinomial),
    one("RandomNormal", |op| random::random(op, Distribution::Normal)),
    one("RandomNormalLike", |op| random::random(op, Distribution::Normal)),
    one("RandomUniform", |op| random::random(op, Distribution::Uniform)),
    one("RandomUniformLike", |op| random::random(op, Distribution::Uniform)),
    // Recurrent layers
    many("GRU", |op| recurrent::layer(op, CellKind::Gru)),
    many("LSTM", |op| recurrent::layer(op, CellKind::Lstm)),
    many("RNN", |op| recurrent::layer(op, CellKind::Rnn)),
    // Control flow
    items("If", control::branch),
    items("Loop", control::repeat),
    many("Scan", control::scan),
    // Sequences and optionals
    item("ConcatFromSequence", container::concat),
    item("Optional", container::optional),
    // ONNX leaves the content of an empty optional undefined.
    item("OptionalGetElement", |op| Ok(op.item(0)?.content())),
    item("OptionalHasElement", container::has_element),
    item("SequenceAt", container::at),
    item("SequenceConstruct", container::construct),
    item("SequenceEmpty", container::empty),
    item("SequenceErase", container::erase),
    item("SequenceInsert", container::insert),
    item("SequenceLength", container::length),
    items("SequenceMap", container::map),
    item("SplitToSequence", container::split),
    one("Einsum", einsum::einsum),
    // Withdrawn from the standard
    one("Affine", legacy::affine),
    one("Crop", legacy::crop),
    one("ImageScaler", legacy::image_scaler),
    one("ParametricSoftplus", |op| legacy::stretched(op, activation::softplus)),
    one("ScaledTanh", |op| legacy::stretched(op, |x| x.unary(Unary::Tanh))),
    one("DynamicSlice", indexing::slice),
    one("Scale", |op| Ok(op.floats(0)?.scaled(op.float("scale", 1.0)?))),
    // What ONNX Runtime's optimiser writes for one kind of processor
    item("MemcpyFromHost", |op| op.item(0)),
    item("MemcpyToHost", |op| op.item(0)),
    one("ReorderInput", nchwc::reorder_input).in_domain(nchwc::DOMAIN),
    one("ReorderOutput", nchwc::reorder_output).in_domain(nchwc::DOMAIN),
    one("Conv", nchwc::conv).in_domain(nchwc::DOMAIN),
    one("Upsample", nchwc::upsample).in_domain(nchwc::DOMAIN),
    one("AveragePool", pooling::average_pool).in_domain(nchwc::DOMAIN),
    one("GlobalAveragePool", pooling::global_average_pool).in_domain(nchwc::DOMAIN),
    one("GlobalMaxPool", pooling::global_max_pool).in_domain(nchwc::DOMAIN),
    many("MaxPool", pooling::max_pool).in_domain(nchwc::DOMAIN),
    one("Conv", |op| image::nhwc(op, fused::conv)).in_domain(NHWC),
    one("ConvTranspose", |op| image::nhwc(op, convolution::conv_transpose)).in_domain(NHWC),
    one("AveragePool", |op| image::nhwc(op, pooling::average_pool)).in_domain(NHWC),
    one("MaxPool", |op| image::nhwc(op, |op| Ok(pooling::max_pool(op)?[0]))).in_domain(NHWC),
    one("GlobalAveragePool", |op| image::nhwc(op, pooling::global_average_pool)).in_domain(NHWC),
    one("GlobalMaxPool", |op| image::nhwc(op, pooling::global_max_pool)).in_domain(NHWC),
    one("BatchNormalization", |op| image::nhwc(op, |op| Ok(normalization::batch(op)?[0])))
        .in_domain(NHWC),
    one("InstanceNormalization", |op| image::nhwc(op, normalization::instance)).in_domain(NHWC),
    one("LRN", |op| image::nhwc(op, normalization::local_response)).in_domain(NHWC),
    one("DepthToSpace", |op| image::nhwc(op, blocks::depth_to_space)).in_domain(NHWC),
    one("SpaceToDepth", |op| image::nhwc(op, blocks::space_to_depth)).in_domain(NHWC),
    one("GridSample", |op| image::nhwc(op, resampling::grid_sample)).in_domain(NHWC),
    // What its converters write where ONNX had no operator
    one("CropAndResize", image::crop_and_resize).in_domain(MICROSOFT),
    one("ExpandDims", |op| Ok(op.input(0)?.unsqueeze(op.list(1)?))).in_domain(MICROSOFT),
    one("GatherND", indexing::gather_nd).in_domain(MICROSOFT),
    one("Inverse", linear::inverse).in_domain(MICROSOFT),
    one("Pad", padding::pad).in_domain(MICROSOFT),
    one("Range", generate::range).in_domain(MICROSOFT),
    many("CausalConvWithState", state_space::causal_conv_with_state).in_domain(MICROSOFT),
    many("LinearAttention", state_space::linear_attention).in_domain(MICROSOFT),
    // What onnxruntime-genai's builder writes besides
    one("GatedAdd", gated::add).in_domain(MICROSOFT),
    one("GatedRMSNorm", gated::rms_norm).in_domain(MICROSOFT),
    many("LinearAttentionGate", gated::linear_attention_gate).in_domain(MICROSOFT),
    one("MoE", experts::mixture).in_domain(MICROSOFT),
    one("MRotaryEmbedding", position::multimodal_rotary_embedding).in_domain(MICROSOFT),
    one("QMoE", experts::quantized_mixture).in_domain(MICROSOFT),
    // What its optimiser and quantiser write
    one("BiasAdd", image::bias_add).in_domain(MICROSOFT),
    one("BiasSplitGelu", image::bias_split_gelu).in_domain(MICROSOFT),
    many("GroupNorm", image::group_norm).in_domain(MICROSOFT),
    many("SkipGroupNorm", image::group_norm).in_domain(MICROSOFT),
    one("NhwcConv", image::nhwc_conv).in_domain(MICROSOFT),
    one("NhwcFusedConv", image::nhwc_fused_conv).in_domain(MICROSOFT),
    one("PackedAttention", packed::attention).in_domain(MICROSOFT),
    one("PackedMultiHeadAttention", packed::multi_head_attention).in_domain(MICROSOFT),
    many("RemovePadding", packed::remove_padding).in_domain(MICROSOFT),
    one("RestorePadding", packed::restore_padding).in_domain(MICROSOFT),
    one("GatedRelativePositionBias", position::gated_relative_bias).in_domain(MICROSOFT),
    many("GemmaRotaryEmbedding", position::gemma_rotary_embedding).in_domain(MICROSOFT),
    one("RelativePositionBias", position::relative_bias).in_domain(MICROSOFT),
    many("BiasDropout", fused::bias_dropout).in_domain(MICROSOFT),
    one("BiasSoftmax", fused::bias_softmax).in_domain(MICROSOFT),
    one("FusedMatMulActivation", |op| fused::activated_product(op, fused::matmul))
        .in_domain(MICROSOFT),
    one("GemmFastGelu", fused::gemm_fast_gelu).in_domain(MICROSOFT),
    one("TransposeMatMul", fused::matmul).in_domain(MICROSOFT),
    one("BiasGelu", |op| fused::biased_gelu(op, activation::exact_gelu)).in_domain(MICROSOFT),
    one("FastGelu", |op| fused::biased_gelu(op, activation::tanh_gelu)).in_domain(MICROSOFT),
    one("FusedConv", fused::conv).in_domain(MICROSOFT),
    one("FusedGemm", |op| fused::activated_product(op, linear::gemm)).in_domain(MICROSOFT),
    one("FusedMatMul", fused::matmul).in_domain(MICROSOFT),
    one("Gelu", |op| fused::biased_gelu(op, activation::exact_gelu)).in_domain(MICROSOFT),
    one("GridSample", resampling::grid_sample).in_domain(MICROSOFT),
    one("Trilu", indexing::trilu).in_domain(MICROSOFT),
    one("QuickGelu", |op| activation::swish(op, 1.702)).in_domain(MICROSOFT),
    many("Attention", transformer::attention).in_domain(MICROSOFT),
    many("EmbedLayerNormalization", transformer::embed_layer_normalization).in_domain(MICROSOFT),
    many("GroupQueryAttention", grouped_query::group_query_attention).in_domain(MICROSOFT),
    many("MultiHeadAttention", transformer::multi_head_attention).in_domain(MICROSOFT),
    many("QAttention", transformer::quantized_attention).in_domain(MICROSOFT),
    one("RotaryEmbedding", position::rotary_embedding).in_domain(MICROSOFT),
    many("SkipLayerNormalization", |op| transformer::skip_layer_normalization(op, true))
        .in_domain(MICROSOFT),
    many("SkipSimplifiedLayerNormalization", |op| transformer::skip_layer_normalization(op, false))
        .in_domain(MICROSOFT),
    one("DequantizeLinear", quantization::dequantize_linear).in_domain(MICROSOFT),
    one("QuantizeLinear", quantization::quantize_linear).in_domain(MICROSOFT),
    many("DynamicQuantizeLSTM", |op| recurrent::layer(op, CellKind::Lstm)).in_domain(MICROSOFT),
    one("DynamicQuantizeMatMul", quantized::dynamic_quantize_matmul).in_domain(MICROSOFT),
    one("MatMulIntegerToFloat", quantized::matmul_integer_to_float).in_domain(MICROSOFT),
    one("GatherBlockQuantized", low_bit::gather_block_quantized).in_domain(MICROSOFT),
    one("MatMulBnb4", low_bit::matmul_bnb4).in_domain(MICROSOFT),
    one("MatMulInteger16", quantized::matmul_integer_16).in_domain(MICROSOFT),
    one("MatMulNBits", low_bit::matmul_n_bits).in_domain(MICROSOFT),
    one("NhwcMaxPool", quantized::nhwc_max_pool).in_domain(MICROSOFT),
    many("QEmbedLayerNormalization", quantized::embed_layer_normalization).in_domain(MICROSOFT),
    one("QLinearConv", integer_products::qlinear_conv).in_domain(MICROSOFT),
    one("QGemm", quantized::gemm).in_domain(MICROSOFT),
    one("QLinearAveragePool", quantized::average_pool).in_domain(MICROSOFT),
    one("QLinearConcat", quantized::concat).in_domain(MICROSOFT),
    one("QLinearGlobalAveragePool", quantized::global_average_pool).in_domain(MICROSOFT),
    one("QLinearLeakyRelu", quantized::leaky_relu).in_domain(MICROSOFT),
    one("QLinearSigmoid", quantized::sigmoid).in_domain(MICROSOFT),
    one("QLinearSoftmax", quantized::softmax).in_domain(MICROSOFT),
    one("QLinearWhere", quantized::select).in_domain(MICROSOFT),
    one("QLinearAdd", |op| quantized::binary(op, Binary::Add)).in_domain(MICROSOFT),
    one("QLinearMul", |op| quantized::binary(op, Binary::Mul)).in_domain(MICROSOFT),
];

#[cfg(not(feature = "classical"))]
static CLASSICAL_OPERATORS: &[Operator] = &[];

#[cfg(feature = "classical")]
static CLASSICAL_OPERATORS: &[Operator] = {
    use classical::{encoders, features, linear, svm, text, trees};
    &[
        // Text
        item("RegexFullMatch", text::regex_full_match),
        item("StringConcat", text::concat),
        item("StringNormalizer", text::normalizer),
        items("StringSplit", text::split),
        item("TfIdfVectorizer", text::tf_idf_vectorizer),
        item("MurmurHash3", text::murmur_hash).in_domain(MICROSOFT),
        item("Tokenizer", text::tokenizer).in_domain(MICROSOFT),
        // Features
        one("ArrayFeatureExtractor", features::array_feature_extractor).in_domain(ML),
        one("Binarizer", features::binarizer).in_domain(ML),
        one("FeatureVectorizer", features::feature_vectorizer).in_domain(ML),
        one("Imputer", features::imputer).in_domain(ML),
        one("Normalizer", features::normalizer).in_domain(ML),
        one("Scaler", features::scaler).in_domain(ML),
        item("CastMap", encoders::cast_map).in_domain(ML),
        item("CategoryMapper", encoders::category_mapper).in_domain(ML),
        item("DictVectorizer", encoders::dict_vectorizer).in_domain(ML),
        item("LabelEncoder", encoders::label_encoder).in_domain(ML),
        item("OneHotEncoder", encoders::one_hot_encoder).in_domain(ML),
        item("ZipMap", encoders::zip_map).in_domain(ML),
        // Models
        items("LinearClassifier", linear::classifier).in_domain(ML),
        one("LinearRegressor", linear::regressor).in_domain(ML),
        items("SVMClassifier", svm::classifier).in_domain(ML),
        one("SVMRegressor", svm::regressor).in_domain(ML),
        one("CDist", svm::distances).in_domain(MICROSOFT),
        one("TreeEnsemble", trees::ensemble).in_domain(ML),
        items("TreeEnsembleClassifier", trees::classifier).in_domain(ML),
        one("TreeEnsembleRegressor", trees::regressor).in_domain(ML),
    ]
};
