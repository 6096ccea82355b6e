#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <filesystem>

#include "worker/base/system.h"

namespace dslaunch::worker {

/// Moves a file out of the way, to FILE.1 or the next free number, which it returns. Returns an
/// empty path if there is no such file.
inline std::filesystem::path KeepEarlier(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file)) return {};
  std::filesystem::path kept = file;
  for (int n = 1; std::filesystem::exists(kept); ++n) kept = fmt::format("{}.{}", file.string(), n);
  if (std::rename(file.c_str(), kept.c_str()) != 0) ThrowFileError("rename", file);
  return kept;
}

}  // namespace dslaunch::worker
