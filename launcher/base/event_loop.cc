#include "launcher/base/event_loop.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <mutex>
#include <utility>

namespace dslaunch {

EventLoop::EventLoop() : io_(std::make_unique<boost::asio::io_context>(1)) {}

EventLoop::~EventLoop() = default;

void EventLoop::Run() {
  const auto keep_running = boost::asio::make_work_guard(*io_);
  io_->restart();
  io_->run();
}

void EventLoop::Stop() { io_->stop(); }

void Post(boost::asio::io_context& io, std::function<void()> work) {
  boost::asio::post(io, std::move(work));
}

struct Mailbox::State {
  boost::asio::io_context* io;  ///< Null once the mailbox is gone.
  std::mutex mutex;
};

Mailbox::Mailbox(boost::asio::io_context& io) : state_(std::make_shared<State>(&io)) {}

Mailbox::~Mailbox() {
  const std::scoped_lock lock(state_->mutex);
  state_->io = nullptr;
}

Mailbox::Sender Mailbox::MakeSender() const {
  return [state = state_](std::function<void()> work) {
    const std::scoped_lock lock(state->mutex);
    if (state->io == nullptr) return;
    Post(*state->io, [state, work = std::move(work)] {
      if (state->io != nullptr) work();
    });
  };
}

}  // namespace dslaunch
