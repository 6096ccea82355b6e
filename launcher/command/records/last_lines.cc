#include "launcher/command/records/last_lines.h"

#include <utility>

namespace dslaunch {

void LastLines::Add(int fd, std::string_view text) {
  std::string& line = unfinished_[fd];
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;) {
    line += text.substr(0, end + 1);
    text.remove_prefix(end + 1);
    whole_.push_back({.fd = fd, .text = std::exchange(line, {})});
    if (whole_.size() > count_) whole_.pop_front();
  }
  line += text;
}

std::deque<LastLines::Line> LastLines::Take() && {
  for (auto& [fd, text] : unfinished_) {
    if (!text.empty()) whole_.push_back({.fd = fd, .text = std::move(text)});
  }
  return std::move(whole_);
}

}  // namespace dslaunch
