#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "launcher/base/watched_fd.h"

namespace dslaunch {

/// The agent's end of launcher/client/preload/restart/_dslaunch_agent.py: a variable that tells a
/// Python what to do, a folder for what it records, and a named pipe for its news.
class HookChannel {
 public:
  struct News {
    std::string_view kind;
    std::uint32_t position = 0;  ///< Of the rank on this node.
    std::string_view text;
  };

  HookChannel(boost::asio::io_context& io, std::filesystem::path folder,
              std::int64_t launched_at_us, std::function<void(const News&)> on_news);

  struct Terms {
    bool keeps_code = false;
    bool has_standby = false;  ///< One will wait behind this process, once that is a rank.
    std::int64_t attempt_began_at_us = 0;
  };

  /// kRestartVariable's value. `role` is "rank", or "probe" for a standby.
  [[nodiscard]] std::string Wish(std::string_view role, std::uint32_t position, Terms terms) const;

  /// Delivers now what has been sent.
  void CatchUp();

  [[nodiscard]] const std::filesystem::path& Folder() const { return folder_; }
  /// Each source file's copy lies at its own path under this.
  [[nodiscard]] std::filesystem::path Copies() const { return folder_ / "code"; }
  [[nodiscard]] std::filesystem::path OpeningOf(std::uint32_t position) const;

 private:
  void Listen();

  std::filesystem::path folder_;
  std::int64_t launched_at_us_;
  std::function<void(const News&)> on_news_;
  WatchedFd pipe_;
  std::string unread_;
};

}  // namespace dslaunch
