#include "launcher/node/agent/health/node_health.h"

#include <fmt/format.h>

#include <exception>
#include <utility>

#include "launcher/base/text.h"
#include "launcher/model/placement/devices.h"

namespace dslaunch {
namespace {

// How long the built-in checks may hold up an attempt.
constexpr Duration kQuickCheck{100};
constexpr Duration kThoroughCheck = std::chrono::seconds(5);

}  // namespace

NodeHealth::NodeHealth(boost::asio::io_context& io, Options options)
    : io_(&io), options_(std::move(options)), built_in_deadline_(io) {}

void NodeHealth::Check(Done done) {
  if (std::exchange(done_, std::move(done))) return;
  // The plan has just seen the folder and the GPUs, and a mere doubt would change nothing.
  if (std::exchange(is_first_, false) && !options_.is_thorough) {
    RunCommand({});
    return;
  }
  built_in_deadline_.StartAfter(options_.is_thorough ? kThoroughCheck : kQuickCheck, [this] {
    v1::Health health;
    if (options_.is_thorough) {
      health.set_doubt(fmt::format("a disk or the GPU driver has not answered within {}",
                                   FormatDuration(kThoroughCheck)));
    }
    OnBuiltIn({.health = health});
  });
  if (built_in_ && built_in_->IsRunning()) return;  // Stuck threads must not pile up.
  built_in_.emplace(
      *io_,
      [this, plan = options_.plan, is_thorough = options_.is_thorough]() -> BlockingTask::Sequel {
        BuiltInFindings found;
        try {
          found = RunBuiltInChecks(*plan, is_thorough);
        } catch (const std::exception& error) {
          found.health.set_doubt(error.what());
        }
        return [this, found] { OnBuiltIn(found); };
      },
      [this](const BlockingTask::Sequel& sequel) {
        if (!built_in_deadline_.IsRunning()) return;
        built_in_deadline_.Cancel();
        sequel();
      });
}

void NodeHealth::OnBuiltIn(BuiltInFindings found) {
  if (found.has_seen_gpus) gpu_failure_ = found.health.failure();
  found.health.set_failure(gpu_failure_);
  RunCommand(std::move(found.health));
}

void NodeHealth::RunCommand(v1::Health health) {
  if (options_.setup.health_check().empty() || !health.failure().empty()) {
    std::exchange(done_, nullptr)(health);
    return;
  }
  Devices devices = options_.plan->ChosenDevices();
  devices.sets_variable = devices.sets_variable || devices.one_each;
  devices.one_each = false;
  Environment environment = DeviceVariables(devices, 0);
  environment["DSLAUNCH_HOST"] = options_.host;
  const Environment& base = options_.plan->BaseEnvironment();
  environment.insert(base.begin(), base.end());
  const auto finish = [this, health = std::move(health)](const std::string& failure) {
    v1::Health found = health;
    found.set_failure(failure);
    std::exchange(done_, nullptr)(found);
  };
  try {
    command_.emplace(*io_, options_.setup, environment, finish);
  } catch (const std::exception& error) {
    finish(fmt::format("--health-check did not start: {}", error.what()));
  }
}

}  // namespace dslaunch
