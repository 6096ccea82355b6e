#include "launcher/node/agent/plan/build_cache.h"

#include <gmock/gmock.h>

#include <chrono>
#include <string>
#include <vector>

#include "launcher/base/testing.h"

namespace dslaunch {
namespace {

class BuildCache : public testing::Test {
 protected:
  std::filesystem::path Add(const std::string& name, int hours_ago) {
    std::filesystem::path folder = builds.Write(name + "/dslaunch", "").parent_path();
    last_write_time(folder,
                    std::filesystem::file_time_type::clock::now() - std::chrono::hours(hours_ago));
    return folder;
  }

  std::filesystem::path AddCopy(char digit, int hours_ago) {
    return Add(std::string(32, digit), hours_ago);
  }

  [[nodiscard]] std::vector<std::filesystem::path> Pruned() const {
    PruneBuilds(builds.Path());
    return {std::filesystem::directory_iterator(builds.Path()), {}};
  }

  ScratchFolder builds;
};

TEST_F(BuildCache, KeepsTheThreeUsedLastHoweverOld) {
  AddCopy('a', 900);
  const std::vector kept = {AddCopy('b', 100), AddCopy('c', 300), AddCopy('d', 200)};
  AddCopy('e', 400);
  EXPECT_THAT(Pruned(), testing::UnorderedElementsAreArray(kept));
}

TEST_F(BuildCache, KeepsWhatAJobMayBeUsingAndWhatIsNotOurs) {
  const std::vector kept = {AddCopy('a', 0),  AddCopy('b', 1),   AddCopy('c', 2),
                            AddCopy('d', 23), Add("draft-1", 0), Add("notes", 900)};
  AddCopy('e', 25);
  Add("draft-2", 25);
  EXPECT_THAT(Pruned(), testing::UnorderedElementsAreArray(kept));
}

}  // namespace
}  // namespace dslaunch
