//! An [`Expr`] as the `Formula` of `elementwise.h`.

use pumice_core::{
    primitive::{Binary, Expr, Term, TermId, Unary},
    tensor::DType,
};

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
    let is_rough = !results.is_empty() && may_be_rough(expr);
    lines.extend(expr.terms().iter().enumerate().map(|(id, &(dtype, term))| {
        let rough = (is_rough && dtype == DType::F32).then(|| rough_value(expr, term)).flatten();
        let value = rough.unwrap_or_else(|| value(dtype, term));
        format!("        const {} t{id} = {value};", type_name(dtype))
    }));
    lines.push(format!("        return t{};\n    }}\n}};", expr.terms().len() - 1));
    lines.join("\n")
}

/// Whether an epilogue is an activation such as GELU or SiLU, which ends in a rounding to 16 bits and
/// has nothing that would magnify a small error.
fn may_be_rough(expr: &Expr) -> bool {
    let is_curve = |term: Term| matches!(term, Term::Unary(Unary::Erf | Unary::Sigmoid, _));
    let is_mild = |&(dtype, term): &(DType, Term)| match term {
        Term::Input(_) | Term::Constant(_) | Term::Cast(_) => dtype.is_float(),
        Term::Binary(Binary::Div, _, divisor) => reciprocal(expr, divisor).is_some(),
        _ => is_curve(term) || matches!(term, Term::Binary(Binary::Add | Binary::Mul, ..)),
    };
    let terms = expr.terms();
    expr.dtype().is_half() && terms.iter().all(is_mild) && terms.iter().any(|it| is_curve(it.1))
}

fn rough_value(expr: &Expr, term: Term) -> Option<String> {
    match term {
        Term::Unary(op, x) => Some(format!("rough::{op:?}(t{x})")),
        Term::Binary(Binary::Div, x, divisor) => {
            let factor = reciprocal(expr, divisor)?.to_bits().into();
            Some(format!("t{x} * {}", constant(DType::F32, factor)))
        }
        _ => None,
    }
}

/// That of a term, if both are normal constants of `f32`.
fn reciprocal(expr: &Expr, term: TermId) -> Option<f32> {
    let (DType::F32, Term::Constant(bits)) = expr.terms()[term] else { return None };
    Some(f32::from_bits(bits as u32).recip()).filter(|it| it.is_normal())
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

    #[test]
    fn an_epilogue_is_rough_only_where_rounding_to_16_bits_hides_it() {
        let is_rough = |last: Binary, dtype| {
            let mut expr = Expr::identity(DType::F32);
            let gate = expr.push(DType::F32, Term::Unary(Unary::Sigmoid, 0));
            let active = expr.push(DType::F32, Term::Binary(last, 0, gate));
            expr.push(dtype, Term::Cast(active));
            definition(&expr, &[DType::F32], &[]).contains("rough::")
        };
        assert!(is_rough(Binary::Mul, DType::F16));
        assert!(!is_rough(Binary::Mul, DType::F64) && !is_rough(Binary::Div, DType::F16));
    }
}
