#include <utility>

#include "launcher/coordinator/input/stdin_relay.h"

namespace dslaunch {
namespace {

class LostStdin final : public StdinRelay {
 public:
  explicit LostStdin(std::function<void()> on_needed) : on_needed_(std::move(on_needed)) {}

  [[nodiscard]] bool IsKeyboard() const override { return false; }
  void Connect(NodeId /*node*/, Rank /*rank*/) override {}
  void Disconnect() override {}

  void OnAsking(NodeId /*node*/, const v1::Asking& asking) override {
    if (asking.waits()) on_needed_();
  }
  void OnTaken(std::size_t /*bytes*/) override { on_needed_(); }

 private:
  std::function<void()> on_needed_;
};

}  // namespace

std::unique_ptr<StdinRelay> MakeLostRelay(std::function<void()> on_needed) {
  return std::make_unique<LostStdin>(std::move(on_needed));
}

}  // namespace dslaunch
