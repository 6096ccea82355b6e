#include "launcher/wire/council/calls.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "launcher/wire/tls/interfaces.h"

namespace dslaunch {
namespace {

// TCP's own retries grow far apart, so a fresh try finds a healed network sooner.
constexpr Duration kDialTimeout = std::chrono::seconds(3);
// The councillor's machine may have died meanwhile.
constexpr Duration kLongestWait = std::chrono::seconds(10);

std::string CouncillorSocket(std::string_view job_id) {
  return '\0' + fmt::format("dslaunch/{}/{}/council", ::geteuid(), job_id);
}

UniqueFd Copy(const WatchedFd& socket) {
  return UniqueFd(::fcntl(socket.Get(), F_DUPFD_CLOEXEC, 0));
}

bool SendByte(int socket, char byte) { return ::send(socket, &byte, 1, MSG_NOSIGNAL) == 1; }

}  // namespace

UniqueFd ListenAsCouncillor(std::string_view job_id) {
  return ListenOnUnixSocket(CouncillorSocket(job_id));
}

bool HasCouncillorHere(std::string_view job_id) {
  const UniqueFd socket = ConnectUnixSocket(CouncillorSocket(job_id), SOCK_NONBLOCK);
  return socket ? PeerIsOurUser(socket.Get()) : errno == EAGAIN;
}

void SendCouncillorAway(std::string_view job_id) {
  constexpr int kPatienceMs = 1000;
  const UniqueFd socket = ConnectUnixSocket(CouncillorSocket(job_id), SOCK_NONBLOCK);
  if (!socket || !SendByte(socket.Get(), static_cast<char>(Errand::kLeave))) return;
  pollfd answer{.fd = socket.Get(), .events = POLLIN};
  ::poll(&answer, 1, kPatienceMs);
}

Porter::Porter(boost::asio::io_context& io, UniqueFd local_listener)
    : io_(&io), local_(io, std::move(local_listener), std::bind_front(&Porter::Take, this)) {}

std::uint16_t Porter::ListenOnNetwork(SharedCredential credential, std::uint16_t port) {
  constexpr std::size_t kAgentsAtOnce = 4096;
  return network_
      .emplace(
          *io_,
          ListenOptions{
              .port = port, .credential = std::move(credential), .expected_peers = kAgentsAtOnce},
          [this](Connection connection) { Take(std::move(connection.socket)); })
      .Port();
}

void Porter::Serve(Errand errand, Handler handler) {
  handlers_[errand] = std::move(handler);
  for (auto next = calls_.begin(); next != calls_.end();) Answer(next++);
}

void Porter::Take(UniqueFd socket) {
  Listen(calls_.emplace(calls_.end(), *io_, std::move(socket)));
}

void Porter::Listen(Calls::iterator call) {
  call->socket.WhenReadable([this, call] {
    char byte = 0;
    const ssize_t size = ::recv(call->socket.Get(), &byte, 1, 0);
    if (size == 0 || (size < 0 && errno != EAGAIN)) {
      calls_.erase(call);
      return;
    }
    if (size == 1) call->errand = static_cast<Errand>(byte);
    if (!Answer(call)) Listen(call);
  });
}

bool Porter::Answer(Calls::iterator call) {
  const auto handler = call->errand ? handlers_.find(*call->errand) : handlers_.end();
  if (handler == handlers_.end() || !handler->second) return false;
  UniqueFd socket = Copy(call->socket);
  calls_.erase(call);
  if (SendByte(socket.Get(), '+')) handler->second(std::move(socket));
  return true;
}

Caller::Caller(boost::asio::io_context& io, SharedCredential credential)
    : io_(&io), dialer_(io, std::move(credential)), patience_(io) {}

void Caller::Call(const v1::Councillor& councillor, Errand errand, Porter::Handler on_answer) {
  DialTarget target{.hosts = {councillor.addresses().begin(), councillor.addresses().end()},
                    .port = static_cast<std::uint16_t>(councillor.port()),
                    .timeout = kDialTimeout};
  // Docker's bridge has the same address on every machine, and ours would refuse the call.
  for (const InterfaceAddress& own : ListInterfaceAddresses())
    std::erase(target.hosts, own.address);
  End(target.hosts.empty() ? State::kRefused : State::kDialling);
  if (target.hosts.empty()) return;
  dialer_.Dial(
      target,
      [this, errand, on_answer = std::move(on_answer)](Connection connection) {
        if (state_ == State::kDialling) Ask(std::move(connection.socket), errand, on_answer);
      },
      [this](const DialFailure& failure) {
        if (state_ != State::kDialling) return;
        End(failure.kind >= DialFailure::Kind::kRefused ? State::kRefused : State::kFailed);
      });
}

void Caller::CallHere(std::string_view job_id, Errand errand, Porter::Handler on_answer) {
  UniqueFd socket = ConnectUnixSocket(CouncillorSocket(job_id), SOCK_NONBLOCK);
  if (socket && PeerIsOurUser(socket.Get())) {
    Ask(std::move(socket), errand, std::move(on_answer));
  } else {
    End(!socket && errno == EAGAIN ? State::kFailed : State::kRefused);
  }
}

void Caller::HangUp() { End(State::kIdle); }

void Caller::Ask(UniqueFd socket, Errand errand, Porter::Handler on_answer) {
  if (!SendByte(socket.Get(), static_cast<char>(errand))) {
    End(State::kFailed);
    return;
  }
  state_ = State::kWaiting;
  socket_.emplace(*io_, std::move(socket));
  patience_.StartAfter(kLongestWait, [this] { End(State::kFailed); });
  AwaitAnswer(std::move(on_answer));
}

void Caller::AwaitAnswer(Porter::Handler on_answer) {
  if (!socket_) return;
  socket_->WhenReadable([this, &watched = *socket_, on_answer = std::move(on_answer)] {
    char byte = 0;
    const ssize_t size = ::recv(watched.Get(), &byte, 1, 0);
    if (size < 0 && errno == EAGAIN) {
      AwaitAnswer(on_answer);
      return;
    }
    UniqueFd socket = size == 1 ? Copy(watched) : UniqueFd();
    End(socket ? State::kIdle : State::kFailed);
    if (socket) on_answer(std::move(socket));
  });
}

void Caller::End(State state) {
  state_ = state;
  socket_.reset();
  patience_.Cancel();
}

}  // namespace dslaunch
