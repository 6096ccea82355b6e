#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "dslaunch/v1/keeper.pb.h"
#include "launcher/agent/frame_socket.h"
#include "launcher/agent/keeper.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// The agent's side of its keeper.
class KeeperClient {
 public:
  struct Events {
    std::function<void(const internal::FromKeeper&)> on_news;
    /// The keeper and all ranks are gone. `how` reads like "was killed by SIGKILL".
    std::function<void(const std::string& how)> on_gone;
  };

  KeeperClient(boost::asio::io_context& io, KeeperProcess process, Events events);

  void Spawn(internal::SpawnRanks ranks);
  void Stop(int signal);
  void PassSignal(int signal);
  void Suspend(bool suspended);
  void SetLease(std::optional<Clock::time_point> end);

  /// The keeper kills what is left and exits.
  void Dismiss() { socket_.CloseForWriting(); }

  /// One that came with the current news.
  [[nodiscard]] UniqueFd TakeDescriptor() { return socket_.TakeDescriptor(); }

  [[nodiscard]] bool IsGone() const { return pid_ == 0; }
  [[nodiscard]] const std::filesystem::path& RuntimeFolder() const { return runtime_folder_; }

 private:
  void Send(const internal::ToKeeper& order);
  void CleanUp();

  pid_t pid_;
  std::filesystem::path runtime_folder_;
  Events events_;
  FrameSocket socket_;
};

}  // namespace dslaunch
