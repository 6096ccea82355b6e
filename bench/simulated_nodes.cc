// Usage: simulated_nodes daemon PORT | join PORT FIRST_NODE LAST_NODE
//
// Nodes whose ranks are make-believe: they ask of the store what ranks/meeting_rank.c does. Their
// greetings, heartbeats, address probes and work as parents are by the real agent's code.
//
// `daemon` is a real daemon, which starts a process for each node that the coordinator asks for.
// The children of such a node live in its process, and reach it through memory. `join` has its
// nodes in one process, with real connections throughout.
//
// It reads the files `key` and `id`. Each process adds a line to `results` when it is done.
#include <absl/log/globals.h>
#include <fmt/format.h>
#include <sys/resource.h>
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
#include "launcher/coordinator/tree/parenting.h"
#include "launcher/node/agent/kin.h"
#include "launcher/node/agent/knock.h"
#include "launcher/node/agent/probes.h"
#include "launcher/node/agent/uplink.h"
#include "launcher/node/entry/agent_command.h"
#include "launcher/node/entry/daemon.h"
#include "launcher/wire/frames/rank_frame.h"
#include "launcher/wire/streams/greeting.h"
#include "launcher/wire/streams/testing.h"
#include "launcher/wire/tls/dialer.h"
#include "launcher/wire/tls/key_file.h"

namespace dslaunch {
namespace {

constexpr Duration kSimulationPatience = std::chrono::minutes(2);
constexpr std::uint32_t kRanksPerNode = 8;

[[noreturn]] void GiveUp(std::string_view why) {
  static_cast<void>(WriteAll(STDERR_FILENO, fmt::format("simulated_nodes: {}\n", why)));
  std::_Exit(1);
}

/// What the nodes of this process share.
struct Simulation {
  explicit Simulation(std::string name) : job_name(std::move(name)) {
    std::ifstream file("id", std::ios::binary);
    nccl_id.assign(std::istreambuf_iterator<char>(file), {});
  }

  void OnRankMet() {
    ++ranks_met;
    last_met_at = Clock::now();
  }

  void OnNodeDismissed() {
    if (++dismissed != nodes) return;
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    std::ofstream("results", std::ios::app) << fmt::format(
        "{} {} {} {}\n", nodes, ranks_met,
        std::chrono::duration<double>(last_met_at.time_since_epoch()).count(), usage.ru_maxrss);
    // Once the last acknowledgement has left.
    Post(loop.Io(), [] { std::_Exit(0); });
  }

  EventLoop loop;
  std::string job_name;
  std::string nccl_id;
  SharedCredential probe_credential;  ///< Parsed once for all nodes.
  std::uint32_t nodes = 0;
  std::uint32_t dismissed = 0;
  std::uint32_t ranks_met = 0;
  Clock::time_point last_met_at;
};

v1::Greeting GreetingOf(const Simulation& simulation, NodeId node) {
  v1::Greeting greeting = MakeGreeting();
  greeting.set_job_name(simulation.job_name);
  greeting.set_host_name(fmt::format("simulated-{}", node));
  greeting.set_node(node);
  return greeting;
}

class SimulatedNode {
 public:
  SimulatedNode(Simulation& simulation, NodeId node, std::unique_ptr<Route> route,
                MakeParent make_parent)
      : io_(&simulation.loop.Io()),
        simulation_(&simulation),
        node_(node),
        kin_(*io_, uplink_, std::move(make_parent)),
        uplink_(*io_, std::move(route), GreetingOf(simulation, node), kSimulationPatience,
                {.on_message = [this](const v1::FromCoordinator& message) { Obey(message); },
                 .on_output_credit = [] {},
                 .on_lease = [](auto) {},
                 .on_lost = [](int, const std::string& reason) { GiveUp(reason); }}) {
    ++simulation.nodes;
  }

  void Connect(Lanes lanes) { uplink_.Connect(std::move(lanes)); }

 private:
  void Obey(const v1::FromCoordinator& order) {
    if (order.has_prepare()) {
      GetReady();
    } else if (order.has_appointment() || order.has_referral()) {
      kin_.Obey(order);
    } else if (order.has_probe()) {
      Probe(order.question(), order.probe());
    } else if (order.has_start()) {
      Start(order.start().assignment());
    } else if (order.has_store_reply()) {
      OnStoreReply(order.store_reply());
    } else if (order.has_dismiss()) {
      uplink_.Close();
      simulation_->OnNodeDismissed();
    } else if (order.has_stop()) {
      GiveUp("the job was stopped");
    }
  }

  void GetReady() {
    v1::FromAgent message;
    message.mutable_ready()->set_rank_count(kRanksPerNode);
    message.mutable_ready()->set_network_id(fmt::format("network {}", node_));
    Send(Lane::kControl, std::move(message));
  }

  void Probe(std::uint64_t question, const v1::Probe& order) {
    const auto answer = [this, question](v1::Probed found) {
      v1::FromAgent message;
      message.set_question(question);
      *message.mutable_probed() = std::move(found);
      Send(Lane::kControl, std::move(message));
    };
    if (!order.knock_secret().empty()) {
      knocker_.emplace(*io_, order, answer);
      return;
    }
    SharedCredential& credential = simulation_->probe_credential;
    if (!credential) credential = ParseProbeCredential(order.credential());
    prober_.emplace(*io_, order, credential, answer);
  }

  void Start(const v1::Assignment& assignment) {
    attempt_ = assignment.attempt();
    running_ = kRanksPerNode;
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
      simulation_->OnRankMet();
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
  std::optional<Knocker> knocker_;
  Kin kin_;
  Uplink uplink_;
};

class NoRoute final : public Route {
 public:
  void Start(Events /*events*/) override {}
  void Reconnect(bool /*broken*/) override {}
  [[nodiscard]] std::string DescribeWait() const override { return "it has only its parent"; }
};

class ChildrenInMemory final : public Reach {
 public:
  explicit ChildrenInMemory(Simulation& simulation) : simulation_(&simulation) {}

  void Start(Events events) override { events_ = std::move(events); }

  void TakeOn(const v1::Charge& charge) override {
    if (charge.has_agent()) GiveUp("a parent was lost");
    Lanes lanes;
    for (const Lane lane : kLanes) {
      auto [childs, parents] = MemoryStream::MakePair(simulation_->loop.Io());
      lanes[lane] = std::move(childs);
      events_.on_stream(lane, std::move(parents));
    }
    children_.emplace_back(*simulation_, charge.node(), std::make_unique<NoRoute>(), nullptr)
        .Connect(std::move(lanes));
  }

  [[nodiscard]] std::string DescribeWait(NodeId /*node*/) const override { return {}; }
  void Close(std::function<void()> done) override { done(); }

 private:
  Simulation* simulation_;
  Events events_;
  std::list<SimulatedNode> children_;
};

int RunStartedNode(const AgentOrders& orders) {
  Simulation simulation(orders.job_id);
  const auto reach_children = [&](const ReachContext&, const v1::BranchSetup&, auto& /*serving*/) {
    return std::make_unique<ChildrenInMemory>(simulation);
  };
  // NOLINTNEXTLINE(misc-const-correctness): its callbacks change it.
  SimulatedNode node(simulation, orders.node, orders.make_route(simulation.loop.Io()),
                     Parenting(reach_children));
  simulation.loop.Run();
  return 1;
}

int RunJoiningNodes(std::uint16_t port, NodeId first, NodeId last) {
  Simulation simulation("none");
  const SharedCredential key = LoadKeyFile("key");
  std::list<SimulatedNode> nodes;
  for (NodeId node = first; node <= last; ++node) {
    nodes.emplace_back(
        simulation, node,
        MakeDialRoute(simulation.loop.Io(), {.hosts = {"127.0.0.1"}, .port = port}, key),
        Parenting());
  }
  simulation.loop.Run();
  return 1;
}

int Simulate(const std::vector<std::string>& argv) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  RaiseOpenFileLimit();
  if (argv.size() == 2 && argv[1] == "agent") return RunAgentCommand(RunStartedNode);
  if (argv.size() == 3 && argv[1] == "daemon") {
    return RunDaemon("", ParseNumber<std::uint16_t>(argv[2]).value(), "key");
  }
  if (argv.size() != 5 || argv[1] != "join") GiveUp("say `daemon PORT` or `join PORT FIRST LAST`");
  return RunJoiningNodes(ParseNumber<std::uint16_t>(argv[2]).value(),
                         ParseNumber<NodeId>(argv[3]).value(),
                         ParseNumber<NodeId>(argv[4]).value());
}

}  // namespace
}  // namespace dslaunch

int main(int argc, char** argv) {
  try {
    std::_Exit(dslaunch::Simulate({argv, argv + argc}));
  } catch (const std::exception& error) {
    dslaunch::GiveUp(error.what());
  }
}
