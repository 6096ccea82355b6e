#include "launcher/command/flags/command_line.h"

#include <fmt/format.h>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/command/flags/arguments.h"
#include "launcher/command/flags/dry_run.h"
#include "launcher/command/flags/help.h"
#include "launcher/command/flags/job_file.h"
#include "launcher/command/flags/job_flags.h"
#include "launcher/command/flags/output_flags.h"
#include "launcher/command/flags/recipe.h"
#include "launcher/command/flags/subcommands.h"
#include "launcher/command/flags/watch_flags.h"

namespace dslaunch {
namespace {

/// A command line, split after its subcommand.
struct Invocation {
  std::optional<Owner> peer;  ///< The one whose name we were run under.
  std::string_view subcommand;
  std::span<const std::string> words;
};

constexpr std::string_view kVersionLine = "dslaunch " DSLAUNCH_VERSION "\n";

/// Words that people try from habit. A peer has no subcommands, and takes them for scripts.
bool IsHabitualWord(const std::string& word) {
  // Unlike the others, this is a likely name for a user's own script.
  if (word == "run") {
    return !FindOnPath(word, Lookup(CurrentEnvironment(), "PATH").value_or("") + ":.");
  }
  return word == "help" || word == "version" || ResolveSynonym(word) != word;
}

Invocation SplitInvocation(std::span<const std::string> argv) {
  if (argv.empty()) return {};
  Invocation invocation{.words = argv.subspan(1)};
  const std::string name = std::filesystem::path(argv.front()).filename();
  if (name == "deepspeed" || name == "deepspeed.pt" || name == "ds") {
    invocation.peer = Owner::kDeepSpeed;
  } else if (name == "torchrun") {
    invocation.peer = Owner::kTorchrun;
  }
  if (argv.size() == 1) return invocation;
  const std::string& first = argv[1];
  if (FindSubcommand(first) != nullptr || first == "agent" || first == "deputy" ||
      (!invocation.peer && IsHabitualWord(first))) {
    if (first != "run") invocation.subcommand = first;
    invocation.words = argv.subspan(2);
  }
  return invocation;
}

void RejectOperands(std::string_view subcommand, std::span<const std::string> operands) {
  if (operands.empty()) return;
  throw UsageError(fmt::format(
      "`dslaunch {0}` does not take {1}; to run a program called {0}, write `dslaunch -- {0}`",
      subcommand, Quoted(operands.front())));
}

Command ParseHelp(const Invocation& invocation) {
  const Subcommand* topic =
      invocation.words.empty() ? nullptr : FindSubcommand(ResolveSynonym(invocation.words.front()));
  return PrintCommand{HelpText(topic == nullptr ? FlagScope::kJob : topic->scope)};
}

Command ParseKeygen(const Invocation& invocation, const Environment& environment) {
  Arguments arguments(invocation.words, FlagScope::kKeygen, std::nullopt);
  arguments.Validate();
  if (arguments.Has("help")) return PrintCommand{HelpText(FlagScope::kKeygen)};
  RejectOperands(invocation.subcommand, arguments.Operands());
  return KeygenCommand{.key_file = TakeKeyFile(arguments, environment),
                       .force = arguments.Has("force")};
}

Command ParseDaemon(const Invocation& invocation, const Environment& environment) {
  Arguments arguments(invocation.words, FlagScope::kDaemon, std::nullopt);
  arguments.Validate();
  if (arguments.Has("help")) return PrintCommand{HelpText(FlagScope::kDaemon)};
  RejectOperands(invocation.subcommand, arguments.Operands());
  DaemonCommand command{.key_file = TakeKeyFile(arguments, environment)};
  if (const auto address = arguments.Take("listen")) {
    const Endpoint endpoint = ParseEndpoint(*address);
    command.listen_address = endpoint.host;
    command.port = endpoint.port.value_or(command.port);
  }
  if (const auto port = arguments.Take("port")) command.port = ParsePort(*port, 0);
  return command;
}

void UnderlayJobFile(Arguments& arguments) {
  const auto file = arguments.Take("job-file");
  if (file) arguments.Underlay(ReadJobFile(file->text));
}

Command FinishJob(Arguments& arguments, bool is_check, const Environment& environment) {
  if (!is_check && (arguments.Operands().empty() || arguments.Operands().front().empty())) {
    throw UsageError("no program to run; write `dslaunch [flags] PROGRAM [args]`, or see --help");
  }
  const auto dry_run = arguments.Take("dry-run");
  if (is_check && dry_run) RejectTogether({"check", ""}, *dry_run, "check starts no rank anyway");
  if (is_check) arguments.Ignore({"detach"}, "check starts no job");
  JobDescription job = ReadJob(arguments, environment);
  if (job.stands_aside) return PrintCommand{};
  if (dry_run) return PrintCommand{DescribeDryRun(job, environment)};
  if (is_check) return CheckCommand{std::move(job)};
  return RunCommand{std::move(job)};
}

Command ParseJob(const Invocation& invocation, const Environment& environment) {
  Arguments arguments(invocation.words, FlagScope::kJob, invocation.peer);
  arguments.Validate();
  if (arguments.Has("help")) return PrintCommand{HelpText(FlagScope::kJob)};
  if (arguments.Has("version")) return PrintCommand{std::string(kVersionLine)};
  UnderlayJobFile(arguments);
  return FinishJob(arguments, invocation.subcommand == "check", environment);
}

/// Those of a command line that may be wrong. Nothing unless it was meant to run a job.
std::optional<Arguments> FindJobArguments(std::span<const std::string> argv) {
  const Invocation invocation = SplitInvocation(argv);
  if (!invocation.subcommand.empty()) return std::nullopt;
  Arguments arguments(invocation.words, FlagScope::kJob, invocation.peer);
  try {
    UnderlayJobFile(arguments);
  } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch): the flags may still name files.
  }
  if (arguments.Has("help") || arguments.Has("version") || arguments.Has("dry-run"))
    return std::nullopt;
  return arguments;
}

/// Flags may stand on either side of JOB.
RerunCommand SplitRerun(std::span<const std::string> words) {
  RerunCommand rerun{.words = {words.begin(), words.end()}};
  const std::size_t operands = Arguments(words, FlagScope::kJob, std::nullopt).Operands().size();
  if (operands == 0) return rerun;
  const auto job = rerun.words.end() - static_cast<std::ptrdiff_t>(operands);
  rerun.job = *job;
  rerun.words.erase(job);
  return rerun;
}

Command CheckRerun(RerunCommand rerun) {
  const Arguments arguments(rerun.words, FlagScope::kJob, std::nullopt);
  arguments.Validate();
  if (arguments.Has("help")) return PrintCommand{HelpText(FlagScope::kJob)};
  if (const auto file = arguments.Peek("job-file")) {
    RejectTogether({"rerun", ""}, *file, "the job has the flags that its file had");
  }
  if (rerun.job.empty()) {
    throw UsageError(
        "`dslaunch rerun` needs a job's id, which `dslaunch ps` lists, its name or `last`");
  }
  return rerun;
}

}  // namespace

Command ParseCommandLine(std::span<const std::string> argv, const Environment& environment) {
  const Invocation invocation = SplitInvocation(argv);
  if (FindJobsVerb(invocation.subcommand)) {
    if (auto command = ParseJobsCommand(invocation.subcommand, invocation.words)) return *command;
    return PrintCommand{HelpText(FlagScope::kJobs)};
  }
  if (invocation.subcommand == "rerun") return CheckRerun(SplitRerun(invocation.words));
  if (invocation.subcommand == "keygen") return ParseKeygen(invocation, environment);
  if (invocation.subcommand == "daemon") return ParseDaemon(invocation, environment);
  if (invocation.subcommand == "help") return ParseHelp(invocation);
  if (invocation.subcommand.empty() || invocation.subcommand == "check") {
    return ParseJob(invocation, environment);
  }
  RejectOperands(invocation.subcommand, invocation.words);
  if (invocation.subcommand == "version") return PrintCommand{std::string(kVersionLine)};
  if (invocation.subcommand == "deputy") return DeputyCommand{};
  return AgentCommand{};
}

Command ParseRerun(const RerunCommand& command, const Recipe& recipe,
                   const std::filesystem::path& typed_in, const Environment& environment) {
  Arguments arguments(command.words, FlagScope::kJob, std::nullopt);
  UnderlayRecipe(arguments, recipe, typed_in, environment);
  return FinishJob(arguments, /*is_check=*/false, environment);
}

std::size_t CountOwnWords(std::span<const std::string> argv) {
  Invocation invocation = SplitInvocation(argv);
  const RerunCommand rerun = SplitRerun(invocation.words);
  if (invocation.subcommand == "rerun") invocation.words = rerun.words;
  return argv.size() -
         Arguments(invocation.words, FlagScope::kJob, invocation.peer).Operands().size();
}

OutputOptions FindReportFiles(std::span<const std::string> argv) {
  std::optional<Arguments> found = FindJobArguments(argv);
  if (!found) return {};  // The last job's report still stands.
  Arguments& arguments = *found;
  try {
    OutputOptions options = ReadReportFlags(arguments);
    // A program that reads our stderr needs the error in the format that it asked for.
    const std::optional<Setting> format = arguments.Take("log-format");
    options.json = format && format->text == "json";
    return options;
  } catch (const UsageError&) {
    return {};  // ParseCommandLine will say what is wrong.
  }
}

JobDescription FindHooks(std::span<const std::string> argv, const Environment& environment) {
  JobDescription job;
  try {
    if (auto arguments = FindJobArguments(argv)) ReadNameAndHooks(*arguments, environment, job);
  } catch (const UsageError&) {
    return {};  // They may be the very mistake.
  }
  return job;
}

}  // namespace dslaunch
