#include "launcher/node/inspect/stack_tool.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <stdexcept>

#include "launcher/base/fd.h"
#include "launcher/base/proc.h"
#include "launcher/base/spawn.h"
#include "launcher/base/text.h"
#include "launcher/node/inspect/process_state.h"

namespace dslaunch {
namespace {

constexpr std::size_t kLongestOutput = 4U << 20U;

/// Returns whether the output came to its end.
bool ReadUntil(int fd, std::string& output, const std::function<bool()>& should_give_up) {
  constexpr int kPatienceMs = 50;
  std::array<char, 16384> block{};
  while (!should_give_up()) {
    pollfd readable{.fd = fd, .events = POLLIN, .revents = 0};
    if (::poll(&readable, 1, kPatienceMs) <= 0) continue;
    const ssize_t size = ::read(fd, block.data(), block.size());
    if (size <= 0) return true;
    if (output.size() < kLongestOutput) output.append(block.data(), static_cast<std::size_t>(size));
  }
  return false;
}

std::string ComplaintIn(std::string_view output) {
  constexpr std::size_t kLongest = 160;
  const std::vector<std::string_view> lines = SplitLines(Trim(output));
  const auto refuses = [](std::string_view line) {
    return line.find("not permitted") != std::string_view::npos ||
           line.find("Permission") != std::string_view::npos;
  };
  if (std::ranges::any_of(lines, refuses)) return "may not attach (see kernel.yama.ptrace_scope)";
  return lines.empty() ? "printed nothing"
                       : fmt::format("said \"{}\"", lines[0].substr(0, kLongest));
}

constexpr std::array kPySpyArguments = {"dump", "--nonblocking", "--full-filenames", "--pid"};
constexpr std::array kEuStackArguments = {"-1", "-m", "-n", "128", "-p"};
// Reading debugging information would keep the rank paused for many seconds.
constexpr std::array kGdbArguments = {
    "-nx", "-batch",        "-readnever", "-iex", "set auto-load off", "-ex", "set width unlimited",
    "-ex", "backtrace 128", "-p"};

}  // namespace

const StackTool kPySpy{"py-spy", kPySpyArguments, ParsePySpy};
const StackTool kEuStack{"eu-stack", kEuStackArguments, ParseEuStack};
const StackTool kGdb{"gdb", kGdbArguments, ParseGdb};

Frames RunStackTool(const StackTool& tool, const std::string& executable, pid_t pid,
                    Environment environment, const std::function<bool()>& should_give_up) {
  // A tool must not fetch symbols over the network, and its complaints must be recognisable.
  environment["DEBUGINFOD_URLS"] = "";
  environment["LC_ALL"] = "C";
  Pipe pipe = MakePipe();
  const UniqueFd nothing = OpenDevNull();
  SpawnOptions options{.executable = executable,
                       .argv = {executable},
                       .environment = std::move(environment),
                       .stdin_fd = nothing.Get(),
                       .stdout_fd = pipe.write.Get(),
                       .stderr_fd = pipe.write.Get(),
                       .parent_death_signal = SIGKILL};
  options.argv.insert(options.argv.end(), tool.arguments.begin(), tool.arguments.end());
  options.argv.push_back(std::to_string(pid));
  const bool was_stopped = ReadState(pid) == v1::RankStack::STOPPED;
  const pid_t child = Spawn(options);
  pipe.write.Reset();

  std::string output;
  const bool finished = ReadUntil(pipe.read.Get(), output, should_give_up);
  if (!finished) {
    // A debugger that is asked to leave lets go of the rank in good order.
    ::kill(-child, SIGTERM);
    const Clock::time_point limit = Clock::now() + std::chrono::seconds(1);
    ReadUntil(pipe.read.Get(), output, [&] { return Clock::now() > limit; });
  }
  ::kill(-child, SIGKILL);
  ::waitpid(child, nullptr, 0);
  // A debugger that dies while attaching leaves its SIGSTOP behind.
  if (!finished && !was_stopped && ReadState(pid) == v1::RankStack::STOPPED) ::kill(pid, SIGCONT);

  Frames frames = tool.parse(output);
  if (finished && !frames.empty()) return frames;
  throw std::runtime_error(
      fmt::format("{} {}", tool.name, finished ? ComplaintIn(output) : "took too long"));
}

}  // namespace dslaunch
