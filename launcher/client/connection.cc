#include "launcher/client/connection.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace dslaunch::client {
namespace {

[[noreturn]] void ThrowDisconnected(const std::string& what, int error) {
  throw CallError(DSLAUNCH_DISCONNECTED, what + ": " + std::generic_category().message(error));
}

std::string ReadExactly(int socket, std::size_t size) {
  std::string bytes(size, '\0');
  for (std::size_t have = 0; have < size;) {
    const ssize_t got = ::recv(socket, &bytes[have], size - have, 0);
    if (got > 0) {
      have += static_cast<std::size_t>(got);
    } else if (got == 0 || errno != EINTR) {
      ThrowDisconnected("lost the dslaunch agent", got == 0 ? ECONNRESET : errno);
    }
  }
  return bytes;
}

void ThrowIfFailed(const rank_frame::Frame& reply) {
  if (reply.code == DSLAUNCH_OK) return;
  throw CallError(static_cast<dslaunch_status>(reply.code),
                  reply.fields.empty() ? "the dslaunch agent refused the call" : reply.fields[0]);
}

}  // namespace

AgentConnection::AgentConnection(const Identity& identity) : owner_(::getpid()) {
  try {
    Open(identity);
  } catch (...) {
    if (socket_ >= 0) ::close(socket_);
    throw;
  }
}

AgentConnection::~AgentConnection() { ::close(socket_); }

void AgentConnection::Open(const Identity& identity) {
  const std::string cannot = "cannot reach the dslaunch agent at " + identity.socket_path;
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (identity.socket_path.size() >= sizeof address.sun_path) {
    ThrowDisconnected(cannot, ENAMETOOLONG);
  }
  identity.socket_path.copy(static_cast<char*>(address.sun_path), sizeof address.sun_path);
  socket_ = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (socket_ < 0) ThrowDisconnected(cannot, errno);
  while (::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    if (errno != EINTR) ThrowDisconnected(cannot, errno);
  }

  Send({.code = static_cast<std::uint8_t>(rank_frame::Operation::kHello),
        .number = identity.rank,
        .fields = {std::to_string(identity.attempt)}});
  greeting_ = Receive();
  ThrowIfFailed(greeting_);
  if (greeting_.fields.size() < rank_frame::kHelloFieldCount) ThrowDisconnected(cannot, EPROTO);
}

void AgentConnection::Send(const rank_frame::Frame& request) const {
  const std::string bytes = rank_frame::Encode(request);
  if (bytes.size() > rank_frame::kMaxFrameSize) {
    throw CallError(DSLAUNCH_INVALID_ARGUMENT, "the call carries " + std::to_string(bytes.size()) +
                                                   " bytes; the limit is " +
                                                   std::to_string(rank_frame::kMaxFrameSize));
  }
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t sent = ::send(socket_, &bytes[done], bytes.size() - done, MSG_NOSIGNAL);
    if (sent >= 0) {
      done += static_cast<std::size_t>(sent);
    } else if (errno != EINTR) {
      ThrowDisconnected("lost the dslaunch agent", errno);
    }
  }
}

rank_frame::Frame AgentConnection::Receive() const {
  const std::size_t size = BodySize(ReadExactly(socket_, kSizePrefix));
  auto reply = size > rank_frame::kMaxFrameSize ? std::nullopt
                                                : rank_frame::Decode(ReadExactly(socket_, size));
  if (!reply) ThrowDisconnected("cannot read the dslaunch agent's reply", EPROTO);
  return *std::move(reply);
}

bool AgentConnection::BelongsToThisProcess() const { return owner_ == ::getpid(); }

ConnectionPool::ConnectionPool(Identity identity) : identity_(std::move(identity)) {
  greeting_ = idle_.emplace_back(std::make_unique<AgentConnection>(identity_))->Greeting();
}

rank_frame::Frame ConnectionPool::Call(const rank_frame::Frame& request) {
  std::unique_ptr<AgentConnection> connection = Borrow();
  connection->Send(request);
  rank_frame::Frame reply = connection->Receive();
  {
    const std::scoped_lock lock(idle_mutex_);
    idle_.push_back(std::move(connection));
  }
  ThrowIfFailed(reply);
  return reply;
}

void ConnectionPool::Post(const rank_frame::Frame& request) {
  const std::scoped_lock lock(posting_mutex_);
  if (!posting_ || !posting_->BelongsToThisProcess()) posting_ = Borrow();
  posting_->Send(request);
}

std::unique_ptr<AgentConnection> ConnectionPool::Borrow() {
  {
    const std::scoped_lock lock(idle_mutex_);
    while (!idle_.empty()) {
      std::unique_ptr<AgentConnection> connection = std::move(idle_.back());
      idle_.pop_back();
      if (connection->BelongsToThisProcess()) return connection;
    }
  }
  return std::make_unique<AgentConnection>(identity_);
}

}  // namespace dslaunch::client
