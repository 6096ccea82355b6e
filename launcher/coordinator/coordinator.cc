#include "launcher/coordinator/coordinator.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/coordinator/show_output.h"
#include "launcher/model/job/policy.h"

namespace dslaunch {
namespace {

std::vector<std::string> ExpectedHosts(const JobDescription& description) {
  std::vector<std::string> names;
  names.reserve(description.hosts.size());
  for (const Host& host : description.hosts) names.push_back(host.name);
  // Joining nodes are known by number until they come.
  for (auto node = names.size(); node < description.min_nodes; ++node) {
    names.push_back(fmt::format("node rank {}", node));
  }
  return names;
}

}  // namespace

Coordinator::Coordinator(boost::asio::io_context& io, const JobDescription& description,
                         std::string job_id, Fleet::Options fleet, Console& console,
                         std::function<void(v1::Report)> on_finished)
    : description_(&description),
      job_id_(std::move(job_id)),
      console_(&console),
      on_finished_(std::move(on_finished)),
      job_(PolicyOf(description), ExpectedHosts(description), Clock::now()),
      job_deadline_(io),
      store_deadline_(io),
      fleet_(
          io, std::move(fleet),
          {.on_admitted = [this](NodeId node, const auto& agent) { OnAdmitted(node, agent); },
           .on_message = [this](NodeId node, auto& message) { OnMessage(node, message); },
           .on_lost =
               [this](NodeId node, const std::string& reason) {
                 OnFaults(
                     {{node,
                       {.reason = reason, .exit_code = exit_status::kLauncher, .is_lost = true}}});
               }}),
      surveys_(io, fleet_),
      stdin_(MakeStdinRelay(io)) {
  for (std::string& name : ExpectedHosts(description)) nodes_.push_back({.host = std::move(name)});
  Tell([] {});
}

std::unique_ptr<StdinRelay> Coordinator::MakeStdinRelay(boost::asio::io_context& io) {
  const auto send = [this](NodeId node, v1::Input input) {
    v1::FromCoordinator message;
    message.set_attempt(attempt_);
    *message.mutable_input() = std::move(input);
    fleet_.Send(node, Lane::kLogs, std::move(message));
  };
  if (!description_->stdin_rank || ::isatty(STDIN_FILENO) == 0) return MakeStreamRelay(io, send);
  return MakeKeyboardRelay(io, *console_, description_->names_stdin_rank, send);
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
  if (fleet_.IsDismissed()) return;
  stdin_->OnSuspended(suspended);
  v1::FromCoordinator message;
  message.mutable_suspend()->set_suspended(suspended);
  fleet_.SendToAll(message);
  if (suspended) {
    fleet_.WhenDelivered(std::chrono::seconds(2), std::move(done));
  } else {
    job_.ExcuseSilenceUntil(Clock::now());
    done();
  }
}

v1::Report Coordinator::Snapshot() {
  Tell([] {});
  v1::Report report = job_.MakeReport();
  report.set_job_id(job_id_);
  return report;
}

void Coordinator::MeasureUsage(std::function<void(std::vector<v1::RankUsage>)> done) {
  surveys_.Ask(attempt_, BusyNodes(), v1::Survey::USAGE,
               [done = std::move(done)](const v1::Surveyed& found) {
                 done({found.usage().begin(), found.usage().end()});
               });
}

void Coordinator::CollectStacks(std::function<void(StackVerdict)> done) {
  ReadStacks(v1::Survey::STACKS, std::move(done));
}

void Coordinator::Tell(const std::function<void()>& event) {
  const Clock::time_point now = Clock::now();
  job_.ExcuseSilenceUntil(fleet_.AwakeSince(now));
  job_.AdvanceTo(now);
  event();
  for (const action::Action& action : job_.TakeActions()) {
    std::visit([this](const auto& chosen) { this->Do(chosen); }, action);
  }
  if (const auto deadline = job_.NextDeadline()) {
    job_deadline_.StartAt(*deadline, [this] { Tell([] {}); });
  }
}

void Coordinator::OnAdmitted(NodeId node, const v1::Greeting& agent) {
  if (node >= nodes_.size()) nodes_.resize(node + 1);
  v1::FromCoordinator message;
  v1::Prepare& prepare = *message.mutable_prepare();
  if (HasOwnCommand(node)) {
    nodes_[node].host = agent.host_name();
    if (agent.has_node()) nodes_[node].wanted_seat = agent.node();
  } else {
    *prepare.mutable_setup() = description_->SetupFor(node, fleet_.IsLocal(node));
  }
  spdlog::debug("the agent on {} has connected", nodes_[node].host);
  fleet_.Send(node, Lane::kControl, std::move(message));
}

void Coordinator::OnMessage(NodeId node, v1::FromAgent& message) {
  const bool is_for_search = search_ && message.question() == search_number_;
  if (message.has_ready()) {
    OnReady(node, message.ready());
  } else if (message.has_trouble()) {
    OnFaults({{node,
               {.reason = message.trouble().reason(),
                .exit_code = std::max(message.trouble().exit_status(), 1)}}});
  } else if (message.has_interrupted()) {
    Tell([&] {
      job_.OnNodeInterrupted(node, nodes_[node].host, message.interrupted().signal(),
                             message.interrupted().by_user());
    });
  } else if (message.has_listening() && is_for_search) {
    search_->OnListening(node, message.listening());
  } else if (message.has_probed() && is_for_search) {
    search_->OnProbed(node, message.probed());
  } else if (message.has_surveyed()) {
    surveys_.OnAnswer(node, message.question(), message.surveyed());
  } else if (attempt_ != 0 && message.attempt() == attempt_) {
    OnAttemptMessage(node, message);
  }
}

void Coordinator::OnAttemptMessage(NodeId node, v1::FromAgent& message) {
  switch (message.body_case()) {
    case v1::FromAgent::kRankStarted:
      if (message.rank_started().rank() == description_->stdin_rank) {
        stdin_->Connect(node, message.rank_started().rank());
      }
      Tell([&] { job_.OnRankStarted(attempt_, node, message.rank_started()); });
      break;
    case v1::FromAgent::kRankEnded:
      OnRankEnded(node, message.rank_ended());
      break;
    case v1::FromAgent::kActivity:
      OnActivity(node, message.activity());
      break;
    case v1::FromAgent::kRemark:
      Tell([&] { job_.OnRemark(attempt_, node, message.remark()); });
      break;
    case v1::FromAgent::kIdle:
      Tell([&] { job_.OnNodeIdle(attempt_, node); });
      break;
    case v1::FromAgent::kOutputEnd:
      Tell([&] { job_.OnOutputEnd(attempt_, node); });
      break;
    case v1::FromAgent::kStoreRequest:
      OnStoreRequest(node, std::move(*message.mutable_store_request()));
      break;
    case v1::FromAgent::kInputTaken:
      stdin_->OnTaken(message.input_taken());
      break;
    case v1::FromAgent::kAsking:
      stdin_->OnAsking(node, message.asking());
      break;
    case v1::FromAgent::kOutput:
      ShowOutput(*console_, message.output());
      if (console_->IsFull()) fleet_.HoldOutput(node);
      break;
    default:
      break;
  }
}

void Coordinator::OnFaults(std::map<NodeId, NodeFault> faults) {
  for (auto& [node, fault] : faults) {
    fault.host = nodes_[node].host;
    fault.ranks_gone_at = fleet_.RanksGoneAt(node);
  }
  Tell([&] { job_.OnNodeFaults(faults); });
}

void Coordinator::OnReady(NodeId node, const v1::Ready& ready) {
  Node& state = nodes_[node];
  state.network_id = ready.network_id();
  for (const std::string& notice : ready.notices()) hosts_by_notice_[notice].push_back(state.host);
  Tell([&] { job_.OnNodeReady(node, state.host, ready.rank_count(), state.wanted_seat); });
}

void Coordinator::OnRankEnded(NodeId node, const v1::RankEnded& end) {
  Tell([&] { job_.OnRankEnded(attempt_, node, end); });
  // After a failure the others are stopped, and errors from the store would only bury the cause.
  if (end.has_exit_code() && end.exit_code() == 0 && !end.was_stopped()) {
    store_->OnRankFinished(end.rank());
  }
}

void Coordinator::OnActivity(NodeId node, const v1::Activity& activity) {
  Tell([&] { job_.OnActivity(attempt_, node, activity); });
  for (const auto& [rank, progress] : activity.progress()) {
    if (rank >= job_.Latest()->Ranks().size()) continue;
    if (const auto slow = stragglers_->Add(rank, progress)) {
      spdlog::warn("rank {} on {} {}", slow->rank, job_.Latest()->Ranks()[slow->rank].host(),
                   slow->text);
    }
  }
}

void Coordinator::OnStoreRequest(NodeId node, v1::StoreRequest request) {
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

void Coordinator::ReadStacks(v1::Survey::Kind kind, std::function<void(StackVerdict)> done) {
  const auto ranks_that_are = [this](v1::RankReport::State state) {
    return job_.Latest() ? job_.Latest()->RanksThatAre(state) : std::vector<Rank>();
  };
  surveys_.Ask(attempt_, BusyNodes(), kind,
               [ranks_that_are, done = std::move(done)](const v1::Surveyed& found) {
                 std::set<Rank> answered;
                 for (const v1::RankStack& stack : found.stacks()) answered.insert(stack.rank());
                 const auto without_a_stack = [&](v1::RankReport::State state) {
                   std::vector<Rank> ranks = ranks_that_are(state);
                   std::erase_if(ranks, [&](Rank rank) { return answered.contains(rank); });
                   return ranks;
                 };
                 done(JudgeStacks({found.stacks().begin(), found.stacks().end()},
                                  without_a_stack(v1::RankReport::RUNNING),
                                  without_a_stack(v1::RankReport::SUCCEEDED)));
               });
}

std::vector<NodeId> Coordinator::BusyNodes() const {
  return job_.Latest() ? job_.Latest()->BusyNodes() : std::vector<NodeId>();
}

}  // namespace dslaunch
