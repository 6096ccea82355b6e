// Usage: simulated_nodes PORT KEY_FILE ID_FILE NODES RANKS_PER_NODE
//
// Joins NODES agents from one process to a job whose first node listens on loopback. Each has its
// own TLS connection, gRPC streams, heartbeats and address probe, by the real agent's code. Only
// the ranks are make-believe: they ask of the store what ranks/meeting_rank.c does.
#include <absl/log/globals.h>
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/dslaunch.h"
#include "launcher/base/event_loop.h"
#include "launcher/base/spawn.h"
#include "launcher/base/text.h"
#include "launcher/node/agent/probes.h"
#include "launcher/node/agent/uplink.h"
#include "launcher/wire/frames/rank_frame.h"
#include "launcher/wire/streams/greeting.h"
#include "launcher/wire/tls/dialer.h"
#include "launcher/wire/tls/key_file.h"

namespace dslaunch {
namespace {

constexpr Duration kSimulationPatience = std::chrono::minutes(2);

[[noreturn]] void GiveUp(std::string_view why) {
  static_cast<void>(WriteAll(STDERR_FILENO, fmt::format("simulated_nodes: {}\n", why)));
  std::_Exit(1);
}

/// Prints its text once it has been reached so many times.
class Milestone {
 public:
  Milestone(std::uint64_t count, std::string_view text)
      : left_(count), line_(fmt::format("{} {}\n", count, text)) {}

  /// Whether this was the last.
  bool Reach() { return --left_ == 0 && WriteAll(STDOUT_FILENO, line_) == 0; }

 private:
  std::uint64_t left_;
  std::string line_;
};

struct Simulation {
  DialTarget first_node;
  SharedCredential key;
  std::string nccl_id;
  std::uint32_t node_count;
  std::uint32_t ranks_per_node;
  SharedCredential probe_credential;  ///< Like the job's key, it is parsed once for all nodes.
  Milestone joined{node_count, "nodes have joined"};
  Milestone met{std::uint64_t{node_count} * ranks_per_node, "ranks have met"};
  Milestone dismissed{node_count, "nodes were dismissed"};
};

v1::Greeting GreetingOf(NodeId node) {
  v1::Greeting greeting = MakeGreeting();
  greeting.set_job_name("none");
  greeting.set_host_name(fmt::format("simulated-{}", node));
  greeting.set_node(node);
  return greeting;
}

class SimulatedNode {
 public:
  SimulatedNode(boost::asio::io_context& io, Simulation& simulation, NodeId node)
      : io_(&io),
        simulation_(&simulation),
        node_(node),
        uplink_(io, MakeDialRoute(io, simulation.first_node, simulation.key), GreetingOf(node),
                kSimulationPatience,
                {.on_message = [this](const v1::FromCoordinator& message) { Obey(message); },
                 .on_output_credit = [] {},
                 .on_lease = [](auto) {},
                 .on_lost = [](int, const std::string& reason) { GiveUp(reason); }}) {}

 private:
  void Obey(const v1::FromCoordinator& order) {
    if (order.has_prepare()) {
      GetReady();
    } else if (order.has_probe()) {
      Probe(order.question(), order.probe());
    } else if (order.has_start()) {
      Start(order.start().assignment());
    } else if (order.has_store_reply()) {
      OnStoreReply(order.store_reply());
    } else if (order.has_dismiss()) {
      if (order.dismiss().report().status() != v1::Report::SUCCEEDED) GiveUp("the job failed");
      uplink_.Close();
      if (simulation_->dismissed.Reach()) std::_Exit(0);
    } else if (order.has_stop()) {
      GiveUp("the job was stopped");
    }
  }

  void GetReady() {
    v1::FromAgent message;
    message.mutable_ready()->set_rank_count(simulation_->ranks_per_node);
    message.mutable_ready()->set_network_id(fmt::format("network {}", node_));
    Send(Lane::kControl, std::move(message));
    simulation_->joined.Reach();
  }

  void Probe(std::uint64_t question, const v1::Probe& order) {
    SharedCredential& credential = simulation_->probe_credential;
    if (!credential) credential = ParseProbeCredential(order.credential());
    prober_.emplace(*io_, order, credential, [this, question](v1::Probed found) {
      if (found.results(0).paths().empty()) GiveUp(found.results(0).failure());
      v1::FromAgent message;
      message.set_question(question);
      *message.mutable_probed() = std::move(found);
      Send(Lane::kControl, std::move(message));
    });
  }

  void Start(const v1::Assignment& assignment) {
    attempt_ = assignment.attempt();
    running_ = simulation_->ranks_per_node;
    for (std::uint32_t index = 0; index < running_; ++index) {
      v1::FromAgent message;
      message.mutable_rank_started()->set_rank(assignment.first_rank() + index);
      message.mutable_rank_started()->set_local_rank(index);
      message.mutable_rank_started()->set_pid(::getpid());
      Send(Lane::kControl, std::move(message));
    }
    for (std::uint32_t index = 0; index < running_; ++index) {
      Ask(assignment.first_rank() + index, rank_frame::Operation::kBroadcast,
          {"NCCL unique ID", ""});
    }
  }

  void Ask(Rank rank, rank_frame::Operation operation, const std::vector<std::string>& arguments) {
    v1::FromAgent message;
    v1::StoreRequest& request = *message.mutable_store_request();
    request.set_id((std::uint64_t{rank} * 2) +
                   (operation == rank_frame::Operation::kBarrier ? 1 : 0));
    request.set_rank(rank);
    request.set_operation(static_cast<std::uint32_t>(operation));
    request.set_timeout_ms(kSimulationPatience.count());
    request.mutable_arguments()->Assign(arguments.begin(), arguments.end());
    Send(Lane::kStore, std::move(message));
    uplink_.GetLink().Flush();  // Real ranks seldom ask at the very same moment.
  }

  void OnStoreReply(const v1::StoreReply& reply) {
    if (reply.status() != DSLAUNCH_OK) GiveUp(reply.value());
    const auto rank = static_cast<Rank>(reply.id() / 2);
    if (reply.id() % 2 == 0) {
      if (reply.value() != simulation_->nccl_id) GiveUp("the ID is not rank 0's");
      Ask(rank, rank_frame::Operation::kBarrier, {"all have the ID"});
    } else {
      simulation_->met.Reach();
      Exit(rank);
    }
  }

  void Exit(Rank rank) {
    v1::FromAgent message;
    message.mutable_rank_ended()->set_rank(rank);
    message.mutable_rank_ended()->set_exit_code(0);
    Send(Lane::kControl, message);
    if (--running_ > 0) return;
    message.mutable_idle();
    Send(Lane::kControl, message);
    message.mutable_output_end();
    Send(Lane::kLogs, message);
  }

  void Send(Lane lane, v1::FromAgent message) {
    message.set_attempt(attempt_);
    uplink_.GetLink().Send(lane, std::move(message));
  }

  boost::asio::io_context* io_;
  Simulation* simulation_;
  NodeId node_;
  Attempt attempt_ = 0;
  std::uint32_t running_ = 0;
  std::optional<Prober> prober_;
  Uplink uplink_;
};

[[noreturn]] void Simulate(const std::vector<std::string>& argv) {
  if (argv.size() != 6) GiveUp("the arguments are PORT KEY_FILE ID_FILE NODES RANKS_PER_NODE");
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  RaiseOpenFileLimit();
  std::ifstream id_file(argv[3], std::ios::binary);
  Simulation simulation{
      .first_node = {.hosts = {"127.0.0.1"}, .port = ParseNumber<std::uint16_t>(argv[1]).value()},
      .key = LoadKeyFile(argv[2]),
      .nccl_id = {std::istreambuf_iterator<char>(id_file), {}},
      .node_count = ParseNumber<std::uint32_t>(argv[4]).value(),
      .ranks_per_node = ParseNumber<std::uint32_t>(argv[5]).value()};
  EventLoop loop;
  std::list<SimulatedNode> nodes;
  for (NodeId node = 1; node <= simulation.node_count; ++node) {
    nodes.emplace_back(loop.Io(), simulation, node);
  }
  loop.Run();
  GiveUp("the loop ended early");
}

}  // namespace
}  // namespace dslaunch

int main(int argc, char** argv) {
  try {
    dslaunch::Simulate({argv, argv + argc});
  } catch (const std::exception& error) {
    dslaunch::GiveUp(error.what());
  }
}
