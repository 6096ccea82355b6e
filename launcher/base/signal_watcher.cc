#include "launcher/base/signal_watcher.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "launcher/base/errors.h"

namespace dslaunch {
namespace {

sigset_t SetOf(std::span<const int> signals) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal : signals) ::sigaddset(&set, signal);
  return set;
}

UniqueFd OpenSignalFd(std::span<const int> signals) {
  const sigset_t set = SetOf(signals);
  UniqueFd fd(::signalfd(-1, &set, SFD_CLOEXEC));
  if (!fd) ThrowErrno("cannot watch for signals");
  return fd;
}

}  // namespace

void BlockSignals(std::span<const int> signals) {
  const sigset_t set = SetOf(signals);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

AllSignalsBlocked::AllSignalsBlocked() {
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before_);
}

AllSignalsBlocked::~AllSignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

SignalWatcher::SignalWatcher(boost::asio::io_context& io, std::span<const int> signals,
                             std::function<void(int)> on_signal)
    : fd_(io, OpenSignalFd(signals)), on_signal_(std::move(on_signal)) {
  Wait();
}

void SignalWatcher::Wait() {
  fd_.WhenReadable([this] {
    Wait();
    signalfd_siginfo info{};
    if (::read(fd_.Get(), &info, sizeof info) > 0) on_signal_(static_cast<int>(info.ssi_signo));
  });
}

}  // namespace dslaunch
