#include "launcher/node/torch_store/server.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/client/preload/store_handover.h"
#include "launcher/wire/tls/address.h"
#include "launcher/wire/tls/listener.h"

namespace dslaunch::torch_store {
namespace {

constexpr Duration kAcceptPause = std::chrono::milliseconds(100);
constexpr Duration kLongestWaitForOpening = std::chrono::seconds(30);
constexpr const char* kWayOut = "with --store-in-rank, rank 0 serves the store itself";

UniqueFd ListenForHandovers(const std::string& name) {
  const HandoverAddress address(name);
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket || ::bind(socket.Get(), address.Get(), address.size) != 0 ||
      ::listen(socket.Get(), SOMAXCONN) != 0) {
    ThrowErrno("cannot make a socket for PyTorch's store");
  }
  return socket;
}

/// The kernel gives out the lowest free descriptor, and the last few are kept for the agent.
bool IsAmongLastDescriptors(int fd) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<rlim_t>(fd) >= limit.rlim_cur - std::min<rlim_t>(limit.rlim_cur / 8, 256);
}

}  // namespace

Server::Server(boost::asio::io_context& io, Options options)
    : io_(&io),
      options_(std::move(options)),
      admission_(std::move(options_.nodes)),
      handovers_(io, ListenForHandovers(options_.handover_name)),
      early_clients_expiry_(io),
      requests_again_(io),
      clients_again_(io) {
  handovers_.WhenReadable([this] { AcceptRequest(); });
}

void Server::OnRank0Ended() {
  has_rank_0_ended_ = true;
  if (!connections_) return;
  OpenPort();
  AdmitEarlyClients();
}

void Server::AcceptRequest() {
  UniqueFd socket(::accept4(handovers_.Get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && errno != EAGAIN) {
    requests_again_.StartAfter(kAcceptPause, [this] { AcceptRequest(); });
    return;
  }
  handovers_.WhenReadable([this] { AcceptRequest(); });
  if (socket && PeerIsOurUser(socket.Get())) {
    ReadRequest(requests_.emplace(requests_.end(), *io_, std::move(socket)));
  }
}

void Server::ReadRequest(Requests::iterator request) {
  Handover wish = Handover::kFreePort;
  const ssize_t got = ::recv(request->Get(), &wish, sizeof wish, 0);
  if (got < 0 && errno == EAGAIN) {
    request->WhenReadable([this, request] { ReadRequest(request); });
    return;
  }
  CheckHolder();
  if (got > 0 && holder_.empty()) {
    if (wish == Handover::kFreePort) {
      port_.reset();
      early_clients_.clear();
    } else if (wish == Handover::kServeStore && OpenPort()) {
      connections_.emplace(*io_, Limits{}, [this](const std::string& address, const Refusal& why) {
        WarnOnce(fmt::format("refusal {}", static_cast<int>(why.GetKind())),
                 fmt::format("dropped a client at {}: {}; {}", address, why.what(), kWayOut));
      });
      ::send(request->Get(), &wish, sizeof wish, MSG_NOSIGNAL);
      holder_.splice(holder_.end(), requests_, request);
      WatchHolder();
      AdmitEarlyClients();
      return;
    }
  }
  requests_.erase(request);
}

void Server::WatchHolder() {
  holder_.front().WhenReadable([this] {
    CheckHolder();
    if (!holder_.empty()) WatchHolder();
  });
}

void Server::CheckHolder() {
  char byte = 0;
  if (holder_.empty() || (::recv(holder_.front().Get(), &byte, 1, 0) < 0 && errno == EAGAIN)) {
    return;
  }
  holder_.clear();
  if (!has_rank_0_ended_) ClosePort();
}

// PyTorch's own server would have refused those who wait to be accepted, and they would have tried
// again. A reset is fatal to the clients of some versions, so they are kept for the next opening.
void Server::ClosePort() {
  while (port_) {
    UniqueFd socket(::accept4(port_->Get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket && !IsAmongLastDescriptors(socket.Get())) {
      early_clients_.push_back(std::move(socket));
    } else {
      port_.reset();
    }
  }
  early_clients_expiry_.StartAfter(kLongestWaitForOpening, [this] { early_clients_.clear(); });
}

void Server::AdmitEarlyClients() {
  for (UniqueFd& socket : std::exchange(early_clients_, {})) Admit(std::move(socket));
}

bool Server::OpenPort() {
  if (port_) return true;
  try {
    // On every address, as scripts put this machine's other names in MASTER_ADDR.
    port_.emplace(*io_, ListenOnTcp("", options_.port));
  } catch (const ListenError&) {
    return false;  // Something else has it, and PyTorch will say so.
  }
  port_->WhenReadable([this] { AcceptClient(); });
  return true;
}

void Server::AcceptClient() {
  CheckHolder();
  if (!port_) return;
  UniqueFd socket(::accept4(port_->Get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (socket ? IsAmongLastDescriptors(socket.Get()) : errno == EMFILE || errno == ENFILE) {
    WarnOnce("descriptors",
             "ran out of file descriptors; it needs one for each client, so raise the hard limit "
             "(ulimit -Hn) on rank 0's node");
    clients_again_.StartAfter(kAcceptPause, [this] { AcceptClient(); });
    return;
  }
  port_->WhenReadable([this] { AcceptClient(); });
  if (socket) Admit(std::move(socket));
}

void Server::Admit(UniqueFd socket) {
  std::string address = SocketAddress::PeerOf(socket.Get()).Host();
  const std::optional<std::string> objection = admission_.Objection(socket.Get());
  if (!objection) {
    connections_->Add(std::move(socket), std::move(address));
  } else if (!objection->empty()) {
    WarnOnce("outsider",
             fmt::format("refused a connection from {}: {}; {}", address, *objection, kWayOut));
  }
}

void Server::WarnOnce(const std::string& kind, const std::string& text) {
  if (warned_of_.insert(kind).second) options_.warn("PyTorch's store " + text);
}

}  // namespace dslaunch::torch_store
