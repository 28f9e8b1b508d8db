// Attention in f16 with cooperative matrices. A block takes a tile of queries through the keys, a tile
// at a time, and each wave has 16 of the queries. Nothing says which lane holds which sum, so scores
// pass through LDS for their softmax. They and the sums are f32; the weights are rounded.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "cooperative.glsl"
#include "prelude.glsl"
#include "attention.glsl"

const int TILE_QUERIES = 64, TILE_KEYS = 32, QUADS = HEAD_SIZE / 4;
const int DOWN = 16 / FRAGMENT, ACROSS = HEAD_SIZE / FRAGMENT, STEPS = HEAD_SIZE / FRAGMENT_K;
// For the softmax, LANES threads of its wave share a query, or else a thread has several.
const int LANES = THREADS > TILE_QUERIES ? THREADS / TILE_QUERIES : 1, OWN = TILE_QUERIES * LANES / THREADS;
const int LANE_KEYS = TILE_KEYS / LANES, LANE_QUADS = LANE_KEYS / 4;

// Lines are counted in quads, and are 16 bytes longer than they need be, which spreads them over the banks.
const int PITCH = QUADS + 2, SCORE_PITCH = TILE_KEYS / 4 + 1, WEIGHT_PITCH = TILE_KEYS / 4 + 2;
// The queries at first, and then the keys above the values.
shared uvec2 lines[TILE_QUERIES * PITCH];
// The results leave through here too.
shared vec4 scores[TILE_QUERIES * SCORE_PITCH];
shared uvec2 weights[TILE_QUERIES * WEIGHT_PITCH];
shared float decays[TILE_QUERIES];

// The rows of the queries, keys and values are whole aligned chunks of 16 bytes. Only then is this
// thread's share of the next keys and values on its way to LDS while those before are multiplied.
GIVEN(0) bool CHUNKED = false;
const int CHUNKS = QUADS / 2, LINE_TURNS = TILE_QUERIES * CHUNKS / THREADS;
uvec4 next[LINE_TURNS];

int line_in(const int turn) { return int(uint(THREAD) / CHUNKS) + turn * (THREADS / CHUNKS); }
int own_column() { return 8 * (THREAD & (CHUNKS - 1)); }
int own_query(const int i) { return 16 * int(gl_SubgroupID) + int(gl_SubgroupInvocationID / LANES) + i * WAVE_SIZE; }
int wave_row(const int down) { return 16 * int(gl_SubgroupID) + down * FRAGMENT; }

uvec4 chunk_of(const int matrix, const int row, const int rows) {
    const int column = own_column(), columns = matrix == VALUES ? a.value_head_size : a.head_size;
    if (CHUNKED) return row < rows && column < columns ? FourWords(element_of(Element, matrix, row, column)).at : uvec4(0);
    return uvec4(quad_of(matrix, row, rows, column, columns).low.xy, quad_of(matrix, row, rows, column + 4, columns).low.xy);
}

uvec4 key_or_value(const int turn, const int first_key, const int end) {
    const bool is_key = turn < LINE_TURNS / 2;
    return chunk_of(is_key ? KEYS : VALUES, first_key + line_in(turn) - (is_key ? 0 : TILE_KEYS), end);
}

void put_chunk(const int turn, const uvec4 chunk) {
    const int at = line_in(turn) * PITCH + own_column() / 4;
    lines[at] = chunk.xy, lines[at + 1] = chunk.zw;
}

void fetch(const int first_key, const int end) {
    UNROLLED for (int turn = 0; turn < (CHUNKED ? LINE_TURNS : 0); turn++) next[turn] = key_or_value(turn, first_key, end);
}

void deliver(const int first_key, const int end) {
    UNROLLED for (int turn = 0; turn < (CHUNKED ? LINE_TURNS : 0); turn++) put_chunk(turn, next[turn]);
    ROLLED for (int turn = 0; turn < (CHUNKED ? 0 : LINE_TURNS); turn++) put_chunk(turn, key_or_value(turn, first_key, end));
}

// This wave's.
LeftFragment(float16_t) queries[DOWN * STEPS];
SumFragment(float) sums[DOWN * ACROSS];

void score_keys(const int key) {
    SumFragment(float) products[DOWN];
    UNROLLED for (int down = 0; down < DOWN; down++) products[down] = SumFragment(float)(0);
    UNROLLED for (int step = 0; step < STEPS; step++) {
        RightFragment(float16_t) right;
        coopMatLoad(right, lines, key * PITCH + step * FRAGMENT_K / 4, PITCH, BY_COLUMNS);
        UNROLLED for (int down = 0; down < DOWN; down++) products[down] = coopMatMulAdd(queries[down * STEPS + step], right, products[down]);
    }
    UNROLLED for (int down = 0; down < DOWN; down++) {
        coopMatStore(products[down], scores, wave_row(down) * SCORE_PITCH + key / 4, SCORE_PITCH, BY_ROWS);
    }
}

void add_values(const int key) {
    LeftFragment(float16_t) left[DOWN];
    UNROLLED for (int down = 0; down < DOWN; down++) {
        coopMatLoad(left[down], weights, wave_row(down) * WEIGHT_PITCH + key / 4, WEIGHT_PITCH, BY_ROWS);
    }
    UNROLLED for (int j = 0; j < ACROSS; j++) {
        RightFragment(float16_t) right;
        coopMatLoad(right, lines, (TILE_KEYS + key) * PITCH + j * FRAGMENT / 4, PITCH, BY_ROWS);
        UNROLLED for (int down = 0; down < DOWN; down++) sums[down * ACROSS + j] = coopMatMulAdd(left[down], right, sums[down * ACROSS + j]);
    }
}

int first_quad() { return (THREAD & (LANES - 1)) * LANE_QUADS; }

// For this thread's scores of a tile.
float masks[OWN * LANE_KEYS];

void weigh_row(inout Softmax softmax, const int own, const int first_query, const int first_key) {
    const int row = own_query(own), first = first_quad();
    const ivec2 seen = seen_by(first_query + row);
    vec4 quads[LANE_QUADS];
    // A NaN that this passes over reaches the total by its weight.
    float highest = -INFINITY;
    UNROLLED for (int j = 0; j < LANE_QUADS; j++) {
        quads[j] = scores[row * SCORE_PITCH + first + j];
        UNROLLED for (int i = 0; i < 4; i++) {
            quads[j][i] = score(softmax, seen, first_key + 4 * (first + j) + i, quads[j][i], masks[own * LANE_KEYS + 4 * j + i]);
            highest = max(highest, quads[j][i]);
        }
    }
    const float decay = raise(softmax, team_max(Team(LANES, 1), highest));
    if (first == 0) decays[row] = decay;
    UNROLLED for (int j = 0; j < LANE_QUADS; j++) {
        UNROLLED for (int i = 0; i < 4; i++) quads[j][i] = weigh(softmax, quads[j][i]);
        weights[row * WEIGHT_PITCH + first + j] = narrow(F16, F32, quad_of(quads[j])).low.xy;
    }
}

void main() {
    const int first_query = find_head() * TILE_QUERIES;
    const ivec2 keys = seen_by_any(first_query, TILE_QUERIES);
    fetch(keys.x, keys.y);
    for (int turn = 0; turn < LINE_TURNS; turn++) put_chunk(turn, chunk_of(QUERIES, first_query + line_in(turn), a.query_count));
    barrier();
    UNROLLED for (int i = 0; i < queries.length(); i++) {
        coopMatLoad(queries[i], lines, wave_row(i / STEPS) * PITCH + i % STEPS * FRAGMENT_K / 4, PITCH, BY_ROWS);
    }
    Softmax softmax[OWN];
    UNROLLED for (int i = 0; i < OWN; i++) softmax[i] = NO_KEYS;
    UNROLLED for (int i = 0; i < sums.length(); i++) sums[i] = SumFragment(float)(0);

    ROLLED for (int first_key = keys.x; first_key < keys.y; first_key += TILE_KEYS) {
        barrier();
        deliver(first_key, keys.y);
        barrier();
        UNROLLED for (int i = 0; i < OWN * LANE_KEYS; i++) masks[i] = mask_of(first_query + own_query(i / LANE_KEYS), first_key + 4 * first_quad() + i % LANE_KEYS);
        fetch(first_key + TILE_KEYS, keys.y);
        UNROLLED for (int key = 0; key < TILE_KEYS; key += FRAGMENT) score_keys(key);
        subgroupBarrier();
        UNROLLED for (int i = 0; i < OWN; i++) weigh_row(softmax[i], i, first_query, first_key);
        subgroupBarrier();
        UNROLLED for (int down = 0; down < DOWN; down++) {
            // With no stride, each column is the same.
            SumFragment(float) decay;
            coopMatLoad(decay, decays, wave_row(down), 0, BY_COLUMNS);
            UNROLLED for (int j = 0; j < ACROSS; j++) sums[down * ACROSS + j] = sums[down * ACROSS + j] * decay;
        }
        UNROLLED for (int key = 0; key < TILE_KEYS; key += FRAGMENT_K) add_values(key);
    }

    float factors[OWN];
    UNROLLED for (int i = 0; i < OWN; i++) factors[i] = final_factor(Team(LANES, 1), softmax[i], first_query + own_query(i));
    ROLLED for (int first_column = 0; first_column < HEAD_SIZE; first_column += TILE_KEYS) {
        subgroupBarrier();
        UNROLLED for (int i = 0; i < sums.length(); i++) {
            const int column = i % ACROSS * FRAGMENT, at = wave_row(i / ACROSS) * SCORE_PITCH + column % TILE_KEYS / 4;
            if (column / TILE_KEYS * TILE_KEYS == first_column) coopMatStore(sums[i], scores, at, SCORE_PITCH, BY_ROWS);
        }
        subgroupBarrier();
        UNROLLED for (int i = 0; i < OWN; i++) {
            ROLLED for (int quad = THREAD & (LANES - 1); quad < TILE_KEYS / 4; quad += LANES) {
                store_result(first_query + own_query(i), first_column + 4 * quad, scores[own_query(i) * SCORE_PITCH + quad], factors[i]);
            }
        }
    }
}
