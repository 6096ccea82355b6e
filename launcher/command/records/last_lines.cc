#include "launcher/command/records/last_lines.h"

#include <utility>

#include "launcher/base/text.h"

namespace dslaunch {

void LastLines::Add(int fd, std::string_view text) {
  std::string& line = unfinished_[fd];
  while (!text.empty()) {
    line += TakeLine(text);
    if (!line.ends_with('\n')) return;
    whole_.push_back({.fd = fd, .text = std::exchange(line, {})});
    if (whole_.size() > count_) whole_.pop_front();
  }
}

std::deque<LastLines::Line> LastLines::Take() && {
  for (auto& [fd, text] : unfinished_) {
    if (!text.empty()) whole_.push_back({.fd = fd, .text = std::move(text)});
  }
  return std::move(whole_);
}

}  // namespace dslaunch
