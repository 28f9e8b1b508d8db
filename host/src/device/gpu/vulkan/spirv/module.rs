//! A SPIR-V module as a list of instructions.

use std::collections::HashMap;

use super::op;

const MAGIC: u32 = 0x0723_0203;
const VERSION_1_6: u32 = 0x0001_0600;
const LOCAL_SIZE: u32 = 17;

pub type Id = u32;

pub struct Instruction {
    pub op: u16,
    pub operands: Vec<u32>,
}

pub struct Module {
    /// Above every id.
    bound: Id,
    pub instructions: Vec<Instruction>,
    pub names: HashMap<String, Id>,
}

impl Instruction {
    pub fn new(op: u16, operands: &[u32]) -> Self {
        Self { op, operands: operands.into() }
    }

    /// The id that one within a function defines.
    pub fn result(&self) -> Option<Id> {
        match self.op {
            op::LABEL => Some(self.operands[0]),
            op::STORE | op::MATRIX_STORE | op::CONTROL_BARRIER | op::MEMORY_BARRIER => None,
            op::LOOP_MERGE..=op::UNREACHABLE => None,
            _ => self.operands.get(1).copied(),
        }
    }

    /// The operands of one within a function that may be ids of that function.
    pub fn ids_mut(&mut self) -> impl Iterator<Item = &mut Id> {
        let op = self.op;
        let is_id = move |at: usize| match op {
            op::SELECTION_MERGE => at < 1,
            op::FUNCTION | op::VARIABLE | op::STORE | op::LOOP_MERGE => at < 2,
            op::LOAD | op::COMPOSITE_EXTRACT => at < 3,
            op::VECTOR_SHUFFLE | op::COMPOSITE_INSERT | op::MATRIX_STORE => at < 4,
            op::MATRIX_LOAD | op::MATRIX_MULTIPLY_ADD => at < 5,
            op::EXT_INST => at != 3,
            op::SWITCH => at == 0 || at % 2 == 1,
            _ => true,
        };
        self.operands.iter_mut().enumerate().filter(move |(at, _)| is_id(*at)).map(|(_, id)| id)
    }

    /// The blocks that a branch may go to.
    pub fn targets(&self) -> Vec<Id> {
        match self.op {
            op::BRANCH => self.operands.clone(),
            op::SWITCH => self.operands[1..].iter().copied().step_by(2).collect(),
            _ => self.operands[1..3].into(),
        }
    }
}

impl Module {
    pub fn new(bound: Id, instructions: Vec<Instruction>) -> Self {
        let name = |Instruction { operands, .. }: &Instruction| {
            let text = String::from_utf8_lossy(bytemuck::cast_slice(&operands[1..]));
            (text.trim_end_matches('\0').into(), operands[0])
        };
        let names = instructions.iter().filter(|it| it.op == op::NAME).map(name).collect();
        Self { bound, instructions, names }
    }

    pub fn new_id(&mut self) -> Id {
        self.bound += 1;
        self.bound - 1
    }

    /// Where the first instruction is that has this opcode, and operands that `fit`.
    pub fn position(&self, op: u16, fit: impl Fn(&[u32]) -> bool) -> usize {
        let found = self.instructions.iter().position(|it| it.op == op && fit(&it.operands));
        found.expect("every shader has it")
    }

    pub fn entry_point(&self) -> Id {
        self.instructions[self.position(op::ENTRY_POINT, |_| true)].operands[1]
    }

    /// Sets a specialisation constant. A shader that has no use for one need not declare it.
    pub fn set(&mut self, name: &str, value: u64) {
        let Some(&id) = self.names.get(name) else { return };
        let is_constant = |it: &&mut Instruction| {
            (op::SPEC_CONSTANT_TRUE..=op::SPEC_CONSTANT).contains(&it.op) && it.operands[1] == id
        };
        let constant = self.instructions.iter_mut().find(is_constant).expect("it is a constant");
        match &mut constant.operands[2..] {
            [] if value == 0 => constant.op = op::SPEC_CONSTANT_FALSE,
            [] => constant.op = op::SPEC_CONSTANT_TRUE,
            words => words.copy_from_slice(&[value as u32, (value >> 32) as u32][..words.len()]),
        }
    }

    /// Gives a block so many `threads`, and adds each of `float_modes` with its capability.
    pub fn set_execution_modes(&mut self, threads: u32, float_modes: &[[u32; 3]]) {
        let entry = self.entry_point();
        let at = self.position(op::EXECUTION_MODE, |operands| operands[1] == LOCAL_SIZE);
        self.instructions[at].operands[2] = threads;
        for &[capability, mode, width] in float_modes {
            let at = self.position(op::EXECUTION_MODE, |_| true);
            self.instructions
                .insert(at, Instruction::new(op::EXECUTION_MODE, &[entry, mode, width]));
            self.instructions.insert(0, Instruction::new(op::CAPABILITY, &[capability]));
        }
    }

    pub fn words(&self) -> Vec<u32> {
        let mut words = vec![MAGIC, VERSION_1_6, 0, self.bound, 0];
        for Instruction { op, operands } in &self.instructions {
            words.push((operands.len() as u32 + 1) << 16 | u32::from(*op));
            words.extend(operands);
        }
        words
    }
}
