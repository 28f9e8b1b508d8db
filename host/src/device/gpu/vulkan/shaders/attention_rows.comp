// Attention of any head size, a block to a query and COLUMNS of its output. Also the faster shader for
// the single query of a decoder's step.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "attention.glsl"

// LANES threads share each key and its value. Each such team keeps a softmax of its own until the end,
// and has AT_ONCE keys and values on their way.
const int LANES = 16, COLUMNS = 4 * LANES, TEAMS = THREADS / LANES, AT_ONCE = 4;

REDUCER(team_sums, Real4, PLUS)

void main() {
    const Team lanes = Team(LANES, 1), same_columns = Team(TEAMS, LANES);
    const int query = find_head(), column = GRID_ROW * COLUMNS + 4 * member_of(lanes);
    const ivec2 keys = seen_by(query);

    Softmax softmax = NO_KEYS;
    Real4 sums = Real4(0);
    for (int start = keys.x; start < keys.y; start += AT_ONCE * TEAMS) {
        const int first = start + member_of(same_columns);
        Packed values[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) values[i] = quad_of(VALUES, first + i * TEAMS, keys.y, column, a.value_head_size);
        Real4 scores = Real4(0);
        for (int at = 4 * member_of(lanes); at < a.head_size; at += COLUMNS) {
            const Real4 left = reals_of(Element, quad_of(QUERIES, query, a.query_count, at, a.head_size));
            UNROLLED for (int i = 0; i < AT_ONCE; i++) {
                scores[i] += dot(left, reals_of(Element, quad_of(KEYS, first + i * TEAMS, keys.y, at, a.head_size)));
            }
        }
        scores = team_sums(lanes, scores);
        UNROLLED for (int i = 0; i < AT_ONCE; i++) scores[i] = score(softmax, keys, first + i * TEAMS, scores[i], mask_of(query, first + i * TEAMS));
        sums *= raise(softmax, Max(Max(scores.x, scores.y), Max(scores.z, scores.w)));
        UNROLLED for (int i = 0; i < AT_ONCE; i++) sums += weigh(softmax, scores[i]) * reals_of(Element, values[i]);
    }

    sums *= raise(softmax, team_max(same_columns, softmax.peak));
    const Real factor = final_factor(same_columns, softmax, query);
    sums = team_sums(same_columns, sums);
    if (member_of(same_columns) == 0) store_result(query, column, sums, factor);
}
