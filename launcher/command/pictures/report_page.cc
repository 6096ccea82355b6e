#include "launcher/command/pictures/report_page.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "launcher/base/text.h"
#include "launcher/command/pictures/page_log.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/records/job_json.h"
#include "launcher/command/records/job_query.h"
#include "launcher/command/records/print.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/summary.h"

namespace dslaunch {
namespace {

using PageJson = nlohmann::ordered_json;

constexpr std::string_view kPageHtml =
#include "page_html.inc"
    ;
constexpr std::string_view kPageStyle =
#include "page_css.inc"
    ;
constexpr std::string_view kPageScript =
#include "page_js.inc"
    ;

std::string VerdictOf(const JobView& job) {
  const v1::Report& report = job.record.report();
  return report.status() == v1::Report::RUNNING ? FormatTitle(job) : FormatSummary(report);
}

std::string FormatHappenings(const v1::Chronicle& chronicle) {
  std::string text;
  for (const v1::Happening& happening : chronicle.happenings()) {
    const std::string_view words = happening.text();
    text += fmt::format("{:>11}  {}\n", FormatSeconds(happening.seconds()),
                        Printable(words.substr(0, words.find('\n'))));
  }
  return text;
}

PageJson EarlierRanks(const v1::Chronicle& chronicle) {
  PageJson attempts = PageJson::object();
  for (const v1::Happening& happening : chronicle.happenings()) {
    if (happening.ranks().empty()) continue;
    v1::Report ranks;
    *ranks.mutable_ranks() = happening.ranks();
    attempts[std::to_string(happening.attempt())] =
        PageJson::parse(FormatJsonReport(ranks))["ranks"];
  }
  return attempts;
}

/// Empty unless the ranks still run.
std::string AskForStacks(const std::filesystem::path& folder) {
  KnownJob job = LookAtJob(folder);
  const auto reply =
      job.launcher ? job.launcher->Ask(v1::JobRequest::STACKS, kStacksPatience) : std::nullopt;
  return reply ? Printable(reply->stacks()) : "";
}

std::string FormatPage(const std::filesystem::path& folder, const JobView& job) {
  const v1::Report& report = job.record.report();
  PageJson data = PageJson::parse(FormatJsonHistory(job));
  data["command_line"] = Printable(
      ShellJoin(std::vector<std::string>(report.command().begin(), report.command().end())));
  data["verdict"] = VerdictOf(job);
  data["headline"] = report.has_cause() ? Headline(report.cause()) : "";
  data["earlier_ranks"] = EarlierRanks(job.record.chronicle());
  data["stacks_now"] = AskForStacks(folder);
  const PageLog log = ReadPageLog(folder, job);
  data["has_only_last_lines"] = log.is_only_last_lines;
  data["log"] = PageJson::array();
  for (const PageLog::Line& line : log.lines) {
    data["log"].push_back({std::llround(line.seconds * 1000), line.attempt,
                           line.rank ? PageJson(*line.rank) : PageJson(), ToUtf8(line.text)});
  }
  // In one pass, so that a user's text is never searched for these words.
  return absl::StrReplaceAll(
      kPageHtml,
      {{"{title}", EscapeXml((report.name().empty() ? job.id : report.name()) + ": " + job.state)},
       {"{verdict}", EscapeXml(VerdictOf(job))},
       {"{style}", kPageStyle},
       {"{script}", kPageScript},
       {"{data}", absl::StrReplaceAll(data.dump(), {{"<", "\\u003c"}})}});
}

}  // namespace

int RunReport(const JobsCommand& command, const Environment& environment) {
  const std::filesystem::path folder = FindJob(JobsRoot(environment), command.job);
  JobView job = ViewOf(LookAtReadableJob(folder), Detail::kRanks);
  // So that a hook can make a report of the end.
  if (job.record.report().status() != v1::Report::RUNNING && job.state == "running") {
    job.state = NameEnding(job.record.report());
    job.remark.clear();
  }
  if (command.json) {
    Print(FormatJsonHistory(job));
  } else if (command.html_file.empty()) {
    Print(VerdictOf(job) + "\n\n" + FormatHappenings(job.record.chronicle()));
  } else if (command.html_file == "-") {
    Print(FormatPage(folder, job));
  } else {
    WriteLikeReport(command.html_file, FormatPage(folder, job));
  }
  return 0;
}

}  // namespace dslaunch
