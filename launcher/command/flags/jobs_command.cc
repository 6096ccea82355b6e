#include "launcher/command/flags/jobs_command.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "launcher/base/errors.h"
#include "launcher/command/flags/arguments.h"
#include "launcher/command/flags/subcommands.h"

namespace dslaunch {
namespace {

using enum JobsCommand::Verb;

constexpr std::uint32_t kLongestTail = 1'000'000;

constexpr auto kVerbs = std::to_array<std::pair<std::string_view, JobsCommand::Verb>>({
    {"ps", kPs},
    {"status", kStatus},
    {"logs", kLogs},
    {"wait", kWait},
    {"stop", kStop},
    {"stacks", kStacks},
    {"attach", kAttach},
});

void TakeFlags(Arguments& arguments, JobsCommand& command) {
  const auto take = [&](std::string_view name) { return arguments.Take(name).has_value(); };
  command.json = take("json");
  command.all = take("all");
  command.once = take("once");
  command.follow = take("follow");
  command.timestamps = take("timestamps");
  command.no_tag = take("no-tag");
  if (const auto tail = arguments.Take("tail")) command.tail = ParseInteger(*tail, 0, kLongestTail);
  for (const Setting& setting : arguments.TakeAll("rank")) {
    if (!command.ranks) command.ranks.emplace();
    std::ranges::copy(ParseRankRanges(setting), std::back_inserter(*command.ranks));
    if (command.verb == kAttach && command.ranks->front().first != command.ranks->back().second) {
      Reject(setting, "one rank");
    }
  }
}

}  // namespace

std::optional<JobsCommand::Verb> FindJobsVerb(std::string_view word) {
  for (const auto& [name, verb] : kVerbs) {
    if (name == ResolveSynonym(word)) return verb;
  }
  return std::nullopt;
}

std::optional<JobsCommand> ParseJobsCommand(std::string_view verb,
                                            std::span<const std::string> words) {
  const std::string advice =
      fmt::format("to run a program called {0}, write `dslaunch -- {0}`", verb);
  JobsCommand command{.verb = FindJobsVerb(verb).value()};
  std::vector<std::string> flags(words.begin(), words.end());
  const std::size_t operands = Arguments(words, FlagScope::kJobs, std::nullopt).Operands().size();
  if (operands > 0 && command.verb != kPs) {
    const auto job = flags.end() - static_cast<std::ptrdiff_t>(operands);
    command.job = *job;
    flags.erase(job);
  }
  Arguments arguments(flags, FlagScope::kJobs, std::nullopt);
  arguments.Validate();
  if (arguments.Has("help")) return std::nullopt;
  const auto refuse = [&](std::string_view word) {
    throw UsageError(fmt::format("`dslaunch {}` does not take {}; {}", verb, Quoted(word), advice));
  };
  if (!arguments.Operands().empty()) refuse(arguments.Operands().front());
  if (command.verb != kPs && command.job.empty()) {
    throw UsageError(
        fmt::format("`dslaunch {}` needs a job's id, which `dslaunch ps` lists; {}", verb, advice));
  }
  const Subcommand& subcommand = *FindSubcommand(ResolveSynonym(verb));
  for (const Flag& flag : AllFlags()) {
    if (flag.Scope() != FlagScope::kJobs || subcommand.Takes(flag)) continue;
    if (const auto foreign = arguments.Peek(flag.name)) refuse(foreign->source);
  }
  TakeFlags(arguments, command);
  return command;
}

}  // namespace dslaunch
