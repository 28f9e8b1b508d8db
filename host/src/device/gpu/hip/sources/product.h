// What both GEMM kernels are given, and the course that they take.
//
// A block computes one tile of the result, stepping along K. While it multiplies one step's operands
// out of LDS (CUDA's shared memory), the next step's are on their way into registers. Results leave
// through LDS too, some rows at a pass, so that stores coalesce and the epilogue's code is there once.

// Blocks that run together go down a stack of tiles first, so that they share the right operand in
// the cache, and then across. The last stacks of a product may be lower.
struct TileOrder {
    Divisor product_tiles, layer_tiles, height, last_height;
    int last_layer;

    // Takes a tile's position off a block's `number`, and leaves the product's.
    DEVICE void take_from(int& number, int& down, int& across) const {
        int layer = product_tiles.take_from(number);
        across = layer_tiles.take_from(layer);
        down = layer * height.value + (layer == last_layer ? last_height.take_from(across) : height.take_from(across));
    }
};

template <class Left, class Right, class Sum, class Formula, class LeftShape> struct GemmArguments {
    const Left* left;
    const Right* right;
    // Where sums go instead under split-K: see partial_sums.hip.
    Sum* partials;
    Elementwise<Formula> result;
    int m, n, k;
    int k_per_split, split_stride;
    TileOrder order;
    int right_k_stride, right_n_stride;
    // Each product of the batch: its left and right operand, and its first row and column.
    Walk<4> batch;
    LeftShape left_shape;

    // The right operand, if it is quantised.
    template <class Weights> DEVICE Weights weights() const { return {reinterpret_cast<const u8*>(right), right_n_stride}; }
};

// Where a block's tile lies.
struct TileOrigin {
    Offsets<4> product;
    int first_row, first_column;
};

// How THREADS share out LINES lines of ITEMS each. A thread keeps to one item of its lines.
template <int THREADS, int LINES, int ITEMS> struct ThreadMap {
    static constexpr int STRIDE = THREADS / ITEMS, TURNS = (LINES + STRIDE - 1) / STRIDE;
    static_assert(THREADS % ITEMS == 0);
    static DEVICE int item() { return threadIdx.x % ITEMS; }
    static DEVICE int line(int turn) { return threadIdx.x / ITEMS + turn * STRIDE; }
    static DEVICE bool has(int turn) { return LINES % STRIDE == 0 || line(turn) < LINES; }
};

// Some rows of a tile on their way out, as SLICES partial sums. PADDING spreads them over the banks.
template <class Sum, class Result, int THREADS, int SLICES, int HEIGHT, int COLUMNS, int PADDING> struct RowBuffer {
    static constexpr int ROWS = HEIGHT;
    using Quads = ThreadMap<THREADS, ROWS, COLUMNS / 4>;
    alignas(Quad<Sum>) Sum at[SLICES][ROWS][COLUMNS + PADDING];

    DEVICE Quad<Sum> joined(int turn) const {
        Quad<Sum> sum = load_aligned(&at[0][Quads::line(turn)][4 * Quads::item()]);
#pragma unroll
        for (int slice = 1; slice < SLICES; slice++) {
            accumulate(sum, load_aligned(&at[slice][Quads::line(turn)][4 * Quads::item()]));
        }
        return sum;
    }

    // Stores the sums through the epilogue, as the rows from `first_row`.
    template <class Arguments> DEVICE void store(const Arguments& a, const TileOrigin& tile, int first_row) const {
        using Epilogue = decltype(a.result);
        constexpr int MOST = Epilogue::OPERANDS <= 3 ? 4 : Epilogue::OPERANDS <= 5 ? 2 : 1;
        constexpr int AT_ONCE = Quads::TURNS < MOST ? Quads::TURNS : MOST;
        const int own_column = tile.first_column + 4 * Quads::item();
        const int column = tile.product.of[3] + own_column, count = a.n - own_column;
        const auto row_of = [&](int turn) {
            const int row = first_row + Quads::line(turn);
            return Quads::has(turn) && row < a.m ? a.left_shape.output_row(tile.product.of[2], row) : -1;
        };
        if (count <= 0) return;

        const bool is_split = gridDim.y > 1;
        if (is_split || !a.result.is_whole(column, count)) {
#pragma unroll 1
            for (int turn = 0; turn < Quads::TURNS; turn++) {
                const int row = row_of(turn);
                if (row < 0) continue;
                if (is_split) {
                    const int offset = blockIdx.y * a.split_stride + row * a.result.columns + column;
                    store_quad(a.partials + offset, 1, count, joined(turn));
                } else {
                    a.result.finish(a.result.fetch(row, column, count), converted<Result>(joined(turn)));
                }
            }
            return;
        }
#pragma unroll 1
        for (int turn = 0; turn < Quads::TURNS; turn += AT_ONCE) {
            typename Epilogue::Pending pending[AT_ONCE];
            int rows[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                rows[i] = row_of(turn + i);
                // With a branch around it, each load would be waited for before the next began.
                pending[i] = a.result.template fetch<true>(larger(rows[i], 0), column, 4);
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                if (rows[i] >= 0) a.result.template finish<true>(pending[i], converted<Result>(joined(turn + i)));
            }
        }
    }
};

// Adds the products of the steps from `k`. Each is fetched while the one before is multiplied.
template <int TILE_K, class Loader, class Stage, class Accumulators, class Arguments>
DEVICE void add_steps(const Arguments& a, int k, int k_end, Loader& loader, Stage (&stages)[2], Accumulators& sums) {
    loader.fetch(a, k, k_end);
#pragma unroll 1
    for (int stage = 0; k < k_end; stage ^= 1) {
        loader.deliver(stages[stage]);
        k += TILE_K;
        if (!BARRIER_AWAITS_LOADS) loader.fetch(a, k, k_end);
        __syncthreads();
        if (BARRIER_AWAITS_LOADS) loader.fetch(a, k, k_end);
        sums.add_products(stages[stage]);
    }
}

// The same, for steps too short to hide a load. The next step goes to LDS before this one is
// multiplied, and Loader::AHEAD more are on their way across the barrier.
template <int TILE_K, class Loader, class Stage, class Accumulators, class Arguments>
DEVICE void add_steps_ahead(const Arguments& a, int k, int k_end, const Loader& started, Stage (&stages)[2],
                            Accumulators& sums) {
    constexpr int AHEAD = Loader::AHEAD;
    Loader loaders[AHEAD];
#pragma unroll
    for (int i = 0; i < AHEAD; i++) {
        loaders[i] = started;
        loaders[i].fetch(a, k + i * TILE_K, k_end);
    }
    loaders[0].deliver(stages[0]);
    loaders[0].fetch(a, k + AHEAD * TILE_K, k_end);
    __syncthreads();
#pragma unroll 1
    for (int stage = 0; k < k_end;) {
#pragma unroll
        for (int i = 1; i <= AHEAD && k < k_end; i++, k += TILE_K, stage ^= 1) {
            loaders[i % AHEAD].deliver(stages[stage ^ 1]);
            loaders[i % AHEAD].fetch(a, k + (AHEAD + 1) * TILE_K, k_end);
            sums.add_products(stages[stage]);
            __syncthreads();
        }
    }
}

// The whole work of a block. A Loader brings each step's operands to a Stage, from which the
// Accumulators add their products. Each pass of the epilogue fills an OutputBuffer, which is a RowBuffer.
template <int TILE_M, int TILE_N, int TILE_K, class Loader, class Stage, class Accumulators, class OutputBuffer,
          class Arguments>
DEVICE void make_tile(const Arguments& a) {
    __shared__ union {
        Stage stages[2];
        OutputBuffer output;
    } shared;
    int number = blockIdx.x, down, across;
    a.order.take_from(number, down, across);
    const TileOrigin tile = {a.batch.locate(number), down * TILE_M, across * TILE_N};
    const int k = blockIdx.y * a.k_per_split;
    const int k_end = a.left_shape.is_idle(tile.product.of[2]) ? 0 : smaller(k + a.k_per_split, a.k);

    Loader loader;
    Accumulators sums = {};
    loader.start(a, tile);
    if constexpr (Loader::AHEAD > 0) add_steps_ahead<TILE_K>(a, k, k_end, loader, shared.stages, sums);
    else add_steps<TILE_K>(a, k, k_end, loader, shared.stages, sums);

#pragma unroll 1
    for (int pass = 0; pass < TILE_M / OutputBuffer::ROWS; pass++) {
        if (pass > 0 || Loader::AHEAD == 0) __syncthreads();
        sums.write_rows(shared.output, pass);
        __syncthreads();
        shared.output.store(a, tile, tile.first_row + pass * OutputBuffer::ROWS);
    }
}
