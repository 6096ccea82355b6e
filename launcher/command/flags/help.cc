#include "launcher/command/flags/help.h"

#include <fmt/format.h>

#include <optional>

#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/subcommands.h"
#include "launcher/command/flags/values.h"

namespace dslaunch {
namespace {

constexpr std::size_t kWidth = 100;
constexpr std::size_t kHelpColumn = 32;
constexpr std::size_t kUsageColumn = 38;

/// `head`, then the words of `text` in lines that start at `column`.
std::string Hang(std::string head, std::string_view text, std::size_t column) {
  std::string done;
  std::string line = std::move(head);
  bool needs_room = !line.empty() && line.size() + 2 > column;
  for (const std::string& word : SplitList(text, ' ')) {
    if (needs_room || line.size() + 1 + word.size() > kWidth) {
      done += std::exchange(line, "") + '\n';
    }
    needs_room = false;
    line.resize(std::max(line.empty() ? 0 : line.size() + 1, column), ' ');
    line += word;
  }
  return done + line + '\n';
}

std::string Entry(const Flag& flag) {
  std::string head = "  ";
  if (flag.letter != 0) head += fmt::format("-{}, ", flag.letter);
  head += Spelling(flag);
  if (!flag.IsSwitch()) head += fmt::format(" {}", flag.value);
  return Hang(head, Explanation(flag), kHelpColumn);
}

std::string NamesOf(Handling handling) {
  std::string names;
  for (const Flag& flag : AllFlags()) {
    if (flag.handling == handling) names += (names.empty() ? "" : " ") + Spelling(flag);
  }
  return Hang("", names, 2);
}

std::string Usage(FlagScope scope) {
  std::string text = "Usage:\n";
  for (const Subcommand& subcommand : AllSubcommands()) {
    if (scope != FlagScope::kJob && subcommand.scope != scope) continue;
    text += Hang("  " + subcommand.Synopsis(), subcommand.help, kUsageColumn);
  }
  return text;
}

}  // namespace

std::string_view Introduction(FlagScope scope) {
  switch (scope) {
    case FlagScope::kJobs:
      return "JOB is a name, `last`, an id, or any part of an id that no other has.";
    case FlagScope::kKeygen:
      return "Copy the key's file to every node.";
    case FlagScope::kDaemon:
      return "The daemon runs the jobs of `dslaunch --launcher daemon` on this node, as this user, "
             "for whoever has the key.";
    case FlagScope::kJob:
      break;
  }
  return "The flags of deepspeed and torchrun work as they are, and - and _ are the same in a "
         "flag's name. TIME is seconds, or has units: 90s, 10m, 1h30m; or is 01:30:00.";
}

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
    case FlagGroup::kWatching:
      return "Watching";
    case FlagGroup::kGeneral:
      return "General";
    case FlagGroup::kKeygen:
    case FlagGroup::kDaemon:
    case FlagGroup::kJobs:
      break;
  }
  return "Flags";
}

std::string Explanation(const Flag& flag) {
  if (flag.handling == Handling::kHarmless) return fmt::format("No effect: {}", flag.help);
  if (flag.handling == Handling::kRefused) return fmt::format("Refused: {}", flag.help);
  if (flag.only_for.empty()) return std::string(flag.help);
  return fmt::format("{} ({})", flag.help, flag.only_for);
}

std::string HelpText(FlagScope scope) {
  std::string text = Usage(scope) + "\n" + Hang("", Introduction(scope), 0);
  std::optional<FlagGroup> group;
  for (const Flag& flag : AllFlags()) {
    if (flag.Scope() != scope || flag.handling != Handling::kWorks) continue;
    if (group != flag.group) text += fmt::format("\n{}:\n", Title(flag.group));
    group = flag.group;
    text += Entry(flag);
  }
  if (scope != FlagScope::kJob) return text;
  return fmt::format(
      "Examples:\n{}\n{}\nAccepted, with a notice that they have no effect:\n{}"
      "\nRefused, with what to use instead:\n{}\n{}",
      kHelpExamples, text, NamesOf(Handling::kHarmless), NamesOf(Handling::kRefused),
      Hang("", fmt::format("Exit status: {}", kExitStatusHelp), 0));
}

}  // namespace dslaunch
