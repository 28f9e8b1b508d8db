// The elementary functions of a Real, which is float or double. Vulkan has none for doubles, and its
// own for floats may be off in the fourth digit. A series has so many TERMS(for floats, for doubles).

const Real CONSTANT(PI) = Real(3.14159265358979323846lf), CONSTANT(LN2) = Real(0.69314718055994530942lf);

Real with_sign_of(const Real signed, const Real size) { return signed < 0 ? -size : signed == 0 ? signed : size; }

// For `exponent` within twice the range of a Real's.
Real scaled(const Real x, const int exponent) {
    precise const Real half_way = x * POWER_OF_TWO(exponent >> 1), all = half_way * POWER_OF_TWO(exponent - (exponent >> 1));
    return all;
}

// These two pass NaN on.
Real Min(const Real a, const Real b) { return b < a || isnan(b) ? b : a; }
Real Max(const Real a, const Real b) { return b > a || isnan(b) ? b : a; }

Real Sqrt(const Real x) { return x < 0 ? NOT_A_NUMBER : x == 0 || isinf(x) ? x : sqrt(x); }

// For |x| up to about ln 2 / 2.
Real small_expm1(const Real x) {
    Real sum = 1;
    UNROLLED for (int k = TERMS(7, 14); k > 1; k--) sum = fma(sum * x, 1 / Real(k), 1);
    return sum * x;
}

Real Exp(const Real x) {
    const Real bound = TERMS(110, 750), held = x < -bound ? -bound : x > bound ? bound : x;
    const Real whole = roundEven(held * Real(1.44269504088896340736lf));
    // The first part of ln 2 is so short that its product is exact.
    precise const Real rest = held - whole * Real(0.693359375) + whole * Real(2.12194440054690582768e-4lf);
    const Real near_one = TERMS(exp2(float(rest) * 1.44269504), 1 + small_expm1(rest));
    const Real power = scaled(near_one, int(whole));
    return isnan(x) ? x : power;
}

Real Expm1(const Real x) { return abs(x) < 0.35 ? small_expm1(x) : Exp(x) - 1; }

// x + x³/3 + x⁵/5 and so on, where `square` is that of x for atanh, and its negative for atan.
Real odd_series(const Real x, const Real square) {
    Real sum = 0;
    UNROLLED for (int k = TERMS(13, 29); k > 1; k -= 2) sum = (sum + 1 / Real(k)) * square;
    return fma(sum, x, x);
}

Real Log(const Real x) {
    if (!(x > 0) || isinf(x)) return x == 0 ? -INFINITY : x < 0 ? NOT_A_NUMBER : x;
    int exponent;
    Real fraction = frexp(x, exponent);
    if (fraction < 0.70710678) fraction *= 2, exponent--;
    const Real ratio = (fraction - 1) / (fraction + 1);
    return fma(exponent, CONSTANT(LN2), 2 * odd_series(ratio, ratio * ratio));
}

Real Log1p(const Real x) {
    precise const Real sum = 1 + x, added = sum - 1;
    return sum == 1 ? x : Log(sum) * (x > 4 ? 1 : x / added);
}

// The sine of `x` and so many more `quarters` of a turn.
Real sine(const Real x, int quarters) {
    if (isinf(x) || isnan(x)) return NOT_A_NUMBER;
    Real rest = x;
    if (abs(x) > TERMS(200, 0.78)) {
        rest = Real(take_quarter_turns(x, quarters));
    } else {
        const Real whole = roundEven(x * (2 / CONSTANT(PI)));
        precise const Real near = x - whole * 1.5703125 - whole * 4.8375129699707031e-4 - whole * 7.549789954891882e-8;
        rest = near, quarters += int(whole);
    }
    const bool is_cosine = (quarters & 1) != 0;
    Real sum = 1;
    UNROLLED for (int k = TERMS(10, 18); k > 0; k -= 2) {
        sum = fma(-sum * rest * rest, is_cosine ? 1 / Real(k * (k - 1)) : 1 / Real(k * (k + 1)), 1);
    }
    return ((quarters & 2) != 0 ? -sum : sum) * (is_cosine ? 1 : rest);
}

Real Sin(const Real x) { return sine(x, 0); }
Real Cos(const Real x) { return sine(x, 1); }
Real Tan(const Real x) { return sine(x, 0) / sine(x, 1); }

Real Atan(const Real x) {
    const Real ROOT3 = Real(1.73205080756887729353lf), size = abs(x) > 1 ? 1 / abs(x) : abs(x);
    const Real near = size > 0.268 ? (size * ROOT3 - 1) / (size + ROOT3) : size;
    const Real angle = odd_series(near, -near * near) + (size > 0.268 ? CONSTANT(PI) / 6 : 0);
    return with_sign_of(x, abs(x) > 1 ? CONSTANT(PI) / 2 - angle : angle);
}

Real Asin(const Real x) { return Atan(abs(x) == 1 ? x * INFINITY : x / Sqrt((1 - x) * (1 + x))); }
Real Acos(const Real x) { return 2 * Atan(x == -1 ? INFINITY : Sqrt((1 - x) / (1 + x))); }

Real Sigmoid(const Real x) {
    const Real power = Exp(-abs(x));
    return (x < 0 ? power : 1) / (1 + power);
}

Real Tanh(const Real x) {
    const Real less = Expm1(-2 * abs(x));
    return with_sign_of(x, -less / (less + 2));
}

// By way of the root, so that it does not overflow early.
Real Cosh(const Real x) {
    precise const Real root = Exp(abs(x) / 2), power = root / 2 * root;
    return power + 0.25 / power;
}

Real Sinh(const Real x) { return Tanh(x) * Cosh(x); }

Real Asinh(const Real x) {
    const Real size = abs(x);
    return with_sign_of(x, size > 1e9 ? Log(size) + CONSTANT(LN2) : Log1p(size + x * x / (1 + sqrt(1 + x * x))));
}

Real Acosh(const Real x) {
    return x > 1e9 ? Log(x) + CONSTANT(LN2) : x < 1 ? NOT_A_NUMBER : Log1p(x - 1 + Sqrt((x - 1) * (x + 1)));
}

Real Atanh(const Real x) {
    return with_sign_of(x, abs(x) == 1 ? INFINITY : Log1p(2 * abs(x) / (1 - abs(x))) / 2);
}

// Exact, by long division.
Real Rem(const Real a, const Real b) {
    if (isinf(a) || isnan(a) || isnan(b) || b == 0) return NOT_A_NUMBER;
    precise Real rest = abs(a);
    ROLLED while (rest >= abs(b)) {
        int exponent, unused;
        const Real fraction = frexp(rest, exponent), step = frexp(abs(b), unused);
        rest -= scaled(step, exponent - int(step > fraction));
    }
    return with_sign_of(a, rest);
}

Real Mod(const Real a, const Real b) {
    const Real rest = Rem(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
