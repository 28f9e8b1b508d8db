// Pumice's C API, for C99 and later. Licence: MIT OR Apache-2.0.
//
// Errors. Whatever can fail returns a pumice_status, and pumice_last_error() says more. A null
// pointer where none is allowed is PUMICE_BAD_INPUT. A call that should have made a handle and
// failed leaves null in its place. The library never prints or unwinds into the caller. It aborts
// only where the system refuses a small allocation for bookkeeping.
//
// Ownership. Each handle is the caller's, and has a _free function, which accepts null. Handles
// may be freed in any order: each keeps alive what it needs. Strings and buffers that are passed in
// stay the caller's, and are not used after the call unless it says so. Strings that come out are
// the library's, and last as long as the handle that they came from. Text is UTF-8.
//
// Threads. Any number of threads may use a handle at once through functions that take it as const.
// A function that takes it without const needs it alone. Any handle may move between threads.
// A run reads the pumice_frame that its inputs stand for, which any number of runs may do at once.
// The child of a fork may free the handles that it inherits; running on one is PUMICE_DEVICE_LOST.

#ifndef PUMICE_H
#define PUMICE_H

// Made by cbindgen from ffi/src/native. To renew: UPDATE_HEADER=1 cargo test --test header

#include <stddef.h>
#include <stdint.h>

// Defined by dlpack.h, 1.0 or later, which only the users of DLPack need.
struct DLManagedTensorVersioned;

// The most axes that a tensor can have.
#define PUMICE_MAX_RANK 12

// The most planes that a frame can be described with.
#define PUMICE_MAX_PLANES 4

// How much a line of the log matters.
typedef enum {
  PUMICE_LOG_ERROR = 1,
  PUMICE_LOG_WARNING = 2,
  PUMICE_LOG_INFO = 3,
  PUMICE_LOG_DEBUG = 4,
} pumice_log_level;

// How a call ended. Later versions may add causes.
typedef enum {
  PUMICE_OK = 0,
  // The bytes are not a well-formed model.
  PUMICE_INVALID_MODEL = 1,
  // The model or an option asks for something that Pumice does not implement.
  PUMICE_UNSUPPORTED = 2,
  // An argument is null, or a tensor has the wrong name, type, shape, size or contents.
  PUMICE_BAD_INPUT = 3,
  // An option has an unknown key or an unusable value.
  PUMICE_BAD_OPTION = 4,
  // The memory limit, or the memory itself, ran out. The model stays usable.
  PUMICE_OUT_OF_MEMORY = 5,
  // A file could not be read or written.
  PUMICE_IO = 6,
  // The device that was asked for, or a library that it needs, is not there.
  PUMICE_DEVICE_UNAVAILABLE = 7,
  // The device refused a compile, a launch or a copy, and still works.
  PUMICE_DEVICE_FAILED = 8,
  // The device stopped working, and nothing more can run on it.
  PUMICE_DEVICE_LOST = 9,
  // The run or the load passed its deadline.
  PUMICE_DEADLINE = 10,
  // The run or the load was cancelled.
  PUMICE_CANCELLED = 11,
  // A bug in Pumice. Free the handles that the call was given.
  PUMICE_INTERNAL = 12,
  // A model or an input asks for more than a "max_" option allows. The model stays usable.
  PUMICE_OVER_LIMIT = 13,
} pumice_status;

// Element types, under ONNX's numbers. Elements narrower than a byte take a whole one each.
typedef enum {
  PUMICE_F32 = 1,
  PUMICE_U8 = 2,
  PUMICE_I8 = 3,
  PUMICE_U16 = 4,
  PUMICE_I16 = 5,
  PUMICE_I32 = 6,
  PUMICE_I64 = 7,
  PUMICE_BOOL = 9,
  PUMICE_F16 = 10,
  PUMICE_F64 = 11,
  PUMICE_U32 = 12,
  PUMICE_U64 = 13,
  PUMICE_BF16 = 16,
  PUMICE_F8E4M3 = 17,
  PUMICE_F8E4M3_UZ = 18,
  PUMICE_F8E5M2 = 19,
  PUMICE_F8E5M2_UZ = 20,
  PUMICE_U4 = 21,
  PUMICE_I4 = 22,
  PUMICE_F4E2M1 = 23,
  PUMICE_F8E8M0 = 24,
  PUMICE_U2 = 25,
  PUMICE_I2 = 26,
} pumice_dtype;

// Where a tensor's elements are.
typedef enum {
  PUMICE_HOST = 0,
  // The runtime's GPU. Kernels use it in place if it starts at a multiple of 256 bytes.
  PUMICE_DEVICE = 1,
} pumice_memory;

// Memory on a runtime's device, within its limit, that runs use in place. With no GPU it is the
// host's, so the same program works everywhere.
typedef struct pumice_buffer pumice_buffer;

// A flag by which any thread stops the runs and loads that were given it.
typedef struct pumice_canceller pumice_canceller;

// The memory of one run at a time. It keeps the outputs of its last run, and a repeat run on the
// same shapes allocates nothing.
typedef struct pumice_context pumice_context;

// A buffer of a camera or a decoder, which runs read where it is. Import each buffer once.
typedef struct pumice_frame pumice_frame;

// A model that is ready to run, from any number of threads at once.
typedef struct pumice_model pumice_model;

// The settings of a runtime and of its models.
typedef struct pumice_options pumice_options;

// Open devices, with their threads, arenas and memory limit, which all its models share.
typedef struct pumice_runtime pumice_runtime;

// Takes one line of the log, which lasts for the call. It may be called on any thread, on several
// at once, and must not call Pumice.
typedef void (*pumice_log_callback)(void *user, pumice_log_level level, const char *line);

// When a run or a load should give up. The model and its runtime stay usable. Start from zeros.
typedef struct {
  // If not 0, the call ends with PUMICE_DEADLINE this many microseconds after it began.
  uint64_t timeout_us;
  // If not null, the call ends with PUMICE_CANCELLED once this is set. It must outlive the call.
  const pumice_canceller *canceller;
} pumice_run_options;

// An input or output of a model.
typedef struct {
  const char *name;
  // A pumice_dtype.
  int32_t dtype;
  // The number of axes, or -1 if that is open.
  int32_t rank;
  // The size of each axis, or -1 where it is open.
  int64_t shape[PUMICE_MAX_RANK];
  // The model's name for each open axis, such as "batch", or null.
  const char *axis_names[PUMICE_MAX_RANK];
} pumice_port;

// One of the keys and values that a model's author put in it.
typedef struct {
  const char *key;
  const char *value;
} pumice_metadata;

// A row-major tensor in the caller's memory. Start from all zeros.
//
// For an input, set the type, rank, shape, data and size. For an output, set the data and size, and
// the run fills in the type, rank and shape.
typedef struct {
  // Which input or output it is. If null, its position in the array says.
  const char *name;
  // A pumice_dtype. For an output, any but 0 is checked against the model's.
  int32_t dtype;
  // A pumice_memory.
  int32_t memory;
  size_t rank;
  size_t shape[PUMICE_MAX_RANK];
  // An input's elements are only read, and are read in place if aligned to their type.
  void *data;
  // The bytes at `data`: exactly an input's, or at least an output's. A run leaves it unchanged.
  size_t size;
} pumice_tensor;

typedef struct {
  // A dma-buf, or a memfd that is sealed with F_SEAL_SHRINK. It stays the caller's.
  int fd;
  // The bytes before the first row.
  uint32_t offset;
  // The bytes from one row to the next.
  uint32_t pitch;
} pumice_plane;

// A frame as V4L2 or VA-API describes it. Start from zeros.
typedef struct {
  // DRM's code or V4L2's: NV12, YUYV, UYVY, RGB3, BG24, XB24, AB24, BGR3, RG24, XR24 or AR24.
  uint32_t fourcc;
  // The picture's pixels, without any padding.
  uint32_t width;
  uint32_t height;
  // Two for NV12 and otherwise one, all in the same buffer.
  uint32_t plane_count;
  pumice_plane planes[PUMICE_MAX_PLANES];
  // DRM's format modifier. Any but 0, which is linear, is PUMICE_UNSUPPORTED.
  uint64_t modifier;
} pumice_dma_buf;

// The bytes that a model needs for inputs of certain shapes, over all its devices.
typedef struct {
  // The least memory limit for one run with the fastest kernels: the sum of the rest.
  size_t peak;
  // What all runs share.
  size_t weights;
  // Each concurrent run's intermediate values and outputs.
  size_t activations;
  // Each concurrent run's scratch memory.
  size_t workspace;
} pumice_footprint;

// What counts against a runtime's memory limit, in bytes: all its arenas and mapped weights.
typedef struct {
  size_t held;
  // The highest that `held` has been.
  size_t peak;
  // SIZE_MAX if there is none.
  size_t limit;
} pumice_memory_use;

// The counters of one device's arena, under ONNX Runtime's names.
typedef struct {
  const char *device;
  uint64_t num_allocs;
  uint64_t num_reserves;
  uint64_t num_arena_extensions;
  uint64_t num_arena_shrinkages;
  size_t bytes_in_use;
  size_t total_allocated_bytes;
  size_t max_bytes_in_use;
  size_t max_alloc_size;
  // SIZE_MAX if there is none.
  size_t bytes_limit;
} pumice_arena_statistics;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "1.2.3".
const char *pumice_version(void);

// Why this thread's last failed call failed, or "". Valid until the thread's next failed call.
const char *pumice_last_error(void);

// Sends the process's log, up to the pumice_log_level `max_level`, to `callback`; null ends that.
// When this returns, the earlier callback is not running and will not be called again.
void pumice_set_log_callback(pumice_log_callback callback, void *user, int32_t max_level);

// The defaults: a GPU if one works, all physical cores, and no memory limit.
pumice_status pumice_options_new(pumice_options **out);

// Sets an option, such as "device" to "rocm" or "mem_limit" to "512MiB". On failure nothing changes.
// Keys whose values are addresses are taken on trust, so do not pass on those of strangers.
pumice_status pumice_options_set(pumice_options *options,
                                 const char *key,
                                 const char *value);

// Has the GPU run on the caller's `stream`, a hipStream_t; null is the default stream. It must
// outlive the runtime and all that is made from it, and is never destroyed.
pumice_status pumice_options_set_stream(pumice_options *options, void *stream);

// Has the GPU's arena take its regions from the caller. `allocate` returns device memory aligned to
// 256 bytes, or null; `empty_cache` may be null. Any thread may call them, for as long as the
// runtime or anything made from it lives.
pumice_status pumice_options_set_allocator(pumice_options *options,
                                           void *(*allocate)(size_t size),
                                           void (*release)(void *region),
                                           void (*empty_cache)(void));

void pumice_options_free(pumice_options *options);

// Opens the device that `options` ask for; null means the defaults. The options are copied.
pumice_status pumice_runtime_new(const pumice_options *options, pumice_runtime **out);

// Another handle to the same devices, threads and memory limit, whose models have other `options`,
// such as a precision or a camera. These lie over those of `runtime`, and are copied. A key that
// belongs to the runtime, with another value than it has there, is PUMICE_BAD_OPTION.
pumice_status pumice_runtime_with_options(const pumice_runtime *runtime,
                                          const pumice_options *options,
                                          pumice_runtime **out);

// The device that was taken, such as "cpu" or "rocm:0". Null for a null runtime.
const char *pumice_runtime_device(const pumice_runtime *runtime);

// Why that device was taken, and under "auto" why each GPU was not. Null for a null runtime.
const char *pumice_runtime_device_reason(const pumice_runtime *runtime);

void pumice_runtime_free(pumice_runtime *runtime);

// Loads the model at `path` and prepares it on `runtime`; null means one with the default options.
//
// Afterwards its files may be deleted or overwritten, unless the option "copy_weights" is 0.
pumice_status pumice_model_open(const pumice_runtime *runtime,
                                const char *path,
                                pumice_model **out);

// As pumice_model_open, but gives up as `options` say, which may be null.
pumice_status pumice_model_open_with(const pumice_runtime *runtime,
                                     const char *path,
                                     const pumice_run_options *options,
                                     pumice_model **out);

// As pumice_model_open, from a copy of the `size` bytes at `data`.
pumice_status pumice_model_from_bytes(const pumice_runtime *runtime,
                                      const void *data,
                                      size_t size,
                                      pumice_model **out);

// As pumice_model_from_bytes, but gives up as `options` say, which may be null.
pumice_status pumice_model_from_bytes_with(const pumice_runtime *runtime,
                                           const void *data,
                                           size_t size,
                                           const pumice_run_options *options,
                                           pumice_model **out);

// As pumice_model_from_bytes, without the copy: the bytes must stay unchanged until the model and
// all its contexts are freed.
pumice_status pumice_model_from_borrowed_bytes(const pumice_runtime *runtime,
                                               const void *data,
                                               size_t size,
                                               pumice_model **out);

// As pumice_model_from_borrowed_bytes, but gives up as `options` say, which may be null.
pumice_status pumice_model_from_borrowed_bytes_with(const pumice_runtime *runtime,
                                                    const void *data,
                                                    size_t size,
                                                    const pumice_run_options *options,
                                                    pumice_model **out);

void pumice_model_free(pumice_model *model);

// 0 for a null model.
size_t pumice_model_input_count(const pumice_model *model);

// 0 for a null model.
size_t pumice_model_output_count(const pumice_model *model);

pumice_status pumice_model_input(const pumice_model *model, size_t index, pumice_port *out);

pumice_status pumice_model_output(const pumice_model *model, size_t index, pumice_port *out);

// The position of the input called `name`.
pumice_status pumice_model_input_index(const pumice_model *model, const char *name, size_t *out);

// The position of the output called `name`.
pumice_status pumice_model_output_index(const pumice_model *model, const char *name, size_t *out);

// The program that wrote the model, and its version. Null for a null model.
const char *pumice_model_producer(const pumice_model *model);

// 0 for a null model.
size_t pumice_model_metadata_count(const pumice_model *model);

pumice_status pumice_model_metadata(const pumice_model *model, size_t index, pumice_metadata *out);

// The bytes that the elements of `tensor` take, going by its type and shape.
pumice_status pumice_tensor_size(const pumice_tensor *tensor, size_t *out);

// `size` bytes of the device's own memory, holding anything.
pumice_status pumice_buffer_new(const pumice_runtime *runtime, size_t size, pumice_buffer **out);

// `size` bytes of zeros that both the host and the device see. On an APU that saves all copies.
pumice_status pumice_buffer_new_shared(const pumice_runtime *runtime,
                                       size_t size,
                                       pumice_buffer **out);

// Sets the memory, data and size of `tensor` to the whole of `buffer`, which must outlive its runs.
pumice_status pumice_buffer_attach(const pumice_buffer *buffer, pumice_tensor *tensor);

// Where the host sees a shared buffer. It may use that memory whenever no run does.
pumice_status pumice_buffer_host_data(pumice_buffer *buffer, void **out);

// Copies `size` bytes from the host to the start of `buffer`, and waits until they are there.
pumice_status pumice_buffer_write(pumice_buffer *buffer, const void *data, size_t size);

// Copies `size` bytes from the start of `buffer` to the host.
pumice_status pumice_buffer_read(const pumice_buffer *buffer, void *data, size_t size);

void pumice_buffer_free(pumice_buffer *buffer);

// Runs `model` on all its inputs, and copies the outputs that are asked for into their buffers.
// Steps that those do not need are left out, unless none is asked for.
// `options` may be null. A buffer that is too small is PUMICE_BAD_INPUT; if it is on the host, all
// the outputs' shapes are still filled in.
//
// An output may have the buffer of an input, which then carries state from run to run. If the model
// only updates that input, as it does a KV cache, the run writes only what changes. Such an output
// counts as one on the device: it is not kept in the context, and a failed run may have written it.
//
// Concurrent calls each get their own activations. One that finds no room under the memory limit
// waits for the others, and is refused only if it does not fit alone.
pumice_status pumice_run(const pumice_model *model,
                         const pumice_tensor *inputs,
                         size_t input_count,
                         pumice_tensor *outputs,
                         size_t output_count,
                         const pumice_run_options *options);

pumice_status pumice_context_new(const pumice_model *model, pumice_context **out);

// Unless `is_urgent` is 0, the device's other runs pause for this context's at their next step, as they
// do for all those of a model with the option "urgent".
pumice_status pumice_context_set_urgent(pumice_context *context,
                                        int is_urgent);

// As pumice_run, in `context`, which computes and keeps every output. Where their sizes are not
// known, ask for none here, and use pumice_context_output and pumice_context_read.
pumice_status pumice_context_run(pumice_context *context,
                                 const pumice_tensor *inputs,
                                 size_t input_count,
                                 pumice_tensor *outputs,
                                 size_t output_count,
                                 const pumice_run_options *options);

// As pumice_context_run, but returns once the work is on the GPU's stream. It waits only where the
// host needs a value: for a step on the CPU, a size that depends on data, or an output on the host.
//
// The host's memory is finished with on return. Until the work is done, the tensors' memory on the
// device must stay allocated, and may be used only by later work on the same stream.
pumice_status pumice_context_enqueue(pumice_context *context,
                                     const pumice_tensor *inputs,
                                     size_t input_count,
                                     pumice_tensor *outputs,
                                     size_t output_count,
                                     const pumice_run_options *options);

// Waits for all that was enqueued, and reports any error that it met. `options` may be null.
pumice_status pumice_context_wait(pumice_context *context, const pumice_run_options *options);

// The name, type, shape and size of output `index` of the last run. Its data is null.
pumice_status pumice_context_output(const pumice_context *context,
                                    size_t index,
                                    pumice_tensor *out);

// Copies output `index` of the last run into the buffer of `output`, as a run does.
pumice_status pumice_context_read(pumice_context *context, size_t index, pumice_tensor *output);

void pumice_context_free(pumice_context *context);

// Makes a buffer readable for `model`, which has the option "frame_format". Where a GPU's driver will
// not import it, each run copies it, and a warning says why.
pumice_status pumice_frame_import(const pumice_model *model,
                                  const pumice_dma_buf *dma_buf,
                                  pumice_frame **out);

// Waits for any device that is still writing the buffer, and sets the two `inputs` that stand for it
// in a run. They are valid until pumice_frame_end. `crop` is the left, top, width and height to look
// at, or null for the whole picture. Call this again for another crop.
pumice_status pumice_frame_begin(pumice_frame *frame,
                                 const int32_t *crop,
                                 pumice_tensor *inputs);

// Hands the buffer back, to be filled again. Its runs must have ended.
pumice_status pumice_frame_end(pumice_frame *frame);

// 1 if each run copies the buffer, because the GPU's driver would not import it. Otherwise 0.
int pumice_frame_is_copied(const pumice_frame *frame);

void pumice_frame_free(pumice_frame *frame);

// Moves `count` points, each an x and a y in pixels of the model's image, to where they are in the
// frame. `crop` is the left, top, width and height that the run looked at. A point in the letterbox's
// border goes to the crop's edge. A box is its two corners.
pumice_status pumice_model_map_to_frame(const pumice_model *model,
                                        const int32_t *crop,
                                        float *points,
                                        size_t count);

// A canceller that is not set.
pumice_status pumice_canceller_new(pumice_canceller **out);

// Stops its runs and loads, present and future, until it is reset. A signal handler may call this.
void pumice_canceller_set(const pumice_canceller *canceller);

void pumice_canceller_reset(const pumice_canceller *canceller);

void pumice_canceller_free(pumice_canceller *canceller);

// The memory that a run would need, without running. Only the names and shapes of `inputs` are
// read, and those that the model fixes may be left out. Where sizes depend on the inputs' elements,
// this is PUMICE_UNSUPPORTED.
pumice_status pumice_model_predict(const pumice_model *model,
                                   const pumice_tensor *inputs,
                                   size_t input_count,
                                   pumice_footprint *out);

// Takes now the memory for `runs` concurrent calls of pumice_run, so that none fails for lack of it.
// `inputs` are as for pumice_model_predict. This replaces any earlier reservation. After a failure
// that is taken again, unless another model has just taken its room. More than 1,024 runs are
// PUMICE_BAD_INPUT.
pumice_status pumice_model_reserve(const pumice_model *model,
                                   const pumice_tensor *inputs,
                                   size_t input_count,
                                   size_t runs);

// Gives back to the system what finished calls of pumice_run keep, except what is reserved, and
// every wholly free region of the runtime's arenas.
pumice_status pumice_model_shrink(const pumice_model *model);

// Gives the wholly free regions of the arenas back to the system.
pumice_status pumice_runtime_shrink(const pumice_runtime *runtime);

pumice_status pumice_runtime_memory_use(const pumice_runtime *runtime, pumice_memory_use *out);

// One for each device; the first is that of pumice_runtime_device. 0 for a null runtime.
size_t pumice_runtime_arena_count(const pumice_runtime *runtime);

pumice_status pumice_runtime_arena_statistics(const pumice_runtime *runtime,
                                              size_t index,
                                              pumice_arena_statistics *out);

// Describes a row-major DLPack tensor, for use as an input or, unless it is read-only, as an
// output's buffer. Nothing is copied, and `source` stays the caller's.
pumice_status pumice_tensor_from_dlpack(const struct DLManagedTensorVersioned *source,
                                        pumice_tensor *out);

// A copy of output `index` of the last run, as a DLPack tensor in the pumice_memory `memory`. It is
// the caller's, depends on no handle, and is freed by its own deleter.
pumice_status pumice_context_output_dlpack(pumice_context *context,
                                           size_t index,
                                           int32_t memory,
                                           struct DLManagedTensorVersioned **out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PUMICE_H */
