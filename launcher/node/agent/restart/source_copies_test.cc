#include "launcher/node/agent/restart/source_copies.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <string>

#include "launcher/base/system.h"
#include "launcher/node/agent/restart/launched_program.h"

namespace dslaunch {
namespace {

std::string CopyOnASpare(std::int64_t launched_at_us) {
  const auto folder = std::filesystem::path(testing::TempDir()) / ("copies-" + RandomHex(8));
  const std::string file = folder / "settings.py";
  StoreWhole(file, "the spare's");
  v1::RestartKit kit;
  kit.mutable_program();
  kit.set_launched_at_unix_us(launched_at_us);
  v1::RestartKit::Source& source = *kit.add_sources();
  source.set_path(file);
  source.set_text("rank 0's");
  SourceCopies(folder / "code").Receive(kit);
  std::string copy = ContentOf((folder / "code").string() + file);
  std::filesystem::remove_all(folder);
  return copy;
}

TEST(SourceCopies, ASpareKeepsItsOwnFileUnlessThatIsNewerThanTheLaunch) {
  constexpr std::int64_t kHour = 3'600'000'000;
  EXPECT_EQ(CopyOnASpare(UnixMicroseconds() + kHour), "the spare's");
  EXPECT_EQ(CopyOnASpare(UnixMicroseconds() - kHour), "rank 0's");
}

}  // namespace
}  // namespace dslaunch
