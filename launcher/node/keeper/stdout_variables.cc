#include "launcher/node/keeper/stdout_variables.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <string>

#include "launcher/base/fd.h"
#include "launcher/base/system.h"
#include "launcher/client/preload/preload.h"

namespace dslaunch {
namespace {

/// In memory, because a temporary folder may forbid running code, or be cleared during the job.
/// Empty where the system has no such files.
std::string PublishPreloadLibrary() {
  UniqueFd file(::memfd_create("dslaunch-preload", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || WriteAll(file.Get(), PreloadImage()) != 0) return "";
  ::fcntl(file.Get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW);
  return PathForOthers(file.Release());
}

}  // namespace

void AddStdoutVariables(int stdout_fd, Environment& environment) {
  if (::isatty(stdout_fd) != 0) {
    // The user's own are meant for a screen that one program has to itself.
    for (const char* name : {"PAGER", "GIT_PAGER", "MANPAGER"}) environment[name] = "cat";
  } else {
    environment.try_emplace("PYTHONUNBUFFERED", "1");
  }

  static const std::string library = PublishPreloadLibrary();
  struct stat status{};
  if (library.empty() || ::fstat(stdout_fd, &status) != 0) return;
  environment[kStdoutVariable] = fmt::format("{}:{}", status.st_dev, status.st_ino);
  const auto theirs = Lookup(environment, "LD_PRELOAD");
  environment["LD_PRELOAD"] = theirs ? *theirs + ':' + library : library;
  // AddressSanitizer would refuse to start after a preloaded library, for fear of its malloc.
  const auto options = Lookup(environment, "ASAN_OPTIONS");
  environment["ASAN_OPTIONS"] = "verify_asan_link_order=0" + (options ? ':' + *options : "");
}

}  // namespace dslaunch
