#pragma once

#include <cstdint>
#include <optional>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/diagnosis/traceback.h"

namespace dslaunch {

/// How long ranks that have lost a peer are left alone, for the culprit to finish speaking.
inline constexpr Duration kCulpritWait = std::chrono::seconds(5);

/// How well a failure explains the end of an attempt. Of two, the greater is the cause, and of
/// equals the first. When one rank fails its peers often print and exit before it does, and clocks
/// differ between nodes, so neither order finds the culprit; what they say does.
enum class Blame : std::uint8_t {
  kLostPeer,      ///< Gloo, NCCL or a store says that another rank went away.
  kWaitedInVain,  ///< A collective or the store timed out, or brought what does not fit.
  kUnclear,       ///< A hang, a resize, or some other broken connection.
  kOwn,
};

/// The exception that the rank ended with, if it shows one.
[[nodiscard]] std::optional<Traceback> ExceptionOf(const v1::RankEnded& end);

[[nodiscard]] Blame BlameOf(const v1::RankEnded& end);

/// Whether the fault lies with another rank, or with none.
[[nodiscard]] constexpr bool IsVictim(Blame blame) { return blame < Blame::kUnclear; }

/// For a rank that we stopped after a failure with the blame `rival`: whether it had raised an
/// exception of its own, and was only slow to exit.
[[nodiscard]] bool WasAlreadyFailing(const v1::RankEnded& end, Blame rival);

}  // namespace dslaunch
