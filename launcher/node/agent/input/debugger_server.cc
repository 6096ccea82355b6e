#include "launcher/node/agent/input/debugger_server.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

struct HookFrame {
  std::uint32_t rank;
  std::uint8_t state;
  std::uint8_t takes_ctrl_c;
};

std::string HookAnswer() {
  std::string frame(kSizePrefix, '\0');
  return frame;
}

UniqueFd ListenForHooks(const std::filesystem::path& path) {
  ::unlink(path.c_str());  // The last attempt's.
  UniqueFd socket = ListenOnUnixSocket(path.native());
  if (!socket) ThrowErrno("cannot listen at " + path.string());
  return socket;
}

}  // namespace

DebuggerServer::DebuggerServer(boost::asio::io_context& io,
                               const std::filesystem::path& socket_path, Events events)
    : io_(&io),
      events_(std::move(events)),
      acceptor_(io, ListenForHooks(socket_path),
                [this](UniqueFd socket) { Admit(std::move(socket)); }) {}

void DebuggerServer::OnKeys(const v1::DebuggerKeys& keys) {
  const auto size = sizes_.find(keys.rank());
  if (size == sizes_.end()) return;
  if (keys.columns() > 0) size->second = {.columns = keys.columns(), .rows = keys.rows()};
  Process* process = Find(keys.rank(), Phase::kAtPrompt);
  if (process == nullptr) process = Find(keys.rank(), Phase::kStepping);
  if (process == nullptr) return;
  process->pty->Resize(size->second.columns, size->second.rows);
  process->pty->Type(keys.keys(), process->takes_ctrl_c);
}

void DebuggerServer::OnRankEnded(Rank rank) {
  if (sizes_.erase(rank) == 0) return;
  processes_.remove_if([&](Process& process) {
    if (!process.pty || process.rank != rank) return false;
    process.pty->CatchUp();
    return true;
  });
  Tell(rank, v1::DebuggerNews::ENDED);
}

void DebuggerServer::HangUp() {
  has_hung_up_ = true;
  processes_.clear();
}

void DebuggerServer::Admit(UniqueFd socket) {
  if (has_hung_up_) return;
  ucred peer{};
  socklen_t size = sizeof peer;
  ::getsockopt(socket.Get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  Process& process = processes_.emplace_back();
  process.pid = peer.pid;
  process.socket.emplace(
      *io_, std::move(socket), sizeof(HookFrame),
      FrameSocket::Events{
          .on_frame = [this, &process](std::string_view body) { OnFrame(process, body); },
          .on_closed = [this, &process] { Drop(process); }});
}

void DebuggerServer::OnFrame(Process& process, std::string_view body) {
  HookFrame frame{};
  std::memcpy(&frame, body.data(), std::min(body.size(), sizeof frame));
  if (!process.pty) {
    UniqueFd master = process.socket->TakeDescriptor();
    if (!master) {
      Drop(process);
      return;
    }
    process.rank = frame.rank;
    const auto on_screen = [this, rank = frame.rank](std::string screen) {
      v1::DebuggerNews news;
      news.set_rank(rank);
      news.set_screen(std::move(screen));
      events_.on_news(std::move(news));
    };
    process.pty.emplace(*io_, std::move(master), process.pid,
                        DebuggerPty::Events{.has_room = events_.has_room, .on_screen = on_screen});
  }
  process.pty->CatchUp();
  process.takes_ctrl_c = frame.takes_ctrl_c != 0;
  if (frame.state == v1::DebuggerNews::AT_PROMPT) {
    process.phase = Phase::kAwaitingTurn;
  } else {
    process.phase = frame.state == v1::DebuggerNews::STEPPING ? Phase::kStepping : Phase::kIdle;
    process.socket->Send(HookAnswer());
  }
  PassTurn(process.rank);
}

void DebuggerServer::Drop(Process& process) {
  if (process.pty) process.pty->CatchUp();
  const Rank rank = process.rank;
  const bool was_idle = process.phase == Phase::kIdle;
  processes_.remove_if([gone = &process](const Process& one) { return &one == gone; });
  if (!was_idle) PassTurn(rank);
}

void DebuggerServer::PassTurn(Rank rank) {
  const Size size = sizes_[rank];
  if (Find(rank, Phase::kAtPrompt) != nullptr) return;
  if (Process* next = Find(rank, Phase::kAwaitingTurn)) {
    next->phase = Phase::kAtPrompt;
    next->pty->Resize(size.columns, size.rows);
    Tell(rank, v1::DebuggerNews::AT_PROMPT);
    next->socket->Send(HookAnswer());
  } else {
    const bool is_stepping = Find(rank, Phase::kStepping) != nullptr;
    Tell(rank, is_stepping ? v1::DebuggerNews::STEPPING : v1::DebuggerNews::RUNS_ON);
  }
}

void DebuggerServer::Tell(Rank rank, v1::DebuggerNews::State state) const {
  v1::DebuggerNews news;
  news.set_rank(rank);
  news.set_state(state);
  events_.on_news(std::move(news));
}

DebuggerServer::Process* DebuggerServer::Find(Rank rank, Phase phase) {
  const auto found = std::ranges::find_if(
      processes_, [&](const Process& one) { return one.rank == rank && one.phase == phase; });
  return found == processes_.end() ? nullptr : &*found;
}

}  // namespace dslaunch
