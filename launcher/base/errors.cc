#include "launcher/base/errors.h"

#include <cerrno>
#include <system_error>

namespace dslaunch {

void ThrowErrno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

std::string ErrnoText(int error) { return std::generic_category().message(error); }

}  // namespace dslaunch
