#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dslaunch/v1/survey.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// Every member of a group of up to this many ranks lists them in its record.
inline constexpr int kMostListedByAll = 64;

/// Ends the name of an NCCL group.
inline constexpr std::string_view kNcclSuffix = "/nccl";

/// What is known of a job's ranks at one moment. The lists of ranks are ascending.
struct Evidence {
  std::uint32_t world_size = 0;
  std::vector<v1::RankStack> stacks;
  std::vector<v1::RankRecord> records;
  std::vector<Rank> unanswered;  ///< They run, but their node gave no answer.
  std::vector<Rank> finished;    ///< They have exited with code 0.
  std::vector<Rank> victims;     ///< They have said that they gave up on a peer.
};

/// Who holds up the rest.
struct Finding {
  /// Ascending. Empty if the evidence points at no rank.
  std::vector<Rank> suspects;
  std::string sentence;
  /// The job cannot go on from here, unless a rank is still at work.
  bool is_proof = false;
  /// The ranks have made calls that do not fit, which no further work can mend.
  bool is_mismatch = false;
  bool rests_on_records = false;  ///< Rather than on how the stacks differ.

  /// A wrong name is worse than none, so several suspects give none.
  [[nodiscard]] std::optional<Rank> OddRank() const {
    return suspects.size() == 1 ? std::optional(suspects.front()) : std::nullopt;
  }
};

}  // namespace dslaunch
