#include "launcher/base/spawn.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cerrno>
#include <system_error>

#include "launcher/base/fd.h"
#include "launcher/base/program_output.h"

namespace dslaunch {
namespace {

int ErrorOfSpawning(const SpawnOptions& options) {
  try {
    ::waitpid(Spawn(options), nullptr, 0);
    return 0;
  } catch (const std::system_error& error) {
    return error.code().value();
  }
}

TEST(Spawn, SaysWhyAProgramDidNotStartAndLeavesNoChild) {
  EXPECT_EQ(ErrorOfSpawning({.executable = "/no/such/program", .argv = {"x"}}), ENOENT);
  EXPECT_EQ(
      ErrorOfSpawning({.executable = "/bin/sh", .argv = {"x"}, .before_exec = [] { return EDOM; }}),
      EDOM);
  EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(Spawn, PassesOnOnlyThreeDescriptors) {
  const UniqueFd inheritable(::open("/dev/null", O_RDONLY));
  EXPECT_EQ(OutputOf({"sh", "-c", "ls /proc/$$/fd; true"}, {{"PATH", "/bin:/usr/bin"}}),
            "0\n1\n2\n");
}

}  // namespace
}  // namespace dslaunch
