#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/node/agent/activity_reporter.h"
#include "launcher/node/agent/input/rank_input.h"
#include "launcher/node/agent/keeper_client.h"
#include "launcher/node/agent/output/output_collector.h"
#include "launcher/node/agent/plan/node_plan.h"
#include "launcher/node/agent/rank_server.h"
#include "launcher/node/inspect/kernel_evidence.h"
#include "launcher/node/inspect/stack_collector.h"
#include "launcher/node/inspect/usage_meter.h"
#include "launcher/wire/streams/link.h"

namespace dslaunch {

/// One node's ranks in one attempt, from their start until nothing of them is left.
class RankGroup {
 public:
  struct Outlets {
    std::function<void(Lane, v1::FromAgent, Haste)> send;
    OutputCollector::Sink output;
  };

  /// Has the keeper start the ranks.
  RankGroup(boost::asio::io_context& io, KeeperClient& keeper, const v1::NodeSetup& setup,
            const NodePlan& plan, const v1::Start& start, Outlets outlets);

  void OnKeeperNews(const internal::FromKeeper& news);
  void OnStoreReply(const v1::StoreReply& reply);
  void OnInput(const v1::Input& input) { input_.OnInput(input); }
  void Stop(const v1::Stop& order);
  void Survey(v1::Survey::Kind kind, std::function<void(v1::Surveyed)> done);
  void ResumeOutput() { output_.Resume(); }

  /// Sends the last of the output. No process may be left.
  void FinishOutput();

 private:
  void OnSpawned(const internal::Spawned& spawned);
  void OnReaped(const internal::Reaped& reaped);
  void AddLastWords(Rank rank, v1::RankEnded& ended);
  [[nodiscard]] std::filesystem::path ErrorFile(Rank rank) const;

  KeeperClient* keeper_;
  Attempt attempt_;
  Rank first_rank_;
  std::vector<std::uint32_t> local_ranks_;
  std::function<void(Lane, v1::FromAgent, Haste)> send_;
  std::vector<Clock::time_point> started_at_;  ///< They start in order.
  std::map<Rank, pid_t> running_;
  std::map<Rank, v1::RankEnded> words_before_stop_;
  bool is_doomed_ = false;  ///< A look at the stacks may itself have ended a rank.
  KernelEvidence evidence_;
  StackCollector stacks_;
  UsageMeter usage_;
  ActivityReporter activity_;
  Rings rings_;
  OutputCollector output_;
  RankInput input_;
  std::unique_ptr<RankServer> server_;
};

}  // namespace dslaunch
