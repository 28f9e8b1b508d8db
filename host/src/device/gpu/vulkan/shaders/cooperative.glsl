// Cooperative matrices, which a wave holds and multiplies together. Comes before any declaration.

#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

// A fragment is FRAGMENT x FRAGMENT sums, and one multiplication takes FRAGMENT_K steps.
const int FRAGMENT = 16;
layout(constant_id = 180) const int FRAGMENT_K = 16;

#define LeftFragment(T) coopmat<T, gl_ScopeSubgroup, FRAGMENT, FRAGMENT_K, gl_MatrixUseA>
#define RightFragment(T) coopmat<T, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT, gl_MatrixUseB>
#define SumFragment(T) coopmat<T, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
