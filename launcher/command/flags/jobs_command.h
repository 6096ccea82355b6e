#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "launcher/base/types.h"

namespace dslaunch {

/// A subcommand about jobs that were started earlier.
struct JobsCommand {
  enum class Verb : std::uint8_t {
    kPs,
    kStatus,
    kLogs,
    kWait,
    kStop,
    kStacks,
    kAttach,
    kTop,
    kReport
  };

  Verb verb = Verb::kPs;
  std::string job;  ///< A name, "last", or a part of an id. Empty for ps.
  bool json = false;
  bool all = false;
  bool once = false;
  bool follow = false;
  bool timestamps = false;
  bool no_tag = false;
  std::optional<std::uint32_t> tail;                        ///< Lines.
  std::optional<std::vector<std::pair<Rank, Rank>>> ranks;  ///< Inclusive; one rank for attach.
  std::optional<Attempt> attempt;
  std::optional<std::chrono::system_clock::time_point> since;
  std::optional<std::string> grep;  ///< A valid pattern of RE2's.
  std::optional<Duration> timeout;
  std::filesystem::path html_file;
};

[[nodiscard]] std::optional<JobsCommand::Verb> FindJobsVerb(std::string_view word);

/// `words` come after the verb, and flags may stand on either side of JOB. Nothing, if they ask
/// for help. Throws UsageError.
[[nodiscard]] std::optional<JobsCommand> ParseJobsCommand(std::string_view verb,
                                                          std::span<const std::string> words);

}  // namespace dslaunch
