#include "launcher/node/torch_store/torch_store.h"

#include <fmt/format.h>

#include <exception>
#include <utility>

#include "launcher/base/system.h"

namespace dslaunch {

TorchStore::TorchStore(boost::asio::io_context& io, std::uint16_t port,
                       torch_store::Admission::Addresses nodes,
                       std::function<void(std::string)> warn)
    : agent_io_(&io),
      warn_(std::make_shared<std::function<void(std::string)>>(std::move(warn))),
      handover_name_(fmt::format("{}:dslaunch-store-{}", port, RandomHex(16))),
      server_(loop_.Io(), {.handover_name = handover_name_,
                           .port = port,
                           .nodes = std::move(nodes),
                           .warn = [this](std::string text) { Warn(std::move(text)); }}),
      thread_([this] { Run(); }) {}

TorchStore::~TorchStore() {
  Post(loop_.Io(), [this] { loop_.Stop(); });
  thread_.join();
}

void TorchStore::OnRank0Ended() {
  Post(loop_.Io(), [this] { server_.OnRank0Ended(); });
}

void TorchStore::Run() {
  while (true) {
    try {
      loop_.Run();
      return;
    } catch (const std::exception& error) {
      Warn(fmt::format("PyTorch's store could not serve a client: {}", error.what()));
    }
  }
}

void TorchStore::Warn(std::string text) const {
  Post(*agent_io_, [weak = std::weak_ptr(warn_), text = std::move(text)] {
    if (const auto warn = weak.lock()) (*warn)(text);
  });
}

}  // namespace dslaunch
