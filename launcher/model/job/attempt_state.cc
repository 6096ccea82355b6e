#include "launcher/model/job/attempt_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

bool HasEnded(const v1::RankReport& rank) {
  return rank.state() != v1::RankReport::NOT_STARTED && rank.state() != v1::RankReport::RUNNING;
}

std::string HostsOnlyIn(const std::vector<Member>& these, const std::vector<Member>& those) {
  std::set<NodeId> others;
  for (const Member& member : those) others.insert(member.node);
  std::vector<std::string> hosts;
  for (const Member& member : these) {
    if (!others.contains(member.node)) hosts.push_back(member.host);
  }
  return ListHosts(hosts, 4);
}

}  // namespace

std::string DescribeChange(const std::vector<Member>& before, const std::vector<Member>& after) {
  const std::string gone = HostsOnlyIn(before, after);
  const std::string added = HostsOnlyIn(after, before);
  if (gone.empty() && added.empty()) return {};
  if (before.size() == after.size()) return fmt::format(" with {} in place of {}", added, gone);
  return fmt::format(" on {}{}{}", Count(after.size(), "node"),
                     added.empty() ? "" : ", with " + added,
                     gone.empty() ? "" : ", without " + gone);
}

AttemptState::AttemptState(Attempt number, std::vector<Member> members, Clock::time_point now)
    : number_(number), members_(std::move(members)), began_at_(now), useful_until_(now) {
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

NodeId AttemptState::NodeOf(Rank rank) const {
  return std::prev(std::ranges::upper_bound(members_, rank, {}, &Member::first_rank))->node;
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
  if (end.has_seconds()) rank.set_seconds(end.seconds());
  return true;
}

void AttemptState::RecordProgress(NodeId node, Rank rank, const v1::Progress& progress) {
  if (!Owns(node, rank) || HasEnded(ranks_[rank])) return;
  *ranks_[rank].mutable_progress() = progress;
}

void AttemptState::RecordLoss(NodeId node, Clock::time_point now) {
  if (!index_of_.contains(node)) return;
  if (HasProcesses(node) && !work_[node].empty()) RecordWorkCutShort(node, work_[node]);
  RecordIdle(node);
  RecordOutputEnd(node);
  const Member& member = members_[index_of_.at(node)];
  for (Rank rank = member.first_rank; rank < member.first_rank + member.rank_count; ++rank) {
    if (!HasEnded(ranks_[rank])) Close(rank, v1::RankReport::LOST, now);
  }
}

void AttemptState::RecordWorkCutShort(NodeId node, const std::string& processes) {
  RecordSetback(
      fmt::format("Background work on {} was ended unfinished: {}.", HostOf(node), processes));
  work_.erase(node);
}

void AttemptState::RecordSetback(const std::string& sentence) { setbacks_.insert(sentence); }

std::string AttemptState::DescribeSetbacks() const {
  constexpr std::size_t kMostShown = 4;
  std::string text;
  for (const std::string& sentence : setbacks_ | std::views::take(kMostShown)) {
    text += sentence + "\n";
  }
  if (setbacks_.size() > kMostShown) {
    text += fmt::format("And {} more of the kind.", setbacks_.size() - kMostShown);
  }
  return text;
}

std::vector<NodeId> AttemptState::BusyNodes() const {
  std::vector<NodeId> nodes;
  std::ranges::set_union(with_processes_, with_output_, std::back_inserter(nodes));
  return nodes;
}

bool AttemptState::IsBusy(NodeId node) const {
  return with_processes_.contains(node) || with_output_.contains(node);
}

std::vector<Rank> AttemptState::RanksThatAre(v1::RankReport::State state) const {
  std::vector<Rank> found;
  for (const v1::RankReport& rank : ranks_) {
    if (rank.state() == state) found.push_back(rank.rank());
  }
  return found;
}

void AttemptState::Suspect(Failure failure, Blame blame, Clock::time_point useful_until) {
  if (cause_ && blame <= blame_) return;
  useful_until_ = cause_ ? std::min(useful_until_, useful_until) : useful_until;
  cause_ = std::move(failure);
  blame_ = blame;
}

Evidence AttemptState::EvidenceFrom(const v1::Surveyed& found) const {
  Evidence evidence{.world_size = static_cast<std::uint32_t>(ranks_.size()),
                    .unanswered = RanksThatAre(v1::RankReport::RUNNING),
                    .finished = RanksThatAre(v1::RankReport::SUCCEEDED)};
  const auto may_run = [&](const auto& of) {
    return of.rank() < ranks_.size() && ranks_[of.rank()].state() != v1::RankReport::SUCCEEDED;
  };
  std::ranges::copy_if(found.stacks(), std::back_inserter(evidence.stacks), may_run);
  std::ranges::copy_if(found.records(), std::back_inserter(evidence.records), may_run);
  std::set<Rank> answered;
  for (const v1::RankStack& stack : found.stacks()) answered.insert(stack.rank());
  std::erase_if(evidence.unanswered, [&](Rank rank) { return answered.contains(rank); });
  return evidence;
}

void AttemptState::Conclude(bool was_cancelled, Clock::time_point now) {
  if (IsCompleteSuccess()) {
    cause_.reset();  // It finished after all, whatever was about to end it.
  } else if (!cause_ && !was_cancelled) {
    Suspect(MakeFailure(v1::Cause::LAUNCHER, exit_status::kLauncher,
                        "an agent ended its ranks without saying why"),
            Blame::kOwn, now);
  }
  if (cause_) cause_->AddLine(DescribeSetbacks());
}

std::vector<v1::RankReport> AttemptState::RanksAsOf(Clock::time_point now) const {
  std::vector<v1::RankReport> ranks = ranks_;
  for (v1::RankReport& rank : ranks) {
    if (rank.state() != v1::RankReport::RUNNING) continue;
    rank.set_seconds(Seconds(now - started_at_[rank.rank()]));
  }
  return ranks;
}

v1::AttemptReport AttemptState::MakeReport(Clock::time_point now) const {
  v1::AttemptReport report;
  report.set_attempt(number_);
  report.set_world_size(static_cast<std::uint32_t>(ranks_.size()));
  report.set_node_count(static_cast<std::uint32_t>(members_.size()));
  report.set_seconds(Seconds(Lasted(now)));
  if (cause_) {
    *report.mutable_cause() = cause_->cause;
    report.set_exit_code(cause_->exit_code);
  }
  return report;
}

bool AttemptState::Owns(NodeId node, Rank rank) const {
  if (!index_of_.contains(node)) return false;
  const Member& member = members_[index_of_.at(node)];
  return rank >= member.first_rank && rank - member.first_rank < member.rank_count;
}

void AttemptState::Close(Rank rank, v1::RankReport::State state, Clock::time_point now) {
  if (ranks_[rank].has_pid()) {
    ranks_[rank].set_seconds(Seconds(now - started_at_[rank]));
  }
  ranks_[rank].set_state(state);
}

}  // namespace dslaunch
