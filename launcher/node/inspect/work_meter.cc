#include "launcher/node/inspect/work_meter.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>

#include "launcher/base/proc.h"
#include "launcher/base/text.h"
#include "launcher/node/inspect/sleeps.h"
#include "launcher/node/inspect/tcp_traffic.h"

namespace dslaunch {
namespace {

// A helper that polls, or keeps a connection alive, stays below these in one look.
constexpr std::uint64_t kBusyCpuPercent = 10;
constexpr std::uint64_t kBusyTcpBytes = 256;

// A shorter sleep is polling. A longer one is idleness, unless work is under way.
constexpr auto kLongestPoll = std::chrono::seconds(1);
constexpr auto kLongestDelay = std::chrono::seconds(30);
constexpr int kMostLooksOfDelay = 60;

/// As a `tee` does while the job's output waits for its reader.
bool SleepsInAWrite(pid_t pid) {
  constexpr std::array kWrites = {SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendfile};
  const std::string call = ReadProc(pid, "syscall");
  const int number = ParseNumber<int>(call.substr(0, call.find(' '))).value_or(-1);
  return std::ranges::count(kWrites, number) > 0;
}

}  // namespace

WorkMeter::WorkMeter(pid_t ancestor, std::set<pid_t> spared)
    : ancestor_(ancestor), spared_(std::move(spared)), tracks_(Measure()) {}

void WorkMeter::Look() {
  const auto ticks_per_second = static_cast<std::uint64_t>(::sysconf(_SC_CLK_TCK));
  ++looks_;
  std::unordered_map<pid_t, Track> earlier;
  for (const Track& track : tracks_) earlier[track.process.pid] = track;
  tracks_ = Measure();
  for (Track& track : tracks_) {
    const Track& before = earlier[track.process.pid];  // All that a new process did is news.
    const bool computes =
        (track.process.ticks - before.process.ticks) * 100 >= kBusyCpuPercent * ticks_per_second;
    // On a crowded machine, work may get little of a CPU. D is a wait for a disk.
    const bool never_rests =
        std::string_view("RD").find(track.process.state) != std::string::npos &&
        track.process.state == before.process.state;
    const bool transfers =
        std::max(track.tcp_bytes, before.tcp_bytes) - std::min(track.tcp_bytes, before.tcp_bytes) >=
        kBusyTcpBytes;
    const bool delivers = transfers || track.written_bytes > before.written_bytes;
    const bool works = computes || never_rests || delivers || track.is_blocked_writing;
    if (works) last_work_ = looks_;
    // A helper may still be greeting at the first look.
    track.is_under_way = before.is_under_way || (delivers && looks_ > 1);
    track.loop = before.loop;
    // An ssh tunnel or master keeps its connection when the work that it carried is done.
    const bool is_stalled = track.is_under_way && track.is_connected && track.process.name != "ssh";
    track.busy_until = works || is_stalled ? looks_ + kIdleLooks : before.busy_until;
    track.may_get_answer_until =
        delivers ? looks_ + kIdleLooksIfConnected : before.may_get_answer_until;
  }
  MarkMonitors();
  CreditSleeps();
}

bool WorkMeter::Glance() {
  bool has_loops = false;
  for (Track& track : tracks_) {
    if (!track.loop) continue;
    track.loop->Glance(track.process);
    has_loops = true;
  }
  return has_loops;
}

void WorkMeter::MarkMonitors() {
  std::set<pid_t> programs;  // Monitors and their descendants.
  std::set<pid_t> loops;
  std::set<std::string> pipes;
  // A pipe's reader may be listed before its writer.
  for (bool has_found_more = true; std::exchange(has_found_more, false);) {
    for (Track& track : tracks_) {
      if (track.is_monitor) continue;
      const ProcessStat& process = track.process;
      if (track.loop && track.loop->IsRecognised()) {
        loops.insert(process.pid);
      } else if (programs.contains(process.parent) || IsMonitor(process) ||
                 (loops.contains(process.parent) && AccompaniesMonitors(process)) ||
                 pipes.contains(ReadProcLink(process.pid, "fd/0"))) {
        programs.insert(process.pid);
      } else {
        continue;
      }
      track.is_monitor = has_found_more = true;
      track.is_under_way = false;
      track.busy_until = track.may_get_answer_until = 0;
      std::string output = ReadProcLink(process.pid, "fd/1");
      if (output.starts_with("pipe:")) pipes.insert(std::move(output));
    }
  }
}

void WorkMeter::CreditSleeps() {
  for (Track& track : tracks_) {
    // `sleep` waits on behalf of its shell. Without one, nothing follows it.
    const bool is_command = track.process.name == "sleep";
    Track* sleeper = is_command ? Find(track.process.parent) : &track;
    if (sleeper == nullptr || sleeper->is_monitor) continue;
    if (is_command && !sleeper->loop) sleeper->loop = MonitorLoop();
    for (const auto sleep : ReadSleeps(track.process.pid)) {
      const bool is_delay = sleep <= kLongestDelay && looks_ < last_work_ + kMostLooksOfDelay;
      if (sleep > kLongestPoll && (sleeper->is_under_way || is_delay)) {
        sleeper->busy_until = looks_ + kIdleLooks;
      }
    }
  }
}

WorkMeter::Track* WorkMeter::Find(pid_t pid) {
  const auto track =
      std::ranges::find(tracks_, pid, [](const Track& other) { return other.process.pid; });
  return track == tracks_.end() ? nullptr : &*track;
}

bool WorkMeter::AreAllIdle() const {
  return looks_ >= kIdleLooks && std::ranges::all_of(tracks_, [&](const Track& track) {
           // Not every pause can be seen as a sleep: an event loop's cannot.
           const bool may_go_on = track.is_connected || track.is_under_way;
           return looks_ >= track.busy_until &&
                  (!may_go_on || looks_ >= track.may_get_answer_until);
         });
}

std::string WorkMeter::NameWorkers() const { return Name(/*workers_only=*/HasLooked()); }

std::string WorkMeter::NameAll() const { return Name(/*workers_only=*/false); }

std::vector<WorkMeter::Track> WorkMeter::Measure() const {
  std::optional<std::unordered_map<std::uint64_t, TcpTraffic>> connections;
  std::vector<Track> tracks;
  for (ProcessStat& process : ReadLiveDescendants(ancestor_, spared_)) {
    const pid_t pid = process.pid;
    Track& track = tracks.emplace_back();
    track.process = std::move(process);
    track.written_bytes =
        ParseNumber<std::uint64_t>(ValueAfter(ReadProc(pid, "io"), "wchar:")).value_or(0);
    track.is_blocked_writing = SleepsInAWrite(pid);
    for (const std::uint64_t inode : SocketsOf(pid)) {
      if (!connections) connections = ReadTcpTraffic();
      const auto connection = connections->find(inode);
      if (connection == connections->end()) continue;
      track.is_connected = true;
      track.tcp_bytes += connection->second.moved_bytes;
      track.is_blocked_writing |= connection->second.has_unsent;
    }
  }
  return tracks;
}

std::string WorkMeter::Name(bool workers_only) const {
  constexpr std::size_t kMostNames = 4;
  std::vector<std::string> names;
  for (const Track& track : tracks_) {
    if (workers_only && looks_ >= track.busy_until) continue;
    names.push_back(fmt::format("{} (pid {})", track.process.name, track.process.pid));
  }
  std::string text = fmt::to_string(fmt::join(names | std::views::take(kMostNames), ", "));
  if (names.size() > kMostNames) text += fmt::format(" and {} more", names.size() - kMostNames);
  return text;
}

}  // namespace dslaunch
