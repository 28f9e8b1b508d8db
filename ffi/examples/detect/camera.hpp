// A V4L2 camera, whose buffers the model reads where they are.

#pragma once

#include <fcntl.h>
#include <linux/videodev2.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <system_error>

#include "source.hpp"

class Descriptor {
 public:
  Descriptor(int fd, const std::string &what) : fd(fd) {
    if (fd < 0) throw std::system_error(errno, std::generic_category(), what);
  }
  Descriptor(const Descriptor &) = delete;
  ~Descriptor() { close(fd); }

  const int fd;
};

class Camera : public Source {
 public:
  // Keeps the size that the camera has, and its format if the model can read that.
  explicit Camera(const std::string &path) : device_(open(path.c_str(), O_RDWR | O_CLOEXEC), path) {
    v4l2_format setting{};
    setting.type = type;
    ask(VIDIOC_G_FMT, &setting, "read the camera's format");
    for (uint32_t fourcc : readable) {
      if (std::count(readable.begin(), readable.end(), setting.fmt.pix.pixelformat)) break;
      setting.fmt.pix.pixelformat = fourcc;
      ask(VIDIOC_S_FMT, &setting, "set the camera's format");
    }
    pixels_ = setting.fmt.pix;
    if (!std::count(readable.begin(), readable.end(), pixels_.pixelformat)) {
      throw std::runtime_error(path + " gives none of YUYV, UYVY and NV12");
    }
    width = int32_t(pixels_.width), height = int32_t(pixels_.height);

    uint32_t encoding = pixels_.ycbcr_enc, range = pixels_.quantization;
    if (encoding == V4L2_YCBCR_ENC_DEFAULT) encoding = V4L2_MAP_YCBCR_ENC_DEFAULT(pixels_.colorspace);
    if (range == V4L2_QUANTIZATION_DEFAULT) {
      range = V4L2_MAP_QUANTIZATION_DEFAULT(false, pixels_.colorspace, encoding);
    }
    set_format(is_nv12(), encoding == V4L2_YCBCR_ENC_709, range == V4L2_QUANTIZATION_FULL_RANGE);
  }

  bool next(const pumice::Model &model, const Look &look) override {
    if (frames_.empty()) start(model);
    v4l2_buffer buffer = numbered(0);
    for (;;) {
      ask(VIDIOC_DQBUF, &buffer, "take a frame");
      if (!(buffer.flags & V4L2_BUF_FLAG_ERROR)) break;
      ask(VIDIOC_QBUF, &buffer, "give a buffer back");
    }
    pumice::Frame &frame = frames_.at(buffer.index);
    look(frame.begin());
    frame.end();
    ask(VIDIOC_QBUF, &buffer, "give a buffer back");
    return true;
  }

 private:
  static constexpr uint32_t type = V4L2_BUF_TYPE_VIDEO_CAPTURE;
  static constexpr std::array<uint32_t, 3> readable = {V4L2_PIX_FMT_YUYV, V4L2_PIX_FMT_UYVY,
                                                       V4L2_PIX_FMT_NV12};

  // Each buffer is imported once.
  void start(const pumice::Model &model) {
    v4l2_requestbuffers request{};
    request.count = 3, request.type = type, request.memory = V4L2_MEMORY_MMAP;
    ask(VIDIOC_REQBUFS, &request, "make the camera's buffers");
    for (uint32_t index = 0; index < request.count; index++) {
      v4l2_exportbuffer exported{};
      exported.type = type, exported.index = index, exported.flags = O_RDWR | O_CLOEXEC;
      ask(VIDIOC_EXPBUF, &exported, "export a buffer");
      Descriptor buffer(exported.fd, "the exported buffer");

      pumice_dma_buf dma_buf{};
      dma_buf.fourcc = pixels_.pixelformat;
      dma_buf.width = pixels_.width, dma_buf.height = pixels_.height;
      dma_buf.plane_count = is_nv12() ? 2 : 1;
      for (uint32_t plane = 0, pitch = pixels_.bytesperline; plane < dma_buf.plane_count; plane++) {
        dma_buf.planes[plane] = {buffer.fd, plane * pitch * pixels_.height, pitch};
      }
      frames_.emplace_back(model, dma_buf);

      v4l2_buffer empty = numbered(index);
      ask(VIDIOC_QBUF, &empty, "queue a buffer");
    }
    int stream = type;
    ask(VIDIOC_STREAMON, &stream, "start the camera");
  }

  static v4l2_buffer numbered(uint32_t index) {
    v4l2_buffer buffer{};
    buffer.index = index, buffer.type = type, buffer.memory = V4L2_MEMORY_MMAP;
    return buffer;
  }

  bool is_nv12() const { return pixels_.pixelformat == V4L2_PIX_FMT_NV12; }

  void ask(unsigned long request, void *argument, const char *what) const {
    while (ioctl(device_.fd, request, argument) != 0) {
      if (errno != EINTR) throw std::system_error(errno, std::generic_category(), std::string("cannot ") + what);
    }
  }

  Descriptor device_;
  v4l2_pix_format pixels_{};
  std::vector<pumice::Frame> frames_;
};
