// Non-maximum suppression, a block to a class. Nothing is sorted: each thread keeps a list of boxes
// that are still in the running, and every round keeps the best of all and strikes out those that
// it overlaps.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

ARGUMENTS {
    Part part;
    Address boxes, scores, most_overlap;
    // Zero if there is no threshold.
    Address least_score;
    Address kept;
    // Ints, as [class][box]. Thread `t` has slots `t`, `t + THREADS` and so on.
    Address lists;
    int count, most_kept;
    int box_stride, corner_stride, score_stride;
    Walk2 classes;  // The boxes and the scores.
} a;

// The bits of a score, and then a position, which is negative for none.
#define Candidate ivec2
const Candidate NONE = Candidate(0, -1);

Candidate better(const Candidate first, const Candidate second) {
    const vec2 scores = intBitsToFloat(ivec2(first.x, second.x));
    const bool beats = scores.y > scores.x || (scores.y == scores.x && second.y < first.y);
    return first.y < 0 || (second.y >= 0 && beats) ? second : first;
}

LOCATOR(locate_class, a.classes)
REDUCER(team_best, Candidate, better)

// These pass over NaN, which GLSL's own may or may not.
vec2 least(const vec2 x, const vec2 y) { return mix(mix(x, y, lessThan(y, x)), y, isnan(x)); }
vec2 greatest(const vec2 x, const vec2 y) { return -least(-x, -y); }

// Its least corner, and then its greatest.
vec4 box_at(const Address boxes, const int position) {
    const vec4 corners = uintBitsToFloat(load_quad(F32, place(F32, boxes, position * a.box_stride), a.corner_stride, 4).low);
    return vec4(least(corners.xy, corners.zw), greatest(corners.xy, corners.zw));
}

float area(const vec4 box) {
    precise const vec2 sides = greatest(box.zw - box.xy, vec2(0));
    precise const float product = sides.x * sides.y;
    return product;
}

// Intersection over union.
float overlap(const vec4 first, const vec4 second) {
    precise const float both = area(vec4(greatest(first.xy, second.xy), least(first.zw, second.zw)));
    precise const float either = area(first) + area(second) - both;
    return Div(both, either);
}

// So many scores are on their way at a time.
const int AT_ONCE = 8;

void main() {
    const Offsets offsets = locate_class(BLOCK);
    const Address boxes = place(F32, a.boxes, offsets.of[0]), scores = place(F32, a.scores, offsets.of[1]);
    const Address list = place(I32, a.lists, BLOCK * a.count + THREAD), kept = place(I64, a.kept, BLOCK * a.most_kept);
    const float most_overlap = load_float(a.most_overlap, 0);
    const float least_score = load_float(a.least_score != 0 ? a.least_score : a.most_overlap, 0);

    Candidate best = NONE;
    int listed = 0;
    ROLLED for (int first = THREAD; first < a.count; first += AT_ONCE * THREADS) {
        float own[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) own[i] = load_float(scores, min(first + i * THREADS, a.count - 1) * a.score_stride);
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            const int position = first + i * THREADS;
            if (position >= a.count || isnan(own[i]) || (a.least_score != 0 && !(own[i] > least_score))) continue;
            store_int(list, THREADS * listed++, position);
            best = better(best, Candidate(floatBitsToInt(own[i]), position));
        }
    }

    int slot = 0;
    for (; slot < a.most_kept; slot++) {
        const int winner = team_best(Team(THREADS, 1), best).y;
        if (winner < 0) break;
        if (THREAD == 0) store_long(kept, slot, winner);
        const vec4 box = box_at(boxes, winner);
        const int earlier = listed;
        best = NONE, listed = 0;
        for (int entry = 0; entry < earlier; entry++) {
            const int position = load_int(list, THREADS * entry);
            if (position == winner || overlap(box_at(boxes, position), box) > most_overlap) continue;
            store_int(list, THREADS * listed++, position);
            best = better(best, Candidate(load_int(scores, position * a.score_stride), position));
        }
    }
    for (slot += THREAD; slot < a.most_kept; slot += THREADS) store_long(kept, slot, -1);
}
