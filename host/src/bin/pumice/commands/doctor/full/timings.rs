//! What only real hardware can tell: the cost of launches and of shared buffers, and the matrix
//! unit's worth.

use std::time::{Duration, Instant};

use pumice::{
    Bindings, DType, DeviceBuffer, Options, Result, RunOptions, Runtime, Session, deadline,
};

use super::{
    builder::ModelBuilder,
    subject::{PATIENCE, Subject},
};
use crate::commands::doctor::report::Section;

/// About how long each thing is repeated for.
const TIME_FOR_EACH: Duration = Duration::from_millis(100);
/// The sides of the square matrices and images that are tried. Even the largest fit the smallest APU.
const SIDES: [usize; 6] = [64, 128, 256, 512, 1024, 2048];
const CHAIN_LENGTH: usize = 100;

/// Where a run's input and output are.
#[derive(Clone, Copy)]
enum Place {
    Host,
    Shared,
    Device,
}

/// Adds each figure to `figures` as soon as it is known.
pub fn measure(subject: &Subject, figures: &mut Section) -> Result<()> {
    launches(subject, figures)?;
    let side = affordable_side(subject)?;
    figures.add("side", side);
    products(subject, side, figures)?;
    buffers(subject, side / 2, figures)
}

fn launches(subject: &Subject, figures: &mut Section) -> Result<()> {
    let chain = |length| {
        let mut builder = ModelBuilder::new(DType::F32);
        let first = builder.input(&[1, 8]);
        let last = (0..length).fold(first, |x, _| builder.node("Softmax", &[x], vec![]));
        builder.output(last);
        builder
    };
    for (runtime, graphs) in [(&subject.plain, "off"), (&subject.graphs, "on")] {
        let one = time(runtime, &chain(1), Place::Device)?;
        let each = time(runtime, &chain(CHAIN_LENGTH), Place::Device)? / CHAIN_LENGTH as f64;
        figures
            .add(format_args!("µs for a run of one launch, graphs {graphs}"), rounded(one * 1e6));
        figures
            .add(format_args!("µs for each launch of many, graphs {graphs}"), rounded(each * 1e6));
    }
    Ok(())
}

/// The side whose product is the last to fit the time, so that a slow GPU is not kept for hours.
fn affordable_side(subject: &Subject) -> Result<usize> {
    for side in SIDES {
        let seconds = time(&subject.plain, &product(DType::F32, side)?, Place::Device)?;
        if 8.0 * seconds > TIME_FOR_EACH.as_secs_f64() {
            return Ok(side);
        }
    }
    Ok(SIDES[SIDES.len() - 1])
}

fn product(dtype: DType, side: usize) -> Result<ModelBuilder> {
    let mut builder = ModelBuilder::new(dtype);
    let operands = [builder.input(&[side, side]), builder.weights(&[side, side])?];
    let operator = if dtype.is_float() { "MatMul" } else { "MatMulInteger" };
    let sums = builder.node(operator, &operands, vec![]);
    builder.output(sums);
    Ok(builder)
}

fn products(subject: &Subject, side: usize, figures: &mut Section) -> Result<()> {
    let unit = subject.gpu.matrix_unit;
    for dtype in [DType::F32, DType::F16, DType::BF16, DType::I8] {
        let (model, unit) = (product(dtype, side)?, unit.filter(|it| it.multiplies([dtype; 2])));
        for way in [None].into_iter().chain(unit.map(Some)) {
            let runtime = subject.plain.with_options(&Options::new().matrix_unit(way.is_some()))?;
            let rate = 2.0 * (side as f64).powi(3) / time(&runtime, &model, Place::Device)?;
            let way = way.map_or("plain".into(), |unit| unit.to_string());
            let name = format_args!("billion operations a second in {dtype}, {way}");
            figures.add(name, rounded(rate / 1e9));
        }
    }
    Ok(())
}

/// A GPU may not cache a shared buffer. A convolution would feel that, since it reads each pixel many
/// times, and a function of each element would not.
fn buffers(subject: &Subject, side: usize, figures: &mut Section) -> Result<()> {
    for operator in ["Relu", "Conv"] {
        let mut builder = ModelBuilder::new(DType::F32);
        let mut operands = vec![builder.input(&[1, 3, side, side])];
        if operator == "Conv" {
            operands.push(builder.weights(&[3, 3, 3, 3])?);
        }
        let result = builder.node(operator, &operands, vec![]);
        builder.output(result);
        let places = [
            (Place::Host, "copied from and to the host"),
            (Place::Shared, "in shared buffers"),
            (Place::Device, "in the GPU's buffers"),
        ];
        for (place, words) in places {
            let seconds = time(&subject.plain, &builder, place)?;
            figures.add(format_args!("µs for {operator} {words}"), rounded(seconds * 1e6));
        }
    }
    Ok(())
}

/// The least seconds that a run takes, of a model with one input and one output.
fn time(runtime: &Runtime, builder: &ModelBuilder, place: Place) -> Result<f64> {
    let session: Session = runtime.prepare(builder.model()?)?;
    let (mut context, (_, input)) = (session.context(), builder.inputs(0)?.remove(0));
    let in_time = deadline(Instant::now() + PATIENCE);
    let options = || RunOptions { interrupt: Some(&in_time), ..RunOptions::default() };
    let on_host = [pumice::Input::view(&input)?];
    context.run_with(&on_host, options())?;
    let mut result = vec![0; context.output_layout(0)?.dense_bytes()];

    let allocate = |bytes| -> Result<DeviceBuffer> {
        match place {
            Place::Shared => runtime.allocate_shared(bytes),
            _ => runtime.allocate(bytes),
        }
    };
    let (mut source, mut target) = (allocate(input.bytes().len())?, allocate(result.len())?);
    source.write(input.bytes())?;
    let inputs = &[source.tensor(input.dtype(), input.shape())?];
    let bindings = Bindings { inputs, outputs: &[Some(target.target())] };
    least_seconds(|| match place {
        Place::Host => context
            .run_with(&on_host, options())
            .and_then(|()| context.read_output_bytes(0, &mut result)),
        _ => context.run_bound(bindings, options()),
    })
}

fn least_seconds(mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    let (first, mut least) = (Instant::now(), f64::INFINITY);
    // The first run may plan, and the second capture.
    for runs in 0.. {
        if runs >= 3 && first.elapsed() > TIME_FOR_EACH {
            break;
        }
        let start = Instant::now();
        run()?;
        least = least.min(start.elapsed().as_secs_f64());
    }
    Ok(least)
}

fn rounded(figure: f64) -> f64 {
    (figure * 1e3).round() / 1e3
}
