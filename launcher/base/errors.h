#pragma once

#include <stdexcept>
#include <string>

namespace dslaunch {

/// The exit statuses that are the launcher's own. Any other is a rank's.
namespace exit_status {
inline constexpr int kUsage = 2;
inline constexpr int kTimeout = 124;
inline constexpr int kLauncher = 125;
inline constexpr int kNotExecutable = 126;
inline constexpr int kNotFound = 127;

constexpr int ForSignal(int signal) { return 128 + signal; }
}  // namespace exit_status

/// A mistake in the user's flags or files (exit 2). The text says where, what was seen and what
/// to do, without the "dslaunch: " prefix. Any other exception is a launcher failure (exit 125).
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws std::system_error for the current errno; `what` reads like "cannot open x".
[[noreturn]] void ThrowErrno(const std::string& what);

/// strerror, safe on any thread.
[[nodiscard]] std::string ErrnoText(int error);

}  // namespace dslaunch
