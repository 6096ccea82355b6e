#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/coordinator/output/bar_tracker.h"
#include "launcher/coordinator/output/deduplicator.h"
#include "launcher/coordinator/output/printer.h"
#include "launcher/coordinator/output/roster.h"
#include "launcher/model/description/output_options.h"

namespace dslaunch {

/// The part of a terminal that progress bars may take.
struct BarArea {
  std::size_t rows = 1;
  std::size_t columns = 80;
};

/// What stdout or stderr leads to.
struct Destination {
  /// Set only for a terminal that obeys control sequences.
  std::function<BarArea()> bar_area;
  bool colour = false;
  bool github_actions = false;
};

/// All of the console's formatting and none of its I/O: ranks' bytes pass through a BarTracker,
/// perhaps the Deduplicator, and a Printer. The caller supplies the time and takes the result.
class Renderer {
 public:
  /// `destinations` are stdout's and stderr's, or one for both.
  Renderer(OutputOptions options, std::vector<Destination> destinations);
  Renderer(const Renderer&) = delete;
  Renderer& operator=(const Renderer&) = delete;

  void BeginAttempt(Roster roster);
  void Write(RankStream source, std::string_view bytes, WallTime time, Clock::time_point now);
  void Say(LogLevel level, std::string_view text, WallTime time);
  void Insert(Stream stream, std::string_view lines);
  void OnLineEchoed();

  /// Leaves terminals at the start of a line with no bar below, and draws none until ShowBars.
  void HideBars();
  void ShowBars() { hides_bars_ = false; }

  [[nodiscard]] bool Shows(RankStream source) const;

  /// When to call Advance, if anything is being held back.
  [[nodiscard]] std::optional<Clock::time_point> Deadline() const;
  void Advance(Clock::time_point now);

  /// Lets go of everything held back: this attempt's ranks will print no more.
  void Finish();

  /// The bytes that are ready for a destination.
  [[nodiscard]] std::string Take(std::size_t destination);

  /// How many columns come before the ranks' own text, at most.
  [[nodiscard]] std::size_t PrefixWidth() const;

 private:
  struct Outlet {
    std::function<BarArea()> bar_area;
    std::unique_ptr<Printer> printer;
    BarTracker bars;
  };

  Outlet& OutletOf(Stream stream) {
    return stream == Stream::kStdout ? outlets_.front() : outlets_.back();
  }
  void PassOn(RankStream source, std::string_view bytes, WallTime time);

  OutputOptions options_;
  Roster roster_;
  std::vector<Outlet> outlets_;
  std::optional<Deduplicator> deduplicator_;
  Clock::time_point now_;
  bool hides_bars_ = false;
};

}  // namespace dslaunch
