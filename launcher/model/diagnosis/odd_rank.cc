#include "launcher/model/diagnosis/odd_rank.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <string_view>

#include "launcher/base/text.h"
#include "launcher/model/diagnosis/places.h"

namespace dslaunch {
namespace {

using Stack = v1::RankStack;

/// " in train (train.py:12)".
std::string Where(const Stack& stack) {
  if (stack.frames().empty()) return "";
  const v1::StackFrame& frame = stack.frames(FindUsersFrame(stack.frames()));
  return frame.function().empty() ? "" : " in " + NameFrame(frame);
}

/// Some of the ranks, and a stack of one of them.
struct Side {
  std::vector<Rank> ranks;
  const Stack* stack = nullptr;
  std::size_t groups = 0;

  [[nodiscard]] bool IsOne() const { return ranks.size() == 1; }
  [[nodiscard]] std::string Does(std::string_view one, std::string_view many) const {
    return fmt::format("{} {}", NameRanks(ranks), IsOne() ? one : many);
  }
};

/// The ranks that pass the test, and the others.
std::pair<Side, Side> Divide(const std::vector<StackGroup>& groups,
                             const std::function<bool(const Stack&)>& test) {
  std::pair<Side, Side> sides;
  for (const StackGroup& group : groups) {
    if (group.stack->state() == Stack::EXITED) continue;
    Side& side = test(*group.stack) ? sides.first : sides.second;
    side.ranks.insert(side.ranks.end(), group.ranks.begin(), group.ranks.end());
    side.stack = group.stack;
    ++side.groups;
  }
  std::ranges::sort(sides.first.ranks);
  std::ranges::sort(sides.second.ranks);
  return sides;
}

Finding Odd(const Stack& stack, const std::string& contrast) {
  return {{stack.rank()},
          fmt::format("rank {} is the odd one: it is {}{}, {}", stack.rank(),
                      NameState(stack.state()), Where(stack), contrast)};
}

Finding NoOdd(const std::string& why, std::vector<Rank> candidates = {}) {
  if (candidates.size() == 1) candidates.clear();
  return {std::move(candidates), "no single rank stands out: " + why};
}

std::string WhileWaiting(const Side& waiting) {
  return "while " + waiting.Does("waits", "wait") + " in a collective";
}

/// A rank that cannot run holds up the rest wherever it is.
std::optional<Finding> ByStoppage(const std::vector<StackGroup>& groups) {
  const auto [stopped, others] =
      Divide(groups, [](const Stack& stack) { return stack.state() == Stack::STOPPED; });
  if (stopped.ranks.empty()) return std::nullopt;
  if (!stopped.IsOne() || others.ranks.empty()) {
    return NoOdd(stopped.Does("is", "are") + " stopped, by a signal or a debugger", stopped.ranks);
  }
  const Side waiting = Divide(groups, [](const Stack& stack) {
                         return stack.state() != Stack::STOPPED && WaitsForPeers(stack);
                       }).first;
  return Odd(*stopped.stack,
             waiting.ranks.empty() ? "and no other rank is" : WhileWaiting(waiting));
}

std::optional<Finding> BySilence(const std::vector<StackGroup>& groups,
                                 const std::vector<Rank>& unanswered) {
  if (unanswered.empty()) return std::nullopt;
  const auto [waiting, others] = Divide(groups, WaitsForPeers);
  if (waiting.ranks.empty()) return NoOdd("no answer came for " + NameRanks(unanswered));
  if (!others.ranks.empty()) return std::nullopt;
  if (unanswered.size() > 1) {
    return NoOdd(
        fmt::format("no answer came for {}, {}", NameRanks(unanswered), WhileWaiting(waiting)),
        unanswered);
  }
  return Finding{unanswered, fmt::format("rank {} is the odd one: its node gave no answer, {}",
                                         unanswered[0], WhileWaiting(waiting))};
}

/// NCCL need not tell its ranks that a peer has left, as one does whose data ran out first.
std::optional<Finding> ByDeparture(const std::vector<StackGroup>& groups,
                                   const std::vector<Rank>& finished) {
  const Side leaving = Divide(groups, IsLeaving).first;
  const auto [waiting, others] =
      Divide(groups, [](const Stack& stack) { return !IsLeaving(stack) && WaitsForPeers(stack); });
  if (waiting.ranks.empty() || others.ranks != leaving.ranks) return std::nullopt;
  if (!finished.empty()) {
    Finding finding =
        finished.size() == 1 && leaving.ranks.empty()
            ? Finding{finished, fmt::format("rank {} is the odd one: it has already exited, {}",
                                            finished[0], WhileWaiting(waiting))}
            : NoOdd(fmt::format("{} already exited, {}",
                                Side{.ranks = finished}.Does("has", "have"), WhileWaiting(waiting)),
                    finished);
    finding.is_proof = Divide(groups, IsInCollective).second.ranks.empty();
    return finding;
  }
  if (!leaving.IsOne()) return std::nullopt;
  return Finding{leaving.ranks,
                 fmt::format("rank {} is the odd one: it has called destroy_process_group(){}, "
                             "perhaps on its way out with an exception, {}",
                             leaving.ranks[0], Where(*leaving.stack), WhileWaiting(waiting))};
}

std::optional<Finding> ByCollective(const std::vector<StackGroup>& groups) {
  const auto [waiting, others] = Divide(groups, WaitsForPeers);
  if (waiting.ranks.empty() || others.ranks.empty()) return std::nullopt;
  // One that is blocked, with no stack to say on what, may be in the collective too.
  const auto [absent, unclear] = Divide(groups, [](const Stack& stack) {
    const bool may_wait = stack.state() == Stack::BLOCKED || stack.state() == Stack::UNKNOWN;
    return !WaitsForPeers(stack) && !(stack.frames().empty() && may_wait);
  });
  if (absent.IsOne()) return Odd(*absent.stack, WhileWaiting(waiting));
  if (absent.ranks.empty()) {
    return NoOdd(others.Does("gave", "gave") + " no stack, " + WhileWaiting(waiting));
  }
  return NoOdd(absent.Does("is", "are") + " elsewhere, " + WhileWaiting(waiting), absent.ranks);
}

/// Those that have given up were waiting, wherever their stacks are by now.
std::optional<Finding> ByVictims(const std::vector<StackGroup>& groups, const Evidence& evidence) {
  if (evidence.victims.empty()) return std::nullopt;
  const std::string gave_up = "while " + NameRanks(evidence.victims) + " gave up waiting";
  const auto [waiting, others] = Divide(groups, [](const Stack& stack) {
    return stack.state() != Stack::STOPPED && !IsLeaving(stack) && WaitsForPeers(stack);
  });
  std::vector<Rank> silent;
  std::ranges::merge(others.ranks, evidence.unanswered, std::back_inserter(silent));
  if (others.IsOne() && silent.size() == 1) return Odd(*others.stack, gave_up);
  if (silent.empty() && evidence.finished.size() == 1) {
    return Finding{
        evidence.finished,
        fmt::format("rank {} exited with code 0 too early, {}", evidence.finished[0], gave_up),
        /*is_proof=*/true};
  }
  if (!silent.empty()) return NoOdd(NameRanks(silent) + " stayed silent, " + gave_up, silent);
  if (!evidence.finished.empty()) {
    return NoOdd(NameRanks(evidence.finished) + " exited with code 0, " + gave_up,
                 evidence.finished);
  }
  return NoOdd(
      "every rank was waiting for others; suspect the network or a GPU, or calls that "
      "differ between the ranks");
}

/// For waits that no frame gives away, such as work.wait(), and for ranks without stacks.
std::optional<Finding> ByState(const std::vector<StackGroup>& groups) {
  // No wait for peers looks like either of these.
  const auto [idle, rest] = Divide(groups, [](const Stack& stack) {
    return stack.state() == Stack::SLEEPING || stack.state() == Stack::UNINTERRUPTIBLE;
  });
  if (idle.IsOne() && !rest.ranks.empty() && !WaitsForPeers(*idle.stack)) {
    return Odd(*idle.stack, "while " + rest.Does("is", "are") + " not");
  }
  const auto [blocked, others] =
      Divide(groups, [](const Stack& stack) { return stack.state() == Stack::BLOCKED; });
  if (blocked.ranks.empty() || !others.IsOne() || others.stack->state() != Stack::RUNNING ||
      WaitsForPeers(*others.stack)) {
    return std::nullopt;
  }
  // Of two, the busy one may be waiting on its GPU for a peer that is blocked on something else.
  if (blocked.IsOne() && others.stack->uses_gpu()) return std::nullopt;
  return Odd(*others.stack, "while " + blocked.Does("is", "are") + " blocked");
}

bool SamePlace(const Stack& a, const Stack& b) {
  return std::ranges::equal(a.frames(), b.frames(), {}, NameFrame, NameFrame);
}

/// With NCCL, ranks wait at whichever line next needs a result from the GPU.
std::optional<Finding> ByMajority(const std::vector<StackGroup>& groups) {
  const auto largest =
      std::ranges::max_element(groups, {}, [](const StackGroup& g) { return g.ranks.size(); });
  const Stack& usual = *largest->stack;
  if (usual.frames().empty() || usual.state() == Stack::SLEEPING) return std::nullopt;
  const auto [same, others] =
      Divide(groups, [&](const Stack& stack) { return SamePlace(stack, usual); });
  if (same.ranks.size() < 2 || !others.IsOne() || others.stack->frames().empty()) {
    return std::nullopt;
  }
  // Stacks from different tools differ even at the same place.
  if (others.stack->source() != usual.source()) return std::nullopt;
  return Odd(*others.stack, "while " + same.Does("is", "are") + " all" + Where(usual));
}

std::string WhyNone(const std::vector<StackGroup>& groups) {
  const auto [waiting, others] = Divide(groups, WaitsForPeers);
  if (waiting.ranks.empty() && others.ranks.empty()) return "none is running";
  if (waiting.ranks.size() + others.ranks.size() == 1) {
    const Stack& only = *(waiting.IsOne() ? waiting : others).stack;
    return fmt::format("rank {} is the only one there, and it is {}{}", only.rank(),
                       NameState(only.state()), Where(only));
  }
  if (others.ranks.empty()) {
    return waiting.groups == 1
               ? "all wait in the same collective; if they stay there, suspect the network or "
                 "a GPU"
               : "all wait in collectives, but not at the same place; check that every rank makes "
                 "the same calls in the same order";
  }
  if (others.groups > 1) return "they are at different places, and none in a known collective";
  return fmt::format("all are {}{}", NameState(others.stack->state()), Where(*others.stack));
}

}  // namespace

Finding FindOddRank(const std::vector<StackGroup>& groups, const Evidence& evidence) {
  if (auto finding = ByVictims(groups, evidence)) return *finding;
  if (auto finding = ByStoppage(groups)) return *finding;
  if (auto finding = BySilence(groups, evidence.unanswered)) return *finding;
  if (auto finding = ByDeparture(groups, evidence.finished)) return *finding;
  if (auto finding = ByCollective(groups)) return *finding;
  if (auto finding = ByState(groups)) return *finding;
  if (auto finding = groups.empty() ? std::nullopt : ByMajority(groups)) return *finding;
  return NoOdd(WhyNone(groups));
}

}  // namespace dslaunch
