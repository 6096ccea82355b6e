#include "launcher/command/own_arguments.h"

#include <algorithm>

#include "launcher/command/flags/command_line.h"

namespace dslaunch {

std::vector<std::string> TakeArguments(std::span<char*> originals) {
  std::vector<std::string> argv(originals.begin(), originals.end());
  const std::size_t own_words = CountOwnWords(argv);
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

}  // namespace dslaunch
