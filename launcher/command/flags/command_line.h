#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/command/flags/jobs_command.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// --help, --version and --dry-run: text for stdout, and nothing else to do.
struct PrintCommand {
  std::string text;
};

struct RunCommand {
  JobDescription job;
};

/// `dslaunch rerun`, whose other words can be read only with that job's recipe.
struct RerunCommand {
  std::string job;
  std::vector<std::string> words;
};

struct CheckCommand {
  JobDescription job;
};

struct KeygenCommand {
  std::filesystem::path key_file;  ///< Empty for the default.
  bool force = false;
};

struct DaemonCommand {
  std::string listen_address;  ///< Empty for all.
  std::uint16_t port = kDefaultDaemonPort;
  std::filesystem::path key_file;  ///< Empty for the default.
};

/// `dslaunch agent`, which ssh, srun and the daemon run. It reads its orders from stdin.
struct AgentCommand {};

/// `dslaunch deputy`, which a coordinator or an agent runs, likewise.
struct DeputyCommand {};

using Command = std::variant<PrintCommand, RunCommand, CheckCommand, KeygenCommand, DaemonCommand,
                             AgentCommand, DeputyCommand, JobsCommand, RerunCommand>;

/// Reads the command line, argv[0] included, and the files that it names. Throws UsageError.
[[nodiscard]] Command ParseCommandLine(std::span<const std::string> argv,
                                       const Environment& environment);

/// Call it in the job's own folder. `typed_in` is where the user is. Throws UsageError.
[[nodiscard]] Command ParseRerun(const RerunCommand& command, const Recipe& recipe,
                                 const std::filesystem::path& typed_in,
                                 const Environment& environment);

/// How many words of a command line come before PROGRAM. Never throws UsageError.
[[nodiscard]] std::size_t CountOwnWords(std::span<const std::string> argv);

/// The report files of a command line that may be wrong in any other way, so that even a usage
/// error replaces a stale report. Never throws UsageError.
[[nodiscard]] OutputOptions FindReportFiles(std::span<const std::string> argv);

/// Likewise its name and hooks, as far as they can be read.
[[nodiscard]] JobDescription FindHooks(std::span<const std::string> argv,
                                       const Environment& environment);

}  // namespace dslaunch
