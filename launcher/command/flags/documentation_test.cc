// Keeps the manual's reference in step with the flag table.

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/user_file.h"
#include "launcher/command/flags/values.h"

namespace dslaunch {
namespace {

/// A flag's spelling, whose it is, and what becomes of it.
using Row = std::vector<std::string>;

std::string ReadReference() { return ReadUserFile("docs/reference.md", "page"); }

std::string NameOf(Owner owner) {
  if (owner == Owner::kOurs) return "dslaunch";
  if (owner == Owner::kBothPeers) return "both";
  return owner == Owner::kDeepSpeed ? "deepspeed" : "torchrun";
}

std::string NameOf(Handling handling) {
  if (handling == Handling::kWorks) return "works";
  return handling == Handling::kHarmless ? "notice" : "refused";
}

Handling HandlingDescribedBy(const std::string& effect) {
  if (effect.starts_with("No effect")) return Handling::kHarmless;
  return effect.starts_with("Refused") ? Handling::kRefused : Handling::kWorks;
}

/// One for each flag in the first column of the tables under "Flags".
std::vector<Row> DocumentedFlags() {
  std::vector<Row> rows;
  bool is_in_section = false;
  for (const std::string& line : SplitList(ReadReference(), '\n')) {
    if (line.starts_with("## ")) is_in_section = line == "## Flags";
    if (!is_in_section || !line.starts_with("| `--")) continue;
    const std::vector<std::string> cells = SplitList(line.substr(2), '|');
    for (const std::string& code : SplitList(cells.at(0), '`')) {
      if (!code.starts_with("--")) continue;
      rows.push_back(
          {code.substr(0, code.find(' ')), cells.at(1), NameOf(HandlingDescribedBy(cells.at(2)))});
    }
  }
  return rows;
}

TEST(Documentation, TheReferenceHasEveryFlagOfAJobAndItsFate) {
  std::vector<Row> expected;
  for (const Flag& flag : AllFlags()) {
    if (flag.Scope() != FlagScope::kJob) continue;
    expected.push_back({Spelling(flag), NameOf(flag.owner), NameOf(flag.handling)});
  }
  EXPECT_THAT(DocumentedFlags(), testing::UnorderedElementsAreArray(expected));
}

TEST(Documentation, TheReferenceHasEveryFlagOfASubcommand) {
  const std::string page = ReadReference();
  for (const Flag& flag : AllFlags()) {
    if (flag.Scope() == FlagScope::kJob) continue;
    EXPECT_TRUE(page.find("`" + Spelling(flag)) != std::string::npos) << flag.name;
  }
}

}  // namespace
}  // namespace dslaunch
