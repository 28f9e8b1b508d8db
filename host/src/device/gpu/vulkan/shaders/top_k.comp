// One pass of a merge sort that keeps only the best of each run. A thread takes one element, and
// finds its place among several sorted runs by searching each. The first pass has runs of one.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Element = F32;

ARGUMENTS {
    Part part;
    Address source, values, positions;
    // Placed elements, as [line][slot]. A run starts at the slot where its first element was.
    Address from, to;
    int threads, wanted, largest;
    Divisor size, run, merged_run;
    int stride[3];
    Walk3 lines;  // The input, the values and the positions.
} a;

LOCATOR(locate_line, a.lines)

// NaN is the largest.
bool is_above(const Number x, const Number y) { return is_less(Element, y, x) || (is_nan(Element, x) && !is_nan(Element, y)); }

// Equal elements keep their order.
bool precedes(const Placed x, const Placed y) {
    const bool is_larger = is_above(x.value, y.value);
    return is_larger || is_above(y.value, x.value) ? is_larger == (a.largest != 0) : x.place < y.place;
}

void main() {
    int line = THREAD_IN_GRID;
    if (line >= a.threads) return;
    const int slot = take_from(a.size, line), start = line * a.size.value;
    int run_number = slot, merged_number = slot;
    if (take_from(a.run, run_number) >= a.wanted) return;
    const int first = slot - take_from(a.merged_run, merged_number);
    const int end = first + min(a.merged_run.value, a.size.value - first);
    const Offsets offsets = locate_line(line);
    const Address source = place(Element, a.source, offsets.of[0]);

    Placed own;
    int rank = 0;
    if (a.run.value == 1) {
        own = Placed(load(Element, source, slot * a.stride[0]), slot);
        for (int other = first; other < end; other++) {
            rank += int(precedes(Placed(load(Element, source, other * a.stride[0]), other), own));
        }
    } else {
        own = load_placed(Element, a.from, start + slot);
        for (int run = first, size; run < end && rank < a.wanted; run += size) {
            size = min(a.run.value, end - run);
            int low = 0, high = min(size, a.wanted);
            while (low < high) {
                const int middle = low + (high - low) / 2;
                if (precedes(load_placed(Element, a.from, start + run + middle), own)) low = middle + 1;
                else high = middle;
            }
            rank += low;
        }
    }

    if (rank >= a.wanted) return;
    if (a.merged_run.value < a.size.value) {
        store_placed(Element, a.to, start + first + rank, own);
    } else {
        store_bits(Element, a.values, offsets.of[1] + rank * a.stride[1], load_bits(Element, source, own.place * a.stride[0]));
        store_long(a.positions, offsets.of[2] + rank * a.stride[2], own.place);
    }
}
