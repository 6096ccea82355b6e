#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launcher/base/fd.h"

namespace dslaunch {

/// A pseudo-terminal for a rank's stdin: `read` is the rank's end. It neither echoes nor edits,
/// which the person's own terminal does, but it keeps the modes that the rank sets.
[[nodiscard]] std::optional<Pipe> OpenKeyboard();

/// Our end of such a terminal. Closing it ends the rank's input for good.
class Keyboard {
 public:
  struct State {
    bool is_being_read = false;  ///< Someone is blocked in a read, as opposed to a poll.
    bool hides = false;
    bool by_key = false;
  };

  explicit Keyboard(UniqueFd master);

  /// Empty for Ctrl-D.
  void Type(std::string_view bytes);

  /// Also passes on the next typed line, if the one before has been read.
  [[nodiscard]] State Look();

  [[nodiscard]] int RanksEnd() const { return slave_.Get(); }

 private:
  UniqueFd master_;
  UniqueFd slave_;
  std::string typed_;
};

}  // namespace dslaunch
