#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launcher/coordinator/fleet.h"
#include "launcher/coordinator/input/stdin_relay.h"
#include "launcher/coordinator/output/console.h"
#include "launcher/coordinator/rendezvous.h"
#include "launcher/coordinator/store.h"
#include "launcher/coordinator/surveys.h"
#include "launcher/model/description/job_description.h"
#include "launcher/model/diagnosis/stacks.h"
#include "launcher/model/diagnosis/straggler_watch.h"
#include "launcher/model/job/job.h"

namespace dslaunch {

/// Runs a job: turns what the agents say into the state machine's events, and its actions into
/// messages. The description and the console must outlive it.
class Coordinator {
 public:
  /// `on_finished` runs once nothing of the job is left.
  Coordinator(boost::asio::io_context& io, const JobDescription& description, std::string job_id,
              Fleet::Options fleet, Console& console, std::function<void(v1::Report)> on_finished);

  void OnStopSignal(int signal);
  void Abort(const Failure& failure);
  void PassSignal(int signal);
  void OnConsoleRoom() { fleet_.ReleaseOutput(); }

  /// Pauses or resumes the ranks and their leases, and calls back once the agents know. Does
  /// nothing when the job is over.
  void Suspend(bool suspended, std::function<void()> done);

  /// The job so far.
  [[nodiscard]] v1::Report Snapshot();

  /// Both look at the running ranks without harming them, and call back later.
  void MeasureUsage(std::function<void(std::vector<v1::RankUsage>)> done);
  void CollectStacks(std::function<void(StackVerdict)> done);

 private:
  struct Node {
    std::string host;
    std::string network_id;
    std::optional<std::uint32_t> wanted_seat;
  };

  [[nodiscard]] std::unique_ptr<StdinRelay> MakeStdinRelay(boost::asio::io_context& io);

  /// Brings the job up to the present, gives it an event and carries out what it then asks for.
  void Tell(const std::function<void()>& event);

  // coordinator.cc: what the agents say.
  void OnAdmitted(NodeId node, const v1::Greeting& agent);
  void OnMessage(NodeId node, v1::FromAgent& message);
  void OnAttemptMessage(NodeId node, v1::FromAgent& message);
  void OnFaults(std::map<NodeId, NodeFault> faults);
  void OnReady(NodeId node, const v1::Ready& ready);
  void OnRankEnded(NodeId node, const v1::RankEnded& end);
  void OnActivity(NodeId node, const v1::Activity& activity);
  void OnStoreRequest(NodeId node, v1::StoreRequest request);
  void WatchStoreDeadline();
  void ReadStacks(v1::Survey::Kind kind, std::function<void(StackVerdict)> done);
  [[nodiscard]] std::vector<NodeId> BusyNodes() const;

  // coordinator_actions.cc: what the job asks for.
  void Do(const action::FindRendezvous& action);
  void Do(const action::StartRanks& action);
  void Do(const action::StopRanks& action);
  void Do(const action::ReadStacks& action);
  void Do(const action::DropNode& action);
  static void Do(const action::Announce& action);
  void Do(const action::AnnounceRestart& action);
  void Do(const action::HintAtSilence& action);
  void Do(const action::Finish& action);
  void SendStarts(const action::StartRanks& action, std::uint32_t world_size);
  void AnnounceNotices();
  [[nodiscard]] bool HasOwnCommand(NodeId node) const;
  [[nodiscard]] bool SendsOutput(NodeId node) const;

  const JobDescription* description_;
  std::string job_id_;
  Console* console_;
  std::function<void(v1::Report)> on_finished_;
  std::vector<Node> nodes_;
  std::map<std::string, std::vector<std::string>> hosts_by_notice_;
  Job job_;
  Timer job_deadline_;
  Attempt attempt_ = 0;
  std::uint64_t search_number_ = 0;
  std::optional<RendezvousSearch> search_;
  Rendezvous rendezvous_;
  std::optional<Store> store_;
  Timer store_deadline_;
  std::optional<StragglerWatch> stragglers_;
  Fleet fleet_;
  Surveys surveys_;
  std::unique_ptr<StdinRelay> stdin_;
};

}  // namespace dslaunch
