#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

#include "launcher/base/system.h"
#include "launcher/node/devices/cpus.h"
#include "launcher/node/devices/gpus.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using ::testing::IsEmpty;

/// A made-up /proc and /sys.
struct Machine : ::testing::Test {
  ~Machine() override { fs::remove_all(root); }

  void Write(const fs::path& name, const std::string& text) const {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }

  GpuSurvey Survey(const char* gpus, const char* status = "0") const {
    ::setenv("STAND_IN_GPUS", gpus, 1);
    ::setenv("STAND_IN_NVML_STATUS", status, 1);
    return SurveyGpus(STAND_IN_NVML, root);
  }

  std::uint32_t Threads() const { return MeasureCpus({0, 1, 2, 3, 4, 5, 6, 7}, root).threads; }

  fs::path root = fs::temp_directory_path() / ("dslaunch-test-" + RandomHex(12));
};

TEST_F(Machine, NoDriverIsNotAFailure) {
  const GpuSurvey survey = SurveyGpus("libno-such-nvml.so.1", root);
  EXPECT_THAT(survey.gpus, IsEmpty());
  EXPECT_EQ(survey.failure, "");
}

TEST_F(Machine, ProcessesAreListedOnTheGpusThatWork) {
  Write("pid", "4242");
  ::setenv("STAND_IN_GPU_USER", (root / "pid").c_str(), 1);
  ASSERT_EQ(Survey("lg").gpus.size(), 2);
  const std::vector<GpuProcess> processes = ListGpuProcesses(STAND_IN_NVML);
  ASSERT_EQ(processes.size(), 1);
  EXPECT_EQ(processes[0].pid, 4242);
  EXPECT_EQ(processes[0].memory_bytes, 512U << 20U);
  EXPECT_EQ(processes[0].gpu_percent, 81);
  EXPECT_THAT(ListGpuProcesses("libno-such-nvml.so.1"), IsEmpty());
}

TEST_F(Machine, GpusAreDescribed) {
  Write("sys/bus/pci/devices/f00d:a0:00.0/numa_node", "-1");
  Write("sys/bus/pci/devices/f00d:a1:00.0/numa_node", "3");
  const GpuSurvey survey = Survey("gg");
  EXPECT_EQ(survey.driver_version, "1.2.3");
  ASSERT_EQ(survey.gpus.size(), 2);
  EXPECT_EQ(survey.gpus[0].numa_node, std::nullopt);
  EXPECT_EQ(survey.gpus[1].numa_node, 3);
  EXPECT_EQ(survey.gpus[1].name, "Stand-in GPU");
  EXPECT_EQ(survey.gpus[1].uuid, "GPU-1000-cafe");
  EXPECT_EQ(survey.gpus[1].memory_bytes, 1U << 30U);
}

TEST_F(Machine, ALostGpuIsCountedButAForbiddenOneIsNot) {
  const GpuSurvey survey = Survey("plg");
  ASSERT_EQ(survey.gpus.size(), 2);
  EXPECT_EQ(survey.gpus[0].failure, "broken (NVML error 15)");
  EXPECT_EQ(survey.gpus[1].failure, "");
}

TEST_F(Machine, MigInstancesAreListed) {
  const GpuSurvey survey = Survey("gm");
  ASSERT_EQ(survey.gpus.size(), 2);
  EXPECT_FALSE(survey.gpus[0].is_partitioned);
  EXPECT_THAT(survey.gpus[1].instances, testing::ElementsAre("MIG-1-0", "MIG-1-3"));
}

TEST_F(Machine, AmdGpusAreThoseWhoseDeviceIsThere) {
  const fs::path nodes = "sys/class/kfd/kfd/topology/nodes";
  Write(nodes / "0/properties", "cpu_cores_count 64\nsimd_count 0");
  Write(nodes / "1/properties", "simd_count 416\ndrm_render_minor 128");
  Write(nodes / "2/properties", "");
  Write(nodes / "3/properties",
        "simd_count 416\nlocation_id 49408\ndomain 0\ndrm_render_minor 130\nunique_id 255");
  Write("sys/bus/pci/devices/0000:c1:00.0/numa_node", "1");
  Write("dev/dri/renderD130", "");
  EXPECT_THAT(SurveyGpus("libno-such-nvml.so.1", root).gpus, IsEmpty());

  Write("dev/kfd", "");
  const GpuSurvey survey = SurveyGpus("libno-such-nvml.so.1", root);
  ASSERT_EQ(survey.gpus.size(), 1);
  EXPECT_TRUE(survey.gpus[0].is_amd);
  EXPECT_EQ(survey.gpus[0].uuid, "GPU-00000000000000ff");
  EXPECT_EQ(survey.gpus[0].numa_node, 1);
}

TEST_F(Machine, AMismatchedDriverIsAFailure) {
  EXPECT_EQ(Survey("g", "18").failure, "version mismatch (NVML error 18)");
}

TEST_F(Machine, AnUnloadedDriverIsAFailureOnlyBesideACard) {
  Write("sys/bus/pci/devices/0/vendor", "0x10de");
  Write("sys/bus/pci/devices/0/class", "0x060400");  // A bridge.
  EXPECT_EQ(Survey("", "9").failure, "");
  Write("sys/bus/pci/devices/0/class", "0x030200");
  EXPECT_EQ(Survey("", "9").failure, "broken (NVML error 9)");
}

TEST_F(Machine, SiblingThreadsAreOneCore) {
  Write("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0,2");
  Write("sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "1,3");
  Write("sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "0,2");
  const CpuAllowance allowance = MeasureCpus({0, 1, 2}, root);
  EXPECT_EQ(allowance.threads, 3);
  EXPECT_EQ(allowance.cores, 2);
}

TEST_F(Machine, TheTightestCgroupQuotaCountsRoundedUp) {
  Write("proc/self/cgroup", "0::/pod/job");
  Write("sys/fs/cgroup/pod/job/cpu.max", "max 100000");
  EXPECT_EQ(Threads(), 8);
  Write("sys/fs/cgroup/pod/cpu.max", "250000 100000");
  Write("sys/fs/cgroup/cpu.max", "600000 100000");
  EXPECT_EQ(Threads(), 3);
}

TEST_F(Machine, AVersion1QuotaIsFoundFromInsideAContainer) {
  Write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(Threads(), 8);
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(Threads(), 2);
}

}  // namespace
}  // namespace dslaunch
