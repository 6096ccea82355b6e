#include "launcher/model/diagnosis/stuck_calls.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "launcher/base/text.h"

namespace dslaunch {
namespace {

/// One group, as each of its ranks has recorded it.
using GroupViews = std::map<Rank, const v1::GroupRecord*>;
using GroupKey = std::pair<std::string_view, Rank>;

/// The collectives to which every rank must bring as many values, of one type.
constexpr auto kEvenCollectives = std::to_array<std::string_view>(
    {"allreduce", "broadcast", "reduce", "allgatherbase", "allgatherintotensor",
     "reducescatterbase", "reducescattertensor"});

/// "Float[4,128]" becomes "Float*512", as only the number of values has to agree.
std::string Flattened(std::string_view inputs) {
  std::string flat;
  for (const std::string_view tensor : absl::StrSplit(inputs, ']', absl::SkipEmpty())) {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(tensor, '[');
    std::uint64_t values = 1;
    for (const std::string_view size : absl::StrSplit(parts.second, ',', absl::SkipEmpty())) {
      values *= ParseNumber<std::uint64_t>(Trim(size)).value_or(1);
    }
    flat += fmt::format("{}*{}", parts.first, values);
  }
  return flat;
}

std::string Signature(const v1::Collective& call) {
  const std::string name = absl::StrReplaceAll(absl::AsciiStrToLower(call.name()), {{"_", ""}});
  return std::ranges::count(kEvenCollectives, name) > 0 ? name + Flattened(call.inputs()) : name;
}

std::vector<Rank> MembersOf(const GroupViews& views, std::uint32_t world_size) {
  std::vector<Rank> members;
  for (const auto& [rank, view] : views) {
    if (!view->ranks().empty()) return {view->ranks().begin(), view->ranks().end()};
    if (view->is_whole_job()) {
      members.resize(world_size);
      std::iota(members.begin(), members.end(), 0);
      return members;
    }
    members.push_back(rank);
  }
  return members;
}

const v1::Collective* FindCall(const v1::GroupRecord& view, std::uint64_t number) {
  const auto call = std::ranges::find_if(view.calls(), [&](const v1::Collective& one) {
    return !one.is_p2p() && one.number() == number;
  });
  return call == view.calls().end() ? nullptr : &*call;
}

std::optional<StuckCall> FindStuckCollective(const GroupViews& views,
                                             const std::vector<Rank>& members,
                                             const std::set<Rank>& recorded) {
  StuckCall stuck;
  for (const auto& [rank, view] : views) {
    for (const v1::Collective& call : view->calls()) {
      if (call.is_done() || call.is_p2p()) continue;
      const auto order = [](const v1::Collective& c) {
        return std::pair(c.number(), c.frames().empty());
      };
      if (stuck.call == nullptr || order(call) < order(*stuck.call)) {
        stuck = {.group = view, .call = &call};
      }
    }
  }
  if (stuck.call == nullptr) return std::nullopt;

  for (const Rank rank : members) {
    const auto view = views.find(rank);
    if (!recorded.contains(rank)) {
      stuck.unrecorded.push_back(rank);
    } else if (view == views.end() || view->second->last_called() < stuck.call->number()) {
      stuck.absent.push_back(rank);
    } else if (const v1::Collective* call = FindCall(*view->second, stuck.call->number())) {
      if (!call->is_done()) stuck.waiting.push_back(rank);
      if (!call->name().empty()) stuck.callers[Signature(*call)].push_back(rank);
    }
  }
  return stuck;
}

/// "send 0->1" and "recv 0<-1" end with the peer's place in the group.
std::optional<Rank> PeerOf(const v1::Collective& call, const std::vector<Rank>& members) {
  const std::string_view name = call.name();
  const auto place = ParseNumber<std::size_t>(name.substr(name.find_last_of("->") + 1));
  return place && *place < members.size() ? std::optional(members[*place]) : std::nullopt;
}

void AddStuckTransfers(const GroupViews& views, const std::vector<Rank>& members,
                       const std::set<Rank>& recorded, std::vector<StuckCall>& all) {
  const auto is_open = [](const v1::Collective& call) { return call.is_p2p() && !call.is_done(); };
  for (const auto& [rank, view] : views) {
    for (const v1::Collective& call : view->calls()) {
      const std::optional<Rank> peer = is_open(call) ? PeerOf(call, members) : std::nullopt;
      if (!peer) continue;
      StuckCall stuck{.group = view, .call = &call, .waiting = {rank}};
      const auto answers = [&, own = rank](const v1::Collective& theirs) {
        return is_open(theirs) && PeerOf(theirs, members) == own &&
               theirs.name().starts_with("send") != call.name().starts_with("send");
      };
      if (!recorded.contains(*peer)) {
        stuck.unrecorded = {*peer};
      } else if (!views.contains(*peer) ||
                 std::ranges::none_of(views.at(*peer)->calls(), answers)) {
        stuck.absent = {*peer};
      }
      all.push_back(std::move(stuck));
    }
  }
}

/// split_group may give siblings one name, so a small group is also known by its first member. A
/// rank that has failed or holds the GIL may not list its members.
std::map<GroupKey, GroupViews> SortIntoGroups(const std::vector<v1::RankRecord>& records) {
  std::map<GroupKey, Rank> first_member;  // By name and member.
  for (const v1::RankRecord& record : records) {
    for (const v1::GroupRecord& group : record.groups()) {
      if (group.ranks_size() > kMostListedByAll ||
          first_member.contains({group.name(), record.rank()})) {
        continue;
      }
      for (const Rank member : group.ranks()) first_member[{group.name(), member}] = group.ranks(0);
    }
  }
  std::map<GroupKey, GroupViews> groups;
  for (const v1::RankRecord& record : records) {
    for (const v1::GroupRecord& group : record.groups()) {
      const auto first = first_member.find({group.name(), record.rank()});
      groups[{group.name(), first == first_member.end() ? 0 : first->second}][record.rank()] =
          &group;
    }
  }
  return groups;
}

}  // namespace

std::vector<StuckCall> FindStuckCalls(const Evidence& evidence) {
  std::set<Rank> with_gloo;
  std::set<Rank> with_nccl;
  for (const v1::RankRecord& record : evidence.records) {
    if (record.groups().empty()) continue;
    if (!record.lacks_gloo()) with_gloo.insert(record.rank());
    if (!record.lacks_nccl()) with_nccl.insert(record.rank());
  }
  std::vector<StuckCall> all;
  for (const auto& [key, views] : SortIntoGroups(evidence.records)) {
    const std::set<Rank>& recorded = key.first.ends_with(kNcclSuffix) ? with_nccl : with_gloo;
    const std::vector<Rank> members = MembersOf(views, evidence.world_size);
    auto stuck = FindStuckCollective(views, members, recorded);
    if (stuck && !stuck->waiting.empty()) all.push_back(std::move(*stuck));
    AddStuckTransfers(views, members, recorded, all);
  }
  return all;
}

}  // namespace dslaunch
