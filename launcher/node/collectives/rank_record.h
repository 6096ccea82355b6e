#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "dslaunch/v1/survey.pb.h"
#include "launcher/base/types.h"
#include "launcher/node/collectives/plain_data.h"

namespace dslaunch {

/// What was had from one rank. Any may be none.
struct RankDumps {
  PlainData gloo;
  PlainData nccl;
  PlainData live_groups;
  bool has_failed = false;
  bool gloo_has_failed = false;  ///< In its last collective, which a dump does not show.
};

/// Whether a failed rank's last lines are those of an error in a Gloo collective.
[[nodiscard]] bool TellOfAFailedGlooCollective(std::span<const std::string> last_lines);

/// Nothing if there is no dump, or if its groups are not made of this job's ranks.
///
/// The name of an NCCL group ends in "/nccl", as one group may count apart in both backends. A
/// group of more than 64 ranks is listed by its first two and last two only, or messages would grow
/// with the square of the job. `last_called` is also 0 if all calls have left the buffer.
[[nodiscard]] std::optional<v1::RankRecord> MakeRankRecord(Rank rank, std::uint32_t world_size,
                                                           const RankDumps& dumps);

}  // namespace dslaunch
