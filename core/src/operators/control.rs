//! Operators that run subgraphs.

use alloc::vec::Vec;

use super::{
    Op,
    common::{END, declared_sizes},
    item::{Item, ItemKind},
};
use crate::{
    Result, ensure,
    graph::{Like, LoopStep, Var},
    onnx::{Type, ValueInfo},
    tensor::{DType, resolve_axis},
};

pub fn branch(op: Op) -> Result<Vec<Item>> {
    let condition = scalar(op.input(0)?, DType::Bool);
    choose(condition, &|taken| {
        op.lower(op.graph(if taken { "then_branch" } else { "else_branch" })?, Vec::new(), None)
    })
}

/// What `lower` gives for the value that a scalar `condition` has in a run.
pub fn choose<'g>(
    condition: Var<'g>,
    lower: &dyn Fn(bool) -> Result<Vec<Item<'g>>>,
) -> Result<Vec<Item<'g>>> {
    if let Some(known) = condition.item() {
        return lower(known.is_true());
    }
    let mut kinds = Vec::new();
    let parts = condition.builder().branch(condition, |taken| {
        let results = lower(taken)?;
        let found: Vec<_> = results.iter().map(Item::kind).collect();
        kinds = if taken { found } else { either(&kinds, &found)? };
        Ok(parts(&results))
    })?;
    Ok(assemble(&kinds, &mut &parts[..]))
}

pub fn repeat<'g>(op: Op<'g>) -> Result<Vec<Item<'g>>> {
    let body = op.graph("body")?;
    let always = op.builder.scalar(DType::Bool, true);
    let limit = op.optional(0).unwrap_or_else(|| op.builder.scalar(DType::I64, i64::MAX));
    let (limit, start) =
        (scalar(limit, DType::I64), scalar(op.optional(1).unwrap_or(always), DType::Bool));
    let initial = op.items_from(2)?;
    ensure!(
        body.inputs.len() >= 2,
        InvalidModel,
        "a loop's body must take a counter and a condition"
    );
    let (carried, found) = (initial.len(), body.outputs.len());
    ensure!(found > carried, InvalidModel, "a loop carries {carried} values and gives {found}");

    // Less may be known of a sequence on later trips than on the first; then try again with that.
    let mut kinds: Vec<ItemKind> = initial.iter().map(Item::kind).collect();
    loop {
        let (mut widened, mut stays_optional) = (kinds.clone(), Vec::new());
        let results = op.builder.repeat(limit, start, &parts(&initial), |trip, mut values| {
            let inputs = [trip, always].into_iter().zip(&body.inputs).map(as_declared);
            let inputs = inputs.chain(assemble(&kinds, &mut values)).collect();
            let mut next = op.lower(body, inputs, Some(trip))?;
            let stacked = next.split_off(1 + carried);
            let go_on = scalar(next.remove(0).tensor()?, DType::Bool);
            stays_optional =
                next.iter().map(|item| matches!(item, Item::Optional { .. })).collect();
            let fitted = |(item, kind): (Item<'g>, &_)| match kind {
                ItemKind::Optional(_) => item.optional(op.builder.scalar(DType::Bool, true)),
                _ => item,
            };
            let next: Vec<_> = next.into_iter().zip(&kinds).map(fitted).collect();
            widened = either(&widened, &next.iter().map(Item::kind).collect::<Vec<_>>())?;
            Ok(LoopStep { go_on, carried: parts(&next), stacked: tensors(&stacked)? })
        })?;
        if widened == kinds {
            let mut rest = &results[..];
            let last = assemble(&kinds, &mut rest).into_iter().zip(stays_optional);
            let last = last.map(|(item, optional)| if optional { item } else { item.content() });
            let stacks = rest.iter().zip(&body.outputs[1 + carried..]);
            let stacks =
                stacks.map(|(&stack, slice)| Item::Tensor(declared_if_empty(stack, slice)));
            return Ok(last.chain(stacks).collect());
        }
        // Being unused would not drop this attempt, if it checks any sizes.
        op.builder.withdraw_loop();
        kinds = widened;
    }
}

pub fn scan<'g>(op: Op<'g>) -> Result<Vec<Var<'g>>> {
    let first = usize::from(op.opset < 9);
    let inputs = (first..op.inputs.len()).map(|at| op.input(at)).collect::<Result<Vec<_>>>()?;
    let (scanned, found) = (op.positive("num_scan_inputs")?, inputs.len());
    ensure!(scanned <= found as i64, InvalidModel, "cannot scan {scanned} of {found} inputs");
    let (states, scanned) = inputs.split_at(found - scanned as usize);
    let axis = |at| if op.opset < 9 { Ok(1) } else { entry(&op, "scan_input_axes", at) };
    let longest = scanned[0].dim(axis(0)?);
    // Refuses an input of another length than the first, whose excess would be passed over.
    let mut scanned = scanned.to_vec();
    for (at, input) in scanned.iter_mut().enumerate().skip(1) {
        *input = input.reshape_axis(axis(at)?, &[longest]);
    }
    if op.opset >= 9 {
        return scan_once(&op, states, &scanned, longest.squeeze([0]));
    }
    // Here everything has a leading batch axis, and each sequence may have a length of its own.
    let batch = scanned[0].dim(0).squeeze([0]);
    let always = op.builder.scalar(DType::Bool, true);
    op.builder.repeat(batch, always, &[], |at, _| {
        let own = |all: &[Var<'g>]| all.iter().map(|x| x.gather(at, 0)).collect::<Vec<_>>();
        let length = op.optional(0).map_or(longest, |lengths| lengths.gather(at, 0));
        let mut stacked = scan_once(&op, &own(states), &own(&scanned), scalar(length, DType::I64))?;
        stacked[states.len()..].iter_mut().for_each(|x| *x = x.padded_to(0, longest));
        Ok(LoopStep { go_on: always, carried: Vec::new(), stacked })
    })
}

fn scan_once<'g>(
    op: &Op<'g>,
    states: &[Var<'g>],
    scanned: &[Var<'g>],
    length: Var<'g>,
) -> Result<Vec<Var<'g>>> {
    let (body, always) = (op.graph("body")?, op.builder.scalar(DType::Bool, true));
    let (carried, found) = (states.len(), body.outputs.len());
    ensure!(found >= carried, InvalidModel, "a scan carries {carried} values and gives {found}");
    let directions = if op.opset < 9 { "directions" } else { "scan_input_directions" };
    let mut results = op.builder.repeat(length, always, states, |trip, states| {
        let mut inputs = states.to_vec();
        for (at, input) in scanned.iter().enumerate() {
            let position = if entry(op, directions, at)? == 0 { trip } else { length - 1 - trip };
            inputs.push(input.gather(position, entry(op, "scan_input_axes", at)?));
        }
        let inputs = inputs.into_iter().map(Item::Tensor).collect();
        let mut carried = tensors(&op.lower(body, inputs, Some(trip))?)?;
        Ok(LoopStep { go_on: always, stacked: carried.split_off(states.len()), carried })
    })?;
    for (at, stacked) in results[carried..].iter_mut().enumerate() {
        *stacked = declared_if_empty(*stacked, &body.outputs[carried + at]);
        if entry(op, "scan_output_directions", at)? != 0 {
            *stacked = stacked.reversed(0);
        }
        let axis = entry(op, "scan_output_axes", at)?;
        if axis != 0 {
            *stacked = with_trips_along(*stacked, axis)?;
        }
    }
    Ok(results)
}

/// `stack` with its first axis moved to `axis`.
fn with_trips_along(stack: Var, axis: i64) -> Result<Var> {
    if let Some(rank) = stack.rank() {
        let mut order: Vec<usize> = (1..rank).collect();
        order.insert(resolve_axis(axis, rank)?, 0);
        return Ok(stack.transpose(&order));
    }
    let (trips, slice, at) = (stack.dim(0), stack.dims(1, END), stack.axes().gather([axis], 0));
    let (before, after) = (slice.slice(0, [0], at), slice.slice(0, at, [END]));
    let slices = stack.reshape_to(&[trips, before.product(), after.product()]);
    Ok(slices.swap(0, 1).reshape_to(&[before, trips, after]))
}

/// A loop's counter or condition, which is a vector of one element if the body says so.
fn as_declared<'g>((scalar, input): (Var<'g>, &ValueInfo)) -> Item<'g> {
    let is_vector = matches!(&input.value_type, Some(Type::Tensor { dims: Some(dims), .. }) if !dims.is_empty());
    Item::Tensor(if is_vector { scalar.unsqueeze([0]) } else { scalar })
}

/// A loop of no trips has no slice to take sizes from. Those that loading could not work out are then
/// as the body declares them for its output `slice`, and otherwise 0.
fn declared_if_empty<'g>(stack: Var<'g>, slice: &ValueInfo) -> Var<'g> {
    let Some(Type::Tensor { dims: Some(dims), .. }) = &slice.value_type else { return stack };
    let declared = declared_sizes(dims);
    let is_empty = || stack.dim(0).equals(0);
    let Some(rank) = stack.rank() else {
        let count = is_empty().select([declared.len() as i64].like(stack), 0);
        return stack.reshape_to(&[stack.shape(), declared.like(stack).slice(0, [0], count)]);
    };
    let is_news = |&(axis, size): &(i64, i64)| size > 0 && stack.size(axis).is_none();
    let news = (1..).zip(declared).filter(|_| rank == 1 + dims.len()).filter(is_news);
    news.fold(stack, |stack, (axis, size)| {
        stack.reshape_axis(axis, &[is_empty().select([size].like(stack), stack.dim(axis))])
    })
}

/// Entry `at` of a list attribute whose entries are 0 by default.
fn entry(op: &Op, name: &str, at: usize) -> Result<i64> {
    Ok(op.ints(name)?.and_then(|list| list.get(at).copied()).unwrap_or(0))
}

/// Exporters also give a lone number as a vector.
fn scalar(x: Var, dtype: DType) -> Var {
    x.cast(dtype).reshape([0; 0])
}

fn tensors<'g>(items: &[Item<'g>]) -> Result<Vec<Var<'g>>> {
    let is_tensor = items.iter().all(|item| matches!(item, Item::Tensor(_)));
    ensure!(is_tensor, Unsupported, "only tensors of numbers can be stacked or scanned");
    items.iter().map(Item::tensor).collect()
}

fn parts<'g>(items: &[Item<'g>]) -> Vec<Var<'g>> {
    items.iter().flat_map(Item::parts).collect()
}

fn assemble<'g>(kinds: &[ItemKind], parts: &mut &[Var<'g>]) -> Vec<Item<'g>> {
    kinds.iter().map(|kind| kind.assemble(parts)).collect()
}

fn either(a: &[ItemKind], b: &[ItemKind]) -> Result<Vec<ItemKind>> {
    let (first, second) = (a.len(), b.len());
    ensure!(first == second, InvalidModel, "the branches give {first} and {second} results");
    a.iter().zip(b).map(|(a, b)| a.or(b)).collect()
}
