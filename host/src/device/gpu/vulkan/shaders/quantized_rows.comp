// Single rows by block-quantised weights: a decoder's step, which is bound by reading the weights. A
// thread takes four columns, and the members of a team share out their K.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "formula.glsl"
#include "quantized.glsl"

GIVEN(0) Type Left = F32;
// Each row is whole aligned quads up to the end of the weights' last tile.
GIVEN(1) bool LEFT_QUADS = false;

ARGUMENTS {
    Part part;
    Address left;
    Weights weights;
    // The group of each row, whose weights are `n` columns further on for each. Zero without groups.
    Address chosen;
    int n, k, k_stride, groups, team_size;
    Divisor rows;
    // Where each row is in the left operand, and among `chosen`.
    Walk2 row_starts;
    Fault fault;
    Elementwise result;
} a;

#include "elementwise.glsl"

LOCATOR(locate_row, a.row_starts)
REDUCER(team_sum, vec4, PLUS)

// What a thread takes of K at a time.
const int RUN = DEPTH < 32 ? DEPTH : 32, RUN_WORDS = RUN / IN_WORD, PANEL_QUADS = PANEL / 4;

struct Run {
    uvec4 words[8];
    Parameters parameters;
};

Run load_run(const int k, const int column) {
    const Address tile = tile_of(a.weights, k, column), first = word_in(tile, k, column);
    Run run;
    UNROLLED for (int word = 0; word < RUN_WORDS; word++) run.words[word] = FourWords(first + 4 * PANEL * word).at;
    run.parameters = parameters_in(tile, column);
    return run;
}

vec4 products(const Address row, const int k, Run run) {
    const vec4 points = zero_points_of(run.parameters);
    vec4 sums = vec4(0);
    UNROLLED for (int first = 0; first < RUN; first += 4) {
        const vec4 inputs = reals_of(Left, LEFT_QUADS ? load_aligned(Left, place(Left, row, k + first))
            : load_quad(Left, place(Left, row, (k + first) * a.k_stride), a.k_stride, a.k - k - first));
        UNROLLED for (int i = 0; i < 4; i++) {
            const uvec4 words = run.words[(first + i) / IN_WORD] >> (first + i) % IN_WORD * BITS;
            sums += inputs[i] * (levels_of(a.weights, words) - points);
        }
    }
    return sums * reals_of(Scale, run.parameters.scales);
}

void main() {
    // The blocks of one panel run together, so that all rows but the first find it in the cache.
    int block = BLOCK;
    const Team team = Team(a.team_size, PANEL_QUADS);
    const int row = take_from(a.rows, block);
    const int column = ((block * THREADS + THREAD) >> findLSB(team.size * PANEL_QUADS)) * PANEL + THREAD % PANEL_QUADS * 4;
    const Offsets starts = locate_row(row);
    const int group = a.chosen != 0 ? checked_index(load_long(a.chosen, starts.of[1]), a.groups, a.fault) : 0;

    vec4 sums = vec4(0);
    const int first = member_of(team) * RUN, step = team.size * RUN, own = group * a.n + column;
    if (column < a.n && group >= 0 && first < a.k) {
        // The next run is on its way while this one is multiplied.
        Run next = load_run(first, own);
        ROLLED for (int k = first; k < a.k; k += step) {
            const Run run = next;
            if (k + step < a.k) next = load_run(k + step, own);
            sums += products(place(Left, a.left, starts.of[0]), k, run);
        }
    }
    sums = team_sum(team, sums);
    if (column < a.n && member_of(team) == 0) finish(false, fetch(false, row, column, a.n - column), F32, quad_of(sums));
}
