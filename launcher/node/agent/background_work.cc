#include "launcher/node/agent/background_work.h"

#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "launcher/base/event_loop.h"

namespace dslaunch {

struct BackgroundWork::State {
  std::mutex mutex;
  boost::asio::io_context* io = nullptr;    ///< Null once the owner is gone, as the loop may be.
  std::function<void(const Sequel&)> done;  ///< The loop's alone. Empty once it has been called.
};

BackgroundWork::BackgroundWork(boost::asio::io_context& io, std::function<Sequel()> work,
                               std::function<void(const Sequel&)> done)
    : state_(std::make_shared<State>()) {
  state_->io = &io;
  state_->done = std::move(done);
  std::thread([state = state_, work = std::move(work)] {
    Sequel sequel;
    try {
      sequel = work();
    } catch (...) {
      sequel = [error = std::current_exception()] { std::rethrow_exception(error); };
    }
    const std::scoped_lock lock(state->mutex);
    if (state->io == nullptr) return;
    Post(*state->io, [state, sequel = std::move(sequel)] {
      if (state->done) std::exchange(state->done, nullptr)(sequel);
    });
  }).detach();
}

BackgroundWork::~BackgroundWork() {
  state_->done = nullptr;
  const std::scoped_lock lock(state_->mutex);
  state_->io = nullptr;
}

bool BackgroundWork::IsRunning() const { return state_->done != nullptr; }

}  // namespace dslaunch
