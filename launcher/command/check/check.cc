#include "launcher/command/check/check.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <set>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/event_loop.h"
#include "launcher/base/redaction.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/base/system.h"
#include "launcher/command/check/check_starter.h"
#include "launcher/command/check/check_table.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/run/fleet_plan.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {
namespace {

/// Each node tries this many of those after it, so that a large cluster is not tried squared.
constexpr std::size_t kMostPeers = 32;
constexpr Duration kProbeTimeout = std::chrono::seconds(5);

/// Asks all nodes three questions in turn: what they have, where they listen, whom they reach.
class Checker {
 public:
  Checker(boost::asio::io_context& io, const JobDescription& job, Fleet::Options fleet,
          std::function<void()> done)
      : job_(&job),
        done_(std::move(done)),
        credential_(Credential::Generate()->Serialize()),
        fleet_(
            io, std::move(fleet),
            {.on_admitted = [this](NodeId node, const v1::Greeting&) { Check(node); },
             .on_message = [this](NodeId node, v1::FromAgent& answer) { Record(node, answer); },
             .on_lost = [this](NodeId node, const std::string& reason) { Fail(node, reason); }}) {
    for (const Host& host : job.hosts) {
      awaited_.insert(static_cast<NodeId>(nodes_.size()));
      nodes_.push_back({.host = host.name});
    }
  }

  void Stop() {
    if (std::exchange(step_, Step::kDone) == Step::kDone) return;
    fleet_.Dismiss([](NodeId) { return v1::Dismiss(); }, done_);
  }

  [[nodiscard]] const std::vector<NodeCheck>& Nodes() const { return nodes_; }

 private:
  enum class Step : std::uint8_t { kCheck, kListen, kProbe, kDone };

  void Check(NodeId node) {
    v1::FromCoordinator question;
    *question.mutable_check()->mutable_setup() = job_->SetupFor(node, fleet_.IsLocal(node));
    question.mutable_check()->set_host(nodes_[node].host);
    fleet_.Send(node, Lane::kControl, std::move(question));
  }

  void Listen() {
    std::set<std::string> networks;
    for (const NodeId node : Answering()) networks.insert(nodes_[node].checked->network_id());
    for (const NodeId node : Answering()) {
      v1::FromCoordinator question;
      question.mutable_listen()->set_credential(credential_);
      question.mutable_listen()->set_loopback_only(networks.size() == 1);
      question.mutable_listen()->set_node(node);
      asked_at_us_[node] = UnixMicroseconds();
      Ask(node, std::move(question));
    }
  }

  void Probe() {
    const std::vector<NodeId> nodes = Answering();
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      v1::FromCoordinator question;
      v1::Probe& probe = *question.mutable_probe();
      probe.set_credential(credential_);
      probe.set_timeout_ms(static_cast<std::uint32_t>(kProbeTimeout.count()));
      for (std::size_t step = 1; step < nodes.size() && step <= kMostPeers; ++step) {
        *probe.add_targets() = targets_.at(nodes[(i + step) % nodes.size()]);
      }
      Ask(nodes[i], std::move(question));
    }
  }

  void Ask(NodeId node, v1::FromCoordinator question) {
    awaited_.insert(node);
    fleet_.Send(node, Lane::kControl, std::move(question));
  }

  void Record(NodeId node, const v1::FromAgent& answer) {
    NodeCheck& check = nodes_[node];
    if (answer.has_checked()) {
      check.checked = answer.checked();
    } else if (answer.has_listening()) {
      RecordListening(node, answer.listening());
    } else if (answer.has_probed()) {
      check.peers_tried = static_cast<std::size_t>(answer.probed().results_size());
      for (const v1::Probed::Result& result : answer.probed().results()) {
        if (!result.paths().empty()) continue;
        check.peers_missed.emplace_back(nodes_.at(result.node()).host,
                                        result.failure().empty() ? "no answer" : result.failure());
      }
    } else if (answer.has_trouble()) {
      check.failure = answer.trouble().reason();
    } else {
      return;
    }
    Settle(node);
  }

  void RecordListening(NodeId node, const v1::Listening& listening) {
    const std::int64_t halfway = (asked_at_us_.at(node) + UnixMicroseconds()) / 2;
    nodes_[node].clock_skew_us = listening.wall_clock_unix_us() - halfway;
    v1::Probe::Target& target = targets_[node];
    target.set_node(node);
    target.set_port(listening.probe_port());
    for (const v1::Address& address : listening.addresses()) {
      if (job_->interface.empty() || address.interface() == job_->interface) {
        target.add_hosts(address.ip());
      }
    }
  }

  void Fail(NodeId node, const std::string& reason) {
    nodes_[node].failure = reason;
    Settle(node);
  }

  void Settle(NodeId node) {
    awaited_.erase(node);
    while (awaited_.empty() && step_ != Step::kDone) {
      if (step_ == Step::kCheck) {
        step_ = Step::kListen;
        Listen();
      } else if (step_ == Step::kListen) {
        step_ = Step::kProbe;
        Probe();
      } else {
        Stop();
      }
    }
  }

  [[nodiscard]] std::vector<NodeId> Answering() const {
    std::vector<NodeId> answering;
    for (NodeId node = 0; node < nodes_.size(); ++node) {
      if (nodes_[node].failure.empty()) answering.push_back(node);
    }
    return answering;
  }

  const JobDescription* job_;
  std::function<void()> done_;
  std::string credential_;
  std::vector<NodeCheck> nodes_;
  Step step_ = Step::kCheck;
  std::set<NodeId> awaited_;
  std::map<NodeId, std::int64_t> asked_at_us_;
  std::map<NodeId, v1::Probe::Target> targets_;
  Fleet fleet_;
};

}  // namespace

int RunCheck(const JobDescription& job) {
  if (job.method == LaunchMethod::kJoin) {
    throw UsageError("check starts the nodes itself, so it needs --hostfile and not joining flags");
  }
  constexpr std::array kStopSignals = {SIGINT, SIGTERM, SIGHUP};
  BlockSignals(kStopSignals);
  EventLoop loop;
  Fleet::Options fleet = PlanFleet(loop.Io(), job, MakeJobId());
  const bool is_all_here =
      std::ranges::all_of(fleet.groups, [](auto& group) { return group.is_local; });
  const StarterCheck starter =
      is_all_here ? StarterCheck{} : CheckStarter(job.method, CurrentEnvironment());
  static_cast<void>(WriteAll(STDOUT_FILENO, starter.line));
  if (starter.is_too_old) return exit_status::kLauncher;

  Checker checker(loop.Io(), job, std::move(fleet), [&] { loop.Stop(); });
  int stop_signal = 0;
  const SignalWatcher signals(loop.Io(), kStopSignals, [&](int signal) {
    stop_signal = signal;
    checker.Stop();
  });
  loop.Run();
  if (stop_signal != 0) return exit_status::ForSignal(stop_signal);

  const std::string text = FormatChecks(checker.Nodes(), !job.setup.program().name().empty());
  static_cast<void>(WriteAll(STDOUT_FILENO, Redact(text)));
  const bool ready =
      std::ranges::all_of(checker.Nodes(), [](auto& node) { return ProblemsOf(node).empty(); });
  return ready ? 0 : exit_status::kLauncher;
}

}  // namespace dslaunch
