#include "launcher/command/flags/user_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/command/flags/values.h"
#include "launcher/model/placement/limits.h"

namespace dslaunch {

std::string ReadUserFile(const std::filesystem::path& path, std::string_view what) {
  const auto failure = [&](int error) {
    return UsageError(
        fmt::format("cannot read {} {}: {}", what, Quoted(path.native()), ErrnoText(error)));
  };
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw failure(errno);
  std::string bytes;
  std::array<char, 65536> block{};
  while (bytes.size() <= kMaxFileBytes) {
    const ssize_t count = read(file.Get(), block.data(), block.size());
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw failure(errno);
    if (count > 0) bytes.append(block.data(), static_cast<std::size_t>(count));
  }
  return bytes;
}

bool IsFile(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

}  // namespace dslaunch
