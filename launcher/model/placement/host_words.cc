#include "launcher/model/placement/host_words.h"

#include <fmt/format.h>

#include <algorithm>

namespace dslaunch {
namespace {

constexpr std::size_t kMaxWordsPerLine = 64;

bool EndsWord(std::string_view text) {
  return text.front() == '\n' || text.front() == '=' || text.front() == '#' ||
         text.starts_with("//") || text.starts_with("/*") || SpaceAt(text) > 0;
}

}  // namespace

std::vector<std::string_view> HostWords::NextLine() {
  std::vector<std::string_view> words;
  for (SkipSpaceAndComments(); !rest_.empty(); SkipSpaceAndComments()) {
    if (rest_.front() == '\n') {
      if (!words.empty()) break;
      rest_.remove_prefix(1);
      continue;
    }
    if (words.size() == kMaxWordsPerLine) {
      source_.Fail(words.front(), fmt::format("this line has over {} words; put one host on a line",
                                              kMaxWordsPerLine));
    }
    std::size_t size = 1;
    while (rest_.front() != '=' && size < rest_.size() && !EndsWord(rest_.substr(size))) ++size;
    words.push_back(rest_.substr(0, size));
    rest_.remove_prefix(size);
  }
  return words;
}

void HostWords::SkipSpaceAndComments() {
  while (true) {
    if (const std::size_t space = SpaceAt(rest_); space > 0) {
      rest_.remove_prefix(space);
    } else if (rest_.starts_with('#') || rest_.starts_with("//")) {
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    } else if (rest_.starts_with("/*")) {
      const std::size_t close = rest_.find("*/", 2);
      if (close == std::string_view::npos) source_.Fail(rest_, "this comment is never closed");
      rest_.remove_prefix(close + 2);
    } else {
      return;
    }
  }
}

}  // namespace dslaunch
