#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/diagnosis/blame.h"
#include "launcher/model/diagnosis/evidence.h"
#include "launcher/model/job/failure.h"

namespace dslaunch {

constexpr double Seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

/// A node's part in an attempt. Its place among the members is its node rank.
struct Member {
  NodeId node = 0;
  std::string host;
  Rank first_rank = 0;
  std::uint32_t rank_count = 0;

  bool operator==(const Member&) const = default;
};

/// " with c in place of b", or nothing if the nodes are the same.
[[nodiscard]] std::string DescribeChange(const std::vector<Member>& before,
                                         const std::vector<Member>& after);

/// What is known of one attempt's ranks and nodes, and of why it ends. It ignores news that is
/// repeated, or that comes from a node with no say in the matter.
class AttemptState {
 public:
  AttemptState(Attempt number, std::vector<Member> members, Clock::time_point now);

  [[nodiscard]] Attempt Number() const { return number_; }
  [[nodiscard]] const std::vector<Member>& Members() const { return members_; }
  [[nodiscard]] const std::vector<v1::RankReport>& Ranks() const { return ranks_; }
  [[nodiscard]] NodeId NodeOf(Rank rank) const;
  [[nodiscard]] const std::string& HostOf(NodeId node) const {
    return members_[index_of_.at(node)].host;
  }

  void RecordStart(NodeId node, const v1::RankStarted& start, Clock::time_point now);

  /// Whether it was news.
  [[nodiscard]] bool RecordEnd(NodeId node, const v1::RankEnded& end, Clock::time_point now);

  void RecordProgress(NodeId node, Rank rank, const v1::Progress& progress);
  void RecordIdle(NodeId node) { with_processes_.erase(node); }
  void RecordOutputEnd(NodeId node) { with_output_.erase(node); }
  void RecordLoss(NodeId node, Clock::time_point now);

  /// What the node's ranks have left working in the background. Empty once it has finished.
  void RecordWork(NodeId node, const std::string& processes) { work_[node] = processes; }
  void RecordWorkCutShort(NodeId node, const std::string& processes);
  /// With a setback, it is not enough that every rank has succeeded.
  void RecordSetback(const std::string& sentence);
  [[nodiscard]] bool IsCompleteSuccess() const { return HasSucceeded() && setbacks_.empty(); }
  [[nodiscard]] std::string DescribeSetbacks() const;

  /// A busy node may still have processes, or output to send.
  [[nodiscard]] std::vector<NodeId> BusyNodes() const;
  [[nodiscard]] bool IsBusy(NodeId node) const;
  [[nodiscard]] bool HasProcesses(NodeId node) const { return with_processes_.contains(node); }
  [[nodiscard]] bool IsOver() const { return with_processes_.empty() && with_output_.empty(); }
  [[nodiscard]] bool HasSucceeded() const { return succeeded_ == ranks_.size(); }
  [[nodiscard]] bool HasSuccesses() const { return succeeded_ > 0; }
  [[nodiscard]] std::vector<Rank> RanksThatAre(v1::RankReport::State state) const;

  /// A look at the ranks, with what has become of those that gave no stack.
  [[nodiscard]] Evidence EvidenceFrom(const v1::Surveyed& found) const;

  /// Becomes the cause if it is more to blame than the present one.
  void Suspect(Failure failure, Blame blame, Clock::time_point useful_until);
  /// Puts a better account in its place, with the same blame.
  void Restate(Failure failure) { cause_ = std::move(failure); }
  void ForgetCause() { cause_.reset(); }
  /// The cause is the whole job's, whatever else asks for its end.
  void MakeCauseFinal() { is_cause_final_ = true; }
  /// Settles the cause of an attempt that is over. It has none if it succeeded or was cancelled.
  void Conclude(bool was_cancelled, Clock::time_point now);

  [[nodiscard]] const std::optional<Failure>& Cause() const { return cause_; }
  [[nodiscard]] bool HasSureCause() const { return cause_ && blame_ == Blame::kOwn; }
  [[nodiscard]] Blame BlameOfCause() const { return blame_; }
  [[nodiscard]] bool IsCauseFinal() const { return is_cause_final_; }
  [[nodiscard]] Clock::time_point UsefulUntil() const { return useful_until_; }
  [[nodiscard]] Clock::duration Lasted(Clock::time_point now) const { return now - began_at_; }
  /// Ranks, with how long each that still runs has run.
  [[nodiscard]] std::vector<v1::RankReport> RanksAsOf(Clock::time_point now) const;
  [[nodiscard]] v1::AttemptReport MakeReport(Clock::time_point now) const;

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
  std::map<NodeId, std::string> work_;
  std::set<std::string> setbacks_;
  Clock::time_point began_at_;
  Clock::time_point useful_until_;
  std::optional<Failure> cause_;
  Blame blame_ = Blame::kLostPeer;
  bool is_cause_final_ = false;
};

}  // namespace dslaunch
