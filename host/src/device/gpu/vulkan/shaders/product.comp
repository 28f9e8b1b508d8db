// GEMMs of any type, and convolutions as implicit GEMMs. Each thread sums THREAD_M x THREAD_N results;
// in a small tile, SLICES sets of threads share each step.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"
#include "product_arguments.glsl"

GIVEN(0) int THREAD_M = 8;
GIVEN(1) int THREAD_N = 4;
GIVEN(2) int SLICES = 1;
// The right operand's columns come in whole aligned quads.
GIVEN(3) bool RIGHT_QUADS = false;

const int THREADS_M = TILE_M / THREAD_M, THREADS_N = TILE_N / THREAD_N, SLICE_K = TILE_K / SLICES;
const int K_QUADS = TILE_K / 4, N_QUADS = TILE_N / 4;
const int LEFT_TURNS = TURNS_FOR(TILE_M, K_QUADS), RIGHT_TURNS = TURNS_FOR(TILE_K, N_QUADS);

// LDS is counted in quads. A STAGE has the left operand transposed, so that one read gives a thread four
// rows, with padding after each four steps of K that sends a wave's writes to different banks.
const int LEFT_PITCH = TILE_M + (TILE_K <= 16 ? 2 : 1), RIGHT_AT = K_QUADS * LEFT_PITCH;
const int STAGE = RIGHT_AT + TILE_K * N_QUADS;
// The upper words of long sums have a plane of their own.
const int PLANES = IS_LONG(Sum) ? 2 : 1;
// A pass stores four rows of each thread.
const int PASS_ROWS = 4 * THREADS_M, PASS = SLICES * PASS_ROWS * (N_QUADS + 1);
const int PLANE = STAGE > PASS ? STAGE : PASS;
shared uvec4 lds[PLANES * PLANE];

Quad read_quad(const int at) { return quad_of(lds[at], PLANES > 1 ? lds[PLANE + at] : uvec4(0)); }

void write_quad(const int at, const Quad quad) {
    UNROLLED for (int word = 0; word < PLANES; word++) lds[word * PLANE + at] = words_of(quad, word);
}

Position rows[LEFT_TURNS];
Packed left_quads[LEFT_TURNS], right_quads[RIGHT_TURNS];
// Blocks of 4 x 4, spread evenly so that a wave reads whole lines.
Quad sums[THREAD_M * (THREAD_N / 4)];

// Neighbouring lanes pair up vertically, so every quad that is read serves two of them.
const int PAIR = THREADS_M > 1 ? 2 : 1;
int slice() { return int(uint(THREAD) / (THREADS_M * THREADS_N)); }
int own_row_quad() { return int((uint(THREAD) / (PAIR * THREADS_N) * PAIR + uint(THREAD) % PAIR) % THREADS_M); }
int own_column_quad(const int j) { return int(uint(THREAD) / PAIR % THREADS_N) + j * THREADS_N; }

void start() {
    // Rows past the end repeat the last, and are never stored.
    UNROLLED for (int turn = 0; turn < LEFT_TURNS; turn++) rows[turn] = row_at(min(first_row + line_in(turn, K_QUADS), a.m - 1));
    UNROLLED for (int i = 0; i < sums.length(); i++) sums[i] = NO_QUAD;
}

void fetch_left(const int first) {
    Quad gathered[LEFT_TURNS];
    UNROLLED for (int i = 0; i < 4; i += LEFT_RUN) {
        const Position step = step_at(first + i);
        UNROLLED for (int turn = 0; turn < LEFT_TURNS; turn++) {
            Address element;
            const bool exists = locate_left(rows[turn] + step, element) && first + i < k_end && has_line(turn, TILE_M, K_QUADS);
            if (LEFT_RUN == 4) left_quads[turn] = exists ? load_aligned(Left, element) : ZEROS;
            else gathered[turn].at[i] = exists ? load_bits(Left, element, 0) : Bits(0);
        }
    }
    UNROLLED for (int turn = 0; turn < (LEFT_RUN == 4 ? 0 : LEFT_TURNS); turn++) left_quads[turn] = pack(Left, gathered[turn]);
}

void fetch_step(const int k) {
    fetch_left(k + 4 * item_among(K_QUADS));
    const int column = first_column + 4 * item_among(N_QUADS);
    UNROLLED for (int turn = 0; turn < RIGHT_TURNS; turn++) {
        const int at = k + line_in(turn, N_QUADS);
        const Address first = place(Right, a.right, product.of[1] + column * a.right_n_stride + at * a.right_k_stride);
        if (at >= k_end || column >= a.n || !has_line(turn, TILE_K, N_QUADS)) right_quads[turn] = ZEROS;
        else if (Weights_BlockWeights) right_quads[turn] = narrow(Right, F32, quad_of(weights_across(quantized_right(), at, column)));
        else right_quads[turn] = RIGHT_QUADS ? load_aligned(Right, first) : load_quad(Right, first, a.right_n_stride, a.n - column);
    }
}

void deliver() {
    UNROLLED for (int turn = 0; turn < LEFT_TURNS; turn++) {
        if (!has_line(turn, TILE_M, K_QUADS)) continue;
        const int row = line_in(turn, K_QUADS), first = item_among(K_QUADS) * LEFT_PITCH + (row >> 2);
        Quad quad = wide(Left, left_quads[turn]);
        UNROLLED for (int i = 0; i < 4 * PLANES; i++) lds[i / 4 * PLANE + first + i % 4 * (TILE_M / 4)][row & 3] = quad.at[i % 4][i / 4];
    }
    UNROLLED for (int turn = 0; turn < RIGHT_TURNS; turn++) {
        if (!has_line(turn, TILE_K, N_QUADS)) continue;
        write_quad(RIGHT_AT + THREAD + turn * THREADS, wide(Right, right_quads[turn]));
    }
}

void add_products() {
    const int left_at = slice() * (SLICE_K / 4) * LEFT_PITCH + own_row_quad();
    const int right_at = RIGHT_AT + slice() * SLICE_K * N_QUADS;
    UNROLLED for (int k = 0; k < SLICE_K; k++) {
        UNROLLED for (int block = 0; block < THREAD_M * THREAD_N / 16; block++) {
            const int down = block / (THREAD_N / 4), across = block % (THREAD_N / 4);
            Quad left = read_quad(left_at + k / 4 * LEFT_PITCH + k % 4 * (TILE_M / 4) + down * THREADS_M);
            Quad right = read_quad(right_at + k * N_QUADS + own_column_quad(across));
            UNROLLED for (int i = 0; i < 16; i++) {
                const int own = (4 * down + i / 4) * (THREAD_N / 4) + across;
                sums[own].at[i % 4] = multiply_add(Sum, left.at[i / 4], right.at[i % 4], sums[own].at[i % 4]);
            }
        }
    }
}

// Writes the top four rows and moves the rest up, as registers cannot be indexed.
void write_rows(const int pass) {
    UNROLLED for (int i = 0; i < sums.length(); i++) {
        const int row = slice() * PASS_ROWS + 4 * own_row_quad() + i / (THREAD_N / 4);
        if (i < THREAD_N) write_quad(row * (N_QUADS + 1) + own_column_quad(i % (THREAD_N / 4)), sums[i]);
        else sums[i - THREAD_N] = sums[i];
    }
}

Quad finished_sums(const int line, const int quad) {
    Quad all = read_quad(line * (N_QUADS + 1) + quad);
    UNROLLED for (int i = 0; i < 4; i++) all.at[i] = wide(Sum, all.at[i]);
    UNROLLED for (int other = 1; other < SLICES; other++) accumulate(Sum, all, read_quad((other * PASS_ROWS + line) * (N_QUADS + 1) + quad));
    return all;
}

#include "product_course.glsl"
