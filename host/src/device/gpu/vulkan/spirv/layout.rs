//! Offsets and strides for the constants that a module now has.
//!
//! glslang fixes them for the arrays' default sizes, and SPIR-V does not let them follow a constant.

use std::collections::HashMap;

use super::{
    constants::Known,
    module::{Id, Instruction, Module},
    op,
};

const ARRAY_STRIDE: u32 = 6;
const OFFSET: u32 = 35;

/// How C lays a type out, in bytes.
#[derive(Clone, Default)]
struct Layout {
    size: u32,
    alignment: u32,
    /// Of an array.
    stride: u32,
    /// Of a struct's members.
    offsets: Vec<u32>,
}

/// Lays out as C does every type that has a layout, as `launch::Arguments` writes them.
pub fn lay_out(module: &mut Module, constants: &Known) {
    let mut layouts = HashMap::new();
    for Instruction { op, operands } in &module.instructions {
        let found = layout(*op, operands, constants, &layouts);
        layouts.extend(found.map(|layout| (operands[0], layout)));
    }
    for Instruction { op, operands } in &mut module.instructions {
        let Some(layout) = operands.first().and_then(|id| layouts.get(id)) else { continue };
        match (*op, &mut operands[1..]) {
            (op::DECORATE, [ARRAY_STRIDE, stride]) => *stride = layout.stride,
            (op::MEMBER_DECORATE, [member, OFFSET, offset]) => {
                *offset = layout.offsets[*member as usize]
            }
            _ => {}
        }
    }
}

fn layout(
    op: u16,
    operands: &[u32],
    constants: &Known,
    layouts: &HashMap<Id, Layout>,
) -> Option<Layout> {
    let repeated = |element: &Id, count: u32| {
        let &Layout { size, alignment, .. } = layouts.get(element)?;
        Some(Layout { size: size * count, alignment, stride: size, offsets: Vec::new() })
    };
    match (op, operands) {
        (op::TYPE_INT | op::TYPE_FLOAT, [_, bits, ..]) => {
            Some(Layout { size: bits / 8, alignment: bits / 8, ..Layout::default() })
        }
        (op::TYPE_VECTOR, [_, element, count]) => repeated(element, *count),
        (op::TYPE_ARRAY, [_, element, length]) => repeated(element, *constants.get(length)?),
        (op::TYPE_STRUCT, [_, members @ ..]) => {
            let mut whole = Layout { alignment: 1, ..Layout::default() };
            for member in members {
                let &Layout { size, alignment, .. } = layouts.get(member)?;
                let offset = whole.size.next_multiple_of(alignment);
                whole.offsets.push(offset);
                (whole.size, whole.alignment) = (offset + size, whole.alignment.max(alignment));
            }
            Some(Layout { size: whole.size.next_multiple_of(whole.alignment), ..whole })
        }
        _ => None,
    }
}
