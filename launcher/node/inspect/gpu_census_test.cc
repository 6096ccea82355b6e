#include "launcher/node/inspect/gpu_census.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/node/inspect/kernel_log.h"

namespace dslaunch {
namespace {

std::string Read(const std::string& text, int priority = 4) {
  const auto xid = ParseXid(fmt::format("{},90,5021,-;{}", priority, text));
  return xid ? fmt::format("{} {}", xid->code, xid->pci_address) : "";
}

TEST(Xids, AreReadAsDriversOldAndNewWriteThem) {
  // NVIDIA/open-gpu-kernel-modules issue 1151; a MIG instance, from that driver's source; and
  // NVIDIA's manual of Xid errors.
  constexpr const char* kFallen = "NVRM: Xid (PCI:0000:06:00): 79, GPU has fallen off the bus.";
  EXPECT_EQ(Read(kFallen), "79 0000:06:00.0");
  EXPECT_EQ(Read("NVRM: Xid (PCI:0000:01:00 GPU-I:05): 94, pid=7194, Contained: CE User Channel "
                 "(0x9). RST: No, D-RST: No"),
            "94 0000:01:00.0");
  EXPECT_EQ(Read("NVRM: Xid (0000:03:00): 14, Channel 00000001"), "14 0000:03:00.0");
  EXPECT_EQ(Read("nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 12028, Non-fatal"), "");
  EXPECT_EQ(Read(kFallen, /*priority=*/12), "");
}

RC_GTEST_PROP(Xids, KeepTheirCodeWhateverFollows, (std::uint32_t code, const std::string& rest)) {
  RC_ASSERT(Read(fmt::format("NVRM: Xid (PCI:0000:3b:00): {}, {}", code, rest)) ==
            fmt::format("{} 0000:3b:00.0", code));
}

TEST(Xids, CountOnlyOnGpusThatTheRankCouldUse) {
  GpuCensus census{.gpus = {{.uuid = "GPU-a", .pci_address = "0000:0a:00.0"},
                            {.uuid = "GPU-b", .pci_address = "0000:0b:00.0"}}};
  const std::vector<LoggedXid> xids = {{{.code = 79, .pci_address = "0000:0b:00.0"}, Clock::now()}};
  const auto place = [&](const Environment& environment) -> std::string {
    v1::NodeFacts facts;
    AddGpuFacts(census, xids, 0, environment, facts);
    if (facts.xids().empty()) return "another's";
    return facts.xids(0).has_gpu() ? std::to_string(facts.xids(0).gpu()) : "unknown";
  };
  EXPECT_EQ(place({}), "1");
  EXPECT_EQ(place({{"CUDA_VISIBLE_DEVICES", "GPU-b"}}), "1");
  EXPECT_EQ(place({{"CUDA_VISIBLE_DEVICES", "0"}}), "another's");
  census.gpus.pop_back();  // It belongs to another cgroup.
  EXPECT_EQ(place({}), "another's");
  census.gpus.clear();  // The driver did not answer.
  EXPECT_EQ(place({}), "unknown");
  EXPECT_EQ(place({{"CUDA_VISIBLE_DEVICES", ""}}), "another's");
}

}  // namespace
}  // namespace dslaunch
