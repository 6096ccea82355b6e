#include "launcher/command/run/frontend.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/command/metrics/metrics_text.h"
#include "launcher/command/records/chronicle.h"
#include "launcher/command/records/report_redaction.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/coordinator/output/step_summary.h"

namespace dslaunch {
namespace {

/// A reader such as `grep -q` may leave just as the job ends by itself, having missed nothing.
constexpr Duration kStdoutGrace{250};

/// Long enough to tell a stalled reader from a busy one.
constexpr Duration kShortPatience{500};

constexpr Duration kDiskPatience = std::chrono::seconds(5);

/// A second apart. Its predecessor may still hold the port for --metrics.
constexpr int kSuccessorTries = 30;

bool IsIgnored(int signal) {
  struct sigaction action{};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

/// Nobody sees a detached job's console, so the ranks' lines are not worth rendering.
OutputOptions ConsoleOptions(const JobDescription& job) {
  OutputOptions options = job.output;
  if (job.detach) options.shown_ranks.emplace();
  return options;
}

v1::Report ReportWithId(const std::string& job_id) {
  v1::Report report;
  report.set_job_id(job_id);
  return report;
}

}  // namespace

std::vector<int> FrontendSignals(const JobDescription& job) {
  std::vector<int> signals = job.stop_signals;
  signals.insert(signals.end(), {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP});
  if (IsIgnored(SIGHUP)) std::erase(signals, SIGHUP);  // nohup
  return signals;
}

Frontend::Frontend(EventLoop& loop, const JobDescription& job, const std::string& job_id,
                   Events events, const Tenure& tenure)
    : loop_(&loop),
      job_(&job),
      events_(std::move(events)),
      is_at_home_(tenure.is_at_home),
      started_at_unix_ms_(tenure.epoch > 1 ? tenure.started_at_unix_ms : UnixMicroseconds() / 1000),
      console_(loop.Io(), ConsoleOptions(job), job_id, job.run_id.empty() ? job_id : job.run_id,
               {.on_room =
                    [this] {
                      if (!report_) events_.on_console_room();
                    },
                .on_stdout_failed = [this](int error) { OnStdoutFailed(error); }}),
      signals_(std::in_place, loop.Io(), FrontendSignals(job),
               [this](int signal) { OnSignal(signal); }),
      stdout_grace_(loop.Io()),
      patience_(loop.Io()),
      last_moment_(loop.Io()),
      speaks_for_job_(events_.questions.snapshot != nullptr),
      hooks_(loop.Io(), speaks_for_job_ ? job.hooks : HookOptions(), job.working_directory),
      chronicler_(loop.Io(), job.progress_patterns, started_at_unix_ms_, tenure.epoch > 1,
                  [this] { AnnounceAlarms(listing_.ReportSoFar()); }),
      metrics_(tenure.epoch == 1 ? ServeMetrics() : nullptr),
      metrics_retry_(loop.Io()),
      listing_(loop.Io(), job, Complete(ReportWithId(job_id)), tenure, console_, chronicler_,
               events_.questions, [this] {
                 if (!awaits_hooks_) OnSignal(SIGTERM);
               }) {
  if (tenure.gate != nullptr) {
    console_.SetBarrier({.patience = job.detach ? kDiskPatience : kShortPatience,
                         .syncs = job.detach && tenure.has_other_machines});
  }
  for (const std::string& notice : job.notices) spdlog::info("{}", notice);
  if (tenure.epoch > 1) ServeMetricsAsSuccessor(kSuccessorTries);
  if (metrics_) console_.Insist("metrics are at " + metrics_->Url());
}

void Frontend::OnHappening(v1::Happening happening, v1::Report report) {
  report = Complete(std::move(report));
  AnnounceAlarms(report);
  Announce(std::move(happening), report);
}

void Frontend::Finish(v1::Report report) {
  stdout_grace_.Cancel();
  report_ = Complete(std::move(report));
  listing_.OnEnded(*report_);
  AnnounceAlarms(*report_);
  SaveReports();
  if (report_->exit_code() != 0) AnnounceEnd();  // A success may yet be overruled.

  console_.WriteSummary(*report_);
  console_.Drain([this] {
    if (awaits_hooks_) return;
    if (stdout_failure_ && console_.HasLostOutput()) Overrule(*stdout_failure_);
    for (const auto& [stream, text] : StreamedReports(job_->output, *report_)) {
      console_.WriteVerbatim(stream, text);
    }
    console_.Drain([this] { StopWaitingForReader(); });
  });
  // Like any program we wait for our reader, but not for ever once we were meant to be gone.
  const v1::Cause::Kind kind = report_->cause().kind();
  if (kind == v1::Cause::CANCELLED || kind == v1::Cause::TIMEOUT) {
    GiveUpIfStalledFor(std::max(job_->timeouts.shutdown, kShortPatience));
  }
}

int Frontend::Run() {
  loop_->Run();
  AnnounceEnd();
  if (!job_->detach) WriteStepSummary(report_.value(), CurrentEnvironment());
  AwaitHooks();
  listing_.Close(report_.value());
  return report_->exit_code();
}

void Frontend::Retire() {
  signals_.reset();
  patience_.Cancel();
  last_moment_.Cancel();
}

v1::Report Frontend::Complete(v1::Report report) {
  const std::vector<std::string> command = job_->PrintableCommand();
  report.mutable_command()->Assign(command.begin(), command.end());
  report.set_started_at_unix_ms(started_at_unix_ms_);
  report.set_log_dir(console_.LogFolder());
  report.set_name(job_->name);
  chronicler_.Complete(report);
  return Redacted(std::move(report));
}

std::unique_ptr<MetricsServer> Frontend::ServeMetrics() {
  if (!job_->metrics || !speaks_for_job_) return nullptr;
  const auto measure = [this](const MetricsServer::Respond& respond) {
    listing_.MeasureStatus(
        [respond](const v1::JobReply& status) { respond(FormatMetrics(status)); });
  };
  return std::make_unique<MetricsServer>(loop_->Io(), *job_->metrics, measure);
}

void Frontend::ServeMetricsAsSuccessor(int tries_left) {
  try {
    metrics_ = ServeMetrics();
  } catch (const UsageError& error) {
    if (tries_left == 0) {
      spdlog::warn("{}", error.what());
      return;
    }
    metrics_retry_.StartAfter(std::chrono::seconds(1),
                              [=, this] { ServeMetricsAsSuccessor(tries_left - 1); });
  }
}

void Frontend::AnnounceAlarms(const v1::Report& report) {
  for (v1::Happening& alarm : chronicler_.TakeAlarms()) {
    spdlog::warn("{}", alarm.text());
    Announce(std::move(alarm), report);
  }
}

void Frontend::Announce(v1::Happening happening, const v1::Report& report) {
  hooks_.Tell(chronicler_.Note(std::move(happening), report), report);
}

void Frontend::AnnounceEnd() {
  if (std::exchange(has_announced_end_, true)) return;
  listing_.OnEnded(report_.value());
  for (v1::Happening& happening : HappeningsAtEnd(*report_))
    Announce(std::move(happening), *report_);
}

void Frontend::StopWaitingForReader() {
  if (!awaits_hooks_) loop_->Stop();
}

void Frontend::AwaitHooks() {
  if (!hooks_.HasSpoken()) return;
  awaits_hooks_ = true;
  last_moment_.Cancel();
  patience_.StartAfter(std::chrono::seconds(2), [] { spdlog::info("waiting for the hooks"); });
  hooks_.WhenIdle([this] {
    // For a warning about the last of them.
    console_.Drain([this] { loop_->Stop(); });
    patience_.StartAfter(kShortPatience, [this] { loop_->Stop(); });
  });
  loop_->Run();
}

void Frontend::OnSignal(int signal) {
  const bool stops = signal == SIGINT || signal == SIGTERM ||
                     std::ranges::find(job_->stop_signals, signal) != job_->stop_signals.end();
  const auto meaning =
      stops ? stop_signals_.Add(signal, Clock::now()) : StopSignals::Meaning::kEcho;
  const bool is_impatient = meaning == StopSignals::Meaning::kImpatient;
  if (awaits_hooks_) {
    // A scheduler's SIGTERM leaves time to tell of the end. Either way, the job's status stands.
    if (is_impatient || (signal == SIGINT && meaning != StopSignals::Meaning::kEcho))
      hooks_.Abandon();
  } else if (report_) {
    if (!stops) return;
    Overrule(Cancellation("dslaunch", signal));
    GiveUpIfStalledFor(kShortPatience);
    // Even a reader that keeps moving gets only a moment more.
    if (is_impatient && !last_moment_.IsRunning()) {
      last_moment_.StartAfter(kShortPatience, [this] { loop_->Stop(); });
    }
  } else if (stops) {
    events_.on_stop_signal(signal);
  } else if (signal == SIGTSTP) {
    events_.on_ctrl_z();
  } else {
    events_.on_signal_to_pass(signal);
  }
}

void Frontend::OnStdoutFailed(int error) {
  stdout_failure_ = StdoutFailure(error);
  if (report_) return;
  stdout_grace_.StartAfter(console_.HasLostOutput() ? Duration(0) : kStdoutGrace,
                           [this] { events_.on_stdout_failed(*stdout_failure_); });
}

void Frontend::GiveUpIfStalledFor(Duration patience, Duration stalled) {
  if (stalled >= patience) {
    loop_->Stop();
    return;
  }
  patience_.StartAfter(
      kShortPatience, [this, patience, stalled, written = console_.BytesWritten()] {
        const bool has_moved = console_.BytesWritten() != written;
        GiveUpIfStalledFor(patience, has_moved ? Duration(0) : stalled + kShortPatience);
      });
}

void Frontend::Overrule(const Failure& failure) {
  if (report_->exit_code() != 0) return;
  report_->set_status(failure.Status());
  report_->set_exit_code(failure.exit_code);
  *report_->mutable_cause() = failure.cause;
  report_ = Redacted(*std::move(report_));
  spdlog::error("the ranks succeeded, but {}", failure.cause.message());
  SaveReports();
}

void Frontend::SaveReports() {
  try {
    WriteReportFiles(job_->output, *report_, stalled_reports_);
  } catch (const std::system_error& error) {
    if (!is_at_home_) return;  // The launching machine writes them when it hears of the end.
    if (report_->exit_code() == 0) {
      Overrule(MakeFailure(v1::Cause::LAUNCHER, exit_status::kLauncher, error.what()));
    } else {
      spdlog::error("{}", error.what());
    }
  }
}

}  // namespace dslaunch
