#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launcher/cli/job_description.h"
#include "launcher/coordinator/fleet.h"
#include "launcher/coordinator/rendezvous.h"
#include "launcher/coordinator/stdin_reader.h"
#include "launcher/coordinator/store.h"
#include "launcher/job/job.h"
#include "launcher/output/console.h"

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

  /// Pauses or resumes the ranks and their leases, and calls back once the agents know.
  void Suspend(bool suspended, std::function<void()> done);

 private:
  struct Node {
    std::string host;
    std::string network_id;
  };

  /// Brings the job up to the present, gives it an event and carries out what it then asks for.
  void Tell(const std::function<void()>& event);

  void OnAdmitted(NodeId node, const std::string& host_name);
  void OnMessage(NodeId node, v1::FromAgent& message);
  void OnReady(NodeId node, const v1::Ready& ready);
  void OnRankStarted(NodeId node, Attempt attempt, const v1::RankStarted& start);
  void OnRankEnded(NodeId node, Attempt attempt, const v1::RankEnded& end);
  void OnStoreRequest(NodeId node, v1::StoreRequest request);
  void OnOutput(NodeId node, const v1::Output& output);
  void OnInput(std::string block);
  void RequestInput();
  void WatchStoreDeadline();

  void Do(const action::FindRendezvous& action);
  void Do(const action::StartRanks& action);
  void Do(const action::StopRanks& action);
  void Do(const action::DropNode& action);
  void Do(const action::Announce& action);
  void Do(const action::Finish& action);

  [[nodiscard]] bool HasOwnCommand(NodeId node) const;
  [[nodiscard]] bool SendsOutput(NodeId node) const;
  void AnnounceNotices();

  boost::asio::io_context* io_;
  const JobDescription* description_;
  std::string job_id_;
  Console* console_;
  std::function<void(v1::Report)> on_finished_;
  std::vector<Node> nodes_;
  std::map<std::string, std::vector<std::string>> hosts_by_notice_;
  Job job_;
  Timer job_deadline_;
  Attempt attempt_ = 0;
  std::optional<RendezvousSearch> search_;
  Rendezvous rendezvous_;
  std::optional<Store> store_;
  Timer store_deadline_;
  std::optional<NodeId> stdin_node_;
  std::optional<StdinReader> stdin_;
  Fleet fleet_;  ///< Last, since its events may come at once.
};

}  // namespace dslaunch
