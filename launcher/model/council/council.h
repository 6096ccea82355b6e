#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "dslaunch/v1/council.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

using CouncillorId = std::uint64_t;

/// Adds entries to a journal, less what they sum up.
void ExtendJournal(std::vector<internal::Entry>& journal, std::span<const internal::Entry> more);

/// One councillor's part in agreeing on who leads, and on the journal. It does no I/O and reads no
/// clock. Messages may be lost, repeated, late or out of order.
///
/// This is Raft with pre-votes and leases, but for two things. A new leader sends its whole
/// journal, which is small. And half of the members are enough to stay in office and to commit,
/// while a challenger needs more than half: the two sets still meet, and a leader outlives the only
/// other member of two.
class Council {
 public:
  static constexpr int kMostMembers = 5;

  struct Events {
    std::function<void(internal::CouncilMessage)> send;
    /// Must outlast this process when it returns. `added` extend the journal, or replace it.
    std::function<void(std::span<const internal::Entry> added, bool is_whole)> archive;
  };

  /// What an earlier process has archived, if anything.
  struct Memory {
    internal::CouncilState state;
    std::vector<internal::Entry> journal;
  };

  /// That of a job's first councillor.
  [[nodiscard]] static Memory Found(const v1::Councillor& founder);

  /// `timeout` is how long a node may run ranks without hearing from a leader.
  Council(CouncillorId self, Duration timeout, Memory memory, Events events, Clock::time_point now);

  void Receive(const internal::CouncilMessage& message, Clock::time_point now);
  /// Call it every TickInterval.
  void Tick(Clock::time_point now);
  [[nodiscard]] Duration TickInterval() const { return lease_ / 8; }
  /// A leader that has only paused keeps its connections.
  void OnDisconnected(CouncillorId peer, Clock::time_point now);

  // For a leader:
  /// The entries stand or fall together.
  void Propose(std::vector<internal::Entry> entries, Clock::time_point now);
  /// It gets the journal, and is a member for as long as it keeps up and there is room.
  void Invite(const v1::Councillor& councillor, Clock::time_point now);
  void Release(CouncillorId id, Clock::time_point now);
  /// Whoever has the next proposal elects nobody else, however long the silence.
  void SetPaused(bool is_paused, Clock::time_point now);
  /// From now on it steps down only for a later term, however long it is out of office.
  void StayOn() { stays_on_ = true; }

  [[nodiscard]] bool Leads() const { return state_.leads(); }
  /// Whether it is certain that nobody else has been elected.
  [[nodiscard]] bool IsInOffice(Clock::time_point now) const;
  /// A leader's entries up to this index will be in every later leader's journal.
  [[nodiscard]] std::uint64_t Committed() const { return committed_; }
  /// Whether all whom a leader has invited are members, as far as there is room.
  [[nodiscard]] bool IsSettled() const;
  [[nodiscard]] bool HasReleased(CouncillorId id) const {
    return followers_.contains(id) && followers_.at(id).is_released;
  }
  /// It was released, or has been without a leader for so long that no rank can be left.
  [[nodiscard]] bool IsRetired() const { return is_retired_; }

  [[nodiscard]] const internal::CouncilState& State() const { return state_; }
  [[nodiscard]] const std::vector<internal::Entry>& Journal() const { return journal_; }
  /// All but itself whom it may send to.
  [[nodiscard]] std::vector<v1::Councillor> Others() const;

 private:
  using Members = google::protobuf::RepeatedPtrField<v1::Councillor>;

  struct Follower {
    v1::Councillor councillor;
    Clock::time_point heard_at;
    std::optional<Clock::time_point> loyal_from;  ///< When we sent the latest that it has answered.
    Clock::time_point rewound_at;
    std::uint64_t sent = 0;
    std::uint64_t held = 0;
    bool is_released = false;
  };

  void OnAppend(const internal::CouncilMessage& message, Clock::time_point now);
  void OnAppended(const internal::CouncilMessage& message, Clock::time_point now);
  void OnCanvass(const internal::CouncilMessage& message, Clock::time_point now);
  void OnVote(const internal::CouncilMessage& message, Clock::time_point now);
  void Canvass(std::uint64_t term);
  void TakeOffice(Clock::time_point now);
  void FollowMembers(Clock::time_point now);
  void StepDown(Clock::time_point now);
  void AwaitLeader(Clock::time_point now);

  void SendAppend(Follower& follower, Clock::time_point now);
  void SendAppends(Clock::time_point now);
  void Send(CouncillorId to, internal::CouncilMessage message) const;
  void Review(Clock::time_point now);
  void Commit();
  [[nodiscard]] std::optional<Members> BetterMembers(Clock::time_point now) const;
  void ForgetFollowers(Clock::time_point now);

  /// The highest value that enough members have reached.
  [[nodiscard]] std::int64_t QuorumValue(
      std::int64_t own, const std::function<std::int64_t(const Follower&)>& value_of) const;

  CouncillorId self_;
  Duration timeout_;
  Duration lease_;
  internal::CouncilState state_;
  std::vector<internal::Entry> journal_;
  Events events_;
  bool is_retired_ = false;
  bool is_paused_ = false;
  bool stays_on_ = false;
  /// When it last heard from a leader or, leading, was last in office.
  Clock::time_point led_at_;

  CouncillorId leader_ = 0;
  Clock::time_point loyal_until_;
  Clock::time_point next_canvass_;
  std::uint64_t canvassed_term_ = 0;
  std::uint64_t highest_term_ = 0;
  std::set<CouncillorId> votes_;

  std::map<CouncillorId, Follower> followers_;
  std::uint64_t committed_ = 0;
  Clock::time_point next_beat_;
};

}  // namespace dslaunch
