#include "launcher/command/takeover/charter.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/base/packing.h"
#include "launcher/base/redaction.h"

namespace dslaunch {
namespace {

constexpr std::uint32_t kJournalFormat = 1;

bool IsStdinEmpty() {
  struct stat input{};
  struct stat null{};
  return ::fstat(STDIN_FILENO, &input) == 0 && ::stat("/dev/null", &null) == 0 &&
         S_ISCHR(input.st_mode) && input.st_rdev == null.st_rdev;
}

bool NamesDescriptor(const std::string& path) {
  return path == "-" || path.starts_with("/proc/") || path.starts_with("/dev/fd/") ||
         path.starts_with("/dev/std");
}

}  // namespace

OutputOptions LastingOutput(const JobDescription& job) {
  OutputOptions output = job.output;
  for (std::filesystem::path* path : {&output.report_file, &output.junit_file, &output.log_dir}) {
    if (NamesDescriptor(path->native())) path->clear();
    if (!path->empty()) *path = job.working_directory / *path;
  }
  return output;
}

internal::Charter WithJob(internal::Charter charter, const JobDescription& job) {
  charter.set_format(kJournalFormat);
  charter.set_job(Pack(job));
  charter.set_has_stdin(job.stdin_rank && !IsStdinEmpty());
  return charter;
}

JobDescription JobIn(const internal::Charter& charter) {
  packing::Expect(charter.format() == kJournalFormat);
  JobDescription job;
  Unpack(charter.job(), job);
  job.detach = true;
  job.notices.clear();
  job.output = LastingOutput(job);
  if (!charter.log_folder().empty()) {
    job.output.inherited_folder = job.working_directory / charter.log_folder();
  }
  const auto& arguments = job.setup.program().arguments();
  RememberSecrets(std::vector<std::string>(arguments.begin(), arguments.end()));
  for (const v1::Variable& each : job.setup.variables()) RememberSecret(each.name(), each.value());
  for (const v1::Variable& each : job.forwarded_variables)
    RememberSecret(each.name(), each.value());
  for (const auto& webhook : job.hooks.webhooks) RememberSecret("webhook", webhook.url);
  return job;
}

}  // namespace dslaunch
