#include "launcher/coordinator/output/report_files.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/summary.h"
#include "launcher/coordinator/output/timestamp.h"

namespace dslaunch {
namespace {

enum class Verdict : std::uint8_t { kPassed, kFailure, kError, kSkipped };

struct TestCase {
  std::string name;
  double seconds = 0;
  Verdict verdict = Verdict::kPassed;
  std::string type;
  std::string message;
  std::string details;
  std::string earlier_failures;  ///< As XML.
};

void Blame(TestCase& test, Verdict verdict, const v1::Report& report) {
  const std::string& message = report.cause().message();
  test.verdict = verdict;
  test.type = absl::AsciiStrToLower(v1::Cause::Kind_Name(report.cause().kind()));
  test.message = message.substr(0, message.find('\n'));
  test.details = FormatSummary(report);
}

TestCase CaseOf(const v1::RankReport& rank) {
  // The name leaves the host out, so that CI can follow a case from one run to the next.
  TestCase test{.name = fmt::format("rank {}", rank.rank()), .seconds = rank.seconds()};
  switch (rank.state()) {
    case v1::RankReport::SUCCEEDED:
      break;
    case v1::RankReport::FAILED:
      test.verdict = Verdict::kFailure;
      test.type = rank.has_signal() ? "signal" : "exit";
      test.message = fmt::format("{} on {} also failed", test.name, rank.host());
      if (const std::string end = DescribeEnd(rank); !end.empty()) test.message += " with " + end;
      break;
    case v1::RankReport::LOST:
      test.verdict = Verdict::kError;
      test.type = "node_lost";
      test.message = fmt::format("{} was lost with {}", test.name, rank.host());
      break;
    default:
      test.verdict = Verdict::kSkipped;
      test.message =
          rank.state() == v1::RankReport::NOT_STARTED ? "not started" : "stopped by the launcher";
  }
  return test;
}

/// As Maven Surefire writes the runs that it repeated. They fail nothing.
void AddEarlierFailures(std::vector<TestCase>& tests, const v1::Report& report) {
  for (const v1::AttemptReport& attempt : report.history()) {
    const v1::Cause& cause = attempt.cause();
    if (attempt.attempt() == report.attempts() || cause.kind() == v1::Cause::RESIZE) continue;
    const std::string name = fmt::format("rank {}", cause.rank());
    auto test = std::ranges::find(tests, name, &TestCase::name);
    if (test == tests.end()) test = tests.begin();
    test->earlier_failures += fmt::format(
        "      <{0} type=\"{1}\" message=\"attempt {2}: {3}\"><stackTrace>{4}</stackTrace></{0}>\n",
        test->verdict == Verdict::kPassed ? "flakyFailure" : "rerunFailure",
        absl::AsciiStrToLower(v1::Cause::Kind_Name(cause.kind())), attempt.attempt(),
        EscapeXml(Headline(cause)), EscapeXml(DescribeCause(cause)));
  }
}

std::vector<TestCase> CasesOf(const v1::Report& report) {
  std::vector<TestCase> tests;
  bool is_explained = report.status() == v1::Report::SUCCEEDED;
  for (const v1::RankReport& rank : report.ranks()) {
    tests.push_back(CaseOf(rank));
    if (!is_explained && report.cause().has_rank() && report.cause().rank() == rank.rank()) {
      Blame(tests.back(), Verdict::kFailure, report);
      is_explained = true;
    }
  }
  if (!is_explained) {
    tests.push_back({.name = "job", .seconds = report.seconds()});
    Blame(tests.back(), Verdict::kFailure, report);
  }
  if (!tests.empty()) AddEarlierFailures(tests, report);
  return tests;
}

std::string ToXml(const TestCase& test) {
  const std::string opening = fmt::format(
      R"(    <testcase classname="dslaunch" name="{}" time="{:.3f}")", test.name, test.seconds);
  if (test.verdict == Verdict::kPassed) {
    if (test.earlier_failures.empty()) return opening + "/>\n";
    return fmt::format("{}>\n{}    </testcase>\n", opening, test.earlier_failures);
  }
  const std::string outcome =
      test.verdict == Verdict::kSkipped
          ? fmt::format(R"(<skipped message="{}"/>)", EscapeXml(test.message))
          : fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)",
                        test.verdict == Verdict::kFailure ? "failure" : "error", test.type,
                        EscapeXml(test.message), EscapeXml(test.details));
  return fmt::format("{}>\n      {}\n{}    </testcase>\n", opening, outcome, test.earlier_failures);
}

std::string Property(std::string_view name, std::string_view value) {
  return fmt::format("      <property name=\"{}\" value=\"{}\"/>\n", name, EscapeXml(value));
}

}  // namespace

std::string FormatJunitReport(const v1::Report& report) {
  const std::vector<TestCase> tests = CasesOf(report);
  const auto count = [&](Verdict verdict) {
    return std::ranges::count(tests, verdict, &TestCase::verdict);
  };
  const std::string totals =
      fmt::format(R"(name="dslaunch" tests="{}" failures="{}" errors="{}" time="{:.3f}")",
                  tests.size(), count(Verdict::kFailure), count(Verdict::kError), report.seconds());
  std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
  xml += fmt::format("<testsuites {0}>\n  <testsuite {0} skipped=\"{1}\"", totals,
                     count(Verdict::kSkipped));
  if (report.started_at_unix_ms() != 0) {
    const std::string started = UtcTimestamp(WallTime(Duration(report.started_at_unix_ms())));
    xml += fmt::format(R"( timestamp="{}")", started.substr(0, started.find('.')));
  }
  xml += ">\n    <properties>\n";
  xml += Property("schema", "1");
  xml += Property("job_id", report.job_id());
  xml += Property("exit_code", std::to_string(report.exit_code()));
  xml += Property("restarts", std::to_string(CountRestarts(report)));
  if (!report.name().empty()) xml += Property("name", report.name());
  xml += "    </properties>\n";
  for (const TestCase& test : tests) xml += ToXml(test);
  return xml + "  </testsuite>\n</testsuites>\n";
}

}  // namespace dslaunch
