//! Finding out what there is to tune, by watching a model being planned.

use std::sync::{Arc, Mutex};

use pumice_core::{
    Result,
    device::{Kernel, Layouts, Preparation, Step},
    facts::Fact,
    primitive::{Expr, Primitive},
    tensor::Layout,
};

use super::Subject;
use crate::device::gpu::{GpuPreparation, choices, kernels::GpuKernel};
use crate::system::lock;

/// A step with real sizes.
pub struct Problem {
    pub subject: Subject,
    /// How many steps of the model it stands for.
    pub steps: usize,
    pub(super) step: Arc<OwnedStep>,
    operands: Vec<Layout>,
    outputs: Vec<Layout>,
}

impl Problem {
    pub(super) fn layouts(&self) -> Layouts<'_> {
        Layouts { operands: &self.operands, arguments: &[], outputs: &self.outputs, lean: false }
    }

    pub fn is_convolution(&self) -> bool {
        matches!(self.step.primitive, Primitive::Conv(_))
    }
}

/// A [`Step`] that outlives its preparing.
pub(super) struct OwnedStep {
    primitive: Primitive,
    epilogue: Option<Expr>,
    pub inputs: Vec<Fact>,
    output: Fact,
}

impl OwnedStep {
    /// Lends `work` the step, with `right` for its second operand.
    pub fn lend<T>(&self, right: &Fact, work: impl FnOnce(&Step) -> T) -> T {
        let mut inputs: Vec<_> = self.inputs.iter().collect();
        inputs[1] = right;
        work(&Step {
            primitive: &self.primitive,
            epilogue: self.epilogue.as_ref(),
            inputs: &inputs,
            outputs: &[&self.output],
            half: None,
            lean: false,
            store: None,
            interrupt: &Default::default(),
        })
    }
}

/// Collects the sizes that a model's tunable steps are planned for.
#[derive(Clone, Default)]
pub struct Survey(Arc<Mutex<Vec<Problem>>>);

impl Survey {
    /// `preparation`, with kernels that report to this survey.
    pub fn watch<'a>(&self, preparation: GpuPreparation<'a>) -> Box<dyn Preparation + 'a> {
        Box::new(Watching { preparation, survey: self.clone() })
    }

    /// Each distinct problem so far, in the order of the model.
    pub fn take_problems(&self) -> Vec<Problem> {
        std::mem::take(&mut lock(&self.0))
    }

    fn add(&self, operator: &str, step: &Arc<OwnedStep>, layouts: &Layouts) {
        let [input, output] = choices::shapes_of(layouts);
        let subject = Subject { operator: operator.into(), input, output };
        let mut problems = lock(&self.0);
        match problems.iter_mut().find(|known| known.subject == subject) {
            Some(known) => known.steps += 1,
            None if layouts.operands.iter().any(|operand| operand.count() == 0) => {}
            None => {
                let (operands, outputs) = (layouts.operands.into(), layouts.outputs.into());
                problems.push(Problem { subject, steps: 1, step: step.clone(), operands, outputs });
            }
        }
    }
}

struct Watching<'a> {
    preparation: GpuPreparation<'a>,
    survey: Survey,
}

impl Preparation for Watching<'_> {
    fn prepare(&mut self, step: &Step) -> Result<Option<Arc<dyn Kernel>>> {
        let operator = choices::operator_of(self.preparation.start(step)?, step);
        let (kernel, operator) = match (self.preparation.prepare_tuned(step)?, operator) {
            (Some(kernel), Some(operator)) => (kernel, operator),
            (kernel, _) => return Ok(kernel.map(|kernel| Arc::new(kernel) as _)),
        };
        let step = Arc::new(OwnedStep {
            primitive: step.primitive.clone(),
            epilogue: step.epilogue.cloned(),
            inputs: step.inputs.iter().copied().cloned().collect(),
            output: step.outputs[0].clone(),
        });
        // Steps that share a kernel are planned, and so counted, once. That is the price of sharing weights.
        let kernel = GpuKernel { may_be_shared: kernel.packed_operand.is_some(), ..kernel };
        let survey = self.survey.clone();
        // It declines to write into part of a larger tensor, since a bench's output is dense.
        Ok(Some(Arc::new(kernel.clone().with_plan(move |layouts| {
            kernel.launch_for(layouts).inspect(|_| survey.add(&operator, &step, layouts))
        }))))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.preparation.compile()
    }
}
