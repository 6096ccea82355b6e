#include "launcher/model/progress/job_progress.h"

#include <absl/strings/match.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <cmath>
#include <functional>
#include <tuple>
#include <utility>

#include "launcher/base/text.h"

namespace dslaunch {
namespace {

/// tqdm goes back up after it has drawn an inner bar.
constexpr std::string_view kCursorUp = "\x1b[A";

std::string WithoutControlSequences(std::string_view line) {
  static const RE2 sequence(R"(\x1b\[[ -?]*[@-~])", RE2::Latin1);
  std::string text(line);
  RE2::GlobalReplace(&text, sequence, "");
  return text;
}

/// The least is the lead.
auto LeadOrder(Rank rank, const RankProgress& progress) {
  const v1::Progress& latest = progress.Latest();
  return std::tuple(!progress.Loss(), latest.lacks_step(), latest.source(), rank);
}

v1::CurvePoint PointOf(const RankProgress& progress, RankProgress::Change change) {
  const v1::Progress& latest = progress.Latest();
  v1::CurvePoint point;
  if (!latest.lacks_step()) point.set_step(latest.step());
  if (const auto loss = progress.Loss(); loss && change.loss) {
    point.set_loss(*loss);
    point.set_losses(1);
  }
  if (change.step && latest.steps_per_second() > 0) {
    point.set_steps_per_second(latest.steps_per_second());
    point.set_rates(1);
  }
  return point;
}

}  // namespace

bool IsRedrawn(std::string_view line) {
  return absl::StrContains(line, kCursorUp) || absl::StrContains(line, "\x1b[1A");
}

std::string FormatRate(double steps_per_second) {
  if (steps_per_second <= 0) return "";
  if (steps_per_second < 1) return fmt::format("{:.1f} s/step", 1 / steps_per_second);
  return fmt::format("{:.1f}/s", steps_per_second);
}

JobProgress::JobProgress(const std::vector<std::string>& patterns)
    : patterns_(patterns.begin(), patterns.end()),
      sampler_(0, std::bind_front(&JobProgress::OnLine, this)) {}

void JobProgress::BeginAttempt(Attempt attempt, std::size_t rank_count) {
  CatchUp();
  attempt_ = attempt;
  sampler_ = LineSampler(rank_count, std::bind_front(&JobProgress::OnLine, this));
  ranks_.clear();
  lead_.reset();
  diverged_.reset();
  divergences_ = 0;
}

void JobProgress::OnOutput(Rank rank, Stream stream, std::string_view bytes, Moment moment) {
  sampler_.Add(rank, stream, bytes, moment);
}

void JobProgress::OnReport(Rank rank, const v1::Progress& report, Moment moment) {
  OnChange(rank, ranks_[rank].AddReport(report, moment), moment);
}

std::vector<v1::Happening> JobProgress::TakeAlarms() { return std::exchange(alarms_, {}); }

void JobProgress::Complete(v1::Report& report, double now) const {
  const auto as_of_now = [&](const RankProgress& progress, bool runs) {
    return runs ? progress.AsOf(now) : progress.Latest();
  };
  bool lead_runs = report.status() == v1::Report::RUNNING;
  for (v1::RankReport& rank : *report.mutable_ranks()) {
    const bool runs = rank.state() == v1::RankReport::RUNNING;
    if (rank.rank() == lead_) lead_runs = runs;
    if (const auto found = ranks_.find(rank.rank()); found != ranks_.end()) {
      *rank.mutable_progress() = as_of_now(found->second, runs);
    } else if (runs && rank.has_progress()) {
      rank.mutable_progress()->clear_steps_per_second();  // From before a takeover.
    }
  }
  if (lead_) *report.mutable_progress() = as_of_now(ranks_.at(*lead_), lead_runs);
}

void JobProgress::Complete(v1::Chronicle& chronicle) const {
  chronicle.mutable_curve()->Assign(curve_.Points().begin(), curve_.Points().end());
  chronicle.mutable_last_lines()->Assign(last_lines_.begin(), last_lines_.end());
}

void JobProgress::OnLine(const LineSampler::Line& line) {
  if (line.text.starts_with('\0')) return;  // Data for a program, as from Python's dslaunch.run.
  const bool has_controls = absl::StrContains(line.text, '\x1b');
  const std::string cleaned = has_controls ? WithoutControlSequences(line.text) : "";
  const std::string_view text = has_controls ? cleaned : line.text;
  const bool is_nested = has_controls && absl::StrContains(line.text, kCursorUp);
  if (line.is_ended && !(has_controls && IsRedrawn(line.text)) && !Trim(text).empty())
    KeepLine(line, text);

  const auto take = [&](std::optional<Reading> reading) {
    if (!reading) return;
    reading->is_nested = is_nested;
    OnChange(line.rank, ranks_[line.rank].Add(*reading, line.moment), line.moment);
  };
  for (const ProgressPattern& pattern : patterns_) take(pattern.Parse(text));
  take(ParseProgress(text));
}

void JobProgress::KeepLine(const LineSampler::Line& line, std::string_view text) {
  v1::Chronicle::Line kept;
  if (last_lines_.size() == kLastLines) {
    kept = std::move(last_lines_.front());  // Its memory is used again.
    last_lines_.pop_front();
  }
  kept.set_seconds(line.moment.job);
  kept.set_attempt(attempt_);
  kept.set_rank(line.rank);
  kept.set_is_stderr(line.stream == Stream::kStderr);
  kept.set_text(text);
  last_lines_.push_back(std::move(kept));
}

void JobProgress::OnChange(Rank rank, RankProgress::Change change, Moment moment) {
  if (!change.step && !change.loss) return;
  const RankProgress& progress = ranks_.at(rank);
  if (change.loss) WatchLoss(rank, progress, change.has_diverged);
  if (!lead_ || LeadOrder(rank, progress) < LeadOrder(*lead_, ranks_.at(*lead_))) {
    lead_ = rank;
    slowdown_ = {};
  }
  if (rank != lead_) return;
  if (change.is_new_count) slowdown_ = {};
  v1::CurvePoint point = PointOf(progress, change);
  point.set_seconds(moment.job);
  point.set_attempt(attempt_);
  curve_.Add(point);
  if (!change.step) return;
  if (const auto slowdown = slowdown_.Add(point.step(), moment.node)) {
    Alarm(v1::Happening::SLOWED,
          fmt::format("the rate of steps has fallen from {} to {}, at step {}",
                      FormatRate(slowdown->from), FormatRate(slowdown->to), point.step()));
  }
}

void JobProgress::WatchLoss(Rank rank, const RankProgress& progress, bool has_diverged) {
  constexpr int kMostDivergences = 3;
  const double loss = progress.Loss().value_or(0);
  if (std::isfinite(loss) && rank == diverged_) diverged_.reset();
  if (!has_diverged || diverged_ || divergences_ == kMostDivergences) return;
  diverged_ = rank;
  ++divergences_;
  const v1::Progress& latest = progress.Latest();
  Alarm(v1::Happening::DIVERGED,
        fmt::format("the loss has turned {} on rank {}{}", std::isnan(loss) ? "NaN" : "infinite",
                    rank, latest.lacks_step() ? "" : fmt::format(", at step {}", latest.step())));
}

void JobProgress::Alarm(v1::Happening::Kind kind, const std::string& text) {
  v1::Happening& alarm = alarms_.emplace_back();
  alarm.set_kind(kind);
  alarm.set_attempt(attempt_);
  alarm.set_text(text);
}

}  // namespace dslaunch
