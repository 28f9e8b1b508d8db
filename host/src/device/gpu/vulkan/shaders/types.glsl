// Element types. GLSL has no templates, so a type is a constant, and the driver folds each test of it.
//
// An element as it is stored is Bits. Arithmetic is done on a Number, which holds an f32, an f64, or an
// integer extended to 64 bits. The driver drops an upper word that nothing reads.

#define Type int
#define Bits uvec2
#define Number uvec2

// In the order of the host's `DType`.
const Type F64 = 0, F32 = 1, F16 = 2, BF16 = 3;
const Type F8E4M3 = 4, F8E4M3UZ = 5, F8E5M2 = 6, F8E5M2UZ = 7, F4E2M1 = 9;
const Type I64 = 10, I32 = 11, I16 = 12, I8 = 13, I4 = 14, I2 = 15;
const Type U64 = 16, U32 = 17, U16 = 18, U8 = 19, U4 = 20, U2 = 21, BOOL = 22;

#define INFINITY uintBitsToFloat(0x7f800000)
#define NOT_A_NUMBER uintBitsToFloat(0x7fc00000)

// These are macros so that arrays may be sized by them.
#define IS_FLOAT(t) ((t) < I64)
#define IS_LONG(t) ((t) == F64 || (t) == I64 || (t) == U64)
#define SIZE_OF(t) \
    (IS_LONG(t) ? 8 : (t) == F32 || (t) == I32 || (t) == U32 ? 4 : (t) <= BF16 || (t) == I16 || (t) == U16 ? 2 : 1)

int size_of(const Type t) { return SIZE_OF(t); }
bool is_signed(const Type t) { return t < U64; }
int integer_width(const Type t) { return 64 >> (t - (is_signed(t) ? I64 : U64)); }

Number number(const float x) { return Number(floatBitsToUint(x), 0); }
Number number(const double x) { return unpackDouble2x32(x); }
Number number(const int64_t x) { return unpackUint2x32(uint64_t(x)); }
Number number(const uint64_t x) { return unpackUint2x32(x); }
Number number(const int x) { return Number(x, x >> 31); }
Number number(const bool x) { return Number(x, 0); }

float f32(const Number x) { return uintBitsToFloat(x.x); }
double f64(const Number x) { return packDouble2x32(x); }
uint64_t u64(const Number x) { return packUint2x32(x); }
int64_t i64(const Number x) { return int64_t(packUint2x32(x)); }

float to_f32(const Type from, const Number x) {
    if (IS_FLOAT(from)) return from == F64 ? float(f64(x)) : f32(x);
    if (IS_LONG(from)) return from == I64 ? float(i64(x)) : float(u64(x));
    return is_signed(from) ? float(int(x.x)) : float(x.x);
}

double to_f64(const Type from, const Number x) {
    if (IS_FLOAT(from)) return from == F64 ? f64(x) : double(f32(x));
    return is_signed(from) ? double(i64(x)) : double(u64(x));
}

// Truncates a float. It saturates, and NaN gives zero.
Number to_integer(const Type from, const Number x) {
    if (!IS_FLOAT(from)) return x;
    if (from != F64 && abs(f32(x)) < 2147483648.0) return number(int(f32(x)));
    const double real = to_f64(from, x);
    if (real >= 0) return real < 18446744073709551616.0lf ? number(uint64_t(real)) : Number(~0u);
    return real > -9223372036854775808.0lf ? number(int64_t(real)) : Number(0, isnan(real) ? 0 : 1u << 31);
}

// Rounds to odd, after which a second rounding to fewer bits is that of the original.
float to_sticky_f32(const Type from, const Number x) {
    const float nearest = to_f32(from, x);
    if (IS_FLOAT(from) ? from != F64 : size_of(from) < 4) return nearest;
    const double exact = to_f64(from, x);
    if (nearest == exact || isnan(exact)) return nearest;
    return uintBitsToFloat((floatBitsToUint(nearest) - uint(abs(nearest) > abs(exact))) | 1);
}

// A float of at most eight bits. One with no negative zero has NaN in its place.
struct Minifloat { int mantissa, bias, sign, largest; bool has_negative_zero; };

Minifloat minifloat(const Type t) {
    if (t == F4E2M1) return Minifloat(1, 1, 8, 7, true);
    const bool is_usual = t == F8E4M3 || t == F8E5M2;
    const int largest = t == F8E4M3 ? 126 : t == F8E5M2 ? 123 : 127;
    return Minifloat(t < F8E5M2 ? 3 : 2, (t < F8E5M2 ? 7 : 15) + int(!is_usual), 128, largest, is_usual);
}

float power_of_two(const int exponent) { return intBitsToFloat((exponent + 127) << 23); }

float widen_minifloat(const Type t, const int bits) {
    const Minifloat form = minifloat(t);
    const int magnitude = bits & (form.sign - 1), exponent = max(magnitude >> form.mantissa, 1);
    float x = (magnitude - ((exponent - 1) << form.mantissa)) * power_of_two(exponent - form.bias - form.mantissa);
    if (magnitude > form.largest) x = t == F8E5M2 && magnitude == form.largest + 1 ? INFINITY : NOT_A_NUMBER;
    if (!form.has_negative_zero && bits == form.sign) x = NOT_A_NUMBER;
    return (bits & form.sign) != 0 ? -x : x;
}

int narrow_minifloat(const Type t, const float x) {
    const Minifloat form = minifloat(t);
    const float size = abs(x) < 4e9 ? abs(x) : 4e9;
    const int sign = floatBitsToInt(x) < 0 ? form.sign : 0;
    const int exponent = max((floatBitsToInt(size) >> 23) - 127, 1 - form.bias);
    const int magnitude =
        ((exponent - 1 + form.bias) << form.mantissa) + int(roundEven(size * power_of_two(form.mantissa - exponent)));
    const bool overflows = magnitude > form.largest;
    if (!form.has_negative_zero && (overflows || magnitude == 0)) return overflows ? form.sign : 0;
    if (t == F4E2M1 && overflows) return isnan(x) ? form.sign : sign | form.largest;
    return sign | (isnan(x) ? form.sign - 1 : overflows ? form.largest + 1 : magnitude);
}

Number wide(const Type t, const Bits bits) {
    if (IS_LONG(t)) return bits;
    if (t == F32 || t == U32) return Number(bits.x, 0);
    if (t == F16) return number(float(uint16BitsToFloat16(uint16_t(bits.x))));
    if (t == BF16) return Number(bits.x << 16, 0);
    if (IS_FLOAT(t)) return number(widen_minifloat(t, int(bits.x & 0xff)));
    if (t == BOOL) return number((bits.x & 0xff) != 0);
    const int spare = 32 - integer_width(t);
    return is_signed(t) ? number(int(bits.x << spare) >> spare) : Number(bits.x << spare >> spare, 0);
}

// Rounds as the host's `DType::encode` does. What lies past the size of `to` is anything.
Bits narrow(const Type to, const Type from, const Number x) {
    if (to == F64) return number(to_f64(from, x));
    if (to == F32) return number(to_f32(from, x));
    if (to == BOOL) return number(from == F64 ? f64(x) != 0 : IS_FLOAT(from) ? f32(x) != 0 : x != Number(0));
    if (!IS_FLOAT(to)) return wide(to, to_integer(from, x));
    const float real = to_sticky_f32(from, x);
    const uint all = floatBitsToUint(real);
    if (to == F16) return Bits(float16BitsToUint16(float16_t(real)), 0);
    if (to == BF16) return Bits(isnan(real) ? all >> 16 | 0x7fff : (all + 0x7fff + (all >> 16 & 1)) >> 16, 0);
    return Bits(narrow_minifloat(to, real), 0);
}

// A driver drops a conversion to f16 and back, unless something comes between them.
Number cast_to(const Type to, const Type from, const Number x) {
    return wide(to, narrow(to, from, x) | (to == F16 ? hidden_zero() : 0));
}
