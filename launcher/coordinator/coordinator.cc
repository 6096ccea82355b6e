#include "launcher/coordinator/coordinator.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/coordinator/show_output.h"
#include "launcher/net/credential.h"

namespace dslaunch {
namespace {

constexpr std::size_t kInputWindow = 128U << 10U;
constexpr Duration kProbeTimeout = std::chrono::seconds(10);

/// The windows add up to about 16 MiB, which is what a stalled reader can cost in flight.
std::uint32_t OutputWindow(std::size_t node_count) {
  return static_cast<std::uint32_t>(
      std::clamp<std::size_t>((16U << 20U) / node_count, 32U << 10U, 1U << 20U));
}

std::vector<std::string> HostNames(const JobDescription& description) {
  std::vector<std::string> names;
  for (const Host& host : description.hosts) names.push_back(host.name);
  if (description.method == LaunchMethod::kJoin) {
    for (auto node = names.size(); node < description.join.node_count; ++node) {
      names.push_back(fmt::format("node rank {}", node));
    }
  }
  return names;
}

}  // namespace

Coordinator::Coordinator(boost::asio::io_context& io, const JobDescription& description,
                         std::string job_id, Fleet::Options fleet, Console& console,
                         std::function<void(v1::Report)> on_finished)
    : io_(&io),
      description_(&description),
      job_id_(std::move(job_id)),
      console_(&console),
      on_finished_(std::move(on_finished)),
      job_({.timeout = description.timeouts.job, .shutdown_timeout = description.timeouts.shutdown},
           HostNames(description), Clock::now()),
      job_deadline_(io),
      store_deadline_(io),
      fleet_(io, std::move(fleet),
             {.on_admitted = [this](NodeId node, const auto& name) { OnAdmitted(node, name); },
              .on_message = [this](NodeId node, auto& message) { OnMessage(node, message); },
              .on_lost =
                  [this](NodeId node, const std::string& reason) {
                    Tell([&] {
                      job_.OnNodeFault(node, {.host = nodes_[node].host,
                                              .reason = reason,
                                              .exit_code = exit_status::kLauncher,
                                              .is_lost = true});
                    });
                  },
              .on_acknowledged =
                  [this](NodeId node, Lane lane) {
                    if (lane == Lane::kLogs && node == stdin_node_) RequestInput();
                  }}) {
  for (std::string& name : HostNames(description)) nodes_.push_back({.host = std::move(name)});
  Tell([] {});
}

void Coordinator::OnStopSignal(int signal) {
  Tell([&] { job_.OnStopSignal(signal); });
}

void Coordinator::Abort(const Failure& failure) {
  Tell([&] { job_.Abort(failure); });
}

void Coordinator::PassSignal(int signal) {
  v1::FromCoordinator message;
  message.mutable_signal_ranks()->set_signal(signal);
  fleet_.SendToAll(message);
}

void Coordinator::Suspend(bool suspended, std::function<void()> done) {
  v1::FromCoordinator message;
  message.mutable_suspend()->set_suspended(suspended);
  fleet_.SendToAll(message);
  fleet_.WhenDelivered(std::chrono::seconds(2), std::move(done));
}

void Coordinator::Tell(const std::function<void()>& event) {
  job_.AdvanceTo(Clock::now());
  event();
  for (const action::Action& action : job_.TakeActions()) {
    std::visit([this](const auto& chosen) { Do(chosen); }, action);
  }
  if (const auto deadline = job_.NextDeadline()) {
    job_deadline_.StartAt(*deadline, [this] { Tell([] {}); });
  }
}

void Coordinator::OnAdmitted(NodeId node, const std::string& host_name) {
  v1::FromCoordinator message;
  v1::Prepare& prepare = *message.mutable_prepare();
  if (HasOwnCommand(node)) {
    nodes_[node].host = host_name;
  } else {
    *prepare.mutable_setup() = description_->SetupFor(node, fleet_.IsLocal(node));
  }
  spdlog::debug("the agent on {} has connected", nodes_[node].host);
  fleet_.Send(node, Lane::kControl, std::move(message));
}

void Coordinator::OnMessage(NodeId node, v1::FromAgent& message) {
  const Attempt attempt = message.attempt();
  if (attempt != 0 && attempt != attempt_) return;
  switch (message.body_case()) {
    case v1::FromAgent::kReady:
      OnReady(node, message.ready());
      break;
    case v1::FromAgent::kTrouble:
      Tell([&] {
        job_.OnNodeFault(node, {.host = nodes_[node].host,
                                .reason = message.trouble().reason(),
                                .exit_code = std::max(message.trouble().exit_status(), 1)});
      });
      break;
    case v1::FromAgent::kInterrupted:
      Tell([&] {
        job_.OnNodeInterrupted(node, message.interrupted().signal(),
                               message.interrupted().by_user());
      });
      break;
    case v1::FromAgent::kListening:
      if (search_) search_->OnListening(node, message.listening());
      break;
    case v1::FromAgent::kProbed:
      if (search_) search_->OnProbed(node, message.probed());
      break;
    case v1::FromAgent::kRankStarted:
      OnRankStarted(node, attempt, message.rank_started());
      break;
    case v1::FromAgent::kRankEnded:
      OnRankEnded(node, attempt, message.rank_ended());
      break;
    case v1::FromAgent::kIdle:
      Tell([&] { job_.OnNodeIdle(attempt, node); });
      break;
    case v1::FromAgent::kOutputEnd:
      Tell([&] { job_.OnOutputEnd(attempt, node); });
      break;
    case v1::FromAgent::kStoreRequest:
      OnStoreRequest(node, std::move(*message.mutable_store_request()));
      break;
    case v1::FromAgent::kOutput:
      OnOutput(node, message.output());
      break;
    case v1::FromAgent::kInspection:
    case v1::FromAgent::kSurveyed:
    case v1::FromAgent::kActivity:
    case v1::FromAgent::BODY_NOT_SET:
      break;
  }
}

void Coordinator::OnReady(NodeId node, const v1::Ready& ready) {
  nodes_[node].network_id = ready.network_id();
  for (const std::string& notice : ready.notices()) {
    hosts_by_notice_[notice].push_back(nodes_[node].host);
  }
  Tell([&] { job_.OnNodeReady(node, nodes_[node].host, ready.rank_count()); });
}

void Coordinator::OnRankStarted(NodeId node, Attempt attempt, const v1::RankStarted& start) {
  if (start.rank() == description_->stdin_rank) {
    stdin_node_ = node;
    stdin_.emplace(*io_, [this](std::string block) { OnInput(std::move(block)); });
    RequestInput();
  }
  Tell([&] { job_.OnRankStarted(attempt, node, start); });
}

void Coordinator::OnRankEnded(NodeId node, Attempt attempt, const v1::RankEnded& end) {
  Tell([&] { job_.OnRankEnded(attempt, node, end); });
  // After a failure the others are stopped, and errors from the store would only bury the cause.
  if (store_ && end.has_exit_code() && end.exit_code() == 0 && !end.was_stopped()) {
    store_->OnRankFinished(end.rank());
  }
}

void Coordinator::OnStoreRequest(NodeId node, v1::StoreRequest request) {
  if (!store_) return;
  const auto deadline = store_->NextDeadline();
  store_->Handle(node, std::move(request), Clock::now());
  if (store_->NextDeadline() != deadline) WatchStoreDeadline();
}

void Coordinator::WatchStoreDeadline() {
  const auto deadline = store_->NextDeadline();
  if (!deadline) return;
  store_deadline_.StartAt(*deadline, [this] {
    store_->AdvanceTo(Clock::now());
    WatchStoreDeadline();
  });
}

void Coordinator::OnOutput(NodeId node, const v1::Output& output) {
  ShowOutput(*console_, output);
  if (console_->IsFull()) fleet_.HoldOutput(node);
}

void Coordinator::OnInput(std::string block) {
  v1::FromCoordinator message;
  message.set_attempt(attempt_);
  message.mutable_input()->set_data(std::move(block));
  message.mutable_input()->set_typed(::isatty(STDIN_FILENO) != 0);
  fleet_.Send(*stdin_node_, Lane::kLogs, std::move(message));
  RequestInput();
}

void Coordinator::RequestInput() {
  if (fleet_.UnacknowledgedBytes(*stdin_node_, Lane::kLogs) < kInputWindow) stdin_->Request();
}

void Coordinator::Do(const action::FindRendezvous& action) {
  AnnounceNotices();
  attempt_ = action.attempt;
  const std::string& network = nodes_[action.members.front().node].network_id;
  const bool share_loopback = std::ranges::all_of(action.members, [&](const Member& member) {
    return nodes_[member.node].network_id == network;
  });
  search_.emplace(
      RendezvousSearch::Options{
          .members = action.members,
          .share_loopback = share_loopback,
          .credential = share_loopback ? "" : Credential::Generate()->Serialize(),
          .probe_timeout = std::min(kProbeTimeout, description_->timeouts.start / 2),
          .master_address = description_->master_address,
          .master_port = description_->master_port,
          .interface = description_->interface},
      RendezvousSearch::Events{.send =
                                   [this](NodeId node, v1::FromCoordinator message) {
                                     message.set_attempt(attempt_);
                                     fleet_.Send(node, Lane::kControl, std::move(message));
                                   },
                               .on_found =
                                   [this](Rendezvous found) {
                                     rendezvous_ = std::move(found);
                                     if (!rendezvous_.warning.empty())
                                       spdlog::warn("{}", rendezvous_.warning);
                                     Tell([&] { job_.OnRendezvousFound(attempt_); });
                                   },
                               .on_failed =
                                   [this](const std::map<NodeId, NodeFault>& faults) {
                                     Tell([&] { job_.OnNodeFaults(faults); });
                                   }});
}

void Coordinator::Do(const action::StartRanks& action) {
  const auto node_count = static_cast<std::uint32_t>(action.members.size());
  const std::uint32_t world_size =
      action.members.back().first_rank + action.members.back().rank_count;
  const std::optional<Rank> stdin_rank = description_->stdin_rank;
  std::vector<NodeRanks> shown;
  for (const Member& member : action.members) {
    if (SendsOutput(member.node))
      shown.push_back({member.host, member.first_rank, member.rank_count});
  }
  console_->BeginAttempt(action.attempt, node_count, std::move(shown));
  store_.emplace(world_size, [this](NodeId node, v1::StoreReply reply) {
    v1::FromCoordinator message;
    message.set_attempt(attempt_);
    *message.mutable_store_reply() = std::move(reply);
    fleet_.Send(node, Lane::kStore, std::move(message));
  });

  v1::FromCoordinator message;
  message.set_attempt(action.attempt);
  v1::Start& start = *message.mutable_start();
  if (stdin_rank) start.set_stdin_rank(*stdin_rank);
  start.set_output_window_bytes(OutputWindow(node_count));
  v1::Assignment& assignment = *start.mutable_assignment();
  assignment.set_job_id(job_id_);
  assignment.set_run_id(description_->run_id.empty() ? job_id_ : description_->run_id);
  assignment.set_attempt(action.attempt);
  assignment.set_max_restarts(description_->max_restarts);
  assignment.set_world_size(world_size);
  assignment.set_node_count(node_count);
  assignment.set_master_port(rendezvous_.master_port);
  assignment.set_output_is_terminal(console_->IsTerminal());
  assignment.set_terminal_columns(console_->ColumnsBesideTag());
  for (std::uint32_t index = 0; index < node_count; ++index) {
    const Member& member = action.members[index];
    start.set_send_output(SendsOutput(member.node));
    assignment.set_node_rank(index);
    assignment.set_first_rank(member.first_rank);
    assignment.set_host(member.host);
    assignment.set_master_address(rendezvous_.views.at(member.node).master_address);
    assignment.set_interface(rendezvous_.views.at(member.node).interface);
    fleet_.Send(member.node, Lane::kControl, message);
  }

  if (stdin_rank >= world_size) {
    spdlog::warn("--stdin {} names no rank, as the job has {}", *stdin_rank,
                 Count(world_size, "rank"));
  }
}

void Coordinator::Do(const action::StopRanks& action) {
  console_->StopHoldingBack();
  fleet_.ReleaseOutput();
  v1::FromCoordinator message;
  message.set_attempt(action.attempt);
  message.mutable_stop()->set_signal(action.signal);
  for (const NodeId node : action.nodes) fleet_.Send(node, Lane::kControl, message);
}

void Coordinator::Do(const action::DropNode& action) { fleet_.Drop(action.node); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): one of an overload set.
void Coordinator::Do(const action::Announce& action) {
  spdlog::log(action.is_warning ? spdlog::level::warn : spdlog::level::info, "{}", action.text);
}

void Coordinator::Do(const action::Finish& /*action*/) {
  stdin_.reset();
  stdin_node_.reset();
  v1::Report report = job_.MakeReport();
  report.set_job_id(job_id_);
  v1::Dismiss dismissal;
  if (description_->method == LaunchMethod::kJoin) *dismissal.mutable_report() = report;
  fleet_.Dismiss(dismissal, [this, report] { on_finished_(report); });
}

bool Coordinator::HasOwnCommand(NodeId node) const {
  return description_->method == LaunchMethod::kJoin && !fleet_.IsLocal(node);
}

bool Coordinator::SendsOutput(NodeId node) const {
  return !HasOwnCommand(node) || description_->join.show_all_nodes;
}

void Coordinator::AnnounceNotices() {
  for (const auto& [notice, hosts] : std::exchange(hosts_by_notice_, {})) {
    if (hosts.size() == nodes_.size()) {
      spdlog::info("{}", notice);
    } else {
      spdlog::info("{}: {}", ListHosts(hosts, 4), notice);
    }
  }
}

}  // namespace dslaunch
