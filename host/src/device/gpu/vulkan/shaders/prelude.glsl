// What every shader starts with. Each has the arguments and the grid of the HIP kernel of its name.
//
// The host specialises a module by setting its GIVEN constants, by name. Sizes of arrays may follow
// from them, in the arguments too: the host lays those out anew, as C++ would.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require

#define GIVEN(id) layout(constant_id = id) const
#define ARGUMENTS layout(binding = 0, scalar) uniform Arguments
#define UNROLLED [[unroll]]
#define ROLLED [[dont_unroll]]

GIVEN(100) int WAVE_SIZE = 32;
// Of a block, and a power of two.
GIVEN(101) int THREADS = 256;
GIVEN(102) int SHARED_BYTES = 65536;

// A long grid is dispatched in parts. All arguments start with this, since a push constant or the size
// of the grid would be one more wait for memory.
struct Part { int first_block, grid_rows; };
layout(binding = 0, scalar) uniform StartOfArguments { Part dispatched; int argument_words[256]; };

// A zero that no compiler knows.
int hidden_zero() { return dispatched.grid_rows >> 31; }

// Neighbours by this number are neighbours in a wave, which Vulkan does not promise of its own.
int thread_number() {
    // A wave would wait for the arguments' lines one after another, so each starts by asking for another of them.
    int touched = 0;
    UNROLLED for (int line = 0; line < 4; line += THREADS / WAVE_SIZE) touched |= argument_words[64 * (line + gl_SubgroupID & 3)];
    return int(gl_SubgroupID * WAVE_SIZE + gl_SubgroupInvocationID + (touched & hidden_zero())) & THREADS - 1;
}

int THREAD = thread_number();
#define BLOCK (dispatched.first_block + int(gl_WorkGroupID.x))
#define GRID_ROW int(gl_WorkGroupID.y)
#define GRID_ROWS dispatched.grid_rows
#define THREAD_IN_GRID (BLOCK * THREADS + THREAD)

#include "types.glsl"
#include "memory.glsl"
#include "indexing.glsl"
#include "arithmetic.glsl"
