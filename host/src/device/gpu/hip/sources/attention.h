// What the attention kernels are given, and the softmax that they keep up as keys go by.

// The keys from `start` up to `end`.
struct KeyRange {
    int start, end;

    DEVICE bool holds(int key) const { return (key >= start) & (key < end); }
};

// The keys that any of some queries sees, and those that they all see.
struct KeysSeen { KeyRange by_any, by_all; };

// The flags say whether the primitive has bounds, a softcap and a hiding mask.
template <class Element, class Mask, class Sink, bool BOUNDED, bool CAPPED, bool HIDING> struct AttentionArguments {
    using Real = Wide<Element>;
    enum { QUERIES, KEYS, VALUES, MASK, STARTS, ENDS, SINKS, OUTPUT, MATRICES };
    using Head = Offsets<MATRICES>;
    // Whether a query can be left with no key to attend to, although there are keys.
    static constexpr bool MAY_BLIND = BOUNDED || HIDING;
    // Those from the mask to the sinks have types of their own, and are null if they are missing.
    Element* starts[MATRICES];
    struct { int row, column; } strides[MATRICES];
    int query_count, key_count, head_size, value_head_size;
    f32 scale, softcap, hiding_mask;
    Divisor query_tiles;
    Walk<MATRICES> heads;

    // The quad at `row` and `column` of a matrix, with zeros outside its `rows` x `columns`.
    DEVICE Quad<Element> quad(int matrix, const Head& head, int row, int rows, int column, int columns) const {
        const int offset = head.of[matrix] + row * strides[matrix].row + column * strides[matrix].column;
        return load_quad(starts[matrix] + offset, strides[matrix].column, row < rows ? columns - column : 0);
    }

    // A query's element of a matrix. It has no branch, so that many can be on their way at once.
    template <class T> DEVICE const T& element(int matrix, const Head& head, int query, int column = 0) const {
        const int row = smaller(query, query_count - 1);
        const T* const first = reinterpret_cast<const T*>(starts[matrix]);
        return first[head.of[matrix] + row * strides[matrix].row + column * strides[matrix].column];
    }

    DEVICE Real masking(const Head& head, int query, int key) const {
        return wide(element<Mask>(MASK, head, query, smaller(key, key_count - 1)));
    }

    DEVICE int bound(int matrix, const Head& head, int query) const {
        return count_up_to(element<i64>(matrix, head, query), key_count);
    }

    DEVICE KeyRange seen(const Head& head, int query) const {
        if (!BOUNDED) return {0, key_count};
        return {bound(STARTS, head, query), bound(ENDS, head, query)};
    }

    DEVICE KeysSeen seen(const Head& head, int first_query, int queries) const {
        if (!BOUNDED) return {{0, key_count}, {0, key_count}};
        KeyRange any = {key_count, 0}, all = {0, key_count};
#pragma unroll 4
        for (int query = first_query; query < first_query + queries; query++) {
            const auto [start, end] = seen(head, query);
            if (start < end) any = {smaller(any.start, start), larger(any.end, end)};
            all = {larger(all.start, start), smaller(all.end, end)};
        }
        return {any, all};
    }

    // The score of a product of a query and a key, before the mask.
    DEVICE Real scaled(Real product) const {
        return CAPPED ? softcap * op::Tanh(product * (scale / softcap)) : product * scale;
    }

    DEVICE bool hides(Real masking) const { return HIDING && masking <= hiding_mask; }

    // The whole score, for a query that sees the keys of `range`. Sets `attends` if this key counts.
    DEVICE Real score(const Head& head, int query, KeyRange range, int key, Real product, bool& attends) const {
        if (!range.holds(key)) return -infinity();
        const Real mask = starts[MASK] ? masking(head, query, key) : 0;
        attends |= !hides(mask);
        return scaled(product) + mask;
    }

    // What a query's sums are divided by, given the `total` of weights that are relative to `peak`. It
    // is negative for a query that attends to nothing.
    DEVICE Real divisor(const Head& head, int query, Real total, Real peak, bool attends) const {
        if (MAY_BLIND ? !attends : key_count == 0) return -1;
        return starts[SINKS] ? total + op::Exp(Real(wide(element<Sink>(SINKS, head, query))) - peak) : total;
    }

    DEVICE void store(const Head& head, int query, int column, Quad<Element> quad) const {
        if (query >= query_count) return;
        const int offset = head.of[OUTPUT] + query * strides[OUTPUT].row + column * strides[OUTPUT].column;
        store_quad(starts[OUTPUT] + offset, strides[OUTPUT].column, value_head_size - column, quad);
    }

    DEVICE void store(const Head& head, int query, int column, Quad<Real> sums, Real divisor) const {
        const Real factor = 1 / divisor;
#pragma unroll
        for (int i = 0; i < 4; i++) sums.at[i] = divisor < 0 ? 0 : sums.at[i] * factor;
        store(head, query, column, converted<Element>(sums));
    }
};

// Weights are relative to the largest score so far. Those that will be rounded to 16 bits may be ROUGH.
template <class Real, bool ROUGH = false> struct RunningSoftmax {
    Real peak = -infinity();
    // This thread's share of the sum of weights.
    Real total = 0;

    static DEVICE Real exp(Real x) { return ROUGH ? rough::Exp(x) : op::Exp(x); }

    DEVICE Real base() const { return peak == -infinity() ? 0 : peak; }

    // Takes in the largest of some new scores, and returns what earlier sums must be scaled by.
    DEVICE Real raise(Real score) {
        const Real earlier = peak;
        peak = op::Max(peak, score);
        const Real decay = exp(earlier - base());
        total *= decay;
        return decay;
    }

    DEVICE Real weigh(Real score) {
        const Real weight = exp(score - base());
        total += weight;
        return weight;
    }
};
