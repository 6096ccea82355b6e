#include "launcher/node/collectives/rank_record.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <string_view>
#include <vector>

#include "launcher/base/text.h"
#include "launcher/model/diagnosis/evidence.h"
#include "launcher/node/collectives/recorded_calls.h"

namespace dslaunch {
namespace {

struct NotedGroup {
  std::string_view description;
  std::string_view ranks;  ///< Such as "[0, 1]".
  std::int64_t id = 0;     ///< Counts the groups that the process has made.
  std::vector<const Plain*> entries;
};

std::map<std::string_view, NotedGroup> GatherGroups(const Plain& dump, const Plain& live_groups,
                                                    RecordedBackend backend) {
  std::map<std::string_view, NotedGroup> groups;
  for (const Plain* entry : dump.Field("entries").items) {
    const Plain& names = entry->Field("process_group");
    if (names.items.empty()) continue;
    NotedGroup& group = groups[ClippedText(names.Item(0))];
    // After destroy_process_group, names and numbers start again.
    const std::int64_t id = entry->Field("pg_id").number;
    if (id > group.id) group = {.id = id};
    if (id < group.id) continue;
    group.description = ClippedText(names.Item(1));
    group.entries.push_back(entry);
  }
  const auto learn = [&](const Plain& facts) -> NotedGroup& {
    NotedGroup& group = groups[ClippedText(facts.Field("name"))];
    if (!facts.Field("desc").text.empty()) group.description = ClippedText(facts.Field("desc"));
    group.ranks = facts.Field("ranks").text;
    return group;
  };
  for (const Plain* facts : dump.Field("pg_config").items) {
    // Gloo notes a group before Python has named it, so that each overwrites the last.
    const bool is_nameless = facts->Field("name").text.empty();
    if (facts->kind == Plain::Kind::kDict && (!is_nameless || groups.contains(""))) learn(*facts);
  }
  for (const Plain* facts : live_groups.items) {
    if (facts->Field("backend").text != (backend == RecordedBackend::kGloo ? "gloo" : "nccl")) {
      continue;
    }
    NotedGroup& group = learn(*facts);
    if (facts->Field("is_unused").number != 0) group.entries.clear();
  }
  return groups;
}

/// Ascending, or empty if they cannot be read.
std::vector<Rank> ParseRankList(std::string_view text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return {};
  std::vector<Rank> ranks;
  for (const auto word : std::views::split(text.substr(1, text.size() - 2), ',')) {
    const auto rank = ParseNumber<Rank>(Trim({word.begin(), word.end()}));
    if (!rank) return {};
    ranks.push_back(*rank);
  }
  std::ranges::sort(ranks);
  return ranks;
}

/// False if the group is of some other job, as when each rank trains on its own.
bool SetMembers(Rank rank, std::uint32_t world_size, const NotedGroup& noted,
                v1::GroupRecord& group) {
  const std::vector<Rank> ranks = ParseRankList(noted.ranks);
  const bool is_default = noted.description == "default_pg";
  group.set_is_whole_job(is_default || ranks.size() == world_size);
  if (ranks.empty()) return true;
  if (!std::ranges::binary_search(ranks, rank) || ranks.back() >= world_size) return false;
  if (group.is_whole_job()) return ranks.size() == world_size;
  if (std::ssize(ranks) <= kMostListedByAll || rank <= ranks[1] ||
      rank >= ranks[ranks.size() - 2]) {
    group.mutable_ranks()->Assign(ranks.begin(), ranks.end());
  }
  return true;
}

}  // namespace

bool TellOfAFailedGlooCollective(std::span<const std::string> last_lines) {
  const auto mention = [&](std::string_view words) {
    return std::ranges::any_of(
        last_lines, [&](const std::string& line) { return line.find(words) != std::string::npos; });
  };
  // Gloo's recorder notes none of these, so its last entry is of some earlier call.
  return mention("gloo/transport/") &&
         std::ranges::none_of(
             std::initializer_list<std::string_view>{", in send", ", in recv", "monitored_barrier"},
             mention);
}

std::optional<v1::RankRecord> MakeRankRecord(Rank rank, std::uint32_t world_size,
                                             const RankDumps& dumps) {
  constexpr int kMostGroups = 1024;
  const Plain& gloo = dumps.gloo.Root();
  const Plain& nccl = dumps.nccl.Root();
  if (gloo.kind != Plain::Kind::kDict && nccl.kind != Plain::Kind::kDict) return std::nullopt;
  // Of Gloo's groups, only the default one is noted with its ranks.
  const std::size_t gloo_world =
      ParseRankList(gloo.Field("pg_config").Field("").Field("ranks").text).size();
  if (gloo_world != 0 && gloo_world != world_size) return std::nullopt;
  const std::vector<const Plain*>& gloo_entries = gloo.Field("entries").items;
  const Ending ending{.has_failed = dumps.has_failed,
                      .failed_entry = dumps.gloo_has_failed && !gloo_entries.empty()
                                          ? gloo_entries.back()
                                          : nullptr};

  v1::RankRecord record;
  record.set_rank(rank);
  record.set_lacks_gloo(gloo.kind != Plain::Kind::kDict);
  record.set_lacks_nccl(nccl.kind != Plain::Kind::kDict);
  for (const RecordedBackend backend : {RecordedBackend::kGloo, RecordedBackend::kNccl}) {
    const bool is_gloo = backend == RecordedBackend::kGloo;
    const Plain& dump = is_gloo ? gloo : nccl;
    // Without its dump, a group would seem never to have been used.
    if (dump.kind != Plain::Kind::kDict) continue;
    for (const auto& [name, noted] : GatherGroups(dump, dumps.live_groups.Root(), backend)) {
      if (record.groups_size() == kMostGroups) return std::nullopt;
      v1::GroupRecord& group = *record.add_groups();
      group.set_name(std::string(name) + std::string(is_gloo ? "" : kNcclSuffix));
      group.set_description(noted.description);
      if (!SetMembers(rank, world_size, noted, group)) return std::nullopt;
      AddCalls(noted.entries, backend, ending, group);
    }
  }
  return record;
}

}  // namespace dslaunch
