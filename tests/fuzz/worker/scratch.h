#pragma once

#include <fcntl.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "tests/fuzz/target.h"
#include "worker/base/system.h"

namespace dslaunch::fuzz {

/// A folder in $TMPDIR that lasts as long as the process.
inline const std::filesystem::path& ScratchFolder() {
  struct Folder {
    Folder() {
      std::string name = std::filesystem::temp_directory_path() / "dslaunch-fuzz-XXXXXX";
      Require(::mkdtemp(name.data()) != nullptr, "a temporary folder can be made");
      path = name;
    }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
    std::filesystem::path path;
  };
  static const Folder folder;
  return folder.path;
}

inline std::filesystem::path WriteScratch(std::string_view name, std::string_view bytes) {
  std::filesystem::path path = ScratchFolder() / name;
  worker::File(path, O_WRONLY | O_CREAT | O_TRUNC).Write(bytes);
  return path;
}

}  // namespace dslaunch::fuzz
