#include "launcher/node/entry/daemon.h"

#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <map>
#include <optional>
#include <utility>

#include "launcher/base/event_loop.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/program_output.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/base/spawn.h"
#include "launcher/base/system.h"
#include "launcher/base/timer.h"
#include "launcher/wire/tls/interfaces.h"
#include "launcher/wire/tls/key_file.h"
#include "launcher/wire/tls/listener.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;

constexpr std::array kSignals = {SIGCHLD, SIGTERM, SIGINT};
// Longer than the ranks' default grace period, and shorter than systemd's for us.
constexpr Duration kStopPatience = 60s;

/// Does for `dslaunch agent` what sshd would: a connection is its stdin and stdout, and its
/// stderr loses its reader if that connection breaks.
class Daemon {
 public:
  Daemon(EventLoop& loop, ListenOptions options)
      : loop_(&loop),
        listener_(loop.Io(), std::move(options),
                  [this](Connection connection) { Serve(std::move(connection)); }),
        signals_(loop.Io(), kSignals, [this](int signal) { signal == SIGCHLD ? Reap() : Stop(); }),
        deadline_(loop.Io()) {}

  [[nodiscard]] std::uint16_t Port() const { return listener_.Port(); }

 private:
  struct AgentProcess {
    std::string peer;
    UniqueFd socket;  ///< The command's end, kept so that Stop can end its stdin.
    std::optional<WatchedFd> errors;
  };

  void Serve(Connection connection) {
    try {
      Pipe errors = MakePipe();
      const pid_t pid = Spawn({.executable = program_,
                               .argv = {program_, "agent"},
                               .environment = CurrentEnvironment(),
                               .stdin_fd = connection.socket.Get(),
                               .stdout_fd = connection.socket.Get(),
                               .stderr_fd = errors.write.Get()});
      spdlog::info("serving {} (pid {})", connection.remote_address, pid);
      const auto command = std::make_shared<AgentProcess>();
      command->peer = connection.remote_address;
      command->socket = std::move(connection.socket);
      command->errors.emplace(loop_->Io(), std::move(errors.read));
      LogErrors(*command);
      commands_[pid] = command;
      connection.relay->WhenEnded([weak = std::weak_ptr(command)](Relay::End end) {
        const auto running = weak.lock();
        if (running && end == Relay::End::kBroken) running->errors.reset();
      });
    } catch (const std::system_error& error) {
      spdlog::error("cannot serve {}: {}", connection.remote_address, error.what());
    }
  }

  static void LogErrors(AgentProcess& command) {
    if (!command.errors) return;
    ReadBuffer buffer;
    const auto bytes = ReadSome(command.errors->Get(), buffer);
    if (!bytes) return;
    if (!bytes->empty()) spdlog::warn("job from {}: {}", command.peer, SummarizeErrors(*bytes));
    command.errors->WhenReadable([&command] { LogErrors(command); });
  }

  void Reap() {
    pid_t pid = 0;
    while ((pid = ::waitpid(-1, nullptr, WNOHANG)) > 0) {
      if (const auto command = commands_.extract(pid)) LogErrors(*command.mapped());
    }
    if (pid < 0 && errno == ECHILD && has_flushed_) loop_->Stop();
  }

  // One whose job outlives its launcher would wait for the next.
  void SendAgentsAway() const {
    for (const ProcessStat& process : ReadLiveDescendants(::getpid())) {
      const bool is_ours = process.parent == ::getpid() || commands_.contains(process.parent);
      if (is_ours && process.name == "dslaunch-agent") ::kill(process.pid, SIGPWR);
    }
  }

  // Each agent is told that its launcher has gone, and ends its ranks.
  void Stop() {
    if (deadline_.IsRunning()) {
      loop_->Stop();
      return;
    }
    spdlog::info("stopping{}", commands_.empty() ? "" : ", and ending the jobs on this node");
    deadline_.StartAfter(kStopPatience, [this] { loop_->Stop(); });
    for (const auto& [pid, command] : commands_) ::shutdown(command->socket.Get(), SHUT_RD);
    listener_.Close(5s, [this] {
      has_flushed_ = true;
      SendAgentsAway();
      Reap();
    });
  }

  EventLoop* loop_;
  std::string program_ = OwnExecutable();
  std::map<pid_t, std::shared_ptr<AgentProcess>> commands_;
  Listener listener_;
  SignalWatcher signals_;
  Timer deadline_;
  bool has_flushed_ = false;
};

}  // namespace

int RunDaemon(const std::string& listen_address, std::uint16_t port,
              const std::filesystem::path& key_file) {
  const SharedCredential credential = LoadKeyFile(key_file);
  BlockSignals(kSignals);
  // An agent outlives the command that started it, and then falls to us.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);

  EventLoop loop;
  // NOLINTNEXTLINE(misc-const-correctness): its callbacks change it.
  Daemon daemon(loop, {.address = listen_address, .port = port, .credential = credential});
  spdlog::info("listening on {} with key {}",
               FormatEndpoint(listen_address.empty() ? "*" : listen_address, daemon.Port()),
               credential->Fingerprint());
  loop.Run();
  return 0;
}

}  // namespace dslaunch
