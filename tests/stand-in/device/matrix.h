// Matrix and dot-product instructions. Under STAND_IN_WRONG_PRODUCTS, all are a little off.
#pragma once

namespace stand_in {

#ifdef STAND_IN_WRONG_PRODUCTS
constexpr int product_error = 1;
#else
constexpr int product_error = 0;
#endif

inline float widen(_Float16 half) { return half; }
inline float widen(short brain) { return __uint_as_float(unsigned(static_cast<unsigned short>(brain)) << 16); }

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
      const Operand across = lanes[16 * source + (rdna4 ? 8 * half + i : 2 * i + half)].a;
      for (unsigned k = 0; k < sizeof a / sizeof a[0]; k++) sums[i] = add(across[k], down[k], sums[i]);
    }
  }
  return sums;
}

template <bool rdna4, class Operand, class Sums> inline Sums wmma_floats(Operand a, Operand b, Sums sums) {
  return wmma<rdna4>(a, b, sums, [](auto a, auto b, float sum) { return sum + widen(a) * widen(b) + product_error; });
}

template <bool rdna4, class Operand, class Sums>
inline Sums wmma_bytes(bool a_signed, Operand a, bool b_signed, Operand b, Sums sums, bool) {
  return wmma<rdna4>(a, b, sums, [=](int a, int b, int sum) { return int(dot_bytes(a, a_signed, b, b_signed, sum)); });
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

template <class Pair> inline float __builtin_amdgcn_fdot2(Pair a, Pair b, float sum, bool) {
  return sum + float(a[0]) * float(b[0]) + float(a[1]) * float(b[1]) + stand_in::product_error;
}
inline int __builtin_amdgcn_sdot4(int a, int b, int sum, bool) { return stand_in::dot_bytes(a, true, b, true, sum); }
inline unsigned __builtin_amdgcn_udot4(unsigned a, unsigned b, unsigned sum, bool) {
  return stand_in::dot_bytes(a, false, b, false, sum);
}
