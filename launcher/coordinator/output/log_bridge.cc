#include "launcher/coordinator/output/log_bridge.h"

#include <spdlog/sinks/callback_sink.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "launcher/base/redaction.h"

namespace dslaunch {
namespace {

constexpr const char* kLoggerName = "console";

LogLevel FromSpdlog(spdlog::level::level_enum level) {
  if (level >= spdlog::level::err) return LogLevel::kError;
  if (level == spdlog::level::warn) return LogLevel::kWarning;
  return level == spdlog::level::info ? LogLevel::kInfo : LogLevel::kDebug;
}

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  if (level == LogLevel::kError) return spdlog::level::err;
  if (level == LogLevel::kWarning) return spdlog::level::warn;
  return level == LogLevel::kInfo ? spdlog::level::info : spdlog::level::debug;
}

}  // namespace

LogBridge::LogBridge(LogLevel least, Say say) : previous_(spdlog::default_logger()) {
  auto forward = [say = std::move(say)](const spdlog::details::log_msg& message) {
    say(FromSpdlog(message.level), Redact({message.payload.data(), message.payload.size()}),
        message.time);
  };
  auto logger = std::make_shared<spdlog::logger>(
      kLoggerName, std::make_shared<spdlog::sinks::callback_sink_mt>(std::move(forward)));
  logger->set_level(ToSpdlog(least));
  spdlog::set_default_logger(std::move(logger));
}

LogBridge::~LogBridge() {
  spdlog::set_default_logger(previous_);
  spdlog::drop(kLoggerName);
}

}  // namespace dslaunch
