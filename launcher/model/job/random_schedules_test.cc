#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <utility>

#include "launcher/model/job/job.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLease = 30s;

/// A cluster in which anything may happen in any order. It knows the truth, and the job hears only
/// what gets through: late, repeated, or never.
class World {
 public:
  explicit World(unsigned seed) : random_(seed) {
    policy_.max_nodes = 1 + Below(4);
    policy_.min_nodes = OneIn(3) ? 1 + Below(policy_.max_nodes) : policy_.max_nodes;
    const std::uint32_t spares = OneIn(3) ? 1 + Below(2) : 0;
    policy_.outlives_nodes = spares > 0 || policy_.min_nodes < policy_.max_nodes;
    policy_.max_restarts = Below(4);
    policy_.is_open = OneIn(2) && (policy_.outlives_nodes || policy_.max_restarts > 0);
    if (OneIn(4)) policy_.timeout = 1s * Below(300);
    if (OneIn(3)) policy_.hang_timeout = 1s * (1 + Below(60));
    chaos_ = Below(3) * 4;
    nodes_return_ = !policy_.is_open && !OneIn(4);
    nodes_fall_ill_ = OneIn(3);
    const std::uint32_t expected = policy_.is_open ? policy_.min_nodes : policy_.max_nodes + spares;
    hosts_.assign(expected, "host");
    job_.emplace(policy_, hosts_);
    while (nodes_.size() < expected) AddNode();
  }

  v1::Report Run() {
    for (int step = 0; step < 100'000 && !finished_ && !testing::Test::HasFailure(); ++step) {
      if (step == 3000) chaos_ = 0;
      Step();
      for (const action::Action& next : std::exchange(actions_, {})) {
        EXPECT_FALSE(finished_) << "an action followed Finish";
        std::visit([this](const auto& chosen) { Do(chosen); }, next);
      }
    }
    EXPECT_TRUE(finished_) << "the job never ended";
    const v1::Report report = job_->MakeReport();
    CheckReport(report);
    return report;
  }

  [[nodiscard]] int StartsOnReturnedNodes() const { return starts_on_returned_nodes_; }

  /// The report of a new job that is given only the bytes of this one's events.
  [[nodiscard]] v1::Report Replay(bool is_sifted) const {
    Job again(policy_, hosts_);
    for (const std::string& bytes : is_sifted ? sifted_ : journal_) {
      event::Event event;
      EXPECT_TRUE(event.ParseFromString(bytes));
      static_cast<void>(again.Apply(event));
    }
    return again.MakeReport();
  }

 private:
  using Happening = std::function<void()>;

  struct Node {
    bool is_cut_off = false;
    std::optional<Clock::time_point> noticed_at;
    std::optional<Clock::time_point> lease_ends_at;
    std::deque<Happening> orders;
    std::array<std::deque<Happening>, 2> lanes;
    Attempt attempt = 0;
    std::vector<Rank> running;
    int signal = 0;
    bool is_busy = false;
    bool is_dropped = false;
    bool has_passed = false;  ///< Its latest check, and has had no ranks since.
    int failed_checks = 0;
    int earlier_agents = 0;
  };

  std::uint32_t Below(std::size_t limit) { return static_cast<std::uint32_t>(random_() % limit); }
  bool OneIn(std::size_t chances) { return Below(chances) == 0; }

  static void RunNext(std::deque<Happening>& queue) {
    if (queue.empty()) return;
    const Happening next = std::move(queue.front());
    queue.pop_front();
    next();
  }

  void Tell(event::Event event) {
    event.set_time(event::Ticks(now_));
    journal_.push_back(event.SerializeAsString());
    for (action::Action& next : job_->Apply(event)) actions_.push_back(std::move(next));
    for (const event::Event& kept : job_->Sift(event)) sifted_.push_back(kept.SerializeAsString());
  }

  void Send(NodeId id, std::size_t lane, v1::FromAgent message) {
    message.set_attempt(nodes_[id].attempt);
    nodes_[id].lanes.at(lane).emplace_back(FromAgent(id, [this, id, message] {
      event::Event said = event::NodeSaid(id, "host", message);
      said.mutable_node_said()->set_may_return(nodes_return_);
      Tell(said);
    }));
  }

  /// Once a node is tried again, the fleet lets nothing of its old agent through.
  Happening FromAgent(NodeId id, const Happening& news) {
    return [this, id, news, agent = nodes_[id].earlier_agents] {
      if (nodes_[id].earlier_agents == agent) news();
    };
  }

  v1::Health Examine(Node& node) {
    EXPECT_TRUE(node.running.empty()) << "a node was checked under its ranks";
    v1::Health health;
    if (nodes_fall_ill_ && OneIn(6)) health.set_doubt("full");
    node.has_passed = !nodes_fall_ill_ || !OneIn(5);
    if (!node.has_passed) health.set_failure("fan");
    return health;
  }

  void SendHealth(NodeId id, const v1::FromAgent& message) {
    Send(id, 0, message);
    if (!nodes_[id].has_passed) ++nodes_[id].failed_checks;
  }

  void AddNode() {
    nodes_.emplace_back();
    GetReady(static_cast<NodeId>(nodes_.size() - 1));
  }

  void GetReady(NodeId id) {
    v1::FromAgent message;
    message.mutable_ready()->set_rank_count(1 + Below(3));
    *message.mutable_ready()->mutable_health() = Examine(nodes_[id]);
    SendHealth(id, message);
  }

  void Step() {
    const NodeId id = Below(nodes_.size());
    Node& node = nodes_[id];
    const std::uint32_t choice = Below(1000);
    if (choice < chaos_) {
      Misfortune(id);
    } else if (choice < 25) {
      if (policy_.is_open && nodes_.size() < 10) AddNode();
    } else if (choice < 100) {
      PassTime();
    } else if (choice < 150) {
      if (!heard_.empty()) heard_[Below(heard_.size())]();
    } else if (choice < 250) {
      RunNext(answers_);
    } else if (choice < 400) {
      EndARank(id);
    } else if (node.is_cut_off) {
      return;
    } else if (choice < 600) {
      RunNext(node.orders);
    } else if (auto& lane = node.lanes[Below(2)]; !lane.empty()) {
      heard_.push_back(lane.front());
      RunNext(lane);
    }
  }

  void Misfortune(NodeId id) {
    const std::uint32_t choice = Below(7);
    if (choice < 5) {
      CutOff(nodes_[id]);
    } else if (choice < 6) {
      was_told_to_stop_ = true;
      Tell(event::StopSignal(OneIn(2) ? SIGINT : SIGTERM));
    } else {
      v1::FromAgent message;
      message.mutable_interrupted()->set_signal(SIGTERM);
      message.mutable_interrupted()->set_by_user(OneIn(2));
      Send(id, 0, message);
    }
  }

  /// Its ranks run on, unheard, until its lease ends; it may be noticed well before that.
  void CutOff(Node& node) {
    if (std::exchange(node.is_cut_off, true)) return;
    node.lease_ends_at = now_ + kLease;
    node.noticed_at = now_ + 1s * Below(31);
  }

  void PassTime() {
    const Clock::time_point target = now_ + (OneIn(20) ? 1s * Below(90) : 1ms * Below(2000));
    now_ = std::max(now_, std::min(target, job_->NextDeadline().value_or(target)));
    for (Node& node : nodes_) {
      if (node.lease_ends_at && *node.lease_ends_at <= now_) node.running.clear();
    }
    Tell({});
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      Node& node = nodes_[id];
      if (!node.noticed_at || *node.noticed_at > now_) continue;
      node.noticed_at.reset();
      heard_.push_back(FromAgent(id, [this, id, gone = *node.lease_ends_at] {
        Tell(event::Faults({{id,
                             {.exit_code = 125,
                              .is_lost = true,
                              .ranks_gone_at = gone,
                              .may_return = nodes_return_}}}));
      }));
      heard_.back()();
    }
  }

  void EndARank(NodeId id) {
    Node& node = nodes_[id];
    v1::FromAgent message;
    if (node.running.empty()) {
      if (!std::exchange(node.is_busy, false)) return;
      message.mutable_idle();
      Send(id, 0, message);
      message.mutable_output_end();
      Send(id, 1, message);
      return;
    }
    if (node.is_cut_off) return;
    if (node.signal == 0 && !OneIn(3)) {
      message.mutable_activity()->set_has_new_collectives(OneIn(2));
      if (OneIn(4)) Send(id, 0, message);
      return;
    }
    v1::RankEnded& end = *message.mutable_rank_ended();
    end.set_rank(node.running.back());
    node.running.pop_back();
    end.set_was_stopped(node.signal != 0);
    end.set_exit_code(OneIn(8) ? 3 : 0);
    if (OneIn(2)) end.add_last_lines("gloo: Connection closed by peer");
    if (end.exit_code() == 0 && !end.was_stopped() && node.attempt == attempt_) ++successes_;
    Send(id, 0, message);
  }

  void Do(const action::FindRendezvous& find) {
    answers_.emplace_back([this, search = find.search] { Tell(event::RendezvousFound(search)); });
  }

  void Do(const action::StartRanks& start) {
    EXPECT_EQ(start.attempt, ++attempt_);
    EXPECT_FALSE(was_told_to_stop_) << "a stop signal was followed by a start";
    EXPECT_GE(start.members.size(), policy_.min_nodes);
    EXPECT_LE(start.members.size(), policy_.max_nodes);
    for (const Node& node : nodes_) EXPECT_TRUE(node.running.empty()) << "two attempts overlap";
    successes_ = 0;
    world_size_ = start.members.back().first_rank + start.members.back().rank_count;
    for (const Member& member : start.members) {
      Node& node = nodes_[member.node];
      EXPECT_TRUE(std::exchange(node.has_passed, false)) << "ranks went to an unchecked node";
      EXPECT_FALSE(node.is_dropped) << "ranks went to a dropped node";
      if (node.earlier_agents > 0) ++starts_on_returned_nodes_;
      node.orders.emplace_back([this, &node, member, attempt = start.attempt] {
        EXPECT_EQ(attempt, attempt_) << "an old attempt started late";
        node.attempt = attempt;
        node.signal = 0;
        node.is_busy = true;
        for (Rank i = 0; i < member.rank_count; ++i) node.running.push_back(member.first_rank + i);
      });
    }
  }

  void Do(const action::StopRanks& stop) {
    for (const NodeId id : stop.nodes) {
      nodes_[id].orders.emplace_back([&node = nodes_[id], stop, attempt = attempt_] {
        if (node.attempt == attempt) node.signal = stop.signal;
      });
    }
  }

  void Do(const action::ReadStacks& read) {
    if (OneIn(3)) return;
    event::Event answer;
    answer.mutable_stacks_read()->set_attempt(read.attempt);
    answer.mutable_stacks_read()->set_kind(read.kind);
    answers_.emplace_back([this, answer] { Tell(answer); });
  }

  /// The dismissal may never arrive, but its lease is no longer renewed.
  void Do(const action::DropNode& drop) {
    nodes_[drop.node].is_dropped = true;
    CutOff(nodes_[drop.node]);
  }

  void Do(const action::RetryNode& retry) {
    Node& node = nodes_[retry.node];
    EXPECT_TRUE(nodes_return_ && (policy_.outlives_nodes || policy_.max_restarts > 0));
    EXPECT_TRUE(node.is_dropped) << "a node got a second agent";
    EXPECT_TRUE(node.running.empty()) << "a new agent met the ranks of an old one";
    node = {.earlier_agents = node.earlier_agents + 1};
    if (OneIn(3)) {
      CutOff(node);
    } else {
      GetReady(retry.node);
    }
  }

  void Do(const action::CheckNodes& check) {
    for (const NodeId id : check.nodes) {
      if (check.running != 0) {
        v1::FromAgent answer;
        answer.set_question(check.question);
        answer.mutable_health()->set_failure(OneIn(10) ? "edited" : "");
        // Mostly at once, or few of these short attempts would last until they can grow.
        if (nodes_[id].is_cut_off || OneIn(8)) {
          nodes_[id].orders.emplace_back([this, id, answer] { Send(id, 0, answer); });
        } else {
          Tell(event::NodeSaid(id, "host", answer));
        }
        continue;
      }
      EXPECT_LT(nodes_[id].failed_checks, 2) << "a node was checked after its second failure";
      nodes_[id].orders.emplace_back([this, id, question = check.question] {
        v1::FromAgent answer;
        answer.set_question(question);
        *answer.mutable_health() = Examine(nodes_[id]);
        SendHealth(id, answer);
      });
    }
  }

  void Do(const action::Finish& /*finish*/) { finished_ = true; }
  void Do(const auto& /*words*/) {}

  void CheckReport(const v1::Report& report) const {
    const bool succeeded = report.status() == v1::Report::SUCCEEDED;
    EXPECT_EQ(succeeded, report.exit_code() == 0);
    EXPECT_EQ(succeeded, !report.has_cause());
    if (succeeded) {
      EXPECT_TRUE(attempt_ > 0 && successes_ == world_size_ && !was_told_to_stop_)
          << "success was reported wrongly";
    }
    EXPECT_EQ(report.attempts(), attempt_);
    ASSERT_EQ(report.history_size(), attempt_);
    std::uint32_t counted_restarts = 0;
    for (int i = 0; i + 1 < report.history_size(); ++i) {
      const v1::Cause::Kind kind = report.history(i).cause().kind();
      if (kind == v1::Cause::EXIT || kind == v1::Cause::HANG) ++counted_restarts;
    }
    EXPECT_LE(counted_restarts, policy_.max_restarts);
  }

  std::mt19937 random_;
  JobPolicy policy_{.shutdown_timeout = 10s,
                    .background_timeout = 60s,
                    .start_timeout = 120s,
                    .last_call = 30s,
                    .lease = kLease};
  std::uint32_t chaos_ = 0;
  bool nodes_return_ = false;
  bool nodes_fall_ill_ = false;
  int starts_on_returned_nodes_ = 0;
  Clock::time_point now_;
  std::vector<std::string> hosts_;
  std::optional<Job> job_;
  action::List actions_;
  std::vector<std::string> journal_;
  std::vector<std::string> sifted_;
  std::deque<Node> nodes_;
  std::deque<Happening> answers_;
  std::vector<Happening> heard_;  ///< Any of these may come again.
  Attempt attempt_ = 0;
  std::uint32_t world_size_ = 0;
  std::uint32_t successes_ = 0;
  bool was_told_to_stop_ = false;
  bool finished_ = false;
};

// Under ASan, all of the seeds would take minutes.
#ifdef __SANITIZE_ADDRESS__
constexpr unsigned kSeedDivisor = 20;
#else
constexpr unsigned kSeedDivisor = 1;
#endif

TEST(RandomSchedules, AttemptsNeverOverlapTheJobEndsAndSuccessIsTrue) {
  std::map<v1::Cause::Kind, int> attempts_by_cause;
  int restarted_successes = 0;
  int starts_on_returned_nodes = 0;
  std::map<v1::AbsentNode::State, int> absences;
  for (unsigned seed = 0; seed < 10'000 / kSeedDivisor; ++seed) {
    SCOPED_TRACE(seed);
    World world(seed);
    const v1::Report report = world.Run();
    starts_on_returned_nodes += world.StartsOnReturnedNodes();
    for (const auto& node : report.absent_nodes()) ++absences[node.state()];
    ASSERT_FALSE(HasFailure());
    for (const auto& attempt : report.history()) ++attempts_by_cause[attempt.cause().kind()];
    if (report.attempts() > 1 && !report.has_cause()) ++restarted_successes;
  }
  // The schedules must reach every way of ending, or they prove little.
  if constexpr (kSeedDivisor > 1) return;  // Too few to reach every ending.
  EXPECT_GT(restarted_successes, 500);
  EXPECT_GT(starts_on_returned_nodes, 200);
  EXPECT_GT(absences[v1::AbsentNode::SET_ASIDE], 100);
  EXPECT_EQ(absences[v1::AbsentNode::RETRYING], 0);
  for (const auto kind : {v1::Cause::EXIT, v1::Cause::HANG, v1::Cause::TIMEOUT,
                          v1::Cause::NODE_LOST, v1::Cause::CANCELLED, v1::Cause::RESIZE}) {
    EXPECT_GT(attempts_by_cause[kind], 50) << v1::Cause::Kind_Name(kind);
  }
}

TEST(RandomSchedules, TheJournalledEventsReplayToTheSameReport) {
  for (unsigned seed = 0; seed < 500 / kSeedDivisor; ++seed) {
    World world(seed);
    const v1::Report lived = world.Run();
    ASSERT_EQ(world.Replay(false).SerializeAsString(), lived.SerializeAsString()) << seed;
  }
}

/// All but the accounts of lost time, which go by steps that the journal has left out.
std::string Decisions(v1::Report report) {
  for (v1::AttemptReport& attempt : *report.mutable_history()) attempt.clear_lost_seconds();
  return report.SerializeAsString();
}

TEST(RandomSchedules, TheSiftedEventsReplayToTheSameDecisions) {
  for (unsigned seed = 0; seed < 2000 / kSeedDivisor; ++seed) {
    World world(seed);
    const v1::Report lived = world.Run();
    ASSERT_EQ(Decisions(world.Replay(true)), Decisions(lived)) << seed;
  }
}

TEST(RandomSchedules, NothingIsKeptOfAJobThatOnlySteps) {
  Job job({.hang_timeout = 5s}, {"host"});
  std::int64_t second = 0;
  const auto tell = [&](event::Event event) {
    event.set_time(event::Ticks(Clock::time_point(1s * second++)));
    static_cast<void>(job.Apply(event));
    return job.Sift(event).size();
  };
  v1::FromAgent message;
  message.mutable_ready()->set_rank_count(1);
  tell(event::NodeSaid(0, "host", message));
  tell(event::RendezvousFound(1));
  message.set_attempt(1);
  message.mutable_activity()->set_has_new_collectives(true);
  std::size_t kept = 0;
  for (int step = 0; step < 1000; ++step) {
    const std::size_t more = tell(event::NodeSaid(0, "host", message)) + tell({});
    if (step >= 100) kept += more;
  }
  EXPECT_EQ(job.MakeReport().status(), v1::Report::RUNNING);
  EXPECT_EQ(kept, 0);
}

}  // namespace
}  // namespace dslaunch
