#include "launcher/command/records/job_view.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "launcher/base/text.h"
#include "launcher/coordinator/output/report_files.h"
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

std::string Seconds(double seconds) {
  return FormatDuration(std::chrono::round<Duration>(std::chrono::duration<double>(seconds)));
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

std::string RateOf(double steps_per_second) {
  if (steps_per_second <= 0) return "";
  if (steps_per_second < 1) return fmt::format("{:.1f} s/step", 1 / steps_per_second);
  return fmt::format("{:.1f}/s", steps_per_second);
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
          rank.has_progress() ? std::to_string(rank.progress().step()) : "",
          is_running ? RateOf(rank.progress().steps_per_second()) : "",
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

std::string RankTable(const JobView& job, std::size_t most_lines) {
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
    rest = fmt::format("and {}; --once shows all\n", Count(shown.size() - room, "more rank"));
    shown.resize(room);
    std::ranges::sort(shown, {}, &v1::RankReport::rank);
  }
  std::vector<TableRow> rows = {{"RANK", "HOST", "PID", "STATE", "STEP", "RATE", "CPU", "MEMORY",
                                 "GPU", "GPU MEMORY", "VALUES"}};
  for (const v1::RankReport* rank : shown) rows.push_back(RowOf(*rank, usage[rank->rank()]));
  DropEmptyColumns(rows);
  return FormatTable(rows) + rest;
}

std::string FirstLine(const v1::Cause& cause) {
  const std::string_view message = cause.message();
  return OneLine(message.substr(0, message.find('\n')), kCommandBytes);
}

TableRow RowOf(const v1::AttemptReport& attempt) {
  // Work since a checkpoint may have been lost too, unless the repeated steps are known.
  const bool may_be_worse = attempt.lost_seconds() > 0 && !attempt.has_repeated_steps() &&
                            (attempt.has_first_step_seconds() || !attempt.has_training_seconds());
  const char* lost_bound = may_be_worse ? "at least " : "";
  const char* trained_bound = may_be_worse ? "at most " : "";
  return {std::to_string(attempt.attempt()),
          attempt.has_start_seconds() ? Seconds(attempt.start_seconds()) : "",
          Seconds(attempt.seconds()),
          attempt.has_first_step_seconds()
              ? Seconds(attempt.first_step_seconds() - attempt.start_seconds())
              : "",
          attempt.has_training_seconds() ? trained_bound + Seconds(attempt.training_seconds()) : "",
          attempt.lost_seconds() > 0 ? lost_bound + Seconds(attempt.lost_seconds()) : "",
          attempt.has_repeated_steps() ? Count(attempt.repeated_steps(), "step") : "",
          FirstLine(attempt.cause())};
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

std::string Heading(const JobView& job) {
  const v1::Report& report = job.record.report();
  const bool runs = report.status() == v1::Report::RUNNING;
  std::string text = fmt::format("job {}: {}", job.id, job.state);
  if (!runs && report.exit_code() != 0) text += fmt::format(" (status {})", report.exit_code());
  if (report.seconds() > 0) text += (runs ? " for " : " after ") + Seconds(report.seconds());
  if (report.world_size() > 0) {
    text += fmt::format(", {} on {}", Count(report.world_size(), "rank"),
                        Count(report.node_count(), "node"));
  }
  if (report.attempts() > 1) text += fmt::format(", attempt {}", report.attempts());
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
  if (report.has_cause()) text += fmt::format("  cause:    {}\n", FirstLine(report.cause()));
  if (!job.remark.empty()) text += fmt::format("  note:     {}\n", OneLine(job.remark));
  return text;
}

using Json = nlohmann::ordered_json;

Json ToJson(const v1::RankUsage& usage) {
  return {
      {"cpu_cores", usage.cpu_cores()},
      {"memory_bytes", usage.memory_bytes()},
      {"gpu_percent", usage.has_gpu_percent() ? Json(usage.gpu_percent()) : Json()},
      {"gpu_memory_bytes", usage.has_gpu_memory_bytes() ? Json(usage.gpu_memory_bytes()) : Json()},
      {"paused", usage.is_stopped()}};
}

Json ToJson(const JobView& job) {
  const v1::Report& report = job.record.report();
  Json json = Json::parse(FormatJsonReport(report));
  json["job_id"] = job.id;
  if (!job.record.has_report()) json["status"] = nullptr;
  if (!job.record.has_report() || report.status() == v1::Report::RUNNING) {
    json["exit_code"] = nullptr;
  }
  json["state"] = job.state;
  json["note"] = job.remark.empty() ? Json() : Json(ToUtf8(job.remark));
  json["launcher"] = {{"host", ToUtf8(job.record.machine().host())},
                      {"pid", job.record.pid()},
                      {"detached", job.record.detached()}};
  std::map<Rank, Json> usage;
  for (const v1::RankUsage& one : job.usage) usage[one.rank()] = ToJson(one);
  for (Json& rank : json["ranks"]) rank["usage"] = usage[rank["rank"].get<Rank>()];
  return json;
}

}  // namespace

std::string FormatJobList(std::span<const JobView> jobs) {
  std::vector<TableRow> rows = {
      {"JOB", "STATE", "EXIT", "HOST", "STARTED", "TIME", "RANKS", "COMMAND"}};
  for (const JobView& job : jobs) {
    const v1::Report& report = job.record.report();
    const bool has_exit = job.record.has_report() && report.status() != v1::Report::RUNNING;
    rows.push_back({job.id, job.state, has_exit ? std::to_string(report.exit_code()) : "",
                    OneLine(job.record.machine().host()), StartOf(report),
                    report.seconds() > 0 ? Seconds(report.seconds()) : "",
                    report.world_size() > 0 ? std::to_string(report.world_size()) : "",
                    CommandOf(report, kListedCommandBytes)});
  }
  return FormatTable(rows);
}

std::string FormatStatus(const JobView& job, std::size_t most_lines) {
  std::string text = Heading(job);
  if (job.record.report().history_size() > 1) {
    text += '\n' + AttemptTable(job.record.report(), most_lines);
  }
  if (job.record.report().ranks().empty()) return text;
  text += '\n';
  const auto used = static_cast<std::size_t>(std::ranges::count(text, '\n'));
  return text + RankTable(job, most_lines - std::min(used, most_lines));
}

std::string FormatJsonStatus(const JobView& job) { return ToJson(job).dump(2) + '\n'; }

std::string FormatJsonJobList(std::span<const JobView> jobs) {
  Json list = Json::array();
  for (const JobView& job : jobs) {
    list.push_back(ToJson(job));
    list.back().erase("ranks");
  }
  return list.dump(2) + '\n';
}

}  // namespace dslaunch
