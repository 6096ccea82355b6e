#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

#include "launcher/wire/council/deputy_process.h"

namespace dslaunch {

/// Starts this node's deputy, which lives on without the agent for as long as the council needs it.
class DeputyHost {
 public:
  explicit DeputyHost(boost::asio::io_context& io) : io_(&io) {}

  /// Answers once, with no port if the node cannot have one. Returns its pid, or 0.
  pid_t Appoint(const v1::Appointment& appointment, std::function<void(v1::Councillor)> answer);

 private:
  void Answer(v1::Councillor councillor);

  boost::asio::io_context* io_;
  std::optional<DeputyProcess> process_;
  std::function<void(v1::Councillor)> answer_;
};

}  // namespace dslaunch
