
#include <algorithm>
#include <utility>

#include "launcher/base/timer.h"
#include "launcher/wire/tls/dialer.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstRedial = 20ms;
constexpr Duration kSlowestRedial = 500ms;
// TCP's own retries grow far apart, so a fresh try finds a healed network sooner.
constexpr Duration kRedialTimeout = 3s;

class DialRoute final : public Route {
 public:
  DialRoute(boost::asio::io_context& io, DialTarget target, SharedCredential credential)
      : target_(std::move(target)), dialer_(io, std::move(credential)), retry_(io) {}

  void Start(Events events) override {
    events_ = std::move(events);
    Dial();
  }

  void Reconnect(bool broken) override {
    is_broken_ = is_broken_ || broken;
    if (!has_failed_ && !dialer_.IsDialing()) Dial();
  }

  [[nodiscard]] bool Dials() const override { return true; }
  [[nodiscard]] std::string DescribeWait() const override { return last_failure_; }

 private:
  void Dial() {
    retry_.Cancel();
    dialer_.Dial(
        target_, [this](Connection connection) { OnConnection(std::move(connection)); },
        [this](DialFailure failure) { OnFailure(std::move(failure)); });
  }

  void OnConnection(Connection connection) {
    // From now on the coordinator is one address: a refusal elsewhere would prove nothing.
    target_.hosts = {connection.remote_address};
    target_.timeout = kRedialTimeout;
    is_broken_ = false;
    was_closed_there_ = false;
    delay_ = kFirstRedial;
    if (relay_) relay_->WhenEnded(nullptr);
    relay_ = std::move(connection.relay);
    relay_->WhenEnded([this](Relay::End end) {
      was_closed_there_ = end == Relay::End::kClosedThere || end == Relay::End::kPeerExited;
    });
    events_.on_connection(std::move(connection.socket));
  }

  void OnFailure(DialFailure failure) {
    last_failure_ = std::move(failure.text);
    if (failure.kind == DialFailure::Kind::kWrongKey) {
      Fail(last_failure_ + "; every node needs a copy of the same key file");
    } else if (failure.kind == DialFailure::Kind::kRefused && was_closed_there_) {
      Fail("the coordinator has exited");
    } else if (is_broken_) {
      retry_.StartAfter(delay_, [this] { Dial(); });
      delay_ = std::min(delay_ * 2, kSlowestRedial);
    }
  }

  void Fail(std::string reason) {
    has_failed_ = true;
    events_.on_failure(std::move(reason));
  }

  DialTarget target_;
  Dialer dialer_;
  Timer retry_;
  Events events_;
  std::shared_ptr<Relay> relay_;
  std::string last_failure_ = "the coordinator has not answered";
  Duration delay_ = kFirstRedial;
  bool is_broken_ = true;  // A connection that is only silent may recover by itself.
  bool was_closed_there_ = false;
  bool has_failed_ = false;
};

}  // namespace

std::unique_ptr<Route> MakeDialRoute(boost::asio::io_context& io, DialTarget target,
                                     SharedCredential credential) {
  return std::make_unique<DialRoute>(io, std::move(target), std::move(credential));
}

}  // namespace dslaunch
