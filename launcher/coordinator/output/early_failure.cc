#include "launcher/coordinator/output/early_failure.h"

#include <unistd.h>

#include <system_error>

#include "launcher/base/fd.h"
#include "launcher/base/system.h"
#include "launcher/coordinator/output/renderer.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/coordinator/output/standard_streams.h"
#include "launcher/coordinator/output/step_summary.h"
#include "launcher/coordinator/output/summary.h"

namespace dslaunch {

void AnnounceEarlyFailure(const OutputOptions& options, const v1::Report& report) {
  const Environment environment = CurrentEnvironment();
  Renderer renderer(options, {DescribeDestination(STDERR_FILENO, environment)});
  renderer.Say(LogLevel::kError, report.cause().message(), std::chrono::system_clock::now());
  if (!options.json && IsGithubActions(environment)) {
    renderer.Insert(Stream::kStderr, FormatAnnotation(report) + '\n');
  }
  static_cast<void>(WriteAll(STDERR_FILENO, renderer.Take(0)));

  WriteStepSummary(report, environment);

  for (const auto& [stream, text] : StreamedReports(options, report)) {
    static_cast<void>(WriteAll(stream == Stream::kStdout ? STDOUT_FILENO : STDERR_FILENO, text));
  }
  try {
    std::set<std::filesystem::path> given_up;
    WriteReportFiles(options, report, given_up);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The first error is the news, and is often this very one.
  }
}

}  // namespace dslaunch
