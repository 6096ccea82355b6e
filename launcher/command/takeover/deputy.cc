#include "launcher/command/takeover/deputy.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/command/records/council_file.h"
#include "launcher/command/run/fleet_plan.h"
#include "launcher/command/run/run.h"
#include "launcher/command/takeover/charter.h"
#include "launcher/command/takeover/envoy.h"
#include "launcher/command/takeover/office.h"
#include "launcher/command/takeover/onlooker.h"
#include "launcher/wire/frames/size_prefix.h"
#include "launcher/wire/streams/greeting.h"

namespace dslaunch {
namespace {

constexpr std::array kEndingSignals = {SIGHUP, SIGINT, SIGTERM};

/// The process that has started this one, at the other end of stdin.
class Principal {
 public:
  explicit Principal(EventLoop& loop)
      : socket_(loop.Io(), UniqueFd(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)),
                kLongestCouncilFrame,
                {.on_frame =
                     [this, &loop](std::string_view body) {
                       has_orders_ = orders_.ParseFromString(body);
                       loop.Stop();
                     },
                 .on_closed =
                     [this] {
                       is_gone_ = true;
                       if (on_gone_) on_gone_();
                     }}),
        on_gone_([&loop] { loop.Stop(); }) {
    ::dup2(OpenDevNull().Get(), STDIN_FILENO);
    loop.Run();
    on_gone_ = nullptr;
    if (!has_orders_) throw UsageError("`dslaunch deputy` is not for use by hand");
  }

  [[nodiscard]] const internal::DeputyOrders& Orders() const { return orders_; }
  [[nodiscard]] FrameSocket& Socket() { return socket_; }

  void WhenGone(std::function<void()> done) { on_gone_ = std::move(done); }
  [[nodiscard]] bool IsGone() const { return is_gone_; }

 private:
  FrameSocket socket_;
  std::function<void()> on_gone_;
  internal::DeputyOrders orders_;
  bool has_orders_ = false;
  bool is_gone_ = false;
};

/// Returns once the coordinator has let go of its ports, too.
void AwaitEndOfCoordinator(EventLoop& loop, Principal& principal) {
  principal.WhenGone([&loop] { loop.Stop(); });
  if (!principal.IsGone()) loop.Run();
  const Clock::time_point deadline = Clock::now() + Duration(500);
  while (::getppid() == principal.Orders().understudied_pid() && Clock::now() < deadline) {
    std::this_thread::sleep_for(Duration(1));
  }
}

/// The job's folder, if this is the launching machine. Else empty.
std::filesystem::path HomeFolder(const Chamber& chamber) {
  const std::vector<internal::Entry>& journal = chamber.GetCouncil().Journal();
  internal::Record first;
  const bool is_at_home = !journal.empty() && first.ParseFromString(journal.front().record()) &&
                          first.charter().home().id() == chamber.Self().id();
  return is_at_home ? first.charter().job_folder() : "";
}

/// Returns whether this councillor has come to lead.
bool Follow(EventLoop& loop, CouncilPlace& place) {
  Chamber& chamber = place.GetChamber();
  const Council& council = chamber.GetCouncil();
  bool is_envoy = false;
  const auto review = [&] {
    if (council.Leads() || (council.IsRetired() && !is_envoy)) loop.Stop();
  };
  std::optional<Envoy> envoy;
  const std::filesystem::path folder = HomeFolder(chamber);
  if (const auto file = folder.empty() ? std::nullopt : ReadCouncilFile(folder)) {
    is_envoy = true;
    const auto on_deserted = [&] {
      if (council.IsRetired()) loop.Stop();
    };
    envoy.emplace(loop.Io(), folder, *file,
                  Envoy::Events{.on_done = [&] { loop.Stop(); }, .on_deserted = on_deserted});
  }
  // A scheduler signals every process of a job, and stopping the ranks takes a quorum.
  const SignalWatcher signals(loop.Io(), kEndingSignals, [&](int) {
    if (council.IsRetired()) loop.Stop();
  });
  chamber.Observe(review);
  place.GetPorter().Serve(Errand::kLeave, [&loop](UniqueFd) { loop.Stop(); });
  loop.Run();
  place.GetPorter().Serve(Errand::kLeave, nullptr);
  chamber.Observe(nullptr);
  return council.Leads();
}

int Succeed(EventLoop& loop, CouncilPlace& place) {
  ::prctl(PR_SET_NAME, "dslaunch");
  Office office(loop, place, [] { std::_Exit(exit_status::kLauncher); });
  const internal::Charter& charter = office.GetJournal().GetCharter();
  const JobDescription job = JobIn(charter);
  BlockSignals(FrontendSignals(job));
  // Whoever has sent us one of these has sent it to the coordinator of that time too.
  for (const int signal : {SIGUSR1, SIGUSR2}) {
    static_cast<void>(std::signal(signal, std::signal(signal, SIG_IGN)));
  }
  office.TakeOver();
  const std::string& job_id = place.GetAppointment().job_id();
  Coordinate(loop, job, job_id,
             ResumeFleet(loop.Io(), job, job_id,
                         {.charter = &charter,
                          .porter = &place.GetPorter(),
                          .epoch = office.GetJournal().Epoch(),
                          .is_at_home = office.IsAtHome()}),
             {.office = &office});
}

int SpeakForCoordinator(EventLoop& loop, const std::filesystem::path& folder, UniqueFd listener) {
  const std::optional<v1::CouncilFile> file = ReadCouncilFile(folder);
  if (!file) return exit_status::kLauncher;
  // NOLINTBEGIN(misc-const-correctness): events change them.
  Porter porter(loop.Io(), std::move(listener));
  const auto stop = [&loop] { loop.Stop(); };
  Envoy envoy(loop.Io(), folder, *file, {.on_done = stop, .on_deserted = stop});
  // NOLINTEND(misc-const-correctness)
  porter.Serve(Errand::kLeave, [stop](UniqueFd) { stop(); });
  loop.Run();
  return 0;
}

}  // namespace

int RunDeputy() {
  ::prctl(PR_SET_NAME, "dslaunch-deputy");
  EventLoop loop;
  Principal principal(loop);
  const internal::DeputyOrders& orders = principal.Orders();
  if (!orders.envoy_folder().empty() && orders.has_appointment()) {
    ::prctl(PR_SET_NAME, "dslaunch");
    return RunOnlooker(orders.envoy_folder(),
                       Duration(orders.appointment().heartbeat_timeout_ms()));
  }
  if (!orders.envoy_folder().empty()) {
    return SpeakForCoordinator(loop, orders.envoy_folder(), principal.Socket().TakeDescriptor());
  }

  CouncilPlace::Options options{.appointment = orders.appointment()};
  if (orders.understudied_pid() != 0) {
    AwaitEndOfCoordinator(loop, principal);
    options.began_at = Clock::time_point(std::chrono::nanoseconds(orders.job_began_ns()));
    options.listener = principal.Socket().TakeDescriptor();
    options.archive = Archive(principal.Socket().TakeDescriptor());
  } else {
    options.began_at -= std::chrono::nanoseconds(orders.appointment().job_age_ns());
    options.listener = ListenAsCouncillor(orders.appointment().job_id());
  }
  if (!options.listener || orders.appointment().version() != MakeGreeting().version()) {
    return exit_status::kLauncher;
  }
  BlockSignals(kEndingSignals);
  CouncilPlace place(loop.Io(), std::move(options));
  const Council& council = place.GetChamber().GetCouncil();
  principal.Socket().Send(Framed(place.GetChamber().Self()));
  principal.WhenGone([&] {
    if (council.Journal().empty()) loop.Stop();  // No leader has reached it, so none will end it.
  });
  return council.Leads() || Follow(loop, place) ? Succeed(loop, place) : 0;
}

}  // namespace dslaunch
