#include "launcher/node/agent/output/line_buffer.h"

#include <algorithm>
#include <utility>

namespace dslaunch {

std::string LineBuffer::Add(std::string_view bytes, Clock::time_point now) {
  std::string ready;
  const std::size_t last_newline = bytes.rfind('\n');
  if (last_newline != std::string_view::npos) {
    ready = std::exchange(held_, {});
    ready += bytes.substr(0, last_newline + 1);
    bytes.remove_prefix(last_newline + 1);
    showing_ = redraws_ = false;
  }
  if (held_.empty()) first_added_ = now;
  last_added_ = now;
  held_ += bytes;
  redraws_ = redraws_ || bytes.find('\r') != std::string_view::npos;

  constexpr std::size_t kBlock = 64U << 10U;
  if (held_.size() > (showing_ ? kBlock : kMaxLine)) ready += Flush();
  return ready;
}

std::string LineBuffer::Flush() {
  showing_ = showing_ || !held_.empty();
  redraws_ = prompt_expected_ = false;
  return std::exchange(held_, {});
}

std::optional<Clock::time_point> LineBuffer::Deadline() const {
  if (held_.empty()) return std::nullopt;
  if (showing_ || redraws_ || prompt_expected_) return first_added_ + kRedrawWait;
  return std::min(last_added_ + kPromptWait, first_added_ + kLongestWait);
}

}  // namespace dslaunch
