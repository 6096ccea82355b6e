#include "launcher/wire/tunnel/words.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "launcher/base/fd.h"
#include "launcher/base/text.h"

namespace dslaunch {

void Say(std::string_view word, std::string_view text) {
  std::string line = fmt::format("{} {} {}", kTunnelMarker, word, text);
  std::ranges::replace(line, '\n', ' ');
  // If nobody is listening, the end of stdin will say so.
  static_cast<void>(WriteAll(STDOUT_FILENO, line + "\n"));
}

std::optional<WordReader::Line> WordReader::Next() {
  const std::size_t marker = held_.find(kTunnelMarker);
  if (marker == std::string::npos) {
    held_.erase(0, held_.size() - std::min(held_.size(), kTunnelMarker.size()));
    return std::nullopt;
  }
  held_.erase(0, marker);
  const std::size_t end = held_.find('\n');
  if (end == std::string::npos) {
    if (held_.size() > kMaxLineBytes) held_.clear();
    return std::nullopt;
  }
  const std::string_view fields =
      Trim(std::string_view(held_).substr(0, end).substr(kTunnelMarker.size()));
  const std::size_t space = std::min(fields.find(' '), fields.size());
  Line line{.word = std::string(fields.substr(0, space)),
            .text = std::string(Trim(fields.substr(space)))};
  held_.erase(0, end + 1);
  return line;
}

std::string WordReader::TakeRest() { return std::exchange(held_, {}); }

}  // namespace dslaunch
