#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launcher/base/types.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Answers GET /metrics, on the io_context's thread. However many ask, it measures once a second.
class MetricsServer {
 public:
  /// May be called later, even when the server is gone.
  using Respond = std::function<void(std::string)>;

  /// Throws UsageError if it cannot listen.
  MetricsServer(boost::asio::io_context& io, const MetricsAddress& address,
                std::function<void(const Respond&)> measure);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

  [[nodiscard]] std::string Url() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace dslaunch
