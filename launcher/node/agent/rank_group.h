#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/node/agent/activity_reporter.h"
#include "launcher/node/agent/collective_watch.h"
#include "launcher/node/agent/input/debugger_server.h"
#include "launcher/node/agent/input/rank_input.h"
#include "launcher/node/agent/keeper_client.h"
#include "launcher/node/agent/node_witness.h"
#include "launcher/node/agent/output/output_collector.h"
#include "launcher/node/agent/own_command.h"
#include "launcher/node/agent/plan/node_plan.h"
#include "launcher/node/agent/rank_server.h"
#include "launcher/node/agent/restart/restart_aids.h"
#include "launcher/node/agent/step_meter.h"
#include "launcher/node/agent/turns.h"
#include "launcher/node/inspect/stack_collector.h"
#include "launcher/node/inspect/usage_meter.h"
#include "launcher/wire/streams/link.h"

namespace dslaunch {

/// One node's ranks in one attempt, from their start until nothing of them is left.
class RankGroup {
 public:
  /// Has the keeper start the ranks. `own_command` is null unless the node joined by itself.
  /// `store_handover` is rank 0's kStoreVariable. `restarts` is null if the job cannot restart.
  RankGroup(boost::asio::io_context& io, KeeperClient& keeper, Link& link, OwnCommand* own_command,
            const v1::NodeSetup& setup, const NodePlan& plan, const v1::Start& start,
            const std::string& store_handover, RestartAids* restarts);

  void OnKeeperNews(const internal::FromKeeper& news);
  void OnStoreReply(const v1::StoreReply& reply);
  void OnInput(const v1::Input& input) { input_.OnInput(input); }
  void OnDebuggerKeys(const v1::DebuggerKeys& keys);
  void Stop(const v1::Stop& order);
  void Survey(v1::Survey::Kind kind, std::function<void(v1::Surveyed)> done);
  void ResumeOutput() { output_.Resume(); }

  /// Sends the last of the output. No process may be left.
  void FinishOutput();

 private:
  void Send(Lane lane, v1::FromAgent message, Haste haste = Haste::kNow);
  void SendOutput(v1::Output output);
  void SendDebuggerNews(v1::DebuggerNews news);
  [[nodiscard]] bool HasRoomForOutput() const;
  [[nodiscard]] std::vector<WatchedRank> RunningRanks() const;
  [[nodiscard]] v1::Steps MeasureSteps() const {
    return steps_.Measure(collectives_.ReadBackwardPasses());
  }
  void OnSpawned(const internal::Spawned& spawned);
  void OnReaped(const internal::Reaped& reaped);
  void SendEnd(v1::RankEnded ended, Haste haste, const std::function<void(Turns::Action)>& in_turn);
  /// After the end of any rank that is still being looked into.
  void SendInTurn(v1::FromAgent message, Haste haste);
  void AddLastWords(Rank rank, v1::RankEnded& ended);
  [[nodiscard]] std::filesystem::path ErrorFile(Rank rank) const;

  KeeperClient* keeper_;
  Link* link_;
  OwnCommand* own_command_;
  Attempt attempt_;
  Rank first_rank_;
  std::vector<std::uint32_t> local_ranks_;
  bool sends_output_;
  std::size_t output_window_;                  ///< How many bytes may be unacknowledged.
  std::vector<Clock::time_point> started_at_;  ///< They start in order.
  std::map<std::pair<Rank, bool>, std::uint64_t> bytes_sent_;  ///< By rank, and whether on stderr.
  std::map<Rank, pid_t> running_;
  std::map<Rank, v1::RankEnded> words_before_stop_;
  bool is_doomed_ = false;  ///< A look at the stacks may itself have ended a rank.
  NodeWitness witness_;
  StackCollector stacks_;
  UsageMeter usage_;
  StepMeter steps_;
  ActivityReporter activity_;
  Turns turns_;
  CollectiveWatch collectives_;
  Rings rings_;
  OutputCollector output_;
  RankInput input_;
  std::optional<DebuggerServer> debuggers_;
  bool has_pointed_to_prompt_ = false;
  std::unique_ptr<RankServer> server_;
};

}  // namespace dslaunch
