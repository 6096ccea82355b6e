#include "launcher/node/devices/amd_gpus.h"

#include <fmt/format.h>
#include <unistd.h>

#include <map>
#include <sstream>

#include "launcher/base/system_files.h"

namespace dslaunch {
namespace {

std::map<std::string, std::uint64_t> ReadProperties(const std::filesystem::path& file) {
  std::map<std::string, std::uint64_t> properties;
  std::istringstream lines(ReadSystemFile(file));
  for (std::string name; lines >> name;) lines >> properties[name];
  return properties;
}

bool MayUse(const std::filesystem::path& device) {
  return ::access(device.c_str(), R_OK | W_OK) == 0;
}

}  // namespace

std::vector<Gpu> ListAmdGpus(const std::filesystem::path& root) {
  std::vector<Gpu> gpus;
  if (!MayUse(root / "dev/kfd")) return gpus;
  for (int number = 0;; ++number) {
    const auto node = root / "sys/class/kfd/kfd/topology/nodes" / std::to_string(number);
    if (std::error_code ignored; !exists(node, ignored)) return gpus;
    // A CPU has no SIMDs, and another cgroup's GPU does not let its properties be read.
    auto properties = ReadProperties(node / "properties");
    if (properties["simd_count"] == 0 ||
        !MayUse(root / fmt::format("dev/dri/renderD{}", properties["drm_render_minor"]))) {
      continue;
    }
    const std::uint64_t place = properties["location_id"];
    gpus.push_back({.uuid = fmt::format("GPU-{:016x}", properties["unique_id"]),
                    .pci_address = fmt::format("{:04x}:{:02x}:{:02x}.0", properties["domain"],
                                               place >> 8U, (place >> 3U) & 0x1FU),
                    .is_amd = true});
  }
}

}  // namespace dslaunch
