// Where frames come from.

#pragma once

#include <functional>
#include <pumice.hpp>

struct Source {
  using Look = std::function<void(pumice::Inputs)>;

  virtual ~Source() = default;
  // Has `look` run `model` on the next frame. False if there is none.
  virtual bool next(const pumice::Model &model, const Look &look) = 0;

  // The model's option "frame_format".
  std::string format;
  int32_t width = 0, height = 0;

 protected:
  void set_format(bool is_nv12, bool is_bt709, bool is_full_range) {
    format = is_nv12 ? "nv12" : "yuyv";
    format += is_bt709 ? "_bt709" : "_bt601";
    if (is_full_range) format += "_full";
  }
};
