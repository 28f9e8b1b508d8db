// The positions of true elements. A first launch counts those of each block's stretch, so that in
// the second every block knows where its own go.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

ARGUMENTS {
    Part part;
    Address flags, positions, count, block_counts;
    int size, stride;
    // How many consecutive elements a thread takes.
    int share, is_counting;
} a;

REDUCER(team_sum, int, PLUS)
SCANNER(sum_earlier, int, PLUS)

bool is_set(const int at) { return load(BOOL, a.flags, at * a.stride).x != 0; }

void main() {
    const Team all = Team(THREADS, 1);
    const int first = THREAD_IN_GRID * a.share, end = min(first + a.share, a.size);
    int own = 0;
    for (int at = first; at < end; at++) own += int(is_set(at));
    if (a.is_counting != 0) {
        own = team_sum(all, own);
        if (THREAD == 0) store_int(a.block_counts, BLOCK, own);
        return;
    }

    // There are no more blocks than a block has threads.
    const int counted = THREAD * THREADS < (a.size - 1) / a.share + 1 ? load_int(a.block_counts, THREAD) : 0;
    const int total = team_sum(all, counted);
    int slot = team_sum(all, THREAD < BLOCK ? counted : 0);
    slot += sum_earlier(all, own, 0);
    for (int at = first; at < end; at++) {
        if (is_set(at)) store_long(a.positions, slot++, at);
        if (at >= total) store_long(a.positions, at, 0);
    }
    if (THREAD_IN_GRID == 0) store_long(a.count, 0, total);
}
