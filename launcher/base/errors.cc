#include "launcher/base/errors.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace dslaunch {
namespace {

std::string NameTheLimit(int error) {
  if (error != EMFILE) return {};
  return fmt::format(" (the limit is {} open files; raise it with ulimit -Hn)",
                     ::sysconf(_SC_OPEN_MAX));
}

}  // namespace

void ThrowErrno(const std::string& what) {
  const int error = errno;
  throw std::system_error(error, std::generic_category(), what + NameTheLimit(error));
}

std::string ErrnoText(int error) {
  return std::generic_category().message(error) + NameTheLimit(error);
}

}  // namespace dslaunch
