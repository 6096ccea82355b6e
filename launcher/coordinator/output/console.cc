#include "launcher/coordinator/output/console.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"
#include "launcher/coordinator/output/log_bridge.h"
#include "launcher/coordinator/output/log_files.h"
#include "launcher/coordinator/output/renderer.h"
#include "launcher/coordinator/output/standard_streams.h"
#include "launcher/coordinator/output/summary.h"
#include "launcher/coordinator/output/write_queue.h"

namespace dslaunch {
namespace {

// Tags can make short lines many times longer, so a large block is rendered a slice at a time.
constexpr std::size_t kSliceBytes = std::size_t{48} << 10;

// How long the summary waits to come after the last of stdout, for a reader that merges the two.
constexpr std::chrono::milliseconds kSummaryPatience{200};

constexpr std::chrono::seconds kLogCheckInterval{2};

constexpr std::size_t kMostHeldBytes = std::size_t{4} << 20;

std::vector<Destination> Describe(const std::vector<int>& fds) {
  const Environment environment = CurrentEnvironment();
  std::vector<Destination> destinations;
  destinations.reserve(fds.size());
  for (const int fd : fds) destinations.push_back(DescribeDestination(fd, environment));
  return destinations;
}

UniqueFd Duplicate(int fd) {
  UniqueFd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) ThrowErrno("cannot copy a descriptor");
  return copy;
}

}  // namespace

struct Console::State {
  State(boost::asio::io_context& io, OutputOptions given, Events callbacks)
      : options(std::move(given)),
        events(std::move(callbacks)),
        renderer(options, Describe(fds)),
        news_watch(io, Duplicate(news->Get())),
        render_timer(io),
        summary_timer(io),
        log_check(io) {
    for (const int fd : fds) {
      streams.push_back(std::make_unique<WriteQueue>(MakeStreamSink(fd), news));
      queues.push_back(streams.back().get());
    }
  }

  /// Runs `change` on the renderer and queues what comes of it. Safe on any thread, for spdlog.
  template <typename Change>
  void Render(const Change& change) {
    const std::scoped_lock lock(renderer_mutex);
    change();
    for (std::size_t i = 0; i < streams.size(); ++i) {
      std::string bytes = renderer.Take(i);
      if (const auto kept = held.find(i); kept != held.end()) {
        kept->second += bytes;
        bytes = kept->second.size() > kMostHeldBytes ? std::exchange(kept->second, {}) : "";
      }
      if (!bytes.empty()) streams[i]->Push(std::move(bytes));
    }
  }

  /// Only within Render.
  void Say(LogLevel level, std::string_view text, WallTime time) {
    if (is_muted) return;
    if (recorder) recorder->on_words(level, text, time);
    renderer.Say(level, text, time);
  }

  void ScheduleRenderer() {
    const std::scoped_lock lock(renderer_mutex);
    const auto deadline = renderer.Deadline();
    if (!deadline || (render_timer.IsRunning() && scheduled <= *deadline)) return;
    scheduled = *deadline;
    render_timer.StartAt(scheduled, [this] {
      Render([&] { renderer.Advance(Clock::now()); });
      ScheduleRenderer();
    });
  }

  void WatchLogFiles() {
    log_check.StartAfter(kLogCheckInterval, [this] {
      logs->CheckForDeletion();
      WatchLogFiles();
    });
  }

  void FinishRanks() {
    Render([&] { renderer.Finish(); });
    if (logs) logs->Finish();
    for (WriteQueue* queue : queues) queue->RingWhenIdle();
    news->Ring();
  }

  void PrintSummary() {
    summary_timer.Cancel();
    if (!summary) return;
    const v1::Report report = *std::exchange(summary, std::nullopt);
    const bool succeeded = report.status() == v1::Report::SUCCEEDED;
    if (succeeded && options.level > LogLevel::kInfo) return;
    Render([&] {
      Say(succeeded ? LogLevel::kInfo : LogLevel::kError, FormatSummary(report),
          std::chrono::system_clock::now());
      if (!succeeded && !options.json && IsGithubActions(CurrentEnvironment())) {
        renderer.Insert(Stream::kStderr, FormatAnnotation(report) + '\n');
      }
    });
  }

  [[nodiscard]] bool IsFull() const {
    return std::ranges::any_of(queues, [this](const WriteQueue* queue) {
      const WriteQueue::Status status = queue->GetStatus();
      return holds_back ? status.is_full : status.is_overflowing;
    });
  }

  [[nodiscard]] bool IsIdle() const {
    return std::ranges::all_of(queues, [](auto* queue) { return queue->GetStatus().is_idle; });
  }

  void WarnOfLogFailure() {
    const int error = logs ? logs->Queue().GetStatus().first_error : 0;
    if (error == 0 || std::exchange(has_warned, true)) return;
    // Logs are being lost, which even --quiet should not hide.
    Render([&] {
      Say(LogLevel::kWarning,
          fmt::format("cannot write logs in {}: {}; the job goes on, but its log files "
                      "will be incomplete",
                      logs->Folder().string(), ErrnoText(error)),
          std::chrono::system_clock::now());
    });
  }

  void AwaitNews() {
    news_watch.WhenReadable([this] {
      news->Clear();
      AwaitNews();
      // Idleness is read first, so that the errors of the last writes are seen below.
      const bool was_idle = IsIdle();
      WarnOfLogFailure();
      if (was_idle) PrintSummary();

      std::vector<std::function<void()>> calls;
      const int error = streams.front()->GetStatus().first_error;
      if (error != 0 && events.on_stdout_failed) {
        calls.emplace_back(std::bind_front(std::exchange(events.on_stdout_failed, nullptr), error));
      }
      if (was_full && !IsFull()) {
        was_full = false;
        if (events.on_room) calls.push_back(events.on_room);
      }
      if (was_idle && IsIdle()) {
        std::ranges::move(std::exchange(on_drained, {}), std::back_inserter(calls));
      }
      // Any of these may destroy the console.
      const std::weak_ptr<void> life = alive;
      for (const auto& call : calls) {
        if (!life.expired()) call();
      }
    });
  }

  OutputOptions options;
  Events events;
  std::vector<int> fds = DistinctStreams();
  std::shared_ptr<const Doorbell> news = std::make_shared<Doorbell>();
  std::vector<std::unique_ptr<WriteQueue>> streams;  // One for each of `fds`.
  std::optional<LogFiles> logs;
  std::vector<std::unique_ptr<WriteQueue>> added_queues;
  std::vector<WriteQueue*> queues;  // All of the above.

  std::mutex renderer_mutex;
  Renderer renderer;
  std::optional<Recorder> recorder;
  bool is_muted = false;
  std::optional<Roster> roster_without_files;
  std::map<std::size_t, std::string> held;  // By stream, for those that lead to a lent terminal.
  UniqueFd dev_tty;
  WriteQueue* terminal = nullptr;

  boost::asio::io_context* loop = nullptr;
  std::optional<WriteBarrier> barrier;
  WatchedFd news_watch;
  Timer render_timer;
  Clock::time_point scheduled;
  Timer summary_timer;
  Timer log_check;
  std::optional<v1::Report> summary;
  std::vector<std::function<void()>> on_drained;
  std::shared_ptr<void> alive = std::make_shared<bool>();
  bool holds_back = true;
  bool was_full = false;
  bool has_warned = false;
  std::optional<LogBridge> log_bridge;  // Last, so that nothing is logged to what has gone.
};

Console::Console(boost::asio::io_context& io, OutputOptions options, const std::string& job_id,
                 const std::string& run_id, Events events)
    : state_(std::make_unique<State>(io, std::move(options), std::move(events))) {
  State& state = *state_;
  state.loop = &io;
  if (LogFiles::AreWanted(state.options)) {
    state.logs.emplace(state.options, job_id, run_id, state.news);
    state.queues.push_back(&state.logs->Queue());
    state.WatchLogFiles();
  }
  state.AwaitNews();

  state.log_bridge.emplace(state.options.level,
                           [&state](LogLevel level, std::string_view text, WallTime time) {
                             state.Render([&] { state.Say(level, text, time); });
                           });
  if (state.logs && state.options.log_dir.empty()) {
    spdlog::info("logs go to {}", state.logs->Folder().string());
  }
}

Console::~Console() = default;

void Console::BeginAttempt(Attempt attempt, std::uint32_t node_count,
                           std::vector<NodeRanks> nodes) {
  if (state_->recorder) state_->recorder->on_attempt(attempt, node_count, nodes);
  const Roster roster(attempt, node_count, std::move(nodes));
  state_->holds_back = true;
  state_->Render([&] { state_->renderer.BeginAttempt(roster); });
  if (state_->is_muted) {
    state_->roster_without_files = roster;
  } else if (state_->logs) {
    state_->logs->BeginAttempt(roster);
  }
}

void Console::SetMuted(bool is_muted) {
  state_->Render([&] { state_->is_muted = is_muted; });
  const std::optional<Roster> roster = std::exchange(state_->roster_without_files, std::nullopt);
  if (roster && state_->logs) state_->logs->BeginAttempt(*roster);
}

void Console::SetBarrier(WriteBarrier::Options options) {
  state_->barrier.emplace(*state_->loop, state_->queues, options);
}

void Console::WhenWritten(bool is_urgent, std::function<void()> done) {
  if (state_->barrier) {
    state_->barrier->Await(is_urgent, std::move(done));
  } else {
    done();
  }
}

void Console::Write(const v1::Output& output) {
  for (const v1::Output::Block& block : output.blocks()) {
    const RankStream source{.rank = block.rank(),
                            .stream = block.is_stderr() ? Stream::kStderr : Stream::kStdout};
    const WallTime time{std::chrono::microseconds(block.unix_us())};
    std::string_view bytes = block.data();
    if (state_->recorder) state_->recorder->on_output(source, bytes, time, block.offset());
    if (auto& logs = state_->logs)
      logs->Write(source, logs->Unwritten(source, bytes, block.offset()));
    const Clock::time_point now = Clock::now();
    while (!bytes.empty()) {
      const std::size_t newline = bytes.find('\n', kSliceBytes);
      const std::string_view slice =
          newline == std::string_view::npos ? bytes : bytes.substr(0, newline + 1);
      state_->Render([&] { state_->renderer.Write(source, slice, time, now); });
      bytes.remove_prefix(slice.size());
    }
  }
  state_->ScheduleRenderer();
}

bool Console::IsFull() const {
  const bool is_full = state_->IsFull();
  if (is_full) state_->was_full = true;
  return is_full;
}

void Console::StopHoldingBack() {
  state_->holds_back = false;
  state_->news->Ring();
}

void Console::WriteSummary(const v1::Report& report) {
  state_->FinishRanks();
  state_->summary = report;
  if (state_->IsIdle()) {
    state_->WarnOfLogFailure();
    state_->PrintSummary();
  } else {
    state_->summary_timer.StartAfter(kSummaryPatience, [this] {
      state_->PrintSummary();
      state_->news->Ring();
    });
  }
}

void Console::WriteVerbatim(Stream stream, std::string_view lines) {
  state_->Render([&] { state_->renderer.Insert(stream, lines); });
}

void Console::Drain(std::function<void()> done) {
  state_->on_drained.push_back(std::move(done));
  state_->FinishRanks();
}

bool Console::HasLostOutput() const { return state_->streams.front()->GetStatus().has_lost_bytes; }

std::uint64_t Console::BytesWritten() const {
  std::uint64_t total = 0;
  for (const WriteQueue* queue : state_->queues) total += queue->GetStatus().bytes_taken;
  return total;
}

void Console::DescribeTerminal(v1::Assignment& assignment) const {
  constexpr std::size_t kFewestUseful = 20;
  const OutputOptions& options = state_->options;
  const bool is_terminal =
      ::isatty(STDOUT_FILENO) != 0 && !options.json && options.layout != LogLayout::kDeepSpeed;
  assignment.set_output_is_terminal(is_terminal);
  assignment.clear_terminal_columns();
  if (!is_terminal) return;
  const std::scoped_lock lock(state_->renderer_mutex);
  const std::size_t prefix = state_->renderer.PrefixWidth();
  const std::size_t columns = std::max(TerminalColumns(STDOUT_FILENO), prefix + kFewestUseful);
  assignment.set_terminal_columns(static_cast<std::uint32_t>(columns - prefix));
}

void Console::ListHiddenRanks(std::uint32_t rank_count, v1::Assignment& assignment) const {
  assignment.clear_hidden_ranks();
  if (!assignment.output_is_terminal()) return;
  for (Rank rank = assignment.first_rank(); rank < assignment.first_rank() + rank_count; ++rank) {
    if (!Shows(rank, Stream::kStdout)) assignment.add_hidden_ranks(rank);
  }
}

bool Console::Shows(Rank rank, Stream stream) const {
  const std::scoped_lock lock(state_->renderer_mutex);
  return state_->renderer.Shows({.rank = rank, .stream = stream});
}

void Console::Insist(std::string_view text) {
  state_->Render([&] { state_->Say(LogLevel::kInfo, text, std::chrono::system_clock::now()); });
}

void Console::OnLineEchoed() {
  state_->Render([&] { state_->renderer.OnLineEchoed(); });
}

void Console::LendTerminal(bool is_lent) {
  State& state = *state_;
  ReleaseHeld();
  state.Render([&] {
    for (auto& [stream, bytes] : std::exchange(state.held, {})) {
      if (!bytes.empty()) state.streams[stream]->Push(std::move(bytes));  // Another thread's.
    }
    if (!is_lent) state.renderer.ShowBars();
    for (std::size_t i = 0; is_lent && i < state.fds.size(); ++i) {
      if (MayBeWatched(state.fds[i])) state.held[i];
    }
  });
}

void Console::ReleaseHeld() {
  State& state = *state_;
  state.Render([&] { state.renderer.HideBars(); });
  const std::scoped_lock lock(state.renderer_mutex);
  for (auto& [stream, bytes] : state.held) {
    if (!bytes.empty()) state.streams[stream]->Push(std::exchange(bytes, {}));
  }
}

void Console::WriteToTerminal(std::string_view bytes) {
  State& state = *state_;
  for (std::size_t i = 0; state.terminal == nullptr && i < state.fds.size(); ++i) {
    if (::isatty(state.fds[i]) != 0) state.terminal = state.streams[i].get();
  }
  if (state.terminal == nullptr) {
    state.dev_tty.Reset(::open("/dev/tty", O_WRONLY | O_CLOEXEC));
    state.terminal = &AddQueue(MakeStreamSink(state.dev_tty ? state.dev_tty.Get() : STDIN_FILENO));
  }
  if (!bytes.empty()) state.terminal->Push(std::string(bytes));
}

std::filesystem::path Console::LogFolder() const {
  return state_->logs ? state_->logs->Folder() : std::filesystem::path();
}

void Console::SetRecorder(std::optional<Recorder> recorder) {
  const std::scoped_lock lock(state_->renderer_mutex);
  state_->recorder = std::move(recorder);
}

WriteQueue& Console::AddQueue(std::unique_ptr<Sink> sink) {
  state_->added_queues.push_back(std::make_unique<WriteQueue>(std::move(sink), state_->news));
  return *state_->queues.emplace_back(state_->added_queues.back().get());
}

}  // namespace dslaunch
