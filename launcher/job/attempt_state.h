#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// A node's part in an attempt. Its place among the members is its node rank.
struct Member {
  NodeId node = 0;
  std::string host;
  Rank first_rank = 0;
  std::uint32_t rank_count = 0;

  bool operator==(const Member&) const = default;
};

/// What is known of one attempt's ranks and nodes. It ignores news that is repeated, or that
/// comes from a node with no say in the matter.
class AttemptState {
 public:
  AttemptState(Attempt number, std::vector<Member> members);

  [[nodiscard]] Attempt Number() const { return number_; }
  [[nodiscard]] const std::vector<Member>& Members() const { return members_; }
  [[nodiscard]] const std::vector<v1::RankReport>& Ranks() const { return ranks_; }
  [[nodiscard]] bool HasMember(NodeId node) const { return index_of_.contains(node); }

  void RecordStart(NodeId node, const v1::RankStarted& start, Clock::time_point now);

  /// Whether it was news.
  [[nodiscard]] bool RecordEnd(NodeId node, const v1::RankEnded& end, Clock::time_point now);

  void RecordIdle(NodeId node) { with_processes_.erase(node); }
  void RecordOutputEnd(NodeId node) { with_output_.erase(node); }
  void RecordLoss(NodeId node, Clock::time_point now);

  /// The nodes that may still have processes, or output to send.
  [[nodiscard]] std::vector<NodeId> BusyNodes() const;
  [[nodiscard]] bool IsOver() const { return with_processes_.empty() && with_output_.empty(); }
  [[nodiscard]] bool AllRanksSucceeded() const { return succeeded_ == ranks_.size(); }
  [[nodiscard]] std::vector<Rank> RunningRanks() const;

 private:
  [[nodiscard]] bool Owns(NodeId node, Rank rank) const;
  void Close(Rank rank, v1::RankReport::State state, Clock::time_point now);

  Attempt number_;
  std::vector<Member> members_;
  std::map<NodeId, std::size_t> index_of_;
  std::vector<v1::RankReport> ranks_;
  std::vector<Clock::time_point> started_at_;
  std::size_t succeeded_ = 0;
  std::set<NodeId> with_processes_;
  std::set<NodeId> with_output_;
};

}  // namespace dslaunch
