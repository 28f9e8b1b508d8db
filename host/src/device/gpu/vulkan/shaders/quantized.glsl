// Weights of 2, 4 or 8 bits, as kernels/block_weights.rs packs them.
//
// They are cut into panels of PANEL columns, and each panel along K into tiles of DEPTH. A tile has
// rows of words, each 32 bits of one column with its first weight lowest; then a row of scales; and
// then any row of zero points. A codebook lies before the first panel.

GIVEN(150) bool Weights_BlockWeights = false;
GIVEN(151) int BITS = 4;
GIVEN(152) int DEPTH = 32;
GIVEN(153) Type Scale = F32;
GIVEN(154) Type ZeroPoint = U8;
// No zero point is stored, and it is the middle of the range.
GIVEN(155) bool ZeroPoint_Centred = false;
GIVEN(156) bool HAS_CODEBOOK = false;

const int PANEL = 16, IN_WORD = 32 / BITS, CODEBOOK_BYTES = 256;
const int SCALES_AT = DEPTH / IN_WORD * 4 * PANEL, ZERO_POINTS_AT = SCALES_AT + PANEL * SIZE_OF(Scale);
const int TILE_BYTES = ZERO_POINTS_AT + (ZeroPoint_Centred ? 0 : PANEL * SIZE_OF(ZeroPoint));

struct Weights { Address start; int panel_tiles; };

Address tile_of(const Weights weights, const uint k, const uint column) {
    return weights.start + CODEBOOK_BYTES + Address(column / PANEL * weights.panel_tiles + k / DEPTH) * TILE_BYTES;
}

Address word_in(const Address tile, const uint k, const uint column) { return tile + 4 * (k % DEPTH / IN_WORD * PANEL + column % PANEL); }

// Those of four columns as they are stored, so that nothing waits for them until they are used.
struct Parameters { Packed scales, zero_points; };

// For the columns from a multiple of four.
Parameters parameters_in(const Address tile, const int column) {
    const int within = column & (PANEL - 1);
    return Parameters(load_aligned(Scale, place(Scale, tile + SCALES_AT, within)),
                      ZeroPoint_Centred ? ZEROS : load_aligned(ZeroPoint, place(ZeroPoint, tile + ZERO_POINTS_AT, within)));
}

vec4 zero_points_of(const Parameters stored) {
    if (ZeroPoint_Centred) return vec4(1 << (BITS - 1));
    const Quad quad = wide(ZeroPoint, stored.zero_points);
    return ZeroPoint == F32 ? floats_of(quad) : vec4(words_of(quad, 0));
}

// The weights in the lowest bits of four words, before their zero points and scales.
vec4 levels_of(const Weights weights, const uvec4 words) {
    const ivec4 codes = ivec4(words & ((1u << BITS) - 1));
    vec4 levels = vec4(codes);
    UNROLLED for (int i = 0; i < 4 && HAS_CODEBOOK; i++) levels[i] = load_float(weights.start, codes[i]);
    return levels;
}

// The weights of one `k` in the four columns from a multiple of four.
vec4 weights_across(const Weights weights, const int k, const int column) {
    const Address tile = tile_of(weights, k, column);
    const Parameters stored = parameters_in(tile, column);
    const uvec4 words = FourWords(word_in(tile, k, column)).at >> uint(k) % IN_WORD * BITS;
    return (levels_of(weights, words) - zero_points_of(stored)) * floats_of(wide(Scale, stored.scales));
}

// The four weights of one column from a `k` that is a multiple of four.
vec4 weights_down(const Weights weights, const int k, const int column) {
    const Address tile = tile_of(weights, k, column);
    const int within = column & (PANEL - 1);
    const uvec4 words = uvec4(Word(word_in(tile, k, column)).at) >> (uint(k) % IN_WORD + uvec4(0, 1, 2, 3)) * BITS;
    const float point = ZeroPoint_Centred ? 1 << (BITS - 1) : to_f32(ZeroPoint, load(ZeroPoint, tile + ZERO_POINTS_AT, within));
    return (levels_of(weights, words) - point) * f32(load(Scale, tile + SCALES_AT, within));
}
