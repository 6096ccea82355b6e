#include "launcher/command/flags/jobs_command.h"

#include <absl/time/time.h>
#include <fmt/format.h>
#include <re2/re2.h>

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
    {"top", kTop},
    {"report", kReport},
});

std::chrono::system_clock::time_point ParseSince(const Setting& setting) {
  for (const char* format :
       {"%Y-%m-%d%ET%H:%M:%E*S%Ez", "%Y-%m-%d%ET%H:%M:%E*S", "%Y-%m-%d %H:%M:%E*S",
        "%Y-%m-%d%ET%H:%M", "%Y-%m-%d %H:%M", "%Y-%m-%d"}) {
    absl::Time time;
    if (absl::ParseTime(format, setting.text, absl::LocalTimeZone(), &time, nullptr)) {
      return absl::ToChronoTime(time);
    }
  }
  constexpr std::string_view kExpected =
      "a time ago such as 10m, or a date such as 2031-05-04T13:00";
  // 13:00:00 is a length of time to every other flag, and looks like a time of day here.
  if (setting.text.find(':') != std::string::npos) Reject(setting, kExpected);
  try {
    const auto now = std::chrono::system_clock::now();
    return now -
           std::min(ParseDuration(setting), std::chrono::floor<Duration>(now.time_since_epoch()));
  } catch (const UsageError&) {
    Reject(setting, kExpected);
  }
}

void TakeLogFilters(Arguments& arguments, JobsCommand& command) {
  if (const auto attempt = arguments.Take("attempt")) {
    command.attempt = ParseInteger(*attempt, 1, UINT32_MAX);
  }
  if (const auto since = arguments.Take("since")) command.since = ParseSince(*since);
  if (const auto grep = arguments.Take("grep")) {
    if (const RE2 pattern(grep->text, RE2::Quiet); !pattern.ok()) {
      Reject(*grep, fmt::format("a regular expression in RE2's syntax ({})", pattern.error()));
    }
    command.grep = grep->text;
  }
}

void TakeFlags(Arguments& arguments, JobsCommand& command) {
  const auto take = [&](std::string_view name) { return arguments.Take(name).has_value(); };
  command.json = take("json");
  command.all = take("all");
  command.once = take("once");
  command.follow = take("follow");
  command.timestamps = take("timestamps");
  command.no_tag = take("no-tag");
  if (const auto tail = arguments.Take("tail")) command.tail = ParseInteger(*tail, 0, kLongestTail);
  if (const auto time = arguments.Take("timeout")) command.timeout = ParseDuration(*time);
  if (const auto file = arguments.Take("html")) {
    if (command.json) RejectTogether(*file, {"--json", ""}, "ask for one at a time");
    command.html_file = file->text;
  }
  TakeLogFilters(arguments, command);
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
    throw UsageError(fmt::format(
        "`dslaunch {}` needs a job's id, which `dslaunch ps` lists, its name or `last`; {}", verb,
        advice));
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
