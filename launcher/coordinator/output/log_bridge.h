#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include "launcher/model/description/output_options.h"

namespace spdlog {
class logger;
}

namespace dslaunch {

/// Takes the place of spdlog's default logger for as long as it lives.
class LogBridge {
 public:
  /// Runs on the thread that logs.
  using Say =
      std::function<void(LogLevel, std::string_view, std::chrono::system_clock::time_point)>;

  LogBridge(LogLevel least, Say say);
  LogBridge(const LogBridge&) = delete;
  LogBridge& operator=(const LogBridge&) = delete;
  ~LogBridge();

 private:
  std::shared_ptr<spdlog::logger> previous_;
};

}  // namespace dslaunch
