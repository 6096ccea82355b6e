#include "launcher/wire/council/deputy_process.h"

#include <fcntl.h>

#include <csignal>
#include <utility>

#include "launcher/base/spawn.h"
#include "launcher/base/system.h"
#include "launcher/wire/council/calls.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {

DeputyProcess::DeputyProcess(boost::asio::io_context& io, const internal::DeputyOrders& orders,
                             const std::vector<int>& descriptors, Events events)
    : socket_(io, Start(), kLongestCouncilFrame,
              {.on_frame = std::move(events.on_answer),
               .on_closed = [this, on_exit = std::move(events.on_exit)] {
                 if (pid_ == 0) return;
                 Kill();
                 on_exit();
               }}) {
  std::vector<UniqueFd> copies;
  copies.reserve(descriptors.size());
  for (const int fd : descriptors) copies.emplace_back(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  socket_.Send(Framed(orders), std::move(copies));
}

void DeputyProcess::Kill() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  ReapDyingChild(std::exchange(pid_, 0));
}

UniqueFd DeputyProcess::Start() {
  auto [ours, theirs] = MakeSocketPair();
  const UniqueFd null = OpenDevNull();
  pid_ = Spawn({.executable = "/proc/self/exe",
                .argv = {"dslaunch", "deputy"},
                .environment = CurrentEnvironment(),
                .stdin_fd = theirs.Get(),
                .stdout_fd = null.Get(),
                .stderr_fd = null.Get()});
  return std::move(ours);
}

}  // namespace dslaunch
