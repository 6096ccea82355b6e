#include "launcher/coordinator/output/spill_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "launcher/base/system.h"

namespace dslaunch {
namespace {

UniqueFd OpenNameless() {
  // /var/tmp comes before /tmp, which is often memory.
  const std::string chosen = Lookup(CurrentEnvironment(), "TMPDIR").value_or("/var/tmp");
  for (const char* folder : {chosen.c_str(), "/var/tmp", "/tmp"}) {
    std::string path = std::string(folder) + "/dslaunch-backlog-XXXXXX";
    if (UniqueFd fd(::mkostemp(path.data(), O_CLOEXEC)); fd) {
      ::unlink(path.c_str());
      return fd;
    }
  }
  return {};
}

}  // namespace

std::optional<std::uint64_t> SpillFile::Append(std::string_view bytes) {
  if (!fd_) {
    fd_ = OpenNameless();
    // Passing `ulimit -f` would raise SIGXFSZ.
    if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0) {
      limit_ = std::min<std::uint64_t>(kMaxBytes, limit.rlim_cur);
    }
  }
  if (!fd_ || size_ + bytes.size() > limit_) return std::nullopt;
  const ssize_t written =
      ::pwrite(fd_.Get(), std::to_address(bytes.begin()), bytes.size(), static_cast<off_t>(size_));
  if (std::cmp_not_equal(written, bytes.size())) return std::nullopt;
  return std::exchange(size_, size_ + bytes.size());
}

int SpillFile::Read(std::uint64_t offset, std::string& bytes) const {
  const ssize_t count = ::pread(fd_.Get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (count < 0) return errno;
  return std::cmp_equal(count, bytes.size()) ? 0 : EIO;
}

void SpillFile::Clear() {
  if (size_ == 0) return;
  size_ = 0;
  fd_.Reset();
}

}  // namespace dslaunch
