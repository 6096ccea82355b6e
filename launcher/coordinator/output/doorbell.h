#pragma once

#include "launcher/base/fd.h"

namespace dslaunch {

/// An eventfd, with which one thread wakes another.
class Doorbell {
 public:
  Doorbell();

  void Ring() const;
  void Clear() const;
  [[nodiscard]] int Get() const { return fd_.Get(); }

 private:
  UniqueFd fd_;
};

}  // namespace dslaunch
