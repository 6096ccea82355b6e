#pragma once

#include <filesystem>
#include <string>

#include "worker/base/flags.h"
#include "worker/data/data_set.h"

namespace dslaunch::worker {

class Job;

/// Where a worker gets CIFAR-10 from, besides --data.
struct Cifar10Source {
  bool download = false;
  bool demo = false;
  std::string mirror;
  std::string sha256;

  void AddTo(Flags& flags);

  /// Call it after parsing. Throws UsageError.
  void Validate(const std::filesystem::path& data);
};

inline constexpr const char* kHowToGetCifar10 =
    "For the real CIFAR-10, add --download (170 MB, once) or --data DIR.";

/// Loads the set at `data`, else the cached one, else the demo set, and says which.
///
/// Every rank calls it. One rank a node downloads or unpacks while the others wait, however long it
/// takes. It fails on all ranks if it fails on one, or if they end up with different data.
[[nodiscard]] DataSet LoadCifar10(Job& job, const std::filesystem::path& data,
                                  const Cifar10Source& source);

}  // namespace dslaunch::worker
