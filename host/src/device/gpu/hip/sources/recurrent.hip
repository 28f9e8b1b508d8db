// One step of an RNN, a GRU or an LSTM, launched once for each. A team takes one hidden unit of ROWS
// sequences: it sums the unit's gates over the last states, and its first member applies them.
//
// A GRU that resets its state before the product takes two launches for a step, since the candidate
// needs every unit's reset state.
//
// Given: the type Weight; ROWS; GATES, which is 1, 3 or 4, in ONNX's order; and PHASES.

struct Activation {
    enum { SIGMOID, TANH, RAMP };
    int kind;
    f32 inner, outer, offset, least, greatest;

    DEVICE f32 operator()(f32 x) const {
        if (kind == SIGMOID) return op::Sigmoid(x);
        if (kind == TANH) return outer * op::Tanh(inner * x);
        return op::Min(op::Max(multiply_add(inner, x, offset), least), greatest);
    }
};

struct Arguments {
    const f32* inputs;
    const Weight* weights;
    const f32* first_states;
    const i64* lengths;
    // Peepholes, or the bias of a GRU's product; or null.
    const f32* vector;
    // [state, and then step][sequence][unit].
    f32* output;
    // Likewise: the states after even steps and after odd ones, and then a GRU's reset states and update gates.
    f32* scratch;
    struct { int step, sequence; } input_strides;
    struct { int k, column; } weight_strides;
    int length_stride, steps, batch, teams;
    Divisor hidden;
    Team team;
    Activation f, g, h;
    f32 clip;
    int couples_gates, reverse, launch;

    DEVICE f32 clipped(f32 x) const { return op::Min(op::Max(x, -clip), clip); }
};

constexpr int STATES = GATES == 4 ? 2 : 1;

struct Sums { f32 at[ROWS][GATES]; };

// The products of the `states` of the sequences from `first` with a unit's column in each gate of this `phase`.
DEVICE Sums products(const Arguments& a, const f32* states, int first, int unit, int phase) {
    Sums own = {};
#pragma unroll 4
    for (int k = a.team.member(); k < a.hidden.value; k += a.team.size) {
#pragma unroll
        for (int gate = 0; gate < GATES; gate++) {
            if (PHASES == 2 && gate / 2 != phase) continue;
            const int column = gate * a.hidden.value + unit;
            const f32 weight = wide(a.weights[k * a.weight_strides.k + column * a.weight_strides.column]);
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                const f32 state = states[smaller(first + row, a.batch - 1) * a.hidden.value + k];
                own.at[row][gate] = multiply_add(state, weight, own.at[row][gate]);
            }
        }
    }
    return a.team.reduce(own, [](Sums sums, const Sums& more) {
#pragma unroll
        for (int at = 0; at < ROWS * GATES; at++) sums.at[at / GATES][at % GATES] += more.at[at / GATES][at % GATES];
        return sums;
    });
}

// One unit of one sequence, in one step.
struct Cell {
    const Arguments& a;
    const f32* inputs;
    int unit;
    f32 sums[4];

    DEVICE f32 extra(int gate) const { return a.vector ? a.vector[gate * a.hidden.value + unit] : 0; }
    DEVICE f32 input(int gate) const { return inputs[gate * a.hidden.value + unit]; }
    DEVICE f32 gate(int gate, f32 added = 0) const { return a.clipped(sums[gate] + added + input(gate)); }

    DEVICE f32 lstm(f32& memory) const {
        const auto opening = [&](int at) { return a.f(gate(at, a.vector ? extra(at) * memory : 0)); };
        const f32 admit = opening(0);
        memory = (a.couples_gates ? 1 - admit : opening(2)) * memory + admit * a.g(gate(3));
        return opening(1) * a.h(memory);
    }

    DEVICE f32 gru_gate(int at) const { return a.f(gate(at, extra(at))); }

    DEVICE f32 gru(f32 state, f32 update) const {
        const f32 remembered = PHASES == 2 ? sums[2] : gru_gate(1) * (sums[2] + extra(2));
        const f32 candidate = a.g(a.clipped(remembered + input(2)));
        return candidate + update * (state - candidate);
    }
};

KERNEL(BLOCK)(const Arguments a) {
    const int trip = a.launch / PHASES, phase = a.launch % PHASES, plane = a.batch * a.hidden.value;
    const int time = a.reverse ? a.steps - 1 - trip : trip;
    const f32* const states = trip == 0 ? a.first_states : a.scratch + (trip - 1) % 2 * plane;
    f32 *const reset_states = a.scratch + 2 * plane, *const updates = a.scratch + 3 * plane;
    // Spare teams repeat the last unit, since all must reach the barriers.
    int first = smaller(a.team.number(), a.teams - 1);
    const int unit = a.hidden.take_from(first);
    Sums sums = products(a, phase == 0 ? states : reset_states, first * ROWS, unit, phase);
    if (a.team.number() >= a.teams || a.team.member() != 0) return;

#pragma unroll 1
    for (int sequence = first * ROWS; sequence < smaller(first * ROWS + ROWS, a.batch); sequence++) {
        Cell cell = {a, a.inputs + (time * a.input_strides.step + sequence * a.input_strides.sequence), unit};
        // The sums move down a place each time, so that the formulas are there once.
#pragma unroll
        for (int gate = 0; gate < GATES; gate++) {
            cell.sums[gate] = sums.at[0][gate];
#pragma unroll
            for (int row = 1; row < ROWS; row++) sums.at[row - 1][gate] = sums.at[row][gate];
        }
        const int at = sequence * a.hidden.value + unit;
        // A layer of no steps is launched once, to pass its states on.
        const bool is_live = a.steps > 0 && time < a.lengths[sequence * a.length_stride];
        f32 state = states[at];
        if (phase + 1 < PHASES) {
            reset_states[at] = is_live ? cell.gru_gate(1) * state : 0;
            if (is_live) updates[at] = cell.gru_gate(0);
            continue;
        }
        if (GATES == 4) {
            f32 memory = (trip == 0 ? a.first_states : a.output)[plane + at];
            if (is_live) state = cell.lstm(memory);
            a.output[plane + at] = memory;
        } else if (is_live) {
            state = GATES == 1 ? a.f(cell.gate(0)) : cell.gru(state, PHASES == 2 ? updates[at] : cell.gru_gate(0));
        }
        a.output[at] = a.scratch[trip % 2 * plane + at] = state;
        if (a.steps > 0) a.output[(STATES + time) * plane + at] = is_live ? state : 0;
    }
}
