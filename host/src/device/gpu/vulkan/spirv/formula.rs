//! An [`Expr`] as the body of `formula` in `formula.glsl`: a call of one of its functions for each term.

use pumice_core::{
    primitive::{Binary, Expr, Term, Unary},
    tensor::DType,
};

use super::{
    module::{Id, Instruction, Module},
    op,
};
use crate::device::gpu::launch::Rough;

struct Writer<'a> {
    module: &'a mut Module,
    /// The types `Number`, `int` and `uint`.
    number: Id,
    signed: Id,
    unsigned: Id,
    constants: Vec<Instruction>,
    body: Vec<Instruction>,
}

pub fn write(module: &mut Module, expr: &Expr, is_epilogue: bool) {
    let formula = module.names["formula"];
    // Its one parameter and its first label follow it.
    let start = module.position(op::FUNCTION, |operands| operands[1] == formula);
    let (number, inputs) =
        (module.instructions[start].operands[0], module.instructions[start + 1].operands[1]);
    let [unsigned, signed] = [0, 1].map(|is_signed| {
        module.instructions[module.position(op::TYPE_INT, |it| it[1..] == [32, is_signed])].operands
            [0]
    });
    let mut writer =
        Writer { module, number, signed, unsigned, constants: Vec::new(), body: Vec::new() };
    let mut terms = Vec::<(DType, Id)>::new();
    for (&(dtype, term), rough) in expr.terms().iter().zip(Rough::forms(expr, is_epilogue)) {
        let is_last = terms.len() + 1 == expr.terms().len();
        let value = match (term, rough) {
            (_, Some(rough)) => writer.rough(rough, &terms),
            // Storing rounds it.
            (Term::Cast(x), _) if is_last && dtype.is_half() && terms[x].0 == DType::F32 => {
                terms[x].1
            }
            _ => writer.term(dtype, term, inputs, &terms),
        };
        terms.push((dtype, value));
    }

    let Writer { module, constants, mut body, .. } = writer;
    body.push(Instruction::new(op::RETURN_VALUE, &[terms[terms.len() - 1].1]));
    let length = module.instructions[start..].iter().position(|it| it.op == op::FUNCTION_END);
    module.instructions.splice(start + 3..start + length.expect("a function ends"), body);
    let functions = module.position(op::FUNCTION, |_| true);
    module.instructions.splice(functions..functions, constants);
}

impl Writer<'_> {
    /// `earlier` has the type and the value of each term before this one.
    fn term(&mut self, dtype: DType, term: Term, inputs: Id, earlier: &[(DType, Id)]) -> Id {
        let value = |term: usize| earlier[term].1;
        match term {
            Term::Input(index) => self.add(op::COMPOSITE_EXTRACT, &[inputs, 0, index as u32]),
            Term::Constant(bits) => self.literal(dtype, bits),
            Term::Cast(x) => self.cast(dtype, earlier[x].0, value(x)),
            Term::Select(test, a, b) => {
                self.call("Select", earlier[test].0 as u32, &[test, a, b].map(value))
            }
            Term::Quantize(steps, point) => {
                self.call("Quantize", dtype as u32, &[steps, point].map(value))
            }
            Term::Dequantize(x, scale, point) => {
                self.call("Dequantize", dtype as u32, &[x, scale, point].map(value))
            }
            Term::Unary(Unary::Floor | Unary::Ceil | Unary::Round, x) if !dtype.is_float() => {
                value(x)
            }
            Term::Unary(function, x) => {
                // Integers go through f64, as they do on the host.
                let is_exact =
                    matches!(function, Unary::Neg | Unary::Abs | Unary::Sign | Unary::Not);
                let within = if dtype.is_float() || is_exact { dtype } else { DType::F64 };
                self.apply(&format!("{function:?}"), [dtype, within], &[earlier[x]])
            }
            Term::Binary(function, a, b) => {
                use Binary::{And, Or, ShiftLeft, ShiftRight, Xor};
                let is_bitwise = matches!(function, And | Or | Xor | ShiftLeft | ShiftRight);
                let within = if is_bitwise && dtype.is_float() { DType::I64 } else { earlier[a].0 };
                let name = format!("{function:?}");
                if function.result_type(DType::F32) == DType::Bool {
                    return self.call(&name, within as u32, &[a, b].map(value));
                }
                self.apply(&name, [dtype, within], &[earlier[a], earlier[b]])
            }
        }
    }

    fn rough(&mut self, rough: Rough, earlier: &[(DType, Id)]) -> Id {
        let single = DType::F32 as u32;
        match rough {
            Rough::Curve(curve, x) => {
                self.call(&format!("Rough{curve:?}"), single, &[earlier[x].1])
            }
            Rough::Times(x, factor) => {
                let factor = self.literal(DType::F32, factor.to_bits().into());
                self.call("Mul", single, &[earlier[x].1, factor])
            }
        }
    }

    fn literal(&mut self, dtype: DType, bits: u64) -> Id {
        let words =
            [bits, bits >> 32].map(|it| self.constant(op::CONSTANT, self.unsigned, &[it as u32]));
        let bits = self.constant(op::CONSTANT_COMPOSITE, self.number, &words);
        self.call("Constant", dtype as u32, &[bits])
    }

    /// A function that is worked out `within` one type, and rounded to `dtype`.
    fn apply(&mut self, name: &str, [dtype, within]: [DType; 2], operands: &[(DType, Id)]) -> Id {
        let converted =
            |&(own, x): &(DType, Id)| if own == within { x } else { self.cast(within, own, x) };
        let operands: Vec<_> = operands.iter().map(converted).collect();
        let result = self.call(name, within as u32, &operands);
        let is_rounded = dtype == within && (dtype == DType::F32 || dtype.size() == 8);
        if is_rounded { result } else { self.cast(dtype, within, result) }
    }

    fn cast(&mut self, to: DType, from: DType, x: Id) -> Id {
        self.call("Cast", (from as u32) << 8 | to as u32, &[x])
    }

    fn call(&mut self, name: &str, types: u32, operands: &[Id]) -> Id {
        let first = [self.module.names[name], self.constant(op::CONSTANT, self.signed, &[types])];
        self.add(op::FUNCTION_CALL, &[&first, operands].concat())
    }

    /// An instruction that gives a `Number`.
    fn add(&mut self, op: u16, operands: &[u32]) -> Id {
        let id = self.module.new_id();
        self.body.push(Instruction { op, operands: [&[self.number, id], operands].concat() });
        id
    }

    fn constant(&mut self, op: u16, of_type: Id, operands: &[u32]) -> Id {
        let id = self.module.new_id();
        self.constants.push(Instruction { op, operands: [&[of_type, id], operands].concat() });
        id
    }
}
