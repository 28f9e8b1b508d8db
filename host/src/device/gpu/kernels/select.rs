//! From a primitive to the file that prepares it.

use pumice_core::{
    Result,
    device::{Capabilities, Step},
    primitive::Primitive,
    tensor::DType,
};

use super::{
    GpuKernel, KernelBuilder, append, attention, depthwise, determinant, fourier, frame, gemm,
    generated, grouped, indexed, lines, map, pad, pool, quantized, recurrent, resampling,
    selection,
};

/// What these kernels let a GPU do.
pub const CAPABILITIES: Capabilities = Capabilities::HALF_VALUES
    .union(Capabilities::FASTER_IN_HALF)
    .union(Capabilities::QUANTIZED_WEIGHTS)
    .union(Capabilities::RECURRENT_LAYERS);

/// `None` leaves the step to the CPU.
pub fn prepare(builder: &mut KernelBuilder, step: &Step) -> Result<Option<GpuKernel>> {
    match step.primitive {
        _ if !types_are_known(step) => Ok(None),
        _ if has_quantized_weights(step) => quantized::prepare(builder, step),
        Primitive::MatMul => gemm::matmul(builder, step).map(Some),
        Primitive::Conv(conv) => match depthwise::prepare(builder, step, conv)? {
            None => gemm::convolution(builder, step, conv),
            depthwise => Ok(depthwise),
        },
        _ => Ok(without_weights(builder, step)),
    }
}

/// Such a step has one way to be done: no tuner and no vendor's library takes it.
pub fn has_quantized_weights(step: &Step) -> bool {
    step.inputs.iter().any(|input| input.quantized().is_some())
}

/// These upload nothing, and so cannot fail.
fn without_weights(builder: &mut KernelBuilder, step: &Step) -> Option<GpuKernel> {
    Some(match *step.primitive {
        Primitive::Copy => map::copy(builder, step.inputs[0].dtype),
        Primitive::Map(ref expr) => map::map(builder, step, expr),
        Primitive::Iota => generated::iota(builder),
        Primitive::Random(distribution) => generated::random(builder, distribution),
        Primitive::Pool(ref pool) => pool::prepare(builder, step, pool.clone())?,
        Primitive::Reduce { op, .. } => lines::reduce(builder, step, op),
        Primitive::Normalize { axis, epsilon, center } => {
            lines::normalize(builder, step, axis, epsilon, center)?
        }
        Primitive::Softmax { axis, log } => lines::softmax(builder, step, axis, log)?,
        Primitive::Attention(attributes) => attention::prepare(builder, step, attributes)?,
        Primitive::Frame(attributes) => frame::prepare(builder, attributes),
        Primitive::Pad(mode) => pad::prepare(builder, step, mode),
        Primitive::Gather(indexing) => indexed::gather(builder, step, indexing),
        Primitive::Scatter { indexing, combine } => {
            indexed::scatter(builder, step, indexing, combine)
        }
        Primitive::Append => append::prepare(builder, step),
        Primitive::GroupedMatMul { groups } => grouped::prepare(builder, step, groups)?,
        Primitive::Recurrent(layer) => recurrent::prepare(builder, step, layer)?,
        Primitive::Resize(ref resize) => resampling::resize(builder, step, resize.clone())?,
        Primitive::GridSample(sample) => resampling::grid_sample(builder, step, sample)?,
        Primitive::RegionPool(pool) => resampling::region_pool(builder, step, pool)?,
        Primitive::PrefixSum { op, exclusive, reverse } => {
            lines::prefix_sum(builder, step, op, exclusive, reverse)
        }
        Primitive::TopK { axis, largest } => selection::top_k(builder, step, axis, largest),
        Primitive::NonZero => selection::non_zero(builder),
        Primitive::Nms => selection::nms(builder),
        Primitive::Fourier => fourier::prepare(builder, step)?,
        Primitive::Determinant => determinant::prepare(builder, step)?,
        _ => return None,
    })
}

/// What a matrix unit would multiply for `step`, if the step is of a kind that uses one.
pub fn multiplied_types(step: &Step) -> Option<[DType; 2]> {
    match step.primitive {
        Primitive::MatMul | Primitive::Conv(_) => Some(gemm::multiplied_types(step)),
        Primitive::Attention(_) => Some([step.inputs[0].dtype; 2]),
        _ => None,
    }
}

/// Whether `types.h` has every type that the step mentions.
fn types_are_known(step: &Step) -> bool {
    let map = if let Primitive::Map(expr) = step.primitive { Some(expr) } else { None };
    let terms = map.into_iter().chain(step.epilogue).flat_map(|expr| expr.terms());
    let values = step.inputs.iter().chain(step.outputs).map(|fact| fact.dtype);
    terms.map(|term| term.0).chain(values).all(|dtype| dtype != DType::F8E8M0)
}
