// The terms of a formula. The host writes the body of `formula`: a call of one of these for each term,
// with the type of its operands. They are named after its `Term`, `Unary` and `Binary`, which define
// them. A result is not rounded to a narrow type until it goes through `Cast`, or is stored.

#define ON_FLOATS(name, function) \
    Number name(const Type t, const Number x) { return t == F64 ? number(function(f64(x))) : number(function(f32(x))); }
ON_FLOATS(Floor, floor)
ON_FLOATS(Ceil, ceil)
ON_FLOATS(Round, roundEven)
ON_FLOATS(Sqrt, Sqrt)
ON_FLOATS(Exp, Exp)
ON_FLOATS(Expm1, Expm1)
ON_FLOATS(Log, Log)
ON_FLOATS(Log1p, Log1p)
ON_FLOATS(Erf, Erf)
ON_FLOATS(Sigmoid, Sigmoid)
ON_FLOATS(Sin, Sin)
ON_FLOATS(Cos, Cos)
ON_FLOATS(Tan, Tan)
ON_FLOATS(Asin, Asin)
ON_FLOATS(Acos, Acos)
ON_FLOATS(Atan, Atan)
ON_FLOATS(Sinh, Sinh)
ON_FLOATS(Cosh, Cosh)
ON_FLOATS(Tanh, Tanh)
ON_FLOATS(Asinh, Asinh)
ON_FLOATS(Acosh, Acosh)
ON_FLOATS(Atanh, Atanh)

// Quicker forms for f32, as in `arithmetic.h` of the HIP kernels.
Number RoughSigmoid(const Type t, const Number x) {
    // Some drivers make a quotient exact, and slow.
    const float root = inversesqrt(1 + exp(-f32(x)));
    return number(root * root);
}

Number RoughErf(const Type t, const Number x) {
    const float size = abs(f32(x)), high = fma(-0.002944161, size, 0.029590053);
    const float power = fma(fma(fma(high, size, -0.14866564), size, -0.91850936), size, -1.627889);
    return Number(floatBitsToUint(1 - exp2(power * size)) | x.x & 1u << 31, 0);
}

// `types` has that of the result in its low byte, and that of `x` in the next.
Number Cast(const int types, const Number x) { return cast_to(types & 0xff, types >> 8, x); }
Number Constant(const Type t, const Bits bits) { return wide(t, bits); }

bool is_negative(const Type t, const Number x) { return is_less(t, x, Number(0)); }
Number whole_number(const Type t, const int x) { return t == F64 ? number(double(x)) : IS_FLOAT(t) ? number(float(x)) : number(x); }

Number Sign(const Type t, const Number x) {
    return is_nan(t, x) ? x : whole_number(t, int(is_less(t, Number(0), x)) - int(is_negative(t, x)));
}

Number Not(const Type t, const Number x) {
    return IS_FLOAT(t) || t == BOOL ? whole_number(t, int(is_equal(t, x, Number(0)))) : ~x;
}

Number Rem(const Type t, const Number a, const Number b) {
    if (IS_FLOAT(t)) return t == F64 ? number(Rem(f64(a), f64(b))) : number(Rem(f32(a), f32(b)));
    return b == Number(0) ? b : number(u64(a) - u64(Div(t, a, b)) * u64(b));
}

Number Mod(const Type t, const Number a, const Number b) {
    const Number rest = Rem(t, a, b);
    return !is_equal(t, rest, Number(0)) && is_negative(t, rest) != is_negative(t, b) ? Add(t, rest, b) : rest;
}

Number Pow(const Type t, const Number a, const Number b) {
    if (IS_FLOAT(t)) return t == F64 ? number(Pow(f64(a), f64(b))) : number(Pow(f32(a), f32(b)));
    if (is_negative(t, b) && i64(a) != 1 && i64(a) != -1) return number(i64(a) == 0 ? -1 : 0);
    uint64_t power = 1, square = u64(a);
    ROLLED for (uint64_t left = u64(b); left != 0; left >>= 1, square *= square) power *= (left & 1) != 0 ? square : 1;
    return number(power);
}

// These five take integers.
Number And(const Type t, const Number a, const Number b) { return a & b; }
Number Or(const Type t, const Number a, const Number b) { return a | b; }
Number Xor(const Type t, const Number a, const Number b) { return a ^ b; }

Number ShiftLeft(const Type t, const Number a, const Number b) {
    return is_negative(t, b) ? a : u64(b) >= 64 ? Number(0) : number(u64(a) << b.x);
}

Number ShiftRight(const Type t, const Number a, const Number b) {
    if (is_negative(t, b)) return a;
    if (u64(b) >= 64) return number(is_negative(t, a) ? -1 : 0);
    return is_signed(t) ? number(i64(a) >> b.x) : number(u64(a) >> b.x);
}

Number Equal(const Type t, const Number a, const Number b) { return number(is_equal(t, a, b)); }
Number Less(const Type t, const Number a, const Number b) { return number(is_less(t, a, b)); }
Number LessOrEqual(const Type t, const Number a, const Number b) { return number(is_less(t, a, b) || is_equal(t, a, b)); }
Number Select(const Type t, const Number test, const Number a, const Number b) { return is_equal(t, test, Number(0)) ? b : a; }

// To u8 or i8, which `t` is. NaN gives the least.
Number Quantize(const Type t, const Number steps, const Number zero_point) {
    const float lowest = t == I8 ? -128 : 0, whole = roundEven(f32(steps)) + f32(zero_point);
    return number(int(min(whole > lowest ? whole : lowest, lowest + 255)));
}

Number Dequantize(const Type t, const Number x, const Number scale, const Number zero_point) {
    precise const float real = (float(int(x.x)) - f32(zero_point)) * f32(scale);
    return number(real);
}

// The formula's inputs, and then the scales of a quantised layer.
const int MAX_INPUTS = 8, SCALES = 8;
struct Inputs { Number at[MAX_INPUTS + SCALES]; };

Number formula(const Inputs inputs) { return inputs.at[0]; }

// The formula's inputs are RESULTS and then OPERANDS from memory, whose types take a byte each.
GIVEN(120) int RESULTS = 0;
GIVEN(121) int OPERANDS = 1;
GIVEN(122) int TENSORS = 2;
GIVEN(123) int LOW_TYPES = 1;
GIVEN(126) int HIGH_TYPES = 0;
GIVEN(124) Type Output = F32;

WALK_TYPE(FormulaWalk, TENSORS);

// The operands and then the output, seen as rows of columns.
struct Elementwise {
    Address starts[TENSORS];
    float scales[SCALES];
    int columns;
    int column_stride[TENSORS];
    FormulaWalk rows;
};
