//! `pumice doctor --full`: all that the first run on a new GPU should find out.
//!
//! `kinds` lists a model for each kind of kernel, `answers` holds those against the CPU, and `timings`
//! measures. All write their models with the `builder`, and run them on the `subject`.

mod answers;
mod builder;
mod kinds;
mod subject;
mod timings;

use super::report::{GpuReport, Report};
use crate::output;
pub use subject::Identity;
use subject::Subject;

/// Adds the verdicts and timings of the GPU with this `identity` to `gpu`, and what is wrong to `report`.
pub fn examine(report: &mut Report, gpu: &mut GpuReport, identity: &Identity) {
    let subject = match Subject::open(identity) {
        Ok(subject) => subject,
        Err(cause) => return gpu.fail(report, "to open", cause),
    };
    output::keep_warnings();
    let Identity { name: device, works, .. } = identity;
    // ROCm may abort the process on a fault, and then the last of these lines says where.
    let announce = |what: &str| output::complain("checking", &format_args!("{device}: {what}"));
    for kind in kinds::ALL {
        let types: Vec<_> = kind.types.iter().map(ToString::to_string).collect();
        let check = || {
            announce(kind.name);
            answers::check(&subject, kind)
        };
        let verdict = match works().then(check) {
            None => "not run".into(),
            Some(Ok(())) => format!("passed in {}", types.join(", ")),
            Some(Err(cause)) => {
                gpu.fail(report, kind.name, cause);
                "failed".into()
            }
        };
        gpu.kernels.add(kind.name, verdict);
    }
    if works() {
        announce("timings");
        if let Err(cause) = timings::measure(&subject, &mut gpu.timings) {
            gpu.fail(report, "the timings", cause);
        }
    }
    // A matrix unit or a graph that Pumice did without gave right answers, but is news too.
    for warning in output::take_warnings() {
        report.problem(format_args!("{device}: {warning}"), "send in this report");
    }
}
