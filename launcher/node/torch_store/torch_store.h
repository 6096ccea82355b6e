#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "launcher/base/event_loop.h"
#include "launcher/node/torch_store/server.h"

namespace dslaunch {

/// PyTorch's TCPStore for one attempt, on rank 0's node. It has a thread to itself, so that no
/// number of clients can delay the agent's heartbeats, and no flood of output the clients.
class TorchStore {
 public:
  /// `warn` runs on the thread of `io`, and never after destruction.
  TorchStore(boost::asio::io_context& io, std::uint16_t port,
             torch_store::Admission::Addresses nodes, std::function<void(std::string)> warn);
  TorchStore(const TorchStore&) = delete;
  TorchStore& operator=(const TorchStore&) = delete;
  ~TorchStore();

  /// Rank 0's kStoreVariable. Another attempt's leads nowhere.
  [[nodiscard]] const std::string& HandoverName() const { return handover_name_; }

  void OnRank0Ended();

 private:
  void Run();
  void Warn(std::string text) const;

  boost::asio::io_context* agent_io_;
  std::shared_ptr<std::function<void(std::string)>> warn_;
  std::string handover_name_;
  EventLoop loop_;
  torch_store::Server server_;
  std::thread thread_;
};

}  // namespace dslaunch
