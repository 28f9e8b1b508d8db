// libonnxruntime: ONNX Runtime's exported functions, under each of its symbol versions, forwarded to
// Pumice. rustc writes its own version script, so the real library cannot have versions itself.
// build-forwarder defines LIBRARY and writes versions.h.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

// A plain call would bind to this library again, or to an ONNX Runtime that was loaded earlier.
// Nothing is found ahead of time, because another library's constructor may call before ours has run.
static void *find(const char *name) {
  void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
  void *function = library ? dlsym(library, name) : NULL;
  if (!function) {
    fprintf(stderr, "Pumice's libonnxruntime cannot find %s in %s\n", name, LIBRARY);
    abort();
  }
  dlclose(library);
  return function;
}

#define FORWARD(name, parameters, arguments)     \
  void *forward_##name parameters {              \
    void *(*function)parameters = find(#name);   \
    return function arguments;                   \
  }

FORWARD(OrtGetApiBase, (void), ())
FORWARD(OrtSessionOptionsAppendExecutionProvider_CPU, (void *options, int arena), (options, arena))
FORWARD(OrtSessionOptionsAppendExecutionProvider_MIGraphX, (void *options, int id), (options, id))
FORWARD(OrtSessionOptionsAppendExecutionProvider_ROCM, (void *options, int id), (options, id))

// Before binutils 2.35 a symbol takes only one version, so each version gets an alias.
#define EXPORT(name, suffix, version)                                                       \
  __typeof__(forward_##name) name##_##suffix __attribute__((alias("forward_" #name)));      \
  __asm__(".symver " #name "_" #suffix ", " #name version);

#include "versions.h"
