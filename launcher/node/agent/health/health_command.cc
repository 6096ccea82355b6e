#include "launcher/node/agent/health/health_command.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "launcher/base/fd.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/program_output.h"
#include "launcher/base/spawn.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

// The outer shell sends the command's status back through its stdin, a socket. It stays to adopt
// the command's orphans, so that we find them, and it ends its group if we are killed.
constexpr const char* kWatchingShell =
    R"sh(exec 3>&0; { /bin/sh -c "$1" 3>&-; echo $? >&3; } </dev/null & read -r _; kill -KILL 0)sh";

constexpr std::size_t kKeptOutputBytes = 4096;
constexpr std::size_t kLongestReason = 400;
/// What is stuck in a driver outlives SIGKILL, and heartbeats must go on.
constexpr Duration kCommandDeathPatience{200};

std::string LastLineOf(std::string_view output) {
  output = Trim(output);
  const std::size_t line_break = output.find_last_of("\r\n");
  if (line_break != std::string_view::npos) output.remove_prefix(line_break + 1);
  return SummarizeErrors(output.substr(0, kLongestReason));
}

}  // namespace

HealthCommand::HealthCommand(boost::asio::io_context& io, const v1::NodeSetup& setup,
                             const Environment& environment,
                             std::function<void(const std::string&)> done)
    : done_(std::move(done)), deadline_(io) {
  auto [ours, theirs] = MakeSocketPair();
  Pipe output = MakePipe();
  status_ = std::make_unique<WatchedFd>(io, std::move(ours));
  output_ = std::make_unique<WatchedFd>(io, std::move(output.read));
  shell_ = Spawn({.executable = "/bin/sh",
                  .argv = {"sh", "-c", kWatchingShell, "sh", setup.health_check()},
                  .environment = environment,
                  .stdin_fd = theirs.Get(),
                  .stdout_fd = output.write.Get(),
                  .stderr_fd = output.write.Get(),
                  .before_exec = [] {
                    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
                    return 0;
                  }});
  AwaitOutput();
  AwaitStatus();
  const Duration timeout(setup.health_check_timeout_ms());
  deadline_.StartAfter(timeout, [this, timeout] {
    Finish(fmt::format("did not end within {} (--health-check-timeout)", FormatDuration(timeout)));
  });
}

HealthCommand::~HealthCommand() { KillAll(); }

std::optional<std::size_t> HealthCommand::ReadOutput() {
  ReadBuffer buffer;
  const auto bytes = ReadSome(output_->Get(), buffer);
  if (!bytes) return std::nullopt;
  tail_ += *bytes;
  tail_.erase(0, tail_.size() - std::min(tail_.size(), kKeptOutputBytes));
  return bytes->size();
}

void HealthCommand::AwaitOutput() {
  output_->WhenReadable([this] {
    if (ReadOutput()) AwaitOutput();
  });
}

void HealthCommand::AwaitStatus() {
  status_->WhenReadable([this] {
    ReadBuffer buffer;
    const auto bytes = ReadSome(status_->Get(), buffer);
    if (!bytes) {
      Finish("was killed");
    } else if (bytes->empty()) {
      AwaitStatus();
    } else {
      Finish(Trim(*bytes) == "0" ? "" : fmt::format("exited with code {}", Trim(*bytes)));
    }
  });
}

void HealthCommand::Finish(const std::string& how) {
  deadline_.Cancel();
  KillAll();
  // A pipe holds at most 16 bufferfuls, and a writer may have escaped us.
  for (int reads = 0; reads < 16 && ReadOutput().value_or(0) > 0; ++reads) {
  }
  status_.reset();
  output_.reset();
  std::string reason = how.empty() ? "" : "--health-check " + how;
  if (const std::string line = LastLineOf(tail_); !how.empty() && !line.empty()) {
    reason = fmt::format("{} ({})", line, reason);
  }
  std::exchange(done_, nullptr)(reason);
}

void HealthCommand::KillAll() {
  if (shell_ == 0) return;
  const pid_t shell = std::exchange(shell_, 0);
  const Clock::time_point deadline = Clock::now() + kCommandDeathPatience;
  for (auto live = ReadLiveDescendants(shell); !live.empty(); live = ReadLiveDescendants(shell)) {
    for (const auto& process : live) ::kill(process.pid, SIGKILL);
    if (Clock::now() >= deadline) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const std::vector<pid_t> corpses = ListChildren(shell);
  ::kill(-shell, SIGKILL);
  ReapDyingChild(shell);
  // The shell's unreaped children have passed to us.
  for (const pid_t corpse : corpses) ::waitpid(corpse, nullptr, WNOHANG);
}

}  // namespace dslaunch
