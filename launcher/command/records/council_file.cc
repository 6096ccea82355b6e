#include "launcher/command/records/council_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>

#include "launcher/base/event_loop.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/wire/council/deputy_process.h"

namespace dslaunch {
namespace {

constexpr std::uint32_t kCouncilFileFormat = 1;
constexpr const char* kCouncilFileName = "council";
constexpr const char* kOwedStopName = "stop";

}  // namespace

void WriteCouncilFile(const std::filesystem::path& folder, v1::CouncilFile file) {
  file.set_format(kCouncilFileFormat);
  ReplacePrivateFile(folder / kCouncilFileName, file.SerializeAsString());
}

std::optional<v1::CouncilFile> ReadCouncilFile(const std::filesystem::path& folder) {
  const UniqueFd fd(::open((folder / kCouncilFileName).c_str(), O_RDONLY | O_CLOEXEC));
  v1::CouncilFile file;
  if (!fd || !file.ParseFromFileDescriptor(fd.Get()) || file.format() != kCouncilFileFormat) {
    return std::nullopt;
  }
  return file;
}

void RemoveCouncilFile(const std::filesystem::path& folder) {
  ::unlink((folder / kCouncilFileName).c_str());
  ForgetOwedStop(folder);
}

void OweStop(const std::filesystem::path& folder) {
  const UniqueFd file(
      ::open((folder / kOwedStopName).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

bool IsStopOwed(const std::filesystem::path& folder) {
  return ::access((folder / kOwedStopName).c_str(), F_OK) == 0;
}

void ForgetOwedStop(const std::filesystem::path& folder) {
  ::unlink((folder / kOwedStopName).c_str());
}

void StartEnvoy(const std::filesystem::path& folder, int listener) {
  internal::DeputyOrders orders;
  orders.set_envoy_folder(absolute(folder).native());
  EventLoop never_run;
  const DeputyProcess envoy(never_run.Io(), orders, {listener}, {});
}

}  // namespace dslaunch
