// pumice.hpp, on the sentence encoder whose folder is the argument: three inputs, open sizes.

#include <array>
#include <pumice.hpp>

#include "check.h"

static const char *folder;

template <class T> static std::vector<T> elements(const char *name) {
  Blob blob = read_elements(folder, name);
  std::vector<T> all(blob.size / sizeof(T));
  memcpy(all.data(), blob.data, blob.size);
  free(blob.data);
  return all;
}

template <class Call> static pumice_status status_of(Call call) {
  try {
    call();
    return PUMICE_OK;
  } catch (const pumice::Error &error) {
    return error.status();
  }
}

static void open_sizes_are_named_predicted_and_run() {
  pumice::Runtime runtime(pumice::Options{{"device", "cpu"}, {"threads", "2"}});
  pumice::Model model(runtime, path_in(folder, "model.onnx"));
  std::vector<pumice_port> ports = model.inputs();
  CHECK(ports.size() == 3 && ports[0].shape[1] == -1 && ports[0].dtype == PUMICE_I64);
  CHECK(ports[0].axis_names[1] == std::string("sequence_length"));
  CHECK(status_of([&] { model.predict(); }) == PUMICE_BAD_INPUT);

  auto tokens = elements<int64_t>("test_data_set_2/input_0.pb");
  auto mask = elements<int64_t>("test_data_set_2/input_1.pb");
  auto types = elements<int64_t>("test_data_set_2/input_2.pb");
  auto expected = elements<float>("test_data_set_2/output_0.pb");
  const std::array<size_t, 2> shape = {1, tokens.size()};
  const std::array inputs = {pumice::input(ports[2].name, shape, types),
                             pumice::input(nullptr, shape, mask),
                             pumice::input(ports[0].name, shape, tokens)};
  std::vector<float> found(expected.size());
  pumice_tensor output = pumice::output(model.outputs()[0].name, found);
  model.reserve(1, inputs);
  model.run(inputs, output);
  CHECK(output.shape[1] == tokens.size());
  CHECK(agrees(found.data(), {reinterpret_cast<char *>(expected.data()), output.size}));
  CHECK(runtime.memory_use().held >= model.predict(inputs).peak);
  CHECK(runtime.arena_statistics().at(0).num_allocs > 0);

  pumice::Context first(model);
  pumice::Context context = std::move(first);
  context.enqueue(inputs);
  context.wait();
  CHECK(context.read<float>(model.output_index(output.name)) == found);
  CHECK(status_of([&] { context.read<int32_t>(0); }) == PUMICE_BAD_INPUT);

  pumice::Canceller canceller;
  canceller.set();
  CHECK(status_of([&] { context.run(inputs, {}, {0, canceller.get()}); }) == PUMICE_CANCELLED);
}

static void a_model_has_its_own_precision() {
  pumice::Runtime runtime(pumice::Options{{"device", "cpu"}});
  pumice::Model plain(runtime, path_in(folder, "model.onnx"));
  size_t alone = runtime.memory_use().held;
  pumice::Model half(runtime.with_options({{"fp16_enable", "1"}}), path_in(folder, "model.onnx"));
  size_t added = runtime.memory_use().held - alone;
  CHECK(added > 0 && added < alone);
  CHECK(status_of([&] { runtime.with_options({{"threads", "1"}}); }) == PUMICE_BAD_OPTION);
}

static void a_buffer_holds_what_was_written() {
  pumice::Buffer buffer(pumice::Runtime({{"device", "cpu"}}), 4, pumice::Buffer::shared);
  buffer.write("abc", 4);
  CHECK(buffer.attach().size == 4 && static_cast<char *>(buffer.host_data()) == std::string("abc"));
  CHECK(status_of([&] { buffer.write("abcd", 5); }) == PUMICE_BAD_INPUT);
}

static void strings_go_in_and_come_out() {
  pumice::Model model(pumice::Runtime({{"device", "cpu"}}), "tests/cases/text-classifier/model.onnx");
  pumice::Strings reports = {"The FAN is very loud", "door left open", "\u00e9, hot!"};
  pumice::Context context(model);
  context.run({reports.spans("report", {3, 1}), reports.text("report.text")});
  pumice::Strings labels = context.read_strings(model.output_index("output_label"));
  CHECK(labels.size() == 3 && labels.at(0) == "noise" && labels.at(2) == "heat");
  pumice::Strings classes = context.read_strings(model.output_index("output_probability.keys"));
  std::vector<float> scores = context.read<float>(model.output_index("output_probability"));
  CHECK(scores.size() == 3 * classes.size());
  auto best = std::max_element(scores.begin(), scores.begin() + classes.size());
  CHECK(classes.at(best - scores.begin()) == "noise");
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  folder = argv[1];
  TEST(open_sizes_are_named_predicted_and_run);
  TEST(a_model_has_its_own_precision);
  TEST(a_buffer_holds_what_was_written);
  TEST(strings_go_in_and_come_out);
}
