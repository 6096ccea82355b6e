#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "launcher/coordinator/output/bar_tracker.h"
#include "launcher/coordinator/output/rank_stream.h"
#include "launcher/model/description/output_options.h"

namespace dslaunch {

/// Turns what ranks and the launcher say into the bytes for one destination.
class Printer {
 public:
  Printer() = default;
  Printer(const Printer&) = delete;
  Printer& operator=(const Printer&) = delete;
  virtual ~Printer() = default;

  /// Any number of lines, of which the first may have begun earlier and the last be unfinished.
  virtual void Print(const Origin& origin, std::string_view bytes) = 0;

  /// The launcher's own words, without a final newline.
  virtual void Say(LogLevel level, std::string_view text, WallTime time) = 0;

  /// Whole lines, exactly as given.
  virtual void Insert(std::string_view lines) { out_ += lines; }

  /// Keeps `rows` below all other text. `changed` is false if they are as they last were.
  virtual void ShowBars(std::span<const BarRow> /*rows*/, bool /*changed*/,
                        std::size_t /*columns*/) {}

  /// A person has ended a line on the terminal, which echoed it.
  virtual void OnLineEchoed() {}

  /// The ranks of this attempt will print no more.
  virtual void Finish() = 0;

  [[nodiscard]] std::string Take() { return std::exchange(out_, {}); }

 protected:
  std::string out_;
};

}  // namespace dslaunch
