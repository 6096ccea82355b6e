#include "launcher/base/event_loop.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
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

}  // namespace dslaunch
