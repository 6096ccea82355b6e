#include "launcher/node/keeper/signal_relay.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "launcher/base/proc.h"
#include "launcher/base/process_stat.h"
#include "launcher/node/inspect/monitors.h"
#include "launcher/node/keeper/wrappers.h"

namespace dslaunch {
namespace {

constexpr Duration kHeldSignalPause{250};

/// Set-up steps whose handlers have another purpose: to print progress, or to give up.
constexpr auto kTools = std::to_array<std::string_view>(
    {"dd", "fio", "make", "pv", "rclone", "rsync", "tar", "unxz", "wget", "xargs", "xz", "xzcat"});

bool ExpectsSignal(const ProcessStat& process, Wrapper kind, int signal) {
  if (std::ranges::count(kTools, process.name) > 0) return false;
  // Nobody asks for SIGVTALRM. Whoever treats it alike does so with every signal: bash with an
  // EXIT trap, which then dies, or libc for the moment that it starts a thread.
  if (kind == Wrapper::kShell) return process.Catches(signal) && !process.Catches(SIGVTALRM);
  return kind == Wrapper::kNone &&
         (process.Catches(signal) || (process.Blocks(signal) && !process.Blocks(SIGVTALRM)) ||
          ReadProc(process.pid, "wchan").find("sigtimedwait") != std::string::npos);
}

/// A shell's `-c` text, and the file that it runs.
std::string ReadScript(pid_t shell) {
  constexpr std::uintmax_t kLargestScript = 1U << 20U;
  std::ostringstream script;
  for (const std::string& argument : ReadArguments(shell)) script << argument << '\n';
  for (const int fd : {255, 10}) {  // Where bash and dash keep it open.
    const std::string path = fmt::format("/proc/{}/fd/{}", shell, fd);
    std::error_code not_a_file;
    const std::uintmax_t size = std::filesystem::file_size(path, not_a_file);
    if (!not_a_file && size > 0 && size <= kLargestScript) script << std::ifstream(path).rdbuf();
  }
  return script.str();
}

/// Whether the script has a `kill` that sends the signal, or one that a variable names.
bool ForwardsSignal(pid_t shell, int signal) {
  std::istringstream script(ReadScript(shell));
  for (std::string word; script >> word;) {
    if (!word.ends_with("kill") || !(script >> word) || !word.starts_with('-')) continue;
    if (word == "-s" || word == "-n" || word == "--signal") script >> word;
    std::erase_if(word, [](char c) { return c == '-' || c == '"' || c == '\''; });
    if (word.ends_with(signal == SIGUSR1 ? "USR1" : "USR2") || word == std::to_string(signal) ||
        word.starts_with('$')) {
      return true;
    }
  }
  return false;
}

/// The process, or else the nearest of its descendants, that can take the signal now.
std::vector<pid_t> FindTakers(pid_t pid, int signal) {
  const auto process = ReadStat(pid);
  if (!process || IsMonitor(*process)) return {};
  const Wrapper kind = WrapperKindOf(*process);
  const bool expects = ExpectsSignal(*process, kind, signal);
  if (expects && (kind != Wrapper::kShell || !ForwardsSignal(pid, signal))) return {pid};
  std::vector<pid_t> takers;
  for (const pid_t child : ListChildren(pid)) {
    std::ranges::copy(FindTakers(child, signal), std::back_inserter(takers));
  }
  // A trap that forwards the signal would kill a program that is still loading.
  if (expects && !takers.empty()) return {pid};
  return takers;
}

/// Whether the process took the signal, or one that it wraps.
bool OfferSignal(pid_t pid, int signal) {
  bool was_taken = false;
  for (const pid_t taker : FindTakers(pid, signal)) was_taken |= ::kill(taker, signal) == 0;
  return was_taken;
}

}  // namespace

SignalRelay::SignalRelay(boost::asio::io_context& io, std::function<void(int)> on_held)
    : on_held_(std::move(on_held)), next_try_(io) {}

void SignalRelay::Pass(int signal) {
  for (auto& [rank, recipient] : ranks_) recipient.held.insert(signal);
  if (Deliver().contains(signal)) on_held_(signal);
}

std::set<int> SignalRelay::Deliver() {
  std::set<int> held;
  for (auto& [rank, recipient] : ranks_) {
    const pid_t pid = recipient.pid;
    std::erase_if(recipient.held,
                  [pid](int signal) { return pid > 0 && OfferSignal(pid, signal); });
    held.insert(recipient.held.begin(), recipient.held.end());
  }
  if (!held.empty()) next_try_.StartAfter(kHeldSignalPause, [this] { Deliver(); });
  return held;
}

}  // namespace dslaunch
