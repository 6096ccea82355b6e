#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <string>
#include <string_view>

namespace dslaunch {

/// Keeps the last lines of text that is bound for several descriptors, for `logs --tail`.
class LastLines {
 public:
  struct Line {
    int fd = 0;
    std::string text;
  };

  explicit LastLines(std::size_t count) : count_(count) {}

  void Add(int fd, std::string_view text);

  /// The last whole lines, in the order in which they ended, and then any that are unfinished.
  [[nodiscard]] std::deque<Line> Take() &&;

 private:
  std::size_t count_;
  std::deque<Line> whole_;
  std::map<int, std::string> unfinished_;
};

}  // namespace dslaunch
