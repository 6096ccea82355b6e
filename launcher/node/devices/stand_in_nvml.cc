// A libnvidia-ml for tests, on machines with or without a GPU. Variables say what it reports:
//   STAND_IN_GPUS         a letter for each GPU: g works, l is lost, p belongs to another cgroup,
//                         o is of another model, m has two MIG instances, e has pending ECC errors
//   STAND_IN_GPU_LOSS     a path: once it exists, the last GPU is lost
//   STAND_IN_NVML_LOSS    a path: once it exists, nvmlInit fails
//   STAND_IN_NVML_STATUS  what nvmlInit returns; if negative, it never does
//   STAND_IN_GPU_USER     a file with the pids of processes that each hold 512 MiB on each GPU

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>

namespace {

const char* Setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string_view Gpus() { return Setting("STAND_IN_GPUS"); }

/// A handle points at the GPU's letter.
unsigned IndexOf(const char* device) { return static_cast<unsigned>(device - Gpus().data()); }

int Write(char* text, unsigned size, const char* value) {
  return std::snprintf(text, size, "%s", value) < 0 ? 1 : 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVML names these.
extern "C" {

int nvmlInit_v2() {
  if (::access(Setting("STAND_IN_NVML_LOSS"), F_OK) == 0) return 18;
  const auto status = static_cast<int>(std::strtol(Setting("STAND_IN_NVML_STATUS"), nullptr, 10));
  if (status >= 0) return status;
  for (;;) ::pause();
}

int nvmlShutdown() { return 0; }

const char* nvmlErrorString(int status) { return status == 18 ? "version mismatch" : "broken"; }

int nvmlSystemGetDriverVersion(char* text, unsigned size) { return Write(text, size, "1.2.3"); }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(Gpus().size());
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char** device) {
  *device = &Gpus()[index];
  const bool has_gone =
      index + 1 == Gpus().size() && ::access(Setting("STAND_IN_GPU_LOSS"), F_OK) == 0;
  if (**device == 'l' || has_gone) return 15;
  return **device == 'p' ? 4 : 0;
}

int nvmlDeviceGetName(const char* device, char* text, unsigned size) {
  return Write(text, size, *device == 'o' ? "Other GPU" : "Stand-in GPU");
}

int nvmlDeviceGetMigMode(const char* device, unsigned* mode, unsigned* pending_mode) {
  *mode = *pending_mode = *device == 'm' ? 1 : 0;
  return 0;
}

int nvmlDeviceGetRemappedRows(const char* device, unsigned* corrected, unsigned* uncorrected,
                              unsigned* is_pending, unsigned* has_failed) {
  if (*device == 'm') return 3;
  *corrected = *uncorrected = 1;  // Rows that were remapped long ago do no harm.
  *is_pending = *device == 'e' ? 1 : 0;
  *has_failed = 0;
  return 0;
}

int nvmlDeviceGetMaxMigDeviceCount(const char* /*device*/, unsigned* count) {
  *count = 7;
  return 0;
}

// An instance's handle points at its UUID.
int nvmlDeviceGetMigDeviceHandleByIndex(const char* device, unsigned index, const char** instance) {
  static std::string uuid;
  uuid = "MIG-" + std::to_string(IndexOf(device)) + "-" + std::to_string(index);
  *instance = uuid.c_str();
  return index == 0 || index == 3 ? 0 : 6;
}

int nvmlDeviceGetUUID(const char* device, char* text, unsigned size) {
  if (*device == 'M') return Write(text, size, device);
  return std::snprintf(text, size, "GPU-%u000-cafe", IndexOf(device)) < 0 ? 1 : 0;
}

int nvmlDeviceGetMemoryInfo(const char* /*device*/, std::uint64_t* total) {
  *total = std::uint64_t{1} << 30U;
  return 0;
}

// An entry is three words: the pid, the memory, and the MIG instance.
int nvmlDeviceGetComputeRunningProcesses_v3(const char* /*device*/, unsigned* count,
                                            std::uint64_t* words) {
  std::ifstream pids(Setting("STAND_IN_GPU_USER"));
  const unsigned room = *count;
  for (*count = 0; *count < room && pids >> words[0]; ++*count, words += 3) {
    words[1] = std::uint64_t{512} << 20U;
  }
  return 0;
}

int nvmlDeviceGetUtilizationRates(const char* device, unsigned* percent) {
  *percent = 80 + IndexOf(device);
  return 0;
}

// After 16 bytes of text come the domain, the bus and the device.
int nvmlDeviceGetPciInfo_v3(const char* device, unsigned* words) {
  words[4] = 0xf00d;
  words[5] = 0xa0 + IndexOf(device);
  words[6] = 0;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
