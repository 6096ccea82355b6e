#include "launcher/command/flags/flag_lookup.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "launcher/command/flags/values.h"

#include <absl/strings/str_replace.h>

namespace dslaunch {
namespace {

/// What other launchers call our flags, where no spelling check would make the link.
constexpr auto kForeignNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"n", "nproc-per-node"},
    {"np", "nproc-per-node"},
    {"ppn", "nproc-per-node"},
    {"nprocs", "nproc-per-node"},
    {"num-processes", "nproc-per-node"},
    {"gpus", "num-gpus"},
    {"nodes", "num-nodes"},
    {"f", "hostfile"},
    {"hosts", "hostfile"},
    {"machinefile", "hostfile"},
    {"x", "env"},
    {"verbose", "log-level"},
});

std::string Hyphenated(std::string_view name) { return absl::StrReplaceAll(name, {{"_", "-"}}); }

std::size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

const Flag* FindFlag(std::string_view name, FlagScope scope) {
  const std::string wanted = Hyphenated(name);
  for (const Flag& flag : AllFlags()) {
    if (flag.Scope() != scope || wanted.empty()) continue;
    if (flag.name == wanted || flag.alias == wanted) return &flag;
  }
  return nullptr;
}

const Flag* FindFlag(char letter, FlagScope scope) {
  for (const Flag& flag : AllFlags()) {
    if (flag.Scope() == scope && letter != 0 && flag.letter == letter) return &flag;
  }
  return nullptr;
}

std::vector<const Flag*> MatchFlags(std::string_view name, FlagScope scope,
                                    std::optional<Owner> preferred) {
  if (const Flag* exact = FindFlag(name, scope)) return {exact};
  const std::string prefix = Hyphenated(name);
  std::vector<const Flag*> matches;
  for (const Flag& flag : AllFlags()) {
    if (flag.Scope() != scope || flag.owner == Owner::kOurs || prefix.empty()) continue;
    if (flag.name.starts_with(prefix) || flag.alias.starts_with(prefix)) matches.push_back(&flag);
  }
  const auto is_foreign = [&](const Flag* flag) { return !flag->BelongsTo(*preferred); };
  if (preferred && !std::ranges::all_of(matches, is_foreign)) std::erase_if(matches, is_foreign);
  return matches;
}

const Flag* SuggestFlag(std::string_view name, FlagScope scope) {
  constexpr std::size_t kLongestTypo = 64;
  const std::string typed = LowerCase(Hyphenated(name.substr(0, kLongestTypo)));
  for (const auto& [foreign, ours] : kForeignNames) {
    if (typed == foreign) return FindFlag(ours, scope);
  }
  const Flag* best = nullptr;
  std::size_t best_distance = (typed.size() / 3) + 1;
  for (const Flag& flag : AllFlags()) {
    if (flag.Scope() != scope) continue;
    const bool is_shortened = typed.size() >= 3 && flag.name.starts_with(typed);
    const std::size_t distance = is_shortened ? 0 : EditDistance(typed, flag.name);
    if (distance < best_distance) {
      best = &flag;
      best_distance = distance;
    }
  }
  return best;
}

std::string Spelling(const Flag& flag) {
  std::string name(flag.name);
  if (flag.owner == Owner::kDeepSpeed) std::ranges::replace(name, '-', '_');
  return "--" + name;
}

}  // namespace dslaunch
