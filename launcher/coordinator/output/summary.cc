#include "launcher/coordinator/output/summary.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "launcher/base/text.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/model/progress/job_progress.h"

namespace dslaunch {
namespace {

using Lines = std::vector<std::string>;

constexpr std::size_t kMaxLineBytes = 2000;
// GitHub cuts a message off at 4,096 characters.
constexpr std::size_t kMaxAnnotationBytes = 4000;

/// What a terminal would be left showing.
std::string AsSeen(std::string_view line) {
  line = line.substr(0, line.find_last_not_of('\r') + 1);
  return Clip(Printable(line.substr(line.rfind('\r') + 1)), kMaxLineBytes);
}

Lines ToLines(std::string_view text) {
  return absl::StrSplit(text.substr(0, text.find_last_not_of("\r\n") + 1), '\n');
}

void AppendQuote(std::string& out, std::string_view title, const Lines& lines) {
  out += fmt::format("\n  {}:", title);
  for (const std::string& line : lines) {
    const std::string seen = AsSeen(line);
    out += seen.empty() ? "\n    |" : "\n    | " + absl::StrReplaceAll(seen, {{"\n", "\n    | "}});
  }
}

void AppendField(std::string& out, std::string_view label, std::string_view value) {
  out += fmt::format("\n  {:<10}{}", fmt::format("{}: ", label), value);
}

bool IsAlreadyShown(const Lines& traceback, const Lines& shown) {
  // PyTorch puts "[rank3]: " before each line, and the error file has frames that Python omits.
  const auto is_shown = [&](const std::string& line) {
    return std::ranges::any_of(shown, [&](auto& seen) { return Trim(seen).ends_with(Trim(line)); });
  };
  return is_shown(traceback.front()) && is_shown(traceback.back());
}

void AppendEvidence(std::string& out, const v1::Cause& cause) {
  const Lines last_lines(cause.last_lines().begin(), cause.last_lines().end());
  if (!last_lines.empty()) {
    AppendQuote(
        out, cause.has_rank() ? fmt::format("last lines of rank {}", cause.rank()) : "last lines",
        last_lines);
  }
  const Lines traceback = ToLines(cause.traceback());
  if (!IsAlreadyShown(traceback, last_lines) && !Trim(cause.traceback()).empty()) {
    AppendQuote(out, "traceback", traceback);
  }
}

void AppendOtherRanks(std::string& out, const v1::Report& report) {
  const v1::Cause& cause = report.cause();
  std::map<std::string, std::vector<Rank>> failed;
  std::map<v1::RankReport::State, std::vector<Rank>> others;
  for (const v1::RankReport& rank : report.ranks()) {
    if (cause.has_rank() && rank.rank() == cause.rank()) continue;
    auto& group =
        rank.state() == v1::RankReport::FAILED ? failed[DescribeEnd(rank)] : others[rank.state()];
    group.push_back(rank.rank());
  }
  const auto describe = [&](std::vector<Rank> ranks) {
    std::ranges::sort(ranks);
    return fmt::format("{} ({})", Count(ranks.size(), cause.has_rank() ? "other rank" : "rank"),
                       ListRanks(ranks));
  };
  for (const auto& [end, ranks] : failed) {
    AppendField(out, "failed", describe(ranks) + (end.empty() ? "" : " with " + end));
  }
  for (const auto& [state, label] : {std::pair{v1::RankReport::LOST, "lost"},
                                     {v1::RankReport::STOPPED, "stopped"},
                                     {v1::RankReport::SUCCEEDED, "finished"},
                                     {v1::RankReport::NOT_STARTED, "not run"}}) {
    if (others.contains(state)) AppendField(out, label, describe(others[state]));
  }
}

std::string Outcome(const v1::Report& report) {
  return report.status() == v1::Report::CANCELLED ? "job cancelled" : "job failed";
}

}  // namespace

std::string DescribeEnd(const v1::RankReport& rank) {
  if (rank.has_signal()) return SignalName(rank.signal());
  return rank.has_exit_code() ? fmt::format("exit code {}", rank.exit_code()) : "";
}

std::string DescribeCause(const v1::Cause& cause) {
  std::string out;
  for (const std::string& line : ToLines(cause.message())) {
    if (line.empty()) continue;
    // An error's further lines come indented already. A stack's frames keep their indent.
    const bool is_indented =
        !out.empty() && line.starts_with("  ") && cause.kind() != v1::Cause::HANG;
    if (!out.empty()) out += "\n  ";
    out += Printable(is_indented ? line.substr(2) : line);
  }
  AppendEvidence(out, cause);
  return out;
}

std::string Headline(const v1::Cause& cause) {
  constexpr std::size_t kLongest = 400;
  const auto first_line = [](std::string_view text) {
    return Clip(Printable(text.substr(0, text.find('\n'))), kLongest);
  };
  const std::string message = first_line(cause.message());
  return cause.exception().empty() ? message : message + ": " + first_line(cause.exception());
}

std::string DescribeProgress(const v1::Progress& progress) {
  std::vector<std::string> parts;
  const auto step = static_cast<double>(progress.step());
  const auto total = static_cast<double>(progress.total());
  if (total > 0) {
    parts.push_back(fmt::format("step {} of {} ({:.0f}%)", progress.step(), progress.total(),
                                std::floor(100 * step / total)));
  } else if (!progress.lacks_step()) {
    parts.push_back(fmt::format("step {}", progress.step()));
  }
  if (const auto loss = progress.values().find("loss"); loss != progress.values().end()) {
    parts.push_back(fmt::format("loss {:.4g}", loss->second));
  }
  // Only a rank that still runs has an age.
  if (progress.has_age_seconds() && !DescribeRate(progress).empty()) {
    parts.push_back(DescribeRate(progress));
    if (const double rate = progress.steps_per_second(); rate > 0 && total > step) {
      parts.push_back(FormatSeconds(std::ceil((total - step) / rate)) + " left");
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string DescribeRate(const v1::Progress& progress) {
  if (!progress.is_stale()) return FormatRate(progress.steps_per_second());
  return fmt::format("stale ({})", FormatSeconds(std::round(progress.age_seconds())));
}

std::string FormatSeconds(double seconds) {
  constexpr double kLongest = 1e12;  // A job may print any rate.
  const std::chrono::duration<double> time(std::min(seconds, kLongest));
  return FormatDuration(std::chrono::round<Duration>(time));
}

std::uint32_t CountRestarts(const v1::Report& report) {
  return std::max(report.attempts(), 1U) - 1;
}

std::string DescribeTraining(const v1::Report& report) {
  if (!report.has_training()) return "unknown, as no step was seen";
  const bool is_bound = report.training().is_upper_bound();
  return fmt::format("{}{:.1f}% of the time{}", is_bound ? "at most " : "",
                     report.training().share() * 100,
                     is_bound ? "; the work since a checkpoint is not known" : "");
}

std::string FormatSummary(const v1::Report& report) {
  std::string out;
  if (report.status() == v1::Report::SUCCEEDED) {
    out = fmt::format(
        "{} exited successfully in {}",
        report.world_size() == 1 ? "1 rank" : fmt::format("all {} ranks", report.world_size()),
        FormatSeconds(report.seconds()));
  } else {
    const std::string cause = DescribeCause(report.cause());
    out = Outcome(report) + (cause.empty() || cause.starts_with('\n') ? "" : ": ") + cause;
    AppendOtherRanks(out, report);
  }
  if (report.attempts() > 1) AppendField(out, "attempts", std::to_string(report.attempts()));
  if (report.attempts() > 1 && report.has_training()) {
    AppendField(out, "training", DescribeTraining(report));
  }
  if (!report.log_dir().empty()) AppendField(out, "logs", Printable(report.log_dir()));
  return out;
}

std::string FormatAnnotation(const v1::Report& report) {
  std::string text = DefuseWorkflowCommands(FormatSummary(report));
  if (text.size() > kMaxAnnotationBytes) {
    // The cause is at the start, and the error itself near the end.
    const std::size_t tail = text.find('\n', text.size() - (kMaxAnnotationBytes * 3 / 4));
    text = Clip(text, kMaxAnnotationBytes / 4) + text.substr(std::min(tail, text.size()));
  }
  return fmt::format("::error title=dslaunch::{}",
                     absl::StrReplaceAll(text, {{"%", "%25"}, {"\n", "%0A"}}));
}

}  // namespace dslaunch
