#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/base/types.h"

namespace dslaunch {

/// Holds the unfinished end of a stream back, so that a line written in fragments travels whole.
/// This happens on the node, because further along a delay could be the network's or a reader's.
class LineBuffer {
 public:
  static constexpr std::size_t kMaxLine = 1U << 20U;
  /// A line that stops growing for this long is probably a prompt.
  static constexpr Duration kPromptWait{500};
  /// A line that keeps growing, such as a row of dots, is shown after this long.
  static constexpr Duration kLongestWait{3000};
  /// For a progress bar, or the rest of a line that is already showing.
  static constexpr Duration kRedrawWait{50};

  /// Returns what can be shown now, which may be nothing.
  [[nodiscard]] std::string Add(std::string_view bytes, Clock::time_point now);

  /// Gives up waiting for the line's end.
  [[nodiscard]] std::string Flush();

  /// When to Flush, if anything is held.
  [[nodiscard]] std::optional<Clock::time_point> Deadline() const;

  /// Starts the waits afresh, after a time in which the stream was not being read.
  void Resume(Clock::time_point now) { first_added_ = last_added_ = now; }

  /// The rank waits for input or has been given some, so the next unfinished one is shown without
  /// the usual wait.
  void ExpectPrompt() { prompt_expected_ = true; }

 private:
  std::string held_;
  Clock::time_point first_added_;
  Clock::time_point last_added_;
  bool showing_ = false;  ///< The current line's start has been let go.
  bool redraws_ = false;  ///< The held text has a carriage return.
  bool prompt_expected_ = false;
};

}  // namespace dslaunch
