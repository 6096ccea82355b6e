#include "launcher/job/attempt_state.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace dslaunch {
namespace {

bool HasEnded(const v1::RankReport& rank) {
  return rank.state() != v1::RankReport::NOT_STARTED && rank.state() != v1::RankReport::RUNNING;
}

}  // namespace

AttemptState::AttemptState(Attempt number, std::vector<Member> members)
    : number_(number), members_(std::move(members)) {
  for (const Member& member : members_) {
    index_of_.emplace(member.node, index_of_.size());
    with_processes_.insert(member.node);
    for (std::uint32_t index = 0; index < member.rank_count; ++index) {
      v1::RankReport& rank = ranks_.emplace_back();
      rank.set_rank(member.first_rank + index);
      rank.set_local_rank(index);
      rank.set_host(member.host);
    }
  }
  with_output_ = with_processes_;
  started_at_.resize(ranks_.size());
}

void AttemptState::RecordStart(NodeId node, const v1::RankStarted& start, Clock::time_point now) {
  if (!Owns(node, start.rank())) return;
  v1::RankReport& rank = ranks_[start.rank()];
  if (rank.state() != v1::RankReport::NOT_STARTED) return;
  rank.set_state(v1::RankReport::RUNNING);
  rank.set_pid(start.pid());
  rank.set_local_rank(start.local_rank());
  started_at_[start.rank()] = now;
}

bool AttemptState::RecordEnd(NodeId node, const v1::RankEnded& end, Clock::time_point now) {
  if (!Owns(node, end.rank()) || HasEnded(ranks_[end.rank()])) return false;
  v1::RankReport& rank = ranks_[end.rank()];
  if (end.has_exit_code()) rank.set_exit_code(end.exit_code());
  if (end.has_signal()) rank.set_signal(end.signal());
  if (end.has_progress()) *rank.mutable_progress() = end.progress();
  if (end.was_stopped()) {
    Close(end.rank(), v1::RankReport::STOPPED, now);
  } else if (end.has_exit_code() && end.exit_code() == 0) {
    ++succeeded_;
    Close(end.rank(), v1::RankReport::SUCCEEDED, now);
  } else {
    Close(end.rank(), v1::RankReport::FAILED, now);
  }
  return true;
}

void AttemptState::RecordLoss(NodeId node, Clock::time_point now) {
  if (!HasMember(node)) return;
  RecordIdle(node);
  RecordOutputEnd(node);
  const Member& member = members_[index_of_.at(node)];
  for (Rank rank = member.first_rank; rank < member.first_rank + member.rank_count; ++rank) {
    if (!HasEnded(ranks_[rank])) Close(rank, v1::RankReport::LOST, now);
  }
}

std::vector<NodeId> AttemptState::BusyNodes() const {
  std::vector<NodeId> nodes;
  std::ranges::set_union(with_processes_, with_output_, std::back_inserter(nodes));
  return nodes;
}

std::vector<Rank> AttemptState::RunningRanks() const {
  std::vector<Rank> running;
  for (const v1::RankReport& rank : ranks_) {
    if (rank.state() == v1::RankReport::RUNNING) running.push_back(rank.rank());
  }
  return running;
}

bool AttemptState::Owns(NodeId node, Rank rank) const {
  if (!HasMember(node)) return false;
  const Member& member = members_[index_of_.at(node)];
  return rank >= member.first_rank && rank - member.first_rank < member.rank_count;
}

void AttemptState::Close(Rank rank, v1::RankReport::State state, Clock::time_point now) {
  if (ranks_[rank].has_pid()) {
    ranks_[rank].set_seconds(std::chrono::duration<double>(now - started_at_[rank]).count());
  }
  ranks_[rank].set_state(state);
}

}  // namespace dslaunch
