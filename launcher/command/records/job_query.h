#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "launcher/command/records/job_view.h"
#include "launcher/command/records/known_job.h"

namespace dslaunch {

// How long a launcher may take to answer. It gives up on silent nodes sooner.
inline constexpr Duration kStatusPatience = std::chrono::seconds(15);
inline constexpr Duration kStacksPatience = std::chrono::minutes(2);

/// The folder of the job that a user means. `last` is the latest to start. A name is the job of
/// that name which runs, or else the latest. Anything else is a part of an id. Throws UsageError.
[[nodiscard]] std::filesystem::path FindJob(const std::filesystem::path& root,
                                            std::string_view word);

enum class Detail : std::uint8_t {
  kOutline,  ///< Without ranks.
  kRanks,    ///< With them, and with the chronicle.
};

/// Asks its launcher, if it has one.
[[nodiscard]] JobView ViewOf(KnownJob job, Detail detail, Duration patience = kStatusPatience);

}  // namespace dslaunch
