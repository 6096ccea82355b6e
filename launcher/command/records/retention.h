#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

namespace dslaunch {

/// How much is kept of jobs that are over.
struct Retention {
  /// Detached and foreground jobs count apart, so that a loop of quick runs evicts nobody's logs.
  std::size_t jobs_of_each_kind = 100;
  std::uintmax_t bytes = std::uintmax_t{1} << 30U;
};

/// Removes those that ended longest ago. A job that may be running is never touched, and what
/// cannot be removed is left.
void PruneJobs(const std::filesystem::path& root, const Retention& retention = {});

/// The same, once there are enough to be worth reading every record.
void PruneJobsIfMany(const std::filesystem::path& root, const Retention& retention = {});

}  // namespace dslaunch
