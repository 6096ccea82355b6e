#include "launcher/base/python_install.h"

#include <gtest/gtest.h>

#include <chrono>
#include <filesystem>
#include <string>

#include "launcher/base/testing.h"

namespace dslaunch {
namespace {

class WheelInstall : public testing::Test {
 protected:
  WheelInstall() {
    disk.Write("prefix/libexec/dslaunch/library", "");
    disk.Write("prefix/lib/python3.12/site-packages/dslaunch/__init__.py", "");
    for (const std::string name : {"python3.9", "python3.12"}) {
      permissions(disk.Write("system/" + name, ""), std::filesystem::perms::owner_all);
    }
  }

  /// Relative to the disk, or "PATH's".
  [[nodiscard]] std::string Python(Environment environment = {}) const {
    environment["PATH"] = disk.Path() / "system";
    const auto python = PythonOfWheel(disk.Path() / "prefix/bin", environment);
    return python ? python->lexically_relative(disk.Path()).native() : "PATH's";
  }

  ScratchFolder disk;
};

TEST_F(WheelInstall, AVirtualEnvironmentHasItsOwnWhateverIsActive) {
  disk.Write("prefix/pyvenv.cfg", "");
  EXPECT_EQ(Python({{"VIRTUAL_ENV", "/other"}}), "prefix/bin/python");

  remove_all(disk.Path() / "prefix/libexec");
  EXPECT_EQ(Python(), "PATH's");
}

TEST_F(WheelInstall, AToolsEnvironmentHasNoneThatTheUserMeans) {
  disk.Write("prefix/pyvenv.cfg", "");
  for (const std::string receipt : {"prefix/uv-receipt.toml", "prefix/pipx_metadata.json"}) {
    const std::filesystem::path file = disk.Write(receipt, "");
    EXPECT_EQ(Python(), "PATH's") << receipt;
    remove(file);
  }
}

TEST_F(WheelInstall, ACondaPrefixHasItsOwn) {
  disk.Write("prefix/lib/python3.12/os.py", "");
  create_directory_symlink("python3.12", disk.Path() / "prefix/lib/python3.1");
  EXPECT_EQ(Python({{"CONDA_PREFIX", "/other"}}), "prefix/bin/python3.12");
}

TEST_F(WheelInstall, AUsersPrefixMeansTheVersionThatInstalledItLastUnlessAnEnvironmentIsActive) {
  EXPECT_EQ(Python(), "system/python3.12");
  EXPECT_EQ(Python({{"VIRTUAL_ENV", "/other"}}), "PATH's");

  const auto later = disk.Write("prefix/lib/python3.9/dist-packages/dslaunch/__init__.py", "");
  last_write_time(later, last_write_time(later) + std::chrono::hours(1));
  EXPECT_EQ(Python(), "system/python3.9");
}

}  // namespace
}  // namespace dslaunch
