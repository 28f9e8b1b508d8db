//! No form of `tests/sweep` leaves the GPU, or multiplies 8 or 16 bits without the matrix unit.
//! Forms are prepared and planned for a Radeon 780M, but not compiled. `.ci/amd-kernels` saves them.

use std::{env, fs, path::Path, sync::Arc};

use pumice::gpu::{CompileTarget, Gpu, ModelSettings};
use pumice_core::{
    Result,
    device::{Device, Kernel, Layouts, Preparation, Step},
    facts::{Fact, fixed_shape},
    memory::{Budget, ExtendStrategy},
    model::{Model, Precision},
    onnx::NoExternalData,
    primitive::Primitive,
    program::{PrepareOptions, Program},
    tensor::{Bytes, Layout},
};

use crate::harness::portable;

/// The types of the forms whose products are for the matrix unit.
const NARROW_TYPES: &[&str] = &["f16", "bf16", "i8", "u8"];
/// Parts of the names of the forms among those that have no use for it, by reason.
const PLAIN: &[&[&str]] = &[
    // K is shorter than a fragment.
    &["AffineGrid", "waveform", "shallow", "tiny-batches"],
    // So few rows that reading the right operand is all the work.
    &[
        "one-query",
        "_past",
        "1-row_computed",
        "MatMulNBits_f16_4-bit_1-row",
        "MatMulNBits_f16_8-bit_1-row",
        "one-row_computed",
        "few-rows_computed",
        "deep_computed",
        "QLinearGlobalAveragePool",
    ],
    // One column would leave the rest of each fragment empty.
    &["ij,ij->i", "8_2d_one-filter"],
    // Small groups of bytes are lowered to `f32`, in which their sums are exact.
    &["8_2d_grouped"],
    // Signed bytes by unsigned ones.
    &["i8_by_u8"],
];

/// The name of the launch of a product whose sizes are all known.
fn launch_of(step: &Step, kernel: Arc<dyn Kernel>) -> Option<String> {
    let layout = |it: &&Fact| Some(Layout::dense(it.dtype, fixed_shape(it.dims.as_ref()?).ok()?));
    let [given, outputs] = [step.inputs, step.outputs]
        .map(|facts| facts.iter().map(layout).collect::<Option<Vec<_>>>());
    let (given, outputs) = (given?, &outputs?);
    let broadcast = |(index, layout): (usize, &Layout)| {
        let shape = step.primitive.broadcast_shape(&given, index, &outputs[0].shape).unwrap();
        shape.map_or(layout.clone(), |shape| layout.broadcast(&shape))
    };
    let operands = &given.iter().enumerate().map(broadcast).collect::<Vec<_>>();
    let launch = kernel.plan(&Layouts { operands, arguments: &[], outputs, lean: false });
    Some(launch.unwrap().name().into())
}

/// The primitives that `gpu` declines, and the launches of the products that it takes.
fn prepare(gpu: &Arc<CompileTarget>, model: Model) -> Result<[Vec<String>; 2]> {
    let (devices, never) = ([gpu.clone(), portable()], &Default::default());
    let precision = Precision { computes_in_half: true, ..Precision::default() };
    let model = model.rewritten(true, Some(&precision), gpu.capabilities(), never)?;
    let mut preparation = gpu.begin_with(ModelSettings::default(), None);
    let (mut declined, mut launches) = (Vec::new(), Vec::new());
    let watched = |step: &Step| {
        let kernel = preparation.prepare(step)?;
        match (&kernel, step.primitive) {
            // A seed must be new in each run, which a launch in a graph is not.
            (None, Primitive::Nonce) => {}
            (None, primitive) => declined.push(primitive.name().into()),
            (Some(kernel), Primitive::MatMul | Primitive::Conv(_) | Primitive::Attention(_)) => {
                launches.extend(launch_of(step, kernel.clone()));
            }
            _ => {}
        }
        Ok(kernel)
    };
    let preparations = vec![Box::new(watched) as _, devices[1].begin(None)];
    Program::prepare_with(model, &devices, preparations, &PrepareOptions::default(), None, never)?;
    Ok([declined, launches])
}

fn faults(gpu: &Arc<CompileTarget>, file: &Path) -> Vec<String> {
    let name = file.file_stem().unwrap().to_str().unwrap();
    // The sweep itself says whether a form may be refused.
    let Ok(model) = Model::load(&Bytes::new(fs::read(file).unwrap()), &mut NoExternalData) else {
        return Vec::new();
    };
    let [declined, launches] = prepare(gpu, model).unwrap_or_else(|why| panic!("{name}: {why}"));
    let is_narrow = name.split('_').nth(1).is_some_and(|dtype| NARROW_TYPES.contains(&dtype));
    let suits_unit = is_narrow && !PLAIN.concat().iter().any(|part| name.contains(part));
    let mut faults: Vec<_> =
        declined.iter().map(|it| format!("{name}: {it} leaves the GPU")).collect();
    // Beside its main product, a form may sum an operand for the other's zero point.
    let is_plain = |launch: &String| !launch.contains("matrix") && launch != "depthwise";
    if suits_unit && !launches.is_empty() && launches.iter().all(is_plain) {
        faults.push(format!("{name}: takes only {}", launches.join(", ")));
    }
    faults
}

#[test]
#[ignore = "needs AMD's compiler and the sweep's forms"]
fn every_form_stays_on_the_gpu_and_narrow_products_take_the_matrix_unit() {
    let folder = env::var("PUMICE_FORMS").expect("PUMICE_FORMS is not set: see .ci/amd-kernels");
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    let target = "gfx1103".parse().unwrap();
    let gpu = Arc::new(Gpu::for_target(&target, ExtendStrategy::default(), Budget::new(None)));
    let faults: Vec<_> = files.iter().flat_map(|file| faults(&gpu, file)).collect();
    assert!(!files.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
    println!("{} forms stay on the GPU", files.len());
}
