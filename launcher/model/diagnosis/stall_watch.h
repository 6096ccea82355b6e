#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/model/diagnosis/rhythm.h"
#include "launcher/model/diagnosis/stacks.h"

namespace dslaunch {

/// Tells a hang from a pause. When the beats stop it asks for looks at the ranks, and compares
/// them: a job is hung if the ranks that hold up the rest stay in one place and do no work.
class StallWatch {
 public:
  static constexpr Duration kLookInterval = std::chrono::seconds(4);
  static constexpr Duration kLongestLookInterval = std::chrono::seconds(60);
  /// No shorter stall is called a hang.
  static constexpr Duration kShortestHang = std::chrono::seconds(15);
  /// Where nobody is seen to hold up the rest, and during start-up.
  static constexpr Duration kUnclearHang = std::chrono::seconds(60);
  /// For ranks that work, or are in a long task. It is half of PyTorch's patience with NCCL.
  static constexpr Duration kLongestPause = std::chrono::minutes(5);

  enum class Outcome : std::uint8_t {
    kNothingNew,
    kLongWait,  ///< Ranks have waited kLongestPause for others that seem to work.
    kHung,
    kHopeless,  ///< Looks in a row prove that the job cannot go on.
  };

  /// `rhythm` must outlive it. `first_look` is how soon a look is needed at the latest.
  StallWatch(const Rhythm& rhythm, std::uint32_t world_size, Duration first_look);

  /// Call when the rhythm may have changed. Returns how long a stall that was announced has lasted,
  /// if it is now over.
  [[nodiscard]] std::optional<Duration> CatchUp();

  /// Nothing while a look is under way.
  [[nodiscard]] std::optional<Clock::time_point> NextLook() const;
  void BeginLook();
  /// Each outcome but the first comes at most once in a stall.
  [[nodiscard]] Outcome EndLook(const Evidence& evidence, Clock::time_point now);

  /// These are of the present stall's latest look.
  [[nodiscard]] const std::optional<Diagnosis>& Latest() const { return stall_.diagnosis; }
  /// Whether a collective waits for some rank, or every rank stays in one.
  [[nodiscard]] bool SeesRanksWait() const { return stall_.is_held_up; }

 private:
  struct Track {
    v1::RankStack stack;
    Clock::time_point still_since;
    Clock::time_point waits_since;  ///< The same, but a core that may wait for a GPU is no work.
    /// The end of the sleep that it was first seen in here, while it is in that one.
    std::optional<Clock::time_point> wakes_at;
  };
  struct Stall {
    Clock::time_point since;
    std::optional<Clock::time_point> looked_at;
    std::map<Rank, Track> tracks;
    std::set<std::string> places;  ///< Of the suspects.
    std::optional<Diagnosis> diagnosis;
    bool is_held_up = false;
    Outcome announced = Outcome::kNothingNew;
  };

  void Follow(const v1::RankStack& stack, bool is_any_call_open, Clock::time_point now);
  [[nodiscard]] Outcome Judge(const Evidence& evidence, const Finding& finding,
                              Clock::time_point now);
  void NotePlaces(const std::vector<Rank>& ranks);
  [[nodiscard]] bool IsHeldUp(const Evidence& evidence, const Finding& finding, bool all_wait_again,
                              Clock::time_point now) const;
  [[nodiscard]] bool DoAllWait(const Evidence& evidence, Clock::time_point now) const;
  [[nodiscard]] bool IsStuck(Rank rank, Clock::time_point now) const;

  const Rhythm* rhythm_;
  Duration interval_;
  Duration first_look_;
  Stall stall_;
  std::optional<Clock::time_point> looking_for_;  ///< The start of the stall that it is about.
  /// Where the job has paused and gone on, and for how long at most.
  std::map<std::string, Duration> known_pauses_;
};

}  // namespace dslaunch
