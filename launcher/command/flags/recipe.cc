#include "launcher/command/flags/recipe.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <boost/crc.hpp>
#include <set>

#include "launcher/base/errors.h"
#include "launcher/base/redaction.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/variables.h"
#include "launcher/model/placement/rank_setup.h"

namespace dslaunch {
namespace {

bool LacksSecret(std::string_view text) { return absl::StrContains(text, kRedacted); }

std::string AssignedName(const std::string& setting) {
  return setting.substr(0, setting.find('='));
}

std::string WithoutSecrets(const Flag& flag, const std::string& value) {
  if (flag.name == "webhook") return std::string(kRedacted);
  if (flag.name == "on-event") {
    std::string command = RedactVariable("", value);
    RE2::GlobalReplace(&command, R"((?i)https?://\S*(hook|/bot|token)[^\s'"]*)", kRedacted);
    return command;
  }
  if (flag.name != "env" || AssignedName(value) == value) return RedactVariable("", value);
  const std::string name = AssignedName(value);
  return name + '=' + RedactVariable(name, value.substr(name.size() + 1));
}

/// Messages may hide `--eos_token '</s>'` and `data.label_key=label` too, but a rerun needs them.
bool IsOrdinarySetting(const std::string& name, const std::string& value) {
  return RE2::FullMatch(name, R"((?i)-*[a-z][\w.-]*[-_](key|token))") &&
         !RE2::PartialMatch(name,
                            "(?i)api|access|auth|secret|private|pass|hf|hub|hugging|wandb|openai|"
                            "licen|bearer|session|git|slack|ssh|crypt|sign|master|refresh|bot") &&
         RE2::FullMatch(value, R"(\D{1,15}|\d{1,6})");
}

std::vector<std::string> CommandWithoutSecrets(const std::vector<std::string>& words) {
  std::vector<std::string> kept = RedactCommand(words);
  for (std::size_t i = 1; i < words.size(); ++i) {
    if (kept[i] == words[i]) continue;
    const std::string name = AssignedName(words[i]);
    const bool is_ordinary = name == words[i]
                                 ? IsOrdinarySetting(words[i - 1], words[i])
                                 : IsOrdinarySetting(name, words[i].substr(name.size() + 1));
    if (is_ordinary) kept[i] = words[i];
  }
  return kept;
}

std::map<std::string, std::uint32_t> ChecksumsOf(const Arguments& arguments,
                                                 Environment environment) {
  if (const auto python = FindOwnPython(environment)) environment[kOwnPythonVariable] = *python;
  std::set<std::string, std::less<>> also = {"SLURM_JOB_NODELIST", "DSLAUNCH_WEBHOOK"};
  for (const auto& [flag, setting] : arguments.Given()) {
    if (flag->name == "env") also.insert(setting.text);
  }
  std::map<std::string, std::uint32_t> checksums;
  for (const auto& [name, value] : environment) {
    const bool shapes_job = IsForwarded(name) || name.ends_with("_VISIBLE_DEVICES") ||
                            name.starts_with("PET_") || also.contains(name);
    if (!shapes_job || !std::ranges::all_of(name, absl::ascii_isgraph)) continue;
    // A short secret could be found from its checksum, so only its presence is noted.
    boost::crc_32_type checksum;
    if (RedactVariable(name, value) == value) checksum.process_bytes(value.data(), value.size());
    checksums[name] = checksum.checksum();
  }
  return checksums;
}

void NoticeChangedVariables(Arguments& arguments, const Recipe& recipe,
                            const Environment& environment) {
  std::vector<std::pair<std::string, std::uint32_t>> differing;
  std::ranges::set_symmetric_difference(recipe.variable_checksums,
                                        ChecksumsOf(arguments, environment),
                                        std::back_inserter(differing));
  std::set<std::string> names;
  for (const auto& [name, checksum] : differing)
    names.insert(name == kOwnPythonVariable ? "which Python runs it" : name);
  if (names.empty()) return;
  arguments.Notice(
      fmt::format("these are not as they were for that job: {}", fmt::join(names, ", ")));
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
  if (flag.name == "webhook" && Lookup(environment, "DSLAUNCH_WEBHOOK")) return {};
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
  Recipe recipe{.command = CommandWithoutSecrets(arguments.Operands()),
                .variable_checksums = ChecksumsOf(arguments, environment)};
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
