#pragma once

#include <filesystem>
#include <functional>
#include <list>

#include "dslaunch/v1/chronicle.pb.h"
#include "launcher/command/hooks/hook_queue.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// --on-event and --webhook. Each has a queue of its own, so a slow one holds no other up.
class Hooks {
 public:
  /// Commands run in `directory`.
  Hooks(boost::asio::io_context& io, HookOptions options, std::filesystem::path directory);

  void Tell(const v1::Happening& happening, const v1::Report& report);

  /// Whether any hook has been given an event.
  [[nodiscard]] bool HasSpoken() const { return has_spoken_; }
  /// It may call back at once.
  void WhenIdle(std::function<void()> done);
  /// Kills those that run, with a warning, and is then idle.
  void Abandon();

 private:
  void OnQueueIdle();

  HookOptions options_;
  std::filesystem::path directory_;
  std::list<HookQueue> queues_;  ///< The commands', then the webhooks'.
  std::function<void()> on_idle_;
  bool has_spoken_ = false;
};

/// For a job that has failed before it could begin. Waits for the hooks.
void TellHooksOfEarlyFailure(const HookOptions& options, const v1::Report& report);

}  // namespace dslaunch
