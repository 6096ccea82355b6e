#include "launcher/client/shield/shield.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace dslaunch {
namespace {

class ShieldTest : public testing::Test {
 protected:
  ShieldTest() { create_directory(folder); }
  ~ShieldTest() override { remove_all(folder); }

  void Write(const char* name, const char* text) const { std::ofstream(folder / name) << text; }

  [[nodiscard]] bool IsNeededWith(const char* slurm_conf) const {
    Write("slurm.conf", slurm_conf);
    return SlurmSignalsEveryProcess(folder / "slurm.conf");
  }

  std::filesystem::path folder = testing::TempDir() + "shield-" + std::to_string(::getpid());
};

TEST_F(ShieldTest, TrackingByParentsSignalsEveryProcess) {
  EXPECT_TRUE(IsNeededWith("ClusterName=a\nProctrackType=proctrack/linuxproc\n"));
  EXPECT_TRUE(IsNeededWith("  proctracktype = proctrack/linuxproc  # for now\r\n"));
  EXPECT_TRUE(IsNeededWith("ProctrackType=\"proctrack/linuxproc\"\n"));
  EXPECT_FALSE(IsNeededWith("#ProctrackType=proctrack/linuxproc\nProctrackType=proctrack/pgid"));
}

TEST_F(ShieldTest, CgroupsDoOnlyIfToldTo) {
  EXPECT_FALSE(IsNeededWith("ProctrackType=proctrack/cgroup\n"));
  Write("cgroup.conf", "SignalChildrenProcesses=no\n");
  EXPECT_FALSE(IsNeededWith("ProctrackType=proctrack/cgroup\n"));
  Write("cgroup.conf", "SignalChildrenProcesses=Yes\n");
  EXPECT_TRUE(IsNeededWith("ProctrackType=proctrack/cgroup\n"));
}

TEST_F(ShieldTest, IncludesAreFollowedButNotForEver) {
  Write("site.conf", "ProctrackType=proctrack/linuxproc\nInclude slurm.conf\n");
  EXPECT_TRUE(IsNeededWith("include site.conf\n"));
}

}  // namespace
}  // namespace dslaunch
