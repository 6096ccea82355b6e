#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>

#include "launcher/base/fd.h"
#include "launcher/output/write_queue.h"

namespace dslaunch {

/// Appends to the file that each target names, making it and its folder if need be. Only some
/// are open at a time. What cannot be written is dropped, and the gap marked if the file recovers.
class FileSink final : public Sink {
 public:
  FileSink();

  Result Write(const std::string& path, std::string_view bytes) override;

 private:
  /// -1 with errno set if it cannot be opened.
  int Open(const std::string& path);

  std::size_t max_open_;
  std::unordered_map<std::string, UniqueFd> open_;
  std::unordered_map<std::string, std::uint64_t> lost_bytes_;
};

}  // namespace dslaunch
