// One step of an RNN, a GRU or an LSTM, launched once for each. A team takes one hidden unit of ROWS
// sequences: it sums the unit's gates over the last states, and its first member applies them.
//
// A GRU that resets its state before the product takes two PHASES for a step, since the candidate
// needs every unit's reset state.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "prelude.glsl"

GIVEN(0) Type Weight = F32;
GIVEN(1) int ROWS = 1;
// 1, 3 or 4, in ONNX's order.
GIVEN(2) int GATES = 4;
GIVEN(3) int PHASES = 1;

const int SIGMOID = 0, TANH = 1;
struct Activation { int kind; float inner, outer, offset, least, greatest; };

ARGUMENTS {
    Part part;
    Address inputs, weights, first_states, lengths;
    // Peepholes, or the bias of a GRU's product; or zero.
    Address vector;
    // [state, and then step][sequence][unit].
    Address target;
    // Likewise: the states after even steps and after odd ones, and then a GRU's reset states and update gates.
    Address scratch;
    int step_stride, sequence_stride;
    Strides weight_strides;
    int length_stride, steps, batch, teams;
    Divisor hidden;
    Team team;
    Activation f, g, h;
    float clip;
    int couples_gates, reverse, launch;
} a;

REDUCER(team_sum, vec4, PLUS)

float activate(const Activation how, const float x) {
    if (how.kind == SIGMOID) return Sigmoid(x);
    if (how.kind == TANH) return how.outer * Tanh(how.inner * x);
    return Min(Max(how.inner * x + how.offset, how.least), how.greatest);
}

float clipped(const float x) { return Min(Max(x, -a.clip), a.clip); }

// A unit's element in each gate of a row, of which there are so many.
vec4 load_gates(const Type t, const Address unit, const int stride, const int gates) {
    return reals_of(t, load_quad(t, unit, a.hidden.value * stride, gates));
}

float lstm(const vec4 sums, const vec4 peepholes, inout float memory) {
    const vec4 gates = a.vector != 0 ? sums + peepholes * memory : sums;
    const float admit = activate(a.f, clipped(gates[0]));
    const float keep = a.couples_gates != 0 ? 1 - admit : activate(a.f, clipped(gates[2]));
    memory = keep * memory + admit * activate(a.g, clipped(sums[3]));
    return activate(a.f, clipped(a.vector != 0 ? sums[1] + peepholes[1] * memory : sums[1])) * activate(a.h, memory);
}

void main() {
    const int trip = a.launch / PHASES, phase = a.launch % PHASES, plane = a.batch * a.hidden.value;
    const int time = a.reverse != 0 ? a.steps - 1 - trip : trip;
    const Address states = trip == 0 ? a.first_states : place(F32, a.scratch, (trip - 1) % 2 * plane);
    const Address reset_states = place(F32, a.scratch, 2 * plane), updates = place(F32, a.scratch, 3 * plane);
    // Spare teams repeat the last unit, since all must reach the barriers.
    int first = min(number_of(a.team), a.teams - 1);
    const int unit = take_from(a.hidden, first);
    first *= ROWS;

    vec4 sums[ROWS];
    UNROLLED for (int row = 0; row < ROWS; row++) sums[row] = vec4(0);
    for (int k = member_of(a.team); k < a.hidden.value; k += a.team.size) {
        const Address column = place(Weight, a.weights, k * a.weight_strides.row + unit * a.weight_strides.column);
        const vec4 weights = load_gates(Weight, column, a.weight_strides.column, GATES);
        UNROLLED for (int row = 0; row < ROWS; row++) {
            sums[row] += weights * load_float(phase == 0 ? states : reset_states, min(first + row, a.batch - 1) * a.hidden.value + k);
        }
    }
    UNROLLED for (int row = 0; row < ROWS; row++) sums[row] = team_sum(a.team, sums[row]);
    if (number_of(a.team) >= a.teams || member_of(a.team) != 0) return;

    const vec4 extra = load_gates(F32, place(F32, a.vector, unit), 1, a.vector != 0 ? 3 : 0);
    ROLLED for (int sequence = first; sequence < min(first + ROWS, a.batch); sequence++) {
        // The sums move down a place each time, so that the formulas are there once.
        const vec4 products = sums[0];
        UNROLLED for (int row = 1; row < ROWS; row++) sums[row - 1] = sums[row];
        const int at = sequence * a.hidden.value + unit;
        // A layer of no steps is launched once, to pass its states on.
        const bool is_live = a.steps > 0 && time < load_long(a.lengths, sequence * a.length_stride);
        const vec4 inputs = load_gates(F32, place(F32, a.inputs, time * a.step_stride + sequence * a.sequence_stride + unit), 1, is_live ? GATES : 0);
        float state = load_float(states, at);
        if (GATES == 4) {
            float memory = load_float(trip == 0 ? a.first_states : a.target, plane + at);
            if (is_live) state = lstm(products + inputs, extra, memory);
            store_float(a.target, plane + at, memory);
        } else if (GATES == 3) {
            const vec4 gates = products + extra + inputs;
            const float update = phase == 0 ? activate(a.f, clipped(gates[0])) : load_float(updates, at);
            const float reset = activate(a.f, clipped(gates[1]));
            if (phase + 1 < PHASES) {
                store_float(reset_states, at, is_live ? reset * state : 0);
                store_float(updates, at, update);
                continue;
            }
            const float remembered = PHASES == 2 ? products[2] : reset * (products[2] + extra[2]);
            const float candidate = activate(a.g, clipped(remembered + inputs[2]));
            if (is_live) state = candidate + update * (state - candidate);
        } else if (is_live) {
            state = activate(a.f, clipped(products[0] + inputs[0]));
        }
        store_float(a.target, at, state);
        store_float(a.scratch, trip % 2 * plane + at, state);
        if (a.steps > 0) store_float(a.target, ((GATES == 4 ? 2 : 1) + time) * plane + at, is_live ? state : 0);
    }
}
