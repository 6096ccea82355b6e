#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/base/testing.h"
#include "launcher/command/flags/command_line.h"
#include "launcher/command/flags/values.h"

namespace dslaunch {

/// Matches a callable that throws a UsageError with this in its text.
inline auto IsRefusedWith(const std::string& text) {
  return testing::ThrowsMessage<UsageError>(testing::HasSubstr(text));
}

/// Parses command lines in a scratch folder.
class CommandLineTest : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::current_path(folder); }

  void TearDown() override { std::filesystem::current_path(origin_); }

  static std::vector<std::string> Words(const std::string& line) { return ParseWords({"", line}); }

  static void Write(const std::filesystem::path& file, const std::string& text) {
    if (file.has_parent_path()) std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
  }

  [[nodiscard]] Command Parse(const std::string& line) const {
    return ParseCommandLine(Words(line), environment);
  }

  [[nodiscard]] JobDescription Job(const std::string& line) const {
    return std::get<RunCommand>(Parse(line)).job;
  }

  /// The text of the UsageError; empty if there is none.
  [[nodiscard]] std::string Mistake(const std::string& line) const {
    try {
      std::ignore = Parse(line);
    } catch (const UsageError& error) {
      return error.what();
    }
    return "";
  }

  Environment environment;
  ScratchFolder scratch;
  std::filesystem::path folder = std::filesystem::canonical(scratch.Path());

 private:
  std::filesystem::path origin_ = std::filesystem::current_path();
};

}  // namespace dslaunch
