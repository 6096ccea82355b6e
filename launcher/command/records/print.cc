#include "launcher/command/records/print.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "launcher/base/fd.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {

void Print(std::string_view text) {
  const int error = WriteAll(STDOUT_FILENO, text);
  if (error == EPIPE) throw ReaderLeft();
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot write to stdout");
}

void Remark(std::string_view text) {
  static_cast<void>(WriteAll(STDERR_FILENO, "dslaunch: " + Printable(text) + '\n'));
}

}  // namespace dslaunch
