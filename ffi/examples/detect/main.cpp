// Runs a detector on a camera or a video, within a memory limit, and prints a line for each box:
// the frame's number, the class, the score, and the left, top, right and bottom in the frame's pixels.
//
//   c++ -std=c++17 -O2 main.cpp $(pkg-config --cflags --libs pumice) -o detect
//   ./detect model.onnx /dev/video0
//   ffmpeg -i video.mp4 -pix_fmt yuv420p -f yuv4mpegpipe - | ./detect model.onnx /dev/stdin
//
// The model has the outputs `boxes`, `scores` and `classes`, or just one with a row of six for each
// box: its corners, score and class. Further arguments are Pumice's options, `frames=N`, and
// `threshold=SCORE`.

#include <charconv>
#include <cstdio>

#include "camera.hpp"
#include "video.hpp"

struct Detection {
  std::array<float, 4> corners;
  float score;
  long kind;
};

static std::vector<Detection> detections(const pumice::Model &model, pumice::Context &context) {
  std::vector<Detection> all;
  if (model.outputs().size() == 1) {
    pumice_tensor output = context.describe(0);
    if (output.rank == 0 || output.shape[output.rank - 1] != 6) {
      throw std::runtime_error("the model's output has no rows of six; export it with its suppression");
    }
    std::vector<float> rows = context.read<float>(0);
    for (const float *row = rows.data(); row != rows.data() + rows.size(); row += 6) {
      all.push_back({{row[0], row[1], row[2], row[3]}, row[4], long(row[5])});
    }
    return all;
  }
  auto boxes = context.read<float>(model.output_index("boxes"));
  auto scores = context.read<float>(model.output_index("scores"));
  auto classes = context.read<int64_t>(model.output_index("classes"));
  for (size_t at = 0; at < scores.size(); at++) {
    auto side = [&](size_t which) { return boxes.at(4 * at + which); };
    all.push_back({{side(0), side(1), side(2), side(3)}, scores[at], long(classes.at(at))});
  }
  return all;
}

static std::unique_ptr<Source> open_source(const std::string &path) {
  if (path.rfind("/dev/video", 0) == 0 || path.rfind("/dev/v4l/", 0) == 0) return std::make_unique<Camera>(path);
  return std::make_unique<Video>(path);
}

template <class Number>
static Number number(const std::string &key, const std::string &text) {
  Number value{};
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end) throw std::runtime_error(key + " needs a number, not `" + text + "`");
  return value;
}

int main(int argc, char **argv) try {
  if (argc < 3) {
    std::fputs("usage: detect MODEL /dev/videoN|VIDEO.y4m [frames=N] [threshold=SCORE] [KEY=VALUE]...\n", stderr);
    return 2;
  }
  auto print = [](void *, pumice_log_level, const char *line) { std::fprintf(stderr, "detect: %s\n", line); };
  pumice_set_log_callback(print, nullptr, PUMICE_LOG_WARNING);

  std::unique_ptr<Source> source = open_source(argv[2]);
  pumice::Options options{{"mem_limit", "256MiB"}, {"frame_format", source->format}, {"frame_letterbox", "114"}};
  size_t most = SIZE_MAX, frames = 0;
  float threshold = 0.25f;
  for (const std::string &setting : std::vector<std::string>(argv + 3, argv + argc)) {
    size_t equals = setting.find('=');
    std::string key = setting.substr(0, equals), value = setting.substr(equals + 1);
    if (key == "frames") most = number<size_t>(key, value);
    else if (key == "threshold") threshold = number<float>(key, value);
    else options.set(key, value);
  }
  pumice::Runtime runtime(options);
  pumice::Model model(runtime, argv[1]);
  pumice::Context context(model);

  for (; frames < most && source->next(model, [&](pumice::Inputs frame) { context.run(frame); }); frames++) {
    for (auto &[corners, score, kind] : detections(model, context)) {
      if (score < threshold) continue;
      model.map_to_frame({0, 0, source->width, source->height}, corners);
      std::printf("%zu %ld %.3f %.1f %.1f %.1f %.1f\n", frames, kind, score, corners[0], corners[1], corners[2],
                  corners[3]);
    }
    std::fflush(stdout);
  }
  pumice_memory_use use = runtime.memory_use();
  std::fprintf(stderr, "detect: %zu frames of %dx%d %s on %s, in at most %zu of %zu bytes\n", frames, source->width,
               source->height, source->format.c_str(), runtime.device(), use.peak, use.limit);
} catch (const std::exception &error) {
  std::fprintf(stderr, "detect: %s\n", error.what());
  return 1;
}
