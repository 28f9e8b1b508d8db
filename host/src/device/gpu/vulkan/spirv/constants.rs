//! The integers and truths that are known before a shader runs.

use std::collections::HashMap;

use super::{
    module::{Id, Instruction, Module},
    op,
};

/// By id. A truth is 0 or 1.
pub type Known = HashMap<Id, u32>;

/// The module's constants, as they have been set.
pub fn of(module: &Module) -> Known {
    let (mut known, mut integers) = (Known::new(), Vec::new());
    for Instruction { op, operands } in &module.instructions {
        let value = match (*op, &operands[..]) {
            (op::TYPE_INT, &[id, 32, _]) => {
                integers.push(id);
                None
            }
            (op::CONSTANT_TRUE | op::SPEC_CONSTANT_TRUE, _) => Some(1),
            (op::CONSTANT_FALSE | op::SPEC_CONSTANT_FALSE, _) => Some(0),
            (op::CONSTANT | op::SPEC_CONSTANT, [of_type, _, number]) => {
                integers.contains(of_type).then_some(*number)
            }
            (op::SPEC_CONSTANT_OP, [_, _, inner, operands @ ..]) => {
                evaluate(*inner as u16, operands, &|id| known.get(&id).copied())
            }
            _ => None,
        };
        known.extend(value.map(|value| (operands[1], value)));
    }
    known
}

/// The result of an instruction with these `operands`, if it follows from what is `known`.
pub fn evaluate(op: u16, operands: &[Id], known: &dyn Fn(Id) -> Option<u32>) -> Option<u32> {
    let [a, b] = [0, 1].map(|at| operands.get(at).and_then(|&id| known(id)));
    match op {
        op::SELECT => return known(operands[if a? == 0 { 2 } else { 1 }]),
        op::LOGICAL_NOT => return Some(a? ^ 1),
        op::LOGICAL_AND if a == Some(0) || b == Some(0) => return Some(0),
        op::LOGICAL_OR if a == Some(1) || b == Some(1) => return Some(1),
        _ => {}
    }
    let (a, b) = (a?.cast_signed(), b?.cast_signed());
    let value = match op {
        op::I_ADD => a.wrapping_add(b),
        op::I_SUB => a.wrapping_sub(b),
        op::I_MUL => a.wrapping_mul(b),
        op::S_DIV => a.checked_div(b)?,
        op::SHIFT_RIGHT_ARITHMETIC => a.checked_shr(b.cast_unsigned())?,
        op::LOGICAL_AND | op::BITWISE_AND => a & b,
        op::LOGICAL_OR => a | b,
        op::I_EQUAL => (a == b).into(),
        op::I_NOT_EQUAL => (a != b).into(),
        op::S_GREATER_THAN => (a > b).into(),
        op::S_GREATER_THAN_EQUAL => (a >= b).into(),
        op::S_LESS_THAN => (a < b).into(),
        op::S_LESS_THAN_EQUAL => (a <= b).into(),
        _ => return None,
    };
    Some(value.cast_unsigned())
}
