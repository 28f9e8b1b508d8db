// GEMMs of 8-bit or 16-bit values on the matrix unit of tile.h. The right operand is packed, by the host or by
// pack.hip. The waves of a block stand in WAVES_M rows, and each sums a warp tile of a few fragments.
//
// Given: the types Left, Right, Result (before the epilogue) and Sum; LeftShape, from
// left_operand.h; Formula; TILE_M, TILE_N, TILE_K, WAVES and WAVES_M; and LEFT_RUN,
// the elements along the left operand's K that are whole and aligned: a chunk's, four or one. Weights is
// from quantized.h.

using Arguments = GemmArguments<Left, Right, Sum, Formula, LeftShape>;

constexpr int PER_CHUNK = sizeof(Chunk) / sizeof(Left), CHUNKS = TILE_K / PER_CHUNK;
// The weights are [K / SLAB][N][SLAB], padded with zeros, so a tile's step is contiguous.
constexpr int SLAB_CHUNKS = 4, SLAB = SLAB_CHUNKS * PER_CHUNK;
// Weights of one byte that meet 16-bit floats are widened on their way to LDS.
constexpr bool WIDENS = sizeof(Right) < sizeof(Left), QUANTIZED = !is_same<Weights, Unquantized>;
template <bool> struct Multiplied { using Type = Right; };
template <> struct Multiplied<true> { using Type = Left; };

constexpr int THREADS = WAVES * WAVE_SIZE, WAVES_N = WAVES / WAVES_M;
constexpr int FRAGMENTS_M = TILE_M / WAVES_M / 16, FRAGMENTS_N = TILE_N / WAVES_N / 16;
static_assert(FRAGMENTS_M * WAVES_M * 16 == TILE_M && FRAGMENTS_N * WAVES_N * 16 == TILE_N);
static_assert(TILE_K % SLAB == 0);

using LeftMap = ThreadMap<THREADS, TILE_M, CHUNKS>;
using RightMap = ThreadMap<THREADS, TILE_N, CHUNKS>;
// A pass stores a row of fragments from each wave, or two.
constexpr int PASS_FRAGMENTS = FRAGMENTS_M > 1 ? 2 : 1;
using OutputBuffer =
    RowBuffer<Sum, Result, THREADS, 1, PASS_FRAGMENTS * WAVES_M * 16, TILE_N, ROW_SPACING == 1 ? 8 : 4>;

// Both operands' tiles have their offsets in common.
using LeftTile = LdsTile<TILE_M, CHUNKS>;

struct Stage {
    LeftTile left;
    LdsTile<TILE_N, CHUNKS> right;
};

// The eight bytes that were pushed last, as a chunk of 16-bit floats.
template <class To, class From> DEVICE Chunk widened(const Chunk& bytes) {
    Chunk chunk = {};
    if constexpr (sizeof(From) < sizeof(To)) {
        push(chunk, converted<To>(bits_as<Quad<From>>(bytes.at[2])));
        push(chunk, converted<To>(bits_as<Quad<From>>(bytes.at[3])));
    }
    return chunk;
}

// A thread's part in bringing operands from memory to a Stage.
struct Loader {
    static constexpr bool IS_LIGHT = !BARRIER_AWAITS_LOADS && LEFT_RUN > 1 && !QUANTIZED;
    // Small tiles mostly wait for memory, and have registers to spare.
    static constexpr int AHEAD = !IS_LIGHT ? 0 : TILE_M * TILE_N <= 64 * 64 ? 2 : 1;
    LeftShape::Row rows[LeftMap::TURNS];
    int columns[RightMap::TURNS], lds_offset, phase;
    Chunk left[LeftMap::TURNS], right[RightMap::TURNS];

    // Rows and columns past the end repeat the last, and are never stored.
    DEVICE void start(const Arguments& a, const TileOrigin& tile) {
        phase = tile.product.of[2];
        lds_offset = LeftTile::offset(LeftMap::line(0), LeftMap::item() * sizeof(Chunk));
#pragma unroll
        for (int turn = 0; turn < LeftMap::TURNS; turn++) {
            const int row = smaller(tile.first_row + LeftMap::line(turn), a.m - 1);
            rows[turn] = a.left_shape.row(tile.product.of[0], row);
        }
#pragma unroll
        for (int turn = 0; turn < RightMap::TURNS; turn++) {
            const int column = smaller(tile.first_column + RightMap::line(turn), a.n - 1);
            const int offset = tile.product.of[1] + column * SLAB + RightMap::item() % SLAB_CHUNKS * PER_CHUNK;
            columns[turn] = opaque(QUANTIZED ? column : offset);
        }
    }

    DEVICE void fetch(const Arguments& a, int k, int k_end) {
        // With no branch, the compiler works out the addresses between the multiplications.
        if (!IS_LIGHT && k >= k_end) return;
        const int first = k + LeftMap::item() * PER_CHUNK;
        if (LEFT_RUN == 1) gather_left(a, first, k_end);
        else fetch_left(a, first, k_end);
        if (QUANTIZED) return dequantize_right(a, first, k_end);

        const int slab = k + RightMap::item() / SLAB_CHUNKS * SLAB;
#pragma unroll
        for (int turn = 0; turn < RightMap::TURNS; turn++) {
            const Right* const chunk = a.right + (columns[turn] + slab * a.right_k_stride);
            constexpr bool MAY_OVERRUN = IS_LIGHT || CHUNKS > SLAB_CHUNKS;
            if (MAY_OVERRUN) right[turn] = {};
            if (!RightMap::has(turn) | (MAY_OVERRUN && slab >= k_end)) continue;
            if (WIDENS) push(right[turn], load_aligned(reinterpret_cast<const u16*>(chunk)));
            else right[turn] = load_aligned(reinterpret_cast<const u32*>(chunk));
        }
    }

    DEVICE void dequantize_right(const Arguments& a, int first, int k_end) {
#pragma unroll
        for (int turn = 0; turn < RightMap::TURNS; turn++) {
#pragma unroll
            for (int part = 0; part < PER_CHUNK; part += 4) {
                const int at = first + part;
                const Quad<f32> quad = a.weights<Weights>().down(at < k_end ? at : 0, columns[turn]);
                push(right[turn], converted<Left>(at < k_end ? quad : Quad<f32>{}));
            }
        }
    }

    DEVICE void fetch_left(const Arguments& a, int first, int k_end) {
#pragma unroll
        for (int at = 0; at < PER_CHUNK; at += LEFT_RUN < 4 ? 4 : LEFT_RUN) {
            const auto step = a.left_shape.step(phase, first + at);
#pragma unroll
            for (int turn = 0; turn < LeftMap::TURNS; turn++) {
                int offset;
                const bool exists =
                    a.left_shape.locate(rows[turn], step, offset) & (first + at < k_end) & LeftMap::has(turn);
                const Left* const run = a.left + offset;
                if (LEFT_RUN < PER_CHUNK) push(left[turn], exists ? load_aligned(run) : Quad<Left>{});
                else left[turn] = exists ? load_aligned(reinterpret_cast<const u32*>(run)) : Chunk{};
            }
        }
    }

    // With a branch around each element, each load would be waited for before the next began. So
    // one that does not exist is read from the weights, and dropped.
    DEVICE void gather_left(const Arguments& a, int first, int k_end) {
        constexpr int PER_WORD = PER_CHUNK / 4;
#pragma unroll 1
        for (int at = first; at != first + PER_CHUNK; at += PER_WORD) {
            struct Word { Left at[PER_WORD]; } words[LeftMap::TURNS];
#pragma unroll
            for (int i = 0; i < PER_WORD; i++) {
                const auto step = a.left_shape.step(phase, at + i);
#pragma unroll
                for (int turn = 0; turn < LeftMap::TURNS; turn++) {
                    int offset;
                    const bool exists = a.left_shape.locate(rows[turn], step, offset) & (at + i < k_end);
                    const Left element = *(exists ? a.left + offset : reinterpret_cast<const Left*>(a.right));
                    words[turn].at[i] = exists ? element : Left{};
                }
            }
#pragma unroll
            for (int turn = 0; turn < LeftMap::TURNS; turn++) push(left[turn], words[turn]);
        }
    }

    DEVICE void deliver(Stage& stage) const {
#pragma unroll
        for (int turn = 0; turn < LeftMap::TURNS; turn++) {
            if (LeftMap::has(turn)) store_aligned(stage.left.chunk(lds_offset, turn * LeftMap::STRIDE, 0), left[turn]);
        }
#pragma unroll
        for (int turn = 0; turn < RightMap::TURNS; turn++) {
            if (!RightMap::has(turn)) continue;
            const Chunk chunk = WIDENS ? widened<Left, Right>(right[turn]) : right[turn];
            store_aligned(stage.right.chunk(lds_offset, turn * RightMap::STRIDE, 0), chunk);
        }
    }
};

// The waves' rows of fragments alternate, so that each pass is a run of the tile's rows.
struct Accumulators {
    WarpTile<Left, Multiplied<WIDENS>::Type, Sum, FRAGMENTS_M, FRAGMENTS_N, WAVES_M * 16> warp_tile;

    static DEVICE int row() { return threadIdx.x / WAVE_SIZE % WAVES_M * 16; }
    static DEVICE int column() { return threadIdx.x / WAVE_SIZE / WAVES_M * FRAGMENTS_N * 16; }

    const int left_offset = fragment_offset<LeftFragment, LeftTile>(row());
    const int right_offset = fragment_offset<RightFragment, LeftTile>(column());

    DEVICE void add_products(Stage& stage) { warp_tile.add(stage.left, left_offset, stage.right, right_offset); }

    DEVICE void write_rows(OutputBuffer& buffer, int pass) {
#pragma unroll
        for (int down = 0; down < FRAGMENTS_M; down++) {
            if (down / PASS_FRAGMENTS != pass) continue;
#pragma unroll
            for (int i = 0; i < LANE_ROWS; i++) {
                Sum* const line =
                    buffer.at[0][down % PASS_FRAGMENTS * WAVES_M * 16 + i * ROW_STEP + row() + lane_row()];
#pragma unroll
                for (int j = 0; j < warp_tile.OWN; j++) {
                    line[column() + lane_column() + warp_tile.step(j)] = warp_tile.result(down, i, j);
                }
            }
        }
    }
};

KERNEL_AMONG(THREADS, THREADS > 128 ? 512 : 384)(const Arguments a) {
    make_tile<TILE_M, TILE_N, TILE_K, Loader, Stage, Accumulators, OutputBuffer>(a);
}
