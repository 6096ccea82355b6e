#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "launcher/base/types.h"
#include "launcher/model/progress/reading.h"

namespace dslaunch {

/// Cuts ranks' output into lines and drawings of bars, at a bounded cost. Of a stream that floods
/// it takes a share each quarter of a second, and the latest lines.
class LineSampler {
 public:
  static constexpr std::size_t kLongestLine = 4096;

  struct Line {
    Rank rank = 0;
    Stream stream = Stream::kStdout;
    std::string_view text;
    bool is_ended = false;  ///< By a newline. Otherwise it may come again, with more.
    Moment moment;
  };

  LineSampler(std::size_t rank_count, std::function<void(const Line&)> on_line);

  void Add(Rank rank, Stream stream, std::string_view bytes, Moment moment);

  /// Whether the latest lines of a flood wait for CatchUp.
  [[nodiscard]] bool IsBehind() const { return !behind_.empty(); }
  void CatchUp();

 private:
  using Key = std::pair<Rank, Stream>;

  struct Source {
    double share_ends_at = 0;
    std::size_t share_left = 0;
    std::string unfinished;
    std::string latest;    ///< What came after the share was used up.
    bool has_gap = false;  ///< So `latest` may start within a line.
    Moment latest_at;
  };

  void Cut(Key key, Source& source, std::string_view bytes, Moment moment);
  void CutLatest(Key key, Source& source);

  std::size_t share_;
  std::function<void(const Line&)> on_line_;
  std::map<Key, Source> sources_;
  std::set<Key> behind_;
};

}  // namespace dslaunch
