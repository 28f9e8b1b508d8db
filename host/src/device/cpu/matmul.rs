//! Matrix products. A constant B is packed once, and any other block by block.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Access, Kernel, Launch, Layouts, Step},
    memory::Arena,
    portable,
    tensor::{DType, Layout, Order, PerAxis, Tensor, coalesce},
};

use super::{
    blocks::{Blocks, LINE, matrix_of, periods, position_of},
    elementwise::{Affine, BoundEpilogue, Channels, Epilogue, Stores},
    gemm::{
        ASource, BLayout, BSource, Driver, FEW_ROWS, Gemm, GemmSizes, GemmTypes, MR, MatrixRows,
        Origin, Thin, Weights, exact_half, gemv, suits_a, suits_gemv, with_number,
    },
    job::{Job, Memory, Tasks},
    machine::Machine,
    threads::Task,
};

/// What the panels of each type are called in a compiled model.
const METHODS: [(DType, &str); 3] =
    [(DType::F32, "matrix"), (DType::F16, "matrix as f16"), (DType::BF16, "matrix as bf16")];
/// The fewest weights that are worth narrowing, and the longest K, for which that takes some heap.
const FEWEST_NARROWED: usize = 1 << 16;
const MOST_NARROWED_K: usize = 1 << 15;

pub fn prepare(
    machine: &Machine,
    arena: &Arc<Arena>,
    step: &Step,
    gemm: Arc<Gemm>,
) -> Result<Arc<dyn Kernel>> {
    // Packing a constant that repeats its elements could take any amount of memory.
    let is_packable = |(_, layout): &(Tensor, &Layout)| match *layout.shape {
        [.., k, n] => {
            k * n == layout.count() && k * n > 0 && !layout.is_broadcast() && gemm.takes(k)
        }
        _ => false,
    };
    let constant = step.inputs[1].stored().filter(is_packable);
    let [k, n] = [-2, -1].map(|axis| constant.as_ref().and_then(|_| step.inputs[1].size(axis)));
    let gemm = k.zip(n).and_then(|(k, n)| gemm.for_few_columns(k, n)).map_or(gemm, Arc::new);
    let channels = n.filter(|_| gemm.folds_affine()).map(|count| Channels { count, inner_axes: 0 });
    let (epilogue, affine) = Epilogue::new(step, gemm.types.c, channels);
    let (gemm, method) = match (&constant, k.zip(n)) {
        (Some((tensor, _)), Some((k, n))) if is_for_few_rows(step, &gemm, [k, n]) => {
            let origin = Origin { machine, arena, step, tensor, method: METHODS[0].1 };
            narrowest(origin, [1, k, n], &affine).unwrap_or((gemm, origin.method))
        }
        _ => (gemm, METHODS[0].1),
    };
    let pack = |((tensor, layout), n): (&(Tensor, &Layout), usize)| {
        let origin = Origin { machine, arena, step, tensor, method };
        Weights::pack(gemm.clone(), origin, &BLayout::matrix(layout, 0), [1, n], &affine)
    };
    let weights = constant.as_ref().zip(n).map(pack).transpose()?.map(Arc::new);
    let portable = (weights.is_none() && gemm.packs_a()).then(|| portable::kernel(step));
    Ok(Arc::new(MatMul { machine: machine.clone(), gemm, weights, epilogue, portable }))
}

/// Whether the weights are large, in `f32`, and may meet so few rows that reading them is the cost.
fn is_for_few_rows(step: &Step, gemm: &Gemm, [k, n]: [usize; 2]) -> bool {
    let dims = step.inputs[0].dims.as_deref().and_then(|dims| Some(dims.split_last()?.1));
    let rows = dims.unwrap_or_default().iter().filter_map(|dim| dim.size());
    let is_plain =
        gemm.types == GemmTypes::all(DType::F32) && gemm.folds_affine() && !gemm.packs_a();
    is_plain
        && rows.fold(1, usize::saturating_mul) <= MR
        && k <= MOST_NARROWED_K
        && k * n >= FEWEST_NARROWED
        && n >= 4 * gemm.nr
}

/// The microkernel and the method for weights that a 16-bit type holds exactly. What a compiled model
/// has packed already settles that, and spares reading them.
fn narrowest(
    origin: Origin,
    sizes: [usize; 3],
    affine: &Affine,
) -> Option<(Arc<Gemm>, &'static str)> {
    let is_stored = |&(_, method): &(DType, &str)| {
        let key = Origin { method, ..origin }.key(sizes, affine);
        key.is_some_and(|(store, key)| store.find(&key).is_some())
    };
    let (dtype, method) = METHODS.into_iter().find(is_stored).or_else(|| {
        let half = exact_half(origin.machine.unit, origin.tensor)?;
        METHODS.into_iter().find(|&(dtype, _)| dtype == half)
    })?;
    Some((Gemm::new(origin.machine.unit, [DType::F32, dtype])?.into(), method))
}

struct MatMul {
    machine: Machine,
    gemm: Arc<Gemm>,
    weights: Option<Arc<Weights>>,
    epilogue: Epilogue,
    /// For a K that the microkernel may turn out not to take.
    portable: Option<Arc<dyn Kernel>>,
}

impl Kernel for MatMul {
    fn access(&self, operand: usize) -> Access {
        match operand {
            1 if self.weights.is_some() => Access::Packed,
            2.. if self.portable.is_none() => self.epilogue.access(operand),
            _ => Access::Unaligned,
        }
    }

    fn required_order(&self, operand: usize, layout: &Layout) -> Option<Order> {
        (operand == 0 && !suits_a(layout)).then(|| Order::row_major(layout.rank()))
    }

    fn can_write(&self, layout: &Layout) -> bool {
        BoundEpilogue::can_write(layout, layout.rank() - 1)
            && self.portable.as_ref().is_none_or(|portable| portable.can_write(layout))
    }

    fn plan(self: Arc<Self>, layouts: &Layouts) -> Result<Box<dyn Launch>> {
        let (a, mut b, gemm) =
            (&layouts.operands[0], layouts.operands[1].clone(), self.gemm.clone());
        let (last, packs_b) = (a.rank() - 1, self.weights.is_none());
        if let Some(portable) = self.portable.clone().filter(|_| !gemm.takes(a.shape[last])) {
            return portable.plan(layouts);
        }
        // Evenly spaced batches that have one B are one tall product.
        let mut starts = [a.permuted(&(0..last).collect::<PerAxis<_>>())];
        if packs_b {
            join_batches(&mut starts[0], &mut b);
        } else {
            coalesce(&mut starts);
        }
        let [starts] = starts;
        let (m, n) = (starts.shape[starts.rank() - 1], layouts.outputs[0].shape[last]);
        let is_plain = gemm.is_uniform() && layouts.outputs[0].dtype == gemm.types.c;
        let is_gemv = is_plain && packs_b && m <= FEW_ROWS && suits_gemv(&b);
        let dot = gemm.for_few_columns(a.shape[last], n).filter(|_| packs_b);
        let gemm = dot.map_or(gemm, Arc::new);
        let bind = |stores| {
            BoundEpilogue::new(&self.epilogue, layouts, &Order::row_major(a.rank()), stores)
        };
        let sizes = |epilogue: &BoundEpilogue| GemmSizes {
            batches: starts.shape[..starts.rank() - 1].iter().product(),
            m,
            k: a.shape[last],
            n,
            revisits: epilogue.revisits(),
            packs_b,
        };
        if is_plain {
            let epilogue = bind(Stores::IN_OUTPUT);
            let sizes = sizes(&epilogue);
            if let Some(thin) = Thin::new(&gemm, [&starts, &b], self.weights.clone(), sizes) {
                return Ok(thin.plan(&self.machine, epilogue));
            } else if is_gemv {
                return Ok(plan_gemv(&self.machine, [starts, b], sizes, epilogue));
            }
        }
        let epilogue = bind(gemm.stores());
        let sizes = sizes(&epilogue);
        #[cfg(target_arch = "x86_64")]
        if super::gemm::int8_gemv::suits(&b, sizes) {
            return Ok(super::gemm::int8_gemv::plan(&self.machine, [starts, b], sizes, epilogue));
        }
        let name = match gemm.profile_names[0] {
            "matmul" if !packs_b => "matmul-packed",
            name => name,
        };
        let a = ASource::Matrices(MatrixRows::new(&self.machine, &gemm, starts, sizes));
        let b = self.weights.clone().map_or(BSource::Computed(b), BSource::Packed);
        Ok(Driver::plan(name, &self.machine, gemm, (a, b), epilogue))
    }
}

/// Makes the innermost batches part of the rows that begin at `starts`, as far as `b` repeats over them.
fn join_batches(starts: &mut Layout, b: &mut Layout) {
    while let Some(axis) = starts.rank().checked_sub(2) {
        let mut rows = [starts.permuted(&[axis, axis + 1])];
        coalesce(&mut rows);
        if rows[0].rank() > 1 || b.shape[axis] > 1 && b.strides[axis] != 0 {
            return;
        }
        let without =
            |all: &Layout| (0..all.rank()).filter(|&it| it != axis).collect::<PerAxis<_>>();
        (*starts, *b) = (starts.permuted(&without(starts)), b.permuted(&without(b)));
        (starts.shape[axis], starts.strides[axis]) = (rows[0].shape[0], rows[0].strides[0]);
    }
}

/// Multiplies the rows that begin at `starts` one by one, with `b` read where it is.
fn plan_gemv(
    machine: &Machine,
    [starts, b]: [Layout; 2],
    GemmSizes { batches, m, k, n, .. }: GemmSizes,
    epilogue: BoundEpilogue,
) -> Box<Job> {
    let (unit, workers) = (machine.unit, machine.workers_to_multiply(&[batches, MR, k, n]));
    let parts = Blocks::about(batches * n, if workers == 1 { 1 } else { 4 * workers }, 16 * LINE);
    let tasks = Tasks { count: parts.count(), workers, scratch_bytes: 0 };
    let work = move |memory: &Memory, Task { index, interrupt, .. }: Task| {
        let finishing = epilogue.start(unit, memory);
        for (batch, columns, _) in interrupt.each(periods(parts.get(index), n), 100 + n) {
            for row in batch * m..(batch + 1) * m {
                let first = if k == 0 { 0 } else { position_of(&starts, starts.rank(), row) };
                let sums = finishing.stored(row..row + 1, columns.clone()).row(0);
                with_number!(b.dtype, |T| {
                    let b = matrix_of(memory.operands[1].cast::<T>(), &b, batch);
                    let (a, b) = (memory.operands[0].cast(), b.slice_columns(columns.clone()));
                    gemv(unit, a.part(first, k), b, sums.cast(), interrupt);
                });
                finishing.complete(row..row + 1, columns.clone(), interrupt);
            }
        }
    };
    // SAFETY: each task has some columns of some batches to itself.
    unsafe { Job::of_tasks("matmul-few", machine.clone(), tasks, work) }
}
