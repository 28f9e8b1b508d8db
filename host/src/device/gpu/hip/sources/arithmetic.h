// The elementwise functions on wide values, named after the host's `Unary` and `Binary`, which
// define them.

namespace op {

// Integers go through f64, as they do on the host.
#define FROM_LIBRARY(name, function)                           \
    template <class T> DEVICE auto name(T x) {                 \
        if constexpr (is_same<T, f32>) return function##f(x);  \
        else return function(f64(x));                          \
    }
FROM_LIBRARY(Sqrt, sqrt)
FROM_LIBRARY(Exp, exp)
FROM_LIBRARY(Expm1, expm1)
FROM_LIBRARY(Log, log)
FROM_LIBRARY(Log1p, log1p)
FROM_LIBRARY(Erf, erf)
FROM_LIBRARY(Sin, sin)
FROM_LIBRARY(Cos, cos)
FROM_LIBRARY(Tan, tan)
FROM_LIBRARY(Asin, asin)
FROM_LIBRARY(Acos, acos)
FROM_LIBRARY(Atan, atan)
FROM_LIBRARY(Sinh, sinh)
FROM_LIBRARY(Cosh, cosh)
FROM_LIBRARY(Tanh, tanh)
FROM_LIBRARY(Asinh, asinh)
FROM_LIBRARY(Acosh, acosh)
FROM_LIBRARY(Atanh, atanh)
#undef FROM_LIBRARY

#define ROUNDING(name, function)                                 \
    template <class T> DEVICE T name(T x) {                      \
        if constexpr (is_same<T, f32>) return function##f(x);    \
        else if constexpr (is_same<T, f64>) return function(x);  \
        else return x;                                           \
    }
ROUNDING(Floor, floor)
ROUNDING(Ceil, ceil)
ROUNDING(Round, rint)
#undef ROUNDING

// Signed overflow is undefined in C++, so integers wrap as unsigned ones.
#define WRAPPING(name, symbol)                         \
    template <class T> DEVICE T name(T a, T b) {       \
        if constexpr (is_float<T>) return a symbol b;  \
        else return T(u64(a) symbol u64(b));           \
    }
WRAPPING(Add, +)
WRAPPING(Sub, -)
WRAPPING(Mul, *)
#undef WRAPPING

template <class T> DEVICE T Neg(T x) {
    if constexpr (is_float<T>) return -x;
    else return Sub(T(0), x);
}

template <class T> DEVICE T Abs(T x) { return x == 0 ? T(0) : x < 0 ? Neg(x) : x; }
template <class T> DEVICE T Sign(T x) { return x != x ? x : T((x > 0) - (x < 0)); }
template <class T> DEVICE auto Sigmoid(T x) { return 1 / (1 + Exp(-(x * 1.0f))); }

template <class T> DEVICE T Not(T x) {
    if constexpr (is_float<T>) return x == 0;
    else return ~x;
}

template <class T> DEVICE T Div(T a, T b) {
    if constexpr (is_float<T>) return a / b;
    else return b == 0 ? 0 : is_signed<T> && b == T(-1) ? Neg(a) : a / b;
}

template <class T> DEVICE T Rem(T a, T b) {
    if constexpr (is_same<T, f32>) return fmodf(a, b);
    else if constexpr (is_same<T, f64>) return fmod(a, b);
    else return b == 0 || (is_signed<T> && b == T(-1)) ? 0 : a % b;
}

template <class T> DEVICE T Mod(T a, T b) {
    const T remainder = Rem(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

template <class T> DEVICE T Pow(T a, T b) {
    if constexpr (is_same<T, f32>) {
        return b == 2 ? a * a : powf(a, b);
    } else if constexpr (is_same<T, f64>) {
        return pow(a, b);
    } else {
        if (b < 0) return a == 1 ? 1 : a == 0 ? T(-1) : a != T(-1) ? 0 : b & 1 ? a : 1;
        T power = 1;
        for (; b != 0; b >>= 1, a = Mul(a, a)) power = b & 1 ? Mul(power, a) : power;
        return power;
    }
}

template <class T> DEVICE T Min(T a, T b) { return b < a || b != b ? b : a; }
template <class T> DEVICE T Max(T a, T b) { return b > a || b != b ? b : a; }
template <class T> DEVICE T And(T a, T b) { return T(integer_bits(a) & integer_bits(b)); }
template <class T> DEVICE T Or(T a, T b) { return T(integer_bits(a) | integer_bits(b)); }
template <class T> DEVICE T Xor(T a, T b) { return T(integer_bits(a) ^ integer_bits(b)); }

template <class T> DEVICE T ShiftLeft(T a, T b) {
    return b <= 0 ? a : b >= T(8 * sizeof(T)) ? T(0) : T(integer_bits(a) << int(b));
}

template <class T> DEVICE T ShiftRight(T a, T b) {
    if (b <= 0) return a;
    if (b >= T(8 * sizeof(T))) return a < 0 ? T(-1) : T(0);
    return is_signed<T> ? T(i64(a) >> int(b)) : T(u64(a) >> int(b));
}

template <class T> DEVICE u32 Equal(T a, T b) { return a == b; }
template <class T> DEVICE u32 Less(T a, T b) { return a < b; }
template <class T> DEVICE u32 LessOrEqual(T a, T b) { return a <= b; }

}  // namespace op

// Quicker forms, within 1e-6, for results that will be rounded to 16 bits.
namespace rough {

DEVICE f32 Exp(f32 x) { return rough_exp2(x * 1.44269504f); }
DEVICE f32 Sigmoid(f32 x) { return rough_reciprocal(1 + Exp(-x)); }

// The polynomial is a minimax fit to the logarithm of erfc, weighted by that.
DEVICE f32 Erf(f32 x) {
    const f32 size = fabsf(x);
    f32 power = fmaf(-0.002944161f, size, 0.029590053f);
    power = fmaf(fmaf(fmaf(power, size, -0.14866564f), size, -0.91850936f), size, -1.627889f);
    return copysignf(1 - rough_exp2(power * size), x);
}

}  // namespace rough

template <class T> DEVICE T multiply_add(T a, T b, T sum) {
    if constexpr (is_same<T, f32>) return fmaf(a, b, sum);
    else if constexpr (is_same<T, f64>) return fma(a, b, sum);
    else return op::Add(op::Mul(a, b), sum);
}

// To u8 or i8. A NaN passes the bounds, and the conversion takes it to zero.
template <class T> DEVICE T quantize(f32 steps, f32 zero_point) {
    constexpr f32 LOWEST = is_signed<T> ? -128 : 0;
    f32 whole = rintf(steps) + zero_point;
    return T(__float2int_rz(op::Min(whole > LOWEST ? whole : LOWEST, LOWEST + 255)));
}

template <class T> DEVICE T select(bool test, T a, T b) { return test ? a : b; }
DEVICE int smaller(int a, int b) { return a < b ? a : b; }
DEVICE int larger(int a, int b) { return a > b ? a : b; }

// Lets `Team::reduce` add, and find the largest.
struct Plus {
    template <class T> DEVICE T operator()(T a, T b) const { return op::Add(a, b); }
};
struct Largest {
    template <class T> DEVICE T operator()(T a, T b) const { return op::Max(a, b); }
};

// How reductions, pools and running totals combine elements.
enum class Reduction { Sum, Mean, Product, Max, Min, ArgMax, ArgMin };
