#include "launcher/command/records/rerun.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/records/job_query.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {
namespace {

Recipe Unstored(const v1::Recipe& stored) {
  Recipe recipe{.command = {stored.command().begin(), stored.command().end()},
                .variable_checksums = {stored.variable_checksums().begin(),
                                       stored.variable_checksums().end()}};
  for (const auto& flag : stored.flags()) recipe.flags.emplace_back(flag.name(), flag.value());
  return recipe;
}

}  // namespace

Command PrepareRerun(const RerunCommand& command) {
  const std::filesystem::path root = JobsRoot(CurrentEnvironment());
  const KnownJob job = LookAtReadableJob(FindJob(root, command.job));
  if (!job.record.has_recipe()) {
    const auto& words = job.record.report().command();
    throw UsageError(fmt::format(
        "job {} was started by dslaunch 0.1.0, which kept no flags; its command was: {}", job.Id(),
        Printable(ShellJoin(std::vector<std::string>(words.begin(), words.end())))));
  }
  std::error_code ignored;
  const std::filesystem::path typed_in = std::filesystem::current_path(ignored);
  const std::string& directory = job.record.recipe().directory();
  if (::chdir(directory.c_str()) != 0) {
    throw UsageError(fmt::format("cannot enter {}, where job {} was started: {}",
                                 Printable(directory), job.Id(), ErrnoText(errno)));
  }
  ::setenv("PWD", directory.c_str(), 1);
  if (root.is_relative()) ::setenv("DSLAUNCH_JOBS_DIR", (typed_in / root).c_str(), 1);
  Command next = ParseRerun(command, Unstored(job.record.recipe()), typed_in, CurrentEnvironment());
  if (auto* run = std::get_if<RunCommand>(&next)) {
    const std::string overlap = job.IsOver() ? "" : "; that job has not ended";
    run->job.notices.insert(run->job.notices.begin(), fmt::format("running job {} again, in {}{}",
                                                                  job.Id(), directory, overlap));
  }
  return next;
}

}  // namespace dslaunch
