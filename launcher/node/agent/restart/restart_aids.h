#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/timer.h"
#include "launcher/node/agent/keeper_client.h"
#include "launcher/node/agent/plan/node_plan.h"
#include "launcher/node/agent/restart/hook_channel.h"
#include "launcher/node/agent/restart/launched_program.h"
#include "launcher/node/agent/restart/source_copies.h"

namespace dslaunch {

/// Keeps a node ready for the next attempt: with the launched code, and with standbys.
class RestartAids {
 public:
  /// All must outlive it.
  struct Node {
    KeeperClient* keeper;
    const v1::NodeSetup* setup;
    const NodePlan* plan;
  };

  RestartAids(boost::asio::io_context& io, Node node, v1::RestartOptions options,
              LaunchedProgram program, std::function<void(v1::FromAgent)> send);

  /// Before the ranks are spawned. Throws NodeProblem if they must not be.
  void OnStart(const v1::Start& start);
  /// What OnStart requires of a restart, for any thread. It may block, and throws the same.
  [[nodiscard]] std::function<void()> MakeCodeCheck() const;
  void PrepareRank(std::uint32_t position, Environment& variables) const;
  void OnActivity(const v1::Activity& activity);
  void OnKeeperNews(const internal::FromKeeper& news);
  void OnKit(const v1::RestartKit& kit);

 private:
  enum class Phase : std::uint8_t { kSpare, kStarting, kUnderWay, kEnding };

  [[nodiscard]] bool WantsStandbys() const;
  void AwaitFirstStep();
  void OnUnderWay();
  void OnHookNews(const HookChannel::News& news);
  void SendKitSoon();
  void SendKit();
  void StartStandbysSoon();
  [[nodiscard]] internal::SpawnRanks MakeStandbyOrder() const;
  void StartStandbys();
  void WatchMemory();
  void TellOfColdStart(std::string reason);
  void Notify(std::string text);

  Node node_;
  v1::RestartOptions options_;
  LaunchedProgram program_;
  std::function<void(v1::FromAgent)> send_;
  HookChannel hooks_;
  SourceCopies copies_;
  Phase phase_ = Phase::kSpare;
  /// This node's latest. A spare expects one like that of rank 0's node.
  v1::Start start_;
  std::int64_t attempt_began_at_us_ = 0;
  bool uses_torch_ = false;  ///< Such a job prints long before it trains.
  bool has_new_opening_ = false;
  bool has_sent_record_ = false;
  std::string last_notice_;
  Timer next_kit_;
  Timer next_standbys_;
  Timer next_memory_look_;
};

}  // namespace dslaunch
