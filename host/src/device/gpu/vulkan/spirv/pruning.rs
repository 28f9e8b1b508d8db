//! Drops the branches that a module's constants rule out.
//!
//! A driver inlines every call before it folds anything, and so would go through the code for every type
//! at each load. Here each function gets a copy for each set of known arguments, with only the blocks
//! that those reach. That takes most of the time out of building a pipeline.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use super::{
    constants::{Known, evaluate},
    module::{Id, Instruction, Module},
    op,
};

/// A function, and those of its arguments that are known.
type Call = (Id, Vec<Option<u32>>);

/// What follows from the arguments of a call.
#[derive(Default)]
struct Analysis {
    known: Known,
    /// The blocks that are reached, and the edges that are taken.
    blocks: HashSet<Id>,
    edges: HashSet<[Id; 2]>,
    result: Option<u32>,
}

struct Pruner<'a> {
    module: &'a mut Module,
    constants: &'a Known,
    functions: HashMap<Id, &'a [Instruction]>,
    analyses: HashMap<Call, Rc<Analysis>>,
    copies: HashMap<Call, Id>,
    /// For each id within the old functions, those that stand for it.
    heirs: HashMap<Id, Vec<Id>>,
    code: Vec<Instruction>,
}

pub fn prune(module: &mut Module, constants: &Known) {
    let old = module.instructions.split_off(module.position(op::FUNCTION, |_| true));
    let functions = old.split_inclusive(|it| it.op == op::FUNCTION_END);
    let functions = functions.map(|body| (body[0].operands[1], body)).collect();
    let heirs = old.iter().filter_map(Instruction::result).map(|id| (id, Vec::new())).collect();
    let entry = module.entry_point();
    let (analyses, copies, code) = Default::default();
    let mut pruner = Pruner { module, constants, functions, analyses, copies, heirs, code };
    pruner.copy((entry, Vec::new()));

    let Pruner { module, heirs, code, .. } = pruner;
    for mut instruction in std::mem::take(&mut module.instructions) {
        match (instruction.op, instruction.operands.first().and_then(|id| heirs.get(id))) {
            (op::NAME, _) => {}
            (op::DECORATE, Some(heirs)) => module.instructions.extend(heirs.iter().map(|&heir| {
                instruction.operands[0] = heir;
                Instruction::new(op::DECORATE, &instruction.operands)
            })),
            _ => module.instructions.push(instruction),
        }
    }
    module.instructions.extend(code);
}

impl Pruner<'_> {
    fn value(&self, analysis: &Analysis, id: Id) -> Option<u32> {
        analysis.known.get(&id).or_else(|| self.constants.get(&id)).copied()
    }

    fn call(&self, analysis: &Analysis, operands: &[Id]) -> Call {
        (operands[2], operands[3..].iter().map(|&id| self.value(analysis, id)).collect())
    }

    /// The one block that a branch goes to, if that is known.
    fn target(&self, analysis: &Analysis, branch: &Instruction) -> Option<Id> {
        let operands = &branch.operands;
        match branch.op {
            op::BRANCH_CONDITIONAL => {
                Some(operands[2 - self.value(analysis, operands[0])? as usize])
            }
            op::SWITCH => {
                let selector = self.value(analysis, operands[0])?;
                let case = operands[2..].chunks(2).find(|case| case[0] == selector);
                Some(case.map_or(operands[1], |case| case[1]))
            }
            _ => None,
        }
    }

    /// A variable has a known value only if one store to it is reached, so this goes on until a pass
    /// rules out no more stores.
    fn analyse(&mut self, call: &Call) -> Rc<Analysis> {
        if let Some(known) = self.analyses.get(call) {
            return known.clone();
        }
        let mut settled = HashSet::new();
        loop {
            let (analysis, written_once) = self.pass(call, &settled);
            if written_once.is_subset(&settled) {
                return self.analyses.entry(call.clone()).or_insert(Rc::new(analysis)).clone();
            }
            settled.extend(written_once);
        }
    }

    /// Also gives the variables that one store sets to a known value, and that nothing else can change.
    /// glslang lists each block after all that lead to it, but for the way back to the start of a loop.
    fn pass(
        &mut self,
        (function, arguments): &Call,
        settled: &HashSet<Id>,
    ) -> (Analysis, HashSet<Id>) {
        let (mut found, mut arguments) = (Analysis::default(), arguments.iter());
        let (mut block, mut results) = (None, Vec::new());
        let mut writes = HashMap::<Id, Vec<Option<u32>>>::new();
        for instruction @ Instruction { op, operands } in self.functions[function] {
            if *op == op::LABEL {
                found.blocks.extend(block.is_none().then_some(operands[0]));
                block = Some(operands[0]);
            }
            if block.is_some_and(|block| !found.blocks.contains(&block)) {
                continue;
            }
            let (here, known) = (block.unwrap_or_default(), |id| self.value(&found, id));
            let mut note_write =
                |pointer, value| writes.get_mut(pointer).map(|all| all.push(value));
            let value = match *op {
                op::FUNCTION_PARAMETER => arguments.next().copied().flatten(),
                op::VARIABLE => writes.insert(operands[1], Vec::new()).and(None),
                op::STORE => note_write(&operands[0], known(operands[1])).and(None),
                op::LOAD if settled.contains(&operands[2]) => {
                    writes[&operands[2]].first().copied().flatten()
                }
                op::PHI => {
                    let taken =
                        operands[2..].chunks(2).filter(|it| found.edges.contains(&[it[1], here]));
                    agreed(taken.map(|it| known(it[0])))
                }
                op::RETURN_VALUE => {
                    results.push(known(operands[0]));
                    None
                }
                op::BRANCH | op::BRANCH_CONDITIONAL | op::SWITCH => {
                    let targets = self
                        .target(&found, instruction)
                        .map_or_else(|| instruction.targets(), |only| vec![only]);
                    found.edges.extend(targets.iter().map(|&target| [here, target]));
                    found.blocks.extend(targets);
                    None
                }
                // Whatever is given a variable may write it.
                op::FUNCTION_CALL | op::EXT_INST => {
                    operands[3..].iter().for_each(|id| _ = note_write(id, None));
                    let call = (*op == op::FUNCTION_CALL).then(|| self.call(&found, operands));
                    call.and_then(|call| self.analyse(&call).result)
                }
                _ => operands.get(2..).and_then(|operands| evaluate(*op, operands, &known)),
            };
            found.known.extend(value.map(|value| (operands[1], value)));
        }
        found.result = agreed(results.into_iter());
        writes.retain(|_, values| matches!(values[..], [Some(_)]));
        (found, writes.into_keys().collect())
    }

    /// The id of the copy that serves `call`.
    fn copy(&mut self, call: Call) -> Id {
        if let Some(&known) = self.copies.get(&call) {
            return known;
        }
        let (analysis, mut body) = (self.analyse(&call), self.live_code(&call));
        let mut renamed = HashMap::new();
        for old in body.iter().filter_map(Instruction::result) {
            let new = if old == call.0 && old == self.module.entry_point() {
                old
            } else {
                self.module.new_id()
            };
            renamed.insert(old, new);
            self.heirs.entry(old).or_default().push(new);
        }
        for instruction in &mut body {
            let is_call = instruction.op == op::FUNCTION_CALL;
            let callee = is_call.then(|| self.copy(self.call(&analysis, &instruction.operands)));
            instruction.ids_mut().for_each(|id| *id = renamed.get(id).copied().unwrap_or(*id));
            callee.into_iter().for_each(|callee| instruction.operands[2] = callee);
        }
        self.code.extend(body);
        *self.copies.entry(call.clone()).or_insert(renamed[&call.0])
    }

    /// The blocks that `call` reaches, and an empty one for each other that a construct still names.
    fn live_code(&mut self, call: &Call) -> Vec<Instruction> {
        let (analysis, mut code) = (self.analyse(call), Vec::<Instruction>::new());
        let (mut block, mut stubs) = (None, HashMap::new());
        for instruction @ Instruction { op, operands } in self.functions[&call.0] {
            block = if *op == op::LABEL {
                Some(operands[0])
            } else {
                block.filter(|_| *op != op::FUNCTION_END)
            };
            let here = block.unwrap_or_default();
            if block.is_some() && !analysis.blocks.contains(&here) {
                let stub =
                    stubs.remove(&here).map(|end| [Instruction::new(op::LABEL, &[here]), end]);
                code.extend(stub.into_iter().flatten());
                continue;
            }
            let mut kept = Instruction::new(*op, operands);
            match (*op, self.target(&analysis, instruction)) {
                (op::SELECTION_MERGE | op::LOOP_MERGE, _) => {
                    stubs.insert(operands[0], Instruction::new(op::UNREACHABLE, &[]));
                    stubs.extend(
                        (*op == op::LOOP_MERGE)
                            .then(|| (operands[1], Instruction::new(op::BRANCH, &[here]))),
                    );
                }
                (op::BRANCH_CONDITIONAL, Some(target)) => {
                    let merge = code.pop_if(|last| last.op == op::SELECTION_MERGE);
                    merge.into_iter().for_each(|merge| drop(stubs.remove(&merge.operands[0])));
                    kept = Instruction::new(op::BRANCH, &[target]);
                }
                // It stays a switch, since its case may break out of it.
                (op::SWITCH, Some(target)) => kept.operands = vec![operands[0], target],
                (op::PHI, _) => {
                    let taken = operands[2..]
                        .chunks(2)
                        .filter(|it| analysis.edges.contains(&[it[1], here]));
                    kept.operands.splice(2.., taken.flatten().copied());
                }
                _ => {}
            }
            code.push(kept);
        }
        code
    }
}

/// The value that all have, if they do.
fn agreed(mut values: impl Iterator<Item = Option<u32>>) -> Option<u32> {
    let first = values.next()?;
    first.filter(|_| values.all(|other| other == first))
}
