// Runs each target on its committed inputs, without libFuzzer. Start it in tests/fuzz.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>

#include "tests/fuzz/target.h"

int main() {  // NOLINT(bugprone-exception-escape): that is a finding, and should abort.
  for (const auto& [name, target] : dslaunch::fuzz::Targets()) {
    for (const auto& entry : std::filesystem::directory_iterator("inputs/" + name)) {
      std::cerr << entry.path() << '\n';
      std::ifstream file(entry.path(), std::ios::binary);
      target(std::string(std::istreambuf_iterator<char>(file), {}));
    }
  }
  dslaunch::fuzz::Require(!dslaunch::fuzz::Targets().empty(), "there are targets");
}
