// A program that knows only ONNX Runtime's headers. It runs the classifier in ONNX's test layout
// whose folder is its first argument. With a second, `gpu`, it also tries the providers.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <future>

#include "check.h"

// Linking against ONNX Runtime itself, which lacks these, leaves them null.
extern "C" [[gnu::weak]] OrtStatus *OrtSessionOptionsAppendExecutionProvider_MIGraphX(
    OrtSessionOptions *options, int device_id) noexcept;

static std::string model_path, logged;
static Blob image, answer;
static Ort::Env *env;

template <class Call> static bool fails(OrtErrorCode code, const char *words, Call call) {
  try {
    call();
  } catch (const Ort::Exception &error) {
    if (error.GetOrtErrorCode() == code && strstr(error.what(), words)) return true;
    fprintf(stderr, "code %d: %s\n", error.GetOrtErrorCode(), error.what());
  }
  return false;
}

static std::string text_of(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

struct Classifier {
  explicit Classifier(const Ort::SessionOptions &options = {})
      : session(*env, model_path.c_str(), options),
        input_name(session.GetInputNames().at(0)),
        output_name(session.GetOutputNames().at(0)),
        shape(session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape()),
        input(Ort::Value::CreateTensor(host, image.data, image.size, shape.data(), shape.size(),
                                       ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)) {}

  void check(const Ort::RunOptions &options = Ort::RunOptions{nullptr}) {
    auto outputs = session.Run(options, &names[0], &input, 1, &names[1], 1);
    CHECK(outputs.at(0).GetTensorSizeInBytes() == answer.size);
    CHECK(agrees(outputs[0].GetTensorData<float>(), answer));
  }

  std::string statistic(const char *memory, const char *key) {
    Ort::MemoryInfo info(memory, OrtArenaAllocator, 0, OrtMemTypeDefault);
    return Ort::Allocator(session, info).GetStats().GetValue(key);
  }

  Ort::MemoryInfo host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  Ort::Session session;
  std::string input_name, output_name;
  const char *names[2] = {input_name.c_str(), output_name.c_str()};
  std::vector<int64_t> shape;
  Ort::Value input;
};

static void a_model_runs_and_describes_itself() {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL).DisableMemPattern();
  Classifier classifier(options.Clone());
  classifier.check();
  Ort::AllocatorWithDefaultOptions allocator;
  Ort::ModelMetadata metadata = classifier.session.GetModelMetadata();
  CHECK(!strcmp(metadata.GetProducerNameAllocated(allocator).get(), "pytorch"));
  CHECK(!strcmp(metadata.GetGraphNameAllocated(allocator).get(), "main_graph"));
  CHECK(!metadata.LookupCustomMetadataMapAllocated("absent", allocator));
  for (const auto &key : metadata.GetCustomMetadataMapKeysAllocated(allocator)) {
    CHECK(metadata.LookupCustomMetadataMapAllocated(key.get(), allocator));
  }
  CHECK(classifier.input.At<float>({0, 0, 1, 2}) ==
        reinterpret_cast<float *>(image.data)[classifier.shape[3] + 2]);
  CHECK(classifier.statistic("Cpu", "Limit") == "-1");
}

static void outputs_go_where_they_are_bound() {
  Classifier classifier;
  Ort::IoBinding binding(classifier.session);
  binding.BindInput(classifier.names[0], classifier.input);
  binding.BindOutput(classifier.names[1], classifier.host);
  CHECK(binding.GetOutputValues().size() == 1);
  classifier.session.Run({}, binding);
  CHECK(binding.GetOutputNames() == std::vector{classifier.output_name});
  std::vector<Ort::Value> fetched = binding.GetOutputValues();
  std::fill_n(fetched.at(0).GetTensorMutableData<char>(), answer.size, 0);
  classifier.session.Run({}, binding);
  CHECK(agrees(fetched[0].GetTensorData<float>(), answer));

  Ort::AllocatorWithDefaultOptions allocator;
  int64_t shape[] = {1, int64_t(answer.size / sizeof(float))};
  Ort::Value scores = Ort::Value::CreateTensor<float>(allocator, shape, 2);
  binding.BindOutput(classifier.names[1], scores);
  classifier.session.Run({}, binding);
  CHECK(agrees(scores.GetTensorData<float>(), answer));
  binding.BindOutput(classifier.names[1], Ort::Value::CreateTensor<float>(allocator, shape, 1));
  CHECK(fails(ORT_INVALID_ARGUMENT, "its tensor is f32 1", [&] { classifier.session.Run({}, binding); }));
}

// A copy would leave zeros in the rows that are not in use.
static void a_cache_that_is_bound_as_past_and_present_is_updated_in_place() {
  Ort::Session session(*env, "tests/cases/cache-with-room/model.onnx", Ort::SessionOptions());
  Ort::AllocatorWithDefaultOptions allocator;
  const int64_t rows = 6, head = 8, token_shape[] = {1, 1, head}, cache_shape[] = {1, 1, rows, head};
  auto full = [&](const int64_t *shape, size_t rank, auto number) {
    Ort::Value value = Ort::Value::CreateTensor<decltype(number)>(allocator, shape, rank);
    size_t count = value.GetTensorTypeAndShapeInfo().GetElementCount();
    std::fill_n(value.GetTensorMutableData<decltype(number)>(), count, number);
    return value;
  };
  Ort::Value keys = full(cache_shape, 4, -1.0f), values = full(cache_shape, 4, -1.0f);
  Ort::IoBinding binding(session);
  binding.BindInput("past_key", keys);
  binding.BindInput("past_value", values);
  binding.BindOutput("present_key", keys);
  binding.BindOutput("present_value", values);
  binding.BindOutput("y", Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
  for (int32_t token = 0; token < 3; token++) {
    binding.BindInput("x", full(token_shape, 3, float(token)));
    binding.BindInput("last", full(token_shape, 1, token));
    binding.BindInput("total", full(token_shape, 0, token + 1));
    session.Run({}, binding);
  }
  for (int64_t row = 0; row < rows; row++) {
    CHECK(values.At<float>({0, 0, row, 0}) == (row < 3 ? row : -1));
  }
}

static void a_run_can_be_left_to_finish_or_be_terminated() {
  Classifier classifier;
  Ort::RunOptions options;
  Ort::Value scores{nullptr};
  std::promise<bool> done;
  auto finish = [](void *promise, OrtValue **, size_t count, OrtStatus *status) {
    static_cast<std::promise<bool> *>(promise)->set_value(!status && count == 1);
  };
  classifier.session.RunAsync(options, &classifier.names[0], &classifier.input, 1,
                              &classifier.names[1], &scores, 1, finish, &done);
  CHECK(done.get_future().get() && agrees(scores.GetTensorData<float>(), answer));

  const char *wrong = "wrong";
  std::promise<bool> refused;
  auto refuse = [](void *promise, OrtValue **, size_t, OrtStatus *status) {
    static_cast<std::promise<bool> *>(promise)->set_value(Ort::Status(status).GetErrorCode() == ORT_INVALID_ARGUMENT);
  };
  classifier.session.RunAsync(options, &wrong, &classifier.input, 1, &classifier.names[1], &scores, 1, refuse, &refused);
  CHECK(refused.get_future().get());

  CHECK(fails(ORT_FAIL, "terminated", [&] { classifier.check(options.SetTerminate()); }));
  options.UnsetTerminate().AddConfigEntry("memory.enable_memory_arena_shrinkage", "cpu:0");
  classifier.check(options);
  CHECK(classifier.statistic("Cpu", "NumArenaShrinkages") != "0");
}

static void a_load_can_be_cancelled() {
  Ort::SessionOptions options;
  options.SetLoadCancellationFlag(true);
  CHECK(fails(ORT_MODEL_LOAD_CANCELED, "cancelled", [&] { Ort::Session(*env, model_path.c_str(), options); }));
  options.SetLoadCancellationFlag(false);
  CHECK(Ort::Session(*env, model_path.c_str(), options).GetInputCount() == 1);
}

static void what_is_wrong_or_missing_is_named() {
  Ort::SessionOptions options;
  CHECK(fails(ORT_NO_SUCHFILE, "absent.onnx", [&] { Ort::Session(*env, "absent.onnx", options); }));
  CHECK(fails(ORT_INVALID_PROTOBUF, "", [&] { Ort::Session(*env, "not a model", 11, options); }));
  CHECK(fails(ORT_NOT_IMPLEMENTED, "EnableOrtCustomOps", [&] { options.EnableOrtCustomOps(); }));
  CHECK(fails(ORT_INVALID_ARGUMENT, "77", [&] { options.SetGraphOptimizationLevel(GraphOptimizationLevel(77)); }));
  CHECK(fails(ORT_NOT_IMPLEMENTED, "_CUDA", [&] { options.AppendExecutionProvider_CUDA({}); }));
  CHECK(fails(ORT_NOT_IMPLEMENTED, "QNN", [&] { options.AppendExecutionProvider("QNN"); }));
  CHECK(fails(ORT_INVALID_ARGUMENT, "argument 1", [] {
    Ort::ThrowOnError(Ort::GetApi().CreateSessionOptions(nullptr));
  }));
  auto *session = reinterpret_cast<OrtSession *>(&options);
  CHECK(!Ort::Status(Ort::GetApi().CreateSession(*env, "absent.onnx", options, &session)).IsOK() && !session);

  options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  Classifier classifier(options);
  CHECK(logged.find("allow_spinning` has no effect") != std::string::npos);
  CHECK(fails(ORT_INVALID_ARGUMENT, "its buffer has 4", [&] {
    Ort::Value::CreateTensor(classifier.host, image.data, 4, classifier.shape.data(), 4,
                             ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  }));
  classifier.names[0] = "wrong";
  CHECK(fails(ORT_INVALID_ARGUMENT, "no input `wrong`", [&] { classifier.check(); }));
  options.AddConfigEntry("pumice.mem_limit", "4KiB");
  CHECK(fails(ORT_FAIL, "limit", [&] { Classifier{options}; }));
}

static void the_cpu_provider_checks_its_keys_and_follows_them() {
  Ort::SessionOptions options;
  auto append = [&](const char *key, const char *value) {
    options.AppendExecutionProvider("CPU", {{key, value}});
  };
  CHECK(fails(ORT_INVALID_ARGUMENT, "the nearest is `mem_limit`", [&] { append("mem_limt", "1"); }));
  CHECK(fails(ORT_INVALID_ARGUMENT, "not `lots`", [&] { append("mem_limit", "lots"); }));
  CHECK(fails(ORT_INVALID_ARGUMENT, "its own `device`", [&] { append("device", "rocm:1"); }));
  append("mem_limit", "1GiB");
  append("mem_limit", "2GiB");
  CHECK(Classifier(options).statistic("Cpu", "Limit") == std::to_string(1 << 30));
}

static void sessions_that_differ_in_precision_share_the_environments_arena() {
  auto open = [](const char *shares, const char *half) {
    Ort::SessionOptions options;
    options.AddConfigEntry("session.use_env_allocators", shares);
    options.AppendExecutionProvider("CPU", {{"mem_limit", "1GiB"}});
    if (half) options.AddConfigEntry("pumice.bf16_enable", half);
    return Ort::Session(*env, model_path.c_str(), options);
  };
  auto in_use = [](const Ort::Session &session) {
    Ort::MemoryInfo info("Cpu", OrtArenaAllocator, 0, OrtMemTypeDefault);
    return std::stoull(Ort::Allocator(session, info).GetStats().GetValue("InUse"));
  };
  Classifier classifier;
  auto first_score = [&](Ort::Session &session) {
    auto outputs = session.Run({}, &classifier.names[0], &classifier.input, 1, &classifier.names[1], 1);
    return outputs.at(0).GetTensorData<float>()[0];
  };
  Ort::Session half = open("1", "1"), apart = open("0", nullptr);
  size_t alone = in_use(half);
  Ort::Session plain = open("1", nullptr);
  CHECK(in_use(half) == alone + in_use(apart) && in_use(plain) == in_use(half));
  CHECK(first_score(plain) == first_score(apart) && first_score(plain) != first_score(half));
}

static void a_tensor_gives_its_memory_to_its_deleter() {
  Classifier classifier;
  Ort::AllocatorWithDefaultOptions allocator;
  void *pixels = memcpy(allocator.Alloc(image.size), image.data, image.size);
  auto adopt = [&](size_t size) {
    return Ort::Value::CreateTensor(allocator, pixels, size, classifier.shape.data(), 4,
                                    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  };
  CHECK(fails(ORT_INVALID_ARGUMENT, "its buffer has 4", [&] { adopt(4); }));
  classifier.input = adopt(image.size);
  classifier.check();
}

static void strings_go_in_and_a_sequence_of_maps_comes_out() {
  Ort::Session session(*env, "tests/cases/text-classifier/model.onnx", Ort::SessionOptions());
  CHECK(session.GetOutputTypeInfo(1).GetSequenceTypeInfo().GetSequenceElementType().GetONNXType() == ONNX_TYPE_MAP);
  Ort::AllocatorWithDefaultOptions allocator;
  const char *reports[] = {"The FAN is very loud", "door left open"}, *input = "report";
  const char *names[] = {"output_label", "output_probability"};
  const int64_t shape[] = {2, 1};
  auto value = Ort::Value::CreateTensor(allocator, shape, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  value.FillStringTensor(reports, 2);
  auto outputs = session.Run({}, &input, &value, 1, names, 2);
  CHECK(outputs[0].GetStringTensorElement(0) == "noise" && outputs[0].GetStringTensorElement(1) == "access");
  CHECK(outputs[1].GetCount() == 2);
  Ort::Value map = outputs[1].GetValue(0, allocator);
  Ort::Value classes = map.GetValue(0, allocator), scores = map.GetValue(1, allocator);
  const float *first = scores.GetTensorData<float>();
  size_t count = scores.GetTensorTypeAndShapeInfo().GetElementCount();
  CHECK(classes.GetStringTensorElement(std::max_element(first, first + count) - first) == "noise");
}

static void a_model_in_memory_is_told_where_its_data_is() {
  const char *folder = "tests/cases/unaligned-external-data";
  std::string bytes = text_of(path_in(folder, "model.onnx"));
  Ort::SessionOptions options;
  CHECK(fails(ORT_FAIL, "", [&] { Ort::Session(*env, bytes.data(), bytes.size(), options); }));
  options.AddConfigEntry("session.model_external_initializers_file_folder_path", folder);
  CHECK(Ort::Session(*env, bytes.data(), bytes.size(), options).GetOutputCount() > 0);
}

static void a_profile_has_the_runs_and_their_nodes() {
  Ort::SessionOptions options;
  options.EnableProfiling((std::filesystem::temp_directory_path() / "profile").c_str());
  Classifier classifier(options);
  classifier.check();
  auto path = classifier.session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions());
  std::string trace = text_of(path.get());
  CHECK(std::filesystem::remove(path.get()));
  CHECK(trace.find("model_run") != trace.npos && trace.find("\"Conv\"") != trace.npos);
}

static void a_registered_arena_limits_the_sessions_that_share_it() {
  auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  env->CreateAndRegisterAllocator(host, Ort::ArenaCfg(3 << 28, -1, -1, -1));
  Ort::SessionOptions options;
  options.AddConfigEntry("session.use_env_allocators", "1");
  CHECK(Classifier(options).statistic("Cpu", "Limit") == std::to_string(3 << 28));
  CHECK(Classifier().statistic("Cpu", "Limit") == "-1");
  env->UnregisterAllocator(host);
}

static void the_first_device_is_the_best() {
  std::vector<Ort::ConstEpDevice> devices = env->GetEpDevices();
  CHECK(devices.back().Device().Type() == OrtHardwareDeviceType_CPU);
  CHECK(devices.front().EpName() == Ort::GetAvailableProviders().front());
  Ort::SessionOptions options;
  options.AppendExecutionProvider_V2(*env, {devices.front()}, Ort::KeyValuePairs());
  Classifier classifier(options);
  classifier.check();
  CHECK(classifier.statistic(devices.size() > 1 ? "Hip" : "Cpu", "InUse") != "0");
}

// onnxruntime-node does each of these.
static void what_bindings_do_as_a_habit_is_accepted() {
  Ort::MemoryInfo unused("WebGPU_Buf", OrtDeviceAllocator, 0, OrtMemTypeDefault);
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(-1).AppendExecutionProvider("CPU", {{"use_arena", "1"}});
  Classifier(options).check();
}

static void each_form_of_provider_takes_the_gpu_and_its_limit() {
  const size_t limit = 64 << 20;
  Ort::SessionOptions forms[5];
  OrtROCMProviderOptions rocm;
  rocm.gpu_mem_limit = limit;
  forms[0].AppendExecutionProvider_ROCM(rocm);
  Ort::ArenaCfg arena(limit, 1, -1, -1);
  rocm.gpu_mem_limit = 1;
  rocm.default_memory_arena_cfg = arena;
  forms[1].AppendExecutionProvider_ROCM(rocm);
  OrtMIGraphXProviderOptions migraphx{};
  migraphx.migraphx_mem_limit = limit;
  forms[2].AppendExecutionProvider_MIGraphX(migraphx);
  forms[3].AppendExecutionProvider("MIGraphX", {{"migraphx_mem_limit", "64MiB"}});
  Ort::ThrowOnError(OrtSessionOptionsAppendExecutionProvider_MIGraphX(forms[4], 0));
  forms[4].AppendExecutionProvider_ROCM(rocm);
  for (const auto &form : forms) {
    Classifier classifier(form);
    classifier.check();
    CHECK(classifier.statistic("Hip", "Limit") == std::to_string(limit));
  }
  rocm.device_id = 7;
  CHECK(fails(ORT_EP_FAIL, "7", [&] { forms[0].AppendExecutionProvider_ROCM(rocm); }));
  CHECK(fails(ORT_INVALID_ARGUMENT, "no GPU", [] { Classifier().statistic("Hip", "Limit"); }));
}

// Each old struct is followed by bytes that no field could hold.
static void structs_are_read_as_the_version_asked_for_had_them() {
  struct {
    int device_id, exhaustive;
    size_t limit;
    int strategy, default_stream, has_stream;
    void *stream, *arena;
    int tunable, tuning, duration, beyond;
  } rocm = {0, 0, 4096, 1, 1, 0, nullptr, nullptr, 1, 0, 250, 77};
  auto *as_rocm = reinterpret_cast<OrtROCMProviderOptions *>(&rocm);
  Ort::AllocatorWithDefaultOptions allocator;
  char *text;
  Ort::ThrowOnError(OrtGetApiBase()->GetApi(17)->GetROCMProviderOptionsAsString(as_rocm, allocator, &text));
  CHECK(text == std::string("mem_limit=4096;arena_extend_strategy=1;tunable_op_enable=true;"
                            "tunable_op_max_tuning_duration_ms=250"));
  allocator.Free(text);

  // The size of the struct at each version: all of it is zeros, which ask for nothing.
  for (auto [version, size] : {std::pair{17, 24}, {18, 24}, {19, 56}, {22, 64}, {23, 88}}) {
    alignas(8) char bytes[128];
    memset(bytes, 0x77, sizeof bytes);
    memset(bytes, 0, size);
    Ort::SessionOptions options;
    Ort::ThrowOnError(OrtGetApiBase()->GetApi(version)->SessionOptionsAppendExecutionProvider_MIGraphX(
        options, reinterpret_cast<OrtMIGraphXProviderOptions *>(bytes)));
    CHECK(Classifier(options).statistic("Hip", "Limit") == "-1");
  }
  CHECK(fails(ORT_NOT_IMPLEMENTED, "before API version 17", [&] {
    Ort::SessionOptions options;
    Ort::ThrowOnError(OrtGetApiBase()->GetApi(16)->SessionOptionsAppendExecutionProvider_ROCM(options, as_rocm));
  }));
}

int main(int argc, char **argv) {
  CHECK(argc >= 2);
  model_path = path_in(argv[1], "model.onnx");
  image = read_elements(argv[1], "test_data_set_0/input_0.pb");
  answer = read_elements(argv[1], "test_data_set_0/output_0.pb");
  auto log = [](void *, OrtLoggingLevel, const char *, const char *, const char *, const char *line) {
    logged += line;
  };
  Ort::Env environment(ORT_LOGGING_LEVEL_WARNING, "client", log, nullptr);
  env = &environment;
  CHECK(Ort::GetBuildInfoString().find("pumice") != std::string::npos);
  TEST(a_model_runs_and_describes_itself);
  TEST(outputs_go_where_they_are_bound);
  TEST(a_cache_that_is_bound_as_past_and_present_is_updated_in_place);
  TEST(a_run_can_be_left_to_finish_or_be_terminated);
  TEST(a_load_can_be_cancelled);
  TEST(what_is_wrong_or_missing_is_named);
  TEST(the_cpu_provider_checks_its_keys_and_follows_them);
  TEST(sessions_that_differ_in_precision_share_the_environments_arena);
  TEST(a_tensor_gives_its_memory_to_its_deleter);
  TEST(strings_go_in_and_a_sequence_of_maps_comes_out);
  TEST(a_model_in_memory_is_told_where_its_data_is);
  TEST(a_profile_has_the_runs_and_their_nodes);
  TEST(a_registered_arena_limits_the_sessions_that_share_it);
  TEST(the_first_device_is_the_best);
  TEST(what_bindings_do_as_a_habit_is_accepted);
  if (argc > 2) {
    TEST(each_form_of_provider_takes_the_gpu_and_its_limit);
    TEST(structs_are_read_as_the_version_asked_for_had_them);
  }
  free(image.data);
  free(answer.data);
}
