//! The modules that `shaders/build.py` has compiled.
//!
//! The archive is LZMA. Within it, each module has a name and a body, each after its length. A body is
//! the bound of its ids and then, for each instruction, the opcode, the number of operands, and the
//! operands. All numbers are LEB128.
//!
//! An operand is a difference, above a bit for its sign and a lowest bit that says whether it is far. A
//! near one differs from the current id, and raises that. A far one differs from the last far one at its
//! place in such an instruction, and becomes the current id if it names a new function or block. Code
//! that modules share thus has the same bytes, whatever its ids.

use std::{collections::HashMap, io::Read};

use lzma_rust2::LzmaReader;
use pumice_core::{Result, error};

use super::{
    module::{Instruction, Module},
    op,
};

const PACKED: &[u8] = include_bytes!("../shaders/modules.lzma");

pub struct Archive(Vec<u8>);

impl Archive {
    pub fn open() -> Self {
        let mut bytes = Vec::new();
        let reader = LzmaReader::new_mem_limit(PACKED, u32::MAX, None);
        reader.and_then(|mut it| it.read_to_end(&mut bytes)).expect("the archive is whole");
        Self(bytes)
    }

    pub fn module(&self, wanted: &str) -> Result<Module> {
        let mut rest = &self.0[..];
        while !rest.is_empty() {
            let [name, body] = [(); 2].map(|()| {
                let length = number(&mut rest) as usize;
                rest.split_off(..length).expect("the archive is whole")
            });
            if name == wanted.as_bytes() {
                return Ok(decode(body));
            }
        }
        Err(error!(Unsupported, "there is no shader {wanted}"))
    }
}

fn decode(mut body: &[u8]) -> Module {
    let (bound, mut instructions) = (number(&mut body) as u32, Vec::new());
    let (mut last, mut current) = (HashMap::<(u16, usize), u32>::new(), 0);
    while !body.is_empty() {
        let (op, count) = (number(&mut body) as u16, number(&mut body) as usize);
        let operand = |place| {
            let code = number(&mut body);
            let change = (code >> 2 ^ (code >> 1 & 1).wrapping_neg()) as u32;
            if code & 1 == 0 {
                let near = change.wrapping_add(current);
                current = current.max(near);
                return near;
            }
            let far = last.entry((op, place)).or_default();
            *far = far.wrapping_add(change);
            if matches!((op, place), (op::FUNCTION, 1) | (op::LABEL, 0)) {
                current = *far;
            }
            *far
        };
        instructions.push(Instruction { op, operands: (0..count).map(operand).collect() });
    }
    Module::new(bound, instructions)
}

fn number(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|byte| byte & 0x80 == 0).map_or(0, |last| last + 1);
    let digits = bytes.split_off(..length).unwrap_or_default();
    digits.iter().rfold(0, |number, digit| number << 7 | u64::from(digit & 0x7f))
}
