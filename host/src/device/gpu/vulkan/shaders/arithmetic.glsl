// Arithmetic on floats, on doubles, and on Numbers of any type.

double double_power_of_two(const int exponent) { return packDouble2x32(uvec2(0, (exponent + 1023) << 20)); }

// The bits of 1 / 2π, after 128 zeros.
const uint64_t TURNS[] = {
    0, 0, 0x28be60db9391054aul, 0x7f09d5f47d4d3770ul, 0x36d8a5664f10e410ul, 0x7f9458eaf7aef158ul,
    0x6dc91b8e909374b8ul, 0x01924bba82746487ul, 0x3f877ac72c4a69cful, 0xba208d7d4baed121ul,
    0x3a671c09ad17df90ul, 0x4e64758e60d4ce7dul, 0x272117e2ef7e4a0eul, 0xc7fe25fff7816603ul,
    0xfbcbc462d6829b47ul, 0xdb4d9fb3c9f2c26dul, 0xd3d18fd9a797fa8bul, 0x5d49eeb1faf97c5eul,
    0xcf41ce7de294a4baul, 0x9afed7ec47e35742ul,
};

uint64_t turn_bits(const int first) { return TURNS[first >> 6] << (first & 63) | TURNS[(first >> 6) + 1] >> 1 >> (63 - (first & 63)); }

// Payne and Hanek's reduction, for `x` of at least 1/2: adds its nearest quarter turns, and gives the rest.
double take_quarter_turns(const double x, inout int quarters) {
    const uint64_t bits = doubleBitsToUint64(x), mantissa = bits & ((1ul << 52) - 1) | 1ul << 52;
    const int first = int(bits >> 52 & 0x7ff) - 1075 + 128;
    // Whole turns overflow, which leaves the fraction of one.
    const uint64_t more = turn_bits(first + 64) >> 32;
    uint64_t turn = mantissa * turn_bits(first) + (mantissa >> 32) * more;
    turn += ((mantissa & 0xffffffffu) * more + (mantissa >> 32) * (turn_bits(first + 96) >> 32)) >> 32;
    if (x < 0) turn = -turn;
    quarters += int((turn + (1ul << 61)) >> 62);
    return double(int64_t(turn << 2)) * (1.57079632679489661923lf / 18446744073709551616.0lf);
}

#define Real float
#define CONSTANT(name) name
#define TERMS(of_floats, of_doubles) (of_floats)
#define POWER_OF_TWO power_of_two
#include "elementary.glsl"
#undef Real
#undef CONSTANT
#undef TERMS
#undef POWER_OF_TWO

#define Real double
#define CONSTANT(name) DOUBLE_##name
#define TERMS(of_floats, of_doubles) (of_doubles)
#define POWER_OF_TWO double_power_of_two
#include "elementary.glsl"
#undef Real

// Near zero it is Taylor's series. Further out, the polynomial is a minimax fit to the logarithm of erfc,
// weighted for the relative error of erf.
float Erf(const float x) {
    const float size = min(abs(x), 4), square = x * x;
    float power = fma(fma(fma(-4.07021999e-5, size, 3.80957512e-4), size, -1.25162095e-3), size, -2.05896015e-4);
    power = fma(fma(fma(fma(power, size, 0.0193218488), size, -0.102814459), size, -0.636616489), size, -1.12837921);
    const float far = 1 - exp(power * size);
    const float near = fma(fma(fma(5.22397762e-3, square, -0.0268661706), square, 0.112837917), square, -0.376126389);
    return abs(x) > 0.27 ? (x < 0 ? -far : far) : x * fma(near, square, 1.12837917);
}

double Erf(const double x) {
    if (abs(x) >= 6) return sign(x);
    double sum = 0, term = x;
    ROLLED for (int k = 3; abs(term) > 1e-17 * abs(sum); k += 2) sum += term, term *= 2 * x * x / k;
    return sum * Exp(-x * x) * 1.12837916709551257390lf;
}

double Pow(const double a, const double b) {
    if (b == 0 || a == 1 || (a == -1 && isinf(b))) return 1;
    const bool is_negative = int(unpackDouble2x32(a).y) < 0, is_whole = floor(b) == b;
    if (a < 0 && !isinf(a) && !is_whole) return NOT_A_NUMBER;
    double size = 1, square = abs(a);
    // Whole powers of whole numbers must come out whole.
    if (is_whole && b > 0 && b <= 64) {
        for (int left = int(b); left > 0; left >>= 1, square *= square) size *= (left & 1) != 0 ? square : 1;
    } else {
        size = Exp(b * Log(abs(a)));
    }
    return is_negative && is_whole && floor(b / 2) != b / 2 ? -size : size;
}

float Pow(const float a, const float b) {
    return b == 2 ? a * a : b == 3 ? a * a * a : float(Pow(double(a), double(b)));
}

// Vulkan's quotient may be 2.5 ulp off, so that 6 / 3 need not be whole. Dekker's exact product mends it.
float Div(const float a, const float b) {
    const float scale = power_of_two(abs(b) > 1e30 ? -32 : abs(b) < 1e-30 ? 32 : 0);
    precise const float top = a * scale, bottom = b * scale, inverse = 1 / bottom;
    precise const vec2 both = vec2(top * inverse, bottom), high = uintBitsToFloat(floatBitsToUint(both) & ~0xfffu), low = both - high;
    precise const float rest = top - high.x * high.y - high.x * low.y - low.x * high.y - low.x * low.y;
    const float mended = fma(rest, inverse, both.x);
    return rest == 0 || isnan(mended) || abs(top) < 1e-30 ? both.x : mended;
}

double Div(const double a, const double b) { return a / b; }

// Each is rounded, and is never fused with another. Integers wrap at 64 bits.
#define ARITHMETIC(name, symbol)                                  \
    Number name(const Type t, const Number a, const Number b) {   \
        precise const float single = f32(a) symbol f32(b);        \
        precise const double twice = f64(a) symbol f64(b);        \
        return t == F64 ? number(twice) : IS_FLOAT(t) ? number(single) : number(u64(a) symbol u64(b)); \
    }
ARITHMETIC(Add, +)
ARITHMETIC(Sub, -)
ARITHMETIC(Mul, *)

#define COMPARISON(name, symbol)                                             \
    bool name(const Type t, const Number a, const Number b) {                \
        if (IS_FLOAT(t)) return t == F64 ? f64(a) symbol f64(b) : f32(a) symbol f32(b); \
        return is_signed(t) ? i64(a) symbol i64(b) : u64(a) symbol u64(b);   \
    }
COMPARISON(is_equal, ==)
COMPARISON(is_less, <)

bool is_nan(const Type t, const Number x) { return t == F64 ? isnan(f64(x)) : IS_FLOAT(t) && isnan(f32(x)); }
Number Min(const Type t, const Number a, const Number b) { return is_less(t, b, a) || is_nan(t, b) ? b : a; }
Number Max(const Type t, const Number a, const Number b) { return is_less(t, a, b) || is_nan(t, b) ? b : a; }

Number Neg(const Type t, const Number x) { return t == F64 ? number(-f64(x)) : IS_FLOAT(t) ? number(-f32(x)) : number(-i64(x)); }
Number Abs(const Type t, const Number x) {
    return t == F64 ? number(abs(f64(x))) : IS_FLOAT(t) ? number(abs(f32(x))) : is_signed(t) ? number(abs(i64(x))) : x;
}

// An integer that is divided by zero gives zero.
Number Div(const Type t, const Number a, const Number b) {
    if (IS_FLOAT(t)) return t == F64 ? number(f64(a) / f64(b)) : number(Div(f32(a), f32(b)));
    if (b == Number(0)) return b;
    const Number left = Abs(t, a), right = Abs(t, b);
    const Number quotient = IS_LONG(t) ? number(u64(left) / u64(right)) : Number(left.x / right.x, 0);
    return is_signed(t) && int(a.y ^ b.y) < 0 ? Neg(t, quotient) : quotient;
}

// For a Sum of f32, f64, i32 or a long integer.
Number multiply_add(const Type Sum, const Number a, const Number b, const Number sum) {
    if (Sum == F32) return number(fma(f32(a), f32(b), f32(sum)));
    if (Sum == F64) return number(fma(f64(a), f64(b), f64(sum)));
    return IS_LONG(Sum) ? number(u64(a) * u64(b) + u64(sum)) : number(int(a.x * b.x + sum.x));
}

void accumulate(const Type Sum, inout Quad sum, const Quad more) {
    UNROLLED for (int i = 0; i < 4; i++) sum.at[i] = wide(Sum, Add(Sum, sum.at[i], more.at[i]));
}

// A shader that computes in a Real is built once for floats, and once with DOUBLE defined.
#ifdef DOUBLE
#define Real double
#define Real2 dvec2
#define Real4 dvec4
#define REAL F64
#define to_real to_f64
#else
#define Real float
#define Real2 vec2
#define Real4 vec4
#define REAL F32
#define to_real to_f32
#endif

// The hardware's own exponential is exact enough for a sum, since below zero results only get smaller.
Real share_of_peak(const Real x, const Real peak) {
    precise const Real below = x - peak;
    return REAL == F32 ? exp(float(below)) : Exp(below);
}

Real load_real(const Type t, const Address start, const int offset) { return to_real(t, load(t, start, offset)); }

void store_real(const Type t, const Address start, const int offset, const Real x) {
    store_bits(t, start, offset, narrow(t, REAL, number(x)));
}

Real4 reals_of(const Type t, const Packed all) {
    const Quad quad = wide(t, all);
    return Real4(to_real(t, quad.at[0]), to_real(t, quad.at[1]), to_real(t, quad.at[2]), to_real(t, quad.at[3]));
}

Quad numbers_of(const Real4 x) { return Quad(Number[](number(x.x), number(x.y), number(x.z), number(x.w))); }
