#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>

#include "launcher/base/errors.h"
#include "launcher/model/job/stop_signals.h"
#include "launcher/node/agent/blocking_task.h"
#include "launcher/node/agent/deputy_host.h"
#include "launcher/node/agent/health/node_health.h"
#include "launcher/node/agent/keeper_client.h"
#include "launcher/node/agent/kin.h"
#include "launcher/node/agent/knock.h"
#include "launcher/node/agent/master_port.h"
#include "launcher/node/agent/own_command.h"
#include "launcher/node/agent/plan/node_plan.h"
#include "launcher/node/agent/probes.h"
#include "launcher/node/agent/rank_group.h"
#include "launcher/node/agent/restart/restart_aids.h"
#include "launcher/node/agent/uplink.h"
#include "launcher/node/torch_store/torch_store.h"

namespace dslaunch {

/// How an agent's work ended. Nothing of its ranks is left by then.
struct AgentEnd {
  std::optional<v1::Dismiss> dismissal;
  /// For want of a report in the dismissal:
  int exit_status = 0;
  std::string reason;
};

/// Does on one node what the coordinator asks.
class Agent {
 public:
  struct Options {
    std::unique_ptr<Route> route;
    v1::Greeting greeting;
    Duration start_timeout{};
    OwnCommand* own_command = nullptr;
    MakeParent make_parent;
  };

  Agent(boost::asio::io_context& io, KeeperProcess keeper, Options options,
        std::function<void(AgentEnd)> on_end);

  /// Asks the coordinator to stop the job. If it cannot be asked, the agent ends its own part.
  void OnStopSignal(int signal);
  /// Does nothing once there is a job to be part of.
  void EndIfAlone(int exit_status, const std::string& reason);
  /// Waits for no coordinator, not even a successor.
  void Leave(const std::string& reason);
  void PassSignal(int signal) { keeper_.PassSignal(signal); }
  void ResumeOutput();

 private:
  void Obey(v1::FromCoordinator& message);
  void Prepare(const v1::Prepare& order);
  void ReportReady();
  void AidRestarts(v1::RestartOptions options, LaunchedProgram program);
  void CheckHealth(const v1::FromCoordinator& order);
  /// Checks the node, and sends `message` with the result: in its Ready or Checked, or as its body.
  void SendWithHealth(v1::FromAgent message);
  void Check(const v1::Check& order);
  /// A --venv_script, a file server or a GPU driver may be slow, and heartbeats must go on.
  void ExamineNode(std::function<BlockingTask::Sequel()> work);
  void Listen(std::uint64_t question, const v1::Listen& order);
  void Probe(std::uint64_t question, v1::Probe order);
  void Survey(std::uint64_t question, RankGroup* ranks, v1::Survey::Kind kind);
  void Appoint(const v1::Appointment& appointment);
  void Start(v1::Start& order);
  void OfferTorchStore(const v1::Start& order);
  void OnKeeperNews(const internal::FromKeeper& news);
  void OnKeeperGone(const std::string& how);

  /// Runs `work`, and turns what it throws into Trouble for the coordinator.
  void Guard(const std::function<void()>& work);
  void ReportTrouble(int exit_status, const std::string& reason);
  void Answer(std::uint64_t question, v1::FromAgent answer);
  void End(AgentEnd end);

  boost::asio::io_context* io_;
  OwnCommand* own_command_;
  std::function<void(AgentEnd)> on_end_;
  std::optional<AgentEnd> end_;
  /// What to say if the coordinator drops this node and the job goes on.
  AgentEnd if_dropped_{.exit_status = exit_status::kLauncher,
                       .reason = "this node was dropped from the job"};
  StopSignals stop_signals_;
  KeeperClient keeper_;
  v1::NodeSetup setup_;
  Duration start_timeout_;
  Timer examination_deadline_;
  std::optional<BlockingTask> examination_;
  /// Set if there is a --venv_script. `exec dslaunch` may have left us a shell's children.
  std::optional<std::vector<pid_t>> children_before_script_;
  std::shared_ptr<const NodePlan> plan_;
  std::unique_ptr<RestartAids> restarts_;  ///< Null if the job cannot restart.
  std::optional<NodeHealth> health_;
  std::optional<BlockingTask> code_check_;
  std::optional<MasterPort> master_port_;
  std::unique_ptr<Listener> probe_listener_;
  std::unordered_set<std::string> prober_addresses_;
  std::unique_ptr<Prober> prober_;
  std::optional<KnockListener> knock_listener_;
  std::optional<Knocker> knocker_;
  Attempt attempt_ = 0;
  /// Outlasts this node's ranks, as those of other nodes may still need it.
  std::optional<TorchStore> torch_store_;
  std::unique_ptr<RankGroup> ranks_;
  DeputyHost deputy_;
  Kin kin_;
  Uplink uplink_;  ///< Last, since its events may come at once.
};

/// An AgentMain, for agents that no user typed: forked, or started by ssh, srun or a daemon.
[[nodiscard]] int RunAgent(AgentOrders orders);

}  // namespace dslaunch
