#include "launcher/command/flags/recipe.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/crc.hpp>
#include <set>

#include "launcher/base/errors.h"
#include "launcher/base/redaction.h"
#include "launcher/base/text.h"
#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/variables.h"

namespace dslaunch {
namespace {

bool LacksSecret(std::string_view text) { return absl::StrContains(text, kRedacted); }

std::string AssignedName(const std::string& setting) {
  return setting.substr(0, setting.find('='));
}

std::string WithoutSecrets(const Flag& flag, const std::string& value) {
  if (flag.name == "webhook") return std::string(kRedacted);
  if (flag.name != "env" || AssignedName(value) == value) return RedactVariable("", value);
  const std::string name = AssignedName(value);
  return name + '=' + RedactVariable(name, value.substr(name.size() + 1));
}

std::map<std::string, std::uint32_t> ChecksumsOf(const Environment& environment) {
  std::map<std::string, std::uint32_t> checksums;
  for (const auto& [name, value] : environment) {
    const bool shapes_job =
        IsForwarded(name) || name.ends_with("_VISIBLE_DEVICES") || name.starts_with("PET_");
    const bool is_plain_name = std::ranges::all_of(name, absl::ascii_isgraph);
    // A short secret could be found from its checksum.
    if (!shapes_job || !is_plain_name || RedactVariable(name, value) != value) continue;
    boost::crc_32_type checksum;
    checksum.process_bytes(value.data(), value.size());
    checksums[name] = checksum.checksum();
  }
  return checksums;
}

void NoticeChangedVariables(Arguments& arguments, const Recipe& recipe,
                            const Environment& environment) {
  std::vector<std::pair<std::string, std::uint32_t>> differing;
  std::ranges::set_symmetric_difference(recipe.variable_checksums, ChecksumsOf(environment),
                                        std::back_inserter(differing));
  std::set<std::string> names;
  for (const auto& [name, checksum] : differing) names.insert(name);
  if (names.empty()) return;
  arguments.Notice(
      fmt::format("these variables are not as they were for that job: {}", fmt::join(names, ", ")));
}

/// Returns what stands in for a value that was not kept, if anything must.
std::optional<std::string> MakeUpForSecret(const Arguments& arguments, const Flag& flag,
                                           const std::string& value,
                                           const Environment& environment) {
  const bool is_env = flag.name == "env";
  for (const auto& [given, setting] : arguments.Given()) {
    if (given == &flag && (!is_env || AssignedName(setting.text) == AssignedName(value))) return {};
  }
  if (is_env && environment.contains(AssignedName(value))) return AssignedName(value);
  if (flag.name == "webhook" && environment.contains("DSLAUNCH_WEBHOOK")) return {};
  return value;
}

void RefuseMissingSecrets(const Arguments& arguments) {
  for (const auto& [flag, setting] : arguments.Given()) {
    if (!LacksSecret(setting.text)) continue;
    throw UsageError(fmt::format(
        "the job's {0} {1} held a secret, which was not kept; give it again{2}, or add --without "
        "{3}",
        Spelling(*flag), ShellQuote(setting.text),
        flag->name == "env" ? ", export " + AssignedName(setting.text) : "", flag->name));
  }
  if (std::ranges::any_of(arguments.Operands(), LacksSecret)) {
    throw UsageError(fmt::format(
        "the job's command held a secret, which was not kept; write it out after JOB and any "
        "flags: {}",
        ShellJoin(arguments.Operands())));
  }
}

}  // namespace

Recipe MakeRecipe(const Arguments& arguments, const Environment& environment) {
  Recipe recipe{.command = RedactCommand(arguments.Operands()),
                .variable_checksums = ChecksumsOf(environment)};
  if (const auto peer = arguments.Peer()) {
    recipe.flags.emplace_back("compat", peer == Owner::kDeepSpeed ? "deepspeed" : "torchrun");
  }
  for (const auto& [flag, setting] : arguments.Given()) {
    if (flag->name == "without") continue;
    recipe.flags.emplace_back(flag->name, WithoutSecrets(*flag, setting.text));
  }
  return recipe;
}

void UnderlayRecipe(Arguments& arguments, const Recipe& recipe,
                    const std::filesystem::path& typed_in, const Environment& environment) {
  std::error_code ignored;
  if (!equivalent(typed_in, ".", ignored)) arguments.Anchor(typed_in);
  Preset preset{.command = recipe.command};
  for (const auto& [name, kept] : recipe.flags) {
    const Flag* flag = FindFlag(name, FlagScope::kJob);
    if (flag == nullptr) {
      throw UsageError(fmt::format("the job had the flag {}, which this version of dslaunch lacks",
                                   Quoted(name)));
    }
    const std::optional<std::string> value =
        LacksSecret(kept) ? MakeUpForSecret(arguments, *flag, kept, environment) : kept;
    if (value) preset.flags.emplace_back(flag, Setting{Spelling(*flag) + " (as before)", *value});
  }
  arguments.Underlay(std::move(preset));
  RefuseMissingSecrets(arguments);
  NoticeChangedVariables(arguments, recipe, environment);
}

}  // namespace dslaunch
