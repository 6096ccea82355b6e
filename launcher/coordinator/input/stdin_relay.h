#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"
#include "launcher/coordinator/input/debug_sessions.h"
#include "launcher/coordinator/output/console.h"

namespace dslaunch {

/// Carries our stdin to the ranks, and takes from it only what they read.
class StdinRelay {
 public:
  using Send = std::function<void(NodeId, v1::Input)>;

  StdinRelay() = default;
  StdinRelay(const StdinRelay&) = delete;
  StdinRelay& operator=(const StdinRelay&) = delete;
  virtual ~StdinRelay() = default;

  /// Whether the ranks should get terminals to read, and not a pipe.
  [[nodiscard]] virtual bool IsKeyboard() const = 0;

  /// The rank that --stdin names, or rank 0, has started. Input travels on another lane than the
  /// order to start, so none is sent before.
  virtual void Connect(NodeId node, Rank rank) = 0;
  /// The attempt's ranks get no more.
  virtual void Disconnect() = 0;

  virtual void OnAsking(NodeId node, const v1::Asking& asking) = 0;
  virtual void OnTaken(std::size_t /*bytes*/) {}
  virtual void OnSuspended(bool /*suspended*/) {}
};

/// For a file or a pipe, which one rank reads. After a restart it goes on from where it was.
[[nodiscard]] std::unique_ptr<StdinRelay> MakeStreamRelay(boost::asio::io_context& io,
                                                          StdinRelay::Send send);

/// For a successor, which lacks the stdin that the job began with. An end of input would be a lie.
[[nodiscard]] std::unique_ptr<StdinRelay> MakeLostRelay(std::function<void()> on_needed);

/// For a terminal, which answers whichever rank asks or is in the debugger. With `is_one_ranks`,
/// what is typed is the connected rank's even before it asks.
[[nodiscard]] std::unique_ptr<StdinRelay> MakeKeyboardRelay(boost::asio::io_context& io,
                                                            Console& console,
                                                            DebugSessions& sessions,
                                                            bool is_one_ranks,
                                                            StdinRelay::Send send);

}  // namespace dslaunch
