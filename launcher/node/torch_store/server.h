#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"
#include "launcher/node/torch_store/admission.h"
#include "launcher/node/torch_store/connections.h"

namespace dslaunch::torch_store {

/// Serves the store that rank 0 hands over (client/preload/store_handover.h).
///
/// While rank 0 runs, the port is open just when PyTorch's own server would be, and each opening
/// starts with no keys. So a rank that is early for the next init_process_group finds no stale
/// ones, and other programs may use the port. Clients stay connected until the next opening, and
/// once rank 0 has ended the port stays open.
class Server {
 public:
  struct Options {
    std::string handover_name;
    std::uint16_t port = 0;
    Admission::Addresses nodes;
    /// Hears of each kind of trouble once.
    std::function<void(std::string)> warn;
  };

  Server(boost::asio::io_context& io, Options options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() = default;

  void OnRank0Ended();

 private:
  using Requests = std::list<WatchedFd>;

  void AcceptRequest();
  void ReadRequest(Requests::iterator request);
  void WatchHolder();
  /// Catches up with rank 0, which may have closed its store.
  void CheckHolder();
  bool OpenPort();
  void ClosePort();
  void AdmitEarlyClients();
  void AcceptClient();
  void Admit(UniqueFd socket);
  void WarnOnce(const std::string& kind, const std::string& text);

  boost::asio::io_context* io_;
  Options options_;
  Admission admission_;
  WatchedFd handovers_;
  Requests requests_;
  Requests holder_;  ///< The one request, if any, whose socket PyTorch takes for its listener.
  bool has_rank_0_ended_ = false;
  std::optional<WatchedFd> port_;
  std::optional<Connections> connections_;
  std::vector<UniqueFd> early_clients_;  ///< They came after rank 0 closed, and before we knew.
  Timer early_clients_expiry_;
  Timer requests_again_;
  Timer clients_again_;
  std::set<std::string> warned_of_;
};

}  // namespace dslaunch::torch_store
