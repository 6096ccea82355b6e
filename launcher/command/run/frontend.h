#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/base/event_loop.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/base/timer.h"
#include "launcher/command/hooks/hooks.h"
#include "launcher/command/metrics/metrics_server.h"
#include "launcher/command/records/listing.h"
#include "launcher/coordinator/output/console.h"
#include "launcher/model/description/job_description.h"
#include "launcher/model/job/failure.h"
#include "launcher/model/job/stop_signals.h"

namespace dslaunch {

/// The signals that a Frontend takes. Block them before forking or starting a thread.
[[nodiscard]] std::vector<int> FrontendSignals(const JobDescription& job);

/// A job as seen by whoever typed the command: the console, signals, reports, hooks and exit
/// status.
class Frontend {
 public:
  /// None comes after Finish.
  struct Events {
    std::function<void(int)> on_stop_signal;
    std::function<void(int)> on_signal_to_pass;
    std::function<void()> on_ctrl_z;
    std::function<void()> on_console_room;
    std::function<void(const Failure&)> on_stdout_failed;
    Listing::Questions questions;
  };

  Frontend(EventLoop& loop, const JobDescription& job, const std::string& job_id, Events events,
           const Tenure& tenure = {});

  [[nodiscard]] Console& GetConsole() { return console_; }
  [[nodiscard]] Listing& GetListing() { return listing_; }
  [[nodiscard]] const Listing& GetListing() const { return listing_; }

  void OnHappening(v1::Happening happening, v1::Report report);
  void OnProgress(Rank rank, const v1::Progress& progress) {
    chronicler_.OnProgress(rank, progress);
  }

  /// Writes the reports and the summary, and stops the loop once the reader has it all.
  void Finish(v1::Report report);

  /// Runs the loop, and returns the exit status.
  [[nodiscard]] int Run();

  /// After Run, for an owner that runs the loop again: signals change nothing from now on.
  void Retire();

 private:
  /// Adds what only the command knows.
  [[nodiscard]] v1::Report Complete(v1::Report report);
  /// Null if this process serves none. Throws UsageError.
  [[nodiscard]] std::unique_ptr<MetricsServer> ServeMetrics();
  void ServeMetricsAsSuccessor(int tries_left);
  void AnnounceAlarms(const v1::Report& report);
  void Announce(v1::Happening happening, const v1::Report& report);
  void AnnounceEnd();
  void StopWaitingForReader();
  void AwaitHooks();
  void OnSignal(int signal);
  void OnStdoutFailed(int error);
  void GiveUpIfStalledFor(Duration patience, Duration stalled = {});
  /// A success that turns out not to be one.
  void Overrule(const Failure& failure);
  void SaveReports();

  EventLoop* loop_;
  const JobDescription* job_;
  Events events_;
  bool is_at_home_;
  std::int64_t started_at_unix_ms_;
  Console console_;
  std::optional<SignalWatcher> signals_;
  std::optional<Failure> stdout_failure_;
  Timer stdout_grace_;
  Timer patience_;
  Timer last_moment_;
  StopSignals stop_signals_;
  std::optional<v1::Report> report_;
  std::set<std::filesystem::path> stalled_reports_;
  bool speaks_for_job_;  ///< A node that has joined leaves hooks and metrics to the first.
  bool has_announced_end_ = false;
  bool awaits_hooks_ = false;
  Hooks hooks_;
  Chronicler chronicler_;
  std::unique_ptr<MetricsServer> metrics_;
  Timer metrics_retry_;
  Listing listing_;
};

}  // namespace dslaunch
