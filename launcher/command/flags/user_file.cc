#include "launcher/command/flags/user_file.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/command/flags/values.h"
#include "launcher/model/placement/limits.h"

namespace dslaunch {

std::string ReadUserFile(const std::filesystem::path& path, std::string_view what) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes = file ? ReadUpTo(file.Get(), kMaxFileBytes + 1) : "";
  if (const int error = errno) {
    throw UsageError(
        fmt::format("cannot read {} {}: {}", what, Quoted(path.native()), ErrnoText(error)));
  }
  return bytes;
}

bool IsFile(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

}  // namespace dslaunch
