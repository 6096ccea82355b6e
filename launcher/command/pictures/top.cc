#include "launcher/command/pictures/top.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/event_loop.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/base/system.h"
#include "launcher/base/timer.h"
#include "launcher/command/pictures/top_view.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/records/job_query.h"
#include "launcher/command/records/print.h"
#include "launcher/coordinator/input/stdin_mode.h"
#include "launcher/coordinator/input/stdin_reader.h"

namespace dslaunch {
namespace {

constexpr std::array kTopSignals = {SIGWINCH, SIGINT, SIGTSTP, SIGTERM, SIGHUP, SIGQUIT};
constexpr Duration kTopInterval = std::chrono::seconds(1);
/// Keys wait meanwhile. A launcher gives silent nodes 3 s.
constexpr Duration kTopPatience = std::chrono::seconds(4);

/// Less the row for the cursor, or for the keys.
ChartSize UsableScreen() {
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row < 2 || size.ws_col < 2) {
    return {.columns = 100, .rows = 40};
  }
  return {.columns = size.ws_col, .rows = size.ws_row - 1U};
}

/// The terminal's other screen, with no cursor and no wrapping, for as long as it lives.
class FullScreen {
 public:
  FullScreen() {
    mode_.Set(/*hides=*/true, /*by_key=*/true);
    Print("\x1b[?1049h\x1b[?25l\x1b[?7l");
  }
  FullScreen(const FullScreen&) = delete;
  FullScreen& operator=(const FullScreen&) = delete;
  ~FullScreen() { static_cast<void>(WriteAll(STDOUT_FILENO, "\x1b[?7h\x1b[?25h\x1b[?1049l")); }

 private:
  StdinMode mode_;
};

class LiveTop {
 public:
  LiveTop(std::filesystem::path folder, bool colour)
      : folder_(std::move(folder)),
        colour_(colour),
        signals_(loop_.Io(), kTopSignals, [this](int signal) { OnSignal(signal); }),
        keys_(loop_.Io(), [this](const std::string& keys) { OnKeys(keys); }),
        refresh_(loop_.Io()) {}

  /// Until the user leaves, or the job ends. Nothing in the second case.
  std::optional<int> Run() {
    screen_.emplace();
    if (::isatty(STDIN_FILENO) != 0) keys_.Request();
    refresh_.StartAfter(Duration(0), [this] { Refresh(); });
    loop_.Run();
    screen_.reset();
    return status_;
  }

 private:
  void Refresh() {
    KnownJob job = LookAtReadableJob(folder_);
    if (job.IsOver()) {
      loop_.Stop();
      return;
    }
    view_ = ViewOf(std::move(job), Detail::kRanks, kTopPatience);
    Draw();
    refresh_.StartAfter(kTopInterval, [this] { Refresh(); });
  }

  void Draw() const {
    if (!screen_) return;
    const ChartSize size = UsableScreen();
    Print(fmt::format("\x1b[H\x1b[K{}\n\x1b[J\x1b[{}Hq leaves, and the job goes on",
                      fmt::join(DrawTop(view_, size, colour_), "\n\x1b[K"), size.rows + 1));
  }

  void OnKeys(const std::string& keys) {
    if (keys.empty() || keys == "\x1b" || keys.find_first_of("qQ") != std::string::npos) {
      Leave(0);
    } else {
      keys_.Request();
    }
  }

  void OnSignal(int signal) {
    if (signal == SIGTSTP) {
      screen_.reset();
      // After `bg` there is no screen to draw on.
      while (std::raise(SIGSTOP) == 0 && IsInBackground()) {
      }
      screen_.emplace();
    } else if (signal != SIGWINCH) {
      Leave(exit_status::ForSignal(signal));
    }
    Draw();
  }

  void Leave(int status) {
    status_ = status;
    loop_.Stop();
  }

  std::filesystem::path folder_;
  bool colour_;
  EventLoop loop_;
  SignalWatcher signals_;
  StdinReader keys_;
  Timer refresh_;
  std::optional<FullScreen> screen_;
  JobView view_;
  std::optional<int> status_;
};

}  // namespace

int RunTop(const JobsCommand& command, const Environment& environment) {
  const std::filesystem::path folder = FindJob(JobsRoot(environment), command.job);
  const bool is_terminal = ::isatty(STDOUT_FILENO) != 0 && Lookup(environment, "TERM") != "dumb";
  const bool colour = is_terminal && !Lookup(environment, "NO_COLOR");
  if (!command.once && is_terminal && ::tcgetpgrp(STDOUT_FILENO) == ::getpgrp() &&
      !LookAtReadableJob(folder).IsOver()) {
    BlockSignals(kTopSignals);
    if (const std::optional<int> status = LiveTop(folder, colour).Run()) return *status;
  }
  const JobView view = ViewOf(LookAtReadableJob(folder), Detail::kRanks);
  Print(fmt::format("{}\n", fmt::join(DrawTop(view, UsableScreen(), colour), "\n")));
  return 0;
}

}  // namespace dslaunch
