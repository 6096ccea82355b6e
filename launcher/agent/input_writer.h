#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/base/watched_fd.h"

namespace dslaunch {

/// Feeds the launcher's stdin to one rank. Input may come before the rank has started.
class InputWriter {
 public:
  /// `on_backlog` is told whether input is waiting, so that no more need be asked for.
  InputWriter(boost::asio::io_context& io, std::function<void(bool)> on_backlog);

  void Open(UniqueFd rank_stdin);

  /// Empty at the end of the input.
  void Write(std::string_view bytes);

 private:
  void WriteSome();

  boost::asio::io_context* io_;
  std::function<void(bool)> on_backlog_;
  std::optional<WatchedFd> pipe_;
  std::string backlog_;
  bool ended_ = false;
};

}  // namespace dslaunch
