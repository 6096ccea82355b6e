#include "launcher/model/diagnosis/collectives.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <set>
#include <string_view>

#include "launcher/base/text.h"
#include "launcher/model/diagnosis/places.h"
#include "launcher/model/diagnosis/stuck_calls.h"

namespace dslaunch {
namespace {

constexpr std::size_t kMostClauses = 4;

std::string Subject(const std::vector<Rank>& ranks, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", NameRanks(ranks), ranks.size() == 1 ? one : many);
}

/// " (train.py:88)", or nothing.
std::string LineIn(const FrameList& frames) {
  if (frames.empty()) return "";
  const v1::StackFrame& frame = frames[FindUsersFrame(frames)];
  if (frame.line() == 0) return "";
  return fmt::format(" ({}:{})", frame.file().substr(frame.file().rfind('/') + 1), frame.line());
}

std::string NameGroup(const v1::GroupRecord& group) {
  const bool is_described = !group.description().empty() && group.description() != "undefined";
  const std::string name = group.name().substr(0, group.name().find('/'));  // Less the backend.
  if (group.description() == "default_pg" || name == "0") return "";
  return " of group " + (is_described ? group.description() : name);
}

std::string DescribeWait(const StuckCall& stuck) {
  const v1::Collective& call = *stuck.call;
  return fmt::format("{} in {}{}{}{}", Subject(stuck.waiting, "waits", "wait"),
                     call.name().empty() ? "collective" : call.name(),
                     call.is_p2p() ? "" : fmt::format(" #{}", call.number()),
                     NameGroup(*stuck.group), LineIn(call.frames()));
}

std::string JoinClauses(std::vector<std::string> clauses) {
  if (const std::size_t count = clauses.size(); count > kMostClauses) {
    // The last is nearest to the cause.
    clauses.erase(clauses.begin() + kMostClauses - 1, clauses.end() - 1);
    clauses.insert(clauses.end() - 1, Count(count - kMostClauses, "more wait"));
  }
  return fmt::to_string(fmt::join(clauses, "; "));
}

bool Holds(const std::vector<Rank>& ranks, Rank rank) {
  return std::ranges::binary_search(ranks, rank);
}

/// A send or receive may be posted long before it is needed. Those and coalesced calls are also
/// noted while a CUDA graph is captured, and then stay open for ever.
bool MayStayOpen(const v1::Collective& call) {
  return call.is_p2p() || call.name().find("coalesced") != std::string::npos;
}

class WaitGraph {
 public:
  WaitGraph(const Evidence& evidence, std::vector<StuckCall> stuck)
      : evidence_(&evidence), stuck_(std::move(stuck)) {
    for (const v1::RankStack& stack : evidence.stacks) stacks_[stack.rank()] = &stack;
    for (const v1::RankRecord& record : evidence.records) records_[record.rank()] = &record;
    for (const StuckCall& call : stuck_) waiting_.insert(call.waiting.begin(), call.waiting.end());
    for (const StuckCall& call : stuck_) missing_.push_back(FindMissing(call));
  }

  [[nodiscard]] std::optional<Finding> Judge() const {
    for (std::size_t i = 0; i < stuck_.size(); ++i) {
      if (stuck_[i].callers.size() > 1 && missing_[i].empty()) return Mismatch(stuck_[i]);
    }
    if (const std::vector<Rank> roots = FindRoots(); !roots.empty()) return Absence(roots);
    if (auto crossing = FindCrossing()) return crossing;
    for (std::size_t i = 0; i < stuck_.size(); ++i) {
      if (!missing_[i].empty()) continue;
      const auto lives_on = [&](Rank rank) { return StackOf(rank) != nullptr; };
      const bool has_survivors =
          !evidence_->victims.empty() && std::ranges::any_of(stuck_[i].unrecorded, lives_on);
      return has_survivors ? std::nullopt : std::optional(AllArrived(stuck_[i]));
    }
    return Circle();
  }

 private:
  [[nodiscard]] const v1::RankStack* StackOf(Rank rank) const {
    return stacks_.contains(rank) ? stacks_.at(rank) : nullptr;
  }

  /// Whether it seems to wait for another rank, in a way that its record does not show.
  [[nodiscard]] bool SeemsToWait(Rank rank) const {
    const v1::RankStack* stack = StackOf(rank);
    return Holds(evidence_->victims, rank) ||
           (stack != nullptr && stack->state() != v1::RankStack::STOPPED && !IsLeaving(*stack) &&
            WaitsForPeers(*stack));
  }

  [[nodiscard]] bool IsInsideCall(Rank rank) const {
    return StackOf(rank) != nullptr && IsInCollective(*StackOf(rank));
  }

  [[nodiscard]] bool Blocks(const StuckCall& stuck) const {
    return !MayStayOpen(*stuck.call) || IsInsideCall(stuck.waiting.front());
  }

  /// A rank that waits for its GPU keeps a core busy, at any line.
  [[nodiscard]] bool MayWaitForGpu(Rank rank) const {
    const v1::RankStack* stack = StackOf(rank);
    return stack != nullptr && stack->uses_gpu() && stack->state() == v1::RankStack::RUNNING;
  }

  /// The ranks that the call waits for.
  [[nodiscard]] std::vector<Rank> FindMissing(const StuckCall& call) const {
    std::vector<Rank> missing = call.absent;
    std::ranges::copy_if(call.unrecorded, std::back_inserter(missing), [&](Rank rank) {
      return !SeemsToWait(rank) && !MayWaitForGpu(rank) && !Holds(evidence_->finished, rank);
    });
    // One that has exited may have done its part first, as a broadcast's root does.
    if (missing.empty()) {
      std::ranges::set_intersection(call.unrecorded, evidence_->finished,
                                    std::back_inserter(missing));
    }
    std::ranges::sort(missing);
    return missing;
  }

  /// The ranks that others wait for, and that wait for nobody.
  [[nodiscard]] std::vector<Rank> FindRoots() const {
    std::set<Rank> ends;
    for (const std::vector<Rank>& missing : missing_) {
      std::ranges::copy_if(missing, std::inserter(ends, ends.end()),
                           [&](Rank rank) { return !waiting_.contains(rank); });
    }
    std::vector<Rank> roots;
    std::ranges::copy_if(ends, std::back_inserter(roots),
                         [&](Rank rank) { return !SeemsToWait(rank); });
    if (ends.empty() || !roots.empty()) return roots;
    // Gloo's sends and receives leave no record, so the chain may go on to any other rank.
    const bool goes_on = std::ranges::all_of(
        ends, [&](Rank rank) { return IsInsideCall(rank) || Holds(evidence_->victims, rank); });
    for (const auto& [rank, stack] : stacks_) {
      if (goes_on && !waiting_.contains(rank) && !SeemsToWait(rank)) roots.push_back(rank);
    }
    return roots.empty() ? std::vector(ends.begin(), ends.end()) : roots;
  }

  /// What follows "rank 3".
  [[nodiscard]] std::string Whereabouts(Rank rank) const {
    if (Holds(evidence_->finished, rank)) return "has exited with code 0";
    if (Holds(evidence_->unanswered, rank)) return "is on a node that gave no answer";
    const v1::RankStack* stack = StackOf(rank);
    if (stack == nullptr) return "has ended";
    std::string text = fmt::format("is {}", NameState(stack->state()));
    if (stack->frames().empty()) return text;
    const v1::StackFrame& frame = stack->frames(FindUsersFrame(stack->frames()));
    if (frame.code().empty() && frame.function().empty()) return text;
    return text + " in " + (frame.code().empty() ? frame.function() : "`" + frame.code() + "`") +
           LineIn(stack->frames());
  }

  [[nodiscard]] Finding Absence(const std::vector<Rank>& roots) const {
    const auto is_root = [&](Rank rank) { return Holds(roots, rank); };
    std::vector<std::string> clauses;
    std::vector<std::string> nearest;
    bool is_blocked = false;
    for (std::size_t i = 0; i < stuck_.size(); ++i) {
      if (std::ranges::any_of(missing_[i], is_root)) {
        nearest.push_back(DescribeWait(stuck_[i]));
        is_blocked = is_blocked || Blocks(stuck_[i]);
      } else if (!missing_[i].empty()) {
        clauses.push_back(DescribeWait(stuck_[i]) + " for " + NameRanks(missing_[i]));
      }
    }
    clauses.insert(clauses.end(), nearest.begin(), nearest.end());
    const bool are_absent = std::ranges::all_of(roots, [&](Rank rank) {
      return std::ranges::any_of(stuck_, [&](const StuckCall& c) { return Holds(c.absent, rank); });
    });
    const std::string_view never = nearest.size() > 1 ? "never called them" : "never called it";
    const std::string last =
        roots.size() == 1
            ? fmt::format("rank {} {}{}", roots[0],
                          are_absent ? fmt::format("{}, and ", never) : "", Whereabouts(roots[0]))
            : fmt::format("no single rank stands out, as {} {}", NameRanks(roots),
                          are_absent ? never : "may all be missing");
    return {.suspects = roots,
            .sentence = JoinClauses(std::move(clauses)) + "; " + last,
            .is_proof = is_blocked && std::ranges::includes(evidence_->finished, roots)};
  }

  [[nodiscard]] const v1::Collective& CallOf(Rank rank, const StuckCall& stuck) const {
    const auto& groups = records_.at(rank)->groups();
    const auto& calls =
        std::ranges::find(groups, stuck.group->name(), &v1::GroupRecord::name)->calls();
    return *std::ranges::find_if(calls, [&](const v1::Collective& call) {
      return !call.is_p2p() && call.number() == stuck.call->number();
    });
  }

  [[nodiscard]] Finding Mismatch(const StuckCall& stuck) const {
    std::vector<std::vector<Rank>> sides;
    std::size_t members = stuck.unrecorded.size();
    for (const auto& [signature, ranks] : stuck.callers) {
      sides.push_back(ranks);
      members += ranks.size();
    }
    std::ranges::stable_sort(sides, std::greater(), [](const auto& side) { return side.size(); });
    const bool has_majority = sides[0].size() * 2 > members;

    Finding finding{.is_proof = true, .is_mismatch = true};
    std::vector<std::string> clauses;
    for (const std::vector<Rank>& side : sides) {
      const v1::Collective& call = CallOf(side[0], stuck);
      clauses.push_back(fmt::format("{} called {}{}{}", NameRanks(side), call.name(),
                                    call.inputs().empty() ? "" : " on " + call.inputs(),
                                    LineIn(call.frames())));
      if (has_majority && &side == sides.data()) continue;
      finding.suspects.insert(finding.suspects.end(), side.begin(), side.end());
    }
    std::ranges::sort(finding.suspects);
    finding.sentence = fmt::format(
        "{} about collective #{}{}: {}",
        finding.OddRank() ? fmt::format("rank {} disagrees with the rest", *finding.OddRank())
                          : "no single rank stands out, but the ranks disagree",
        stuck.call->number(), NameGroup(*stuck.group), JoinClauses(std::move(clauses)));
    return finding;
  }

  /// NCCL's calls return at once, so ranks that make two groups' calls in different orders have all
  /// made both.
  [[nodiscard]] std::optional<Finding> FindCrossing() const {
    constexpr std::size_t kMostCompared = 64;
    std::vector<const StuckCall*> whole;
    for (std::size_t i = 0; i < stuck_.size() && whole.size() < kMostCompared; ++i) {
      if (missing_[i].empty() && !stuck_[i].call->is_p2p() &&
          stuck_[i].group->name().ends_with(kNcclSuffix)) {
        whole.push_back(&stuck_[i]);
      }
    }
    for (std::size_t i = 0; i < whole.size(); ++i) {
      for (const StuckCall* other : whole | std::views::drop(i + 1)) {
        if (auto crossing = Crossing(*whole[i], *other)) return crossing;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Finding> Crossing(const StuckCall& one,
                                                const StuckCall& other) const {
    std::vector<Rank> most;
    std::vector<Rank> fewest;
    for (const Rank rank : one.waiting) {
      if (!Holds(other.waiting, rank)) continue;
      (CallOf(rank, one).turn() <= CallOf(rank, other).turn() ? most : fewest).push_back(rank);
    }
    if (most.empty() || fewest.empty()) return std::nullopt;
    if (most.size() < fewest.size()) std::swap(most, fewest);
    Finding finding{.suspects = fewest,
                    .sentence = fmt::format("{} made two calls in another order than {}: {}; {}",
                                            NameRanks(fewest), NameRanks(most), DescribeWait(one),
                                            DescribeWait(other))};
    if (most.size() == fewest.size()) {
      finding.suspects.insert(finding.suspects.end(), most.begin(), most.end());
      std::ranges::sort(finding.suspects);
      finding.sentence = "no single rank stands out, but " + finding.sentence;
    }
    return finding;
  }

  static Finding AllArrived(const StuckCall& stuck) {
    return {.sentence =
                "no single rank stands out: " + DescribeWait(stuck) +
                (stuck.unrecorded.empty()
                     ? ", and no rank is missing from it; suspect the network or a GPU"
                     : ", and " + Subject(stuck.unrecorded, "has", "have") + " left no record")};
  }

  /// Every rank that is waited for waits in another group. A rank that skipped a call looks just
  /// like its peer making one too many, so only a majority of the smallest group can tell.
  [[nodiscard]] Finding Circle() const {
    const auto size_of = [&](std::size_t i) {
      return stuck_[i].waiting.size() + missing_[i].size();
    };
    const auto indexes = std::views::iota(std::size_t{0}, stuck_.size());
    const std::size_t smallest = size_of(*std::ranges::min_element(indexes, {}, size_of));
    std::set<Rank> suspects;
    std::vector<std::string> clauses;
    for (const std::size_t i : indexes) {
      const std::vector<Rank>& waiting = stuck_[i].waiting;
      clauses.push_back(DescribeWait(stuck_[i]) + " for " + NameRanks(missing_[i]));
      if (size_of(i) != smallest) continue;
      if (waiting.size() <= missing_[i].size()) suspects.insert(waiting.begin(), waiting.end());
      if (waiting.size() >= missing_[i].size()) {
        suspects.insert(missing_[i].begin(), missing_[i].end());
      }
    }
    // A rank may have left its call running, and be about to make the other.
    const bool all_wait =
        std::ranges::all_of(waiting_, [&](Rank rank) { return SeemsToWait(rank); }) &&
        std::ranges::all_of(stuck_, [&](const StuckCall& stuck) { return Blocks(stuck); });
    return {.suspects = {suspects.begin(), suspects.end()},
            .sentence = (suspects.size() == 1
                             ? fmt::format("rank {} is in another group's call than the rest: ",
                                           *suspects.begin())
                             : "no single rank stands out, but the ranks wait for each other: ") +
                        JoinClauses(std::move(clauses)),
            .is_proof = all_wait};
  }

  const Evidence* evidence_;
  std::vector<StuckCall> stuck_;
  std::vector<std::vector<Rank>> missing_;  ///< For each of stuck_.
  std::map<Rank, const v1::RankStack*> stacks_;
  std::map<Rank, const v1::RankRecord*> records_;
  std::set<Rank> waiting_;
};

}  // namespace

std::optional<Finding> FindByRecords(const Evidence& evidence) {
  std::vector<StuckCall> stuck = FindStuckCalls(evidence);
  if (stuck.empty()) return std::nullopt;
  std::optional<Finding> finding = WaitGraph(evidence, std::move(stuck)).Judge();
  if (finding) finding->rests_on_records = true;
  return finding;
}

std::vector<Rank> RanksWithOpenCalls(const std::vector<v1::RankRecord>& records) {
  std::vector<Rank> ranks;
  for (const v1::RankRecord& record : records) {
    const bool waits = std::ranges::any_of(record.groups(), [](const v1::GroupRecord& group) {
      return !std::ranges::all_of(group.calls(), &v1::Collective::is_done);
    });
    if (waits) ranks.push_back(record.rank());
  }
  std::ranges::sort(ranks);
  return ranks;
}

bool HasOpenCollective(const std::vector<v1::RankRecord>& records) {
  const auto is_open = [](const v1::Collective& call) {
    return !call.is_done() && !MayStayOpen(call);
  };
  return std::ranges::any_of(records, [&](const v1::RankRecord& record) {
    return std::ranges::any_of(record.groups(), [&](const v1::GroupRecord& group) {
      return std::ranges::any_of(group.calls(), is_open);
    });
  });
}

}  // namespace dslaunch
