// Single rows by block-quantised weights: a decoder's step, which is bound by reading the weights. A
// thread takes four columns, and the members of a team share out their K.
//
// Given: the types Left, Result and Weights; Formula; and LEFT_QUADS, which says that each row is
// whole aligned quads up to the end of the weights' last tile.

struct Arguments {
    const Left* left;
    Weights weights;
    // The group of each row, whose weights are `n` columns further on for each. Null without groups.
    const i64* chosen;
    Fault fault;
    Elementwise<Formula> result;
    int n, k, k_stride, groups;
    Team team;
    Divisor rows;
    // Where each row is in the left operand, and among `chosen`.
    Walk<2> row_starts;
};

// What a thread takes of K at a time.
constexpr int RUN = Weights::DEPTH < 32 ? Weights::DEPTH : 32, RUN_WORDS = RUN / Weights::IN_WORD;
constexpr int PANEL_QUADS = PANEL / 4;

struct Packed {
    Quad<u32> words[RUN_WORDS];
    Weights::Parameters parameters;
};

DEVICE Packed load_run(const Arguments& a, int k, int column) {
    const u8* const tile = a.weights.tile(k, column);
    Packed packed;
#pragma unroll
    for (int word = 0; word < RUN_WORDS; word++) {
        packed.words[word] = load_aligned(Weights::words(tile, k, column) + word * PANEL);
    }
    packed.parameters = Weights::parameters(tile, column);
    return packed;
}

DEVICE void add_run(const Arguments& a, const Left* row, int k, const Packed& packed, Quad<f32>& sums) {
    const Quad<f32> scales = packed.parameters.scales(), points = packed.parameters.zero_points();
    Quad<f32> run = {};
#pragma unroll
    for (int first = 0; first < RUN; first += 4) {
        const Quad<f32> inputs = converted<f32>(
            LEFT_QUADS ? load_aligned(row + k + first)
                       : load_quad(row + (k + first) * a.k_stride, a.k_stride, a.k - k - first));
#pragma unroll
        for (int at = first; at < first + 4; at++) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const u32 word = packed.words[at / Weights::IN_WORD].at[i];
                const f32 level = a.weights.level(word, at % Weights::IN_WORD, points.at[i]);
                run.at[i] = multiply_add(inputs.at[at % 4], level, run.at[i]);
            }
        }
    }
#pragma unroll
    for (int i = 0; i < 4; i++) sums.at[i] = multiply_add(run.at[i], scales.at[i], sums.at[i]);
}

KERNEL(BLOCK)(const Arguments a) {
    // The blocks of one panel run together, so that all rows but the first find it in the cache.
    int number = blockIdx.x;
    const int row = a.rows.take_from(number), panel_threads = a.team.size * PANEL_QUADS;
    const int column = (number * BLOCK + threadIdx.x) / panel_threads * PANEL + threadIdx.x % PANEL_QUADS * 4;
    const Offsets<2> starts = a.row_starts.locate(row);
    const int group = a.chosen ? checked_index(a.chosen[starts.of[1]], a.groups, a.fault) : 0;
    const bool stores = column < a.n && a.team.member() == 0;
    typename Elementwise<Formula>::Pending pending = {};
    if (stores) pending = a.result.fetch(row, column, a.n - column);

    Quad<f32> sums = {};
    const int first = a.team.member() * RUN, step = a.team.size * RUN, own = group * a.n + column;
    if (column < a.n && group >= 0 && first < a.k) {
        // The next run is on its way while this one is multiplied.
        Packed next = load_run(a, first, own);
#pragma unroll 1
        for (int k = first; k < a.k; k += step) {
            const Packed packed = next;
            if (k + step < a.k) next = load_run(a, k + step, own);
            add_run(a, a.left + starts.of[0], k, packed, sums);
        }
    }
    sums = a.team.reduce(sums, [](Quad<f32> sum, Quad<f32> more) {
        accumulate(sum, more);
        return sum;
    });
    if (stores) a.result.finish(pending, converted<Result>(sums));
}
