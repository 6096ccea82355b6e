#include "launcher/node/inspect/effort.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include "launcher/base/process_stat.h"
#include "launcher/base/text.h"
#include "launcher/node/inspect/python_stack.h"
#include "launcher/node/inspect/tcp_traffic.h"

namespace dslaunch {
namespace {

bool AreNear(const Frames& a, const Frames& b) {
  return !a.empty() && a.size() == b.size() && a[0].function() == b[0].function() &&
         std::max(a[0].line(), b[0].line()) - std::min(a[0].line(), b[0].line()) <= 1;
}

}  // namespace

void CountWork(pid_t root, v1::RankStack& stack) {
  std::vector<ProcessStat> processes = ReadLiveDescendants(root);
  if (const auto own = ReadStat(root)) processes.push_back(*own);
  const auto connections = ReadTcpTraffic();
  std::uint64_t ticks = 0;
  std::uint64_t bytes = 0;
  for (const ProcessStat& process : processes) {
    ticks += process.ticks;
    bytes += process.pages * static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
    const std::string io = ReadProc(process.pid, "io");
    for (const char* key : {"rchar:", "wchar:"}) {
      bytes += ParseNumber<std::uint64_t>(ValueAfter(io, key)).value_or(0);
    }
    for (const std::uint64_t inode : SocketsOf(process.pid)) {
      const std::uint64_t moved =
          connections.contains(inode) ? connections.at(inode).moved_bytes : 0;
      bytes += moved;
      if (process.pid == stack.pid()) stack.set_own_tcp_bytes(stack.own_tcp_bytes() + moved);
    }
  }
  stack.set_cpu_seconds(static_cast<double>(ticks) / static_cast<double>(::sysconf(_SC_CLK_TCK)));
  stack.set_moved_bytes(bytes);
}

bool SpinsInPython(pid_t pid, const std::vector<Mapping>& mappings) try {
  constexpr int kSamples = 24;
  constexpr int kMostPauses = 160;
  const Frames first = ReadPythonStack(pid, mappings);
  if (first.empty()) return false;
  std::uint32_t offset = first[0].offset();
  std::string time_run;
  int samples = 0;
  int moves = 0;
  for (int pause = 0; pause < kMostPauses && samples < kSamples; ++pause) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    // On a crowded machine it may not have run since the last sample.
    const std::string before = std::exchange(time_run, ReadProc(pid, "schedstat"));
    if (time_run == before && !before.empty()) continue;
    const Frames frames = ReadPythonStack(pid, mappings);
    if (!AreNear(first, frames)) return false;
    ++samples;
    if (frames[0].offset() != offset) ++moves;
    offset = frames[0].offset();
  }
  return moves * 5 > samples;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace dslaunch
