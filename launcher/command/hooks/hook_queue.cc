#include "launcher/command/hooks/hook_queue.h"

#include <spdlog/spdlog.h>
#include <sys/wait.h>

#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include "launcher/base/program_output.h"
#include "launcher/base/spawn.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

constexpr Duration kHookPollInterval{10};
constexpr std::size_t kMostWaitingCalls = 64;
constexpr std::size_t kKeptHookWords = 2048;
constexpr int kMostHookWarnings = 5;

}  // namespace

HookQueue::HookQueue(boost::asio::io_context& io, std::string name, Duration timeout,
                     std::function<void()> on_idle)
    : io_(&io),
      name_(std::move(name)),
      timeout_(timeout),
      on_idle_(std::move(on_idle)),
      read_pause_(io),
      poll_(io) {}

HookQueue::~HookQueue() {
  if (pid_ == 0) return;
  ::kill(-pid_, SIGKILL);
  ReapDyingChild(pid_);
}

void HookQueue::Add(Call call) {
  if (calls_.size() > kMostWaitingCalls) {
    Warn(calls_[1].event, "was left out, being too far behind");
    calls_.erase(calls_.begin() + 1);
  }
  calls_.push_back(std::move(call));
  // Not within the caller, which has a job to run.
  if (calls_.size() == 1) poll_.StartAfter(Duration(0), [this] { StartNext(); });
}

void HookQueue::StartNext() {
  const Call& call = calls_.front();
  if (calls_.size() > 1 && backlog_ends_at_ && Clock::now() >= *backlog_ends_at_) {
    EndCall("was left out, as the job is over");
    return;
  }
  try {
    const UniqueFd input = MakeMemoryFile(call.input);
    Pipe words = MakePipe();
    std::vector<std::string> argv = {"sh", "-c", call.script, "sh"};
    argv.insert(argv.end(), call.arguments.begin(), call.arguments.end());
    words_.emplace(*io_, std::move(words.read));
    pid_ = Spawn({.executable = "/bin/sh",
                  .argv = std::move(argv),
                  .environment = call.environment,
                  .stdin_fd = input.Get(),
                  .stdout_fd = words.write.Get(),
                  .stderr_fd = words.write.Get(),
                  .parent_death_signal = SIGKILL});
  } catch (const std::system_error& error) {
    EndCall(fmt::format("did not start: {}", error.what()));
    return;
  }
  started_at_ = Clock::now();
  ReadWords();
  Poll();
}

void HookQueue::ReadWords() {
  if (!words_) return;
  words_->WhenReadable([this] {
    // The pause keeps a hook that prints without end from taking the launcher's time.
    if (ReadSomeWords()) read_pause_.StartAfter(Duration(1), [this] { ReadWords(); });
  });
}

bool HookQueue::ReadSomeWords() {
  ReadBuffer buffer;
  const auto bytes = words_ ? ReadSome(words_->Get(), buffer) : std::nullopt;
  last_words_ += bytes.value_or("");
  last_words_.erase(0, last_words_.size() - std::min(last_words_.size(), kKeptHookWords));
  return bytes.has_value();
}

void HookQueue::Poll() {
  int status = 0;
  if (::waitpid(pid_, &status, WNOHANG) != 0) {
    ReadSomeWords();
    const std::string words = SummarizeErrors(last_words_);
    EndCall(status == 0 ? "" : DescribeWaitStatus(status) + (words.empty() ? "" : ": " + words));
    return;
  }
  Clock::time_point deadline = started_at_ + timeout_;
  if (backlog_ends_at_ && calls_.size() > 1) deadline = std::min(deadline, *backlog_ends_at_);
  if (Clock::now() < deadline) {
    poll_.StartAfter(kHookPollInterval, [this] { Poll(); });
    return;
  }
  ::kill(-pid_, SIGKILL);
  try {
    std::thread([pid = pid_] {
      ::waitpid(pid, nullptr, 0);
    }).detach();                        // It may be stuck on a disk.
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): a zombie does no harm.
  }
  EndCall(fmt::format("was killed, as --hook-timeout is {}", FormatDuration(timeout_)));
}

void HookQueue::EndCall(const std::string& problem) {
  if (!problem.empty()) Warn(calls_.front().event, problem);
  calls_.pop_front();
  pid_ = 0;
  read_pause_.Cancel();
  words_.reset();
  last_words_.clear();
  if (calls_.empty()) {
    on_idle_();
  } else {
    poll_.StartAfter(Duration(0), [this] { StartNext(); });
  }
}

void HookQueue::Warn(const std::string& event, const std::string& problem) {
  if (++warnings_ > kMostHookWarnings) return;
  spdlog::warn("{} for `{}` {}{}", name_, event, problem,
               warnings_ == kMostHookWarnings ? "; no more of its failures will be shown" : "");
}

}  // namespace dslaunch
