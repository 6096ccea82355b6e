#include "launcher/node/agent/blocking_task.h"

#include <exception>
#include <thread>
#include <utility>

namespace dslaunch {

BlockingTask::BlockingTask(boost::asio::io_context& io, std::function<Sequel()> work,
                           std::function<void(const Sequel&)> done)
    : done_(std::move(done)), mailbox_(io) {
  std::thread([this, send = mailbox_.MakeSender(), work = std::move(work)] {
    Sequel sequel;
    try {
      sequel = work();
    } catch (...) {
      sequel = [error = std::current_exception()] { std::rethrow_exception(error); };
    }
    send([this, sequel = std::move(sequel)] { std::exchange(done_, nullptr)(sequel); });
  }).detach();
}

}  // namespace dslaunch
