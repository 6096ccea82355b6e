#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <unordered_map>
#include <utility>

#include "launcher/base/watched_fd.h"
#include "launcher/node/torch_store/key_table.h"
#include "launcher/node/torch_store/query.h"

namespace dslaunch::torch_store {

/// The clients of one table of keys. Destruction cuts them off.
class Connections {
 public:
  using OnRefusal = std::function<void(const std::string& address, const Refusal&)>;

  Connections(boost::asio::io_context& io, Limits limits, OnRefusal on_refusal);
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;
  ~Connections() = default;

  void Add(UniqueFd socket, std::string address);

 private:
  struct Client {
    Client(boost::asio::io_context& io, UniqueFd fd, Limits limits)
        : socket(io, std::move(fd)), reader(limits) {}

    WatchedFd socket;
    QueryReader reader;
    std::string address;
    std::string inbox;  ///< What waits until the client has taken its answers.
    std::string outbox;
    std::size_t sent = 0;
  };

  void Serve(ClientId id);
  void Send(ClientId id, std::string bytes);
  void Flush(ClientId id, Client& client);
  void Remove(ClientId id);

  boost::asio::io_context* io_;
  Limits limits_;
  OnRefusal on_refusal_;
  KeyTable table_;
  std::unordered_map<ClientId, Client> clients_;
  ClientId next_id_ = 0;
  std::string block_;
};

}  // namespace dslaunch::torch_store
