//! Convolution over one or two spatial axes, with constant weights and NHWC output.
//!
//! Weights are packed once, in the one form that the GEMM driver and every other algorithm for them
//! read, so the choice can wait for the sizes and costs no memory.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Access, Kernel, Launch, Layouts, Step},
    memory::Arena,
    primitive::{AxisWindow, Conv, Padding},
    tensor::{DType, Layout, Order, Shape, Tensor},
};

use super::{depthwise, exact, problem::Problem, transposed, winograd};
use crate::device::cpu::{
    elementwise::{BoundEpilogue, Channels, Epilogue, Stores},
    gemm::{ASource, BLayout, BSource, Driver, Gemm, Origin, Weights, WindowRows},
    image::{Image, plane_windows},
    machine::Machine,
};

/// How filters are arranged as a B.
#[derive(Clone, Copy, PartialEq)]
enum Arrangement {
    /// For each group, a row for each tap and input channel, and a column for each output channel.
    Dense,
    /// One input and one output channel in each group: a row for each tap, a column for each group.
    Depthwise,
    /// See [`transposed`].
    Transposed,
}

#[derive(Clone)]
struct Convolution {
    machine: Machine,
    attributes: Conv,
    arrangement: Arrangement,
    weights: Arc<Weights>,
    weights_shape: Shape,
    epilogue: Arc<Epilogue>,
}

/// Whether a group has so few output channels that most lanes of a vector across them would idle, or a
/// lone signal has filters so short that only writing the output counts.
pub fn is_ill_suited(gemm: &Gemm, step: &Step, conv: &Conv) -> bool {
    let Some([first, second, taps @ ..]) = step.inputs[1].constant().map(|it| &it.shape()[..])
    else {
        return false;
    };
    let channels = match conv.transposed {
        Some(_) => conv.window.strides.iter().fold(*second, |all, &it| all.saturating_mul(it)),
        // The depthwise kernel has its vectors across the groups.
        None if gemm.is_f32() && (*first, *second) == (conv.groups, 1) => conv.groups,
        None => first / conv.groups,
    };
    channels <= 4
        || matches!((conv.groups, second, taps), (1, 1, [..16])) && conv.transposed.is_none()
}

/// `None` if it does not serve the step.
pub fn prepare(
    machine: &Machine,
    arena: &Arc<Arena>,
    step: &Step,
    conv: &Conv,
    gemm: Arc<Gemm>,
) -> Result<Option<Arc<dyn Kernel>>> {
    let spatial = conv.window.strides.len();
    // The GEMM driver alone takes any types.
    let is_f32 = gemm.is_f32() && step.outputs[0].dtype == DType::F32;
    let fits = |(tensor, layout): &(Tensor, &Layout)| {
        let shape = &layout.shape;
        matches!(spatial, 1 | 2)
            && shape.len() == spatial + 2
            && shape.count() > 0
            && shape[0].is_multiple_of(conv.groups)
            && gemm.takes(shape.count() / shape[0])
            // Only `exact` keeps padding away from weights that are not finite, and it reads `f32`.
            && (is_f32 || tensor.is_finite())
    };
    let Some((tensor, layout)) = step.inputs[1].stored().filter(fits) else { return Ok(None) };
    let shape = layout.shape.clone();
    let is_depthwise = shape[0] == conv.groups && shape[1] == 1 && conv.groups > 1;
    let (arrangement, count) = match conv.transposed {
        Some(_) if !is_f32 || !transposed::is_supported(conv, &shape) => return Ok(None),
        Some(_) => (Arrangement::Transposed, shape[1] * conv.groups),
        None if is_depthwise && is_f32 => (Arrangement::Depthwise, shape[0]),
        None => (Arrangement::Dense, shape[0]),
    };
    let gemm = gemm.for_few_filters(count / conv.groups).map_or(gemm, Arc::new);
    let channels = gemm.folds_affine().then_some(Channels { count, inner_axes: spatial });
    let (epilogue, affine) = Epilogue::new(step, gemm.types.c, channels);
    let tensor = &tensor.to_dense_until(step.interrupt)?;
    let origin = Origin { machine, arena, step, tensor, method: "filters" };
    let filters = BLayout::filters(gemm.types.b.size(), shape[1], shape[2..].iter().product());
    let groups = if arrangement == Arrangement::Depthwise { 1 } else { conv.groups };
    let weights = Arc::new(match arrangement {
        Arrangement::Transposed => transposed::pack(gemm, origin, conv, &affine)?,
        _ => Weights::pack(gemm, origin, &filters, [groups, count / groups], &affine)?,
    });
    let (machine, attributes, weights_shape) = (machine.clone(), conv.clone(), shape);
    let epilogue = Arc::new(epilogue);
    let kernel = Convolution { machine, attributes, arrangement, weights, weights_shape, epilogue };
    Ok(Some(Arc::new(kernel)))
}

impl Kernel for Convolution {
    fn access(&self, operand: usize) -> Access {
        match operand {
            0 => Access::Unaligned,
            1 => Access::Packed,
            _ => self.epilogue.access(operand),
        }
    }

    /// A few channels of `f32` can be gathered patch by patch, but otherwise one transpose is quicker.
    fn required_order(&self, operand: usize, layout: &Layout) -> Option<Order> {
        let gathers = || {
            let has_few = layout.shape[1] <= 4 && layout.dtype.size() == size_of::<f32>();
            has_few && self.arrangement != Arrangement::Depthwise
        };
        let is_awkward = operand == 0 && !gathers() && !Image::new(layout).is_channels_last();
        is_awkward.then(|| Order::channels_last(layout.rank()))
    }

    fn output_order(&self, _: &[Layout], rank: usize) -> Order {
        Order::channels_last(rank)
    }

    fn can_write(&self, layout: &Layout) -> bool {
        BoundEpilogue::can_write(layout, 1)
    }

    fn with_padding(&self, padding: Padding) -> Option<Arc<dyn Kernel>> {
        let mut padded = self.clone();
        padded.attributes.window.padding = padding;
        Some(Arc::new(padded))
    }

    fn plan(self: Arc<Self>, layouts: &Layouts) -> Result<Box<dyn Launch>> {
        let (input, output) = (&layouts.operands[0], &layouts.outputs[0]);
        let order = Order::channels_last(output.rank());
        let bind = |stores| BoundEpilogue::new(&self.epilogue, layouts, &order, stores);
        let axes = self.attributes.axes(&input.shape, &self.weights_shape, &output.shape);
        let (machine, weights) = (self.machine.clone(), self.weights.clone());
        let problem =
            Problem { machine, weights, input: Image::new(input), windows: plane_windows(&axes) };
        match self.arrangement {
            Arrangement::Dense => {}
            Arrangement::Depthwise => return Ok(depthwise::plan(problem, bind(Stores::FUSED))),
            Arrangement::Transposed => {
                return Ok(transposed::plan(problem, bind(Stores::IN_OUTPUT | Stores::CLAMP)));
            }
        }
        let may_transform = !layouts.lean && output.dtype == DType::F32;
        if let Some(winograd) = winograd::choose(&problem).filter(|_| may_transform) {
            return Ok(winograd.plan(problem, bind(Stores::FUSED)));
        }
        let gemm = self.weights.gemm.clone();
        let name = match problem.windows.iter().all(|window| window.kernel == 1) {
            _ if !gemm.is_f32() => gemm.profile_names[1],
            true => "conv-pointwise",
            false => "conv-direct",
        };
        // Padding would make NaN of a weight that is not finite.
        if !self.weights.are_finite() && !problem.windows.iter().all(AxisWindow::stays_inside) {
            return Ok(exact::plan(name, problem, bind(Stores::FUSED)));
        }
        let Problem { machine, weights, input, windows } = problem.with_lines_joined();
        let epilogue = bind(gemm.stores());
        let rows = WindowRows::new(&machine, &weights, input, windows, epilogue.revisits());
        let sources = (ASource::Windows(rows), BSource::Packed(weights));
        Ok(Driver::plan(name, &machine, gemm, sources, epilogue))
    }
}
