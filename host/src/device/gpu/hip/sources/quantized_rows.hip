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
    int n, k, k_stride, groups, team_size;
    Divisor rows;
    // Where each row is in the left operand, and among `chosen`.
    Walk<2> row_starts;
    Fault fault;
    Elementwise<Formula> result;
};

// What a thread takes of K at a time. The four threads of a panel each prepare a part of those inputs.
constexpr int RUN = Weights::DEPTH < 32 ? Weights::DEPTH : 32, RUN_WORDS = RUN / Weights::IN_WORD;
constexpr int PANEL_QUADS = PANEL / 4, PART = RUN / PANEL_QUADS;

struct Run {
    Quad<u32> words[RUN_WORDS];
    Weights::Parameters parameters;
    StoredQuad<Left> inputs[PART / 4];
};

DEVICE Run load_run(const Arguments& a, const Left* row, int k, int column) {
    const u8* const tile = a.weights.tile(k, column);
    Run run;
#pragma unroll
    for (int quad = 0; quad < PART / 4; quad++) {
        const int first = k + threadIdx.x % PANEL_QUADS * PART + 4 * quad;
        run.inputs[quad] = LEFT_QUADS ? StoredQuad<Left>::at(row + first)
                                      : bits_as<StoredQuad<Left>>(load_quad(row + first * a.k_stride, a.k_stride, a.k - first));
    }
    run.parameters = Weights::parameters(tile, column);
#pragma unroll
    for (int word = 0; word < RUN_WORDS; word++) {
        run.words[word] = load_streaming(Weights::words(tile, k, column) + word * PANEL);
    }
    return run;
}

// Multiplying takes about as long as reading. So where the inputs are f16, whose own rounding is far
// coarser than what this adds, a weight costs two instructions and not three: its zero point is taken off
// for the whole run, and the inputs grow by 2^GROWTH to make up for its being shrunk.
constexpr bool SHRINKS = is_same<Left, f16> && Weights::MAY_SHRINK;
constexpr int GROWTH = 110;

DEVICE f32 power_of_two(int exponent) { return bits_as<f32>((127 + exponent) << 23); }

// The whole wave calls it.
DEVICE Quad<f32> products(const Arguments& a, const Run& run) {
    const Team panel = {PANEL_QUADS, 1};
    f32 inputs[PART], total = 0;
#pragma unroll
    for (int i = 0; i < PART; i++) {
        inputs[i] = run.inputs[i / 4].widened().at[i % 4];
        total += inputs[i];
        if (SHRINKS) inputs[i] *= power_of_two(GROWTH - Weights::shift_of(panel.member() * PART + i));
    }
    if (SHRINKS) total = panel.reduce(total, Plus{});

    const Quad<f32> points = run.parameters.zero_points();
    Quad<f32> sums = {};
#pragma unroll
    for (int at = 0; at < RUN; at++) {
        const f32 input = from_neighbour(inputs[at % PART], at / PART);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 word = run.words[at / Weights::IN_WORD].at[i];
            const int within = at % Weights::IN_WORD;
            const f32 level = SHRINKS ? Weights::shrunk_level(word, within) : a.weights.level(word, within, points.at[i]);
            sums.at[i] = multiply_add(input, level, sums.at[i]);
        }
    }
#pragma unroll
    for (int i = 0; i < 4 && SHRINKS; i++) {
        sums.at[i] = multiply_add(sums.at[i], power_of_two(149 - GROWTH), -points.at[i] * total);
    }
    return sums;
}

// A thread's share of K, a weight at a time.
DEVICE Quad<f32> plain_sums(const Arguments& a, const Left* row, int first, int step, int column) {
    Quad<f32> sums = {};
#pragma unroll 1
    for (int k = first; k < a.k; k += (k + 1) % RUN ? 1 : 1 + step - RUN) {
        const Quad<f32> weights = a.weights.across(k, column);
#pragma unroll
        for (int i = 0; i < 4; i++) sums.at[i] = multiply_add(wide(row[k * a.k_stride]), weights.at[i], sums.at[i]);
    }
    return sums;
}

// A thread holds two runs, and where those are small more threads fit.
KERNEL_AMONG(BLOCK, sizeof(Run) <= 96 ? 768 : 512)(const Arguments a) {
    // The blocks of one panel run together, so that all rows but the first find it in the cache.
    int number = blockIdx.x;
    const Team team = {a.team_size, PANEL_QUADS};
    const int row = a.rows.take_from(number), panel = over(number * BLOCK + threadIdx.x, team.size * PANEL_QUADS);
    const int column = panel * PANEL + threadIdx.x % PANEL_QUADS * 4;
    const Offsets<2> starts = a.row_starts.locate(row);
    const int group = a.chosen ? checked_index(a.chosen[starts.of[1]], a.groups, a.fault) : 0;
    // Threads that have no work repeat the first run or column, since the others need their part.
    const int own = column < a.n && group >= 0 ? group * a.n + column : 0;
    const auto load = [&](int k) { return load_run(a, a.left + starts.of[0], k < a.k ? k : 0, own); };
    const int first = team.member() * RUN, step = team.size * RUN;
    Run next = load(first);
    const bool stores = column < a.n && team.member() == 0;
    typename Elementwise<Formula>::Pending pending = {};
    if (stores) pending = a.result.fetch(row, column, a.n - column);

    Quad<f32> sums = {};
#pragma unroll 1
    for (int start = 0; start < a.k; start += step) {
        // The next run is on its way while this one is multiplied.
        const Run run = next;
        if (start + step < a.k) next = load(start + step + first);
        const Quad<f32> more = products(a, run), scales = run.parameters.scales();
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (start + first < a.k) sums.at[i] = multiply_add(more.at[i], scales.at[i], sums.at[i]);
        }
    }
    // Taking the zero point off last turns an infinite input into NaN, so sums that are not finite are redone.
    if (SHRINKS && sums.at[0] * 0 != 0) sums = plain_sums(a, a.left + starts.of[0], first, step, own);
    sums = team.reduce(sums, [](Quad<f32> sum, Quad<f32> more) {
        accumulate(sum, more);
        return sum;
    });
    if (stores) a.result.finish(pending, converted<Result>(sums));
}
