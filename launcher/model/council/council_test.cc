#include "launcher/model/council/council.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <random>
#include <ranges>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using internal::CouncilMessage;
using internal::Entry;

constexpr Duration kTimeout = 2400ms;
constexpr Duration kStep = 25ms;

v1::Councillor Numbered(CouncillorId id) {
  v1::Councillor councillor;
  councillor.set_id(id);
  return councillor;
}

/// Machines with a councillor and an agent each. Their clocks have different origins, and drift.
///
/// A leader in office renews the lease of each agent that it can reach. It gives the others up as
/// the coordinator does, and starts the next attempt once that decision is committed.
class Machines {
 public:
  Machines(unsigned seed, CouncillorId count) : random_(seed) {
    for (CouncillorId id = 1; id <= count; ++id) {
      Machine& machine = machines_[id];
      machine.origin = 1s * (10 + Below(1000));
      machine.speed = 0.99 + (0.002 * Below(11));
      machine.lease_ends = now_ + kTimeout;
      if (id == 1) machine.archive = Council::Found(Numbered(1));
      Boot(id);
    }
    Propose(1, "charter");
    for (CouncillorId id = 2; id <= count; ++id) At(1).Invite(Numbered(id), ClockOf(1));
  }

  void Run(Duration time) {
    for (const Clock::time_point end = now_ + time; now_ < end && !testing::Test::HasFailure();) {
      now_ += kStep;
      Deliver();
      for (auto& [id, machine] : machines_) {
        if (IsAwake(id)) Work(id);
      }
      Check();
    }
  }

  void Misfortune() {
    CouncillorId id = 1 + Below(machines_.size());
    if (Below(2) == 0) id = Leader().value_or(id);
    const std::uint32_t choice = Below(16);
    if (choice < 3 && machines_[id].council) Boot(id);
    if (choice == 3) Destroy(id);
    if (choice == 4 || choice == 5) Pause(id, 1ms * Below(2 * kTimeout.count()));
    if (choice == 6 || choice == 7) CutOff(id);
    if (choice == 8) {
      for (Machine& machine : std::views::values(machines_)) machine.side = Below(2);
    }
    if (choice == 9) deaf_.emplace(id, 1 + Below(machines_.size()));
    if (choice == 10) longest_delay_ = 1ms * (1 + Below(900));
    if (choice == 11) loss_percent_ = Below(40);
    if (choice >= 12) Heal();
  }

  void Propose(CouncillorId id, const std::string& record) {
    std::vector<Entry> entries(2);
    entries[0].set_record(record + std::to_string(++proposals_));
    entries[1].set_is_passing(true);
    entries[1].set_sums_up(Below(4) == 0);
    At(id).Propose(std::move(entries), ClockOf(id));
  }

  void Destroy(CouncillorId id) { machines_[id].council.reset(); }
  void CutOff(CouncillorId id) { machines_[id].side = static_cast<std::uint32_t>(1 + id); }
  void Pause(CouncillorId id, Duration time) { machines_[id].wakes_at = now_ + time; }
  void Heal() {
    for (Machine& machine : std::views::values(machines_)) machine.side = 0;
    deaf_.clear();
    longest_delay_ = 1ms;
    loss_percent_ = 0;
  }

  [[nodiscard]] std::optional<CouncillorId> Leader() {
    for (const auto& [id, machine] : machines_) {
      if (machine.council && machine.council->IsInOffice(ClockOf(id))) return id;
    }
    return std::nullopt;
  }

  [[nodiscard]] Council& At(CouncillorId id) { return machines_.at(id).council.value(); }
  [[nodiscard]] std::size_t Terms() const { return leader_of_.size(); }
  [[nodiscard]] int Attempts() const { return attempt_; }
  [[nodiscard]] std::uint32_t Below(std::size_t limit) {
    return static_cast<std::uint32_t>(random_() % limit);
  }

 private:
  struct Machine {
    Duration origin{};
    double speed = 1;
    std::uint32_t side = 0;
    Clock::time_point wakes_at;
    Council::Memory archive;
    std::optional<Council> council;
    Clock::time_point next_tick;

    std::map<CouncillorId, Clock::time_point> heard;  ///< A coordinator's, of the agents.
    std::set<CouncillorId> given_up;
    std::uint64_t restart_index = 0;

    int attempt = 1;  ///< An agent's.
    Clock::time_point lease_ends;
  };

  Clock::time_point ClockOf(CouncillorId id) {
    const Machine& machine = machines_[id];
    return Clock::time_point(machine.origin + std::chrono::duration_cast<Clock::duration>(
                                                  now_.time_since_epoch() * machine.speed));
  }

  bool IsAwake(CouncillorId id) { return machines_[id].council && now_ >= machines_[id].wakes_at; }

  bool Reaches(CouncillorId from, CouncillorId to) {
    return machines_[from].side == machines_[to].side && !deaf_.contains({from, to});
  }

  /// As the deputy does when the process has been killed.
  void Boot(CouncillorId id) {
    Machine& machine = machines_[id];
    machine.heard.clear();
    const auto send = [this, id](const CouncilMessage& message) {
      if (!Reaches(id, message.to()) || Below(100) < loss_percent_) return;
      for (int copies = Below(20) == 0 ? 2 : 1; copies > 0; --copies) {
        under_way_.emplace(now_ + 1ms * Below(longest_delay_.count()), message);
      }
    };
    const auto archive = [this, id, &machine](std::span<const Entry> added, bool is_whole) {
      if (is_whole) machine.archive.journal.clear();
      ExtendJournal(machine.archive.journal, added);
      machine.archive.state = At(id).State();
    };
    machine.council.emplace(id, kTimeout, machine.archive,
                            Council::Events{.send = send, .archive = archive}, ClockOf(id));
  }

  void Deliver() {
    while (!under_way_.empty() && under_way_.begin()->first <= now_) {
      const CouncilMessage message = std::move(under_way_.extract(under_way_.begin()).mapped());
      if (IsAwake(message.to())) {
        At(message.to()).Receive(message, ClockOf(message.to()));
      } else if (machines_[message.to()].council) {
        under_way_.emplace(machines_[message.to()].wakes_at, message);
      }
    }
  }

  void Work(CouncillorId id) {
    Machine& machine = machines_[id];
    if (now_ >= machine.next_tick) {
      machine.next_tick = now_ + At(id).TickInterval();
      At(id).Tick(ClockOf(id));
    }
    if (!At(id).Leads()) {
      machine.heard.clear();
      return;
    }
    if (Below(20) == 0) Propose(id, "event");
    if (!At(id).IsInOffice(ClockOf(id))) return;
    Coordinate(id);
  }

  void Coordinate(CouncillorId id) {
    Machine& machine = machines_[id];
    if (machine.heard.empty()) machine.restart_index = 0;
    bool has_lost_one = false;
    for (auto& [node, agent] : machines_) {
      Clock::time_point& heard = machine.heard.try_emplace(node, now_).first->second;
      if (machine.given_up.contains(node)) continue;
      if (agent.council && Reaches(id, node) && Reaches(node, id) && now_ < agent.lease_ends) {
        heard = now_;
        agent.lease_ends = now_ + kTimeout;
      } else if (now_ - heard > kTimeout) {
        machine.given_up.insert(node);
        has_lost_one = true;
      }
    }
    if (has_lost_one) {
      Propose(id, "restart");
      machine.restart_index = At(id).State().last();
    }
    if (machine.restart_index == 0 || At(id).Committed() < machine.restart_index) return;
    machine.restart_index = 0;
    ++attempt_;
    for (auto& [node, agent] : machines_) {
      if (!machine.given_up.contains(node)) agent.attempt = attempt_;
    }
  }

  void Check() {
    int in_office = 0;
    for (auto& [id, machine] : machines_) {
      if (machine.council && now_ < machine.lease_ends) {
        ASSERT_EQ(machine.attempt, attempt_) << "two attempts are alive";
      }
      if (!machine.council || !At(id).Leads()) continue;
      const auto [leader, is_new] = leader_of_.try_emplace(At(id).State().term(), id);
      ASSERT_EQ(leader->second, id) << "a term has two leaders";
      if (At(id).IsInOffice(ClockOf(id))) ++in_office;
      CheckJournal(At(id));
    }
    ASSERT_LE(in_office, 1) << "two leaders are in office";
  }

  void CheckJournal(const Council& leader) {
    std::size_t count = 0;
    for (const Entry& entry : leader.Journal()) {
      if (entry.is_passing()) continue;
      if (count == committed_.size() && entry.index() <= leader.Committed()) {
        committed_.push_back(entry.record());
        committed_in_ = std::max(committed_in_, leader.State().term());
      }
      if (count < committed_.size() && leader.State().term() >= committed_in_) {
        ASSERT_EQ(entry.record(), committed_[count]) << "a committed entry was replaced";
      }
      ++count;
    }
    if (leader.State().term() >= committed_in_) {
      ASSERT_GE(count, committed_.size()) << "a committed entry was lost";
    }
  }

  std::mt19937 random_;
  Clock::time_point now_;
  std::map<CouncillorId, Machine> machines_;
  std::multimap<Clock::time_point, CouncilMessage> under_way_;
  std::set<std::pair<CouncillorId, CouncillorId>> deaf_;
  Duration longest_delay_ = 1ms;
  std::uint32_t loss_percent_ = 0;
  int proposals_ = 0;
  int attempt_ = 1;
  std::map<std::uint64_t, CouncillorId> leader_of_;
  std::vector<std::string> committed_;
  std::uint64_t committed_in_ = 0;
};

TEST(Council, WhateverHappensOneLeadsNothingCommittedIsLostAndAttemptsNeverOverlap) {
  std::size_t elections = 0;
  int restarts = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Machines machines(seed, 2 + (seed % 6));
    for (int round = 0; round < 24; ++round) {
      machines.Run(kStep * machines.Below(50));
      machines.Misfortune();
    }
    ASSERT_FALSE(HasFailure());
    elections += machines.Terms() - 1;
    restarts += machines.Attempts() - 1;
  }
  // Or the schedules prove little.
  EXPECT_GT(elections, 100);
  EXPECT_GT(restarts, 100);
}

TEST(Council, ASuccessorIsInOfficeLongBeforeALeaseRunsOut) {
  for (CouncillorId count = 3; count <= 6; ++count) {
    Machines machines(0, count);
    machines.Run(1s);
    machines.CutOff(1);
    machines.Run(kTimeout * 2 / 3);
    EXPECT_GT(machines.Leader(), 1U) << count;
    EXPECT_EQ(machines.Attempts(), 1);
  }
}

TEST(Council, ALeaderOutlivesAllOthersIfTheyGoOneByOne) {
  Machines machines(0, 7);
  machines.Run(1s);
  for (CouncillorId id = 2; id <= 7; ++id) {
    machines.Destroy(id);
    machines.Run(kTimeout / 2);
    ASSERT_EQ(machines.Leader(), 1U) << id;
  }
  EXPECT_EQ(machines.At(1).State().members_size(), 1);
}

TEST(Council, OfTwoTheLeaderGoesOnAloneAndTheOtherRetires) {
  Machines machines(0, 2);
  machines.Run(1s);
  machines.CutOff(1);
  machines.Run(2 * kTimeout);
  EXPECT_EQ(machines.Leader(), 1U);
  EXPECT_TRUE(machines.At(2).IsRetired());
}

TEST(Council, ALeaderThatStaysOnHindersNoSuccessorAndGivesWayToIt) {
  Machines machines(0, 3);
  machines.Run(1s);
  machines.At(1).StayOn();
  machines.CutOff(1);
  machines.Run(kTimeout * 3 / 2);
  EXPECT_TRUE(machines.At(1).Leads());
  EXPECT_GT(machines.Leader(), 1U);
  machines.Heal();
  machines.Run(1s);
  EXPECT_FALSE(machines.At(1).Leads());
}

TEST(Council, OneThatHasBeenDeposedInvitesNobody) {
  Machines machines(0, 3);
  machines.Run(1s);
  machines.Pause(1, kTimeout * 2 / 3);
  machines.Run(kTimeout);
  ASSERT_FALSE(machines.At(1).Leads());
  const std::size_t others = machines.At(1).Others().size();
  machines.At(1).Invite(Numbered(4), {});
  EXPECT_EQ(machines.At(1).Others().size(), others);
}

TEST(Council, ASlowMemberHoldsUpNoCommitAndComesBack) {
  Machines machines(0, 3);
  machines.Run(1s);
  machines.Pause(2, kTimeout * 3 / 4);
  machines.Propose(1, "event");
  const std::uint64_t index = machines.At(1).State().last();
  machines.Run(2 * kStep);
  EXPECT_GE(machines.At(1).Committed(), index);
  machines.Run(kTimeout / 2);
  EXPECT_EQ(machines.At(1).State().members_size(), 2);
  machines.Run(kTimeout / 2);
  EXPECT_EQ(machines.At(1).State().members_size(), 3);
  EXPECT_EQ(machines.Terms(), 1);
}

}  // namespace
}  // namespace dslaunch
