#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "dslaunch/v1/keeper.pb.h"
#include "launcher/base/timer.h"
#include "launcher/base/types.h"
#include "launcher/node/keeper/keeper.h"
#include "launcher/node/keeper/stop_sequence.h"
#include "launcher/wire/frames/frame_socket.h"

namespace dslaunch {

/// The agent's side of its keeper. A stop ends even if someone has stopped the keeper, which is
/// then woken, or if a debugger or a frozen cgroup holds it: then this stops the ranks, and kills
/// it.
class KeeperClient {
 public:
  struct Events {
    std::function<void(const internal::FromKeeper&)> on_news;
    /// A stop has found the keeper out of action. `how` reads like "had been stopped".
    std::function<void(const std::string& how)> on_stalled;
    /// The keeper and all ranks are gone. `how` reads like "was killed by SIGKILL".
    std::function<void(const std::string& how)> on_gone;
  };

  KeeperClient(boost::asio::io_context& io, KeeperProcess process, Events events);

  void Spawn(internal::SpawnRanks ranks);
  void ReplaceStandbys(internal::SpawnRanks standbys);
  void Stop(int signal);
  void PassSignal(int signal);
  void Suspend(bool suspended);
  void SetLease(std::optional<Clock::time_point> end);

  /// The keeper kills what is left and exits.
  void Dismiss();

  /// One that came with the current news.
  [[nodiscard]] UniqueFd TakeDescriptor() { return socket_.TakeDescriptor(); }

  [[nodiscard]] bool IsGone() const { return pid_ == 0; }
  [[nodiscard]] const std::filesystem::path& RuntimeFolder() const { return runtime_folder_; }

 private:
  void Send(const internal::ToKeeper& order);
  void OnNews(std::string_view body);
  void AwaitAnswer(int stop_signal);
  void StandIn();
  void CleanUp(const std::optional<std::string>& how);

  boost::asio::io_context* io_;
  pid_t pid_;
  std::filesystem::path runtime_folder_;
  Events events_;
  FrameSocket socket_;
  std::set<pid_t> ranks_;
  int unanswered_ = 0;  ///< Orders to stop. A dismissal is never answered.
  int stop_signal_ = 0;
  Timer patience_;
  std::optional<StopSequence> stand_in_;
};

}  // namespace dslaunch
