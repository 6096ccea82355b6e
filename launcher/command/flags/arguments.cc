#include "launcher/command/flags/arguments.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/flags/flag_lookup.h"

namespace dslaunch {
namespace {

/// "--name=value" without its "=value".
std::string_view NamePart(std::string_view word) { return word.substr(0, word.find('=')); }

/// "a, b and c"
std::string Enumerate(const std::vector<std::string>& items, std::string_view conjunction) {
  if (items.size() == 1) return items.front();
  return fmt::format("{} {} {}", fmt::join(items.begin(), items.end() - 1, ", "), conjunction,
                     items.back());
}

std::string VariableFor(const Flag& flag) {
  return "PET_" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag.name, {{"-", "_"}}));
}

/// A script's `--include "$FILTER"` means no filter when the variable is empty. An empty hostfile
/// or count, though, is a mistake that would start the wrong job.
bool MayBeEmpty(const Flag& flag) {
  return flag.owner != Owner::kOurs && flag.name != "hostfile" && !flag.value.starts_with("N|") &&
         flag.value != "N";
}

}  // namespace

Arguments::Arguments(Words words, FlagScope scope, std::optional<Owner> peer)
    : scope_(scope), peer_(peer) {
  while (!words.empty() && words.front().starts_with('-') && words.front() != "-") {
    const std::string& word = words.front();
    words = words.subspan(1);
    has_separator_ = word == "--";
    if (has_separator_) break;
    if (word.starts_with("--")) {
      ReadLongFlag(word, words);
    } else {
      ReadLetters(word, words);
    }
  }
  operands_.assign(words.begin(), words.end());
}

void Arguments::ReadLongFlag(std::string_view word, Words& rest) {
  const std::string source(NamePart(word));
  const std::vector<const Flag*> matches = MatchFlags(source.substr(2), scope_, peer_);
  if (matches.size() > 1) {
    std::vector<std::string> names;
    names.reserve(matches.size());
    for (const Flag* match : matches) names.push_back(Spelling(*match));
    Fail(fmt::format("{} is ambiguous: write {}", source, Enumerate(names, "or")));
  }
  if (matches.size() != 1) {
    SkipUnknown(word, rest);
  } else if (source.size() == word.size()) {
    ReadValue(*matches.front(), source, rest);
  } else if (const std::string_view text = word.substr(source.size() + 1); matches[0]->IsSwitch()) {
    Fail(fmt::format("{} takes no value, got {}", source, Quoted(text)));
  } else {
    Store(*matches.front(), {source, std::string(text)});
  }
}

void Arguments::ReadLetters(std::string_view word, Words& rest) {
  // "-tee" is a long flag that lost a hyphen, not -t with the value "ee".
  if (FindFlag(NamePart(word).substr(1), scope_) != nullptr) {
    SkipUnknown(word, rest);
    return;
  }
  for (std::size_t i = 1; i < word.size(); ++i) {
    const Flag* flag = FindFlag(word[i], scope_);
    if (flag == nullptr) {
      SkipUnknown(word, rest);
      return;
    }
    const std::string source{'-', word[i]};
    if (!flag->IsSwitch() && i + 1 < word.size()) {
      Store(*flag, {source, std::string(word.substr(word[i + 1] == '=' ? i + 2 : i + 1))});
      return;
    }
    ReadValue(*flag, source, rest);
  }
}

void Arguments::ReadValue(const Flag& flag, const std::string& source, Words& rest) {
  if (flag.IsSwitch()) {
    Store(flag, {source, ""});
    return;
  }
  // Only --launcher_args is meant to hold another program's flags.
  if (rest.empty() || (rest.front().starts_with("--") && flag.name != "launcher-args")) {
    Fail(fmt::format("{0} needs a value: {0} {1}", source, flag.value));
    return;
  }
  Store(flag, {source, rest.front()});
  rest = rest.subspan(1);
}

void Arguments::SkipUnknown(std::string_view word, Words& rest) {
  const std::string_view source = NamePart(word);
  const Flag* meant = SuggestFlag(source.substr(source.starts_with("--") ? 2 : 1), scope_);
  Fail(fmt::format("unknown flag {}; {}", Quoted(source),
                   meant ? fmt::format("did you mean {}?", Spelling(*meant))
                         : "--help lists the flags, and the program's own go after its name"));
  // The next word may be PROGRAM, whose --report is not ours to replace: skip only a likely value.
  if (rest.empty() || source != word || rest.front().starts_with("--")) return;
  if (rest.front().ends_with(".py")) return;
  if ((meant != nullptr && !meant->IsSwitch()) || ParseNumber<double>(rest.front()))
    rest = rest.subspan(1);
}

void Arguments::Store(const Flag& flag, Setting setting) {
  const bool is_empty = !flag.IsSwitch() && setting.text.empty();
  if (is_empty && !MayBeEmpty(flag)) {
    Fail(fmt::format("{} was given an empty value; write {} {}", setting.source,
                     setting.source.substr(0, setting.source.find(' ')), flag.value));
  } else if (is_empty || (!flag.unset.empty() && setting.text == flag.unset)) {
    given_[&flag].clear();
  } else if (flag.handling == Handling::kRefused) {
    Fail(fmt::format("{} is not supported: {}", setting.source, flag.help));
  } else if (flag.name == "compat") {
    // It decides what the prefixes after it stand for.
    const std::string name = LowerCase(setting.text);
    peer_ = name == "deepspeed" ? Owner::kDeepSpeed : Owner::kTorchrun;
    if (name != "deepspeed" && name != "torchrun") {
      Fail(fmt::format("--compat must be deepspeed or torchrun, got {}", Quoted(setting.text)));
    }
  } else {
    given_[&flag].push_back(std::move(setting));
  }
}

void Arguments::Fail(std::string mistake) {
  if (!mistake_) mistake_ = std::move(mistake);
}

void Arguments::Validate() const {
  if (mistake_) throw UsageError(*mistake_);
}

void Arguments::Underlay(Preset preset) {
  for (const Setting& setting : TakeAll("without")) {
    for (std::string name : SplitList(setting.text)) {
      name.erase(0, name.find_first_not_of('-'));
      const Flag* unwanted = FindFlag(name, scope_);
      if (std::erase_if(preset.flags, [&](auto& entry) { return entry.first == unwanted; }) == 0) {
        Reject({setting.source, name}, "flags that the job has, such as detach or max-restarts");
      }
    }
  }
  const auto typed = std::exchange(given_, {});
  const std::optional<Owner> typed_peer = peer_;
  for (auto& [flag, setting] : preset.flags) Store(*flag, std::move(setting));
  for (const auto& [flag, settings] : typed) {
    std::vector<Setting>& all = given_[flag];
    if (settings.empty()) all.clear();
    all.insert(all.end(), settings.begin(), settings.end());
  }
  if (typed_peer) peer_ = typed_peer;
  if (has_separator_ || operands_.empty()) {
    operands_.insert(operands_.begin(), preset.command.begin(), preset.command.end());
  }
  Validate();
}

void Arguments::Anchor(const std::filesystem::path& folder) {
  for (auto& [flag, settings] : given_) {
    if (!flag->TakesPath()) continue;
    for (Setting& setting : settings) {
      if (setting.text != "-") setting.text = folder / setting.text;
    }
  }
}

std::vector<std::pair<const Flag*, Setting>> Arguments::Given() const {
  std::vector<std::pair<const Flag*, Setting>> all;
  for (const auto& [flag, settings] : given_) {
    for (const Setting& setting : settings) {
      if (flag->repeats || &setting == &settings.back()) all.emplace_back(flag, setting);
    }
  }
  return all;
}

void Arguments::AddDefaults(const Environment& environment) {
  for (const Flag& flag : AllFlags()) {
    if (!flag.BelongsTo(Owner::kTorchrun) || given_.contains(&flag)) continue;
    // torchrun itself has no variable for these two.
    if (flag.name == "logs-specs" || flag.name == "numa-binding") continue;
    const std::string variable = VariableFor(flag);
    const auto text = Lookup(environment, variable);
    if (!text) continue;
    const auto number = ParseNumber<long>(Trim(*text));
    if (flag.IsSwitch() && !number) Reject({variable, *text}, "1 or 0");
    if (!flag.IsSwitch() || number != 0) Store(flag, {variable, *text});
  }
  Validate();
}

const Flag* Arguments::Named(std::string_view name) const {
  const Flag* flag = FindFlag(name, scope_);
  if (flag == nullptr) throw std::logic_error(fmt::format("the flag table has no {}", name));
  return flag;
}

std::optional<Setting> Arguments::Peek(std::string_view name) const {
  const auto found = given_.find(Named(name));
  if (found == given_.end() || found->second.empty()) return std::nullopt;
  return found->second.back();
}

bool Arguments::IsOnCommandLine(std::string_view name) const {
  const auto setting = Peek(name);
  return setting && !setting->IsFromEnvironment();
}

bool Arguments::HasFlagOf(Owner peer) const {
  return std::ranges::any_of(given_, [&](const auto& entry) {
    return entry.first->owner == peer && !entry.second.empty();
  });
}

std::optional<Setting> Arguments::Take(std::string_view name) {
  auto setting = Peek(name);
  given_.erase(Named(name));
  return setting;
}

std::vector<Setting> Arguments::TakeAll(std::string_view name) {
  return std::exchange(given_[Named(name)], {});
}

void Arguments::Ignore(const std::vector<std::string_view>& names, std::string_view reason) {
  std::vector<std::string> sources;
  for (const std::string_view name : names) {
    if (const auto setting = Take(name)) sources.push_back(setting->source);
  }
  if (sources.empty()) return;
  Notice(fmt::format("{} {} no effect: {}", Enumerate(sources, "and"),
                     sources.size() == 1 ? "has" : "have", reason));
}

void Arguments::IgnoreDefaults(std::vector<std::string_view> names, std::string_view reason) {
  std::erase_if(names, [this](std::string_view name) { return IsOnCommandLine(name); });
  Ignore(names, reason);
}

void Arguments::Notice(std::string text) { notices_.push_back(std::move(text)); }

std::vector<std::string> Arguments::Finish() {
  std::map<std::string, std::vector<std::string_view>> by_reason;
  for (const auto& [flag, settings] : given_) {
    if (settings.empty()) continue;
    std::string reason = "this job has no use for it";
    if (flag->handling == Handling::kHarmless) reason = flag->help;
    if (!flag->needs.empty()) reason = fmt::format("it applies only with {}", flag->needs);
    by_reason[reason].push_back(flag->name);
  }
  for (const auto& [reason, names] : by_reason) Ignore(names, reason);
  return std::move(notices_);
}

}  // namespace dslaunch
