#include "launcher/node/torch_store/connections.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <optional>
#include <string_view>

namespace dslaunch::torch_store {

Connections::Connections(boost::asio::io_context& io, Limits limits, OnRefusal on_refusal)
    : io_(&io),
      limits_(limits),
      on_refusal_(std::move(on_refusal)),
      table_(limits, [this](ClientId id, std::string bytes) { Send(id, std::move(bytes)); }),
      block_(64U << 10U, '\0') {}

void Connections::Add(UniqueFd socket, std::string address) {
  const int on = 1;
  ::setsockopt(socket.Get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const ClientId id = next_id_++;
  clients_.try_emplace(id, *io_, std::move(socket), limits_).first->second.address =
      std::move(address);
  Serve(id);
}

// One block a turn, so that no client holds up the others.
void Connections::Serve(ClientId id) {
  Client& client = clients_.at(id);
  if (!client.outbox.empty()) return;
  const std::string held = std::exchange(client.inbox, {});
  std::string_view bytes = held;
  if (bytes.empty()) {
    const ssize_t got = ::recv(client.socket.Get(), block_.data(), block_.size(), 0);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
      Remove(id);
      return;
    }
    if (got > 0) bytes = {block_.data(), static_cast<std::size_t>(got)};
  }
  try {
    while (!bytes.empty() && client.outbox.empty()) {
      if (std::optional<Query> query = client.reader.Read(bytes)) {
        table_.Handle(id, std::move(*query));
      }
    }
  } catch (const Refusal& refusal) {
    on_refusal_(client.address, refusal);
    Remove(id);
    return;
  }
  client.inbox = bytes;
  client.socket.WhenReadable([this, id] { Serve(id); });
}

void Connections::Send(ClientId id, std::string bytes) {
  Client& client = clients_.at(id);
  if (client.outbox.empty()) {
    client.outbox = std::move(bytes);
    Flush(id, client);
  } else {
    client.outbox += bytes;
  }
}

void Connections::Flush(ClientId id, Client& client) {
  const ssize_t put = ::send(client.socket.Get(), &client.outbox[client.sent],
                             client.outbox.size() - client.sent, MSG_NOSIGNAL);
  if (put > 0) client.sent += static_cast<std::size_t>(put);
  // A client that is gone is found out by the next read.
  if (client.sent == client.outbox.size() || (put < 0 && errno != EAGAIN)) {
    std::string().swap(client.outbox);
    client.sent = 0;
    return;
  }
  client.socket.WhenWritable([this, id] {
    Flush(id, clients_.at(id));
    Serve(id);
  });
}

void Connections::Remove(ClientId id) {
  table_.CancelWait(id);
  clients_.erase(id);
}

}  // namespace dslaunch::torch_store
