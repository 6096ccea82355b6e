#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "dslaunch/v1/setup.pb.h"
#include "launcher/base/timer.h"
#include "launcher/base/types.h"
#include "launcher/base/watched_fd.h"

namespace dslaunch {

/// One run of --health-check. All that it has started is killed when it ends, when its time is up,
/// or when this is destroyed.
class HealthCommand {
 public:
  /// `done` gets the reason for a failure, or nothing. Throws std::system_error.
  HealthCommand(boost::asio::io_context& io, const v1::NodeSetup& setup,
                const Environment& environment, std::function<void(const std::string&)> done);
  HealthCommand(const HealthCommand&) = delete;
  HealthCommand& operator=(const HealthCommand&) = delete;
  ~HealthCommand();

 private:
  /// Returns how many bytes it has read, or nothing at the end of the output.
  std::optional<std::size_t> ReadOutput();
  void AwaitOutput();
  void AwaitStatus();
  /// `how` reads like "exited with code 3", and is empty for success.
  void Finish(const std::string& how);
  void KillAll();

  std::function<void(const std::string&)> done_;
  pid_t shell_ = 0;
  std::unique_ptr<WatchedFd> status_;
  std::unique_ptr<WatchedFd> output_;
  std::string tail_;
  Timer deadline_;
};

}  // namespace dslaunch
