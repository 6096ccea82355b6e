#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// One attempt's rendezvous store, barriers and broadcasts. It does no I/O and reads no clock.
/// Every request gets exactly one reply, perhaps before Handle returns.
class Store {
 public:
  static constexpr std::size_t kMaxBytes = 1U << 30U;

  using SendReply = std::function<void(NodeId, v1::StoreReply)>;

  Store(std::uint32_t world_size, SendReply send_reply);

  void Handle(NodeId node, v1::StoreRequest request, Clock::time_point now);

  /// Fails the calls that can now never finish.
  void OnRankFinished(Rank rank);

  /// Times waits out.
  void AdvanceTo(Clock::time_point now);
  [[nodiscard]] std::optional<Clock::time_point> NextDeadline() const;

  /// All that it holds, for another Store of the same size to load.
  [[nodiscard]] std::string Save() const;
  void Load(std::string_view saved);

 private:
  using CallId = std::uint64_t;

  struct Call {
    NodeId node;
    v1::StoreRequest request;
    std::optional<Clock::time_point> deadline;
    int keys_seen = 0;        ///< Of a wait: how many of its keys have existed.
    std::uint64_t round = 0;  ///< Of a broadcast.
  };

  struct Barrier {
    std::map<Rank, CallId> waiting;
    /// Also those that have given up, who are not the ones to blame in the next timeout.
    std::vector<bool> came;
    /// Kept until another rank arrives, as thousands of waits may time out together.
    std::string absentees;
  };

  /// One use of a broadcast's name.
  struct Round {
    std::optional<std::string> data;
    std::uint32_t delivered = 0;
    std::set<CallId> waiting;
  };
  struct Broadcast {
    std::set<Rank> calling;
    std::unordered_map<Rank, std::uint64_t> next_round;
    std::map<std::uint64_t, Round> rounds;
  };

  void Begin(CallId id);
  void Add(CallId id);
  void CompareSet(CallId id);
  /// Answers the call itself if there is no room.
  [[nodiscard]] bool Put(CallId id, const std::string& key, std::string value);
  void AwaitKeys(CallId id);
  void Arrive(CallId id);
  void JoinBroadcast(CallId id);
  void Deliver(CallId id);

  /// Takes a call out of whatever it waits in.
  void Withdraw(CallId id);
  [[nodiscard]] std::string NameAbsentees(Barrier& barrier) const;
  [[nodiscard]] std::string DescribeWait(const Call& call);
  [[nodiscard]] std::optional<Rank> FinishedRankNeededBy(const Call& call) const;
  void FailIfHopeless(CallId id);
  void Succeed(CallId id, std::int64_t number = 0, std::string value = {});
  void Reply(CallId id, std::uint32_t status, std::int64_t number, std::string value);

  std::uint32_t world_size_;
  SendReply send_reply_;
  CallId next_call_ = 0;
  std::map<CallId, Call> calls_;
  std::set<std::pair<Clock::time_point, CallId>> deadlines_;
  std::unordered_map<std::string, std::string> values_;
  std::size_t bytes_ = 0;
  std::unordered_map<std::string, std::set<CallId>> waiting_for_key_;
  std::unordered_map<std::string, Barrier> barriers_;
  std::unordered_map<std::string, Broadcast> broadcasts_;
  std::set<Rank> roots_;  ///< Of any broadcast so far.
  std::set<Rank> finished_ranks_;
};

}  // namespace dslaunch
