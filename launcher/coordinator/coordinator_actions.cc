// The half of Coordinator that does what the job asks for.
#include <absl/strings/str_replace.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "launcher/base/text.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/coordinator/node_reports.h"
#include "launcher/coordinator/show_output.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {
namespace {

/// One thread on rank 0's node answers every other node, at each of its addresses.
Duration ProbeTimeout(std::size_t node_count) {
  return std::chrono::seconds(10) + Duration(4 * node_count);
}

/// Up to 512 nodes the windows add up to 16 MiB. A node can overshoot its own by a batch or two.
std::uint32_t OutputWindow(std::size_t node_count) {
  return static_cast<std::uint32_t>(
      std::clamp<std::size_t>((16U << 20U) / node_count, 32U << 10U, 1U << 20U));
}

Duration ActivityInterval(const Timeouts& timeouts) {
  constexpr Duration kLongest = std::chrono::seconds(1);
  return timeouts.hang ? std::clamp(*timeouts.hang / 8, Duration(10), kLongest) : kLongest;
}

}  // namespace

void Coordinator::Do(const action::FindRendezvous& action) {
  AnnounceNotices();
  search_number_ = action.search;
  const std::string& network = nodes_[action.members.front().node].network_id;
  const bool share_loopback = std::ranges::all_of(action.members, [&](const Member& member) {
    return nodes_[member.node].network_id == network;
  });
  search_.emplace(
      RendezvousSearch::Options{
          .members = action.members,
          .share_loopback = share_loopback,
          .credential = share_loopback ? "" : Credential::Generate()->Serialize(),
          .probe_timeout =
              std::min(ProbeTimeout(action.members.size()), description_->timeouts.start / 2),
          // The user's address is that of the first node, and no use once rank 0 has moved.
          .master_address = action.members.front().node == 0 ? description_->master_address : "",
          .master_port = description_->master_port,
          .interface = description_->interface},
      RendezvousSearch::Events{
          .send =
              [this](NodeId node, v1::FromCoordinator message) {
                message.set_question(search_number_);
                fleet_.Send(node, Lane::kControl, std::move(message));
              },
          .on_found =
              [this](Rendezvous found) {
                rendezvous_ = std::move(found);
                if (!rendezvous_.warning.empty()) spdlog::warn("{}", rendezvous_.warning);
                Tell([&] { job_.OnRendezvousFound(search_number_); });
              },
          .on_failed =
              [this](std::map<NodeId, NodeFault> faults) { OnFaults(std::move(faults)); }});
}

void Coordinator::Do(const action::StartRanks& action) {
  attempt_ = action.attempt;
  const Member& last = action.members.back();
  const std::uint32_t world_size = last.first_rank + last.rank_count;
  std::vector<NodeRanks> shown;
  for (const Member& member : action.members) {
    if (SendsOutput(member.node))
      shown.push_back({member.host, member.first_rank, member.rank_count});
  }
  console_->BeginAttempt(attempt_, static_cast<std::uint32_t>(action.members.size()),
                         std::move(shown));
  stragglers_.emplace(world_size);
  store_.emplace(world_size, [this](NodeId node, v1::StoreReply reply) {
    v1::FromCoordinator message;
    message.set_attempt(attempt_);
    *message.mutable_store_reply() = std::move(reply);
    fleet_.Send(node, Lane::kStore, std::move(message));
  });
  SendStarts(action, world_size);
  if (description_->stdin_rank >= world_size) {
    spdlog::warn("--stdin {} names no rank, as the job has {}", *description_->stdin_rank,
                 Count(world_size, "rank"));
  }
}

void Coordinator::SendStarts(const action::StartRanks& action, std::uint32_t world_size) {
  const auto node_count = static_cast<std::uint32_t>(action.members.size());
  v1::FromCoordinator message;
  message.set_attempt(attempt_);
  v1::Start& start = *message.mutable_start();
  if (description_->stdin_rank) start.set_stdin_rank(*description_->stdin_rank);
  start.set_input_is_typed(stdin_->IsKeyboard());
  start.set_output_window_bytes(OutputWindow(node_count));
  start.set_activity_interval_ms(
      static_cast<std::uint32_t>(ActivityInterval(description_->timeouts).count()));
  v1::Assignment& assignment = *start.mutable_assignment();
  assignment.set_job_id(job_id_);
  assignment.set_run_id(description_->run_id.empty() ? job_id_ : description_->run_id);
  assignment.set_attempt(action.attempt);
  assignment.set_max_restarts(description_->max_restarts);
  assignment.set_world_size(world_size);
  assignment.set_node_count(node_count);
  assignment.set_master_port(rendezvous_.master_port);
  DescribeTerminal(*console_, assignment);
  for (std::uint32_t index = 0; index < node_count; ++index) {
    const Member& member = action.members[index];
    start.set_send_output(SendsOutput(member.node));
    start.set_all_may_ask(stdin_->IsKeyboard() && !description_->names_stdin_rank &&
                          !HasOwnCommand(member.node));
    assignment.set_node_rank(index);
    assignment.set_first_rank(member.first_rank);
    ListHiddenRanks(*console_, member.rank_count, assignment);
    assignment.set_host(member.host);
    assignment.set_master_address(rendezvous_.views.at(member.node).master_address);
    assignment.set_interface(rendezvous_.views.at(member.node).interface);
    fleet_.Send(member.node, Lane::kControl, message);
  }
}

void Coordinator::Do(const action::StopRanks& action) {
  stdin_->Disconnect();
  console_->StopHoldingBack();
  fleet_.ReleaseOutput();
  fleet_.Wake();
  v1::FromCoordinator message;
  message.set_attempt(action.attempt);
  message.mutable_stop()->set_signal(action.signal);
  message.mutable_stop()->set_wants_last_lines(action.wants_last_lines);
  for (const NodeId node : action.nodes) fleet_.Send(node, Lane::kControl, message);
}

void Coordinator::Do(const action::ReadStacks& action) {
  ReadStacks(v1::Survey::LAST_STACKS, [this, action](const StackVerdict& verdict) {
    Tell([&] { job_.OnStacksRead(action.attempt, verdict.odd_rank, verdict.text); });
  });
}

void Coordinator::Do(const action::DropNode& action) { fleet_.Drop(action.node); }

void Coordinator::Do(const action::Announce& action) {
  spdlog::log(action.is_warning ? spdlog::level::warn : spdlog::level::info, "{}", action.text);
}

void Coordinator::Do(const action::AnnounceRestart& action) {
  const v1::Cause& cause = action.attempt.cause();
  std::string text = fmt::format("attempt {} ended: {}", action.attempt.attempt(), cause.message());
  if (!cause.last_lines().empty()) text += "\n| " + *cause.last_lines().rbegin();
  text = absl::StrReplaceAll(text + "\n" + action.next, {{"\n", "\n  "}});
  spdlog::warn("{}", text);
  if (description_->method != LaunchMethod::kJoin) return;
  v1::FromCoordinator message;
  message.set_announcement(text);
  fleet_.SendToAll(message);
}

void Coordinator::Do(const action::HintAtSilence& action) {
  spdlog::info(
      "no rank has printed or reported progress for {}; `dslaunch stacks {}` shows where they "
      "are, and --hang-timeout ends a job that stays silent",
      FormatDuration(action.silence), job_id_);
}

void Coordinator::Do(const action::Finish& /*action*/) {
  stdin_->Disconnect();
  v1::Report report = job_.MakeReport();
  report.set_job_id(job_id_);
  const NodeReports reports(report,
                            job_.Latest() ? job_.Latest()->Members() : std::vector<Member>());
  fleet_.Dismiss(
      [&](NodeId node) {
        v1::Dismiss dismissal;
        if (HasOwnCommand(node)) *dismissal.mutable_report() = reports.For(node);
        return dismissal;
      },
      [this, report] { on_finished_(report); });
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
