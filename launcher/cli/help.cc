#include "launcher/cli/help.h"

#include <fmt/format.h>

#include <optional>

#include "launcher/cli/flag_lookup.h"
#include "launcher/cli/values.h"

namespace dslaunch {
namespace {

constexpr std::size_t kWidth = 100;
constexpr std::size_t kHelpColumn = 32;

constexpr std::string_view kJobOpening = R"(Examples:
  dslaunch --num_gpus 8 train.py --lr 3e-4            8 ranks on this machine
  dslaunch --hostfile hosts train.py                  every node of a hostfile, over ssh
  dslaunch --nnodes 2 --node-rank 0 --master-addr gpu-a --nproc-per-node 8 train.py
                                                      one node of two, as with torchrun

Usage:
  dslaunch [flags] PROGRAM [args]     Run a job. Nothing after PROGRAM is read as a flag
  dslaunch check [flags] [PROGRAM]    Test whether the nodes are ready for that job
  dslaunch ps                         List your jobs
  dslaunch status|logs|stacks JOB     Look at one; `dslaunch status --help` says more
  dslaunch wait|stop JOB              Wait for it to end, or end it
  dslaunch keygen                     Make the key for daemons and joining nodes
  dslaunch daemon                     Start jobs on this node without ssh

The flags of deepspeed and torchrun work as they are, and - and _ are the same in a flag's name.
TIME is seconds, or has units: 90s, 10m, 1h30m.
)";

constexpr std::string_view kJobClosing = R"(
Exit status: 0 if every rank exited 0, else that of the rank that caused the failure (128 + N for
signal N). 2 bad flags or hostfile, 124 timeout, 125 launcher or node failure, 126 and 127 as in a
shell.
)";

constexpr std::string_view kKeygenOpening = R"(Usage: dslaunch keygen [flags]

Makes the key that daemons and joining nodes share. Copy the file to every node.
)";

constexpr std::string_view kDaemonOpening = R"(Usage: dslaunch daemon [flags]

Runs the jobs of `dslaunch --launcher daemon` on this node, as this user, for whoever has the key.
)";

constexpr std::string_view kJobsOpening = R"(Usage:
  dslaunch ps                   List your jobs, running and ended
  dslaunch status JOB           A table of its ranks, which is live on a terminal
  dslaunch logs JOB             What a job started with --detach has printed
  dslaunch stacks JOB           Where each rank is now; the job is not harmed
  dslaunch wait JOB             Wait until it ends, and exit with its status
  dslaunch stop JOB             End it as SIGTERM would, and wait until it has

JOB is an id, or any part of one that no other has.
)";

std::string_view Title(FlagGroup group) {
  switch (group) {
    case FlagGroup::kRanks:
      return "Ranks and devices";
    case FlagGroup::kNodes:
      return "Nodes";
    case FlagGroup::kJoining:
      return "Joining (the same command on every node)";
    case FlagGroup::kProgram:
      return "The program";
    case FlagGroup::kOutput:
      return "Output";
    case FlagGroup::kEndings:
      return "Endings";
    case FlagGroup::kGeneral:
      return "General";
    case FlagGroup::kKeygen:
    case FlagGroup::kDaemon:
    case FlagGroup::kJobs:
      break;
  }
  return "Flags";
}

/// `head`, then the words of `text` in lines that start at `column`.
std::string Hang(std::string head, std::string_view text, std::size_t column) {
  std::string done;
  std::string line = std::move(head);
  bool needs_room = line.size() + 2 > column;
  for (const std::string& word : SplitList(text, ' ')) {
    if (needs_room || line.size() + 1 + word.size() > kWidth)
      done += std::exchange(line, "") + '\n';
    needs_room = false;
    line.resize(std::max(line.size() + 1, column), ' ');
    line += word;
  }
  return done + line + '\n';
}

std::string Entry(const Flag& flag) {
  std::string head = "  ";
  if (flag.letter != 0) head += fmt::format("-{}, ", flag.letter);
  head += Spelling(flag);
  if (!flag.IsSwitch()) head += fmt::format(" {}", flag.value);
  return Hang(head, flag.help, kHelpColumn);
}

std::string NamesOf(Handling handling) {
  std::string names;
  for (const Flag& flag : AllFlags()) {
    if (flag.handling == handling) names += (names.empty() ? "" : " ") + Spelling(flag);
  }
  return Hang("", names, 2);
}

}  // namespace

std::string HelpText(FlagScope scope) {
  std::string text(kJobOpening);
  if (scope == FlagScope::kKeygen) text = kKeygenOpening;
  if (scope == FlagScope::kDaemon) text = kDaemonOpening;
  if (scope == FlagScope::kJobs) text = kJobsOpening;
  std::optional<FlagGroup> group;
  for (const Flag& flag : AllFlags()) {
    if (flag.Scope() != scope || flag.handling != Handling::kWorks) continue;
    if (group != flag.group) text += fmt::format("\n{}:\n", Title(flag.group));
    group = flag.group;
    text += Entry(flag);
  }
  if (scope != FlagScope::kJob) return text;
  return fmt::format(
      "{}\nAccepted, with a notice that they have no effect:\n{}"
      "\nRefused, with what to use instead:\n{}{}",
      text, NamesOf(Handling::kHarmless), NamesOf(Handling::kRefused), kJobClosing);
}

}  // namespace dslaunch
