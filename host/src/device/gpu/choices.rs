//! How results name a step and its shapes, and a kernel that follows them shape by shape.

use std::fmt::Write;

use pumice_core::{
    device::{Access, Kernel, Layouts, Step},
    facts::Fact,
    primitive::{Conv, Primitive},
};

use super::{
    kernels::{GpuKernel, KernelBuilder, has_quantized_weights},
    results::Subject,
    tiles::Tiling,
};

/// One way to do a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    /// `None` leaves it to the estimate.
    pub tiling: Option<Tiling>,
    /// Whether the vendor's library does the step, with Pumice's kernel standing by.
    pub library: bool,
}

/// What results call the step, or `None` for one that has no candidates.
pub fn operator_of(builder: &KernelBuilder, step: &Step) -> Option<String> {
    let (Primitive::MatMul | Primitive::Conv(_), [left, right, ..]) = (step.primitive, step.inputs)
    else {
        return None;
    };
    if has_quantized_weights(step) {
        return None;
    }
    let role = if right.constant().is_some() { "weights" } else { "values" };
    let name = step.primitive.name();
    let mut text = format!("{name} of {} by {} {role} {}", left.dtype, right.dtype, sizes(right));
    if let Primitive::Conv(Conv { window, groups, transposed }) = step.primitive {
        let lists: [(_, &[_]); 3] = [
            ("strides", &window.strides),
            ("dilations", &window.dilations),
            ("groups", &[*groups]),
        ];
        for (name, list) in lists.into_iter().filter(|(_, list)| list.iter().any(|&n| n > 1)) {
            let _ = write!(text, ", {name} {}", joined(&mut list.iter().copied().map(Some)));
        }
        text.extend(transposed.as_ref().map(|_| ", transposed"));
    }
    if let Some(epilogue) = step.epilogue {
        let digest = pumice_core::tensor::digest(format!("{:?}", epilogue.terms()).as_bytes());
        let _ = write!(text, ", epilogue {:08x}", digest as u32);
    }
    text.extend(builder.matrix_unit.map(|_| ", matrix unit"));
    text.extend(builder.half_sums.then_some(", f16 sums"));
    Some(text)
}

/// The `input` and `output` of a [`Subject`].
pub fn shapes_of(layouts: &Layouts) -> [String; 2] {
    [&layouts.operands[0], &layouts.outputs[0]].map(|layout| layout.shape.to_string())
}

/// As `1x3x?x?`.
pub fn sizes(fact: &Fact) -> String {
    joined(&mut fact.dims.iter().flatten().map(|dim| dim.size()))
}

fn joined(sizes: &mut dyn Iterator<Item = Option<usize>>) -> String {
    let sizes = sizes.map(|size| size.map_or("?".into(), |size| size.to_string()));
    sizes.collect::<Vec<_>>().join("x")
}

/// Whether a value of which `fact` is known could have this `shape`, once it is broadcast.
pub fn admits(fact: &Fact, shape: &str, may_broadcast: bool) -> bool {
    let fits = |(known, size): (&str, &str)| {
        matches!(known, "" | "?") || known == size || may_broadcast && known == "1"
    };
    sizes(fact).rsplit('x').zip(shape.rsplit('x')).all(fits)
}

/// Whether `kernel` can take the layouts that were arranged for `other`.
pub fn can_replace(kernel: &GpuKernel, other: &GpuKernel, layouts: &Layouts) -> bool {
    layouts.operands.iter().enumerate().all(|(index, layout)| match kernel.access(index) {
        Access::Packed => other.access(index) == Access::Packed,
        access => access == other.access(index) && kernel.required_order(index, layout).is_none(),
    })
}

/// For a step with open sizes, some of which were `tuned`.
pub fn by_shape(untuned: GpuKernel, tuned: Vec<(Subject, Choice, GpuKernel)>) -> GpuKernel {
    let gaps = tuned.iter().map(|(_, _, kernel)| kernel.output_gaps);
    let output_gaps = gaps.fold(untuned.output_gaps, Ord::min);
    let kernel = untuned.clone().with_plan(move |layouts| {
        let [input, output] = shapes_of(layouts);
        let tuned = tuned.iter().find(|(subject, _, kernel)| {
            (&subject.input, &subject.output) == (&input, &output)
                && can_replace(kernel, &untuned, layouts)
        });
        tuned.map_or(&untuned, |(_, _, kernel)| kernel).launch_for(layouts)
    });
    GpuKernel { output_gaps, ..kernel }
}
