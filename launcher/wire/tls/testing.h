#pragma once

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "launcher/base/types.h"

namespace dslaunch {

/// A test that turns an event loop by hand.
class LoopTest : public testing::Test {
 public:
  boost::asio::io_context io;

  /// Throws if the condition does not come true in a time that only a hang would take.
  void RunUntil(const std::function<bool()>& condition) {
    const auto deadline = Clock::now() + std::chrono::seconds(60);
    while (!condition()) {
      if (Clock::now() > deadline) throw std::runtime_error("gave up waiting");
      io.restart();
      io.run_one_for(std::chrono::milliseconds(2));
    }
  }

  void Send(int socket, std::string_view bytes) {
    RunUntil([&] {
      const ssize_t sent = ::send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent > 0) bytes.remove_prefix(static_cast<std::size_t>(sent));
      return bytes.empty();
    });
  }

  /// Stops early at the end of the stream.
  std::string Receive(int socket, std::size_t count = std::string::npos) {
    std::string received;
    std::array<char, 65'536> block{};
    RunUntil([&] {
      const ssize_t size = ::recv(socket, block.data(),
                                  std::min(block.size(), count - received.size()), MSG_DONTWAIT);
      if (size < 0) return errno != EAGAIN;
      received.append(block.data(), static_cast<std::size_t>(size));
      return size == 0 || received.size() == count;
    });
    return received;
  }
};

}  // namespace dslaunch
