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

// A long grid is dispatched in parts.
layout(push_constant) uniform Part { int first_block; };

// Neighbours by this number are neighbours in a wave, which Vulkan does not promise of its own.
#define THREAD int((gl_SubgroupID * WAVE_SIZE + gl_SubgroupInvocationID) & (THREADS - 1))
#define BLOCK (first_block + int(gl_WorkGroupID.x))
#define GRID_ROW int(gl_WorkGroupID.y)
#define GRID_ROWS int(gl_NumWorkGroups.y)
#define THREAD_IN_GRID (BLOCK * THREADS + THREAD)

#include "types.glsl"
#include "memory.glsl"
#include "indexing.glsl"
#include "arithmetic.glsl"
