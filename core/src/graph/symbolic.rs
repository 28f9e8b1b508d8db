//! Follows single integers through shape arithmetic, so that `reshape(x, [shape(y)[0], -1, 64])`
//! is known to keep `y`'s first size and to end in 64.

use alloc::vec::Vec;

use super::Node;
use crate::{
    facts::{Contents, Dim, Fact, Symbols},
    primitive::{Binary, Expr, Indexing, Inference, Primitive, Term, View},
    tensor::{DType, Tensor},
};

/// The elements of a node's short `result`, where they can be followed.
pub(super) fn elements(node: &Node, facts: &mut Inference, result: &Fact) -> Option<Vec<Dim>> {
    let count = result.count().filter(|&count| count <= Inference::MAX_ELEMENTS)?;
    if node.primitive == Primitive::Shape {
        return Some(facts.inputs[0].dims.as_ref()?.to_vec());
    }
    let operands = &facts.inputs[..node.operands().len()];
    let is_followed = |fact: &&Fact| matches!(fact.contents, Contents::Symbolic(_));
    let is_listed =
        |fact: &&Fact| is_index_type(fact.dtype) && fact.rank().is_some_and(|rank| rank <= 1);
    let joins = matches!(node.primitive, Primitive::Concat { .. });
    let are_listed = operands.iter().all(is_listed) && is_listed(&result);
    if !(are_listed && (joins || operands.iter().any(is_followed))) {
        return None;
    }
    let lists: Vec<Vec<Dim>> =
        (0..operands.len()).map(|input| facts.elements(input).ok()).collect::<Option<_>>()?;
    match &node.primitive {
        Primitive::Concat { .. } => Some(lists.concat()),
        Primitive::View(View::Reinterpret(_) | View::Prologue) => None,
        Primitive::View(_) | Primitive::Gather(Indexing::Slices(_)) => {
            rearranged(node, facts, &lists[0])
        }
        Primitive::Map(expr) => (0..count)
            .map(|at| element(expr, facts.symbols, |input| lists[input][at % lists[input].len()]))
            .collect(),
        _ => None,
    }
}

fn is_index_type(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::I32 | DType::Bool)
}

/// Moves elements as the node moves their positions.
fn rearranged(node: &Node, facts: &Inference, elements: &[Dim]) -> Option<Vec<Dim>> {
    let sizes = &[elements.len()][..facts.inputs[0].rank()?];
    let positions =
        Tensor::from_scalars(DType::I64, sizes, (0..elements.len() as u64).map(Into::into));
    let others = facts.inputs[1..].iter().map(|fact| fact.constant().cloned());
    let inputs: Vec<Tensor> = [positions.ok()].into_iter().chain(others).collect::<Option<_>>()?;
    let moved = node.evaluate(&inputs).ok()?[0].to_vec::<u32>();
    Some(moved.into_iter().map(|position| elements[position as usize]).collect())
}

fn element(expr: &Expr, symbols: &mut Symbols, input: impl Fn(usize) -> Dim) -> Option<Dim> {
    let mut values: Vec<Dim> = Vec::new();
    for &(dtype, term) in expr.terms() {
        let fixed = |value| Dim::Fixed(dtype.round(value).to_i64());
        let known = match term {
            _ if !is_index_type(dtype) => return None,
            Term::Input(index) => Some(input(index)),
            Term::Constant(bits) => Some(fixed(dtype.decode(bits))),
            Term::Cast(x) => match values[x] {
                Dim::Fixed(number) => Some(fixed(number.into())),
                symbol => (dtype != DType::Bool).then_some(symbol),
            },
            Term::Unary(op, x) => values[x].fixed().map(|x| fixed(op.apply(dtype, x.into()))),
            Term::Binary(op, a, b) => match (values[a], values[b]) {
                (Dim::Fixed(a), Dim::Fixed(b)) => Some(fixed(op.apply(a.into(), b.into()))),
                (a, b) => binary(op, a, b, symbols),
            },
            Term::Quantize(..) | Term::Dequantize(..) => None,
            Term::Select(test, a, b) => {
                values[test].fixed().map(|test| values[if test != 0 { a } else { b }])
            }
        };
        values.push(known.unwrap_or_else(|| symbols.any_integer()));
    }
    values.pop()
}

fn binary(op: Binary, a: Dim, b: Dim, symbols: &mut Symbols) -> Option<Dim> {
    let is_negative = |dim: Dim| dim.fixed().is_some_and(|number| number < 0);
    match (op, b) {
        (Binary::Add, _) => Some(symbols.add(a, b)),
        (Binary::Sub, _) => Some(symbols.sub(a, b)),
        (Binary::Mul, _) => Some(symbols.mul(a, b)),
        (Binary::Div, Dim::Fixed(divisor @ 1..)) if symbols.is_size(a) => {
            Some(symbols.div_floor(a, divisor))
        }
        (Binary::Equal, _) if a == b => Some(Dim::Fixed(1)),
        // Exporters test each size against -1 before an Expand.
        (Binary::Equal, _) if symbols.is_size(a) && is_negative(b) => Some(Dim::Fixed(0)),
        _ => None,
    }
}
