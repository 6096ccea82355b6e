#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <map>
#include <set>

#include "launcher/model/diagnosis/test_ranks.h"
#include "launcher/model/job/job.h"

namespace dslaunch {

inline constexpr const char* kLostPeer = "gloo/transport/tcp/pair.cc: Connection closed by peer";

/// Nodes a, b, c... of one rank each, which do at once what the job asks, except for exiting.
class JobTest : public testing::Test {
 protected:
  void Begin(std::uint32_t node_count) {
    std::vector<std::string> hosts(node_count);
    for (NodeId node = 0; node < node_count; ++node) hosts[node] = Host(node);
    job.emplace(policy, hosts);
    now = {};
    for (NodeId node = 0; node < node_count; ++node) Join(node);
  }

  [[nodiscard]] std::string Host(NodeId node) const {
    return host_of.contains(node) ? host_of.at(node) : std::string{static_cast<char>('a' + node)};
  }

  void Join(NodeId node) {
    v1::FromAgent message;
    message.mutable_checked()->set_gpu_count(gpu_count);
    if (gpu_count > 0) Say(node, message);
    message.mutable_ready()->set_rank_count(1);
    *message.mutable_ready()->mutable_health() = health[node];
    Say(node, message);
  }

  void Lose(NodeId node, Duration lease_left = {}) {
    Tell(event::Faults({{node,
                         {.host = Host(node),
                          .reason = "silent",
                          .exit_code = 125,
                          .is_lost = true,
                          .ranks_gone_at = now + lease_left,
                          .may_return = nodes_return}}}));
  }

  void Answer(const action::CheckNodes& check) {
    for (const NodeId node : check.nodes) {
      checked += Host(node);
      v1::FromAgent message;
      message.set_question(check.question);
      *message.mutable_health() = health[node];
      if (check.running != 0) message.mutable_health()->set_failure(refusals[node]);
      if (!silent.contains(node)) Say(node, message);
    }
  }

  /// Lets time pass until a node is tried again, and returns how long that took.
  Duration AwaitRetry() {
    const Clock::time_point before = now;
    retried.clear();
    while (retried.empty() && job->NextDeadline() && now - before < std::chrono::hours(1)) {
      now = std::max(now, *job->NextDeadline());
      Tell({});
    }
    return std::chrono::duration_cast<Duration>(now - before);
  }

  void Exit(Rank rank, int code, const std::vector<std::string>& words = {}, bool stopped = false) {
    v1::FromAgent message;
    v1::RankEnded& end = *message.mutable_rank_ended();
    end.set_rank(rank);
    end.set_exit_code(code);
    end.set_was_stopped(stopped);
    end.mutable_last_lines()->Assign(words.begin(), words.end());
    Say(members[rank].node, message);
  }

  /// Every rank that still runs ends as stopped, and every node falls idle.
  void Drain() {
    const std::vector<Member> nodes = members;
    for (const Member& member : nodes) Exit(member.first_rank, 99, {}, /*stopped=*/true);
    v1::FromAgent message;
    message.set_attempt(attempt);
    for (const Member& member : nodes) {
      message.mutable_idle();
      Tell(event::NodeSaid(member.node, member.host, message));
      message.mutable_output_end();
      Tell(event::NodeSaid(member.node, member.host, message));
    }
  }

  void SucceedAll() {
    for (const Member& member : members) Exit(member.first_rank, 0);
  }

  void CutWorkShort(NodeId node) {
    v1::FromAgent message;
    message.mutable_remark()->set_work_cut_short("rsync (pid 7)");
    Say(node, message);
  }

  void Print(NodeId node) {
    v1::FromAgent message;
    message.mutable_activity();
    Say(node, message);
  }

  void Show(const TestRanks& ranks, v1::Survey::Kind kind) {
    event::Event event;
    event.mutable_stacks_read()->set_attempt(attempt);
    event.mutable_stacks_read()->set_kind(kind);
    const std::vector<v1::RankStack>& stacks = ranks.evidence.stacks;
    event.mutable_stacks_read()->mutable_found()->mutable_stacks()->Assign(stacks.begin(),
                                                                           stacks.end());
    Tell(event);
  }

  void ShowSleepers(const std::vector<Rank>& sleepers, v1::Survey::Kind kind = v1::Survey::STACKS) {
    TestRanks ranks(3);
    for (const Rank rank : sleepers) ranks.Put(rank, "load", 40);
    Show(ranks, kind);
  }

  void Say(NodeId node, v1::FromAgent message) {
    message.set_attempt(attempt);
    Tell(event::NodeSaid(node, Host(node), message));
  }

  void Debug(event::Event::Debugging debugging) {
    event::Event event;
    event.set_debugging(debugging);
    Tell(event);
  }

  void Wait(Duration duration) {
    now += duration;
    Tell({});
  }

  void Tell(event::Event event) {
    event.set_time(event::Ticks(now));
    for (const action::Action& next : job->Apply(event)) {
      if (const auto* find = std::get_if<action::FindRendezvous>(&next)) {
        search = find->search;
        if (finds_rendezvous) Tell(event::RendezvousFound(search));
      } else if (const auto* start = std::get_if<action::StartRanks>(&next)) {
        attempt = start->attempt;
        members = start->members;
        signals.clear();
      } else if (const auto* stop = std::get_if<action::StopRanks>(&next)) {
        signals.push_back(stop->signal);
      } else if (std::holds_alternative<action::HintAtSilence>(next)) {
        ++hints;
      } else if (const auto* check = std::get_if<action::CheckNodes>(&next)) {
        Answer(*check);
      } else if (const auto* retry = std::get_if<action::RetryNode>(&next)) {
        retried += Host(retry->node);
      }
    }
  }

  [[nodiscard]] std::string Seats() const {
    std::string seats;
    for (const Member& member : members) seats += member.host;
    return seats;
  }

  [[nodiscard]] v1::Report Report() const { return job->MakeReport(); }

  JobPolicy policy{.shutdown_timeout = std::chrono::seconds(30),
                   .background_timeout = std::chrono::minutes(10),
                   .start_timeout = std::chrono::seconds(120),
                   .last_call = std::chrono::seconds(30),
                   .min_nodes = 3,
                   .max_nodes = 3};
  Clock::time_point now;
  std::optional<Job> job;
  Attempt attempt = 0;
  std::vector<Member> members;
  std::vector<int> signals;
  int hints = 0;
  bool nodes_return = false;
  bool finds_rendezvous = true;
  std::uint64_t search = 0;
  std::uint32_t gpu_count = 0;
  std::map<NodeId, std::string> host_of;
  std::map<NodeId, std::string> refusals;  ///< To start ranks again.
  std::map<NodeId, v1::Health> health;
  std::set<NodeId> silent;  ///< They do not answer a check.
  std::string checked;
  std::string retried;
};

}  // namespace dslaunch
