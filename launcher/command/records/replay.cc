#include "launcher/command/records/replay.h"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/command/records/last_lines.h"
#include "launcher/command/records/log_filter.h"
#include "launcher/command/records/output_log.h"
#include "launcher/command/records/print.h"
#include "launcher/coordinator/output/renderer.h"
#include "launcher/coordinator/output/standard_streams.h"
#include "launcher/coordinator/output/summary.h"

namespace dslaunch {
namespace {

/// Files are polled, because NFS has no inotify.
constexpr Duration kFollowInterval{100};
constexpr Duration kFollowPatience = std::chrono::seconds(15);

OutputOptions OptionsFor(const v1::Display& display, const JobsCommand& command) {
  OutputOptions options{.shown_ranks = command.ranks,
                        .tag = !display.no_tag() && !command.no_tag,
                        .dedup = display.dedup(),
                        .timestamps = display.timestamps() || command.timestamps,
                        .json = display.json() || command.json};
  if (command.ranks || display.shown_ranks().empty()) return options;
  options.shown_ranks.emplace();
  for (const auto& ranks : display.shown_ranks()) {
    options.shown_ranks->emplace_back(ranks.first(), ranks.last());
  }
  return options;
}

void Show(int fd, std::string_view text) {
  if (fd == STDOUT_FILENO) {
    Print(text);
  } else {
    static_cast<void>(WriteAll(fd, text));
  }
}

class Player {
 public:
  Player(const KnownJob& job, const JobsCommand& command, const Environment& environment)
      : output_log_(job.folder),
        wanted_(command.ranks),
        filter_(command),
        renderer_(OptionsFor(job.record.display(), command), Destinations(environment)) {}

  /// Until ShowTail, only this many of the latest lines are kept, and none is shown.
  void HoldAllButLast(std::size_t lines) { tail_.emplace(lines); }

  void ShowTail() {
    if (!tail_) return;
    for (const auto& [fd, text] : std::move(*tail_).Take()) Show(fd, text);
    tail_.reset();
  }

  void CatchUp() {
    while (auto entry = output_log_.Next()) {
      has_played_ = true;
      const OutputSieve::Verdict verdict = sieve_.Judge(*entry);
      if (verdict == OutputSieve::Verdict::kRepeat) continue;
      if (verdict == OutputSieve::Verdict::kAfterGap && filter_.MayWantBefore(*entry, attempt_)) {
        Say(LogLevel::kWarning, "some output was not kept here");
      }
      Play(*entry);
      Flush();
    }
  }

  /// Lets the time that passes with nothing new release what is held back.
  void Idle(Duration time) {
    pollfd output{.fd = STDOUT_FILENO};
    if (::poll(&output, 1, static_cast<int>(time.count())) > 0) throw ReaderLeft();
    now_ += time;
    renderer_.Advance(now_);
    Flush();
  }

  void Say(LogLevel level, std::string_view text) {
    renderer_.Say(level, text, std::chrono::system_clock::now());
    Flush();
  }

  void Finish() {
    for (const v1::LogEntry& entry : filter_.TakeUnfinished()) Render(entry);
    renderer_.Finish();
    Flush();
    ShowTail();
    if (wanted_ && attempt_ > 0 && !has_wanted_rank_) {
      throw UsageError("--rank names no rank whose output came to this launcher");
    }
  }

  [[nodiscard]] bool HasPlayed() const { return has_played_; }
  [[nodiscard]] Attempt LastAttempt() const { return attempt_; }

 private:
  std::vector<Destination> Destinations(const Environment& environment) const {
    std::vector<Destination> destinations;
    for (const int fd : fds_) {
      Destination& destination = destinations.emplace_back(DescribeDestination(fd, environment));
      if (!destination.bar_area) continue;
      // Bars are drawn over one another, so their rows must not be counted as lines.
      destination.bar_area = [this, area = destination.bar_area] {
        return tail_ ? BarArea{.rows = 0} : area();
      };
    }
    return destinations;
  }

  void Play(v1::LogEntry& entry) {
    if (entry.has_layout()) {
      if (std::exchange(attempt_, entry.layout().attempt()) != entry.layout().attempt()) {
        for (const v1::LogEntry& last : filter_.TakeUnfinished()) Render(last);
        BeginAttempt(entry.layout());
      }
    } else if (filter_.Narrow(entry, attempt_)) {
      Render(entry);
    }
  }

  void Render(const v1::LogEntry& entry) {
    // Progress bars and --dedup go by the job's time, however fast it is replayed.
    const std::chrono::microseconds since_epoch(entry.unix_us());
    now_ = std::max(now_, Clock::time_point(since_epoch));
    if (const auto due = renderer_.Deadline(); due && *due <= now_) renderer_.Advance(now_);
    if (entry.has_printed()) {
      const Stream stream = entry.printed().is_stderr() ? Stream::kStderr : Stream::kStdout;
      renderer_.Write({.rank = entry.printed().rank(), .stream = stream}, entry.printed().text(),
                      WallTime(since_epoch), now_);
    } else if (entry.has_said() && !wanted_) {
      const auto level = std::min(entry.said().level(), static_cast<unsigned>(LogLevel::kError));
      renderer_.Say(static_cast<LogLevel>(level), entry.said().text(), WallTime(since_epoch));
    }
  }

  void BeginAttempt(const v1::LogEntry::Layout& layout) {
    std::vector<NodeRanks> nodes;
    for (const auto& node : layout.nodes()) {
      nodes.push_back({node.host(), node.first_rank(), node.count()});
      has_wanted_rank_ |= wanted_ && std::ranges::any_of(*wanted_, [&](const auto& range) {
                            return range.first < node.first_rank() + node.count() &&
                                   range.second >= node.first_rank();
                          });
    }
    renderer_.BeginAttempt(Roster(layout.attempt(), layout.node_count(), std::move(nodes)));
  }

  void Flush() {
    for (std::size_t i = 0; i < fds_.size(); ++i) {
      if (tail_) {
        tail_->Add(fds_[i], renderer_.Take(i));
      } else {
        Show(fds_[i], renderer_.Take(i));
      }
    }
  }

  OutputLogReader output_log_;
  std::optional<std::vector<std::pair<Rank, Rank>>> wanted_;
  LogFilter filter_;
  std::vector<int> fds_ = DistinctStreams();
  std::optional<LastLines> tail_;
  Renderer renderer_;
  OutputSieve sieve_;
  bool has_played_ = false;
  Attempt attempt_ = 0;
  bool has_wanted_rank_ = false;
  Clock::time_point now_;
};

std::string ExplainForeground(const KnownJob& job, bool follows) {
  std::string text = "a foreground job's output goes to its own terminal";
  if (const std::string& files = job.record.report().log_dir(); !files.empty()) {
    text += " and to " + files;
  }
  if (job.state != JobState::kRunning) return text;
  return text + (follows ? "; it is shown here from now on" : "; -f shows it from now on");
}

}  // namespace

void ReplayOutput(KnownJob job, const JobsCommand& command, const Environment& environment) {
  const bool is_foreground = !job.record.detached();
  if (is_foreground && command.follow && job.launcher &&
      !job.launcher->Ask(v1::JobRequest::FOLLOW, kFollowPatience)) {
    job = LookAtJob(job.folder);
    if (!job.IsOver()) throw std::runtime_error("the launcher does not answer");
  }
  Player player(job, command, environment);
  if (is_foreground) player.Say(LogLevel::kInfo, ExplainForeground(job, command.follow));
  if (command.tail) player.HoldAllButLast(*command.tail);
  player.CatchUp();
  while (command.follow && !job.IsOver()) {
    player.ShowTail();
    player.Idle(kFollowInterval);
    if (!job.launcher || job.launcher->WaitForExit(Duration(0))) job = LookAtJob(job.folder);
    player.CatchUp();
  }
  player.Finish();
  if (const Attempt last = std::max(player.LastAttempt(), job.record.report().attempts());
      command.attempt > last && last > 0) {
    throw UsageError(
        fmt::format("--attempt {}: the job has had {}", *command.attempt, Count(last, "attempt")));
  }
  if (job.state == JobState::kKilled || (job.state == JobState::kEnded && !player.HasPlayed())) {
    const bool failed = job.record.report().exit_code() != 0;
    player.Say(failed ? LogLevel::kError : LogLevel::kInfo, FormatSummary(job.record.report()));
  }
}

}  // namespace dslaunch
