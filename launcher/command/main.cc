#include <algorithm>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "launcher/command/dispatch.h"
#include "launcher/command/flags/command_line.h"

namespace {

/// Copies main's arguments, and blanks the values of --env and of hooks in the originals. Any user
/// of the machine can read those, in this process and in each that it forks.
std::vector<std::string> TakeArguments(std::span<char*> originals) {
  std::vector<std::string> argv(originals.begin(), originals.end());
  const std::size_t own_words = dslaunch::CountOwnWords(argv);
  for (std::size_t i = 1; i < own_words; ++i) {
    const std::string& word = argv[i];
    // Where the secret begins.
    std::size_t from = word.size();
    if (argv[i - 1] == "--webhook" || argv[i - 1] == "--on-event") from = 0;
    if (word.starts_with("--webhook=") || word.starts_with("--on-event="))
      from = word.find('=') + 1;
    if (word.starts_with("--env=") || argv[i - 1] == "--env") {
      const std::size_t name = word.starts_with("--env=") ? word.find('=') + 1 : 0;
      from = std::min(word.find('=', name), word.size() - 1) + 1;
    }
    if (from < word.size()) std::fill(originals[i] + from, originals[i] + word.size(), '*');
  }
  return argv;
}

}  // namespace

// gRPC's threads may still be running, so static destructors must not.
int main(int argc, char** argv) {
  std::_Exit(dslaunch::RunCommandLine(TakeArguments({argv, argv + argc})));
}
