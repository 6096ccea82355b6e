#pragma once

#include <sys/types.h>

#include <functional>
#include <string_view>
#include <vector>

#include "dslaunch/v1/council.pb.h"
#include "launcher/wire/frames/frame_socket.h"

namespace dslaunch {

/// A run of `dslaunch deputy`: this very program, even if its file has been replaced. It outlives
/// this object, and sees that as the end of its stdin.
class DeputyProcess {
 public:
  /// Neither may destroy it.
  struct Events {
    std::function<void(std::string_view)> on_answer;
    std::function<void()> on_exit;
  };

  /// It gets copies of `descriptors`. Throws std::system_error.
  DeputyProcess(boost::asio::io_context& io, const internal::DeputyOrders& orders,
                const std::vector<int>& descriptors, Events events);

  /// 0 once it is gone.
  [[nodiscard]] pid_t Pid() const { return pid_; }
  /// No event follows.
  void Kill();

 private:
  [[nodiscard]] UniqueFd Start();

  pid_t pid_ = 0;
  FrameSocket socket_;
};

}  // namespace dslaunch
