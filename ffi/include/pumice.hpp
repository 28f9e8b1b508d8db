// Pumice for C++17: pumice.h with owners for its handles and exceptions for its statuses.
// Licence: MIT OR Apache-2.0.
//
// pumice.h says what each call does. As there, any number of threads may call an object's const
// members at once, and objects may be destroyed in any order. get() gives the C handle.

#ifndef PUMICE_HPP
#define PUMICE_HPP

#if __cplusplus < 201703L
#error "pumice.hpp needs C++17 or later; pumice.h serves earlier C++"
#endif

#include <pumice.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace pumice {

class Error : public std::runtime_error {
 public:
  Error(pumice_status status, const char *message) : std::runtime_error(message), status_(status) {}
  pumice_status status() const noexcept { return status_; }

 private:
  pumice_status status_;
};

inline void check(pumice_status status) {
  if (status != PUMICE_OK) throw Error(status, pumice_last_error());
}

// The element type that T is. Specialise it for a type of your own, such as a half.
template <class T> struct DType;
template <pumice_dtype Code> using Is = std::integral_constant<pumice_dtype, Code>;
template <> struct DType<float> : Is<PUMICE_F32> {};
template <> struct DType<double> : Is<PUMICE_F64> {};
template <> struct DType<bool> : Is<PUMICE_BOOL> {};
template <> struct DType<int8_t> : Is<PUMICE_I8> {};
template <> struct DType<int16_t> : Is<PUMICE_I16> {};
template <> struct DType<int32_t> : Is<PUMICE_I32> {};
template <> struct DType<int64_t> : Is<PUMICE_I64> {};
template <> struct DType<uint8_t> : Is<PUMICE_U8> {};
template <> struct DType<uint16_t> : Is<PUMICE_U16> {};
template <> struct DType<uint32_t> : Is<PUMICE_U32> {};
template <> struct DType<uint64_t> : Is<PUMICE_U64> {};

// A view of a vector, an array or a braced list, for the length of one call.
template <class T> class List {
 public:
  List() = default;
  List(T *data, size_t size) : data_(data), size_(size) {}
  List(T &one) : List(&one, 1) {}
  List(const std::initializer_list<std::remove_const_t<T>> &all) : List(all.begin(), all.size()) {}
  template <class All, class = decltype(static_cast<T *>(std::data(std::declval<All &>())))>
  List(All &&all) : List(std::data(all), std::size(all)) {}

  T *data() const { return data_; }
  size_t size() const { return size_; }

 private:
  T *data_ = nullptr;
  size_t size_ = 0;
};

using Inputs = List<const pumice_tensor>;
using Outputs = List<pumice_tensor>;
// A rectangle of a frame: left, top, width and height.
using Crop = std::array<int32_t, 4>;

// A tensor with a shape and no elements, for predict() and reserve(). A null name means "by position".
inline pumice_tensor shaped(const char *name, List<const size_t> shape) {
  if (shape.size() > PUMICE_MAX_RANK) throw Error(PUMICE_BAD_INPUT, "a shape has too many axes");
  pumice_tensor tensor{};
  tensor.name = name;
  tensor.rank = shape.size();
  std::copy_n(shape.data(), shape.size(), tensor.shape);
  return tensor;
}

// An input that borrows `elements`, such as a vector.
template <class All>
pumice_tensor input(const char *name, List<const size_t> shape, const All &elements) {
  using T = std::decay_t<decltype(*std::data(elements))>;
  pumice_tensor tensor = shaped(name, shape);
  tensor.dtype = DType<T>::value;
  tensor.data = const_cast<T *>(std::data(elements));
  tensor.size = std::size(elements) * sizeof(T);
  return tensor;
}

// An output that goes into `elements`.
template <class All> pumice_tensor output(const char *name, All &elements) {
  static_assert(!std::is_const_v<std::remove_pointer_t<decltype(std::data(elements))>>);
  return input(name, {}, elements);
}

// A tensor of strings `x` as the two that carry it: `x`, the start and length of each, and `x.text`.
class Strings {
 public:
  Strings() = default;
  Strings(std::initializer_list<std::string_view> all) {
    for (std::string_view one : all) push_back(one);
  }
  Strings(std::vector<int64_t> spans, std::vector<uint8_t> text)
      : spans_(std::move(spans)), text_(std::move(text)) {}

  void push_back(std::string_view one) {
    if (one.size() > max_text - text_.size()) throw Error(PUMICE_BAD_INPUT, "the strings are too long");
    spans_.push_back(int64_t(text_.size()) << 32 | int64_t(one.size()));
    text_.insert(text_.end(), one.begin(), one.end());
  }
  size_t size() const { return spans_.size(); }
  std::string_view at(size_t index) const {
    std::string_view text(reinterpret_cast<const char *>(text_.data()), text_.size());
    return text.substr(size_t(spans_.at(index) >> 32), uint32_t(spans_[index]));
  }

  // The two inputs, which borrow from this.
  pumice_tensor spans(const char *name, List<const size_t> shape) const {
    return input(name, shape, spans_);
  }
  pumice_tensor text(const char *name) const { return input(name, {text_.size()}, text_); }

 private:
  static constexpr size_t max_text = INT32_MAX;
  std::vector<int64_t> spans_;
  std::vector<uint8_t> text_;
};

namespace detail {

// Calls a function whose last parameter takes its result.
template <class T, class Function, class... Arguments>
T result(Function function, Arguments... arguments) {
  T out{};
  check(function(arguments..., &out));
  return out;
}

template <class T, class Function, class Handle>
std::vector<T> results(Function function, Handle handle, size_t count) {
  std::vector<T> all;
  for (size_t index = 0; index < count; index++) all.push_back(result<T>(function, handle, index));
  return all;
}

template <class T, void (*Free)(T *)> class Owner {
 public:
  T *get() { return handle_.get(); }
  const T *get() const { return handle_.get(); }

 protected:
  template <class Function, class... Arguments>
  explicit Owner(Function make, Arguments... arguments) : handle_(result<T *>(make, arguments...)) {}

 private:
  struct Deleter {
    void operator()(T *handle) const { Free(handle); }
  };
  std::unique_ptr<T, Deleter> handle_;
};

}  // namespace detail

class Options : public detail::Owner<pumice_options, pumice_options_free> {
 public:
  Options() : Owner(pumice_options_new) {}
  Options(std::initializer_list<std::pair<std::string, std::string>> settings) : Options() {
    for (const auto &[key, value] : settings) set(key, value);
  }

  void set(const std::string &key, const std::string &value) {
    check(pumice_options_set(get(), key.c_str(), value.c_str()));
  }
  void set_stream(void *stream) { check(pumice_options_set_stream(get(), stream)); }
  void set_allocator(void *(*allocate)(size_t), void (*release)(void *), void (*empty)() = nullptr) {
    check(pumice_options_set_allocator(get(), allocate, release, empty));
  }
};

class Runtime : public detail::Owner<pumice_runtime, pumice_runtime_free> {
 public:
  explicit Runtime(const Options &options = {}) : Owner(pumice_runtime_new, options.get()) {}

  // The same devices, threads and memory limit, for models that have other options.
  Runtime with_options(const Options &options) const { return Runtime(*this, options); }

  const char *device() const { return pumice_runtime_device(get()); }
  const char *device_reason() const { return pumice_runtime_device_reason(get()); }
  void shrink() const { check(pumice_runtime_shrink(get())); }
  pumice_memory_use memory_use() const {
    return detail::result<pumice_memory_use>(pumice_runtime_memory_use, get());
  }
  std::vector<pumice_arena_statistics> arena_statistics() const {
    return detail::results<pumice_arena_statistics>(pumice_runtime_arena_statistics, get(),
                                                    pumice_runtime_arena_count(get()));
  }

 private:
  Runtime(const Runtime &shared, const Options &options)
      : Owner(pumice_runtime_with_options, shared.get(), options.get()) {}
};

class Buffer : public detail::Owner<pumice_buffer, pumice_buffer_free> {
 public:
  enum Kind { device, shared };
  Buffer(const Runtime &runtime, size_t size, Kind kind = device)
      : Owner(kind == shared ? pumice_buffer_new_shared : pumice_buffer_new, runtime.get(), size) {}

  // `tensor` with this buffer for its elements.
  pumice_tensor attach(pumice_tensor tensor = {}) const {
    check(pumice_buffer_attach(get(), &tensor));
    return tensor;
  }
  void *host_data() { return detail::result<void *>(pumice_buffer_host_data, get()); }
  void write(const void *data, size_t size) { check(pumice_buffer_write(get(), data, size)); }
  void read(void *data, size_t size) const { check(pumice_buffer_read(get(), data, size)); }
};

class Canceller : public detail::Owner<pumice_canceller, pumice_canceller_free> {
 public:
  Canceller() : Owner(pumice_canceller_new) {}

  void set() const { pumice_canceller_set(get()); }
  void reset() const { pumice_canceller_reset(get()); }
};

class Model : public detail::Owner<pumice_model, pumice_model_free> {
 public:
  Model(const Runtime &runtime, const std::string &path, const pumice_run_options &options = {})
      : Owner(pumice_model_open_with, runtime.get(), path.c_str(), &options) {}
  // From a copy of the bytes.
  Model(const Runtime &runtime, const void *data, size_t size, const pumice_run_options &options = {})
      : Owner(pumice_model_from_bytes_with, runtime.get(), data, size, &options) {}

  std::vector<pumice_port> inputs() const {
    return detail::results<pumice_port>(pumice_model_input, get(), pumice_model_input_count(get()));
  }
  std::vector<pumice_port> outputs() const {
    return detail::results<pumice_port>(pumice_model_output, get(), pumice_model_output_count(get()));
  }
  size_t output_index(const std::string &name) const {
    return detail::result<size_t>(pumice_model_output_index, get(), name.c_str());
  }
  std::map<std::string, std::string> metadata() const {
    std::map<std::string, std::string> all;
    size_t count = pumice_model_metadata_count(get());
    for (auto [key, value] : detail::results<pumice_metadata>(pumice_model_metadata, get(), count)) {
      all[key] = value;
    }
    return all;
  }

  void run(Inputs in, Outputs out, const pumice_run_options &options = {}) const {
    check(pumice_run(get(), in.data(), in.size(), out.data(), out.size(), &options));
  }
  pumice_footprint predict(Inputs in = {}) const {
    return detail::result<pumice_footprint>(pumice_model_predict, get(), in.data(), in.size());
  }
  void reserve(size_t runs, Inputs in = {}) const {
    check(pumice_model_reserve(get(), in.data(), in.size(), runs));
  }
  void shrink() const { check(pumice_model_shrink(get())); }

  // Moves pairs of x and y from the model's image to the frame.
  void map_to_frame(const Crop &crop, List<float> points) const {
    check(pumice_model_map_to_frame(get(), crop.data(), points.data(), points.size() / 2));
  }
};

class Frame : public detail::Owner<pumice_frame, pumice_frame_free> {
 public:
  Frame(const Model &model, const pumice_dma_buf &dma_buf) : Owner(pumice_frame_import, model.get(), &dma_buf) {}

  // The two inputs that stand for the whole picture, or for a crop of it, until end().
  std::array<pumice_tensor, 2> begin() { return begin_with(nullptr); }
  std::array<pumice_tensor, 2> begin(const Crop &crop) { return begin_with(crop.data()); }
  void end() { check(pumice_frame_end(get())); }
  bool is_copied() const { return pumice_frame_is_copied(get()) != 0; }

 private:
  std::array<pumice_tensor, 2> begin_with(const int32_t *crop) {
    std::array<pumice_tensor, 2> inputs{};
    check(pumice_frame_begin(get(), crop, inputs.data()));
    return inputs;
  }
};

class Context : public detail::Owner<pumice_context, pumice_context_free> {
 public:
  explicit Context(const Model &model) : Owner(pumice_context_new, model.get()) {}

  void set_urgent(bool is_urgent) { check(pumice_context_set_urgent(get(), is_urgent)); }
  void run(Inputs in, Outputs out = {}, const pumice_run_options &options = {}) {
    check(pumice_context_run(get(), in.data(), in.size(), out.data(), out.size(), &options));
  }
  void enqueue(Inputs in, Outputs out = {}, const pumice_run_options &options = {}) {
    check(pumice_context_enqueue(get(), in.data(), in.size(), out.data(), out.size(), &options));
  }
  void wait(const pumice_run_options &options = {}) { check(pumice_context_wait(get(), &options)); }

  // The name, type, shape and size of an output of the last run.
  pumice_tensor describe(size_t index) const {
    return detail::result<pumice_tensor>(pumice_context_output, get(), index);
  }
  // A copy of its elements, which must be of type T.
  template <class T> std::vector<T> read(size_t index) {
    std::vector<T> elements(describe(index).size / sizeof(T));
    pumice_tensor target = output(nullptr, elements);
    check(pumice_context_read(get(), index, &target));
    return elements;
  }
  // A copy of the strings whose spans are output `index`, and whose text is the next.
  Strings read_strings(size_t index) { return {read<int64_t>(index), read<uint8_t>(index + 1)}; }
};

}  // namespace pumice

#endif  // PUMICE_HPP
