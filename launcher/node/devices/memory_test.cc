#include "launcher/node/devices/memory.h"

#include <gtest/gtest.h>

#include <fstream>
#include <string>

#include "launcher/base/system.h"

namespace dslaunch {
namespace {

TEST(Memory, IsThatOfTheTightestCgroupWithItsCacheCountedAsFree) {
  const auto root = std::filesystem::temp_directory_path() / RandomHex(16);
  const auto write = [&](const std::string& name, const std::string& text) {
    create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  };
  write("proc/meminfo", "MemTotal:    100 kB\nMemFree: 1 kB\nMemAvailable:   60 kB");
  EXPECT_EQ(MeasureMemory(root).total, 102'400);
  EXPECT_EQ(MeasureMemory(root).available, 61'440);

  write("proc/self/cgroup", "0::/job/step");
  write("sys/fs/cgroup/job/step/memory.max", "max");
  write("sys/fs/cgroup/job/memory.max", "9000");
  write("sys/fs/cgroup/job/memory.current", "8000");
  write("sys/fs/cgroup/job/memory.stat", "inactive_file 200\nactive_file 30");
  EXPECT_EQ(MeasureMemory(root).total, 9000);
  EXPECT_EQ(MeasureMemory(root).available, 1230);

  write("proc/self/cgroup", "4:memory:/");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "500");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "450");
  write("sys/fs/cgroup/memory/memory.stat", "active_file 1\ntotal_active_file 7");
  EXPECT_EQ(MeasureMemory(root).available, 57);
  remove_all(root);
}

}  // namespace
}  // namespace dslaunch
