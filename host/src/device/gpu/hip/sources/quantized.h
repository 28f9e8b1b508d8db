// Weights of 2, 4 or 8 bits, as kernels/block_weights.rs packs them.
//
// They are cut into panels of PANEL columns, and each panel along K into tiles. A tile has rows of
// words, each 32 bits of one column with its first weight lowest; then a row of scales; and then any
// row of zero points. A codebook lies before the first panel.

constexpr int PANEL = 16;

// The zero point of weights that have none stored: the middle of their range.
struct Centred {};

// A quad in whole words. NVIDIA's compiler takes a Quad of smaller elements apart as soon as it is loaded,
// and so waits for it there.
template <class T> struct alignas(Quad<T>) StoredQuad {
    u32 words[sizeof(Quad<T>) / 4];

    static DEVICE StoredQuad at(const T* aligned) { return *reinterpret_cast<const StoredQuad*>(aligned); }
    DEVICE Quad<f32> widened() const { return converted<f32>(bits_as<Quad<T>>(*this)); }
};

// A tile has TILE_K weights of each column. Zero points are Centred, u8 or f32.
template <int BITS, int TILE_K, class Scale, class ZeroPoint, bool HAS_CODEBOOK> struct BlockWeights {
    static constexpr int IN_WORD = 32 / BITS, DEPTH = TILE_K, ROW_BYTES = 4 * PANEL;
    static constexpr bool IS_CENTRED = is_same<ZeroPoint, Centred>;
    static constexpr int SCALES = TILE_K / IN_WORD * ROW_BYTES, ZERO_POINTS = SCALES + PANEL * sizeof(Scale);
    static constexpr int TILE_BYTES = ZERO_POINTS + (IS_CENTRED ? 0 : PANEL * sizeof(ZeroPoint));
    static constexpr int CODEBOOK_BYTES = 256;
    static constexpr u32 MASK = (1 << BITS) - 1;
    static constexpr bool MAY_SHRINK = !HAS_CODEBOOK;

    const u8* start;
    int panel_tiles;

    DEVICE const u8* tile(u32 k, u32 column) const {
        return start + CODEBOOK_BYTES + u64(column / PANEL * panel_tiles + k / TILE_K) * TILE_BYTES;
    }

    template <class T> static DEVICE const T* in_row(const u8* row, u32 column) {
        return reinterpret_cast<const T*>(row) + column % PANEL;
    }

    static DEVICE const u32* words(const u8* tile, u32 k, u32 column) {
        return in_row<u32>(tile + k % TILE_K / IN_WORD * ROW_BYTES, column);
    }

    // Those of four columns as they are stored, so that nothing waits for them until they are used.
    struct Parameters {
        StoredQuad<Scale> stored_scales;
        StoredQuad<ZeroPoint> stored_points;

        DEVICE Quad<f32> scales() const { return stored_scales.widened(); }

        DEVICE Quad<f32> zero_points() const {
            constexpr f32 MIDDLE = 1 << (BITS - 1);
            if constexpr (IS_CENTRED) return {MIDDLE, MIDDLE, MIDDLE, MIDDLE};
            else return stored_points.widened();
        }
    };

    // For the columns from a multiple of four.
    static DEVICE Parameters parameters(const u8* tile, int column) {
        Parameters found = {StoredQuad<Scale>::at(in_row<Scale>(tile + SCALES, column)), {}};
        if constexpr (!IS_CENTRED) found.stored_points = StoredQuad<ZeroPoint>::at(in_row<ZeroPoint>(tile + ZERO_POINTS, column));
        return found;
    }

    // Where weight number `at` of a word lies in its half of that.
    static DEVICE int shift_of(int at) { return u32(at) * BITS % 16; }
    static DEVICE u32 half_of(u32 word, int at) { return at * BITS < 16 ? word : word >> 16; }

    // Weight number `at` of a word, less its zero point and before its scale. Converting an integer is
    // slow, so its bits go under the exponent at which they count in ones, and that power is taken off.
    DEVICE f32 level(u32 word, int at, f32 zero_point) const {
        if (HAS_CODEBOOK) return reinterpret_cast<const f32*>(start)[word >> (at * BITS) & MASK] - zero_point;
        const int shift = shift_of(at);
        const u32 power = (127 + 23 - shift) << 23;
        const f32 raised = bits_as<f32>(and_or(half_of(word, at), MASK << shift, power));
        if (is_same<ZeroPoint, f32>) return raised - bits_as<f32>(power) - zero_point;
        return raised - (bits_as<f32>(power) + zero_point);
    }

    // The weight with its zero point still in it, times 2^(shift_of(at) - 149). That takes
    // only a mask: bits with no exponent are a subnormal number, which both platforms' compilers keep.
    static DEVICE f32 shrunk_level(u32 word, int at) { return bits_as<f32>(half_of(word, at) & MASK << shift_of(at)); }

    // The weights of one `k` in the four columns from a multiple of four.
    DEVICE Quad<f32> across(int k, int column) const {
        const u8* const own = tile(k, column);
        const Quad<u32> all = load_aligned(words(own, k, column));
        const Parameters stored = parameters(own, column);
        const Quad<f32> points = stored.zero_points();
        Quad<f32> quad = stored.scales();
#pragma unroll
        for (int i = 0; i < 4; i++) quad.at[i] *= level(all.at[i] >> (u32(k) % IN_WORD * BITS), 0, points.at[i]);
        return quad;
    }

    // The four weights of one column from a `k` that is a multiple of four.
    DEVICE Quad<f32> down(int k, int column) const {
        const u8* const own = tile(k, column);
        const u32 word = *words(own, k, column) >> (u32(k) % IN_WORD * BITS);
        const f32 scale = wide(*in_row<Scale>(own + SCALES, column));
        f32 point = 1 << (BITS - 1);
        if constexpr (!IS_CENTRED) point = *in_row<ZeroPoint>(own + ZERO_POINTS, column);
        Quad<f32> quad;
#pragma unroll
        for (int i = 0; i < 4; i++) quad.at[i] = level(word, i, point) * scale;
        return quad;
    }
};

// What a GEMM is told when its right operand is no such weights.
struct Unquantized {
    const u8* start;
    int panel_tiles;

    DEVICE Quad<f32> across(int, int) const { return {}; }
    DEVICE Quad<f32> down(int, int) const { return {}; }
};
