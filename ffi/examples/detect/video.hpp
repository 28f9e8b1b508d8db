// A video in the format YUV4MPEG2, to which FFmpeg converts any other.

#pragma once

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "source.hpp"

class Video : public Source {
 public:
  explicit Video(const std::string &path) : path_(path), file_(path, std::ios::binary) {
    if (!file_) fail("cannot be opened");
    std::istringstream header(line());
    std::string word, sampling = "420";
    if (!(header >> word) || word != "YUV4MPEG2") fail("is not a .y4m video, which `ffmpeg -f yuv4mpegpipe` writes");
    bool is_full_range = false;
    while (header >> word) {
      if (word[0] == 'W') width = side(word);
      if (word[0] == 'H') height = side(word);
      if (word[0] == 'C') sampling = word.substr(1);
      is_full_range |= word == "XCOLORRANGE=FULL";
    }
    if (!width || !height) fail("does not give its size");
    for (const char *name : {"420", "420jpeg", "420mpeg2", "420paldv"}) is_nv12_ |= sampling == name;
    if (!is_nv12_ && sampling != "422") fail("is not in yuv420p or yuv422p");
    // The format does not name its matrix, so this guesses as video players do.
    set_format(is_nv12_, height > 576, is_full_range);

    // Pixels share their chroma in pairs, so an odd side is padded.
    columns_ = size_t(width + width % 2), rows_ = size_t(height + height % 2);
    frame_.resize(is_nv12_ ? rows_ * columns_ * 3 / 2 : rows_ * columns_ * 2);
  }

  bool next(const pumice::Model &, const Look &look) override {
    if (file_.peek() == EOF) return false;
    if (line().rfind("FRAME", 0) != 0) fail("has a damaged frame");
    // The file has three planes, which are woven into the form that a camera gives.
    size_t step = is_nv12_ ? 1 : 2, chroma_rows = is_nv12_ ? rows_ / 2 : size_t(height);
    size_t cb = is_nv12_ ? rows_ * columns_ : 1;
    read_plane(size_t(height), size_t(width), 0, step, step * columns_);
    for (size_t first : {cb, cb + step}) read_plane(chroma_rows, columns_ / 2, first, 2 * step, step * columns_);

    const pumice::Crop whole = {0, 0, width, height};
    look({is_nv12_ ? pumice::input(nullptr, {rows_ * 3 / 2, columns_}, frame_)
                   : pumice::input(nullptr, {rows_, columns_, 2}, frame_),
          pumice::input(nullptr, {4}, whole)});
    return true;
  }

 private:
  void read_plane(size_t rows, size_t columns, size_t first, size_t step, size_t pitch) {
    std::vector<char> samples(columns);
    for (size_t row = 0; row < rows; row++) {
      if (!file_.read(samples.data(), std::streamsize(columns))) fail("is cut short");
      for (size_t at = 0; at < columns; at++) frame_[first + row * pitch + at * step] = uint8_t(samples[at]);
    }
  }

  std::string line() {
    char text[256] = "";
    file_.getline(text, sizeof text);
    return text;
  }

  int32_t side(const std::string &word) const {
    long pixels = std::strtol(word.c_str() + 1, nullptr, 10);
    if (pixels < 1 || pixels > 16384) fail("has a side that is not from 1 to 16384");
    return int32_t(pixels);
  }

  [[noreturn]] void fail(const char *why) const { throw std::runtime_error(path_ + " " + why); }

  std::string path_;
  std::ifstream file_;
  bool is_nv12_ = false;
  size_t rows_ = 0, columns_ = 0;
  std::vector<uint8_t> frame_;
};
