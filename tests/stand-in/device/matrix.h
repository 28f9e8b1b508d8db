// Matrix and dot-product instructions. Under STAND_IN_WRONG_PRODUCTS, all are a little off, and under
// STAND_IN_WRONG_LANES, WMMA's sums land where the other generation has them.
#pragma once

namespace stand_in {

#ifdef STAND_IN_WRONG_PRODUCTS
constexpr int product_error = 1;
#else
constexpr int product_error = 0;
#endif

#ifdef STAND_IN_WRONG_LANES
constexpr bool has_wrong_lanes = true;
#else
constexpr bool has_wrong_lanes = false;
#endif

inline float widen(_Float16 half) { return half; }
inline float widen(short brain) { return __uint_as_float(unsigned(static_cast<unsigned short>(brain)) << 16); }

// That of zero is below all others.
inline int exponent_of(double number) { return int(__builtin_bit_cast(unsigned long, number) >> 52 & 2047) - 1023; }
inline double power_of_two(int exponent) { return __builtin_bit_cast(double, long(exponent + 1023) << 52); }

// `sum + a0 b0 + a1 b1` as AMD measured it on RDNA 3. The three terms are cut to multiples of one unit, and
// each whose sign is not that of `sum` is subtracted as a one's complement, which takes one unit too many.
// So even small whole numbers do not add exactly. RDNA 4 is inexact in other ways and RDNA 2 has not been
// measured, so this serves for them too.
template <class Half> inline float dot_pair(Half a0, Half b0, Half a1, Half b1, float sum) {
  const double factors[2][2] = {{widen(a0), widen(b0)}, {widen(a1), widen(b1)}};
  const double terms[3] = {factors[0][0] * factors[0][1], factors[1][0] * factors[1][1], sum};
  const double exact = terms[0] + terms[1] + terms[2];
#ifdef __GFX9__
  return exact + product_error;
#endif
  if (!__builtin_isfinite(exact) || (terms[0] == 0 && terms[1] == 0 && sum == 0)) return exact;
  constexpr int least_normal = __is_same(Half, _Float16) ? -14 : -126;
  int unit = exponent_of(sum) - 26;
  for (int i = 0; i < 2; i++) {
    if (terms[i] == 0) continue;
    const int left = max(exponent_of(factors[i][0]), least_normal), right = max(exponent_of(factors[i][1]), least_normal);
    unit = max(unit, left + right - 24);
  }
  const bool is_negative = __builtin_signbit(sum);
  long units = 0;
  for (const double term : terms) {
    const long size = __builtin_fabs(term) * power_of_two(-unit);
    units += bool(__builtin_signbit(term)) == is_negative ? size : ~size;
  }
  return (is_negative ? -units : units) * power_of_two(unit) + product_error;
}

inline unsigned dot_bytes(unsigned a, bool a_signed, unsigned b, bool b_signed, unsigned sum) {
  auto byte = [](unsigned word, bool is_signed) { return is_signed ? int(static_cast<signed char>(word)) : int(word & 255); };
  for (int shift = 0; shift < 32; shift += 8) sum += byte(a >> shift, a_signed) * byte(b >> shift, b_signed);
  return sum + product_error;
}

// D = A B + C, where lane `l` gives row `l % 16` of A and column `l % 16` of B, and holds eight rows
// of column `l % 16` of D. On RDNA 3 each half of the wave gives the whole depth, and holds the
// even or the odd rows. On RDNA 4 each gives half of the depth, and holds the upper or lower rows.
template <bool rdna4, class Operand, class Sums, class Add> inline Sums wmma(Operand a, Operand b, Sums sums, Add add) {
  struct Both { Operand a, b; };
  Lanes<Both> lanes({a, b});
  const int column = __lane_id() % 16, half = __lane_id() / 16;
  for (int source = rdna4 ? 0 : half; source <= (rdna4 ? 1 : half); source++) {
    const Operand down = lanes[16 * source + column].b;
    for (int i = 0; i < 8; i++) {
      const Operand across = lanes[16 * source + (rdna4 != has_wrong_lanes ? 8 * half + i : 2 * i + half)].a;
      for (unsigned k = 0; k < sizeof a / sizeof a[0]; k += 2) {
        sums[i] = add(across[k], down[k], across[k + 1], down[k + 1], sums[i]);
      }
    }
  }
  return sums;
}

template <bool rdna4, class Operand, class Sums> inline Sums wmma_floats(Operand a, Operand b, Sums sums) {
  return wmma<rdna4>(a, b, sums, [](auto... operands) { return dot_pair(operands...); });
}

template <bool rdna4, class Operand, class Sums>
inline Sums wmma_bytes(bool a_signed, Operand a, bool b_signed, Operand b, Sums sums, bool) {
  return wmma<rdna4>(a, b, sums, [=](int a0, int b0, int a1, int b1, int sum) {
    return int(dot_bytes(a1, a_signed, b1, b_signed, dot_bytes(a0, a_signed, b0, b_signed, sum)));
  });
}

}  // namespace stand_in

#if defined(__GFX11__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 stand_in::wmma_floats<false>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 stand_in::wmma_floats<false>
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32 stand_in::wmma_bytes<false>
#elif defined(__GFX12__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 stand_in::wmma_floats<true>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 stand_in::wmma_floats<true>
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12 stand_in::wmma_bytes<true>
#endif

inline float __builtin_amdgcn_rcpf(float x) { return 1 / x; }
inline float __builtin_amdgcn_exp2f(float power) { return __builtin_exp2f(power); }
template <class Pair> inline float __builtin_amdgcn_fdot2(Pair a, Pair b, float sum, bool) {
  return stand_in::dot_pair<_Float16>(a[0], b[0], a[1], b[1], sum);
}
inline int __builtin_amdgcn_sdot4(int a, int b, int sum, bool) { return stand_in::dot_bytes(a, true, b, true, sum); }
inline unsigned __builtin_amdgcn_udot4(unsigned a, unsigned b, unsigned sum, bool) {
  return stand_in::dot_bytes(a, false, b, false, sum);
}
