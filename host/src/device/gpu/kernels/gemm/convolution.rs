//! Convolutions of any rank, as implicit GEMMs, whose im2col matrix is never stored.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Layouts, Step},
    memory::Allocation,
    primitive::{AxisWindow, Conv},
    tensor::{Layout, Order, PerAxis, Tensor, for_each_index},
};

use super::{
    Gemm, GemmBatch, GemmKernel, GemmSpec, Packer, RightOperand, USUAL_ROWS, USUAL_SIZE, Unpacked,
    likely_rows,
};
use crate::device::gpu::{
    kernels::{
        GpuKernel, KernelBuilder, OutputGaps, channels_last, has_runs_along,
        pool::reach,
        weights::{Picked, pitch},
    },
    launch::{Definition, Series, Template, Walk},
    tiles::GemmSize,
};

/// Phases reach about a dilation past the output, so a larger one could waste more than they save.
const MAX_PHASED_DILATION: usize = 16;

/// `Sliding` in `left_operand.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sliding {
    Forward,
    Phased,
    Spread,
}

impl Sliding {
    fn of(step: &Step, conv: &Conv) -> Self {
        // Phases must waste few multiplications on taps that do not exist.
        let suits_phases = |(axis, (&stride, &dilation)): (usize, (&usize, &usize))| {
            let taps = step.inputs[1].size(axis as i64 + 2).unwrap_or(1);
            dilation <= MAX_PHASED_DILATION && period(stride, dilation) <= taps.saturating_mul(2)
        };
        let mut axes = conv.window.strides.iter().zip(&conv.window.dilations).enumerate();
        match conv.transposed {
            None => Self::Forward,
            Some(_) if axes.all(suits_phases) => Self::Phased,
            Some(_) => Self::Spread,
        }
    }
}

/// How many taps apart those are that reach the same outputs of a transposed convolution.
fn period(stride: usize, dilation: usize) -> usize {
    let (mut common, mut rest) = (stride, dilation);
    while rest > 0 {
        (common, rest) = (rest, common % rest);
    }
    stride / common
}

/// How a convolution's weights become matrices: one for each group, and each phase that has taps.
struct WeightMatrices {
    /// The rows of a matrix run over the input channels of a group and over these taps.
    channels: usize,
    taps: PerAxis<usize>,
    columns: usize,
    /// The phases along each axis, and how many of those have taps.
    phases: PerAxis<usize>,
    periods: PerAxis<usize>,
}

impl WeightMatrices {
    fn new(conv: &Conv, sliding: Sliding, weights: &[usize]) -> Self {
        let (shared, own) = (weights[0] / conv.groups, weights[1]);
        let (channels, columns) =
            if sliding == Sliding::Forward { (own, shared) } else { (shared, own) };
        let phases_of = |&stride: &usize| if sliding == Sliding::Phased { stride } else { 1 };
        let phases: PerAxis<_> = conv.window.strides.iter().map(phases_of).collect();
        let periods = phases.iter().zip(&conv.window.dilations);
        let periods: PerAxis<_> = periods.map(|(&phases, &apart)| period(phases, apart)).collect();
        let taps = weights[2..].iter().zip(&periods).map(|(taps, &period)| taps.div_ceil(period));
        Self { channels, taps: taps.collect(), columns, phases, periods }
    }

    /// Sizes that a model only declares may come to more than can be counted.
    fn k(&self) -> usize {
        let k = self.taps.iter().copied().fold(self.channels, usize::saturating_mul);
        k.min(isize::MAX as usize)
    }

    fn phase_count(&self) -> usize {
        self.phases.iter().copied().fold(1, usize::saturating_mul)
    }

    /// Packs `[phase][group][k][n]`, with each K padded to whole slabs.
    fn pack(
        &self,
        builder: &mut KernelBuilder,
        conv: &Conv,
        source: &Tensor,
        Arrangement { slab, channels_innermost, .. }: Arrangement,
    ) -> Result<Allocation> {
        let (layout, channels) = (source.layout(), self.channels);
        let [channel_axis, column_axis] = channel_axes(conv);
        let mut rows = Vec::new();
        for_each_index(&self.periods, |phase| {
            let mut taps = Vec::new();
            for_each_index(&self.taps, |tap| {
                let mut axes = (0..tap.len()).map(|i| (i + 2, tap[i] * self.periods[i] + phase[i]));
                taps.push(axes.try_fold(0, |distance, (axis, at)| {
                    (at < layout.shape[axis]).then(|| distance + at as isize * layout.strides[axis])
                }));
            });
            for group in 0..conv.groups {
                let start = layout.position(&[group * (layout.shape[0] / conv.groups)]);
                rows.extend((0..self.k()).map(|row| {
                    let (channel, tap) = if channels_innermost {
                        (row % channels, row / channels)
                    } else {
                        (row / taps.len(), row % taps.len())
                    };
                    let distance = channel as isize * layout.strides[channel_axis] + taps[tap]?;
                    Some(start.wrapping_add_signed(distance))
                }));
                rows.resize(rows.len().next_multiple_of(slab), None);
            }
        });
        let column_stride = layout.strides[column_axis];
        Picked { source, rows: &rows, columns: self.columns, column_stride, slab }.upload(builder)
    }

    /// What the [`Packer`] makes the same matrices from, if the weights are computed.
    fn unpacked(&self, conv: &Conv, weights: &Layout, arrangement: Arrangement) -> Unpacked {
        let ([channel_axis, column_axis], tap_axes) = (channel_axes(conv), arrangement.tap_axes);
        let by = |axis: usize, count: usize| {
            let taps = (2..2 + tap_axes).map(move |other| if other == axis { count } else { 0 });
            let offset = weights.strides[axis].saturating_mul(count as isize);
            [offset].into_iter().chain(taps.map(|taps| taps as isize))
        };
        let [mut matrices, mut taps, mut channels] = [(); 3].map(|()| Walk::new(1 + tap_axes));
        for (index, &period) in self.periods.iter().enumerate() {
            matrices.push(period, by(index + 2, 1));
            taps.push(self.taps[index], by(index + 2, period));
        }
        matrices.push(conv.groups, by(0, weights.shape[0] / conv.groups));
        channels.push(self.channels, by(channel_axis, 1));
        let (mut rows, inner) =
            if arrangement.channels_innermost { (taps, channels) } else { (channels, taps) };
        rows.extend(inner);
        let kernel = weights.shape[2..][..tap_axes].iter().copied().collect();
        Unpacked { matrices, rows, columns: self.columns, column_axis, kernel }
    }
}

/// The weights' axes along the input's channels and along the output's.
fn channel_axes(conv: &Conv) -> [usize; 2] {
    if conv.transposed.is_some() { [0, 1] } else { [1, 0] }
}

/// How a step's weights are packed.
#[derive(Clone, Copy)]
struct Arrangement {
    slab: usize,
    /// The order along K.
    channels_innermost: bool,
    /// The axes along which a phase may lack the last tap.
    tap_axes: usize,
    is_constant: bool,
}

/// The weights, if they are a constant that is packed. Any that do not fit `conv` are left for
/// planning to report.
pub(super) fn weights<'a>(step: &Step<'a>, conv: &Conv) -> Option<&'a Tensor> {
    step.inputs[1].constant().filter(|weights| {
        let shape = weights.shape();
        shape.len() == conv.window.strides.len() + 2
            && shape[0].is_multiple_of(conv.groups)
            && shape.count() > 0
    })
}

pub fn convolution(
    builder: &mut KernelBuilder,
    step: &Step,
    conv: &Conv,
) -> Result<Option<GpuKernel>> {
    let rank = conv.window.strides.len();
    if !(1..=3).contains(&rank) {
        return Ok(None);
    }
    let weights = weights(step, conv);
    // The zeros around and between the inputs would make NaN of such a weight where it has no reach.
    if conv.transposed.is_some() && weights.is_some_and(|weights| !weights.is_finite()) {
        return Ok(None);
    }
    let sliding = Sliding::of(step, conv);
    let guess =
        |axis| step.inputs[1].size(axis as i64).unwrap_or(if axis < 2 { USUAL_SIZE } else { 1 });
    let matrices =
        WeightMatrices::new(conv, sliding, &(0..rank + 2).map(guess).collect::<PerAxis<_>>());
    let (phases, columns, k) = (matrices.phase_count(), matrices.columns, matrices.k());
    let packs_weights = weights.is_some();
    let pixels = match step.outputs[0].dims.as_deref() {
        Some([images, _, spatial @ ..]) => likely_rows(spatial.iter().chain([images]).copied()),
        _ => USUAL_ROWS.into(),
    };
    let batch = phases.saturating_mul(conv.groups);
    let sizes = |pixels: usize| GemmSize { batch, m: pixels.div_ceil(phases), n: columns, k };
    let likely: Vec<_> = pixels.into_iter().map(sizes).collect();

    let kernel = GemmKernel::new(builder, step, packs_weights, &likely);
    let knows_channels = step.inputs[1].size(channel_axes(conv)[0] as i64).is_some();
    let left_run = if knows_channels { kernel.left_run(matrices.channels) } else { 1 };
    let channels_innermost = left_run > 1;
    let tap_axes = if sliding == Sliding::Phased { rank } else { 0 };
    let arrangement = Arrangement {
        slab: kernel.slab(),
        channels_innermost,
        tap_axes,
        is_constant: packs_weights,
    };
    let right = match weights {
        Some(weights) => RightOperand::Weights(
            kernel.packed(builder, |builder| matrices.pack(builder, conv, weights, arrangement))?,
        ),
        None => RightOperand::Computed(Packer::new(builder, step, kernel, tap_axes)),
    };
    let value = match sliding {
        Sliding::Forward => "Forward",
        Sliding::Phased => "Phased",
        Sliding::Spread => "Spread",
    };
    let parameters = [
        Definition::Number("RANK", rank),
        Definition::Choice { name: "SLIDING", among: "Sliding", value },
        Definition::Flag("CHANNELS_INNERMOST", channels_innermost),
    ];
    let spec = GemmSpec {
        left_shape: Template("Im2col", parameters.into()),
        kernel,
        left_run,
        right,
        likely,
    };
    let (gemm, conv) = (Gemm::new(builder, step, spec), conv.clone());
    let required_order = move |operand, layout: &Layout| {
        let fits = operand != 0 || has_runs_along(layout, 1, left_run);
        (!fits).then(|| Order::channels_last(layout.rank()))
    };
    Ok(Some(GpuKernel {
        packed_operand: packs_weights.then_some(1),
        required_order: Arc::new(required_order),
        output_order: channels_last,
        output_gaps: OutputGaps::Any,
        ..GpuKernel::new(move |layouts| plan(&gemm, &conv, sliding, arrangement, layouts))
    }))
}

/// One of the `axes` of `Im2col` in `left_operand.h`.
struct Slide {
    windows: usize,
    window_stride: isize,
    dilation: isize,
    padding: isize,
    crop: isize,
}

impl Slide {
    fn new(sliding: Sliding, axis: &AxisWindow) -> Self {
        let (stride, dilation, padding) =
            (axis.stride as isize, axis.dilation as isize, axis.pad_before);
        let windows = axis.output;
        match sliding {
            Sliding::Forward => Self { windows, window_stride: stride, dilation, padding, crop: 0 },
            Sliding::Spread => {
                Self { windows, window_stride: 1, dilation: -dilation, padding: -padding, crop: 0 }
            }
            Sliding::Phased => {
                let period = period(axis.stride, axis.dilation) as isize;
                let common = stride / period;
                // The first window is that of the phase whose outputs lie furthest on.
                let furthest = (period - 1) * dilation + common - 1;
                let first = -(furthest - padding).div_euclid(stride);
                let crop = padding - first * stride;
                let windows = (axis.output + crop as usize).div_ceil(axis.stride);
                let dilation = -dilation / common;
                Self { windows, window_stride: 1, dilation, padding: -first, crop }
            }
        }
    }
}

/// A convolution with real sizes.
struct Im2col {
    axes: PerAxis<AxisWindow>,
    slides: PerAxis<Slide>,
    matrices: WeightMatrices,
    sizes: GemmSize,
}

impl Im2col {
    fn new(conv: &Conv, sliding: Sliding, layouts: &Layouts) -> Self {
        let [input, weights] = [0, 1].map(|operand| &layouts.operands[operand].shape);
        let axes = conv.axes(input, weights, &layouts.outputs[0].shape);
        let slides: PerAxis<_> = axes.iter().map(|axis| Slide::new(sliding, axis)).collect();
        let matrices = WeightMatrices::new(conv, sliding, weights);
        let sizes = GemmSize {
            batch: matrices.phase_count() * conv.groups,
            m: slides.iter().fold(input[0], |rows, slide| rows * slide.windows),
            n: matrices.columns,
            k: matrices.k(),
        };
        Self { axes, slides, matrices, sizes }
    }
}

/// The products that `step` comes to on these `layouts`.
pub(super) fn sizes(step: &Step, conv: &Conv, layouts: &Layouts) -> GemmSize {
    Im2col::new(conv, Sliding::of(step, conv), layouts).sizes
}

fn plan(
    gemm: &Gemm,
    conv: &Conv,
    sliding: Sliding,
    arrangement: Arrangement,
    layouts: &Layouts,
) -> Result<Series> {
    let Im2col { axes, slides, matrices, sizes } = Im2col::new(conv, sliding, layouts);
    let (input, groups, GemmSize { k, n, .. }) = (&layouts.operands[0], conv.groups, sizes);
    let matrix_stride = (k.next_multiple_of(arrangement.slab) * pitch(n)) as isize;

    // Along each axis, the phases that have no taps follow those that have.
    let mut batch = Walk::new(4);
    for (index, (&phases, &period)) in matrices.phases.iter().zip(&matrices.periods).enumerate() {
        let inner = |counts: &[usize]| counts[index + 1..].iter().product::<usize>() as isize;
        let weights_stride = inner(&matrices.periods) * groups as isize * matrix_stride;
        batch.push(phases / period, [0, 0, period as isize * inner(&matrices.phases), 0]);
        batch.push(period, [0, weights_stride, inner(&matrices.phases), 0]);
    }
    let group_stride = matrices.channels as isize * input.strides[1];
    batch.push(groups, [group_stride, matrix_stride, 0, n as isize]);
    let unpacked = (!arrangement.is_constant)
        .then(|| matrices.unpacked(conv, &layouts.operands[1], arrangement));
    let right_strides = [pitch(n) as isize, 1];
    let gemms = GemmBatch { sizes, column_axis: 1, right_strides, batch, unpacked };
    gemm.plan(layouts, &gemms, |arguments| {
        arguments.strides(input, [0, 1]).divisor(matrices.channels);
        for (index, (axis, slide)) in axes.iter().zip(&slides).enumerate().rev() {
            arguments.divisors([slide.windows, matrices.taps[index]]).bound(reach(axis));
            arguments.int(axis.input).stride(input, index + 2);
            arguments.ints([slide.window_stride, slide.dilation, slide.padding]);
            arguments.divisor(axis.stride).ints([axis.kernel, axis.output]).int(slide.crop);
            arguments.divisor(matrices.periods[index]).int(axis.dilation);
        }
    })
}
