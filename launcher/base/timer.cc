#include "launcher/base/timer.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <utility>

namespace dslaunch {

struct Timer::State {
  explicit State(boost::asio::io_context& io) : timer(io) {}

  boost::asio::steady_timer timer;
  std::function<void()> callback;
  std::uint64_t generation = 0;
};

Timer::Timer(boost::asio::io_context& io) : state_(std::make_shared<State>(io)) {}

Timer::~Timer() = default;

void Timer::StartAt(Clock::time_point when, std::function<void()> callback) {
  state_->callback = std::move(callback);
  state_->timer.expires_at(when);
  state_->timer.async_wait(
      [weak = std::weak_ptr(state_), generation = ++state_->generation](boost::system::error_code) {
        const auto state = weak.lock();
        if (state && state->generation == generation) std::exchange(state->callback, nullptr)();
      });
}

void Timer::StartAfter(Clock::duration delay, std::function<void()> callback) {
  StartAt(Clock::now() + delay, std::move(callback));
}

void Timer::Cancel() {
  if (!IsRunning()) return;
  ++state_->generation;
  state_->callback = nullptr;
  state_->timer.cancel();
}

bool Timer::IsRunning() const { return state_->callback != nullptr; }

}  // namespace dslaunch
