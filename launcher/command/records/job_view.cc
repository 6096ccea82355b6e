#include "launcher/command/records/job_view.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "launcher/base/text.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/summary.h"
#include "launcher/coordinator/output/table.h"
#include "launcher/coordinator/output/timestamp.h"

namespace dslaunch {
namespace {

constexpr std::size_t kListedCommandBytes = 60;
constexpr std::size_t kCommandBytes = 400;
constexpr std::size_t kMostValues = 4;
constexpr std::size_t kLinesForAnAttempt = 6;  // So that most of a screen is left for the ranks.

std::string OneLine(std::string_view text, std::size_t limit = 200) {
  return Clip(absl::StrReplaceAll(Printable(text), {{"\n", " "}, {"\t", " "}}), limit);
}

std::string CommandOf(const v1::Report& report, std::size_t limit) {
  const std::vector<std::string> words(report.command().begin(), report.command().end());
  return OneLine(ShellJoin(words), limit);
}

/// "2031-05-04 13:02"
std::string StartOf(const v1::Report& report) {
  if (report.started_at_unix_ms() == 0) return "";
  const std::string stamp = LocalTimestamp(WallTime(Duration(report.started_at_unix_ms())));
  return absl::StrReplaceAll(stamp.substr(0, stamp.rfind(':')), {{"T", " "}});
}

std::string StateOf(const v1::RankReport& rank, const v1::RankUsage* usage) {
  if (usage != nullptr && usage->is_stopped()) return "paused";
  if (rank.state() == v1::RankReport::NOT_STARTED) return "not started";
  const std::string name = absl::AsciiStrToLower(v1::RankReport::State_Name(rank.state()));
  return rank.state() == v1::RankReport::FAILED && !DescribeEnd(rank).empty()
             ? fmt::format("{} ({})", name, DescribeEnd(rank))
             : name;
}

/// "120", or "120/500".
std::string StepOf(const v1::Progress& progress) {
  if (progress.lacks_step()) return "";
  if (!progress.has_total()) return std::to_string(progress.step());
  return fmt::format("{}/{}", progress.step(), progress.total());
}

std::string ValuesOf(const v1::Progress& progress) {
  std::vector<std::pair<std::string, double>> sorted(progress.values().begin(),
                                                     progress.values().end());
  std::ranges::sort(sorted, {}, [](const auto& value) {
    return std::pair(value.first != "loss", std::string_view(value.first));
  });
  std::vector<std::string> values;
  for (const auto& [name, value] : sorted) {
    if (values.size() == kMostValues) break;
    values.push_back(fmt::format("{}={:.4g}", OneLine(name, 24), value));
  }
  return fmt::format("{}", fmt::join(values, " "));
}

TableRow RowOf(const v1::RankReport& rank, const v1::RankUsage* usage) {
  const bool is_running =
      rank.state() == v1::RankReport::RUNNING && (usage == nullptr || !usage->is_stopped());
  return {std::to_string(rank.rank()),
          OneLine(rank.host()),
          rank.has_pid() ? std::to_string(rank.pid()) : "",
          StateOf(rank, usage),
          rank.seconds() > 0 ? FormatSeconds(rank.seconds()) : "",
          rank.has_progress() ? StepOf(rank.progress()) : "",
          is_running ? DescribeRate(rank.progress()) : "",
          usage ? fmt::format("{:.0f}%", usage->cpu_cores() * 100) : "",
          usage ? FormatBytes(usage->memory_bytes()) : "",
          usage && usage->has_gpu_percent() ? fmt::format("{}%", usage->gpu_percent()) : "",
          usage && usage->has_gpu_memory_bytes() ? FormatBytes(usage->gpu_memory_bytes()) : "",
          ValuesOf(rank.progress())};
}

/// Leaves out the columns that no row fills, such as the GPU's on a CPU job.
void DropEmptyColumns(std::vector<TableRow>& rows) {
  for (std::size_t column = rows.front().size(); column-- > 0;) {
    const auto is_filled = [column](const TableRow& row) { return !row[column].empty(); };
    if (std::any_of(rows.begin() + 1, rows.end(), is_filled)) continue;
    for (TableRow& row : rows) row.erase(row.begin() + static_cast<std::ptrdiff_t>(column));
  }
}

TableRow RowOf(const v1::AttemptReport& attempt) {
  // Work since a checkpoint may have been lost too, unless the repeated steps are known.
  const bool may_be_worse = attempt.lost_seconds() > 0 && !attempt.has_repeated_steps() &&
                            (attempt.has_first_step_seconds() || !attempt.has_training_seconds());
  const char* lost_bound = may_be_worse ? "at least " : "";
  const char* trained_bound = may_be_worse ? "at most " : "";
  return {std::to_string(attempt.attempt()),
          attempt.has_start_seconds() ? FormatSeconds(attempt.start_seconds()) : "",
          FormatSeconds(attempt.seconds()),
          attempt.has_first_step_seconds()
              ? FormatSeconds(attempt.first_step_seconds() - attempt.start_seconds())
              : "",
          attempt.has_training_seconds() ? trained_bound + FormatSeconds(attempt.training_seconds())
                                         : "",
          attempt.lost_seconds() > 0 ? lost_bound + FormatSeconds(attempt.lost_seconds()) : "",
          attempt.has_repeated_steps() ? Count(attempt.repeated_steps(), "step") : "",
          OneLine(Headline(attempt.cause()), kCommandBytes)};
}

/// The latest attempts.
std::string AttemptTable(const v1::Report& report, std::size_t most_lines) {
  const auto count = static_cast<std::size_t>(report.history_size());
  const std::size_t shown =
      std::min(count, std::max<std::size_t>(most_lines / kLinesForAnAttempt, 2));
  std::vector<TableRow> rows = {
      {"ATTEMPT", "BEGAN", "LASTED", "START-UP", "TRAINED", "LOST", "REPEATED", "CAUSE"}};
  for (std::size_t index = count - shown; index < count; ++index) {
    rows.push_back(RowOf(report.history(static_cast<int>(index))));
  }
  DropEmptyColumns(rows);
  return FormatTable(rows);
}

std::string AbsentLines(const v1::Report& report) {
  constexpr int kMostShown = 8;
  std::string text;
  for (int index = 0; index < std::min(report.absent_nodes_size(), kMostShown); ++index) {
    const v1::AbsentNode& node = report.absent_nodes(index);
    std::string_view state;
    if (node.state() == v1::AbsentNode::LOST) state = " (lost)";
    if (node.state() == v1::AbsentNode::RETRYING) state = " (lost, being tried again)";
    if (node.state() == v1::AbsentNode::UNFIT) state = " (failed a health check)";
    text += fmt::format("  absent:   {}{}: {}\n", OneLine(node.host()), state,
                        OneLine(node.reason(), kCommandBytes));
  }
  if (const int rest = report.absent_nodes_size() - kMostShown; rest > 0) {
    text += fmt::format("  absent:   {} more; --json shows all\n", rest);
  }
  return text;
}

/// The latest of each kind, in this attempt.
std::string WarningLines(const v1::JobRecord& record) {
  std::map<v1::Happening::Kind, std::string> lines;
  for (const v1::Happening& happening : record.chronicle().happenings()) {
    const v1::Happening::Kind kind = happening.kind();
    if (happening.attempt() != record.report().attempts() ||
        (kind != v1::Happening::DIVERGED && kind != v1::Happening::SLOWED)) {
      continue;
    }
    lines[kind] = fmt::format("  warning:  {}\n", OneLine(happening.text()));
  }
  return lines[v1::Happening::DIVERGED] + lines[v1::Happening::SLOWED];
}

std::string Heading(const JobView& job) {
  const v1::Report& report = job.record.report();
  const bool runs = report.status() == v1::Report::RUNNING;
  std::string text = FormatTitle(job);
  text += fmt::format("\n  command:  {}\n  launcher: pid {} on {}, since {}\n",
                      CommandOf(report, kCommandBytes), job.record.pid(),
                      OneLine(job.record.machine().host()), StartOf(report));
  if (runs && !report.spares().empty()) {
    const std::string hosts = fmt::format("{}", fmt::join(report.spares(), ", "));
    text += fmt::format("  spares:   {}\n", OneLine(hosts));
  }
  text += AbsentLines(report);
  if (report.has_training() || report.attempts() > 1) {
    text += fmt::format("  training: {}\n", DescribeTraining(report));
  }
  if (report.has_progress()) {
    text += fmt::format("  progress: {}\n", DescribeProgress(report.progress()));
  }
  text += WarningLines(job.record);
  if (report.has_cause()) text += fmt::format("  cause:    {}\n", Headline(report.cause()));
  if (!job.remark.empty()) text += fmt::format("  note:     {}\n", OneLine(job.remark));
  return text;
}

}  // namespace

std::string FormatJobList(std::span<const JobView> jobs) {
  std::vector<TableRow> rows = {{"JOB", "STATE", "EXIT", "HOST", "STARTED", "TIME", "RESTARTS",
                                 "STEP", "RANKS", "NAME", "COMMAND"}};
  for (const JobView& job : jobs) {
    const v1::Report& report = job.record.report();
    const bool has_exit = job.record.has_report() && report.status() != v1::Report::RUNNING;
    rows.push_back({job.id, job.state, has_exit ? std::to_string(report.exit_code()) : "",
                    OneLine(job.record.machine().host()), StartOf(report),
                    report.seconds() > 0 ? FormatSeconds(report.seconds()) : "",
                    report.attempts() > 0 ? std::to_string(CountRestarts(report)) : "",
                    report.has_progress() ? StepOf(report.progress()) : "",
                    report.world_size() > 0 ? std::to_string(report.world_size()) : "",
                    OneLine(report.name()), CommandOf(report, kListedCommandBytes)});
  }
  return FormatTable(rows);
}

std::string FormatRankTable(const JobView& job, std::size_t most_lines) {
  std::map<Rank, const v1::RankUsage*> usage;
  for (const v1::RankUsage& one : job.usage) usage[one.rank()] = &one;
  std::vector<const v1::RankReport*> shown;
  for (const v1::RankReport& rank : job.record.report().ranks()) shown.push_back(&rank);

  std::string rest;
  if (const std::size_t room = std::max<std::size_t>(most_lines, 3) - 2; shown.size() > room + 1) {
    std::ranges::stable_partition(shown, [&](const v1::RankReport* rank) {
      const v1::RankUsage* used = usage[rank->rank()];
      return rank->state() == v1::RankReport::FAILED || rank->state() == v1::RankReport::LOST ||
             (rank->state() == v1::RankReport::RUNNING && (used == nullptr || used->is_stopped()));
    });
    rest =
        fmt::format("and {}; `status --once` shows all\n", Count(shown.size() - room, "more rank"));
    shown.resize(room);
    std::ranges::sort(shown, {}, &v1::RankReport::rank);
  }
  std::vector<TableRow> rows = {{"RANK", "HOST", "PID", "STATE", "TIME", "STEP", "RATE", "CPU",
                                 "MEMORY", "GPU", "GPU MEMORY", "VALUES"}};
  for (const v1::RankReport* rank : shown) rows.push_back(RowOf(*rank, usage[rank->rank()]));
  DropEmptyColumns(rows);
  return FormatTable(rows) + rest;
}

std::string FormatTitle(const JobView& job) {
  const v1::Report& report = job.record.report();
  const bool runs = report.status() == v1::Report::RUNNING;
  const std::string name = report.name().empty() ? "" : " (" + OneLine(report.name()) + ")";
  std::string text = fmt::format("job {}{}: {}", job.id, name, job.state);
  if (!runs && report.exit_code() != 0) text += fmt::format(" (status {})", report.exit_code());
  if (report.seconds() > 0) text += (runs ? " for " : " after ") + FormatSeconds(report.seconds());
  if (report.world_size() > 0) {
    text += fmt::format(", {} on {}", Count(report.world_size(), "rank"),
                        Count(report.node_count(), "node"));
  }
  if (report.attempts() > 1) text += fmt::format(", attempt {}", report.attempts());
  return text;
}

std::string FormatStatus(const JobView& job, std::size_t most_lines) {
  std::string text = Heading(job);
  if (job.record.report().history_size() > 1) {
    text += '\n' + AttemptTable(job.record.report(), most_lines);
  }
  if (job.record.report().ranks().empty()) return text;
  text += '\n';
  const auto used = static_cast<std::size_t>(std::ranges::count(text, '\n'));
  return text + FormatRankTable(job, most_lines - std::min(used, most_lines));
}

}  // namespace dslaunch
