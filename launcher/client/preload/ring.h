#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace dslaunch {

/// Names a rank's ring, as OFFSET:FILE. Empty if it has none.
inline constexpr const char* kRingVariable = "DSLAUNCH_STDOUT_RING";

/// Memory that a rank shares with its agent, by which a flood of lines bypasses the stdout pipe. A
/// line that is in it costs no system call, and yet outlives the process that printed it.
///
/// A writer adds to it only after it has seen the pipe empty. So whatever the reader finds in the
/// ring is older than what the pipe held a moment before. All zeros is its first state.
struct Ring {
  enum class State : std::uint8_t {
    kClosed,  ///< The agent watches only the pipe.
    kOpen,
    kBeingWritten,  ///< For good, if the writer is killed. All then use the pipe.
  };
  static constexpr std::uint32_t kSize = 256U << 10U;

  [[nodiscard]] bool Change(State from, State to) {
    return state.compare_exchange_strong(from, to, std::memory_order_acq_rel);
  }

  std::atomic<State> state;
  std::atomic<bool> is_wanted;  ///< Asks the agent to open it when it next reads the pipe.
  /// Both count bytes, and wrap round. A writer that lacks room waits on `read`, as a futex.
  std::atomic<std::uint32_t> written;
  std::atomic<std::uint32_t> read;
  alignas(4096) std::array<char, kSize> bytes;
};

}  // namespace dslaunch
