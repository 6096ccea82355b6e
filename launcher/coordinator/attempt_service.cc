#include "launcher/coordinator/attempt_service.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "launcher/base/text.h"

namespace dslaunch {
namespace {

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

AttemptService::AttemptService(Means means, const std::string& job_id,
                               const action::StartRanks& order, const Rendezvous& rendezvous)
    : means_(means),
      number_(order.attempt),
      world_size_(order.members.back().first_rank + order.members.back().rank_count),
      store_(world_size_,
             [this](NodeId node, v1::StoreReply reply) {
               v1::FromCoordinator message;
               message.set_attempt(number_);
               *message.mutable_store_reply() = std::move(reply);
               means_.fleet->Send(node, Lane::kStore, std::move(message));
             }),
      store_deadline_(*means.io),
      stragglers_(world_size_) {
  std::vector<NodeRanks> shown;
  for (const Member& member : order.members) {
    if (!SendsOutput(member.node)) continue;
    shown.push_back({member.host, member.first_rank, member.rank_count});
  }
  means_.console->BeginAttempt(number_, static_cast<std::uint32_t>(order.members.size()),
                               std::move(shown));
  means_.debug_sessions->Open(world_size_);
  SendStarts(job_id, order.members, rendezvous);
  if (const auto rank = means_.description->stdin_rank; rank >= world_size_) {
    spdlog::warn("--stdin {} names no rank, as the job has {}", *rank, Count(world_size_, "rank"));
  }
}

bool AttemptService::Serve(NodeId node, const std::string& host, v1::FromAgent& message) {
  switch (message.body_case()) {
    case v1::FromAgent::kOutput:
      means_.console->Write(message.output());
      means_.debug_sessions->OnOutput(message.output());
      if (means_.console->IsFull()) means_.fleet->HoldOutput(node);
      return false;
    case v1::FromAgent::kDebuggerNews:
      means_.debug_sessions->OnNews(node, message.debugger_news());
      if (means_.console->IsFull()) means_.fleet->HoldOutput(node);
      return false;
    case v1::FromAgent::kStoreRequest:
      OnStoreRequest(node, std::move(*message.mutable_store_request()));
      return false;
    case v1::FromAgent::kInputTaken:
      means_.input->OnTaken(message.input_taken());
      return false;
    case v1::FromAgent::kAsking:
      means_.input->OnAsking(node, message.asking());
      return false;
    case v1::FromAgent::kRankStarted:
      if (const Rank rank = message.rank_started().rank(); rank == means_.description->stdin_rank) {
        means_.input->Connect(node, rank);
      }
      return true;
    case v1::FromAgent::kRankEnded:
      // After a failure the others are stopped, and errors from the store would only bury the
      // cause.
      if (const auto& end = message.rank_ended();
          end.has_exit_code() && end.exit_code() == 0 && !end.was_stopped()) {
        store_.OnRankFinished(end.rank());
      }
      return true;
    case v1::FromAgent::kActivity:
      WatchForStragglers(host, message.activity());
      return true;
    default:
      return true;
  }
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the ranks.
void AttemptService::Stop(const action::StopRanks& order) {
  means_.debug_sessions->Close();
  means_.input->Disconnect();
  means_.console->StopHoldingBack();
  means_.fleet->ReleaseOutput();
  means_.fleet->Wake();
  v1::FromCoordinator message;
  message.set_attempt(number_);
  message.mutable_stop()->set_signal(order.signal);
  message.mutable_stop()->set_wants_last_lines(order.wants_last_lines);
  for (const NodeId node : order.nodes) means_.fleet->Send(node, Lane::kControl, message);
}

bool AttemptService::SendsOutput(NodeId node) const {
  return !means_.description->HasOwnCommand(node) || means_.description->join.show_all_nodes;
}

void AttemptService::SendStarts(const std::string& job_id, const std::vector<Member>& members,
                                const Rendezvous& rendezvous) {
  const JobDescription& job = *means_.description;
  const auto node_count = static_cast<std::uint32_t>(members.size());
  const bool is_typed = means_.input->IsKeyboard();
  v1::FromCoordinator message;
  message.set_attempt(number_);
  v1::Start& start = *message.mutable_start();
  if (job.stdin_rank) start.set_stdin_rank(*job.stdin_rank);
  start.set_input_is_typed(is_typed);
  start.set_may_debug(is_typed || job.detach);
  start.set_output_window_bytes(OutputWindow(node_count));
  start.set_activity_interval_ms(
      static_cast<std::uint32_t>(ActivityInterval(job.timeouts).count()));
  v1::Assignment& assignment = *start.mutable_assignment();
  assignment.set_job_id(job_id);
  assignment.set_run_id(job.run_id.empty() ? job_id : job.run_id);
  assignment.set_attempt(number_);
  assignment.set_max_restarts(job.max_restarts);
  assignment.set_world_size(world_size_);
  assignment.set_node_count(node_count);
  assignment.set_master_port(rendezvous.master_port);
  *start.mutable_torch_store_clients() = rendezvous.store_clients;
  means_.console->DescribeTerminal(assignment);
  for (std::uint32_t index = 0; index < node_count; ++index) {
    const Member& member = members[index];
    start.set_send_output(SendsOutput(member.node));
    start.set_all_may_ask(is_typed && !job.names_stdin_rank && !job.HasOwnCommand(member.node));
    assignment.set_node_rank(index);
    assignment.set_first_rank(member.first_rank);
    means_.console->ListHiddenRanks(member.rank_count, assignment);
    assignment.set_host(member.host);
    assignment.set_master_address(rendezvous.views.at(member.node).master_address);
    assignment.set_interface(rendezvous.views.at(member.node).interface);
    means_.fleet->Send(member.node, Lane::kControl, message);
    start.clear_torch_store_clients();
  }
}

void AttemptService::OnStoreRequest(NodeId node, v1::StoreRequest request) {
  const auto deadline = store_.NextDeadline();
  store_.Handle(node, std::move(request), StoreTime());
  if (store_.NextDeadline() != deadline) WatchStoreDeadline();
}

void AttemptService::WatchStoreDeadline() {
  const auto deadline = store_.NextDeadline();
  if (!deadline) return;
  const Clock::time_point origin =
      means_.journal == nullptr ? Clock::time_point() : means_.journal->BeganAt();
  store_deadline_.StartAt(origin + deadline->time_since_epoch(), [this] { AdvanceStore(); });
}

void AttemptService::AdvanceStore() {
  const Journal::Scope scope(means_.journal);
  if (means_.journal != nullptr) {
    internal::Record record;
    record.set_store_deadline(true);
    means_.journal->Add(std::move(record));
  }
  store_.AdvanceTo(StoreTime());
  WatchStoreDeadline();
}

void AttemptService::LoadStore(std::string_view saved) {
  store_.Load(saved);
  WatchStoreDeadline();
}

Clock::time_point AttemptService::StoreTime() const {
  return means_.journal == nullptr ? Clock::now() : means_.journal->Now();
}

void AttemptService::WatchForStragglers(const std::string& host, const v1::Activity& activity) {
  for (const auto& [rank, progress] : activity.progress()) {
    if (rank >= world_size_) continue;
    if (const auto slow = stragglers_.Add(rank, progress)) {
      spdlog::warn("rank {} on {} {}", slow->rank, host, slow->text);
    }
  }
}

}  // namespace dslaunch
