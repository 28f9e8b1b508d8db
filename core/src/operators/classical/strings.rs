//! Strings in the operators that take tensors of any type.

use alloc::{vec, vec::Vec};

use super::tables::{AnyTensor, total_length};
use crate::{
    Result, bail,
    graph::{Like, Var},
    onnx::{Attribute, STRING, Type},
    operators::{Op, container::placeholder, item::Item},
    primitive::{Classical, Notation, Primitive},
    tensor::{DType, Strings},
};

type Lowering<'a, 'g> = &'a dyn Fn(Op<'g>) -> Result<Vec<Item<'g>>>;

/// Each output of these holds only elements of its inputs, or the empty string.
#[rustfmt::skip]
const MOVE_ELEMENTS: &[&str] = &[
    "ArrayFeatureExtractor", "Compress", "Concat", "ConcatFromSequence", "DepthToSpace", "Expand",
    "Flatten", "Gather", "GatherElements", "GatherND", "OneHot", "Pad", "Reshape", "ReverseSequence",
    "Scatter", "ScatterElements", "ScatterND", "SequenceAt", "SequenceConstruct", "SequenceErase",
    "SequenceInsert", "Slice", "SpaceToDepth", "Split", "SplitToSequence", "Squeeze", "Tile",
    "Transpose", "Unsqueeze", "Where",
];

/// The results of `op` if it is one of those operators and takes or gives strings. `lower` does it
/// for numbers.
#[inline(never)]
pub fn with_strings<'g>(op: &Op<'g>, lower: Lowering<'_, 'g>) -> Result<Option<Vec<Item<'g>>>> {
    let is_strings = |at| matches!(op.inputs.get(at), Some(Some(Item::Strings { .. })));
    let names_strings = |name| op.maybe_int(name).map(|code| code == Some(STRING));
    let result = match op.node.op_type {
        "Constant" => return Ok(constant(op)?.map(|constant| vec![constant])),
        "SequenceEmpty" if names_strings("dtype")? => {
            placeholder(op.builder, &Type::Sequence(Type::Strings(None).into()))?
        }
        "Cast" if names_strings("to")? => printed(op.any_tensor(0)?, Notation::General).into(),
        "CastLike" if is_strings(1) => printed(op.any_tensor(0)?, Notation::General).into(),
        _ if !(0..op.inputs.len()).any(is_strings) => return Ok(None),
        "Cast" | "CastLike" => {
            let to = op.optional(1).map(|like| Ok(like.dtype()));
            let to = to.unwrap_or_else(|| op.required("to", Op::dtype))?;
            return lower(op.clone().with(0, parsed(op.any_tensor(0)?, to))).map(Some);
        }
        "Equal" => {
            let operands = broadcast(op.any_tensor(0)?, op.any_tensor(1)?)?;
            Item::Tensor(op.builder.apply(Primitive::Classical(Classical::Equal), &operands))
        }
        "Shape" | "Size" | "SequenceLength" => return lower(as_spans(op).0).map(Some),
        name if MOVE_ELEMENTS.contains(&name) => return moved(op, lower).map(Some),
        "Scan" | "SequenceMap" | "Trilu" | "Unique" => {
            bail!(Unsupported, "it does not take strings")
        }
        _ => return Ok(None),
    };
    Ok(Some(vec![result]))
}

fn constant<'g>(op: &Op<'g>) -> Result<Option<Item<'g>>> {
    let strings = match ["value", "value_string", "value_strings"].map(|name| op.attribute(name)) {
        [Some(Attribute::Strings(strings)), ..] => Strings::clone(strings),
        [_, Some(Attribute::Text(one)), _] => Strings::new(&[], [one])?,
        [.., Some(Attribute::Texts(all))] => Strings::new(&[all.len()], all)?,
        _ => return Ok(None),
    };
    Ok(Some(Item::constant_strings(op.builder, &strings)))
}

fn moved<'g>(op: &Op<'g>, lower: Lowering<'_, 'g>) -> Result<Vec<Item<'g>>> {
    op.choice("reduction", &[("none", ())])?;
    let (on_spans, texts) = as_spans(op);
    let text = op.builder.concat(&texts, 0);
    let result = |spans: Item<'g>| match spans {
        // Or else strings that a loop mixes would double their text on every trip.
        Item::Tensor(spans) if texts.len() > 1 && op.scope.trip.is_some() => {
            let nothing = 0.like(spans).expand(spans.shape());
            let operands = [spans, text, nothing, text];
            AnyTensor::made(Classical::Join, &operands, total_length(spans)).into()
        }
        _ => Item::Strings { spans: spans.into(), text },
    };
    Ok(lower(on_spans)?.into_iter().map(result).collect())
}

/// `op` with spans for its strings, which mark these texts end to end. A sequence, whose spans cannot
/// be shifted, is always an operator's first input.
fn as_spans<'g>(op: &Op<'g>) -> (Op<'g>, Vec<Var<'g>>) {
    let (mut op, mut texts) = (op.clone(), Vec::new());
    let (mut starts, mut end) = (hashbrown::HashMap::new(), None::<Var>);
    for input in op.inputs.iter_mut().flatten() {
        let Item::Strings { spans, text } = input.clone() else { continue };
        let start = *starts.entry(text.value()).or_insert_with(|| {
            texts.push(text);
            let length = text.dim(0).squeeze([0]) * Strings::START;
            end.replace(length.biased(end))
        });
        *input = match *spans {
            Item::Tensor(spans) => Item::Tensor(spans.biased(start)),
            sequence => sequence,
        };
    }
    (op, texts)
}

/// The spans and the text of `a` and then of `b`, in the shape that they broadcast to.
pub fn broadcast<'g>(a: AnyTensor<'g>, b: AnyTensor<'g>) -> Result<[Var<'g>; 4]> {
    let ([a, a_text], [b, b_text]) = (a.strings()?, b.strings()?);
    Ok([a.expand(b.shape()), a_text, b.expand(a.shape()), b_text])
}

/// `x` as strings.
pub fn printed(x: AnyTensor, notation: Notation) -> AnyTensor {
    let AnyTensor { elements, text: None } = x else { return x };
    let bytes = elements.shape().product() * notation.most_bytes() as i64;
    AnyTensor::made(
        Classical::Print(notation),
        &[elements.rounded().cast(widest(elements.dtype()))],
        bytes,
    )
}

/// `x` as numbers of the widest type like `dtype`, if it is strings.
pub fn parsed(x: AnyTensor, dtype: DType) -> Var {
    let step = Primitive::Classical(Classical::Parse(widest(dtype)));
    x.text.map_or(x.elements, |text| x.elements.apply(step, &[text]))
}

fn widest(dtype: DType) -> DType {
    match dtype {
        DType::U64 => DType::U64,
        _ if dtype.is_float() => DType::F64,
        _ => DType::I64,
    }
}
