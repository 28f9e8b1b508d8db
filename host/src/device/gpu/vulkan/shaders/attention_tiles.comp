// Attention whose scores never reach memory. A block takes a tile of queries through the keys, a
// tile at a time; LANES threads share four queries.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "attention.glsl"

const int TILE_QUERIES = 32, TILE_KEYS = (HEAD_SIZE > 64 ? 32 : 64) / (SHARED_BYTES < 40 << 10 ? 2 : 1);
const int LANES = 16, THREAD_KEYS = TILE_KEYS / LANES, QUADS = HEAD_SIZE / 4;
// A lane sums so many quads of each output. Where there are fewer than lanes, they share the keys in PARTS.
const int THREAD_QUADS = QUADS > LANES ? QUADS / LANES : 1, PARTS = QUADS < LANES ? LANES / QUADS : 1;

// Lines are one quad longer than they need be, which spreads them over the banks.
const int PITCH = QUADS + 1, WEIGHT_PITCH = TILE_KEYS / 4 + 1;
shared vec4 queries[TILE_QUERIES * PITCH];
// The keys, and then the values, take turns here.
shared vec4 rows[TILE_KEYS * PITCH];
shared vec4 weights[TILE_QUERIES * WEIGHT_PITCH];

// This thread's share of the next keys or values, on its way to LDS.
const int TURNS_OF_KEYS = TILE_KEYS * QUADS / THREADS, TURNS_OF_QUERIES = TILE_QUERIES * QUADS / THREADS;
Packed next[TURNS_OF_KEYS];

int line_in(const int turn) { return int(uint(THREAD) / QUADS) + turn * (THREADS / QUADS); }
int own_quad() { return THREAD & (QUADS - 1); }

void fetch(const int matrix, const int first, const int end, const int columns) {
    UNROLLED for (int turn = 0; turn < TURNS_OF_KEYS; turn++) next[turn] = quad_of(matrix, first + line_in(turn), end, 4 * own_quad(), columns);
}

void deliver() {
    UNROLLED for (int turn = 0; turn < TURNS_OF_KEYS; turn++) rows[line_in(turn) * PITCH + own_quad()] = reals_of(Element, next[turn]);
}

void main() {
    const int first_query = find_head() * TILE_QUERIES, lane = THREAD & (LANES - 1), row = (THREAD >> 4) * 4;
    const Team lanes = Team(LANES, 1);
    const ivec2 keys = seen_by_any(first_query, TILE_QUERIES);
    Packed asked[TURNS_OF_QUERIES];
    UNROLLED for (int turn = 0; turn < TURNS_OF_QUERIES; turn++) asked[turn] = quad_of(QUERIES, first_query + line_in(turn), a.query_count, 4 * own_quad(), a.head_size);
    fetch(KEYS, keys.x, keys.y, a.head_size);
    UNROLLED for (int turn = 0; turn < TURNS_OF_QUERIES; turn++) queries[line_in(turn) * PITCH + own_quad()] = reals_of(Element, asked[turn]);

    Softmax softmax[4] = {NO_KEYS, NO_KEYS, NO_KEYS, NO_KEYS};
    vec4 sums[4 * THREAD_QUADS];
    UNROLLED for (int i = 0; i < sums.length(); i++) sums[i] = vec4(0);
    ROLLED for (int first_key = keys.x; first_key < keys.y; first_key += TILE_KEYS) {
        deliver();
        barrier();
        fetch(VALUES, first_key, keys.y, a.value_head_size);
        // For each of this lane's keys, those of its four queries.
        vec4 scores[THREAD_KEYS], masks[THREAD_KEYS];
        UNROLLED for (int j = 0; j < THREAD_KEYS; j++) scores[j] = vec4(0);
        UNROLLED for (int i = 0; i < 4 * THREAD_KEYS; i++) masks[i / 4][i % 4] = mask_of(first_query + row + i % 4, first_key + lane + i / 4 * LANES);
        ROLLED for (int at = 0; at < QUADS; at++) {
            UNROLLED for (int i = 0; i < 4 * THREAD_KEYS; i++) {
                const vec4 x = queries[(row + i % 4) * PITCH + at], y = rows[(lane + i / 4 * LANES) * PITCH + at];
                scores[i / 4][i % 4] = fma(x.w, y.w, fma(x.z, y.z, fma(x.y, y.y, fma(x.x, y.x, scores[i / 4][i % 4]))));
            }
        }
        UNROLLED for (int i = 0; i < 4; i++) {
            const ivec2 own = seen_by(first_query + row + i);
            float highest = -INFINITY;
            UNROLLED for (int j = 0; j < THREAD_KEYS; j++) {
                scores[j][i] = score(softmax[i], own, first_key + lane + j * LANES, scores[j][i], masks[j][i]);
                highest = Max(highest, scores[j][i]);
            }
            const float decay = raise(softmax[i], team_max(lanes, highest));
            UNROLLED for (int j = 0; j < THREAD_QUADS; j++) sums[4 * j + i] *= decay;
            UNROLLED for (int j = 0; j < THREAD_KEYS; j++) {
                weights[(row + i) * WEIGHT_PITCH + (lane >> 2) + j * LANES / 4][lane & 3] = weigh(softmax[i], scores[j][i]);
            }
        }
        barrier();
        deliver();
        barrier();
        fetch(KEYS, first_key + TILE_KEYS, keys.y, a.head_size);
        ROLLED for (int four = int(uint(lane) / QUADS); four < TILE_KEYS / 4; four += PARTS) {
            UNROLLED for (int i = 0; i < 16 * THREAD_QUADS; i++) {
                const int query = i % 4, key = i / 4 % 4, j = i / 16;
                const vec4 values = rows[(4 * four + key) * PITCH + (lane & (QUADS - 1)) + j * LANES];
                sums[4 * j + query] += weights[(row + query) * WEIGHT_PITCH + four][key] * values;
            }
        }
        barrier();
    }

    // The sums move down a place each time, so that the code is there once.
    ROLLED for (int query = first_query + row; query < first_query + row + 4; query++) {
        const float factor = final_factor(lanes, softmax[0], query);
        UNROLLED for (int j = 0; j < THREAD_QUADS; j++) {
            UNROLLED for (int i = 0; i < (PARTS > 1 ? 4 : 0); i++) sums[0][i] = team_sum(Team(PARTS, QUADS), sums[0][i]);
            if (lane < QUADS) store_result(query, 4 * (lane + j * LANES), sums[4 * j], factor);
        }
        UNROLLED for (int i = 1; i < sums.length(); i++) sums[i - 1] = sums[i];
        UNROLLED for (int i = 1; i < 4; i++) softmax[i - 1] = softmax[i];
    }
}
