#pragma once

#include <chrono>
#include <csignal>
#include <cstdint>
#include <optional>

#include "launcher/base/types.h"

namespace dslaunch {

/// Schedulers and init systems signal every process of a job, in no fixed order and often twice.
/// Signals this close together are one request.
inline constexpr Duration kSameRequest = std::chrono::seconds(1);

/// Tells a stop signal that asks us not to wait from an echo of the first one.
class StopSignals {
 public:
  enum class Meaning : std::uint8_t { kFirst, kEcho, kImpatient };

  [[nodiscard]] Meaning Add(int signal, Clock::time_point now) {
    if (!first_at_) {
      first_at_ = now;
      return Meaning::kFirst;
    }
    // A person can press Ctrl-C twice quickly, but not as quickly as `timeout` signals a process
    // and then its group.
    const Duration longest_echo =
        signal == SIGINT || signal == SIGQUIT ? Duration(20) : kSameRequest;
    return now - *first_at_ < longest_echo ? Meaning::kEcho : Meaning::kImpatient;
  }

 private:
  std::optional<Clock::time_point> first_at_;
};

}  // namespace dslaunch
