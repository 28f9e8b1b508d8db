// GEMMs of 8-bit or 16-bit values, which stay that narrow in LDS. The right operand is packed, by the
// host or by pack.comp. With LEFT, RIGHT and SUM defined as GLSL's types, cooperative matrices multiply
// them. Otherwise each thread does, with dot products. Those of halves are written out, unless HALF_DOT is defined.

#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_integer_dot_product : require
#extension GL_EXT_spirv_intrinsics : require
#ifdef SUM
#include "cooperative.glsl"
#endif
#include "prelude.glsl"
#include "product_arguments.glsl"

// A chunk is 16 bytes along K. The weights are [K / SLAB][N][SLAB], padded with zeros.
const int PER_CHUNK = 16 / SIZE_OF(Left), CHUNKS = TILE_K / PER_CHUNK, SLAB_CHUNKS = 4, SLAB = SLAB_CHUNKS * PER_CHUNK;
// Weights of one byte that meet 16-bit floats are widened on their way to LDS.
const bool WIDENS = SIZE_OF(Right) < SIZE_OF(Left);
const int LEFT_TURNS = TURNS_FOR(TILE_M, CHUNKS), RIGHT_TURNS = TURNS_FOR(TILE_N, CHUNKS);

#ifdef SUM
// The waves stand in so many rows. Their rows of fragments alternate, so that a pass is a run of the tile's.
GIVEN(0) int WAVES_M = 2;
const int FRAGMENTS_M = TILE_M / WAVES_M / FRAGMENT, FRAGMENTS_N = TILE_N / (THREADS / WAVE_SIZE / WAVES_M) / FRAGMENT;
const int PASS_FRAGMENTS = FRAGMENTS_M > 1 ? 2 : 1, PASS_ROWS = PASS_FRAGMENTS * WAVES_M * FRAGMENT;
#else
// The threads stand in rows of ABREAST, and each has every so many of the tile's rows and columns.
const int ABREAST = 16, DEEP = THREADS / ABREAST, THREAD_M = TILE_M / DEEP, THREAD_N = TILE_N / ABREAST;
const int OWN_SUMS = THREAD_M * THREAD_N, PASS_ROWS = TILE_M < 32 ? TILE_M : 32;
// The products of each slab are summed in pairs of f16, which takes half the instructions.
GIVEN(1) bool HALF_SUMS = false;
#endif

// LDS is counted in chunks. A stage has the left operand's lines and then the right one's, each a chunk
// longer than it need be, which spreads them over the banks.
const int PITCH = CHUNKS + 1, STAGE = (TILE_M + TILE_N) * PITCH;
const int SUM_PITCH = TILE_N / 4 + 1;
shared uvec4 lds[STAGE > PASS_ROWS * SUM_PITCH ? STAGE : PASS_ROWS * SUM_PITCH];

#ifdef SUM
SumFragment(SUM) sums[FRAGMENTS_M * FRAGMENTS_N];

int wave_row(const int down) { return (down * WAVES_M + int(gl_SubgroupID % WAVES_M)) * FRAGMENT; }
int wave_column(const int across) { return (int(gl_SubgroupID / WAVES_M) * FRAGMENTS_N + across) * FRAGMENT; }

void clear_sums() {
    UNROLLED for (int i = 0; i < sums.length(); i++) sums[i] = SumFragment(SUM)(0);
}

RightFragment(RIGHT) right[FRAGMENTS_N];

// For the rows of fragments `from` one `to` another, at a `chunk` of their lines.
void add_rows(const int from, const int to, const int chunk) {
    UNROLLED for (int i = from; i < to; i++) {
        LeftFragment(LEFT) left;
        coopMatLoad(left, lds, chunk + wave_row(i) * PITCH, PITCH, BY_ROWS);
        UNROLLED for (int j = 0; j < FRAGMENTS_N; j++) sums[i * FRAGMENTS_N + j] = coopMatMulAdd(left, right[j], sums[i * FRAGMENTS_N + j]);
    }
}

// Left alone, NVIDIA's compiler reads all fragments first, and has registers for fewer blocks. It moves no
// read over a barrier, and the largest tile needs one more of those.
void add_fragments(const int chunk) {
    const int FIRST_ROWS = TILE_M * TILE_N >= 128 * 128 ? FRAGMENTS_M / 2 : FRAGMENTS_M;
    UNROLLED for (int j = 0; j < FRAGMENTS_N; j++) coopMatLoad(right[j], lds, chunk + (TILE_M + wave_column(j)) * PITCH, PITCH, BY_COLUMNS);
    add_rows(0, FIRST_ROWS, chunk);
    if (FIRST_ROWS < FRAGMENTS_M) subgroupBarrier(), add_rows(FIRST_ROWS, FRAGMENTS_M, chunk);
}

void add_products() {
    const int STEP = FRAGMENT_K / PER_CHUNK;
    add_fragments(0);
    if (FRAGMENTS_M * FRAGMENTS_N >= 8) subgroupBarrier();
    // The largest tiles have two steps. A loop around their barriers would be unrolled too late.
    if (CHUNKS == 2 * STEP) add_fragments(STEP);
    else UNROLLED for (int chunk = STEP; chunk < CHUNKS; chunk += STEP) add_fragments(chunk);
}

void write_rows(const int pass) {
    const int COUNT = PASS_FRAGMENTS * FRAGMENTS_N;
    UNROLLED for (int first = 0; first < sums.length(); first += COUNT) {
        if (first != pass * COUNT) continue;
        UNROLLED for (int i = 0; i < COUNT; i++) {
            coopMatStore(sums[first + i], lds, wave_row(i / FRAGMENTS_N) * SUM_PITCH + wave_column(i % FRAGMENTS_N) / 4, SUM_PITCH, BY_ROWS);
        }
    }
}
#else
uint sums[OWN_SUMS];

// RDNA 2 has no dot product of unsigned with signed bytes. So the unsigned ones are lowered by 128, and
// each column's weights are summed to make up for that.
const bool IS_LOWERED = Left == U8 && Right == I8;
int column_sums[THREAD_N];

void clear_sums() {
    UNROLLED for (int i = 0; i < sums.length(); i++) sums[i] = 0;
    UNROLLED for (int j = 0; j < THREAD_N; j++) column_sums[j] = 0;
}

#ifdef HALF_DOT
// OpFDot2MixAcc32VALVE, which GLSL has no name for.
spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [6912], id = 6916)
float add_dot(f16vec2 x, f16vec2 y, float sum);
#else
float add_dot(const f16vec2 x, const f16vec2 y, const float sum) { return fma(float(x.y), float(y.y), fma(float(x.x), float(y.x), sum)); }
#endif

// Adds the products of a word of each operand.
uint add_words(const uint left, const uint right, const uint sum) {
    if (Left == U8 && Right == U8) return sum + dotPacked4x8EXT(left, right);
    if (Left != F16) return sum + uint(dotPacked4x8EXT(int(IS_LOWERED ? left ^ 0x80808080u : left), int(right)));
    const f16vec2 x = unpackFloat2x16(left), y = unpackFloat2x16(right);
    return HALF_SUMS ? packFloat2x16(fma(x, y, unpackFloat2x16(sum))) : floatBitsToUint(add_dot(x, y, uintBitsToFloat(sum)));
}

void add_chunks(const int first, const int end, inout uint to[OWN_SUMS]) {
    const int left_at = line_in(0, ABREAST) * PITCH, right_at = (TILE_M + item_among(ABREAST)) * PITCH;
    ROLLED for (int chunk = first; chunk < end; chunk++) {
        uvec4 right[THREAD_N];
        UNROLLED for (int j = 0; j < THREAD_N; j++) right[j] = lds[right_at + j * ABREAST * PITCH + chunk];
        UNROLLED for (int j = 0; j < (IS_LOWERED ? 4 * THREAD_N : 0); j++) column_sums[j / 4] += dotPacked4x8EXT(0x01010101, int(right[j / 4][j % 4]));
        UNROLLED for (int i = 0; i < THREAD_M; i++) {
            const uvec4 left = lds[left_at + i * DEEP * PITCH + chunk];
            UNROLLED for (int j = 0; j < 4 * THREAD_N; j++) {
                to[i * THREAD_N + j / 4] = add_words(left[j % 4], right[j / 4][j % 4], to[i * THREAD_N + j / 4]);
            }
        }
    }
}

void add_slab(const int first) {
    uint pairs[OWN_SUMS];
    UNROLLED for (int i = 0; i < pairs.length(); i++) pairs[i] = 0;
    add_chunks(first, first + SLAB_CHUNKS, pairs);
    UNROLLED for (int i = 0; i < pairs.length(); i++) {
        const f16vec2 pair = unpackFloat2x16(pairs[i]);
        sums[i] = floatBitsToUint(uintBitsToFloat(sums[i]) + float(pair.x + pair.y));
    }
}

void add_products() {
    if (!HALF_SUMS) add_chunks(0, CHUNKS, sums);
    else ROLLED for (int chunk = 0; chunk < CHUNKS; chunk += SLAB_CHUNKS) add_slab(chunk);
}

void write_rows(const int pass) {
    UNROLLED for (int i = 0; i < sums.length(); i++) {
        const int row = i / THREAD_N * DEEP, column = item_among(ABREAST) + i % THREAD_N * ABREAST;
        const uint sum = sums[i] + 128 * uint(column_sums[i % THREAD_N]);
        if (row / PASS_ROWS == pass) lds[(row % PASS_ROWS + line_in(0, ABREAST)) * SUM_PITCH + (column >> 2)][column & 3] = sum;
    }
}
#endif

Position rows[LEFT_TURNS];
int columns[RIGHT_TURNS];
uvec4 left_chunks[LEFT_TURNS], right_chunks[RIGHT_TURNS];

// Rows and columns past the end repeat the last, and are never stored.
void start() {
    UNROLLED for (int turn = 0; turn < LEFT_TURNS; turn++) rows[turn] = row_at(min(first_row + line_in(turn, CHUNKS), a.m - 1));
    UNROLLED for (int turn = 0; turn < RIGHT_TURNS; turn++) columns[turn] = min(first_column + line_in(turn, CHUNKS), a.n - 1);
    clear_sums();
}

// Pushes so many `bytes` of `words` into a chunk from its far end, which fills it in order with no indexing.
void push(inout uvec4 chunk, const uvec4 words, const int bytes) {
    if (bytes < 4) chunk = chunk >> 8 * bytes | uvec4(chunk.yzw, words.x) << 32 - 8 * bytes;
    else chunk = bytes == 4 ? uvec4(chunk.yzw, words.x) : bytes == 8 ? uvec4(chunk.zw, words.xy) : words;
}

void fetch_left(const int first) {
    UNROLLED for (int turn = 0; turn < LEFT_TURNS; turn++) left_chunks[turn] = uvec4(0);
    UNROLLED for (int at = 0; at < PER_CHUNK; at += LEFT_RUN) {
        const Position step = step_at(first + at);
        UNROLLED for (int turn = 0; turn < LEFT_TURNS; turn++) {
            Address run;
            uvec4 words = uvec4(0);
            if (locate_left(rows[turn] + step, run) && first + at < k_end && has_line(turn, TILE_M, CHUNKS)) {
                words = LEFT_RUN == 1 ? load_bits(Left, run, 0).xxxx : LEFT_RUN == 4 ? load_aligned(Left, run).low : FourWords(run).at;
            }
            push(left_chunks[turn], words, LEFT_RUN * SIZE_OF(Left));
        }
    }
}

void fetch_step(const int k) {
    const int item = item_among(CHUNKS), first = k + item * PER_CHUNK, slab = k + (item >> 2) * SLAB;
    fetch_left(first);
    UNROLLED for (int turn = 0; turn < RIGHT_TURNS; turn++) {
        right_chunks[turn] = uvec4(0);
        if (slab >= k_end || !has_line(turn, TILE_N, CHUNKS)) continue;
        UNROLLED for (int at = 0; at < (Weights_BlockWeights ? PER_CHUNK : 0); at += 4) {
            const vec4 quad = first + at < k_end ? weights_down(quantized_right(), first + at, columns[turn]) : vec4(0);
            push(right_chunks[turn], narrow(Left, F32, quad_of(quad)).low, 8);
        }
        const Address chunk = place(Right, a.right, product.of[1] + columns[turn] * SLAB + (item & 3) * PER_CHUNK + slab * a.right_k_stride);
        if (WIDENS) right_chunks[turn].xy = TwoWords(chunk).at;
        else if (!Weights_BlockWeights) right_chunks[turn] = FourWords(chunk).at;
    }
}

uvec2 widened(const uint bytes) { return narrow(Left, Right, wide(Right, Packed(uvec4(bytes), uvec4(0)))).low.xy; }

void deliver() {
    const int first = item_among(CHUNKS);
    UNROLLED for (int turn = 0; turn < LEFT_TURNS; turn++) {
        if (has_line(turn, TILE_M, CHUNKS)) lds[first + line_in(turn, CHUNKS) * PITCH] = left_chunks[turn];
    }
    UNROLLED for (int turn = 0; turn < RIGHT_TURNS; turn++) {
        const uvec4 chunk = WIDENS ? uvec4(widened(right_chunks[turn].x), widened(right_chunks[turn].y)) : right_chunks[turn];
        if (has_line(turn, TILE_N, CHUNKS)) lds[first + (TILE_M + line_in(turn, CHUNKS)) * PITCH] = chunk;
    }
}

Quad finished_sums(const int line, const int quad) { return wide(Sum, Packed(lds[line * SUM_PITCH + quad], uvec4(0))); }

#include "product_course.glsl"
