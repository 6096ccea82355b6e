#include "launcher/command/records/detach.h"

#include <spdlog/sinks/callback_sink.h>
#include <spdlog/spdlog.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <mutex>
#include <string>

#include "launcher/base/errors.h"
#include "launcher/base/event_loop.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/records/known_job.h"
#include "launcher/command/records/print.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {
namespace {

/// The pipe to the caller carries printable words, then this and the job's id.
constexpr char kIdFollows = '\0';

struct CallerPipe {
  std::mutex mutex;
  UniqueFd fd;
};

CallerPipe& TheCallerPipe() {
  static CallerPipe pipe;
  return pipe;
}

void LeaveTerminal(UniqueFd to_caller) {
  ::setsid();
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) ::dup2(OpenDevNull().Get(), fd);
  // Whoever reads a pipe that we inherited would otherwise wait for the whole job.
  CloseOtherDescriptors(to_caller.Get());
  TheCallerPipe().fd = std::move(to_caller);
  spdlog::default_logger()->sinks() = {
      std::make_shared<spdlog::sinks::callback_sink_mt>([](const spdlog::details::log_msg& said) {
        TellCaller({said.payload.data(), said.payload.size()});
      })};
}

/// Passes on the launcher's words and our signals. Returns the id, or "" if the launcher exited.
std::string AwaitId(pid_t launcher, UniqueFd from_launcher) {
  EventLoop loop;
  const SignalWatcher signals(loop.Io(), std::array{SIGINT, SIGTERM},
                              [launcher](int signal) { ::kill(launcher, signal); });
  WatchedFd pipe(loop.Io(), std::move(from_launcher));
  std::string unshown;
  std::function<void()> read_some = [&] {
    ReadBuffer buffer;
    const auto bytes = ReadSome(pipe.Get(), buffer);
    unshown += bytes.value_or("");
    const std::string words = unshown.substr(0, unshown.find(kIdFollows));
    static_cast<void>(WriteAll(STDERR_FILENO, words));
    unshown.erase(0, words.size());
    if (!bytes) {
      loop.Stop();
    } else {
      pipe.WhenReadable(read_some);
    }
  };
  pipe.WhenReadable(read_some);
  loop.Run();
  return unshown.empty() ? "" : unshown.substr(1);
}

/// For a job whose launcher was killed before it could say so: its deputy has then taken over.
bool HasBegun(const std::string& job_id) {
  KnownJob job = LookAtJob(JobsRoot(CurrentEnvironment()) / job_id);
  if (job.launcher) {
    const auto reply = job.launcher->Ask(v1::JobRequest::OUTLINE, std::chrono::seconds(15));
    if (reply) return reply->report().attempts() > 0;
    job = LookAtJob(job.folder);
  }
  return !job.IsOver() || job.record.report().attempts() > 0;
}

int AwaitLauncher(pid_t launcher, UniqueFd from_launcher, const std::string& job_id) {
  std::string id = AwaitId(launcher, std::move(from_launcher));
  int status = 0;
  if (id.empty()) ::waitpid(launcher, &status, 0);
  if (WIFSIGNALED(status) && HasBegun(job_id)) id = job_id;
  if (!id.empty()) {
    const int error = WriteAll(STDOUT_FILENO, id + '\n');
    if (error == 0) return 0;
    Remark(fmt::format("job {} is running, but stdout failed: {}", id, ErrnoText(error)));
    return exit_status::kLauncher;
  }
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  Remark("the launcher " + DescribeWaitStatus(status));
  return exit_status::kLauncher;
}

}  // namespace

std::optional<int> Detach(const std::string& job_id) {
  Pipe pipe = MakePipe();
  const pid_t launcher = ::fork();
  if (launcher < 0) ThrowErrno("--detach: cannot fork");
  if (launcher > 0) {
    pipe.write.Reset();
    return AwaitLauncher(launcher, std::move(pipe.read), job_id);
  }
  pipe.read.Reset();
  LeaveTerminal(std::move(pipe.write));
  return std::nullopt;
}

void TellCaller(std::string_view text) {
  CallerPipe& pipe = TheCallerPipe();
  const std::scoped_lock lock(pipe.mutex);
  if (pipe.fd) static_cast<void>(WriteAll(pipe.fd.Get(), "dslaunch: " + Printable(text) + '\n'));
}

void ReleaseCaller(std::string_view job_id) {
  CallerPipe& pipe = TheCallerPipe();
  const std::scoped_lock lock(pipe.mutex);
  if (pipe.fd) static_cast<void>(WriteAll(pipe.fd.Get(), kIdFollows + std::string(job_id)));
  pipe.fd.Reset();
}

}  // namespace dslaunch
