//! An [`Expr`] as the `Formula` of `elementwise.h`.

use pumice_core::{
    primitive::{Expr, Term, Unary},
    tensor::DType,
};

use crate::device::gpu::launch::Rough;

/// What `types.h` calls an element type.
pub fn type_name(dtype: DType) -> String {
    if dtype == DType::Bool { "boolean".into() } else { dtype.to_string() }
}

pub fn definition(expr: &Expr, results: &[DType], operands: &[DType]) -> String {
    let loaded: Vec<_> = operands.iter().map(|&dtype| type_name(dtype)).collect();
    let parameters: Vec<_> = (results.iter().chain(operands).enumerate())
        .map(|(index, &dtype)| format!("{} x{index}", type_name(dtype)))
        .collect();
    let mut lines = vec![
        "struct Formula {".into(),
        format!("    using Operands = Quads<{}>;", loaded.join(", ")),
        format!("    using Output = {};", type_name(expr.dtype())),
        format!("    static DEVICE Output apply(const f32* scales, {}) {{", parameters.join(", ")),
    ];
    let terms = expr.terms().iter().zip(Rough::forms(expr, !results.is_empty()));
    lines.extend(terms.enumerate().map(|(id, (&(dtype, term), rough))| {
        let value = rough.map_or_else(|| value(dtype, term), rough_value);
        format!("        const {} t{id} = {value};", type_name(dtype))
    }));
    lines.push(format!("        return t{};\n    }}\n}};", expr.terms().len() - 1));
    lines.join("\n")
}

fn rough_value(rough: Rough) -> String {
    match rough {
        Rough::Curve(curve, x) => format!("rough::{curve:?}(t{x})"),
        Rough::Times(x, by) => format!("t{x} * {}", constant(DType::F32, by.to_bits().into())),
    }
}

fn value(dtype: DType, term: Term) -> String {
    let wide = match term {
        Term::Input(index @ Expr::MAX_INPUTS..) => {
            return format!("scales[{}]", index - Expr::MAX_INPUTS);
        }
        Term::Input(index) => return format!("x{index}"),
        Term::Constant(bits) => return constant(dtype, bits),
        Term::Select(test, a, b) => return format!("select(wide(t{test}) != 0, t{a}, t{b})"),
        Term::Quantize(steps, point) => {
            return format!("quantize<{}>(t{steps}, t{point})", type_name(dtype));
        }
        Term::Dequantize(x, scale, point) => return format!("(f32(t{x}) - t{point}) * t{scale}"),
        Term::Cast(x) => format!("wide(t{x})"),
        Term::Unary(Unary::Not, x) if dtype == DType::Bool => format!("wide(t{x}) ^ 1"),
        Term::Unary(op, x) => format!("op::{op:?}(wide(t{x}))"),
        Term::Binary(op, a, b) => format!("op::{op:?}(wide(t{a}), wide(t{b}))"),
    };
    format!("narrow<{}>({wide})", type_name(dtype))
}

/// The element with these bits, exactly.
pub fn constant(dtype: DType, bits: u64) -> String {
    format!("bits_as<{}>(u{}({bits:#x}ull))", type_name(dtype), 8 * dtype.size())
}

#[cfg(test)]
mod tests {
    use pumice_core::primitive::Binary;

    use super::*;

    #[test]
    fn an_epilogue_takes_the_result_first_and_loads_the_rest() {
        let mut expr = Expr::default();
        let result = expr.push(DType::F32, Term::Input(0));
        let bias = expr.push(DType::F16, Term::Input(1));
        let bias = expr.push(DType::F32, Term::Cast(bias));
        expr.push(DType::F32, Term::Binary(Binary::Add, result, bias));
        let text = definition(&expr, &[DType::F32], &[DType::F16]);
        assert!(text.contains("Quads<f16>") && text.contains("scales, f32 x0, f16 x1)"), "{text}");
        assert!(text.contains("t3 = narrow<f32>(op::Add(wide(t0), wide(t2)));"), "{text}");
    }
}
