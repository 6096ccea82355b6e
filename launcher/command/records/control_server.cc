#include "launcher/command/records/control_server.h"

#include <sys/socket.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "launcher/command/records/framing.h"
#include "launcher/wire/frames/frame_socket.h"

namespace dslaunch {
namespace {

constexpr std::size_t kLongestRequest = 4096;

/// When descriptors run out, the listener stays readable.
constexpr Duration kAcceptRetry{200};

}  // namespace

struct ControlServer::Client {
  std::optional<FrameSocket> socket;
  bool follows = false;
};

ControlServer::ControlServer(boost::asio::io_context& io, UniqueFd listener, Events events)
    : io_(&io), listener_(io, std::move(listener)), retry_(io), events_(std::move(events)) {
  Accept();
}

void ControlServer::Accept() {
  while (UniqueFd socket{::accept4(listener_.Get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    if (PeerIsOurUser(socket.Get())) Serve(std::move(socket));
  }
  if (errno == EAGAIN) {
    listener_.WhenReadable([this] { Accept(); });
  } else {
    retry_.StartAfter(kAcceptRetry, [this] { Accept(); });
  }
}

void ControlServer::Serve(UniqueFd socket) {
  const std::weak_ptr<Client> client = clients_.emplace_back(std::make_shared<Client>());
  clients_.back()->socket.emplace(
      *io_, std::move(socket), kLongestRequest,
      FrameSocket::Events{
          .on_frame = [this, client](std::string_view body) { OnFrame(client.lock(), body); },
          .on_closed = [this, client] { OnClosed(client.lock()); }});
}

void ControlServer::OnFrame(const std::shared_ptr<Client>& client, std::string_view body) const {
  v1::JobRequest request;
  if (!request.ParseFromString(body)) request.Clear();
  client->follows |= request.kind() == v1::JobRequest::FOLLOW;
  events_.on_request(request.kind(), [weak = std::weak_ptr(client)](const v1::JobReply& reply) {
    if (const auto asker = weak.lock()) asker->socket->Send(Framed(reply));
  });
}

void ControlServer::OnClosed(const std::shared_ptr<Client>& client) {
  clients_.remove(client);
  if (client->follows && std::ranges::none_of(clients_, &Client::follows)) events_.on_unfollowed();
}

}  // namespace dslaunch
