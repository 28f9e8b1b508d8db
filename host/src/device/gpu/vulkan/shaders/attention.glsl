// What the attention shaders are given, and the softmax that they keep up as keys go by.

GIVEN(190) Type Element = F32;
GIVEN(191) Type Mask = F32;
GIVEN(192) Type Sink = F32;
// Whether the primitive has bounds, a softcap and a hiding mask.
GIVEN(193) bool BOUNDED = false;
GIVEN(194) bool CAPPED = false;
GIVEN(195) bool HIDING = false;
// For the tiles: 32, 64 or 128, and at least that of the keys and the values.
GIVEN(196) int HEAD_SIZE = 64;

// Whether a query can be left with no key to attend to, although there are keys.
const bool MAY_BLIND = BOUNDED || HIDING;
const int QUERIES = 0, KEYS = 1, VALUES = 2, MASK = 3, STARTS = 4, ENDS = 5, SINKS = 6, TARGET = 7, MATRICES = 8;
WALK_TYPE(HeadWalk, MATRICES);

ARGUMENTS {
    Part part;
    // Zero for a matrix that is missing.
    Address starts[MATRICES];
    Strides strides[MATRICES];
    int query_count, key_count, head_size, value_head_size;
    float scale, softcap, hiding_mask;
    Divisor query_tiles;
    HeadWalk heads;
} a;

LOCATOR(locate_head, a.heads)

// This block's.
Offsets head;

// Finds the head, and returns the number of the block's tile of queries.
int find_head() {
    int block = BLOCK;
    const int tile = take_from(a.query_tiles, block);
    head = locate_head(block);
    return tile;
}

Address element_of(const Type t, const int matrix, const int row, const int column) {
    return place(t, a.starts[matrix], head.of[matrix] + row * a.strides[matrix].row + column * a.strides[matrix].column);
}

// With zeros outside its `rows` x `columns`.
Packed quad_of(const int matrix, const int row, const int rows, const int column, const int columns) {
    return load_quad(Element, element_of(Element, matrix, row, column), a.strides[matrix].column, row < rows ? columns - column : 0);
}

Number for_query(const Type t, const int matrix, const int query, const int column) {
    return load(t, element_of(t, matrix, min(query, a.query_count - 1), column), 0);
}

// From the first key that a query sees up to the end of them.
ivec2 seen_by(const int query) {
    if (!BOUNDED) return ivec2(0, a.key_count);
    return ivec2(count_up_to(i64(for_query(I64, STARTS, query, 0)), a.key_count),
                 count_up_to(i64(for_query(I64, ENDS, query, 0)), a.key_count));
}

ivec2 seen_by_any(const int first_query, const int queries) {
    if (!BOUNDED) return ivec2(0, a.key_count);
    ivec2 any = ivec2(a.key_count, 0);
    for (int query = first_query; query < first_query + queries; query++) {
        const ivec2 own = seen_by(query);
        if (own.x < own.y) any = ivec2(min(any.x, own.x), max(any.y, own.y));
    }
    return any;
}

// A query's softmax so far. Weights are relative to the `peak`, and `total` is this thread's share of their sum.
struct Softmax { Real peak, total; bool attends; };
#define NO_KEYS Softmax(-INFINITY, 0, false)

// What is added to a score. Keys past the end repeat the last, so that no load is behind a branch of its own.
Real mask_of(const int query, const int key) {
    return a.starts[MASK] != 0 ? to_real(Mask, for_query(Mask, MASK, query, min(key, a.key_count - 1))) : 0;
}

// The whole score of a `product`, for a query that has `seen` such keys.
Real score(inout Softmax softmax, const ivec2 seen, const int key, const Real product, const Real mask) {
    const bool is_seen = (!BOUNDED || key >= seen.x) && key < seen.y;
    softmax.attends = softmax.attends || is_seen && !(HIDING && mask <= a.hiding_mask);
    const Real whole = (CAPPED ? a.softcap * Tanh(product * (a.scale / a.softcap)) : product * a.scale) + mask;
    return is_seen ? whole : -INFINITY;
}

Real relative_weight(const Softmax softmax, const Real score) { return share_of_peak(score, softmax.peak == -INFINITY ? 0 : softmax.peak); }

// Takes in the largest of some new scores, and returns what earlier sums must be scaled by.
Real raise(inout Softmax softmax, const Real highest) {
    const Real earlier = softmax.peak;
    softmax.peak = Max(earlier, highest);
    const Real decay = relative_weight(softmax, earlier);
    softmax.total *= decay;
    return decay;
}

Real weigh(inout Softmax softmax, const Real score) {
    const Real weight = relative_weight(softmax, score);
    softmax.total += weight;
    return weight;
}

REDUCER(team_max, Real, Max)
REDUCER(team_sum, Real, PLUS)

// What a query's sums are multiplied by, where a `team` has shared its keys and has one peak. It is
// negative for a query that attends to nothing.
Real final_factor(const Team team, const Softmax softmax, const int query) {
    const bool attends = MAY_BLIND ? team_max(team, Real(softmax.attends)) > 0 : a.key_count > 0;
    Real total = team_sum(team, softmax.total);
    if (a.starts[SINKS] != 0) total += Exp(to_real(Sink, for_query(Sink, SINKS, query, 0)) - softmax.peak);
    return attends ? 1 / total : -1;
}

void store_result(const int query, const int column, const Real4 sums, const Real factor) {
    if (query >= a.query_count) return;
    const Packed stored = narrow(Element, REAL, numbers_of(factor < 0 ? Real4(0) : sums * factor));
    store_quad(Element, element_of(Element, TARGET, query, column), a.strides[TARGET].column, a.value_head_size - column, stored);
}
