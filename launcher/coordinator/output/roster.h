#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/coordinator/output/rank_stream.h"
#include "launcher/model/description/output_options.h"

namespace dslaunch {

/// One node's consecutive ranks.
struct NodeRanks {
  std::string host;
  Rank first_rank = 0;
  std::uint32_t count = 0;
};

/// The ranks of one attempt whose output comes here.
class Roster {
 public:
  Roster() = default;
  Roster(Attempt attempt, std::uint32_t node_count, std::vector<NodeRanks> nodes);

  [[nodiscard]] Attempt CurrentAttempt() const { return attempt_; }
  [[nodiscard]] std::size_t NodesHere() const { return nodes_.size(); }
  [[nodiscard]] bool HasOneRank() const { return nodes_.size() == 1 && nodes_.front().count == 1; }
  [[nodiscard]] std::vector<Rank> Ranks() const;

  /// Empty for a rank that is not listed.
  [[nodiscard]] std::string Host(Rank rank) const;
  [[nodiscard]] std::uint32_t LocalRank(Rank rank) const;

  /// "[rank 3]", "[rank 3 gpu-b]" or "[ranks 0-3]".
  [[nodiscard]] std::string Tag(std::span<const Rank> ranks) const;
  [[nodiscard]] std::size_t WidestTag() const;

  /// Whether the options let this stream through to the console, or keep it in a file.
  [[nodiscard]] bool IsShown(const OutputOptions& options, RankStream source) const;
  [[nodiscard]] bool IsLogged(const OutputOptions& options, RankStream source) const;

 private:
  [[nodiscard]] const NodeRanks* NodeOf(Rank rank) const;
  [[nodiscard]] bool IsChosen(const StreamChoice& choice, RankStream source) const;

  Attempt attempt_ = 1;
  bool names_hosts_ = false;
  std::vector<NodeRanks> nodes_;  ///< In rank order.
};

/// Whether --redirects or --tee names any stream.
[[nodiscard]] bool ChoosesStreams(const OutputOptions& options);

}  // namespace dslaunch
