#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string_view>

#include "dslaunch/v1/debugger.pb.h"
#include "launcher/base/types.h"
#include "launcher/base/unix_socket.h"
#include "launcher/node/agent/input/debugger_pty.h"
#include "launcher/wire/frames/frame_socket.h"

namespace dslaunch {

/// Serves client/preload/debugger_hook.py to one attempt's ranks. A process is connected from its
/// first prompt until it runs on, and sends a frame at each change:
///
///   u32 size of the rest | u32 rank | u8 DebuggerNews::State | u8 takes Ctrl-C | 2 unused bytes
///
/// The first comes with its terminal. Each is answered by an empty frame; that to a prompt waits
/// until no other process of the rank is at one.
class DebuggerServer {
 public:
  struct Events {
    std::function<bool()> has_room;
    std::function<void(v1::DebuggerNews)> on_news;
  };

  DebuggerServer(boost::asio::io_context& io, const std::filesystem::path& socket_path,
                 Events events);

  void OnKeys(const v1::DebuggerKeys& keys);
  void OnRankEnded(Rank rank);

  /// Makes every process exit that is at a prompt, or comes to one.
  void HangUp();

 private:
  enum class Phase : std::uint8_t { kIdle, kAwaitingTurn, kAtPrompt, kStepping };

  struct Process {
    pid_t pid = 0;
    Rank rank = 0;
    Phase phase = Phase::kIdle;
    bool takes_ctrl_c = false;
    std::optional<FrameSocket> socket;
    std::optional<DebuggerPty> pty;
  };
  struct Size {
    std::uint32_t columns = 0;
    std::uint32_t rows = 0;
  };

  void Admit(UniqueFd socket);
  void OnFrame(Process& process, std::string_view body);
  void Drop(Process& process);
  void PassTurn(Rank rank);
  void Tell(Rank rank, v1::DebuggerNews::State state) const;
  [[nodiscard]] Process* Find(Rank rank, Phase phase);

  boost::asio::io_context* io_;
  Events events_;
  std::list<Process> processes_;
  /// Of the person's terminal, for each rank that has been in the debugger.
  std::map<Rank, Size> sizes_;
  bool has_hung_up_ = false;
  UnixAcceptor acceptor_;
};

}  // namespace dslaunch
