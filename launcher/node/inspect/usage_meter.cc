#include "launcher/node/inspect/usage_meter.h"

#include <atomic>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "launcher/base/timer.h"
#include "launcher/node/devices/gpus.h"
#include "launcher/node/inspect/usage_sample.h"

namespace dslaunch {
namespace {

/// The kernel counts CPU time in ticks of 10 ms, so this resolves a fortieth of a core.
constexpr Duration kWindow{400};

/// An older reading would pass off a stuck driver's last words as the present.
constexpr Duration kGpuShelfLife = std::chrono::seconds(5);

/// Asks NVML on a thread of its own, since a sick GPU can block a call for minutes.
class GpuReader : public std::enable_shared_from_this<GpuReader> {
 public:
  void Refresh() {
    if (is_reading_.exchange(true)) return;
    try {
      std::thread([self = shared_from_this()] { self->Read(); }).detach();
    } catch (const std::system_error&) {
      is_reading_ = false;  // Out of threads: the job matters more than this figure.
    }
  }

  [[nodiscard]] std::vector<GpuProcess> Latest() {
    const std::scoped_lock lock(mutex_);
    return Clock::now() - read_at_ < kGpuShelfLife ? latest_ : std::vector<GpuProcess>();
  }

 private:
  void Read() {
    std::vector<GpuProcess> processes = ListGpuProcesses();
    const std::scoped_lock lock(mutex_);
    latest_ = std::move(processes);
    read_at_ = Clock::now();
    is_reading_ = false;
  }

  std::atomic<bool> is_reading_ = false;
  std::mutex mutex_;
  std::vector<GpuProcess> latest_;
  Clock::time_point read_at_;
};

}  // namespace

struct UsageMeter::State {
  boost::asio::io_context* io;
  std::shared_ptr<GpuReader> gpus;
  std::list<Timer> windows;
};

UsageMeter::UsageMeter(boost::asio::io_context& io) : state_(std::make_unique<State>(&io)) {}

UsageMeter::~UsageMeter() = default;

void UsageMeter::Measure(std::vector<WatchedRank> ranks,
                         std::function<void(std::vector<v1::RankUsage>)> done) {
  if (!state_->gpus) state_->gpus = std::make_shared<GpuReader>();
  state_->gpus->Refresh();
  UsageSample before = SampleUsage(ranks);
  const auto window = state_->windows.emplace(state_->windows.end(), *state_->io);
  window->StartAfter(kWindow, [state = state_.get(), window, ranks = std::move(ranks),
                               before = std::move(before), done = std::move(done)] {
    state->windows.erase(window);
    done(UsageBetween(before, SampleUsage(ranks), state->gpus->Latest()));
  });
}

}  // namespace dslaunch
