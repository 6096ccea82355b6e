#include "launcher/command/attach.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/event_loop.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/records/job_query.h"
#include "launcher/command/records/known_job.h"
#include "launcher/command/records/print.h"
#include "launcher/coordinator/input/debugger_keys.h"
#include "launcher/coordinator/input/stdin_mode.h"
#include "launcher/coordinator/input/stdin_reader.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/wire/frames/frame_socket.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

constexpr Duration kAttachPatience = std::chrono::seconds(15);
constexpr std::size_t kLongestView = 16U << 20U;
constexpr std::size_t kKeysPerRequest = 1024;
constexpr std::array kAttachSignals = {SIGWINCH, SIGINT, SIGTSTP, SIGTERM, SIGHUP, SIGQUIT};

/// Carries keys one way and the screen the other, until either side has had enough.
class AttachedTerminal {
 public:
  explicit AttachedTerminal(UniqueFd launcher)
      : signals_(loop_.Io(), kAttachSignals, [this](int signal) { OnSignal(signal); }),
        launcher_(loop_.Io(), std::move(launcher), kLongestView,
                  {.on_frame = [this](std::string_view body) { OnReply(body); },
                   .on_closed = [this] { End("the job's launcher has gone"); }}),
        reader_(loop_.Io(), [this](const std::string& keys) { OnTyped(keys); }) {}

  int Run(const v1::DebuggerView& first) {
    mode_.SetForDebugger();
    Send("");
    Show(first);
    reader_.Request();
    loop_.Run();
    return status_;
  }

 private:
  void OnReply(std::string_view body) {
    v1::JobReply reply;
    if (reply.ParseFromString(body)) Show(reply.view());
  }

  void Show(const v1::DebuggerView& view) {
    if (has_ended_) return;
    if (view.is_last()) {
      End(view.words());
      return;
    }
    if (!view.words().empty()) Say(view.words());
    if (view.screen().empty()) return;
    Print(view.screen());
    is_at_line_start_ = view.screen().ends_with('\n');
  }

  void OnTyped(std::string_view keys) {
    const std::size_t leave = keys.find(kLeaveKey);
    const std::string_view theirs = keys.substr(0, leave);
    for (std::size_t at = 0; at < theirs.size(); at += kKeysPerRequest) {
      Send(std::string(theirs.substr(at, kKeysPerRequest)));
    }
    if (keys.empty() || leave != std::string_view::npos) {
      Leave();
    } else {
      reader_.Request();
    }
  }

  void OnSignal(int signal) {
    if (signal == SIGWINCH) {
      Send("");
      return;
    }
    if (signal != SIGTSTP) status_ = exit_status::ForSignal(signal);
    Leave();
  }

  void Send(std::string keys) {
    v1::JobRequest request;
    request.set_kind(v1::JobRequest::TYPE);
    *request.mutable_keys() = KeysWithSize(std::move(keys));
    launcher_.Send(Framed(request));
  }

  void Say(std::string_view words) {
    // A terminal that has hung up takes nothing, which is no reason to fail.
    if (!std::exchange(is_at_line_start_, true)) static_cast<void>(WriteAll(STDOUT_FILENO, "\n"));
    if (!words.empty()) Remark(Printable(words));
  }

  void Leave() { End("left the rank as it is"); }

  void End(std::string_view words) {
    if (std::exchange(has_ended_, true)) return;
    mode_.Restore();
    Say(words);
    loop_.Stop();
  }

  EventLoop loop_;
  StdinMode mode_;
  SignalWatcher signals_;
  FrameSocket launcher_;
  StdinReader reader_;
  bool is_at_line_start_ = true;
  bool has_ended_ = false;
  int status_ = 0;
};

}  // namespace

int RunAttach(const JobsCommand& command, const Environment& environment) {
  KnownJob job = LookAtReadableJob(FindJob(JobsRoot(environment), command.job));
  RefuseIfElsewhere(job);
  if (job.IsOver()) Refuse(job, "it has ended: " + job.StateName());
  if (::isatty(STDIN_FILENO) == 0 || IsInBackground()) {
    throw UsageError("`dslaunch attach` needs a terminal, in the foreground; with ssh, add -t");
  }
  v1::JobRequest request;
  request.set_kind(v1::JobRequest::ATTACH);
  if (command.ranks) request.set_rank(command.ranks->front().first);
  const auto reply = job.launcher->Ask(request, kAttachPatience);
  if (!reply) Refuse(job, "the launcher does not answer; it may be paused, as by Ctrl-Z");
  if (!reply->refusal().empty()) Refuse(job, Printable(reply->refusal()));
  BlockSignals(kAttachSignals);
  return AttachedTerminal(job.launcher->TakeSocket()).Run(reply->view());
}

}  // namespace dslaunch
