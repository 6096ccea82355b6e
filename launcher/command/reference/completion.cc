#include "launcher/command/reference/completion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>
#include <vector>

#include "launcher/base/text.h"
#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/subcommands.h"
#include "launcher/command/flags/values.h"

namespace dslaunch {
namespace {

constexpr std::string_view kTablesMarker = "  # @TABLES@\n";

std::string FlagRow(const Flag& flag) {
  std::string subcommands = ",";
  for (const Subcommand& subcommand : AllSubcommands()) {
    if (!subcommand.Takes(flag)) continue;
    subcommands += fmt::format("{},", subcommand.name.empty() ? "run" : subcommand.name);
  }
  std::string names = fmt::format(",--{},", flag.name);
  if (!flag.alias.empty()) names += fmt::format("--{},", flag.alias);
  if (flag.letter != 0) names += fmt::format("-{},", flag.letter);

  // In "N|gpu|cpu", capitals stand for what the user makes up.
  std::vector<std::string> choices = SplitList(flag.value, '|');
  std::erase_if(choices, [](const std::string& choice) { return choice != LowerCase(choice); });
  return fmt::format("{};{};{};{}{};{};{};{}", subcommands, Spelling(flag), names,
                     flag.handling == Handling::kWorks ? "o" : "",
                     flag.owner == Owner::kOurs ? "" : "p", flag.value, fmt::join(choices, " "),
                     flag.help);
}

}  // namespace

std::string WithCompletionTables(std::string script) {
  std::string tables = "  subcommands=(\n";
  for (const Subcommand& subcommand : AllSubcommands()) {
    if (subcommand.name.empty()) continue;
    const std::string row =
        fmt::format("{};{};{}", subcommand.name, subcommand.operands, subcommand.help);
    tables += fmt::format("    {}\n", ShellQuote(row));
  }
  tables += "  )\n  flags=(\n";
  for (const Flag& flag : AllFlags()) tables += fmt::format("    {}\n", ShellQuote(FlagRow(flag)));
  tables += "  )\n";

  const std::size_t marker = script.find(kTablesMarker);
  if (marker == std::string::npos) throw std::runtime_error("the script has no @TABLES@ line");
  return script.replace(marker, kTablesMarker.size(), tables);
}

}  // namespace dslaunch
