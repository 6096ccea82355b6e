#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace dslaunch {

/// Where a WriteQueue's bytes end up. It is used on the queue's thread, and may block.
class Sink {
 public:
  struct Result {
    std::size_t taken = 0;  ///< Written or given up on; the rest is offered again.
    int error = 0;
  };

  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  virtual Result Write(const std::string& target, std::string_view bytes) = 0;

  /// A pipe or socket whose reader's leaving counts as EPIPE even with nothing to write, or -1.
  [[nodiscard]] virtual int Watched() const { return -1; }
};

}  // namespace dslaunch
