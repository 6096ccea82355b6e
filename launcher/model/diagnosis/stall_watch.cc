#include "launcher/model/diagnosis/stall_watch.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "launcher/model/diagnosis/collectives.h"
#include "launcher/model/diagnosis/places.h"

namespace dslaunch {
namespace {

/// Three looks.
constexpr Duration kShortestStillness = 2 * StallWatch::kLookInterval;
/// How many times as long as usual a gap or a known pause may last.
constexpr int kLeeway = 3;

// Loggers, heartbeats and polling stay below these.
constexpr double kWorkingCores = 0.05;
constexpr double kWorkingBytesPerSecond = 1 << 20;

Duration ShortestHangIn(Rhythm::Stage stage) {
  return stage == Rhythm::Stage::kStartUp ? StallWatch::kUnclearHang : StallWatch::kShortestHang;
}

std::string PlaceOf(const v1::RankStack& stack) {
  return stack.frames().empty() ? "" : NameFrame(stack.frames(FindUsersFrame(stack.frames())));
}

/// A loop that spins or polls is seen at several of its function's lines.
bool InSameFunction(const v1::RankStack& a, const v1::RankStack& b) {
  if (a.frames().empty() || b.frames().empty()) return a.frames_size() == b.frames_size();
  const auto rest = [](const v1::RankStack& stack) {
    return std::ranges::subrange(stack.frames().begin() + 1, stack.frames().end());
  };
  return a.frames(0).function() == b.frames(0).function() &&
         std::ranges::equal(rest(a), rest(b), {}, NameFrame, NameFrame);
}

bool HasMovedData(const v1::RankStack& before, const v1::RankStack& after, double seconds) {
  const double moved = std::abs(static_cast<double>(after.moved_bytes()) -
                                static_cast<double>(before.moved_bytes()));
  return moved >= kWorkingBytesPerSecond * seconds;
}

bool HasComputed(const v1::RankStack& before, const v1::RankStack& after, double seconds) {
  if (before.spins() || after.spins() || after.state() == v1::RankStack::STOPPED) return false;
  // On a crowded machine, work may get little of a CPU.
  return after.cpu_seconds() - before.cpu_seconds() >= kWorkingCores * seconds ||
         (before.state() == v1::RankStack::RUNNING && after.state() == v1::RankStack::RUNNING);
}

}  // namespace

StallWatch::StallWatch(const Rhythm& rhythm, std::uint32_t world_size, Duration first_look)
    // A look brings every rank's stack to one process.
    : rhythm_(&rhythm),
      interval_(kLookInterval + Duration(2 * world_size)),
      first_look_(first_look),
      stall_{.since = rhythm.LastBeat()} {}

std::optional<Duration> StallWatch::CatchUp() {
  if (rhythm_->LastBeat() == stall_.since) return std::nullopt;
  const Stall over = std::exchange(stall_, {.since = rhythm_->LastBeat()});
  const auto lasted = std::chrono::round<Duration>(stall_.since - over.since);
  for (const std::string& place : over.places) {
    known_pauses_[place] = std::max(known_pauses_[place], lasted);
  }
  return over.announced == Outcome::kNothingNew ? std::nullopt : std::optional(lasted);
}

std::optional<Clock::time_point> StallWatch::NextLook() const {
  if (looking_for_) return std::nullopt;
  if (!stall_.looked_at) {
    return stall_.since + std::min(first_look_, std::max(interval_, 2 * rhythm_->UsualGap()));
  }
  const auto fifth = std::chrono::round<Duration>((*stall_.looked_at - stall_.since) / 5);
  return *stall_.looked_at + std::max(interval_, std::min(fifth, kLongestLookInterval));
}

void StallWatch::BeginLook() { looking_for_ = stall_.since; }

StallWatch::Outcome StallWatch::EndLook(const Evidence& evidence, Clock::time_point now) {
  if (std::exchange(looking_for_, std::nullopt) != stall_.since) return Outcome::kNothingNew;
  const bool is_any_call_open = !RanksWithOpenCalls(evidence.records).empty();
  for (const v1::RankStack& stack : evidence.stacks) Follow(stack, is_any_call_open, now);
  Diagnosis diagnosis = JudgeStacks(evidence);
  const Outcome outcome = Judge(evidence, diagnosis.finding, now);
  stall_.looked_at = now;
  stall_.diagnosis = std::move(diagnosis);
  if (outcome <= stall_.announced) return Outcome::kNothingNew;
  return stall_.announced = outcome;
}

void StallWatch::Follow(const v1::RankStack& stack, bool is_any_call_open, Clock::time_point now) {
  const std::chrono::duration<double> sleep(std::min(stack.sleep_seconds(), 1e6));
  const Clock::time_point wakes_at = now + std::chrono::round<Duration>(sleep);
  const auto [place, is_new] = stall_.tracks.try_emplace(stack.rank());
  Track& track = place->second;
  const std::chrono::duration<double> elapsed = now - stall_.looked_at.value_or(now);
  // Gloo's sends and receives leave no record. With NCCL, even a hung rank polls the store.
  const bool has_passed_messages = !is_any_call_open && !stack.uses_gpu() &&
                                   stack.own_tcp_bytes() != track.stack.own_tcp_bytes();
  const bool has_moved = is_new || has_passed_messages || !InSameFunction(track.stack, stack) ||
                         HasMovedData(track.stack, stack, elapsed.count());
  if (has_moved || HasComputed(track.stack, stack, elapsed.count())) {
    track.still_since = now;
    track.wakes_at = wakes_at;
    const bool may_wait = stack.uses_gpu() && stack.state() == v1::RankStack::RUNNING;
    if (has_moved || !may_wait) track.waits_since = now;
  }
  if (track.wakes_at && now > *track.wakes_at + kLookInterval) track.wakes_at.reset();
  track.stack = stack;
}

StallWatch::Outcome StallWatch::Judge(const Evidence& evidence, const Finding& finding,
                                      Clock::time_point now) {
  const std::vector<Rank> with_open_calls = RanksWithOpenCalls(evidence.records);
  std::vector<Rank> all;
  std::vector<Rank> not_waiting;
  for (const v1::RankStack& stack : evidence.stacks) {
    all.push_back(stack.rank());
    if (!std::ranges::binary_search(with_open_calls, stack.rank()) && !IsInCollective(stack)) {
      not_waiting.push_back(stack.rank());
    }
  }
  const bool is_as_before =
      stall_.diagnosis && stall_.diagnosis->finding.sentence == finding.sentence;
  stall_.is_held_up = IsHeldUp(evidence, finding, is_as_before && not_waiting.empty(), now);
  if (all.empty()) return Outcome::kNothingNew;

  const auto stalled = now - stall_.since;
  const bool is_frozen = is_as_before && stalled >= kShortestHang && DoAllWait(evidence, now);
  if ((finding.is_mismatch && is_as_before) || (finding.is_proof && is_frozen)) {
    return Outcome::kHopeless;
  }

  // Stacks alone show only that one rank differs, which means nothing unless the rest stand still.
  const bool has_suspects =
      !with_open_calls.empty() && !std::ranges::includes(evidence.finished, finding.suspects);
  const std::vector<Rank>& suspects = has_suspects ? finding.suspects : all;
  NotePlaces(has_suspects ? suspects : not_waiting);
  const Rhythm::Stage stage = rhythm_->CurrentStage();
  const bool has_waiters = not_waiting.size() < all.size();
  if ((!has_waiters && stage != Rhythm::Stage::kStepping) ||
      stalled < kLeeway * rhythm_->UsualGap()) {
    return Outcome::kNothingNew;
  }
  const bool are_stuck =
      std::ranges::all_of(suspects, [&](Rank rank) { return IsStuck(rank, now); });
  if (are_stuck && stalled >= ShortestHangIn(stage)) {
    return Outcome::kHung;
  }
  if (is_frozen && not_waiting.empty() && stalled >= kUnclearHang) return Outcome::kHung;
  if (!stall_.is_held_up || stalled < kLongestPause) return Outcome::kNothingNew;
  return finding.suspects.empty() ? Outcome::kHung : Outcome::kLongWait;
}

void StallWatch::NotePlaces(const std::vector<Rank>& ranks) {
  for (const Rank rank : ranks) {
    const auto track = stall_.tracks.find(rank);
    if (track != stall_.tracks.end()) stall_.places.insert(PlaceOf(track->second.stack));
  }
}

bool StallWatch::IsHeldUp(const Evidence& evidence, const Finding& finding, bool all_wait_again,
                          Clock::time_point now) const {
  const bool all_stay = all_wait_again && !evidence.stacks.empty() &&
                        std::ranges::all_of(evidence.stacks, [&](const v1::RankStack& stack) {
                          return stall_.tracks.at(stack.rank()).waits_since < now;
                        });
  return HasOpenCollective(evidence.records)
             ? !finding.suspects.empty() || all_stay
             : all_stay && std::ranges::all_of(evidence.stacks, IsInCollective);
}

// CUDA graphs replay without a trace, and leave their captured calls open for ever. So a record
// alone does not show that a rank is waiting.
bool StallWatch::DoAllWait(const Evidence& evidence, Clock::time_point now) const {
  return now - rhythm_->LastSign() >= kShortestStillness &&
         std::ranges::all_of(evidence.stacks, [&](const v1::RankStack& stack) {
           const bool may_pause = stack.state() == v1::RankStack::SLEEPING ||
                                  (IsInLongTask(stack) && !IsInCollective(stack));
           return !may_pause &&
                  now - stall_.tracks.at(stack.rank()).waits_since >= kShortestStillness;
         });
}

bool StallWatch::IsStuck(Rank rank, Clock::time_point now) const {
  const auto found = stall_.tracks.find(rank);
  if (found == stall_.tracks.end()) return true;  // It has exited, or its node is silent.
  const Track& track = found->second;
  if (now - track.still_since < kShortestStillness) return false;
  if (track.stack.state() == v1::RankStack::STOPPED) return true;
  const auto stalled = now - stall_.since;
  const auto known = known_pauses_.find(PlaceOf(track.stack));
  if (known != known_pauses_.end() && stalled < kLeeway * known->second) return false;
  const bool will_wake = track.wakes_at && *track.wakes_at < stall_.since + kLongestPause;
  return stalled >= kLongestPause || !(will_wake || IsInLongTask(track.stack));
}

}  // namespace dslaunch
