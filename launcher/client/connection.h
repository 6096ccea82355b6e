#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "dslaunch/dslaunch.h"
#include "launcher/wire/frames/rank_frame.h"

namespace dslaunch::client {

/// Becomes a status and dslaunch_last_error at the C boundary.
class CallError : public std::runtime_error {
 public:
  CallError(dslaunch_status status, const std::string& text)
      : std::runtime_error(text), status_(status) {}

  [[nodiscard]] dslaunch_status Status() const { return status_; }

 private:
  dslaunch_status status_;
};

struct Identity {
  std::string socket_path;
  std::int32_t rank = 0;
  std::int32_t attempt = 0;
};

/// One greeted, blocking connection to the agent. Everything throws CallError.
///
/// It keeps no deadline of its own: the coordinator times waits out, as only it can say who is
/// missing, and the agent ends this process if the coordinator falls silent.
class AgentConnection {
 public:
  explicit AgentConnection(const Identity& identity);
  AgentConnection(const AgentConnection&) = delete;
  AgentConnection& operator=(const AgentConnection&) = delete;
  ~AgentConnection();

  void Send(const rank_frame::Frame& request) const;
  [[nodiscard]] rank_frame::Frame Receive() const;

  [[nodiscard]] const rank_frame::Frame& Greeting() const { return greeting_; }

  /// After a fork, the parent still uses the socket.
  [[nodiscard]] bool BelongsToThisProcess() const;

 private:
  void Open(const Identity& identity);

  int socket_ = -1;
  pid_t owner_;
  rank_frame::Frame greeting_;
};

/// Lends each call a connection of its own, so that one thread's wait holds up no other.
class ConnectionPool {
 public:
  explicit ConnectionPool(Identity identity);

  [[nodiscard]] const rank_frame::Frame& Greeting() const { return greeting_; }

  /// Returns a successful reply.
  rank_frame::Frame Call(const rank_frame::Frame& request);

  /// Sends requests that have no reply, in order.
  void Post(const rank_frame::Frame& request);

 private:
  std::unique_ptr<AgentConnection> Borrow();

  Identity identity_;
  rank_frame::Frame greeting_;
  std::mutex idle_mutex_;
  std::vector<std::unique_ptr<AgentConnection>> idle_;
  std::mutex posting_mutex_;
  std::unique_ptr<AgentConnection> posting_;
};

}  // namespace dslaunch::client
