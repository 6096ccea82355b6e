#include "launcher/coordinator/reach/reach.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <map>
#include <optional>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/spawn.h"
#include "launcher/base/text.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/streams/socket_lanes.h"

namespace dslaunch {
namespace {

constexpr Duration kAgentExitPatience = std::chrono::seconds(5);
constexpr int kSendBufferBytes = 1 << 20;

class InheritedRoute final : public Route {
 public:
  InheritedRoute(boost::asio::io_context& io, UniqueFd socket)
      : io_(&io), socket_(std::move(socket)) {}

  void Start(Events events) override {
    events_ = std::move(events);
    events_.on_lanes(OpenSocketLanes(*io_, std::move(socket_)));
  }

  void Reconnect(bool broken) override {
    if (broken) events_.on_failure("its connection to the launcher closed");
  }

  [[nodiscard]] std::string DescribeWait() const override { return "the launcher is silent"; }

 private:
  boost::asio::io_context* io_;
  UniqueFd socket_;
  Events events_;
};

[[noreturn]] void BecomeAgent(const AgentMain& agent_main, AgentOrders orders, int socket,
                              int words) {
  int status = exit_status::kLauncher;
  try {
    // The terminal's signals, and a kill of its process group, are for the launcher to act on.
    ::setsid();
    // Even if someone has stopped it, it must end the ranks of a launcher that is killed.
    ::prctl(PR_SET_PDEATHSIG, SIGCONT);
    ::dup2(OpenDevNull().Get(), STDIN_FILENO);
    ::dup2(words, STDOUT_FILENO);
    ::dup2(words, STDERR_FILENO);
    CloseOtherDescriptors(socket);
    orders.make_route = [socket](auto& io) {
      return std::make_unique<InheritedRoute>(io, UniqueFd(socket));
    };
    status = agent_main(std::move(orders));
  } catch (const std::exception& error) {
    static_cast<void>(WriteAll(STDERR_FILENO, error.what()));
  }
  std::_Exit(status);
}

class LocalAgents final : public Reach {
 public:
  explicit LocalAgents(boost::asio::io_context& io) : io_(&io), patience_(io) {}

  ~LocalAgents() override {
    for (auto& [node, child] : children_) child.socket.Reset();
    // The job has failed before it began. The agents see the sockets close, and leave.
    for (const auto& [node, child] : children_) {
      if (started_) {
        Kill(child.pid);
        ReapDyingChild(child.pid);
      } else {
        ::waitpid(child.pid, nullptr, 0);
      }
    }
  }

  void Fork(NodeId node, const AgentMain& agent_main, AgentOrders orders) {
    auto [ours, theirs] = MakeSocketPair();
    // A batch of output then fits in one write, where the kernel allows so much.
    ::setsockopt(theirs.Get(), SOL_SOCKET, SO_SNDBUF, &kSendBufferBytes, sizeof kSendBufferBytes);
    Pipe words = MakePipe();
    const pid_t pid = ::fork();
    if (pid == 0) {
      // Closed outright, or each agent and keeper would carry two numbers for every earlier node.
      for (const auto& [other, child] : children_) {
        ::close(child.socket.Get());
        ::close(child.words->Get());
      }
      BecomeAgent(agent_main, std::move(orders), theirs.Get(), words.write.Get());
    }
    if (pid < 0) ThrowErrno("cannot fork an agent");
    Child& child = children_[node];
    child.pid = pid;
    child.socket = std::move(ours);
    child.words.emplace(*io_, std::move(words.read));
  }

  void Start(Events events) override {
    started_ = true;
    events_ = std::move(events);
    for (auto& [node, child] : children_) {
      for (auto& [lane, stream] : OpenSocketLanes(*io_, std::move(child.socket))) {
        events_.on_stream(lane, std::move(stream));
      }
      child.words->WhenReadable([this, id = node] { ReadWords(id); });
    }
  }

  void Abandon(NodeId node) override {
    if (const auto child = children_.find(node); child != children_.end()) Kill(child->second.pid);
  }

  void Wake() override {
    for (const auto& [node, child] : children_) ::kill(child.pid, SIGCONT);
  }

  void OnDismissal() override { Wake(); }

  [[nodiscard]] std::string DescribeWait(NodeId /*node*/) const override {
    return "its agent did not answer";
  }

  void Close(std::function<void()> done) override {
    on_closed_ = std::move(done);
    patience_.StartAfter(children_.empty() ? Duration(0) : kAgentExitPatience, [this] {
      for (const auto& [node, child] : children_) Abandon(node);
      on_closed_();
    });
  }

 private:
  struct Child {
    pid_t pid = 0;
    UniqueFd socket;
    /// The stderr of the agent and its keeper. It ends when both have, and so all ranks.
    std::optional<WatchedFd> words;
    std::string last_words;
  };

  /// The keeper is left to clean up. It does not see the end of a frozen agent, and may be frozen
  /// too, so the ranks are not left to it.
  static void Kill(pid_t agent) {
    for (const ProcessStat& process : ReadLiveDescendants(agent)) {
      if (process.parent != agent) ::kill(process.pid, SIGKILL);
    }
    ::kill(agent, SIGKILL);
  }

  void ReadWords(NodeId node) {
    constexpr std::size_t kKept = 4096;
    Child& child = children_.at(node);
    ReadBuffer buffer;
    const auto bytes = ReadSome(child.words->Get(), buffer);
    if (!bytes) {
      Reap(node);
      return;
    }
    child.last_words += *bytes;
    if (child.last_words.size() > kKept) child.last_words.erase(0, child.last_words.size() - kKept);
    child.words->WhenReadable([this, node] { ReadWords(node); });
  }

  void Reap(NodeId node) {
    const Child& child = children_.at(node);
    const std::optional<int> status = ReapDyingChild(child.pid);
    std::string reason = "its agent " + (status ? DescribeWaitStatus(*status) : "has ended");
    if (!Trim(child.last_words).empty()) reason.append(": ").append(Trim(child.last_words));
    children_.erase(node);
    if (!on_closed_) {
      events_.on_failure(node, reason);
    } else if (children_.empty() && patience_.IsRunning()) {
      patience_.Cancel();
      on_closed_();
    }
  }

  boost::asio::io_context* io_;
  std::map<NodeId, Child> children_;
  Events events_;
  bool started_ = false;
  std::function<void()> on_closed_;
  Timer patience_;
};

}  // namespace

std::unique_ptr<Reach> ForkLocalAgents(const ReachContext& context, const AgentMain& agent_main) {
  auto agents = std::make_unique<LocalAgents>(*context.io);
  for (const NodeId node : context.nodes) {
    agents->Fork(
        node, agent_main,
        {.job_id = context.job_id, .node = node, .start_timeout = context.job->timeouts.start});
  }
  return agents;
}

}  // namespace dslaunch
