#include "launcher/node/collectives/dump_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "launcher/base/fd.h"
#include "launcher/base/system.h"
#include "launcher/base/system_files.h"
#include "launcher/node/collectives/pickle.h"

namespace dslaunch {

PlainData LoadDump(const std::filesystem::path& file) {
  const UniqueFd fd(::open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!fd || ::fstat(fd.Get(), &status) != 0) return {};
  const std::string bytes = ReadAt(
      fd.Get(), 0, std::min(static_cast<std::size_t>(status.st_size), PlainData::kMostBytes + 1));
  try {
    return file.extension() == ".json" ? ReadJsonDump(bytes) : ReadPickle(bytes);
  } catch (const UnreadableDump& error) {
    spdlog::debug("cannot read the Flight Recorder's dump {}: {}", file.string(), error.what());
    return {};
  }
}

NcclDumpFiles::NcclDumpFiles(const Environment& environment)
    : dump_stem_(
          Lookup(environment, "TORCH_FR_DUMP_TEMP_FILE")
              .value_or(Lookup(environment, "TORCH_NCCL_DEBUG_INFO_TEMP_FILE").value_or(""))),
      pipe_stem_(Lookup(environment, "TORCH_NCCL_DEBUG_INFO_PIPE_FILE").value_or("")) {}

bool NcclDumpFiles::Ask(Rank rank) const {
  if (dump_stem_.empty() || pipe_stem_.empty()) return false;
  const std::string path = fmt::format("{}{}.pipe", pipe_stem_, rank);
  // The first fails unless the rank reads. The second spares us SIGPIPE if it has just stopped.
  const UniqueFd writer(::open(path.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
  const UniqueFd reader(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  return writer && reader && ::fstat(writer.Get(), &status) == 0 && S_ISFIFO(status.st_mode) &&
         ::write(writer.Get(), "1", 1) == 1;
}

PlainData NcclDumpFiles::Load(Rank rank, Time since) const {
  if (dump_stem_.empty()) return {};
  // Files are stamped by a clock that lags by up to a tick.
  constexpr Duration kTick{10};
  const std::filesystem::path file = dump_stem_ + std::to_string(rank);
  std::error_code error;
  const Time written_at = std::filesystem::last_write_time(file, error);
  struct stat status{};
  const bool is_ours = ::stat(file.c_str(), &status) == 0 && status.st_uid == ::geteuid();
  return error || !is_ours || written_at < since - kTick ? PlainData() : LoadDump(file);
}

}  // namespace dslaunch
