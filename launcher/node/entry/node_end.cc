#include "launcher/node/entry/node_end.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/node/entry/agent_socket.h"
#include "launcher/wire/tunnel/words.h"

namespace dslaunch {
namespace {

// How long a stalled session may hold us once the agent has let go of it.
constexpr int kFlushPatienceMs = 5000;
// A dying sshd closes our descriptors a moment apart. This must stay well below the time for which
// SshGuard spares the clients of a dead launcher.
constexpr int kHangUpPatienceMs = 500;
constexpr int kAgentExitPatienceMs = 500;

/// Moves bytes one way. What cannot be written is dropped, so that the end is still found.
class OneWay {
 public:
  OneWay(int from, int to) : from_(from), to_(to) {}

  [[nodiscard]] bool HasEnded() const { return has_ended_; }

  [[nodiscard]] pollfd Interest() const {
    if (has_ended_) return {.fd = -1};
    return held_.empty() ? pollfd{.fd = from_, .events = POLLIN}
                         : pollfd{.fd = to_, .events = POLLOUT};
  }

  void Move() {
    if (held_.empty()) {
      const auto bytes = ReadSome(from_, block_);
      has_ended_ = !bytes;
      held_ = bytes.value_or("");
      if (held_.empty()) return;
    }
    const ssize_t size = ::write(to_, held_.data(), held_.size());
    if (size >= 0) {
      held_.remove_prefix(static_cast<std::size_t>(size));
    } else if (errno != EAGAIN && errno != EINTR) {
      held_ = {};
    }
  }

 private:
  int from_;
  int to_;
  bool has_ended_ = false;
  std::string_view held_;
  ReadBuffer block_{};
};

// Only a launcher that has gone closes stdin alone. A broken session closes stderr too, and a
// ControlPersist master whose client was killed closes stdout, unless that is stdin's own socket.
bool HasLauncherGone() {
  struct stat output{};
  const bool is_pipe = ::fstat(STDOUT_FILENO, &output) == 0 && S_ISFIFO(output.st_mode);
  std::array<pollfd, 2> hang_ups = {pollfd{.fd = STDERR_FILENO},
                                    pollfd{.fd = is_pipe ? STDOUT_FILENO : -1}};
  return ::poll(hang_ups.data(), hang_ups.size(), kHangUpPatienceMs) == 0;
}

/// Returns whether it was stdin that ended, rather than the agent's side.
bool RelayUntilEnd(int agent, OneWay& agent_errors) {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, agent}) SetNonBlocking(fd);
  OneWay inbound(STDIN_FILENO, agent);
  OneWay outbound(agent, STDOUT_FILENO);
  bool agent_let_go = false;
  while (!inbound.HasEnded() && !outbound.HasEnded()) {
    std::array<pollfd, 4> fds = {inbound.Interest(), outbound.Interest(), agent_errors.Interest(),
                                 pollfd{.fd = agent_let_go ? -1 : agent, .events = POLLRDHUP}};
    if (::poll(fds.data(), fds.size(), agent_let_go ? kFlushPatienceMs : -1) == 0) break;
    if (fds[0].revents != 0) inbound.Move();
    if (fds[1].revents != 0) outbound.Move();
    if (fds[2].revents != 0) agent_errors.Move();
    if (fds[3].revents != 0) agent_let_go = true;
  }
  return inbound.HasEnded();
}

/// Returns whether the agent was found gone. `errors` is its stderr, or -1.
bool Serve(const std::string& socket_name, std::uint32_t serial, int errors) {
  OneWay agent_errors(errors, STDERR_FILENO);
  bool is_gone = true;
  if (const UniqueFd agent = CallAgent(socket_name, AgentCall::kConnect, serial)) {
    Say(word::kReady);
    if (!RelayUntilEnd(agent.Get(), agent_errors)) {
      is_gone = !CallAgent(socket_name, AgentCall::kProbe, serial);
    } else {
      is_gone = false;
      if (HasLauncherGone()) {
        static_cast<void>(CallAgent(socket_name, AgentCall::kLauncherGone, serial));
        pollfd exited{.fd = errors};
        if (errors >= 0) ::poll(&exited, 1, kAgentExitPatienceMs);
      }
    }
  }
  for (pollfd rest = agent_errors.Interest(); ::poll(&rest, 1, 0) > 0;
       rest = agent_errors.Interest()) {
    agent_errors.Move();
  }
  return is_gone;
}

int BecomeDetachedAgent(const std::string& socket_name, AgentOrders orders,
                        const AgentMain& agent_main, UniqueFd errors, UniqueFd listening) {
  ::setsid();
  UniqueFd null = OpenDevNull();
  ::dup2(null.Get(), STDIN_FILENO);
  ::dup2(null.Get(), STDOUT_FILENO);
  ::dup2(errors.Get(), STDERR_FILENO);
  null.Reset();
  errors.Reset();
  // Listening starts after the keeper's fork, so that the socket dies with the agent.
  orders.make_route = [&](boost::asio::io_context& io) {
    std::unique_ptr<Route> route = MakeTunnelRoute(io, socket_name);
    static_cast<void>(WriteAll(listening.Get(), "+"));
    listening.Reset();
    return route;
  };
  return agent_main(std::move(orders));
}

void ReportEnd(pid_t agent) {
  int status = 0;
  while (::waitpid(agent, &status, 0) < 0 && errno == EINTR) {
  }
  const std::string line = "its agent " + DescribeWaitStatus(status) + "\n";
  if (status != 0) static_cast<void>(WriteAll(STDERR_FILENO, line));
}

}  // namespace

int StartAgent(const std::string& socket_name, AgentOrders orders, const AgentMain& agent_main) {
  Pipe errors = MakePipe();
  Pipe listening = MakePipe();
  const pid_t agent = ::fork();
  if (agent < 0) ThrowErrno("cannot fork the agent");
  if (agent == 0) {
    errors.read.Reset();
    listening.read.Reset();
    return BecomeDetachedAgent(socket_name, std::move(orders), agent_main, std::move(errors.write),
                               std::move(listening.write));
  }
  ::prctl(PR_SET_NAME, "dslaunch-tunnel");
  errors.write.Reset();
  listening.write.Reset();
  static_cast<void>(ReadUpTo(listening.read.Get(), 1));
  if (!Serve(socket_name, 0, errors.read.Get())) return 0;
  ReportEnd(agent);
  return kAgentGoneStatus;
}

int AttachToAgent(const std::string& socket_name, std::uint32_t serial) {
  ::prctl(PR_SET_NAME, "dslaunch-tunnel");
  if (CallAgent(socket_name, AgentCall::kProbe, serial)) {
    return Serve(socket_name, serial, -1) ? kAgentGoneStatus : 0;
  }
  Say(word::kFailed, "its agent is gone");
  return kAgentGoneStatus;
}

}  // namespace dslaunch
