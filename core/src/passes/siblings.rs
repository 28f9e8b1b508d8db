//! Merges products of one input, such as those that give attention its queries, keys and values.
//!
//! One wide product fills a GPU better than several narrow ones, and saves their launches. Each
//! sibling's bias and scale go with it, and its result becomes a view of the whole.

use alloc::{vec, vec::Vec};

use hashbrown::HashMap;

use super::Editor;
use crate::{
    Result,
    graph::Value,
    primitive::{Binary, Expr, Primitive, Term, View},
    tensor::{Bytes, DType, Tensor, zeroed_bytes},
};

/// What may follow a sibling, in this order, each with the operand that changes nothing.
const FOLLOWERS: [(Binary, f32); 2] = [(Binary::Add, -0.0), (Binary::Mul, 1.0)];

/// A product with 16-bit weights, whose result is only rearranged.
struct Sibling {
    product: usize,
    /// The product, or the last of the [`FOLLOWERS`] that it has.
    last: usize,
    weights: Tensor,
    /// For each of the followers, its operand for each column.
    operands: [Option<Vec<f32>>; 2],
}

pub(super) fn merge(editor: &mut Editor) -> Result<()> {
    let readers = |at| editor.node(at).inputs.iter().map(move |&input| (input, at));
    let last_readers: HashMap<Value, usize> = editor.positions().flat_map(readers).collect();
    let (mut families, mut numbers) = (Vec::<Vec<Sibling>>::new(), HashMap::new());
    for at in editor.positions() {
        let Some(sibling) = Sibling::new(editor, at, &last_readers) else { continue };
        let key = (editor.node(at).inputs[0], sibling.weights.dtype(), sibling.weights.shape()[0]);
        let number = *numbers.entry(key).or_insert(families.len());
        families.resize_with(families.len().max(number + 1), Vec::new);
        families[number].push(sibling);
    }
    families.iter().filter(|family| family.len() > 1).try_for_each(|family| replace(editor, family))
}

impl Sibling {
    fn new(editor: &Editor, product: usize, last_readers: &HashMap<Value, usize>) -> Option<Self> {
        let node = editor.node(product);
        let is_marked = node.primitive == Primitive::MatMul && node.half.is_some();
        let weights = editor.fact(*node.inputs.get(1).filter(|_| is_marked)?).constant()?;
        let &[(1..), columns @ (1..)] = &**weights.shape() else { return None };
        // Weights that others share would be held twice.
        (weights.dtype().is_half() && editor.uses(node.inputs[1]) == 1).then_some(())?;
        let only_reader = |at: usize| {
            let result = editor.node(at).outputs[0];
            last_readers.get(&result).copied().filter(|_| editor.uses(result) == 1)
        };
        let mut last = product;
        let operands = FOLLOWERS.map(|(op, _)| {
            let (next, result) = (only_reader(last)?, editor.node(last).outputs[0]);
            let mut orders = editor.either_way(editor.node(next).outputs[0], op);
            let operand = editor.fact(orders.find(|[first, _]| *first == result)?[1]).constant()?;
            let by_column = match **operand.shape() {
                [] | [1] => vec![operand.item()?.to_f64() as f32; columns],
                [count] if count == columns => operand.to_vec(),
                _ => return None,
            };
            last = next;
            Some(by_column)
        });
        let is_rearranged = matches!(editor.node(only_reader(last)?).primitive, Primitive::View(_));
        is_rearranged.then(|| Self { product, last, weights: weights.clone(), operands })
    }

    fn columns(&self) -> usize {
        self.weights.shape()[1]
    }
}

fn replace(editor: &mut Editor, family: &[Sibling]) -> Result<()> {
    let (first, weights) = (family[0].product, side_by_side(family)?);
    let inputs = vec![editor.node(first).inputs[0], editor.constant(weights)];
    let mut whole = editor.insert_inferred(first, Primitive::MatMul, inputs);
    for (number, (op, neutral)) in FOLLOWERS.into_iter().enumerate() {
        if family.iter().all(|sibling| sibling.operands[number].is_none()) {
            continue;
        }
        let part =
            |it: &Sibling| it.operands[number].clone().unwrap_or(vec![neutral; it.columns()]);
        let all: Vec<f32> = family.iter().flat_map(part).collect();
        let mut expr = Expr::identity(DType::F32);
        let operand = expr.push(DType::F32, Term::Input(1));
        expr.push(DType::F32, Term::Binary(op, 0, operand));
        let inputs = vec![whole, editor.constant(Tensor::new(&[all.len()], &all)?)];
        whole = editor.insert_inferred(first, Primitive::Map(expr), inputs);
    }
    let mut start = 0;
    for sibling in family {
        let (end, mut inputs) = (start + sibling.columns() as i64, vec![whole]);
        for bound in [start, end, -1, 1] {
            inputs.push(editor.constant(Tensor::new(&[1], &[bound])?));
        }
        editor.rewrite(sibling.last, Primitive::View(View::Slice), inputs);
        start = end;
    }
    Ok(())
}

fn side_by_side(family: &[Sibling]) -> Result<Tensor> {
    let (dtype, rows) = (family[0].weights.dtype(), family[0].weights.shape()[0]);
    let columns: usize = family.iter().map(Sibling::columns).sum();
    let (mut bytes, mut start) = (zeroed_bytes(rows * columns * dtype.size())?, 0);
    for sibling in family {
        let (part, length) = (sibling.weights.to_dense()?, sibling.columns() * dtype.size());
        let rows = bytes.chunks_exact_mut(columns * dtype.size());
        for (to, from) in rows.zip(part.borrow()?.bytes().chunks_exact(length)) {
            to[start..][..length].copy_from_slice(from);
        }
        start += length;
    }
    Tensor::from_bytes(dtype, &[rows, columns], Bytes::new(bytes))
}
