//! The tilings that a tuner may choose among for a step.

use pumice_core::{
    device::{Layouts, Step},
    primitive::Primitive,
};

use super::{GemmKernel, convolution, matmul, sum_type};
use crate::device::gpu::{
    kernels::KernelBuilder,
    tiles::{Tile, Tiling},
};

/// A split whose partial sums take more than this cannot pay for their traffic.
const MAX_PARTIAL_BYTES: usize = 64 << 20;

/// The tiles of every path that `step` can be made to take.
fn tiles(builder: &KernelBuilder, step: &Step) -> Vec<Tile> {
    let weights = match step.primitive {
        Primitive::Conv(conv) => convolution::weights(step, conv),
        _ => matmul::weights(step),
    };
    let matrix = GemmKernel::on_matrix_unit(builder, step, weights.is_some());
    matrix.into_iter().chain([GemmKernel::Plain]).flat_map(|it| it.tiles(sum_type(step))).collect()
}

/// Every tiling that could do `step` on these `layouts`, from the best estimate to the worst.
pub fn tilings(builder: &KernelBuilder, step: &Step, layouts: &Layouts) -> Vec<Tiling> {
    let sizes = match step.primitive {
        Primitive::Conv(conv) => convolution::sizes(step, conv, layouts),
        _ => matmul::sizes(step, layouts),
    };
    let split_bytes = layouts.outputs[0].count().saturating_mul(sum_type(step).size());
    let mut timed: Vec<(f64, Tiling)> = Vec::new();
    for tile in tiles(builder, step) {
        for splits in Tiling::SPLITS {
            let tiling = Tiling { tile, splits }.fitted(sizes);
            let fits = splits == 1 || splits.saturating_mul(split_bytes) <= MAX_PARTIAL_BYTES;
            if fits && timed.iter().all(|(_, known)| *known != tiling) {
                let cycles = tiling.cycles(sizes, builder.hardware.actual);
                timed.insert(timed.partition_point(|known| known.0 <= cycles), (cycles, tiling));
            }
        }
    }
    timed.into_iter().map(|(_, tiling)| tiling).collect()
}

/// The tiling of `step` whose launches have this `name`.
pub fn tiling_named(builder: &KernelBuilder, step: &Step, name: &str) -> Option<Tiling> {
    let splits = name.rsplit_once(" split ").map_or(Some(1), |(_, count)| count.parse().ok());
    let splits =
        splits.filter(|count| (1..=Tiling::SPLITS[Tiling::SPLITS.len() - 1]).contains(count))?;
    let mut tilings = tiles(builder, step).into_iter().map(|tile| Tiling { tile, splits });
    tilings.find(|tiling| name.strip_prefix("product ") == Some(&tiling.to_string()))
}

#[cfg(test)]
mod tests {
    use pumice_core::{
        device::Preparation,
        facts::Fact,
        memory::{Budget, ExtendStrategy},
        primitive::{Conv, Padding, Transposed, Window},
        tensor::{DType, Layout, Shape, Tensor},
    };

    use super::*;
    use crate::device::gpu::{Gpu, GpuPreparation};

    /// For a step on a left operand, weights and an output of these shapes.
    fn check_candidates(primitive: &Primitive, dtype: DType, shapes: [&[usize]; 3]) {
        let target = "gfx1103".parse().unwrap();
        let gpu = Gpu::for_target(&target, ExtendStrategy::default(), Budget::new(None));
        let mut preparation = GpuPreparation::unguarded(&gpu, None, None);
        let all = shapes.map(|sizes| Layout::dense(dtype, Shape::new(sizes).unwrap()));
        let ones = std::iter::repeat_n(1.into(), all[1].count());
        let weights = Tensor::from_scalars(dtype, shapes[1], ones).unwrap().into();
        let [left, _, output] = all.each_ref().map(|layout| Fact::shaped(dtype, &layout.shape));
        let (inputs, outputs) = (&[&left, &weights], &[&output]);
        let step = Step {
            primitive,
            epilogue: None,
            inputs,
            outputs,
            half: None,
            lean: false,
            store: None,
            interrupt: &Default::default(),
        };
        let (operands, outputs) = all.split_at(2);
        let layouts = Layouts { operands, arguments: &[], outputs, lean: false };
        let listed = tilings(preparation.start(&step).unwrap(), &step, &layouts);
        let mut launched = |forced| {
            preparation.force_tiling(forced);
            preparation.prepare(&step).unwrap().unwrap().plan(&layouts).unwrap().name().to_owned()
        };

        let is_default = |it: &&Tiling| it.to_string().contains("matrix") == (dtype == DType::F16);
        let default = listed.iter().find(is_default).unwrap();
        assert_eq!(launched(None), format!("product {default}"), "{shapes:?}");
        for tiling in listed {
            assert_eq!(launched(Some(tiling)), format!("product {tiling}"), "{shapes:?}");
        }
    }

    #[test]
    fn the_default_is_its_kernels_first_candidate_and_each_runs_as_it_is_listed() {
        let transposed = |dilation| {
            let padding = Padding::Explicit([(0, 0)].into());
            let window = Window { strides: [4].into(), dilations: [dilation].into(), padding };
            let transposed = Some(Transposed { output_padding: [0].into(), output_sizes: None });
            Primitive::Conv(Conv { window, groups: 1, transposed })
        };
        check_candidates(&transposed(1), DType::F32, [&[1, 96, 9], &[96, 8, 5], &[1, 8, 37]]);
        check_candidates(&transposed(2), DType::F32, [&[1, 96, 9], &[96, 8, 5], &[1, 8, 41]]);
        for dtype in [DType::F32, DType::F64] {
            check_candidates(&Primitive::MatMul, dtype, [&[3, 200], &[200, 20], &[3, 20]]);
        }
        // A batch of weights is packed in each run.
        check_candidates(
            &Primitive::MatMul,
            DType::F16,
            [&[2, 90, 64], &[2, 64, 32], &[2, 90, 32]],
        );
    }
}
