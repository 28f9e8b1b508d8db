//! Kernels made of dot products.

use super::call::Loops;
use crate::{
    device::Layouts,
    primitive::{Attention, AxisWindow, Binary, Conv},
    tensor::{DType, PerAxis, resolve_axis, stray_index},
};

pub fn matmul() -> Loops {
    Loops::new(|call| {
        let (a, b) = (call.operand(0), call.operand(1));
        let (rows, columns) = (a.rank() - 2, a.rank() - 1);
        call.for_each_index(&call.output(0).shape, |index| {
            let mut top = PerAxis::from_iter(index.iter().copied());
            top[rows] = 0;
            let row = a.lane(&index[..columns], columns);
            call.store(index, row.dot(&b.lane(&top, rows), a.shape[columns], call));
        });
    })
}

pub fn grouped_matmul(groups: usize) -> Loops {
    Loops::fallible(move |call| {
        let (a, b, output) = (call.operand(0), call.operand(1), call.output(0));
        for row in call.steps(0..a.shape[0]) {
            let chosen = call.operand(2).at(&[row]).to_i64();
            let group = resolve_axis(chosen, groups).map_err(|_| stray_index(chosen, groups))?;
            for column in call.steps(0..output.shape[1]) {
                let weights = b.lane(&[0, group * output.shape[1] + column], 0);
                output.set_at(&[row, column], a.lane(&[row], 1).dot(&weights, a.shape[1], call));
            }
        }
        Ok(())
    })
}

pub fn conv(conv: &Conv, layouts: &Layouts) -> Loops {
    let [input, weights, output] =
        [&layouts.operands[0], &layouts.operands[1], &layouts.outputs[0]];
    let axes = conv.axes(&input.shape, &weights.shape, &output.shape);
    let (in_per_group, out_per_group) =
        (input.shape[1] / conv.groups, output.shape[1] / conv.groups);
    let is_transposed = conv.transposed.is_some();
    let source = if is_transposed { transposed_source } else { forward_source };
    Loops::new(move |call| {
        let (input, weights) = (call.operand(0), call.operand(1));
        call.for_each_index(&call.output(0).shape, |index| {
            let first_channel = index[1] / out_per_group * in_per_group;
            let mut pixel = PerAxis::from_iter(index.iter().copied());
            let mut tap = pixel.clone();
            pixel[1] = first_channel;
            (tap[0], tap[1]) = match is_transposed {
                true => (first_channel, index[1] % out_per_group),
                false => (index[1], 0),
            };
            let product = |pixel: &[usize], tap: &[usize], length| {
                let filter = weights.lane(tap, usize::from(!is_transposed));
                input.lane(pixel, 1).dot(&filter, length, call)
            };
            let mut sum = product(&[], &[], 0);
            call.for_each_index(&weights.shape[2..], |spatial_tap| {
                for (axis, window) in axes.iter().enumerate() {
                    let Some(at) = source(window, index[axis + 2], spatial_tap[axis]) else {
                        return;
                    };
                    (pixel[axis + 2], tap[axis + 2]) = (at, spatial_tap[axis]);
                }
                sum = Binary::Add.apply(sum, product(&pixel, &tap, in_per_group));
            });
            call.store(index, sum);
        });
    })
}

/// The input that `tap` brings to `output`, unless that is padding.
fn forward_source(window: &AxisWindow, output: usize, tap: usize) -> Option<usize> {
    usize::try_from(window.tap(output, tap)).ok().filter(|&at| at < window.input)
}

/// The input that `tap` sends to `output`, if any does.
fn transposed_source(window: &AxisWindow, output: usize, tap: usize) -> Option<usize> {
    let distance = usize::try_from(output as isize - window.tap(0, tap)).ok()?;
    let at = distance / window.stride;
    (distance % window.stride == 0 && at < window.input).then_some(at)
}

pub fn attention(attention: Attention, layouts: &Layouts) -> Loops {
    let (rows, columns) = (layouts.outputs[0].rank() - 2, layouts.outputs[0].rank() - 1);
    let length = layouts.operands[1].shape[rows];
    let loops = Loops::new(move |call| {
        let ([keys, values], output) = ([1, 2].map(|at| call.operand(at)), call.output(0));
        call.for_each_index(&output.shape[..columns], |row| {
            let mut index = PerAxis::from_iter(row.iter().copied().chain([0]));
            let lane = |operand: usize| call.operand(operand).lane(row, columns);
            let mask = attention.mask(call.operands.len()).map(lane);
            let masking = |key| mask.map_or(0.0, |mask| mask.get(key).to_f64());
            let seen = attention.bounds().map_or(0..length, |bounds| {
                Attention::seen(bounds.map(|bound| lane(bound).get(0).to_i64()), length)
            });
            let is_hidden = |key| attention.hiding_mask.is_some_and(|it| masking(key) <= it.into());
            let seen = if call.steps(seen.clone()).all(is_hidden) { 0..0 } else { seen };
            let seen = || call.steps(seen.clone());

            let mut highest = f64::NEG_INFINITY;
            for key in seen() {
                index[rows] = key;
                let product = lane(0).dot(&keys.lane(&index, columns), keys.shape[columns], call);
                let score = product.to_f64() * f64::from(attention.scale);
                let capped = |cap: f64| cap * libm::tanh(score / cap);
                let score =
                    attention.softcap.map_or(score, |cap| capped(cap.into())) + masking(key);
                // A large mask must absorb the score here as it does in the operands' own type.
                let score = if keys.dtype == DType::F64 { score } else { f64::from(score as f32) };
                call.remember(key, score);
                highest = highest.max(score);
            }
            seen().for_each(|key| call.remember(key, libm::exp(call.recall(key) - highest)));
            let sink = attention.sinks().map(|it| libm::exp(lane(it).get(0).to_f64() - highest));
            let total: f64 = seen().map(|key| call.recall(key)).chain(sink).sum();
            for column in call.steps(0..output.shape[columns]) {
                (index[rows], index[columns]) = (0, column);
                let values = values.lane(&index, rows);
                let term = |key| call.recall(key) / total * values.get(key).to_f64();
                output.lane(row, columns).set(column, seen().map(term).sum::<f64>() + 0.0);
            }
        });
    });
    loops.with_workspace(length * size_of::<f64>())
}
