#include "launcher/coordinator/output/step_summary.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "launcher/base/fd.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/standard_streams.h"
#include "launcher/coordinator/output/summary.h"

namespace dslaunch {
namespace {

// GitHub drops all of a step's summary if it passes 1 MiB, and escaping can make text 6 times
// longer.
constexpr std::size_t kLongestQuote = 16'000;
constexpr int kMostAttemptRows = 20;

/// A blank line would end the HTML.
std::string AsHtmlLine(std::string_view text) {
  return absl::StrReplaceAll(EscapeXml(Clip(text, kLongestQuote)), {{"\n", "&#10;"}});
}

std::string AttemptRows(const v1::Report& report) {
  std::string html = "<tr><th>Attempt</th><th>Lasted</th><th>Ended</th></tr>";
  for (int index = std::max(report.history_size() - kMostAttemptRows, 0);
       index < report.history_size(); ++index) {
    const v1::AttemptReport& attempt = report.history(index);
    html += fmt::format("<tr><td>{}</td><td>{}</td><td>{}</td></tr>", attempt.attempt(),
                        FormatSeconds(attempt.seconds()),
                        attempt.has_cause() ? AsHtmlLine(Headline(attempt.cause())) : "succeeded");
  }
  return html;
}

}  // namespace

std::string FormatStepSummary(const v1::Report& report) {
  const std::string& name = report.name().empty() ? report.job_id() : report.name();
  std::string html = fmt::format("\n<h3>{} dslaunch {} {}</h3>\n",
                                 report.exit_code() == 0 ? "&#9989;" : "&#10060;", AsHtmlLine(name),
                                 absl::AsciiStrToLower(v1::Report::Status_Name(report.status())));
  if (!report.command().empty()) {
    const std::vector<std::string> words(report.command().begin(), report.command().end());
    html += fmt::format("<p><code>{}</code></p>\n", AsHtmlLine(ShellJoin(words)));
  }
  html += fmt::format("<pre>{}</pre>\n", AsHtmlLine(FormatSummary(report)));
  if (report.has_progress()) {
    html += fmt::format("<p>It reached {}.</p>\n", DescribeProgress(report.progress()));
  }
  if (report.history_size() > 1) html += fmt::format("<table>{}</table>\n", AttemptRows(report));
  return html + '\n';
}

void WriteStepSummary(const v1::Report& report, const Environment& environment) {
  const auto path = Lookup(environment, "GITHUB_STEP_SUMMARY");
  if (!path || !IsGithubActions(environment)) return;
  const UniqueFd file(
      ::open(path->c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666));
  if (file) static_cast<void>(WriteAll(file.Get(), FormatStepSummary(report), Duration(1000)));
}

}  // namespace dslaunch
