// Attention in 16-bit floats on the matrix unit of tile.h. A block takes a tile of queries through
// the keys, a tile at a time, and each wave has 16 of the queries. Scores, the softmax and the sums
// are f32; the weights are rounded to be multiplied with the values.
//
// Given: the parameters of AttentionArguments; HEAD_SIZE: 32, 64 or 128, and at least that of the keys and
// the values; and CHUNKED, which promises that the rows of those and of the queries are whole aligned chunks.

using Arguments = AttentionArguments<Element, Mask, Sink, BOUNDED, CAPPED, HIDING>;

// With a softcap, RDNA 3 has registers for only half the keys.
constexpr int TILE_KEYS = (HEAD_SIZE > 64 ? 32 : 64) / (CAPPED ? 2 : 1);
constexpr int TILE_QUERIES = 64, THREADS = TILE_QUERIES / 16 * WAVE_SIZE;
constexpr int PER_CHUNK = sizeof(Chunk) / sizeof(Element);

template <int COUNT, int LENGTH> using Grid = LdsTile<COUNT, LENGTH / PER_CHUNK>;

#ifdef READS_TURNED
constexpr bool TURNS_VALUES = false;
using Values = Grid<TILE_KEYS, HEAD_SIZE>;
#else
constexpr bool TURNS_VALUES = true;
using Values = Grid<HEAD_SIZE, TILE_KEYS>;
#endif

struct Shared {
    // The results take the queries' place at the end.
    Grid<TILE_QUERIES, HEAD_SIZE> queries;
    Grid<TILE_KEYS, HEAD_SIZE> keys;
    Values values;
#ifndef SUMS_ARE_LEFT
    Grid<TILE_QUERIES, TILE_KEYS> weights;
#endif
};

// A thread's share of ROWS rows of a matrix on their way to LDS: one chunk of a few neighbouring rows.
template <int ROWS, bool TURNED> struct Share {
    static constexpr int CHUNKS = HEAD_SIZE / PER_CHUNK, OWN = (ROWS * CHUNKS + THREADS - 1) / THREADS;
    // The lanes that read one row together. Few of them spread a transposing write over the banks.
    static constexpr int ABREAST = TURNED ? 2 : CHUNKS;
    Chunk chunks[OWN];

    // Spare threads repeat the work of others.
    static DEVICE int row() { return threadIdx.x / ABREAST % (ROWS / OWN) * OWN; }
    static DEVICE int column() {
        return (threadIdx.x / (ABREAST * ROWS / OWN) * ABREAST + threadIdx.x % ABREAST) % CHUNKS * PER_CHUNK;
    }

    // Rows from `end` on repeat the last, and get no weight. Past its `columns` a row has zeros.
    DEVICE void fetch(const Arguments& a, int matrix, const Arguments::Head& head, int first, int end, int columns) {
        const int start = head.of[matrix] + column() * (CHUNKED ? 1 : a.strides[matrix].column);
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const Element* const from = a.starts[matrix] + (start + smaller(first + row() + i, end - 1) * a.strides[matrix].row);
            const int count = first < end ? columns - column() : 0;
            chunks[i] = {};
            if (CHUNKED && count > 0) chunks[i] = load_aligned(reinterpret_cast<const u32*>(from));
            if (!CHUNKED) gather(chunks[i], from, a.strides[matrix].column, count);
        }
    }

    static DEVICE void gather(Chunk& chunk, const Element* from, int stride, int count) {
#pragma unroll 1
        for (int at = 0; at < PER_CHUNK; at += 2) {
            const u32 low = at < count ? from[at * stride].bits : 0, high = at + 1 < count ? from[(at + 1) * stride].bits : 0;
            push(chunk, low | high << 16);
        }
    }

    template <class To> static DEVICE int offset(To& grid) {
        return TURNED ? grid.offset(column(), 2 * row()) : grid.offset(row(), 2 * column());
    }

    template <class To> DEVICE void deliver(To& grid, int offset) const {
        struct alignas(2 * OWN) Down { u16 at[OWN]; };
#pragma unroll
        for (int line = 0; line < (TURNED ? PER_CHUNK : OWN); line++) {
            if constexpr (TURNED) {
                Down down;
#pragma unroll
                for (int i = 0; i < OWN; i++) down.at[i] = u16(chunks[i].at[line / 2] >> 16 * (line % 2));
                *grid.template at<Down>(offset, line, 0) = down;
            } else {
                store_aligned(grid.chunk(offset, line, 0), chunks[line]);
            }
        }
    }
};

// A wave's row of fragments.
template <int COLUMNS> struct Strip : WarpTile<Element, Element, f32, 1, COLUMNS / 16> {
    // Rounds this lane's sums into the lines from `first_row`.
    template <class To> DEVICE void write(To& grid, int first_row) {
        const int offset = grid.offset(first_row + lane_row(), 2 * lane_column());
#pragma unroll
        for (int at = 0; at < LANE_ROWS * this->OWN; at++) {
            const int i = at / this->OWN, j = at % this->OWN;
            *grid.template at<Element>(offset, i * ROW_STEP, 2 * this->step(j)) = narrow<Element>(this->sum(0, i, j));
        }
    }
};

using Scores = Strip<TILE_KEYS>;

// A wave's outputs so far.
struct Sums : Strip<HEAD_SIZE> {
#ifdef READS_TURNED
    const int values_offset = fragment_offset<LeftFragment, Values>(0);
#else
    const int values_offset = fragment_offset<RightFragment, Values>(0);
#endif

    // Adds the values by these `weights`, which are in `shared` too unless SUMS_ARE_LEFT.
    DEVICE void add_values(Scores& weights, Shared& shared, int first_row) {
#ifdef SUMS_ARE_LEFT
#pragma unroll
        for (int step = 0; step < TILE_KEYS / 16; step++) {
            const LeftFragment left = as_left<Element>(weights.at[0][step]);
#pragma unroll
            for (int j = 0; j < HEAD_SIZE / 16; j++) {
                RightFragment right;
#ifdef READS_TURNED
                right.read_turned(shared.values, values_offset, 16 * step, UNIT_CHUNKS * j);
#else
                right.read(shared.values, values_offset, 16 * j, UNIT_CHUNKS * step);
#endif
                multiply<Element, Element>(left, right, at[0][j]);
            }
        }
#else
        add(shared.weights, fragment_offset<LeftFragment, decltype(shared.weights)>(first_row), shared.values, values_offset);
#endif
    }
};

// Adds the mask to row `i` of a lane's scores, which start at `key`. Returns a bit for each that it hides.
DEVICE u32 add_mask(const Arguments& a, const Arguments::Head& head, Scores& scores, int i, int query, int key, bool is_whole) {
    f32 masking[Scores::OWN];
    if (is_whole && a.strides[a.MASK].column == 1) {
        const Mask* const first = &a.element<Mask>(a.MASK, head, query, key);
#pragma unroll
        for (int j = 0; j < Scores::OWN; j++) masking[j] = wide(first[Scores::step(j)]);
    } else {
#pragma unroll
        for (int j = 0; j < Scores::OWN; j++) masking[j] = a.masking(head, query, key + Scores::step(j));
    }
    u32 hidden = 0;
#pragma unroll
    for (int j = 0; j < Scores::OWN; j++) {
        scores.sum(0, i, j) += masking[j];
        hidden |= a.hides(masking[j]) << j;
    }
    return hidden;
}

KERNEL_AMONG(THREADS, 384)(const Arguments a) {
    __shared__ Shared shared;
    int number = blockIdx.x;
    const int first_query = a.query_tiles.take_from(number) * TILE_QUERIES;
    const auto head = a.heads.locate(number);
    const int first_row = threadIdx.x / WAVE_SIZE * 16;
    const KeysSeen seen = a.seen(head, first_query, TILE_QUERIES);
    const KeyRange keys = seen.by_any, common = seen.by_all;

    Share<TILE_QUERIES, false> queries;
    Share<TILE_KEYS, false> next_keys;
    Share<TILE_KEYS, TURNS_VALUES> next_values;
    const auto fetch_keys = [&](int first) { next_keys.fetch(a, a.KEYS, head, first, keys.end, a.head_size); };
    const auto fetch_values = [&](int first) { next_values.fetch(a, a.VALUES, head, first, keys.end, a.value_head_size); };
    queries.fetch(a, a.QUERIES, head, first_query, a.query_count, a.head_size);
    fetch_keys(keys.start);
    if (!BARRIER_AWAITS_LOADS) fetch_values(keys.start);
    queries.deliver(shared.queries, queries.offset(shared.queries));
    const int keys_place = next_keys.offset(shared.keys), values_place = next_values.offset(shared.values);
    const int queries_offset = fragment_offset<LeftFragment, decltype(shared.queries)>(first_row);
    const int keys_offset = fragment_offset<RightFragment, decltype(shared.keys)>(0);

    RunningSoftmax<f32, true> softmax[LANE_ROWS];
    // A bit for each of this lane's rows that has met a key that is not hidden.
    u32 attending = 0;
    Sums sums = {};
#pragma unroll 1
    for (int first_key = keys.start; first_key < keys.end; first_key += TILE_KEYS) {
        next_keys.deliver(shared.keys, keys_place);
        if (!BARRIER_AWAITS_LOADS) fetch_keys(first_key + TILE_KEYS);
        __syncthreads();
        if (BARRIER_AWAITS_LOADS) fetch_values(first_key);
        Scores scores = {};
        scores.add(shared.queries, queries_offset, shared.keys, keys_offset);
#pragma unroll
        for (int at = 0; at < LANE_ROWS * scores.OWN; at++) {
            f32& score = scores.sum(0, at / scores.OWN, at % scores.OWN);
            score = a.scaled(score);
        }
        // Worked out only once, the addresses of each row's mask and bounds would take too many registers.
        const int query = opaque(first_query + first_row + lane_row());
        const int key = opaque(first_key + lane_column());
        // For each row, a bit for each of this lane's keys that is hidden or unseen.
        u32 lost[LANE_ROWS] = {};
        if (a.starts[a.MASK]) {
            const bool is_whole = first_key + TILE_KEYS <= a.key_count;
#pragma unroll
            for (int i = 0; i < LANE_ROWS; i++) lost[i] = add_mask(a, head, scores, i, query + i * ROW_STEP, key, is_whole);
        }
        if (first_key < common.start || first_key + TILE_KEYS > common.end) {
#pragma unroll
            for (int i = 0; i < LANE_ROWS; i++) {
                const KeyRange own = a.seen(head, query + i * ROW_STEP);
                const u32 place = key - own.start, length = larger(own.end - own.start, 0);
#pragma unroll
                for (int j = 0; j < scores.OWN; j++) {
                    const bool is_seen = u32(place + scores.step(j)) < length;
                    if (!is_seen) scores.sum(0, i, j) = -infinity();
                    // Else the compiler makes all the comparisons first, and runs out of scalar registers.
                    if (HIDING) lost[i] = opaque(lost[i] | !is_seen << j);
                }
            }
        }
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++) {
            if (HIDING) attending |= (lost[i] != (1 << scores.OWN) - 1) << i;
            // A NaN that this passes over still reaches the total, through its own weight.
            f32 peak = -infinity();
#pragma unroll
            for (int j = 0; j < scores.OWN; j++) peak = fmaxf(peak, scores.sum(0, i, j));
            const f32 decay = softmax[i].raise(across_row(peak, [](f32 x, f32 y) { return fmaxf(x, y); }));
#pragma unroll
            for (int j = 0; j < sums.OWN; j++) sums.sum(0, i, j) *= decay;
#pragma unroll
            for (int j = 0; j < scores.OWN; j++) scores.sum(0, i, j) = softmax[i].weigh(scores.sum(0, i, j));
        }
#ifndef SUMS_ARE_LEFT
        scores.write(shared.weights, first_row);
#endif
        next_values.deliver(shared.values, values_place);
        if (!BARRIER_AWAITS_LOADS) fetch_values(first_key + TILE_KEYS);
        __syncthreads();
        if (BARRIER_AWAITS_LOADS) fetch_keys(first_key + TILE_KEYS);
        sums.add_values(scores, shared, first_row);
    }

    __syncthreads();
#pragma unroll
    for (int i = 0; i < LANE_ROWS; i++) {
        const int query = opaque(first_query + first_row + lane_row()) + i * ROW_STEP;
        const KeyRange own = a.seen(head, query);
        const bool attends = HIDING ? across_row(attending >> i & 1, Largest{}) > 0 : own.start < own.end;
        const f32 divisor = a.divisor(head, query, across_row(softmax[i].total, Plus{}), softmax[i].peak, attends);
        const f32 factor = 1 / divisor;
#pragma unroll
        for (int j = 0; j < sums.OWN; j++) sums.sum(0, i, j) = divisor < 0 ? 0 : sums.sum(0, i, j) * factor;
    }
    sums.write(shared.queries, first_row);
    __syncthreads();
#pragma unroll 2
    for (int item = threadIdx.x; item < TILE_QUERIES * HEAD_SIZE / 4; item += THREADS) {
        const int query = item / (HEAD_SIZE / 4), column = item % (HEAD_SIZE / 4) * 4;
        const Element* const quad = shared.queries.at<Element>(shared.queries.offset(query, 2 * column), 0, 0);
        a.store(head, first_query + query, column, load_aligned(quad));
    }
}
