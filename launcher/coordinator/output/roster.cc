#include "launcher/coordinator/output/roster.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "launcher/base/text.h"

namespace dslaunch {

Roster::Roster(Attempt attempt, std::uint32_t node_count, std::vector<NodeRanks> nodes)
    : attempt_(attempt), names_hosts_(node_count > 1), nodes_(std::move(nodes)) {
  std::erase_if(nodes_, [](const NodeRanks& node) { return node.count == 0; });
  std::ranges::sort(nodes_, {}, &NodeRanks::first_rank);
}

std::vector<Rank> Roster::Ranks() const {
  std::vector<Rank> ranks;
  for (const NodeRanks& node : nodes_) {
    for (std::uint32_t i = 0; i < node.count; ++i) ranks.push_back(node.first_rank + i);
  }
  return ranks;
}

const NodeRanks* Roster::NodeOf(Rank rank) const {
  const auto after = std::ranges::upper_bound(nodes_, rank, {}, &NodeRanks::first_rank);
  if (after == nodes_.begin()) return nullptr;
  const NodeRanks& node = *std::prev(after);
  return rank - node.first_rank < node.count ? &node : nullptr;
}

std::string Roster::Host(Rank rank) const {
  const NodeRanks* node = NodeOf(rank);
  return node ? node->host : "";
}

std::uint32_t Roster::LocalRank(Rank rank) const {
  const NodeRanks* node = NodeOf(rank);
  return node ? rank - node->first_rank : rank;
}

std::string Roster::Tag(std::span<const Rank> ranks) const {
  const NodeRanks* node = NodeOf(ranks.front());
  const bool with_host = names_hosts_ && node != nullptr && node == NodeOf(ranks.back());
  return fmt::format("[rank{} {}{}{}]", ranks.size() > 1 ? "s" : "", FormatRanks(ranks),
                     with_host ? " " : "", with_host ? node->host : "");
}

std::size_t Roster::WidestTag() const {
  std::size_t widest = 0;
  for (const NodeRanks& node : nodes_) {
    const Rank last = node.first_rank + node.count - 1;
    widest = std::max(widest, Tag({&last, 1}).size());
  }
  return widest;
}

bool Roster::IsChosen(const StreamChoice& choice, RankStream source) const {
  const auto own = choice.by_local_rank.find(LocalRank(source.rank));
  const unsigned streams = own == choice.by_local_rank.end() ? choice.all_ranks : own->second;
  return (streams & (source.stream == Stream::kStdout ? 1U : 2U)) != 0;
}

bool Roster::IsShown(const OutputOptions& options, RankStream source) const {
  if (options.layout == LogLayout::kDeepSpeed && !options.log_dir.empty()) return false;
  if (IsChosen(options.redirects, source) && !IsChosen(options.tee, source)) return false;
  const auto holds_rank = [&](const std::pair<Rank, Rank>& range) {
    return range.first <= source.rank && source.rank <= range.second;
  };
  if (options.shown_ranks && std::ranges::none_of(*options.shown_ranks, holds_rank)) return false;
  return !options.shown_local_ranks ||
         std::ranges::count(*options.shown_local_ranks, LocalRank(source.rank)) > 0;
}

bool Roster::IsLogged(const OutputOptions& options, RankStream source) const {
  if (options.layout != LogLayout::kTorchrun || !ChoosesStreams(options)) return true;
  return IsChosen(options.redirects, source) || IsChosen(options.tee, source);
}

bool ChoosesStreams(const OutputOptions& options) {
  const auto chooses = [](const StreamChoice& choice) {
    return choice.all_ranks != 0 ||
           std::ranges::any_of(choice.by_local_rank, [](auto entry) { return entry.second != 0; });
  };
  return chooses(options.redirects) || chooses(options.tee);
}

}  // namespace dslaunch
