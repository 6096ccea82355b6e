// Keeps the manual's tables in step with the flag table.

#include <gmock/gmock.h>

#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/user_file.h"
#include "launcher/command/flags/values.h"

namespace dslaunch {
namespace {

using Row = std::vector<std::string>;

/// The first `columns` cells of each table row that starts with a flag, which is cut to its name.
std::vector<Row> FlagRows(const std::string& page, std::size_t columns) {
  std::vector<Row> rows;
  for (const std::string& line : SplitList(ReadUserFile(page, "page"), '\n')) {
    if (!line.starts_with("| `--")) continue;
    Row& row = rows.emplace_back(SplitList(line.substr(3), '|'));
    row.resize(columns);
    row[0].resize(std::min(row[0].size(), row[0].find_first_of("` ")));
  }
  return rows;
}

std::string NameOf(Owner owner) {
  if (owner == Owner::kBothPeers) return "both";
  return owner == Owner::kDeepSpeed ? "deepspeed" : "torchrun";
}

std::string NameOf(Handling handling) {
  if (handling == Handling::kWorks) return "works";
  return handling == Handling::kHarmless ? "notice" : "refused";
}

TEST(Documentation, TheMigrationPageHasEveryPeerFlagAndItsFate) {
  std::vector<Row> expected;
  for (const Flag& flag : AllFlags()) {
    if (flag.owner == Owner::kOurs) continue;
    expected.push_back({Spelling(flag), NameOf(flag.owner), NameOf(flag.handling)});
  }
  EXPECT_THAT(FlagRows("docs/migration.md", 3), testing::UnorderedElementsAreArray(expected));
}

TEST(Documentation, TheCommandLinePageHasEveryFlagOfOurs) {
  const std::string page = ReadUserFile("docs/command-line.md", "page");
  for (const Flag& flag : AllFlags()) {
    if (flag.owner == Owner::kOurs) {
      EXPECT_TRUE(page.find("`" + Spelling(flag)) != std::string::npos) << flag.name;
    }
  }
  for (const Row& row : FlagRows("docs/command-line.md", 1)) {
    EXPECT_NE(FindFlag(row[0].substr(2), FlagScope::kJob), nullptr) << row[0];
  }
}

}  // namespace
}  // namespace dslaunch
