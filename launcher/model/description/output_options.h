#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "launcher/base/types.h"

namespace dslaunch {

/// torchrun's --redirects and --tee: bit 1 is stdout and bit 2 is stderr.
struct StreamChoice {
  unsigned all_ranks = 0;
  std::map<std::uint32_t, unsigned> by_local_rank;
};

/// Where log files go under OutputOptions::log_dir.
enum class LogLayout : std::uint8_t {
  kNative,     ///< JOB/attempt-1/rank-5.stdout.log
  kTorchrun,   ///< RUN_ID_SUFFIX/attempt_0/LOCAL_RANK/stdout.log
  kDeepSpeed,  ///< TIME_rank5.log, for --enable_each_rank_log; nothing goes to the console.
};

enum class LogLevel : std::uint8_t { kDebug, kInfo, kWarning, kError };

struct OutputOptions {
  /// --show-ranks, as inclusive ranges. Unset shows all.
  std::optional<std::vector<std::pair<Rank, Rank>>> shown_ranks;
  /// --local-ranks-filter. Unset shows all.
  std::optional<std::vector<std::uint32_t>> shown_local_ranks;
  bool tag = true;
  bool dedup = false;
  bool timestamps = false;
  bool json = false;
  LogLevel level = LogLevel::kInfo;  ///< Of the launcher's own words. --quiet is kError.

  std::filesystem::path log_dir;           ///< Empty for no files.
  std::filesystem::path inherited_folder;  ///< The job's, if an earlier coordinator has made it.
  LogLayout layout = LogLayout::kNative;
  StreamChoice redirects;  ///< To files only.
  StreamChoice tee;        ///< To files and the console.
  /// Lines that hold one of these are copied to filtered_stdout.log and filtered_stderr.log.
  std::vector<std::string> stdout_filters;
  std::vector<std::string> stderr_filters;

  std::filesystem::path report_file;  ///< Empty for none.
  std::filesystem::path junit_file;   ///< Empty for none.
};

}  // namespace dslaunch
