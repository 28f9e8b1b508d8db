//! Holds each kind of kernel against the CPU, with graphs off and on.

use std::time::Instant;

use pumice::{
    DType, DeviceChoice, Model, Options, Outputs, Result, RunOptions, Session,
    cases::{Tolerance, compare},
    deadline,
};
use pumice_core::error;

use super::{
    builder::{ModelBuilder, Name},
    kinds::Kind,
    subject::{PATIENCE, Subject},
};

/// A graph is captured in the second run, and only replayed in the third.
const RUNS_WITH_GRAPHS: u64 = 3;

/// Whether `subject` gives the CPU's answers for `kind`. The error names each type that is wrong.
pub fn check(subject: &Subject, kind: &Kind) -> Result<()> {
    let (mut builder, mut outputs) = (ModelBuilder::new(kind.types[0]), Vec::new());
    for &dtype in kind.types {
        builder.dtype = dtype;
        for name in (kind.build)(&mut builder)? {
            builder.output(name);
            outputs.push((dtype, name));
        }
    }
    let (model, mut options) = (builder.model()?, Options::new());
    kind.frame_format.map_or(Ok(()), |format| options.set("frame_format", format))?;
    let on_cpu = options.clone().device(DeviceChoice::Cpu);
    let options = options.matrix_unit(kind.uses_matrix_unit);
    // This spares the second runtime from compiling it all again.
    let mut compiling = subject.options.clone().matrix_unit(kind.uses_matrix_unit);
    kind.frame_format.map_or(Ok(()), |format| compiling.set("frame_format", format))?;
    let compiled = model.compile(std::slice::from_ref(&subject.gpu.arch), &compiling)?;
    let compiled = Model::from_bytes(compiled.to_bytes())?;

    for (runtime, graphs, runs) in
        [(&subject.plain, "off", 1), (&subject.graphs, "on", RUNS_WITH_GRAPHS)]
    {
        // Random numbers go on from run to run, so each session has a reference of its own.
        let cpu = Session::new(model.clone(), &on_cpu)?;
        let gpu = runtime.with_options(&options)?.prepare(compiled.clone())?;
        for run in 0..runs {
            let inputs = builder.inputs(run)?;
            let inputs = || inputs.iter().map(|(name, tensor)| (name, tensor));
            let in_time = deadline(Instant::now() + PATIENCE);
            let found = gpu
                .run_with(inputs(), RunOptions { interrupt: Some(&in_time), ..Default::default() })
                .and_then(|found| compare_all(&outputs, &found, &cpu.run(inputs())?));
            found
                .map_err(|cause| cause.at(format_args!("run {} with graphs {graphs}", run + 1)))?;
        }
    }
    Ok(())
}

fn compare_all(outputs: &[(DType, Name)], found: &Outputs, expected: &Outputs) -> Result<()> {
    let mismatch = |&(dtype, name): &(DType, Name)| {
        let (found, expected) = (&found[name], &expected[name]);
        let mismatch = compare(found, expected, tolerance(expected.dtype())).err()?;
        let number = outputs.iter().filter(|it| it.0 == dtype).position(|it| it.1 == name)?;
        Some(format!("output {number} in {dtype} {mismatch}"))
    };
    let mismatches: Vec<_> = outputs.iter().filter_map(mismatch).collect();
    if mismatches.is_empty() {
        Ok(())
    } else {
        Err(error!(DeviceFailed, "{}", mismatches.join("; ")))
    }
}

/// A few roundings of the type. The narrower floats are only converted to, which is exact.
fn tolerance(dtype: DType) -> Tolerance {
    Tolerance::OfLargest(match dtype {
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        DType::F16 => 2e-3,
        DType::BF16 => 2e-2,
        _ => 0.0,
    })
}
