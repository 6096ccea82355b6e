#include <algorithm>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/command/dispatch.h"
#include "launcher/command/flags/command_line.h"

namespace {

/// Copies main's arguments, and blanks the values of --env in the originals. Any user of the
/// machine can read those, in this process and in each that it forks.
std::vector<std::string> TakeArguments(std::span<char*> originals) {
  std::vector<std::string> argv(originals.begin(), originals.end());
  const std::size_t own_words = dslaunch::CountOwnWords(argv);
  for (std::size_t i = 1; i < own_words; ++i) {
    constexpr std::string_view kJoined = "--env=";
    const std::string& word = argv[i];
    const bool is_joined = word.starts_with(kJoined);
    if (!is_joined && argv[i - 1] != "--env") continue;
    const std::size_t equals = word.find('=', is_joined ? kJoined.size() : 0);
    if (equals == std::string::npos) continue;
    std::fill(originals[i] + equals + 1, originals[i] + word.size(), '*');
  }
  return argv;
}

}  // namespace

// gRPC's threads may still be running, so static destructors must not.
int main(int argc, char** argv) {
  std::_Exit(dslaunch::RunCommandLine(TakeArguments({argv, argv + argc})));
}
