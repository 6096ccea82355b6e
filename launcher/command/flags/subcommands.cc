#include "launcher/command/flags/subcommands.h"

#include <algorithm>
#include <array>

#include "launcher/command/flags/values.h"

namespace dslaunch {
namespace {

constexpr auto kSubcommands = std::to_array<Subcommand>({
    {"", "[flags] PROGRAM [args]", FlagScope::kJob,
     "Run a job. Nothing after PROGRAM is read as a flag"},
    {"check", "[flags] [PROGRAM]", FlagScope::kJob, "Test whether the nodes are ready for a job"},
    {"rerun", "JOB", FlagScope::kJob,
     "Run a job again. Flags after JOB win, and words after -- go to its program"},
    {"ps", "", FlagScope::kJobs, "List your jobs, running and ended"},
    {"status", "JOB", FlagScope::kJobs, "Show a table of a job's ranks, live on a terminal"},
    {"top", "JOB", FlagScope::kJobs, "Watch a job's curves, ranks and last lines, full screen"},
    {"report", "JOB", FlagScope::kJobs, "Tell how a job went, as text, JSON or a web page"},
    {"logs", "JOB", FlagScope::kJobs, "Show what a job started with --detach has printed"},
    {"stacks", "JOB", FlagScope::kJobs, "Show where each rank is now, without harming the job"},
    {"attach", "JOB", FlagScope::kJobs, "Go to the prompt of a rank that is at a breakpoint()"},
    {"wait", "JOB", FlagScope::kJobs, "Wait until a job ends, and exit with its status"},
    {"stop", "JOB", FlagScope::kJobs, "End a job as SIGTERM would, and wait until it has"},
    {"keygen", "", FlagScope::kKeygen, "Make the key that daemons and joining nodes share"},
    {"daemon", "", FlagScope::kDaemon, "Start jobs on this node without ssh"},
});

constexpr auto kSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"kill", "stop"}, {"cancel", "stop"}, {"list", "ps"}, {"jobs", "ps"}, {"log", "logs"}});

}  // namespace

bool Subcommand::Takes(const Flag& flag) const {
  if (flag.Scope() != scope) return false;
  return flag.only_for.empty() || std::ranges::count(SplitList(flag.only_for), name) > 0;
}

std::string Subcommand::Synopsis() const {
  std::string text = "dslaunch";
  for (const std::string_view part : {name, operands}) {
    if (!part.empty()) text.append(" ").append(part);
  }
  return text;
}

std::span<const Subcommand> AllSubcommands() { return kSubcommands; }

std::string_view ResolveSynonym(std::string_view word) {
  for (const auto& [synonym, name] : kSynonyms) {
    if (synonym == word) return name;
  }
  return word;
}

const Subcommand* FindSubcommand(std::string_view name) {
  const auto* found = std::ranges::find(kSubcommands, name, &Subcommand::name);
  return name.empty() || found == kSubcommands.end() ? nullptr : found;
}

}  // namespace dslaunch
