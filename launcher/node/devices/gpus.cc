#include "launcher/node/devices/gpus.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "launcher/base/system_files.h"
#include "launcher/base/text.h"
#include "launcher/node/devices/amd_gpus.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

// The little of NVML's stable interface that we use, so that building needs no CUDA.
constexpr int kSuccess = 0;
constexpr int kNoPermission = 4;
constexpr int kDriverNotLoaded = 9;
constexpr int kFunctionNotFound = 13;
constexpr int kGpuNotFound = 28;

using Device = void*;
using Text = std::array<char, 96>;

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

struct MemoryInfo {
  std::uint64_t total, free, used;
};

struct ProcessInfo {
  unsigned pid;
  std::uint64_t memory_bytes;
  unsigned gpu_instance, compute_instance;
};

struct Utilization {
  unsigned gpu_percent, memory_percent;
};

constexpr std::uint64_t kUnknownMemory = UINT64_MAX;
constexpr unsigned kMostProcessesOnGpu = 1024;

/// The library is never unloaded: the driver does not promise that this is safe.
class Nvml {
 public:
  explicit Nvml(const char* library) : handle_(::dlopen(library, RTLD_NOW | RTLD_LOCAL)) {}

  [[nodiscard]] bool IsPresent() const { return handle_ != nullptr; }

  template <typename... Arguments>
  int Call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(handle_, name));
    return function == nullptr ? kFunctionNotFound : function(arguments...);
  }

  /// Empty on failure.
  template <typename... Arguments>
  std::string GetText(const char* name, Arguments... arguments) const {
    Text text{};
    const int status =
        Call(name, arguments..., text.data(), static_cast<unsigned>(text.size() - 1));
    return status == kSuccess ? text.data() : "";
  }

  [[nodiscard]] std::string Describe(int status) const {
    const auto describe =
        reinterpret_cast<const char* (*)(int)>(::dlsym(handle_, "nvmlErrorString"));
    return fmt::format("{} (NVML error {})", describe ? describe(status) : "unknown", status);
  }

 private:
  void* handle_;
};

bool HasNvidiaCard(const fs::path& root) {
  std::error_code ignored;
  return std::ranges::any_of(fs::directory_iterator(root / "sys/bus/pci/devices", ignored),
                             [](const fs::directory_entry& device) {
                               return ReadSystemFile(device.path() / "vendor") == "0x10de" &&
                                      ReadSystemFile(device.path() / "class").starts_with("0x03");
                             });
}

void ListMigInstances(const Nvml& nvml, Device device, Gpu& gpu) {
  unsigned mode = 0;
  unsigned pending_mode = 0;
  gpu.is_partitioned =
      nvml.Call("nvmlDeviceGetMigMode", device, &mode, &pending_mode) == kSuccess && mode != 0;
  unsigned most = 0;
  if (gpu.is_partitioned) nvml.Call("nvmlDeviceGetMaxMigDeviceCount", device, &most);
  for (unsigned index = 0; index < most; ++index) {
    Device instance = nullptr;
    if (nvml.Call("nvmlDeviceGetMigDeviceHandleByIndex", device, index, &instance) == kSuccess) {
      gpu.instances.push_back(nvml.GetText("nvmlDeviceGetUUID", instance));
    }
  }
}

Gpu DescribeGpu(const Nvml& nvml, Device device) {
  Gpu gpu{.name = nvml.GetText("nvmlDeviceGetName", device),
          .uuid = nvml.GetText("nvmlDeviceGetUUID", device)};
  if (MemoryInfo memory{}; nvml.Call("nvmlDeviceGetMemoryInfo", device, &memory) == kSuccess) {
    gpu.memory_bytes = memory.total;
  }
  if (PciInfo pci{}; nvml.Call("nvmlDeviceGetPciInfo_v3", device, &pci) == kSuccess) {
    gpu.pci_address = fmt::format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
  }
  ListMigInstances(nvml, device, gpu);
  return gpu;
}

GpuSurvey ListGpus(const Nvml& nvml) {
  GpuSurvey survey{.driver_version = nvml.GetText("nvmlSystemGetDriverVersion")};
  unsigned count = 0;
  if (const int status = nvml.Call("nvmlDeviceGetCount_v2", &count); status != kSuccess) {
    survey.failure = nvml.Describe(status);
    return survey;
  }
  for (unsigned index = 0; index < count; ++index) {
    Device device = nullptr;
    const int status = nvml.Call("nvmlDeviceGetHandleByIndex_v2", index, &device);
    if (status == kSuccess) {
      survey.gpus.push_back(DescribeGpu(nvml, device));
    } else if (status == kFunctionNotFound) {
      survey.gpus.emplace_back();
    } else if (status != kNoPermission) {  // CUDA does not count another cgroup's GPU either.
      survey.gpus.push_back({.failure = nvml.Describe(status)});
    }
  }
  return survey;
}

void AppendProcesses(const Nvml& nvml, Device device, std::vector<GpuProcess>& found) {
  std::vector<ProcessInfo> processes(kMostProcessesOnGpu);
  unsigned count = kMostProcessesOnGpu;
  int status =
      nvml.Call("nvmlDeviceGetComputeRunningProcesses_v3", device, &count, processes.data());
  if (status == kFunctionNotFound) {
    status = nvml.Call("nvmlDeviceGetComputeRunningProcesses_v2", device, &count, processes.data());
  }
  if (status != kSuccess) return;
  processes.resize(count);
  const std::string uuid = nvml.GetText("nvmlDeviceGetUUID", device);
  Utilization load{};
  const bool has_load = nvml.Call("nvmlDeviceGetUtilizationRates", device, &load) == kSuccess;
  for (const ProcessInfo& process : processes) {
    GpuProcess& entry = found.emplace_back(static_cast<pid_t>(process.pid));
    if (process.memory_bytes != kUnknownMemory) entry.memory_bytes = process.memory_bytes;
    entry.gpu_uuid = uuid;
    if (has_load) entry.gpu_percent = load.gpu_percent;
  }
}

/// Ampere and later remap rows, and earlier models retire pages. Some, as in MIG mode, do not say.
std::string DescribeMemoryErrors(const Nvml& nvml, Device device) {
  unsigned corrected = 0;
  unsigned uncorrected = 0;
  unsigned is_pending = 0;
  unsigned has_failed = 0;
  if (nvml.Call("nvmlDeviceGetRemappedRows", device, &corrected, &uncorrected, &is_pending,
                &has_failed) == kSuccess) {
    if (has_failed != 0) return "has bad memory that it could not remap";
    if (uncorrected == 0) return "";
  } else if (nvml.Call("nvmlDeviceGetRetiredPagesPendingStatus", device, &is_pending) != kSuccess) {
    return "";
  }
  return is_pending != 0 ? "has ECC errors that wait for a reset" : "";
}

GpuSurvey SurveyNvidiaGpus(const char* library, const fs::path& root) {
  const Nvml nvml(library);
  if (!nvml.IsPresent()) return {};
  if (const int status = nvml.Call("nvmlInit_v2"); status != kSuccess) {
    // CPU nodes often share a system image, driver and all, with GPU nodes.
    if ((status == kDriverNotLoaded || status == kGpuNotFound) && !HasNvidiaCard(root)) return {};
    return {.failure = nvml.Describe(status)};
  }
  GpuSurvey survey = ListGpus(nvml);
  nvml.Call("nvmlShutdown");
  return survey;
}

}  // namespace

GpuSurvey SurveyGpus(const char* library, const fs::path& root) {
  GpuSurvey survey = SurveyNvidiaGpus(library, root);
  if (survey.driver_version.empty() && survey.failure.empty() && survey.gpus.empty()) {
    survey.gpus = ListAmdGpus(root);
  }
  for (Gpu& gpu : survey.gpus) {
    gpu.numa_node = ParseNumber<std::uint32_t>(
        ReadSystemFile(root / "sys/bus/pci/devices" / gpu.pci_address / "numa_node"));
  }
  return survey;
}

std::map<std::string, std::string> FindGpuMemoryErrors(const char* library) {
  const Nvml nvml(library);
  if (!nvml.IsPresent() || nvml.Call("nvmlInit_v2") != kSuccess) return {};
  std::map<std::string, std::string> found;
  unsigned count = 0;
  nvml.Call("nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < count; ++index) {
    Device device = nullptr;
    if (nvml.Call("nvmlDeviceGetHandleByIndex_v2", index, &device) != kSuccess) continue;
    if (const std::string errors = DescribeMemoryErrors(nvml, device); !errors.empty()) {
      found[nvml.GetText("nvmlDeviceGetUUID", device)] = errors;
    }
  }
  nvml.Call("nvmlShutdown");
  return found;
}

std::vector<GpuProcess> ListGpuProcesses(const char* library) {
  const Nvml nvml(library);
  if (!nvml.IsPresent() || nvml.Call("nvmlInit_v2") != kSuccess) return {};
  std::vector<GpuProcess> found;
  unsigned count = 0;
  nvml.Call("nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < count; ++index) {
    Device device = nullptr;
    if (nvml.Call("nvmlDeviceGetHandleByIndex_v2", index, &device) == kSuccess) {
      AppendProcesses(nvml, device, found);
    }
  }
  nvml.Call("nvmlShutdown");
  return found;
}

}  // namespace dslaunch
