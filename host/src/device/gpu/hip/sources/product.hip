// GEMMs of any type, and convolutions as implicit GEMMs. Each thread sums
// THREAD_M x THREAD_N results; in a small tile, SLICES sets of threads share each step.
//
// Given: the types Left, Right, Result (before the epilogue) and Sum; LeftShape, from
// left_operand.h; Formula; TILE_M, TILE_N, TILE_K, THREAD_M, THREAD_N and
// SLICES; LEFT_RUN, which is 4 if the left operand's K comes in whole aligned quads; and
// RIGHT_QUADS, which promises the same of the right one's columns. Weights is from quantized.h.

using Arguments = GemmArguments<Left, Right, Sum, Formula, LeftShape>;

constexpr bool LEFT_QUADS = LEFT_RUN == 4, QUANTIZED = !is_same<Weights, Unquantized>;
constexpr int THREADS_M = TILE_M / THREAD_M, THREADS_N = TILE_N / THREAD_N;
constexpr int THREADS = THREADS_M * THREADS_N * SLICES;
constexpr int SLICE_K = TILE_K / SLICES;
static_assert(THREAD_M % 4 == 0 && THREAD_N % 4 == 0 && TILE_K % (4 * SLICES) == 0);
static_assert(TILE_M % THREAD_M == 0 && TILE_N % THREAD_N == 0 && (THREADS_M == 1 || THREADS_M % 2 == 0));

using LeftMap = ThreadMap<THREADS, TILE_M, TILE_K / 4>;
using RightMap = ThreadMap<THREADS, TILE_K, TILE_N / 4>;
// A pass stores four rows of each thread.
using OutputBuffer = RowBuffer<Sum, Result, THREADS, SLICES, THREADS_M * 4, TILE_N, 4>;

// The left operand is stored transposed, so that one read gives a thread four rows. A wave writes it
// as several quads of K from a few rows, and padding sends those quads to different banks.
struct Stage {
    static constexpr int PADDING = TILE_K <= 16 ? 8 : 4;
    alignas(Quad<Sum>) Sum left[TILE_K / 4][4 * TILE_M + PADDING];
    Sum right[TILE_K][TILE_N];
};

// A thread's part in bringing operands from memory to a Stage.
struct Loader {
    static constexpr int AHEAD = 0;
    int phase, right_start, columns_left;
    LeftShape::Row rows[LeftMap::TURNS];
    Quad<Left> left_quads[LeftMap::TURNS];
    Quad<Right> right_quads[RightMap::TURNS];

    DEVICE void start(const Arguments& a, const TileOrigin& tile) {
        const int column = tile.first_column + 4 * RightMap::item();
        phase = tile.product.of[2];
        right_start = QUANTIZED ? column : tile.product.of[1] + column * a.right_n_stride;
        columns_left = a.n - column;
#pragma unroll
        for (int turn = 0; turn < LeftMap::TURNS; turn++) {
            // Rows past the end repeat the last, and are never stored.
            const int row = smaller(tile.first_row + LeftMap::line(turn), a.m - 1);
            rows[turn] = a.left_shape.row(tile.product.of[0], row);
        }
    }

    DEVICE void fetch(const Arguments& a, int k, int k_end) {
#pragma unroll
        for (int turn = 0; turn < LeftMap::TURNS; turn++) left_quads[turn] = {};
#pragma unroll
        for (int i = 0; i < (LEFT_QUADS ? 1 : 4); i++) {
            const int at = k + 4 * LeftMap::item() + i;
            const auto step = a.left_shape.step(phase, at);
#pragma unroll
            for (int turn = 0; turn < LeftMap::TURNS; turn++) {
                int offset;
                if (a.left_shape.locate(rows[turn], step, offset) & (at < k_end) & LeftMap::has(turn)) {
                    if (LEFT_QUADS) left_quads[turn] = load_aligned(a.left + offset);
                    else left_quads[turn].at[i] = a.left[offset];
                }
            }
        }
#pragma unroll
        for (int turn = 0; turn < RightMap::TURNS; turn++) {
            const int at = k + RightMap::line(turn);
            right_quads[turn] = {};
            if ((at < k_end) & (columns_left > 0) & RightMap::has(turn)) {
                const Right* const first = a.right + (right_start + at * a.right_k_stride);
                if (QUANTIZED) right_quads[turn] = converted<Right>(a.weights<Weights>().across(at, right_start));
                else if (RIGHT_QUADS) right_quads[turn] = load_aligned(first);
                else right_quads[turn] = load_quad(first, a.right_n_stride, columns_left);
            }
        }
    }

    DEVICE void deliver(Stage& stage) const {
#pragma unroll
        for (int turn = 0; turn < LeftMap::TURNS; turn++) {
            if (!LeftMap::has(turn)) continue;
            const Quad<Sum> quad = converted<Sum>(left_quads[turn]);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                stage.left[LeftMap::item()][i * TILE_M + LeftMap::line(turn)] = quad.at[i];
            }
        }
#pragma unroll
        for (int turn = 0; turn < RightMap::TURNS; turn++) {
            if (!RightMap::has(turn)) continue;
            Sum* const first = &stage.right[RightMap::line(turn)][4 * RightMap::item()];
            store_aligned(first, converted<Sum>(right_quads[turn]));
        }
    }
};

// A thread's part of the tile: blocks of 4 x 4, spread evenly so that a wave reads whole lines.
struct Accumulators {
    // Neighbouring lanes pair up vertically, so every quad that is read serves two of them.
    static constexpr int PAIR = THREADS_M > 1 ? 2 : 1;
    Quad<Sum> quads[THREAD_M][THREAD_N / 4];

    static DEVICE int slice() { return SLICES == 1 ? 0 : threadIdx.x / (THREADS_M * THREADS_N); }
    static DEVICE int row() { return (threadIdx.x / (PAIR * THREADS_N) * PAIR + threadIdx.x % PAIR) % THREADS_M * 4; }
    static DEVICE int column(int quad) { return (threadIdx.x / PAIR % THREADS_N + quad * THREADS_N) * 4; }

    DEVICE void add_products(const Stage& stage) {
#pragma unroll
        for (int step = 0; step < SLICE_K; step++) {
            const int k = slice() * SLICE_K + step;
            const Sum* const rows = &stage.left[slice() * (SLICE_K / 4) + step / 4][step % 4 * TILE_M + row()];
            Quad<Sum> left[THREAD_M / 4], right[THREAD_N / 4];
#pragma unroll
            for (int i = 0; i < THREAD_M / 4; i++) left[i] = load_aligned(rows + i * OutputBuffer::ROWS);
#pragma unroll
            for (int j = 0; j < THREAD_N / 4; j++) right[j] = load_aligned(&stage.right[k][column(j)]);
#pragma unroll
            for (int i = 0; i < THREAD_M; i++) {
#pragma unroll
                for (int j = 0; j < THREAD_N; j++) {
                    Sum& sum = quads[i][j / 4].at[j % 4];
                    sum = multiply_add(left[i / 4].at[i % 4], right[j / 4].at[j % 4], sum);
                }
            }
        }
    }

    // Writes the top four rows and moves the rest up, as registers cannot be indexed.
    DEVICE void write_rows(OutputBuffer& buffer, int) {
#pragma unroll
        for (int i = 0; i < THREAD_M; i++) {
#pragma unroll
            for (int j = 0; j < THREAD_N / 4; j++) {
                if (i < 4) store_aligned(&buffer.at[slice()][row() + i][column(j)], quads[i][j]);
                else quads[i - 4][j] = quads[i][j];
            }
        }
    }
};

KERNEL(THREADS)(const Arguments a) { make_tile<TILE_M, TILE_N, TILE_K, Loader, Stage, Accumulators, OutputBuffer>(a); }
