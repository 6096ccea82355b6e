#include <spdlog/spdlog.h>

#include <optional>
#include <string>
#include <utility>

#include "launcher/base/text.h"
#include "launcher/base/timer.h"
#include "launcher/coordinator/input/stdin_reader.h"
#include "launcher/coordinator/input/stdin_relay.h"

namespace dslaunch {
namespace {

/// Longer than most programs take to give their first output.
constexpr Duration kSilentStdinPatience = std::chrono::seconds(5);

class StreamRelay final : public StdinRelay {
 public:
  StreamRelay(boost::asio::io_context& io, Send send)
      : io_(&io), send_(std::move(send)), silence_(io) {}

  [[nodiscard]] bool IsKeyboard() const override { return false; }

  void Connect(NodeId node, Rank rank) override {
    node_ = node;
    rank_ = rank;
    if (reader_) {
      Offer();
      return;
    }
    reader_.emplace(*io_, [this](std::string block) {
      block_ = std::move(block);
      silence_.Cancel();
      Offer();
    });
    reader_->Request();
  }

  void Disconnect() override {
    node_.reset();
    silence_.Cancel();
  }

  void OnTaken(std::size_t bytes) override {
    if (!block_ || bytes > block_->size()) return;
    reader_->Consume(bytes);
    block_->erase(0, bytes);
    if (!block_->empty()) return;
    block_.reset();
    reader_->Request();
  }

  // An open pipe may yet answer, so the job is not ended for it.
  void OnAsking(NodeId /*node*/, const v1::Asking& asking) override {
    silence_.Cancel();
    if (!asking.waits() || !node_ || has_warned_) return;
    silence_.StartAfter(kSilentStdinPatience, [this] {
      has_warned_ = true;
      spdlog::warn(
          "rank {} waits for standard input, which is no terminal and has given nothing for {}; if "
          "nobody will answer, run the job with --stdin none",
          rank_, FormatDuration(kSilentStdinPatience));
    });
  }

 private:
  void Offer() {
    if (!node_ || !block_) return;
    v1::Input input;
    input.set_rank(rank_);
    input.set_data(*block_);
    send_(*node_, std::move(input));
  }

  boost::asio::io_context* io_;
  Send send_;
  std::optional<NodeId> node_;
  Rank rank_ = 0;
  std::optional<std::string> block_;  ///< What no rank has read yet. Empty at the end of the input.
  Timer silence_;
  bool has_warned_ = false;
  std::optional<StdinReader> reader_;
};

}  // namespace

std::unique_ptr<StdinRelay> MakeStreamRelay(boost::asio::io_context& io, StdinRelay::Send send) {
  return std::make_unique<StreamRelay>(io, std::move(send));
}

}  // namespace dslaunch
