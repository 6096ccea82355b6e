#pragma once

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <string>

#include "launcher/base/system.h"
#include "launcher/base/text.h"

namespace dslaunch {

/// A folder that lasts as long as a test.
class ScratchFolder {
 public:
  ScratchFolder() { std::filesystem::create_directory(path_); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& Path() const { return path_; }

  std::filesystem::path Write(const std::string& name, std::string_view bytes) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << bytes;
    return file;
  }

  [[nodiscard]] std::string Read(const std::string& name) const {
    std::ifstream file(path_ / name);
    return {std::istreambuf_iterator<char>(file), {}};
  }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("dslaunch-test-" + RandomHex(12));
};

/// Returns the command's stdout.
inline std::string RunShell(const std::string& command, const std::filesystem::path& input) {
  const std::string line = "exec <" + ShellQuote(input.string()) + "; " + command;
  // NOLINTNEXTLINE(bugprone-command-processor): the shell is what is being tested.
  FILE* shell = ::popen(line.c_str(), "r");
  std::string output;
  for (int c = 0; (c = std::fgetc(shell)) != EOF;) output += static_cast<char>(c);
  ::pclose(shell);
  return output;
}

}  // namespace dslaunch
