// Frames through pumice.hpp: an imported buffer must give what its copy does, and must not be copied.
//
// Usage: frames MODEL DEVICE memfd|udmabuf

#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <pumice.hpp>
#include <random>

#include "check.h"

enum : uint32_t { WIDTH = 90, HEIGHT = 50, PITCH = 384, OFFSET = 1000, BYTES = 1 << 16 };

struct Format {
  const char *fourcc, *option;
  // The shape of all its rows as a tensor, with their padding.
  std::vector<size_t> shape;
};

static int share(int memfd, const std::string &kind) {
  if (kind == "memfd") return dup(memfd);
  int factory = open("/dev/udmabuf", O_RDWR);
  udmabuf_create request{uint32_t(memfd), UDMABUF_FLAGS_CLOEXEC, 0, BYTES};
  int fd = ioctl(factory, UDMABUF_CREATE, &request);
  CHECK(fd >= 0 && close(factory) == 0);
  return fd;
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  int memfd = memfd_create("frame", MFD_ALLOW_SEALING);
  CHECK(ftruncate(memfd, BYTES) == 0 && fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
  auto print = [](void *, pumice_log_level, const char *line) { fprintf(stderr, "%s\n", line); };
  pumice_set_log_callback(print, nullptr, PUMICE_LOG_WARNING);
  pumice::Runtime runtime(pumice::Options{{"device", argv[2]}});
  std::mt19937 random;

  for (const auto &[fourcc, option, shape] : {Format{"NV12", "nv12_bt709", {HEIGHT * 3 / 2, PITCH}},
                                              Format{"YUYV", "yuyv_bt601", {HEIGHT, PITCH / 2, 2}},
                                              Format{"BGR3", "bgr", {HEIGHT, PITCH / 3, 3}}}) {
    pumice::Model model(runtime.with_options({{"frame_format", option}, {"frame_letterbox", "114"}}), argv[1]);
    pumice::Context context(model);
    context.set_urgent(true);

    int fd = share(memfd, argv[3]);
    pumice_dma_buf dma_buf{0, WIDTH, HEIGHT, shape.size() == 2 ? 2u : 1u,
                           {{fd, OFFSET, PITCH}, {fd, OFFSET + HEIGHT * PITCH, PITCH}}, 0};
    memcpy(&dma_buf.fourcc, fourcc, 4);
    pumice::Frame frame(model, dma_buf);
    CHECK(!frame.is_copied());
    pumice_frame *refused = nullptr;
    dma_buf.modifier = 0x0200000000000901;
    FAILS(pumice_frame_import(model.get(), &dma_buf, &refused), PUMICE_UNSUPPORTED, "AMD's GFX9 tiling");
    CHECK(close(fd) == 0);

    // Enough turns for a GPU to record the run and to replay it.
    for (int32_t turn = 0; turn < 4; turn++) {
      std::vector<uint8_t> bytes(shape[0] * PITCH);
      for (uint8_t &byte : bytes) byte = uint8_t(random());
      CHECK(pwrite(memfd, bytes.data(), bytes.size(), OFFSET) == ssize_t(bytes.size()));
      const pumice::Crop crop = {3 * turn, turn, int32_t(WIDTH) - 9 * turn, int32_t(HEIGHT) - turn};
      context.run(turn ? frame.begin(crop) : frame.begin());
      frame.end();
      std::vector<float> found = context.read<float>(0), expected(found.size());
      pumice_tensor output = pumice::output(nullptr, expected);
      model.run({pumice::input(nullptr, shape, bytes), pumice::input(nullptr, {4}, crop)}, output);
      CHECK(found == expected);
    }
    printf("ok  %s in a %s on %s\n", fourcc, argv[3], runtime.device());
  }
}
