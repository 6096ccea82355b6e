#pragma once

#include <cstdint>
#include <span>

#include "launcher/base/fd.h"
#include "launcher/model/council/council.h"

namespace dslaunch {

/// What Raft would keep on a disk. It is a file in memory, with no name, that a deputy holds open:
/// it outlives a killed process, and the secrets in it reach no disk and no other user.
class Archive {
 public:
  Archive() : file_(MakeMemoryFile()) {}
  /// One that an earlier process has written.
  explicit Archive(UniqueFd file);

  [[nodiscard]] int Descriptor() const { return file_.Get(); }

  // These throw std::runtime_error.
  [[nodiscard]] Council::Memory Read() const;
  /// All or nothing, whenever the process is killed.
  void Add(const internal::CouncilState& state, std::span<const internal::Entry> entries,
           bool is_whole);

 private:
  /// At the start of the file, and written last.
  struct Extent {
    std::int64_t begin = sizeof(Extent);
    std::int64_t end = sizeof(Extent);
  };

  UniqueFd file_;
  Extent extent_;
};

}  // namespace dslaunch
