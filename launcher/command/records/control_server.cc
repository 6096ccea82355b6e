#include "launcher/command/records/control_server.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "launcher/wire/frames/frame_socket.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

constexpr std::size_t kLongestRequest = 4096;

/// A terminal that is further behind misses some of a debugger's screen, and holds no rank up.
constexpr std::size_t kLongestBacklog = 4U << 20U;

}  // namespace

struct ControlServer::Client {
  ClientId id = 0;
  std::optional<FrameSocket> socket;
  bool follows = false;
};

ControlServer::ControlServer(boost::asio::io_context& io, UniqueFd listener, Events events)
    : io_(&io),
      acceptor_(io, std::move(listener), std::bind_front(&ControlServer::Serve, this)),
      events_(std::move(events)) {}

void ControlServer::Serve(UniqueFd socket) {
  const std::weak_ptr<Client> client = clients_.emplace_back(std::make_shared<Client>());
  clients_.back()->id = next_id_++;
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
  events_.on_request(
      client->id, request, [weak = std::weak_ptr(client)](const v1::JobReply& reply) {
        const auto asker = weak.lock();
        if (!asker) return;
        if (reply.view().screen().empty() || asker->socket->UnsentBytes() < kLongestBacklog) {
          asker->socket->Send(Framed(reply));
        }
      });
}

void ControlServer::OnClosed(const std::shared_ptr<Client>& client) {
  clients_.remove(client);
  events_.on_left(client->id);
  if (client->follows && std::ranges::none_of(clients_, &Client::follows)) events_.on_unfollowed();
}

}  // namespace dslaunch
