//! A constant B, packed once.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use pumice_core::{Interrupt, Result, error, memory::Buffer, tensor::DType};

use super::{
    finite::are_finite,
    halves::narrow,
    lookahead::Upcoming,
    macrokernel::{Gemm, PanelSizes, Panels},
    microkernel::{Features, Start},
    microkernels::block_format::BlockFormat,
    operands::{BLayout, BMatrix},
    packed::{Origin, Packed},
};
use crate::device::cpu::{
    blocks::shifted,
    elementwise::Affine,
    job::{Divisible, Memory},
    span::{Grid, Span, SpanMut},
};

/// Constant matrices of one size, a B for each group, with any bias for each column.
pub struct Weights {
    pub gemm: Arc<Gemm>,
    /// The panels of each group, the biases, and then what [`Self::are_finite`] gives.
    memory: Packed,
    group_bytes: usize,
    sizes: PanelSizes,
    has_bias: bool,
    pub groups: usize,
    pub k: usize,
    /// The columns of each group.
    pub n: usize,
}

impl Weights {
    /// Packs `n` columns of `layout` for each of `groups`. `affine` is empty, or has an entry for each.
    pub fn pack(
        gemm: Arc<Gemm>,
        origin: Origin,
        layout: &BLayout,
        sizes: [usize; 2],
        affine: &Affine,
    ) -> Result<Self> {
        let quantized = BlockFormat::for_step(gemm.unit, origin.step);
        let pack = |b: &BMatrix, panel: SpanMut<u8>| match &quantized {
            Some((format, tensor)) => format.pack(tensor, b, panel),
            None if origin.tensor.dtype() == gemm.types.b => gemm.microkernel.pack_b(b, panel),
            None => pack_narrowed(&gemm, b, panel),
        };
        Self::pack_with(gemm.clone(), origin, layout, sizes, affine, &pack)
    }

    /// As [`Self::pack`], where `pack` fills each panel in the microkernel's place.
    pub fn pack_with(
        gemm: Arc<Gemm>,
        origin: Origin,
        layout: &BLayout,
        [groups, n]: [usize; 2],
        affine: &Affine,
        pack: &(dyn Fn(&BMatrix, SpanMut<u8>) + Sync),
    ) -> Result<Self> {
        let (k, unit, nr, interrupt) = (layout.k(), gemm.unit, gemm.nr, origin.step.interrupt);
        let (group_bytes, per_group) = (gemm.packed_bytes(k, n), n.div_ceil(nr));
        let tail_bytes = (affine.bias.len() + 1) * size_of::<f32>();
        let bytes =
            (group_bytes.checked_mul(groups).and_then(|all| all.checked_add(tail_bytes)))
                .ok_or_else(|| error!(OutOfMemory, "packed weights are too large to address"))?;

        let is_finite = AtomicBool::new(true);
        let pack_panels = |memory: &Memory, panels: Range<usize>, interrupt: &Interrupt| {
            for number in interrupt.each(panels, k * nr) {
                let (group, first) = (number / per_group, number % per_group * nr);
                let columns = shifted(&(first..n.min(first + nr)), group * n);
                let start = group * group_bytes + gemm.packed_bytes(k, first);
                let panel = memory.output.part(start, gemm.packed_bytes(k, columns.len()));
                let (elements, scales) = (memory.operands[0], affine.scale.get(columns.clone()));
                let used = gemm.microkernel.panel_bytes(k, columns.len());
                panel.skip(used).fill(0);
                let scales = scales.unwrap_or_default();
                pack(&BMatrix { unit, elements, layout, columns, scales, interrupt }, panel);
                if gemm.is_f32() && !are_finite(unit, panel.read_only().cast()) {
                    is_finite.store(false, Relaxed);
                }
            }
        };
        let fill = |buffer: Buffer| {
            let (panels, tail) = Span::<u8, _>::of_mut_buffer(buffer).split(bytes - tail_bytes);
            let memory = Memory::between(Span::of_slice(origin.tensor.bytes()), panels);
            let all = Divisible { count: groups * per_group, grain: 1, cycles: 2 * bytes };
            // SAFETY: each part has panels of its own.
            unsafe { memory.share(origin.machine, all, interrupt, &pack_panels) };
            let (biases, flag) = tail.cast().split(affine.bias.len());
            biases.copy_from(Span::of_slice(&affine.bias));
            flag.set(0, is_finite.load(Relaxed).into());
            interrupt.outcome()
        };
        // A compiled model holds only the panels of weights in `f32`, which no feature but the
        // instruction set, and no limit on memory, can change.
        let key = (origin.tensor.dtype() == DType::F32)
            .then(|| origin.key([groups, k, n], affine))
            .flatten();
        let memory = Packed::obtain(origin.arena, key, bytes, fill)?;
        let (sizes, has_bias) = (gemm.panel_sizes(k), !affine.bias.is_empty());
        Ok(Self { gemm, memory, group_bytes, sizes, has_bias, groups, k, n })
    }

    #[inline]
    fn tail(&self) -> Span<'_> {
        Span::<u8>::of_buffer(self.memory.buffer()).skip(self.groups * self.group_bytes).cast()
    }

    /// Whether a zero times any of the weights is zero. Only `f32` is looked at.
    pub fn are_finite(&self) -> bool {
        self.tail().get(self.tail().len() - 1) != 0.0
    }

    /// The panels of a group from `column` on, at which one must start.
    #[inline]
    pub fn panels(&self, group: usize, column: usize) -> Panels<'_> {
        let all =
            Span::of_buffer(self.memory.buffer()).part(group * self.group_bytes, self.group_bytes);
        Panels { memory: all, sizes: self.sizes }.skip(column / self.gemm.nr)
    }

    #[inline]
    pub fn bias(&self, group: usize, columns: Range<usize>) -> Span<'_> {
        self.tail().slice(shifted(&columns, group * self.n))
    }

    #[inline]
    pub fn start(&self, group: usize, columns: Range<usize>) -> Start<'_> {
        if self.has_bias { Start::Bias(self.bias(group, columns).cast()) } else { Start::Zero }
    }

    /// The scratch that [`Self::float_panel`] needs, in elements; `None` if it cannot serve.
    pub fn float_scratch(&self) -> Option<usize> {
        let widened = self.gemm.features.contains(Features::WIDENS).then(|| self.k * self.gemm.nr);
        widened.or(self.gemm.is_f32().then_some(0))
    }

    /// The panel that starts at `column`: where it is if it holds `f32`, or else widened in `scratch`.
    pub fn float_panel<'a>(
        &'a self,
        group: usize,
        column: usize,
        scratch: SpanMut<'a>,
    ) -> FloatPanel<'a> {
        let (panels, columns) =
            (self.panels(group, column), column..self.n.min(column + self.gemm.nr));
        let width = columns.len().next_multiple_of(self.gemm.unit.lanes());
        let elements = if self.gemm.features.contains(Features::WIDENS) {
            self.gemm.microkernel.widen(panels.panel(0), scratch.matrix(self.k, width));
            scratch.read_only()
        } else {
            panels.panel(0).cast()
        };
        let (weights, bias) = (elements.matrix(self.k, width), self.bias(group, columns.clone()));
        FloatPanel { weights, bias, group, columns, following: panels.upcoming(1) }
    }
}

/// Packs `f32` weights as the 16-bit type that `gemm` takes, which holds them exactly.
fn pack_narrowed(gemm: &Gemm, b: &BMatrix, panel: SpanMut<u8>) {
    let (k, n) = (b.layout.k(), b.columns.len());
    let (mut floats, mut halves) = (vec![0.0_f32; k * n], vec![0_u16; k * n]);
    b.copy_to(Span::of_mut_slice(&mut floats).cast(), n);
    narrow(b.unit, Span::of_slice(&floats), gemm.types.b, Span::of_mut_slice(&mut halves));
    let (elements, layout) =
        (Span::of_slice(&halves).cast(), &BLayout::dense(size_of::<u16>(), k, n));
    gemm.microkernel.pack_b(&BMatrix { elements, layout, columns: 0..n, ..*b }, panel);
}

/// Some columns of one panel of [`Weights`], as `f32`.
#[derive(Clone)]
pub struct FloatPanel<'a> {
    /// Padded with zeros to whole vectors, unless [`Self::part`] cut those off.
    pub weights: Grid<'a>,
    pub bias: Span<'a>,
    pub group: usize,
    /// Among those of the group.
    pub columns: Range<usize>,
    /// The next panel in memory.
    pub following: Upcoming,
}

impl FloatPanel<'_> {
    /// Some of its `columns`.
    pub fn part(&self, columns: Range<usize>) -> Self {
        let (start, end) = (columns.start - self.columns.start, columns.end - self.columns.start);
        let padded = if columns.end == self.columns.end { self.weights.columns() } else { end };
        let (weights, bias) =
            (self.weights.slice_columns(start..padded), self.bias.slice(start..end));
        Self { weights, bias, columns, ..*self }
    }
}
