//! Recurrent layers: one launch for each step, with nothing for the host to decide between them.

use std::sync::Arc;

use pumice_core::{
    device::{Layouts, Step},
    primitive::{CellKind, GateActivation, Recurrent},
    tensor::{Layout, Order},
};

use super::{GpuKernel, KernelBuilder, lines::Team};
use crate::device::gpu::launch::{Arguments, Dispatch, Recipe, Series};

/// The sequences that share each weight that is read, where there are so many.
const ROWS: usize = 4;
/// The planes of `scratch` in `recurrent.hip`.
const SCRATCH_PLANES: usize = 4;

pub fn prepare(builder: &mut KernelBuilder, step: &Step, layer: Recurrent) -> Option<GpuKernel> {
    let weight = Some(step.inputs[1].dtype).filter(|dtype| dtype.is_float())?;
    let phases = if layer.kind == CellKind::Gru && !layer.resets_product { 2 } else { 1 };
    let rows_for = |batch: usize| if batch < ROWS { 1 } else { ROWS };
    let recipe = Recipe::new("recurrent")
        .element("Weight", weight)
        .number("GATES", layer.kind as usize)
        .number("PHASES", phases);
    let batch = step.inputs[0].size(1);
    let [for_few, for_many] = [1, ROWS].map(|guess| {
        builder.variant(recipe.clone().number("ROWS", rows_for(batch.unwrap_or(guess))))
    });
    let chip = builder.hardware.actual;

    let plan = move |layouts: &Layouts| {
        let operands = layouts.operands;
        let (inputs, weights) = (&operands[0], &operands[1]);
        let (steps, batch, hidden) = (inputs.shape[0], inputs.shape[1], weights.shape[0]);
        let teams = batch.div_ceil(rows_for(batch)) * hidden;
        let team = Team::new(chip, teams, hidden.div_ceil(4), weights.strides[0] == 1);

        let mut arguments = Arguments::new(layouts);
        arguments.operands(0..4).operand_if(4, operands.len() > 4).output(0).workspace(0);
        arguments.strides(inputs, [0, 1]).strides(weights, [0, 1]).stride(&operands[3], 0);
        arguments.ints([steps, batch, teams]).divisor(hidden).ints(team.fields());
        layer.activations.into_iter().for_each(|it| activation(&mut arguments, it));
        arguments.float(layer.clip.unwrap_or(f32::INFINITY));
        arguments.ints([layer.couples_gates, layer.reverse]).launch_number(steps.max(1) * phases);
        let scratch = SCRATCH_PLANES * batch * hidden;
        let variant = if rows_for(batch) == 1 { &for_few } else { &for_many };
        let dispatch = Dispatch::grid(variant, [team.blocks(teams), 1], arguments.bound(scratch))?;
        Ok(Series::new(vec![dispatch], scratch * size_of::<f32>()))
    };
    let required_order = |operand, layout: &Layout| {
        let fits = match operand {
            0 => layout.strides[2] == 1,
            2 | 4 => layout.is_dense_in(&Order::row_major(layout.rank())),
            _ => true,
        };
        (!fits).then(|| Order::row_major(layout.rank()))
    };
    Some(GpuKernel { required_order: Arc::new(required_order), ..GpuKernel::new(plan) })
}

/// Appends an `Activation`.
fn activation(arguments: &mut Arguments, activation: GateActivation) {
    match activation {
        GateActivation::Sigmoid => arguments.int(0).unused(5),
        GateActivation::Tanh { outer, inner } => arguments.int(1).floats([inner, outer]).unused(3),
        GateActivation::Ramp { slope, offset, bounds } => {
            arguments.int(2).floats([slope, 1.0, offset]).floats(bounds)
        }
    };
}
