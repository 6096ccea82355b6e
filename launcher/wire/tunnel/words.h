#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// Before a tunnel carries the agent's bytes, the node speaks in lines: "MARKER word [text]".
// Whatever else a login script prints is skipped.

namespace dslaunch {

inline constexpr std::string_view kTunnelMarker = "dslaunch-tunnel-1:";

namespace word {
// From the script that ssh runs.
inline constexpr std::string_view kLogin = "login";
inline constexpr std::string_view kBuild = "build";  ///< Asks for the archive's hash and size.
inline constexpr std::string_view kCopy = "copy";    ///< Asks for the archive.
inline constexpr std::string_view kAgent = "agent";  ///< Asks for the ticket.
// From `dslaunch agent`.
inline constexpr std::string_view kNeed = "need";      ///< Asks for staged files.
inline constexpr std::string_view kReady = "ready";    ///< The agent's bytes follow.
inline constexpr std::string_view kFailed = "failed";  ///< For good; the text says why.
}  // namespace word

/// What `dslaunch agent` exits with when the agent is gone. A broken ssh gives 255.
inline constexpr int kAgentGoneStatus = 86;

/// Writes one line to stdout.
void Say(std::string_view word, std::string_view text = "");

/// Finds the node's lines in a stream, holding at most kMaxLineBytes of anything else.
class WordReader {
 public:
  static constexpr std::size_t kMaxLineBytes = 1 << 20;

  struct Line {
    std::string word;
    std::string text;
  };

  void Feed(std::string_view bytes) { held_ += bytes; }
  [[nodiscard]] std::optional<Line> Next();

  /// What follows the last line that Next gave.
  [[nodiscard]] std::string TakeRest();

 private:
  std::string held_;
};

}  // namespace dslaunch
